//! The environment variables by which a worker steers the vendors' libraries.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;

use crate::model::settings::Settings;
use crate::model::{Gpu, Vendor};
use crate::sys::process;

// The variables by which a runtime is shown only some GPUs.
const CUDA_VISIBILITY: &str = "CUDA_VISIBLE_DEVICES";
const ROCM_VISIBILITY: &str = "ROCR_VISIBLE_DEVICES";
/// HIP applies the first of these that is set, on top of ROCm's own.
const HIP_VISIBILITY: [&str; 3] = ["HIP_VISIBLE_DEVICES", CUDA_VISIBILITY, "GPU_DEVICE_ORDINAL"];

/// CUDA joins the MPS daemon whose pipes it finds here, and runs by itself where there are none.
const MPS_PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// Nobody can make this directory.
const NO_MPS_PIPES: &str = "/proc/no-mps";

const KEEP_SCRATCH: &str = "HSA_NO_SCRATCH_RECLAIM";
const HARDWARE_QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
const PROBE_QUEUES: u32 = 2;

/// How far a worker's ranks may reach.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// A probe's ranks are all in its own process.
    ThisNode,
    /// A benchmark may span nodes, and takes the network that the site has set up.
    OtherNodes,
}

/// The GPUs that this process's variables show it, by the driver's indices or by name.
pub(crate) fn visible_devices(
    vendor: Vendor,
    variable: impl Fn(&str) -> Option<String>,
) -> Option<String> {
    if vendor == Vendor::Nvidia {
        return variable(CUDA_VISIBILITY);
    }
    let rocm_list = variable(ROCM_VISIBILITY);
    let hip_list = HIP_VISIBILITY.into_iter().find_map(variable);
    match (rocm_list, hip_list) {
        (Some(rocm_list), Some(hip_list)) => Some(select(&rocm_list, &hip_list)),
        (rocm_list, hip_list) => rocm_list.or(hip_list),
    }
}

/// The GPUs of `hip_list`, whose numbers are places in `rocm_list`. One out of range ends the list.
fn select(rocm_list: &str, hip_list: &str) -> String {
    let mut selected = Vec::new();
    for name in hip_list.split(',').map(str::trim) {
        let Ok(place) = name.parse() else {
            selected.push(name);
            continue;
        };
        match rocm_list.split(',').nth(place) {
            Some(gpu) => selected.push(gpu),
            None => break,
        }
    }
    selected.join(",")
}

/// Sets this process's variables for a worker that may open `gpus` and no others.
pub(super) fn set_up(settings: &Settings, vendor: Vendor, gpus: &[&Gpu]) {
    show_only(vendor, gpus);
    // As a client of MPS, a worker would start a server, and harm the others when it is killed.
    set(MPS_PIPES, NO_MPS_PIPES);
    unset("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
    // Otherwise releasing an adapter that was unplugged fails, and `sideway` panics at that.
    set("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
    // Each hardware queue costs time to make and to free. A probe has one stream for each rank, so
    // it does not need the default 8.
    if settings.probes.allreduce.ranks_per_gpu <= PROBE_QUEUES {
        set_if_absent(HARDWARE_QUEUES, &PROBE_QUEUES.to_string());
    }
    // Without this variable, some versions of RCCL refuse to start.
    if vendor == Vendor::Amd {
        set_if_absent(KEEP_SCRATCH, "1");
    }
}

/// Shows the runtime only the GPUs that the guard found free, so that it cannot touch another.
fn show_only(vendor: Vendor, gpus: &[&Gpu]) {
    let by_address: BTreeMap<_, _> = gpus
        .iter()
        .map(|gpu| (&gpu.address, name_for_runtime(gpu)))
        .collect();
    let names: Vec<_> = by_address.into_values().collect();

    unset(ROCM_VISIBILITY);
    for variable in HIP_VISIBILITY {
        unset(variable);
    }
    let variable = match vendor {
        Vendor::Amd => ROCM_VISIBILITY,
        Vendor::Nvidia => CUDA_VISIBILITY,
    };
    set(variable, &names.join(","));
}

/// The GPU's UUID, or its index if it has only its address for a UUID.
fn name_for_runtime(gpu: &Gpu) -> String {
    match gpu.index {
        Some(index) if gpu.uuid == gpu.address => index.to_string(),
        _ => gpu.uuid.clone(),
    }
}

/// The variables that keep the probe harmless, each to set or to remove. The rest of the node's
/// NCCL configuration applies as it does to a job.
pub(super) fn nccl_overrides(
    settings: &Settings,
    reach: Reach,
    log: &File,
) -> Vec<(&'static str, Option<OsString>)> {
    let log_path = format!("/proc/self/fd/{}", log.as_raw_fd());
    let mut variables = vec![
        ("NCCL_SOCKET_IFNAME", Some("=lo".into())),
        ("NCCL_RAS_ENABLE", Some("0".into())),
        ("NCCL_COMM_ID", None),
        ("NCCL_DEBUG_FILE", Some(log_path.into())),
        // A profiler would take the worker for a job, and may slow it.
        ("NCCL_PROFILER_PLUGIN", Some("none".into())),
    ];
    if reach == Reach::ThisNode {
        // Even on one node, NCCL fails without the network plugin that is named, and without an
        // IMEX channel if multi-node NVLink is forced on. Often only jobs are given those.
        variables.push(("NCCL_NET", Some("Socket".into())));
        variables.push(("NCCL_MNNVL_ENABLE", Some("0".into())));
    }
    if settings.probes.allreduce.ranks_per_gpu > 1 {
        variables.push(("NCCL_MULTI_RANK_GPU_ENABLE", Some("1".into())));
    }
    variables
}

/// What NCCL must log for its transports to be seen, and more where a user who reads the log has asked for it.
pub(super) fn log_variables(is_read_by_user: bool) -> [(&'static str, Option<OsString>); 2] {
    const LEVEL: &str = "NCCL_DEBUG";
    const SUBSYSTEMS: &str = "NCCL_DEBUG_SUBSYS";
    if !is_read_by_user {
        return [
            (LEVEL, Some("INFO".into())),
            (SUBSYSTEMS, Some("INIT".into())),
        ];
    }
    let wants_trace = std::env::var(LEVEL).is_ok_and(|level| level.eq_ignore_ascii_case("TRACE"));
    let level = if wants_trace { "TRACE" } else { "INFO" };
    let subsystems = match std::env::var(SUBSYSTEMS) {
        // A list that begins so says what to leave out.
        Ok(list) if list.starts_with('^') => Some(list),
        Ok(list) => Some(format!("INIT,{list}")),
        Err(_) => None,
    };
    [
        (LEVEL, Some(level.into())),
        (SUBSYSTEMS, subsystems.map(Into::into)),
    ]
}

fn set(name: &str, value: &str) {
    process::set_environment(&[(name, Some(value.into()))]);
}

fn set_if_absent(name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        set(name, value);
    }
}

fn unset(name: &str) {
    process::set_environment(&[(name, None)]);
}
