//! A one-off review: is this node set up for fast collectives?

mod host;
mod nccl_settings;
mod nvidia;
mod nvshmem;
mod pcie;
mod probe_set_up;
mod rdma;
mod remark;
mod rocm;
mod saved;
mod version;

use self::remark::Review;
pub use self::remark::{Remark, Standing};
pub use self::saved::review_saved;
use crate::diagnosis::anomalies;
use crate::model::{Cause, Inventory, InventorySource, Topology};

pub(crate) fn review(inventory: &Inventory) -> Vec<Remark> {
    let topology = &inventory.topology;
    let mut review = Review::default();
    if topology.gpus.is_empty() {
        review.ok("gpus", "there is no GPU");
    } else if topology.is_amd() {
        rocm::review(inventory, &mut review);
        pcie::review(topology, &mut review);
    } else {
        nvidia::review(inventory, &mut review);
        nvshmem::review(topology, &mut review);
        pcie::review(topology, &mut review);
    }
    review_hidden_gpus(inventory, &mut review);
    review_anomalies(topology, &mut review);
    rdma::review(topology, &mut review);
    host::review(topology, &mut review);
    nccl_settings::review(topology, &mut review);
    probe_set_up::review(topology, &mut review);
    review.remarks
}

fn review_hidden_gpus(inventory: &Inventory, review: &mut Review) {
    for unread in &inventory.unread {
        if matches!(unread.source, InventorySource::Gpu(_)) {
            review.unseen(
                "gpus",
                unread,
                "Run this on the host, or in a container that has all GPUs.",
            );
        }
    }
}

fn review_anomalies(topology: &Topology, review: &mut Review) {
    for anomaly in anomalies::of(topology) {
        // It has a topic of its own.
        if anomaly.cause == Cause::PersistenceOff {
            continue;
        }
        review.finding(
            anomaly.cause,
            anomaly.level,
            &anomaly.device,
            &anomaly.evidence,
        );
    }
}

/// Why the inventory has nothing from `source`.
fn why_unread(inventory: &Inventory, source: InventorySource) -> String {
    let unread = inventory
        .unread
        .iter()
        .find(|unread| unread.source == source);
    match unread {
        Some(unread) => unread.to_string(),
        None => "it could not be read".to_owned(),
    }
}
