//! Reads the runs in a benchmark's log.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::Context;
use linkpulse_core::import::{Run, Runs};

use super::{cannot_read, omniperf, open};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("{} has no result of nccl-tests, rccl-tests, perftest, OSU, knem_pingpong or linkpulse bench", .0.display())]
pub struct NoRuns(PathBuf);

/// The context of an error of the file itself, such as an archive that is cut short.
#[derive(Debug, thiserror::Error)]
#[error("{}", cannot_read(.0))]
pub struct UnreadableLog(PathBuf);

/// Calls `visit` with each run as it is read. A log without any run is an error.
pub fn each_run(
    path: &Path,
    mut visit: impl FnMut(Run) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if omniperf::is_profile(path) {
        for run in omniperf::read(path)? {
            visit(run)?;
        }
        return Ok(());
    }

    let log = open(path).with_context(|| UnreadableLog(path.to_owned()))?;
    let mut runs = Runs::new(BufReader::with_capacity(BUFFER_BYTES, log)).peekable();
    if runs.peek().is_none() {
        return Err(NoRuns(path.to_owned()).into());
    }
    for run in runs {
        visit(run.with_context(|| UnreadableLog(path.to_owned()))?)?;
    }
    Ok(())
}
