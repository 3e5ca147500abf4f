//! What a node has and how it is connected, and the counters of its parts.

// The modules are the readers of all that. They change nothing and judge nothing.
pub(crate) mod aer;
pub(crate) mod amdgpu;
mod chassis;
pub(crate) mod gpu_driver;
pub(crate) mod host_load;
pub(crate) mod inventory;
pub(crate) mod kernel_log;
pub(crate) mod knem;
pub(crate) mod nccl_settings;
pub(crate) mod netdev;
pub(crate) mod network_cards;
pub(crate) mod nvshmem;
pub(crate) mod pci;
pub(crate) mod processes;
pub(crate) mod rdma;
pub(crate) mod survey;
pub(crate) mod switches;

pub use self::chassis::chassis;
pub use crate::model::{
    AdapterKind, Difference, DriftKind, EventClass, EventSource, ExpectedPath, Fabric, Gid,
    GpuInfo, GpuLinks, Hop, Host, Iommu, KernelEvent, Knem, LinkLayer, LinkState, NicInfo, NvLink,
    PciDevice, PcieErrors, PcieLink, PortInfo, RasErrors, RdmaPort, SwitchPort, Topology, Vendor,
};
pub use crate::model::{C2cLinks, FabricProblem};
