//! An NCCL sum over all GPUs: bus bandwidth at one large size, latency at 8 bytes.

mod rank;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::thread;

use self::rank::Rank;
use super::pattern::{POISON, Pattern, Summands};
use super::{Bench, gpu_setup, repeats};
use crate::formats::nccl_log;
use crate::model::settings::Settings;
use crate::model::units::median;
use crate::model::{ALL, Gpu, GpuInfo, Measure, Obstacle, Part, Reason, SWITCH, Sample, Subject, Survey, TargetReport};
use crate::sys::gpu::{Buffer, Runtime};
use crate::sys::nccl::{Communicator, Nccl};

const BANDWIDTH_SECONDS: f64 = 0.02;
const LATENCY_WORDS: usize = 2;
const LATENCY_BATCHES: usize = 3;
const MAX_QUEUED_AHEAD: u32 = 7;
/// As many as nccl-tests averages over.
const OPERATIONS: u32 = 20;
const MAX_LOG_BYTES: u64 = 16 << 20;

pub(super) fn plan(survey: &Survey, settings: &Settings) -> Result<Vec<Subject>, Obstacle> {
    let gpus = survey.gpus.clone()?;
    if gpus.len() == 1 && settings.probes.allreduce.ranks_per_gpu == 1 {
        return Err(Reason::SingleGpu.because("with one GPU an allreduce crosses no link"));
    }
    let over = |gpus: Vec<Gpu>| {
        let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address.as_str()).collect();
        let is_all = survey.gpus_on_bus.iter().all(|address| addresses.contains(&address.as_str()));
        Subject::new(if is_all { ALL.to_owned() } else { addresses.join("+") }, Part::Gpus(gpus))
    };
    // An owner's share of the node is verified and gets no baseline: eight GPUs have 247 such sets.
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    for gpu in gpus.iter().filter(|gpu| gpu.lent_by.is_some()) {
        shares.entry(&gpu.lent_by).or_default().push(gpu.clone());
    }
    let shares = shares.into_values().filter(|share| (2..gpus.len()).contains(&share.len()));
    Ok(std::iter::once(over(gpus.clone()))
        .chain(shares.map(|share| Subject { follow_up: true, ..over(share) }))
        .collect())
}

/// The node's NCCL configuration applies as it does to a job, but for what keeps the probe harmless.
pub(super) fn environment(settings: &Settings, log: &File) -> Vec<(&'static str, Option<OsString>)> {
    let mut variables = vec![
        ("NCCL_SOCKET_IFNAME", Some("=lo".into())),
        ("NCCL_RAS_ENABLE", Some("0".into())),
        ("NCCL_COMM_ID", None),
        ("NCCL_DEBUG", Some("INFO".into())),
        ("NCCL_DEBUG_SUBSYS", Some("INIT".into())),
        ("NCCL_DEBUG_FILE", Some(format!("/proc/self/fd/{}", log.as_raw_fd()).into())),
    ];
    if settings.probes.allreduce.ranks_per_gpu > 1 {
        variables.push(("NCCL_MULTI_RANK_GPU_ENABLE", Some("1".into())));
    }
    variables
}

pub(super) fn measure(bench: &Bench, subject: &Subject) -> Result<TargetReport, Obstacle> {
    let Settings { libraries, probes, .. } = &bench.settings;
    let per_gpu = probes.allreduce.ranks_per_gpu as usize;
    let gpus: Vec<&Gpu> = subject.gpus().iter().flat_map(|gpu| std::iter::repeat_n(gpu, per_gpu)).collect();
    let words = probes.allreduce.size as usize / size_of::<f32>();
    let summands = Summands::new(Pattern::random(), gpus.len() as u32);

    // Start-up is nearly all of the cost, so whatever can overlap does.
    let (nccl, ranks) = both(
        || Nccl::load(&libraries.nccl),
        || {
            let runtime = Runtime::load(libraries)?;
            each((0..).zip(&gpus), |(index, gpu)| Rank::open(runtime, gpu, index, words))
        },
    )?;
    let [major, minor, patch] = nccl.version()?;
    if per_gpu > 1 && (major, minor) < (2, 30) {
        let detail = format!("several ranks on one GPU need NCCL 2.30, and this is {major}.{minor}.{patch}");
        return Err(Reason::LibraryMissing.because(detail));
    }
    let devices: Vec<_> = ranks.iter().map(|rank| &rank.device).collect();
    let fill_and_describe = || {
        each(&ranks, |rank| rank.write_input(summands))?;
        Ok(subject.gpus().iter().map(|gpu| bench.describe(gpu)).collect::<Vec<_>>())
    };
    let (described, communicator) = both(fill_and_describe, || nccl.connect(&devices))?;

    let (seconds, latency) = Collective { communicator, ranks: &ranks }.time_both()?;
    let (mut conditions, _) =
        both(|| Ok(bench.conditions(subject.gpus())), || each(&ranks, |rank| rank.verify(summands)))?;

    let sample =
        |measure, words, value| Sample::new(measure, value, gpu_setup(words * size_of::<f32>(), gpus.iter().copied()));
    let bandwidth = sample(Measure::BusBandwidth, words, bus_bandwidth(words * size_of::<f32>(), gpus.len(), seconds));
    let link_rate = switched_rate(&described).filter(|_| per_gpu == 1);
    let samples = vec![Sample { link_rate, ..bandwidth }, sample(Measure::Latency, LATENCY_WORDS, latency)];

    let mut log = Vec::new();
    let _ = (&bench.nccl_log).take(MAX_LOG_BYTES).read_to_end(&mut log);
    conditions.transports = nccl_log::transports(&String::from_utf8_lossy(&log));
    conditions.library_version = Some(format!("{major}.{minor}.{patch}"));
    conditions.nccl_settings = bench.nccl_settings.clone();
    conditions
        .nccl_settings
        .retain(|name, _| environment(&bench.settings, &bench.nccl_log).iter().all(|(ours, _)| ours != name));
    Ok(TargetReport::measured(&subject.target, samples, conditions))
}

/// The one-way NVLink rate of the slowest GPU, if all are behind switches. Elsewhere no one rate bounds an allreduce.
fn switched_rate(gpus: &[GpuInfo]) -> Option<f64> {
    let rate = |gpu: &GpuInfo| {
        gpu.nvlink_bytes_per_second
            .filter(|_| gpu.links_to(SWITCH) > 0)
            .map(|rate| rate * gpu.links_up().unwrap_or(0) as f64)
    };
    gpus.iter().map(rate).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
}

/// The rate at which a ring would have to move data over each link, as nccl-tests defines it.
fn bus_bandwidth(bytes: usize, ranks: usize, seconds: f64) -> f64 {
    let ranks = ranks as f64;
    bytes as f64 / seconds * 2.0 * (ranks - 1.0) / ranks
}

/// Each rank's input and output.
type Buffers = [(Buffer, Buffer)];

struct Collective<'a> {
    communicator: Communicator<'a>,
    ranks: &'a [Rank],
}

impl Collective<'_> {
    /// Seconds for one large sum and for one small one. The outputs then hold what was timed last.
    fn time_both(&self) -> Result<(f64, f64), Obstacle> {
        let buffers = |output: fn(&Rank) -> Buffer| -> Vec<_> {
            self.ranks.iter().map(|rank| (rank.input, output(rank))).collect()
        };
        let (large, small) = (buffers(|rank| rank.output), buffers(|rank| rank.small_output));
        // The first operation of each size also makes its connections.
        self.time(&large, 1, &[])?;
        let once = self.time(&large, 1, &[])?;

        // One thread launches small sums more slowly than the GPUs run them. Queued up behind large
        // ones they run back to back, so the result is the interconnect's and not the host's.
        let launching = self.time(&small, OPERATIONS, &[])? * f64::from(OPERATIONS);
        let ahead = vec![large.as_slice(); 1 + repeats(once, 1.5 * launching, 0..=MAX_QUEUED_AHEAD) as usize];
        let batches = (0..LATENCY_BATCHES).map(|_| self.time(&small, OPERATIONS, &ahead));
        let latency = median(batches.collect::<Result<Vec<_>, _>>()?);

        Ok((self.time(&large, repeats(once, BANDWIDTH_SECONDS, 3..=OPERATIONS), &[])?, latency))
    }

    /// Seconds for one operation on the slowest rank, into outputs that were poisoned first.
    fn time(&self, buffers: &Buffers, operations: u32, untimed: &[&Buffers]) -> Result<f64, Obstacle> {
        for (rank, (_, output)) in self.ranks.iter().zip(buffers) {
            rank.device.fill(*output, POISON)?;
        }
        untimed.iter().try_for_each(|buffers| self.communicator.all_reduce(buffers))?;
        // A tiny sum lines the ranks up, so that no stopwatch counts another rank's late start.
        let barrier: Vec<_> = self.ranks.iter().map(|rank| (rank.input, rank.barrier_output)).collect();
        self.communicator.all_reduce(&barrier)?;
        self.ranks.iter().try_for_each(|rank| rank.device.start_stopwatch())?;
        (0..operations).try_for_each(|_| self.communicator.all_reduce(buffers))?;
        self.ranks.iter().try_for_each(|rank| rank.device.stop_stopwatch())?;
        let slowest =
            self.ranks.iter().try_fold(0.0, |slowest, rank| Ok(rank.device.read_stopwatch()?.max(slowest)))?;
        Ok(slowest / f64::from(operations))
    }
}

/// Runs `aside` on another thread while this one runs `here`.
fn both<A: Send, B>(
    aside: impl FnOnce() -> Result<A, Obstacle> + Send,
    here: impl FnOnce() -> Result<B, Obstacle>,
) -> Result<(A, B), Obstacle> {
    thread::scope(|scope| {
        let aside = thread::Builder::new().spawn_scoped(scope, aside);
        let here = here();
        Ok((join(aside)?, here?))
    })
}

/// Runs `work` on every item at once.
fn each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R, Obstacle> + Sync,
) -> Result<Vec<R>, Obstacle> {
    thread::scope(|scope| {
        let spawn = |item| thread::Builder::new().spawn_scoped(scope, || work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        threads.into_iter().map(join).collect()
    })
}

fn join<R>(thread: std::io::Result<thread::ScopedJoinHandle<Result<R, Obstacle>>>) -> Result<R, Obstacle> {
    let thread = thread.map_err(Obstacle::system("start a thread"))?;
    thread.join().unwrap_or_else(|_| Err(Reason::Crashed.because("a thread of the worker panicked")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bus_bandwidth_follows_the_ring_formula() {
        assert_eq!(bus_bandwidth(1000, 2, 0.5), 2000.0);
        assert_eq!(bus_bandwidth(1000, 8, 1.0), 1750.0);
    }

    #[test]
    fn some_of_the_gpus_are_another_target_than_all() {
        let mut survey = Survey::idle(3);
        let target = |survey: &Survey| plan(survey, &Settings::default()).unwrap().remove(0).target;
        assert_eq!(target(&survey), "all");
        survey.gpus.as_mut().unwrap().remove(1);
        assert_eq!(target(&survey), "0000:00:00.0+0000:02:00.0");
    }
}
