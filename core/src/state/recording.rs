//! How a report or a survey changes the state. The report itself is only read.

use super::NodeState;
use super::moves::is_of_all_gpus;
use super::record::TargetRecord;
use super::records::TargetRecords;
use crate::model::settings::{Rdma, Settings};
use crate::model::{
    DriftKind, Outcome, Probe, ProbeReport, RdmaPort, Reason, Survey, Target, TargetReport,
    Telemetry, Timestamp, Topology,
};
use crate::probes::spec::DataPath;
use crate::topology::{Aspect, Drift, LostPort};

/// A run as it counts, once the parts that it should have found are taken into account.
pub(crate) struct RecordedRun {
    pub probe: Probe,
    /// The worst outcome of its targets; `None` if none was due.
    pub outcome: Option<Outcome>,
    /// The targets that exist and have no new result.
    pub not_due: Vec<Target>,
}

impl NodeState {
    pub fn record(
        &mut self,
        report: &ProbeReport,
        at: Timestamp,
        settings: &Settings,
    ) -> RecordedRun {
        // The targets go by the addresses that the survey found, so the records must too.
        if let Some(survey) = &report.survey {
            self.note_survey(survey, at);
        }
        let lost_ports = match &report.telemetry {
            Some(telemetry) => self.note_telemetry(telemetry, at, settings),
            None => Vec::new(),
        };
        let results = self.results_with_losses(report, lost_ports);
        let mut not_due = report.not_due.clone();
        not_due.retain(|target| results.iter().all(|result| result.typed_target != *target));
        self.hand_over_paths(report.probe, &results, &not_due);

        let spec = report.probe.spec();
        let siblings = self.siblings(report.probe, &results);
        let records = self.records.of_mut(report.probe);
        for (target, record) in records.iter_mut() {
            record.planned = not_due.contains(target);
            record.present = record.planned || (record.present && report.survey_failed);
        }
        for result in &results {
            let record = records.entry(result.typed_target.clone()).or_default();
            record.planned = true;
            record.present = true;
            record.record(spec, result, &siblings, at, &settings.baseline);
        }
        settle_unplanned(records, report, at, settings);
        self.accept_proven_replacements(settings);

        let outcome = results.iter().map(|result| result.reason.outcome()).max();
        RecordedRun {
            probe: report.probe,
            outcome,
            not_due,
        }
    }

    pub fn note_survey(&mut self, survey: &Survey, at: Timestamp) {
        let changes = self.known_parts.note_survey(survey, at);
        self.accepted.relabel(&changes);
        self.follow_parts(&changes);
        if let Some(socket) = survey.sockets.first() {
            self.follow_cpu_model(socket);
        }
        if let Some(node) = survey.node_info() {
            self.node = Some(node);
        }
    }

    pub fn note_inventory(&mut self, topology: &Topology, filter: &Rdma, at: Timestamp) {
        if topology.lists_the_bus {
            self.known_parts
                .note_unlisted_functions(&topology.unlisted_functions, at);
        }
        let changes = self
            .accepted
            .observe(topology, &mut self.known_parts, filter, at);
        self.known_parts.note_down_ports(topology, at);
        self.follow_parts(&changes);
    }

    /// Keeps what is to be remembered of the telemetry. Returns the ports that it shows to be lost.
    fn note_telemetry(
        &mut self,
        telemetry: &Telemetry,
        at: Timestamp,
        settings: &Settings,
    ) -> Vec<LostPort> {
        match telemetry {
            Telemetry::PortStates(ports, unlisted) | Telemetry::PortCounters(ports, unlisted) => {
                self.known_parts.note_unlisted_functions(unlisted, at);
                return self.note_ports(ports, settings);
            }
            Telemetry::Knem(module) => self.known_parts.note_knem(module.is_some(), at),
            Telemetry::Inventory(inventory) => {
                self.note_inventory(&inventory.topology, &settings.rdma, at);
                self.clear_unwanted_ports(settings);
            }
            Telemetry::KernelLog(logged) => self.kernel_events.add(logged, at),
            Telemetry::Links { .. } => {}
        }
        Vec::new()
    }

    fn note_ports(&mut self, ports: &[RdmaPort], settings: &Settings) -> Vec<LostPort> {
        let changes = self.known_parts.note_ports(ports, &settings.rdma);
        self.accepted.relabel(&changes.parts);
        self.follow_parts(&changes.parts);
        self.clear_unwanted_ports(settings);
        let active = ports.iter().filter(|port| port.is_active() == Some(true));
        let active: Vec<_> = active.map(|port| Target::Port(port.name())).collect();
        for (_, records) in self.records.by_probe_mut() {
            // A repair counts at once, also while a job keeps the port from being measured.
            for port in &active {
                if let Some(record) = records.get_mut(port) {
                    record.clear_failure_of(&[Reason::PortDown, Reason::AdapterMissing]);
                }
            }
        }
        changes.lost
    }

    /// The report's results, with a failure wherever something that the node has had is quietly absent.
    fn results_with_losses(
        &self,
        report: &ProbeReport,
        lost_ports: Vec<LostPort>,
    ) -> Vec<TargetReport> {
        let mut results = report.targets.clone();
        for LostPort { name, error } in lost_ports {
            let target = Target::Port(name);
            results.retain(|result| result.typed_target != target);
            results.push(TargetReport::unmeasured(&target, error));
        }
        // GPUDirect is no part. That it has worked shows in its target's having a baseline or a sample.
        let records = self.records.of(report.probe);
        for result in results
            .iter_mut()
            .filter(|result| result.reason == Reason::NoGpudirect)
        {
            let record = records.and_then(|records| records.get(&result.typed_target));
            if record.is_some_and(|record| !record.tracks.is_empty()) {
                result.reason = Reason::GpudirectLost;
            }
        }
        // Routing, partitions and firewalls can keep a good adapter from ever reaching itself.
        if report.probe.spec().path == DataPath::Adapter {
            for result in results
                .iter_mut()
                .filter(|result| result.reason == Reason::VendorError)
            {
                let record = records.and_then(|records| records.get(&result.typed_target));
                if result.typed_target != Target::All
                    && !record.is_some_and(TargetRecord::has_worked)
                {
                    result.reason = Reason::NeverConnected;
                }
            }
        }
        results
    }

    /// A replaced part is no drift once every transfer through it has measured healthy.
    fn accept_proven_replacements(&mut self, settings: &Settings) {
        let mut proven = self.accepted.drift();
        proven.retain(|drift| {
            drift.aspect.kind() == DriftKind::Replaced && self.is_proven(drift, settings)
        });
        self.accepted.accept(|drift| proven.contains(drift));
    }

    fn is_proven(&self, replacement: &Drift, settings: &Settings) -> bool {
        let is_gpu = matches!(replacement.aspect, Aspect::Uuid | Aspect::Serial);
        let mut witnesses = Vec::new();
        for probe in settings.enabled_probes() {
            for (target, record) in self.planned(probe) {
                let goes_through = target.has_device(&replacement.difference.device)
                    || (is_gpu && is_of_all_gpus(probe, target));
                if goes_through && record.has_samples() && !record.follow_up {
                    witnesses.push(record);
                }
            }
        }
        let vouches = |record: &&TargetRecord| {
            record.is_proven_healthy() && record.measured_at > Some(replacement.since)
        };
        !witnesses.is_empty() && witnesses.iter().all(vouches)
    }
}

fn has_new_samples(results: &[TargetReport], target: &Target) -> bool {
    results
        .iter()
        .any(|result| result.typed_target == *target && !result.samples.is_empty())
}

/// Decides what stays of the targets that the probe no longer plans, and so never measures.
fn settle_unplanned(
    records: &mut TargetRecords,
    report: &ProbeReport,
    at: Timestamp,
    settings: &Settings,
) {
    // The whole vouches for its parts: a set of GPUs that is not planned has only `all` to clear it.
    let all_ran_clean = has_new_samples(&report.targets, &Target::All);
    let all_is_healthy = records
        .get(&Target::All)
        .is_some_and(|all| all.planned && all.is_proven_healthy());
    for record in records.values_mut().filter(|record| !record.planned) {
        if all_ran_clean {
            record.count_clean_run(at, &settings.baseline);
        }
        if all_is_healthy {
            record.clear_verdict();
        }
        // A failure of something that is no longer tried could never clear.
        if !report.survey_failed {
            record.failure = None;
        }
    }
    records.retain(|_, record| record.is_worth_keeping());
}
