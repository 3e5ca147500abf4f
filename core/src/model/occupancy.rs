//! The signs of a job that come before the driver lists it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Timestamp, text};

const JOB_PREFIX: &str = "job-";

/// A named request to keep probes off some GPUs, or off the whole node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pause {
    /// Whose it is. A second pause of the same name replaces the first.
    pub name: String,
    /// Indexes, UUIDs or PCI addresses. An empty list pauses the whole node, and so does a name
    /// that no GPU answers to.
    pub gpus: Vec<String>,
    /// The driver is not even read, so that it can be unloaded or a GPU reset.
    pub maintenance: bool,
    /// When it ends by itself, if it does.
    pub until: Option<Timestamp>,
}

impl Pause {
    /// A pause of the whole node's active probes.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            gpus: Vec::new(),
            maintenance: false,
            until: None,
        }
    }

    /// The id in a name of the form `job-ID`. Such a pause is a scheduler's job's, and ends with a
    /// reboot as that job does.
    pub fn job_id(&self) -> Option<&str> {
        self.name.strip_prefix(JOB_PREFIX)
    }

    /// A pause of the whole node for a scheduler's job.
    pub fn of_job(id: &str) -> Self {
        Self::new(format!("{JOB_PREFIX}{id}"))
    }

    /// What it holds, in words.
    #[doc(hidden)]
    pub fn scope(&self) -> String {
        if self.maintenance {
            "the node, for maintenance".to_owned()
        } else if self.gpus.is_empty() {
            "the node".to_owned()
        } else {
            format!("GPU {}", self.gpus.join(", "))
        }
    }

    /// The same, ending by itself this long from now.
    #[must_use]
    pub fn lasting(self, duration: Duration) -> Self {
        let until = Timestamp(Timestamp::now().0 + duration.as_secs_f64());
        Self {
            until: Some(until),
            ..self
        }
    }
}

/// A GPU that a [`Scheduler`](crate::Scheduler) has given out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation {
    pub(crate) owner: String,
    pub(crate) gpu: String,
}

impl Allocation {
    /// `gpu` is an index, a UUID or a PCI address. A name that no GPU answers to holds them all.
    pub fn new(owner: &str, gpu: &str) -> Self {
        Self {
            owner: text::one_line(owner),
            gpu: text::one_line(gpu),
        }
    }
}

/// A process that has started CUDA on some GPUs, and may be about to fill them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Newcomer {
    pub pid: u32,
    pub name: String,
    /// The `N` of each `/dev/nvidiaN`.
    pub minors: BTreeSet<u32>,
}

/// Everything that holds a GPU or the node, beyond the processes that the driver lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Occupancy {
    pub pauses: Vec<Pause>,
    pub allocations: Vec<Allocation>,
    /// Why the allocations are not known.
    pub scheduler_error: Option<String>,
    pub newcomers: Vec<Newcomer>,
    /// Those who have asked for their own GPUs to be probed.
    pub owners: BTreeSet<String>,
}
