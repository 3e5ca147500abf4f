//! Writes a command's results to standard output, and its warnings to standard error.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use crate::log_queue;
use crate::render::sanitize;

pub fn print(text: &str) -> io::Result<()> {
    ignore_broken_pipe(writeln!(io::stdout(), "{text}"))
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)?;
    Ok(())
}

pub fn warn(text: &str) {
    print_to_stderr(&format!("linkpulse: {}", sanitize(text)));
}

/// Unlike `eprintln!`, it does not panic if standard error is closed or full.
pub fn print_to_stderr(text: &str) {
    let _ = log_queue::Stderr.write_all(format!("{text}\n").as_bytes());
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn ignore_broken_pipe(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub fn warn_of_unused_state_dir(directory: &Path) {
    warn(&format!(
        "no exporter has run on {}; is that the right user and --state.dir?",
        directory.display()
    ));
}
