//! The software of a node with NVIDIA GPUs: the driver, NCCL and the fabric manager.

use super::version::Version;
use super::{Review, why_unread};
use crate::model::{Cause, Fabric, Inventory, InventorySource, Topology};

pub(super) const LOAD_THE_DRIVER: &str =
    "Load the NVIDIA driver, with libraries of the same version.";

pub(super) fn review(inventory: &Inventory, review: &mut Review) {
    review_driver(inventory, review);
    review_persistence(&inventory.topology, review);
    review_nccl(inventory, review);
    review_fabric_manager(&inventory.topology, review);
}

fn review_driver(inventory: &Inventory, review: &mut Review) {
    const TOPIC: &str = "driver";
    let software = &inventory.topology.host.software;
    let Some(driver) = software.get("driver") else {
        review.fault(
            TOPIC,
            why_unread(inventory, InventorySource::Driver),
            LOAD_THE_DRIVER,
        );
        return;
    };
    let cuda = software.get("cuda").map_or("?", String::as_str);
    review.ok(TOPIC, format!("{driver}, which runs CUDA up to {cuda}"));
}

pub(super) fn review_persistence(topology: &Topology, review: &mut Review) {
    if topology.lacks_persistence() {
        review.warning_for(
            "persistence",
            "persistence mode is off, so each first use of a GPU takes seconds",
            Cause::PersistenceOff,
        );
    }
}

fn review_nccl(inventory: &Inventory, review: &mut Review) {
    const TOPIC: &str = "nccl";
    let software = &inventory.topology.host.software;
    let Some(nccl) = software.get("nccl") else {
        review.unseen(
            TOPIC,
            why_unread(inventory, InventorySource::Nccl),
            "Set libraries.nccl to the libnccl.so.2 that jobs use.",
        );
        return;
    };
    let (Some(built_for), Some(supported)) = (software.get("nccl_cuda"), software.get("cuda"))
    else {
        review.ok(
            TOPIC,
            format!("{nccl}; which CUDA it is built for could not be compared"),
        );
        return;
    };
    // Within one major version, CUDA runs on an older driver.
    if major(built_for) > major(supported) {
        review.fault(
            TOPIC,
            format!("{nccl} is built for CUDA {built_for}, and the driver runs up to {supported}"),
            "Upgrade the driver, or use an NCCL built for its CUDA.",
        );
    } else {
        review.ok(
            TOPIC,
            format!("{nccl}, built for CUDA {built_for}, which fits the driver"),
        );
    }
}

fn major(version: &str) -> Option<u32> {
    Version::parse(version).map(|version| version.major)
}

pub(super) fn review_fabric_manager(topology: &Topology, review: &mut Review) {
    const TOPIC: &str = "fabric_manager";
    const START_IT: &str = "Start nvidia-fabricmanager, of the driver's version.";

    // What the GPUs report counts for more than whether the process runs.
    let states: Vec<_> = topology.gpus.iter().filter_map(|gpu| gpu.fabric).collect();
    if states.contains(&Fabric::Pending) {
        review.fault(TOPIC, "GPUs are waiting for it", START_IT);
        return;
    }
    if states.contains(&Fabric::Failed) {
        // The anomalies name each GPU that has failed to join.
        return;
    }
    if !states.is_empty() {
        review.ok(TOPIC, "the GPUs have joined the fabric");
        return;
    }
    if topology.nvswitches.is_empty() {
        review.ok(TOPIC, "not needed here, as no NVSwitch is on the bus");
        return;
    }
    match topology.host.fabric_manager {
        Some(true) => review.ok(TOPIC, "it is running"),
        Some(false) => review.fault(
            TOPIC,
            "it is not running, and the node has NVSwitches",
            START_IT,
        ),
        None => review.unseen(
            TOPIC,
            "the host's processes cannot be seen",
            "Run this on the host, or with hostPID.",
        ),
    }
}
