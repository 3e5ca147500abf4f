//! The node's RDMA ports, from `class/infiniband`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::hardware::{netdev, network_cards, pci};
use crate::model::settings::Settings;
use crate::model::units::BYTES_PER_GIGABIT;
use crate::model::{AdapterKind, Gid, LinkLayer, PortId, RdmaPort, text};
use crate::sys::shortage::{self, ShortageWatch};
use crate::sys::{sysfs, timed_read};

/// A PCI device id.
const CONNECTX_7: u32 = 0x1021;
/// The `node_type` of a channel adapter.
const CHANNEL_ADAPTER: u8 = 1;
/// A port that manages NVSwitches is no faster than this.
const MAX_MANAGEMENT_RATE: f64 = 100.0 * BYTES_PER_GIGABIT;

/// The sysfs directory of a port.
pub(crate) fn directory(settings: &Settings, port: &RdmaPort) -> PathBuf {
    settings.path.sysfs.join(format!(
        "class/infiniband/{}/ports/{}",
        port.device, port.port
    ))
}

/// The sysfs directory of the card. Soft-RoCE's is that of the network card that it runs on.
pub(crate) fn card_directory(settings: &Settings, adapter: &str) -> PathBuf {
    let class = settings.path.sysfs.join("class");
    let own = class.join("infiniband").join(adapter);
    match sysfs::text(own.join("parent")) {
        Some(parent) if !parent.contains('/') => class.join("net").join(parent).join("device"),
        _ => own.join("device"),
    }
}

/// Where the adapter's device file should be.
pub(crate) fn device_file(settings: &Settings, adapter: &str) -> Option<PathBuf> {
    let device = verbs_device(settings, adapter)?;
    Some(
        settings
            .path
            .dev
            .join("infiniband")
            .join(device.file_name()?),
    )
}

/// The sysfs directory of the adapter's verbs device.
pub(crate) fn verbs_device(settings: &Settings, adapter: &str) -> Option<PathBuf> {
    let class = settings.path.sysfs.join("class/infiniband_verbs");
    let mut devices = sysfs::names(&class)
        .into_iter()
        .map(|name| class.join(name));
    devices.find(|device| sysfs::text(device.join("ibdev")).as_deref() == Some(adapter))
}

/// The entries of a port's GID table that are in use.
pub(crate) fn gids(port_directory: &Path) -> Vec<Gid> {
    // A table has hundreds of places, and is filled from the first free one.
    const LONGEST_GAP: u8 = 16;
    let mut gids = Vec::new();
    let mut last_in_use = 0;
    for index in 0..=u8::MAX {
        if let Some(gid) = gid(port_directory, index) {
            gids.push(gid);
            last_in_use = index;
        } else if index - last_in_use > LONGEST_GAP {
            break;
        }
    }
    gids
}

/// `None` for a free place, whose interface id is 0.
fn gid(port_directory: &Path, index: u8) -> Option<Gid> {
    let gid: Ipv6Addr = sysfs::text(port_directory.join(format!("gids/{index}")))?
        .parse()
        .ok()?;
    let interface_id = &gid.segments()[4..];
    if interface_id == [0; 4] {
        return None;
    }
    let kind = sysfs::text(port_directory.join(format!("gid_attrs/types/{index}")));
    Some(Gid {
        index,
        gid: gid.to_string(),
        is_roce_v2: kind.is_some_and(|kind| kind.ends_with("v2")),
    })
}

/// Whether the port has a GID table, be it empty. In switchdev mode none has.
pub(crate) fn has_gid_table(port_directory: &Path) -> bool {
    let listing = port_directory.join("gids").read_dir();
    listing
        .inspect_err(shortage::note)
        .is_ok_and(|mut entries| entries.next().is_some())
}

/// The ports that the filters let through, without their counters. Pseudo-devices, management
/// devices and representors are left out.
pub(crate) fn ports(settings: &Settings) -> Vec<RdmaPort> {
    let class = settings.path.sysfs.join("class/infiniband");
    let mut ports = Vec::new();
    for name in sysfs::names(&class) {
        let is_safe_to_show = name == text::one_line(&name);
        if is_safe_to_show && !is_management_device(settings, &name) {
            ports.extend(ports_of(settings, &class.join(&name), &name));
        }
    }
    ports.sort_by_cached_key(|port| (text::natural_order(&port.device), port.port));
    ports
}

/// What `look` makes of the [`ports`]. It looks again if an adapter has come or gone meanwhile, as when
/// a pod takes one: half of an adapter's files would read as another adapter, and the first as lost.
pub(crate) fn with_steady_ports<T>(
    settings: &Settings,
    mut look: impl FnMut(Vec<RdmaPort>) -> T,
) -> T {
    const MAX_REPEATS: usize = 8;
    let adapters =
        || BTreeSet::from_iter(sysfs::names(settings.path.sysfs.join("class/infiniband")));
    for _ in 0..MAX_REPEATS {
        let before = adapters();
        let seen = look(ports(settings));
        if adapters() == before {
            return seen;
        }
    }
    look(ports(settings))
}

/// Beside an XDR adapter, the kernel has a device for subnet management alone. That has the
/// adapter's PCI address, and no verbs device.
fn is_management_device(settings: &Settings, name: &str) -> bool {
    if verbs_device(settings, name).is_some() {
        return false;
    }
    // Its adapter may be in a pod.
    if name.starts_with("smi") {
        return true;
    }
    let class = settings.path.sysfs.join("class/infiniband");
    let address =
        |name: &str| pci::place(&class.join(name).join("device")).map(|place| place.address);
    let Some(own) = address(name) else {
        return false;
    };
    sysfs::names(&class).iter().any(|other| {
        address(other).as_ref() == Some(&own) && verbs_device(settings, other).is_some()
    })
}

/// The name of the adapter's device for subnet management, if it has one of its own.
pub(super) fn management_device(settings: &Settings, adapter: &str) -> Option<String> {
    let class = settings.path.sysfs.join("class/infiniband");
    let of_its_function = sysfs::names(class.join(adapter).join("device/infiniband"));
    of_its_function
        .into_iter()
        .find(|name| name != adapter && is_management_device(settings, name))
}

fn ports_of(settings: &Settings, adapter: &Path, name: &str) -> Vec<RdmaPort> {
    let root = &settings.path.sysfs;
    let port_directory = |number: u8| adapter.join(format!("ports/{number}"));
    let names = sysfs::names(adapter.join("ports"));
    let mut numbers: Vec<u8> = names
        .iter()
        .filter_map(|number| number.parse().ok())
        .collect();
    numbers.sort_unstable();

    // In switchdev mode there is a port for each function that the card's switch serves.
    let is_ethernet = |number| {
        sysfs::text(port_directory(number).join("link_layer")).as_deref() == Some("Ethernet")
    };
    if let [first, _, ..] = numbers[..]
        && is_ethernet(first)
    {
        numbers.retain(|number| has_gid_table(&port_directory(*number)));
        if numbers.is_empty() {
            let mut ports = uplink_ports(root, adapter, describe(root, adapter, name, first));
            ports.retain(|port| settings.rdma.includes(name, port.port));
            return ports;
        }
    }
    numbers.retain(|number| settings.rdma.includes(name, *number));
    let ports = numbers
        .into_iter()
        .map(|number| describe(root, adapter, name, number));
    ports
        .filter(|port| !manages_nvswitches(adapter, port))
        .collect()
}

/// One port for each cable of an adapter in switchdev mode, numbered from 1 as in any other mode.
/// Sysfs does not say which of the kernel's ports these are, so their interfaces are read instead.
fn uplink_ports(sysfs_root: &Path, adapter: &Path, first: RdmaPort) -> Vec<RdmaPort> {
    let uplinks = netdev::uplinks(&adapter.join("device"));
    if uplinks.is_empty() {
        return vec![first];
    }
    let cables = if first.kind == AdapterKind::Bond {
        vec![uplinks]
    } else {
        uplinks.into_iter().map(|uplink| vec![uplink]).collect()
    };
    let mut ports = Vec::new();
    for (interfaces, number) in cables.into_iter().zip(1..=u8::MAX) {
        let mut port = RdmaPort {
            port: number,
            is_switchdev_uplink: true,
            rate_bytes_per_second: netdev::fastest_rate(sysfs_root, &interfaces),
            interfaces,
            ..first.clone()
        };
        port.follow_interfaces();
        ports.push(port);
    }
    ports
}

fn describe(sysfs_root: &Path, adapter: &Path, name: &str, number: u8) -> RdmaPort {
    let port = adapter.join(format!("ports/{number}"));
    let [
        state,
        physical_state,
        rate,
        link_layer,
        model,
        guid,
        node_type,
    ] = read_each([
        port.join("state"),
        port.join("phys_state"),
        port.join("rate"),
        port.join("link_layer"),
        adapter.join("hca_type"),
        adapter.join("node_guid"),
        adapter.join("node_type"),
    ]);
    let device = adapter.join("device");
    let link_layer = link_layer.to_lowercase().parse().unwrap_or_default();
    let is_ethernet = link_layer == LinkLayer::Ethernet;
    let mut kind = AdapterKind::Physical;
    let mut interfaces = Vec::new();
    if is_virtual(&device) || (is_ethernet && network_cards::is_revocable(sysfs_root, &device)) {
        kind = AdapterKind::VirtualFunction;
    } else if is_ethernet {
        interfaces = netdev::bond_members(&device);
    }
    // udev may have renamed a bond after its slot.
    if kind == AdapterKind::Physical && (name.contains("bond") || !interfaces.is_empty()) {
        kind = AdapterKind::Bond;
    }
    if is_ethernet && interfaces.is_empty() {
        interfaces.extend(netdev::of_port(sysfs_root, &device, &port, number));
    }
    RdmaPort {
        device: name.to_owned(),
        port: number,
        kind,
        interfaces,
        model: text::one_line(&model),
        link_layer,
        state: parse_code(&state),
        physical_state: parse_code(&physical_state),
        rate_bytes_per_second: parse_rate(&rate),
        pci: pci::place(&device),
        data_direct: network_cards::data_direct(sysfs_root, &device),
        guid: parse_guid(&guid),
        lacks_reliable_connections: parse_code(&node_type)
            .is_some_and(|kind| kind != CHANNEL_ADAPTER),
        ..RdmaPort::default()
    }
}

fn is_virtual(device: &Path) -> bool {
    let is_subfunction = sysfs::link_name(device).is_some_and(|name| name.contains(".sf."));
    is_subfunction || pci::is_virtual_function(device)
}

/// The number in a text such as `4: ACTIVE`.
fn parse_code(text: &str) -> Option<u8> {
    text.split(':').next()?.trim().parse().ok()
}

/// The bytes a second in a text such as `400 Gb/sec (4X NDR)`.
fn parse_rate(text: &str) -> Option<f64> {
    let (gigabits, _) = text.split_once(" Gb/sec")?;
    let rate = gigabits.parse::<f64>().ok()? * BYTES_PER_GIGABIT;
    (rate.is_finite() && rate >= 0.0).then_some(rate)
}

/// `None` for a GUID of all zeros.
fn parse_guid(text: &str) -> Option<String> {
    let guid = text::one_line(text);
    if guid.chars().all(|c| c == '0' || c == ':') {
        return None;
    }
    Some(guid)
}

/// On HGX B200 the fabric manager reaches the NVSwitches through ConnectX-7 functions. They carry
/// no job's traffic, and reading their counters fills the kernel log.
fn manages_nvswitches(adapter: &Path, port: &RdmaPort) -> bool {
    /// The answers so far.
    static KNOWN: Mutex<BTreeMap<PortId, bool>> = Mutex::new(BTreeMap::new());

    // Reading the product data is slow, so only likely ports are asked, and only once.
    let is_likely = port.link_layer == LinkLayer::Infiniband
        && port
            .rate_bytes_per_second
            .is_none_or(|rate| rate <= MAX_MANAGEMENT_RATE)
        && sysfs::hex(adapter.join("device/device")) == Some(CONNECTX_7);
    if !is_likely {
        return false;
    }
    let mut known = KNOWN.lock();
    if let Some(answer) = known.get(&port.identity()) {
        return *answer;
    }
    let shortage = ShortageWatch::begin();
    let product_data = sysfs::text(adapter.join("device/vpd"));
    let answer = product_data.is_some_and(|data| data.contains("SMDL=SW_MNG"));
    if shortage.check().is_ok() {
        known.insert(port.identity(), answer);
    }
    answer
}

/// The numbers in the wanted files of a port's counter directories, by file name. The first directory wins.
pub(crate) fn counters(
    port_directory: &Path,
    is_wanted: impl Fn(&str) -> bool,
) -> BTreeMap<String, u64> {
    let mut files = BTreeMap::new();
    for directory in ["counters", "counters_ext", "hw_counters"] {
        let directory = port_directory.join(directory);
        for name in sysfs::names(&directory) {
            // `lifespan` is a setting.
            if name != "lifespan" && is_wanted(&name) {
                files
                    .entry(text::one_line(&name))
                    .or_insert_with(|| directory.join(name));
            }
        }
    }
    let texts = read_with_timeout(files.values().cloned().collect());
    files
        .into_keys()
        .zip(texts)
        .filter_map(|(name, text)| Some((name, text.parse().ok()?)))
        .collect()
}

/// The text of each file, which is empty if the file is missing or too slow. Each of these reads is
/// a query to the adapter's firmware.
fn read_with_timeout(paths: Vec<PathBuf>) -> impl Iterator<Item = String> {
    timed_read::read_all(paths, |path| Ok(sysfs::text(path).unwrap_or_default()))
        .into_iter()
        .map(Result::unwrap_or_default)
}

/// [`read_with_timeout`] for a fixed list of files.
fn read_each<const N: usize>(paths: [PathBuf; N]) -> [String; N] {
    let mut texts = read_with_timeout(paths.into());
    std::array::from_fn(|_| texts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_during_which_an_adapter_leaves_is_made_again() {
        let root = tempfile::tempdir().unwrap();
        let class = root.path().join("class/infiniband");
        for adapter in ["mlx5_0", "mlx5_1"] {
            std::fs::create_dir_all(class.join(adapter)).unwrap();
        }
        let mut settings = Settings::default();
        settings.path.sysfs = root.path().to_owned();
        let seen = with_steady_ports(&settings, |_| {
            let seen = sysfs::names(&class);
            let _ = std::fs::remove_dir(class.join("mlx5_1"));
            seen
        });
        assert_eq!(seen, ["mlx5_0"]);
    }
}
