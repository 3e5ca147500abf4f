//! `pcie`: pinned copies between the host and each GPU, one GPU at a time, from the GPU's own NUMA
//! node.

use std::ops::RangeInclusive;

use super::kit::context::WorkerContext;
use super::kit::pattern::{POISON, Pattern};
use super::kit::sweep::{Caller, Task, Timing};
use super::kit::{gpu_setup, repeats};
use super::spec::{Active, DataPath, Exports, ProbeSpec, Scope, Source, TargetSeries, Transfer};
use crate::baseline::LinkFloor;
use crate::hardware::{inventory, pci};
use crate::model::settings::Settings;
use crate::model::units::{MIB, median};
use crate::model::{
    Depth, Gpu, Hardware, LinkState, Measure, PlannedTarget, Probe, ProbeError, Reason, Sample,
    SiblingClass, Survey, Target, TargetReport,
};
use crate::probes::kit::threads::move_thread_near;
use crate::sys::gpu::{Buffer, Device, Pinned};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[
        Measure::HostToDeviceBandwidth,
        Measure::DeviceToHostBandwidth,
    ],
    source: Source::Active(Active {
        plan,
        transfer: |settings| Transfer::of_size(settings.probes.pcie.size),
        measurer: |context| Box::new(|target| measure(context, target)),
        thorough_after: &[],
        peers: None,
    }),
    scope: Scope::Node,
    path: DataPath::GpuToHost,
    can_degrade: true,
    floor: Some(LinkFloor {
        // Healthy hosts go down to 0.52, and a copy at half the best speed has 0.44.
        share_of_link_rate: 0.45,
        share_among_few_gpus: None,
        from_size_bytes: 16 * MIB,
    }),
    rerun_after_drop: &[Probe::Topology, Probe::RdmaLoopback],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: None,
    },
};

const WORD: usize = size_of::<u32>();
/// Each direction's result is the median of this many batches of copies.
const BATCHES: usize = 5;
const BATCH_SECONDS: f64 = 0.002;
const BATCH_COPIES: RangeInclusive<u32> = 1..=8;
/// An idle link sits at its lowest speed, and needs traffic and a moment to come back up.
const WARM_UP_SECONDS: f64 = 0.01;
const WARM_UP_COPIES: RangeInclusive<u32> = 1..=32;

fn plan(survey: &Survey, _: &Settings, _: Depth) -> Result<Vec<PlannedTarget>, ProbeError> {
    let mut targets = Vec::new();
    for gpu in survey.gpus.clone()? {
        let target = Target::Gpu(gpu.address.clone());
        targets.push(PlannedTarget::new(target, Hardware::Gpus(vec![gpu])));
    }
    Ok(targets)
}

/// One GPU, with a buffer at each end of its link.
struct OpenGpu<'a> {
    gpu: &'a Gpu,
    device: Device,
    buffer: Buffer,
    host: Pinned,
    /// Whether the host's buffer may be on another NUMA node than the GPU.
    is_remote: bool,
}

impl<'a> OpenGpu<'a> {
    fn open(
        context: &WorkerContext,
        target: &'a PlannedTarget,
        bytes: u64,
    ) -> Result<Self, ProbeError> {
        let [gpu] = target.gpus() else {
            return Err(Reason::WorkerBroken.because("pcie takes one GPU at a time"));
        };
        let is_remote = !move_thread_near(&context.settings.path.sysfs, &gpu.address);
        let words = bytes as usize / WORD;
        let device = context.runtime()?.open(&gpu.address)?;
        Ok(Self {
            gpu,
            buffer: device.allocate(words)?,
            host: device.allocate_pinned(words)?,
            device,
            is_remote,
        })
    }

    /// Times copies of the first `words` to the GPU and back, by `time`, which gives the seconds of one.
    ///
    /// Each destination is poisoned first, so the host's buffer ends as it began only if both directions worked.
    fn round_trip(
        &mut self,
        words: usize,
        time: impl Fn(&mut Copies) -> Result<f64, ProbeError>,
    ) -> Result<Bandwidths, ProbeError> {
        let buffer = self.buffer.part(0, words);
        self.device.fill(buffer, POISON)?;
        let upload_seconds = time(&mut |times| self.device.upload(&self.host, buffer, times))?;
        self.host.words()[..words].fill(POISON);
        let download_seconds =
            time(&mut |times| self.device.download(buffer, &mut self.host, times))?;
        let bytes = (words * WORD) as f64;
        Ok(Bandwidths {
            upload: bytes / upload_seconds,
            download: bytes / download_seconds,
        })
    }

    fn verify(&mut self, pattern: Pattern, words: usize) -> Result<(), ProbeError> {
        let place = format!("after a round trip to GPU {}", self.gpu.address);
        pattern.verify(&self.host.words()[..words], &place)
    }

    /// The links that the data took. Ask within moments of the last copy, before they go back to sleep.
    fn links(&self, context: &WorkerContext, bandwidths: &Bandwidths) -> Vec<LinkState> {
        let sysfs = &context.settings.path.sysfs;
        let links = match pci::device_at(sysfs, &self.gpu.address) {
            Some(pci) => pci.links(),
            None => Vec::new(),
        };
        // Data that was faster than the link went another way: Grace's GPUs have PCIe only for show.
        let fastest = bandwidths.upload.max(bandwidths.download);
        if LinkState::slowest_rate(&links).is_some_and(|rate| fastest > rate) {
            return Vec::new();
        }
        links
    }

    /// The rate that bounds a copy, where the links are all that is in its way.
    fn link_rate(&self, context: &WorkerContext, links: &[LinkState]) -> Option<f64> {
        // The links that a guest sees are not all that lies between it and the host's memory.
        let is_guest = inventory::is_virtual_machine(&context.settings.path) == Some(true);
        if self.is_remote || is_guest {
            return None;
        }
        LinkState::slowest_rate(links)
    }

    fn remark(&self) -> String {
        if self.is_remote {
            "this process may not run on the GPU's own NUMA node".to_owned()
        } else {
            String::new()
        }
    }
}

/// Makes so many copies one way, and returns the seconds of all.
type Copies<'a> = dyn FnMut(u32) -> Result<f64, ProbeError> + 'a;

fn measure(context: &WorkerContext, target: &PlannedTarget) -> Result<TargetReport, ProbeError> {
    let mut open = OpenGpu::open(context, target, context.settings.probes.pcie.size)?;
    let words = open.buffer.words();
    let pattern = Pattern::random();
    pattern.fill(open.host.words());
    let copies = warm_up(&open)?;
    let bandwidths = open.round_trip(words, |copy| {
        Ok(median_seconds(|| copy(copies))? / f64::from(copies))
    })?;
    let links = open.links(context, &bandwidths);
    let mut conditions = context.conditions(target.gpus());
    open.verify(pattern, words)?;

    let mut setup = gpu_setup(words * WORD, [open.gpu]);
    setup.remote_memory = open.is_remote;
    let mut samples = vec![
        Sample::new(
            Measure::HostToDeviceBandwidth,
            bandwidths.upload,
            setup.clone(),
        ),
        Sample::new(Measure::DeviceToHostBandwidth, bandwidths.download, setup),
    ];
    let link_rate = open.link_rate(context, &links);
    for sample in &mut samples {
        sample.link_rate = link_rate;
        sample.sibling_class = Some(SiblingClass::GpuToHost {
            model: open.gpu.model.clone(),
            link_capability: least_capability(&links),
            remote_memory: open.is_remote,
        });
    }
    conditions.pcie_links = links;

    let mut report = TargetReport::measured(&target.target, samples, conditions);
    report.detail = open.remark();
    Ok(report)
}

/// A worker's side of `bench pcie`.
pub(super) fn sweep(
    context: &WorkerContext,
    task: &Task,
    caller: &mut impl Caller,
) -> Result<(), ProbeError> {
    let mut open = OpenGpu::open(context, &task.planned, task.largest_bytes)?;
    let pattern = Pattern::random();
    pattern.fill(open.host.words());
    warm_up(&open)?;
    caller.serve(|step| {
        let words = step.size_bytes as usize / WORD;
        let bandwidths = open.round_trip(words, |copy| {
            copy(step.warmups.max(1))?;
            Ok(copy(step.iterations)? / f64::from(step.iterations))
        })?;
        let link_rate = open.link_rate(context, &open.links(context, &bandwidths));
        open.verify(pattern, words)?;
        let timing = |means, bandwidth: f64| Timing {
            link_rate,
            remark: open.remark(),
            ..Timing::of(means, step.size_bytes as f64 / bandwidth)
        };
        Ok(vec![
            timing("host_to_device", bandwidths.upload),
            timing("device_to_host", bandwidths.download),
        ])
    })
}

/// In bytes a second.
struct Bandwidths {
    upload: f64,
    download: f64,
}

/// Wakes the link up, and returns how many copies make a batch.
fn warm_up(open: &OpenGpu) -> Result<u32, ProbeError> {
    let upload = |times| open.device.upload(&open.host, open.buffer, times);
    let warm_ups = repeats(upload(1)?, WARM_UP_SECONDS, WARM_UP_COPIES);
    let warm_seconds = upload(warm_ups)? / f64::from(warm_ups);
    Ok(repeats(warm_seconds, BATCH_SECONDS, BATCH_COPIES))
}

fn median_seconds(mut batch: impl FnMut() -> Result<f64, ProbeError>) -> Result<f64, ProbeError> {
    let mut batches = [0.0; BATCHES];
    for seconds in &mut batches {
        *seconds = batch()?;
    }
    Ok(median(batches))
}

/// The most that the least capable link can carry, in bytes a second.
fn least_capability(links: &[LinkState]) -> Option<f64> {
    links
        .iter()
        .map(|state| state.capability.bytes_per_second())
        .reduce(f64::min)
}
