//! A round's GPU probes share one worker, and what goes wrong in it still costs one result.

use std::collections::BTreeSet;

use crate::support::*;

const GPU_PROBES: [&str; 3] = ["allreduce", "pcie", "peer_copy"];
const THIRD_GPU: &str = "0000:3a:00.0";

fn four_gpus(probes: &[&str]) -> Node {
    let mut node = hurried(probes);
    node.change(|scenario| scenario.gpus.truncate(4));
    node
}

/// Each target whose last run was not good, as `probe target reason`.
fn not_measured(node: &Node) -> Vec<String> {
    let status = run(node, "check --json").json();
    let mut lines = Vec::new();
    for probe in status["probes"].as_array().unwrap() {
        for target in probe["targets"].as_array().unwrap() {
            if target["outcome"] != "ok" {
                let words = [&probe["probe"], &target["target"], &target["reason"]];
                lines.push(words.map(|word| word.as_str().unwrap()).join(" "));
            }
        }
    }
    lines
}

#[test]
fn one_process_opens_the_gpus_for_all_three_probes() {
    let node = four_gpus(&GPU_PROBES);
    let ran = run(&node, "check --json");
    assert_eq!(ran.code, 0);
    assert_eq!(
        column(&ran.json()["probes"], "runs"),
        json!([{"ok": 1}, {"ok": 1}, {"ok": 1}])
    );
    assert_eq!(BTreeSet::from_iter(node.traced("opened_by")).len(), 1);
}

#[test]
fn a_crash_in_one_probe_costs_the_next_nothing() {
    let mut node = four_gpus(&GPU_PROBES);
    node.change(|scenario| scenario.trap("ncclAllReduce", None, Effect::Crash));
    assert_eq!(not_measured(&node), ["allreduce all crashed"]);
}

#[test]
fn after_an_error_the_next_probe_has_a_worker_of_its_own() {
    let mut node = four_gpus(&["allreduce", "pcie"]);
    node.change(|scenario| scenario.trap("ncclGroupEnd", None, Effect::Fail(1)));
    assert_eq!(not_measured(&node), ["allreduce all vendor_error"]);
    // The failure is confirmed by three runs of the allreduce.
    assert_eq!(BTreeSet::from_iter(node.traced("opened_by")).len(), 3 + 1);
}

#[test]
fn a_crash_in_one_target_costs_neither_those_before_it_nor_those_after() {
    let mut node = four_gpus(&GPU_PROBES);
    node.change(|scenario| scenario.trap("cuMemcpyPeerAsync", Some(2), Effect::Crash));
    assert_eq!(
        not_measured(&node),
        [format!("peer_copy {THIRD_GPU}->0000:4a:00.0 crashed")]
    );
}

#[test]
fn contexts_are_made_at_once() {
    let mut node = stalling("pcie");
    node.change(|scenario| {
        scenario.traps.clear();
        scenario.trap("make_context", Some(0), Effect::Hang);
    });
    let _exporter = Exporter::start(&node);
    hung_worker(&node);
    wait_until("the seven others to be open", || {
        node.opened_gpus().len() == 7
    });
}

#[test]
fn a_crash_while_contexts_are_made_is_held_against_its_gpu_alone() {
    let mut node = four_gpus(&["pcie"]);
    node.change(|scenario| scenario.trap("make_context", Some(2), Effect::Crash));
    assert_eq!(not_measured(&node), [format!("pcie {THIRD_GPU} crashed")]);
}

#[test]
fn so_is_a_hang() {
    with_deadline(|deadline| {
        let mut node = four_gpus(&["pcie"]);
        node.set("probes.pcie.timeout", deadline);
        node.change(|scenario| scenario.trap("make_context", Some(2), Effect::Hang));
        let hung = format!("pcie {THIRD_GPU} timeout");
        let failures = not_measured(&node);
        assert!(failures.contains(&hung), "{failures:?}");
        // On a busy machine a healthy GPU may miss a short deadline too.
        if failures.len() > 1 {
            return Err(DeadlineTooShort);
        }
        Ok(())
    });
}
