//! What the scheduler does with a report: records it, counts it, and has follow-ups run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Mode, Now, ProbeScheduler};
use crate::model::{Outcome, Probe, ProbeReport, Reason};
use crate::state::{Acceptance, NodeState, RecordedRun};

/// The runs of one probe since the monitor started.
#[derive(Clone, Default)]
pub(super) struct RunCounts {
    pub by_outcome: BTreeMap<Outcome, u64>,
    /// The uptime at which the last one was reported.
    pub last_run: Option<Duration>,
    pub device_time: Duration,
    /// That of the last good run alone.
    pub last_device_time: Duration,
}

impl ProbeScheduler {
    pub(super) fn take_report(&mut self, report: &ProbeReport, now: Now) {
        // Our own shutdown says nothing about the node.
        if report.has_reason(Reason::Stopped) {
            return;
        }
        let run = self.record(report, now);
        if report.probe.is_passive() {
            self.observing.remove(&report.probe);
            self.reschedule(&[run], now);
        } else {
            self.round.get_or_insert_default().push(run);
        }
    }

    /// A thread cannot be killed, so a blocked one goes on counting as running, and fails at each timeout.
    pub(super) fn fail_overdue_observers(&mut self, now: Now) {
        for (probe, overdue_at) in self.observing.clone() {
            if overdue_at > now.uptime {
                continue;
            }
            self.observing.insert(probe, self.overdue_at(probe, now));
            let error = Reason::Timeout.because("a read is blocked in the kernel");
            let report = ProbeReport {
                survey_failed: true,
                ..ProbeReport::unmeasured(probe, error)
            };
            self.record(&report, now);
        }
    }

    fn record(&mut self, report: &ProbeReport, now: Now) -> RecordedRun {
        let probe = report.probe;
        self.adopt_pending_reference(report, now);
        let slow_before = self.state.slow_targets(probe);
        let run = self.state.record(report, now.wall, &self.settings);
        self.telemetry
            .note(report, now.wall, &self.settings.baseline);
        self.state.open_findings = self
            .telemetry
            .open_findings(now.wall, &self.settings.baseline);
        self.accept_planned_change(report);
        self.review(now);
        self.accept_listed_changes(probe, now);

        if let Some(outcome) = run.outcome {
            let counts = self.run_counts.entry(probe).or_default();
            *counts.by_outcome.entry(outcome).or_default() += 1;
            counts.last_run = Some(now.uptime);
            counts.device_time += report.device_time;
            if outcome == Outcome::Ok {
                counts.last_device_time = report.device_time;
            }
        }
        for check in &mut self.checks {
            check.note_report(probe);
        }
        if self.state.slow_targets(probe) > slow_before {
            for &follow_up in probe.spec().rerun_after_drop {
                self.follow_up_with(follow_up);
            }
        }
        run
    }

    /// Tells the state what the diagnosis makes of it, which decides how the next samples count.
    pub(super) fn review(&mut self, now: Now) {
        let reviews = self.evidence(now).reviews();
        self.state.take_reviews(reviews, &self.settings.baseline);
    }

    /// Starts from the reference, with the names that the first inventory gives its devices here.
    fn adopt_pending_reference(&mut self, report: &ProbeReport, now: Now) {
        // After maintenance or a shortage there will be an inventory.
        if report.has_reason(Reason::Paused) || report.has_reason(Reason::SystemError) {
            return;
        }
        let Some(mut reference) = self.pending_reference.take() else {
            return;
        };
        if let Some(local) = report.topology() {
            reference = reference.adapted_to(local);
        }
        self.state = NodeState::from_reference(&reference, now.wall);
    }

    /// Acts on a value of `baseline.accept` that this node has not seen before.
    fn accept_planned_change(&mut self, report: &ProbeReport) {
        let Some(change_name) = &self.settings.baseline.accept else {
            return;
        };
        if self.mode != Mode::Periodic || self.state.has_accepted(change_name) {
            return;
        }
        // A new node has nothing to accept, and must keep its reference.
        if !self.had_state {
            return self.state.note_acceptance(change_name);
        }
        // The change may have come with this very restart, so the inventory must have seen it first.
        if report.topology().is_some() || !self.is_enabled(Probe::Topology) {
            self.state.accept_planned_change(change_name);
            self.acceptances
                .push(Acceptance::Planned(change_name.clone()));
            self.make_due(Probe::ALL);
        }
    }

    /// It comes in the step that confirms the drop, so that no snapshot shows it as a fault.
    fn accept_listed_changes(&mut self, probe: Probe, now: Now) {
        let acceptances = self
            .state
            .accept_listed_changes(probe, &self.settings.baseline);
        if acceptances.is_empty() {
            return;
        }
        self.acceptances.extend(acceptances);
        self.review(now);
        self.follow_up_with(probe);
    }

    /// Has a probe run again. A check that has the probe waits for that, so that its answer names the cause.
    fn follow_up_with(&mut self, probe: Probe) {
        if !self.is_enabled(probe) {
            return;
        }
        let mut is_wanted = self.mode == Mode::Periodic;
        for check in self.checks.iter_mut().filter(|check| check.has(probe)) {
            check.await_next_run(probe);
            is_wanted = true;
        }
        if is_wanted {
            self.timetable.make_due(probe);
        }
    }
}
