//! The sweep of a collective, in which all processes take each step together.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Sweep;
use super::times::Times;
use crate::bench::path_check::ObservedPath;
use crate::bench::{Network, PathCheck, Progress};
use crate::model::settings::spell_size;
use crate::model::{Cause, Collective, InPlace, ProbeError, Reason, Row, Suspect, text};
use crate::probes::kit::sweep::{GpuSetup, RankAssignment, Step, Timing};
use crate::worker::Session;

/// The share of the free GPU memory that our buffers may take. NCCL's own come out of the rest.
const USABLE_MEMORY_SHARE: f64 = 0.8;
/// An input and an output.
const BUFFERS_PER_RANK: f64 = 2.0;
/// A run for a time is verified, and can be stopped, this often.
const BATCH_SECONDS: f64 = 0.25;
const MAX_BATCH_ITERATIONS: u32 = 5000;

/// What all processes create their ranks from.
#[derive(Serialize, Deserialize)]
struct GroupSetup {
    /// What the leader's worker found, with the free memory and NVLinks of the whole group.
    gpus: GpuSetup,
    /// The highest link rate of any process.
    fastest_link_rate: Option<f64>,
    seed: u32,
}

/// The result at one size.
struct Measurement {
    row: Row,
    /// The timings behind the row, for their transports and faults.
    timings: Vec<Timing>,
}

impl Sweep<'_> {
    pub(super) fn run_collective(
        &mut self,
        session: &mut Session,
        collective: Collective,
    ) -> Result<(), ProbeError> {
        let setup = self
            .process_group
            .all_reduce(session.wait_for_gpus()?, GroupSetup::new)?;
        self.create_ranks(session, &setup)?;
        let run_index = self.add_run(self.template.variant.clone());
        (self.watcher)(Progress::Began(self.report));

        let mut observed = ObservedPath {
            transports: BTreeSet::new(),
            has_nvlink: setup.gpus.has_nvlink,
        };
        for size_bytes in self.report.sizes.clone() {
            let Measurement { row, timings } = match self.request.duration {
                Some(duration) => self.measure_for(duration, session, collective, size_bytes)?,
                None => self.measure(session, collective, size_bytes)?,
            };
            // NCCL connects as it needs to, so any size may bring a new transport.
            for timing in &timings {
                observed.transports.extend(&timing.transports);
            }
            self.check_path(&observed)?;
            for fault in timings.iter().filter_map(|timing| timing.fault.as_ref()) {
                self.report
                    .add_error(self.request.probe(), self.target, fault);
                self.report.mark_runs_failed(fault);
            }
            self.add_row(run_index, row);
        }
        Ok(())
    }

    fn rank_count(&self) -> u32 {
        self.template.ranks.unwrap_or(1)
    }

    /// Enters the setup in the report, and has the worker create its ranks and their buffers.
    fn create_ranks(&mut self, session: &Session, setup: &GroupSetup) -> Result<(), ProbeError> {
        let gpus = &setup.gpus;
        let largest_bytes = self.fit_sizes_to_memory(gpus.free_bytes)?;
        self.report.library_version = gpus.library_version.as_deref().map(text::one_line);
        self.report.gpu_link_rate = setup.fastest_link_rate;
        if let Some(rate) = gpus.link_rate
            && self.is_bound_by_gpu_links()
        {
            self.report.set_link_rate(self.target, rate);
        }
        let Some(id) = gpus.id else {
            return Err(Reason::WorkerBroken.because("rank 0 has no id"));
        };
        session.assign_ranks(&RankAssignment {
            id,
            first_rank: self.first_rank,
            ranks: self.rank_count(),
            largest_bytes,
            seed: setup.seed,
        })
    }

    /// Drops the sizes that do not fit the free GPU memory, and returns the largest that is left.
    fn fit_sizes_to_memory(&mut self, free_bytes: Option<u64>) -> Result<u64, ProbeError> {
        let limit = memory_limit(free_bytes);
        let is_limited = self.report.sizes.iter().any(|size| *size > limit);
        if is_limited {
            self.report.size_limit = Some(limit);
        }
        self.report.sizes = self.request.sizes_within(self.rank_count(), limit);

        let Some(&largest_bytes) = self.report.sizes.last() else {
            return Err(Reason::GpuBusy.because("no GPU memory is free"));
        };
        if is_limited {
            self.report.note(&format!(
                "Sizes end at {}, to stay within 80% of the free GPU memory.",
                spell_size(largest_bytes)
            ));
        }
        Ok(largest_bytes)
    }

    /// Whether the links between the GPUs of one node are what limits the collective.
    fn is_bound_by_gpu_links(&self) -> bool {
        self.template.nodes == Some(1)
            && self.rank_count() > 1
            && matches!(self.request.network, Network::Auto | Network::Nvlink)
    }

    /// Measures the requested number of iterations, out of place and then in place.
    fn measure(
        &self,
        session: &mut Session,
        collective: Collective,
        size_bytes: u64,
    ) -> Result<Measurement, ProbeError> {
        let timings = self.step_together(session, &self.requested_step(size_bytes))?;
        let out_of_place = &timings[0];
        let mut row = self.row(collective, size_bytes, out_of_place.seconds[0], &timings);
        row.in_place = timings.get(1).map(|in_place| InPlace {
            seconds: in_place.seconds[0],
            wrong: in_place.wrong,
        });
        Ok(Measurement { row, timings })
    }

    /// Measures batches of operations until `duration` has passed, or the data is wrong.
    fn measure_for(
        &mut self,
        duration: Duration,
        session: &mut Session,
        collective: Collective,
        size_bytes: u64,
    ) -> Result<Measurement, ProbeError> {
        let mut step = Step {
            size_bytes,
            warmups: self.request.warmups,
            iterations: 1,
            is_each_timed: true,
        };
        let first_batch = self.step_together(session, &step)?;
        step.warmups = 0;

        let started = Instant::now();
        let mut times = Times::default();
        let mut later_batch = None;
        loop {
            let latest = &later_batch.as_ref().unwrap_or(&first_batch)[0];
            for seconds in &latest.seconds {
                times.add(*seconds);
            }
            let share = started.elapsed().div_duration_f64(duration);
            (self.watcher)(Progress::Reached(share.min(1.0)));

            let next_iterations = if share >= 1.0 || latest.wrong > 0 {
                None
            } else {
                let time_left = duration.saturating_sub(started.elapsed());
                Some(batch_iterations(time_left, &times))
            };
            // The leader's clock decides for all.
            let Some(iterations) = self.process_group.broadcast(next_iterations)? else {
                break;
            };
            step.iterations = iterations;
            later_batch = Some(self.step_together(session, &step)?);
        }

        // The first batch has the transports, and only the last can have wrong data.
        let mut timings = first_batch;
        timings.extend(later_batch.unwrap_or_default());
        let mut row = self.row(collective, size_bytes, times.mean(), &timings);
        row.spread = Some(times.spread());
        Ok(Measurement { row, timings })
    }

    /// Takes one step in every process, and returns the slowest times with everyone's errors.
    ///
    /// There is at least one timing, and each has at least one time.
    fn step_together(&self, session: &mut Session, step: &Step) -> Result<Vec<Timing>, ProbeError> {
        let mut own = session.step(step)?;
        if self.template.nodes > Some(1)
            && let Some(rank) = self.report.ranks.get(self.first_rank as usize)
        {
            for fault in own.iter_mut().filter_map(|timing| timing.fault.as_mut()) {
                *fault = on_host(&rank.host, fault);
            }
        }
        let merged = self.process_group.all_reduce(own, merge_processes)?;
        if merged.is_empty() || merged.iter().any(|timing| timing.seconds.is_empty()) {
            return Err(Reason::PeerLost.because("node rank 0 sent no time"));
        }
        Ok(merged)
    }

    fn row(
        &self,
        collective: Collective,
        size_bytes: u64,
        seconds: f64,
        timings: &[Timing],
    ) -> Row {
        let bandwidth = size_bytes as f64 / seconds;
        let bus_bandwidth = bandwidth * collective.bus_factor(self.rank_count());
        let wrong_counts = timings.iter().map(|timing| timing.wrong);
        Row {
            size_bytes,
            seconds: Some(seconds),
            bandwidth_bytes_per_second: Some(bandwidth),
            bus_bandwidth_bytes_per_second: Some(bus_bandwidth),
            wrong: wrong_counts.reduce(u64::saturating_add),
            ..Row::default()
        }
    }

    /// Enters the path in the report, and fails if it is not the one that was asked for.
    fn check_path(&mut self, observed: &ObservedPath) -> Result<(), ProbeError> {
        let path = PathCheck::new(self.route, observed);
        self.report.path = Some(path.clone());
        if !self.report.is_off_path() {
            return Ok(());
        }
        let suspect = Suspect::Target(self.target.clone());
        let probe = self.request.probe();
        self.report
            .add_finding(Cause::TransportFallback, suspect, probe, &path.detail);
        Err(Reason::PathNotTaken.because(path.detail))
    }
}

impl GroupSetup {
    /// `all` is what each process's worker found, the leader's first.
    fn new(all: Vec<GpuSetup>) -> Self {
        let gpus = GpuSetup {
            free_bytes: all.iter().filter_map(|gpus| gpus.free_bytes).min(),
            has_nvlink: all.iter().any(|gpus| gpus.has_nvlink),
            ..all[0].clone()
        };
        let link_rates = all.iter().filter_map(|gpus| gpus.link_rate);
        Self {
            gpus,
            fastest_link_rate: link_rates.reduce(f64::max),
            seed: fastrand::u32(..),
        }
    }
}

/// The largest size whose buffers fit a rank's free GPU memory.
pub(in crate::bench) fn memory_limit(free_bytes: Option<u64>) -> u64 {
    match free_bytes {
        Some(free) => (free as f64 * USABLE_MEMORY_SHARE / BUFFERS_PER_RANK) as u64,
        None => u64::MAX,
    }
}

/// How many operations fill the next batch, going by the times so far.
fn batch_iterations(time_left: Duration, times: &Times) -> u32 {
    let seconds = time_left.as_secs_f64().min(BATCH_SECONDS);
    let iterations = (seconds / times.mean()) as u32;
    iterations.clamp(1, MAX_BATCH_ITERATIONS)
}

/// The fault with its host's name, since a GPU's address is not unique across nodes.
fn on_host(host: &str, fault: &ProbeError) -> ProbeError {
    let mut named = fault
        .reason
        .because(format_args!("{host}: {}", fault.detail));
    named.culprit = fault.culprit.as_ref().map(|gpu| format!("{host}/{gpu}"));
    named
}

/// Merges the timings of each process into those of the whole group.
fn merge_processes(all: Vec<Vec<Timing>>) -> Vec<Timing> {
    let mut processes = all.into_iter();
    let mut merged = processes.next().unwrap_or_default();
    for timings in processes {
        for (timing, other) in merged.iter_mut().zip(timings) {
            merge_timing(timing, other);
        }
    }
    merged
}

/// Keeps the slower of each time, the first fault, and the wrong elements and transports of both.
fn merge_timing(timing: &mut Timing, other: Timing) {
    for (seconds, other_seconds) in timing.seconds.iter_mut().zip(other.seconds) {
        *seconds = seconds.max(other_seconds);
    }
    timing.wrong = timing.wrong.saturating_add(other.wrong);
    if timing.fault.is_none() {
        timing.fault = other.fault;
    }
    timing.transports.extend(other.transports);
    timing.transports.sort();
    timing.transports.dedup();
}
