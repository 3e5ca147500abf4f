//! `linkpulse doctor`: reviews how the node is set up, or what was saved of another.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use linkpulse_core::{Remark, Standing, Workers};
use serde_json::json;

use super::output::{print, print_json};
use crate::cli::Output;
use crate::config::Config;
use crate::input;
use crate::render::{Screen, Tone};

const MAX_SAVED_BYTES: u64 = 128 << 20;

pub fn run(
    config: &Config,
    workers: &Workers,
    saved: &[PathBuf],
    output: &Output,
) -> anyhow::Result<ExitCode> {
    let remarks = if saved.is_empty() {
        linkpulse_core::doctor(workers, &config.core)?
    } else {
        review_files(saved)?
    };
    if output.json {
        print_json(&json!({ "remarks": remarks }))?;
    } else {
        print(&table(&remarks))?;
    }
    if remarks
        .iter()
        .any(|remark| remark.standing == Standing::Fault)
    {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

/// Worst first.
fn review_files(paths: &[PathBuf]) -> anyhow::Result<Vec<Remark>> {
    let mut all = Vec::new();
    for path in paths {
        let pasted = input::read_pasted_log(path, MAX_SAVED_BYTES)?;
        let remarks = linkpulse_core::review_saved(&pasted)
            .map_err(|error| anyhow!("{}: {error}", path.display()))?;
        for mut remark in remarks {
            if paths.len() > 1 {
                remark.found = format!("{}: {}", path.display(), remark.found);
            }
            all.push(remark);
        }
    }
    all.sort_by_key(|remark| std::cmp::Reverse(remark.standing));
    Ok(all)
}

/// Remarks that call for the same action have it once, under the last of them.
fn table(remarks: &[Remark]) -> String {
    let mut rows = Vec::new();
    for alike in remarks.chunk_by(|a, b| a.action == b.action && a.standing == b.standing) {
        let (tone, standing) = match alike[0].standing {
            Standing::Ok => (Tone::Plain, "ok"),
            Standing::Fault => (Tone::Bad, "FAULT"),
            Standing::Warning => (Tone::Doubtful, "WARNING"),
            _ => (Tone::Plain, "UNSEEN"),
        };
        for remark in alike {
            rows.push((
                tone,
                vec![
                    standing.to_owned(),
                    remark.topic.clone(),
                    remark.found.clone(),
                ],
            ));
        }
        if !alike[0].action.is_empty() {
            rows.push((
                tone,
                vec![String::new(), String::new(), alike[0].action.clone()],
            ));
        }
    }
    let mut screen = Screen::default();
    screen.table(&["STANDING", "TOPIC", "FOUND"], rows);
    screen.finish()
}
