//! Turns the flags of `bench` into the library's request.

use std::time::Duration;

use linkpulse_core::bench::{Collective, Gpus, Group, Request, Transfer};

use super::launcher;
use crate::cli::bench::{Bench, OnGpus, OnHost, OnOwnGpus, OnPorts, Sweep};

pub fn from_flags(arguments: &Bench) -> anyhow::Result<Request> {
    let mut request = match arguments {
        Bench::Allreduce(flags) => on_gpus(Collective::AllReduce, flags)?,
        Bench::Allgather(flags) => on_gpus(Collective::AllGather, flags)?,
        Bench::Reducescatter(flags) => on_gpus(Collective::ReduceScatter, flags)?,
        Bench::Alltoall(flags) => on_gpus(Collective::Alltoall, flags)?,
        Bench::Sendrecv(flags) => on_gpus(Collective::Sendrecv, flags)?,
        Bench::Rdma(flags) => on_ports(flags)?,
        Bench::Copy(flags) => on_host(Transfer::Copy, flags),
        Bench::Pcie(flags) => on_own_gpus(Transfer::Pcie, flags),
        Bench::PeerCopy(flags) => {
            let mut request = on_own_gpus(Transfer::PeerCopy, &flags.on_gpus);
            request.all_pairs = flags.all_pairs;
            request
        }
        Bench::Nvshmem(flags) => on_own_gpus(Transfer::Nvshmem, flags),
    };
    apply_sweep(&mut request, arguments.sweep());
    if let Some(flags) = arguments.collective() {
        apply_nccl_tests_flags(&mut request, flags);
    }
    Ok(request)
}

fn on_gpus(collective: Collective, flags: &OnGpus) -> anyhow::Result<Request> {
    let mut request = on_own_gpus(Transfer::Collective(collective), &flags.on_gpus);
    request.duration = flags.time;
    request.network = flags.network;
    request.preset = flags.optimization_level;
    request.isolate = flags.isolate;
    request.min_bandwidth = flags.min_bandwidth.map(|gigabytes| gigabytes * 1e9);
    request.group = group(flags)?;
    Ok(request)
}

fn on_own_gpus(transfer: Transfer, flags: &OnOwnGpus) -> Request {
    let mut request = Request::new(transfer);
    request.gpus = flags.gpus.clone();
    request
}

fn apply_nccl_tests_flags(request: &mut Request, flags: &OnGpus) {
    if let Some(threads) = flags.nthreads {
        match &mut request.gpus {
            Gpus::Count(count) => *count = count.saturating_mul(threads),
            Gpus::All => request.gpus = Gpus::Count(threads),
            _ => {}
        }
    }
    if let Some(seconds @ 1..) = flags.timeout_seconds {
        request.timeout = Duration::from_secs(seconds);
    }
}

fn on_ports(flags: &OnPorts) -> anyhow::Result<Request> {
    let mut request = on_host(Transfer::Rdma, &flags.on_host);
    request.all_pairs = flags.all_pairs;
    // Each node measures its own pairs, however many a launcher has started.
    if !flags.all_pairs {
        request.group = launcher::pair(&flags.placement, |name| std::env::var(name).ok())?;
    }
    Ok(request)
}

fn on_host(transfer: Transfer, flags: &OnHost) -> Request {
    let mut request = Request::new(transfer);
    request.targets = flags.targets.clone();
    request
}

/// `None` for a process that runs alone.
fn group(flags: &OnGpus) -> anyhow::Result<Option<Group>> {
    // The variables are the same on every node, so `--env-only` needs no rank and no address.
    if flags.env_only
        && let Some(nodes) = flags.placement.nnodes
    {
        if nodes <= 1 {
            return Ok(None);
        }
        return Ok(Some(Group::new(nodes, 0, "", 0)));
    }
    launcher::group(&flags.placement, |name| std::env::var(name).ok())
}

fn apply_sweep(request: &mut Request, sweep: &Sweep) {
    if let Some(size) = sweep.size {
        request.min_bytes = size;
        request.max_bytes = size;
    } else {
        request.min_bytes = sweep.minbytes.unwrap_or(request.min_bytes);
        let default_max = request.max_bytes.max(request.min_bytes);
        request.max_bytes = sweep.maxbytes.unwrap_or(default_max);
    }
    match (sweep.stepfactor, sweep.stepbytes) {
        (None | Some(1), Some(bytes)) => {
            request.step_factor = 1;
            request.step_bytes = bytes;
        }
        (Some(factor), _) => request.step_factor = factor,
        (None, None) => {}
    }
    request.iterations = sweep.iters;
    request.warmups = sweep.warmup_iters;
    request.force = sweep.force;
    request.timeout = sweep.timeout;
}
