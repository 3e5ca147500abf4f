//! Nodes as sites set them up: what must not keep the probes away, and what does so with a true reason.

use std::fs;

use linkpulse_sim::Resident;

use crate::support::*;

const GPU_PROBES: [&str; 4] = ["allreduce", "pcie", "peer_copy", "topology"];

/// Two H100s on which the GPUs' probes run, changed so.
fn two_gpus(change: impl FnOnce(&mut Scenario)) -> Node {
    let mut scenario = Scenario::h100();
    scenario.gpus.truncate(2);
    change(&mut scenario);
    hurried_as(scenario, &GPU_PROBES)
}

fn configure_nccl(node: &Node, settings: &str) {
    fs::write(node.path("nccl.conf"), settings).unwrap();
}

/// The exit code and the findings of a check of all probes.
fn verdict(node: &Node) -> (i32, Vec<String>) {
    let ran = run(node, "check --json");
    (ran.code, causes(&ran.json()))
}

fn detail(probe: &Value) -> &Value {
    &probe["targets"][0]["detail"]
}

/// The standing of each of `doctor`'s remarks on this topic.
fn standings(node: &Node, topic: &str) -> Vec<Value> {
    let review = run(node, "doctor --json").json();
    let remarks = review["remarks"].as_array().unwrap().iter();
    remarks
        .filter(|remark| remark["topic"] == topic)
        .map(|remark| remark["standing"].clone())
        .collect()
}

fn as_grace(scenario: &mut Scenario) {
    scenario.is_arm = true;
    scenario.gpus_are_numa_nodes = true;
    scenario.page_cache_bytes = 40 << 30;
}

#[test]
fn what_an_idle_gpu_shows_does_not_stop_the_probes() {
    let changes: [fn(&mut Scenario); 4] = [
        |scenario| scenario.gpus[0].job.utilisation = 100,
        |scenario| scenario.residents = vec![Resident::xorg(), Resident::mps_server()],
        |scenario| scenario.mps_daemon = true,
        as_grace,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let node = two_gpus(change);
        assert_eq!(verdict(&node), (0, vec![]), "case {index}");
        assert_eq!(node.traced("mps_server"), [""; 0]);
    }
}

#[test]
fn a_job_wins_beside_all_of_those_and_is_named() {
    let node = two_gpus(|scenario| {
        as_grace(scenario);
        scenario.residents = vec![Resident::xorg(), Resident::mps_server()];
        scenario.gpus[0].job.graphics_processes = 1;
        scenario.openers = vec![Opener::new("blender", 9000, 0, 3)];
        scenario.gpus[1].job.mps_processes = 1;
    });
    let (_, probe) = check(&node, "pcie");
    assert_eq!(
        column(&probe["targets"], "reason"),
        json!(["gpu_busy", "gpu_busy"])
    );
    assert_has(detail(&probe), "process 5000 (blender) is using it");
    assert_eq!(node.opened_gpus(), [""; 0]);
}

#[test]
fn a_running_probe_gives_way_to_a_job_and_not_to_a_resident() {
    let mut node = stalling("pcie");
    node.change(|scenario| scenario.residents = vec![Resident::xorg()]);
    let mut command = node.command(LINKPULSE);
    let checking = std::thread::spawn(move || finish(command.args(["check", "--json"])));
    hung_worker(&node);
    // Any process on the first GPU would be named before this one.
    node.change(|scenario| {
        scenario.gpus[1].job.compute_processes = 1;
        scenario.traps.clear();
        scenario.trap("cuMemAlloc_v2", Some(0), Effect::Hang);
    });
    wait_until("the worker to end", || {
        node.traced("hanging").iter().any(|pid| !is_running(pid))
    });
    node.change(|scenario| scenario.traps.clear());
    let status = checking.join().unwrap().json();
    let target = &status["probes"][0]["targets"][0];
    assert_eq!(target["reason"], "job_arrived");
    assert_has(&target["detail"], "0000:2a:00.0");
}

#[test]
fn on_grace_used_memory_still_counts_where_a_job_could_be_hidden() {
    let mut node = two_gpus(as_grace);
    assert_eq!(standings(&node, "gpu_memory"), ["ok"]);
    node.change(|scenario| scenario.has_own_pid_namespace = true);
    let (_, probe) = check(&node, "pcie");
    assert_eq!(probe["reason"], "gpu_busy");
    assert_has(detail(&probe), "PID namespace");
    assert_eq!(standings(&node, "gpu_memory"), ["warning"]);
}

#[test]
fn a_pcie_box_with_xorg_is_healthy_until_a_card_links_narrow() {
    let mut node = hurried_as(Scenario::pcie_box(), &GPU_PROBES);

    assert_eq!(verdict(&node), (0, vec![]));
    node.change(|scenario| scenario.gpus[1].pcie_lanes = 8);
    assert_eq!(
        verdict(&node),
        (1, vec!["pcie_downtrained 0000:2a:00.0".to_owned()])
    );
}

#[test]
fn confidential_and_virtual_gpus_are_not_opened_and_are_no_fault() {
    let cases: [(fn(&mut Scenario), _); 2] = [
        (
            |scenario| scenario.confidential_computing = true,
            "confidential_computing",
        ),
        (|scenario| scenario.vgpu = true, "virtual_gpu"),
    ];
    for (change, reason) in cases {
        let node = two_gpus(change);
        assert_eq!(verdict(&node), (2, vec![]));
        assert_eq!(check(&node, "pcie").1["reason"], reason);
        assert_eq!(node.opened_gpus(), [""; 0]);
    }
}

#[test]
fn persistence_off_is_a_warning_and_the_gpus_are_probed() {
    let mut node = two_gpus(|scenario| scenario.persistence = Some(false));
    assert_eq!(verdict(&node), (0, vec!["persistence_off node".to_owned()]));
    assert_eq!(standings(&node, "persistence"), ["warning"]);
    node.change(|scenario| scenario.persistence = Some(true));
    assert_eq!(verdict(&node), (0, vec![]));
}

#[test]
fn the_probes_need_no_imex_channel_or_plugin_and_load_no_profiler() {
    let mut node = two_gpus(|scenario| scenario.lacks_imex_channel = true);
    node.install_nvshmem();
    node.set("probes.nvshmem.enabled", true);
    configure_nccl(
        &node,
        "NCCL_MNNVL_ENABLE=1\nNCCL_NET=gIB\nNCCL_PROFILER_PLUGIN=inspector\n",
    );
    assert_eq!(verdict(&node), (0, vec![]));
    assert_eq!(check(&node, "nvshmem").1["reason"], "measured");
    assert_eq!(node.traced("profiler"), [""; 0]);
}

#[test]
fn a_file_that_nccl_conf_names_and_the_probe_lacks_is_no_fault() {
    let node = two_gpus(|_| {});
    let file = node.path("site.xml");
    configure_nccl(&node, &format!("NCCL_TOPO_FILE={}\n", file.display()));
    let (code, probe) = check(&node, "allreduce");
    assert_eq!(code, 0);
    assert_has(detail(&probe), "NCCL_TOPO_FILE names");

    configure_nccl(&node, &format!("NCCL_GRAPH_FILE={}\n", file.display()));
    assert_eq!(
        verdict(&node),
        (2, vec!["nccl_file_missing node".to_owned()])
    );
    assert_eq!(standings(&node, "nccl_settings"), ["warning"]);
    fs::write(file, "<graphs/>").unwrap();
    assert_eq!(verdict(&node), (0, vec![]));
}

#[test]
fn a_broken_multicast_is_a_fabric_fault_whether_or_not_nccl_goes_on() {
    for version in [22809, 23007] {
        let mut scenario = Scenario::h100();
        scenario.gpus.truncate(4);
        scenario.multicast_is_broken = true;
        scenario.nccl_version = version;
        let node = hurried_as(scenario, &["allreduce"]);
        let status = run(&node, "check --json").json();
        assert_eq!(status["status"], "problem");
        assert_eq!(causes(&status), ["fabric_fault node"]);
        assert_has(&status["findings"][0]["evidence"], "CUDA error 1");
        assert_eq!(status["probes"][0]["readings"], json!([]));
    }
}

#[test]
fn a_host_that_fills_no_gpus_link_is_a_warning_and_an_arm_guest_has_no_floor() {
    let slow_host = |scenario: &mut Scenario| {
        scenario.is_arm = true;
        for gpu in &mut scenario.gpus {
            gpu.host_efficiency = 0.5;
        }
    };
    for (is_guest, findings) in [(false, vec!["slow_host node".to_owned()]), (true, vec![])] {
        let mut node = two_gpus(slow_host);
        node.set("probes.pcie.size", "");
        node.change(|scenario| scenario.is_guest = is_guest);
        assert_eq!(verdict(&node), (0, findings));
    }
}

#[test]
fn where_the_platform_needs_acs_and_the_iommu_only_their_change_is_a_finding() {
    let platforms: [fn(&mut Scenario); 2] = [as_grace, |scenario| {
        scenario.kernel_command_line = r#"ro pci=config_acs="xx111x0@0000:18:00.0""#.to_owned();
    }];
    for platform in platforms {
        let mut node = two_gpus(|scenario| {
            platform(scenario);
            scenario.add_adapters();
            scenario.iommu_translates = true;
            scenario.redirecting = vec!["0000:18:00.0".to_owned()];
        });
        assert_eq!(standings(&node, "acs"), ["ok"]);
        assert_eq!(standings(&node, "iommu"), ["ok"]);
        assert_eq!(verdict(&node), (0, vec![]));
        // Only an exporter stores the topology.
        let exporter = Exporter::start(&node);
        exporter.wait_for_more_runs("topology", "ok", 1);
        exporter.stop();

        node.change(|scenario| {
            scenario.iommu_translates = false;
            scenario.redirecting = vec!["0000:28:00.0".to_owned()];
        });
        let changed = ["0000:18:00.0", "0000:28:00.0", "node"];
        let findings = changed.map(|device| format!("topology_changed {device}"));
        assert_eq!(verdict(&node), (0, findings.into()));
    }
}
