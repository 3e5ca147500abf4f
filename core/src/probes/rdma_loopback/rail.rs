//! The same writes as in a loopback's sweep, to a port of another host.

use std::slice;

use super::measure::{link_rate, move_near, path_of};
use crate::model::settings::Settings;
use crate::model::{PortPath, Priority, ProbeError, Reason};
use crate::probes::kit::context::WorkerContext;
use crate::probes::kit::rail::{RailAnswer, RailRequest};
use crate::probes::kit::rdma::timing::{self, Writer};
use crate::probes::kit::rdma::traffic;
use crate::probes::kit::rdma::writes::WriteEnd;
use crate::probes::kit::sweep::{Caller, Task};

/// Is one end of a rail, on the task's port, until a request fails or the worker is killed.
pub(in crate::probes) fn serve_rail(
    context: &WorkerContext,
    task: &Task,
    caller: &mut impl Caller,
) -> Result<(), ProbeError> {
    let settings = &context.settings;
    let path = path_of(&task.planned)?;
    let numa = move_near(settings, &path.from);
    let mut end = RailEnd {
        settings,
        path,
        priority: task.priority,
        link_rate: link_rate(settings, path, numa),
        size: 0,
        writes: None,
    };
    caller.serve_rail(|request| end.answer(request))
}

struct RailEnd<'a> {
    settings: &'a Settings,
    path: &'a PortPath,
    priority: Priority,
    link_rate: Option<f64>,
    /// Of one message. The buffers have room for two.
    size: usize,
    writes: Option<WriteEnd>,
}

impl RailEnd<'_> {
    fn answer(&mut self, request: &RailRequest) -> Result<RailAnswer, ProbeError> {
        let settings = self.settings;
        let size = self.size;
        match request {
            RailRequest::Open { size_bytes } => self.open(*size_bytes as usize),
            RailRequest::Join(peer) => {
                self.writes()?.join(settings, peer)?;
                Ok(RailAnswer::Done)
            }
            RailRequest::Write(step) => {
                let writes = self.writes()?;
                // As in a loopback, a connection's first write is never timed.
                writes.time_write(size..2 * size)?;
                timing::step(writes, step).map(RailAnswer::Written)
            }
            RailRequest::Verify => self.verify(),
        }
    }

    fn open(&mut self, size: usize) -> Result<RailAnswer, ProbeError> {
        // The last size's buffers are freed first.
        self.writes = None;
        if let Some(job) = self.job_to_give_way_to() {
            return Err(Reason::PortBusy.because(job));
        }
        let writes = WriteEnd::open(self.settings, &self.path.from, 2 * size)?;
        let offer = writes.offer();
        self.size = size;
        self.writes = Some(writes);
        Ok(RailAnswer::Opened {
            offer,
            link_rate: self.link_rate,
        })
    }

    fn verify(&mut self) -> Result<RailAnswer, ProbeError> {
        // This wait also lets the last writes land: a completion says only that the adapter has them.
        let job = self.job_to_give_way_to();
        let buffer = 0..2 * self.size;
        let place = format!("after RDMA writes to {}", self.path.from.target());
        self.writes()?.verify(slice::from_ref(&buffer), &place)?;
        if let Some(job) = job {
            return Err(Reason::JobArrived.because(job));
        }
        Ok(RailAnswer::Done)
    }

    /// Watches the port for a moment, also in a forced run.
    fn job_to_give_way_to(&self) -> Option<String> {
        let job = traffic::sign_of_job(self.settings, self.path);
        if self.priority == Priority::Forced {
            return None;
        }
        job
    }

    fn writes(&mut self) -> Result<&mut WriteEnd, ProbeError> {
        let not_open = || Reason::WorkerBroken.because("the rail is not open");
        self.writes.as_mut().ok_or_else(not_open)
    }
}
