//! Whatever happens to the process or the disk, no baseline is lost and probing goes on.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use crate::support::*;

const BASELINE: &str = r#"allreduce_baseline_bus_bandwidth_bytes_per_second{target="all"}"#;

/// Every live process that runs on this node, found by the variable that each inherits.
fn processes_on(node: &Node) -> Vec<String> {
    let directory = node.path("").display().to_string();
    let mark = format!(
        "{}={}",
        linkpulse_sim::NODE_VARIABLE,
        directory.trim_end_matches('/')
    );
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
        let mut variables = environment.split(|byte| *byte == 0);
        if variables.any(|variable| variable == mark.as_bytes()) {
            pids.push(entry.file_name().into_string().unwrap());
        }
    }
    pids
}

fn stored_baselines(node: &Node) -> Vec<Value> {
    let shown = run(node, "baseline show --json").json();
    serde_json::from_value(column(&shown["baselines"], "baseline")).unwrap()
}

fn last_saved(node: &Node) -> SystemTime {
    let file = node.path("state/state.json");
    file.metadata().unwrap().modified().unwrap()
}

/// Waits until the exporter has a file of the state directory open, which is early in its start.
fn wait_for_start(node: &Node, exporter: &Process) {
    let descriptors = format!("/proc/{}/fd", exporter.0.id());
    let state = node.path("state").canonicalize().unwrap();
    wait_until("the state directory to be opened", || {
        let entries = fs::read_dir(&descriptors).unwrap().flatten();
        let mut files = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        files.any(|file| file.starts_with(&state))
    });
}

/// Waits until this many workers have been seen, and the last of them is alive.
fn wait_for_workers(node: &Node, exporter: &Process, count: usize) {
    let exporter = exporter.0.id().to_string();
    let mut seen = BTreeSet::new();
    wait_until("a worker", || {
        seen.extend(processes_on(node));
        seen.remove(&exporter);
        seen.len() >= count
    });
}

/// The moments are told by the exporter's progress, so a slow machine meets the same ones.
#[test]
fn two_hundred_kills_at_all_stages_lose_no_baseline_and_leave_no_worker() {
    let mut node = hurried(&["allreduce", "pcie", "host_copy", "topology"]);
    node.set("baseline.samples", 2);
    keep_two(&mut node);
    for probe in ["allreduce", "pcie", "host_copy"] {
        node.set(&format!("probes.{probe}.period"), "1ms");
    }
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("host_copy", "ok", 2);
    wait_until("every baseline", || {
        stored_baselines(&node).iter().all(Value::is_number)
    });
    drop(exporter);
    wait_for_nothing("processes that live on", || processes_on(&node));

    // `host_copy` measures this machine's own CPUs, so its baselines would rise when those get less busy.
    for measure in ["cma_bandwidth", "shared_memory_bandwidth"] {
        let pin = format!("baseline set --probe host_copy --measure {measure} 1GB/s");
        assert_eq!(run(&node, &pin).code, 0);
    }
    let learned = stored_baselines(&node);
    assert!(learned.len() >= 8, "{learned:?}");

    let mut random = fastrand::Rng::with_seed(5);
    for kill in 0..200 {
        let saved_before = last_saved(&node);
        let mut command = node.command(LINKPULSE);
        command.args(["--web.listen-address=127.0.0.1:0", "--log.level=error"]);
        let exporter = Process(command.spawn().unwrap());
        match kill % 4 {
            0 => wait_for_start(&node, &exporter),
            1 => wait_until("a save", || last_saved(&node) != saved_before),
            _ => wait_for_workers(&node, &exporter, random.usize(1..=6)),
        }
        drop(exporter);
        wait_until("every worker to die", || processes_on(&node).is_empty());
        assert_eq!(stored_baselines(&node), learned, "after kill {kill}");
    }

    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "ok", 2);
    assert_eq!(exporter.metric("state_damaged_files"), Some(0.0));
    exporter.stop();
    assert!(
        fs::read_dir(node.path("state/run")).unwrap().count() <= 3,
        "dead workers' leases are swept up"
    );
}

fn node_with_state(content: &str) -> Node {
    let mut node = hurried(&["allreduce"]);
    node.set("baseline.samples", 1);
    fs::create_dir(node.path("state")).unwrap();
    fs::write(node.path("state/state.json"), content).unwrap();
    node
}

#[test]
fn a_damaged_file_is_set_aside_and_reported() {
    let node = node_with_state(r#"{"version": 1, "state": {"no"#);
    let exporter = Exporter::start(&node);
    exporter.wait_for_metric(BASELINE);
    assert_eq!(
        ["state_damaged_files", "state_persistent"].map(|name| exporter.metric(name)),
        [Some(1.0); 2]
    );
    let kept_as = exporter
        .log()
        .iter()
        .find_map(|line| line["kept_as"].as_str().map(str::to_owned))
        .unwrap();
    assert_has(fs::read_to_string(kept_as).unwrap(), r#"{"no"#);
}

#[test]
fn a_damaged_file_gives_way_to_its_last_good_copy() {
    let mut node = hurried(&["allreduce"]);
    node.set("baseline.samples", 1);
    let exporter = Exporter::start(&node);
    let learned = exporter.wait_for_metric(BASELINE);
    exporter.stop();
    fs::write(node.path("state/state.json"), "{").unwrap();
    node.change(|scenario| scenario.nccl_efficiency = 0.8);

    let ran = run(&node, "check");
    assert_eq!(ran.code, 1);
    assert_has(ran.stdout, "judging by the last good copy");

    let exporter = Exporter::start(&node);
    assert_eq!(exporter.metric(BASELINE), Some(learned));
    assert_eq!(exporter.metric("state_damaged_files"), Some(1.0));
    assert_has(json!(exporter.log()), "going on from the last good copy");
}

#[test]
fn with_a_newer_file_or_a_directory_that_cannot_be_written_probing_goes_on_in_memory() {
    let newer = r#"{"version": 99}"#;
    let mut node = node_with_state(newer);
    for directory in ["state", "scenario.json/state"] {
        node.set("state.dir", node.path(directory).display());
        let exporter = Exporter::start(&node);
        exporter.wait_for_metric(BASELINE);
        assert_eq!(exporter.metric("state_persistent"), Some(0.0));
    }
    assert_eq!(
        fs::read_to_string(node.path("state/state.json")).unwrap(),
        newer
    );
}

#[test]
fn what_was_learned_on_a_full_disk_is_stored_once_there_is_room() {
    let node = node_with_state("");
    fs::remove_file(node.path("state/state.json")).unwrap();
    std::os::unix::fs::symlink("/dev/full", node.path("state/state.json.new")).unwrap();
    let exporter = Exporter::start(&node);
    let learned = exporter.wait_for_metric(BASELINE);
    assert_has(&exporter.status()["storage"]["error"], "No space left");
    assert_eq!(exporter.metric("state_persistent"), Some(0.0));

    fs::remove_file(node.path("state/state.json.new")).unwrap();
    exporter.wait_for_value("state_persistent", 1.0);
    drop(exporter);
    assert_eq!(Exporter::start(&node).metric(BASELINE), Some(learned));
}
