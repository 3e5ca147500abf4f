//! The scheduler's decisions, on a clock that moves only when told. Times are in seconds.

use super::*;
use crate::fixtures::{GPU, port, settings_with_only};
use crate::model::{
    Cause, Level, Outcome, ProbeReport, ProbeStatus, Reason, Snapshot, Status, Target,
    TargetReport, Telemetry, Verdict,
};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
/// The default period of `pcie` is 300, and jitter adds up to a tenth.
const LONGEST_PERIOD: u64 = 330;

/// What a GPU gives when it is probed: a value, or a reason for none.
type GpuResult = Result<f64, Reason>;

const NORMAL: GpuResult = Ok(100.0);
const SLOW: GpuResult = Ok(50.0);
const BUSY: GpuResult = Err(Reason::GpuBusy);

/// A scheduler with the `pcie` probe on two GPUs. Runs take no time.
struct TwoGpus {
    scheduler: ProbeScheduler,
    uptime: Duration,
    /// What the wall clock said at uptime zero.
    wall_at_start: f64,
    gpus: [GpuResult; 2],
    /// How often each GPU has been probed.
    runs: [usize; 2],
    /// How long a run is said to hold the GPUs.
    device_time: Duration,
    rounds: usize,
    /// The answers to checks.
    answers: Vec<Snapshot>,
}

impl TwoGpus {
    fn new(probes: &[Probe], mode: Mode, state: NodeState) -> Self {
        Self {
            scheduler: ProbeScheduler::new(settings_with_only(probes), mode, state, 1),
            uptime: Duration::ZERO,
            wall_at_start: 1e9,
            gpus: [NORMAL; 2],
            runs: [0; 2],
            device_time: Duration::ZERO,
            rounds: 0,
            answers: Vec::new(),
        }
    }

    /// Periodic, and not yet probed.
    fn fresh() -> Self {
        Self::new(&[Probe::Pcie], Mode::Periodic, NodeState::default())
    }

    /// With both baselines learned. The runs that it took are not counted.
    fn learned() -> Self {
        let mut node = Self::fresh();
        node.pass(200);
        node.runs = [0; 2];
        node
    }

    fn now(&self) -> Now {
        Now {
            uptime: self.uptime,
            wall: Timestamp(self.wall_at_start + self.uptime.as_secs_f64()),
        }
    }

    /// Gives the scheduler an event, and carries out what it asks for. No passive probe ever ends.
    fn send(&mut self, event: Event) {
        for action in self.scheduler.step(event, self.now()) {
            match action {
                Action::AnswerCheck { snapshot, .. } => self.answers.push(*snapshot),
                Action::Observe(_) => {}
                Action::StartRound(requests) => {
                    self.rounds += 1;
                    for request in requests {
                        let report = self.run(request);
                        self.send(Event::Reported(report));
                    }
                    self.send(Event::RoundEnded(None));
                }
            }
        }
    }

    fn run(&mut self, request: RunRequest) -> ProbeReport {
        let mut results = Vec::new();
        for (index, gpu) in self.gpus.into_iter().enumerate() {
            let target = Target::parse(GPU[index]);
            if request.not_due.contains(&target) {
                continue;
            }
            self.runs[index] += 1;
            results.push(match gpu {
                Ok(value) => TargetReport::example(request.probe, GPU[index], value),
                Err(reason) => TargetReport::unmeasured(&target, reason.because("")),
            });
        }
        ProbeReport {
            not_due: request.not_due,
            device_time: self.device_time,
            ..ProbeReport::new(request.probe, results)
        }
    }

    /// Lets time pass, and returns the node's status at the end of it.
    fn pass(&mut self, seconds: u64) -> Status {
        let end = self.uptime + Duration::from_secs(seconds);
        while let Some(wake) = self.scheduler.next_wake()
            && wake <= end
        {
            self.uptime = self.uptime.max(wake);
            self.send(Event::Tick);
        }
        self.uptime = end;
        self.snapshot().status
    }

    fn snapshot(&self) -> Snapshot {
        self.scheduler.snapshot(self.now())
    }

    fn pcie(&self) -> ProbeStatus {
        self.snapshot().probes.remove(0)
    }

    fn verdicts(&self) -> Vec<Verdict> {
        self.pcie()
            .readings
            .iter()
            .map(|reading| reading.verdict)
            .collect()
    }

    fn seconds_unmeasured(&self, gpu: usize) -> u64 {
        let since = self.pcie().targets[gpu].unmeasured_since.unwrap();
        since.distance(self.now().wall).as_secs()
    }

    fn ask_for_a_check(&mut self, timeout_seconds: u64) {
        let request = CheckRequest {
            probes: Vec::new(),
            timeout: Duration::from_secs(timeout_seconds),
            owner: None,
        };
        self.send(Event::CheckAsked { id: 0, request });
    }

    /// The status in the last answer to a check.
    fn answer(&self) -> Option<Status> {
        self.answers.last().map(|snapshot| snapshot.status)
    }
}

#[test]
fn a_new_node_is_unknown_then_healthy_while_learning_and_has_baselines_in_minutes() {
    let mut node = TwoGpus::fresh();
    assert_eq!(node.snapshot().status, Status::Unknown);
    assert_eq!(node.pass(1), Status::Healthy);
    assert_eq!(node.verdicts(), [Verdict::Learning; 2]);
    node.pass(125);
    assert_eq!(node.verdicts(), [Verdict::Healthy; 2]);
}

#[test]
fn a_healthy_node_is_probed_once_a_period() {
    let mut node = TwoGpus::learned();
    node.pass(DAY);
    // A day has 288 periods.
    assert!((280..=296).contains(&node.runs[0]), "{:?}", node.runs);
}

/// The mean seconds between the runs of a day, each of which holds the GPUs for `seconds`.
fn period_at_cost(seconds: f64, change: impl FnOnce(&mut TwoGpus)) -> f64 {
    let mut node = TwoGpus::learned();
    node.device_time = Duration::from_secs_f64(seconds);
    change(&mut node);
    node.pass(DAY);
    DAY as f64 / node.runs[0] as f64
}

#[test]
fn a_steady_nodes_period_is_stretched_to_its_share_and_never_past_ten_minutes() {
    for (seconds, expected) in [(2.0, 300.0), (4.5, 450.0), (6.0, 585.0), (60.0, 600.0)] {
        let period = period_at_cost(seconds, |_| {});
        assert!(
            (period / expected - 1.0).abs() < 0.03,
            "{seconds} s: {period}"
        );
    }
    let period = period_at_cost(9.0, |node| {
        node.scheduler.settings.guard.idle_share = Some(0.02)
    });
    assert!((435.0..465.0).contains(&period), "{period}");
}

#[test]
fn a_period_that_was_set_and_that_of_a_slow_node_are_not_stretched() {
    let changes: [fn(&mut TwoGpus); 4] = [
        |node| node.scheduler.settings.fixed_periods = vec![Probe::Pcie],
        |node| node.scheduler.settings.probes.pcie.period += Duration::from_secs(1),
        |node| node.scheduler.settings.guard.idle_share = None,
        |node| node.gpus[1] = SLOW,
    ];
    for change in changes {
        let period = period_at_cost(60.0, change);
        assert!((280.0..310.0).contains(&period), "{period}");
    }
}

#[test]
fn a_stretched_node_stays_fresh_and_confirms_a_drop_within_twenty_minutes() {
    let mut node = TwoGpus::learned();
    node.device_time = Duration::from_secs(60);
    for _ in 0..DAY / 30 {
        assert_eq!(node.pass(30), Status::Healthy);
    }
    node.gpus[1] = SLOW;
    assert_eq!(node.pass(20 * 60), Status::Problem);
}

#[test]
fn gpu_probes_that_were_parted_come_to_share_their_rounds_again() {
    for parted_by in [30, 140, 160, 250] {
        let probes = [Probe::Allreduce, Probe::Pcie];
        let mut node = TwoGpus::new(&probes, Mode::Periodic, NodeState::default());
        node.pass(HOUR + parted_by);
        node.scheduler.make_due(&[Probe::Pcie]);
        node.pass(2 * LONGEST_PERIOD);
        node.rounds = 0;
        node.runs = [0; 2];
        node.pass(DAY);
        assert_eq!(node.runs[0], 2 * node.rounds);
        assert!((280..=296).contains(&node.rounds), "{}", node.rounds);
    }
}

#[test]
fn a_period_that_was_set_is_not_shortened_to_share_a_round() {
    let mut node = TwoGpus::new(
        &[Probe::Allreduce, Probe::Pcie],
        Mode::Periodic,
        NodeState::default(),
    );
    node.scheduler.settings.probes.pcie.period = Duration::from_secs(420);
    node.pass(HOUR);
    let before = node.snapshot().probes[1].runs[&Outcome::Ok];
    node.pass(DAY);
    let runs = node.snapshot().probes[1].runs[&Outcome::Ok] - before;
    // A day has 206 such periods.
    assert!((200..=212).contains(&runs), "{runs}");
}

#[test]
fn a_slow_copy_is_confirmed_beside_its_siblings() {
    let mut node = TwoGpus::learned();
    node.gpus[1] = SLOW;
    assert_eq!(node.pass(LONGEST_PERIOD), Status::Healthy);
    assert_eq!(node.pass(LONGEST_PERIOD), Status::Problem);
    assert!(
        node.runs[0] == node.runs[1] && node.runs[1] >= 6,
        "{:?}",
        node.runs
    );
}

#[test]
fn where_the_host_plays_no_part_only_the_slow_target_is_measured_again() {
    let mut node = TwoGpus::new(&[Probe::PeerCopy], Mode::Periodic, NodeState::default());
    node.pass(200);
    node.runs = [0; 2];
    node.gpus[1] = SLOW;
    node.scheduler.make_due(&[Probe::PeerCopy]);
    assert_eq!(node.pass(LONGEST_PERIOD), Status::Problem);
    assert!(node.runs[0] <= 2 && node.runs[1] >= 6, "{:?}", node.runs);
}

#[test]
fn waiting_for_a_busy_gpu_does_not_probe_the_free_one_more_often() {
    let mut node = TwoGpus::learned();
    node.gpus[1] = BUSY;
    assert_eq!(node.pass(600), Status::Healthy);
    assert_eq!(node.pass(3000), Status::Unknown);
    assert!(node.runs[0] <= 13, "{:?}", node.runs);
    node.gpus[1] = NORMAL;
    assert_eq!(node.pass(33), Status::Healthy);
}

#[test]
fn a_failing_gpu_is_a_problem_and_is_tried_ever_less_often() {
    let mut node = TwoGpus::learned();
    node.gpus[0] = Err(Reason::Crashed);
    assert_eq!(node.pass(500), Status::Problem);
    node.pass(DAY);
    assert!(node.runs[0] < 35 && node.runs[1] > 280, "{:?}", node.runs);
}

#[test]
fn a_check_repeats_a_low_reading_until_it_is_confirmed() {
    let state = TwoGpus::learned().scheduler.state;
    let mut node = TwoGpus::new(&[Probe::Pcie], Mode::OnRequest, state);
    node.gpus[0] = SLOW;
    node.ask_for_a_check(600);
    // Six samples, a minute apart.
    node.pass(299);
    assert_eq!(node.answer(), None);
    node.pass(32);
    assert_eq!(node.answer(), Some(Status::Problem));
    assert_eq!(node.runs, [6, 6]);
}

#[test]
fn a_check_forgives_a_dip_after_one_good_sample_and_a_deep_one_after_six() {
    for (dip, good_samples) in [(Ok(75.0), 1), (SLOW, 6), (Err(Reason::Crashed), 6)] {
        let mut node = TwoGpus::learned();
        node.gpus[0] = dip;
        node.ask_for_a_check(600);
        node.gpus[0] = NORMAL;
        node.pass(60 * good_samples - 1);
        assert_eq!(node.answer(), None);
        node.pass(6 * good_samples + 1);
        assert_eq!(node.answer(), Some(Status::Healthy));
    }
}

#[test]
fn a_check_answers_at_once_if_no_further_sample_could_count_in_time() {
    let mut node = TwoGpus::learned();
    node.gpus[0] = SLOW;
    node.ask_for_a_check(30);
    assert_eq!(node.answer(), Some(Status::Unknown));
}

#[test]
fn our_own_trouble_is_a_warning_and_makes_the_status_unknown() {
    let mut node = TwoGpus::learned();
    node.gpus[0] = Err(Reason::SystemError);
    for seconds in [LONGEST_PERIOD, DAY] {
        assert_eq!(node.pass(seconds), Status::Unknown);
    }
    let [finding] = &node.snapshot().findings[..] else {
        panic!("{:?}", node.snapshot().findings)
    };
    assert_eq!(
        (finding.cause, finding.level),
        (Cause::CannotMeasure, Level::Warning)
    );
    node.gpus[0] = NORMAL;
    assert_eq!(node.pass(LONGEST_PERIOD), Status::Healthy);
    assert_eq!(node.snapshot().findings, []);
}

#[test]
fn a_check_that_runs_out_of_time_or_is_skipped_cannot_tell() {
    let mut node = TwoGpus::learned();
    node.gpus[0] = SLOW;
    node.ask_for_a_check(90);
    assert_eq!(node.pass(90), Status::Healthy);
    assert_eq!(node.answer(), Some(Status::Unknown));

    let mut node = TwoGpus::learned();
    node.gpus[0] = BUSY;
    node.ask_for_a_check(90);
    assert_eq!(node.answer(), Some(Status::Unknown));
}

#[test]
fn a_round_that_began_before_a_check_does_not_answer_it() {
    let mut node = TwoGpus::fresh();
    let Some(Action::StartRound(mut requests)) = node.scheduler.step(Event::Tick, node.now()).pop()
    else {
        panic!("the first tick starts a round")
    };
    let earlier = node.run(requests.remove(0));
    node.ask_for_a_check(600);
    node.gpus[0] = Err(Reason::WrongData);
    node.send(Event::Reported(earlier));
    node.send(Event::RoundEnded(None));
    assert_eq!(node.answers.len(), 1);
    assert_eq!(node.answer(), Some(Status::Problem));
}

#[test]
fn a_round_that_cannot_see_the_gpus_clears_no_failure() {
    let mut node = TwoGpus::learned();
    node.gpus[0] = Err(Reason::Crashed);
    assert_eq!(node.pass(500), Status::Problem);
    let unloaded = TargetReport::unmeasured(&Target::All, Reason::DriverMissing.because(""));
    node.send(Event::Reported(ProbeReport {
        survey_failed: true,
        ..ProbeReport::new(Probe::Pcie, vec![unloaded])
    }));
    assert_eq!(node.snapshot().status, Status::Problem);
}

#[test]
fn a_passive_probe_that_blocks_is_reported_and_stalls_nothing_else() {
    let mut node = TwoGpus::new(
        &[Probe::Pcie, Probe::Knem],
        Mode::Periodic,
        NodeState::default(),
    );
    assert_eq!(node.pass(200), Status::Problem);
    let snapshot = node.snapshot();
    assert_eq!(
        [snapshot.probes[0].reason, snapshot.probes[1].reason],
        [Reason::Measured, Reason::Timeout]
    );
}

#[test]
fn an_overdue_target_runs_when_a_job_ends_and_is_retried_quickly_while_its_memory_drains() {
    let mut node = TwoGpus::learned();
    node.gpus[1] = BUSY;
    assert_eq!(node.pass(HOUR), Status::Unknown);
    node.runs = [0; 2];
    node.send(Event::GpuReleased);
    assert_eq!(node.runs, [0, 1]);
    node.gpus[1] = NORMAL;
    assert_eq!(node.pass(1), Status::Healthy);

    let runs = node.runs;
    node.send(Event::GpuReleased);
    assert_eq!(node.runs, runs, "what is not overdue waits for its turn");
}

#[test]
fn a_target_is_unmeasured_since_its_last_reading_or_since_it_was_first_seen() {
    let mut node = TwoGpus::fresh();
    node.gpus[1] = BUSY;
    node.pass(2 * HOUR);
    assert!(node.seconds_unmeasured(0) <= LONGEST_PERIOD);
    assert_eq!(node.seconds_unmeasured(1), 2 * HOUR);
}

#[test]
fn a_clock_that_jumps_neither_stalls_probes_nor_moves_a_baseline_nor_makes_a_verdict() {
    for jump in [-1e9, -3600.0, 3600.0, 1e9] {
        let mut node = TwoGpus::learned();
        node.wall_at_start += jump;
        node.send(Event::Tick);
        assert_eq!(node.pass(1), Status::Healthy);

        node.gpus[0] = SLOW;
        node.wall_at_start += jump / 2.0;
        node.send(Event::Tick);
        assert_eq!(node.pass(290), Status::Healthy);
        assert_eq!(node.pass(60), Status::Problem);
        assert_eq!(node.pcie().readings[0].baseline, Some(100.0));
    }
}

#[test]
fn a_state_that_is_read_late_adds_its_open_findings_to_those_found_meanwhile() {
    let read_ports = |node: &mut TwoGpus, flaps: [u64; 2]| {
        let mut ports = vec![port(0, "mlx5_0", 4), port(1, "mlx5_1", 4)];
        ports[0].flaps = flaps[0];
        ports[1].flaps = flaps[1];
        node.send(Event::Reported(ProbeReport {
            telemetry: Some(Telemetry::PortCounters(ports, Vec::new())),
            ..ProbeReport::new(Probe::RdmaPorts, Vec::new())
        }));
    };
    let new_node = || TwoGpus::new(&[Probe::RdmaPorts], Mode::Periodic, NodeState::default());
    let mut before_restart = new_node();
    read_ports(&mut before_restart, [3, 0]);
    let mut node = new_node();
    read_ports(&mut node, [0, 3]);

    node.scheduler.resume_from(before_restart.scheduler.state);
    read_ports(&mut node, [0, 3]);

    let findings = node.snapshot().findings;
    let flapping: Vec<_> = findings
        .iter()
        .filter(|finding| finding.cause == Cause::PortFlapping)
        .map(|finding| finding.device.as_str())
        .collect();
    assert_eq!(flapping, ["mlx5_0:1", "mlx5_1:1"]);
}

#[test]
fn without_persistence_the_driver_is_read_half_as_often() {
    let node = TwoGpus::fresh();
    let now = node.now();
    let mut scheduler = node.scheduler;
    let mut seconds = |persistence| {
        let mut topology = crate::fixtures::topology(2);
        topology.gpus[1].persistence = persistence;
        scheduler.telemetry.topology = Some(topology.into());
        [Probe::GpuLinks, Probe::RdmaPorts, Probe::Pcie]
            .map(|probe| scheduler.delay(Need::Routine, probe, 0.5, now).as_secs())
    };
    assert_eq!(seconds(Some(true)), [30, 15, 300]);
    assert_eq!(seconds(Some(false)), [60, 15, 300]);
}
