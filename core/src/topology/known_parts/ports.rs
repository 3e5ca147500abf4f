//! The RDMA ports that have been up. A port that never was is not cabled, and no fault.

use serde::{Deserialize, Serialize};

use super::sighting::Sighting;
use super::{BondedCards, DeviceKind, KnownParts, PartChanges};
use crate::model::settings::Rdma;
use crate::model::{
    AdapterKind, PortId, PortName, ProbeError, RdmaPort, Reason, Topology, is_address,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownPort {
    id: PortId,
    /// The name that its adapter last had.
    adapter: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_bond: bool,
}

/// What one read of the ports shows, beside the ports that are known.
pub(crate) struct PortChanges {
    pub parts: PartChanges,
    pub lost: Vec<LostPort>,
}

/// A port that has been up, and is down or gone.
pub(crate) struct LostPort {
    pub name: PortName,
    pub error: ProbeError,
}

impl KnownParts {
    /// Takes in all the ports that the node has now.
    pub fn note_ports(&mut self, ports: &[RdmaPort], filter: &Rdma) -> PortChanges {
        let adapters = Sighting::of_ports(ports, DeviceKind::Adapter, self);
        let bonds = Sighting::of_ports(ports, DeviceKind::Bond, self);
        let parts = self.note_adapters(adapters, bonds, filter);
        self.forget_regrouped_ports(ports);
        for port in ports.iter().filter(|port| port.has_cables()) {
            let id = port.identity();
            match self.ports.iter_mut().find(|known| known.id == id) {
                Some(known) => known.adapter.clone_from(&port.device),
                None if port.is_active() == Some(true) => self.enter_port(port, ports),
                None => {}
            }
        }

        self.ports
            .retain(|known| filter.includes(&known.adapter, known.id.port));

        let lost = self
            .ports
            .iter()
            .filter_map(|known| known.loss(ports, self))
            .collect();
        PortChanges { parts, lost }
    }

    /// Forgets the ports that have become a bond, and the bonds that have become ports again.
    fn forget_regrouped_ports(&mut self, ports: &[RdmaPort]) {
        let cards_with = |kind| {
            let of_kind = ports.iter().filter(|port| port.kind == kind);
            BondedCards::of(of_kind.map(|port| port.identity().place))
        };
        let bonded = cards_with(AdapterKind::Bond);
        let unbonded = cards_with(AdapterKind::Physical);
        self.ports.retain(|known| {
            if !known.is_bond {
                return !bonded.has(&known.id.place);
            }
            bonded.has(&known.id.place) || !unbonded.has(&known.id.place)
        });
    }

    pub(super) fn has_been_up(&self, id: &PortId) -> bool {
        self.ports.iter().any(|known| known.id == *id)
    }

    /// Has the known ports follow their adapters to new addresses.
    pub(super) fn readdress_ports(&mut self, changes: &PartChanges) {
        let new_places = changes.new_places(DeviceKind::is_adapter);
        self.readdress_down_ports(&new_places);
        self.ports
            .retain_mut(|known| known.id.readdress(&new_places));
    }

    pub(super) fn expect_active_ports(&mut self, topology: &Topology) {
        for nic in topology.nics.iter().filter(|nic| nic.has_cables()) {
            for port in nic.ports.iter().filter(|port| port.is_active == Some(true)) {
                self.ports.push(KnownPort {
                    id: nic.port_id(port),
                    adapter: nic.device().to_owned(),
                    is_bond: nic.kind == AdapterKind::Bond,
                });
            }
        }
    }

    fn enter_port(&mut self, new: &RdmaPort, present: &[RdmaPort]) {
        // A software device that is made anew keeps its name, and gets another GUID. A reference
        // knows it by the address of the card under it.
        self.ports.retain(|known| {
            let has_same_name = known.adapter == new.device && known.id.port == new.port;
            let is_software = new.pci.is_none() || !is_address(&known.id.place);
            !has_same_name || !is_software || known.find_in(present).is_some()
        });
        self.ports.push(KnownPort {
            id: new.identity(),
            adapter: new.device.clone(),
            is_bond: new.kind == AdapterKind::Bond,
        });
    }
}

impl KnownPort {
    fn find_in<'a>(&self, present: &'a [RdmaPort]) -> Option<&'a RdmaPort> {
        present.iter().find(|port| port.identity() == self.id)
    }

    /// How it has been lost, if it has.
    fn loss(&self, present: &[RdmaPort], parts: &KnownParts) -> Option<LostPort> {
        let kind = if self.is_bond {
            DeviceKind::Bond
        } else {
            DeviceKind::Adapter
        };
        let missing = parts.missing(kind, &self.id.place);
        let adapter = missing.as_ref().map_or(&self.adapter, |part| &part.name);
        let error = match self.find_in(present) {
            Some(port) if port.is_active() == Some(false) => {
                Reason::PortDown.because(port.describe_state())
            }
            Some(_) => return None,
            None if parts.is_on_the_bus_unlisted(&self.id.place) => return None,
            None => Reason::AdapterMissing
                .because(format_args!("{adapter} was there and is gone"))
                .blaming(adapter),
        };
        Some(LostPort {
            name: PortName::new(adapter, self.id.port),
            error,
        })
    }
}
