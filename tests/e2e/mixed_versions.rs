//! A fleet runs two releases for days, and a node may be rolled back. Each reads what the other gives.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use linkpulse_core::{Cause, Measure, Probe, Reason, Snapshot, Timestamp};

use crate::support::*;

const BASELINE: &str = r#"allreduce_baseline_bus_bandwidth_bytes_per_second{target="all"}"#;

fn learning_quickly(probes: &[&str]) -> Node {
    let mut node = hurried(probes);
    keep_two(&mut node);
    node.set("baseline.samples", 1);
    node
}

/// What `status` does with an exporter that answers with this JSON.
fn status_of(answer: &Value, flags: &str) -> Ran {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let body = answer.to_string();
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let mut request = BufReader::new(&client).lines().map(Result::unwrap);
        request.find(String::is_empty).unwrap();
        write!(
            client,
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
    });
    let ran = run(
        &h100(),
        &format!("status --web.listen-address {address} {flags}"),
    );
    server.join().unwrap();
    ran
}

/// A real status, with a new code wherever one can stand, and some new fields.
fn status_of_a_later_release() -> Value {
    let mut node = learning_quickly(&["allreduce", "topology"]);
    node.change(|scenario| scenario.gpus[1].nvlinks = 9);
    let mut status = run(&node, "check --json").json();
    assert_eq!(causes(&status), ["nvlink_down 0000:2a:00.0"]);
    status["transceivers"] = json!([{"port": "a"}]);
    status["drift"] = json!([{"kind": "optics", "device": "mlx5_0", "what": "its transceiver", "before": "a", "after": "b"}]);
    for (pointer, code) in [
        ("/findings/0/cause", "cable_lossy"),
        ("/findings/0/probe", "rdma_optics"),
        ("/probes/0/probe", "rdma_optics"),
        ("/probes/0/reason", "peer_silent"),
        ("/probes/0/targets/0/reason", "peer_silent"),
        ("/probes/0/targets/0/outcome", "skipped"),
        ("/probes/0/readings/0/measure", "loss"),
        ("/probes/0/readings/0/conditions/transports/0", "ualink"),
        ("/topology/gpus/0/vendor", "another"),
        ("/topology/gpus/0/fabric", "degraded"),
    ] {
        *status.pointer_mut(pointer).expect(pointer) = json!(code);
    }
    status["probes"][0]["readings"][0]["value"] = json!(0.25);
    status["probes"][0]["readings"][0]["baseline"] = json!(0.01);
    status
}

#[test]
fn status_shows_a_later_exporters_probes_reasons_and_causes_by_their_names() {
    let later = status_of_a_later_release();
    let ran = status_of(&later, "");
    assert_eq!(ran.code, 1, "{ran:?}");
    assert_has(&ran.stdout, "fault: cable_lossy on 0000:2a:00.0");
    assert_has(&ran.stdout, "see cable_lossy");
    let verbose = status_of(&later, "--verbose").stdout;
    let words = verbose.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "rdma_optics all loss 0.25 0.01 ");
    assert_has(&words, "rdma_optics all skipped peer_silent");

    let passed_on = status_of(&later, "--json").json();
    for pointer in [
        "/findings",
        "/probes/0/probe",
        "/probes/0/reason",
        "/probes/0/targets",
        "/probes/0/readings/0/measure",
    ] {
        assert_eq!(passed_on.pointer(pointer), later.pointer(pointer));
    }
}

#[test]
fn the_library_reads_a_later_exporters_status() {
    let snapshot: Snapshot = serde_json::from_value(status_of_a_later_release()).unwrap();
    let finding = &snapshot.findings[0];
    let probe = &snapshot.probes[0];
    assert_eq!(
        (finding.cause, finding.cause_code()),
        (Cause::Unknown, "cable_lossy")
    );
    assert_eq!(
        (probe.probe, probe.probe_code()),
        (Probe::Unknown, "rdma_optics")
    );
    assert_eq!(
        (probe.reason, probe.reason_code()),
        (Reason::Unknown, "peer_silent")
    );
    assert_eq!(probe.readings[0].measure, Measure::Unknown);
    assert_eq!(snapshot.probes[1].probe_code(), "topology");
}

#[test]
fn status_reads_an_exporter_of_the_first_release() {
    let mut status = run(&learning_quickly(&["allreduce"]), "check --json").json();
    for field in ["host", "version", "generated_at"] {
        status.as_object_mut().unwrap().remove(field).unwrap();
    }
    status["storage"]
        .as_object_mut()
        .unwrap()
        .remove("unreadable")
        .unwrap();
    let ran = status_of(&status, "--json");
    assert_eq!((ran.code, &ran.json()["version"]), (0, &Value::Null));
}

#[test]
fn a_status_says_whose_it_is_and_when_it_was_made() {
    let mut node = learning_quickly(&["allreduce"]);
    let before = Timestamp::now().unix_seconds();
    let status = run(&node, "check --json").json();
    assert_eq!(status["host"], node.scenario().hostname);
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    let generated_at = status["generated_at"].as_f64().unwrap();
    assert!((before..=Timestamp::now().unix_seconds()).contains(&generated_at));

    node.set("node.name", "gpu-7");
    assert_eq!(Exporter::start(&node).status()["host"], "gpu-7");
}

/// Lets an exporter learn, stops it, and returns its baseline and its state file.
fn learn(node: &Node) -> (f64, Value) {
    let exporter = Exporter::start(node);
    let baseline = exporter.wait_for_metric(BASELINE);
    exporter.wait_for_more_runs("topology", "ok", 1);
    exporter.stop();
    (baseline, state_file(node))
}

fn state_file(node: &Node) -> Value {
    serde_json::from_slice(&fs::read(node.path("state/state.json")).unwrap()).unwrap()
}

#[test]
fn a_later_releases_state_keeps_its_baselines_here_and_its_additions_for_when_it_returns() {
    let node = learning_quickly(&["allreduce", "topology"]);
    let (baseline, mut file) = learn(&node);
    let state = &mut file["state"];
    state["jobs"] = json!({"a": [1, 2.5]});
    state["probes"]["rdma_optics"] = json!({"mlx5_0:1/same switch": {"of": "a new shape"}});
    let record = &mut state["probes"]["allreduce"]["all"];
    record["new_field"] = json!(1);
    record["reason"] = json!("new_reason");
    let mut track = record["tracks"][0].clone();
    track["measure"] = json!("new_measure");
    track["last"]["setup"]["participants"][0] = json!({"kind": "switch", "guid": "1"});
    track["last"]["sibling_class"] = json!({"kind": "rail", "index": 1});
    record["tracks"].as_array_mut().unwrap().push(track);
    let entries = state["accepted"]["entries"].as_array_mut().unwrap();
    let mut fact = entries[0]["accepted"].clone();
    fact["key"]["aspect"] = json!({"kind": "switch_port", "port": 1});
    fact["value"] = json!({"kind": "switch", "guid": "1"});
    entries.push(json!({"accepted": fact, "drifted": {"latest": fact, "since": 1.0}}));
    fs::write(node.path("state/state.json"), file.to_string()).unwrap();

    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "ok", 1);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    assert_eq!(exporter.metric(BASELINE), Some(baseline));
    assert_eq!(exporter.status()["drift"], json!([]));
    exporter.stop();
    let rewritten = state_file(&node);
    assert_eq!(
        rewritten["state"]["probes"]["allreduce"]["all"]["reason"],
        "measured"
    );
    for pointer in ["/version", "/state/jobs", "/state/probes/rdma_optics"] {
        assert_eq!(rewritten.pointer(pointer), file.pointer(pointer));
    }
}

#[test]
fn a_later_releases_reference_judges_by_the_probes_that_this_one_has() {
    let mut node = learning_quickly(&["allreduce", "topology"]);
    learn(&node);
    let mut reference = run(&node, "baseline export").json();
    let baselines = reference["baselines"].as_array_mut().unwrap();
    let mut later = baselines[0].clone();
    later["probe"] = json!("rdma_optics");
    baselines.push(later.clone());
    let check = |node: &Node, reference: &Value| {
        fs::write(node.path("reference.json"), reference.to_string()).unwrap();
        run(
            node,
            &format!(
                "check --reference {}",
                node.path("reference.json").display()
            ),
        )
    };
    assert_eq!(check(&node, &reference).code, 0);
    node.change(|scenario| scenario.nccl_efficiency = 0.8);
    assert_eq!(check(&node, &reference).code, 1);

    reference["baselines"] = json!([later]);
    assert_has(
        check(&node, &reference).stderr,
        "only of probes that this linkpulse does not know",
    );
}

#[test]
fn a_state_file_that_cannot_be_read_makes_the_status_unknown_and_hides_no_fault() {
    let of_a_later_format =
        |node: &Node| fs::write(node.path("state/state.json"), r#"{"version": 99}"#);
    let no_file_to_read = |node: &Node| fs::create_dir(node.path("state/state.json"));
    for make_unreadable in [of_a_later_format, no_file_to_read] {
        let mut node = learning_quickly(&["allreduce"]);
        fs::create_dir(node.path("state")).unwrap();
        make_unreadable(&node).unwrap();
        assert_eq!(run(&node, "check").code, 2, "without an exporter");

        let exporter = Exporter::start(&node);
        exporter.wait_for_metric(BASELINE);
        assert_eq!(exporter.status()["status"], "unknown");
        let ran = run(&node, "check");
        assert_eq!(ran.code, 2);
        assert_has(ran.stdout, "UNKNOWN: the state file cannot be read");
        node.change(|scenario| scenario.gpus[0].corrupts_sums = true);
        exporter.wait_for_value(r#"status{status="problem"}"#, 1.0);
    }
}

#[test]
fn a_state_directory_that_cannot_exist_holds_no_unread_file() {
    let mut node = learning_quickly(&["allreduce"]);
    node.set("state.dir", node.path("scenario.json/state").display());
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    assert_eq!(exporter.metric("state_persistent"), Some(0.0));
}
