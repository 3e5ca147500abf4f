//! What a report changes beyond the record of each of its targets.

use super::{degraded, learned};
use crate::fixtures::{
    FAILURES_TO_CONFIRM, GPU, NOTHING, Node, PORT_ACTIVE, PORT_DOWN, SAMPLES_TO_CONFIRM,
    SAMPLES_TO_LEARN, port, topology,
};
use crate::model::Probe::{Allreduce, Import, Pcie, RdmaLoopback, RdmaPorts};
use crate::model::Verdict::{Degraded, Healthy};
use crate::model::{
    Outcome, Probe, ProbeReport, Reason, SiblingClass, Target, TargetReport, Telemetry, Topology,
};

const GPU_SET: &str = "0000:0a:00.0+0000:1a:00.0";
const GPUDIRECT: &str = "0000:0a:00.0->mlx5_0:1";

fn targets(node: &Node, probe: Probe) -> Vec<String> {
    let listed = node.state.targets_as_listed(probe);
    listed
        .iter()
        .map(|(target, _)| target.to_string())
        .collect()
}

#[test]
fn a_port_that_has_been_up_is_a_fault_once_it_has_been_lost_for_two_minutes() {
    for (ports, finding) in [
        (
            vec![port(0, "mlx5_0", PORT_DOWN)],
            "fault port_down mlx5_0:1",
        ),
        (Vec::new(), "fault adapter_missing mlx5_0"),
    ] {
        let mut node = Node::default();
        node.read_ports(&[port(0, "mlx5_0", PORT_ACTIVE)]);
        assert_eq!(node.read_ports(&ports).outcome, Some(Outcome::Failed));
        node.read_ports(&ports);
        assert_eq!(node.causes(), NOTHING);
        node.read_ports(&ports);
        assert_eq!(node.causes(), [finding]);
    }
}

#[test]
fn a_lost_port_fails_whatever_the_probe_said_of_it() {
    let target = Target::parse("mlx5_0:1");
    let skipped = TargetReport::unmeasured(&target, Reason::PortBusy.because(""));
    let not_due = ProbeReport {
        not_due: vec![target],
        ..ProbeReport::new(RdmaLoopback, Vec::new())
    };
    for mut report in [ProbeReport::new(RdmaLoopback, vec![skipped]), not_due] {
        let mut node = Node::default();
        node.read_ports(&[port(0, "mlx5_0", PORT_ACTIVE)]);
        report.telemetry = Some(Telemetry::PortStates(
            vec![port(0, "mlx5_0", PORT_DOWN)],
            Vec::new(),
        ));
        for _ in 0..FAILURES_TO_CONFIRM {
            assert_eq!(node.report(&report).not_due, []);
        }
        assert_eq!(node.causes(), ["fault port_down mlx5_0:1"]);
    }
}

#[test]
fn a_port_that_is_up_again_clears_its_loss_in_every_probe_and_no_other_failure() {
    for (reason, stays) in [
        (Reason::PortDown, false),
        (Reason::AdapterMissing, false),
        (Reason::Timeout, true),
    ] {
        let mut node = Node::default();
        node.fail(
            FAILURES_TO_CONFIRM,
            RdmaLoopback,
            "mlx5_0:1",
            reason.because(""),
        );
        node.read_ports(&[port(0, "mlx5_0", PORT_ACTIVE)]);
        assert_eq!(node.causes().len(), usize::from(stays), "{reason}");
    }
}

#[test]
fn gpudirect_is_lost_only_where_it_has_worked() {
    for (worked_on, finding) in [
        (
            GPUDIRECT,
            Some("fault gpudirect_lost 0000:0a:00.0->mlx5_0:1"),
        ),
        ("mlx5_0:1", None),
    ] {
        let mut node = learned(RdmaLoopback, &[worked_on]);
        node.fail(
            FAILURES_TO_CONFIRM,
            RdmaLoopback,
            GPUDIRECT,
            Reason::NoGpudirect.because(""),
        );
        assert_eq!(node.causes(), finding.as_slice());
    }
}

#[test]
fn adapters_that_swap_names_take_their_baselines_with_them() {
    let mut node = Node::default();
    node.read_ports(&[
        port(0, "mlx5_0", PORT_ACTIVE),
        port(1, "mlx5_1", PORT_ACTIVE),
    ]);
    let values = [
        ("mlx5_0:1", 10.0),
        ("mlx5_1:1", 20.0),
        (GPUDIRECT, 30.0),
        ("mlx5_0:1->mlx5_1:1", 40.0),
    ];
    node.measure(SAMPLES_TO_LEARN, RdmaLoopback, &values);

    node.read_ports(&[
        port(0, "mlx5_1", PORT_ACTIVE),
        port(1, "mlx5_0", PORT_ACTIVE),
    ]);
    for (target, baseline) in [
        ("mlx5_1:1", 10.0),
        ("mlx5_0:1", 20.0),
        ("0000:0a:00.0->mlx5_1:1", 30.0),
        ("mlx5_1:1->mlx5_0:1", 40.0),
    ] {
        assert_eq!(
            node.entry(RdmaLoopback, target).baseline,
            Some(baseline),
            "{target}"
        );
    }
}

#[test]
fn an_adapter_that_takes_a_dead_ones_name_does_not_take_its_baseline() {
    let mut node = Node::default();
    node.read_ports(&[
        port(0, "mlx5_0", PORT_ACTIVE),
        port(1, "mlx5_1", PORT_ACTIVE),
    ]);
    node.measure(
        SAMPLES_TO_LEARN,
        RdmaLoopback,
        &[("mlx5_0:1", 10.0), ("mlx5_1:1", 20.0)],
    );

    node.read_ports(&[port(1, "mlx5_0", PORT_ACTIVE)]);
    assert_eq!(targets(&node, RdmaLoopback), ["0000:0b:00.0:1", "mlx5_0:1"]);
    assert_eq!(node.entry(RdmaLoopback, "mlx5_0:1").baseline, Some(20.0));
    assert_eq!(targets(&node, RdmaPorts), ["0000:0b:00.0:1"]);
}

#[test]
fn a_target_that_is_no_longer_planned_keeps_its_baseline_and_loses_its_failure() {
    let mut node = learned(Pcie, &[GPU[1]]);
    node.fail(
        FAILURES_TO_CONFIRM,
        Pcie,
        GPU[1],
        Reason::Timeout.because(""),
    );
    node.measure(1, Pcie, &[(GPU[0], 100.0)]);
    assert_eq!(node.entry(Pcie, GPU[1]).baseline, Some(100.0));
    assert_eq!(node.causes(), NOTHING);
}

#[test]
fn a_target_that_is_no_longer_planned_is_forgotten_unless_it_has_something_to_keep() {
    let ended_in =
        |reason: Reason| TargetReport::unmeasured(&Target::parse(GPU[1]), reason.because(""));
    let sample = TargetReport::example(Pcie, GPU[1], 100.0);
    let follow_up = TargetReport {
        follow_up: true,
        ..sample.clone()
    };
    for (result, is_kept) in [
        (sample, true),
        (ended_in(Reason::WrongData), true),
        (follow_up, false),
        (ended_in(Reason::GpuBusy), false),
        (ended_in(Reason::Timeout), false),
    ] {
        let mut node = Node::default();
        node.run(1, Pcie, std::slice::from_ref(&result));
        node.measure(1, Pcie, &[(GPU[0], 100.0)]);
        assert_eq!(
            node.record_of(Pcie, GPU[1]).is_some(),
            is_kept,
            "{result:?}"
        );
    }
}

#[test]
fn a_target_that_is_not_due_or_cannot_be_surveyed_stays_present_and_failing() {
    let not_due = ProbeReport {
        not_due: vec![Target::parse(GPU[0])],
        ..ProbeReport::new(Pcie, Vec::new())
    };
    let survey_failed = ProbeReport {
        survey_failed: true,
        ..ProbeReport::new(Pcie, Vec::new())
    };
    for report in [not_due, survey_failed] {
        let mut node = Node::default();
        node.fail(
            FAILURES_TO_CONFIRM,
            Pcie,
            GPU[0],
            Reason::Timeout.because(""),
        );
        assert_eq!(node.report(&report).outcome, None);
        assert_eq!(node.state.present(Pcie).count(), 1);
        assert_eq!(node.causes(), ["fault probe_failing 0000:0a:00.0"]);
    }
}

#[test]
fn all_gpus_vouch_for_a_set_of_them_once_they_have_a_baseline_and_meet_it() {
    let mut node = degraded(Allreduce, GPU_SET);
    node.measure(SAMPLES_TO_LEARN - 1, Allreduce, &[("all", 100.0)]);
    assert_eq!(node.verdict(Allreduce, GPU_SET), Degraded);
    node.measure(1, Allreduce, &[("all", 100.0)]);
    assert_eq!(node.verdict(Allreduce, GPU_SET), Healthy);
}

#[test]
fn wrong_data_of_a_set_of_gpus_clears_after_a_clean_day_of_all_and_of_no_other_set() {
    let mut node = Node::default();
    node.fail(1, Allreduce, GPU_SET, Reason::WrongData.because(""));
    node.measure(20, Allreduce, &[("0000:2a:00.0+0000:3a:00.0", 100.0)]);
    node.measure(24 * 60 - 21, Allreduce, &[("all", 100.0)]);
    assert_eq!(node.causes(), [format!("fault wrong_data {GPU_SET}")]);
    node.measure(1, Allreduce, &[("all", 100.0)]);
    assert_eq!(node.causes(), NOTHING);
}

fn in_class(class: &str, probe: Probe, target: &str, value: f64) -> TargetReport {
    let mut result = TargetReport::example(probe, target, value);
    result.samples[0].sibling_class = Some(SiblingClass::Benchmark {
        test: class.to_owned(),
    });
    result
}

/// What the last GPU's siblings had, when it was measured at 50 after `earlier` were at 100.
fn siblings_in_a_later_run(probe: Probe, earlier: &[TargetReport]) -> Option<f64> {
    let mut node = Node::default();
    node.run(1, probe, earlier);
    let mut report = ProbeReport::new(probe, vec![in_class("a", probe, GPU[2], 50.0)]);
    report.not_due = earlier
        .iter()
        .map(|result| result.typed_target.clone())
        .collect();
    node.report(&report);
    let last = node.record_of(probe, GPU[2])?.tracks[0].last.as_ref()?;
    last.floors.siblings
}

#[test]
fn siblings_count_from_earlier_runs_but_not_from_earlier_imports() {
    for (probe, expected) in [(Pcie, Some(100.0)), (Import, None)] {
        let earlier = [GPU[0], GPU[1]].map(|gpu| in_class("a", probe, gpu, 100.0));
        assert_eq!(
            siblings_in_a_later_run(probe, &earlier),
            expected,
            "{probe}"
        );
    }
}

#[test]
fn neither_another_class_or_size_nor_its_own_earlier_sample_is_a_sibling() {
    let mut of_another_size = in_class("a", Pcie, GPU[1], 100.0);
    of_another_size.samples[0].setup.size_bytes *= 2;
    for third in [
        of_another_size,
        in_class("b", Pcie, GPU[1], 100.0),
        in_class("a", Pcie, GPU[2], 100.0),
    ] {
        let earlier = [in_class("a", Pcie, GPU[0], 100.0), third];
        assert_eq!(siblings_in_a_later_run(Pcie, &earlier), None);
    }
}

#[test]
fn a_part_must_reach_seven_tenths_of_its_siblings_and_what_does_not_is_never_learned() {
    for (value, verdict, baseline) in [(71.0, Healthy, Some(71.0)), (69.0, Degraded, None)] {
        let results = [
            in_class("a", Pcie, GPU[0], 100.0),
            in_class("a", Pcie, GPU[1], 100.0),
            in_class("a", Pcie, GPU[2], value),
        ];
        let mut node = Node::default();
        node.run(SAMPLES_TO_LEARN, Pcie, &results);
        let entry = node.entry(Pcie, GPU[2]);
        assert_eq!((entry.verdict, entry.baseline), (verdict, baseline));
    }
}

fn with_new_gpu() -> Topology {
    let mut topology = topology(2);
    topology.gpus[1].uuid = Some("new".into());
    topology
}

fn has_drift(node: &Node) -> bool {
    !node.state.accepted.drift().is_empty()
}

#[test]
fn a_replaced_gpu_is_no_drift_once_every_transfer_through_it_has_measured_healthy() {
    let mut node = learned(Pcie, &GPU[..2]);
    node.measure(SAMPLES_TO_LEARN, Allreduce, &[("all", 100.0)]);
    node.measure(SAMPLES_TO_LEARN, Probe::Nvshmem, &[("all", 100.0)]);
    node.take_inventory(&with_new_gpu());
    assert!(has_drift(&node), "what was measured before proves nothing");

    node.measure(1, Pcie, &[(GPU[0], 50.0), (GPU[1], 100.0)]);
    assert!(has_drift(&node), "the allreduce goes through it too");
    node.measure(1, Allreduce, &[("all", 50.0)]);
    assert!(
        has_drift(&node),
        "a low reading counts before it is confirmed"
    );
    node.measure(1, Allreduce, &[("all", 100.0)]);
    assert!(has_drift(&node), "so do NVSHMEM's puts");
    node.measure(1, Probe::Nvshmem, &[("all", 100.0)]);
    assert!(
        !has_drift(&node),
        "the other GPU's low reading is no matter"
    );
    assert_eq!(node.state.accepted.changes.len(), 1);
}

#[test]
fn a_replaced_adapter_is_proven_by_its_ports_alone() {
    let mut node = learned(RdmaLoopback, &["mlx5_1:1"]);
    node.measure(SAMPLES_TO_LEARN, Allreduce, &[("all", 100.0)]);
    let mut now = topology(2);
    now.nics[1].guid = Some("new".into());
    node.take_inventory(&now);
    node.measure(1, RdmaLoopback, &[("mlx5_1:1", 100.0)]);
    assert!(!has_drift(&node));
}

#[test]
fn a_replacement_that_nothing_has_measured_stays_drift() {
    let mut node = learned(Pcie, &[GPU[0]]);
    node.take_inventory(&with_new_gpu());
    node.measure(1, Pcie, &[(GPU[0], 100.0)]);
    assert!(has_drift(&node));
}

#[test]
fn healthy_readings_prove_no_other_drift_than_a_replacement() {
    let mut node = learned(Pcie, &[GPU[1]]);
    let mut now = with_new_gpu();
    now.gpus[1].model = Some("NVIDIA A100".into());
    node.take_inventory(&now);
    node.measure(1, Pcie, &[(GPU[1], 100.0)]);
    assert!(has_drift(&node));
}

#[test]
fn a_replaced_gpu_inherits_its_slots_baseline() {
    let mut node = learned(Pcie, &GPU[..2]);
    node.take_inventory(&with_new_gpu());
    node.measure(SAMPLES_TO_CONFIRM, Pcie, &[(GPU[0], 100.0), (GPU[1], 70.0)]);
    assert_eq!(node.verdict(Pcie, GPU[1]), Degraded);
}
