//! Which workers are alive, told in a way that crosses processes and PID namespaces.
//!
//! A lease is a locked file. The worker shares the lock, so it lasts until both the worker and its
//! parent have let go, whichever of them is killed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{StateDir, timed};
use crate::model::Gpu;
use crate::sys::{shortage, sysfs};

const PREFIX: &str = "worker-";
const MAX_BYTES: u64 = 1 << 20;

/// What a worker is there for. It is the content of its lease, and other releases read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Purpose {
    /// The devices that it opens to move data. Empty if it only reads the driver.
    pub devices: Vec<String>,
    /// The GPUs on which it would be in a job's way.
    pub watched: Vec<String>,
    /// Every GPU, so that a reader without NVML can tell what a name stands for.
    pub node: Vec<Gpu>,
    /// A forced benchmark does not wait for the probe lock, so its worker may be well without it.
    pub is_forced: bool,
}

/// A worker's lease, as its parent holds it. Dropping it removes the file.
pub(crate) struct Lease {
    file: File,
    path: PathBuf,
    /// The directory that `path` is in.
    directory: PathBuf,
    purpose: Purpose,
}

/// A live worker's lease, as any process can read it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListedLease {
    /// Tells this lease from every other.
    pub name: String,
    /// `None` where it cannot be read.
    pub purpose: Option<Purpose>,
}

impl Lease {
    /// Rewrites the lease of a worker that is stuck on these devices, and will never get to the
    /// others. If it has come as far as a GPU, it may have a context on each, and stays in every job's way.
    pub fn narrow_to(&self, devices: &[String]) {
        let mut watched = self.purpose.watched.clone();
        if !watched.iter().any(|gpu| devices.contains(gpu)) {
            watched.clear();
        }
        let purpose = Purpose {
            devices: devices.to_vec(),
            watched,
            node: self.purpose.node.clone(),
            is_forced: false,
        };
        if let Ok(file) = self.file.try_clone() {
            let _ = timed(&self.directory, move || write(&file, &purpose));
        }
    }
}

/// A failure is ignored: on a full disk the lease still tells that there is a worker.
fn write(file: &File, purpose: &Purpose) {
    let bytes = serde_json::to_vec(purpose).unwrap_or_default();
    if file.write_all_at(&bytes, 0).is_ok() {
        let _ = file.set_len(bytes.len() as u64);
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file that stays is unlocked, and is swept up as a dead worker's.
        let path = self.path.clone();
        let _ = timed(&self.directory, move || fs::remove_file(path));
    }
}

impl StateDir {
    /// Takes a new lease. `None` where the directory cannot be written.
    pub fn lease(&self, purpose: &Purpose) -> Option<Lease> {
        let dir = self.clone();
        let purpose = purpose.clone();
        timed(&self.of_this_node(), move || dir.create_lease(&purpose)).ok()?
    }

    fn create_lease(&self, purpose: &Purpose) -> Option<Lease> {
        self.create().ok()?;
        loop {
            let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
            let path = self.of_this_node().join(name);
            let lease = Lease {
                file: File::create_new(&path).inspect_err(shortage::note).ok()?,
                path,
                directory: self.of_this_node(),
                purpose: purpose.clone(),
            };
            lease.file.lock().ok()?;
            // Until it was locked, a reader could take it for a dead worker's and remove it.
            if lease.path.exists() {
                write(&lease.file, purpose);
                return Some(lease);
            }
        }
    }

    /// The leases of the live workers. Those of dead ones are removed.
    pub fn leases(&self) -> io::Result<Vec<ListedLease>> {
        let dir = self.clone();
        timed(&self.of_this_node(), move || dir.list_leases())
    }

    fn list_leases(&self) -> Vec<ListedLease> {
        sysfs::names(self.of_this_node())
            .into_iter()
            .filter(|name| name.starts_with(PREFIX))
            .filter_map(|name| self.read_or_remove_lease(name))
            .collect()
    }

    fn read_or_remove_lease(&self, name: String) -> Option<ListedLease> {
        let path = self.of_this_node().join(&name);
        let file = File::open(&path).inspect_err(shortage::note).ok()?;
        let is_dead = file.try_lock_shared().is_ok();
        if is_dead {
            let _ = fs::remove_file(path);
            return None;
        }
        let mut bytes = Vec::new();
        let _ = file.take(MAX_BYTES).read_to_end(&mut bytes);
        let purpose = serde_json::from_slice(&bytes).ok();
        Some(ListedLease { name, purpose })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_listed_while_it_is_locked_and_a_dead_one_is_swept_up() {
        let (_keep, dir) = crate::fixtures::state_dir();
        let lease = dir
            .lease(&Purpose {
                devices: vec!["a".to_owned()],
                ..Purpose::default()
            })
            .unwrap();
        fs::write(dir.private().join("worker-dead"), "").unwrap();
        let [listed] = &dir.leases().unwrap()[..] else {
            panic!()
        };
        assert_eq!(listed.purpose.as_ref().unwrap().devices, ["a"]);
        drop(lease);
        assert_eq!(sysfs::names(dir.private()), [""; 0]);
    }
}
