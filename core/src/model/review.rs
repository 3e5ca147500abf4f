//! What the diagnosis has made of one measure of one target. The state keeps it for the next sample.

use serde::{Deserialize, Serialize};

use super::Timestamp;
use super::{Cause, Suspect};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Review {
    /// A fault is open on the transfer's way, so its samples are not learned.
    pub has_fault_on_path: bool,
    /// Something other than the host explains its low samples, whatever its siblings do.
    pub rules_out_host: bool,
    /// What its slowdown was put down to. By the time that it recovers, the evidence has gone.
    pub blames: Vec<Blame>,
    /// The time of the last sample, if something that was seen to be wrong has explained it.
    pub explained_sample_at: Option<Timestamp>,
}

impl Review {
    pub fn blames_software(&self) -> bool {
        let mut causes = self.blames.iter().map(|blame| blame.cause);
        causes.any(|cause| matches!(cause, Cause::SoftwareRegression | Cause::NcclSettingChanged))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blame {
    pub cause: Cause,
    pub suspect: Suspect,
}
