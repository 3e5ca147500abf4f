//! Every command takes its files as people save them.

use std::fs::{self, File};
use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::*;

/// The text from `kubectl logs --prefix`, quoted in a mail, with Windows' line ends, and gzipped.
fn save_badly(node: &Node, text: &str) -> String {
    let path = node.path("saved");
    let mut gzip = GzEncoder::new(File::create(&path).unwrap(), Default::default());
    for line in text.lines() {
        write!(gzip, "> [pod/check-1/main] {line}\r\n").unwrap();
    }
    gzip.finish().unwrap();
    path.display().to_string()
}

#[test]
fn every_reader_takes_off_compression_quoting_and_prefixes() {
    let node = hurried(&["allreduce"]);
    let topology = run(&node, "topo --json").stdout;
    let status = run(&node, "check --json").stdout;
    let log = run(&node, "bench allreduce -b 64K -e 128K").stdout;
    for (command, text, code, expected) in [
        ("topo --from", topology.as_str(), 0, "NV18"),
        ("fleet", &status, 0, "simulated  healthy"),
        (
            "import --dry-run",
            &log,
            0,
            "linkpulse/all_reduce/1nodes/8ranks",
        ),
        (
            "doctor --from",
            "[  8.000000] eth0: link up\n\0\0\0\0[  9.000000] NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus.",
            1,
            "gpu_lost",
        ),
        (
            "check --probe allreduce --config.file",
            "node:\n  name: gpu-7\n",
            0,
            "HEALTHY",
        ),
    ] {
        let ran = run(&node, &format!("{command} {}", save_badly(&node, text)));
        assert_eq!(ran.code, code, "{command}: {ran:?}");
        assert_has(ran.stdout, expected);
    }
}

#[test]
fn doctor_refuses_what_it_does_not_know_and_names_the_file() {
    let node = h100();
    fs::write(node.path("mail.txt"), "My job is slow.\n").unwrap();
    let ran = run(
        &node,
        &format!("doctor --from {}", node.path("mail.txt").display()),
    );
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, "mail.txt: this is not a kernel log");
}
