//! What the node remembers of each port's way to its peers. It does not grow with the fleet.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BaselineEntry, Selection};
use crate::baseline::BaselineState;
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{
    Cause, Direction, Level, Locality, Measure, Network, PortId, PortName, Probe, RdmaPort,
    SwitchPort, Timestamp, Verdict,
};

const MAX_PORTS: usize = 64;
/// Twice as many as a port has steady peers.
const MAX_PARTNERS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FabricMemory(Vec<PortMemory>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortMemory {
    pub id: PortId,
    /// As of its last turn.
    pub name: PortName,
    pub model: String,
    /// It stays while the port is down, which is when it is wanted.
    pub switch: Option<SwitchPort>,
    /// The latest last.
    partners: Vec<Partner>,
    pub baselines: Vec<PortBaseline>,
    /// What is held against it for loss, and for slowness.
    pub loss: Option<Charge>,
    pub slowness: Option<Charge>,
    /// Set while it is down, once peers have said how theirs are.
    pub outage: Option<Outage>,
}

/// A peer's port with which this one has worked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Partner {
    pub peer: String,
    pub port: String,
    /// Where the two were then. Once either has moved, they need not reach each other.
    pub networks: [Network; 2],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortBaseline {
    pub direction: Direction,
    pub locality: Locality,
    pub size_bytes: u64,
    pub series: BaselineState,
}

/// An open finding about a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charge {
    pub cause: Cause,
    pub level: Level,
    pub since: Timestamp,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outage {
    /// The peers' ports on its switch are down too.
    Shared,
    #[serde(other)]
    Own,
}

impl FabricMemory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ports(&self) -> &[PortMemory] {
        &self.0
    }

    pub fn ports_mut(&mut self) -> &mut [PortMemory] {
        &mut self.0
    }

    pub fn get(&self, id: &PortId) -> Option<&PortMemory> {
        self.0.iter().find(|memory| memory.id == *id)
    }

    /// A new adapter of the same model inherits its slot's.
    pub fn of(&mut self, port: &RdmaPort) -> &mut PortMemory {
        let id = port.identity();
        self.0
            .retain(|memory| memory.id != id || memory.model == port.model);
        let place = self
            .0
            .iter()
            .position(|memory| memory.id == id)
            .unwrap_or_else(|| {
                self.0.drain(..self.0.len().saturating_sub(MAX_PORTS - 1));
                self.0.push(PortMemory {
                    id,
                    name: port.name(),
                    model: port.model.clone(),
                    switch: None,
                    partners: Vec::new(),
                    baselines: Vec::new(),
                    loss: None,
                    slowness: None,
                    outage: None,
                });
                self.0.len() - 1
            });
        self.0[place].name = port.name();
        &mut self.0[place]
    }

    /// Has the ports follow their adapters to new addresses.
    pub fn readdress(&mut self, new_places: &BTreeMap<String, String>) {
        self.0.retain_mut(|port| port.id.readdress(new_places));
    }

    pub fn entries(&self, selection: &Selection, rules: &BaselineSettings) -> Vec<BaselineEntry> {
        let mut entries = Vec::new();
        for port in self.0.iter().filter(|port| port.is_selected(selection)) {
            for PortBaseline {
                size_bytes, series, ..
            } in &port.baselines
            {
                let baseline = series.baseline.as_ref();
                entries.push(BaselineEntry {
                    probe: Probe::RdmaFabric,
                    target: port.name.to_string(),
                    measure: Measure::WriteBandwidth,
                    size_bytes: Some(*size_bytes),
                    baseline: baseline.map(|baseline| baseline.value),
                    margin: Some(margin(rules)),
                    since: baseline.map(|baseline| baseline.since),
                    pinned: false,
                    verdict: if port.slowness.is_some() {
                        Verdict::Degraded
                    } else {
                        series.verdict()
                    },
                });
            }
        }
        entries
    }

    /// Forgets the selected ports' baselines, findings and paths. Returns whether there were any.
    pub fn forget(&mut self, selection: &Selection) -> bool {
        let before = self.0.len();
        self.0.retain(|port| !port.is_selected(selection));
        self.0.len() < before
    }
}

/// Other jobs' traffic shares the way between two idle nodes, so the margin is wider than a loopback's.
pub(crate) fn margin(rules: &BaselineSettings) -> f64 {
    rules.bandwidth_margin.unwrap_or(0.15)
}

impl PortMemory {
    fn is_selected(&self, selection: &Selection) -> bool {
        selection.has(Probe::RdmaFabric, &self.name, Measure::WriteBandwidth)
    }

    pub fn has_partners(&self) -> bool {
        !self.partners.is_empty()
    }

    /// The port of this peer with which it has worked.
    pub fn partner(&self, peer: &str) -> Option<&str> {
        let partner = self.partners.iter().find(|known| known.peer == peer)?;
        Some(&partner.port)
    }

    pub fn has_worked_with(&self, partner: &Partner) -> bool {
        self.partners.contains(partner)
    }

    pub fn note_partner(&mut self, partner: Partner) {
        self.partners.retain(|known| known.peer != partner.peer);
        self.partners
            .drain(..self.partners.len().saturating_sub(MAX_PARTNERS - 1));
        self.partners.push(partner);
    }

    pub fn baseline(&self, direction: Direction, locality: Locality) -> Option<f64> {
        let mut baselines = self.baselines.iter();
        let found = baselines.find(|it| it.direction == direction && it.locality == locality)?;
        Some(found.series.baseline.as_ref()?.value)
    }

    pub fn series_mut(
        &mut self,
        direction: Direction,
        locality: Locality,
        size_bytes: u64,
    ) -> &mut BaselineState {
        let place = self
            .baselines
            .iter()
            .position(|it| it.direction == direction && it.locality == locality);
        let place = place.unwrap_or_else(|| {
            self.baselines.push(PortBaseline {
                direction,
                locality,
                size_bytes,
                series: BaselineState::default(),
            });
            self.baselines.len() - 1
        });
        &mut self.baselines[place].series
    }

    /// For a port that is no longer probed, against which nothing could ever be cleared.
    pub fn drop_charges(&mut self) {
        self.loss = None;
        self.slowness = None;
        self.outage = None;
        self.partners.clear();
    }
}
