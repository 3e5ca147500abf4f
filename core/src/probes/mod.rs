//! The probes. Each has a `plan`, a pure function from the survey to its targets, and a `measure`,
//! which runs in a worker.

mod allreduce;
mod host_copy;
mod pattern;
mod pcie;
pub(crate) mod peer;
pub(crate) mod survey;

use std::fs::File;

use crate::model::settings::Settings;
use crate::model::{Gpu, Obstacle, Probe, Setup, Subject, Survey, TargetReport};
use crate::sys::{memory, process};

const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The probe's targets on this node, or why it has none.
pub(crate) fn plan(probe: Probe, survey: &Survey, settings: &Settings) -> Result<Vec<Subject>, Obstacle> {
    match probe {
        Probe::Allreduce => allreduce::plan(survey, settings),
        Probe::Pcie => pcie::plan(survey),
        Probe::HostCopy => host_copy::plan(survey),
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
        let mut uuids: Vec<_> = subjects.iter().flat_map(Subject::gpus).map(|gpu| gpu.uuid.as_str()).collect();
        uuids.dedup();
        process::set_environment(&[
            ("CUDA_VISIBLE_DEVICES", Some(uuids.join(",").into())),
            ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", None),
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
            Probe::HostCopy => host_copy::measure(self, subject),
        };
        measured.unwrap_or_else(|obstacle| TargetReport::unmeasured(&subject.target, obstacle))
    }
}

fn gpu_setup<'a>(size_bytes: usize, gpus: impl IntoIterator<Item = &'a Gpu>) -> Setup {
    Setup {
        size_bytes: size_bytes as u64,
        hardware: gpus.into_iter().map(|gpu| format!("{}={}", gpu.address, gpu.model)).collect(),
    }
}

/// How many repeats of a transfer that takes `once` seconds fit in `budget`, within `range`.
fn repeats(once: f64, budget: f64, range: std::ops::RangeInclusive<u32>) -> u32 {
    ((budget / once) as u32).clamp(*range.start(), *range.end())
}
