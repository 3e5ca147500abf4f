//! When a drop is a finding, which cause comes first, and how it ends.

use super::*;

#[test]
fn a_drop_is_no_finding_until_it_is_confirmed() {
    let mut node = Node::with(&topology(3));
    node.measure(SAMPLES_TO_LEARN, Allreduce, &[("all", 100e9)]);
    node.measure(SAMPLES_TO_CONFIRM - 1, Allreduce, &[("all", 40e9)]);
    assert_eq!(node.causes(), NOTHING);
    node.measure(1, Allreduce, &[("all", 40e9)]);
    assert_eq!(node.causes(), [UNEXPLAINED]);
    assert_eq!(
        node.findings()[0].evidence,
        "allreduce bus_bandwidth on all is 40.0 GB/s against a baseline of 100.0 GB/s"
    );
}

#[test]
fn a_reading_that_is_normal_again_is_recovering_until_that_is_confirmed() {
    let mut node = slow_allreduce(|_| {});
    let good = [among_gpus(Allreduce, GOOD, usual_conditions())];
    node.run(SAMPLES_TO_CONFIRM - 1, Allreduce, &good);
    assert_eq!(node.causes(), ["fault recovering all"]);
    node.run(1, Allreduce, &good);
    assert_eq!(node.causes(), NOTHING);
}

#[test]
fn each_cause_of_a_fall_gives_way_to_those_before_it_in_the_manual() {
    let mut node = slow_allreduce(|_| {});
    assert_eq!(explanations(&node, Allreduce), [UNEXPLAINED]);

    let slow_pairs = ["0000:0a:00.0->0000:1a:00.0", "0000:1a:00.0->0000:2a:00.0"];
    slow_down(
        &mut node,
        PeerCopy,
        &slow_pairs,
        &["0000:2a:00.0->0000:0a:00.0"],
    );
    assert_eq!(
        explanations(&node, Allreduce),
        ["fault slow_gpu 0000:1a:00.0"]
    );

    // Each is added to those above it.
    let last_to_first: [(ConditionChange, &str); 5] = [
        (
            |now| now.transports = vec![Transport::Socket],
            "fault transport_fallback node",
        ),
        (
            |now| now.library_version = Some("2.30".into()),
            "fault software_regression node",
        ),
        (
            |now| now.gpus[2].uuid = Some("new".into()),
            "fault replacement_slower 0000:2a:00.0",
        ),
        (
            |now| now.nccl_settings = [("NCCL_ALGO".into(), "Tree".into())].into(),
            "fault nccl_setting_changed node",
        ),
        (
            |now| now.gpus[0].throttles = vec![Throttle::Thermal],
            "fault gpu_throttled 0000:0a:00.0",
        ),
    ];
    let mut conditions = usual_conditions();
    for (change, finding) in last_to_first {
        change(&mut conditions);
        node.run(
            1,
            Allreduce,
            &[among_gpus(Allreduce, LOW, conditions.clone())],
        );
        assert_eq!(explanations(&node, Allreduce), [finding]);
    }

    node.take_inventory(&changed(|now| lose_nvlink(now, 2)));
    assert_eq!(
        explanations(&node, Allreduce),
        ["fault nvlink_down 0000:2a:00.0"]
    );
}

#[test]
fn a_new_driver_is_blamed_only_if_no_gpu_is_slow_alone() {
    let causes = |slow_gpus: usize| {
        let mut node = Node::with(&topology(3));
        for (times, driver, slow) in [
            (SAMPLES_TO_LEARN, "580.1", 0),
            (SAMPLES_TO_CONFIRM, "590.1", slow_gpus),
        ] {
            let copy = |gpu: usize| {
                let value = if gpu < slow { LOW } else { GOOD };
                let mut result = TargetReport::example(
                    PeerCopy,
                    &format!("{}->{}", GPU[gpu], GPU[(gpu + 1) % 3]),
                    value,
                );
                result.conditions.driver_version = Some(driver.into());
                result
            };
            node.run(times, PeerCopy, &[0, 1, 2].map(copy));
        }
        node.causes()
    };
    assert_eq!(causes(3), ["fault software_regression node"]);
    assert_eq!(causes(2), ["fault slow_gpu 0000:1a:00.0"]);
}

#[test]
fn a_reading_below_its_links_floor_says_so_where_nothing_names_a_cause() {
    // An allreduce over NVLink crosses no bridge, so ACS does not matter to it.
    let mut result = among_gpus(Allreduce, LOW, usual_conditions());
    result.samples[0].setup.size_bytes = 1 << 30;
    result.samples[0].link_rate = Some(GOOD);
    let mut node = Node::with(&changed(redirect));
    node.run(SAMPLES_TO_CONFIRM, Allreduce, &[result]);
    assert_eq!(node.causes(), ["fault below_hardware all"]);
    assert!(
        node.findings()[0]
            .evidence
            .contains("against a link rate of")
    );
}

#[test]
fn a_recovery_names_the_part_that_was_at_fault_and_not_its_neighbour() {
    let slow = ["0000:0a:00.0->0000:1a:00.0", "0000:1a:00.0->0000:2a:00.0"];
    let fine = "0000:2a:00.0->0000:0a:00.0";
    let mut node = Node::with(&topology(3));
    slow_down(&mut node, PeerCopy, &slow, &[fine]);
    node.measure(
        1,
        PeerCopy,
        &[(slow[0], GOOD), (slow[1], GOOD), (fine, GOOD)],
    );
    assert_eq!(node.causes(), ["fault recovering 0000:1a:00.0"]);
    assert_eq!(node.findings()[0].serial.as_deref(), Some("serial-1"));
}

#[test]
fn a_sample_from_before_a_repair_shows_no_new_fault_and_one_from_after_it_does() {
    let mut node = slow_allreduce(|_| {});
    node.take_inventory(&changed(|now| lose_nvlink(now, 1)));
    for _ in 0..2 {
        node.take_inventory(&topology(3));
        assert_eq!(node.causes(), ["fault recovering 0000:1a:00.0"]);
    }
    node.run(
        1,
        Allreduce,
        &[among_gpus(Allreduce, GOOD / 2.0, usual_conditions())],
    );
    assert_eq!(node.causes(), [UNEXPLAINED]);
}

#[test]
fn a_repair_that_the_inventory_sees_first_does_not_lose_the_part() {
    let mut node = slow_allreduce(|_| {});
    node.take_inventory(&changed(|now| lose_nvlink(now, 1)));
    node.take_inventory(&topology(3));
    node.run(
        1,
        Allreduce,
        &[among_gpus(Allreduce, GOOD, usual_conditions())],
    );
    assert_eq!(node.causes(), ["fault recovering 0000:1a:00.0"]);
}
