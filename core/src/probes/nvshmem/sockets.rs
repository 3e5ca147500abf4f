//! The sockets that NVSHMEM leaves behind.

use std::path::Path;

use crate::sys::sysfs;

const SOCKET_DIRECTORY: &str = "/tmp";

/// Removes the sockets of the processes `ended`.
///
/// While it starts, NVSHMEM has sockets named after process ids. One that a killed element left
/// would fail the job that is next given its id.
pub(super) fn remove(ended: &[u32]) {
    let has_ended = |pid: &str| pid.parse().is_ok_and(|pid| ended.contains(&pid));
    for name in sysfs::names(SOCKET_DIRECTORY) {
        if let Some(pids) = name.strip_prefix("nvshmem-socket-")
            && pids.split('-').all(has_ended)
        {
            let _ = std::fs::remove_file(Path::new(SOCKET_DIRECTORY).join(name));
        }
    }
}
