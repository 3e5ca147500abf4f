//! The probes. Each has a `plan`, a pure function from the survey to its targets, and a `measure`,
//! which runs in a worker. A passive probe has just an `observe`.

mod allreduce;
mod host_copy;
mod knem;
mod pattern;
mod pci;
mod pcie;
pub(crate) mod peer;
mod rdma;
pub(crate) mod survey;

use std::collections::BTreeMap;
use std::fs::File;

use crate::model::settings::Settings;
use crate::model::{ALL, Conditions, Gpu, Obstacle, Probe, ProbeReport, Reason, Setup, Subject, Survey, TargetReport};
use crate::sys::{memory, process};

const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The probe's targets on this node, or why it has none.
pub(crate) fn plan(probe: Probe, survey: &Survey, settings: &Settings) -> Result<Vec<Subject>, Obstacle> {
    match probe {
        Probe::Allreduce => allreduce::plan(survey, settings),
        Probe::Pcie => pcie::plan(survey),
        Probe::RdmaLoopback => rdma::loopback::plan(survey, settings),
        Probe::HostCopy => host_copy::plan(survey),
        Probe::RdmaPorts | Probe::Knem => Ok(Vec::new()),
    }
}

/// Runs a passive probe in this process, and remembers what it needs from one run to the next.
#[derive(Default)]
pub(crate) struct Observer {
    ports: rdma::ports::Ports,
}

impl Observer {
    pub fn observe(&mut self, probe: Probe, settings: &Settings) -> ProbeReport {
        let (seen, outcome) = match probe {
            Probe::RdmaPorts => self.ports.observe(settings),
            Probe::Knem => knem::observe(settings),
            _ => return ProbeReport::new(probe, Vec::new()),
        };
        let target = match outcome {
            Ok(()) => TargetReport::measured(ALL, Vec::new(), Conditions::default()),
            Err(obstacle) => TargetReport::unmeasured(ALL, obstacle),
        };
        ProbeReport { seen: Some(seen), ..ProbeReport::new(probe, vec![target]) }
    }
}

/// What the probes of one worker share.
pub(crate) struct Bench {
    settings: Settings,
    nccl_log: File,
}

impl Bench {
    /// Sets the process up, so it must come before any vendor library is loaded.
    pub fn prepare(settings: Settings, subjects: &[Subject]) -> Result<Self, Obstacle> {
        let nccl_log = memory::anonymous_file().map_err(Obstacle::system("create a log file"))?;
        // The runtime is shown only the GPUs that the guard found free, so it cannot touch another.
        let by_address: BTreeMap<_, _> =
            subjects.iter().flat_map(Subject::gpus).map(|gpu| (&gpu.address, gpu.uuid.as_str())).collect();
        let uuids: Vec<_> = by_address.into_values().collect();
        process::set_environment(&[
            ("CUDA_VISIBLE_DEVICES", Some(uuids.join(",").into())),
            ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", None),
            // Otherwise releasing an adapter that was unplugged fails, and `sideway` panics at that.
            ("RDMAV_ALLOW_DISASSOC_DESTROY", Some("1".into())),
        ]);
        // Each hardware queue costs time to make and to free. A probe has a stream a rank, not the default 8.
        if std::env::var_os(QUEUES).is_none() && settings.probes.allreduce.ranks_per_gpu <= 2 {
            process::set_environment(&[(QUEUES, Some("2".into()))]);
        }
        process::set_environment(&allreduce::environment(&settings, &nccl_log));
        Ok(Self { settings, nccl_log })
    }

    pub fn measure(&self, probe: Probe, subject: &Subject) -> TargetReport {
        let measured = match probe {
            Probe::Allreduce => allreduce::measure(self, subject),
            Probe::Pcie => pcie::measure(self, subject),
            Probe::RdmaLoopback => rdma::loopback::measure(self, subject),
            Probe::HostCopy => host_copy::measure(self, subject),
            Probe::RdmaPorts | Probe::Knem => Err(Reason::WorkerBroken.because("a passive probe needs no worker")),
        };
        measured.unwrap_or_else(|obstacle| TargetReport::unmeasured(&subject.target, obstacle))
    }
}

fn gpu_setup<'a>(size_bytes: usize, gpus: impl IntoIterator<Item = &'a Gpu>) -> Setup {
    Setup::new(size_bytes, gpus.into_iter().map(|gpu| format!("{}={}", gpu.address, gpu.model)))
}

/// How many repeats of a transfer that takes `once` seconds fit in `budget`, within `range`.
fn repeats(once: f64, budget: f64, range: std::ops::RangeInclusive<u32>) -> u32 {
    ((budget / once) as u32).clamp(*range.start(), *range.end())
}
