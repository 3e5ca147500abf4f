//! Ties the parts together. [`machine`] decides, as a pure step; [`driver`] carries it out.

pub mod bench;
mod control;
mod driver;
mod journal;
mod knem_watch;
mod lookout;
mod machine;
mod pause;
mod prober;
#[cfg(test)]
mod replay;
mod schedule;
#[cfg(test)]
mod simulation;
mod socket;
mod tenants;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use control::{Check, Control};
pub use knem_watch::{KnemUse, KnemWatch};

use self::driver::Driver;
use self::prober::Prober;
use self::schedule::Order;
use self::socket::Server;
use self::tenants::Tenants;
use crate::baseline::Reference;
use crate::diagnosis::{self, Remark};
use crate::metrics::Collector;
use crate::model::settings::{InvalidSetting, Settings};
use crate::model::{Probe, ProbeReport, Reason, Snapshot, Topology};
use crate::probes::Observer;
use crate::store::StateDir;
use crate::worker::{Interrupt, Workers};

/// Why a monitor could not start, or a command could not be carried out.
///
/// Trouble with a device is never an error: it is a probe's result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// Another monitor owns this state directory.
    #[error("another linkpulse is using the state directory {0}")]
    StateInUse(PathBuf),
    /// The state file cannot be read or written.
    #[error("{0}")]
    Storage(String),
    /// The command names something that is not there.
    #[error("{0}")]
    Refused(String),
    /// The monitor that owns the state directory could not be talked to.
    #[error("cannot talk to the linkpulse that uses {0}: {1}")]
    Unreachable(PathBuf, io::Error),
    /// Not even sysfs could be looked at.
    #[error("cannot take the inventory: {0}")]
    Inventory(String),
    /// The process is out of threads or descriptors.
    #[error("cannot start the monitor: {0}")]
    Resources(io::Error),
}

/// Probes the node in the background until it is dropped.
///
/// Dropping it kills a running probe and waits for that, usually for a few milliseconds.
pub struct Monitor {
    // Declared first, so that it stops taking commands before the state directory is let go.
    _server: Option<Server>,
    driver: Driver,
}

impl Monitor {
    /// Takes over the state directory and starts probing.
    ///
    /// # Errors
    /// If a setting or the reference file is wrong, or another monitor has the directory. A directory that cannot be
    /// written is no error: the baselines then live in memory, and [`Snapshot::storage`] says so.
    pub fn start(workers: Workers, settings: Settings) -> Result<Self, Error> {
        settings.validate()?;
        let reference = settings.baseline.reference.as_deref().map(read_reference).transpose()?;
        let dir = StateDir::locate(&settings.state);
        let store = dir.own().ok_or_else(|| Error::StateInUse(dir.path().into()))?;
        let may_listen = store.is_locked();
        let driver = Driver::periodic(workers, settings, store, reference).map_err(Error::Resources)?;
        let server = may_listen.then(|| Server::start(&dir, driver.inbox())).transpose().unwrap_or_else(|error| {
            tracing::warn!("commands cannot reach this monitor: {error}");
            None
        });
        Ok(Self { _server: server, driver })
    }

    /// What is known now. This never waits for a device.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.driver.published().get()
    }

    /// The metrics, to register with a [`prometheus::Registry`].
    pub fn collector(&self) -> Collector {
        let published = self.driver.published();
        Collector::new(move || published.get())
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Monitor").finish_non_exhaustive()
    }
}

/// Runs one probe once, enabled or not, under the same guard and deadline as a monitor does, and judges nothing.
///
/// # Errors
/// If a setting is wrong. A busy, absent or broken device is told in the report.
pub fn run_probe(workers: &Workers, settings: &Settings, probe: Probe) -> Result<ProbeReport, Error> {
    settings.validate()?;
    let interrupt = Interrupt::new().map_err(Error::Resources)?;
    // A survey leaves out what only a disabled probe would need.
    let settings = &mut settings.clone();
    settings.probes.rdma_loopback.enabled |= probe == Probe::RdmaLoopback;
    settings.probes.nvshmem.enabled |= probe == Probe::Nvshmem;
    let tenants = Tenants::new(workers, settings);
    if probe.is_passive() {
        return Ok(driver::observe(&mut Observer::default(), workers, settings, &tenants, probe, &interrupt));
    }
    let mut prober = Prober::new(workers.clone(), settings.clone(), tenants, interrupt);
    Ok(prober.round(Vec::new()).run(&Order { probe, resting: Vec::new(), thorough: false }))
}

/// What the node has and how it is connected. What could not be read is listed in [`Topology::unread`].
///
/// # Errors
/// If a setting is wrong, or no worker can be started.
pub fn inventory(workers: &Workers, settings: &Settings) -> Result<Topology, Error> {
    take_inventory(workers, settings, false)
}

/// Reviews whether the node is set up for fast collectives. It measures nothing, so it may run beside jobs.
///
/// # Errors
/// As [`inventory`].
pub fn doctor(workers: &Workers, settings: &Settings) -> Result<Vec<Remark>, Error> {
    Ok(diagnosis::review(&take_inventory(workers, settings, true)?))
}

fn take_inventory(workers: &Workers, settings: &Settings, thorough: bool) -> Result<Topology, Error> {
    settings.validate()?;
    let interrupt = Interrupt::new().map_err(Error::Resources)?;
    // Whoever asks may be the one who does the maintenance, so a pause waits for this and does not forbid it.
    let dir = StateDir::locate(&settings.state);
    let lease = dir.is_used().then(|| dir.lease(&Default::default())).flatten();
    let report = workers.observe(settings, Probe::Topology, thorough, lease, &interrupt);
    let trouble =
        report.targets.iter().find(|target| target.reason != Reason::Measured).map(|target| target.detail.clone());
    let mut topology =
        report.topology().cloned().ok_or_else(|| Error::Inventory(trouble.clone().unwrap_or_default()))?;
    topology.unread.extend(trouble.map(|trouble| format!("the driver: {trouble}")));
    Ok(topology)
}

fn read_reference(path: &std::path::Path) -> Result<Reference, Error> {
    use std::io::Read;
    const MAX_BYTES: u64 = 8 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let reference = read.map_err(|error| error.to_string()).and_then(|count| match count as u64 > MAX_BYTES {
        true => Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)),
        false => Reference::parse(&crate::formats::saved::plain_text(&bytes)).map_err(|error| error.0),
    });
    reference.map_err(|error| Error::Storage(format!("baseline.reference: {}: {error}", path.display())))
}
