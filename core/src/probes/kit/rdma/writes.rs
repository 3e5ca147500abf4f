//! One end of verified RDMA writes between two hosts. Each end can write to the other.

use std::ops::Range;

use super::timing::Writer;
use super::{marking, route};
use crate::hardware::rdma;
use crate::model::settings::Settings;
use crate::model::{ProbeError, RdmaPort, Reason, RemoteBuffer, WriteOffer};
use crate::probes::kit::pattern::{Mismatches, POISON, Pattern};
use crate::sys::memory::SharedMemory;
use crate::sys::verbs::{Endpoint, Region};

const WORD: usize = size_of::<u32>();

pub(in crate::probes) struct WriteEnd {
    endpoint: Endpoint,
    source_region: Region,
    /// The only memory whose key the other end gets.
    destination_region: Region,
    source: SharedMemory,
    destination: SharedMemory,
    words: usize,
    /// Of the pattern that the other end is to write here.
    seed: u32,
    /// Set once it is joined.
    remote: Option<RemoteBuffer>,
}

impl WriteEnd {
    /// With a source and a poisoned destination of this size, in host memory.
    pub fn open(settings: &Settings, port: &RdmaPort, bytes: usize) -> Result<Self, ProbeError> {
        let routes = route::find(port, &rdma::directory(settings, port))?;
        let endpoint = Endpoint::open(&port.device, routes[0])?;
        let words = bytes / WORD;
        let allocate =
            || SharedMemory::create(words).map_err(ProbeError::system("allocate memory"));
        let (source, destination) = (allocate()?, allocate()?);
        destination.write(&vec![POISON; words]);
        Ok(Self {
            source_region: endpoint.register_source(&source)?,
            destination_region: endpoint.register_host(&destination)?,
            endpoint,
            source,
            destination,
            words,
            seed: fastrand::u32(..),
            remote: None,
        })
    }

    pub fn offer(&self) -> WriteOffer {
        WriteOffer {
            queue: self.endpoint.address(),
            buffer: self.destination_region.as_remote(),
            seed: self.seed,
        }
    }

    /// Neither end may write before both have joined.
    pub fn join(&mut self, settings: &Settings, peer: &WriteOffer) -> Result<(), ProbeError> {
        let mut data = vec![0; self.words];
        Pattern::from_seed(peer.seed).fill(&mut data);
        self.source.write(&data);
        self.endpoint
            .connect_to(&peer.queue, marking::of_jobs(settings))?;
        self.remote = Some(peer.buffer);
        Ok(())
    }

    /// Compares every word of the byte ranges that the other end says it has written.
    pub fn verify(&self, written: &[Range<usize>], place: &str) -> Result<(), ProbeError> {
        let mut arrived = vec![0; self.words];
        self.destination.read(&mut arrived);
        let pattern = Pattern::from_seed(self.seed);
        let mut mismatches = Mismatches::default();
        for bytes in written {
            let first = bytes.start / WORD;
            let Some(words) = arrived.get(first..bytes.end / WORD) else {
                return Err(Reason::PeerLost.because("the peer names bytes outside the buffer"));
            };
            mismatches.compare(words, first, pattern.words());
        }
        mismatches.into_result(place)
    }
}

impl Writer for WriteEnd {
    fn post(&mut self, bytes: Range<usize>, count: u32) -> Result<(), ProbeError> {
        let Some(remote) = self.remote else {
            return Err(Reason::NeverConnected.because("the two ends are not joined"));
        };
        self.endpoint
            .post(&self.source_region, remote, bytes, count)
    }

    fn wait(&mut self) -> Result<(), ProbeError> {
        self.endpoint.wait()
    }
}
