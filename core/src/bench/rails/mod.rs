//! `bench rdma` between two hosts: one rail after another, and one direction at a time.
//!
//! Both processes run the same code and tell each other every result, so they end with the same report.

mod lockstep;
mod pairing;

use serde::{Deserialize, Serialize};

use self::lockstep::{Lockstep, Measured, RailError};
use self::pairing::{Port, Rail};
use super::execution::Execution;
use super::{Benchmark, Progress, Report};
use crate::model::{Depth, Hardware, PlannedTarget, ProbeError, Reason, Row, Run, Target, text};
use crate::probes;
use crate::probes::kit::sweep::{Step, Task};
use crate::runner::Round;

/// What each process tells the other before the first rail.
#[derive(Serialize, Deserialize)]
struct Host {
    name: String,
    ports: Vec<Port>,
}

impl Host {
    /// Such as `gpu-0/mlx5_0:1`.
    fn port_name(&self, index: usize) -> String {
        text::one_line(&format!("{}/{}", self.name, self.ports[index].name))
    }
}

/// Sweeps every rail between the `admitted` ports and those of the other process.
///
/// A rail's own failure goes into the report. An error is what ends the benchmark on both hosts.
pub(super) fn sweep_all(
    execution: &Execution,
    round: &Round,
    admitted: &[PlannedTarget],
    template: &Run,
    report: &mut Report,
    watcher: &mut dyn FnMut(Progress),
) -> Result<(), ProbeError> {
    let own_ports = own_ports(execution.benchmark, round, admitted)?;
    let hosts = introduce(execution, round, &own_ports)?;
    let rails = pairing::pair(&hosts[0].ports, &hosts[1].ports);
    if rails.is_empty() {
        return Err(Reason::NoAdapter.because("the two have no active ports of one link layer"));
    }
    note_unpaired(&hosts, &rails, report);
    report.targets = rails
        .iter()
        .flat_map(|rail| directions(&hosts, *rail))
        .collect();

    let own_rank = execution.benchmark.request.node_rank() as usize;
    for (rail_index, &rail) in rails.iter().enumerate() {
        let mut sweep = RailSweep {
            execution,
            hosts: &hosts,
            rail,
            runs: directions(&hosts, rail).map(|direction| Run {
                variant: vec![direction, "write".to_owned()],
                ..template.clone()
            }),
            link_rate: None,
        };
        let sizes = &report.sizes;
        let swept = sweep.run(round, &own_ports[rail[own_rank]], sizes, &mut |runs| {
            let share_of_rail = runs[0].rows.len() as f64 / sizes.len() as f64;
            for run in runs {
                watcher(Progress::Measured(run));
            }
            let share = (rail_index as f64 + share_of_rail) / rails.len() as f64;
            watcher(Progress::Reached(share));
        });
        sweep.enter_in(report, swept)?;
    }
    Ok(())
}

/// The admitted ports. Unless they were picked by name, those that cannot be used are among them.
fn own_ports(
    benchmark: &Benchmark,
    round: &Round,
    admitted: &[PlannedTarget],
) -> Result<Vec<PlannedTarget>, ProbeError> {
    let request = &benchmark.request;
    if !request.targets.is_empty() {
        return Ok(admitted.to_vec());
    }
    let survey = round.survey()?;
    let mut ports = probes::plan(request.probe(), survey, &benchmark.settings, Depth::Routine)?;
    ports.retain(|planned| matches!(planned.target, Target::Port(_)));
    for port in &mut ports {
        if let Some(admitted) = admitted.iter().find(|it| it.target == port.target) {
            port.clone_from(admitted);
        }
    }
    Ok(ports)
}

/// Returns both hosts, by node rank.
fn introduce(
    execution: &Execution,
    round: &Round,
    own_ports: &[PlannedTarget],
) -> Result<[Host; 2], ProbeError> {
    let surveyed = &round.survey()?.ports;
    let mut ports = Vec::new();
    for planned in own_ports {
        let name = planned.target.to_string();
        let port = surveyed.iter().find(|port| port.target() == name);
        ports.push(Port {
            name,
            link_layer: port.map(|port| port.link_layer).unwrap_or_default(),
            unusable: match &planned.hardware {
                Hardware::Unusable(error) => Some(error.clone()),
                _ => None,
            },
        });
    }
    let own = Host {
        name: execution.members.own().host.clone(),
        ports,
    };
    let other = execution.process_group.swap(&own, || Ok(()))?;
    Ok(lockstep::by_node_rank(execution.process_group, own, other))
}

fn note_unpaired(hosts: &[Host; 2], rails: &[Rail], report: &mut Report) {
    for (node_rank, host) in hosts.iter().enumerate() {
        for index in pairing::unpaired(&host.ports, node_rank, rails) {
            if host.ports[index].is_usable() {
                let port = host.port_name(index);
                report.note(&format!("{port} has no partner, and was not measured."));
            }
        }
    }
}

/// The names of a rail's two targets, by the node rank that sends.
fn directions(hosts: &[Host; 2], rail: Rail) -> [String; 2] {
    let first = hosts[0].port_name(rail[0]);
    let second = hosts[1].port_name(rail[1]);
    [format!("{first}->{second}"), format!("{second}->{first}")]
}

/// The sweep of one rail.
struct RailSweep<'a> {
    execution: &'a Execution<'a>,
    hosts: &'a [Host; 2],
    rail: Rail,
    /// By the node rank that sends.
    runs: [Run; 2],
    link_rate: Option<f64>,
}

impl RailSweep<'_> {
    /// Starts a worker on this host's end, and takes it through the sizes while watching for jobs.
    fn run(
        &mut self,
        round: &Round,
        own_port: &PlannedTarget,
        sizes: &[u64],
        after_each_size: &mut dyn FnMut(&[Run; 2]),
    ) -> Result<(), RailError> {
        self.check_ends_usable()?;
        let execution = self.execution;
        let benchmark = execution.benchmark;
        let request = &benchmark.request;
        let task = Task {
            largest_bytes: request.max_bytes,
            transfer: request.transfer,
            planned: own_port.clone(),
            variables: Vec::new(),
            has_rank_zero: execution.process_group.is_leader(),
            is_rail: true,
            priority: request.priority(),
        };
        let targets = std::slice::from_ref(own_port);
        round.under_job_watch(targets, task.priority, |watched_gpus, lease, interrupt| {
            let workers = &benchmark.workers;
            let mut session = workers.session(&task, request.timeout, lease, interrupt)?;
            session.begin(&benchmark.settings, task, watched_gpus)?;
            let mut lockstep = Lockstep {
                session: &mut session,
                process_group: execution.process_group,
                interrupt,
            };
            let swept = sizes.iter().try_for_each(|&size_bytes| {
                let step = Step {
                    size_bytes,
                    warmups: request.warmups,
                    iterations: request.iterations,
                    is_each_timed: false,
                };
                self.add_rows(size_bytes, &lockstep.measure(step)?);
                after_each_size(&self.runs);
                Ok(())
            });
            session.end()?;
            swept
        })?
    }

    fn check_ends_usable(&self) -> Result<(), RailError> {
        for (node_rank, host) in self.hosts.iter().enumerate() {
            if let Some(error) = &host.ports[self.rail[node_rank]].unusable {
                let error = error.clone();
                return Err(RailError::AtEnd { node_rank, error });
            }
        }
        Ok(())
    }

    fn add_rows(&mut self, size_bytes: u64, measured: &Measured) {
        self.link_rate = measured.link_rate;
        for (run, timing) in self.runs.iter_mut().zip(measured.timings) {
            run.rows.push(Row {
                size_bytes,
                seconds: Some(timing.latency),
                bandwidth_bytes_per_second: Some(timing.bandwidth),
                wrong: Some(0),
                ..Row::default()
            });
        }
    }

    /// Adds the runs to the report, with what is wrong. Fails if the benchmark is to end.
    fn enter_in(self, report: &mut Report, swept: Result<(), RailError>) -> Result<(), ProbeError> {
        let request = &self.execution.benchmark.request;
        let failure = match &swept {
            Ok(()) => None,
            Err(RailError::Fatal(error)) => Some(error.clone()),
            Err(RailError::AtEnd { node_rank, error }) => {
                let host = &self.hosts[*node_rank].name;
                let error = error.reason.because(&error.detail).context(host);
                let target = self.target();
                // The report holds one reason for being incomplete, and several rails may have one.
                report.note(&format!("{target} was not finished: {}.", error.detail));
                report.add_error(request.probe(), &target, &error);
                Some(error)
            }
        };
        let directions = directions(self.hosts, self.rail);
        for (mut run, direction) in self.runs.into_iter().zip(directions) {
            let target = Target::Named(vec![direction]);
            if let Some(error) = &failure {
                run.mark_failed(error.clone());
            }
            if let Some(rate) = self.link_rate {
                report.set_link_rate(&target, rate);
            }
            report.runs.push(run);
            report.compare_with_hardware(request, &target);
        }
        match swept {
            Err(RailError::Fatal(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// The rail as a whole. A failed write does not show which end, or what between them, is at fault.
    fn target(&self) -> Target {
        let first = self.hosts[0].port_name(self.rail[0]);
        let second = self.hosts[1].port_name(self.rail[1]);
        Target::Named(vec![format!("{first}<->{second}")])
    }
}
