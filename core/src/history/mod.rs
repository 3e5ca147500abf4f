//! What has happened on the node, and what it has measured hour by hour.
//!
//! [`Control::history`](crate::Control::history) reads it.

// Pure, like the state: `events` and `hours` make entries of snapshots, and `store` writes those.
mod events;
mod hours;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use self::events::{EventRecorder, of_edit};
pub(crate) use self::hours::{HOUR, HourRecorder};
use crate::model::{Cause, Level, Measure, Probe, Timestamp, codes};

/// A part of the node's past.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct History {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Oldest first.
    pub readings: Vec<HourlyReading>,
    /// Lines that were cut short or damaged, or that are in a later release's format.
    pub unreadable_lines: usize,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When.
    pub at: Timestamp,
    /// What.
    pub kind: EventKind,
    /// The device, job or pause that it is about, or the new status. It may be empty.
    pub subject: String,
    /// The rest, for people.
    pub detail: String,
    /// The finding that has opened or cleared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<PastFinding>,
    /// The jobs that were running when a finding was first seen, or a kernel event logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<String>,
    /// What tells it from other events of its kind, so that a restart does not record it again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) key: String,
}

/// What is kept of a finding beside its device and evidence, which are the event's subject and detail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastFinding {
    /// What was wrong.
    pub cause: Cause,
    /// How much it mattered.
    pub level: Level,
    /// The probe that showed it.
    pub probe: Probe,
    /// When it was first seen, which may be before it was confirmed.
    pub first_seen: Timestamp,
    /// The serial number of the part that was there then.
    pub serial: Option<String>,
}

codes! {
    /// What an [`Event`] tells of.
    #[non_exhaustive]
    pub enum EventKind {
        /// A monitor has started.
        Started,
        /// It has stopped in good order.
        Stopped,
        /// The node has another status.
        Status,
        /// A finding is new, or has another level.
        FindingOpened,
        /// A finding is gone.
        FindingCleared,
        /// A part, a version or a setting has changed.
        Change,
        /// The kernel has logged an error of a device or a link.
        KernelEvent,
        /// An operator has changed baselines, or accepted the topology.
        Edit,
        /// A watched job has begun to report.
        JobStarted,
        /// Its last process has ended.
        JobEnded,
        /// A pause has begun, such as that of a Slurm job.
        Paused,
        /// It has ended.
        Resumed,
        /// The day's room for such entries is used up, and later ones are not kept.
        Full,
        _ => Unknown,
    }
}

/// The samples of one series in one hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HourlyReading {
    /// When the hour began.
    pub hour: Timestamp,
    /// Which probe.
    pub probe: Probe,
    /// Where it measured.
    pub target: String,
    /// What it measured. The values are in that measure's base unit.
    pub measure: Measure,
    /// How many samples there were.
    pub samples: u32,
    /// The lowest.
    pub min: f32,
    /// Their mean.
    pub mean: f32,
    /// The highest.
    pub max: f32,
    /// The baseline after the last of them.
    pub baseline: Option<f32>,
}

impl Event {
    pub(crate) fn new(
        at: Timestamp,
        kind: EventKind,
        subject: &str,
        detail: impl ToString,
    ) -> Self {
        Self {
            at,
            kind,
            subject: subject.to_owned(),
            detail: detail.to_string(),
            finding: None,
            workloads: Vec::new(),
            key: String::new(),
        }
    }

    /// Whether it is about a job or a pause, and not about the node.
    pub fn is_of_job(&self) -> bool {
        use EventKind::{JobEnded, JobStarted, Paused, Resumed};
        let has_finding_of_job = self
            .finding
            .as_ref()
            .is_some_and(|finding| finding.probe == Probe::Jobs);
        has_finding_of_job || matches!(self.kind, JobStarted | JobEnded | Paused | Resumed)
    }
}
