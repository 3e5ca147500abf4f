//! `nvshmem`: puts from each GPU to the next, and barriers, through NVSHMEM.
//!
//! Each processing element is a process of its own. The worker is none of them, since the library
//! calls `exit` at many failures.

mod element;
mod launcher;
mod sockets;

use std::path::Path;

use self::element::{Assignment, Measurement, Message};
use self::launcher::{Launcher, Received};
use super::kit::context::WorkerContext;
use super::kit::pattern::Pattern;
use super::kit::sweep::{Caller, Step, Task, Timing};
use super::kit::{gpu_setup, joint_target, repeat_each};
use super::spec::{
    Active, DataPath, Exports, GpuPeers, Peers, ProbeSpec, Scope, Source, TargetSeries, Transfer,
};
use crate::hardware::nvshmem::{locate, plugins};
use crate::model::settings::Settings;
use crate::model::{
    Depth, Gpu, Measure, PlannedTarget, Probe, ProbeError, Reason, Sample, Survey, TargetReport,
};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[Measure::PutBandwidth, Measure::Latency],
    source: Source::Active(Active {
        plan,
        transfer: |settings| Transfer {
            size_bytes: settings.probes.nvshmem.size,
            ranks_per_gpu: settings.probes.nvshmem.elements_per_gpu,
        },
        measurer: |context| Box::new(|target| measure(context, target)),
        thorough_after: &[],
        peers: Some(Peers {
            serve: |mut channel| element::serve(&channel.receive()?, channel),
            on_gpus: Some(GpuPeers {
                per_gpu: |settings| settings.probes.nvshmem.elements_per_gpu as usize,
                clean_up: sockets::remove,
            }),
        }),
    }),
    scope: Scope::Node,
    path: DataPath::AmongGpus { library: "NVSHMEM" },
    can_degrade: true,
    floor: None,
    rerun_after_drop: &[
        Probe::Topology,
        Probe::GpuLinks,
        Probe::Pcie,
        Probe::PeerCopy,
    ],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: None,
    },
};

const WORD: usize = size_of::<u32>();
/// All elements must make the same calls, so this cannot depend on a time.
const PUTS: u32 = 8;

fn plan(survey: &Survey, settings: &Settings, _: Depth) -> Result<Vec<PlannedTarget>, ProbeError> {
    if !survey.has_nvshmem {
        return Err(Reason::NoNvshmem.because("NVSHMEM is not installed for these GPUs"));
    }
    let gpus = survey.gpus.clone()?;
    if gpus.len() == 1 && settings.probes.nvshmem.elements_per_gpu == 1 {
        return Err(Reason::SingleGpu.because("one GPU has no peer"));
    }
    Ok(vec![joint_target(survey, gpus)])
}

fn measure(context: &WorkerContext, target: &PlannedTarget) -> Result<TargetReport, ProbeError> {
    let size_bytes = context.settings.probes.nvshmem.size;
    let elements = Elements::start(context, target, size_bytes)?;
    let step = Step {
        size_bytes,
        warmups: 1,
        iterations: PUTS,
        is_each_timed: false,
    };
    let slowest = elements.measure(&step)?;

    let bytes = size_bytes as usize / WORD * WORD;
    let sample = |measure, bytes, value| {
        Sample::new(
            measure,
            value,
            gpu_setup(bytes, elements.gpus.iter().copied()),
        )
    };
    let samples = vec![
        sample(
            Measure::PutBandwidth,
            bytes,
            bytes as f64 / slowest.put_seconds,
        ),
        sample(Measure::Latency, 0, slowest.barrier_seconds),
    ];
    let mut conditions = context.conditions(target.gpus());
    conditions.library_version = Some(slowest.library_version);
    Ok(TargetReport::measured(&target.target, samples, conditions))
}

/// A worker's side of `bench nvshmem`.
pub(super) fn sweep(
    context: &WorkerContext,
    task: &Task,
    caller: &mut impl Caller,
) -> Result<(), ProbeError> {
    let elements = Elements::start(context, &task.planned, task.largest_bytes)?;
    caller.serve(|step| Ok(vec![Timing::of("put", elements.measure(step)?.put_seconds)]))
}

/// The processing elements of one target, which have each other's id.
struct Elements<'a> {
    launcher: Launcher,
    /// The GPU of each.
    gpus: Vec<&'a Gpu>,
}

impl<'a> Elements<'a> {
    fn start(
        context: &WorkerContext,
        target: &'a PlannedTarget,
        largest_bytes: u64,
    ) -> Result<Self, ProbeError> {
        let settings = &context.settings;
        let Some((library, _)) = locate(settings) else {
            return Err(Reason::NoNvshmem.because("NVSHMEM has gone"));
        };
        require_peer_access(context, target.gpus())?;

        let gpus = repeat_each(
            target.gpus(),
            settings.probes.nvshmem.elements_per_gpu as usize,
        );
        let pattern = Pattern::random();
        let mut launcher = Launcher::new(largest_bytes);
        for (index, gpu) in (0..).zip(&gpus) {
            let assignment = Assignment {
                libraries: settings.libraries.clone(),
                library: library.clone(),
                address: gpu.address.clone(),
                index,
                count: gpus.len() as u32,
                words: largest_bytes as usize / WORD,
                pattern,
            };
            launcher
                .start(&assignment)
                .map_err(ProbeError::system("start an element"))?;
        }
        let elements = Self { launcher, gpus };
        elements.share_id(&library)?;
        Ok(elements)
    }

    /// Passes the first element's id on to all.
    fn share_id(&self, library: &Path) -> Result<(), ProbeError> {
        match self.next_message() {
            Ok(Message::Id(id)) => {
                self.launcher.broadcast(&id);
                Ok(())
            }
            Ok(_) => Err(out_of_turn()),
            Err(error) => {
                // The library aborts when it cannot load the plugin that makes the id.
                if error.reason != Reason::LibraryMissing {
                    require_bootstrap_plugin(library)?;
                }
                Err(error)
            }
        }
    }

    /// The slowest element's times count.
    fn measure(&self, step: &Step) -> Result<Measurement, ProbeError> {
        self.launcher.broadcast(step);
        let mut slowest = Measurement::default();
        for _ in &self.gpus {
            let Message::Done(measurement) = self.next_message()? else {
                return Err(out_of_turn());
            };
            slowest.put_seconds = slowest.put_seconds.max(measurement.put_seconds);
            slowest.barrier_seconds = slowest.barrier_seconds.max(measurement.barrier_seconds);
            slowest.library_version = measurement.library_version;
        }
        Ok(slowest)
    }

    /// The next message of any element. A failure becomes an error.
    fn next_message(&self) -> Result<Message, ProbeError> {
        let Received { index, message } = self.launcher.receive()?;
        match message {
            Message::Failed(error) => Err(attribute(error, index, self.gpus[index as usize])),
            other => Ok(other),
        }
    }
}

fn out_of_turn() -> ProbeError {
    Reason::WorkerBroken.because("an element has answered out of turn")
}

/// Fails unless the GPUs reach each other's memory. Without a remote transport, NVSHMEM needs that.
fn require_peer_access(context: &WorkerContext, gpus: &[Gpu]) -> Result<(), ProbeError> {
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address.clone()).collect();
    for gpu in gpus.iter().skip(1) {
        let mut info = context.describe(gpu);
        if let Some(driver) = context.driver() {
            driver.describe(&mut info, &addresses);
        }
        for (peer, has_access) in info.peer_access {
            if !has_access {
                let detail = format!("{} has no peer access to {peer}", gpu.address);
                return Err(Reason::NoNvshmem.because(detail));
            }
        }
    }
    Ok(())
}

fn require_bootstrap_plugin(library: &Path) -> Result<(), ProbeError> {
    if plugins(library).iter().any(|name| name == "bootstrap_uid") {
        return Ok(());
    }
    let detail = "the plugin nvshmem_bootstrap_uid.so is not beside the library";
    Err(Reason::LibraryMissing.because(detail))
}

/// Names the element in its error, and blames its GPU unless a library is missing or the trouble is ours.
fn attribute(error: ProbeError, index: u32, gpu: &Gpu) -> ProbeError {
    let error = error.context(format_args!("element {index} on GPU {}", gpu.address));
    if error.reason == Reason::LibraryMissing || error.reason.is_own_trouble() {
        return error;
    }
    error.blaming(&gpu.address)
}
