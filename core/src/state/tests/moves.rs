//! What is remembered of a part stays with it, and a new part inherits its slot's.

use crate::fixtures::{
    FAILURES_TO_CONFIRM, GPU, NOTHING, Node, PORT_ACTIVE, SAMPLES_TO_CONFIRM, SAMPLES_TO_LEARN,
    gpu_pci, port, readdress, survey_of, topology,
};
use crate::model::Probe::{Allreduce, HostCopy, Pcie, PeerCopy, RdmaLoopback};
use crate::model::Verdict::{Degraded, Healthy};
use crate::model::{
    CpuSocket, Depth, Gpu, Measure, Participant, Probe, ProbeReport, RdmaPort, Reason, Survey,
    SwitchPort, Target, TargetReport, Topology,
};
use crate::probes;
use crate::state::Edit;

/// Reports runs of a probe on what it plans for this node. A target's value is that of its first GPU.
fn run_on(node: &mut Node, times: usize, probe: Probe, now: &Topology, value: fn(&Gpu) -> f64) {
    let survey = survey_of(now);
    let mut report = ProbeReport::new(probe, Vec::new());
    for planned in probes::plan(probe, &survey, &node.settings, Depth::Routine).unwrap() {
        let gpus = planned.gpus();
        let mut result = TargetReport::example(probe, &planned.target.to_string(), value(&gpus[0]));
        result.samples[0].setup.participants = gpus.iter().map(Gpu::as_participant).collect();
        report.targets.push(result);
    }
    report.survey = Some(Box::new(survey));
    for _ in 0..times {
        node.report(&report);
    }
}

/// 100 for `GPU-0`, 200 for `GPU-1` and so on.
fn own_speed(gpu: &Gpu) -> f64 {
    let index: f64 = gpu.uuid.trim_start_matches("GPU-").parse().unwrap();
    100.0 * (index + 1.0)
}

fn learned_on(probe: Probe, before: &Topology) -> Node {
    let mut node = Node::default();
    run_on(&mut node, SAMPLES_TO_LEARN, probe, before, own_speed);
    node
}

/// Three GPUs, of which the one with index `N` is at `addresses[N]`.
fn placed_at(addresses: [&str; 3]) -> Topology {
    let mut now = topology(3);
    for (index, address) in addresses.iter().enumerate() {
        readdress(gpu_pci(&mut now, index), address);
    }
    now.gpus.sort_by(|a, b| a.device().cmp(b.device()));
    now
}

const ELSEWHERE: [&str; 3] = ["0001:0a:00.0", "0001:1a:00.0", "0001:2a:00.0"];
const SHIFTED: [&str; 3] = [GPU[1], GPU[2], GPU[3]];
const SWAPPED: [&str; 3] = [GPU[1], GPU[0], GPU[2]];

fn baselines<const N: usize>(node: &Node, probe: Probe, targets: [&str; N]) -> [Option<f64>; N] {
    targets.map(|target| node.entry(probe, target).baseline)
}

fn with_model(mut topology: Topology, model: &str) -> Topology {
    for gpu in &mut topology.gpus {
        gpu.model = Some(model.to_owned());
    }
    topology
}

#[test]
fn each_gpu_takes_its_baseline_to_its_new_address_whoever_sees_it_there_first() {
    for addresses in [ELSEWHERE, SHIFTED, SWAPPED] {
        for has_inventories in [false, true] {
            let mut node = learned_on(Pcie, &topology(3));
            let now = placed_at(addresses);
            if has_inventories {
                node.take_inventory(&topology(3));
                node.take_inventory(&now);
            }
            run_on(&mut node, SAMPLES_TO_CONFIRM, Pcie, &now, own_speed);
            assert_eq!(
                baselines(&node, Pcie, addresses),
                [100.0, 200.0, 300.0].map(Some)
            );
            assert_eq!(node.entries().len(), 3);
            assert_eq!(node.causes(), NOTHING);
        }
    }
}

#[test]
fn a_drop_that_comes_with_new_addresses_or_a_respelled_model_is_confirmed() {
    for now in [
        placed_at(ELSEWHERE),
        placed_at(SHIFTED),
        placed_at(SWAPPED),
        with_model(topology(3), "H100"),
        with_model(placed_at(SHIFTED), "H100"),
    ] {
        for (probe, slow_targets) in [(Allreduce, 1), (Pcie, 3), (PeerCopy, 3)] {
            let mut node = learned_on(probe, &topology(3));
            run_on(&mut node, SAMPLES_TO_CONFIRM, probe, &now, |_| 50.0);
            assert_eq!(node.state.slow_targets(probe), slow_targets, "{probe}");
        }
    }
}

#[test]
fn a_pinned_baseline_follows_its_gpu() {
    let mut node = learned_on(Pcie, &topology(3));
    let pin = Edit::Set {
        probe: Pcie,
        measure: Measure::HostToDeviceBandwidth,
        target: Some(GPU[0].to_owned()),
        value: 90.0,
    };
    node.edit(pin).unwrap();
    let now = with_model(placed_at(SHIFTED), "H100");
    run_on(&mut node, 1, Pcie, &now, own_speed);
    let entry = node.entry(Pcie, SHIFTED[0]);
    assert_eq!((entry.baseline, entry.pinned), (Some(90.0), true));
}

#[test]
fn a_verdict_a_failure_and_wrong_data_move_with_their_gpu() {
    let mut node = learned_on(Pcie, &topology(3));
    let failed = |gpu: &str, reason: Reason| {
        TargetReport::unmeasured(&Target::parse(gpu), reason.because("").blaming(gpu))
    };
    run_on(&mut node, SAMPLES_TO_CONFIRM, Pcie, &topology(3), |gpu| {
        own_speed(gpu).min(200.0)
    });
    let failures = [
        failed(GPU[0], Reason::WrongData),
        failed(GPU[1], Reason::Timeout),
    ];
    node.run(FAILURES_TO_CONFIRM, Pcie, &failures);

    node.take_inventory(&placed_at(SHIFTED));
    assert_eq!(node.verdict(Pcie, SHIFTED[2]), Degraded);
    assert_eq!(node.verdict(Pcie, SHIFTED[1]), Healthy);
    assert_eq!(
        node.causes()[..2],
        [
            format!("fault wrong_data {}", SHIFTED[0]),
            format!("fault probe_failing {}", SHIFTED[1])
        ]
    );
}

#[test]
fn a_verdict_on_a_pair_that_has_left_the_ring_can_still_be_measured_away() {
    let mut node = learned_on(PeerCopy, &topology(3));
    run_on(
        &mut node,
        SAMPLES_TO_CONFIRM,
        PeerCopy,
        &topology(3),
        |_| 50.0,
    );
    let now = placed_at(SWAPPED);
    run_on(&mut node, 1, PeerCopy, &now, own_speed);
    assert_eq!(node.state.slow_targets(PeerCopy), 3);
    run_on(&mut node, SAMPLES_TO_CONFIRM, PeerCopy, &now, own_speed);
    assert_eq!(node.causes(), NOTHING);
}

#[test]
fn gpus_without_a_uuid_keep_their_order_through_a_shift() {
    let without_uuids = |mut topology: Topology| {
        for gpu in &mut topology.gpus {
            gpu.uuid = Some(gpu.device().to_owned());
        }
        topology
    };
    let mut node = Node::with(&without_uuids(topology(3)));
    let values = [(GPU[0], 100.0), (GPU[1], 200.0), (GPU[2], 300.0)];
    node.measure(SAMPLES_TO_LEARN, Pcie, &values);
    node.take_inventory(&without_uuids(placed_at(SHIFTED)));
    assert_eq!(
        baselines(&node, Pcie, SHIFTED),
        [100.0, 200.0, 300.0].map(Some)
    );
    assert_eq!(node.state.accepted.drift(), []);
}

#[test]
fn a_new_gpu_inherits_its_slots_baseline_only_if_it_is_of_the_same_model() {
    for (others, new, addresses, baseline) in [
        ("NVIDIA H100", "NVIDIA H100", SHIFTED, Some(200.0)),
        ("NVIDIA H100", "NVIDIA H100", ELSEWHERE, Some(200.0)),
        ("H100", "H100", SHIFTED, Some(200.0)),
        ("NVIDIA H100", "NVIDIA A100", SHIFTED, None),
        ("H100", "A100", SHIFTED, None),
    ] {
        let mut node = learned_on(Pcie, &topology(3));
        let mut now = with_model(placed_at(addresses), others);
        now.gpus[1].uuid = Some("GPU-7".into());
        now.gpus[1].model = Some(new.into());
        run_on(&mut node, 1, Pcie, &now, own_speed);
        assert_eq!(node.entry(Pcie, addresses[1]).baseline, baseline, "{new}");
    }
}

#[test]
fn a_replacement_ends_the_wrong_data_of_what_goes_through_it_and_no_other() {
    let mut node = Node::with(&topology(2));
    for (probe, target) in [
        (Allreduce, "all"),
        (Pcie, GPU[0]),
        (Pcie, GPU[1]),
        (RdmaLoopback, "mlx5_0:1"),
        (RdmaLoopback, "mlx5_1:1"),
    ] {
        node.fail(1, probe, target, Reason::WrongData.because(""));
    }
    let mut now = topology(2);
    now.nics[0].guid = Some("new".into());
    node.take_inventory(&now);
    assert_eq!(node.causes().len(), 4);

    now.gpus[1].uuid = Some("new".into());
    node.take_inventory(&now);
    assert_eq!(
        node.causes(),
        ["fault wrong_data 0000:0a:00.0", "fault wrong_data mlx5_1:1"]
    );
}

/// Reports runs of the loopback on these ports.
fn run_on_ports(node: &mut Node, times: usize, ports: &[RdmaPort], values: [f64; 2]) {
    node.read_ports(ports);
    let mut results = Vec::new();
    for (port, value) in ports.iter().zip(values) {
        let mut result = TargetReport::example(RdmaLoopback, &port.name().to_string(), value);
        result.samples[0].setup.participants = vec![Participant::Port {
            id: port.identity(),
            model: port.model.clone(),
        }];
        results.push(result);
    }
    node.run(times, RdmaLoopback, &results);
}

#[test]
fn an_adapter_keeps_its_baseline_at_anothers_address_under_a_new_name_and_model_name() {
    // The functions of one card can share a GUID.
    for guids in [["a", "b"], ["a", "a"]] {
        let adapter = |index: usize, slot, model: &str| RdmaPort {
            guid: Some(guids[index].to_owned()),
            model: model.to_owned(),
            ..port(slot, &format!("ibp{slot}"), PORT_ACTIVE)
        };
        let mut node = Node::default();
        let before = [adapter(0, 0, "MT4129"), adapter(1, 1, "MT4129")];
        run_on_ports(&mut node, SAMPLES_TO_LEARN, &before, [10.0, 20.0]);
        for (port, switch_port) in before.iter().zip(["first", "second"]) {
            node.state.fabric.of(port).switch = Some(SwitchPort {
                port: switch_port.to_owned(),
                ..SwitchPort::default()
            });
        }
        let now = [adapter(0, 1, "CX7"), adapter(1, 2, "CX7")];
        run_on_ports(&mut node, SAMPLES_TO_CONFIRM, &now, [10.0, 20.0]);
        assert_eq!(
            baselines(&node, RdmaLoopback, ["ibp1:1", "ibp2:1"]),
            [Some(10.0), Some(20.0)]
        );
        assert_eq!(node.read_ports(&now).outcome, None, "a port is missed");
        let cabled_to = now.map(|port| node.state.fabric.of(&port).switch.clone().unwrap().port);
        assert_eq!(
            cabled_to,
            ["first", "second"],
            "what is known of the fabric"
        );
    }
}

#[test]
fn a_cpu_keeps_its_baseline_if_only_the_trimmings_of_its_name_change() {
    let report_of = |model: &str| {
        let model = model.to_owned();
        let mut result = TargetReport::example(HostCopy, "socket0->socket0", 10.0);
        result.samples[0].setup.participants = vec![Participant::Cpu {
            model: model.clone(),
        }];
        let survey = Survey {
            sockets: vec![CpuSocket {
                id: 0,
                model,
                cpus: vec![0],
            }],
            ..Survey::idle(1)
        };
        ProbeReport {
            survey: Some(Box::new(survey)),
            ..ProbeReport::new(HostCopy, vec![result])
        }
    };
    for (model, baseline) in [("INTEL XEON 8480C", Some(10.0)), ("Intel Xeon 8580", None)] {
        let mut node = Node::default();
        for _ in 0..SAMPLES_TO_LEARN {
            node.report(&report_of("Intel(R) Xeon(R) 8480C CPU @ 2.00GHz"));
        }
        node.report(&report_of(model));
        assert_eq!(node.entry(HostCopy, "socket0->socket0").baseline, baseline);
    }
}
