//! Ties the parts together. [`scheduler`] decides, as a pure step; [`driver`] carries it out.

pub(crate) mod driver;
pub(crate) mod inbox;
mod log;
pub(crate) mod scheduler;
pub(crate) mod socket;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub use self::driver::RecentEvents;
use self::driver::{Driver, Published};
use crate::Error;
use crate::fabric::PeerPort;
use crate::formats::saved::plain_text;
use crate::metrics::Collector;
use crate::model::Snapshot;
use crate::model::settings::Settings;
use crate::state::Reference;
use crate::store::StateDir;
use crate::worker::Workers;

/// Probes the node in the background until it is dropped.
///
/// Dropping it kills a running probe and waits for that, usually for a few milliseconds.
pub struct Monitor {
    driver: Driver,
}

/// Tells whether a [`Monitor`] is still at work, for a program's own health check.
#[derive(Clone)]
pub struct Liveness(Arc<Published>);

impl Liveness {
    /// False once a thread of the monitor has panicked, and while its scheduler has been silent for
    /// a minute. No state of a device or a disk makes it false.
    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }
}

impl std::fmt::Debug for Liveness {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_tuple("Liveness")
            .field(&self.is_alive())
            .finish()
    }
}

impl Monitor {
    /// Takes over the state directory and starts probing.
    ///
    /// # Errors
    /// If a setting, the reference file or the peers' key is wrong, the peer port is taken, or another monitor has the directory. A
    /// directory that cannot be written is no error: the baselines then live in memory until it
    /// can, and [`Snapshot::storage`] says so.
    pub fn start(workers: Workers, settings: Settings) -> Result<Self, Error> {
        settings.validate()?;
        let reference = configured_reference(&settings)?;
        let dir = StateDir::locate(&settings.state);
        let store = dir
            .own()
            .ok_or_else(|| Error::StateInUse(dir.path().into()))?;

        let peer_port = PeerPort::open(&settings)?;
        let driver = Driver::periodic(workers, settings, store, peer_port, reference)
            .map_err(Error::Resources)?;
        Ok(Self { driver })
    }

    /// What is known now. This never waits for a device or a disk.
    ///
    /// If the monitor has stopped working, the snapshot has no fresh result and is not healthy.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.driver.published().read()
    }

    /// Whether this monitor is still at work.
    pub fn liveness(&self) -> Liveness {
        Liveness(Arc::clone(self.driver.published()))
    }

    /// The latest of the node's history.
    pub fn recent_events(&self) -> RecentEvents {
        self.driver.recent_events.clone()
    }

    /// The metrics, to register with a [`prometheus::Registry`].
    pub fn collector(&self) -> Collector {
        let published = Arc::clone(self.driver.published());
        Collector::new(move || published.read())
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Monitor").finish_non_exhaustive()
    }
}

fn configured_reference(settings: &Settings) -> Result<Option<Reference>, Error> {
    let Some(path) = &settings.baseline.reference else {
        return Ok(None);
    };
    let reference = read_reference(path)
        .map_err(|why| Error::Storage(format!("baseline.reference: {}: {why}", path.display())))?;
    Ok(Some(reference))
}

fn read_reference(path: &Path) -> Result<Reference, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(Reference::MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > Reference::MAX_BYTES {
        let limit = Reference::MAX_BYTES >> 20;
        return Err(format!("it is over the limit of {limit} MiB"));
    }
    Reference::parse(&plain_text(&bytes)).map_err(|error| error.0)
}
