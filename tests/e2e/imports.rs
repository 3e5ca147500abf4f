//! Other tools' logs, judged by the exporter.

use std::fs::{self, File};
use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::*;

const TARGET: &str = "nccl_tests/all_reduce/2nodes/16ranks/1GiB";

/// The path of a log of all_reduce_perf on nodes of eight GPUs.
fn log(node: &Node, nodes: u32, bytes: u64, bus_bandwidth: f64, wrong: u32) -> String {
    // Each night has other processes, by which two logs with equal results are told apart.
    let pid = fastrand::u32(..);
    let ranks = (0..8 * nodes).map(|rank| {
        format!(
            "#  Rank {rank} Group 0 Pid {pid} on pod-{} device 0 [0x1a] H100\n",
            rank / 8
        )
    });
    let half = format!("1000.0  100.00  {bus_bandwidth:.2}  {wrong}");
    let text = format!(
        "# Collective test starting: all_reduce_perf\n{}# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
         {bytes} {} float sum -1 {half} {half}\n# Out of bounds values : {wrong}\n",
        ranks.collect::<String>(),
        bytes / 4
    );
    fs::write(node.path("log"), text).unwrap();
    node.path("log").display().to_string()
}

fn import(node: &Node, bus_bandwidth: f64) -> Ran {
    run(
        node,
        &format!("import {}", log(node, 2, 1 << 30, bus_bandwidth, 0)),
    )
}

#[test]
fn three_low_imports_degrade_a_series_that_outlives_the_exporter() {
    let node = hurried(&["pcie"]);
    for _ in 0..3 {
        assert_eq!(import(&node, 100.0).code, 0);
    }
    let exporter = Exporter::start(&node);
    let degraded =
        format!(r#"degraded{{measure="bus_bandwidth",probe="import",target="{TARGET}"}}"#);
    assert_eq!(
        exporter.metric(&format!(
            r#"import_baseline_bus_bandwidth_bytes_per_second{{target="{TARGET}"}}"#
        )),
        Some(100e9)
    );

    assert_has(import(&node, 80.0).stdout, "80%  low, not confirmed");
    run(
        &node,
        &format!("import --dry-run {}", node.path("log").display()),
    );
    assert_eq!(
        (import(&node, 80.0).code, exporter.metric(&degraded)),
        (0, Some(0.0))
    );
    assert_eq!(
        (import(&node, 80.0).code, exporter.metric(&degraded)),
        (1, Some(1.0))
    );
    assert_eq!(
        causes(&exporter.status()),
        [format!("imported_slowdown {TARGET}")]
    );
    assert_eq!(run(&node, "check").code, 0, "the node itself is fine");
    assert_eq!(exporter.status()["status"], "healthy");

    assert_eq!(
        run(
            &node,
            &format!("baseline reset --probe import --target {TARGET}")
        )
        .code,
        0
    );
    assert!(!exporter.get("/metrics").text().contains("import"));
}

#[test]
#[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
fn a_nightly_job_gets_the_probes_alert() {
    let node = hurried(&["pcie"]);
    let exporter = Exporter::start(&node);
    let monitoring = Monitoring::start(&[(&exporter.address, Some("head"))]);
    for value in [100.0, 100.0, 100.0, 70.0, 70.0, 70.0] {
        import(&node, value);
    }
    let alerts = wait_for("an alert", || {
        let alerts = monitoring.alerts();
        (!alerts.is_empty()).then_some(alerts)
    });
    assert_eq!(
        (alert_names(&alerts), &alerts[0]["labels"]["device"]),
        (vec!["BusBandwidthBelowBaseline".to_owned()], &json!(TARGET))
    );
    assert_has(
        &alerts[0]["annotations"]["description"],
        "is low: 70GB/s against 100GB/s",
    );
}

#[test]
fn wrong_values_fail_at_once_and_an_old_series_leaves_the_scrape() {
    let mut node = hurried(&["pcie"]);
    let ran = finish(
        node.command(LINKPULSE)
            .args(["import", "-"])
            .stdin(File::open(log(&node, 2, 1 << 30, 900.0, 4)).unwrap()),
    );
    assert_eq!(ran.code, 1);
    assert_has(ran.stdout, "wrong_data: line 19: 8 wrong");
    let wrong = format!(r#"wrong_data{{probe="import",target="{TARGET}"}}"#);
    assert_eq!(Exporter::start(&node).metric(&wrong), Some(1.0));
    let exporter = Exporter::start(node.set("baseline.import_expiry", "1ms"));
    wait_until("the series to expire", || exporter.metric(&wrong).is_none());
}

#[test]
fn what_is_no_log_or_is_ambiguous_records_nothing() {
    let node = h100();
    let path = log(&node, 2, 1 << 30, 100.0, 0);
    let cut = fs::read_to_string(&path).unwrap().replacen("1000.0", "", 1);
    for (text, message) in [
        ("hello", "has no result of nccl-tests"),
        (&cut, "line 19: the row has no end"),
    ] {
        fs::write(&path, text).unwrap();
        let ran = run(&node, &format!("import {path}"));
        assert_eq!(ran.code, 2);
        assert_has(ran.stderr, message);
    }
    assert!(!node.path("state/state.json").exists());
}

#[test]
fn an_acceptance_log_pins_the_probe_only_if_it_matches() {
    let node = h100();
    let pin = |nodes, bytes, wrong| {
        run(
            &node,
            &format!(
                "baseline set --from {}",
                log(&node, nodes, bytes, 500.0, wrong)
            ),
        )
    };
    assert_has(
        pin(1, 1 << 20, 0).stderr,
        "allreduce measures at a size of 16KiB",
    );
    assert_has(
        pin(2, 16 << 10, 0).stderr,
        "the run has 16 ranks, and the probe 8",
    );
    assert_has(pin(1, 16 << 10, 1).stderr, "2 wrong");
    assert_has(run(&node, "baseline show").stdout, "No baselines");
    assert_eq!(pin(1, 16 << 10, 0).code, 0);
    let pinned = &run(&node, "baseline show --json").json()["baselines"][0];
    assert_eq!(
        (&pinned["probe"], &pinned["baseline"], &pinned["pinned"]),
        (&json!("allreduce"), &json!(500e9), &json!(true))
    );
}

/// The log of one host's eight H100s, gzipped.
fn write_hosts_log(node: &Node, host: &str, bus_bandwidth: f64) -> String {
    let text = fs::read_to_string(log(node, 1, 1 << 30, bus_bandwidth, 0)).unwrap();
    let path = node.path(&format!("{host}.log.gz"));
    let mut gzip = GzEncoder::new(File::create(&path).unwrap(), Default::default());
    gzip.write_all(text.replace("pod-0", host).as_bytes())
        .unwrap();
    gzip.finish().unwrap();
    path.display().to_string()
}

#[test]
fn the_slow_host_among_eight_gzipped_logs_is_named() {
    let node = h100();
    let mut logs = Vec::new();
    for index in 0..8 {
        let bandwidth = if index == 5 {
            235.0
        } else {
            470.0 + f64::from(index)
        };
        logs.push(write_hosts_log(&node, &format!("gpu-{index}"), bandwidth));
    }
    let ran = run(&node, &format!("import --json {}", logs.join(" ")));
    let series = &ran.json()["series"][0];
    assert_eq!((ran.code, &series["origins"]), (1, &json!(8)));
    assert_eq!(column(&series["low"], "origin"), json!(["gpu-5"]));
    assert_has(
        run(&node, &format!("import --dry-run {}", logs.join(" "))).stdout,
        "gpu-5 is slow: 235.0 GB/s, where the others have 473.0 GB/s.",
    );

    logs.remove(5);
    fs::write(node.path("empty.log"), "").unwrap();
    assert_eq!(run(&node, &format!("import {}", logs.join(" "))).code, 0);
    let ran = run(
        &node,
        &format!("import {} {}", node.path("empty.log").display(), logs[0]),
    );
    assert_eq!(ran.code, 2);
    assert_has(ran.stdout, "470.0 GB/s");

    let whole = fs::read(&logs[1]).unwrap();
    fs::write(&logs[1], &whole[..whole.len() / 2]).unwrap();
    let ran = run(&node, &format!("import --dry-run {} {}", logs[1], logs[0]));
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, &format!("cannot read {}", logs[1]));
    assert_has(ran.stdout, "470.0 GB/s");
}

#[test]
fn a_lone_result_far_below_its_gpus_is_said_to_be() {
    let node = h100();
    let ran = run(
        &node,
        &format!("import {}", log(&node, 1, 1 << 30, 30.0, 0)),
    );
    assert_eq!(ran.code, 1);
    assert_has(
        ran.stdout,
        "30.0 GB/s, far below 225.0 GB/s, the least that healthy H100 GPUs give",
    );
    let small = log(&node, 1, 1 << 20, 30.0, 0);
    assert_eq!(run(&node, &format!("import {small}")).code, 0);
}

#[test]
fn the_same_log_counts_once_however_it_is_saved() {
    let node = h100();
    for _ in 0..3 {
        import(&node, 100.0);
    }
    let low = log(&node, 2, 1 << 30, 50.0, 0);
    let text = fs::read_to_string(&low).unwrap();
    let resaved: String = text
        .lines()
        .map(|line| format!("[1,0]<stdout>:{line}\r\n"))
        .collect();
    let copy = node.path("copy");
    fs::write(&copy, resaved).unwrap();

    let ran = run(&node, &format!("import {low} {}", copy.display()));
    assert_has(ran.stderr, "left out 1 repeated result");
    for _ in 0..3 {
        let ran = run(&node, &format!("import {}", copy.display()));
        assert_eq!(ran.code, 0, "{ran:?}");
        assert_has(ran.stdout, "imported before");
    }
    assert_eq!([import(&node, 50.0).code, import(&node, 50.0).code], [0, 1]);
}
