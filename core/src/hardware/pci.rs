//! The PCI bus, from sysfs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::model::{Hop, Iommu, PciDevice, PciPlace, PcieLink, Vendor, is_address, text};
use crate::sys::{shortage, sysfs};

// Vendor ids.
const NVIDIA: u32 = 0x10de;
const AMD_GRAPHICS: u32 = 0x1002;
const AMD: u32 = 0x1022;
/// A device id. Below it are the display chips of management controllers, and the graphics within CPUs.
const FIRST_AMD_CARD: u32 = 0x6600;

/// A function's class code: a byte each for the base class, the subclass and the interface.
#[derive(Clone, Copy)]
struct Class(u32);

impl Class {
    // Base classes.
    const DISPLAY: u32 = 0x03;
    const ACCELERATOR: u32 = 0x12;
    // Base classes with a subclass.
    const VGA: u32 = 0x0300;
    const PCI_BRIDGE: u32 = 0x0604;
    const OTHER_BRIDGE: u32 = 0x0680;

    fn read(device: &Path) -> Option<Self> {
        sysfs::hex(device.join("class")).map(Self)
    }

    fn base(self) -> u32 {
        self.0 >> 16
    }

    fn with_subclass(self) -> u32 {
        self.0 >> 8
    }
}

/// The sysfs directory of the device at `address`.
pub(crate) fn directory(sysfs_root: &Path, address: &str) -> PathBuf {
    sysfs_root.join("bus/pci/devices").join(address)
}

/// Whether sysfs lists any PCI device. A sandbox has no bus.
pub(crate) fn is_listed(sysfs_root: &Path) -> bool {
    directory(sysfs_root, "")
        .read_dir()
        .inspect_err(shortage::note)
        .is_ok_and(|mut devices| devices.next().is_some())
}

/// The addresses of the wanted functions of one vendor, without virtual ones.
fn physical_functions(
    sysfs_root: &Path,
    vendor: u32,
    is_wanted: fn(Class, &Path) -> bool,
) -> Vec<String> {
    let mut addresses = sysfs::names(directory(sysfs_root, ""));
    addresses.retain(|address| {
        let device = directory(sysfs_root, address);
        is_address(address)
            && vendor_id(&device) == Some(vendor)
            && Class::read(&device).is_some_and(|class| is_wanted(class, &device))
            && !is_virtual_function(&device)
    });
    addresses
}

fn vendor_id(device: &Path) -> Option<u32> {
    sysfs::hex(device.join("vendor"))
}

pub(super) fn is_virtual_function(device: &Path) -> bool {
    device.join("physfn").symlink_metadata().is_ok()
}

/// The addresses of a vendor's GPUs, whether or not its driver has them.
pub(crate) fn gpus(sysfs_root: &Path, vendor: Vendor) -> Vec<String> {
    match vendor {
        Vendor::Nvidia => physical_functions(sysfs_root, NVIDIA, |class, _| {
            class.base() == Class::DISPLAY
        }),
        Vendor::Amd => physical_functions(sysfs_root, AMD_GRAPHICS, is_amd_card),
    }
}

fn is_amd_card(class: Class, device: &Path) -> bool {
    matches!(class.base(), Class::DISPLAY | Class::ACCELERATOR)
        && sysfs::hex(device.join("device")).is_some_and(|id| id >= FIRST_AMD_CARD)
}

pub(crate) fn is_vga(sysfs_root: &Path, address: &str) -> bool {
    let class = Class::read(&directory(sysfs_root, address));
    class.is_some_and(|class| class.with_subclass() == Class::VGA)
}

pub(crate) fn nvswitches(sysfs_root: &Path) -> Vec<String> {
    // POWER9's NVLink bridges have the same class, but are IBM's.
    physical_functions(sysfs_root, NVIDIA, |class, _| {
        class.with_subclass() == Class::OTHER_BRIDGE
    })
}

/// Where a device is in the PCI tree. `None` for one that is not on the bus, such as Soft-RoCE.
pub(crate) fn place(device: &Path) -> Option<PciPlace> {
    let path = device.canonicalize().ok()?;
    let names: Vec<_> = path.iter().filter_map(|name| name.to_str()).collect();
    let (address, above) = names.split_last()?;
    if !is_address(address) {
        return None;
    }
    Some(PciPlace {
        address: (*address).to_owned(),
        upstream: above
            .iter()
            .filter(|name| is_address(name) || is_host_bridge(name))
            .map(|name| (*name).to_owned())
            .collect(),
        numa_node: sysfs::number(path.join("numa_node")),
    })
}

/// A name such as `pci0000:00`.
fn is_host_bridge(name: &str) -> bool {
    name.starts_with("pci") && name.contains(':')
}

/// A device's place, and the state of every link and bridge on the way to it.
pub(crate) fn describe(sysfs_root: &Path, device: &Path) -> Option<PciDevice> {
    let place = place(device)?;
    let path = device.canonicalize().ok()?;
    // From the device up to its root port.
    let mut hops: Vec<_> = path
        .ancestors()
        .filter_map(|function| Some((function.file_name()?.to_str()?, function)))
        .take_while(|(name, _)| is_address(name))
        .map(|(address, function)| hop(address, function))
        .collect();
    let slot = hops.iter().find_map(|hop| slot(sysfs_root, &hop.address));
    let own_bridges = remove_own_switch(&path, &mut hops);
    hops.reverse();
    let host_bridge = place.upstream.iter().rfind(|name| !is_address(name));
    Some(PciDevice {
        host_bridge: host_bridge.cloned(),
        address: place.address,
        hops,
        own_bridges,
        numa_node: place.numa_node,
        slot,
        iommu: iommu(&path),
    })
}

/// Takes the two ports of an AMD card's own switch out of `hops`, and returns their addresses.
///
/// The GPU claims full speed whatever the link to the slot is, so it is given the switch's link.
fn remove_own_switch(device: &Path, hops: &mut Vec<Hop>) -> Vec<String> {
    let [gpu, _downstream_port, upstream_port, _slot, ..] = hops.as_mut_slice() else {
        return Vec::new();
    };
    let is_amds = |port| matches!(vendor_id(port), Some(AMD_GRAPHICS | AMD));
    let has_own_switch =
        vendor_id(device) == Some(AMD_GRAPHICS) && device.ancestors().skip(1).take(2).all(is_amds);
    if !has_own_switch {
        return Vec::new();
    }
    gpu.link = upstream_port.link;
    gpu.capability = upstream_port.capability;
    hops.drain(1..=2).map(|port| port.address).collect()
}

fn hop(address: &str, function: &Path) -> Hop {
    let class = Class::read(function);
    let is_bridge = class.is_some_and(|class| class.with_subclass() == Class::PCI_BRIDGE);
    let acs_redirect = if is_bridge {
        acs_redirects(function)
    } else {
        None
    };
    Hop {
        address: address.to_owned(),
        link: link(function, "current"),
        capability: link(function, "max"),
        acs_redirect,
    }
}

/// `which` is `current` or `max`.
fn link(function: &Path, which: &str) -> Option<PcieLink> {
    let speed = sysfs::text(function.join(format!("{which}_link_speed")))?;
    let width = sysfs::text(function.join(format!("{which}_link_width")))?;
    PcieLink::parse(&speed, &width)
}

/// Whether a bridge's ACS sends peer-to-peer traffic up to the CPU. `None` without the privilege to
/// read past the standard header.
fn acs_redirects(bridge: &Path) -> Option<bool> {
    const FIRST_EXTENDED_CAPABILITY: u32 = 0x100;
    /// The list can be a loop on broken hardware.
    const MAX_CAPABILITIES: usize = 64;
    const ACS: u32 = 0x0d;
    const REDIRECTS_REQUESTS_OR_COMPLETIONS: u32 = 0b1100;

    let config = File::open(bridge.join("config"))
        .inspect_err(shortage::note)
        .ok()?;
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = config_word(&config, offset)?;
        let id = header & 0xffff;
        let next = (header >> 20) & !3;
        if id == ACS {
            let control = config_word(&config, offset + 4)? >> 16;
            return Some(control & REDIRECTS_REQUESTS_OR_COMPLETIONS != 0);
        }
        if next < FIRST_EXTENDED_CAPABILITY {
            return Some(false);
        }
        offset = next;
    }
    None
}

/// A word of configuration space. A device that does not answer reads as all ones.
fn config_word(config: &File, offset: u32) -> Option<u32> {
    let mut bytes = [0; 4];
    config.read_exact_at(&mut bytes, offset.into()).ok()?;
    match u32::from_le_bytes(bytes) {
        u32::MAX => None,
        word => Some(word),
    }
}

fn iommu(device: &Path) -> Option<Iommu> {
    if device.join("iommu_group").symlink_metadata().is_err() {
        return Some(Iommu::Off);
    }
    match sysfs::text(device.join("iommu_group/type"))?.as_str() {
        "identity" => Some(Iommu::Passthrough),
        "DMA" | "DMA-FQ" => Some(Iommu::Translating),
        _ => None,
    }
}

/// The name of the slot that holds the function at `address`.
fn slot(sysfs_root: &Path, address: &str) -> Option<String> {
    let slots = sysfs_root.join("bus/pci/slots");
    let card = address.split('.').next();
    let name = sysfs::names(&slots)
        .into_iter()
        .find(|name| sysfs::text(slots.join(name).join("address")).as_deref() == card)?;
    Some(text::one_line(&name))
}

pub(crate) fn device_at(sysfs_root: &Path, address: &str) -> Option<PciDevice> {
    describe(sysfs_root, &directory(sysfs_root, address))
}

/// The CPUs of the device's NUMA node. Empty where that is not known.
pub(crate) fn cpus_near(sysfs_root: &Path, address: &str) -> Vec<usize> {
    sysfs::cpu_list(directory(sysfs_root, address).join("local_cpulist"))
}
