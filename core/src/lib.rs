//! Light periodic probes of a GPU node's interconnect, judged against learned baselines.
//!
//! The library is synchronous, owns its threads and installs no signal handler, so it fits into
//! any program. That program never loads a GPU library: probes run in short-lived copies of it,
//! which is why [`init`] must come first in `main`.
//!
//! ```no_run
//! use linkpulse_core::{Monitor, Settings, prometheus::Registry};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let workers = linkpulse_core::init();
//!     let monitor = Monitor::start(workers, Settings::default())?;
//!     let registry = Registry::new();
//!     registry.register(Box::new(monitor.collector()))?;
//!     // Serve the registry; the monitor probes until it is dropped.
//!     Ok(())
//! }
//! ```
//!
//! | to | use |
//! |---|---|
//! | probe periodically and export metrics | [`Monitor`] |
//! | see what jobs' collectives get | [`Snapshot::jobs`] |
//! | run one probe and read its numbers | [`run_probe`] |
//! | get one verdict on the node | [`Control::check`] |
//! | see how the node is connected and set up | [`inventory`], [`hardware`], [`doctor`](fn@doctor) |
//! | look at or change baselines, pause and resume | [`Control`] |
//! | see what has happened in the last 30 days | [`Control::history`] |
//! | sweep over sizes, on one node or many | [`bench`](mod@bench) |
//! | judge another tool's log | [`import`] |
//! | keep probes off GPUs that are given out | [`Scheduler`] |
//!
//! Logs go to [`tracing`](https://docs.rs/tracing).

#![deny(missing_docs)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod baseline;
pub mod bench;
mod control;
mod diagnosis;
mod doctor;
mod error;
mod fabric;
#[cfg(test)]
mod fixtures;
mod formats;
mod guard;
pub mod hardware;
pub mod history;
mod jobs;
mod metrics;
mod model;
mod monitor;
mod probes;
#[cfg(test)]
mod properties;
mod runner;
#[cfg(test)]
#[path = "../simulations/mod.rs"]
mod simulations;
mod state;
mod store;
mod sys;
mod topology;
mod worker;

/// The results of benchmarks, read from their logs and sorted into series for [`Control::import`].
pub mod import {
    pub use crate::formats::benchmarks::Runs;
    pub use crate::model::{InPlace, Row, Run, Spread};
    pub use crate::probes::import::{Beside, Imported, Imports, LowResult};
}

pub use control::{Check, Control, KnemUse, KnemWatch, doctor, inventory, run_probe};
pub use doctor::{Remark, Standing, review_saved};
pub use error::Error;
#[doc(hidden)]
pub use formats::saved;
pub use metrics::Collector;
#[doc(hidden)]
pub use model::host_list;
pub use model::settings::{self, Settings};
pub use model::{
    Allocation, Cause, Conditions, Direction, FabricBandwidth, FabricPort, Finding, GpuCondition,
    InvalidInput, Job, JobCollective, JobCommunicator, JobRank, JobState, Level, Locality, Measure,
    NodeInfo, OperationKind, Outcome, Pause, PortName, Probe, ProbeReport, ProbeStatus, Reading,
    Reason, Sample, Snapshot, Status, Storage, Target, TargetReport, TargetStatus, Throttle,
    Timestamp, Transport, Unit, Verdict,
};
pub use monitor::{Liveness, Monitor, RecentEvents};
pub use prometheus;
pub use state::{BaselineEntry, Reference, Selection};
#[doc(hidden)]
pub use sys::process::{keep_heap_small, trim_heap};
#[doc(hidden)]
pub use sys::shortage::descriptors_for_clients;
pub use worker::{Scheduler, Workers, init};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(19400),
        failure_persistence: None,
        ..Default::default()
    }
}
