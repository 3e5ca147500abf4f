//! Learning, verdicts, what survives a restart, and the operator's commands.

use crate::support::*;

const BASELINE: &str = r#"allreduce_baseline_bus_bandwidth_bytes_per_second{target="all"}"#;
const MEASURED: &str = r#"allreduce_bus_bandwidth_bytes_per_second{target="all"}"#;
const DEGRADED: &str = r#"degraded{measure="bus_bandwidth",probe="allreduce",target="all"}"#;

fn learned() -> (Node, Exporter) {
    let node = hurried(&["allreduce"]);
    let exporter = Exporter::start(&node);
    assert_near(&exporter.wait_for_metric(BASELINE).into(), 423e9);
    (node, exporter)
}

fn degraded() -> (Node, Exporter) {
    let (mut node, exporter) = learned();
    node.change(|scenario| scenario.gpus[3].nvlinks = 12);
    exporter.wait_for_value(DEGRADED, 1.0);
    (node, exporter)
}

#[test]
fn a_fault_outlasts_a_job_and_a_restart_and_clears_when_it_is_mended() {
    let (mut node, exporter) = degraded();
    node.change(|scenario| scenario.gpus[0].job = Job::training());
    exporter.wait_for_more_runs("allreduce", "skipped", 2);
    let timestamp = r#"reading_timestamp_seconds{probe="allreduce",target="all"}"#;
    let exported = |exporter: &Exporter| {
        [BASELINE, MEASURED, DEGRADED, timestamp].map(|series| exporter.metric(series).unwrap())
    };
    let before = exported(&exporter);
    assert_eq!(before[2], 1.0);
    exporter.stop();

    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "skipped", 1);
    assert_eq!(exported(&exporter), before);
    assert_eq!(run(&node, "status").code, 1);

    node.change(|scenario| *scenario = Scenario::h100());
    exporter.wait_for_value(DEGRADED, 0.0);
    assert_eq!(
        (exporter.metric(BASELINE), run(&node, "status").code),
        (Some(before[0]), 0)
    );
}

#[test]
fn an_upgrade_and_a_like_for_like_gpu_are_judged_by_the_old_baseline() {
    let (mut node, exporter) = learned();
    let baseline = exporter.metric(BASELINE);
    exporter.stop();
    node.change(|scenario| {
        scenario.driver_version = "590.1".into();
        scenario.nccl_version = 23207;
        scenario.nccl_transport = "SHM/direct".into();
        scenario.gpus[0].uuid = "GPU-replacement".into();
        scenario.gpus[0].nvlinks = 16;
    });
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(DEGRADED, 1.0);
    assert_eq!(exporter.metric(BASELINE), baseline);
}

#[test]
fn check_alone_confirms_against_stored_baselines_and_writes_none() {
    let (mut node, exporter) = learned();
    exporter.stop();
    let stored = std::fs::read(node.path("state/state.json")).unwrap();
    assert_eq!(run(&node, "check").code, 0);

    node.change(|scenario| scenario.gpus[3].nvlinks = 12);
    let (code, probe) = check(&node, "allreduce");
    assert_eq!(
        (code, &probe["runs"], &probe["readings"][0]["verdict"]),
        (1, &json!({"ok": 6}), &json!("degraded"))
    );
    assert_eq!(
        std::fs::read(node.path("state/state.json")).unwrap(),
        stored
    );
}

#[test]
fn the_table_shows_measured_baseline_verdict_and_why_not() {
    let mut node = hurried(&["allreduce", "pcie"]);
    assert_eq!(run(&node, "baseline set --probe allreduce 423GB/s").code, 0);
    node.change(|scenario| {
        scenario.noise = 0.0;
        scenario.gpus[3].nvlinks = 12;
    });
    let table = run(&node, "check --verbose --probe allreduce --probe host_copy").stdout;
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table.starts_with("PROBLEM\n"), "{table}");
    assert_has(
        &words,
        "allreduce all bus_bandwidth 282.0 GB/s 423.0 GB/s 67% DEGRADED",
    );
    assert_has(&words, "allreduce all latency 8.00 µs - - learning 6/12");
    assert_has(&words, "host_copy all skipped disabled");
}

#[test]
fn check_has_a_running_exporter_do_the_probing() {
    let mut node = h100();
    node.set("baseline.learn_interval", "5m");
    let exporter = Exporter::start(&node);
    exporter.wait_for_metric(MEASURED);
    assert_eq!(check(&node, "allreduce").1["readings"][0]["progress"], 2);
    assert_eq!(exporter.runs("allreduce", "ok"), 2.0);
}

#[test]
fn set_and_reset_reach_a_running_exporter() {
    let (node, exporter) = degraded();
    assert_eq!(run(&node, "baseline set --probe allreduce 285GB/s").code, 0);
    assert_eq!(
        (exporter.metric(BASELINE), exporter.metric(DEGRADED)),
        (Some(285e9), Some(0.0))
    );

    assert_eq!(run(&node, "baseline reset --measure bus_bandwidth").code, 0);
    assert_near(&exporter.wait_for_metric(BASELINE).into(), 282e9);
}

#[test]
fn show_set_and_reset_work_with_the_exporter_stopped() {
    let (node, exporter) = learned();
    let show = || run(&node, "baseline show --json").json()["baselines"].take();
    let while_running = show();
    exporter.stop();
    assert_eq!(show(), while_running);
    assert_eq!(column(&show(), "margin"), json!([0.05, 0.2]));

    assert_eq!(run(&node, "baseline set --probe allreduce 9us").code, 0);
    assert_eq!(column(&show(), "pinned"), json!([false, true]));
    assert_eq!(run(&node, "baseline reset --all").code, 0);
    assert_eq!(show(), json!([]));
}

#[test]
fn a_mistaken_baseline_command_says_why_and_changes_nothing() {
    let (node, exporter) = learned();
    exporter.stop();
    let before = run(&node, "baseline show --json").stdout;
    for (arguments, message) in [
        (
            "set --probe allreduce 430",
            "not a positive number followed by one of GB/s",
        ),
        ("set 430GB/s", "--probe"),
        ("set --probe pcie 50GB/s", "say which with --measure"),
        (
            "set --probe allreduce --measure cma_bandwidth 1GB/s",
            "it measures bus_bandwidth, latency",
        ),
        (
            "set --probe allreduce --target al 1GB/s",
            r#"no target "al"; it has all"#,
        ),
        ("reset --target al", "no baseline matches"),
        ("reset", "--all"),
    ] {
        let ran = run(&node, &format!("baseline {arguments}"));
        assert_eq!(ran.code, 2, "{arguments}");
        assert_has(ran.stderr, message);
    }
    assert_eq!(run(&node, "baseline show --json").stdout, before);
}

#[test]
fn a_check_that_cannot_read_the_baselines_cannot_tell() {
    let node = h100();
    std::fs::create_dir(node.path("state")).unwrap();
    std::fs::write(node.path("state/state.json"), "{").unwrap();
    let ran = run(&node, "check --probe allreduce");
    assert_eq!(ran.code, 2);
    assert_has(ran.stdout, "state.json is damaged");
}

#[test]
fn a_gpu_that_leaves_the_bus_is_a_problem_and_clears_no_verdict_until_that_is_accepted() {
    let (mut node, exporter) = degraded();
    let baseline = exporter.metric(BASELINE);
    node.change(|scenario| {
        scenario.gpus.remove(6);
    });
    exporter.wait_for_value(r#"probe_failing{probe="allreduce",target="all"}"#, 1.0);
    assert_has(
        &exporter.status()["probes"][0]["targets"][0]["detail"],
        "GPU 0000:7a:00.0: it has left the PCI bus",
    );
    assert_eq!(
        (exporter.metric(BASELINE), exporter.metric(DEGRADED)),
        (baseline, Some(1.0))
    );

    assert_eq!(run(&node, "topo accept").code, 0);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    exporter.stop();
    node.change(|scenario| scenario.gpus.clear());
    assert_eq!(run(&node, "check").code, 1);
}

#[test]
fn a_verdict_on_some_of_the_gpus_clears_when_all_of_them_measure_healthy() {
    let (mut node, exporter) = learned();
    node.change(|scenario| {
        for gpu in &mut scenario.gpus[2..] {
            gpu.hidden = true;
        }
    });
    let subset = |series: &str| series.replace(r#""all""#, r#""0000:1a:00.0+0000:2a:00.0""#);
    exporter.wait_for_metric(&subset(BASELINE));
    assert_eq!(run(&node, "baseline set --probe allreduce 900GB/s").code, 0);
    exporter.wait_for_value(&subset(DEGRADED), 1.0);
    node.change(|scenario| *scenario = Scenario::h100());
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
}

#[test]
fn a_new_word_accepts_a_change_once_and_an_old_one_never_again() {
    let mut node = on_request();
    let check_with = |node: &mut Node, word: &str| {
        node.set("baseline.accept", word);
        let exporter = Exporter::start(node);
        exporter.wait_for_reason("measured");
        wait_until("an inventory", || exporter.runs("topology", "ok") > 0.0);
        run(node, "check").code
    };
    assert_eq!(check_with(&mut node, "first"), 0);
    assert_eq!(run(&node, "baseline set --probe allreduce 1s").code, 0);
    node.change(|scenario| {
        scenario.nccl_efficiency = 0.8;
        scenario.iommu_translates = true;
    });
    assert_eq!(
        ["first", "second"].map(|word| check_with(&mut node, word)),
        [1, 0]
    );
    assert_eq!(
        column(
            &run(&node, "baseline show --json --probe allreduce").json()["baselines"],
            "pinned"
        ),
        json!([false, true])
    );

    assert_eq!(run(&node, "check --json").json()["drift"], json!([]));

    node.change(|scenario| scenario.nccl_efficiency = 0.65);
    assert_eq!(
        ["second", "first"].map(|word| check_with(&mut node, word)),
        [1, 1]
    );
    node.change(|scenario| scenario.adapters.truncate(3));
    assert_eq!(
        check_with(&mut node, "third"),
        1,
        "lost hardware is never accepted for a whole fleet"
    );
}
