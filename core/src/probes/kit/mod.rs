//! What the probes share: the worker's set-up, test data, staging buffers, threads and peers.

pub(super) mod collective;
pub(crate) mod context;
pub(crate) mod environment;
pub(super) mod pattern;
pub(super) mod peer;
pub(super) mod ports;
pub(crate) mod rail;
#[cfg(feature = "rdma")]
pub(super) mod rdma;
pub(super) mod sequence;
pub(super) mod staging;
pub(crate) mod sweep;
pub(super) mod threads;

use std::ops::RangeInclusive;

use crate::model::{Gpu, Hardware, PlannedTarget, Setup, Survey, Target};

/// The target of GPUs that work together: [`Target::All`] unless the bus has others.
pub(super) fn joint_target(survey: &Survey, gpus: Vec<Gpu>) -> PlannedTarget {
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address.clone()).collect();
    let is_all = survey
        .gpus_on_bus
        .iter()
        .all(|address| addresses.contains(address));
    let target = if is_all {
        Target::All
    } else {
        Target::of_gpus(addresses)
    };
    PlannedTarget::new(target, Hardware::Gpus(gpus))
}

/// The GPU of each participant, where every GPU has `times` of them.
pub(super) fn repeat_each(gpus: &[Gpu], times: usize) -> Vec<&Gpu> {
    gpus.iter()
        .flat_map(|gpu| std::iter::repeat_n(gpu, times))
        .collect()
}

/// The set-up of a transfer of this size among these GPUs.
pub(super) fn gpu_setup<'a>(size_bytes: usize, gpus: impl IntoIterator<Item = &'a Gpu>) -> Setup {
    Setup::new(size_bytes, gpus.into_iter().map(Gpu::as_participant))
}

/// How many repeats of a transfer fit in the budget, within `range`.
pub(super) fn repeats(seconds_each: f64, budget_seconds: f64, range: RangeInclusive<u32>) -> u32 {
    let fitting = (budget_seconds / seconds_each) as u32;
    fitting.clamp(*range.start(), *range.end())
}
