//! The scripts for Slurm and node-problem-detector that 0.1.0 shipped. People have copied them, and they read our text.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::release::Release;
use crate::support::*;

fn hook(node: &Node, name: &str) -> Ran {
    let mut script = node.command(Release("0.1.0").path("hooks").join(name));
    script.env("PATH", format!("{}:/usr/bin:/bin", node.path("").display()));
    finish(script.envs([
        ("SLURMD_NODENAME", "gpu-7"),
        ("SLURM_JOB_ID", "42"),
        ("SLURM_JOB_GPUS", "0,1"),
        ("LINKPULSE_WEB__LISTEN_ADDRESS", "127.0.0.1:0"),
    ]))
}

#[test]
fn the_hooks_of_0_1_0_work_unedited() {
    let mut node = hurried(&["allreduce", "topology"]);
    symlink(LINKPULSE, node.path("linkpulse")).unwrap();
    let calls = node.path("scontrol.calls");
    fs::write(
        node.path("scontrol"),
        format!("#!/bin/sh\necho \"$*\" >>{}\n", calls.display()),
    )
    .unwrap();
    fs::set_permissions(node.path("scontrol"), fs::Permissions::from_mode(0o755)).unwrap();
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let ran = hook(&node, "check-linkpulse");
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "HEALTHY\n"));
    assert!(hook(&node, "health-check").code == 0 && !calls.exists());

    assert_has(hook(&node, "prolog").stdout, "Paused as job-42");
    assert_has(hook(&node, "epilog").stdout, "Ended job-42");

    node.change(|scenario| scenario.gpus[2].nvlinks = 12);
    exporter.wait_for_value(r#"status{status="problem"}"#, 1.0);
    let ran = hook(&node, "check-linkpulse");
    assert_eq!(
        (ran.code, ran.stdout.as_str()),
        (1, "nvlink_down on 0000:3a:00.0\n")
    );
    assert_eq!(hook(&node, "health-check").code, 0);
    assert_has(
        fs::read_to_string(calls).unwrap(),
        "update NodeName=gpu-7 State=DRAIN Reason=linkpulse: nvlink_down on 0000:3a:00.0\n",
    );
}
