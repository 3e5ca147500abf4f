//! Everything remembered about one target of one probe.

mod failure;
mod hang;
#[cfg(test)]
mod tests;
mod wrong_data;

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::failure::ERRATIC_FAILURES;
pub(super) use self::failure::FAILURES_TO_CONFIRM;
pub(crate) use self::failure::Failure;
use self::hang::UsualTime;
pub(crate) use self::wrong_data::WrongData;
use super::siblings::Siblings;
use crate::baseline::{Attribution, Floors, Judging, RecordedSample, Track};
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{
    FeedTerms, Measure, Outcome, Probe, ProbeError, Reason, Review, Target, TargetReport,
    TargetStatus, Timestamp, Verdict,
};
use crate::probes::spec::ProbeSpec;

/// Baselines kept for each measure, so that going back to an earlier size or part finds its own.
const SETUPS_KEPT: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetRecord {
    /// Whether the probe's last plan had this target.
    pub planned: bool,
    /// The same for the last plan that could see the node.
    pub present: bool,
    /// Why its last run ended as it did, with the detail and the culprit of that.
    pub reason: Reason,
    pub reason_since: Option<Timestamp>,
    pub detail: String,
    pub culprit: Option<String>,
    /// Measured only to find the part behind a slowdown.
    pub follow_up: bool,
    /// Since when there has been something to measure here.
    pub known_since: Option<Timestamp>,
    pub measured_at: Option<Timestamp>,
    #[serde(default)]
    pub usual_time: UsualTime,
    pub failure: Option<Failure>,
    pub wrong_data: Option<WrongData>,
    /// The wrong data that was seen here before and has been cleared: the last error of each culprit.
    #[serde(default)]
    pub cleared_wrong_data: Vec<ProbeError>,
    /// Whether a liveness write has ever worked here. On a busy port that is all the proof there is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_liveness_write: bool,
    /// Most recently measured first. The first of each measure is the current one, and is exported.
    pub tracks: Vec<Track>,
    /// Set for the target of a fed source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fed: Option<LastFeed>,
    /// The digests of the latest logs that were imported for it, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub imported_logs: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastFeed {
    pub terms: FeedTerms,
    pub at: Timestamp,
}

impl Default for TargetRecord {
    fn default() -> Self {
        Self {
            planned: false,
            present: false,
            reason: Reason::NotYetRun,
            reason_since: None,
            detail: String::new(),
            culprit: None,
            follow_up: false,
            known_since: None,
            measured_at: None,
            failure: None,
            wrong_data: None,
            cleared_wrong_data: Vec::new(),
            had_liveness_write: false,
            usual_time: UsualTime::default(),
            tracks: Vec::new(),
            fed: None,
            imported_logs: Vec::new(),
        }
    }
}

/// Taking in results.
impl TargetRecord {
    pub fn record(
        &mut self,
        spec: &ProbeSpec,
        result: &TargetReport,
        siblings: &Siblings,
        at: Timestamp,
        rules: &BaselineSettings,
    ) {
        if let Some(terms) = result.feed_terms {
            self.fed = Some(LastFeed { terms, at });
        }
        let rules = &*self.rules(rules);
        let hang = self
            .usual_time
            .hang_in(result, rules)
            .map(|error| TargetReport {
                follow_up: result.follow_up,
                ..TargetReport::unmeasured(&result.typed_target, error)
            });
        let result = hang.as_ref().unwrap_or(result);
        self.note_reason(spec, result, at);
        match result.reason.outcome() {
            Outcome::Ok => self.record_success(spec, result, siblings, at, rules),
            // Our own trouble is no evidence about the node, either way.
            Outcome::Failed if self.has_own_trouble() => {}
            Outcome::Failed => self.record_failure(spec, result.error(), at, rules),
            Outcome::Unsupported => self.failure = None,
            Outcome::Skipped if has_made_a_liveness_write(result) => {
                self.had_liveness_write = true;
                self.count_good_run(at, rules);
            }
            // A job that takes the node neither mends nor worsens anything.
            Outcome::Skipped => {}
        }
    }

    fn note_reason(&mut self, spec: &ProbeSpec, result: &TargetReport, at: Timestamp) {
        if self.reason != result.reason {
            self.reason_since = Some(at);
        }
        self.reason = result.reason;
        self.detail.clone_from(&result.detail);
        self.culprit.clone_from(&result.culprit);
        self.follow_up = result.follow_up;
        if spec.measures.is_empty() || result.reason.outcome() == Outcome::Unsupported {
            self.known_since = None;
        } else {
            self.known_since.get_or_insert(at);
        }
    }

    fn record_success(
        &mut self,
        spec: &ProbeSpec,
        result: &TargetReport,
        siblings: &Siblings,
        at: Timestamp,
        rules: &BaselineSettings,
    ) {
        // A probe without measures would only cause a write to the disk at each run.
        if !spec.measures.is_empty() {
            self.measured_at = Some(at);
            self.usual_time.note_good_run(result.ran_for);
        }
        self.count_good_run(at, rules);
        self.count_clean_run(at, rules);
        for sample in &result.samples {
            let recorded = RecordedSample {
                value: sample.value,
                at,
                setup: sample.setup.clone(),
                sibling_class: sample.sibling_class.clone(),
                floors: Floors::of(spec.floor, sample, siblings.values_like(sample)),
                conditions: result.conditions.clone(),
            };
            let mut track = self.take_track(sample.measure, &recorded);
            if spec.can_degrade && !self.follow_up {
                let judging = judging(spec, result, &track, &recorded, siblings, rules);
                track.judge(&recorded, judging, rules);
            }
            if !self.follow_up {
                track.learn(&recorded, rules);
            }
            track.remember(recorded);
            self.make_current(track);
        }
    }

    /// Takes out the track that the sample belongs to, or makes one.
    fn take_track(&mut self, measure: Measure, sample: &RecordedSample) -> Track {
        match self
            .tracks
            .iter()
            .position(|track| track.takes(measure, &sample.setup))
        {
            Some(index) => self.tracks.remove(index),
            None => Track::new(measure),
        }
    }

    fn make_current(&mut self, track: Track) {
        let measure = track.measure;
        // A track is large, and most targets have only one or two.
        self.tracks.reserve_exact(1);
        self.tracks.insert(0, track);
        let mut of_measure = self
            .tracks
            .iter()
            .enumerate()
            .filter(|(_, track)| track.measure == measure);
        if let Some((oldest, _)) = of_measure.nth(SETUPS_KEPT) {
            self.tracks.remove(oldest);
        }
    }

    fn record_failure(
        &mut self,
        spec: &ProbeSpec,
        error: ProbeError,
        at: Timestamp,
        rules: &BaselineSettings,
    ) {
        if error.reason == Reason::WrongData {
            self.record_wrong_data(spec, error.clone(), at);
        }
        let is_erratic = spec.active().is_some() && ERRATIC_FAILURES.contains(&error.reason);
        let failure = self
            .failure
            .get_or_insert_with(|| Failure::new(error.clone(), at));
        failure.count_failed_run(error, at, rules);
        if is_erratic {
            failure.count_recurrence(at, rules);
        }
    }

    fn record_wrong_data(&mut self, spec: &ProbeSpec, error: ProbeError, at: Timestamp) {
        let mut latest = WrongData::new(error, at);
        latest.has_come_back = !self.cleared_wrong_data.is_empty();
        if let Some(earlier) = &self.wrong_data {
            latest.since = earlier.since;
            latest.keep_culprits_of(earlier);
            latest.has_come_back |= earlier.has_come_back || earlier.has_had_clean_run();
        }
        // Each run of a fed source may be on other hardware.
        latest.has_come_back &= !spec.is_fed();
        self.wrong_data = Some(latest);
    }

    fn count_good_run(&mut self, at: Timestamp, rules: &BaselineSettings) {
        self.failure = self
            .failure
            .take()
            .and_then(|failure| failure.after_good_run(at, rules));
    }

    /// For a run that has verified its data.
    pub(super) fn count_clean_run(&mut self, at: Timestamp, rules: &BaselineSettings) {
        let Some(wrong_data) = &mut self.wrong_data else {
            return;
        };
        wrong_data.count_clean_run(at, rules);
        if wrong_data.is_over(rules) {
            self.clear_wrong_data();
        }
    }

    /// If it is seen again, it has come back.
    pub(super) fn clear_wrong_data(&mut self) {
        let Some(wrong_data) = self.wrong_data.take() else {
            return;
        };
        for error in wrong_data.errors() {
            self.cleared_wrong_data
                .retain(|old| old.culprit != error.culprit);
            self.cleared_wrong_data.push(error.clone());
        }
    }

    /// For a new part on the target's way: only what was found on other parts stays.
    pub(super) fn forget_wrong_data_of(&mut self, part: &str) {
        let is_of_another = |error: &ProbeError| {
            error
                .culprit
                .as_ref()
                .is_some_and(|culprit| culprit != part)
        };
        self.cleared_wrong_data.retain(is_of_another);
        self.wrong_data = self
            .wrong_data
            .take()
            .and_then(|wrong_data| wrong_data.with_only(is_of_another));
    }

    /// For a target that is no longer measured: wrong data on it would be the first.
    pub(super) fn forget_wrong_data(&mut self) {
        self.wrong_data = None;
        self.cleared_wrong_data.clear();
    }

    pub(super) fn take_review(
        &mut self,
        measure: Measure,
        review: Review,
        rules: &BaselineSettings,
    ) {
        let rules = self.rules(rules);
        if let Some(current) = self
            .tracks
            .iter_mut()
            .find(|track| track.measure == measure)
        {
            current.take_review(review, &rules);
        }
    }

    pub(super) fn clear_verdict(&mut self) {
        for track in &mut self.tracks {
            track.clear_verdict();
        }
    }

    pub(super) fn clear_failure_of(&mut self, reasons: &[Reason]) {
        if self.has_failure_of(reasons) {
            self.failure = None;
        }
    }
}

/// What the record says.
impl TargetRecord {
    /// The rules as they apply to this target.
    pub fn rules<'a>(&self, general: &'a BaselineSettings) -> Cow<'a, BaselineSettings> {
        let Some(LastFeed { terms, .. }) = self.fed else {
            return Cow::Borrowed(general);
        };
        let larger =
            |set: Option<f64>, least: Option<f64>| set.into_iter().chain(least).reduce(f64::max);
        Cow::Owned(BaselineSettings {
            samples: terms.samples_for_a_verdict,
            confirmations: terms.samples_for_a_verdict,
            confirm_interval: Duration::ZERO,
            bandwidth_margin: larger(general.bandwidth_margin, terms.least_margin),
            latency_margin: larger(
                general.latency_margin,
                terms.least_margin.map(|margin| 2.0 * margin),
            ),
            ..general.clone()
        })
    }

    /// The current track of each of the probe's measures that has one, the main measure first.
    pub fn current_tracks(&self, probe: Probe) -> impl Iterator<Item = &Track> {
        let current =
            |measure: &Measure| self.tracks.iter().find(|track| track.measure == *measure);
        probe.measures().iter().filter_map(current)
    }

    /// The tracks that the last successful run fed.
    pub(super) fn sampled_tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks
            .iter()
            .filter(|track| track.last.as_ref().map(|last| last.at) == self.measured_at)
    }

    /// Whether any transfer has ever completed here.
    pub fn has_worked(&self) -> bool {
        self.measured_at.is_some() || self.had_liveness_write || self.has_samples()
    }

    pub fn has_samples(&self) -> bool {
        self.tracks.iter().any(|track| track.last.is_some())
    }

    /// Whether its last run measured it, and within the margin of a baseline.
    pub fn is_proven_healthy(&self) -> bool {
        let is_healthy =
            |track: &Track| track.verdict() == Verdict::Healthy && track.is_beyond_suspicion();
        self.reason == Reason::Measured && self.sampled_tracks().all(is_healthy)
    }

    /// Whether it has a confirmed drop, of its own or with the host.
    pub fn is_slow(&self) -> bool {
        self.sampled_tracks()
            .any(|track| track.slow_since().is_some())
    }

    /// Whether it has a confirmed drop that the host does not explain.
    pub fn is_degraded(&self) -> bool {
        self.sampled_tracks().any(Track::is_degraded)
    }

    /// Whether linkpulse's own trouble kept its last run from measuring. A log's reason is not ours.
    pub fn has_own_trouble(&self) -> bool {
        self.reason.is_own_trouble() && self.fed.is_none()
    }

    /// Whether its results are of several nodes, and so no verdict on this one.
    pub fn involves_other_nodes(&self) -> bool {
        self.fed.is_some_and(|fed| fed.terms.involves_other_nodes())
    }

    /// Whether its last sample, confirmed or not, was too low.
    pub fn looks_low(&self, rules: &BaselineSettings) -> bool {
        let rules = self.rules(rules);
        self.sampled_tracks().any(|track| track.looks_low(&rules))
    }

    pub fn confirmed_failure(&self) -> Option<&Failure> {
        self.failure
            .as_ref()
            .filter(|failure| failure.is_confirmed())
    }

    /// Whether its last try failed, or it keeps failing.
    pub fn is_failing(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.count > 0 || failure.is_confirmed())
    }

    /// Whether its last failure had one of these reasons, confirmed or not.
    pub(super) fn has_failure_of(&self, reasons: &[Reason]) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| reasons.contains(&failure.latest.reason))
    }

    /// A target that is no longer planned keeps its baselines, and whatever is held against it.
    pub(super) fn is_worth_keeping(&self) -> bool {
        let has_baselines = !self.tracks.is_empty() && !self.follow_up;
        let has_a_past = self.wrong_data.is_some()
            || !self.cleared_wrong_data.is_empty()
            || self.failure.is_some();
        self.planned || has_baselines || has_a_past || self.had_liveness_write
    }

    /// The record as a snapshot shows it.
    pub fn status(&self, target: &Target) -> TargetStatus {
        TargetStatus {
            target: target.to_string(),
            outcome: self.reason.outcome(),
            reason: self.reason,
            detail: self.detail.clone(),
            wrong_data: self.wrong_data.is_some(),
            failing: self.confirmed_failure().is_some(),
            unmeasured_since: self
                .known_since
                .map(|known| self.measured_at.unwrap_or(known)),
            later_codes: Default::default(),
        }
    }
}

fn judging(
    spec: &ProbeSpec,
    result: &TargetReport,
    track: &Track,
    sample: &RecordedSample,
    siblings: &Siblings,
    rules: &BaselineSettings,
) -> Judging {
    // A log says nothing of the host, and its runs come too seldom to show how often they are low.
    if spec.is_fed() {
        return Judging {
            attribution: Attribution::Independent,
            counts_deep_lows: false,
        };
    }
    let attribution = siblings.attribute(spec, &result.typed_target, track, sample, rules);
    // A job's bursts hit one copy and miss the next.
    let may_be_a_burst =
        attribution != Attribution::Independent && sample.conditions.is_host_busy();
    Judging {
        attribution,
        counts_deep_lows: !may_be_a_burst,
    }
}

/// On a busy port, one tiny write shows that the adapter works. None is made from a GPU's memory.
fn has_made_a_liveness_write(result: &TargetReport) -> bool {
    result.reason == Reason::PortBusy && !matches!(result.typed_target, Target::GpuToPort { .. })
}
