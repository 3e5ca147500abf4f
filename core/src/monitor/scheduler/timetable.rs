//! When each target of each probe is next due, on the monotonic clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::settings::Settings;
use crate::model::{Probe, Target};
use crate::state::Need;

const MAX_BACKOFF: Duration = Duration::from_secs(3600);
/// A delay varies by up to this share of itself.
const JITTER: f64 = 0.1;

#[derive(Default)]
pub(super) struct Timetable {
    /// The uptime at which each target is due.
    due: BTreeMap<Probe, BTreeMap<Target, Duration>>,
    /// Probes that are wanted at once, on every target.
    urgent: BTreeSet<Probe>,
}

impl Timetable {
    pub fn make_due(&mut self, probe: Probe) {
        self.urgent.insert(probe);
    }

    pub fn bring_forward(&mut self, probe: Probe, target: &Target, to: Duration) {
        if let Some(due) = self.due.get_mut(&probe).and_then(|due| due.get_mut(target)) {
            *due = to.min(*due);
        }
    }

    /// Sets the times of the targets that have just run, keeps those that were not due, and drops the rest.
    pub fn update(&mut self, probe: Probe, not_due: &[Target], new_times: Vec<(Target, Duration)>) {
        let due = self.due.entry(probe).or_default();
        due.retain(|target, _| not_due.contains(target));
        due.extend(new_times);
    }

    /// When the target's own time comes, even if its probe is wanted at once.
    pub fn due_at(&self, probe: Probe, target: &Target) -> Option<Duration> {
        self.due.get(&probe)?.get(target).copied()
    }

    /// Whether a run of the target is due by then.
    pub fn is_due_by(&self, probe: Probe, target: &Target, by: Duration) -> bool {
        self.urgent.contains(&probe) || self.due_at(probe, target).is_some_and(|due| due <= by)
    }

    pub fn next_due(&self, probe: Probe) -> Option<Duration> {
        if self.urgent.contains(&probe) {
            return Some(Duration::ZERO);
        }
        self.due.get(&probe)?.values().copied().min()
    }

    /// If any of the probe's targets is due, takes the probe as started and returns the targets that are not.
    pub fn start_if_due(&mut self, probe: Probe, now: Duration) -> Option<Vec<Target>> {
        if self.urgent.remove(&probe) {
            return Some(Vec::new());
        }
        if self.next_due(probe)? > now {
            return None;
        }
        let later = self.due.get(&probe)?.iter().filter(|(_, due)| **due > now);
        Some(later.map(|(target, _)| target.clone()).collect())
    }
}

/// How long a target waits for its next run. `chance`, from 0 to 1, keeps the nodes of a fleet out of step.
pub(crate) fn delay(need: Need, period: Duration, settings: &Settings, chance: f64) -> Duration {
    let usual = match need {
        Need::Routine => period,
        Need::Learning => settings.baseline.learn_interval.min(period),
        Need::Retry => settings.guard.retry_interval.min(period),
        Need::Backoff(repeats) => {
            let doubled = period.saturating_mul(1 << repeats.min(30));
            doubled.min(MAX_BACKOFF.max(period))
        }
        // Never early, or the sample would not count.
        Need::Confirming => {
            return settings
                .baseline
                .confirm_interval
                .mul_f64(1.0 + JITTER * chance);
        }
    };
    usual.mul_f64(1.0 + JITTER * (2.0 * chance - 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(need: Need, chance: f64) -> u64 {
        let settings = Settings::default();
        delay(need, settings.probes.pcie.period, &settings, chance)
            .as_secs_f64()
            .round() as u64
    }

    #[test]
    fn periods_are_jittered_and_confirmations_never_early() {
        assert_eq!(
            [0.0, 0.5, 1.0].map(|chance| seconds(Need::Routine, chance)),
            [270, 300, 330]
        );
        assert_eq!(
            [0.0, 1.0].map(|chance| seconds(Need::Confirming, chance)),
            [60, 66]
        );
    }

    #[test]
    fn failures_back_off_to_an_hour() {
        assert_eq!(
            [0, 1, 2, 4, u32::MAX].map(|repeats| seconds(Need::Backoff(repeats), 0.5)),
            [300, 600, 1200, 3600, 3600]
        );
    }
}
