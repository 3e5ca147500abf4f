//! One process's part in each round: a worker that measures once. It has a thread of its own, so
//! that the process goes on taking orders while the worker hangs.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;

use super::protocol::{Order, State};
use crate::bench::Benchmark;
use crate::model::{PlannedTarget, ProbeError, Reason};
use crate::probes::kit::sweep::{RankAssignment, Step, Task, Timing};
use crate::runner::Round;
use crate::worker::{Interrupt, Session};

/// How often a worker that waits for its ranks is checked for having to give way.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What every worker of this process is started with.
pub(super) struct Setup {
    pub planned: PlannedTarget,
    pub variables: Vec<(String, Option<String>)>,
    /// The driver's list of processes cannot tell our other processes from a job.
    pub shares_machine: bool,
}

/// Ends the running trial from another thread.
#[derive(Default)]
pub(super) struct Canceller(Mutex<Option<Interrupt>>);

impl Canceller {
    pub fn cancel(&self) {
        if let Some(interrupt) = &*self.0.lock() {
            interrupt.raise(cancelled());
        }
    }
}

pub(super) struct Trials<'a> {
    pub benchmark: &'a Benchmark,
    /// With an error here, every trial fails with it.
    pub setup: Result<Setup, ProbeError>,
    pub canceller: &'a Canceller,
    pub orders: Receiver<Order>,
    pub states: Sender<State>,
}

impl Trials<'_> {
    /// Runs a trial for each [`Order::Start`], until the sender of the orders is dropped.
    pub fn serve(self, round: &mut Round) {
        while let Ok(order) = self.orders.recv() {
            let Order::Start { has_rank_zero } = order else {
                continue;
            };
            let result = match &self.setup {
                Ok(setup) => {
                    let result = self.run(round, setup, has_rank_zero);
                    round.wait_until_released(&setup.planned);
                    result
                }
                Err(error) => Err(error.clone()),
            };
            let _ = self.states.send(State::Done(result));
        }
    }

    fn run(&self, round: &Round, setup: &Setup, has_rank_zero: bool) -> Result<Timing, ProbeError> {
        let Benchmark {
            workers,
            settings,
            request,
            ..
        } = self.benchmark;
        let priority = request.priority();
        let task = Task {
            largest_bytes: request.max_bytes,
            is_rail: false,
            transfer: request.transfer,
            planned: setup.planned.clone(),
            variables: setup.variables.clone(),
            has_rank_zero,
            priority,
        };
        let targets = std::slice::from_ref(&setup.planned);
        round.under_job_watch(targets, priority, |mut watched_gpus, lease, of_watch| {
            if setup.shares_machine {
                watched_gpus.clear();
            }
            let interrupt = of_watch
                .child()
                .map_err(ProbeError::system("make an interrupt"))?;
            *self.canceller.0.lock() = Some(interrupt.clone());

            let mut session = workers.session(&task, request.timeout, lease, &interrupt)?;
            let measured = session
                .begin(settings, task, watched_gpus)
                .and_then(|()| self.measure(&mut session, &interrupt));
            session.end()?;
            measured
        })?
    }

    /// The timing out of place, with any wrong data in place too.
    fn measure(&self, session: &mut Session, interrupt: &Interrupt) -> Result<Timing, ProbeError> {
        let _ = self.states.send(State::Ready(session.wait_for_gpus()?));
        let assignment = self.wait_for_ranks(interrupt)?;
        session.assign_ranks(&assignment)?;

        let request = &self.benchmark.request;
        let mut timings = session.step(&Step {
            size_bytes: assignment.largest_bytes,
            warmups: request.warmups,
            iterations: request.iterations,
            is_each_timed: false,
        })?;
        let fault = timings.iter().find_map(|timing| timing.fault.clone());
        Ok(Timing {
            fault,
            ..timings.swap_remove(0)
        })
    }

    fn wait_for_ranks(&self, interrupt: &Interrupt) -> Result<RankAssignment, ProbeError> {
        loop {
            match self.orders.recv_timeout(POLL_INTERVAL) {
                Ok(Order::Measure(assignment)) => return Ok(assignment),
                Err(RecvTimeoutError::Timeout) => interrupt.check()?,
                Ok(_) | Err(RecvTimeoutError::Disconnected) => return Err(cancelled()),
            }
        }
    }
}

fn cancelled() -> ProbeError {
    Reason::PeerLost.because("another node of its group has failed")
}
