//! Tells a program that died from two that wrote to one log at once.
//!
//! At first they look alike: a run breaks off without a word, and another begins. But then two
//! programs both print their last lines, with no beginning between them.

use std::collections::VecDeque;

use super::fail;
use crate::model::{Reason, Run};

/// Beyond this, the runs are taken as they were read, which keeps the memory bounded.
const MAX_HELD_ROWS: usize = 100_000;

/// Holds runs back from one that broke off, until it is clear why it did.
#[derive(Default)]
pub(super) struct Interleaving {
    held: Vec<Run>,
    held_rows: usize,
    is_in_doubt: bool,
    /// How many programs have ended since the last one began.
    endings: u32,
}

impl Interleaving {
    pub fn note_silent_break(&mut self) {
        self.is_in_doubt = true;
    }

    pub fn note_beginning(&mut self, finished: &mut VecDeque<Run>) {
        if self.endings > 0 {
            self.release(finished);
        }
    }

    pub fn note_ending(&mut self) {
        if self.is_in_doubt {
            self.endings += 1;
        }
    }

    pub fn pass_on(&mut self, run: Run, finished: &mut VecDeque<Run>) {
        if !self.is_in_doubt {
            finished.push_back(run);
            return;
        }
        self.held_rows += run.rows.len().max(1);
        self.held.push(run);
        if self.held_rows > MAX_HELD_ROWS {
            self.release(finished);
        }
    }

    pub fn release(&mut self, finished: &mut VecDeque<Run>) {
        let Self { held, endings, .. } = std::mem::take(self);
        for mut run in held {
            // Wrong values are wrong whoever printed them.
            if endings > 1 && run.reason != Reason::WrongData {
                let line = run.line.unwrap_or(0);
                let why = "several programs wrote here at once; give each its own file or label";
                run.reason = Reason::Measured;
                fail(&mut run, line, Reason::Unreadable, why);
            }
            finished.push_back(run);
        }
    }
}
