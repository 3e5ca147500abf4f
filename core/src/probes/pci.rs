//! Where a device sits on the PCI bus.

use std::path::Path;

use crate::model::PciPlace;
use crate::sys::sysfs;

/// `None` for a device that is not on the bus, such as Soft-RoCE.
pub(super) fn place(device: &Path) -> Option<PciPlace> {
    let path = device.canonicalize().ok()?;
    let names: Vec<_> = path.iter().filter_map(|name| name.to_str()).collect();
    let (address, above) = names.split_last().filter(|(address, _)| is_address(address))?;
    let is_hop = |name: &&&str| is_address(name) || name.strip_prefix("pci").is_some_and(|root| root.contains(':'));
    Some(PciPlace {
        address: (*address).to_owned(),
        upstream: above.iter().filter(is_hop).map(|name| (*name).to_owned()).collect(),
        numa_node: sysfs::number(path.join("numa_node")),
    })
}

/// `0000:18:00.0`; the domain can have more digits.
fn is_address(name: &str) -> bool {
    let parts: Vec<_> = name.split([':', '.']).collect();
    matches!(parts.iter().map(|part| part.len()).collect::<Vec<_>>()[..], [4..=8, 2, 2, 1])
        && parts.iter().all(|part| part.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Moves this thread to the device's NUMA node. False if a cpuset forbids that.
pub(super) fn run_near(sysfs_root: &Path, address: &str) -> bool {
    let cpus = sysfs::cpu_list(sysfs_root.join("bus/pci/devices").join(address).join("local_cpulist"));
    cpus.is_empty() || crate::sys::cpu::run_on(&cpus)
}
