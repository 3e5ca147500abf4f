//! What one run of a probe found, before anything is judged.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Knem, Measure, Obstacle, Outcome, Probe, RdmaPort, Reason, codes};

/// The target that stands for every GPU of the node, or for a probe as a whole.
pub(crate) const ALL: &str = "all";

/// The result of running one probe once.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProbeReport {
    /// The probe that ran.
    pub probe: Probe,
    /// One entry for each target that was due.
    pub targets: Vec<TargetReport>,
    /// How long its workers lived, which bounds how long they held a device.
    pub device_time: Duration,
    /// Targets that exist but were not due.
    pub(crate) resting: Vec<String>,
    /// The node could not be looked at, so nothing is known of the targets that are not listed.
    pub(crate) blind: bool,
    pub(crate) seen: Option<Seen>,
}

/// What a probe saw of the node, beside its measurements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Seen {
    RdmaPorts(Vec<RdmaPort>),
    Knem(Option<Knem>),
}

impl ProbeReport {
    pub(crate) fn new(probe: Probe, targets: Vec<TargetReport>) -> Self {
        Self { probe, targets, device_time: Duration::ZERO, resting: Vec::new(), blind: false, seen: None }
    }

    /// The RDMA ports, if the probe looked at them. Only `rdma_ports` reads their counters.
    pub fn rdma_ports(&self) -> &[RdmaPort] {
        match &self.seen {
            Some(Seen::RdmaPorts(ports)) => ports,
            _ => &[],
        }
    }

    /// The knem module, if the probe looked for it and it is loaded.
    pub fn knem(&self) -> Option<&Knem> {
        match &self.seen {
            Some(Seen::Knem(knem)) => knem.as_ref(),
            _ => None,
        }
    }

    /// The worst outcome of its targets.
    pub fn outcome(&self) -> Outcome {
        Reason::worst(self.targets.iter().map(|target| target.reason)).outcome()
    }
}

/// What a run found on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetReport {
    /// A device, `device:port`, `A->B` or `all`.
    pub target: String,
    /// Why it ended as it did.
    pub reason: Reason,
    /// The same for people; may be empty.
    pub detail: String,
    /// Verified measurements; empty unless the reason is [`Reason::Measured`].
    pub samples: Vec<Sample>,
    /// The circumstances of the measurements.
    pub conditions: Conditions,
    /// Counted so that they can be told from the jobs'.
    pub(crate) knem_requests: u64,
}

impl TargetReport {
    pub(crate) fn measured(target: &str, samples: Vec<Sample>, conditions: Conditions) -> Self {
        Self {
            target: target.to_owned(),
            reason: Reason::Measured,
            detail: String::new(),
            samples,
            conditions,
            knem_requests: 0,
        }
    }

    pub(crate) fn unmeasured(target: &str, obstacle: Obstacle) -> Self {
        Self {
            target: target.to_owned(),
            reason: obstacle.reason,
            detail: obstacle.detail,
            samples: Vec::new(),
            conditions: Conditions::default(),
            knem_requests: 0,
        }
    }
}

/// One verified measurement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// What was measured.
    pub measure: Measure,
    /// The value, in the measure's base unit.
    pub value: f64,
    pub(crate) setup: Setup,
}

impl Sample {
    /// The size of one message.
    pub fn size_bytes(&self) -> u64 {
        self.setup.size_bytes
    }
}

/// What must be equal, beside target and measure, for two samples to be comparable.
///
/// Software versions, NCCL settings and the transport are left out on purpose: a change in those
/// that costs bandwidth must alert. So are serial numbers: a like-for-like part inherits its slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub size_bytes: u64,
    /// `place=model` for each participant, once for each rank that it carries.
    pub hardware: Vec<String>,
}

impl Setup {
    pub fn new(size_bytes: usize, hardware: impl IntoIterator<Item = String>) -> Self {
        Self { size_bytes: size_bytes as u64, hardware: hardware.into_iter().collect() }
    }

    /// Memory on another NUMA node than the device's makes it another measurement.
    pub fn with_remote_memory(mut self, is_remote: bool) -> Self {
        self.hardware.extend(is_remote.then(|| "host=remote NUMA node".to_owned()));
        self
    }
}

/// Circumstances that may explain a measurement, and never excuse it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Conditions {
    /// The transports that NCCL's log says it connected.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub transports: Vec<Transport>,
    /// The version of the collective library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library_version: Option<String>,
}

codes! {
    /// A way for NCCL to move data between ranks.
    #[non_exhaustive]
    pub enum Transport {
        /// Reduction inside the NVSwitches.
        Nvls,
        /// Direct GPU to GPU; NCCL's log does not tell NVLink from PCIe.
        P2p,
        /// Through host memory.
        Shm,
        /// InfiniBand or RoCE.
        Ib,
        /// TCP.
        Socket,
        /// Some other network plugin.
        Net,
    }
}

#[cfg(test)]
impl TargetReport {
    /// One sample of the probe's main measure.
    pub(crate) fn example(probe: Probe, target: &str, value: f64) -> Self {
        let setup = Setup { size_bytes: 1024, hardware: Vec::new() };
        let sample = Sample { measure: probe.measures()[0], value, setup };
        Self::measured(target, vec![sample], Conditions::default())
    }
}
