//! Keeps routine probing cheap: a steady node is probed less often, and its GPU probes in one round.

use std::time::Duration;

use super::{Now, ProbeScheduler};
use crate::model::units::minutes;
use crate::model::{Probe, Target};
use crate::probes::spec::DataPath;
use crate::state::Need;

/// No period is stretched past this, so a lasting drop is still confirmed within 20 minutes.
pub(crate) const LONGEST_STRETCHED_PERIOD: Duration = minutes(10);

impl ProbeScheduler {
    /// The delay of a routine run, as things stand. `usual` is that at the probe's own period.
    pub(super) fn stretched(&self, usual: Duration, probe: Probe) -> Duration {
        if !self.may_stretch(probe) || !self.is_steady() {
            return usual;
        }
        let seconds = usual.as_secs_f64() * self.stretch_factor();
        Duration::from_secs_f64(seconds.min(LONGEST_STRETCHED_PERIOD.as_secs_f64()))
    }

    fn routine_period(&self, probe: Probe) -> Duration {
        self.stretched(self.settings.timing(probe).period, probe)
    }

    fn may_stretch(&self, probe: Probe) -> bool {
        probe.spec().active().is_some()
            && !self.settings.is_period_set(probe)
            && self.settings.timing(probe).period < LONGEST_STRETCHED_PERIOD
    }

    /// Whether no active probe is learning, in doubt, slow or failing.
    fn is_steady(&self) -> bool {
        let rules = &self.settings.baseline;
        let mut records = self
            .active_probes()
            .flat_map(|probe| self.state.planned(probe));
        records.all(|(_, record)| record.is_steady(rules))
    }

    /// The factor on the periods that may be stretched which keeps the GPU probes within `guard.idle_share`.
    ///
    /// It is at least 1, and infinite if the other periods alone take that share.
    fn stretch_factor(&self) -> f64 {
        let Some(mut share_left) = self.settings.guard.idle_share else {
            return 1.0;
        };
        let mut stretchable_share = 0.0;
        for probe in self.active_probes() {
            let share = self.share_of_gpu_time(probe);
            if self.may_stretch(probe) {
                stretchable_share += share;
            } else {
                share_left -= share;
            }
        }
        if stretchable_share <= share_left {
            1.0
        } else if share_left > 0.0 {
            stretchable_share / share_left
        } else {
            f64::INFINITY
        }
    }

    /// The share of the time for which the probe would hold GPUs at its own period, by its last good run.
    fn share_of_gpu_time(&self, probe: Probe) -> f64 {
        match self.run_counts.get(&probe) {
            Some(counts) if probe.spec().path != DataPath::None => counts
                .last_device_time
                .div_duration_f64(self.settings.timing(probe).period),
            _ => 0.0,
        }
    }

    fn active_probes(&self) -> impl Iterator<Item = Probe> {
        let all = Probe::ALL.iter().copied();
        all.filter(|probe| probe.spec().active().is_some() && self.is_enabled(*probe))
    }

    /// When a routine GPU probe is due, brings forward those that are due within half a period.
    ///
    /// They can share a worker only in one round, and one retry would otherwise part them for good.
    pub(super) fn bring_routine_runs_together(&mut self, now: Now) {
        let routine = self.routine_targets_that_share_a_worker();
        let is_due_by = |probe, target: &Target, by| {
            self.timetable
                .due_at(probe, target)
                .is_some_and(|due| due <= by)
        };
        let due_now = routine
            .iter()
            .filter(|(probe, target)| is_due_by(*probe, target, now.uptime));
        let Some(shortest_period) = due_now.map(|(probe, _)| self.routine_period(*probe)).min()
        else {
            return;
        };
        let mut joining = routine;
        joining.retain(|(probe, target)| {
            let period = self.routine_period(*probe);
            // Joining the rounds of another period would change it for good.
            if self.settings.is_period_set(*probe) && period != shortest_period {
                return false;
            }
            let window = shortest_period.min(period) / 2;
            is_due_by(*probe, target, now.uptime.saturating_add(window))
        });
        for (probe, target) in joining {
            self.timetable.bring_forward(probe, &target, now.uptime);
        }
    }

    fn routine_targets_that_share_a_worker(&self) -> Vec<(Probe, Target)> {
        let mut targets = Vec::new();
        for probe in self
            .active_probes()
            .filter(|probe| probe.spec().shares_worker())
        {
            for (target, record) in self.state.planned(probe) {
                if record.need(&self.settings.baseline) == Need::Routine {
                    targets.push((probe, target.clone()));
                }
            }
        }
        targets
    }
}
