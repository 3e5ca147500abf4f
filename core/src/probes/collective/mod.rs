//! NCCL's collectives: the periodic `allreduce`, and the sweeps of `bench`.

pub(super) mod allreduce;
mod rank;
pub(super) mod sweep;
mod team;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;

use super::Bench;
use crate::formats::nccl_log;
use crate::model::settings::Settings;
use crate::model::{Gpu, GpuInfo, Obstacle, Reason, SWITCH, Subject, Transport};
use crate::sys::nccl::Nccl;

const LATENCY_WORDS: usize = 2;
const MAX_LOG_BYTES: u64 = 16 << 20;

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

/// The GPU of each rank.
fn seats<'a>(bench: &Bench, subject: &'a Subject) -> Vec<&'a Gpu> {
    let per_gpu = bench.settings.probes.allreduce.ranks_per_gpu as usize;
    subject.gpus().iter().flat_map(|gpu| std::iter::repeat_n(gpu, per_gpu)).collect()
}

/// The library and its version.
fn load(bench: &Bench) -> Result<(Nccl, String), Obstacle> {
    let nccl = Nccl::load(&bench.settings.libraries, bench.vendor)?;
    let [major, minor, patch] = nccl.version()?;
    let version = format!("{major}.{minor}.{patch}");
    if bench.settings.probes.allreduce.ranks_per_gpu > 1 && (major, minor) < (2, 30) {
        return Err(Reason::LibraryMissing
            .because(format_args!("several ranks on one GPU need NCCL 2.30, and this is {version}")));
    }
    Ok((nccl, version))
}

/// Those that NCCL has logged since the last call.
fn new_transports(bench: &Bench) -> Vec<Transport> {
    let mut log = Vec::new();
    let _ = (&bench.nccl_log).take(MAX_LOG_BYTES).read_to_end(&mut log);
    nccl_log::transports(&String::from_utf8_lossy(&log))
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
