//! The inventory of a node. Its JSON form is that of `linkpulse topo --json`.
//!
//! `None` always means "could not be read", and is never a difference.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AdapterKind, GpuModes, Knem, LinkLayer, PciDevice, PortId, UnlistedFunction, codes, records,
};

records! {
    /// What a node has and how it is connected.
    pub struct Topology {
        /// In order of PCI address.
        pub gpus: Vec<GpuInfo>,
        /// The RDMA adapters.
        pub nics: Vec<NicInfo>,
        /// The network cards' functions that are not among those.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub(crate) unlisted_functions: Vec<UnlistedFunction>,
        /// The NVSwitches that are on the PCI bus.
        pub nvswitches: Vec<PciDevice>,
        /// From label to label: `X`, `NV18`, `XGMI`, `PIX`, `PXB`, `PHB`, `NODE` or `SYS`.
        pub matrix: BTreeMap<String, BTreeMap<String, String>>,
        /// The way that NCCL should take between the GPUs.
        pub expected: Option<ExpectedPath>,
        /// The machine and its software.
        pub host: Host,
        /// Whether the devices are all that are on the PCI bus, so that one that is not listed is
        /// absent.
        pub lists_the_bus: bool,
        /// Sources that could not be read, and why.
        pub unread: Vec<String>,
    }

    /// One GPU.
    pub struct GpuInfo {
        /// Its name in the matrix, such as `GPU0`. It is not an identity.
        pub label: String,
        /// Who made it.
        #[serde(deserialize_with = "known_vendor")]
        pub vendor: Option<Vendor>,
        /// Its place on the bus.
        pub pci: Option<PciDevice>,
        /// Its NUMA node.
        pub numa_node: Option<u32>,
        /// The CPUs near it, such as `0-55,112-167`.
        pub cpus: Option<String>,
        /// The driver's lasting name for it.
        pub uuid: Option<String>,
        /// The number on the board.
        pub serial: Option<String>,
        /// Such as `NVIDIA H100 80GB HBM3`.
        pub model: Option<String>,
        /// The VBIOS version.
        pub firmware: Option<String>,
        /// Whether the driver stays loaded while nothing uses the GPU.
        pub persistence: Option<bool>,
        /// Its NVLinks, or one xGMI link for each peer; empty on a GPU that has none.
        pub nvlinks: Option<Vec<NvLink>>,
        /// One way, for each link.
        pub nvlink_bytes_per_second: Option<f64>,
        /// Its standing with the fabric manager, on GPUs that report one.
        pub fabric: Option<Fabric>,
        /// Whether it can reach each other GPU's memory, by address.
        pub peer_access: BTreeMap<String, bool>,
        /// AMD's name of its instruction set, such as `gfx942`.
        pub architecture: Option<String>,
        /// Equal for AMD GPUs that xGMI joins.
        pub hive: Option<String>,
        /// As how many devices an AMD GPU shows itself.
        pub partitions: Option<u32>,
    }

    /// One NVLink of a GPU.
    pub struct NvLink {
        /// The driver's number for it.
        pub index: u32,
        /// A link that is asleep is up.
        pub is_up: bool,
        /// It sleeps to save power: while it is idle, or for as long as the fabric's bandwidth is reduced.
        pub is_asleep: bool,
        /// `switch`, or the address of a GPU.
        pub far_end: Option<String>,
        /// One way, where a GPU's links differ, as those of xGMI do.
        pub bytes_per_second: Option<f64>,
    }

    /// One RDMA adapter.
    pub struct NicInfo {
        /// Its name in the matrix, such as `NIC0`.
        pub label: String,
        /// The kernel's name, such as `mlx5_0`.
        pub name: Option<String>,
        /// Its place on the bus.
        pub pci: Option<PciDevice>,
        /// What kind of function it is.
        pub kind: AdapterKind,
        /// Its node GUID.
        pub guid: Option<String>,
        /// The board's id.
        pub model: Option<String>,
        /// The firmware version.
        pub firmware: Option<String>,
        /// Whether this process may open it.
        pub accessible: Option<bool>,
        /// Its ports.
        pub ports: Vec<PortInfo>,
    }

    /// One port of an adapter.
    pub struct PortInfo {
        /// From 1.
        pub port: u8,
        /// What it speaks.
        pub link_layer: LinkLayer,
        /// Whether it can carry traffic.
        pub is_active: Option<bool>,
        /// The negotiated rate.
        pub rate_bytes_per_second: Option<f64>,
        /// The entries of its GID table that are in use.
        pub gids: Vec<Gid>,
        /// Where its cable goes, if that can be read. A monitor keeps it while the port is down.
        pub switch: Option<SwitchPort>,
    }

    /// The other end of a cable.
    pub struct SwitchPort {
        /// `NAME@ID`, with the switch's node GUID or chassis id. A bond's switches are joined by `+`.
        pub switch: String,
        /// The port of that switch, or a bond's ports likewise.
        pub port: String,
    }

    /// One entry of a GID table.
    pub struct Gid {
        /// What `NCCL_IB_GID_INDEX` refers to.
        pub index: u8,
        /// As an IPv6 address.
        pub gid: String,
        /// Whether it is of RoCE version 2.
        pub is_roce_v2: bool,
    }

    /// The machine, its software, and the limits of this process.
    pub struct Host {
        /// Versions by name: `kernel`, `driver`, `cuda` (the newest that the driver runs), `nccl`.
        pub software: BTreeMap<String, String>,
        /// The `NCCL_` settings in force, from the environment and the configuration files.
        pub nccl_settings: Option<BTreeMap<String, String>>,
        /// Whether it is a guest.
        pub virtual_machine: Option<bool>,
        /// Whether its CPUs are Arm's, as Grace is.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub(crate) is_arm: bool,
        /// Whether the kernel's command line sets ACS, by `pci=config_acs`.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub(crate) sets_acs: bool,
        /// The limit on locked memory; `None` if there is none.
        pub memlock_bytes: Option<u64>,
        /// The size of `/dev/shm`; `None` if it has the default of half the memory.
        pub shm_bytes: Option<u64>,
        /// Whether `nvidia_peermem` is loaded.
        pub peer_memory: bool,
        /// Whether the driver is the open one, which has dma-buf.
        pub open_driver: Option<bool>,
        /// Whether the fabric manager runs; `None` where the host's processes cannot be seen.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) fabric_manager: Option<bool>,
        /// The network interfaces.
        pub interfaces: Vec<String>,
        /// The knem module, without its counters, where it is loaded.
        pub knem: Option<Knem>,
        /// Only `doctor` looks for it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) nvshmem: Option<NvshmemInfo>,
        /// Only `doctor` looks for it, on a node with AMD GPUs.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) omniperf: Option<OmniperfInfo>,
        /// Only `doctor` looks for them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub(crate) probe_set_up: Option<ProbeSetUp>,
    }

    /// What may keep the probes from running.
    pub(crate) struct ProbeSetUp {
        /// The modes of each GPU that answers.
        pub gpu_modes: Vec<GpuModes>,
        /// Whether this process is in the host's PID namespace.
        pub sees_every_process: bool,
        /// The names of the NCCL settings whose file is absent.
        pub absent_nccl_files: Vec<String>,
    }

    /// An installation of NVSHMEM.
    pub(crate) struct NvshmemInfo {
        /// The host library.
        pub path: String,
        /// The setting, `NVSHMEM_HOME` or the loader's path.
        pub found_by: String,
        /// Its version; `None` if it cannot be loaded.
        pub version: Option<String>,
        /// Why it cannot.
        pub error: Option<String>,
        /// The CUDA that it was built for, such as `12.x`.
        pub cuda: Option<String>,
        /// The plugins beside it, such as `bootstrap_uid` and `transport_ibgda`.
        pub plugins: Vec<String>,
        /// Whether the driver lets a GPU ring an adapter's doorbell.
        pub maps_peers: Option<bool>,
        /// Whether GDRCopy's module is loaded, by which the CPU can ring it instead.
        pub has_gdrcopy: bool,
    }

    /// What Omniperf, now rocprofiler-compute, would find here.
    pub(crate) struct OmniperfInfo {
        /// The version of ROCm.
        pub rocm: Option<String>,
        /// The program.
        pub path: Option<String>,
        /// What `python3` lacks of its requirements; `None` if that could not be asked.
        pub missing_packages: Option<Vec<String>>,
        /// Which of `rocprof`, `rocprofv2` and `rocprofv3` are there.
        pub profilers: Vec<String>,
    }

    /// The way that NCCL should take between a node's GPUs.
    pub struct ExpectedPath {
        /// In words.
        pub path: String,
        /// The least bus bandwidth that healthy nodes reach at 256 MiB, where that is known.
        pub least_bytes_per_second: Option<f64>,
        /// The most that the links allow, where that is known.
        pub most_bytes_per_second: Option<f64>,
    }
}

codes! {
    /// A maker of GPUs.
    #[non_exhaustive]
    pub enum Vendor {
        /// CUDA, NCCL and NVLink.
        Nvidia,
        /// HIP, RCCL and xGMI.
        Amd,
    }
}

codes! {
    /// A GPU's standing with the fabric manager.
    #[non_exhaustive]
    pub enum Fabric {
        /// It is waiting for the fabric manager.
        Pending,
        /// It has joined the fabric.
        Ready,
        /// Joining failed.
        Failed,
        _ => Unknown,
    }
}

/// A vendor that only a later release knows is read as none.
fn known_vendor<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Vendor>, D::Error> {
    let code = Option::<String>::deserialize(from)?;
    Ok(code.and_then(|code| code.parse().ok()))
}

/// The far end of an NVLink that goes to an NVSwitch.
pub(crate) const SWITCH: &str = "switch";

/// How two devices are joined. A cell of the matrix is its spelling, which is `nvidia-smi`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Connection {
    /// So many NVLinks.
    #[strum(to_string = "NV{0}")]
    Nvlinks(u32),
    #[strum(to_string = "XGMI")]
    Xgmi,
    #[strum(to_string = "PIX")]
    OneSwitch,
    #[strum(to_string = "PXB")]
    SeveralSwitches,
    #[strum(to_string = "PHB")]
    HostBridge,
    /// Across host bridges, within one NUMA node.
    #[strum(to_string = "NODE")]
    NumaNode,
    #[strum(to_string = "SYS")]
    AcrossSockets,
    /// AMD's tools have one word for every path over PCIe.
    #[strum(to_string = "PCIE")]
    AnyPcie,
}

impl Connection {
    /// Reads a cell of the matrix.
    pub fn parse(cell: &str) -> Option<Self> {
        use Connection::*;
        if let Some(links) = cell.strip_prefix("NV") {
            return links.parse().ok().map(Nvlinks);
        }
        let others = [
            Xgmi,
            OneSwitch,
            SeveralSwitches,
            HostBridge,
            NumaNode,
            AcrossSockets,
            AnyPcie,
        ];
        others
            .into_iter()
            .find(|connection| connection.to_string() == cell)
    }

    pub fn is_over_pcie(self) -> bool {
        !matches!(self, Self::Nvlinks(_) | Self::Xgmi)
    }
}

impl GpuInfo {
    /// Its PCI address, or else its label.
    pub fn device(&self) -> &str {
        self.pci.as_ref().map_or(&self.label, |pci| &pci.address)
    }

    /// How many of its links are up; `None` if they could not be read.
    pub(crate) fn links_up(&self) -> Option<usize> {
        let links = self.nvlinks.as_ref()?;
        Some(links.iter().filter(|link| link.is_up).count())
    }

    /// How many of its links are up and lead to this GPU's address, or to [`SWITCH`].
    pub(crate) fn links_to(&self, far_end: &str) -> usize {
        self.nvlinks
            .iter()
            .flatten()
            .filter(|link| link.is_up && link.far_end.as_deref() == Some(far_end))
            .count()
    }
}

impl NicInfo {
    /// Its kernel name, or else its address, or else its label.
    pub fn device(&self) -> &str {
        match (&self.name, &self.pci) {
            (Some(name), _) => name,
            (None, Some(pci)) => &pci.address,
            (None, None) => &self.label,
        }
    }

    /// Whether its ports are cables of this node, which a virtual function's are not.
    pub(crate) fn has_cables(&self) -> bool {
        self.kind.has_cables()
    }

    pub(crate) fn port_id(&self, port: &PortInfo) -> PortId {
        PortId {
            place: self.place().to_owned(),
            port: port.port,
        }
    }

    /// What it is known by when names change: its address, or else its name.
    pub(crate) fn place(&self) -> &str {
        self.pci.as_ref().map_or(self.device(), |pci| &pci.address)
    }
}

impl Gid {
    pub(crate) fn is_routable_ipv4(&self) -> bool {
        self.is_roce_v2 && self.gid.starts_with("::ffff:")
    }
}

impl Topology {
    /// Each GPU and adapter that has a place on the bus, by its device name.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (&str, &PciDevice)> {
        let gpus = self
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.device(), gpu.pci.as_ref()?)));
        let nics = self
            .nics
            .iter()
            .filter_map(|nic| Some((nic.device(), nic.pci.as_ref()?)));
        gpus.chain(nics)
    }

    /// The bond whose second cable belongs to the function at `address`. The RDMA device is on the first.
    pub(crate) fn bond_with_member(&self, address: &str) -> Option<&NicInfo> {
        let first_function = format!("{}.0", address.strip_suffix(".1")?);
        self.nics
            .iter()
            .find(|nic| nic.kind == AdapterKind::Bond && nic.place() == first_function)
    }

    /// The cell of the matrix for two labels, where it says how they are joined.
    pub(crate) fn connection(&self, from: &str, to: &str) -> Option<Connection> {
        Connection::parse(self.matrix.get(from)?.get(to)?)
    }

    pub(crate) fn is_guest(&self) -> bool {
        self.host.virtual_machine == Some(true)
    }

    /// Whether ACS and the IOMMU are as the platform needs them, so that no setting is the better.
    ///
    /// On Grace, CUDA translates addresses through the IOMMU, and GPUDirect needs some ports to
    /// redirect. The CPU tells that also while the driver is away.
    pub(crate) fn has_own_pcie_routing(&self) -> bool {
        self.host.is_arm || self.host.sets_acs
    }

    /// Whether any GPU lacks persistence mode.
    pub(crate) fn lacks_persistence(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.persistence == Some(false))
    }

    pub(crate) fn is_amd(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.vendor == Some(Vendor::Amd))
    }

    /// Whether no link is up, and the fabric manager may yet train them. Before Hopper, nothing else shows that.
    pub(crate) fn awaits_link_training(&self) -> bool {
        let has_no_link_up = |gpu: &GpuInfo| gpu.links_up().unwrap_or(0) == 0;
        let has_joined = |gpu: &GpuInfo| gpu.fabric == Some(Fabric::Ready);
        !self.nvswitches.is_empty()
            && self.gpus.iter().all(has_no_link_up)
            && !self.gpus.iter().any(has_joined)
    }

    /// How many GPUs have NVLinks, up or not.
    pub(crate) fn gpus_with_nvlinks(&self) -> usize {
        let has_links =
            |gpu: &&GpuInfo| gpu.nvlinks.as_ref().is_some_and(|links| !links.is_empty());
        self.gpus.iter().filter(has_links).count()
    }

    pub(crate) fn has_nvswitch(&self) -> bool {
        !self.nvswitches.is_empty()
            || self
                .gpus
                .iter()
                .any(|gpu| gpu.links_to(SWITCH) > 0 || gpu.fabric.is_some())
    }
}
