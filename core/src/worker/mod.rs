//! Child processes: whatever touches a vendor library runs in one, under a deadline kept here.

mod batch;
mod child;
mod exit;
mod interrupt;
mod kill_grace;
mod log_relay;
mod output;
mod protocol;
mod session;
mod spawner;
mod stuck;
mod supervisor;
mod tasks;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use interrupt::Interrupt;
pub(crate) use log_relay::LogSink;
pub(crate) use protocol::{Batch, Measurement};
pub(crate) use session::Session;
pub(crate) use turn::{TurnTask, TurnWorker};

use crate::model::{Allocation, PlannedTarget, ProbeError};
use crate::sys::process::{self, Role};

/// Call this first in `main`, before arguments are parsed or threads started.
///
/// In a process that linkpulse started as a worker, it does the work and never returns. Otherwise
/// it does nothing, and returns the proof that this program can serve as its own worker.
pub fn init() -> Workers {
    match Role::of_this_process() {
        Some(role) => child::serve(role),
        None => Workers::from_program(process::THIS_PROGRAM),
    }
}

/// Knows which GPUs are given out, before any process uses them.
pub trait Scheduler: std::fmt::Debug + Send + Sync {
    /// It is asked several times a second while a probe runs, and should answer within one.
    ///
    /// # Errors
    /// Why it cannot tell. No GPU is probed meanwhile. A panic counts as an error.
    fn allocations(&self) -> Result<Vec<Allocation>, Box<dyn std::error::Error + Send + Sync>>;
}

/// The program that probes run in, and whom they defer to. [`init`] gives the usual one.
#[derive(Clone, Debug)]
pub struct Workers {
    program: PathBuf,
    kill_grace: kill_grace::KillGrace,
    pub(crate) scheduler: Option<Arc<dyn Scheduler>>,
    /// Who wants NCCL's log of a benchmark.
    pub(crate) log_sink: Option<LogSink>,
}

impl Workers {
    /// Probes run in another program, such as `linkpulse`, for a host that cannot call [`init`].
    ///
    /// It must be built with the same version of this crate, or every probe fails and says so.
    pub fn from_program(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            kill_grace: kill_grace::KillGrace::default(),
            scheduler: None,
            log_sink: None,
        }
    }

    /// No probe runs on a GPU that `scheduler` has given out.
    #[must_use]
    pub fn deferring_to(self, scheduler: impl Scheduler + 'static) -> Self {
        Self {
            scheduler: Some(Arc::new(scheduler)),
            ..self
        }
    }

    /// Fails while an earlier worker that could not be killed has one of the target's devices.
    pub(crate) fn check_none_stuck(planned: &PlannedTarget) -> Result<(), ProbeError> {
        stuck::check(&stuck::Activity::of(planned))
    }

    /// Reaps the stuck workers that have ended after all, which frees their devices.
    pub(crate) fn reap_stuck() {
        stuck::reap();
    }
}
