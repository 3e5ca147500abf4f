//! What one process is going to measure and by which route, and whether the guard allows it.

use super::members::Members;
use super::network::{Route, Span};
use super::{Benchmark, Report, Seat, targets};
use crate::hardware::{gpu_driver, nccl_settings};
use crate::model::{Hardware, PlannedTarget, ProbeError, RdmaPort, Reason, Survey};
use crate::runner::Round;

pub(super) struct Plan {
    /// A collective has one, which holds all the GPUs of this process.
    pub targets: Vec<PlannedTarget>,
    pub route: Route,
}

impl Benchmark {
    /// Enters each part of the plan in `report` once it is known, so a refusal still shows those.
    pub(super) fn make_plan(
        &self,
        survey: &Survey,
        members: &Members,
        span: Span,
        report: &mut Report,
    ) -> Result<Plan, ProbeError> {
        let route = self.route(span, &survey.ports)?;
        report.variables.clone_from(&route.variables);

        let targets = targets::select(&self.request, members.on_node(), survey, &self.settings)?;
        if self.request.is_collective() {
            report.ranks = self.own_seats(&members.own().host, &targets);
        } else {
            report.targets = targets
                .iter()
                .map(|planned| planned.target.to_string())
                .collect();
        }
        Ok(Plan { targets, route })
    }

    pub(super) fn route(&self, span: Span, ports: &[RdmaPort]) -> Result<Route, ProbeError> {
        let vendor = gpu_driver::on_bus(&self.settings).vendor;
        let node_settings = nccl_settings::read(vendor);
        let mut route = Route::new(
            self.request.network,
            self.request.preset,
            span,
            ports,
            &node_settings,
        )?;
        if self.request.isolate {
            route.use_rings();
        }
        Ok(route)
    }

    /// Where each rank of this process is.
    fn own_seats(&self, host: &str, targets: &[PlannedTarget]) -> Vec<Seat> {
        let mut seats = Vec::new();
        for gpu in targets.iter().flat_map(PlannedTarget::gpus) {
            for _ in 0..self.settings.probes.allreduce.ranks_per_gpu {
                seats.push(Seat {
                    host: host.to_owned(),
                    pid: std::process::id(),
                    index: gpu.index,
                    address: gpu.address.clone(),
                    model: gpu.model.clone(),
                });
            }
        }
        seats
    }

    /// The targets as the guard has admitted them. One that it refuses ends the whole benchmark.
    pub(super) fn admit_all(
        &self,
        round: &Round,
        targets: &[PlannedTarget],
    ) -> Result<Vec<PlannedTarget>, ProbeError> {
        targets
            .iter()
            .map(|planned| self.admit(round, planned))
            .collect()
    }

    fn admit(&self, round: &Round, planned: &PlannedTarget) -> Result<PlannedTarget, ProbeError> {
        round.check_none_stuck(planned)?;
        let refusal = match admit_at_full_load(round, planned) {
            Ok(admitted) => return Ok(admitted),
            Err(refusal) => refusal,
        };
        if !can_be_forced(refusal.reason) {
            return Err(refusal);
        }
        if self.request.force {
            return Ok(planned.clone());
        }
        let detail = format!("{}; --force runs there anyway", refusal.detail);
        Err(refusal.reason.because(detail))
    }
}

/// Beside a job the guard admits a port for a liveness write only, which is no use to a benchmark.
fn admit_at_full_load(round: &Round, planned: &PlannedTarget) -> Result<PlannedTarget, ProbeError> {
    let admitted = round.admit(planned)?;
    if let Hardware::Ports(path) = &admitted.hardware
        && let Some(job) = &path.beside_job
    {
        return Err(Reason::GpuBusy.because(job));
    }
    Ok(admitted)
}

fn can_be_forced(reason: Reason) -> bool {
    let is_of_a_mode = matches!(
        reason,
        Reason::ExclusiveMode | Reason::ConfidentialComputing | Reason::VirtualGpu
    );
    reason.is_occupied() || is_of_a_mode || reason == Reason::OtherProbeRunning
}
