//! Calls the parts of any probe's spec, for the runner and for a worker.

use std::io;

use super::kit::collective;
use super::kit::context::WorkerContext;
use super::kit::sweep::{Caller, Task, Transfer};
use super::spec::{Measurer, Observer};
use super::{host_copy, nvshmem, pcie, peer_copy, rdma_loopback};
use crate::model::settings::Settings;
use crate::model::{
    Conditions, Depth, PlannedTarget, Probe, ProbeError, ProbeReport, Reason, Survey, Target,
    TargetReport, Telemetry,
};
use crate::sys::channel::Channel;
use crate::sys::shortage::ShortageWatch;

/// The probe's targets on this node, or why it has none. Only an active probe has any.
pub(crate) fn plan(
    probe: Probe,
    survey: &Survey,
    settings: &Settings,
    depth: Depth,
) -> Result<Vec<PlannedTarget>, ProbeError> {
    match probe.spec().active() {
        Some(active) => (active.plan)(survey, settings, depth),
        None => Ok(Vec::new()),
    }
}

/// What measures an active probe's targets in this worker.
pub(crate) fn measurer(probe: Probe, context: &WorkerContext) -> Result<Measurer<'_>, ProbeError> {
    match probe.spec().active() {
        Some(active) => Ok((active.measurer)(context)),
        None => Err(Reason::WorkerBroken.because(format_args!("{probe} is not an active probe"))),
    }
}

/// Runs a passive probe once, and reports on its one target.
pub(crate) fn observe(
    observer: &mut dyn Observer,
    settings: &Settings,
    depth: Depth,
    send: &mut dyn FnMut(Telemetry),
) -> TargetReport {
    let shortage = ShortageWatch::begin();
    let mut send_if_whole = |telemetry| {
        // What was read during a shortage lacks parts that are there. The kernel's records are
        // read only once, and show no absence.
        if shortage.check().is_ok() || matches!(telemetry, Telemetry::KernelLog(_)) {
            send(telemetry);
        }
    };
    match shortage.vet(observer.observe(settings, depth, &mut send_if_whole)) {
        Ok(samples) => TargetReport::measured(&Target::All, samples, Conditions::default()),
        Err(error) => TargetReport::unmeasured(&Target::All, error),
    }
}

/// Runs a passive probe in this thread, and puts its last telemetry in the report.
pub(crate) fn observe_here(
    probe: Probe,
    observer: &mut dyn Observer,
    settings: &Settings,
) -> ProbeReport {
    let mut telemetry = None;
    let mut keep_latest = |latest| telemetry = Some(latest);
    let target = observe(observer, settings, Depth::Routine, &mut keep_latest);
    ProbeReport {
        telemetry,
        ..ProbeReport::new(probe, vec![target])
    }
}

/// A worker's side of `bench`.
pub(crate) fn sweep(
    context: &WorkerContext,
    task: &Task,
    caller: &mut impl Caller,
) -> Result<(), ProbeError> {
    let planned = &task.planned;
    match task.transfer {
        Transfer::Collective(kind) => collective::sweep::serve(context, kind, task, caller),
        Transfer::Rdma if task.is_rail => rdma_loopback::serve_rail(context, task, caller),
        Transfer::Rdma => {
            caller.serve(|step| rdma_loopback::sweep(context, planned, step, task.priority))
        }
        Transfer::Copy => caller.serve(|step| host_copy::sweep(context, planned, step)),
        Transfer::Pcie => pcie::sweep(context, task, caller),
        Transfer::PeerCopy => peer_copy::sweep(context, task, caller),
        Transfer::Nvshmem => nvshmem::sweep(context, task, caller),
    }
}

/// The life of a peer process: it says that it is there, and is told whose peer it is.
pub(crate) fn serve_as_peer(mut channel: Channel) -> io::Result<()> {
    channel.send(&())?;
    let probe: Probe = channel.receive()?;
    match probe
        .spec()
        .active()
        .and_then(|active| active.peers.as_ref())
    {
        Some(peers) => (peers.serve)(channel),
        None => Err(io::Error::other(format!("{probe} has no peer processes"))),
    }
}
