//! Warns of what a log leaves open. Each kind of warning is given only for its first runs.

use std::path::Path;

use linkpulse_core::Outcome;
use linkpulse_core::import::Run;

use crate::cli::Import;
use crate::commands::output;

const MAX_UNREADABLE_WARNINGS: usize = 20;

pub struct Notices<'a> {
    arguments: &'a Import,
    unreadable_runs: usize,
    has_warned_of_test: bool,
    has_warned_of_nodes: bool,
}

impl<'a> Notices<'a> {
    pub fn new(arguments: &'a Import) -> Self {
        Self {
            arguments,
            unreadable_runs: 0,
            has_warned_of_test: false,
            has_warned_of_nodes: false,
        }
    }

    pub fn has_unreadable_runs(&self) -> bool {
        self.unreadable_runs > 0
    }

    pub fn review(&mut self, file: &Path, run: &Run) {
        let is_readable = matches!(run.reason.outcome(), Outcome::Ok | Outcome::Failed);
        if !is_readable {
            self.unreadable_runs += 1;
            if self.unreadable_runs <= MAX_UNREADABLE_WARNINGS {
                warn(file, &format!("{}; that run is left out", run.detail));
            }
            return;
        }
        if run.rows.is_empty() {
            return;
        }

        let line = run.line.unwrap_or(1);
        let is_unnamed = run.test.is_none() && self.arguments.name.is_none();
        if is_unnamed && !self.has_warned_of_test {
            self.has_warned_of_test = true;
            warn(
                file,
                &format!(
                    "line {line}: the log does not show which test this is; --name keeps it apart from others"
                ),
            );
        }
        if run.nodes.is_none() && !self.has_warned_of_nodes {
            self.has_warned_of_nodes = true;
            warn(
                file,
                &format!(
                    "line {line}: the log does not show on how many nodes this ran, so its margin is wide; say with --nodes"
                ),
            );
        }
    }

    pub fn note_file_without_runs(&mut self, error: &anyhow::Error) {
        self.unreadable_runs += 1;
        output::warn(&format!("{error:#}; that file is left out"));
    }
}

fn warn(file: &Path, text: &str) {
    output::warn(&format!("{}: {text}", file.display()));
}
