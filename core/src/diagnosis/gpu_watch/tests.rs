//! Each run of the fixture's node comes a minute, and so one confirmation interval, after the last.

use crate::fixtures::{self, GPU, Node};
use crate::model::{
    C2cLinks, Fabric, FabricProblem, GpuLinks, LinkState, PcieLink, Probe, TargetReport, Telemetry,
    Throttle,
};

const NOTHING: [&str; 0] = [];

/// Reports runs of `gpu_links` on two GPUs, and returns the findings after the last.
fn poll(node: &mut Node, runs: usize, change: impl Fn(&mut [GpuLinks])) -> Vec<String> {
    let mut gpus = [0, 1].map(|index| GpuLinks {
        device: GPU[index].to_owned(),
        ..GpuLinks::default()
    });
    change(&mut gpus);
    for _ in 0..runs {
        report(node, gpus.to_vec());
    }
    node.causes()
}

fn report(node: &mut Node, gpus: Vec<GpuLinks>) {
    let pcie = Vec::new();
    node.observe(Probe::GpuLinks, Telemetry::Links { gpus, pcie });
}

fn healthy(_: &mut [GpuLinks]) {}

fn pending(gpus: &mut [GpuLinks]) {
    for gpu in gpus {
        gpu.fabric = Some(Fabric::Pending);
    }
}

fn hot(gpus: &mut [GpuLinks]) {
    gpus[1].throttles = vec![Throttle::PowerCap, Throttle::Thermal];
}

#[test]
fn a_fabric_in_progress_is_one_fault_after_ten_intervals_and_until_it_is_ready() {
    let mut node = Node::default();
    assert_eq!(poll(&mut node, 10, pending), NOTHING);
    assert_eq!(poll(&mut node, 1, pending), ["fault fabric_fault node"]);
    report(&mut node, Vec::new());
    assert_eq!(
        node.causes(),
        ["fault fabric_fault node"],
        "the driver is away"
    );
    assert_eq!(
        poll(&mut node, 1, |gpus| pending(&mut gpus[1..])),
        ["fault fabric_fault 0000:1a:00.0"]
    );
    assert_eq!(poll(&mut node, 1, healthy), NOTHING);
}

#[test]
fn a_gap_between_runs_is_not_time_spent_waiting() {
    let mut node = Node::default();
    poll(&mut node, 1, pending);
    node.minutes += 600;
    assert_eq!(poll(&mut node, 1, pending), NOTHING);
}

#[test]
fn links_that_are_never_trained_are_a_fault_only_beside_nvswitches() {
    for has_switches in [true, false] {
        let mut topology = fixtures::topology(2);
        if has_switches {
            topology.nvswitches = vec![fixtures::nvswitch("0000:f1:00.0")];
        }
        for link in topology
            .gpus
            .iter_mut()
            .flat_map(|gpu| gpu.nvlinks.iter_mut().flatten())
        {
            link.is_up = false;
        }
        let mut node = Node::default();
        for _ in 0..11 {
            assert_eq!(node.causes(), NOTHING);
            node.take_inventory(&topology);
        }
        let expected: &[&str] = if has_switches {
            &["fault fabric_fault node"]
        } else {
            &[]
        };
        assert_eq!(node.causes(), expected);
    }
}

#[test]
fn an_unhealthy_route_becomes_a_fault_unless_it_may_be_the_racks() {
    let cases = [
        (false, 0, "fault fabric_fault node"),
        (true, 0, "warning fabric_fault node"),
        (true, 1, "fault fabric_fault 0000:1a:00.0"),
    ];
    for (is_tray, first_gpu, finding) in cases {
        let unhealthy = |gpus: &mut [GpuLinks]| {
            for gpu in &mut gpus[first_gpu..] {
                gpu.fabric_problems = vec![FabricProblem::RouteUnhealthy];
                gpu.c2c = is_tray.then(C2cLinks::default);
            }
        };
        let mut node = Node::default();
        assert_eq!(
            poll(&mut node, 3, unhealthy),
            [finding.replace("fault f", "warning f")]
        );
        assert_eq!(poll(&mut node, 1, unhealthy), [finding]);
    }
}

#[test]
fn throttling_counts_when_it_is_frequent_and_fades_without_flapping() {
    let mut node = Node::default();
    assert_eq!(
        poll(&mut node, 20, |gpus| gpus[1].throttles =
            vec![Throttle::PowerCap]),
        NOTHING
    );
    for _ in 0..20 {
        assert_eq!(poll(&mut node, 2, hot), NOTHING);
        poll(&mut node, 8, healthy);
    }
    poll(&mut node, 4, hot);
    for _ in 0..20 {
        assert_eq!(
            poll(&mut node, 1, healthy),
            ["warning gpu_throttled 0000:1a:00.0"]
        );
        poll(&mut node, 1, hot);
    }
    assert_eq!(poll(&mut node, 12, healthy), NOTHING);
}

#[test]
fn throttling_in_every_other_run_is_found() {
    let mut node = Node::default();
    for _ in 0..10 {
        poll(&mut node, 1, hot);
        poll(&mut node, 1, healthy);
    }
    assert_eq!(node.causes(), ["warning gpu_throttled 0000:1a:00.0"]);
}

#[test]
fn a_narrow_link_is_judged_under_load_and_stays_a_finding_until_it_is_wide() {
    let link = |lanes: &'static str, is_working| {
        move |gpus: &mut [GpuLinks]| {
            gpus[1].is_working = Some(is_working);
            gpus[1].pcie_link = Some(LinkState {
                address: GPU[1].to_owned(),
                link: PcieLink::parse("2.5 GT/s", lanes).unwrap(),
                capability: PcieLink::parse("32 GT/s", "16").unwrap(),
            });
        }
    };
    let narrow = ["warning pcie_downtrained 0000:1a:00.0"];
    let mut node = Node::default();
    assert_eq!(poll(&mut node, 9, link("16", true)), NOTHING);
    assert_eq!(poll(&mut node, 9, link("4", false)), NOTHING);
    assert_eq!(poll(&mut node, 4, link("4", true)), narrow);
    assert_eq!(poll(&mut node, 9, link("4", false)), narrow);
    node.restart();
    assert_eq!(poll(&mut node, 1, link("4", false)), narrow);
    assert_eq!(poll(&mut node, 1, link("16", false)), NOTHING);

    // A GPU that narrows its link whenever it is idle is seen at its full width only by a copy.
    assert_eq!(poll(&mut node, 4, link("4", true)), narrow);
    let mut copy = TargetReport::example(Probe::Pcie, GPU[1], 50e9);
    let wide = PcieLink::parse("32 GT/s", "16").unwrap();
    copy.conditions.pcie_links = vec![LinkState {
        address: GPU[1].to_owned(),
        link: wide,
        capability: wide,
    }];
    node.run(1, Probe::Pcie, &[copy]);
    assert_eq!(poll(&mut node, 1, link("4", false)), NOTHING);
}

#[test]
fn errors_that_keep_coming_are_a_finding_and_a_trickle_or_one_burst_is_not() {
    let mut node = Node::default();
    let mut count = 1_000_000;
    let mut add = |runs, errors: u64| {
        for _ in 0..runs {
            count += errors;
            poll(&mut node, 1, |gpus| {
                gpus[1].nvlink_errors = [("symbol".to_owned(), count)].into()
            });
        }
        node.causes()
    };
    let erring = ["warning nvlink_errors 0000:1a:00.0"];
    assert_eq!(add(200, 5), NOTHING);
    assert_eq!(add(1, 50_000), NOTHING);
    assert_eq!(add(70, 0), NOTHING);
    assert_eq!(add(30, 20), erring);
    assert_eq!(add(45, 0), erring);
    assert_eq!(add(16, 0), NOTHING);
}

#[test]
fn a_restart_keeps_a_finding_and_its_level_unless_it_has_been_mended() {
    type Change = fn(&mut [GpuLinks]);
    let cases: [(Change, &str); 3] = [
        (pending, "fault fabric_fault node"),
        (hot, "warning gpu_throttled 0000:1a:00.0"),
        (
            |gpus| gpus[1].fabric_problems = vec![FabricProblem::RouteUnhealthy],
            "fault fabric_fault 0000:1a:00.0",
        ),
    ];
    for (change, finding) in cases {
        let mut node = Node::default();
        assert_eq!(poll(&mut node, 11, change), [finding]);
        let first_seen = node.findings()[0].first_seen;
        node.restart();
        node.restart();
        assert_eq!(poll(&mut node, 1, change), [finding]);
        assert_eq!(node.findings()[0].first_seen, first_seen);
        node.restart();
        assert_eq!(poll(&mut node, 13, healthy), NOTHING);
    }
}

#[test]
fn a_restart_keeps_the_hour_of_errors_that_kept_coming() {
    let with_errors = |count: u64| {
        move |gpus: &mut [GpuLinks]| gpus[1].nvlink_errors = [("crc".to_owned(), count)].into()
    };
    let mut node = Node::default();
    for count in [0, 500, 1000, 1500] {
        poll(&mut node, 1, with_errors(count));
    }
    node.restart();
    assert_eq!(
        poll(&mut node, 59, with_errors(1500)),
        ["warning nvlink_errors 0000:1a:00.0"]
    );
    assert_eq!(poll(&mut node, 1, with_errors(1500)), NOTHING);
}

#[test]
fn gpus_that_do_not_answer_do_not_make_the_racks_route_this_trays_fault() {
    let tray = |count: usize, problems: &[FabricProblem]| {
        let gpu = |address: &&str| GpuLinks {
            device: (*address).to_owned(),
            c2c: Some(C2cLinks::default()),
            fabric_problems: problems.to_vec(),
            ..GpuLinks::default()
        };
        GPU[..count].iter().map(gpu).collect()
    };
    let mut node = Node::default();
    report(&mut node, tray(3, &[]));
    for _ in 0..5 {
        report(&mut node, tray(2, &[FabricProblem::RouteUnhealthy]));
    }
    assert_eq!(node.causes(), ["warning fabric_fault node"]);

    let mut of_one_gpu = Node::default();
    for _ in 0..5 {
        report(&mut of_one_gpu, tray(1, &[FabricProblem::RouteUnhealthy]));
    }
    assert_eq!(of_one_gpu.causes(), ["warning fabric_fault 0000:0a:00.0"]);
}

#[test]
fn a_gpu_does_not_inherit_the_findings_of_the_one_that_had_its_address() {
    let troubled = |errors: u64, is_working| {
        move |gpus: &mut [GpuLinks]| {
            gpus[1].nvlink_errors = [("crc".to_owned(), errors)].into();
            gpus[1].is_working = Some(is_working);
            gpus[1].pcie_link = Some(LinkState {
                address: GPU[1].to_owned(),
                link: PcieLink::parse("2.5 GT/s", "4").unwrap(),
                capability: PcieLink::parse("32 GT/s", "16").unwrap(),
            });
        }
    };
    // After the restart the link is narrow only because its GPU is idle.
    let findings_after_restart_with = |topology| {
        let mut node = Node::with(&fixtures::topology(2));
        for errors in [0, 500, 1000, 1500] {
            poll(&mut node, 1, troubled(errors, true));
        }
        node.restart();
        poll(&mut node, 1, troubled(0, false));
        node.take_inventory(topology);
        let mut causes = node.causes();
        causes.retain(|cause| cause.starts_with("warning"));
        causes.sort();
        causes
    };

    let unchanged = fixtures::topology(2);
    assert_eq!(
        findings_after_restart_with(&unchanged),
        [
            "warning nvlink_errors 0000:1a:00.0",
            "warning pcie_downtrained 0000:1a:00.0"
        ]
    );
    let mut swapped = fixtures::topology(2);
    swapped.gpus[0].uuid = unchanged.gpus[1].uuid.clone();
    swapped.gpus[1].uuid = unchanged.gpus[0].uuid.clone();
    assert_eq!(findings_after_restart_with(&swapped), NOTHING);
}

#[test]
fn what_a_new_gpu_shows_itself_outlasts_its_first_inventory() {
    let erring = |gpus: &mut [GpuLinks]| gpus[1].nvlink_bit_error_ratio = Some(1e-9);
    let mut topology = fixtures::topology(2);
    let mut node = Node::with(&topology);
    poll(&mut node, 1, erring);
    node.restart();
    poll(&mut node, 1, erring);
    topology.gpus[1].uuid = Some("GPU-new".to_owned());
    node.take_inventory(&topology);
    let finding = "warning nvlink_errors 0000:1a:00.0".to_owned();
    assert!(node.causes().contains(&finding), "{:?}", node.causes());
}
