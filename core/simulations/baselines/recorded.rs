//! A month of a healthy node of eight GPUs on recorded noise, with CPU-only jobs for a third of it.
//!
//! Each GPU plays its own blocks, though real siblings may well wander together. That is the harder
//! case for a rule that compares them.

use fastrand::Rng;

use super::RUN_SECONDS;
use super::recording::{Phase, Player, RECORDINGS, Recording};
use crate::model::settings::Settings;
use crate::model::{
    Conditions, Measure, Probe, ProbeReport, Sample, Setup, SiblingClass, Target, TargetReport,
    Timestamp,
};
use crate::monitor::scheduler::timetable::delay;
use crate::simulations::noise::exponential;
use crate::simulations::{HOUR, MONTH};
use crate::state::NodeState;

const GPUS: u32 = 8;
const GPUS_PER_NUMA_NODE: u32 = 4;
const MEAN_IDLE_SECONDS: f64 = 4.0 * HOUR;
const MEAN_JOB_SECONDS: f64 = 2.0 * HOUR;

/// What a month has brought.
#[derive(Default)]
pub struct Month {
    pub has_fault: bool,
    pub copy_runs: u64,
    /// The time without a job, and the part of it in which the host was said to be slow.
    pub idle_seconds: f64,
    pub idle_seconds_with_warning: f64,
}

/// A stretch of time in which the host does one thing.
struct Stretch {
    phase: Phase,
    host_load: f64,
    ends_at: f64,
}

impl Stretch {
    fn draw(phase: Phase, now: f64, random: &mut Rng) -> Self {
        let (mean_seconds, host_load) = match phase {
            Phase::Idle => (MEAN_IDLE_SECONDS, 0.0),
            // Half of the jobs do not show in the load, as when they belong to another guest.
            Phase::CpuJob => (MEAN_JOB_SECONDS, f64::from(random.bool())),
        };
        Self {
            phase,
            host_load,
            ends_at: now + mean_seconds * exponential(random),
        }
    }

    fn next(&self, random: &mut Rng) -> Self {
        let phase = match self.phase {
            Phase::Idle => Phase::CpuJob,
            Phase::CpuJob => Phase::Idle,
        };
        Self::draw(phase, self.ends_at, random)
    }
}

/// A probe whose targets all run together, as soon as any is due.
struct PlayedProbe {
    report: ProbeReport,
    /// One for each sample of the report, in its order.
    players: Vec<Player>,
    due_at: f64,
}

impl PlayedProbe {
    fn new(
        probe: Probe,
        mut results: Vec<TargetReport>,
        recording: &'static Recording,
        random: &mut Rng,
    ) -> Self {
        let mut players = Vec::new();
        for result in &mut results {
            for &measure in probe.measures() {
                let mut sample = Sample::new(measure, 1.0, Setup::new(1024, []));
                if probe == Probe::Pcie {
                    sample.sibling_class = Some(SiblingClass::Unknown);
                }
                result.samples.push(sample);
                players.push(Player::new(recording, measure, random));
            }
        }
        Self {
            report: ProbeReport::new(probe, results),
            players,
            due_at: 0.0,
        }
    }

    fn run(
        &mut self,
        state: &mut NodeState,
        stretch: &Stretch,
        settings: &Settings,
        random: &mut Rng,
    ) {
        let mut players = self.players.iter_mut();
        for result in &mut self.report.targets {
            result.conditions.host_load = Some(stretch.host_load);
            for (sample, player) in result.samples.iter_mut().zip(&mut players) {
                sample.value = player.next(stretch.phase, random);
            }
        }
        state.record(&self.report, Timestamp(self.due_at), settings);

        let (probe, chance) = (self.report.probe, random.f64());
        let needs = state
            .planned(probe)
            .map(|(_, record)| record.need(&settings.baseline));
        let period = settings.timing(probe).period;
        let soonest = needs
            .map(|need| delay(need, period, settings, chance))
            .min();
        self.due_at += RUN_SECONDS + soonest.unwrap().as_secs_f64();
    }
}

fn without_samples(target: &str, numa_node: u32) -> TargetReport {
    let conditions = Conditions {
        numa_node: Some(numa_node),
        ..Conditions::default()
    };
    TargetReport::measured(&Target::parse(target), Vec::new(), conditions)
}

fn any_recording(random: &mut Rng) -> &'static Recording {
    &RECORDINGS[random.usize(..RECORDINGS.len())]
}

fn any_phase(random: &mut Rng) -> Phase {
    if random.u32(..3) == 0 {
        Phase::CpuJob
    } else {
        Phase::Idle
    }
}

/// A month from a node's first run. It ends early at a fault.
pub fn month(random: &mut Rng) -> Month {
    let settings = Settings::default();
    let recording = any_recording(random);
    let gpus = (0..GPUS)
        .map(|gpu| without_samples(&format!("0000:{gpu}a:00.0"), gpu / GPUS_PER_NUMA_NODE));
    let mut copies = PlayedProbe::new(Probe::Pcie, gpus.collect(), recording, random);
    let mut allreduce = PlayedProbe::new(
        Probe::Allreduce,
        vec![without_samples("all", 0)],
        recording,
        random,
    );
    let mut stretch = Stretch::draw(any_phase(random), 0.0, random);
    let mut state = NodeState::default();
    let mut month = Month::default();
    while copies.due_at < MONTH && !month.has_fault {
        let next = if copies.due_at < allreduce.due_at {
            &mut copies
        } else {
            &mut allreduce
        };
        while stretch.ends_at < next.due_at {
            stretch = stretch.next(random);
        }
        let ran_at = next.due_at;
        next.run(&mut state, &stretch, &settings, random);

        let probe = next.report.probe;
        month.has_fault = state.planned(probe).any(|(_, record)| record.is_degraded());
        if probe == Probe::Pcie {
            month.copy_runs += 1;
        }
        if probe == Probe::Pcie && stretch.phase == Phase::Idle {
            let seconds = next.due_at - ran_at;
            month.idle_seconds += seconds;
            if state.slow_targets(probe) > 0 {
                month.idle_seconds_with_warning += seconds;
            }
        }
    }
    month
}

/// Draws the healthy bus bandwidths of one machine in one phase.
pub fn bus_bandwidths(random: &mut Rng) -> impl FnMut(&mut Rng) -> f64 + use<> {
    let mut player = Player::new(any_recording(random), Measure::BusBandwidth, random);
    let phase = any_phase(random);
    move |random| player.next(phase, random)
}
