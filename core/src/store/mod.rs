//! The state directory: versioned files that are replaced atomically, and the locks around them.
//!
//! A monitor reaches it only through [`timed`], so that a blocked disk never stops it.

mod file;
mod format_1;
mod history;
mod leases;
mod lock;
mod pauses;
mod state_file;
mod timed;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub(crate) use self::history::{HistoryFiles, Log};
pub(crate) use self::leases::{Lease, ListedLease, Purpose};
pub(crate) use self::lock::Lock;
pub(crate) use self::pauses::{MAX_PAUSES, Moment, check_pause};
pub(crate) use self::state_file::Store;
pub(crate) use self::timed::{timed, timed_for};
use crate::model::settings::State;
use crate::model::text;
use crate::sys::shortage;

const OWNER_LOCK: &str = "owner.lock";

#[derive(Clone, Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    /// Whether it is in a user's home, which all nodes of a cluster may share.
    is_in_home: bool,
}

impl StateDir {
    pub fn locate(settings: &State) -> Self {
        if let Some(path) = settings.dir.clone() {
            return Self {
                path,
                is_in_home: false,
            };
        }
        let in_home = users_state_home();
        Self {
            is_in_home: in_home.is_some(),
            path: in_home
                .unwrap_or_else(|| "/var/lib".into())
                .join("linkpulse"),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The subdirectory for locks and the control socket, which only its owner can enter.
    pub fn private(&self) -> PathBuf {
        self.path.join("run")
    }

    /// Where the probe lock and the leases are, which speak of one node's devices.
    fn of_this_node(&self) -> PathBuf {
        if !self.is_in_home {
            return self.private();
        }
        let host = text::slug(&rustix::system::uname().nodename().to_string_lossy());
        self.private().join(format!("node-{host}"))
    }

    /// Whether a monitor has ever run here.
    pub fn is_used(&self) -> bool {
        let path = self.private().join(OWNER_LOCK);
        // A directory that does not answer is not known to be unused.
        timed(&path.clone(), move || path.exists()).unwrap_or(true)
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&self.path)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.of_this_node())
    }

    fn lock(&self, path: PathBuf) -> io::Result<Option<Lock>> {
        let dir = self.clone();
        let taken = timed(&path.clone(), move || {
            dir.create()?;
            Lock::try_take(&path)
        })?;
        taken.inspect_err(shortage::note)
    }

    /// Held during an active probe. `None` if another process has it.
    pub fn probe_lock(&self) -> io::Result<Option<Lock>> {
        self.lock(self.of_this_node().join("probe.lock"))
    }

    /// Held by the one process that may write the state. `None` if another has it.
    fn owner_lock(&self) -> io::Result<Option<Lock>> {
        self.lock(self.private().join(OWNER_LOCK))
    }
}

/// The user's XDG state directory. `None` for root, and for a user who has no home.
fn users_state_home() -> Option<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return None;
    }
    absolute_path_in("XDG_STATE_HOME")
        .or_else(|| Some(absolute_path_in("HOME")?.join(".local/state")))
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_process_probes_at_a_time() {
        let (_keep, dir) = crate::fixtures::state_dir();
        let first = dir.probe_lock().unwrap();
        assert!(first.is_some() && dir.probe_lock().unwrap().is_none());
        drop(first);
        assert!(dir.probe_lock().unwrap().is_some());
    }
}
