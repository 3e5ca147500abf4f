//! What the exporter knows of Slurm.

mod controller;
mod drain;

use linkpulse_core::Pause;

pub use self::controller::Controller;
pub use self::drain::{Drain, drain};

/// The job that this process runs for.
pub struct Job {
    id: String,
    /// Its GPUs on this node. Slurm gives them only to a prolog and an epilog.
    pub gpus: Vec<String>,
}

impl Job {
    pub fn from_environment() -> Option<Self> {
        let gpus = variable("SLURM_JOB_GPUS").unwrap_or_default();
        Some(Self {
            id: variable("SLURM_JOB_ID")?,
            gpus: gpus.split_terminator(',').map(str::to_owned).collect(),
        })
    }

    /// It has no expiry, since a job's time limit can be raised.
    pub fn pause(&self) -> Pause {
        let mut pause = Pause::of_job(&self.id);
        pause.gpus.clone_from(&self.gpus);
        pause
    }

    pub fn pause_name(&self) -> String {
        self.pause().name
    }
}

/// This node's name in `slurm.conf`, which need not be its host name.
pub fn node_name() -> String {
    variable("SLURMD_NODENAME").unwrap_or_else(|| {
        let host = crate::host::name();
        host.split('.').next().unwrap_or_default().to_owned()
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
