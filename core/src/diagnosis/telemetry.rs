//! What the passive probes last saw, and what has changed between their runs. Only its open findings outlive the process.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::anomalies::{self, Anomaly};
use super::gpu_watch::GpuWatch;
use super::port_errors::PortErrors;
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{
    Cause, GpuLinks, Knem, Level, PcieErrors, PortName, Probe, ProbeReport, RECENT, RdmaPort,
    Telemetry, Timestamp, Topology,
};
use crate::state::open_findings::OpenFindings;

/// So many link-downs within [`RECENT`] are flapping.
const FLAPS: usize = 3;
/// The counters that show a failed link, the most telling first. A GPU has only some of them.
const LINK_FAILURE_COUNTERS: [&str; 3] = ["recovery_failed", "recovery", "uncorrected"];

#[derive(Default)]
pub(crate) struct LatestTelemetry {
    pub ports: Vec<RdmaPort>,
    /// When each port's last few link-downs were noticed, oldest first.
    link_downs: BTreeMap<PortName, Vec<Timestamp>>,
    pub(super) port_errors: PortErrors,
    /// The UUID that was last seen at each GPU's address, and the GUID under each port's name.
    part_ids: BTreeMap<String, String>,
    pub topology: Option<Arc<Topology>>,
    /// What is wrong in that topology.
    topology_anomalies: Vec<DatedAnomaly>,
    pub gpu_links: Vec<GpuLinks>,
    pub(super) gpu_watch: GpuWatch,
    pub pcie_errors: Vec<PcieErrors>,
    /// By address, each GPU's link failures when they could last be read.
    link_failures: BTreeMap<String, u64>,
    /// By address, each device's AER counters when they could last be read.
    known_pcie_errors: BTreeMap<String, PcieErrors>,
    /// The error counters that have risen within the last hour.
    counter_rises: Vec<DatedAnomaly>,
    knem: Option<Knem>,
    own_knem_requests: u64,
}

struct DatedAnomaly {
    anomaly: Anomaly,
    first_seen: Timestamp,
    last_seen: Timestamp,
}

impl LatestTelemetry {
    pub fn resuming(stored: &OpenFindings) -> Self {
        let mut telemetry = Self::default();
        telemetry.resume_from(stored);
        telemetry
    }

    /// Takes these as the open findings. A symptom that has not yet lasted its wait starts it again.
    pub fn resume_from(&mut self, stored: &OpenFindings) {
        self.link_downs = stored.link_downs.iter().cloned().collect();
        self.port_errors = PortErrors::resuming(&stored.ports);
        self.gpu_watch = GpuWatch::resuming(stored);
        self.part_ids = stored.part_ids.clone();
    }

    /// What [`Self::resuming`] needs after a restart.
    pub fn open_findings(&self, now: Timestamp, rules: &BaselineSettings) -> OpenFindings {
        let mut link_downs = Vec::new();
        for (port, times) in &self.link_downs {
            if times.last().is_some_and(|last| last.distance(now) < RECENT) {
                link_downs.push((port.clone(), times.clone()));
            }
        }
        let mut open = OpenFindings {
            ports: self.port_errors.to_store(now),
            link_downs,
            ..self.gpu_watch.open_findings(now, rules)
        };
        for (name, id) in &self.part_ids {
            if open.mentions(name) {
                open.part_ids.insert(name.clone(), id.clone());
            }
        }
        open
    }

    /// Notes which part has this name now. True if another had it, whose past is not this one's.
    fn note_part_id(&mut self, name: &str, id: Option<&str>) -> bool {
        let Some(id) = id else { return false };
        let before = self.part_ids.insert(name.to_owned(), id.to_owned());
        before.is_some_and(|before| before != id)
    }

    pub fn note(&mut self, report: &ProbeReport, at: Timestamp, rules: &BaselineSettings) {
        for target in &report.targets {
            self.own_knem_requests = self.own_knem_requests.saturating_add(target.knem_requests);
        }
        match &report.telemetry {
            Some(Telemetry::PortCounters(ports, _)) => self.note_ports(ports, at),
            Some(Telemetry::Knem(knem)) => self.knem.clone_from(knem),
            Some(Telemetry::Inventory(inventory)) => self.note_topology(&inventory.topology, at),
            Some(Telemetry::Links { gpus, pcie }) => self.note_links(gpus, pcie, at),
            // The state keeps all that is wanted of these.
            Some(Telemetry::PortStates(..) | Telemetry::KernelLog(_)) | None => {}
        }
        self.note_gpus(report, at, rules);
    }

    /// Follows what is wrong with the GPUs from one run to the next.
    fn note_gpus(&mut self, report: &ProbeReport, at: Timestamp, rules: &BaselineSettings) {
        for link in report
            .targets
            .iter()
            .flat_map(|target| &target.conditions.pcie_links)
        {
            self.gpu_watch.note_measured_link(link);
        }
        match &report.telemetry {
            Some(Telemetry::Inventory(inventory)) => {
                for gpu in &inventory.topology.gpus {
                    if self.note_part_id(gpu.device(), gpu.uuid.as_deref()) {
                        self.gpu_watch.forget_past_of(gpu.device());
                    }
                }
                self.gpu_watch
                    .note_inventory(&inventory.topology, at, rules)
            }
            Some(Telemetry::Links { gpus, .. }) => self.gpu_watch.note_links(gpus, at, rules),
            _ => {}
        }
    }

    fn note_topology(&mut self, topology: &Topology, at: Timestamp) {
        let found = anomalies::of(topology).into_iter();
        let found: Vec<_> = found
            .map(|anomaly| date(anomaly, &self.topology_anomalies, at))
            .collect();
        // A GPU that the driver no longer answers for is as it last was.
        let is_silent_gpu = |device: &str| {
            topology
                .gpus
                .iter()
                .any(|gpu| gpu.device() == device && gpu.uuid.is_none())
        };
        self.topology_anomalies
            .retain(|old| is_silent_gpu(&old.anomaly.device));
        self.topology_anomalies.extend(found);
        self.topology = Some(Arc::new(topology.clone()));
    }

    /// What a counter held when it was first read is history, and no finding.
    fn note_links(&mut self, gpus: &[GpuLinks], pcie: &[PcieErrors], at: Timestamp) {
        let mut rises: Vec<_> = gpus
            .iter()
            .filter_map(|gpu| self.rise_in_link_failures(gpu))
            .collect();
        if !self.known_pcie_errors.is_empty() {
            rises.extend(
                pcie.iter()
                    .filter_map(|errors| self.rise_in_pcie_errors(errors)),
            );
        }
        for rise in rises {
            let dated = date(rise, &self.counter_rises, at);
            self.counter_rises
                .retain(|old| old.anomaly != dated.anomaly);
            self.counter_rises.push(dated);
        }
        self.counter_rises
            .retain(|rise| rise.last_seen.distance(at) < RECENT);
        self.remember_counters(gpus, pcie);
    }

    /// A device that cannot be read keeps its counters, so that what it counts meanwhile is a rise.
    fn remember_counters(&mut self, gpus: &[GpuLinks], pcie: &[PcieErrors]) {
        for gpu in gpus {
            if let Some(count) = link_failures(gpu) {
                self.link_failures.insert(gpu.device.clone(), count);
            }
        }
        for errors in pcie {
            self.known_pcie_errors
                .insert(errors.device.clone(), errors.clone());
        }
        self.pcie_errors = pcie.to_vec();
        if !gpus.is_empty() {
            self.gpu_links = gpus.to_vec();
            return;
        }
        // The driver is away. What it has counted still holds, and the links' state is not known.
        for gpu in &mut self.gpu_links {
            gpu.nvlinks_up = None;
            gpu.nvlinks_down = None;
            gpu.nvlinks_asleep = None;
            gpu.fabric = None;
            gpu.fabric_problems.clear();

            gpu.is_working = None;
            gpu.throttles.clear();
        }
    }

    fn rise_in_link_failures(&self, now: &GpuLinks) -> Option<Anomaly> {
        let count = link_failures(now)?;
        let mut before = *self.link_failures.get(&now.device)?;
        // A driver that has been away may have been reloaded, and then counts from zero.
        let was_read = self
            .gpu_links
            .iter()
            .any(|old| old.device == now.device && old.nvlinks_up.is_some());
        if !was_read && count < before {
            before = 0;
        }
        if count <= before {
            return None;
        }
        let evidence = "a link has failed, or has had to be retrained";
        Some(self.rise(Cause::NvlinkErrors, Level::Warning, &now.device, evidence))
    }

    fn rise_in_pcie_errors(&self, now: &PcieErrors) -> Option<Anomaly> {
        // A bridge is not listed until it has had an error, so one that is new had none.
        let before = self
            .known_pcie_errors
            .get(&now.device)
            .cloned()
            .unwrap_or_default();
        let (level, evidence) = if now.fatal > before.fatal || now.nonfatal > before.nonfatal {
            (Level::Warning, "AER has counted uncorrectable errors")
        } else if now.correctable > before.correctable {
            (Level::Info, "AER has counted correctable errors")
        } else {
            return None;
        };
        Some(self.rise(Cause::PcieErrors, level, &now.device, evidence))
    }

    fn rise(&self, cause: Cause, level: Level, address: &str, evidence: &str) -> Anomaly {
        Anomaly {
            cause,
            level,
            probe: Probe::GpuLinks,
            device: self.device_name(address).to_owned(),
            evidence: evidence.to_owned(),
        }
    }

    fn note_ports(&mut self, ports: &[RdmaPort], at: Timestamp) {
        let mut earlier = std::mem::take(&mut self.link_downs);
        for port in ports.iter().filter(|port| port.has_cables()) {
            if self.note_part_id(&port.name().to_string(), port.guid.as_deref()) {
                earlier.remove(&port.name());
            }
            let before = self
                .ports
                .iter()
                .find(|old| old.identity() == port.identity());
            let new_downs = port.flaps.saturating_sub(before.map_or(0, |old| old.flaps));
            let mut times = earlier.remove(&port.name()).unwrap_or_default();
            times.extend(std::iter::repeat_n(
                at,
                new_downs.min(FLAPS as u64) as usize,
            ));
            times.drain(..times.len().saturating_sub(FLAPS));
            self.link_downs.insert(port.name(), times);
        }
        self.port_errors.note(ports, at);
        self.ports = ports.to_vec();
    }

    /// Each anomaly, with when it was first seen.
    pub(super) fn anomalies(&self) -> impl Iterator<Item = (&Anomaly, Timestamp)> {
        let all = self.topology_anomalies.iter().chain(&self.counter_rises);
        all.map(|dated| (&dated.anomaly, dated.first_seen))
    }

    /// The ports that are flapping, with since when. An old flap does not keep a node under suspicion.
    pub(super) fn flapping_ports(&self, now: Timestamp) -> Vec<(&PortName, Timestamp)> {
        let mut flapping = Vec::new();
        for (port, times) in &self.link_downs {
            if times.len() == FLAPS && times[0].distance(now) < RECENT {
                flapping.push((port, times[0]));
            }
        }
        flapping
    }

    /// What people call the device at this address: an adapter's kernel name, a card's GPU, or else the address.
    pub(super) fn device_name<'a>(&'a self, address: &'a str) -> &'a str {
        let Some(topology) = &self.topology else {
            return address;
        };
        let endpoint = topology.endpoints().find(|(_, pci)| {
            pci.address == address || pci.own_bridges.iter().any(|own| own == address)
        });
        if let Some((name, _)) = endpoint {
            return name;
        }
        topology
            .bond_with_member(address)
            .map_or(address, |bond| bond.device())
    }

    pub fn knem(&self) -> Option<Knem> {
        Some(Knem {
            own_requests: self.own_knem_requests,
            ..self.knem.clone()?
        })
    }
}

/// An anomaly that is seen now, and was first seen when its like among `earlier` was.
fn date(anomaly: Anomaly, earlier: &[DatedAnomaly], now: Timestamp) -> DatedAnomaly {
    let same = earlier.iter().find(|old| old.anomaly == anomaly);
    DatedAnomaly {
        first_seen: same.map_or(now, |old| old.first_seen),
        last_seen: now,
        anomaly,
    }
}

fn link_failures(gpu: &GpuLinks) -> Option<u64> {
    LINK_FAILURE_COUNTERS
        .iter()
        .find_map(|kind| gpu.nvlink_errors.get(*kind))
        .copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the last of these passes shows link errors. `None` is one in which the driver is away.
    fn has_link_errors_after(passes: &[Option<u64>]) -> bool {
        let mut telemetry = LatestTelemetry::default();
        for pass in passes {
            let gpu = pass.map(|count| GpuLinks {
                device: "gpu".to_owned(),
                nvlinks_up: Some(18),
                nvlink_errors: [("recovery".to_owned(), count)].into(),
                ..GpuLinks::default()
            });
            telemetry.note_links(gpu.as_slice(), &[], Timestamp(0.0));
            assert_eq!(telemetry.gpu_links[0].nvlinks_up.is_some(), pass.is_some());
        }
        telemetry.anomalies().next().is_some()
    }

    #[test]
    fn link_errors_that_come_while_the_driver_is_away_are_a_rise() {
        assert!(has_link_errors_after(&[Some(5), None, None, Some(6)]));
        assert!(!has_link_errors_after(&[Some(5), None, Some(5)]));
        assert!(
            has_link_errors_after(&[Some(5), None, Some(2)]),
            "after a reload"
        );
        assert!(!has_link_errors_after(&[Some(5), None, Some(0)]));
    }

    #[test]
    fn a_port_does_not_inherit_the_link_downs_of_the_one_that_had_its_name() {
        let at = Timestamp(0.0);
        let port = |guid: &str, flaps| RdmaPort {
            guid: Some(guid.to_owned()),
            flaps,
            ..RdmaPort::example("a", 4, &[])
        };
        for (guid_after_restart, flapping) in [("old", 1), ("new", 0)] {
            let mut before = LatestTelemetry::default();
            before.note_ports(&[port("old", 3)], at);
            let stored = before.open_findings(at, &BaselineSettings::default());
            let mut after = LatestTelemetry::resuming(&stored);
            after.note_ports(&[port(guid_after_restart, 0)], at);
            assert_eq!(after.flapping_ports(at).len(), flapping);
        }
    }

    #[test]
    fn three_downs_within_an_hour_are_flapping_and_only_for_that_hour() {
        let mut telemetry = LatestTelemetry::default();
        let reads = [
            (0, 0, false),
            (1, 1, false),
            (70, 3, false),
            (80, 4, true),
            (129, 4, true),
            (131, 4, false),
        ];
        for (minute, flaps, is_flapping) in reads {
            let at = Timestamp(f64::from(minute) * 60.0);
            telemetry.note_ports(
                &[RdmaPort {
                    flaps,
                    ..RdmaPort::example("a", 4, &[])
                }],
                at,
            );
            assert_eq!(
                telemetry.flapping_ports(at).len(),
                usize::from(is_flapping),
                "minute {minute}"
            );
        }
    }
}
