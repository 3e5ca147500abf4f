//! What only a node with AMD's GPUs has. `vendors` has the rest.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn ras_counters_and_kernel_events_are_exported() {
    let mut node = hurried_as(Scenario::mi300x(), &["gpu_links", "kernel_log"]);
    node.change(|scenario| scenario.gpus[1].xgmi_errors = [5, 2]);
    node.log(
        0,
        "amdgpu 0000:2a:00.0: amdgpu: 2 uncorrectable hardware errors detected in xgmi_wafl block",
    );
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(
        r#"gpu_ras_errors_total{block="xgmi_wafl",device="0000:2a:00.0",level="corrected"}"#,
        5.0,
    );
    exporter.wait_for_value(
        r#"gpu_nvlink_errors_total{device="0000:2a:00.0",kind="uncorrected"}"#,
        2.0,
    );
    wait_until("the event", || {
        exporter
            .get("/metrics")
            .text()
            .contains(r#"code="xgmi_uncorrectable""#)
    });
}

#[test]
fn a_lost_gpu_is_not_blamed_on_the_peers_that_lose_a_link_to_it() {
    let mut node = hurried_as(Scenario::mi300x(), &["pcie", "topology"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    node.change(|scenario| scenario.gpus[1].lost = true);
    let lost = "gpu_lost 0000:2a:00.0";
    wait_until(lost, || {
        causes(&exporter.status()).iter().any(|cause| cause == lost)
    });
    exporter.wait_for_more_runs("topology", "ok", 2);
    assert_eq!(causes(&exporter.status()), [lost]);
}

#[test]
fn a_partitioned_gpu_is_still_one_gpu() {
    let mut node = Node::new(Scenario::mi300x());
    node.change(|scenario| {
        for gpu in &mut scenario.gpus {
            gpu.mig = true;
        }
    });
    let topology = run(&node, "topo --json").json();
    assert_eq!(column(&topology["gpus"], "partitions"), json!(vec![8; 8]));
    assert_eq!(topology["matrix"]["GPU0"]["GPU7"], "XGMI");
}

#[test]
#[ignore = "needs python3; run by `make test`"]
fn doctor_says_what_omniperf_lacks() {
    let node = Node::new(Scenario::mi300x());
    let install = |name: &str, content: &str| {
        let file = node.path("rocm").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    };
    let doctor = || {
        finish(
            node.command(LINKPULSE)
                .arg("doctor")
                .env("ROCM_PATH", node.path("rocm")),
        )
        .stdout
    };
    assert_has(
        doctor(),
        "neither rocprof-compute nor omniperf is installed",
    );
    install("bin/rocprof-compute", "");
    install("requirements.txt", "# For the tables\nnot-a-package>=1.0\n");
    install(".info/version", "5.7.1-98");
    assert_has(
        doctor(),
        "needs ROCm 6.0 or later, not 5.7.1-98; rocprof or rocprofv2 or rocprofv3 for gfx942; Python's not-a-package",
    );
    install("bin/rocprofv3", "");
    install("requirements.txt", "# None");
    install(".info/version", "6.4.0");
    assert_has(doctor(), "rocprof-compute can run here");
}

#[test]
fn an_omniperf_folder_gives_series_and_a_slow_sibling_stands_out() {
    let node = hurried_as(Scenario::mi300x(), &["gpu_links"]);
    fs::create_dir(node.path("workload")).unwrap();
    let import = || {
        run(
            &node,
            &format!("import {}", node.path("workload").display()),
        )
    };
    assert_has(import().stderr, "sysinfo.csv");
    fs::write(
        node.path("workload/sysinfo.csv"),
        "\u{feff}hostname,gpu_model\r\nh,MI300X\r\n",
    )
    .unwrap();
    // A copy of a profile would count once.
    let codes = [0, 1, 2].map(|run| {
        let first = 3999 + run;
        let table = format!("device,HBMBw\n0,{first}\n1,401{run}\n2,200{run}\n3,399{run}\n");
        fs::write(node.path("workload/roofline.csv"), table).unwrap();
        import().code
    });
    assert_eq!(codes, [0, 0, 1]);
    let exporter = Exporter::start(&node);
    assert_eq!(
        causes(&exporter.status()),
        ["imported_slowdown omniperf/hbm/mi300x/gpu2/1nodes"]
    );
    assert_eq!(
        exporter.metric(r#"import_baseline_bandwidth_bytes_per_second{target="omniperf/hbm/mi300x/gpu0/1nodes"}"#),
        Some(4e12)
    );
}

#[test]
fn links_of_different_widths_are_not_siblings() {
    let mut node = hurried_as(Scenario::mi300x(), &["peer_copy"]);
    // As on an MI250, where two GPUs share a package.
    node.change(|scenario| {
        scenario.rewire(|index| {
            (0..8)
                .filter(|peer| *peer != index)
                .chain([index ^ 1; 3])
                .collect()
        })
    });
    let readings = &check(&node, "peer_copy").1["readings"];
    assert_near(&readings[0]["value"], 192e9);
    assert_near(&readings[1]["sibling_ratio"], 1.0);
}

#[test]
fn a_card_for_the_console_is_no_gpu_of_ours() {
    let node = hurried_as(Scenario::mi300x(), &["allreduce"]);
    for (address, vendor) in [("0000:01:00.0", "0x1002"), ("0000:02:00.0", "0x10de")] {
        let card = node.path("sys/bus/pci/devices").join(address);
        fs::create_dir(&card).unwrap();
        for (file, value) in [
            ("vendor", vendor),
            ("device", "0x6779"),
            ("class", "0x030000"),
        ] {
            fs::write(card.join(file), value).unwrap();
        }
    }
    let target = &check(&node, "allreduce").1["targets"][0];
    assert_eq!([&target["target"], &target["reason"]], ["all", "measured"]);
}

#[test]
fn an_error_at_the_cards_own_bridge_is_the_gpus() {
    let node = hurried_as(Scenario::mi300x(), &["topology", "kernel_log"]);
    node.log(0, "pcieport 0000:2c:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer");
    assert_eq!(
        causes(&run(&node, "check --json").json()),
        ["pcie_errors 0000:2a:00.0"]
    );
}

#[test]
fn hips_list_of_gpus_counts_within_rocms() {
    let node = Node::new(Scenario::mi300x());
    let mut bench = node.command(LINKPULSE);
    bench.args(["bench", "allreduce", "-b", "16K", "-e", "16K"]);
    assert_eq!(
        finish(bench.envs([
            ("ROCR_VISIBLE_DEVICES", "4,5,6,7"),
            ("HIP_VISIBLE_DEVICES", "1,3")
        ]))
        .code,
        0
    );
    assert_eq!(node.opened_gpus(), ["5", "7"]);
}

#[test]
fn rccl_gets_the_scratch_setting_that_it_needs_unless_the_node_has_its_own() {
    for (own, expected) in [
        (None, "HSA_NO_SCRATCH_RECLAIM=1"),
        (Some("0"), "HSA_NO_SCRATCH_RECLAIM=0"),
    ] {
        let node = Node::new(Scenario::mi300x());
        let own = own.map(|value| ("HSA_NO_SCRATCH_RECLAIM", value));
        assert_eq!(
            finish(
                node.command(LINKPULSE)
                    .args(["check", "--probe=allreduce"])
                    .envs(own)
            )
            .code,
            0
        );
        assert_has(node.traced("variable").join(" "), expected);
    }
}
