//! When a part counts as gone, and when as moved, renumbered or never there.

use super::{DeviceKind, KnownParts, PartChanges};
use crate::fixtures::{
    GPU, NOTHING, PORT_ACTIVE, PORT_DOWN, adapter_pci, gpu_pci, minute, nvswitch, port, readdress,
    renumber_gpus, survey_of, topology,
};
use crate::model::settings::Rdma;
use crate::model::{AdapterKind, RdmaPort, Reason, Survey, Topology};

/// One of the two ways in which GPUs are seen. It returns the addresses that they have left.
type Look = fn(&mut KnownParts, &Topology) -> Vec<String>;

const LOOKS: [Look; 2] = [survey, inventory];

fn survey(known: &mut KnownParts, topology: &Topology) -> Vec<String> {
    left(&known.note_survey(&survey_of(topology), minute(0)))
}

fn inventory(known: &mut KnownParts, topology: &Topology) -> Vec<String> {
    left(&known.note_inventory(topology, &Rdma::default()))
}

fn left(changes: &PartChanges) -> Vec<String> {
    changes.new_places(DeviceKind::is_gpu).into_keys().collect()
}

fn after_inventory(topology: &Topology) -> KnownParts {
    let mut known = KnownParts::default();
    inventory(&mut known, topology);
    known
}

fn without_gpu(index: usize) -> Topology {
    let mut topology = topology(3);
    topology.gpus.remove(index);
    topology
}

fn missing(known: &KnownParts, kind: DeviceKind) -> Vec<&str> {
    let missing = known.of_kind(kind).filter(|device| device.is_missing);
    missing.map(|device| device.place.as_str()).collect()
}

/// The GPUs that the guard is told are lost.
fn lost_in(known: &KnownParts, survey: Survey) -> Vec<String> {
    let mut lost = Vec::new();
    for gpu in known.expected_gpus().complete(survey).gpus.unwrap() {
        if gpu
            .usage
            .is_err_and(|error| error.reason == Reason::GpuLost)
        {
            lost.push(gpu.address);
        }
    }
    lost
}

/// Reads the ports, and returns each that is lost with its reason.
fn lost_ports(known: &mut KnownParts, ports: &[RdmaPort]) -> Vec<String> {
    let lost = known.note_ports(ports, &Rdma::default()).lost;
    lost.iter()
        .map(|port| format!("{} {}", port.name, port.error.reason))
        .collect()
}

/// With `mlx5_0` and `mlx5_1` up.
fn with_two_ports() -> KnownParts {
    let mut known = KnownParts::default();
    let ports = [
        port(0, "mlx5_0", PORT_ACTIVE),
        port(1, "mlx5_1", PORT_ACTIVE),
    ];
    assert_eq!(lost_ports(&mut known, &ports), NOTHING);
    known
}

#[test]
fn surveys_and_inventories_agree_on_which_gpu_is_lost_and_on_its_return() {
    for first in LOOKS {
        for then in LOOKS {
            let mut known = KnownParts::default();
            first(&mut known, &topology(3));
            assert_eq!(then(&mut known, &without_gpu(1)), NOTHING);
            assert_eq!(missing(&known, DeviceKind::Gpu), [GPU[1]]);
            assert_eq!(lost_in(&known, survey_of(&without_gpu(1))), [GPU[1]]);

            first(&mut known, &topology(3));
            assert_eq!(missing(&known, DeviceKind::Gpu), NOTHING);
        }
    }
}

#[test]
fn as_many_gpus_at_other_addresses_have_been_renumbered() {
    let mut renumbered = topology(2);
    renumber_gpus(&mut renumbered);
    for look in LOOKS {
        let mut known = after_inventory(&topology(2));
        assert_eq!(lost_in(&known, survey_of(&renumbered)), NOTHING);
        assert_eq!(look(&mut known, &renumbered), GPU[..2]);
        assert_eq!(
            Vec::from_iter(known.gpus()),
            ["0001:0a:00.0", "0001:1a:00.0"]
        );
    }
}

#[test]
fn an_added_gpu_is_expected_from_then_on() {
    for look in LOOKS {
        let mut known = after_inventory(&topology(2));
        look(&mut known, &topology(3));
        look(&mut known, &topology(2));
        assert_eq!(missing(&known, DeviceKind::Gpu), [GPU[2]]);
    }
}

#[test]
fn a_gpu_that_is_lost_while_the_rest_are_renumbered_is_the_only_one_missing() {
    let mut known = after_inventory(&topology(3));
    let mut now = without_gpu(1);
    renumber_gpus(&mut now);
    assert_eq!(lost_in(&known, survey_of(&now)), [GPU[1]]);
    assert_eq!(survey(&mut known, &now), [GPU[0], GPU[2]]);
    assert_eq!(inventory(&mut known, &now), NOTHING);
    assert_eq!(missing(&known, DeviceKind::Gpu), [GPU[1]]);
    assert_eq!(lost_in(&known, survey_of(&now)), [GPU[1]]);
}

#[test]
fn gpus_that_shift_into_a_lost_ones_slot_do_not_hide_that_there_is_one_fewer() {
    let mut known = after_inventory(&topology(3));
    let mut now = without_gpu(0);
    readdress(gpu_pci(&mut now, 0), GPU[0]);
    readdress(gpu_pci(&mut now, 1), GPU[1]);
    assert_eq!(inventory(&mut known, &now), GPU[..3]);
    assert_eq!(missing(&known, DeviceKind::Gpu), [GPU[2]]);
}

#[test]
fn an_inventory_without_the_bus_says_nothing_of_what_is_gone() {
    let mut known = after_inventory(&topology(2));
    let before = known.clone();
    inventory(&mut known, &Topology::default());
    assert_eq!(known, before);
}

#[test]
fn a_gpu_that_is_passed_on_to_a_guest_or_hidden_from_the_container_is_not_lost() {
    let mut passed_on = survey_of(&without_gpu(1));
    passed_on.gpus_passed_on.push(GPU[1].into());
    let mut hidden = survey_of(&without_gpu(1));
    hidden.gpus_on_bus.push(GPU[1].into());
    for survey in [passed_on, hidden] {
        let mut known = after_inventory(&topology(3));
        known.note_survey(&survey, minute(0));
        assert_eq!(missing(&known, DeviceKind::Gpu), NOTHING);
        assert_eq!(lost_in(&known, survey), NOTHING);
    }
}

#[test]
fn a_gpu_that_has_left_the_bus_while_the_driver_lists_it_is_not_entered_twice() {
    let known = after_inventory(&topology(2));
    let mut survey = survey_of(&topology(2));
    survey.gpus_on_bus.pop();
    assert_eq!(known.expected_gpus().complete(survey.clone()), survey);
}

#[test]
fn a_node_that_has_lost_every_gpu_does_not_pass_for_one_without_gpus() {
    let known = after_inventory(&topology(2));
    let failing_with = |reason: Reason| Survey {
        gpus: Err(reason.because("")),
        ..Survey::idle(0)
    };
    assert_eq!(lost_in(&known, failing_with(Reason::NoGpu)), GPU[..2]);

    let without_driver = failing_with(Reason::DriverMissing);
    assert_eq!(
        known.expected_gpus().complete(without_driver.clone()),
        without_driver
    );
}

#[test]
fn nvswitches_are_counted_like_gpus() {
    let with_switches = |addresses: &[&str]| Topology {
        nvswitches: addresses.iter().copied().map(nvswitch).collect(),
        ..topology(1)
    };
    let mut known = after_inventory(&with_switches(&["a", "b"]));
    inventory(&mut known, &with_switches(&["c", "d"]));
    assert_eq!(missing(&known, DeviceKind::Nvswitch), NOTHING);
    inventory(&mut known, &with_switches(&["c"]));
    assert_eq!(missing(&known, DeviceKind::Nvswitch), ["d"]);
}

#[test]
fn a_new_adapter_does_not_make_up_for_one_that_is_gone_unless_it_is_that_one() {
    let mut now = topology(2);
    readdress(adapter_pci(&mut now, 1), "0000:1c:00.0");
    let mut with_another = now.clone();
    with_another.nics[1].guid = Some("new".into());
    let mut known = after_inventory(&topology(2));
    inventory(&mut known, &with_another);
    assert_eq!(missing(&known, DeviceKind::Adapter), ["0000:1b:00.0"]);

    let mut known = after_inventory(&topology(2));
    inventory(&mut known, &now);
    assert_eq!(missing(&known, DeviceKind::Adapter), NOTHING);
}

#[test]
fn a_bond_stands_for_every_function_of_its_card_and_no_other() {
    let mut before = topology(3);
    readdress(adapter_pci(&mut before, 1), "0000:0b:00.1");
    let mut known = after_inventory(&before);
    let mut bonded = topology(1);
    bonded.nics[0].kind = AdapterKind::Bond;
    inventory(&mut known, &bonded);
    assert_eq!(missing(&known, DeviceKind::Adapter), ["0000:2b:00.0"]);
}

#[test]
fn the_ports_of_a_card_that_has_become_a_bond_are_not_lost() {
    let mut known = with_two_ports();
    let bond = RdmaPort {
        kind: AdapterKind::Bond,
        ..port(0, "mlx5_bond_0", PORT_DOWN)
    };
    assert_eq!(
        lost_ports(&mut known, &[bond]),
        ["mlx5_1:1 adapter_missing"]
    );
}

#[test]
fn what_a_filter_leaves_out_is_no_longer_expected() {
    let filters = [
        Rdma {
            exclude: vec!["mlx5_1".into()],
            ..Rdma::default()
        },
        Rdma {
            include: vec!["mlx5_0:1".into()],
            ..Rdma::default()
        },
    ];
    for filter in filters {
        let mut known = with_two_ports();
        inventory(&mut known, &topology(2));

        known.note_inventory(&topology(0), &filter);
        assert_eq!(missing(&known, DeviceKind::Adapter), ["0000:0b:00.0"]);
        let lost = known.note_ports(&[], &filter).lost;
        let names: Vec<_> = lost.iter().map(|port| port.name.to_string()).collect();
        assert_eq!(names, ["mlx5_0:1"]);
    }
}

#[test]
fn a_port_that_has_been_up_is_lost_while_it_is_down_or_gone() {
    let unread = RdmaPort {
        state: None,
        ..port(1, "mlx5_1", PORT_DOWN)
    };
    let mut known = with_two_ports();
    for (second, expected) in [
        (
            Some(port(1, "mlx5_1", PORT_DOWN)),
            Some("mlx5_1:1 port_down"),
        ),
        (None, Some("mlx5_1:1 adapter_missing")),
        (Some(unread), None),
        (Some(port(1, "mlx5_1", PORT_ACTIVE)), None),
    ] {
        let mut ports = vec![port(0, "mlx5_0", PORT_ACTIVE)];
        ports.extend(second);
        assert_eq!(lost_ports(&mut known, &ports), expected.as_slice());
    }
}

#[test]
fn a_port_that_never_was_up_or_is_virtual_is_never_lost() {
    let virtual_function = RdmaPort {
        kind: AdapterKind::VirtualFunction,
        ..port(1, "mlx5_1", PORT_ACTIVE)
    };
    let mut known = KnownParts::default();
    let ports = [port(0, "mlx5_0", PORT_DOWN), virtual_function];
    assert_eq!(lost_ports(&mut known, &ports), NOTHING);
    assert_eq!(lost_ports(&mut known, &[]), NOTHING);
}

#[test]
fn a_port_whose_name_the_next_has_taken_is_lost_under_its_address() {
    let mut known = with_two_ports();
    let ports = [port(1, "mlx5_0", PORT_ACTIVE)];
    let renamed = known.note_ports(&ports, &Rdma::default()).parts.new_names();
    let expected = [("mlx5_0", "0000:0b:00.0"), ("mlx5_1", "mlx5_0")];
    assert_eq!(
        renamed,
        expected.map(|(old, new)| (old.into(), new.into())).into()
    );
    assert_eq!(
        lost_ports(&mut known, &ports),
        ["0000:0b:00.0:1 adapter_missing"]
    );
}

#[test]
fn a_known_name_at_a_new_place_is_a_card_that_was_moved() {
    let mut known = with_two_ports();
    let ports = [
        port(0, "mlx5_0", PORT_ACTIVE),
        port(5, "mlx5_1", PORT_ACTIVE),
    ];
    assert_eq!(lost_ports(&mut known, &ports), NOTHING);
}

#[test]
fn a_new_adapter_that_takes_a_name_does_not_displace_the_port_that_had_it() {
    let mut known = KnownParts::default();
    lost_ports(&mut known, &[port(1, "mlx5_0", PORT_ACTIVE)]);
    let ports = [port(0, "mlx5_0", PORT_ACTIVE), port(1, "mlx5_1", PORT_DOWN)];
    assert_eq!(lost_ports(&mut known, &ports), ["mlx5_1:1 port_down"]);
}

#[test]
fn knem_is_gone_only_if_it_was_loaded_and_since_that_was_first_seen() {
    let mut known = KnownParts::default();
    for (at, is_loaded, gone_since) in [
        (0, false, None),
        (1, true, None),
        (2, false, Some(2)),
        (3, false, Some(2)),
        (4, true, None),
    ] {
        known.note_knem(is_loaded, minute(at));
        assert_eq!(
            known.knem_gone_since(),
            gone_since.map(minute),
            "minute {at}"
        );
    }
}

#[test]
fn accepting_forgets_what_is_absent_and_still_expects_the_rest() {
    let mut known = with_two_ports();
    inventory(&mut known, &topology(3));
    known.note_knem(true, minute(0));
    inventory(&mut known, &topology(2));
    known.note_knem(false, minute(1));

    known.accept_absences();
    known.note_knem(false, minute(2));
    assert_eq!(known.knem_gone_since(), None);
    let ports = [port(0, "mlx5_0", PORT_ACTIVE), port(1, "mlx5_1", PORT_DOWN)];
    assert_eq!(lost_ports(&mut known, &ports), NOTHING);

    inventory(&mut known, &topology(1));
    assert_eq!(missing(&known, DeviceKind::Gpu), [GPU[1]]);
    assert_eq!(missing(&known, DeviceKind::Adapter), ["0000:1b:00.0"]);
    assert_eq!(lost_ports(&mut known, &[]), ["mlx5_0:1 adapter_missing"]);
}

#[test]
fn a_class_expects_its_gpus_and_the_ports_that_were_up() {
    let mut class = topology(2);
    class.nics[1].ports[0].is_active = Some(false);
    let mut known = KnownParts::of_class(&class);
    assert_eq!(lost_in(&known, survey_of(&topology(1))), [GPU[1]]);
    assert_eq!(lost_ports(&mut known, &[]), ["mlx5_0:1 adapter_missing"]);
}

#[test]
fn a_class_expects_a_software_device_whose_port_shows_no_card() {
    let mut known = KnownParts::of_class(&topology(1));
    let software = RdmaPort {
        pci: None,
        guid: Some("a".to_owned()),
        ..port(0, "mlx5_0", PORT_ACTIVE)
    };
    assert_eq!(lost_ports(&mut known, &[software]), NOTHING);
    assert_eq!(lost_ports(&mut known, &[]), ["mlx5_0:1 adapter_missing"]);
}
