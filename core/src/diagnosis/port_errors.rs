//! What the ports' counters say of their links, from one read to the next.
//!
//! Congestion and a silent peer also move counters. Those are exported, and never judged here.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::model::units::median;
use crate::model::{PortId, PortName, RECENT, RdmaPort, Timestamp, interface_counter};
use crate::state::open_findings::{Excess, HighCorrections, PortTrouble};

const TEN_MINUTES: Duration = Duration::from_secs(600);
/// Rises this close together are kept as one, which bounds a port's history.
const RESOLUTION: Duration = Duration::from_secs(10);

/// How much a counter may rise on a good link.
struct Limit {
    counter: &'static str,
    most: u64,
    within: Duration,
    /// The network or a peer raises it too, but then on the node's other ports alike.
    is_shared: bool,
}

const fn own(counter: &'static str, most: u64, within: Duration) -> Limit {
    Limit {
        counter,
        most,
        within,
        is_shared: false,
    }
}

const fn shared(counter: &'static str, most: u64, within: Duration) -> Limit {
    Limit {
        counter,
        most,
        within,
        is_shared: true,
    }
}

const LIMITS: &[Limit] = &[
    // InfiniBand, with NVSentinel's limits.
    own("symbol_error", 120, RECENT),
    own("port_rcv_errors", 6000, TEN_MINUTES),
    own("link_error_recovery", 50, TEN_MINUTES),
    own("local_link_integrity_errors", 0, RECENT),
    own("excessive_buffer_overrun_errors", 0, RECENT),
    // Ethernet. Like a symbol error, each is damage that FEC could not mend.
    own(interface_counter::CRC_ERRORS, 120, RECENT),
    own(interface_counter::FEC_UNCORRECTABLE_BLOCKS, 120, RECENT),
    shared("rx_icrc_encapsulated", 120, RECENT),
    // Broadcom.
    own("rx_roce_errors", 100, TEN_MINUTES),
    own("tx_roce_errors", 100, TEN_MINUTES),
    // EFA, which shows nothing of its physical link.
    shared("retrans_timeout_events", 100, TEN_MINUTES),
    shared("rdma_read_wr_err", 100, TEN_MINUTES),
    shared("rdma_write_wr_err", 100, TEN_MINUTES),
];
/// A shared counter blames a port that has this many times what the node's other ports usually have.
const STANDS_OUT: f64 = 10.0;

/// The reads from which a link's usual rate of corrections is learned.
const FEC_SAMPLES: usize = 9;
/// Warmth alone can multiply the corrections by ten.
const FEC_FACTOR: f64 = 30.0;
/// Corrections a second. A link that usually has fewer is judged as if it had these.
const FEC_LEAST_USUAL: f64 = 100.0;

#[derive(Default)]
pub(super) struct PortErrors {
    ports: BTreeMap<PortId, History>,
    /// From before the start. It waits for the first read that finds any port.
    stored: Vec<PortTrouble>,
    /// The shared counters that stood out in the last read.
    unconfirmed: Vec<(PortId, &'static Limit)>,
}

struct History {
    port: RdmaPort,
    read_at: Timestamp,
    /// Each judged counter as it could last be read.
    counts: BTreeMap<&'static str, u64>,
    /// Each counter's rises within its window, oldest first.
    rises: BTreeMap<&'static str, VecDeque<(Timestamp, u64)>>,
    excess: Option<Excess>,
    saturated_since: Option<Timestamp>,
    member_down_since: Option<Timestamp>,
    fec: Corrections,
}

/// FEC corrects a steady number of bits whatever the traffic, and each good link has its own number.
#[derive(Default)]
struct Corrections {
    /// Its first rates since the link was trained.
    learned: Vec<f64>,
    latest: Option<f64>,
    high_since: Option<Timestamp>,
}

impl PortErrors {
    pub fn resuming(stored: &[PortTrouble]) -> Self {
        Self {
            stored: stored.to_vec(),
            ..Self::default()
        }
    }

    pub fn to_store(&self, now: Timestamp) -> Vec<PortTrouble> {
        let histories = self.ports.values();
        let current = histories.filter_map(|history| history.trouble(now));
        current.chain(self.stored.iter().cloned()).collect()
    }

    /// What a counter held when it was first read is history, unless it is full.
    pub fn note(&mut self, ports: &[RdmaPort], at: Timestamp) {
        let mut earlier = std::mem::take(&mut self.ports);
        let mut risen = Vec::new();
        for port in ports.iter().filter(|port| port.has_cables()) {
            let id = port.identity();
            let mut history = match earlier.remove(&id) {
                Some(history) if history.port.guid == port.guid => history,
                _ => History::new(port, at, &self.stored),
            };
            risen.extend(
                history
                    .update(port, at)
                    .into_iter()
                    .map(|limit| (id.clone(), limit)),
            );
            self.ports.insert(id, history);
        }
        if !self.ports.is_empty() {
            self.stored.clear();
        }

        // Ports are read one after another, so what strikes them all may at first show on the last alone.
        let (mut shared, own): (Vec<_>, Vec<_>) =
            risen.into_iter().partition(|(_, limit)| limit.is_shared);
        shared.retain(|(id, limit)| self.exceeds(id, limit));
        let stood_out_before = std::mem::replace(&mut self.unconfirmed, shared);
        for (id, limit) in own.into_iter().chain(stood_out_before) {
            if self.exceeds(&id, limit)
                && let Some(history) = self.ports.get_mut(&id)
            {
                history.note_excess(limit, at);
            }
        }
    }

    fn exceeds(&self, id: &PortId, limit: &Limit) -> bool {
        let rise = self.ports.get(id).map_or(0, |port| port.rise(limit));
        if rise <= limit.most {
            return false;
        }
        let mut others = Vec::new();
        for (other_id, other) in &self.ports {
            if other_id != id && other.counts.contains_key(limit.counter) {
                others.push(other.rise(limit) as f64);
            }
        }
        !limit.is_shared || others.is_empty() || rise as f64 > STANDS_OUT * median(others)
    }

    /// Each port whose link is bad, with since when and the evidence.
    pub fn erring(&self, now: Timestamp, fec_wait: Duration) -> Vec<(PortName, Timestamp, String)> {
        let mut erring = Vec::new();
        for history in self.ports.values() {
            if let Some((since, evidence)) = history.complaint(now, fec_wait) {
                erring.push((history.port.name(), since, evidence));
            }
        }
        erring
    }

    /// Each active bond that has a member without a link, with that member and since when.
    pub fn members_without_link(&self) -> Vec<(PortName, &str, Timestamp)> {
        let mut bonds = Vec::new();
        for history in self.ports.values() {
            if let Some(member) = member_without_link(&history.port)
                && let Some(since) = history.member_down_since
            {
                bonds.push((history.port.name(), member, since));
            }
        }
        bonds
    }
}

impl History {
    fn new(port: &RdmaPort, at: Timestamp, stored: &[PortTrouble]) -> Self {
        let old = stored
            .iter()
            .find(|old| old.id == port.identity() && old.guid == port.guid);
        let corrections = old.and_then(|old| old.corrections.as_ref());
        Self {
            port: port.clone(),
            read_at: at,
            counts: BTreeMap::new(),
            rises: BTreeMap::new(),
            excess: old.and_then(|old| old.excess.clone()),
            saturated_since: None,
            member_down_since: old.and_then(|old| old.member_down_since),
            fec: corrections.map(Corrections::resuming).unwrap_or_default(),
        }
    }

    fn trouble(&self, now: Timestamp) -> Option<PortTrouble> {
        let excess = self.recent_excess(now).cloned();
        let corrections = self.fec.high_since.map(|since| HighCorrections {
            since,
            usual: self.fec.usual(),
        });
        if excess.is_none() && corrections.is_none() && self.member_down_since.is_none() {
            return None;
        }
        Some(PortTrouble {
            id: self.port.identity(),
            guid: self.port.guid.clone(),
            excess,
            member_down_since: self.member_down_since,
            corrections,
        })
    }

    /// Takes in a read, and returns the limits whose counters have risen.
    fn update(&mut self, port: &RdmaPort, at: Timestamp) -> Vec<&'static Limit> {
        let is_steady = is_steady(&self.port, port);
        let mut risen = Vec::new();
        for limit in LIMITS {
            let rises = self.rises.entry(limit.counter).or_default();
            rises.retain(|(time, _)| time.distance(at) < limit.within);
            let Some(&count) = port.counters.get(limit.counter) else {
                continue;
            };
            let before = self.counts.insert(limit.counter, count).unwrap_or(count);
            if !is_steady || count <= before {
                continue;
            }
            match rises.back_mut() {
                Some((time, rise)) if time.distance(at) < RESOLUTION => {
                    *rise = rise.saturating_add(count - before)
                }
                _ => rises.push_back((at, count - before)),
            }
            risen.push(limit);
        }

        if !is_steady {
            // It may have another cable now.
            self.fec = Corrections::default();
        } else if let Some(rate) = correction_rate(&self.port, port, self.read_at.distance(at)) {
            self.fec.note(rate, at);
        }
        keep_since(&mut self.saturated_since, full_counter(port).is_some(), at);
        keep_since(
            &mut self.member_down_since,
            member_without_link(port).is_some(),
            at,
        );
        self.port = port.clone();
        self.read_at = at;
        risen
    }

    fn rise(&self, limit: &Limit) -> u64 {
        let rises = self.rises.get(limit.counter).into_iter().flatten();
        rises.map(|(_, rise)| *rise).fold(0, u64::saturating_add)
    }

    fn note_excess(&mut self, limit: &Limit, at: Timestamp) {
        let evidence = format!(
            "{} rose by {} within {} minutes",
            limit.counter,
            self.rise(limit),
            limit.within.as_secs() / 60
        );
        self.excess = Some(Excess {
            first_seen: self
                .recent_excess(at)
                .map_or(at, |excess| excess.first_seen),
            last_seen: at,
            evidence,
        });
    }

    fn recent_excess(&self, now: Timestamp) -> Option<&Excess> {
        let excess = self.excess.as_ref()?;
        (excess.last_seen.distance(now) < RECENT).then_some(excess)
    }

    fn complaint(&self, now: Timestamp, fec_wait: Duration) -> Option<(Timestamp, String)> {
        if let Some(excess) = self.recent_excess(now) {
            return Some((excess.first_seen, excess.evidence.clone()));
        }
        if let Some(counter) = full_counter(&self.port) {
            let evidence = format!(
                "{counter} is stuck at its maximum, and hides new errors until it is cleared"
            );
            return Some((self.saturated_since?, evidence));
        }
        let since = self.fec.high_since?;
        if since.distance(self.read_at) < fec_wait {
            return None;
        }
        let usual = self.fec.usual();
        let evidence = match self.fec.latest {
            Some(rate) => {
                format!("FEC makes {rate:.0} corrections a second, and used to make {usual:.0}")
            }
            None => format!("FEC makes far more corrections than its former {usual:.0} a second"),
        };
        Some((since, evidence))
    }
}

impl Corrections {
    fn resuming(stored: &HighCorrections) -> Self {
        Self {
            learned: vec![stored.usual; FEC_SAMPLES],
            latest: None,
            high_since: Some(stored.since),
        }
    }

    fn note(&mut self, rate: f64, at: Timestamp) {
        self.latest = Some(rate);
        if self.learned.len() < FEC_SAMPLES {
            self.learned.push(rate);
            return;
        }
        let is_high = rate > FEC_FACTOR * self.usual().max(FEC_LEAST_USUAL);
        keep_since(&mut self.high_since, is_high, at);
    }

    fn usual(&self) -> f64 {
        median(self.learned.clone())
    }
}

/// Whether the same links were up from one read to the next. A link that is trained counts a burst of errors.
fn is_steady(before: &RdmaPort, now: &RdmaPort) -> bool {
    let stayed_up = before.is_active() != Some(false) && now.is_active() != Some(false);
    stayed_up && before.flaps == now.flaps && before.interfaces == now.interfaces
}

/// `None` if the port has no FEC counts, or they were cleared.
fn correction_rate(before: &RdmaPort, now: &RdmaPort, elapsed: Duration) -> Option<f64> {
    let counters = [
        interface_counter::FEC_CORRECTED_BITS,
        interface_counter::FEC_CORRECTED_BLOCKS,
    ];
    let counter = counters
        .into_iter()
        .find(|counter| now.counters.contains_key(*counter))?;
    let rise = now.counters[counter].checked_sub(*before.counters.get(counter)?)?;
    (!elapsed.is_zero()).then(|| rise as f64 / elapsed.as_secs_f64())
}

/// A counter of the link's own errors that is stuck at its maximum, on a port that is in use.
fn full_counter(port: &RdmaPort) -> Option<&'static str> {
    if port.is_active() == Some(false) {
        return None;
    }
    port.saturated().find(|counter| {
        *counter == "link_downed" || LIMITS.iter().any(|limit| limit.counter == *counter)
    })
}

/// A member that is set down is meant to be.
fn member_without_link(port: &RdmaPort) -> Option<&str> {
    if port.interfaces.len() < 2 || port.is_active() != Some(true) {
        return None;
    }
    let member = port
        .interfaces
        .iter()
        .find(|member| member.is_enabled && !member.has_link)?;
    Some(&member.name)
}

/// Keeps since when something has held without a break.
fn keep_since(since: &mut Option<Timestamp>, holds: bool, at: Timestamp) {
    if holds {
        since.get_or_insert(at);
    } else {
        *since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::minute;

    /// The minutes of the first three hours in which port `a` has a complaint, as a first and a last.
    fn erring_minutes(read: impl Fn(u64) -> Vec<RdmaPort>) -> Option<(u32, u32)> {
        erring_minutes_with_restart(None, read)
    }

    fn erring_minutes_with_restart(
        restart_at: Option<u32>,
        read: impl Fn(u64) -> Vec<RdmaPort>,
    ) -> Option<(u32, u32)> {
        let mut errors = PortErrors::default();
        let mut minutes = Vec::new();
        for now in 0..180 {
            if restart_at == Some(now) {
                errors = PortErrors::resuming(&errors.to_store(minute(now)));
            }
            errors.note(&read(now.into()), minute(now));
            let erring = errors.erring(minute(now), TEN_MINUTES);
            if erring.iter().any(|(port, ..)| port.adapter == "a") {
                minutes.push(now);
            }
        }
        Some((*minutes.first()?, *minutes.last()?))
    }

    fn of_counter(counter: &str, count: impl Fn(u64) -> u64) -> Option<(u32, u32)> {
        erring_minutes(|now| vec![RdmaPort::example("a", 4, &[(counter, count(now))])])
    }

    #[test]
    fn old_errors_and_a_trickle_are_nothing_and_a_burst_lasts_an_hour() {
        assert_eq!(of_counter("symbol_error", |now| 9000 + now), None);
        assert_eq!(
            of_counter("symbol_error", |now| 9000 * u64::from(now < 5)),
            None
        );
        assert_eq!(of_counter("symbol_error", |now| 3 * now), Some((41, 179)));
        assert_eq!(
            of_counter("rx_crc_errors", |now| 500 * u64::from(now >= 5)),
            Some((5, 64))
        );
        assert_eq!(
            of_counter("local_link_integrity_errors", |now| u64::from(now >= 5)),
            Some((5, 64))
        );
    }

    #[test]
    fn a_full_counter_stays_a_complaint_unless_it_counts_congestion() {
        assert_eq!(
            of_counter("port_rcv_errors", |now| 65_535.min(9000 * now)),
            Some((1, 179))
        );
        assert_eq!(of_counter("symbol_error", |_| 65_535), Some((0, 179)));
        assert_eq!(of_counter("port_xmit_wait", |_| u32::MAX.into()), None);
        assert_eq!(of_counter("port_xmit_discards", |_| 65_535), None);
    }

    #[test]
    fn congestion_and_a_peers_trouble_are_not_this_ports() {
        for counter in [
            "np_cnp_sent",
            "rx_drops",
            "local_ack_timeout_err",
            "unresponsive_remote_events",
        ] {
            assert_eq!(of_counter(counter, |now| 100_000 * now), None, "{counter}");
        }
        let beside_others_with = |others: u64| {
            erring_minutes(|now| {
                let port = |(name, rate)| {
                    RdmaPort::example(name, 4, &[("retrans_timeout_events", rate * now)])
                };
                [("a", 5000), ("b", others), ("c", others)].map(port).into()
            })
        };
        assert_eq!(beside_others_with(2000), None);
        assert_eq!(beside_others_with(20), Some((2, 179)));
    }

    #[test]
    fn a_burst_that_strikes_every_port_in_the_middle_of_a_read_is_no_ports_own() {
        let erring = erring_minutes(|now| {
            let port = |(name, shows_at)| {
                let count = if now >= shows_at { 500 } else { 0 };
                RdmaPort::example(name, 4, &[("retrans_timeout_events", count)])
            };
            [("b", 6), ("c", 6), ("a", 5)].map(port).into()
        });
        assert_eq!(erring, None);
    }

    #[test]
    fn the_burst_of_a_cable_that_is_plugged_in_again_is_nothing() {
        let replugged = erring_minutes(|now| {
            let flaps = u64::from(now >= 5);
            vec![RdmaPort {
                flaps,
                ..RdmaPort::example("a", 4, &[("symbol_error", 4000 * flaps)])
            }]
        });
        assert_eq!(replugged, None);
    }

    #[test]
    fn a_restart_ends_no_complaint_but_a_new_adapter_does() {
        let burst = |guid_from_minute_20: &'static str| {
            erring_minutes_with_restart(Some(20), move |now| {
                let guid = if now < 20 { "old" } else { guid_from_minute_20 };
                vec![RdmaPort {
                    guid: Some(guid.to_owned()),
                    ..RdmaPort::example("a", 4, &[("symbol_error", 500 * u64::from(now >= 5))])
                }]
            })
        };
        assert_eq!(burst("old"), Some((5, 64)));
        assert_eq!(burst("new"), Some((5, 19)));

        let high_corrections = erring_minutes_with_restart(Some(50), |now| {
            let count = 60_000 * (now + 99 * now.saturating_sub(30).min(60));
            vec![RdmaPort::example("a", 4, &[("fec_corrected_bits", count)])]
        });
        assert_eq!(high_corrections, Some((41, 90)));
    }

    #[test]
    fn corrections_are_judged_against_the_links_own_past() {
        let with_rise = |usual: u64, factor: u64, minutes: u64| {
            of_counter("fec_corrected_bits", |now| {
                let raised = now.saturating_sub(30).min(minutes);
                60 * usual * (now + (factor - 1) * raised)
            })
        };
        assert_eq!(with_rise(1_000_000, 1, 0), None);
        assert_eq!(with_rise(1000, 10, 60), None);
        assert_eq!(with_rise(1, 100, 60), None);
        assert_eq!(with_rise(1000, 100, 5), None);
        assert_eq!(with_rise(1000, 100, 60), Some((41, 90)));
    }
}
