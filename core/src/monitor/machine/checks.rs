//! A check: run these probes now, and answer once nothing about them is left to confirm.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Action, Machine, Now};
use crate::baseline::Need;
use crate::model::{Cause, Probe, Reason, Snapshot, Status};

pub(super) struct Check {
    id: u64,
    probes: Vec<Probe>,
    pub deadline: Duration,
    /// Only a run that starts after the question can answer it.
    unstarted: BTreeSet<Probe>,
    unreported: BTreeSet<Probe>,
}

impl Check {
    pub fn note_start(&mut self, probe: Probe) {
        self.unstarted.remove(&probe);
    }

    /// False if the probe is not one of its own.
    pub fn await_again(&mut self, probe: Probe) -> bool {
        let is_own = self.probes.contains(&probe);
        self.unstarted.extend(is_own.then_some(probe));
        self.unreported.extend(is_own.then_some(probe));
        is_own
    }

    pub fn note_report(&mut self, probe: Probe) {
        if !self.unstarted.contains(&probe) {
            self.unreported.remove(&probe);
        }
    }
}

impl Machine {
    /// No probes means all that are enabled.
    pub(super) fn begin_check(&mut self, id: u64, asked: Vec<Probe>, deadline: Duration) {
        let is_wanted = |probe: &Probe| if asked.is_empty() { self.is_enabled(*probe) } else { asked.contains(probe) };
        let probes: Vec<_> = Probe::ALL.iter().copied().filter(is_wanted).collect();
        let unreported: BTreeSet<_> = probes.iter().copied().filter(|probe| self.is_enabled(*probe)).collect();
        self.hurry(&probes);
        self.checks.push(Check { id, probes, deadline, unstarted: unreported.clone(), unreported });
    }

    pub(super) fn answer_checks(&mut self, now: Now) -> Vec<Action> {
        let (ready, waiting): (Vec<_>, _) = std::mem::take(&mut self.checks).into_iter().partition(|check| {
            let is_settled = |probe: &Probe| !check.unreported.contains(probe) && !self.is_open(*probe);
            check.deadline <= now.uptime || check.probes.iter().all(is_settled)
        });
        self.checks = waiting;
        let answer = |check: Check| {
            // A check stands on what it saw itself, not on a recent result or an unconfirmed one.
            let mut snapshot = self.snapshot_of(&check.probes, now, |probe, record| {
                !check.unreported.contains(&probe)
                    && record.reason == Reason::Measured
                    && record.need() != Need::Confirming
            });
            self.note_unmeasured(&check.probes, now, &mut snapshot);
            Action::AnswerCheck { id: check.id, snapshot: Box::new(snapshot) }
        };
        ready.into_iter().map(answer).collect()
    }

    /// What the reference has and this node has not measured keeps it from passing.
    fn note_unmeasured(&self, probes: &[Probe], now: Now, snapshot: &mut Snapshot) {
        for &probe in probes {
            for (target, record) in self.ledger.targets(probe) {
                if let Some(size) =
                    record.tracks.iter().filter(|track| track.last.is_none()).find_map(|track| track.given_for_size)
                    && snapshot.status != Status::Problem
                {
                    let evidence = format!("the reference has {probe} on it at {size} bytes");
                    snapshot.findings.push(self.evidence(now).finding(
                        Cause::Unmeasured,
                        probe,
                        target,
                        now.wall,
                        evidence,
                    ));
                    snapshot.status = Status::Unknown;
                }
            }
        }
    }

    /// Whether a verdict is still being confirmed, or the round has yet to give up its lock.
    fn is_open(&self, probe: Probe) -> bool {
        let is_confirming = self.ledger.planned(probe).any(|(_, record)| record.need() == Need::Confirming);
        self.is_enabled(probe) && (is_confirming || (!probe.is_passive() && self.round.is_some()))
    }
}
