//! The exporter as Prometheus, a supervisor and a person see it.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const GOLDEN: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../tests/e2e/golden/metrics.txt"
);

/// A scrape in which every metric has a series.
pub fn full_scrape() -> String {
    let mut node = hurried(&PROBES);
    node.change(|scenario| {
        scenario.gpus.truncate(2);
        scenario.add_adapters();
        scenario.adapters[0]
            .counters
            .insert("counters/link_downed".into(), 255);
    });
    node.install_nvshmem();
    node.log(0, "NVRM: Xid (PCI:0000:1a:00): 13, Graphics Exception");
    linkpulse_sim::knem::submit(&node.path("dev/knem"), 0);
    node.set("baseline.samples", 1);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("host_copy", "ok", 1);
    exporter.wait_for_more_runs("nvshmem", "ok", 1);
    exporter.wait_for_more_runs("rdma_ports", "ok", 1);
    exporter.wait_for_more_runs("knem", "ok", 1);
    exporter.wait_for_more_runs("gpu_links", "ok", 1);
    exporter.wait_for_more_runs("topology", "ok", 1);
    node.change(|scenario| {
        scenario.gpus[1].corrupts_sums = true;
        scenario.iommu_translates = true;
        scenario.kernel = "7".into();
    });
    exporter.wait_for_metric(r#"topology_change_timestamp_seconds{kind="software"}"#);
    exporter.wait_for_metric(r#"topology_drift{device="mlx5_0",kind="iommu"}"#);
    exporter.wait_for_value(r#"wrong_data{probe="allreduce",target="all"}"#, 1.0);

    let amd = hurried_as(Scenario::mi300x(), &["gpu_links"]);
    let of_amd = Exporter::start(&amd);
    of_amd.wait_for_more_runs("gpu_links", "ok", 1);
    let of_amd = of_amd.get("/metrics").text();
    let only_amd = of_amd
        .split_inclusive('\n')
        .filter(|line| line.contains("linkpulse_gpu_ras_errors"));

    let tray = hurried_as(linkpulse_sim::Kind::Gb200.scenario(), &["gpu_links"]);
    let of_tray = Exporter::start(&tray);
    of_tray.wait_for_more_runs("gpu_links", "ok", 1);
    let of_tray = of_tray.get("/metrics").text();
    let only_tray = of_tray
        .split_inclusive('\n')
        .filter(|line| line.contains("linkpulse_gpu_c2c") || line.contains("_bit_error_ratio"));
    let mut upgraded = hurried(&["allreduce"]);
    upgraded
        .set("baseline.samples", 1)
        .set("node.condition", true)
        .set("node.name", "gpu-0");
    let of_upgraded = Exporter::start(&upgraded);
    of_upgraded.wait_for_reason("measured");
    upgraded.change(|scenario| {
        scenario.driver_version = "999".into();
        scenario.nccl_efficiency = 0.8;
    });
    of_upgraded.wait_for_metric(r#"suspected_change_info{change="driver=999",probe="allreduce"}"#);
    let of_upgraded = of_upgraded.get("/metrics").text();
    let only_upgraded = of_upgraded.split_inclusive('\n').filter(|line| {
        line.contains("linkpulse_suspected_change") || line.contains("linkpulse_node_condition")
    });
    exporter.get("/metrics").text()
        + &only_amd
            .chain(only_tray)
            .chain(only_upgraded)
            .collect::<String>()
}

/// A line of a scrape without its value and its labels' values.
fn shape(line: &str) -> String {
    if line.starts_with('#') {
        return format!("{line}\n");
    }
    let Some((name, labels)) = line.split_once('{') else {
        return format!("{}\n", line.split(' ').next().unwrap());
    };
    let label_names: Vec<_> = labels
        .split("\",")
        .filter_map(|label| Some(label.split_once('=')?.0))
        .collect();
    format!("{name}{{{}}}\n", label_names.join(","))
}

/// Each metric's help, type and label names. With `UPDATE_GOLDEN=1`, this test rewrites the file.
#[test]
fn the_golden_scrape_pins_every_metric() {
    let mut lines: Vec<_> = full_scrape().lines().map(shape).collect();
    lines.dedup();
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(GOLDEN, lines.concat()).unwrap();
    }
    assert_eq!(lines.concat(), std::fs::read_to_string(GOLDEN).unwrap());
}

#[test]
fn the_manual_names_every_metric_and_no_label_is_one_that_prometheus_adds() {
    let golden = std::fs::read_to_string(GOLDEN).unwrap();
    let manual = include_str!("../../docs/metrics.md");
    for series in golden.lines().filter(|line| !line.starts_with('#')) {
        let mut parts = series.split(['{', ',', '}']);
        let name = parts.next().unwrap();
        // One row stands for a measurement and its baseline.
        assert!(
            [name.to_owned(), name.replace("_baseline_", "_")]
                .iter()
                .any(|name| manual.contains(&format!("`{name}`"))),
            "{name}"
        );
        let reserved = [
            "instance",
            "job",
            "node",
            "pod",
            "namespace",
            "container",
            "severity",
        ];
        assert!(parts.all(|label| !reserved.contains(&label)), "{series}");
    }
}

#[test]
fn the_manual_explains_every_reason_and_cause() {
    use linkpulse_core::{Cause, Reason};
    let manual = [
        include_str!("../../docs/status.md"),
        include_str!("../../docs/diagnosis.md"),
    ]
    .concat();
    for code in Reason::ALL
        .iter()
        .map(|reason| reason.code())
        .chain(Cause::ALL.iter().map(|cause| cause.code()))
    {
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
}

#[test]
fn routes_answer_and_are_read_only() {
    let node = h100();
    let exporter = Exporter::start(&node);
    for (path, status) in [
        ("/", 200),
        ("/-/healthy", 200),
        ("/-/ready", 200),
        ("/metrics?x=1", 200),
        ("/x", 404),
    ] {
        assert_eq!(exporter.get(path).status, status, "{path}");
    }
    assert_eq!(
        request("POST", &format!("http://{}/metrics", exporter.address), &[])
            .unwrap()
            .status,
        405
    );
    let socket = std::fs::metadata(node.path("state/run/control.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o600);
}

#[test]
fn metrics_are_gzipped_on_request() {
    let node = h100();
    let exporter = Exporter::start(&node);
    let info = r#"node_info{driver_version="580.95.05",hardware_class="8x_nvidia_h100_80gb_hbm3",vendor="nvidia"}"#;
    exporter.wait_for_value(info, 1.0);
    assert!(
        !exporter
            .get("/metrics")
            .headers
            .contains_key("content-encoding")
    );

    let reply = request(
        "GET",
        &format!("http://{}/metrics", exporter.address),
        &[("accept-encoding", "gzip")],
    )
    .unwrap();
    assert_eq!(reply.headers["content-encoding"], "gzip");
    let mut text = String::new();
    flate2::read::GzDecoder::new(&reply.body[..])
        .read_to_string(&mut text)
        .unwrap();
    assert_has(text, info);
}

#[test]
fn a_machine_without_a_gpu_is_measured_and_says_once_what_is_unsupported() {
    let mut node = hurried(&PROBES);
    node.change(|scenario| scenario.gpus.clear());
    std::fs::remove_dir_all(node.path("lib")).unwrap();
    // An import never runs, so nothing may wait for its first run.
    let log = node.path("osu.log");
    std::fs::write(
        &log,
        "# OSU MPI Latency Test v7.1\n# Size Latency (us)\n8 1.50\n",
    )
    .unwrap();
    assert_eq!(run(&node, &format!("import {}", log.display())).code, 0);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("host_copy", "ok", 3);
    assert!(
        exporter.metric(
            r#"host_copy_shared_memory_bandwidth_bytes_per_second{target="socket0->socket0"}"#
        ) > Some(0.0)
    );
    assert_eq!(exporter.status()["status"], "healthy");

    let mut log = exporter.log();
    assert!(log.iter().all(|line| line["level"] == "INFO"), "{log:?}");
    log.retain(|line| line.to_string().contains("allreduce"));
    let [line] = &log[..] else { panic!("{log:?}") };
    assert_has(
        &line["message"],
        "unsupported on this node: allreduce (no GPU on the PCI bus), pcie (no GPU on the PCI bus)",
    );
    assert_has(&line["message"], "rdma_loopback (no RDMA adapter)");
}

#[test]
fn a_driver_that_arrives_late_is_followed() {
    let mut node = hurried(&["allreduce"]);
    node.change(|scenario| scenario.driver = Driver::NotLoaded);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "skipped", 1);
    assert_eq!(exporter.status()["status"], "unknown");
    node.change(|scenario| scenario.driver = Driver::Loaded);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
}

#[test]
fn status_reaches_the_exporter_by_socket_or_http_and_cannot_tell_without_one() {
    let node = h100();
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let ways = [
        format!("--state.dir {}", node.path("state").display()),
        format!("--web.listen-address {}", exporter.address),
    ];
    for way in &ways {
        let ran = run(&node, &format!("status --json {way}"));
        assert_eq!((ran.code, &ran.json()["status"]), (0, &json!("healthy")));
    }
    exporter.stop();
    let ran = run(&node, &format!("status {}", ways[0]));
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, "no exporter is running");
}

#[test]
fn a_second_exporter_on_one_state_directory_or_port_is_refused() {
    let node = h100();
    let exporter = Exporter::start(&node);
    assert_has(
        run(&node, "--web.listen-address 127.0.0.1:0").stderr,
        "another linkpulse is using the state directory",
    );
    assert_has(
        run(
            &h100(),
            &format!("--web.listen-address {}", exporter.address),
        )
        .stderr,
        "cannot listen on",
    );
}

#[test]
fn a_long_state_path_still_has_a_control_socket() {
    let mut node = h100();
    node.set("state.dir", node.path(&"d".repeat(150)).display());
    let _exporter = Exporter::start(&node);
    let ran = run(
        &node,
        &format!(
            "status --json --state.dir {}",
            node.path(&"d".repeat(150)).display()
        ),
    );
    assert_eq!(ran.json()["storage"].get("error"), Some(&Value::Null));
}
