//! What the passive probes took several runs to find. Without it, a restart would clear each such finding.
//!
//! The diagnosis works on its own copy, and reads this one only when a stored state is opened.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Cause, PortId, PortName, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenFindings {
    pub in_inventory: Vec<GpuSymptom>,
    pub in_links: Vec<GpuSymptom>,
    pub bursts: Vec<GpuBursts>,
    pub ports: Vec<PortTrouble>,
    /// Of each port that has gone down within the hour, when its last few link-downs were noticed.
    pub link_downs: Vec<(PortName, Vec<Timestamp>)>,
    /// Which parts these are about: the UUID for a GPU's address, and the GUID for a port's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub part_ids: BTreeMap<String, String>,
}

/// A symptom that has lasted its wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuSymptom {
    pub gpu: String,
    /// As text, so that a later release's symptom does not make the file unreadable.
    pub symptom: String,
    pub first_seen: Timestamp,
    pub lasted: Duration,
    pub evidence: String,
}

/// Bursts of errors that keep coming on one kind of link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuBursts {
    pub gpu: String,
    pub cause: Cause,
    pub since: Timestamp,
    /// The last few, oldest first.
    pub times: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PortTrouble {
    pub id: PortId,
    pub guid: Option<String>,
    pub excess: Option<Excess>,
    pub member_down_since: Option<Timestamp>,
    pub corrections: Option<HighCorrections>,
}

/// A port's counter that has passed its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excess {
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub evidence: String,
}

/// FEC corrects far more than it used to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HighCorrections {
    pub since: Timestamp,
    /// Corrections a second, before the rise.
    pub usual: f64,
}

impl OpenFindings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds those that were found since these were stored.
    pub fn add(&mut self, newer: Self) {
        self.in_inventory.extend(newer.in_inventory);
        self.in_links.extend(newer.in_links);
        self.bursts.extend(newer.bursts);
        self.ports.extend(newer.ports);
        self.link_downs.extend(newer.link_downs);
        // The older ID stays, so that the next read notices a part that was replaced in between.
        for (name, id) in newer.part_ids {
            self.part_ids.entry(name).or_insert(id);
        }
    }

    /// Whether anything is kept under this address of a GPU or name of a port.
    pub fn mentions(&self, name: &str) -> bool {
        let mut symptoms = self.in_inventory.iter().chain(&self.in_links);
        let mut ports = self.link_downs.iter().map(|(port, _)| port);
        symptoms.any(|symptom| symptom.gpu == name)
            || self.bursts.iter().any(|bursts| bursts.gpu == name)
            || ports.any(|port| port.to_string() == name)
    }
}
