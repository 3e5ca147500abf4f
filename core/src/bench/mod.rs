//! Sweeps over sizes with the probes' own code, under their guard, on one node or across many.
//!
//! A [`Request`] says what to run. The processes find each other in `rendezvous`, and from then on
//! keep in step as a `process_group`. Each makes a `plan` for its own node. `execution` carries
//! that out, with one `sweep` for each target, and fills in the [`Report`]. `isolate` runs
//! groups of nodes instead. Across `nodes`, a result is healthy only against a `yardstick`.
//! RDMA between two hosts is swept by `rails`.

mod all_pairs;
mod execution;
mod gpus;
mod isolate;
mod members;
mod network;
mod nodes;
mod path_check;
mod plan;
mod process_group;
mod rails;
mod rendezvous;
mod report;
mod request;
mod sweep;
mod targets;
mod yardstick;

use std::collections::BTreeMap;

use self::execution::Execution;
pub use self::gpus::Gpus;
pub use self::isolate::{GroupResult, Isolation, IsolationRound, Stage};
use self::members::{Introduction, Member, Members};
pub use self::network::{Network, Preset};
pub use self::nodes::{FindingSource, NodeFindings};
pub use self::path_check::PathCheck;
use self::process_group::ProcessGroup;
pub use self::report::{Report, Seat};
pub use self::request::{Group, Request};
pub use self::yardstick::{Yardstick, YardstickKind};
use crate::Error;
use crate::hardware::rdma;
pub use crate::model::Collective;
use crate::model::settings::Settings;
use crate::model::{Probe, ProbeError, Reason, Run, Target};
pub use crate::probes::kit::sweep::Transfer;
use crate::runner::{OccupancyTracker, Runner};
use crate::topology::ExpectedGpus;
use crate::worker::{Interrupt, LogSink, Workers};

/// What a running benchmark has got to.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// A collective's ranks and sizes are settled.
    Began(&'a Report),
    /// The run has one more row.
    Measured(&'a Run),
    /// This share of the work is done.
    Reached(f64),
    /// A round of an isolation has ended. Only node rank 0 is told.
    Isolated(&'a IsolationRound),
}

/// One benchmark, to be planned or run once. A clone can stop it from another thread.
#[derive(Clone)]
pub struct Benchmark {
    workers: Workers,
    settings: Settings,
    request: Request,
    stop: Interrupt,
}

impl std::fmt::Debug for Benchmark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Benchmark")
            .field("request", &self.request)
            .finish_non_exhaustive()
    }
}

impl Benchmark {
    /// Checks the settings and the request. It touches no device or file yet.
    ///
    /// # Errors
    /// If a setting or the request is out of range.
    pub fn new(workers: Workers, mut settings: Settings, request: Request) -> Result<Self, Error> {
        settings.validate()?;
        request
            .validate()
            .map_err(|invalid| Error::Refused(invalid.to_string()))?;
        // The survey leaves out what only a disabled probe would need.
        settings.enable(Probe::RdmaLoopback);
        settings.enable(request.probe());
        Ok(Self {
            workers,
            settings,
            request,
            stop: Interrupt::new().map_err(Error::Resources)?,
        })
    }

    /// Has `sink` called with each line of NCCL's log, from another thread. The log is at the level `INFO`, or at
    /// `TRACE` and with more subsystems where this process's `NCCL_DEBUG` and `NCCL_DEBUG_SUBSYS` say so.
    #[must_use]
    pub fn relaying_log(mut self, sink: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.workers.log_sink = Some(LogSink::new(sink));
        self
    }

    /// Ends [`Self::run`] within moments, with the devices free and the other processes told.
    pub fn stop(&self) {
        self.stop
            .raise(Reason::Stopped.because("it was interrupted"));
    }

    /// The NCCL variables that choose the path and the preset on this node.
    ///
    /// # Errors
    /// If the node does not have that path.
    pub fn variables(&self) -> Result<BTreeMap<String, String>, Error> {
        let ports = rdma::ports(&self.settings);
        match self.route(self.request.expected_span(), &ports) {
            Ok(route) => Ok(route.variables),
            Err(error) => Err(Error::Refused(error.detail)),
        }
    }

    /// What [`Self::run`] would do on this node. It opens no device, and contacts no other process.
    pub fn plan(&self) -> Report {
        let mut report = Report::new();
        if let Err(error) = self.dry_run(&mut report) {
            report.add_error(self.request.probe(), &Target::All, &error);
        }
        report
    }

    /// Runs the benchmark. Any error is in the report, beside the rows that came before it.
    pub fn run(&self, mut watcher: impl FnMut(Progress)) -> Report {
        let mut report = Report::new();
        if self.request.isolate {
            report.suspects = Some(Vec::new());
        }
        if let Err(error) = self.join_and_execute(&mut report, &mut watcher) {
            report.has_lost_leader |= error.culprit.as_deref() == Some(rendezvous::LEADER);
            // A path that was not taken has its finding already.
            if !report.is_off_path() {
                report.add_error(self.request.probe(), &Target::All, &error);
            }
            if self.request.is_collective() {
                report.mark_runs_failed(&error);
            }
        }
        // An isolation is judged before its verdict is shared.
        if !self.request.isolate {
            report.judge(&self.request);
        }
        if report.is_path_unproven() {
            report.mark_inconclusive();
        }
        report
    }

    fn dry_run(&self, report: &mut Report) -> Result<(), ProbeError> {
        let mut runner = self.runner();
        let round = runner.round_with_lock(Ok(None), ExpectedGpus::default());
        let members = Members::alone(Member::this(&self.settings));
        let span = self.request.expected_span();
        let plan = self.make_plan(round.survey()?, &members, span, report)?;

        // The other processes are taken to have as many ranks as this one.
        let ranks = report.ranks.len() as u32 * self.request.process_count();
        report.sizes = self.request.sizes(ranks);
        self.admit_all(&round, &plan.targets)?;
        Ok(())
    }

    fn join_and_execute(
        &self,
        report: &mut Report,
        watcher: &mut dyn FnMut(Progress),
    ) -> Result<(), ProbeError> {
        let member = Member::this(&self.settings);
        let process_group = self.connect(&member.host)?;
        let result = self.execute(&process_group, member, report, watcher);
        report.has_lost_leader = process_group.vanished().any(|node_rank| node_rank == 0);
        result
    }

    fn execute(
        &self,
        process_group: &ProcessGroup,
        member: Member,
        report: &mut Report,
        watcher: &mut dyn FnMut(Progress),
    ) -> Result<(), ProbeError> {
        let members = self.exchange_introductions(process_group, member)?;
        self.gather_nodes(process_group, &members, report)
            .map_err(|error| process_group.abort(error))?;
        let execution = Execution {
            benchmark: self,
            process_group,
            members: &members,
        };
        let result = if self.request.isolate {
            execution.isolate(report, watcher)
        } else {
            execution.run(report, watcher)
        };
        match result {
            Ok(()) => Ok(()),
            // Every process has seen the same transports, and ends by itself.
            Err(error) if report.is_off_path() => Err(error),
            Err(error) => Err(process_group.abort(error)),
        }
    }

    fn connect(&self, host: &str) -> Result<ProcessGroup, ProbeError> {
        let request = &self.request;
        let peers = match &request.group {
            Some(group) => rendezvous::connect(group, host, request.timeout, &self.stop)?,
            None => Vec::new(),
        };
        ProcessGroup::new(
            request.node_rank(),
            host,
            peers,
            request.timeout,
            self.stop.clone(),
        )
    }

    /// Learns who the other processes are, and checks that all were asked for the same benchmark.
    fn exchange_introductions(
        &self,
        process_group: &ProcessGroup,
        member: Member,
    ) -> Result<Members, ProbeError> {
        let introduction = Introduction {
            member,
            settings: self.request.common_settings(),
        };
        let checked = process_group
            .all_reduce(introduction, members::check_introductions)
            .map_err(|error| process_group.abort(error))?;
        // Every process gets the result of the check, so a mismatch needs no abort.
        Members::new(checked?, self.request.node_rank())
    }

    fn runner(&self) -> Runner {
        let tracker = OccupancyTracker::new(&self.workers, &self.settings);
        Runner::new(
            self.workers.clone(),
            self.settings.clone(),
            tracker,
            self.stop.clone(),
        )
    }
}
