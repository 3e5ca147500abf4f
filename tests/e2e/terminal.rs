//! What `status` and `check` print, to a pipe and to a terminal.

use std::process::Stdio;

use crate::support::*;

const COLUMNS: usize = 100;
const RED: &str = "\x1b[31m";

/// All that the command wrote to a terminal, which `script` gives it.
fn on_terminal(node: &Node, arguments: &str, variables: &[(&str, &str)]) -> String {
    let line = format!("stty cols {COLUMNS} rows 50; exec {LINKPULSE} {arguments}");
    let mut script = node.command("script");
    script
        .args(["--quiet", "--command", &line, "/dev/null"])
        .stdin(Stdio::null());
    finish(script.env("TERM", "xterm").envs(variables.iter().copied()))
        .stdout
        .replace('\r', "")
}

fn learned(node: &Node) -> Exporter {
    let exporter = Exporter::start(node);
    wait_until("the baselines", || {
        let ran = run(node, "status");
        ran.code == 0 && !ran.stdout.contains("learning")
    });
    exporter
}

#[test]
fn a_healthy_node_of_eight_gpus_fits_twenty_lines() {
    let mut node = fully_equipped();
    node.set("baseline.samples", 2);
    let first = run(&node, "check");
    assert_has(&first.stdout, "Not judged yet: ");
    let _exporter = learned(&node);
    assert_eq!(run(&node, "pause --name job-1 --gpus 0").code, 0);
    for text in [
        first.stdout,
        run(&node, "status").stdout,
        on_terminal(&node, "status", &[("NO_COLOR", "1")]),
    ] {
        let lines: Vec<_> = text.lines().collect();
        assert!(lines[0] == "HEALTHY" && lines.len() <= 20, "{text}");
        for probe in PROBES {
            assert_eq!(
                lines
                    .iter()
                    .filter(|line| line.starts_with(&format!("{probe} ")))
                    .count(),
                1,
                "{text}"
            );
        }
    }
    assert_eq!(run(&node, "status --quiet").stdout, "HEALTHY\n");
    let verbose = run(&node, "status --verbose").stdout;
    assert!(
        verbose.lines().count() > 60 && verbose.ends_with("\nHEALTHY\n"),
        "{verbose}"
    );
}

#[test]
fn a_fault_is_told_in_full_by_index_and_in_colour_and_every_line_fits() {
    let mut node = on_request();
    let exporter = learned(&node);
    node.change(|scenario| scenario.gpus[1].nvlinks = 12);
    let piped = run(&node, "check").stdout;
    assert_has(
        &piped,
        "\nfault: nvlink_down on 0000:2a:00.0, GPU 1, serial ",
    );
    let verdict = "PROBLEM: nvlink_down on 0000:2a:00.0 (GPU 1)\n";
    assert!(
        piped.starts_with("PROBLEM\n") && piped.ends_with(verdict) && !piped.contains('\x1b'),
        "{piped}"
    );
    assert_eq!(run(&node, "status -q").stdout, verdict);
    assert_has(on_terminal(&node, "status", &[]), &format!("{RED}PROBLEM"));

    let fleet = format!("fleet {}", exporter.address);
    for command in [
        "status",
        "status -v",
        "history",
        "topo",
        "doctor",
        "baseline show",
        "--help",
        &fleet,
    ] {
        let text = on_terminal(&node, command, &[("NO_COLOR", "1")]);
        assert!(text.lines().count() > 2 && !text.contains('\x1b'), "{text}");
        assert!(
            text.lines().all(|line| line.chars().count() <= COLUMNS),
            "{text}"
        );
    }
}

#[test]
fn topo_shows_a_link_that_has_lost_lanes() {
    let mut node = h100();
    node.change(|scenario| scenario.gpus[5].pcie_lanes = 8);
    let text = run(&node, "topo").stdout;
    assert_has(&text, "0000:6a:00.0  32 GT/s x16, now x8");
    assert_eq!(text.matches(", now x").count(), 1);
}

#[test]
fn an_unknown_node_says_why() {
    let mut node = hurried(&["allreduce"]);
    node.change(|scenario| scenario.gpus[2].job = Job::training());
    let text = run(&node, "check").stdout;
    assert!(
        text.starts_with("UNKNOWN: no fresh, certain result from allreduce\n"),
        "{text}"
    );
    assert_has(text, "gpu_busy: GPU 0000:3a:00.0");
}

#[test]
fn a_check_shows_what_it_is_confirming() {
    let mut node = hurried(&["allreduce"]);
    node.set("baseline.samples", 1)
        .set("baseline.confirmations", 3);
    learned(&node).stop();
    node.set("baseline.confirm_interval", "2s");
    node.change(|scenario| {
        scenario.nccl_efficiency = 0.75;
        scenario.noise = 0.0;
    });
    let text = on_terminal(&node, "check", &[]);
    assert_has(&text, "Repeating until it is certain; ");
    assert_has(&text, "allreduce on all is low: 317.");
}

#[test]
fn short_help_leaves_out_the_settings_which_are_still_taken() {
    let node = h100();
    let short = run(&node, "check -h").stdout;
    let long = run(&node, "check --help").stdout;
    assert!(
        !short.contains("--web.listen-address") && !short.contains("Examples:"),
        "{short}"
    );
    assert!(
        long.contains("--web.listen-address") && long.contains("Examples:"),
        "{long}"
    );
}

#[test]
fn a_pause_of_an_absent_gpu_says_so() {
    let node = h100();
    for (gpus, warning) in [
        ("7,2A:00.0", None),
        ("1,12", Some("no GPU 12 among this node's 8")),
        ("0000:99:00.0", Some("no GPU 0000:99:00.0")),
    ] {
        let ran = run(&node, &format!("pause --gpus {gpus}"));
        assert_eq!(ran.code, 0);
        assert!(
            ran.stderr.contains(warning.unwrap_or("no GPU")) == warning.is_some(),
            "{ran:?}"
        );
    }
}
