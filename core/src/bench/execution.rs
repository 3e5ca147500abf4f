//! One process's part in a benchmark: takes the probe lock, plans, and sweeps each target.

use std::mem;

use super::members::{Members, Placement};
use super::network::{Route, Span};
use super::process_group::ProcessGroup;
use super::sweep::Sweep;
use super::{
    Benchmark, Collective, Network, Progress, Report, Request, Seat, Transfer, all_pairs, rails,
};
use crate::model::{PlannedTarget, ProbeError, Reason, Run, Target};
use crate::probes::kit::sweep::Task;
use crate::runner::{Round, wait_for_probe_lock};
use crate::store::{Lock, StateDir};
use crate::topology::ExpectedGpus;

const SOCKET_INTERFACES: &str = "NCCL_SOCKET_IFNAME";

/// A benchmark whose processes have found each other.
pub(super) struct Execution<'a> {
    pub benchmark: &'a Benchmark,
    pub process_group: &'a ProcessGroup,
    pub members: &'a Members,
}

impl Execution<'_> {
    pub fn run(
        &self,
        report: &mut Report,
        watcher: &mut dyn FnMut(Progress),
    ) -> Result<(), ProbeError> {
        let benchmark = self.benchmark;
        let request = &benchmark.request;

        // The exporter must be off each machine before any process looks whether that is free.
        let lock = self.take_probe_lock()?;
        self.process_group.barrier()?;

        let mut runner = benchmark.runner();
        let round = runner.round_with_lock(Ok(lock), ExpectedGpus::default());
        let plan =
            benchmark.make_plan(round.survey()?, self.members, self.members.span(), report)?;
        let targets = benchmark.admit_all(&round, &plan.targets)?;

        let first_rank = self.assign_ranks(&plan.route, report)?;
        let template = self.run_template(report);
        add_notes_on_collective(request, report);
        report.sizes = request.sizes(template.ranks.unwrap_or(1));
        if report.sizes.is_empty() {
            return Err(Reason::Disabled.because(
                "every size is too small: an element has 4 bytes, and a rank's share 16",
            ));
        }

        if request.is_rail_by_rail() {
            return rails::sweep_all(self, &round, &targets, &template, report, watcher);
        }

        for (target_index, planned) in targets.iter().enumerate() {
            let target = &planned.target;
            let first_run = report.runs.len();
            let sweep = Sweep {
                request,
                process_group: self.process_group,
                route: &plan.route,
                target,
                target_index,
                template: &template,
                first_rank,
                report,
                watcher,
            };
            match self.sweep_in_worker(&round, planned, sweep) {
                Ok(()) if has_hardware_floor(request) => {
                    report.compare_with_hardware(request, target);
                }
                Ok(()) => {}
                Err(error) if request.is_collective() => return Err(error),
                // A target that fails does not cost the others their turn.
                Err(mut error) => {
                    let is_over_fabric = request.all_pairs && request.transfer == Transfer::Rdma;
                    if is_over_fabric && report.runs.len() == first_run {
                        error = all_pairs::excuse_unreachable(error, target, report);
                    }
                    mark_target_failed(report, first_run, target, &template, &error);
                    report.add_error(request.probe(), target, &error);
                    if matches!(error.reason, Reason::Stopped | Reason::JobArrived) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// The first process of each machine takes the lock for all that are there.
    pub fn take_probe_lock(&self) -> Result<Option<Lock>, ProbeError> {
        let benchmark = self.benchmark;
        if self.members.on_machine().index > 0 {
            return Ok(None);
        }
        if benchmark.request.force {
            // A forced run does not wait, and goes on without the lock if it must.
            let state_dir = StateDir::locate(&benchmark.settings.state);
            return Ok(state_dir.probe_lock().unwrap_or(None));
        }
        wait_for_probe_lock(&benchmark.settings, &benchmark.stop)
    }

    /// Replaces this process's ranks in `report` with everyone's, and returns each process's.
    pub fn gather_seats(
        &self,
        route: Option<&Route>,
        report: &mut Report,
    ) -> Result<Vec<Vec<Seat>>, ProbeError> {
        let own = Placement {
            transport: route.and_then(|route| route.transport),
            seats: mem::take(&mut report.ranks),
        };
        let ranks_per_gpu = self.benchmark.settings.probes.allreduce.ranks_per_gpu;
        let checked = self
            .process_group
            .all_reduce(own, |all| self.members.check_placements(all, ranks_per_gpu))?;
        let seats_by_process = checked?;
        report.ranks = seats_by_process.concat();
        Ok(seats_by_process)
    }

    /// Gathers everyone's ranks in `report`, and returns this process's first.
    fn assign_ranks(&self, route: &Route, report: &mut Report) -> Result<u32, ProbeError> {
        let seats_by_process = self.gather_seats(Some(route), report)?;
        let rank_counts: Vec<_> = seats_by_process.iter().map(Vec::len).collect();
        let most = rank_counts.iter().copied().max().unwrap_or(0);
        if let Some(node_rank) = rank_counts.iter().position(|count| *count < most) {
            let fewer = rank_counts[node_rank];
            report.note(&format!(
                "Node rank {node_rank} has {fewer} ranks, and another has {most}."
            ));
        }

        let earlier_processes = self.benchmark.request.node_rank() as usize;
        let earlier_ranks: usize = rank_counts.iter().take(earlier_processes).sum();
        Ok(earlier_ranks as u32)
    }

    /// What every run of this benchmark begins as.
    pub fn run_template(&self, report: &Report) -> Run {
        let request = &self.benchmark.request;
        let mut run = Run::new("linkpulse", Some(request.test()), None);
        run.nodes = Some(self.members.node_count());
        if !request.is_collective() {
            return run;
        }
        run.ranks = Some(report.ranks.len() as u32);
        if request.network != Network::Auto {
            run.variant.push(request.network.to_string());
        }
        if let Some(preset) = request.preset {
            run.variant.push(preset.to_string());
        }
        if request.duration.is_some() {
            run.variant.push("timed".to_owned());
        }
        run
    }

    /// Starts a worker on one target and takes it through the sweep, while watching for jobs.
    fn sweep_in_worker(
        &self,
        round: &Round,
        planned: &PlannedTarget,
        sweep: Sweep,
    ) -> Result<(), ProbeError> {
        let Benchmark {
            workers,
            settings,
            request,
            ..
        } = self.benchmark;
        let priority = request.priority();
        let task = Task {
            largest_bytes: request.max_bytes,
            transfer: request.transfer,
            planned: planned.clone(),
            variables: self.worker_variables(sweep.route),
            has_rank_zero: self.process_group.is_leader(),
            is_rail: false,
            priority,
        };
        let targets = std::slice::from_ref(planned);
        round.under_job_watch(targets, priority, |mut watched_gpus, lease, interrupt| {
            // The driver's list of processes cannot tell our other processes from a job.
            if self.members.on_machine().count > 1 {
                watched_gpus.clear();
            }
            let mut session = workers.session(&task, request.timeout, lease, interrupt)?;
            let swept = session
                .begin(settings, task, watched_gpus)
                .and_then(|()| sweep.run(&mut session));
            session.end()?;
            swept
        })?
    }

    /// The variables to set in the worker, or with `None` to remove.
    pub fn worker_variables(&self, route: &Route) -> Vec<(String, Option<String>)> {
        let mut variables: Vec<_> = route
            .variables
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.clone())))
            .collect();
        // A probe stays on loopback. Other machines are reached as the node's own settings say.
        let span = self.benchmark.request.expected_span();
        if span == Span::AcrossNodes && !self.members.is_on_one_machine() {
            let own_value = std::env::var(SOCKET_INTERFACES).ok();
            variables.push((SOCKET_INTERFACES.to_owned(), own_value));
        }
        variables
    }
}

fn add_notes_on_collective(request: &Request, report: &mut Report) {
    let Transfer::Collective(collective) = request.transfer else {
        return;
    };
    if report.ranks.len() == 1 {
        report.note("With one rank, no link is crossed.");
    }
    if !collective.works_in_place() && request.duration.is_none() {
        report.note(&format!(
            "{collective} cannot work in place, so both halves of a row are out of place."
        ));
    }
}

/// Only RDMA, copies to the host and the allreduce, as the node has set it up, are known to reach the floor.
fn has_hardware_floor(request: &Request) -> bool {
    let is_like_a_probe = matches!(
        request.transfer,
        Transfer::Rdma | Transfer::Pcie | Transfer::Collective(Collective::AllReduce)
    );
    is_like_a_probe && request.preset.is_none()
}

/// Marks the target's runs, which start at `first_run`. It gets an empty one if it has none yet.
fn mark_target_failed(
    report: &mut Report,
    first_run: usize,
    target: &Target,
    template: &Run,
    error: &ProbeError,
) {
    if report.runs.len() == first_run {
        report.runs.push(Run {
            variant: vec![target.to_string()],
            ..template.clone()
        });
    }
    for run in &mut report.runs[first_run..] {
        run.mark_failed(error.clone());
    }
}
