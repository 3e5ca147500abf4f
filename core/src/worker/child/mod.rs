//! The life of a worker process: it greets its parent, does one assignment, and exits or is killed.

mod batch;
mod job_watch;
mod parent;
mod parent_watch;

use std::fs::File;
use std::io::{self, Write};

use self::parent::{Outbox, Parent};
use super::exit::EXIT_BROKEN;
use super::protocol::{Assignment, Hello, Message, VERSION, Work};
use crate::hardware::survey;
use crate::model::settings::Settings;
use crate::model::{Cabling, Depth, PlannedTarget, Probe, ProbeError};
use crate::probes;
use crate::probes::kit::context::WorkerContext;
use crate::probes::kit::environment::Reach;
use crate::probes::kit::sweep::Task;
use crate::probes::rdma_fabric::orders::Part;
use crate::sys::channel::Channel;
use crate::sys::process::{self, Role};
use crate::sys::shortage::{self, ShortageWatch};

pub(super) fn serve(role: Role) -> ! {
    let served = process::become_child().and_then(|channel| match role {
        Role::Worker => serve_as_worker(channel),
        Role::Peer => probes::serve_as_peer(channel),
    });
    if let Err(error) = served {
        let _ = writeln!(io::stderr(), "{role:?}: {error}");
        process::exit_now(EXIT_BROKEN);
    }
    process::exit_now(0)
}

fn serve_as_worker(mut channel: Channel) -> io::Result<()> {
    channel.send(&Hello {
        version: VERSION.to_owned(),
    })?;
    let lease = channel.receive_descriptor()?;
    let Assignment { settings, work } = channel.receive()?;
    let shortage = ShortageWatch::begin();
    parent_watch::start(lease)?;
    // A vendor's library that starts without room may crash, or find no device.
    shortage::note_if_nearly_out();
    if let Err(error) = shortage.check() {
        return channel.send(&Message::Failed(error));
    }
    match work {
        Work::Survey => match shortage.vet(Ok(survey::take(&settings))) {
            Ok(survey) => channel.send(&Message::Surveyed(survey)),
            Err(error) => channel.send(&Message::Failed(error)),
        },
        Work::Observe {
            probe,
            depth,
            cabling,
        } => observe(&channel, &settings, probe, depth, cabling),
        Work::Measure(batch) => batch::measure(&Outbox::new(channel), &settings, &batch),
        Work::Turn { part, watched } => {
            let mut parent = Parent::new(channel)?;
            match shortage.vet(take_part(&mut parent, settings, part, watched)) {
                Ok(()) => Ok(()),
                Err(error) => parent.outbox.send(&Message::Failed(error)),
            }
        }
        Work::Sweep {
            task,
            watched,
            shares_log,
        } => {
            let mut parent = Parent::new(channel)?;
            match shortage.vet(sweep(&mut parent, settings, &task, watched, shares_log)) {
                Ok(()) => Ok(()),
                Err(error) => parent.outbox.send(&Message::Failed(error)),
            }
        }
    }
}

fn observe(
    channel: &Channel,
    settings: &Settings,
    probe: Probe,
    depth: Depth,
    cabling: Cabling,
) -> io::Result<()> {
    let Some(passive) = probe.spec().passive() else {
        return Err(io::Error::other(format!("{probe} is not a passive probe")));
    };
    let mut send = |telemetry| {
        // If the parent has gone, sending the report fails too.
        let _ = channel.send(&Message::Telemetry(telemetry));
    };
    let mut observer = (passive.observer)();
    observer.recall(cabling);
    let report = probes::observe(observer.as_mut(), settings, depth, &mut send);
    // The observer is dropped before the report is sent.
    drop(observer);
    channel.send(&Message::Measured(report))
}

fn processes_per_gpu(probe: Probe, settings: &Settings) -> usize {
    match probe.spec().gpu_peers() {
        Some(peers) => (peers.per_gpu)(settings),
        None => 1,
    }
}

fn sweep(
    parent: &mut Parent,
    settings: Settings,
    task: &Task,
    watched: Vec<String>,
    shares_log: bool,
) -> Result<(), ProbeError> {
    let shared_log = if shares_log {
        Some(parent.receive_log()?)
    } else {
        None
    };
    let processes_per_gpu = processes_per_gpu(task.transfer.probe(), &settings);
    let planned_targets = std::slice::from_ref(&task.planned);
    let context = prepare(
        settings,
        planned_targets,
        Reach::OtherNodes,
        &task.variables,
        shared_log,
    )?;
    job_watch::expect_own_processes(&task.planned, processes_per_gpu);
    job_watch::start(context, watched, &parent.outbox)?;
    probes::sweep(context, task, parent)
}

fn take_part(
    parent: &mut Parent,
    settings: Settings,
    part: Part,
    watched: Vec<String>,
) -> Result<(), ProbeError> {
    let context = prepare(settings, &[], Reach::OtherNodes, &[], None)?;
    job_watch::start(context, watched, &parent.outbox)?;
    probes::rdma_fabric::serve(context, part, parent)
}

/// Prepares the worker's context, and then sets or unsets `variables` in its environment.
///
/// The context is never dropped: the job watch uses it until the process is killed.
fn prepare(
    settings: Settings,
    planned_targets: &[PlannedTarget],
    reach: Reach,
    variables: &[(String, Option<String>)],
    shared_log: Option<File>,
) -> Result<&'static WorkerContext, ProbeError> {
    let context = WorkerContext::prepare(settings, planned_targets, reach, shared_log)?;
    let variables: Vec<_> = variables
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_ref().map(Into::into)))
        .collect();
    process::set_environment(&variables);
    Ok(Box::leak(Box::new(context)))
}
