//! One port's datagrams to and from its partner: sending them at their pace, and counting what comes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::datagram::{self, Arrival, Datagram, Kind, SMALL_BYTES};
use super::orders::Partner;
use crate::model::units::median;
use crate::model::{BySize, Mailbox, Tally};
use crate::probes::kit::rdma::marking::with_new_flow;
use crate::sys::verbs::Marking;
use crate::sys::verbs::datagrams::{DatagramQueue, Destination};

/// Enough to see a loss of 1%, also of the full-size ones alone, in nearly every turn.
const DATAGRAMS: u16 = 512;
/// One goes to the port itself for every so many.
const PER_LOOPBACK: u16 = 4;
const PINGS: u16 = 8;
/// Every datagram of a turn finds a receive posted, so a stalled host loses none.
pub(super) const RECEIVES: u32 = (DATAGRAMS + DATAGRAMS / PER_LOOPBACK + PINGS) as u32 + 32;
/// The flow labels of one turn.
const FLOWS: usize = 8;

/// A node is in at most two turns at once, so together they stay under 0.01% of the port's rate.
const SHARE_OF_RATE: f64 = 0.000_05;
/// 10 Gb/s, for a port that does not give its rate.
const ASSUMED_RATE: f64 = 1.25e9;
/// The headers of a RoCE packet, with Ethernet's gap.
const OVERHEAD_BYTES: f64 = 110.0;
/// A slow port gets fewer datagrams, so that they take no longer than this.
const MAX_SENDING: Duration = Duration::from_secs(10);

pub(super) struct Lane {
    queue: DatagramQueue,
    own: Mailbox,
    partner: Mailbox,
    /// Empty if there is no way to the partner, or the port has stopped sending.
    flows: Vec<Destination>,
    loopback: Option<Destination>,
    pub gap: Duration,
    to_send: u16,
    next: u16,
    /// The kind and number of each that has come, so that a duplicate counts once.
    seen: BTreeSet<(u32, u16)>,
    tally: Tally,
    pinged_at: Option<Instant>,
    round_trips: Vec<f64>,
    pings_echoed: u16,
    scratch: Vec<u32>,
}

impl Lane {
    pub fn new(
        queue: DatagramQueue,
        own: Mailbox,
        own_rate: Option<f64>,
        partner: &Partner,
        marking: Marking,
    ) -> Self {
        let to_partner = |_| {
            queue
                .destination(&partner.mailbox.queue, with_new_flow(marking))
                .ok()
        };
        let flows = (0..FLOWS).map_while(to_partner).collect();
        let rates = [own_rate, partner.rate_bytes_per_second]
            .into_iter()
            .flatten();
        let rate = rates
            .filter(|rate| rate.is_normal() && *rate > 0.0)
            .reduce(f64::min);
        let mtu_bytes = own.queue.mtu_bytes.min(partner.mailbox.queue.mtu_bytes);
        let gap = gap_between_datagrams(rate.unwrap_or(ASSUMED_RATE), mtu_bytes);
        Self {
            loopback: queue.destination(&own.queue, marking).ok(),
            queue,
            own,
            partner: partner.mailbox,
            flows,
            gap,
            to_send: DATAGRAMS.min(MAX_SENDING.div_duration_f64(gap) as u16),
            next: 0,
            seen: BTreeSet::new(),
            tally: Tally::default(),
            pinged_at: None,
            round_trips: Vec::new(),
            pings_echoed: 0,
            scratch: Vec::new(),
        }
    }

    pub fn has_sent_all(&self) -> bool {
        self.next >= self.to_send || self.flows.is_empty()
    }

    pub fn send_next(&mut self) {
        let datagram = Datagram {
            kind: Kind::Trickle,
            number: self.next,
        };
        self.next += 1;
        if !self.send(datagram) {
            return;
        }
        count(&mut self.tally.sent, datagram);
        if self.next.is_multiple_of(PER_LOOPBACK) {
            self.send_to_itself();
        }
    }

    /// Returns whether it has left. A datagram that has not is not lost.
    fn send(&mut self, datagram: Datagram) -> bool {
        // Each flow gets both sizes.
        let flow = usize::from(datagram.number / 2) % self.flows.len().max(1);
        let words = datagram.encode(self.partner.token, self.mtu_bytes(datagram.kind));
        let has_left = self
            .flows
            .get(flow)
            .is_some_and(|to| self.queue.send(to, &words).is_ok());
        if !has_left {
            self.flows.clear();
        }
        has_left
    }

    fn send_to_itself(&mut self) {
        let datagram = Datagram {
            kind: Kind::Loopback,
            number: self.tally.loopback_sent,
        };
        let words = datagram.encode(self.own.token, self.mtu_bytes(datagram.kind));
        match self.loopback.as_ref().map(|to| self.queue.send(to, &words)) {
            Some(Ok(())) => self.tally.loopback_sent += 1,
            Some(Err(_)) => self.flows.clear(),
            None => {}
        }
    }

    fn mtu_bytes(&self, kind: Kind) -> usize {
        if kind == Kind::Loopback {
            return self.own.queue.mtu_bytes;
        }
        self.own.queue.mtu_bytes.min(self.partner.queue.mtu_bytes)
    }

    /// Takes in all that has come, and returns whether there was any.
    pub fn receive(&mut self) -> bool {
        let mut has_any = false;
        while self.queue.receive(&mut self.scratch).is_some() {
            has_any = true;
            match datagram::check(&self.scratch, self.own.token, |kind| self.mtu_bytes(kind)) {
                Arrival::Whole(datagram)
                    if self.seen.insert((datagram.kind as u32, datagram.number)) =>
                {
                    self.take(datagram)
                }
                Arrival::Corrupt => self.tally.corrupt += 1,
                Arrival::Whole(_) | Arrival::Stray => {}
            }
        }
        has_any
    }

    fn take(&mut self, datagram: Datagram) {
        match datagram.kind {
            Kind::Trickle => count(&mut self.tally.received, datagram),
            Kind::Loopback => self.tally.loopback_received += 1,
            Kind::Ping if self.pings_echoed < PINGS => {
                self.pings_echoed += 1;
                self.send(Datagram {
                    kind: Kind::Echo,
                    ..datagram
                });
            }
            Kind::Ping => {}
            Kind::Echo => self
                .round_trips
                .extend(self.pinged_at.take().map(|at| at.elapsed().as_secs_f64())),
        }
    }

    /// Sends the next ping, unless one is under way.
    pub fn ping(&mut self) {
        if self.pinged_at.is_none() {
            self.pinged_at = Some(Instant::now());
            self.send(Datagram {
                kind: Kind::Ping,
                number: self.round_trips.len() as u16,
            });
        }
    }

    pub fn are_pings_over(&self) -> bool {
        self.flows.is_empty()
            || self.round_trips.len() >= PINGS.into()
            || self.pings_echoed >= PINGS
    }

    /// Both ends work out the same number to send.
    pub fn has_received_all(&self) -> bool {
        self.tally.received.total() >= self.to_send.into()
            && self.tally.loopback_received >= self.tally.loopback_sent
    }

    pub fn tally(&self) -> Tally {
        let round_trips = self.round_trips.iter().copied();
        Tally {
            round_trip_seconds: (!self.round_trips.is_empty()).then(|| median(round_trips)),
            ..self.tally
        }
    }
}

fn count(counts: &mut BySize, datagram: Datagram) {
    if datagram.is_full_size() {
        counts.full += 1;
    } else {
        counts.small += 1;
    }
}

/// The loopback is counted in, since the port's counters may show it.
fn gap_between_datagrams(rate: f64, mtu_bytes: usize) -> Duration {
    let mean_bytes = (mtu_bytes.max(SMALL_BYTES) + SMALL_BYTES) as f64 / 2.0 + OVERHEAD_BYTES;
    let with_loopback = mean_bytes * (1.0 + 1.0 / f64::from(PER_LOOPBACK));
    Duration::from_secs_f64(
        (with_loopback / (SHARE_OF_RATE * rate)).clamp(1e-6, MAX_SENDING.as_secs_f64()),
    )
}
