//! From the scheduler's state to a snapshot: the findings, each probe's status and the verdict.

use std::time::Duration;

use super::{Now, ProbeScheduler};
use crate::diagnosis::Evidence;
use crate::model::{Outcome, Probe, ProbeStatus, Reason, Snapshot, Status, Suspect, Target};
use crate::probes::spec::RunsIn;
use crate::state::TargetRecord;

/// A result stays fresh for this many periods.
const FRESH_PERIODS: u32 = 3;

impl ProbeScheduler {
    pub fn snapshot(&self, now: Now) -> Snapshot {
        let probes: Vec<_> = Probe::ALL
            .iter()
            .copied()
            .filter(|probe| self.is_in_use(*probe))
            .collect();
        let mut snapshot = self.snapshot_of(
            &probes,
            now,
            |probe, _, record| self.is_recent(probe, record, now),
            |_| true,
        );
        self.add_job_findings(&mut snapshot);
        snapshot
    }

    /// A snapshot of only these probes, and of the findings whose suspect `is_of_concern`.
    /// `is_fresh` says whether a target's result is good enough to judge the node by.
    pub(super) fn snapshot_of(
        &self,
        probes: &[Probe],
        now: Now,
        is_fresh: impl Fn(Probe, &Target, &TargetRecord) -> bool,
        is_of_concern: impl Fn(&Suspect) -> bool,
    ) -> Snapshot {
        let is_shown = |probe| probes.contains(&probe) && self.is_in_use(probe);
        let findings = self
            .evidence(now)
            .findings(|diagnosis| is_shown(diagnosis.probe) && is_of_concern(&diagnosis.suspect));
        let statuses: Vec<_> = probes
            .iter()
            .map(|probe| self.probe_status(*probe, &is_fresh))
            .collect();
        let mut snapshot = Snapshot {
            status: Status::of(&statuses, &findings, &self.storage),
            host: self.settings.host.clone(),
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            generated_at: Some(now.wall),
            findings,
            probes: statuses,
            node: self.state.node.clone(),
            storage: self.storage.clone(),
            pauses: self.pauses.clone(),
            stale_driver: self.stale_driver.confirmed(),
            topology: None,
            drift: Vec::new(),
            changes: Vec::new(),
            gpu_links: Vec::new(),
            pcie_errors: Vec::new(),
            kernel_events: Vec::new(),
            rdma_ports: Vec::new(),
            knem: None,
            fabric: Vec::new(),
            jobs: Vec::new(),
        };
        if is_shown(Probe::RdmaFabric) {
            snapshot.fabric = self.fabric_ports(now);
        }
        self.add_telemetry(&mut snapshot, is_shown);
        self.add_jobs(&mut snapshot, now);
        snapshot
    }

    pub(super) fn evidence(&self, now: Now) -> Evidence<'_> {
        Evidence {
            state: &self.state,
            telemetry: &self.telemetry,
            rules: &self.settings.baseline,
            turn_period: self
                .is_enabled(Probe::RdmaFabric)
                .then_some(self.settings.probes.rdma_fabric.period),
            now: now.wall,
        }
    }

    /// Fills in the fields that each belong to one passive probe.
    fn add_telemetry(&self, snapshot: &mut Snapshot, is_shown: impl Fn(Probe) -> bool) {
        if is_shown(Probe::Topology) {
            let drift = self.state.accepted.drift().into_iter();
            snapshot.topology.clone_from(&self.telemetry.topology);
            snapshot.drift = drift.map(|drift| drift.difference).collect();
            snapshot.changes.clone_from(&self.state.accepted.changes);
        }
        if is_shown(Probe::GpuLinks) {
            snapshot.gpu_links.clone_from(&self.telemetry.gpu_links);
            snapshot.pcie_errors.clone_from(&self.telemetry.pcie_errors);
        }
        if is_shown(Probe::KernelLog) {
            snapshot
                .kernel_events
                .clone_from(&self.state.kernel_events.counted);
        }
        if is_shown(Probe::RdmaPorts) {
            snapshot.rdma_ports.clone_from(&self.telemetry.ports);
        }
        if is_shown(Probe::Knem) {
            snapshot.knem = self.telemetry.knem();
        }
    }

    /// A probe is in use if it is enabled, and a fed source if it has been fed.
    fn is_in_use(&self, probe: Probe) -> bool {
        if probe.spec().is_fed() {
            self.state.targets(probe).next().is_some()
        } else {
            self.is_enabled(probe)
        }
    }

    /// The periodic monitor's rule for a fresh result.
    fn is_recent(&self, probe: Probe, record: &TargetRecord, now: Now) -> bool {
        // Nothing is due of a fed source. What is too old expires.
        if probe.spec().is_fed() {
            return true;
        }
        if record.has_own_trouble() {
            return false;
        }
        // Slow or absent peers are not this node's trouble.
        if probe.spec().runs_in() == Some(RunsIn::Turns) {
            return true;
        }
        // A passive probe that finds a port down has news, not a lack of it.
        let has_read_the_node = probe.is_passive()
            && !matches!(
                record.reason,
                Reason::Timeout | Reason::DriverMissing | Reason::Paused
            );
        let last_run = self
            .run_counts
            .get(&probe)
            .and_then(|counts| counts.last_run);
        let age = match (last_run, record.measured_at) {
            (Some(last_run), _) if has_read_the_node => now.uptime.saturating_sub(last_run),
            (_, Some(measured_at)) => measured_at.distance(now.wall),
            _ => return false,
        };
        age <= self.fresh_for(probe)
    }

    /// How long a result of the probe stays fresh.
    pub fn fresh_for(&self, probe: Probe) -> Duration {
        let timing = self.settings.timing(probe);
        timing.period * FRESH_PERIODS + timing.timeout
    }

    fn probe_status(
        &self,
        probe: Probe,
        is_fresh: impl Fn(Probe, &Target, &TargetRecord) -> bool,
    ) -> ProbeStatus {
        let is_in_use = self.is_in_use(probe);
        let records = if is_in_use {
            self.state.targets_as_listed(probe)
        } else {
            Vec::new()
        };
        let mut readings = Vec::new();
        for (target, record) in &records {
            let rules = record.rules(&self.settings.baseline);
            for track in record.current_tracks(probe) {
                let Some(mut reading) = track.reading(target, &rules) else {
                    continue;
                };
                reading.suspected_changes =
                    track.suspected_changes(probe.spec().path.library(), &rules);
                readings.push(reading);
            }
        }

        // A target that is no longer planned is listed while something is held against it.
        let mut listed = records;
        listed.retain(|(_, record)| {
            record.planned || record.wrong_data.is_some() || record.confirmed_failure().is_some()
        });
        let never_run = TargetRecord {
            reason: if is_in_use {
                Reason::NotYetRun
            } else {
                Reason::Disabled
            },
            ..TargetRecord::default()
        };
        if listed.is_empty() {
            listed.push((&Target::All, &never_run));
        }

        let reason = Reason::worst(listed.iter().map(|(_, record)| record.reason));
        let mut supported = listed
            .iter()
            .filter(|(_, record)| record.reason.outcome() != Outcome::Unsupported);
        let counts = self.run_counts.get(&probe).cloned().unwrap_or_default();
        ProbeStatus {
            probe,
            outcome: reason.outcome(),
            reason,
            fresh: supported.all(|(target, record)| is_fresh(probe, target, record)),
            targets: listed
                .iter()
                .map(|(target, record)| record.status(target))
                .collect(),
            readings,
            runs: counts.by_outcome,
            device_seconds: counts.device_time.as_secs_f64(),
            later_codes: Default::default(),
        }
    }
}
