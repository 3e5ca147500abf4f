//! `allreduce`: an NCCL sum over all GPUs: bus bandwidth at one large size, latency at 8 bytes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::slice;

use super::kit::collective::group::{BufferSet, RankGroup};
use super::kit::collective::rank::Rank;
use super::kit::collective::{self, LATENCY_WORDS, Library};
use super::kit::context::WorkerContext;
use super::kit::pattern::{Pattern, Summands};
use super::kit::threads::{in_parallel, parallel_map};
use super::kit::{gpu_setup, joint_target, repeats};
use super::spec::{Active, DataPath, Exports, ProbeSpec, Scope, Source, TargetSeries, Transfer};
use crate::baseline::LinkFloor;
use crate::formats::nccl_log;
use crate::hardware::nccl_settings;
use crate::model::settings::Settings;
use crate::model::units::{MIB, median};
use crate::model::{
    Catalogue, Collective, Depth, Gpu, Measure, PlannedTarget, Probe, ProbeError, Reason, Sample,
    Survey, TargetReport, VendorError, text,
};
use crate::sys::nccl::{Membership, Nccl};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[Measure::BusBandwidth, Measure::Latency],
    source: Source::Active(Active {
        plan,
        transfer: |settings| Transfer {
            size_bytes: settings.probes.allreduce.size,
            ranks_per_gpu: settings.probes.allreduce.ranks_per_gpu,
        },
        measurer: |context| Box::new(|target| measure(context, target)),
        thorough_after: &[],
        peers: None,
    }),
    scope: Scope::Node,
    path: DataPath::AmongGpus { library: "NCCL" },
    can_degrade: true,
    floor: Some(LinkFloor {
        share_of_link_rate: 0.50,
        share_among_few_gpus: Some(0.42),
        from_size_bytes: 256 * MIB,
    }),
    rerun_after_drop: &[
        Probe::Topology,
        Probe::GpuLinks,
        Probe::Pcie,
        Probe::PeerCopy,
    ],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: Some(declare_metrics),
    },
};

const WORD: usize = size_of::<f32>();
/// The most sums in one timed batch: as many as nccl-tests averages over.
const OPERATIONS: u32 = 20;
/// How long the timed large sums should take together, and how many there may be.
const BANDWIDTH_SECONDS: f64 = 0.02;
const BANDWIDTH_OPERATIONS: RangeInclusive<u32> = 3..=OPERATIONS;
const LATENCY_BATCHES: usize = 3;
/// The large sums ahead of a batch of small ones last this many times as long as launching it.
const LAUNCH_MARGIN: f64 = 1.5;
const MAX_QUEUED_AHEAD: u32 = 7;

fn plan(survey: &Survey, settings: &Settings, _: Depth) -> Result<Vec<PlannedTarget>, ProbeError> {
    let gpus = survey.gpus.clone()?;
    if gpus.len() == 1 && settings.probes.allreduce.ranks_per_gpu == 1 {
        return Err(Reason::SingleGpu.because("with one GPU an allreduce crosses no link"));
    }
    let mut by_owner = BTreeMap::<&str, Vec<Gpu>>::new();
    for gpu in &gpus {
        if let Some(owner) = &gpu.lent_by {
            by_owner.entry(owner).or_default().push(gpu.clone());
        }
    }

    let mut targets = vec![joint_target(survey, gpus.clone())];
    // An owner's share of the node is verified and gets no baseline: eight GPUs have 247 such sets.
    for share in by_owner.into_values() {
        if share.len() > 1 && share.len() < gpus.len() {
            targets.push(PlannedTarget {
                follow_up: true,
                ..joint_target(survey, share)
            });
        }
    }
    Ok(targets)
}

fn measure(context: &WorkerContext, target: &PlannedTarget) -> Result<TargetReport, ProbeError> {
    let detail = check_named_files(&context.nccl_settings)?;
    let measured = sum_and_verify(context, target);
    let log = collective::new_log(context);
    let has_wrong_data = matches!(&measured, Err(error) if error.reason == Reason::WrongData);
    if let Some(words) = nccl_log::failed_multicast_bind(&log)
        && !has_wrong_data
    {
        return Err(ProbeError {
            vendor_error: Some(VendorError::NcclMulticastBind),
            ..Reason::VendorError.because(words)
        });
    }
    let mut report = measured?;
    report.conditions.transports = nccl_log::transports(&log);
    report.detail = detail;
    Ok(report)
}

/// Fails if NCCL would, for lack of a file. Returns a note of the absent files that it does without.
fn check_named_files(settings: &BTreeMap<String, String>) -> Result<String, ProbeError> {
    let mut notes = Vec::new();
    for name in nccl_settings::absent_files(settings) {
        let note = format!("{name} names {}, which is absent here", settings[&name]);
        if name == "NCCL_GRAPH_FILE" {
            return Err(Reason::NcclFileMissing.because(note));
        }
        notes.push(note);
    }
    Ok(text::one_line(&notes.join("; ")))
}

fn sum_and_verify(
    context: &WorkerContext,
    target: &PlannedTarget,
) -> Result<TargetReport, ProbeError> {
    let gpus = collective::gpus_by_rank(context, target);
    let words = context.settings.probes.allreduce.size as usize / WORD;
    let summands = Summands::new(Pattern::random(), gpus.len() as u32);

    let (library, ranks) = in_parallel(
        || Library::load(context),
        || open_ranks(context, &gpus, words),
    )?;
    let (_, group) = in_parallel(
        || parallel_map(&ranks, |rank| rank.write_input(summands.input(rank.index))),
        || connect(&library.nccl, &ranks),
    )?;
    let seconds = Sums::new(&group).time()?;
    // Clocks and links are read at once, before they fall idle.
    let ((mut conditions, gpu_infos), ()) = in_parallel(
        || {
            let conditions = context.conditions(target.gpus());
            Ok((conditions, collective::describe_gpus(context, target)))
        },
        || verify(&ranks, summands),
    )?;

    conditions.library_version = Some(library.version);
    conditions.nccl_settings.clone_from(&context.nccl_settings);

    let bytes = words * WORD;
    let bus_factor = Collective::AllReduce.bus_factor(gpus.len() as u32);
    let mut bandwidth = Sample::new(
        Measure::BusBandwidth,
        bytes as f64 / seconds.large * bus_factor,
        gpu_setup(bytes, gpus.iter().copied()),
    );
    bandwidth.link_rate = collective::link_rate(&gpu_infos, gpus.len());
    let latency = Sample::new(
        Measure::Latency,
        seconds.small,
        gpu_setup(LATENCY_WORDS * WORD, gpus),
    );
    let samples = vec![bandwidth, latency];
    Ok(TargetReport::measured(&target.target, samples, conditions))
}

fn open_ranks(
    context: &WorkerContext,
    gpus: &[&Gpu],
    words: usize,
) -> Result<Vec<Rank>, ProbeError> {
    let runtime = context.runtime()?;
    parallel_map((0..).zip(gpus), |(index, gpu)| {
        let device = Rank::open_device(runtime, gpu)?;
        Rank::new(device, gpu, index, words)
    })
}

/// Makes a communicator of these ranks alone.
fn connect<'a>(nccl: &'a Nccl, ranks: &'a [Rank]) -> Result<RankGroup<'a>, ProbeError> {
    let membership = Membership {
        id: nccl.unique_id()?,
        first: 0,
        count: ranks.len() as u32,
    };
    RankGroup::connect(nccl, ranks, &membership)
}

fn verify(ranks: &[Rank], summands: Summands) -> Result<(), ProbeError> {
    parallel_map(ranks, |rank| {
        rank.verify(rank.output, summands.sum())?;
        rank.verify(rank.small_output, summands.sum())
    })?;
    Ok(())
}

/// The two sums that are timed: a large one for bandwidth, and a small one for latency.
struct Sums<'a> {
    group: &'a RankGroup<'a>,
    large: BufferSet,
    small: BufferSet,
}

/// The seconds that one sum of each size takes.
struct SumSeconds {
    large: f64,
    small: f64,
}

impl<'a> Sums<'a> {
    fn new(group: &'a RankGroup<'a>) -> Self {
        Self {
            group,
            large: group.buffer_set(|rank| (rank.input, rank.output)),
            small: group.buffer_set(|rank| (rank.input, rank.small_output)),
        }
    }

    /// Times both sizes. The ranks' outputs then hold the results of the sums that were timed last.
    fn time(&self) -> Result<SumSeconds, ProbeError> {
        // The first operation of each size also makes its connections.
        self.time_batch(&self.large, 1, 0)?;
        let large_estimate = self.time_batch(&self.large, 1, 0)?;

        // One thread launches small sums more slowly than the GPUs run them. Queued up behind large
        // ones they run back to back, so the result is the interconnect's and not the host's.
        let launch_seconds = self.time_batch(&self.small, OPERATIONS, 0)? * f64::from(OPERATIONS);
        let head_start = LAUNCH_MARGIN * launch_seconds;
        let large_ahead = 1 + repeats(large_estimate, head_start, 0..=MAX_QUEUED_AHEAD);
        let mut batches = [0.0; LATENCY_BATCHES];
        for seconds in &mut batches {
            *seconds = self.time_batch(&self.small, OPERATIONS, large_ahead)?;
        }
        let small = median(batches);

        let operations = repeats(large_estimate, BANDWIDTH_SECONDS, BANDWIDTH_OPERATIONS);
        let large = self.time_batch(&self.large, operations, 0)?;
        Ok(SumSeconds { large, small })
    }

    /// The mean seconds of `operations` sums that are queued behind `large_ahead` untimed ones.
    fn time_batch(
        &self,
        buffers: &BufferSet,
        operations: u32,
        large_ahead: u32,
    ) -> Result<f64, ProbeError> {
        let timed = slice::from_ref(buffers);
        let large = slice::from_ref(&self.large);
        self.group.poison_outputs(timed)?;
        self.group
            .enqueue(Collective::AllReduce, large, large_ahead)?;
        self.group.time(Collective::AllReduce, timed, operations)
    }
}

fn declare_metrics(metrics: &mut Catalogue) {
    metrics.add(
        "allreduce_transport_info",
        &["target", "transport"],
        "1 for each transport that NCCL connected in the last run.",
        |snapshot, emit| {
            for reading in snapshot.readings_of(Probe::Allreduce, Measure::BusBandwidth) {
                for transport in &reading.conditions.transports {
                    emit(&[&reading.target, transport.code()], 1.0);
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn some_of_the_gpus_are_another_target_than_all() {
        let mut survey = Survey::idle(3);
        let target = |survey: &Survey| {
            plan(survey, &Settings::default(), Depth::Routine)
                .unwrap()
                .remove(0)
                .target
                .to_string()
        };
        assert_eq!(target(&survey), "all");
        survey.gpus.as_mut().unwrap().remove(1);
        assert_eq!(target(&survey), "0000:00:00.0+0000:02:00.0");
    }
}
