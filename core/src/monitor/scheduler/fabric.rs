//! What the scheduler does with the turns that the node has with its peers.

use std::time::Duration;

use super::{Now, ProbeScheduler};
use crate::fabric::view::{Briefing, Context, fresh_for};
use crate::model::{AdapterKind, Cause, FabricPort, Level, PortName, Probe, Target, TurnReport};

impl ProbeScheduler {
    pub(super) fn take_turn(&mut self, turn: &TurnReport, now: Now) {
        // Until the first inventory, a port with a new address would be taken for another.
        if self.is_enabled(Probe::Topology) && self.telemetry.topology.is_none() {
            return;
        }
        let findings = self.evidence(now).findings(|_| true);
        let is_reported_down = |name: &PortName| {
            let device = name.to_string();
            let mut of_other_probes = findings.iter().filter(|it| it.probe != Probe::RdmaFabric);
            of_other_probes.any(|it| {
                matches!(it.cause, Cause::PortDown | Cause::SwitchTrouble) && it.device == device
            })
        };
        let mut memory = std::mem::take(&mut self.state.fabric);
        let topology = self.telemetry.topology.as_deref();
        let switch_of = |name: &PortName| {
            let adapter = topology?
                .nics
                .iter()
                .find(|adapter| adapter.name.as_ref() == Some(&name.adapter))?;
            adapter
                .ports
                .iter()
                .find(|port| port.port == name.port)?
                .switch
                .clone()
        };
        let has_slow_loopback = |name: &PortName| {
            let mut loopbacks = self.state.planned(Probe::RdmaLoopback);
            loopbacks
                .any(|(target, record)| *target == Target::Port(name.clone()) && record.is_slow())
        };
        let context = Context {
            settings: &self.settings,
            uptime: now.uptime,
            wall: now.wall,
            switch_of: &switch_of,
            has_slow_loopback: &has_slow_loopback,
            is_reported_down: &is_reported_down,
            has_fault: findings.iter().any(|it| it.level == Level::Fault),
        };
        self.fabric.take(turn, &mut memory, &context);
        self.state.fabric = memory;
        if let Some(delay) = self.delay_of_fabric_in_doubt() {
            self.timetable
                .bring_forward(Probe::RdmaFabric, &Target::All, now.uptime + delay);
        }
    }

    /// How soon the next turns must come, if a verdict hangs on them.
    pub(super) fn delay_of_fabric_in_doubt(&self) -> Option<Duration> {
        let is_in_doubt = self.fabric.is_in_doubt(self.gaps.was_node_busy);
        is_in_doubt.then_some(self.settings.baseline.confirm_interval)
    }

    /// `None` if the probe is off.
    pub fn fabric_briefing(&self, now: Now) -> Option<Briefing> {
        self.is_enabled(Probe::RdmaFabric).then(|| Briefing {
            view: self.fabric.clone(),
            memory: self.state.fabric.clone(),
            writes_due_before: now
                .uptime
                .checked_sub(self.settings.probes.rdma_fabric.bandwidth_period),
            is_busy: self.gaps.was_node_busy,
        })
    }

    pub(super) fn fabric_ports(&self, now: Now) -> Vec<FabricPort> {
        let fresh_from = now.uptime.saturating_sub(fresh_for(&self.settings));
        let ports = self.fabric.ports(&self.state.fabric, fresh_from);
        if ports.is_empty() {
            self.ports_without_peers()
        } else {
            ports
        }
    }

    /// The inventory's ports, so that a node which has never had a turn shows that it has no peers.
    fn ports_without_peers(&self) -> Vec<FabricPort> {
        let mut ports = Vec::new();
        let adapters = self.telemetry.topology.iter().flat_map(|it| &it.nics);
        for adapter in adapters.filter(|adapter| adapter.kind != AdapterKind::VirtualFunction) {
            ports.extend(adapter.ports.iter().map(|port| FabricPort {
                target: PortName::new(adapter.device(), port.port).to_string(),
                switch: port.switch.as_ref().map(|end| end.switch.clone()),
                switch_port: port.switch.as_ref().map(|end| end.port.clone()),
                ..FabricPort::default()
            }));
        }
        ports
    }
}
