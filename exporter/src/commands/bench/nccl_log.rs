//! Gives the user NCCL's log, as `NCCL_DEBUG` and `NCCL_DEBUG_FILE` ask for it.

use std::fs::File;
use std::io::Write;

use anyhow::Context;
use linkpulse_core::bench::Benchmark;

use crate::commands::output::print_to_stderr;
use crate::render::sanitize;

/// Without a file it goes to standard error, which keeps it out of the table and the JSON.
pub fn relay_if_asked(benchmark: Benchmark) -> anyhow::Result<Benchmark> {
    let level = std::env::var("NCCL_DEBUG")
        .unwrap_or_default()
        .to_ascii_uppercase();
    // NCCL logs more than this, since its log must show which path it took.
    let wanted_phrases: &[&str] = match level.as_str() {
        "VERSION" => &["CCL version"],
        "WARN" => &["CCL version", "NCCL WARN"],
        "INFO" | "ABORT" | "TRACE" => &[""],
        _ => return Ok(benchmark),
    };
    let file = open_file()?;
    Ok(benchmark.relaying_log(move |line| {
        if !wanted_phrases.iter().any(|phrase| line.contains(phrase)) {
            return;
        }
        match file.as_ref() {
            Some(mut file) => drop(writeln!(file, "{line}")),
            None => print_to_stderr(&sanitize(line)),
        }
    }))
}

fn open_file() -> anyhow::Result<Option<File>> {
    let pattern = std::env::var("NCCL_DEBUG_FILE").unwrap_or_default();
    if pattern.is_empty() {
        return Ok(None);
    }
    let path = pattern
        .replace("%h", &crate::host::name())
        .replace("%p", &std::process::id().to_string());
    let file =
        File::create(&path).with_context(|| format!("NCCL_DEBUG_FILE: cannot write {path}"))?;
    Ok(Some(file))
}
