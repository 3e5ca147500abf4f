//! What a worker and its parent say to each other.
//!
//! The worker says [`Hello`], gets its lease and one [`Assignment`], and answers with [`Message`]s.

use serde::{Deserialize, Serialize};

use crate::model::settings::Settings;
use crate::model::{
    Cabling, Depth, PlannedTarget, Probe, ProbeError, Reason, Survey, TargetReport, Telemetry,
};
use crate::probes::kit::rail::RailAnswer;
use crate::probes::kit::sweep::{GpuSetup, Task, Timing};

use crate::probes::rdma_fabric::orders::Part;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The one message whose form must never change.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub version: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub settings: Settings,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// Answered by one survey.
    Survey,
    /// Answered by telemetry, then by one report.
    Observe {
        probe: Probe,
        depth: Depth,
        cabling: Cabling,
    },
    /// Answered target by target, so that a later hang does not cost the earlier results.
    Measure(Batch),
    /// A collective is answered with `GpuSetup` and gets its ranks. Then each step is answered
    /// with `Stepped`. At one end of a rail, each request is answered with `Rail`.
    Sweep {
        task: Box<Task>,
        watched: Vec<String>,
        /// If so, the worker first says `AwaitsLog`, and is given the file for NCCL's log.
        shares_log: bool,
    },
    /// Each order is `Answered`.
    Turn { part: Part, watched: Vec<String> },
}

/// The measurements of one worker, in their order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub measurements: Vec<Measurement>,
    /// The GPUs on which another process ends the work.
    pub watched: Vec<String>,
    /// Whether all its GPUs are opened at once, before anything is measured. Otherwise each is opened by its target.
    pub opens_gpus_together: bool,
}

/// One target of one probe.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Measurement {
    pub probe: Probe,
    pub planned: PlannedTarget,
}

/// What a worker sends once it has its assignment.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Surveyed(Survey),
    Telemetry(Telemetry),
    /// The GPUs that it is still opening together. It is sent again as each is done.
    Opening {
        gpus: Vec<String>,
    },
    Measured(TargetReport),
    /// It leaves the rest of its batch to another worker.
    Retired,
    AwaitsLog,
    GpuSetup(GpuSetup),
    Stepped(Vec<Timing>),
    Rail(RailAnswer),
    /// Its type follows from the order.
    Answered(serde_json::Value),
    Failed(ProbeError),
    /// The driver lists another process on this GPU.
    ForeignProcess {
        gpu: String,
    },
}

/// The error that a [`Message::ForeignProcess`] stands for.
pub(super) fn job_arrived(gpu: &str) -> ProbeError {
    Reason::JobArrived.because(format_args!("GPU {gpu}: a process is using it"))
}

pub(super) fn unexpected_answer() -> ProbeError {
    Reason::WorkerBroken.because("the worker's answer does not fit its task")
}
