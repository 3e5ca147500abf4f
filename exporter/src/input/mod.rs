//! Reads files as people save and paste them. The path `-` is standard input.

mod omniperf;
mod runs;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use linkpulse_core::{InvalidInput, saved};
pub use runs::{NoRuns, UnreadableLog, each_run};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_DOCUMENT_BYTES: u64 = 8 << 20;

/// The one document that the file holds, without the prefixes and quoting around its lines.
pub fn read_text(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    let pasted = read_pasted(path, max_bytes)?;
    saved::only_section(&pasted).map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// The file as UTF-8 with plain spaces and line feeds, whatever an editor or a browser made of it.
pub fn read_pasted(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    let text = read_plain(path, max_bytes)?;
    ensure!(
        !text.contains('\0'),
        "{} is not a text file",
        path.display()
    );
    Ok(text)
}

/// As [`read_pasted`], without the runs of NULs that a crash leaves in a log.
pub fn read_pasted_log(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    Ok(read_plain(path, max_bytes)?.replace('\0', ""))
}

fn read_plain(path: &Path, max_bytes: u64) -> anyhow::Result<String> {
    // One byte more shows whether the file is over the limit.
    let bytes = read_at_most(path, max_bytes + 1).with_context(|| cannot_read(path))?;
    ensure!(
        bytes.len() as u64 <= max_bytes,
        "{} is over the limit of {} KiB",
        path.display(),
        max_bytes / 1024
    );
    Ok(saved::plain_text(&bytes))
}

/// Reads a topology or a reference, and names the file in any error.
pub fn parse<T>(path: &Path, parse: impl Fn(&str) -> Result<T, InvalidInput>) -> anyhow::Result<T> {
    let text = read_text(path, MAX_DOCUMENT_BYTES)?;
    parse(&text).map_err(|error| anyhow!("{}: {error}", path.display()))
}

fn read_at_most(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The file's content, unpacked if it is gzipped. A name says nothing of that: pipes have none.
fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = open_as_it_is(path)?;
    let mut start = Vec::new();
    file.by_ref()
        .take(GZIP_MAGIC.len() as u64)
        .read_to_end(&mut start)?;
    let is_gzipped = start == GZIP_MAGIC;
    let whole = Cursor::new(start).chain(file);
    if is_gzipped {
        return Ok(Box::new(MultiGzDecoder::new(whole)));
    }
    Ok(Box::new(whole))
}

fn open_as_it_is(path: &Path) -> io::Result<Box<dyn Read>> {
    if crate::cli::is_standard_stream(path) {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path)?))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
