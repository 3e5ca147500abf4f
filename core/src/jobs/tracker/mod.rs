//! Follows one job: takes its processes' records, and makes reports. Pure; times are uptimes.

mod bandwidth;
mod communicators;
mod join;
mod lateness;
mod processes;
mod stall;
#[cfg(test)]
pub(crate) mod test_job;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use linkpulse_records::{Header, RankStatus, Timing};

use self::bandwidth::Bandwidths;
use self::communicators::Communicators;
use self::join::Joiner;
use self::lateness::Waits;
use self::processes::{Processes, RankName};
use self::stall::{Stall, StallWatch};
use crate::model::{Digest, JobReport, JobState, RankReport, Workload};

/// Figures that have changed are reported so many times in an interval.
const REPORTS_PER_INTERVAL: u32 = 6;
/// How many of a job's ranks on this node are followed.
const MAX_RANKS: usize = 64;

/// What one read of a process's shared memory has found.
#[derive(Debug, Default)]
pub(crate) struct Records {
    pub header: Header,
    pub ranks: Vec<RankStatus>,
    /// Those that are new since the last read.
    pub timings: Vec<Timing>,
}

pub(crate) struct JobTracker {
    id: u64,
    workload: Workload,
    /// `baseline.confirm_interval`.
    interval: Duration,
    processes: Processes,
    joiner: Joiner,
    bandwidths: Bandwidths,
    waits: Waits,
    communicators: Communicators,
    stall_watch: StallWatch,
    /// The time and content of the last report.
    reported: Option<(Duration, JobReport)>,
    /// When a report was last passed on.
    sent_at: Duration,
}

impl JobTracker {
    pub fn new(id: u64, workload: Workload, interval: Duration, now: Duration) -> Self {
        Self {
            id,
            workload,
            interval,
            processes: Processes::default(),
            joiner: Joiner::default(),
            bandwidths: Bandwidths::default(),
            waits: Waits::default(),
            communicators: Communicators::default(),
            stall_watch: StallWatch::new(now),
            reported: None,
            sent_at: now,
        }
    }

    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    /// Takes a read of the process with this number. The first one makes it part of the job.
    pub fn take(&mut self, process: u64, records: Records, now: Duration) {
        let lately = stall::lately(self.interval);
        let change = self
            .processes
            .update(process, records.header, records.ranks, lately, now);
        if change.has_called || !records.timings.is_empty() {
            self.stall_watch.note_call(now);
        }
        if change.has_used_files {
            self.stall_watch.note_use_of_files(now);
        }
        for timing in records.timings {
            self.joiner
                .add(self.processes.name(process, timing.member), timing, now);
        }
    }

    pub fn end_process(&mut self, process: u64, now: Duration) {
        self.processes.end(process, now);
    }

    pub fn has_ended(&self) -> bool {
        self.processes.have_all_ended()
    }

    /// Goes through what has been taken, and returns a report if there is news or an interval has passed.
    pub fn step(&mut self, now: Duration) -> Option<JobReport> {
        let has_ended = self.has_ended();
        let mut has_new_kind = false;
        for operation in self.joiner.take_joined(&self.processes, has_ended, now) {
            has_new_kind |= self.bandwidths.add(&operation, now);
            self.waits.add(&operation, now);
            self.communicators.add(&operation, now);
        }
        // A job's last window counts however short it is, or a short job would never have a baseline.
        let length = if has_ended {
            Duration::ZERO
        } else {
            self.interval
        };
        let has_window = self.bandwidths.close_windows(length, now);
        self.waits.close_window(self.interval, now);
        self.communicators.close_windows(self.interval, now);

        let stall = self.stall_watch.assess(&self.processes, self.interval, now);
        let is_due = self.reported.as_ref().is_none_or(|(at, last)| {
            last.state != stall.state || now >= *at + self.interval / REPORTS_PER_INTERVAL
        });
        let report = (is_due || has_new_kind || has_window).then(|| self.report(&stall));
        if !has_ended {
            self.processes.forget_needless(now);
        }
        let report = report?;
        let last = self.reported.replace((now, report.clone()));
        let is_news = last.is_none_or(|(_, last)| last != report);
        // Verdicts expire only when a report comes, so a silent job has reports too.
        if !is_news && now < self.sent_at + self.interval {
            return None;
        }
        self.sent_at = now;
        Some(report)
    }

    fn report(&mut self, stall: &Stall) -> JobReport {
        let owner = &self.workload.owner;
        let group = match (self.processes.widest_communicator(), &self.reported) {
            (Some(widest), _) => shared_name(owner, widest),
            (None, Some((_, last))) => last.group.clone(),
            (None, None) => shared_name(owner, self.id),
        };
        JobReport {
            id: self.id,
            workload: self.workload.clone(),
            group,
            state: stall.state,
            collectives: self.bandwidths.take_reports(),
            ranks: self.rank_reports(stall),
            communicators: self.communicators.reports(|id| shared_name(owner, id)),
            hang: stall.hang.filter(|_| stall.state == JobState::Hung),
        }
    }

    fn rank_reports(&self, stall: &Stall) -> Vec<RankReport> {
        let mut reports = BTreeMap::new();
        for name in self.waits.names().chain(self.processes.names()) {
            if reports.len() < MAX_RANKS {
                reports
                    .entry(name)
                    .or_insert_with(|| self.rank_report(name, stall));
            }
        }
        reports.into_values().collect()
    }

    fn rank_report(&self, name: RankName, stall: &Stall) -> RankReport {
        RankReport {
            rank: name.rank,
            gpu: name.pci_address(),
            wait_ratio: self.waits.wait_ratio(name),
            lateness: self.waits.lateness(name),
            is_absent: stall.absent.contains(&name),
        }
    }
}

/// A communicator's name on every node.
///
/// Its first half is the owner's alone. A tenant chooses its ids, so with one hash of both it could join another's series.
fn shared_name(owner: &str, communicator: u64) -> String {
    let mut of_owner = Digest::default();
    of_owner.add_text(owner);
    let mut of_communicator = Digest::default();
    of_communicator.add_number(communicator);
    format!(
        "{:08x}{:08x}",
        of_owner.finish() as u32,
        of_communicator.finish() as u32
    )
}
