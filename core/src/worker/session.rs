//! A worker that stays for a whole sweep, and is told each step.

use std::os::fd::AsFd;
use std::time::Duration;

use super::log_relay::LogRelay;
use super::protocol::{Message, Work, unexpected_answer};
use super::stuck::Activity;
use super::supervisor::Worker;
use super::{Interrupt, Workers};
use crate::model::settings::Settings;
use crate::model::{ProbeError, Reason};
use crate::probes::kit::rail::{RailAnswer, RailRequest};
use crate::probes::kit::sweep::{GpuSetup, RankAssignment, Step, Task, Timing};
use crate::store::Lease;

/// Long enough to read a message that has come already.
const GLANCE: Duration = Duration::from_millis(1);

pub(crate) struct Session<'a> {
    worker: Worker<'a>,
    /// How long each answer may take.
    timeout: Duration,
    log: Option<LogRelay>,
}

impl Workers {
    /// Starts a worker. [`Session::begin`] comes next, and [`Session::end`] must follow.
    pub(crate) fn session<'a>(
        &self,
        task: &Task,
        timeout: Duration,
        lease: Option<Lease>,
        interrupt: &'a Interrupt,
    ) -> Result<Session<'a>, ProbeError> {
        let log = self.log_sink.clone().map(LogRelay::start).transpose();
        let log = log.map_err(ProbeError::system("pass on the log"))?;
        let mut worker =
            Worker::start(&self.program, Activity::of(&task.planned), lease, interrupt)?;
        worker.kill_grace = self.kill_grace.duration();
        worker.gpu_peers = task.transfer.probe().spec().gpu_peers();
        Ok(Session {
            worker,
            timeout,
            log,
        })
    }
}

impl Session<'_> {
    /// Gives the worker its task. Another process on one of the `watched` GPUs ends the sweep.
    pub fn begin(
        &mut self,
        settings: &Settings,
        task: Task,
        watched: Vec<String>,
    ) -> Result<(), ProbeError> {
        let task = Box::new(task);
        let shares_log = self.log.is_some();
        let work = Work::Sweep {
            task,
            watched,
            shares_log,
        };
        self.worker.assign(settings, work, self.timeout)?;
        if shares_log && !matches!(self.answer()?, Message::AwaitsLog) {
            return Err(unexpected_answer());
        }
        match &self.log {
            Some(log) => self.worker.send_descriptor(log.file.as_fd()),
            None => Ok(()),
        }
    }

    /// Waits until the worker of a collective has opened its GPUs.
    pub fn wait_for_gpus(&mut self) -> Result<GpuSetup, ProbeError> {
        match self.answer()? {
            Message::GpuSetup(setup) => Ok(setup),
            _ => Err(unexpected_answer()),
        }
    }

    /// Tells the worker of a collective where its ranks are among the others.
    pub fn assign_ranks(&self, assignment: &RankAssignment) -> Result<(), ProbeError> {
        self.worker.send(assignment)
    }

    /// Has one step measured. Returns at least one timing, each with at least one time.
    pub fn step(&mut self, step: &Step) -> Result<Vec<Timing>, ProbeError> {
        self.worker.send(step)?;
        match self.answer()? {
            Message::Stepped(timings) if !timings.is_empty() && timings.iter().all(is_valid) => {
                Ok(timings)
            }
            _ => Err(unexpected_answer()),
        }
    }

    /// Has the worker at one end of a rail carry out a request.
    pub fn ask_rail(&mut self, request: &RailRequest) -> Result<RailAnswer, ProbeError> {
        self.worker.send(request)?;
        match self.answer()? {
            Message::Rail(answer) => Ok(answer),
            _ => Err(unexpected_answer()),
        }
    }

    /// Fails if a worker that has nothing to do has died, has seen a job, or is to give way to one.
    pub fn check_idle(&mut self) -> Result<(), ProbeError> {
        match self.worker.next(GLANCE) {
            Ok(_) => Err(unexpected_answer()),
            Err(error) if error.reason == Reason::Timeout => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn answer(&mut self) -> Result<Message, ProbeError> {
        self.worker.next(self.timeout)
    }

    /// Kills the worker, and waits until it has let go of its devices.
    pub fn end(self) -> Result<(), ProbeError> {
        self.worker.end()
    }
}

fn is_valid(timing: &Timing) -> bool {
    let mut values = timing.seconds.iter().chain(&timing.bandwidth);
    !timing.seconds.is_empty() && values.all(|value| value.is_normal() && *value > 0.0)
}
