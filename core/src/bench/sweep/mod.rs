//! Takes one worker through the sizes, and turns its timings into rows of the report.

mod collective;
mod point_to_point;
mod times;

pub(super) use self::collective::memory_limit;
use super::network::Route;
use super::process_group::ProcessGroup;
use super::{Progress, Report, Request, Transfer};
use crate::model::{ProbeError, Row, Run, Target};
use crate::probes::kit::sweep::Step;
use crate::worker::Session;

/// The sweep of one target.
pub(super) struct Sweep<'a> {
    pub request: &'a Request,
    pub process_group: &'a ProcessGroup,
    pub route: &'a Route,
    pub target: &'a Target,
    /// How many targets have been swept before this one.
    pub target_index: usize,
    /// What each of its runs begins as.
    pub template: &'a Run,
    /// The lowest of this process's ranks in a collective.
    pub first_rank: u32,
    pub report: &'a mut Report,
    pub watcher: &'a mut dyn FnMut(Progress),
}

impl Sweep<'_> {
    pub fn run(mut self, session: &mut Session) -> Result<(), ProbeError> {
        match self.request.transfer {
            Transfer::Collective(collective) => self.run_collective(session, collective),
            _ => self.run_point_to_point(session),
        }
    }

    /// The step with the request's own warm-ups and iterations.
    fn requested_step(&self, size_bytes: u64) -> Step {
        Step {
            size_bytes,
            warmups: self.request.warmups,
            iterations: self.request.iterations,
            is_each_timed: false,
        }
    }

    /// Adds a run without rows to the report, and returns its index.
    fn add_run(&mut self, variant: Vec<String>) -> usize {
        self.report.runs.push(Run {
            variant,
            ..self.template.clone()
        });
        self.report.runs.len() - 1
    }

    /// Adds a row to a run of the report, and tells the watcher.
    fn add_row(&mut self, run_index: usize, row: Row) {
        let run = &mut self.report.runs[run_index];
        run.rows.push(row);

        let share_of_target = run.rows.len() as f64 / self.report.sizes.len() as f64;
        // The report of a collective lists no target.
        let target_count = self.report.targets.len().max(1);
        let share = (self.target_index as f64 + share_of_target) / target_count as f64;
        (self.watcher)(Progress::Measured(run));
        (self.watcher)(Progress::Reached(share));
    }
}
