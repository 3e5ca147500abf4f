//! NCCL settings that name something absent, or that turn a fast path off.

use std::fmt;

use super::Review;
use crate::formats::nccl_list::{Device, NcclList};
use crate::model::{Cause, LinkLayer, PortInfo, Topology};

const TOPIC: &str = "nccl_settings";
const UNSET_IT: &str = "Unset it.";
const CHANNEL_LIMITS: [&str; 2] = ["NCCL_MAX_CTAS", "NCCL_MAX_NCHANNELS"];
/// Fewer channels than this do not fill the links.
const MIN_CHANNELS: u32 = 16;
/// The value of `NCCL_IB_GID_INDEX` that leaves the choice to NCCL.
const ANY_GID_INDEX: &str = "-1";

/// One of the node's NCCL settings.
#[derive(Clone, Copy)]
struct Setting<'a> {
    name: &'a str,
    value: &'a str,
}

/// A path that a setting can turn off.
#[derive(Clone, Copy, strum::Display)]
enum FastPath {
    #[strum(to_string = "transfers from GPU to GPU")]
    PeerToPeer,
    #[strum(to_string = "shared memory, which leaves only the network without peer access")]
    SharedMemory,
    #[strum(to_string = "reduction in the NVSwitches")]
    SwitchReduction,
    #[strum(to_string = "RDMA")]
    Rdma,
    #[strum(to_string = "GPUDirect")]
    GpuDirect,
}

pub(super) fn review(topology: &Topology, review: &mut Review) {
    let settings = topology.host.nccl_settings.clone().unwrap_or_default();
    let remarks_before = review.remarks.len();
    for (name, value) in &settings {
        let setting = Setting { name, value };
        match setting.name {
            name if CHANNEL_LIMITS.contains(&name) => review_channel_limit(setting, review),
            "NCCL_SOCKET_IFNAME" => review_interfaces(setting, topology, review),
            "NCCL_IB_HCA" => review_adapters(setting, topology, review),
            "NCCL_IB_GID_INDEX" => review_gid_index(setting, topology, review),
            _ => review_fast_paths(setting, topology, review),
        }
        review_named_file(setting, topology, review);
    }
    if review.remarks.len() == remarks_before {
        let count = settings.len();
        let found = format!("{count} set; none names anything absent or turns a fast path off");
        review.ok(TOPIC, found);
    }
}

/// A setting from a log, which does not show what paths the node has.
pub(super) fn review_logged(name: &str, value: &str, review: &mut Review) {
    let setting = Setting { name, value };
    if CHANNEL_LIMITS.contains(&name) {
        review_channel_limit(setting, review);
    } else if let Some(path) = FastPath::turned_off_by(setting) {
        let found = format!("{setting} turns off {path}");
        review.warning(TOPIC, found, "Unset it, if the nodes have that path.");
    }
}

fn review_fast_paths(setting: Setting, topology: &Topology, review: &mut Review) {
    if let Some(path) = FastPath::turned_off_by(setting)
        && path.exists_on(topology)
    {
        review.warning(TOPIC, format!("{setting} turns off {path}"), UNSET_IT);
    }
}

fn review_named_file(setting: Setting, topology: &Topology, review: &mut Review) {
    let Some(set_up) = &topology.host.probe_set_up else {
        return;
    };
    if set_up
        .absent_nccl_files
        .iter()
        .any(|name| name == setting.name)
    {
        let found = format!("{setting} names a file that is absent here");
        review.warning_for(TOPIC, found, Cause::NcclFileMissing);
    }
}

fn review_channel_limit(setting: Setting, review: &mut Review) {
    if let Ok(channels) = setting.value.parse::<u32>()
        && channels < MIN_CHANNELS
    {
        let found = format!("{setting} leaves too few channels to fill the links");
        review.warning(TOPIC, found, UNSET_IT);
    }
}

fn review_interfaces(setting: Setting, topology: &Topology, review: &mut Review) {
    // An interface has no ports, and counts as port 1.
    let interfaces: Vec<_> = topology
        .host
        .interfaces
        .iter()
        .map(|name| Device { name, port: 1 })
        .collect();
    if NcclList::parse(setting.value).selects_nothing(&interfaces) {
        let found = format!("{setting} matches no interface here");
        review.fault(TOPIC, found, "Name one from `ip link`, or unset it.");
    }
}

fn review_adapters(setting: Setting, topology: &Topology, review: &mut Review) {
    const ACTION: &str = "Use the names in `linkpulse topo`, or unset it.";

    let mut ports = Vec::new();
    for nic in &topology.nics {
        for port in &nic.ports {
            ports.push(Device {
                name: nic.device(),
                port: port.port,
            });
        }
    }
    let list = NcclList::parse(setting.value);
    if list.selects_nothing(&ports) {
        review.fault(TOPIC, format!("{setting} matches no adapter here"), ACTION);
        return;
    }
    let absent = list.absent_entries(&ports);
    if !absent.is_empty() {
        let found = format!("{setting} names {}, which is not here", absent.join(", "));
        review.warning(TOPIC, found, ACTION);
    }
}

fn review_gid_index(setting: Setting, topology: &Topology, review: &mut Review) {
    if setting.value == ANY_GID_INDEX {
        return;
    }
    for nic in &topology.nics {
        let mut roce_ports = nic.ports.iter().filter(|port| is_active_roce(port));
        if roce_ports.any(|port| !has_roce_v2_gid(port, setting.value)) {
            let found = format!("{setting} is no RoCE v2 GID of {}", nic.device());
            review.fault(TOPIC, found, "Unset it, so that NCCL finds the GID itself.");
            return;
        }
    }
}

fn is_active_roce(port: &PortInfo) -> bool {
    port.link_layer == LinkLayer::Ethernet && port.is_active == Some(true)
}

fn has_roce_v2_gid(port: &PortInfo, index: &str) -> bool {
    port.gids
        .iter()
        .any(|gid| gid.is_roce_v2 && index.parse() == Ok(gid.index))
}

impl FastPath {
    fn turned_off_by(setting: Setting) -> Option<Self> {
        let value = setting.value.to_uppercase();
        match (setting.name, value.as_str()) {
            ("NCCL_P2P_DISABLE", "1") | ("NCCL_P2P_LEVEL", "0" | "LOC") => Some(Self::PeerToPeer),
            ("NCCL_SHM_DISABLE", "1") => Some(Self::SharedMemory),
            ("NCCL_NVLS_ENABLE", "0") => Some(Self::SwitchReduction),
            ("NCCL_IB_DISABLE", "1") | ("NCCL_NET", "SOCKET") => Some(Self::Rdma),
            ("NCCL_NET_GDR_LEVEL", "0" | "LOC") => Some(Self::GpuDirect),
            _ => None,
        }
    }

    /// Turning off a path that the node does not have costs nothing.
    fn exists_on(self, topology: &Topology) -> bool {
        match self {
            Self::PeerToPeer | Self::SharedMemory => topology.gpus.len() > 1,
            Self::SwitchReduction => topology.has_nvswitch(),
            Self::Rdma | Self::GpuDirect => !topology.nics.is_empty(),
        }
    }
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}={}", self.name, self.value)
    }
}
