//! A check: run these probes now, and answer once nothing about them is left to confirm.
//!
//! A check may have an owner, such as a pod whose init container asks. The answer is then about
//! that owner's share of the node.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Action, CheckRequest, Now, ProbeScheduler};
use crate::diagnosis::Diagnosis;
use crate::model::{Cause, Finding, Probe, Reason, Snapshot, Status, Suspect, Target};
use crate::state::{Need, TargetRecord};

pub(super) struct PendingCheck {
    pub id: u64,
    owner: Option<String>,
    probes: Vec<Probe>,
    pub deadline: Duration,
    /// The probes that have not started since it was asked. Only a run that starts later can answer it.
    unstarted: BTreeSet<Probe>,
    /// The probes that have not reported such a run.
    unreported: BTreeSet<Probe>,
}

impl PendingCheck {
    pub fn has(&self, probe: Probe) -> bool {
        self.probes.contains(&probe)
    }

    pub fn await_next_run(&mut self, probe: Probe) {
        self.unstarted.insert(probe);
        self.unreported.insert(probe);
    }

    pub fn note_start(&mut self, probe: Probe) {
        self.unstarted.remove(&probe);
    }

    pub fn note_report(&mut self, probe: Probe) {
        if !self.unstarted.contains(&probe) {
            self.unreported.remove(&probe);
        }
    }
}

/// The addresses of the GPUs that a check's owner has, and of the node's others.
/// Both are empty if the check is about the whole node.
#[derive(Default)]
struct OwnersShare<'a> {
    own: Vec<&'a str>,
    foreign: Vec<&'a str>,
}

impl OwnersShare<'_> {
    fn is_whole_node(&self) -> bool {
        self.own.is_empty()
    }

    /// Whether the target is made of the owner's GPUs alone.
    fn has(&self, target: &Target) -> bool {
        let devices = target.devices();
        !devices.is_empty()
            && devices
                .iter()
                .all(|device| self.own.contains(&device.name()))
    }

    fn uses_foreign_gpu(&self, target: &Target) -> bool {
        self.foreign.iter().any(|gpu| target.has_device(gpu))
    }

    /// Whether the check can do without this target. An owner of some GPUs does not wait for the rest of the node.
    fn excuses(&self, target: &Target, record: &TargetRecord) -> bool {
        if self.is_whole_node() || self.has(target) {
            return false;
        }
        let is_taken = record.reason.is_occupied()
            || matches!(record.reason, Reason::PortBusy | Reason::JobArrived);
        is_taken || self.uses_foreign_gpu(target)
    }

    /// Everything concerns the owner but a fault of others' GPUs alone.
    fn is_concerned_by(&self, suspect: &Suspect) -> bool {
        let parts = suspect.parts();
        let blames_any_of = |gpus: &[&str]| parts.iter().any(|part| gpus.contains(part));
        blames_any_of(&self.own) || !blames_any_of(&self.foreign)
    }
}

impl ProbeScheduler {
    /// Those who are waiting for a check of their own GPUs.
    pub fn owners(&self) -> BTreeSet<String> {
        self.checks
            .iter()
            .filter_map(|check| check.owner.clone())
            .collect()
    }

    pub(super) fn begin_check(&mut self, id: u64, request: CheckRequest, now: Now) {
        let mut probes = self.settings.enabled_probes();
        if !request.probes.is_empty() {
            probes = Probe::ALL
                .iter()
                .copied()
                .filter(|probe| request.probes.contains(probe))
                .collect();
        }
        let mut to_run = probes.clone();
        // A job's prolog must not wait for other nodes, so the latest turns count unless new ones are asked for.
        if request.probes.is_empty()
            && self
                .run_counts
                .get(&Probe::RdmaFabric)
                .is_some_and(|counts| counts.last_run.is_some())
        {
            to_run.retain(|probe| *probe != Probe::RdmaFabric);
        }
        self.make_due(&to_run);
        let awaited: BTreeSet<_> = to_run
            .into_iter()
            .filter(|probe| self.is_enabled(*probe))
            .collect();
        self.checks.push(PendingCheck {
            id,
            owner: request.owner,
            probes,
            deadline: now.uptime.saturating_add(request.timeout),
            unstarted: awaited.clone(),
            unreported: awaited,
        });
    }

    /// Answers the checks that are settled or out of time.
    pub(super) fn answer_checks(&mut self, now: Now) -> Vec<Action> {
        let mut answers = Vec::new();
        for check in std::mem::take(&mut self.checks) {
            if check.deadline <= now.uptime || self.is_settled(&check) {
                let snapshot = Box::new(self.answer(&check, now));
                answers.push(Action::AnswerCheck {
                    id: check.id,
                    snapshot,
                });
            } else {
                self.checks.push(check);
            }
        }
        answers
    }

    fn is_settled(&self, check: &PendingCheck) -> bool {
        if !check.unreported.is_empty() {
            return false;
        }
        let share = self.share_of(check);
        for &probe in check.probes.iter().filter(|probe| self.is_enabled(**probe)) {
            // The round has yet to give up its lock.
            if !probe.is_passive() && self.round.is_some() {
                return false;
            }
            for (target, record) in self.state.planned(probe) {
                let is_in_doubt = self.is_in_doubt(record) && !share.uses_foreign_gpu(target);
                // A sample that would come after the deadline is not worth waiting for.
                if is_in_doubt && self.timetable.is_due_by(probe, target, check.deadline) {
                    return false;
                }
            }
        }
        true
    }

    fn is_in_doubt(&self, record: &TargetRecord) -> bool {
        record.need(&self.settings.baseline) == Need::Confirming
    }

    fn answer(&self, check: &PendingCheck, now: Now) -> Snapshot {
        let share = self.share_of(check);
        // A check stands on what it saw itself, not on a recent result or an unconfirmed one.
        let is_fresh = |probe: Probe, target: &Target, record: &TargetRecord| {
            let is_certain = if probe == Probe::RdmaFabric {
                // Absent peers are not this node's trouble.
                !record.has_own_trouble()
            } else {
                record.reason == Reason::Measured && !self.is_in_doubt(record)
            };
            !check.unreported.contains(&probe) && (is_certain || share.excuses(target, record))
        };
        let mut snapshot = self.snapshot_of(&check.probes, now, is_fresh, |suspect| {
            share.is_concerned_by(suspect)
        });
        if snapshot.status == Status::Problem {
            return snapshot;
        }
        let unmeasured = self.unmeasured_of_reference(&check.probes, now);
        if !unmeasured.is_empty() || self.has_nothing_on_the_share(check, &share) {
            snapshot.status = Status::Unknown;
        }
        snapshot.findings.extend(unmeasured);
        snapshot
    }

    fn share_of(&self, check: &PendingCheck) -> OwnersShare<'_> {
        let lent = self
            .owners_of_gpus
            .iter()
            .filter(|(_, owner)| Some(*owner) == check.owner.as_ref());
        let own: Vec<_> = lent.map(|(gpu, _)| gpu.as_str()).collect();
        let all: Vec<_> = self.state.known_parts.gpus().collect();
        if own.is_empty() || own.len() >= all.len() {
            return OwnersShare::default();
        }
        let foreign = all.into_iter().filter(|gpu| !own.contains(gpu)).collect();
        OwnersShare { own, foreign }
    }

    /// Whether an owner of some GPUs asked for active probes, and none has measured those GPUs.
    fn has_nothing_on_the_share(&self, check: &PendingCheck, share: &OwnersShare) -> bool {
        let active: Vec<_> = check
            .probes
            .iter()
            .filter(|probe| !probe.is_passive())
            .collect();
        if share.is_whole_node() || active.is_empty() {
            return false;
        }
        let enabled = active.into_iter().filter(|probe| self.is_enabled(**probe));
        let mut records = enabled.flat_map(|probe| self.state.planned(*probe));
        !records.any(|(target, record)| share.has(target) && record.reason == Reason::Measured)
    }

    /// What the reference has and this node has not measured. It keeps the node from passing.
    fn unmeasured_of_reference(&self, probes: &[Probe], now: Now) -> Vec<Finding> {
        let mut findings = Vec::new();
        for &probe in probes {
            for (target, record) in self.state.targets_as_listed(probe) {
                let mut never_sampled = record.tracks.iter().filter(|track| track.last.is_none());
                let Some(size) = never_sampled.find_map(|track| track.given_for_size) else {
                    continue;
                };
                let evidence = format!("the reference has {probe} on it at {size} bytes");
                let suspect = Suspect::Target(target.clone());
                let diagnosis =
                    Diagnosis::new(Cause::Unmeasured, suspect, probe, now.wall, evidence);
                findings.push(self.evidence(now).finding(diagnosis));
            }
        }
        findings
    }
}
