//! One group's run in one round, as node rank 0 follows it.

use std::collections::BTreeSet;

use super::protocol::{Order, State};
use super::search::Nodes;
use crate::model::{ProbeError, Reason, Transport};
use crate::probes::kit::sweep::RankAssignment;

/// A process of the allocation.
#[derive(Clone)]
pub(super) struct Process {
    pub node_rank: usize,
    pub host: String,
    /// How many of NCCL's ranks it drives.
    pub ranks: u32,
}

pub(super) struct GroupRun {
    pub nodes: Nodes,
    processes: Vec<Process>,
    /// The first to be seen. Later ones are likely to follow from it.
    failure: Option<ProbeError>,
}

/// What a group has measured.
pub(super) struct Measurement {
    /// Of one operation, on the slowest process.
    pub seconds: f64,
    pub transports: BTreeSet<Transport>,
}

/// In each method, `states` and `orders` are those of all processes, by node rank.
impl GroupRun {
    pub fn start(nodes: Nodes, processes: Vec<Process>, orders: &mut [Order]) -> Self {
        for (index, process) in processes.iter().enumerate() {
            let has_rank_zero = index == 0;
            orders[process.node_rank] = Order::Start { has_rank_zero };
        }
        Self {
            nodes,
            processes,
            failure: None,
        }
    }

    pub fn ranks(&self) -> u32 {
        self.processes.iter().map(|process| process.ranks).sum()
    }

    pub fn states<'a>(&self, states: &'a [State]) -> impl Iterator<Item = &'a State> {
        let processes = self.processes.iter();
        processes.map(move |process| &states[process.node_rank])
    }

    /// Once a process has failed, cancels the others. An error that is no failure, such as a job's
    /// arrival, is returned, and ends the whole search.
    pub fn watch(&mut self, states: &[State], orders: &mut [Order]) -> Result<(), ProbeError> {
        for process in &self.processes {
            let State::Done(Err(error)) = &states[process.node_rank] else {
                continue;
            };
            let error = error.clone().context(&process.host);
            if !error.reason.speaks_against_node() {
                return Err(error);
            }
            self.failure.get_or_insert(error);
        }
        if self.failure.is_some() {
            for process in &self.processes {
                orders[process.node_rank] = Order::Cancel;
            }
        }
        Ok(())
    }

    /// Gives each process its ranks, unless one has failed already.
    pub fn assign_ranks(&mut self, size_bytes: u64, states: &[State], orders: &mut [Order]) {
        if self.failure.is_some() {
            return;
        }
        let id = match self.states(states).next() {
            Some(State::Ready(gpus)) => gpus.id,
            _ => None,
        };
        let Some(id) = id else {
            self.failure = Some(Reason::VendorError.because("rank 0 has no id"));
            return;
        };
        let ranks = self.ranks();
        let seed = fastrand::u32(..);
        let mut first_rank = 0;
        for process in &self.processes {
            orders[process.node_rank] = Order::Measure(RankAssignment {
                id,
                first_rank,
                ranks,
                largest_bytes: size_bytes,
                seed,
            });
            first_rank += process.ranks;
        }
    }

    /// The result, once every process is done. Wrong data is an error.
    pub fn result(&self, states: &[State]) -> Result<Measurement, ProbeError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let mut seconds = 0.0;
        let mut transports = BTreeSet::new();
        for process in &self.processes {
            let State::Done(Ok(timing)) = &states[process.node_rank] else {
                continue;
            };
            if let Some(fault) = &timing.fault {
                return Err(fault.clone().context(&process.host));
            }
            seconds = timing.seconds.iter().copied().fold(seconds, f64::max);
            transports.extend(timing.transports.iter().copied());
        }
        if seconds <= 0.0 {
            return Err(Reason::PeerLost.because("no node sent a time"));
        }
        Ok(Measurement {
            seconds,
            transports,
        })
    }
}
