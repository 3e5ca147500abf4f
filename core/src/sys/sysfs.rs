//! Bounded reads of the kernel's small text files. A file that cannot be read is simply absent.
//!
//! If that is for lack of descriptors or memory, [`shortage`] is told.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

use super::shortage;
use crate::model::text::one_line;

/// Attributes are at most a page, which on some machines is 64 KiB.
const MAX_BYTES: u64 = 64 << 10;
/// Bounds what a damaged list of CPUs can expand to.
const MAX_CPU: usize = 8192;

/// The file's text without surrounding space.
pub(crate) fn text(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .inspect_err(shortage::note)
        .ok()?
        .take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    let is_padding = |c: char| c.is_whitespace() || c == '\0';
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_matches(is_padding)
            .to_owned(),
    )
}

/// A file's text as one line that is safe to show, unless it is empty.
pub(crate) fn line(path: impl AsRef<Path>) -> Option<String> {
    Some(one_line(&text(path)?)).filter(|line| !line.is_empty())
}

/// The file's text as a decimal number.
pub(crate) fn number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// A number such as `0x10de`.
pub(crate) fn hex(path: impl AsRef<Path>) -> Option<u32> {
    u32::from_str_radix(text(path)?.trim_start_matches("0x"), 16).ok()
}

/// The sorted names in a directory.
pub(crate) fn names(directory: impl AsRef<Path>) -> Vec<String> {
    let listing = std::fs::read_dir(directory).inspect_err(shortage::note);
    let entries = listing.into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// The last part of where a link points, such as a device's driver.
pub(crate) fn link_name(path: impl AsRef<Path>) -> Option<String> {
    let target = std::fs::read_link(path).ok()?;
    Some(target.file_name()?.to_str()?.to_owned())
}

/// A list such as `0-3,8`.
pub(crate) fn cpu_list(path: impl AsRef<Path>) -> Vec<usize> {
    parse_cpu_list(&text(path).unwrap_or_default())
}

fn parse_cpu_list(list: &str) -> Vec<usize> {
    let ranges = list.split(',').filter_map(parse_cpu_range);
    ranges.flatten().take(MAX_CPU).collect()
}

/// `0-3`, or `8` alone.
fn parse_cpu_range(range: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let first: usize = first.parse().ok()?;
    let last: usize = last.parse().ok()?;
    Some(first..=last.min(MAX_CPU))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_are_expanded_within_a_limit() {
        assert_eq!(parse_cpu_list("0-2,8"), [0, 1, 2, 8]);
        assert_eq!(parse_cpu_list(""), [0; 0]);
        assert_eq!(parse_cpu_list("0-99999999999").len(), MAX_CPU);
    }
}
