//! Ties the parts together. [`machine`] decides, as a pure step; [`driver`] carries it out.

mod control;
mod driver;
mod journal;
mod knem_watch;
mod machine;
mod prober;
mod schedule;
#[cfg(test)]
mod simulation;
mod socket;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use control::Control;
pub use knem_watch::{KnemUse, KnemWatch};

use self::driver::Driver;
use self::prober::Prober;
use self::schedule::Order;
use self::socket::Server;
use crate::metrics::Collector;
use crate::model::settings::{InvalidSetting, Settings};
use crate::model::{Probe, ProbeReport, Snapshot};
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
    /// If a setting is wrong or another monitor has the directory. A directory that cannot be
    /// written is no error: the baselines then live in memory, and [`Snapshot::storage`] says so.
    pub fn start(workers: Workers, settings: Settings) -> Result<Self, Error> {
        settings.validate()?;
        let dir = StateDir::locate(&settings.state);
        let store = dir.own().ok_or_else(|| Error::StateInUse(dir.path().into()))?;
        let may_listen = store.is_locked();
        let driver = Driver::periodic(workers, settings, store).map_err(Error::Resources)?;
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

/// Runs one probe once, under the same guard and deadline as a monitor does, and judges nothing.
///
/// # Errors
/// If a setting is wrong. A busy, absent or broken device is told in the report.
pub fn run_probe(workers: &Workers, settings: &Settings, probe: Probe) -> Result<ProbeReport, Error> {
    settings.validate()?;
    if probe.is_passive() {
        return Ok(Observer::default().observe(probe, settings));
    }
    let interrupt = Interrupt::new().map_err(Error::Resources)?;
    let mut prober = Prober::new(workers.clone(), settings.clone(), interrupt);
    Ok(prober.round(Vec::new()).run(&Order { probe, resting: Vec::new() }))
}
