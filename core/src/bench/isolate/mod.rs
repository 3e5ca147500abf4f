//! `--isolate`: runs the allreduce in small groups of nodes, to name the bad ones.
//!
//! On node rank 0, `search` chooses each round's groups, `coordinator` gives the orders, and
//! `verdict` words the result. In every process, `trials` carries the orders out.

mod coordinator;
mod group_run;
mod protocol;
mod report;
mod search;
mod trials;
mod verdict;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use self::coordinator::Coordinator;
use self::group_run::Process;
use self::protocol::{Order, State};
pub use self::report::{GroupResult, Isolation, IsolationRound};
pub use self::search::Stage;
use self::trials::{Canceller, Setup, Trials};
use super::execution::Execution;
use super::network::Route;
use super::{Progress, Report};
use crate::model::{ProbeError, Reason};
use crate::probes::kit::sweep::Timing;
use crate::runner::Round;
use crate::topology::ExpectedGpus;

/// How often a process whose worker is busy asks for orders.
const ORDER_INTERVAL: Duration = Duration::from_millis(100);

/// This thread's ends of the channels to the thread that runs the trials.
struct TrialThread<'a> {
    orders: Sender<Order>,
    states: Receiver<State>,
    canceller: &'a Canceller,
}

impl Drop for TrialThread<'_> {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

impl Execution<'_> {
    /// Takes the place of [`Self::run`].
    pub(super) fn isolate(
        &self,
        report: &mut Report,
        watcher: &mut dyn FnMut(Progress),
    ) -> Result<(), ProbeError> {
        let result = self.search_for_suspects(report, watcher);
        // A search cannot go on without a process, but its node is a suspect.
        if result.is_err() {
            let vanished = self.process_group.vanished();
            let hosts = vanished.filter_map(|node_rank| self.members.host(node_rank));
            let mut hosts: Vec<_> = hosts.map(str::to_owned).collect();
            hosts.dedup();
            report.suspects = Some(hosts);
        }
        result
    }

    fn search_for_suspects(
        &self,
        report: &mut Report,
        watcher: &mut dyn FnMut(Progress),
    ) -> Result<(), ProbeError> {
        let benchmark = self.benchmark;
        let request = &benchmark.request;
        if self.members.node_count() < 2 {
            return Err(Reason::Disabled.because("--isolate needs two nodes or more"));
        }
        report.sizes = request.sizes(1);
        if report.sizes.is_empty() {
            return Err(Reason::Disabled.because("the size is too small: an element has 4 bytes"));
        }
        let lock = self.take_probe_lock()?;
        self.process_group.barrier()?;

        let mut runner = benchmark.runner();
        let mut round = runner.round_with_lock(Ok(lock), ExpectedGpus::default());
        // A node that has lost a GPU fails its trials, and the others go on without it.
        let (route, setup) = match self.prepare(&round, report) {
            Ok((route, setup)) => (Some(route), Ok(setup)),
            Err(error) if error.reason.speaks_against_node() => (None, Err(error)),
            Err(refusal) => return Err(refusal),
        };
        let nodes = self.exchange_seats(route.as_ref(), report)?;
        // Only node rank 0's is ever asked for orders.
        let mut coordinator = Coordinator::new(request, route, nodes);

        let canceller = Canceller::default();
        let (to_trials, orders) = mpsc::channel();
        let (states, from_trials) = mpsc::channel();
        let trials = Trials {
            benchmark,
            setup,
            canceller: &canceller,
            orders,
            states,
        };
        let trial_thread = TrialThread {
            orders: to_trials,
            states: from_trials,
            canceller: &canceller,
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, || trials.serve(&mut round))
                .map_err(ProbeError::system("start a thread"))?;
            self.follow_orders(trial_thread, |states| {
                coordinator.orders(states, report, watcher)
            })
        })?;

        if self.process_group.is_leader() {
            coordinator.conclude(self.run_template(report), report);
            report.judge(request);
            coordinator.admit_limits(report);
            if report.is_path_unproven() {
                report.mark_inconclusive();
            }
        }
        let own = (report.status, report.is_unjudged, report.suspects.clone());
        (report.status, report.is_unjudged, report.suspects) = self.process_group.broadcast(own)?;
        Ok(())
    }

    fn prepare(&self, round: &Round, report: &mut Report) -> Result<(Route, Setup), ProbeError> {
        let benchmark = self.benchmark;
        let span = self.members.span();
        let plan = benchmark.make_plan(round.survey()?, self.members, span, report)?;
        let Some(planned) = benchmark.admit_all(round, &plan.targets)?.pop() else {
            return Err(Reason::NoGpu.because("no GPU is chosen"));
        };
        let setup = Setup {
            planned,
            variables: self.worker_variables(&plan.route),
            shares_machine: self.members.on_machine().count > 1,
        };
        Ok((plan.route, setup))
    }

    /// Replaces this process's ranks in `report` with everyone's, and returns each node's processes.
    fn exchange_seats(
        &self,
        route: Option<&Route>,
        report: &mut Report,
    ) -> Result<Vec<Vec<Process>>, ProbeError> {
        let seats = self.gather_seats(route, report)?;
        let process = |node_rank: usize| Process {
            node_rank,
            host: self.members.host(node_rank).unwrap_or_default().to_owned(),
            ranks: seats.get(node_rank).map_or(0, Vec::len) as u32,
        };
        let nodes = self.members.by_node().into_iter();
        Ok(nodes
            .map(|node_ranks| node_ranks.into_iter().map(process).collect())
            .collect())
    }

    /// Tells node rank 0 this process's state and does as it says, until the search is over.
    fn follow_orders(
        &self,
        trials: TrialThread,
        mut coordinate: impl FnMut(&[State]) -> Result<Vec<Order>, ProbeError>,
    ) -> Result<(), ProbeError> {
        let mut state = State::Done(Ok(Timing::default()));
        loop {
            self.benchmark.stop.check()?;
            let order = self
                .process_group
                .scatter(state.clone(), |states| coordinate(&states))?;
            match order {
                Order::Finish => return Ok(()),
                Order::Wait => {}
                Order::Cancel => trials.canceller.cancel(),
                Order::Start { .. } | Order::Measure(_) => {
                    state = State::Busy;
                    let _ = trials.orders.send(order);
                }
            }
            // The others wait for this process's next state, so its pause is theirs too.
            if !matches!(state, State::Done(_))
                && let Ok(next) = trials.states.recv_timeout(ORDER_INTERVAL)
            {
                state = next;
            }
        }
    }
}
