//! The library's one public error type.

use std::io;
use std::path::PathBuf;

use crate::model::settings::InvalidSetting;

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
    #[error("out of threads or descriptors: {0}")]
    Resources(io::Error),
}
