//! Why a target should be measured again, which decides how soon.

use super::record::{FAILURES_TO_CONFIRM, TargetRecord};
use crate::baseline::Track;
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{Outcome, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Routine,
    /// It has no baseline yet.
    Learning,
    /// A verdict hangs on the next samples.
    Confirming,
    /// It was not measured, for a reason that may pass at any moment, such as a job.
    Retry,
    /// It has failed this many times since its failure was certain.
    Backoff(u32),
}

/// Reasons for skipping that last, or that only touching the device again could show to be over.
const LASTING_SKIPS: &[Reason] = &[
    Reason::MigEnabled,
    Reason::ExclusiveMode,
    Reason::ConfidentialComputing,
    Reason::VirtualGpu,
    Reason::NcclFileMissing,
    Reason::LibraryMissing,
    Reason::MemlockTooLow,
    Reason::NoDeviceAccess,
    Reason::NoGid,
    Reason::PortBusy,
];

/// Failures that the survey alone shows, so that looking for their repair costs no device time.
const FAILURES_IN_THE_SURVEY: [Reason; 3] =
    [Reason::GpuLost, Reason::PortDown, Reason::AdapterMissing];

impl TargetRecord {
    pub fn need(&self, rules: &BaselineSettings) -> Need {
        match self.reason.outcome() {
            Outcome::Ok => self.need_after_success(&self.rules(rules)),
            Outcome::Failed if self.has_own_trouble() => Need::Routine,
            Outcome::Failed => self.need_after_failure(),
            Outcome::Skipped if LASTING_SKIPS.contains(&self.reason) => Need::Routine,
            Outcome::Skipped => Need::Retry,
            Outcome::Unsupported => Need::Routine,
        }
    }

    /// Whether nothing about it is being learned, in doubt or wrong, so that its runs may be further apart.
    pub fn is_steady(&self, rules: &BaselineSettings) -> bool {
        let is_settled = matches!(self.need(rules), Need::Routine | Need::Retry);
        let own_rules = self.rules(rules);
        let was_just_low = self
            .sampled_tracks()
            .any(|track| track.was_just_low(&own_rules));
        is_settled && !was_just_low && !self.is_degraded() && self.wrong_data.is_none()
    }

    /// Whether its next sample should be taken beside its siblings'.
    pub fn wants_comparison(&self, rules: &BaselineSettings) -> bool {
        let is_confirming = self
            .sampled_tracks()
            .any(|track| track.is_confirming(rules));
        self.reason == Reason::Measured && (is_confirming || self.is_slow())
    }

    fn need_after_success(&self, rules: &BaselineSettings) -> Need {
        let has_failed_lately = self
            .failure
            .as_ref()
            .is_some_and(|failure| failure.is_in_doubt(rules));
        if has_failed_lately
            || self
                .sampled_tracks()
                .any(|track| track.is_confirming(rules))
        {
            return Need::Confirming;
        }
        // A follow-up never gets a baseline.
        if !self.follow_up && self.sampled_tracks().any(Track::is_learning) {
            return Need::Learning;
        }
        Need::Routine
    }

    fn need_after_failure(&self) -> Need {
        let failures = self.failure.as_ref().map_or(0, |failure| failure.count);
        // Wrong data is certain the first time.
        if self.confirmed_failure().is_none() && self.reason != Reason::WrongData {
            return Need::Confirming;
        }
        if FAILURES_IN_THE_SURVEY.contains(&self.reason) {
            return Need::Retry;
        }
        Need::Backoff(failures.saturating_sub(FAILURES_TO_CONFIRM))
    }
}
