use serde::{Deserialize, Serialize};

use super::{Probe, Timestamp, codes};

/// Something that an operator should know about, with what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub cause: Cause,
    /// The device or target at fault.
    pub device: String,
    /// How much it matters.
    pub level: Level,
    /// The probe that showed it.
    pub probe: Probe,
    /// When it was first seen.
    pub first_seen: Timestamp,
    /// What was observed.
    pub evidence: String,
    /// The next thing to do.
    pub action: String,
}

codes! {
    /// How much a finding matters. Later values are worse.
    #[non_exhaustive]
    pub enum Level {
        /// A change worth knowing about.
        Info,
        /// Likely to cost performance.
        Warning,
        /// Makes the node's status [`Problem`](super::Status::Problem).
        Fault,
    }
}

codes! {
    /// The stable code of a finding.
    #[non_exhaustive]
    pub enum Cause {
        /// A transfer delivered other data than was sent.
        WrongData,
        /// A GPU has left the bus, or the driver has lost it.
        GpuLost,
        /// An RDMA adapter that has been up is gone.
        AdapterMissing,
        /// An RDMA port that has been up is down.
        PortDown,
        /// An RDMA port has gone down several times in the last hour.
        PortFlapping,
        /// An adapter could reach GPU memory before, and now cannot.
        GpudirectLost,
        /// The process may not lock enough memory for RDMA.
        MemlockTooLow,
        /// The process cannot open an RDMA adapter.
        AdapterInaccessible,
        /// The knem module was loaded before, and now is not.
        KnemMissing,
        /// A probe has failed several times in a row.
        ProbeFailing,
        /// A measurement is below its baseline and the evidence names no cause.
        UnexplainedSlowdown,
    }
}
