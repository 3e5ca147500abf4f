//! Commands that work whether or not a monitor is running on the state directory.

mod baselines;
mod check;
mod client;
mod history;
mod knem_watch;
mod once;
mod pause;

use std::time::Duration;

pub use check::Check;
pub use knem_watch::{KnemUse, KnemWatch};
pub use once::{doctor, inventory, run_probe};

use crate::Error;
use crate::hardware::{gpu_driver, inventory};
use crate::model::settings::Settings;
use crate::model::{Snapshot, Timestamp};
use crate::monitor::inbox::Request;
use crate::monitor::scheduler::{Mode, Now, ProbeScheduler};
use crate::state::NodeState;
use crate::store::StateDir;

/// Longer than a monitor waits: prologs come in bursts and each syncs its file, and a history is long.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// The operator's commands. They go to the monitor that runs on the state directory, in whatever
/// process, and act on the directory itself if there is none.
#[derive(Clone, Debug)]
pub struct Control {
    settings: Settings,
    dir: StateDir,
}

impl Control {
    /// Finds the state directory, and touches nothing yet.
    ///
    /// # Errors
    /// If a setting is wrong.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        settings.validate()?;
        Ok(Self {
            dir: StateDir::locate(&settings.state),
            settings,
        })
    }

    /// The running monitor's view, or `None` if none runs.
    ///
    /// # Errors
    /// If a monitor may be there but cannot be asked.
    pub fn status(&self) -> Result<Option<Snapshot>, Error> {
        match self.ask(&Request::Status)? {
            Some(response) => Ok(Some(self.expect_snapshot(response)?)),
            None => Ok(None),
        }
    }

    /// The GPUs' addresses in order of index, without a call to their driver.
    #[doc(hidden)]
    pub fn gpus_on_bus(&self) -> Vec<String> {
        gpu_driver::on_bus(&self.settings).addresses
    }

    /// What a monitor would find in the stored state, before it has run any probe. `None` if
    /// nothing is stored, or it cannot be read.
    pub fn stored_status(&self) -> Option<Snapshot> {
        let state = self.dir.read_or_fall_back().ok()?.state;
        if state == NodeState::default() {
            return None;
        }
        let mut settings = self.settings.clone();
        inventory::name_host(&mut settings);
        let scheduler = ProbeScheduler::new(settings, Mode::OnRequest, state, 0);
        let now = Now {
            uptime: Duration::ZERO,
            wall: Timestamp::now(),
        };
        Some(scheduler.snapshot(now))
    }
}
