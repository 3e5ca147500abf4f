//! A worker that stays for one part of a turn with a peer, and is told each step.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Message, Work, unexpected_answer};
use super::stuck::Activity;
use super::supervisor::Worker;
use super::{Interrupt, Workers};
use crate::model::settings::Settings;
use crate::model::{PlannedTarget, Probe, ProbeError};
use crate::probes::rdma_fabric::orders::Part;
use crate::store::Lease;

pub(crate) struct TurnWorker<'a> {
    worker: Worker<'a>,
    /// How long each answer may take.
    timeout: Duration,
}

/// What a worker is started for.
pub(crate) struct TurnTask<'a> {
    pub part: Part,
    /// What the guard has admitted. The datagrams need no admission.
    pub admitted: &'a [PlannedTarget],
    /// The GPUs on which another process ends the work.
    pub watched: Vec<String>,
    pub lease: Option<Lease>,
}

impl Workers {
    /// Starts a worker, has `lead` give it its orders, and ends it.
    pub(crate) fn in_turn<T>(
        &self,
        settings: &Settings,
        task: TurnTask,
        interrupt: &Interrupt,
        lead: impl FnOnce(&mut TurnWorker) -> Result<T, ProbeError>,
    ) -> Result<T, ProbeError> {
        let activity = match task.part {
            Part::Datagrams => Activity::Passive(Probe::RdmaFabric),
            Part::Writes => Activity::Devices(
                task.admitted
                    .iter()
                    .flat_map(PlannedTarget::devices)
                    .collect(),
            ),
        };
        let timeout = settings.probes.rdma_fabric.timeout;
        let mut turn = TurnWorker {
            worker: Worker::start(&self.program, activity, task.lease, interrupt)?,
            timeout,
        };
        turn.worker.kill_grace = self.kill_grace.duration();
        let work = Work::Turn {
            part: task.part,
            watched: task.watched,
        };
        let led = turn
            .worker
            .assign(settings, work, timeout)
            .and_then(|()| lead(&mut turn));
        turn.worker.end()?;
        led
    }
}

impl TurnWorker<'_> {
    pub fn ask<T: DeserializeOwned>(&mut self, order: &impl Serialize) -> Result<T, ProbeError> {
        self.worker.send(order)?;
        match self.worker.next(self.timeout)? {
            Message::Answered(answer) => {
                serde_json::from_value(answer).map_err(|_| unexpected_answer())
            }
            _ => Err(unexpected_answer()),
        }
    }
}
