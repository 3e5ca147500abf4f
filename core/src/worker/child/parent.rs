//! A worker's end of the socket to its parent.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::ProbeError;
use crate::probes::kit::rail::{RailAnswer, RailRequest};
use crate::probes::kit::sweep::{Caller, GpuSetup, RankAssignment, Step, Timing};
use crate::probes::rdma_fabric::orders::Coordinator;
use crate::sys::channel::Channel;
use crate::worker::protocol::Message;

/// Sends whole messages, from the thread that measures and from the job watch.
#[derive(Clone)]
pub(super) struct Outbox(Arc<Mutex<Channel>>);

impl Outbox {
    pub fn new(channel: Channel) -> Self {
        Self(Arc::new(Mutex::new(channel)))
    }

    pub fn send(&self, message: &Message) -> io::Result<()> {
        self.0.lock().send(message)
    }
}

/// The parent of a sweep's or a turn's worker. Waiting for its next step does not hold up the outbox.
pub(super) struct Parent {
    inbox: Channel,
    pub outbox: Outbox,
}

impl Parent {
    pub fn new(channel: Channel) -> io::Result<Self> {
        let sender = Channel::new(channel.socket().try_clone()?);
        Ok(Self {
            inbox: channel,
            outbox: Outbox::new(sender),
        })
    }

    pub fn receive_log(&self) -> Result<File, ProbeError> {
        let sent = self.outbox.send(&Message::AwaitsLog);
        let log = sent.and_then(|()| self.inbox.receive_descriptor());
        log.map(File::from)
            .map_err(ProbeError::system("get the file for the log"))
    }

    /// Answers the parent's messages until one fails.
    fn answer_each<T: DeserializeOwned>(
        &mut self,
        mut answer: impl FnMut(&T) -> Result<Message, ProbeError>,
    ) -> Result<(), ProbeError> {
        loop {
            let step = self
                .inbox
                .receive()
                .map_err(ProbeError::system("read the next step"))?;
            self.outbox
                .send(&answer(&step)?)
                .map_err(ProbeError::system("answer"))?;
        }
    }
}

impl Coordinator for Parent {
    fn next_order<T: DeserializeOwned>(&mut self) -> Result<T, ProbeError> {
        self.inbox
            .receive()
            .map_err(ProbeError::system("read the next order"))
    }

    fn answer(&mut self, answer: &impl Serialize) -> Result<(), ProbeError> {
        let answer = serde_json::to_value(answer).map_err(ProbeError::system("answer"))?;
        self.outbox
            .send(&Message::Answered(answer))
            .map_err(ProbeError::system("answer"))
    }
}

impl Caller for Parent {
    fn wait_for_ranks(&mut self, setup: GpuSetup) -> Result<RankAssignment, ProbeError> {
        let sent = self.outbox.send(&Message::GpuSetup(setup));
        let answer = sent.and_then(|()| self.inbox.receive());
        answer.map_err(ProbeError::system("ask for the other ranks"))
    }

    fn serve(
        &mut self,
        mut measure: impl FnMut(&Step) -> Result<Vec<Timing>, ProbeError>,
    ) -> Result<(), ProbeError> {
        self.answer_each(|step| measure(step).map(Message::Stepped))
    }

    fn serve_rail(
        &mut self,
        mut answer: impl FnMut(&RailRequest) -> Result<RailAnswer, ProbeError>,
    ) -> Result<(), ProbeError> {
        self.answer_each(|request| answer(request).map(Message::Rail))
    }
}
