//! All that generic code knows of a probe. No field has a default, so a new probe states each.

use std::io;
use std::time::Duration;

use super::kit::context::WorkerContext;
use crate::baseline::LinkFloor;
use crate::model::settings::Settings;
use crate::model::{
    Cabling, Catalogue, Depth, Measure, PlannedTarget, Probe, ProbeError, Sample, Survey,
    TargetReport, Telemetry,
};
use crate::sys::channel::Channel;

pub(crate) struct ProbeSpec {
    /// What it can measure, the main measure first.
    pub measures: &'static [Measure],
    /// Where its reports come from.
    pub source: Source,
    /// What its findings are about.
    pub scope: Scope,
    /// What its transfers go through, which tells the diagnosis what can slow them.
    pub path: DataPath,
    /// False where it shares its hardware with everything else, so a low reading proves nothing.
    pub can_degrade: bool,
    /// What it must reach of its link's rate, whatever its history.
    pub floor: Option<LinkFloor>,
    /// The probes that can tell which part is behind a confirmed drop of this one.
    pub rerun_after_drop: &'static [Probe],
    pub exports: Exports,
}

pub(crate) enum Source {
    /// It moves data, so it runs in a worker and under the guard, one probe at a time.
    Active(Active),
    /// It only reads, so it runs beside jobs and beside other probes.
    Passive(Passive),
    /// It is never run. Something else makes its reports.
    Fed(Fed),
}

pub(crate) struct Active {
    /// Its targets on the surveyed node, or why it has none. Pure.
    pub plan: fn(&Survey, &Settings, Depth) -> Result<Vec<PlannedTarget>, ProbeError>,
    /// What the settings have it move. A verdict on any other transfer could never clear.
    pub transfer: fn(&Settings) -> Transfer,
    /// Called once in each worker. What it returns is called for each target.
    pub measurer: fn(&WorkerContext) -> Measurer<'_>,
    /// While one of these has a confirmed drop, its plan is [`Depth::Thorough`].
    pub thorough_after: &'static [Probe],
    /// The processes that its worker starts, if any.
    pub peers: Option<Peers>,
}

pub(crate) struct Transfer {
    /// The message size of its bandwidths.
    pub size_bytes: u64,
    pub ranks_per_gpu: u32,
}

impl Transfer {
    /// With one rank on each GPU that takes part.
    pub fn of_size(size_bytes: u64) -> Self {
        Self {
            size_bytes,
            ranks_per_gpu: 1,
        }
    }
}

pub(crate) type Measurer<'a> =
    Box<dyn FnMut(&PlannedTarget) -> Result<TargetReport, ProbeError> + 'a>;

pub(crate) struct Peers {
    /// The whole life of one peer process.
    pub serve: fn(Channel) -> io::Result<()>,
    /// Set where the peers open the GPUs, and the worker does not.
    pub on_gpus: Option<GpuPeers>,
}

pub(crate) struct GpuPeers {
    pub per_gpu: fn(&Settings) -> usize,
    /// Removes what the peers with these process ids left behind when they were killed.
    pub clean_up: fn(&[u32]),
}

pub(crate) struct Passive {
    pub runs_in: RunsIn,
    pub observer: fn() -> Box<dyn Observer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunsIn {
    /// A thread of the monitor, where the observer lives from one run to the next.
    Thread,
    /// A new worker for each run, as anything must that calls a vendor's library.
    Worker,
    /// Turns with peers, which `crate::fabric` leads. The observer only stands in where there is no peer port.
    Turns,
}

/// The code of a passive probe. Its one target is `Target::All`.
pub(crate) trait Observer: Send {
    /// Hands a new worker what the probe's last inventory knew of the cables.
    fn recall(&mut self, _cabling: Cabling) {}

    /// Reads the node once, and returns a sample of each of the probe's measures.
    ///
    /// The last telemetry that it has sent counts, even if it then fails or hangs.
    fn observe(
        &mut self,
        settings: &Settings,
        depth: Depth,
        send: &mut dyn FnMut(Telemetry),
    ) -> Result<Vec<Sample>, ProbeError>;
}

pub(crate) struct Fed {
    /// How long a target outlives its last report.
    pub expiry: fn(&Settings) -> Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// This node's own parts and software.
    Node,
    /// A run that may have been on other nodes, so nothing seen on this one explains it.
    Workload,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DataPath {
    /// Among a set of GPUs at once, by default all of them, through the library of this name.
    AmongGpus { library: &'static str },
    /// From one GPU to another.
    GpuToGpu,
    /// Between host memory and one GPU.
    GpuToHost,
    /// Through RDMA adapters, from host or GPU memory.
    Adapter,
    /// Through no GPU or adapter of this node, or nowhere.
    None,
}

impl DataPath {
    pub fn library(self) -> Option<&'static str> {
        match self {
            Self::AmongGpus { library } => Some(library),
            _ => None,
        }
    }

    pub fn is_among_gpus(self) -> bool {
        matches!(self, Self::AmongGpus { .. })
    }

    /// Whether the host's memory or PCIe root can be what limits it.
    pub fn depends_on_host(self) -> bool {
        matches!(self, Self::GpuToHost | Self::Adapter)
    }

    pub fn is_between_gpus(self) -> bool {
        self.is_among_gpus() || self == Self::GpuToGpu
    }
}

pub(crate) struct Exports {
    /// Which of the metrics that all probes share its targets have.
    pub per_target: TargetSeries,
    /// Declares the metrics that only this probe has.
    pub own_metrics: Option<fn(&mut Catalogue)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TargetSeries {
    All,
    /// Only the ratio to the baseline, and what is wrong. For targets that grow as a square.
    RatioAndTrouble,
}

impl ProbeSpec {
    pub fn active(&self) -> Option<&Active> {
        match &self.source {
            Source::Active(active) => Some(active),
            Source::Passive(_) | Source::Fed(_) => None,
        }
    }

    pub fn passive(&self) -> Option<&Passive> {
        match &self.source {
            Source::Passive(passive) => Some(passive),
            Source::Active(_) | Source::Fed(_) => None,
        }
    }

    pub fn fed(&self) -> Option<&Fed> {
        match &self.source {
            Source::Fed(fed) => Some(fed),
            Source::Active(_) | Source::Passive(_) => None,
        }
    }

    pub fn is_fed(&self) -> bool {
        self.fed().is_some()
    }

    /// Whether it runs in the monitor's own process, where it cannot be killed.
    pub fn runs_in_thread(&self) -> bool {
        self.runs_in() == Some(RunsIn::Thread)
    }

    /// `None` unless it is passive.
    pub fn runs_in(&self) -> Option<RunsIn> {
        Some(self.passive()?.runs_in)
    }

    /// Whether it may run in one worker with others of its kind: those that open GPUs themselves, and nothing else.
    ///
    /// A worker that is stuck on an adapter would keep every GPU that it had opened before.
    pub fn shares_worker(&self) -> bool {
        let is_on_gpus = self.path.is_between_gpus() || self.path == DataPath::GpuToHost;
        is_on_gpus && self.active().is_some_and(|active| active.peers.is_none())
    }

    pub fn gpu_peers(&self) -> Option<&GpuPeers> {
        self.active()?.peers.as_ref()?.on_gpus.as_ref()
    }
}
