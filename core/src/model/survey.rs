//! What the node has and who is using it, as seen just before a probe.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Participant, PciPlace, ProbeError, RdmaPort, Reason, Vendor, is_spelling_of, text};

const NO_VENDOR: &str = "none";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// In order of PCI address; never empty.
    pub gpus: Result<Vec<Gpu>, ProbeError>,
    /// The addresses that sysfs lists, which in a container can be more than the driver shows.
    pub gpus_on_bus: Vec<String>,
    /// The addresses of GPUs that are passed to virtual machines, which must watch them themselves.
    pub gpus_passed_on: Vec<String>,
    pub driver_version: Option<String>,
    /// The version of the kernel module, which is there also when its libraries do not work.
    pub module_version: Option<String>,
    /// The module is loaded, and this process's libraries or device files do not fit it.
    pub is_cut_off: bool,
    pub has_nvshmem: bool,
    pub sockets: Vec<CpuSocket>,
    pub ports: Vec<RdmaPort>,
    pub unlisted_functions: Vec<super::UnlistedFunction>,
    /// What holds the node as a whole.
    pub claim: Option<ProbeError>,
}

impl Survey {
    /// The node's class. `None` while the GPUs cannot be seen, so that the last known class stays
    /// exported.
    pub fn node_info(&self) -> Option<NodeInfo> {
        let driver_version = text::slug(self.driver_version.as_deref().unwrap_or_default());
        let gpus = match &self.gpus {
            Ok(gpus) => gpus,
            Err(error) if error.reason == Reason::NoGpu => {
                return Some(NodeInfo {
                    hardware_class: "no_gpu".to_owned(),
                    vendor: NO_VENDOR.to_owned(),
                    driver_version,
                });
            }
            Err(_) => return None,
        };
        if gpus.iter().any(|gpu| gpu.model.is_empty()) {
            return None;
        }
        let vendor = gpus.first().map_or(NO_VENDOR, |gpu| gpu.vendor.code());
        Some(NodeInfo {
            hardware_class: hardware_class(gpus),
            vendor: vendor.to_owned(),
            driver_version,
        })
    }
}

/// The count of each model, such as `8x_nvidia_h100_80gb_hbm3`.
fn hardware_class(gpus: &[Gpu]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for gpu in gpus {
        *counts.entry(&gpu.model).or_default() += 1;
    }
    let groups: Vec<_> = counts
        .iter()
        .map(|(model, count)| format!("{count}x {model}"))
        .collect();
    text::slug(&groups.join(" "))
}

/// What makes nodes comparable with each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// The count and model of the GPUs, such as `8x_nvidia_h100_80gb_hbm3`, or `no_gpu`.
    pub hardware_class: String,
    /// The GPU vendor, or `none`.
    pub vendor: String,
    /// The GPU driver's version, or empty.
    pub driver_version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    /// As sysfs spells it: `0000:18:00.0`.
    pub address: String,
    /// Empty, like the model, for a GPU that does not answer.
    pub uuid: String,
    pub model: String,
    pub vendor: Vendor,
    /// The driver's index.
    pub index: Option<u32>,
    /// The `N` of `/dev/nvidiaN` or `/dev/dri/renderDN`.
    pub minor: Option<u32>,
    /// Its place in order of address. AMD's tools count that way, and its runtime does not.
    pub bus_order: Option<u32>,
    pub pci: Option<PciPlace>,
    pub usage: Result<GpuUsage, ProbeError>,
    /// What holds it that the driver does not show.
    pub claim: Option<ProbeError>,
    /// Who holds it and has asked for it to be probed.
    pub lent_by: Option<String>,
}

impl Gpu {
    /// A GPU that does not answer the driver.
    pub fn unresponsive(address: &str, why: ProbeError) -> Self {
        Self {
            usage: Err(why),
            ..Self::idle(address.to_owned(), String::new(), String::new())
        }
    }

    /// An NVIDIA GPU that nothing uses or holds.
    pub fn idle(address: String, uuid: String, model: String) -> Self {
        Self {
            address,
            uuid,
            model,
            vendor: Vendor::Nvidia,
            index: None,
            minor: None,
            bus_order: None,
            pci: None,
            usage: Ok(GpuUsage::default()),
            claim: None,
            lent_by: None,
        }
    }

    pub fn as_participant(&self) -> Participant {
        Participant::Gpu {
            address: self.address.clone(),
            model: self.model.clone(),
        }
    }

    /// Whether `name` is this GPU's number, PCI address or UUID.
    pub fn answers_to(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        if let Ok(number) = name.parse::<u32>() {
            // Schedulers differ in how they count, so a number stands for every GPU that it could.
            return [self.index, self.minor, self.bus_order].contains(&Some(number));
        }
        let is_uuid = !name.is_empty() && name.eq_ignore_ascii_case(&self.uuid);
        is_uuid || is_spelling_of(&name, &self.address)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuUsage {
    /// Compute, graphics and MPS clients.
    pub processes: Vec<GpuProcess>,
    /// Whether `processes` is known to leave none out. NVML omits those of other PID namespaces.
    pub lists_every_process: bool,
    /// Beyond what the driver reserves for itself. `None` on a GPU without memory of its own.
    pub used_bytes: Option<u64>,
    /// `None` on GPUs that do not report it.
    pub utilisation_percent: Option<u32>,
    /// Whether the GPU is split into instances or partitions.
    pub mig: bool,
    /// Whether its compute mode admits at most one process.
    pub exclusive: bool,
    pub modes: GpuModes,
}

/// An idle GPU.
impl Default for GpuUsage {
    fn default() -> Self {
        Self {
            processes: Vec::new(),
            lists_every_process: false,
            used_bytes: Some(0),
            utilisation_percent: None,
            mig: false,
            exclusive: false,
            modes: GpuModes::default(),
        }
    }
}

/// A process that the driver lists on a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuProcess {
    /// It may be of another namespace.
    pub pid: u32,
    /// As `ps -o comm` shows it, if procfs has the process.
    pub name: Option<String>,
    /// Its share of the GPU's memory; 0 if the driver does not say.
    pub used_bytes: u64,
}

impl GpuProcess {
    /// A resident that holds more than this has work of its own, or of clients that do not show.
    const MAX_RESIDENT_BYTES: u64 = 512 << 20;

    /// Whether it is one of the programs that stay on an idle GPU, such as a display server.
    pub fn is_resident(&self, residents: &[String]) -> bool {
        let Some(name) = &self.name else {
            return false;
        };
        self.used_bytes <= Self::MAX_RESIDENT_BYTES && is_named_among(name, residents)
    }
}

impl fmt::Display for GpuProcess {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(formatter, "process {} ({name})", self.pid),
            None => write!(formatter, "process {}", self.pid),
        }
    }
}

/// Whether a process of this name runs one of these programs.
pub(crate) fn is_named_among(name: &str, programs: &[String]) -> bool {
    /// The kernel keeps this much of a program's name.
    const NAME_BYTES: usize = 15;
    programs.iter().any(|program| {
        let kept = &program.as_bytes()[..program.len().min(NAME_BYTES)];
        kept == name.as_bytes()
    })
}

/// How a GPU is set up, where that changes whether it can be probed or how its use is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuModes {
    /// Its memory is a NUMA node, as on Grace. The kernel keeps its own pages there, and those of
    /// jobs that have ended.
    pub is_numa_node: bool,
    /// Confidential computing encrypts its transfers.
    pub is_confidential: bool,
    /// It is a vGPU, which other guests may share unseen.
    pub is_virtual: bool,
    /// The driver starts it for each first user, and stops it after the last.
    pub lacks_persistence: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CpuSocket {
    pub id: u32,
    pub model: String,
    /// The CPUs of this socket that the process may run on; never empty.
    pub cpus: Vec<usize>,
}

#[cfg(test)]
impl Survey {
    /// A node with this many idle GPUs.
    pub fn idle(count: usize) -> Self {
        let gpu = |index| Gpu {
            index: Some(index as u32),
            minor: Some(index as u32),
            ..Gpu::idle(
                format!("0000:{index:02x}:00.0"),
                format!("GPU-{index}"),
                "NVIDIA H100".to_owned(),
            )
        };
        let gpus: Vec<_> = (0..count).map(gpu).collect();
        Self {
            gpus_on_bus: gpus.iter().map(|gpu| gpu.address.clone()).collect(),
            gpus: Ok(gpus),
            driver_version: Some("580.1".to_owned()),
            module_version: Some("580.1".to_owned()),
            is_cut_off: false,
            claim: None,
            gpus_passed_on: Vec::new(),
            has_nvshmem: false,
            sockets: Vec::new(),
            ports: Vec::new(),
            unlisted_functions: Vec::new(),
        }
    }
}
