//! One measurement of a path: its writes, with a look for other traffic before and after them.

use std::path::Path;
use std::{slice, thread};

use super::connection::Connection;

use crate::hardware::{netdev, pci};
use crate::model::settings::Settings;
use crate::model::{
    AdapterKind, Conditions, Gpu, Hardware, LinkState, Measure, Participant, PciDevice,
    PlannedTarget, PortPath, Priority, ProbeError, RdmaPort, Reason, Sample, Setup, SiblingClass,
    TargetReport,
};
use crate::probes::kit::context::WorkerContext;
use crate::probes::kit::rdma::timing::{
    self, Load, MAX_SMALL_WRITES, PILOT_BYTES, SMALL_BYTES, Writer,
};
use crate::probes::kit::rdma::traffic::{self, COUNTERS_SETTLE};
use crate::probes::kit::sweep::{Step, Timing};
use crate::probes::kit::threads::move_thread_near;

/// A little over PCIe Gen5 x16. Nothing says that one queue pair fills a faster path, so that gets no floor.
const FASTEST_PROVEN_RATE: f64 = 64e9;

pub(in crate::probes) fn measure(
    context: &WorkerContext,
    target: &PlannedTarget,
) -> Result<TargetReport, ProbeError> {
    let settings = &context.settings;
    let path = path_of(target)?;
    let numa = move_near(settings, &path.from);
    let job = match &path.beside_job {
        Some(job) => Some(job.clone()),
        None => traffic::sign_of_job(settings, path),
    };
    if let Some(job) = job {
        return Err(skip_beside_job(settings, path, &job));
    }

    // The buffer is the large message, then room for the pilot, then a slot for each small write.
    let size = timing::aligned(settings.probes.rdma_loopback.size as usize);
    let pilot = size..size + size.min(PILOT_BYTES);
    let buffer_bytes = pilot.end + MAX_SMALL_WRITES * SMALL_BYTES;
    let mut connection = Connection::open(settings, path, buffer_bytes, pilot.clone())?;

    let rate = pilot.len() as f64 / connection.time_write(pilot.clone())?;
    let load = Load::fitting(size, rate, settings.probes.rdma_loopback.timeout);
    let bandwidth = timing::bandwidth(&mut connection, &load)?;
    let conditions = if path.gpu.is_some() {
        context.conditions(target.gpus())
    } else {
        Conditions::default()
    };
    let small_writes = timing::small_writes(&mut connection, pilot.end)?;

    // This wait also lets the last writes land: a completion says only that the adapter has them.
    let job = traffic::sign_of_job(settings, path);
    let written = [0..load.message_bytes, pilot, small_writes.written];
    connection.verify(&written, &after_writes_on(target))?;
    if let Some(job) = job {
        return Err(Reason::JobArrived.because(job));
    }

    let mut bandwidth = Sample::new(Measure::WriteBandwidth, bandwidth, setup(path, size, numa));
    if let Some(link_rate) = link_rate(settings, path, numa) {
        if link_rate <= FASTEST_PROVEN_RATE {
            bandwidth.link_rate = Some(link_rate);
        }
        bandwidth.sibling_class = Some(SiblingClass::Port {
            model: path.from.model.clone(),
            is_loopback: path.from == path.to,
            from_gpu_memory: path.gpu.is_some(),
            link_rate,
        });
    }
    let latency = Sample::new(
        Measure::Latency,
        small_writes.median_seconds,
        setup(path, SMALL_BYTES, numa),
    );
    let samples = vec![bandwidth, latency];
    Ok(TargetReport::measured(&target.target, samples, conditions))
}

/// One step of `bench`: the time of single writes, and the bandwidth of many in flight.
pub(in crate::probes) fn sweep(
    context: &WorkerContext,
    target: &PlannedTarget,
    step: &Step,
    priority: Priority,
) -> Result<Vec<Timing>, ProbeError> {
    let settings = &context.settings;
    let size = step.size_bytes as usize;
    let path = path_of(target)?;
    let numa = move_near(settings, &path.from);
    let job = traffic::sign_of_job(settings, path);
    if priority == Priority::BelowJobs
        && let Some(job) = job
    {
        return Err(Reason::PortBusy.because(job));
    }

    let buffer = 0..2 * size;
    let mut connection = Connection::open(settings, path, buffer.len(), size..buffer.end)?;
    let timing = timing::step(&mut connection, step)?;

    // Even a forced step needs this wait, which lets the last writes land.
    let job = traffic::sign_of_job(settings, path);
    connection.verify(slice::from_ref(&buffer), &after_writes_on(target))?;
    if priority == Priority::BelowJobs
        && let Some(job) = job
    {
        return Err(Reason::JobArrived.because(job));
    }
    Ok(vec![Timing {
        means: "write".to_owned(),
        seconds: vec![timing.latency],
        bandwidth: Some(timing.bandwidth),
        link_rate: link_rate(settings, path, numa),
        ..Timing::default()
    }])
}

pub(super) fn path_of(target: &PlannedTarget) -> Result<&PortPath, ProbeError> {
    match &target.hardware {
        Hardware::Ports(path) => Ok(path),
        _ => Err(Reason::WorkerBroken.because("rdma_loopback takes two ports")),
    }
}

fn after_writes_on(target: &PlannedTarget) -> String {
    format!("after RDMA writes on {}", target.target)
}

/// Whether this thread, and so the memory that it allocates, is on the adapter's NUMA node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Numa {
    Local,
    Remote,
}

/// Moves this thread to the port's NUMA node, if it may run there.
pub(super) fn move_near(settings: &Settings, port: &RdmaPort) -> Numa {
    let Some(place) = &port.pci else {
        return Numa::Local;
    };
    if move_thread_near(&settings.path.sysfs, &place.address) {
        Numa::Local
    } else {
        Numa::Remote
    }
}

/// Why a path that `job` may be using yields no reading. From host memory, one tiny write first
/// shows that the adapter works.
fn skip_beside_job(settings: &Settings, path: &PortPath, job: &str) -> ProbeError {
    if path.gpu.is_some() {
        return Reason::PortBusy.because(job);
    }
    match liveness_write(settings, path) {
        Ok(()) => Reason::PortBusy.because(format_args!("{job}; a liveness write worked")),
        Err(error) => error,
    }
}

fn liveness_write(settings: &Settings, path: &PortPath) -> Result<(), ProbeError> {
    let bytes = 0..SMALL_BYTES;
    let mut connection = Connection::open(settings, path, bytes.len(), bytes.clone())?;
    thread::sleep(COUNTERS_SETTLE);
    connection.verify(slice::from_ref(&bytes), "after a liveness write")
}

/// The port's rate is left out: a link that came back slower must be judged against the old one.
fn setup(path: &PortPath, bytes: usize, numa: Numa) -> Setup {
    let ports = [&path.from, &path.to].map(|port| Participant::Port {
        id: port.identity(),
        model: port.model.clone(),
    });
    let gpu = path.gpu.iter().map(Gpu::as_participant);
    Setup {
        remote_memory: numa == Numa::Remote,
        ..Setup::new(bytes, ports.into_iter().chain(gpu))
    }
}

/// The least of the ports' and their PCIe links' rates, where that is what limits the writes.
pub(super) fn link_rate(settings: &Settings, path: &PortPath, numa: Numa) -> Option<f64> {
    if numa == Numa::Remote {
        return None;
    }
    let sysfs = &settings.path.sysfs;
    let gpu = match &path.gpu {
        Some(gpu) => Some(pci::device_at(sysfs, &gpu.address)?),
        None => None,
    };
    let from_rate = port_link_rate(sysfs, &path.from, gpu.as_ref())?;
    let to_rate = port_link_rate(sysfs, &path.to, gpu.as_ref())?;
    Some(from_rate.min(to_rate))
}

/// The lesser of the port's rate and that of the narrowest PCIe link to the GPU, or else to the host.
fn port_link_rate(sysfs: &Path, port: &RdmaPort, gpu: Option<&PciDevice>) -> Option<f64> {
    let mut port_rate = port.rate_bytes_per_second?;
    // One queue pair uses one member of a bond.
    if port.kind == AdapterKind::Bond
        && let Some(member_rate) = netdev::fastest_rate(sysfs, &port.interfaces)
    {
        port_rate = port_rate.min(member_rate);
    }
    let adapter = pci::device_at(sysfs, &port.pci.as_ref()?.address)?;
    let pcie_rate = match gpu {
        Some(gpu) => peer_rate(&adapter, gpu)?,
        None => LinkState::slowest_rate(&adapter.links())?,
    };
    Some(port_rate.min(pcie_rate))
}

/// The most that PCIe carries between the two. Their traffic turns round below the links that they share.
fn peer_rate(adapter: &PciDevice, gpu: &PciDevice) -> Option<f64> {
    // Across the root complex, a GPU sets a limit that no link shows.
    if !gpu.place().shares_uplink(&adapter.place()) {
        return None;
    }
    let mut links = adapter.links();
    links.retain(|link| !gpu.passes(&link.address));
    // An idle GPU's own link is asleep.
    let gpu_rate = gpu.links().first()?.capability.bytes_per_second();
    Some(LinkState::slowest_rate(&links)?.min(gpu_rate))
}
