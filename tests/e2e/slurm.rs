//! Slurm's hooks, with stand-ins for its commands. The lab has the real ones.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

const DRAIN: &str =
    "update|NodeName=gpu-0|State=DRAIN|Reason=linkpulse: wrong_data on 0000:3a:00.0|";

/// Gives the node an `scontrol` that takes notes, and an `sinfo` that lists these nodes.
fn install_commands(node: &Node, nodes: &str) {
    // Written by another process, since a file that any of our threads has open for writing cannot be run.
    let install = r#"mkdir -p bin; cd bin
        add() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
        add scontrol 'printf "%s|" "$@" >>"$0.log"'
        add sinfo "echo '$0'"
        add squeue 'echo 7'
        add logger 'cat >&2'"#;
    let ran = finish(
        Command::new("sh")
            .args(["-ec", install, nodes])
            .current_dir(node.path("")),
    );
    assert_eq!(ran.code, 0, "{ran:?}");
    let _ = symlink(LINKPULSE, node.path("bin/linkpulse"));
}

fn slurm_node(probe: &str) -> Node {
    let node = hurried(&[probe]);
    install_commands(&node, "gpu-0|gpu:8|idle|none");
    node
}

/// A program in the environment of job 7's hooks, on GPUs 0 and 1.
fn as_hook(node: &Node, program: &str) -> Command {
    let mut command = node.command(program);
    command.env("PATH", node.path("bin")).envs([
        ("SLURM_JOB_ID", "7"),
        ("SLURM_JOB_GPUS", "0,1"),
        ("SLURMD_NODENAME", "gpu-0"),
    ]);
    command
}

fn script(name: &str) -> String {
    format!("{ROOT}/helm/examples/slurm/{name}")
}

fn hook(node: &Node, name: &str) -> Ran {
    finish(&mut as_hook(node, &script(name)))
}

/// What has been asked of `scontrol` since the last call.
fn changes(node: &Node) -> String {
    let log = fs::read_to_string(node.path("bin/scontrol.log")).unwrap_or_default();
    let _ = fs::remove_file(node.path("bin/scontrol.log"));
    log
}

fn with_wrong_data() -> (Node, Exporter) {
    let mut node = slurm_node("allreduce");
    node.change(|scenario| scenario.gpus[2].corrupts_sums = true);
    let exporter = Exporter::start(&node);
    exporter.wait_for_reason("wrong_data");
    (node, exporter)
}

#[test]
fn without_a_problem_no_hook_fails_or_drains_and_each_logs_its_own_trouble() {
    let mut node = slurm_node("allreduce");
    let assert_harmless = |node: &Node, in_log: &str| {
        for name in ["prolog", "health-check", "epilog"] {
            let ran = hook(node, name);
            assert_eq!((ran.code, changes(node)), (0, String::new()), "{name}");
            assert_has(&ran.stderr, in_log);
            assert_eq!(ran.stderr.is_empty(), in_log.is_empty(), "{ran:?}");
        }
    };
    assert_harmless(&node, "cannot reach the exporter");
    assert_eq!(node.opened_gpus(), [""; 0]);

    node.change(|scenario| scenario.gpus[0].job = Job::training());
    let exporter = Exporter::start(&node);
    exporter.wait_for_reason("gpu_busy");
    assert_harmless(&node, "");
    node.set("state.dir", "/dev/null/state");
    assert_harmless(&node, "cannot");
    node.set("slurm.max_drained", "5");
    assert_harmless(&node, "slurm.max_drained cannot be");
}

#[test]
fn a_hook_takes_the_services_variables_from_a_file_that_no_shell_could_source() {
    let (node, _exporter) = with_wrong_data();
    let file = node.path("default");
    fs::write(
        &file,
        "; a dry run\nNOTE=a->b (c)\nLINKPULSE_SLURM__MAX_DRAINED=0%\n",
    )
    .unwrap();
    let ran = finish(
        as_hook(&node, LINKPULSE)
            .args(["slurm", "prolog", "--environment-file"])
            .arg(&file),
    );
    assert_has(&ran.stderr, "slurm.max_drained is 0%");
    assert_eq!((ran.code, changes(&node).as_str()), (0, ""));
}

#[test]
fn each_hook_drains_a_node_with_a_problem_and_the_prolog_also_stops_the_job() {
    let (node, _exporter) = with_wrong_data();
    for (name, code) in [("prolog", 1), ("epilog", 0), ("health-check", 0)] {
        assert_eq!(
            (hook(&node, name).code, changes(&node).as_str()),
            (code, DRAIN),
            "{name}"
        );
    }

    install_commands(&node, "gpu-0|gpu:8|draining|fans");
    assert_eq!(
        (hook(&node, "prolog").code, changes(&node).as_str()),
        (1, ""),
        "someone else's reason is kept"
    );
}

#[test]
fn a_hook_that_may_not_or_cannot_drain_says_so_and_lets_the_job_run() {
    let (mut node, _exporter) = with_wrong_data();
    let others: String = (0..40)
        .map(|number| format!("cpu-{number}|(null)|idle|none\n"))
        .collect();
    install_commands(
        &node,
        &format!("{others}gpu-0|gpu:8|idle|none\ngpu-1|gpu:8|drained|linkpulse: gpu_lost on all"),
    );
    let ran = hook(&node, "prolog");
    assert_eq!((ran.code, changes(&node).as_str()), (0, ""));
    assert_has(ran.stderr, "slurm.max_drained is 5%, which allows 1");

    node.set("slurm.bin_dir", "/absent");
    let ran = hook(&node, "prolog");
    assert_eq!(ran.code, 0);
    assert_has(
        ran.stderr,
        "cannot drain gpu-0 for wrong_data on 0000:3a:00.0: cannot run /absent/sinfo",
    );
}

#[test]
fn the_check_for_nhc_fails_only_on_a_node_that_is_drained() {
    let nhc = |node: &Node| {
        let run_check = r#"die() { echo "$2"; }; PATH=$PATH:/bin; . "$0"; check_linkpulse"#;
        finish(as_hook(node, "/bin/bash").args(["-c", run_check, &script("linkpulse.nhc")]))
    };
    let (node, exporter) = with_wrong_data();
    let ran = nhc(&node);
    assert_eq!((ran.code, changes(&node).as_str()), (1, DRAIN));
    assert_has(ran.stdout, "check_linkpulse");
    drop(exporter);
    assert_eq!(nhc(&node).code, 0);
}

#[test]
fn a_prolog_holds_its_gpus_and_what_the_epilog_measures_counts() {
    let mut node = slurm_node("pcie");
    node.set("baseline.samples", 1)
        .set("guard.retry_interval", "1d");
    assert_eq!(hook(&node, "prolog").code, 0);
    let exporter = Exporter::start(&node);
    exporter.wait_for_reason("paused");
    // A second pause on another GPU shows that the epilog ends only its own.
    run(&node, "pause --name job-8 --gpus 5");
    assert_eq!(hook(&node, "epilog").code, 0);
    let baseline =
        r#"pcie_baseline_host_to_device_bandwidth_bytes_per_second{target="0000:1a:00.0"}"#;
    assert!(exporter.metric(baseline).is_some());
    assert_has(run(&node, "resume --all").stdout, "Ended job-8.");
}

/// An epilog that waited for the next sample would hold the job for a day.
#[test]
fn an_epilog_does_not_wait_to_confirm_a_low_reading() {
    let mut node = slurm_node("allreduce");
    node.set("baseline.samples", 1)
        .set("probes.allreduce.period", "1d")
        .set("baseline.confirm_interval", "2d")
        .set("slurm.check_timeout", "1d");
    let exporter = Exporter::start(&node);
    exporter.wait_for_reason("measured");
    node.change(|scenario| scenario.nccl_efficiency = 0.8);
    let mut epilog = Process(
        as_hook(&node, &script("epilog"))
            .env("SLURM_JOB_GPUS", "0,1,2,3,4,5,6,7")
            .spawn()
            .unwrap(),
    );
    assert!(epilog.wait_for_exit().success());
    assert_eq!(exporter.status()["probes"][0]["readings"][0]["progress"], 1);
}

#[test]
fn a_job_without_gpus_pauses_none_unless_slurm_does_not_hand_them_out() {
    let mut node = slurm_node("pcie");
    let pauses_after_prolog = |node: &Node| {
        finish(as_hook(node, &script("prolog")).env_remove("SLURM_JOB_GPUS"));
        run(node, "resume --all").stdout
    };
    assert_has(pauses_after_prolog(&node), "no such pause");
    node.set("slurm.gres", false);
    assert_has(pauses_after_prolog(&node), "Ended job-7.");
}

#[test]
fn a_jobs_pause_is_its_own_benchmarks_and_ends_with_a_reboot() {
    let mut node = slurm_node("allreduce");
    hook(&node, "prolog");
    let bench = "bench allreduce --size 4K";
    assert_eq!(run(&node, bench).code, 2);
    assert_eq!(
        finish(as_hook(&node, LINKPULSE).args(bench.split(' '))).code,
        0
    );
    node.change(|scenario| scenario.boot_id.push('+'));
    assert_eq!(run(&node, bench).code, 0);
}

/// Runs the TaskProlog for a task that has these files in its home and working directory, and these variables.
fn task_prolog(files: &[(&str, &str)], variables: &[(&str, &str)]) -> String {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(home.path().join(name), content).unwrap();
    }
    let ran = finish(
        std::process::Command::new(format!("{ROOT}/helm/examples/slurm/task-prolog"))
            .current_dir(&home)
            .env_clear()
            .env("HOME", home.path())
            .env(
                "LD_LIBRARY_PATH",
                format!("/absent:{}", home.path().display()),
            )
            .envs(variables.iter().copied()),
    );
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
    ran.stdout
}

const PROFILER: &str = "NCCL_PROFILER_PLUGIN";
const PLUGIN: &str = "libnccl-profiler-linkpulse.so";

#[test]
fn the_task_prolog_turns_the_plugin_on() {
    let export = format!("export {PROFILER}={PLUGIN}\n");
    assert_eq!(task_prolog(&[], &[]), export);
    assert_eq!(task_prolog(&[], &[(PROFILER, PLUGIN)]), export);
    for file in [
        (
            ".nccl.conf",
            "#NCCL_PROFILER_PLUGIN=inspector\nNCCL_ALGO=Ring",
        ),
        ("libnccl-net.so", "\0ncclNet_v10\0"),
        ("libnccl-net-unused.so", "\0ncclProfiler_v4\0"),
    ] {
        assert_eq!(task_prolog(&[file], &[]), export, "{file:?}");
    }
}

#[test]
fn the_task_prolog_leaves_a_tasks_own_profiler_alone() {
    let conf = "NCCL_ALGO=Ring\nNCCL_PROFILER_PLUGIN=inspector";
    let network = "\0ncclNet_v10\0ncclProfiler_v4\0";
    for value in ["inspector", "none", "linkpulse", ""] {
        assert_eq!(task_prolog(&[], &[(PROFILER, value)]), "", "{value}");
    }
    for file in [
        (".nccl.conf", conf),
        ("libnccl-profiler.so", ""),
        ("libnccl-net.so", network),
    ] {
        assert_eq!(task_prolog(&[file], &[]), "", "{file:?}");
        assert_eq!(
            task_prolog(&[file], &[(PROFILER, PLUGIN)]),
            format!("unset {PROFILER}\n"),
            "a step inherits what its batch script was given"
        );
    }
    assert_eq!(
        task_prolog(&[("my conf", conf)], &[("NCCL_CONF_FILE", "my conf")]),
        ""
    );

    let ofi = ("libnccl-net-ofi.so", network);
    for names in [
        "ofi",
        "absent,ofi",
        "libnccl-net-ofi.so",
        "./libnccl-net-ofi.so",
    ] {
        assert_eq!(
            task_prolog(&[ofi], &[("NCCL_NET_PLUGIN", names)]),
            "",
            "{names}"
        );
    }
    assert_eq!(
        task_prolog(&[ofi, (".nccl.conf", "NCCL_NET_PLUGIN=ofi")], &[]),
        ""
    );
}
