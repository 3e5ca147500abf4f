//! RDMA on simulated adapters: what the lab's Soft-RoCE cannot show.

use std::collections::BTreeMap;
use std::io::Write;

use linkpulse_sim::Adapter;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

fn two_adapters(probes: &[&str]) -> Node {
    let mut node = hurried(probes);
    node.set("baseline.samples", 2)
        .set("baseline.confirmations", 2);
    node.change(|scenario| {
        scenario.gpus.truncate(2);
        scenario.add_adapters();
    });
    node
}

fn reasons(probe: &Value) -> BTreeMap<&str, &str> {
    let targets = probe["targets"].as_array().unwrap().iter();
    targets
        .map(|target| {
            (
                target["target"].as_str().unwrap(),
                target["reason"].as_str().unwrap(),
            )
        })
        .collect()
}

#[test]
fn each_port_is_measured_from_the_host_and_its_nearest_gpu_in_under_100_ms() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.set("probes.rdma_loopback.pairs", "mlx5_0->mlx5_1");
    node.change(|scenario| {
        scenario.adapters[1].gigabits = 200;
        // The nearest is not the one of the same number.
        scenario.gpus.swap(0, 1);
        scenario.adapters[0].name = "mlx5_1".into();
        scenario.adapters[1].name = "mlx5_0".into();
    });
    let (code, probe) = check(&node, "rdma_loopback");
    let mut bandwidths = probe["readings"].as_array().unwrap().clone();
    bandwidths.retain(|reading| reading["measure"] == "write_bandwidth");
    let targets = [
        "0000:1a:00.0->mlx5_1:1",
        "0000:2a:00.0->mlx5_0:1",
        "mlx5_0:1",
        "mlx5_0:1->mlx5_1:1",
        "mlx5_1:1",
    ];
    assert_eq!(
        (code, column(&bandwidths.clone().into(), "target")),
        (0, json!(targets))
    );
    for (reading, expected) in bandwidths.iter().zip([48e9, 24e9, 24e9, 24e9, 48e9]) {
        assert_near(&reading["value"], expected);
    }
    let bytes: f64 = node
        .traced("written")
        .iter()
        .map(|bytes| bytes.parse::<f64>().unwrap())
        .sum();
    assert!(
        bytes / 24e9 < 0.1,
        "all five runs together carried {bytes} bytes"
    );
}

#[test]
fn roce_follows_a_gid_that_moves() {
    let mut node = two_adapters(&["rdma_loopback"]);
    for index in [3, 7] {
        node.change(|scenario| scenario.adapters[0].roce_gid_index = Some(index));
        assert_eq!(check(&node, "rdma_loopback").1["outcome"], "ok");
    }
}

#[test]
fn a_port_that_cannot_be_measured_says_why_and_costs_the_other_nothing() {
    let cases: [(fn(&mut Adapter), _, _); 5] = [
        (|adapter| adapter.corrupts = true, "wrong_data", 1),
        (|adapter| adapter.has_provider = false, "library_missing", 2),
        (
            |adapter| adapter.has_device_file = false,
            "no_device_access",
            2,
        ),
        (
            |adapter| adapter.node_type = "7: unspecified".into(),
            "no_reliable_connections",
            0,
        ),
        (|adapter| adapter.is_up = false, "port_inactive", 0),
    ];
    for (change, reason, expected_code) in cases {
        let mut node = two_adapters(&["rdma_loopback"]);
        node.set("probes.rdma_loopback.gpudirect", false)
            .change(|scenario| change(&mut scenario.adapters[0]));
        let (code, probe) = check(&node, "rdma_loopback");
        assert_eq!(
            (code, reasons(&probe)),
            (
                expected_code,
                [("mlx5_0:1", reason), ("mlx5_1:1", "measured")].into()
            )
        );
    }
    let mut node = two_adapters(&["rdma_loopback"]);
    node.change(|scenario| scenario.trap("ibv_create_qp", None, Effect::Fail(95)));
    assert_eq!(
        check(&node, "rdma_loopback").1["reason"],
        "no_reliable_connections"
    );
}

#[test]
fn gpudirect_is_quietly_absent_until_it_has_worked_once() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.set("rdma.include", "mlx5_0")
        .change(|scenario| scenario.dma_buf = false);
    let exporter = Exporter::start(&node);
    let gpudirect = |node: &Node| {
        let (code, probe) = check(node, "rdma_loopback");
        (code, reasons(&probe)["0000:1a:00.0->mlx5_0:1"].to_owned())
    };
    assert_eq!(gpudirect(&node), (0, "no_gpudirect".into()));
    node.change(|scenario| scenario.peer_memory = true);
    assert_eq!(gpudirect(&node), (0, "measured".into()));
    node.change(|scenario| scenario.peer_memory = false);
    assert_eq!(gpudirect(&node), (1, "gpudirect_lost".into()));
    assert_eq!(causes(&exporter.status()), ["gpudirect_lost mlx5_0"]);
}

#[test]
fn beside_a_gpu_job_each_port_gets_eight_bytes_and_no_gpu_is_opened() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.change(|scenario| scenario.gpus[1].job = Job::training());
    let (code, probe) = check(&node, "rdma_loopback");
    assert_eq!((code, &probe["readings"]), (2, &json!([])));
    assert_eq!(
        reasons(&probe).into_values().collect::<Vec<_>>(),
        ["gpu_busy", "gpu_busy", "port_busy", "port_busy"]
    );
    assert_eq!(
        (node.traced("written").join(" "), node.opened_gpus().len()),
        ("8 8".into(), 0)
    );

    node.change(|scenario| scenario.adapters[0].corrupts = true);
    assert_eq!(check(&node, "rdma_loopback").1["reason"], "wrong_data");
}

#[test]
fn a_port_with_traffic_gets_only_the_liveness_write() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.set("rdma.exclude", "*_1")
        .set("probes.rdma_loopback.gpudirect", false);
    // A counter that has risen at every read: each reader is served through a pipe of its own.
    let counter = node.path("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_packets");
    let next = node.path("pipe");
    let renew = move |counter: &std::path::Path| {
        mkfifoat(CWD, &next, Mode::RWXU).unwrap();
        std::fs::rename(&next, counter).unwrap();
    };
    renew(&counter);
    std::thread::spawn(move || {
        for packets in (0..).step_by(10_000_000).take(4) {
            let mut reader = std::fs::File::options().write(true).open(&counter).unwrap();
            renew(&counter);
            writeln!(reader, "{packets}").unwrap();
        }
    });
    let (_, probe) = check(&node, "rdma_loopback");
    assert_eq!(
        probe["targets"][0]["detail"],
        "mlx5_0:1 is carrying traffic; a liveness write worked"
    );
    assert_eq!(node.traced("written"), ["8"]);
}

#[test]
fn a_slower_port_degrades_alone_and_keeps_its_baseline_through_a_rename() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.set("probes.rdma_loopback.gpudirect", false);
    let exporter = Exporter::start(&node);
    exporter.wait_for_metric(
        r#"rdma_loopback_baseline_write_bandwidth_bytes_per_second{target="mlx5_1:1"}"#,
    );
    exporter.stop();
    node.change(|scenario| {
        scenario.adapters[1].name = "ibp43s0".into();
        scenario.adapters[1].gigabits = 200;
    });
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="problem"}"#, 1.0);
    assert_eq!(causes(&exporter.status()), ["slow_adapter ibp43s0"]);
}

#[test]
fn counters_are_exported_in_base_units_and_a_bad_file_costs_only_itself() {
    let mut node = two_adapters(&["rdma_ports"]);
    node.change(|scenario| {
        let counters = [
            ("counters/port_xmit_data", 1000),
            ("counters/symbol_error", 65_535),
            ("hw_counters/rx_write_requests", 9),
        ];
        scenario.adapters[0]
            .counters
            .extend(counters.map(|(file, count)| (file.to_owned(), count)));
    });
    let file = |name| {
        node.path("sys/class/infiniband/mlx5_0/ports/1/counters")
            .join(name)
    };
    std::fs::write(file("port_rcv_data"), "N/A (no PMA)\n").unwrap();
    std::fs::remove_file(file("link_downed")).unwrap();
    mkfifoat(CWD, file("link_downed"), Mode::RWXU).unwrap();

    let exporter = Exporter::start(&node);
    let port = r#"device="mlx5_0",port="1""#;
    assert_eq!(
        exporter.wait_for_metric(&format!("rdma_port_transmitted_bytes_total{{{port}}}")),
        4000.0
    );
    for (series, expected) in [
        ("rate_bytes_per_second{", Some(50e9)),
        ("received_bytes_total{", None),
        (r#"errors_total{counter="link_downed","#, None),
        (r#"errors_total{counter="symbol_error","#, Some(65_535.0)),
        (r#"saturated{counter="symbol_error","#, Some(1.0)),
    ] {
        assert_eq!(
            exporter.metric(&format!("rdma_port_{series}{port}}}")),
            expected,
            "{series}"
        );
    }
    assert!(
        !exporter
            .get("/metrics")
            .text()
            .contains("rx_write_requests")
    );
    assert_eq!(
        exporter.status()["rdma_ports"][0]["counters"]["rx_write_requests"],
        9
    );
    exporter.stop();
}

#[test]
fn a_port_that_was_up_is_missed_across_restarts_until_it_is_back_or_accepted() {
    let mut node = two_adapters(&["rdma_ports", "rdma_loopback"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    node.change(|scenario| scenario.adapters[0].is_up = false);
    wait_until("the finding", || {
        causes(&exporter.status()) == ["port_down mlx5_0:1"]
    });
    node.change(|scenario| scenario.adapters[0].is_up = true);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    assert_eq!(
        exporter.metric(r#"rdma_port_link_downs_total{device="mlx5_0",port="1"}"#),
        Some(1.0)
    );
    exporter.stop();

    node.change(|scenario| {
        scenario.adapters.pop();
    });
    let ran = run(&node, "check --json");
    assert_eq!(
        (ran.code, causes(&ran.json())),
        (1, vec!["adapter_missing mlx5_1".to_owned()])
    );
    assert_eq!(run(&node, "topo accept").code, 0);
    assert_eq!(run(&node, "check").code, 0);
}

#[test]
fn flaps_between_two_reads_are_counted_and_named() {
    let mut node = two_adapters(&["rdma_ports"]);
    let exporter = Exporter::start(&node);
    let downs = r#"rdma_port_link_downs_total{device="mlx5_1",port="1"}"#;
    exporter.wait_for_value(downs, 0.0);
    node.change(|scenario| {
        scenario.adapters[1]
            .counters
            .extend([("counters/link_downed".to_owned(), 4)])
    });
    exporter.wait_for_value(downs, 4.0);
    assert_eq!(causes(&exporter.status()), ["port_flapping mlx5_1:1"]);
}

#[test]
fn what_comes_and_goes_by_design_raises_no_alarm() {
    let mut node = hurried(&["rdma_ports", "rdma_loopback"]);
    node.set("probes.rdma_loopback.gpudirect", false);
    node.change(|scenario| {
        scenario.add_adapters();
        scenario.adapters[0].is_virtual_function = true;
        scenario.adapters[1].name = "mlx5_bond_0".into();
        scenario.adapters[2].is_up = false;
        scenario.adapters[3].product_data = "SMDL=SW_MNG".into();
        scenario.adapters[3].gigabits = 100;
        scenario.adapters.truncate(6);
    });
    std::fs::create_dir(node.path("sys/class/infiniband/scif0")).unwrap();
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    assert_eq!(
        column(&exporter.status()["rdma_ports"], "device"),
        json!(["mlx5_0", "mlx5_2", "mlx5_4", "mlx5_5", "mlx5_bond_0"])
    );
    exporter.wait_for_more_runs("rdma_loopback", "ok", 1);
    let opened = node.traced("adapter");
    assert!(opened.contains(&"mlx5_4".to_owned()));
    assert!(!opened.contains(&"mlx5_0".to_owned()));
    exporter.stop();

    node.set("rdma.exclude", "mlx5_4:1").change(|scenario| {
        // One bond is undone and another made. The virtual function and the fabric manager's go.
        scenario.adapters[1].name = "mlx5_1".into();
        scenario.adapters[5].name = "mlx5_bond_1".into();
        scenario.adapters.remove(3);
        scenario.adapters.remove(0);
    });
    let ran = run(&node, "check --json");
    assert_eq!((ran.code, causes(&ran.json())), (0, vec![]));
}

#[test]
#[ignore = "needs node_exporter; run by `make test`"]
fn counters_agree_with_node_exporter() {
    let mut node = two_adapters(&["rdma_ports"]);
    node.change(|scenario| {
        for (count, value) in scenario
            .adapters
            .iter_mut()
            .flat_map(|adapter| adapter.counters.values_mut())
            .zip(3..)
        {
            *count = value;
        }
    });
    // Other trees can be compared by naming their roots.
    let roots = std::env::var("SYSFS_ROOTS").unwrap_or(node.path("sys").display().to_string());
    for root in roots.split(':') {
        let _ = std::fs::remove_dir_all(node.path("state"));
        let exporter = Exporter::start(node.set("path.sysfs", root));
        exporter.wait_for_more_runs("rdma_ports", "ok", 1);
        let arguments = [
            "--collector.disable-defaults",
            "--collector.infiniband",
            "--path.sysfs",
            root,
        ];
        let (_process, address) = serve(
            tool("prometheus-node-exporter").args(arguments),
            node.path("peer.log"),
        );
        let theirs = request("GET", &format!("http://{address}/metrics"), &[])
            .unwrap()
            .text();

        let mut compared = 0;
        for line in theirs
            .lines()
            .filter_map(|line| line.strip_prefix("node_infiniband_"))
        {
            let (name, rest) = line.split_once('{').unwrap();
            let (labels, value) = rest.split_once("} ").unwrap();
            if let Some((_, ours)) = NODE_EXPORTER_NAMES
                .iter()
                .find(|(theirs, _)| *theirs == name)
            {
                assert_eq!(
                    exporter.metric(&format!("rdma_port_{ours}{labels}}}")),
                    value.parse().ok(),
                    "{root}: {line}"
                );
                compared += 1;
            }
        }
        println!("{root}: {compared} values agree");
        assert!(compared > 0);
        assert_eq!(
            (
                exporter.runs("rdma_ports", "failed"),
                &exporter.status()["findings"]
            ),
            (0.0, &json!([]))
        );
    }
}

const NODE_EXPORTER_NAMES: &[(&str, &str)] = &[
    ("state_id", "state{"),
    ("physical_state_id", "physical_state{"),
    ("rate_bytes_per_second", "rate_bytes_per_second{"),
    (
        "port_data_transmitted_bytes_total",
        "transmitted_bytes_total{",
    ),
    ("port_data_received_bytes_total", "received_bytes_total{"),
    (
        "port_packets_transmitted_total",
        "transmitted_packets_total{",
    ),
    ("port_packets_received_total", "received_packets_total{"),
    (
        "port_transmit_wait_total",
        r#"congestion_total{counter="port_xmit_wait","#,
    ),
    (
        "port_discards_transmitted_total",
        r#"congestion_total{counter="port_xmit_discards","#,
    ),
    (
        "port_discards_received_total",
        r#"congestion_total{counter="port_rcv_discards","#,
    ),
    (
        "symbol_error_total",
        r#"errors_total{counter="symbol_error","#,
    ),
    (
        "link_downed_total",
        r#"errors_total{counter="link_downed","#,
    ),
    (
        "link_error_recovery_total",
        r#"errors_total{counter="link_error_recovery","#,
    ),
    (
        "local_link_integrity_errors_total",
        r#"errors_total{counter="local_link_integrity_errors","#,
    ),
    (
        "excessive_buffer_overrun_errors_total",
        r#"errors_total{counter="excessive_buffer_overrun_errors","#,
    ),
    (
        "port_errors_received_total",
        r#"errors_total{counter="port_rcv_errors","#,
    ),
    (
        "port_receive_remote_physical_errors_total",
        r#"errors_total{counter="port_rcv_remote_physical_errors","#,
    ),
    (
        "port_receive_switch_relay_errors_total",
        r#"errors_total{counter="port_rcv_switch_relay_errors","#,
    ),
    (
        "port_constraint_errors_received_total",
        r#"errors_total{counter="port_rcv_constraint_errors","#,
    ),
    (
        "port_constraint_errors_transmitted_total",
        r#"errors_total{counter="port_xmit_constraint_errors","#,
    ),
    (
        "vl15_dropped_total",
        r#"errors_total{counter="VL15_dropped","#,
    ),
];

#[test]
fn a_dead_adapter_is_missed_even_when_the_next_takes_its_name() {
    let mut node = two_adapters(&["rdma_ports", "rdma_loopback", "topology"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    exporter.stop();
    node.change(|scenario| {
        scenario.adapters.remove(0);
        scenario.adapters[0].name = "mlx5_0".into();
    });
    assert_eq!(
        causes(&run(&node, "check --json").json()),
        ["adapter_missing 0000:1b:00.0"]
    );
}

#[test]
fn a_port_that_is_mended_during_a_job_is_no_problem_any_more() {
    let mut node = two_adapters(&["rdma_loopback"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    node.change(|scenario| {
        scenario.adapters[0].is_up = false;
        scenario.gpus[0].job = Job::training();
    });
    exporter.wait_for_value(r#"status{status="problem"}"#, 1.0);
    node.change(|scenario| scenario.adapters[0].is_up = true);
    exporter.wait_for_value(r#"status{status="problem"}"#, 0.0);
}

#[test]
fn a_port_whose_traffic_cannot_be_seen_is_not_loaded() {
    let mut node = two_adapters(&["rdma_loopback"]);
    node.set("rdma.include", "mlx5_0")
        .change(|scenario| scenario.adapters[0].counters.clear());
    assert_eq!(
        (check(&node, "rdma_loopback").0, node.traced("written")),
        (2, vec!["8".to_owned()])
    );
}
