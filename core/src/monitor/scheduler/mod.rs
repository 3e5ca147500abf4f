//! Every decision of the monitor, as a pure step from an event to actions.

mod checks;
mod events;
mod fabric;
mod gaps;
mod jobs;
pub(crate) mod pacing;
mod reports;
mod snapshot;
mod stale_driver;
#[cfg(test)]
mod tests;
pub(crate) mod timetable;

use std::collections::BTreeMap;
use std::time::Duration;

use self::checks::PendingCheck;
pub(crate) use self::events::{Action, CheckRequest, Event, Now};
use self::gaps::Gaps;
use self::reports::RunCounts;
use self::stale_driver::StaleDriver;
use self::timetable::Timetable;
use crate::diagnosis::LatestTelemetry;
use crate::fabric::view::FabricView;
use crate::jobs::JobBook;
use crate::model::settings::Settings;
use crate::model::{Depth, Pause, Probe, Reason, Storage, Survey, Target, Timestamp, Topology};
use crate::probes::spec::RunsIn;
use crate::runner::RunRequest;
use crate::state::{Acceptance, BaselineEntry, Edit, Need, NodeState, RecordedRun, Reference};

/// The wall clock has been set if it moves by this much more than the monotonic one.
const CLOCK_JUMP: Duration = Duration::from_secs(60);
/// As much as leaves a result fresh until the next.
const SLOWER_WITHOUT_PERSISTENCE: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Periodic,
    /// Probes only what a check asks for, and repeats only what must be confirmed.
    OnRequest,
}

pub(crate) struct ProbeScheduler {
    settings: Settings,
    mode: Mode,
    pub state: NodeState,
    /// Whether the state could be read, and reaches the disk. The driver keeps this up to date.
    pub storage: Storage,
    /// Waits for the first inventory, which says what its devices are called here. Nothing else runs meanwhile.
    pending_reference: Option<Reference>,
    /// Whether there was a stored state to start from.
    had_state: bool,
    telemetry: LatestTelemetry,
    timetable: Timetable,
    /// The runs so far of the round in progress, if one is.
    round: Option<Vec<RecordedRun>>,
    /// The passive probes in progress, with the uptime at which each is overdue.
    observing: BTreeMap<Probe, Duration>,
    checks: Vec<PendingCheck>,
    /// By address, the owner of each GPU that the last survey found lent to us for a check.
    owners_of_gpus: BTreeMap<String, String>,
    pauses: Vec<Pause>,
    gaps: Gaps,
    fabric: FabricView,
    jobs: JobBook,
    /// The uptime from which a slow job may make the probes due again.
    next_suspicion: Duration,
    stale_driver: StaleDriver,
    /// What the wall clock said at uptime zero, by the last look at it.
    wall_at_start: Option<Timestamp>,
    run_counts: BTreeMap<Probe, RunCounts>,
    /// What has been accepted. The driver takes them, and logs them.
    pub acceptances: Vec<Acceptance>,
    random: fastrand::Rng,
}

impl ProbeScheduler {
    pub fn new(settings: Settings, mode: Mode, state: NodeState, seed: u64) -> Self {
        let mut scheduler = Self {
            settings,
            mode,
            had_state: state != NodeState::default(),
            telemetry: LatestTelemetry::resuming(&state.open_findings),
            state,
            storage: Storage::default(),
            pending_reference: None,

            timetable: Timetable::default(),
            round: None,
            observing: BTreeMap::new(),
            checks: Vec::new(),
            owners_of_gpus: BTreeMap::new(),
            pauses: Vec::new(),
            gaps: Gaps::default(),
            fabric: FabricView::default(),
            jobs: JobBook::default(),
            next_suspicion: Duration::ZERO,
            stale_driver: StaleDriver::default(),
            wall_at_start: None,
            run_counts: BTreeMap::new(),
            acceptances: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        };
        scheduler.state.clear_unwanted_probes(&scheduler.settings);
        if mode == Mode::Periodic {
            scheduler.make_due(Probe::ALL);
        }
        scheduler
    }

    /// Judges by a good node's topology and baselines, unless this node has a state of its own.
    pub fn start_from(&mut self, reference: Reference, now: Timestamp) {
        if self.had_state {
            return;
        }
        if self.is_enabled(Probe::Topology) {
            self.pending_reference = Some(reference);
        } else {
            self.state = NodeState::from_reference(&reference, now);
        }
    }

    /// Goes on from a stored state that could not be read at the start, and measures everything anew.
    pub fn resume_from(&mut self, mut stored: NodeState) {
        stored.keep_wrong_data_of(&self.state);
        stored.clear_unwanted_probes(&self.settings);
        if !stored.open_findings.is_empty() {
            stored.open_findings.add(self.state.open_findings.clone());
            self.telemetry.resume_from(&stored.open_findings);
        }
        self.state = stored;
        self.had_state = true;
        self.pending_reference = None;
        self.make_due(Probe::ALL);
    }

    /// While this holds, the state must not be stored: the next start would take it for the node's own.
    pub fn awaits_reference(&self) -> bool {
        self.pending_reference.is_some()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn step(&mut self, event: Event, now: Now) -> Vec<Action> {
        self.follow_clock(now);
        self.state.expire_fed_targets(now.wall, &self.settings);
        match event {
            Event::Tick => self.fail_overdue_observers(now),
            Event::Reported(report) => self.take_report(&report, now),
            Event::RoundEnded(survey) => self.end_round(survey.as_deref(), now),
            Event::GpuReleased => self.note_release(now),
            Event::PausesChanged(pauses) => self.pauses = pauses,
            Event::JobsReported(reports) => self.take_job_reports(&reports, now),
            Event::TurnEnded(turn) => self.take_turn(&turn, now),
            Event::CheckAsked { id, request } => self.begin_check(id, request, now),
            Event::CheckAbandoned { id } => self.checks.retain(|check| check.id != id),
        }
        let mut actions = self.answer_checks(now);
        actions.extend(self.start_what_is_due(now));
        actions
    }

    /// The uptime by which an [`Event::Tick`] is wanted.
    pub fn next_wake(&self) -> Option<Duration> {
        let due = self
            .startable_probes()
            .into_iter()
            .filter_map(|probe| self.timetable.next_due(probe));
        let deadlines = self.checks.iter().map(|check| check.deadline);
        let overdue = self.observing.values().copied();
        due.chain(deadlines).chain(overdue).min()
    }

    /// Carries out an operator's command, and has what it touched measured again.
    pub fn edit(&mut self, edit: Edit, now: Now) -> Result<Vec<BaselineEntry>, String> {
        let touches_all = matches!(edit, Edit::Accept);
        let entries = self.state.edit(edit, now.wall, &self.settings)?;
        self.review(now);
        let touched: Vec<_> = entries.iter().map(|entry| entry.probe).collect();
        if touched.contains(&Probe::RdmaFabric) {
            self.fabric.start_over();
        }
        self.make_due(if touches_all { Probe::ALL } else { &touched });
        Ok(entries)
    }

    /// After the wall clock has been set, every result seems old, so all are taken anew.
    fn follow_clock(&mut self, now: Now) {
        let wall_at_start = Timestamp(now.wall.unix_seconds() - now.uptime.as_secs_f64());
        let has_jumped = self
            .wall_at_start
            .is_some_and(|old| old.distance(wall_at_start) > CLOCK_JUMP);
        self.wall_at_start = Some(wall_at_start);
        if has_jumped && self.mode == Mode::Periodic {
            self.make_due(Probe::ALL);
        }
    }

    fn end_round(&mut self, survey: Option<&Survey>, now: Now) {
        let runs = self.round.take().unwrap_or_default();
        self.reschedule(&runs, now);
        self.owners_of_gpus.clear();
        let Some(survey) = survey else { return };
        self.state.note_survey(survey, now.wall);
        self.stale_driver.note(survey);
        self.note_occupancy(survey, now);
        for gpu in survey.gpus.iter().flatten() {
            if let Some(owner) = &gpu.lent_by {
                self.owners_of_gpus
                    .insert(gpu.address.clone(), owner.clone());
            }
        }
    }

    fn is_enabled(&self, probe: Probe) -> bool {
        self.settings.timing(probe).enabled
    }

    /// Has those of the probes that are enabled run as soon as they can, on every target.
    fn make_due(&mut self, probes: &[Probe]) {
        for &probe in probes {
            if self.is_enabled(probe) {
                self.timetable.make_due(probe);
            }
        }
    }

    fn startable_probes(&self) -> Vec<Probe> {
        Probe::ALL
            .iter()
            .copied()
            .filter(|probe| self.can_start(*probe))
            .collect()
    }

    fn can_start(&self, probe: Probe) -> bool {
        if self.awaits_reference() && probe != Probe::Topology {
            return false;
        }
        if probe.is_passive() {
            !self.observing.contains_key(&probe)
        } else {
            self.round.is_none()
        }
    }

    fn start_what_is_due(&mut self, now: Now) -> Vec<Action> {
        if self.round.is_none() {
            self.bring_routine_runs_together(now);
        }
        let mut actions = Vec::new();
        let mut round = Vec::new();
        for probe in self.startable_probes() {
            let Some(mut not_due) = self.timetable.start_if_due(probe, now.uptime) else {
                continue;
            };
            self.bring_siblings_along(probe, &mut not_due);
            for check in &mut self.checks {
                check.note_start(probe);
            }
            if probe.is_passive() {
                self.observing.insert(probe, self.overdue_at(probe, now));
                actions.push(Action::Observe(probe));
            } else {
                round.push(RunRequest {
                    probe,
                    not_due,
                    depth: self.depth_for(probe),
                });
            }
        }
        if !round.is_empty() {
            self.round = Some(Vec::new());
            actions.push(Action::StartRound(round));
        }
        actions
    }

    /// Only the siblings of the same run show whether a low copy is the device's doing or the host's.
    fn bring_siblings_along(&self, probe: Probe, not_due: &mut Vec<Target>) {
        if !probe.spec().path.depends_on_host() {
            return;
        }
        let rules = &self.settings.baseline;
        let is_comparison_wanted = self
            .state
            .planned(probe)
            .any(|(target, record)| !not_due.contains(target) && record.wants_comparison(rules));
        if !is_comparison_wanted {
            return;
        }
        for (target, record) in self.state.planned(probe) {
            if record.reason == Reason::Measured {
                not_due.retain(|waiting| waiting != target);
            }
        }
    }

    /// When a passive probe that starts now counts as blocked. One in a worker has a deadline of its own.
    fn overdue_at(&self, probe: Probe, now: Now) -> Duration {
        if probe.spec().runs_in_thread() {
            now.uptime
                .saturating_add(self.settings.timing(probe).timeout)
        } else {
            Duration::MAX
        }
    }

    fn depth_for(&self, probe: Probe) -> Depth {
        let triggers = probe
            .spec()
            .active()
            .map_or(&[][..], |active| active.thorough_after);
        let is_any_slow = triggers
            .iter()
            .any(|trigger| self.state.slow_targets(*trigger) > 0);
        // Wrong data on a follow-up target can clear only if that target goes on being measured.
        let has_wrong_data = self
            .state
            .targets(probe)
            .any(|(_, record)| record.wrong_data.is_some());
        if is_any_slow || has_wrong_data {
            Depth::Thorough
        } else {
            Depth::Routine
        }
    }

    /// Sets the next time of each target that these runs were for.
    fn reschedule(&mut self, runs: &[RecordedRun], now: Now) {
        // One draw for them all, so that probes of one period go on sharing a survey.
        let chance = self.random.f64();
        for RecordedRun { probe, not_due, .. } in runs {
            let mut due = Vec::new();
            for (target, record) in self.state.planned(*probe) {
                if !not_due.contains(target) {
                    let need = record.need(&self.settings.baseline);
                    let delay = self.delay(need, *probe, chance, now);
                    due.push((target.clone(), now.uptime.saturating_add(delay)));
                }
            }
            self.timetable.update(*probe, not_due, due);
        }
    }

    fn delay(&self, need: Need, probe: Probe, chance: f64, now: Now) -> Duration {
        if self.mode == Mode::OnRequest && need != Need::Confirming {
            return Duration::MAX;
        }
        let period = self.settings.timing(probe).period;
        let mut usual = timetable::delay(need, period, &self.settings, chance);
        if need == Need::Routine {
            usual = self.stretched(usual, probe);
        }
        if need == Need::Retry {
            usual.min(self.gaps.longest_retry(now))
        } else if probe == Probe::RdmaFabric {
            usual.min(self.delay_of_fabric_in_doubt().unwrap_or(usual))
        } else if self.starts_the_gpus(probe) {
            usual * SLOWER_WITHOUT_PERSISTENCE
        } else {
            usual
        }
    }

    /// Whether a run of this passive probe makes the driver start each idle GPU, and stop it again.
    fn starts_the_gpus(&self, probe: Probe) -> bool {
        let reads_the_driver = probe.spec().runs_in() == Some(RunsIn::Worker);
        let topology = self.telemetry.topology.as_deref();
        reads_the_driver && topology.is_some_and(Topology::lacks_persistence)
    }
}
