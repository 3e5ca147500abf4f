//! What the passive probes last saw. None of it outlives the process.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{AdapterKind, Knem, Probe, ProbeReport, RdmaPort, Seen, Timestamp};

const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Sights {
    pub ports: Vec<RdmaPort>,
    /// When each port's last few link-downs were noticed, oldest first.
    link_downs: BTreeMap<String, Vec<Timestamp>>,
    knem: Option<Knem>,
    own_knem_requests: u64,
}

impl Sights {
    pub fn note(&mut self, report: &ProbeReport, at: Timestamp) {
        for target in &report.targets {
            self.own_knem_requests = self.own_knem_requests.saturating_add(target.knem_requests);
        }
        match &report.seen {
            Some(Seen::RdmaPorts(ports)) if report.probe == Probe::RdmaPorts => self.note_ports(ports, at),
            Some(Seen::Knem(knem)) => self.knem.clone_from(knem),
            _ => {}
        }
    }

    fn note_ports(&mut self, ports: &[RdmaPort], at: Timestamp) {
        let mut earlier = std::mem::take(&mut self.link_downs);
        for port in ports.iter().filter(|port| port.kind == AdapterKind::Physical) {
            let before =
                self.ports.iter().find(|old| old.identity() == port.identity()).map_or(0, |old| old.link_downs);
            let mut times = earlier.remove(&port.target()).unwrap_or_default();
            times.extend(std::iter::repeat_n(at, port.link_downs.saturating_sub(before).min(FLAPS as u64) as usize));
            times.drain(..times.len().saturating_sub(FLAPS));
            self.link_downs.insert(port.target(), times);
        }
        self.ports = ports.to_vec();
    }

    /// The ports that are flapping, with since when. An old flap does not keep a node under suspicion.
    pub(super) fn flapping(&self, now: Timestamp) -> impl Iterator<Item = (&str, Timestamp)> {
        let full = self.link_downs.iter().filter(|(_, times)| times.len() == FLAPS);
        full.map(|(port, times)| (port.as_str(), times[0])).filter(move |(_, first)| first.distance(now) < FLAP_WINDOW)
    }

    pub fn knem(&self) -> Option<Knem> {
        self.knem.clone().map(|knem| Knem { own_requests: self.own_knem_requests, ..knem })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_downs_within_an_hour_are_flapping_and_only_for_that_hour() {
        let mut sights = Sights::default();
        let mut flapping_after = |link_downs, minute: u32| {
            let at = Timestamp(f64::from(minute) * 60.0);
            sights.note_ports(&[RdmaPort { link_downs, ..RdmaPort::example("a", 4, &[]) }], at);
            sights.flapping(at).count() == 1
        };
        let reads = [(0, 0), (1, 1), (3, 70), (4, 80), (4, 129), (4, 131)];
        assert_eq!(
            reads.map(|(downs, minute)| flapping_after(downs, minute)),
            [false, false, false, true, true, false]
        );
    }
}
