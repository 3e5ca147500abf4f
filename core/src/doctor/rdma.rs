//! The RDMA adapters, and whether they can reach GPU memory.

use super::Review;
use crate::diagnosis::rails;
use crate::model::{Cause, Level, Topology};

const ADAPTERS: &str = "adapters";
const GPUDIRECT: &str = "gpudirect";

pub(super) fn review(topology: &Topology, review: &mut Review) {
    if topology.nics.is_empty() {
        review.ok(ADAPTERS, "there is no RDMA adapter");
        return;
    }
    review_adapters(topology, review);
    review_ports_down(topology, review);
    if !topology.gpus.is_empty() {
        review_gpudirect(topology, review);
    }
}

pub(super) fn review_ports_down(topology: &Topology, review: &mut Review) {
    for (down, evidence) in rails::down(topology) {
        let port = format!("{}:{}", down.nic.device(), down.port.port);
        review.finding(Cause::PortDown, Level::Warning, &port, &evidence);
    }
}

fn review_adapters(topology: &Topology, review: &mut Review) {
    let nics = &topology.nics;
    let inaccessible: Vec<_> = nics
        .iter()
        .filter(|nic| nic.accessible != Some(true))
        .map(|nic| nic.device())
        .collect();
    if !inaccessible.is_empty() {
        let found = format!("this process cannot open {}", inaccessible.join(", "));
        review.warning_for(ADAPTERS, found, Cause::AdapterInaccessible);
        return;
    }
    let active = nics
        .iter()
        .flat_map(|nic| &nic.ports)
        .filter(|port| port.is_active == Some(true))
        .count();
    review.ok(
        ADAPTERS,
        format!("{}, with {active} active ports", nics.len()),
    );
}

fn review_gpudirect(topology: &Topology, review: &mut Review) {
    if topology.is_amd() {
        review.ok(
            GPUDIRECT,
            "only `check --probe rdma_loopback` shows whether it works",
        );
        return;
    }
    if topology.host.peer_memory {
        review.ok(
            GPUDIRECT,
            "nvidia_peermem is loaded; only `check --probe rdma_loopback` proves that it works",
        );
        return;
    }
    match topology.host.open_driver {
        Some(true) => review.ok(
            GPUDIRECT,
            "the open driver has dma-buf; only `check --probe rdma_loopback` proves that it works",
        ),
        Some(false) => review.warning_for(
            GPUDIRECT,
            "neither nvidia_peermem nor the open driver is loaded",
            Cause::GpudirectLost,
        ),
        None => review.unseen(
            GPUDIRECT,
            "the driver's kind cannot be read",
            "Run `linkpulse check --probe rdma_loopback`.",
        ),
    }
}
