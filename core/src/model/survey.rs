//! What the node has and who is using it, as seen just before a probe.

use serde::{Deserialize, Serialize};

use super::{NodeInfo, Obstacle, Reason, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// In order of PCI address; never empty.
    pub gpus: Result<Vec<Gpu>, Obstacle>,
    /// The addresses that sysfs lists, which in a container can be more than the driver shows.
    pub gpus_on_bus: Vec<String>,
    pub driver_version: Option<String>,
    pub sockets: Vec<CpuSocket>,
}

impl Survey {
    /// `None` while the GPUs cannot be seen, so that the last known class stays exported.
    pub fn node_info(&self) -> Option<NodeInfo> {
        let (hardware_class, vendor) = match &self.gpus {
            Ok(gpus) if gpus.iter().all(|gpu| !gpu.model.is_empty()) => {
                let mut models: Vec<_> = gpus.iter().map(|gpu| &gpu.model).collect();
                models.sort();
                let groups = models.chunk_by(|a, b| a == b);
                let groups: Vec<_> = groups.map(|same| format!("{}x {}", same.len(), same[0])).collect();
                (text::slug(&groups.join(" ")), "nvidia")
            }
            Err(obstacle) if obstacle.reason == Reason::NoGpu => ("no_gpu".to_owned(), "none"),
            _ => return None,
        };
        Some(NodeInfo {
            hardware_class,
            vendor: vendor.to_owned(),
            driver_version: text::slug(self.driver_version.as_deref().unwrap_or_default()),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    /// As sysfs spells it: `0000:18:00.0`.
    pub address: String,
    /// Empty, like the model, for a GPU that does not answer.
    pub uuid: String,
    pub model: String,
    pub usage: Result<GpuUsage, Obstacle>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuUsage {
    /// Compute, graphics and MPS clients.
    pub processes: usize,
    /// Beyond what the driver reserves for itself.
    pub used_bytes: u64,
    /// `None` on GPUs that do not report it.
    pub utilisation_percent: Option<u32>,
    pub mig: bool,
    pub exclusive: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CpuSocket {
    pub id: u32,
    pub model: String,
    /// The CPUs of this socket that the process may run on; never empty.
    pub cpus: Vec<usize>,
}

/// One target of a probe, with the hardware behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub target: String,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Part {
    Gpus(Vec<Gpu>),
    Sockets { from: CpuSocket, to: CpuSocket },
}

impl Subject {
    /// The GPUs that measuring this target opens.
    pub fn gpus(&self) -> &[Gpu] {
        match &self.part {
            Part::Gpus(gpus) => gpus,
            Part::Sockets { .. } => &[],
        }
    }
}

#[cfg(test)]
impl Survey {
    /// A node with this many idle GPUs.
    pub fn idle(count: usize) -> Self {
        let gpu = |index| Gpu {
            address: format!("0000:{index:02x}:00.0"),
            uuid: format!("GPU-{index}"),
            model: "NVIDIA H100".to_owned(),
            usage: Ok(GpuUsage::default()),
        };
        let gpus: Vec<_> = (0..count).map(gpu).collect();
        Self {
            gpus_on_bus: gpus.iter().map(|gpu| gpu.address.clone()).collect(),
            gpus: Ok(gpus),
            driver_version: Some("580.1".to_owned()),
            sockets: Vec::new(),
        }
    }
}
