//! A worker's side of `bench`: the probes' own transfers, at sizes that the caller names in turn.

use serde::{Deserialize, Serialize};

use super::rail::{RailAnswer, RailRequest};
use crate::model::{Collective, PlannedTarget, Priority, Probe, ProbeError, Transport};
use crate::sys::nccl::UniqueId;

/// What a benchmark moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Transfer {
    /// One of NCCL's operations.
    Collective(Collective),
    /// RDMA writes, as in `rdma_loopback`.
    Rdma,
    /// Copies between two processes, as in `host_copy`.
    Copy,
    /// Copies between the host and each GPU, as in `pcie`.
    Pcie,
    /// Copies from GPU to GPU, as in `peer_copy`.
    PeerCopy,
    /// Puts from each GPU to the next, as in `nvshmem`.
    Nvshmem,
}

impl Transfer {
    /// The probe whose code makes it.
    pub(crate) fn probe(self) -> Probe {
        match self {
            Self::Collective(_) => Probe::Allreduce,
            Self::Rdma => Probe::RdmaLoopback,
            Self::Copy => Probe::HostCopy,
            Self::Pcie => Probe::Pcie,
            Self::PeerCopy => Probe::PeerCopy,
            Self::Nvshmem => Probe::Nvshmem,
        }
    }
}

/// What a worker is started for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub transfer: Transfer,
    pub planned: PlannedTarget,
    /// No step is larger.
    pub largest_bytes: u64,
    /// Environment variables to set, or to remove.
    pub variables: Vec<(String, Option<String>)>,
    /// Whether this process has rank 0.
    pub has_rank_zero: bool,
    /// Whether the target is one end of a rail, whose other end another process has.
    pub is_rail: bool,
    pub priority: Priority,
}

/// What the worker found on its GPUs, before any rank has a buffer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct GpuSetup {
    /// The GPU memory that every rank can have.
    pub free_bytes: Option<u64>,
    /// The communicator's id, from the process that has rank 0.
    pub id: Option<UniqueId>,
    pub library_version: Option<String>,
    pub link_rate: Option<f64>,
    pub has_nvlink: bool,
}

/// The place of this worker's ranks among all, and what all have agreed on.
#[derive(Serialize, Deserialize)]
pub(crate) struct RankAssignment {
    pub id: UniqueId,
    pub first_rank: u32,
    /// How many there are, with those of other processes.
    pub ranks: u32,
    pub largest_bytes: u64,
    /// The seed of the test data.
    pub seed: u32,
}

/// One size to measure.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Step {
    pub size_bytes: u64,
    pub warmups: u32,
    pub iterations: u32,
    /// Whether each operation is timed alone.
    pub is_each_timed: bool,
}

/// The result of one way of making a step: a collective has two, and a copy one for each means.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Timing {
    /// Such as `cma` or `write`. Empty for a collective.
    pub means: String,
    /// For one operation: the typical time, or each one's.
    pub seconds: Vec<f64>,
    /// Set where the bandwidth is not the size over the time.
    pub bandwidth: Option<f64>,
    pub link_rate: Option<f64>,
    /// How many elements arrived wrong.
    pub wrong: u64,
    pub fault: Option<ProbeError>,
    pub transports: Vec<Transport>,
    pub remark: String,
}

impl Timing {
    /// Of a transfer whose data was right.
    pub fn of(means: &str, seconds: f64) -> Self {
        Self {
            means: means.to_owned(),
            seconds: vec![seconds],
            ..Self::default()
        }
    }
}

/// The process that drives the sweep.
pub(crate) trait Caller {
    /// Reports what the worker found, and waits to be told its ranks.
    fn wait_for_ranks(&mut self, setup: GpuSetup) -> Result<RankAssignment, ProbeError>;
    /// Answers steps until one fails, or the worker is killed.
    fn serve(
        &mut self,
        measure: impl FnMut(&Step) -> Result<Vec<Timing>, ProbeError>,
    ) -> Result<(), ProbeError>;
    /// As [`Self::serve`], at one end of a rail.
    #[cfg_attr(not(feature = "rdma"), allow(dead_code))]
    fn serve_rail(
        &mut self,
        answer: impl FnMut(&RailRequest) -> Result<RailAnswer, ProbeError>,
    ) -> Result<(), ProbeError>;
}
