//! `peer_copy`: copies from GPU to GPU: round a ring each time, and between every pair once
//! something is slow.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::kit::context::WorkerContext;
use super::kit::pattern::{POISON, Pattern};
use super::kit::staging::Staging;
use super::kit::sweep::{Caller, Task, Timing};
use super::kit::{gpu_setup, repeats};
use super::spec::{Active, DataPath, Exports, ProbeSpec, Scope, Source, TargetSeries, Transfer};
use crate::model::settings::Settings;
use crate::model::{
    Depth, Gpu, GpuInfo, Hardware, Measure, PcieLink, PlannedTarget, Probe, ProbeError, Reason,
    Sample, SiblingClass, Survey, Target, TargetReport,
};
use crate::sys::gpu::{Buffer, Device};
use crate::topology::gpu_connection;

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[Measure::Bandwidth],
    source: Source::Active(Active {
        plan,
        transfer: |settings| Transfer::of_size(settings.probes.peer_copy.size),
        measurer: |context| {
            let mut open_gpus = OpenGpus::default();
            Box::new(move |target| measure(context, &mut open_gpus, target))
        },
        thorough_after: &[Probe::Allreduce, Probe::PeerCopy],
        peers: None,
    }),
    scope: Scope::Node,
    path: DataPath::GpuToGpu,
    can_degrade: true,
    floor: None,
    rerun_after_drop: &[
        Probe::Topology,
        Probe::GpuLinks,
        Probe::Pcie,
        Probe::PeerCopy,
    ],
    exports: Exports {
        per_target: TargetSeries::RatioAndTrouble,
        own_metrics: None,
    },
};

const WORD: usize = size_of::<u32>();
/// How long a pair's timed copies should take together, and how many there may be.
const TIMED_SECONDS: f64 = 0.005;
const TIMED_COPIES: RangeInclusive<u32> = 2..=16;

fn plan(survey: &Survey, _: &Settings, depth: Depth) -> Result<Vec<PlannedTarget>, ProbeError> {
    let gpus = survey.gpus.as_ref().map_err(ProbeError::clone)?;
    if gpus.len() < 2 {
        return Err(Reason::SingleGpu.because("one GPU has no peer"));
    }
    // How many places round the ring a copy goes.
    let max_distance = match depth {
        Depth::Routine => 1,
        Depth::Thorough => gpus.len() - 1,
    };
    let mut targets = Vec::new();
    for distance in 1..=max_distance {
        for (index, from) in gpus.iter().enumerate() {
            let to = &gpus[(index + distance) % gpus.len()];
            targets.push(PlannedTarget {
                target: Target::GpuPair {
                    from: from.address.clone(),
                    to: to.address.clone(),
                },
                hardware: Hardware::Gpus(vec![from.clone(), to.clone()]),
                follow_up: distance > 1,
            });
        }
    }
    Ok(targets)
}

/// The GPUs that this worker has opened, by address. They stay open, as each is in several pairs.
#[derive(Default)]
struct OpenGpus(BTreeMap<String, Rc<OpenGpu>>);

impl OpenGpus {
    fn get_or_open(
        &mut self,
        context: &WorkerContext,
        gpu: &Gpu,
    ) -> Result<Rc<OpenGpu>, ProbeError> {
        if let Some(open) = self.0.get(&gpu.address) {
            return Ok(open.clone());
        }
        let open = Rc::new(OpenGpu::open(
            context,
            gpu,
            context.settings.probes.peer_copy.size,
        )?);
        self.0.insert(gpu.address.clone(), open.clone());
        Ok(open)
    }
}

/// A GPU that is ready to be either end of a copy.
struct OpenGpu {
    info: GpuInfo,
    device: Device,
    staging: Staging,
    /// What `source` holds.
    pattern: Pattern,
    source: Buffer,
    destination: Buffer,
}

impl OpenGpu {
    fn open(context: &WorkerContext, gpu: &Gpu, bytes: u64) -> Result<Self, ProbeError> {
        let words = bytes as usize / WORD;
        let device = context.runtime()?.open(&gpu.address)?;
        let staging = Staging::new(&device, words)?;
        let pattern = Pattern::random();
        let source = device.allocate(words)?;
        staging.write(&device, source, pattern.words())?;
        Ok(Self {
            info: context.describe(gpu),
            destination: device.allocate(words)?,
            device,
            staging,
            pattern,
            source,
        })
    }

    /// Copies the first `words` of this GPU's source to the other's destination, and returns the seconds of one copy.
    fn copy_to(&self, other: &Self, words: usize, times: u32) -> Result<f64, ProbeError> {
        let source = self.source.part(0, words);
        let seconds = self
            .device
            .copy_to_peer(source, &other.device, other.destination, times)?;
        Ok(seconds / f64::from(times))
    }

    fn poison_destination(&self, words: usize) -> Result<(), ProbeError> {
        self.device
            .fill_and_wait(self.destination.part(0, words), POISON)
    }

    /// Fails unless the first `words` of its destination are those of the other's source.
    fn verify_copy_from(&self, other: &Self, words: usize) -> Result<(), ProbeError> {
        let pattern = other.pattern;
        let copied = self.destination.part(0, words);
        self.staging
            .verify(&self.device, self.info.device(), copied, pattern.words())
    }
}

fn ends(target: &PlannedTarget) -> Result<(&Gpu, &Gpu), ProbeError> {
    match target.gpus() {
        [from, to] => Ok((from, to)),
        _ => Err(Reason::WorkerBroken.because("peer_copy takes two GPUs")),
    }
}

/// A worker's side of `bench peer_copy`.
pub(super) fn sweep(
    context: &WorkerContext,
    task: &Task,
    caller: &mut impl Caller,
) -> Result<(), ProbeError> {
    let (from_gpu, to_gpu) = ends(&task.planned)?;
    let from = OpenGpu::open(context, from_gpu, task.largest_bytes)?;
    let to = OpenGpu::open(context, to_gpu, task.largest_bytes)?;
    from.device.enable_peer_access(&to.device)?;
    caller.serve(|step| {
        let words = step.size_bytes as usize / WORD;
        from.copy_to(&to, words, step.warmups.max(1))?;
        to.poison_destination(words)?;
        let seconds = from.copy_to(&to, words, step.iterations)?;
        to.verify_copy_from(&from, words)?;
        Ok(vec![Timing::of("copy", seconds)])
    })
}

fn measure(
    context: &WorkerContext,
    open_gpus: &mut OpenGpus,
    target: &PlannedTarget,
) -> Result<TargetReport, ProbeError> {
    let gpus = target.gpus();
    let (from_gpu, to_gpu) = ends(target)?;
    let from = open_gpus.get_or_open(context, from_gpu)?;
    let to = open_gpus.get_or_open(context, to_gpu)?;
    // Without peer access the driver copies through the host, as it would for a job.
    from.device.enable_peer_access(&to.device)?;

    // The first copy warms the path up, and the second shows how many fit in the time.
    let words = from.source.words();
    from.copy_to(&to, words, 1)?;
    let estimate = from.copy_to(&to, words, 1)?;
    let copies = repeats(estimate, TIMED_SECONDS, TIMED_COPIES);
    to.poison_destination(words)?;
    let seconds = from.copy_to(&to, words, copies)?;
    let conditions = context.conditions(gpus);
    to.verify_copy_from(&from, words)?;

    let bytes = words * WORD;
    let bandwidth = bytes as f64 / seconds;
    let mut sample = Sample::new(Measure::Bandwidth, bandwidth, gpu_setup(bytes, gpus));
    if let Some(connection) = gpu_connection(&from.info, &to.info) {
        sample.sibling_class = Some(SiblingClass::GpuPair {
            models: [from_gpu.model.clone(), to_gpu.model.clone()],
            connection,
            slots: [slot_capability(&from.info), slot_capability(&to.info)],
            link_rate: direct_link_rate(&from.info, &to_gpu.address),
        });
    }
    let samples = vec![sample];
    Ok(TargetReport::measured(&target.target, samples, conditions))
}

/// The most that the GPU's own PCIe link can do.
fn slot_capability(gpu: &GpuInfo) -> Option<PcieLink> {
    let links = gpu.pci.as_ref()?.links();
    Some(links.first()?.capability)
}

/// The rate of the GPU's link to the peer at this address, where its links differ.
fn direct_link_rate(gpu: &GpuInfo, peer: &str) -> Option<f64> {
    let links = gpu.nvlinks.as_ref()?;
    let link = links
        .iter()
        .find(|link| link.far_end.as_deref() == Some(peer))?;
    link.bytes_per_second
}
