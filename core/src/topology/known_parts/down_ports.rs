//! The ports that the last inventory found down, and which of them are meant to be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::KnownParts;
use crate::model::{PortId, Timestamp, Topology};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct DownPort {
    id: PortId,
    since: Timestamp,
    is_accepted: bool,
}

impl KnownParts {
    pub fn note_down_ports(&mut self, topology: &Topology, at: Timestamp) {
        for nic in &topology.nics {
            for port in &nic.ports {
                let id = nic.port_id(port);
                let is_known = self.down_ports.iter().any(|down| down.id == id);
                match port.is_active {
                    Some(true) => self.down_ports.retain(|down| down.id != id),
                    Some(false) if !is_known && nic.has_cables() => {
                        self.down_ports.push(DownPort {
                            id,
                            since: at,
                            is_accepted: false,
                        })
                    }
                    _ => {}
                }
            }
        }
    }

    /// Since when the port has been down, if it has never been up and nobody has accepted that.
    pub fn never_up_since(&self, id: &PortId) -> Option<Timestamp> {
        let down = self.down_ports.iter().find(|down| down.id == *id)?;
        if down.is_accepted || self.has_been_up(id) {
            return None;
        }
        Some(down.since)
    }

    pub(super) fn accept_down_ports(&mut self) {
        for down in &mut self.down_ports {
            down.is_accepted = true;
        }
    }

    pub(super) fn readdress_down_ports(&mut self, new_places: &BTreeMap<String, String>) {
        self.down_ports
            .retain_mut(|down| down.id.readdress(new_places));
    }
}
