//! One measure of one target under one setup: its baseline and its last sample, judged against its
//! history, its hardware and its siblings.

use serde::{Deserialize, Serialize};

use super::attribution::Attribution;
use super::debounce::{Debounce, Grade};
use super::floor::Floors;
use super::series::{Baseline, BaselineState};
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{
    Conditions, Measure, Reading, Review, Setup, SiblingClass, Target, Timestamp, Verdict,
};

const HISTORY_SAMPLES: usize = 48;
/// This many samples make a baseline, if an upgrade would spoil the rest.
const SAMPLES_BEFORE_AN_UPGRADE: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Track {
    pub measure: Measure,
    /// `None` for a baseline that was given before any sample; the first sample adopts it.
    pub last: Option<RecordedSample>,
    /// The only size that may adopt such a baseline, if a reference gave it.
    pub given_for_size: Option<u64>,
    /// Its baseline, and whether the device has fallen below that.
    pub series: BaselineState,
    /// The Unix time and the value of the latest samples, oldest first. Rounded, since they are only shown.
    history: Vec<(u32, f32)>,
    pub below_floor: Debounce,
    /// Set while a measure that depends on the host is confirmed to be low, whichever is to blame.
    #[serde(default)]
    pub slowed: Debounce,
    #[serde(default)]
    pub review: Review,
    /// The circumstances of the last sample that was clearly good, to see what has changed since.
    pub healthy_conditions: Option<Conditions>,
    /// The samples in a row that were within the margin, but not clearly so.
    #[serde(default)]
    marginal_samples: u32,
}

/// A sample as it is remembered: with its time, its floors and its circumstances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordedSample {
    pub value: f64,
    pub at: Timestamp,
    pub setup: Setup,
    pub sibling_class: Option<SiblingClass>,
    pub floors: Floors,
    pub conditions: Conditions,
}

/// How a sample is to count.
#[derive(Clone, Copy)]
pub(crate) struct Judging {
    pub attribution: Attribution,
    /// Whether it counts even with normal samples around it, if it is very low.
    pub counts_deep_lows: bool,
}

/// Taking in samples.
impl Track {
    pub fn new(measure: Measure) -> Self {
        Self {
            measure,
            last: None,
            given_for_size: None,
            series: BaselineState::default(),
            history: Vec::new(),
            below_floor: Debounce::default(),
            slowed: Debounce::default(),
            review: Review::default(),
            healthy_conditions: None,
            marginal_samples: 0,
        }
    }

    /// Whether a sample of this measure and setup belongs to this track.
    pub fn takes(&self, measure: Measure, setup: &Setup) -> bool {
        if measure != self.measure {
            return false;
        }
        match &self.last {
            Some(last) => last.setup == *setup,
            None => self
                .given_for_size
                .is_none_or(|size| size == setup.size_bytes),
        }
    }

    /// Lets a sample count towards a verdict.
    pub fn judge(&mut self, sample: &RecordedSample, judging: Judging, rules: &BaselineSettings) {
        let mut by_baseline = self.grade_by_baseline(sample, rules);
        if !judging.counts_deep_lows {
            by_baseline = by_baseline.min(Grade::Low);
        }
        let by_floors = self.grade_by_floors(sample);
        let worst = by_baseline.max(by_floors);
        let was_degraded = self.is_degraded();

        let mut attribution = judging.attribution;
        if self.review.rules_out_host {
            attribution = Attribution::Device;
        }
        for (verdict, grade) in [
            (&mut self.series.degraded, by_baseline),
            (&mut self.below_floor, by_floors),
        ] {
            let grade = attribution.against_device(grade, verdict.is_set());
            verdict.observe(grade, sample.at, rules);
        }

        let has_recovered = was_degraded && !self.is_degraded() && worst == Grade::Normal;
        if has_recovered || judging.attribution == Attribution::Independent {
            self.slowed.clear();
        } else {
            self.slowed.observe(worst, sample.at, rules);
        }
    }

    /// Learns from a sample unless it misses a floor, and keeps its conditions if it is good.
    pub fn learn(&mut self, sample: &RecordedSample, rules: &BaselineSettings) {
        if self.review.has_fault_on_path {
            return;
        }
        if self.has_fallen_with_an_upgrade(sample, rules) {
            self.series.finish_learning(sample.at);
            return;
        }
        if !sample.floors.is_missed_by(sample.value) {
            self.series
                .learn(sample.value, self.measure, sample.at, rules);
        }
        self.note_conditions(sample, rules);
    }

    /// A change is cleared of blame by one clearly good sample, or by as many normal ones as make a verdict.
    fn note_conditions(&mut self, sample: &RecordedSample, rules: &BaselineSettings) {
        let Some(expected) = self
            .baseline()
            .cloned()
            .or_else(|| self.series.provisional())
        else {
            return;
        };
        if expected.is_low(sample.value, self.measure, rules) {
            self.marginal_samples = 0;
            return;
        }
        self.marginal_samples = self.marginal_samples.saturating_add(1);
        if expected.is_clearly_met(sample.value, self.measure, rules)
            || self.marginal_samples >= rules.confirmations
        {
            self.healthy_conditions = Some(sample.conditions.clone());
            self.marginal_samples = 0;
        }
    }

    /// Whether the software has changed during learning, and the sample is low beside the earlier ones.
    fn has_fallen_with_an_upgrade(
        &self,
        sample: &RecordedSample,
        rules: &BaselineSettings,
    ) -> bool {
        let (Some(provisional), Some(before)) =
            (self.series.provisional(), &self.healthy_conditions)
        else {
            return false;
        };
        self.series.samples_learned() >= SAMPLES_BEFORE_AN_UPGRADE
            && !sample.conditions.has_software_of(before)
            && provisional.is_low(sample.value, self.measure, rules)
    }

    /// Takes in what the diagnosis has made of the track as it is now.
    pub fn take_review(&mut self, review: Review, rules: &BaselineSettings) {
        if review.has_fault_on_path {
            self.series.restart_learning();
        }
        if review.rules_out_host && self.slowed.is_set() && !self.is_degraded() {
            self.hold_slowdown_against_device(rules);
        }
        self.review = review;
    }

    fn hold_slowdown_against_device(&mut self, rules: &BaselineSettings) {
        let Some(last) = &self.last else { return };
        if self.grade_by_baseline(last, rules) == Grade::Normal {
            self.below_floor = self.slowed;
        } else {
            self.series.degraded = self.slowed;
        }
    }

    /// Keeps a sample as the last one, and in the history.
    pub fn remember(&mut self, sample: RecordedSample) {
        let value = (sample.value as f32).min(f32::MAX);
        self.history.push((sample.at.unix_seconds() as u32, value));
        let excess = self.history.len().saturating_sub(HISTORY_SAMPLES);
        self.history.drain(..excess);
        self.last = Some(sample);
    }

    /// Sets the baseline by an operator's word, which also overrules the floors.
    pub fn pin(&mut self, value: f64, at: Timestamp, rules: &BaselineSettings) {
        let last_value = self.last.as_ref().map(|last| last.value);
        self.below_floor.clear();
        self.slowed.clear();
        self.series.pin(value, last_value, self.measure, at, rules);
    }

    pub fn clear_verdict(&mut self) {
        self.series.degraded.clear();
        self.below_floor.clear();
        self.slowed.clear();
        self.review = Review::default();
    }
}

/// What the track says.
impl Track {
    pub fn baseline(&self) -> Option<&Baseline> {
        self.series.baseline.as_ref()
    }

    pub fn is_pinned(&self) -> bool {
        self.baseline().is_some_and(|baseline| baseline.pinned)
    }

    /// The share by which a reading may be worse than the baseline, once there is one.
    pub fn margin(&self, rules: &BaselineSettings) -> Option<f64> {
        Some(self.baseline()?.margin(self.measure, rules))
    }

    /// The message size, once a sample or a reference has given it.
    pub fn size_bytes(&self) -> Option<u64> {
        match &self.last {
            Some(last) => Some(last.setup.size_bytes),
            None => self.given_for_size,
        }
    }

    pub fn verdict(&self) -> Verdict {
        if self.below_floor.is_set() {
            Verdict::Degraded
        } else {
            self.series.verdict()
        }
    }

    /// Whether it is confirmed to be low, and the host does not explain that.
    pub fn is_degraded(&self) -> bool {
        self.verdict() == Verdict::Degraded
    }

    pub fn degraded_since(&self) -> Option<Timestamp> {
        self.series
            .degraded
            .set_since
            .or(self.below_floor.set_since)
    }

    /// Since when it is confirmed to be low, whether the device or the host is to blame.
    pub fn slow_since(&self) -> Option<Timestamp> {
        self.degraded_since().or(self.slowed.set_since)
    }

    /// Whether the device is at fault, or its latest samples count against it.
    pub fn is_device_suspected(&self) -> bool {
        self.is_degraded() || self.series.degraded.count() > 0 || self.below_floor.count() > 0
    }

    /// Whether no low sample counts towards any verdict.
    pub fn is_beyond_suspicion(&self) -> bool {
        self.debounces()
            .iter()
            .all(|verdict| !verdict.is_set() && verdict.count() == 0)
    }

    /// Whether the latest samples put a verdict in doubt, and more are needed to settle it.
    pub fn is_confirming(&self, rules: &BaselineSettings) -> bool {
        self.debounces()
            .iter()
            .any(|verdict| verdict.is_in_doubt(rules))
    }

    /// Whether it lacks a baseline that the next samples would go towards.
    pub fn is_learning(&self) -> bool {
        self.verdict() == Verdict::Learning
            && !self.slowed.is_set()
            && !self.review.has_fault_on_path
    }

    /// Whether the last sample, confirmed or not, was too low.
    pub fn looks_low(&self, rules: &BaselineSettings) -> bool {
        self.last
            .as_ref()
            .is_some_and(|last| self.is_low(last, rules))
    }

    /// Whether the sample before the last was too low. One good sample does not show that to be over.
    pub fn was_just_low(&self, rules: &BaselineSettings) -> bool {
        let (Some(last), [.., (_, value), _]) = (&self.last, &self.history[..]) else {
            return false;
        };
        let previous = RecordedSample {
            value: f64::from(*value),
            ..last.clone()
        };
        self.grade_by_baseline(&previous, rules) != Grade::Normal
    }

    pub fn is_low(&self, sample: &RecordedSample, rules: &BaselineSettings) -> bool {
        self.grade_by_baseline(sample, rules) != Grade::Normal
            || self.grade_by_floors(sample) != Grade::Normal
    }

    /// The changes of software since the last good sample, if the last one is low and nothing else is blamed.
    pub fn suspected_changes(
        &self,
        library: Option<&str>,
        rules: &BaselineSettings,
    ) -> Vec<String> {
        let (Some(last), Some(before)) = (&self.last, &self.healthy_conditions) else {
            return Vec::new();
        };
        let has_other_cause = !self.review.blames.is_empty() && !self.review.blames_software();
        if has_other_cause || !self.is_low(last, rules) {
            return Vec::new();
        }
        last.conditions.software_changes(before, library)
    }

    /// The track as a snapshot shows it, once it has a sample.
    pub fn reading(&self, target: &Target, rules: &BaselineSettings) -> Option<Reading> {
        let last = self.last.as_ref()?;
        let baseline = self.baseline().map(|baseline| baseline.value);
        let Progress { done, needed } = self.progress(rules);
        let history = self
            .history
            .iter()
            .map(|&(at, value)| (Timestamp(at.into()), value.into()));
        Some(Reading {
            target: target.to_string(),
            measure: self.measure,
            value: last.value,
            baseline,
            margin: self.margin(rules),
            history: history.collect(),
            ratio: baseline.map(|baseline| self.measure.unit().ratio(last.value, baseline)),
            hardware_ratio: last.floors.link_rate.map(|rate| last.value / rate),
            sibling_ratio: last.floors.siblings.map(|typical| last.value / typical),
            below_floor: self.below_floor.is_set(),
            verdict: self.verdict(),
            progress: done,
            progress_needed: needed,
            measured_at: last.at,
            size_bytes: last.setup.size_bytes,
            conditions: last.conditions.clone(),
            suspected_changes: Vec::new(),
            later_codes: Default::default(),
        })
    }

    fn progress(&self, rules: &BaselineSettings) -> Progress {
        let furthest = self
            .debounces()
            .into_iter()
            .rev()
            .max_by_key(|verdict| verdict.count());
        match furthest {
            Some(verdict) if verdict.count() > 0 || self.verdict() != Verdict::Learning => {
                Progress {
                    done: verdict.count(),
                    needed: verdict.count_needed(rules),
                }
            }
            _ => Progress {
                done: self.series.samples_learned(),
                needed: rules.samples,
            },
        }
    }

    fn debounces(&self) -> [&Debounce; 3] {
        [&self.series.degraded, &self.below_floor, &self.slowed]
    }

    fn grade_by_baseline(&self, sample: &RecordedSample, rules: &BaselineSettings) -> Grade {
        match self.baseline() {
            Some(baseline) => baseline.grade(sample.value, self.measure, rules),
            None => Grade::Normal,
        }
    }

    /// An operator who has pinned a baseline knows better than any floor.
    fn grade_by_floors(&self, sample: &RecordedSample) -> Grade {
        if sample.floors.is_missed_by(sample.value) && !self.is_pinned() {
            Grade::Low
        } else {
            Grade::Normal
        }
    }
}

/// The samples towards the next verdict.
struct Progress {
    done: u32,
    needed: u32,
}
