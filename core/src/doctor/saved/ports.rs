//! A saved `ibstat`.

use super::{Review, list};
use crate::doctor::{rdma, review_anomalies};
use crate::formats::ibstat::{self, Port};
use crate::model::{AdapterKind, Cause, LinkLayer, NicInfo, PortInfo, Topology};

const TOPIC: &str = "adapters";
/// On HGX B200 and later, the fabric manager reaches the NVSwitches through so many functions of one chip.
const MANAGEMENT_FUNCTIONS: usize = 4;
const MANAGEMENT_RATE: f64 = 12.5e9;

pub(super) fn review(pasted: &str, review: &mut Review) {
    let all = ibstat::ports(pasted);
    if all.is_empty() {
        return;
    }
    let ports: Vec<_> = all
        .iter()
        .filter(|port| !is_for_management(port, &all))
        .collect();
    let active = ports.iter().filter(|port| is_active(port)).count();
    let found = format!("{active} of {} ports are active", ports.len());
    let (unmanaged, ports): (Vec<_>, Vec<_>) = ports
        .into_iter()
        .partition(|port| lacks_subnet_manager(port));
    if active == 0 && !ports.is_empty() {
        review.warning_for(TOPIC, found, Cause::PortDown);
    } else {
        review.ok(TOPIC, found);
    }
    if !unmanaged.is_empty() {
        let names = list(unmanaged.iter().map(|port| port.adapter.as_str()));
        review.fault(
            "subnet_manager",
            format!("{names}: the link is up, and no subnet manager has made the port active"),
            "Check that a subnet manager runs, with `sminfo`, and that it reaches this switch.",
        );
    }

    let topology = Topology {
        nics: ports.into_iter().map(as_adapter).collect(),
        ..Topology::default()
    };
    rdma::review_ports_down(&topology, review);
    review_anomalies(&topology, review);
}

fn is_active(port: &Port) -> bool {
    port.state == "Active"
}

fn lacks_subnet_manager(port: &Port) -> bool {
    port.link_layer == LinkLayer::Infiniband
        && port.physical_state == "LinkUp"
        && matches!(port.state.as_str(), "Initializing" | "Armed")
}

fn is_for_management(port: &Port, all: &[Port]) -> bool {
    let on_its_card = all
        .iter()
        .filter(|other| !port.card.is_empty() && other.card == port.card);
    let alike = on_its_card.filter(|other| {
        other.link_layer == LinkLayer::Infiniband
            && other.rate_bytes_per_second == Some(MANAGEMENT_RATE)
    });
    alike.count() == MANAGEMENT_FUNCTIONS
}

fn as_adapter(port: &Port) -> NicInfo {
    NicInfo {
        name: Some(port.adapter.clone()),
        // The text does not show which ports are rails. Those of the other link layer are most likely for storage.
        model: Some(format!("{} {}", port.model, port.link_layer)),
        kind: if port.adapter.contains("bond") {
            AdapterKind::Bond
        } else {
            AdapterKind::Physical
        },
        ports: vec![PortInfo {
            port: port.number,
            link_layer: port.link_layer,
            is_active: Some(is_active(port)),
            rate_bytes_per_second: port.rate_bytes_per_second,
            ..PortInfo::default()
        }],
        ..NicInfo::default()
    }
}
