//! Every decision of the monitor, as a pure step from state and event to actions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::schedule::{self, Order, Schedule};
use crate::baseline::{BaselineEntry, Edit, Ledger, Need, TargetRecord};
use crate::diagnosis;
use crate::model::settings::Settings;
use crate::model::{
    ALL, NodeInfo, Outcome, Probe, ProbeReport, ProbeStatus, Reason, Snapshot, Status, Storage, Timestamp,
};

/// A result stays fresh for this many periods.
const FRESH_PERIODS: u32 = 3;

/// Schedules use the monotonic clock; only what is stored or shown uses the wall's.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub uptime: Duration,
    pub wall: Timestamp,
}

pub(super) enum Event {
    Tick,
    Reported(ProbeReport),
    RoundEnded(Option<NodeInfo>),
    CheckAsked { id: u64, probes: Vec<Probe>, timeout: Duration },
}

#[derive(Debug)]
pub(super) enum Action {
    StartRound(Vec<Order>),
    AnswerCheck { id: u64, snapshot: Box<Snapshot> },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Periodic,
    /// Probes only what a check asks for, and repeats only what must be confirmed.
    OnRequest,
}

pub(super) struct Machine {
    settings: Settings,
    mode: Mode,
    pub ledger: Ledger,
    pub storage: Storage,
    schedule: Schedule,
    /// The reports so far of the round in progress.
    round: Option<Vec<ProbeReport>>,
    checks: Vec<Check>,
    tallies: BTreeMap<Probe, Tally>,
    random: fastrand::Rng,
}

struct Check {
    id: u64,
    probes: Vec<Probe>,
    deadline: Duration,
    /// Only a round that starts after the question can answer it.
    started: bool,
    unreported: BTreeSet<Probe>,
}

#[derive(Clone, Default)]
struct Tally {
    runs: BTreeMap<Outcome, u64>,
    device_time: Duration,
}

impl Machine {
    pub fn new(settings: Settings, mode: Mode, ledger: Ledger, seed: u64) -> Self {
        let mut schedule = Schedule::default();
        if mode == Mode::Periodic {
            settings.enabled_probes().into_iter().for_each(|probe| schedule.hurry(probe));
        }
        Self {
            settings,
            mode,
            ledger,
            storage: Storage::default(),
            schedule,
            round: None,
            checks: Vec::new(),
            tallies: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn step(&mut self, event: Event, now: Now) -> Vec<Action> {
        match event {
            Event::Tick => {}
            Event::Reported(report) => self.record(report, now),
            Event::RoundEnded(node) => self.end_round(node, now),
            Event::CheckAsked { id, probes, timeout } => {
                self.begin_check(id, probes, now.uptime.saturating_add(timeout))
            }
        }
        let mut actions = self.answer_checks(now);
        if self.round.is_none() {
            let orders = self.schedule.take_orders(now.uptime);
            if !orders.is_empty() {
                self.round = Some(Vec::new());
                self.checks.iter_mut().for_each(|check| check.started = true);
                actions.push(Action::StartRound(orders));
            }
        }
        actions
    }

    /// The uptime by which a [`Event::Tick`] is wanted.
    pub fn next_wake(&self) -> Option<Duration> {
        let due = self.schedule.next_due().filter(|_| self.round.is_none());
        self.checks.iter().map(|check| check.deadline).chain(due).min()
    }

    pub fn edit(&mut self, edit: Edit, now: Now) -> Result<Vec<BaselineEntry>, String> {
        let changed = self.ledger.edit(edit, now.wall, &self.settings.baseline)?;
        for entry in changed.iter().filter(|entry| self.settings.timing(entry.probe).enabled) {
            self.schedule.hurry(entry.probe);
        }
        Ok(changed)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    fn record(&mut self, report: ProbeReport, now: Now) {
        // Our own shutdown says nothing about the node.
        if report.targets.iter().any(|target| target.reason == Reason::Stopped) {
            return;
        }
        self.ledger.record(&report, now.wall, &self.settings.baseline);
        if !report.targets.is_empty() {
            let tally = self.tallies.entry(report.probe).or_default();
            *tally.runs.entry(report.outcome()).or_default() += 1;
            tally.device_time += report.device_time;
        }
        for check in self.checks.iter_mut().filter(|check| check.started) {
            check.unreported.remove(&report.probe);
        }
        self.round.get_or_insert_default().push(report);
    }

    fn end_round(&mut self, node: Option<NodeInfo>, now: Now) {
        self.ledger.node = node.or(self.ledger.node.take());
        // One draw for the round, so that probes of one period go on sharing a survey.
        let chance = self.random.f64();
        for report in self.round.take().unwrap_or_default() {
            let ran = self
                .ledger
                .planned(report.probe)
                .filter(|(target, _)| !report.resting.iter().any(|rested| rested == target));
            let due = ran.map(|(target, record)| {
                let delay = match (self.mode, record.need()) {
                    (Mode::OnRequest, need) if need != Need::Confirming => Duration::MAX,
                    (_, need) => schedule::delay(need, report.probe, &self.settings, chance),
                };
                (target.to_owned(), now.uptime.saturating_add(delay))
            });
            self.schedule.update(report.probe, &report.resting, due);
        }
    }

    fn begin_check(&mut self, id: u64, asked: Vec<Probe>, deadline: Duration) {
        let enabled = self.settings.enabled_probes();
        let is_wanted = |probe: &Probe| if asked.is_empty() { enabled.contains(probe) } else { asked.contains(probe) };
        let probes: Vec<_> = Probe::ALL.iter().copied().filter(is_wanted).collect();
        let unreported: BTreeSet<_> = probes.iter().copied().filter(|probe| enabled.contains(probe)).collect();
        unreported.iter().for_each(|probe| self.schedule.hurry(*probe));
        self.checks.push(Check { id, probes, deadline, started: false, unreported });
    }

    fn answer_checks(&mut self, now: Now) -> Vec<Action> {
        let (ready, waiting): (Vec<_>, _) = std::mem::take(&mut self.checks).into_iter().partition(|check| {
            let is_settled = |probe: &Probe| !check.unreported.contains(probe) && !self.is_confirming(*probe);
            check.deadline <= now.uptime || (self.round.is_none() && check.probes.iter().all(is_settled))
        });
        self.checks = waiting;
        let answer = |check: Check| {
            // A check stands on what it saw itself, not on a recent result or an unconfirmed one.
            let snapshot = self.snapshot_of(&check.probes, |probe, record| {
                !check.unreported.contains(&probe)
                    && record.reason == Reason::Measured
                    && record.need() != Need::Confirming
            });
            Action::AnswerCheck { id: check.id, snapshot: Box::new(snapshot) }
        };
        ready.into_iter().map(answer).collect()
    }

    fn is_confirming(&self, probe: Probe) -> bool {
        self.settings.timing(probe).enabled
            && self.ledger.planned(probe).any(|(_, record)| record.need() == Need::Confirming)
    }

    pub fn snapshot(&self, now: Now) -> Snapshot {
        self.snapshot_of(&self.settings.enabled_probes(), |probe, record| {
            let timing = self.settings.timing(probe);
            let limit = timing.period * FRESH_PERIODS + timing.timeout;
            record.measured_at.is_some_and(|at| at.distance(now.wall) <= limit)
        })
    }

    fn snapshot_of(&self, probes: &[Probe], is_fresh: impl Fn(Probe, &TargetRecord) -> bool) -> Snapshot {
        let enabled: Vec<_> = probes.iter().copied().filter(|probe| self.settings.timing(*probe).enabled).collect();
        let findings = diagnosis::findings(&self.ledger, &enabled);
        let probes: Vec<_> =
            probes.iter().map(|probe| self.probe_status(*probe, |record| is_fresh(*probe, record))).collect();
        Snapshot {
            status: Status::of(&probes, &findings),
            findings,
            probes,
            node: self.ledger.node.clone(),
            storage: self.storage.clone(),
        }
    }

    fn probe_status(&self, probe: Probe, is_fresh: impl Fn(&TargetRecord) -> bool) -> ProbeStatus {
        let enabled = self.settings.timing(probe).enabled;
        let never_run = TargetRecord {
            planned: true,
            reason: if enabled { Reason::NotYetRun } else { Reason::Disabled },
            ..TargetRecord::default()
        };
        let records: Vec<_> = self.ledger.targets(probe).filter(|_| enabled).collect();
        let mut listed = records.clone();
        listed.retain(|(_, record)| record.planned || record.wrong_data.is_some());
        if listed.is_empty() {
            listed.push((ALL, &never_run));
        }
        let reason = Reason::worst(listed.iter().map(|(_, record)| record.reason));
        let readings = records.iter().flat_map(|(target, record)| {
            probe.measures().iter().filter_map(|measure| record.reading(target, *measure, &self.settings.baseline))
        });
        let Tally { runs, device_time } = self.tallies.get(&probe).cloned().unwrap_or_default();
        ProbeStatus {
            probe,
            outcome: reason.outcome(),
            reason,
            fresh: listed.iter().all(|(_, record)| record.reason.outcome() == Outcome::Unsupported || is_fresh(record)),
            targets: listed.iter().map(|(target, record)| record.status(target)).collect(),
            readings: readings.collect(),
            runs,
            device_seconds: device_time.as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests;
