//! The sysfs tree and device files of a scenario.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::{Adapter, Scenario};

pub fn generate(root: &Path, scenario: &Scenario) {
    fs::create_dir_all(root.join("bus/pci/devices")).unwrap();
    for gpu in &scenario.gpus {
        write(&pci_device(root, &gpu.upstream, &gpu.address), &[("vendor", "0x10de"), ("class", "0x030200")]);
    }
    for (index, adapter) in scenario.adapters.iter().enumerate() {
        generate_adapter(root, index, adapter);
    }
    // Alternate CPUs are on alternate sockets, so that any machine with two has both.
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    for (index, cpu) in (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).enumerate() {
        let topology = root.join(format!("devices/system/cpu/cpu{cpu}/topology"));
        write(&topology, &[("physical_package_id", &(index % 2).to_string())]);
    }
}

pub fn generate_device_files(dev: &Path, scenario: &Scenario) {
    fs::create_dir_all(dev.join("infiniband")).unwrap();
    for (index, adapter) in scenario.adapters.iter().enumerate() {
        let file = dev.join(format!("infiniband/uverbs{index}"));
        let _ = if adapter.has_device_file { fs::write(file, "") } else { fs::remove_file(file) };
    }
}

fn pci_device(root: &Path, upstream: &[String], address: &str) -> PathBuf {
    let device = Path::new("devices").join(upstream.join("/")).join(address);
    symlink(Path::new("../../..").join(&device), root.join("bus/pci/devices").join(address)).unwrap();
    root.join(device)
}

fn generate_adapter(root: &Path, index: usize, adapter: &Adapter) {
    let device = pci_device(root, &adapter.upstream, &adapter.address);
    write(
        &device,
        &[("vendor", "0x15b3"), ("device", "0x1021"), ("class", "0x020700"), ("vpd", &adapter.product_data)],
    );
    if adapter.is_virtual_function {
        symlink("..", device.join("physfn")).unwrap();
    }
    write(&root.join(format!("class/infiniband_verbs/uverbs{index}")), &[("ibdev", &adapter.name)]);
    let directory = root.join("class/infiniband").join(&adapter.name);
    write(
        &directory,
        &[
            ("hca_type", "MT4129"),
            ("fw_ver", "28.39.1002"),
            ("board_id", "MT_0000000838"),
            ("node_type", &adapter.node_type),
            ("node_guid", &adapter.guid),
        ],
    );
    symlink(&device, directory.join("device")).unwrap();

    let port = directory.join("ports/1");
    let (state, physical_state) = if adapter.is_up { ("4: ACTIVE", "5: LinkUp") } else { ("1: DOWN", "2: Polling") };
    let link_layer = if adapter.roce_gid_index.is_some() { "Ethernet" } else { "InfiniBand" };
    let rate = format!("{} Gb/sec (4X NDR)", adapter.gigabits);
    write(&port, &[("state", state), ("phys_state", physical_state), ("rate", &rate), ("link_layer", link_layer)]);
    for (file, count) in &adapter.counters {
        write(&port, &[(file, &count.to_string())]);
    }
    let gid_index = adapter.roce_gid_index.unwrap_or(0);
    let gid = Adapter::gid(index).segments().map(|segment| format!("{segment:04x}")).join(":");
    write(&port, &[(&format!("gids/{gid_index}"), &gid), (&format!("gid_attrs/types/{gid_index}"), "RoCE v2")]);
}

fn write(directory: &Path, attributes: &[(&str, &str)]) {
    for (name, value) in attributes {
        let file = directory.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, format!("{value}\n")).unwrap();
    }
}
