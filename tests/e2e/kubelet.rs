//! A GPU that the kubelet has given to a pod is busy before any process exists.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

fn pod(node: &Node, name: &str, gpus: std::ops::Range<usize>) -> Pod {
    let uuids: Vec<_> = node.scenario().gpus[gpus]
        .iter()
        .map(|gpu| &gpu.uuid)
        .collect();
    Pod::with_devices(name, "nvidia.com/gpu", &uuids)
}

#[test]
fn allocated_gpus_are_left_alone_however_they_are_named() {
    let node = h100();
    let _kubelet = Kubelet::start(
        &node,
        &[
            pod(&node, "whole", 0..2),
            Pod::with_devices(
                "shared",
                "nvidia.com/h100",
                &[format!("{}::4", node.scenario().gpus[2].uuid)],
            ),
            Pod::with_devices("indexed", "nvidia.com/gpu", &["3"]),
            Pod::with_claim("dra", "gpu.nvidia.com", "gpu-5"),
            Pod::with_claim("imex", "compute-domain.nvidia.com", "channel-0"),
            Pod::with_devices("network", "nvidia.com/hostdev", &["0000:1b:00.2"]),
        ],
    );
    let (code, probe) = check(&node, "pcie");
    assert_eq!((code, node.opened_gpus().concat().as_str()), (2, "467"));
    assert_eq!(probe["reason"], "gpu_allocated");
    assert_has(&probe["targets"][5]["detail"], "allocated to ml/dra");
}

#[test]
fn a_gpu_that_cannot_be_told_holds_them_all() {
    let node = h100();
    let _kubelet = Kubelet::start(
        &node,
        &[Pod::with_claim("dra", "gpu.nvidia.com", "h100-left")],
    );
    assert_eq!((check(&node, "pcie").0, node.opened_gpus()), (2, vec![]));
}

#[test]
fn an_allocation_ends_a_running_probe_and_its_release_starts_the_next() {
    let mut node = stalling("allreduce");
    let kubelet = Kubelet::start(&node, &[]);
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    kubelet.list(&[pod(&node, "train", 7..8)]);
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        "allocated to ml/train",
    );
    assert!(!is_running(&worker));

    node.change(|scenario| scenario.traps.clear());
    kubelet.list(&[]);
    exporter.wait_for_reason("measured");
}

#[test]
fn nothing_runs_while_the_kubelet_is_away_or_has_yet_to_remember_its_pods() {
    let mut node = hurried(&["allreduce"]);
    node.set("kubelet.restart_grace", "1d");
    drop(Kubelet::start(&node, &[]));
    let exporter = Exporter::start(&node);
    assert_has(
        &exporter.wait_for_reason("gpu_state_unknown")["detail"],
        "cannot ask the kubelet",
    );

    // The exporter has never seen the pods that this one has yet to list.
    let kubelet = Kubelet::just_started(&node, &[]);
    wait_until("the doubt", || {
        exporter.status().to_string().contains("has just started")
    });
    exporter.wait_for_more_runs("allreduce", "skipped", 3);
    assert_eq!(node.opened_gpus(), [""; 0]);
    kubelet.age();
    exporter.wait_for_reason("measured");
}

#[test]
fn a_monitors_standing_claim_holds_no_gpu_and_its_request_to_a_device_plugin_does() {
    let mut node = h100();
    node.set("kubelet.own_pod", "ml/linkpulse-x7k2p");
    let _kubelet = Kubelet::start(
        &node,
        &[
            Pod::with_claim("nvidia-dcgm-exporter-dra-b4n9q", "gpu.nvidia.com", "gpu-0"),
            Pod::with_claim("linkpulse-x7k2p", "gpu.nvidia.com", "gpu-1"),
            Pod::with_claim("linkpulse-bench", "gpu.nvidia.com", "gpu-2"),
            pod(&node, "nvidia-dcgm-diagnostics", 3..8),
        ],
    );
    check(&node, "pcie");
    assert_eq!(node.opened_gpus().concat(), "01");
}

#[test]
fn an_init_containers_gpus_are_held_until_its_pods_containers_have_started() {
    let mut node = h100();
    node.set("jobs.pod_logs", node.path("pods").display());
    let _kubelet = Kubelet::start(&node, &[pod(&node, "train", 0..0)]);
    let entry = |uid: &str, gpu: usize| {
        let ids = json!({"-1": [node.scenario().gpus[gpu].uuid]});
        json!({"PodUID": uid, "ContainerName": "first", "ResourceName": "nvidia.com/gpu", "DeviceIDs": ids, "AllocResp": ""})
    };
    let checkpoint =
        json!({"Data": {"PodDeviceEntries": [entry("new", 0), entry("gone", 1)]}, "Checksum": 1});
    fs::write(node.path("kubelet/checkpoint"), checkpoint.to_string()).unwrap();
    let reasons = || column(&check(&node, "pcie").1["targets"], "reason");

    fs::create_dir_all(node.path("pods/ml_train_new/first")).unwrap();
    assert_eq!(
        reasons()[0],
        "measured",
        "a pod that has failed has no process"
    );
    fs::create_dir_all(node.path("sys/.proc/77")).unwrap();
    fs::write(
        node.path("sys/.proc/77/cgroup"),
        "0::/kubepods.slice/kubepods-podnew.slice/sandbox\n",
    )
    .unwrap();
    let while_it_runs = reasons();
    assert_eq!(
        [&while_it_runs[0], &while_it_runs[1]],
        ["gpu_allocated", "measured"]
    );
    fs::create_dir(node.path("pods/ml_train_new/main")).unwrap();
    assert_eq!(reasons()[0], "measured");
    fs::write(node.path("kubelet/checkpoint"), "{").unwrap();
    assert_eq!(reasons()[0], "measured");
}

#[test]
fn what_an_init_container_measures_counts_towards_the_baseline() {
    let mut node = hurried(&["allreduce"]);
    node.set("baseline.samples", 2)
        .set("probes.allreduce.period", "1d")
        .set("baseline.learn_interval", "1d");
    let _kubelet = Kubelet::start(&node, &[pod(&node, "train", 0..8)]);
    let exporter = Exporter::start(&node);
    assert_eq!(run(&node, "check --guard.owner ml/other").code, 2);
    for _ in 0..2 {
        assert_eq!(run(&node, "check --guard.owner ml/train").code, 0);
    }
    assert_near(
        &exporter.status()["probes"][0]["readings"][0]["baseline"],
        423e9,
    );
    assert_eq!(check(&node, "allreduce").1["reason"], "gpu_allocated");
}

#[test]
fn an_owner_of_some_gpus_is_judged_by_those_and_its_set_has_no_baseline_of_another() {
    let mut node = on_request();
    let kubelet = Kubelet::start(&node, &[]);
    let _exporter = Exporter::start(&node);
    node.change(|scenario| scenario.gpus[0].corrupts_copies = true);
    assert_eq!(run(&node, "check --probe pcie --timeout 1m").code, 1);

    kubelet.list(&[pod(&node, "other", 0..2), pod(&node, "train", 2..4)]);
    let before = node.opened_gpus().len();
    let ran = run(&node, "check --json --guard.owner ml/train");
    assert_eq!(ran.code, 0, "{}", ran.stdout);
    let opened = BTreeSet::from_iter(node.traced("opened").split_off(before));
    assert_eq!(Vec::from_iter(opened), ["2", "3"]);
    let readings = ran.json()["probes"][0]["readings"].take();
    let own = readings
        .as_array()
        .unwrap()
        .iter()
        .find(|reading| reading["target"] == "0000:3a:00.0+0000:4a:00.0");
    assert_eq!(own.unwrap()["baseline"], Value::Null);

    node.change(|scenario| scenario.gpus[3].corrupts_sums = true);
    assert_eq!(
        run(&node, "check --probe allreduce --guard.owner ml/train").code,
        1
    );
}

#[test]
fn the_gpus_go_back_to_their_owner_when_its_check_is_killed() {
    let node = stalling("allreduce");
    let _kubelet = Kubelet::start(&node, &[pod(&node, "train", 0..8)]);
    let exporter = Exporter::start(&node);
    let init = Process(
        node.command(LINKPULSE)
            .args(["check", "--guard.owner=ml/train", "--timeout=1d"])
            .spawn()
            .unwrap(),
    );
    let worker = hung_worker(&node);
    drop(init);
    exporter.wait_for_reason("job_arrived");
    assert!(!is_running(&worker));
}

#[test]
fn a_sidecar_probes_its_own_pods_gpus() {
    let mut node = hurried(&["allreduce"]);
    node.set("guard.owner", "ml/train");
    node.change(|scenario| {
        for gpu in &mut scenario.gpus[4..] {
            gpu.hidden = true;
        }
    });
    let _kubelet = Kubelet::start(
        &node,
        &[pod(&node, "train", 0..4), pod(&node, "other", 4..8)],
    );
    Exporter::start(&node).wait_for_reason("measured");
}

#[test]
fn an_owner_of_whose_gpus_nothing_was_measured_cannot_tell() {
    let node = h100();
    let _kubelet = Kubelet::start(
        &node,
        &[pod(&node, "train", 0..1), pod(&node, "other", 1..8)],
    );
    let code = |probe| {
        run(
            &node,
            &format!("check --guard.owner ml/train --probe {probe}"),
        )
        .code
    };
    assert_eq!(["allreduce", "pcie"].map(code), [2, 0]);
}

#[test]
fn a_socket_that_was_named_and_is_not_there_is_no_licence_to_probe() {
    let node = h100();
    let ran = finish(
        node.command(LINKPULSE)
            .env("LINKPULSE_KUBELET__ENABLED", "true")
            .args(["check", "--probe=pcie"]),
    );
    assert_has(ran.stdout, "cannot ask the kubelet");
    assert_eq!(node.opened_gpus(), [""; 0]);
}
