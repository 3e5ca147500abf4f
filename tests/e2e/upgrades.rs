//! What a release has stored opens, whole, in this one. The files in `stored` are never edited.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use crate::support::*;

/// The releases whose formats differ.
const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];
/// Those that also have `busy`, the state directory of a node with a peer and a watched job.
const RELEASES_WITH_JOBS: [&str; 1] = ["0.2.0"];
const PIN: &str =
    "baseline set --probe pcie --target 0000:1a:00.0 --measure host_to_device_bandwidth 50GB/s";
const FINDINGS: [&str; 4] = [
    "wrong_data 0000:2a:00.0",
    "nvlink_down 0000:1a:00.0",
    "port_down mlx5_1:1",
    "acs_redirect 0000:18:00.0",
];

fn stored(release: &str) -> PathBuf {
    format!("{ROOT}/tests/e2e/stored/{release}").into()
}

fn good_node() -> Node {
    let mut node = on_request();
    keep_two(&mut node);
    node.install_nvshmem();
    node.set("probes.host_copy.enabled", true);
    node
}

/// The faults that the node had when its state was stored.
fn break_node(scenario: &mut Scenario) {
    scenario.gpus[0].nvlinks = 9;
    scenario.gpus[1].corrupts_copies = true;
    scenario.adapters[1].is_up = false;
    scenario.kernel = "7".into();
    scenario.redirecting = vec!["0000:18:00.0".into()];
}

fn node_with_state_of(release: &str) -> Node {
    let mut node = good_node();
    node.change(break_node);
    copy_directory(&stored(release).join("state"), &node.path("state"));
    node
}

fn copy_directory(from: &Path, to: &Path) {
    let copied = finish(Command::new("cp").arg("-rT").arg(from).arg(to));
    assert_eq!(copied.code, 0, "{copied:?}");
}

fn read_state(node: &Node) -> Value {
    let bytes = fs::read(node.path("state/state.json")).unwrap();
    serde_json::from_slice::<Value>(&bytes).unwrap()["state"].take()
}

/// Adds the places at which `new` lacks what `old` has.
fn find_losses(old: &Value, new: &Value, place: &str, losses: &mut Vec<String>) {
    match old {
        Value::Object(fields) => {
            for (key, old) in fields {
                find_losses(old, &new[key], &format!("{place}/{key}"), losses);
            }
        }
        Value::Array(items) => {
            for (index, old) in items.iter().enumerate() {
                find_losses(old, &new[index], &format!("{place}/{index}"), losses);
            }
        }
        _ if old != new => losses.push(place.to_owned()),
        _ => {}
    }
}

/// Whether format 2 has what format 1 had at this place in another shape.
fn is_reshaped(place: &str) -> bool {
    let reshaped_fields = ["/last/setup/hardware/", "/last/class", "/imported/"];
    let reshaped_sections = [
        "/expected/",
        "/accepted/entries/",
        "/accepted/endorsed/",
        "/accepted/parts/",
    ];
    reshaped_fields.iter().any(|field| place.contains(field))
        || reshaped_sections
            .iter()
            .any(|section| place.starts_with(section))
}

#[test]
fn nothing_is_lost_when_it_is_written_again_and_the_old_file_is_kept() {
    let node = node_with_state_of("0.1.0");
    let old_file = fs::read(node.path("state/state.json")).unwrap();
    let old = read_state(&node);
    assert_eq!(run(&node, PIN).code, 0);
    let new = read_state(&node);

    let mut losses = Vec::new();
    find_losses(&old, &new, "", &mut losses);
    losses.retain(|place| !is_reshaped(place));
    assert_eq!(
        losses,
        ["/probes/pcie/0000:1a:00.0/tracks/1/series/baseline/since"]
    );
    assert_eq!(
        fs::read(node.path("state/state.json.format-1")).unwrap(),
        old_file
    );

    // What has another shape is all there. The next test shows that it means the same.
    let count = |list: &Value| list.as_array().unwrap().len();
    for list in ["entries", "endorsed"] {
        assert_eq!(
            count(&new["accepted"][list]),
            count(&old["accepted"][list]),
            "{list}"
        );
    }
    assert_eq!(
        new["accepted"]["labels"]["0000:2a:00.0"],
        json!({"serial": "165000000001", "slot": "2"})
    );
    assert_eq!(
        column(&new["known_parts"]["ports"], "adapter"),
        json!(["mlx5_0", "mlx5_1"])
    );
    let import = "linkpulse/all_reduce/1nodes/2ranks/1MiB";
    assert_eq!(
        new["probes"]["import"][import]["fed"]["at"],
        old["probes"]["import"][import]["imported"][1]
    );
}

/// Each series by what keeps it apart from others, with its baseline's date.
fn series(state: &Value) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (probe, targets) in state["probes"].as_object().unwrap() {
        // The simulated sockets are made of this machine's CPUs, so there may be fewer.
        for (target, record) in targets
            .as_object()
            .unwrap()
            .iter()
            .filter(|(target, _)| !target.contains("socket1"))
        {
            for track in record["tracks"].as_array().unwrap() {
                let last = &track["last"];
                // One pair was last measured over half of its NVLinks.
                let class = last["sibling_class"]
                    .to_string()
                    .replace(r#""nvlinks":9"#, r#""nvlinks":18"#);
                // This machine's own CPUs may be so much faster that the baseline of `host_copy` rises.
                let since = if probe == "host_copy" {
                    &Value::Null
                } else {
                    &track["series"]["baseline"]["since"]
                };
                all.insert(format!(
                    "{probe} {target} {} {} {class} {since}",
                    track["measure"], last["setup"]
                ));
            }
        }
    }
    all
}

#[test]
fn its_pause_holds_and_its_faults_stand_until_they_are_mended_and_its_baselines_go_on() {
    for release in RELEASES {
        let mut node = node_with_state_of(release);
        let _exporter = Exporter::start(&node);
        let status = run(&node, "check --json").json();
        let pause =
            json!({"name": "job-7", "gpus": ["0", "1"], "maintenance": false, "until": null});
        assert_eq!(status["pauses"], json!([pause]));
        assert_eq!(causes(&status), FINDINGS, "{release}");
        assert_eq!(node.opened_gpus(), [""; 0]);
        let stored_series = series(&read_state(&node));
        let stored_changes = status["changes"].clone();
        assert_eq!(
            column(&stored_changes, "what"),
            json!(["kernel"]),
            "a migrated fact has passed for a change"
        );

        run(&node, "resume --all");
        node.change(|scenario| *scenario = good_node().scenario().clone());
        wait_for_heavy_work("clean runs to clear the wrong data", || {
            run(&node, "check").code == 0
        });
        let status = run(&node, "check --json").json();
        assert_eq!(status["status"], "healthy", "{status:#}");
        assert_eq!(status["drift"], json!([]));
        assert_eq!(
            series(&read_state(&node)),
            stored_series,
            "new samples must join the stored series"
        );
    }
}

#[test]
fn its_faults_and_baselines_follow_parts_that_were_renumbered_with_the_upgrade() {
    for release in RELEASES {
        let mut node = node_with_state_of(release);
        let dates = |node: &Node| {
            let mut shown = run(node, "baseline show --json").json();
            // This machine's own CPUs may be so much faster that the baseline of `host_copy` rises.
            // An import expires once the stored files are a month old.
            shown["baselines"]
                .as_array_mut()
                .unwrap()
                .retain(|entry| entry["probe"] != "host_copy" && entry["probe"] != "import");
            column(&shown["baselines"], "since")
        };
        let stored_dates = dates(&node);
        let renumber = |scenario: &mut Scenario| {
            shift_buses(scenario, 16);
            for gpu in &mut scenario.gpus {
                gpu.model = "H100 80GB HBM3".into();
            }
        };
        node.change(renumber);
        let _exporter = Exporter::start(&node);
        assert_eq!(
            causes(&run(&node, "check --json").json())[..3],
            [
                "wrong_data 0000:3a:00.0",
                "nvlink_down 0000:2a:00.0",
                "port_down mlx5_1:1"
            ]
        );

        run(&node, "resume --all");
        node.change(|scenario| {
            *scenario = good_node().scenario().clone();
            renumber(scenario);
        });
        assert_eq!(run(&node, "check --json").json()["drift"], json!([]));
        assert_eq!(dates(&node), stored_dates);
    }
}

#[test]
fn its_reference_tells_a_good_node_from_a_slow_one() {
    for release in RELEASES {
        let mut node = good_node();
        let check = format!(
            "check --reference {}/reference.json",
            stored(release).display()
        );
        assert_eq!(run(&node, &check).code, 0, "{release}");
        node.change(|scenario| scenario.nccl_efficiency = 0.8);
        assert_eq!(run(&node, &check).code, 1, "{release}");
    }
}

#[test]
fn its_baselines_of_jobs_and_of_the_fabric_are_read_and_written_again_whole() {
    for release in RELEASES_WITH_JOBS {
        let node = good_node();
        copy_directory(&stored(release).join("busy"), &node.path("state"));
        for probe in ["jobs", "rdma_fabric"] {
            let shown = run(&node, &format!("baseline show --probe {probe} --json")).json();
            assert!(shown["baselines"][0]["baseline"].is_number(), "{shown}");
        }

        let old = read_state(&node);
        assert_eq!(run(&node, PIN).code, 0);
        let mut losses = Vec::new();
        find_losses(&old, &read_state(&node), "", &mut losses);
        assert!(!losses.is_empty(), "the file was not written again");
        losses.retain(|place| !place.starts_with("/probes/pcie/0000:1a:00.0/tracks/1/series/"));
        assert_eq!(losses, [""; 0]);
    }
}

#[test]
fn every_event_of_its_history_is_told() {
    for release in RELEASES_WITH_JOBS {
        for directory in ["state", "busy"] {
            let node = good_node();
            copy_directory(&stored(release).join(directory), &node.path("state"));
            let history = run(&node, "history --since 2020-01-01 --json").json();
            assert_eq!(history["unreadable_lines"], 0);
            let lines = stored_history(&node);
            assert!(!lines.is_empty());
            for line in lines {
                let lists = [&history["events"], &history["readings"]];
                let mut told = lists.into_iter().flat_map(|list| list.as_array().unwrap());
                assert!(
                    told.any(|entry| has_all_of(entry, &line)),
                    "{line} in {history:#}"
                );
            }
        }
    }
}

/// Every line of the history's files, without the key that only the recorder uses.
fn stored_history(node: &Node) -> Vec<Value> {
    let mut lines = Vec::new();
    for file in fs::read_dir(node.path("state/history")).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let mut entry = serde_json::from_str::<Value>(line).unwrap()["state"].take();
            entry.as_object_mut().unwrap().remove("key");
            lines.push(entry);
        }
    }
    lines
}

fn has_all_of(new: &Value, old: &Value) -> bool {
    let mut losses = Vec::new();
    find_losses(old, new, "", &mut losses);
    losses.is_empty()
}

/// With `STORE_RELEASE=1` the files go to `stored`, as they must for a release that changes a format.
#[test]
fn this_version_stores_files_that_later_ones_can_be_tested_on() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = match std::env::var_os("STORE_RELEASE") {
        Some(_) => stored(env!("CARGO_PKG_VERSION")),
        None => scratch.path().join("stored"),
    };
    fs::create_dir(&directory).expect("this version is stored already");
    store_broken_node(&directory);
    store_busy_node(&directory);
}

fn store_busy_node(directory: &Path) {
    let mut fabric = Fabric::new(2, 1, &[]);
    fabric.measure_bandwidth();
    fabric.start();
    fabric.wait_for_every_port("to have baselines", |port| {
        port["bandwidths"][0]["ratio"].is_number()
    });
    let node = &fabric.nodes[0];
    let exporter = fabric.exporters.remove(0);
    let job = node.start_job(lone_rank("train", 0));
    exporter.wait_for_job_baseline("train");
    end_unharmed(node, job);
    exporter.wait_for_job_state("train", "ended");
    exporter.stop();

    // The history gets an hour's readings once that hour is over.
    let path = node.path("state/state.json");
    let mut file = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    set_back_an_hour(&mut file);
    fs::write(path, file.to_string()).unwrap();
    let exporter = Exporter::start(node);
    wait_until("an hour's readings", || {
        let mut files = fs::read_dir(node.path("state/history")).unwrap();
        files.any(|file| {
            file.unwrap()
                .file_name()
                .to_string_lossy()
                .contains("readings")
        })
    });
    exporter.stop();
    fs::remove_dir_all(node.path("state/run")).unwrap();
    copy_directory(&node.path("state"), &directory.join("busy"));
}

/// A time is any number within an hour of now.
fn set_back_an_hour(value: &mut Value) {
    const HOUR: f64 = 3600.0;
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    match value {
        Value::Object(fields) => fields.values_mut().for_each(set_back_an_hour),
        Value::Array(items) => items.iter_mut().for_each(set_back_an_hour),
        _ => {
            if let Some(time) = value.as_f64().filter(|time| (time - now).abs() < HOUR) {
                *value = match value.as_u64() {
                    Some(whole_seconds) => json!(whole_seconds - HOUR as u64),
                    None => json!(time - HOUR),
                };
            }
        }
    }
}

fn store_broken_node(directory: &Path) {
    let mut node = good_node();
    node.set("baseline.accept", "first");
    node.log(9000, "NVRM: Xid (PCI:0000:1a:00): 13, Graphics Exception");
    let exporter = Exporter::start(&node);
    let export = format!("baseline export {}/reference.json", directory.display());
    for command in [
        "check",
        "check",
        &export,
        "topo accept",
        PIN,
        "bench allreduce --size 1M --record",
    ] {
        let ran = run(&node, command);
        assert_eq!(ran.code, 0, "{command}: {ran:?}");
    }
    node.change(break_node);
    wait_until("every fault to be found", || {
        causes(&run(&node, "check --timeout 5s --json").json()) == FINDINGS
    });
    exporter.stop();
    run(&node, "pause --name job-7 --gpus 0,1 --for never");
    fs::remove_dir_all(node.path("state/run")).unwrap();
    copy_directory(&node.path("state"), &directory.join("state"));
}
