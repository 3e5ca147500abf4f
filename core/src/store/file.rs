//! The envelope of every stored file, `{"version": N, "state": ...}`, and how one is replaced.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::text;
use crate::sys::shortage;

/// One kind of file.
pub(super) struct Format {
    /// Raise it only with a change that an earlier release would misread.
    pub version: u64,
    /// No larger file is read, and so none is written.
    pub max_bytes: u64,
    /// At index `N`, what makes the state of version `N + 1` into that of the next.
    pub migrations: &'static [Migration],
}

pub(super) type Migration = fn(&mut serde_json::Value) -> Result<(), String>;

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    pub version: u64,
    pub state: T,
}

/// The part of an envelope that every version has.
#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path} is damaged: {cause}")]
    Damaged { path: PathBuf, cause: String },
    #[error("{path} is in format {version}, from a newer linkpulse; this one reads up to {known}")]
    Newer {
        path: PathBuf,
        version: u64,
        known: u64,
    },
}

fn damaged(path: &Path, cause: impl ToString) -> ReadError {
    ReadError::Damaged {
        path: path.into(),
        cause: text::one_line(&cause.to_string()),
    }
}

impl Format {
    /// Reads a file of this version or an earlier one. `None` if there is no file.
    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, ReadError> {
        let Some(bytes) = self.read_bytes(path)? else {
            return Ok(None);
        };
        let Header { version } = parse(path, &bytes)?;
        if version > self.version {
            return Err(ReadError::Newer {
                path: path.into(),
                version,
                known: self.version,
            });
        }
        if version == self.version {
            let envelope: Envelope<T> = parse(path, &bytes)?;
            return Ok(Some(envelope.state));
        }
        let Envelope { mut state, .. } = parse(path, &bytes)?;
        for migrate in self
            .migrations
            .iter()
            .skip(version.saturating_sub(1) as usize)
        {
            migrate(&mut state).map_err(|cause| damaged(path, cause))?;
        }
        serde_json::from_value(state)
            .map(Some)
            .map_err(|error| damaged(path, error))
    }

    /// The version of the file, if there is one that says so.
    pub fn version_of(&self, path: &Path) -> Option<u64> {
        let bytes = self.read_bytes(path).ok()??;
        let Header { version } = parse(path, &bytes).ok()?;
        Some(version)
    }

    fn read_bytes(&self, path: &Path) -> Result<Option<Vec<u8>>, ReadError> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(self.max_bytes + 1).read_to_end(&mut bytes));
        match read.inspect_err(shortage::note) {
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
            Err(cause) => Err(ReadError::Unreadable {
                path: path.into(),
                cause,
            }),
            Ok(count) if count as u64 > self.max_bytes => Err(damaged(path, self.too_large())),
            Ok(_) => Ok(Some(bytes)),
        }
    }

    /// Writes `temporary` and renames it to `path`. After a power cut at any point, the file is
    /// the old one or the new one.
    pub fn write(&self, path: &Path, temporary: &Path, state: &impl Serialize) -> io::Result<()> {
        self.write_temporary(temporary, state)?;
        replace(path, temporary)
    }

    /// The first half of [`Self::write`]. [`replace`] is the second.
    pub fn write_temporary(&self, temporary: &Path, state: &impl Serialize) -> io::Result<()> {
        let bytes = serde_json::to_vec(&Envelope {
            version: self.version,
            state,
        })?;
        if bytes.len() as u64 > self.max_bytes {
            return Err(io::Error::other(self.too_large()));
        }
        let mut file = File::create(temporary)?;
        // The reader may be another user, whatever our umask is.
        if file.metadata()?.is_file() {
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
        }
        if let Err(error) = file.write_all(&bytes).and_then(|()| file.sync_all()) {
            // A half-written file would only keep a full disk full.
            let _ = file.set_len(0);
            return Err(error);
        }
        Ok(())
    }

    fn too_large(&self) -> String {
        format!("it is over the limit of {} KiB", self.max_bytes >> 10)
    }
}

pub(super) fn replace(path: &Path, temporary: &Path) -> io::Result<()> {
    fs::rename(temporary, path)?;
    match path.parent() {
        Some(directory) => File::open(directory)?.sync_all(),
        None => Ok(()),
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, ReadError> {
    // An editor may have added a byte-order mark.
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(json).map_err(|error| damaged(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_written_is_small_enough_to_be_read() {
        let format = Format {
            version: 1,
            max_bytes: 1024,
            migrations: &[],
        };
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let write = |text: &String| format.write(&path, &directory.path().join("new"), text);
        let largest = "x".repeat(1024 - r#"{"version":1,"state":""}"#.len());

        write(&largest).unwrap();
        let refusal = write(&format!("{largest}x")).unwrap_err();
        assert_eq!(refusal.to_string(), "it is over the limit of 1 KiB");
        assert_eq!(format.read(&path).unwrap(), Some(largest));
    }
}
