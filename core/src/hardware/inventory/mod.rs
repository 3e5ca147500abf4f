//! The inventory, from sysfs and from the vendors' libraries. It is taken in a worker.

mod host;
mod nics;
mod platform;
mod software;

use std::path::Path;

pub(crate) use host::name_host;
pub(crate) use platform::is_virtual_machine;

use crate::hardware::gpu_driver::{self, Driver};
use crate::hardware::{nccl_settings, network_cards, pci, processes, rdma, switches};
use crate::model::settings::Settings;
use crate::model::{
    Cabling, GpuInfo, Inventory, InventorySource, PciDevice, ProbeError, ProbeSetUp, Topology,
    Vendor, text,
};
use crate::sys::nccl::Nccl;
use crate::sys::sysfs;
use crate::topology;

/// The part of the inventory that needs no vendor library, so it is there even if the driver hangs.
pub(crate) fn from_sysfs(settings: &Settings, last_cabling: &Cabling) -> Inventory {
    let root = &settings.path.sysfs;
    let gpu_driver::GpusOnBus { vendor, addresses } = gpu_driver::on_bus(settings);
    let (cabling, nics, unlisted_functions) = rdma::with_steady_ports(settings, |ports| {
        let cabling = switches::read(settings, &ports, last_cabling);
        let nics = nics::describe(settings, &ports, &cabling);
        (cabling, nics, network_cards::unlisted(root, &ports))
    });
    let mut topology = Topology {
        gpus: addresses
            .iter()
            .map(|address| gpu(settings, vendor, address))
            .collect(),
        nics,
        unlisted_functions,
        nvswitches: nvswitches(root),
        host: host::describe(settings, vendor),
        lists_the_bus: pci::is_listed(root),
        ..Topology::default()
    };
    topology::complete(&mut topology, PciDevice::place);

    let lacks_acs = topology
        .endpoints()
        .flat_map(|(_, pci)| pci.bridges())
        .any(|bridge| bridge.acs_redirect.is_none());
    let mut inventory = Inventory {
        topology,
        unread: Vec::new(),
        cabling,
    };
    if !inventory.topology.lists_the_bus {
        let why = format!("{} lists nothing", pci::directory(root, "").display());
        inventory.add_unread(InventorySource::PciBus, why);
    }
    if lacks_acs {
        inventory.add_unread(
            InventorySource::Acs,
            "reading it takes root, or CAP_SYS_ADMIN",
        );
    }
    inventory
}

fn nvswitches(sysfs_root: &Path) -> Vec<PciDevice> {
    pci::nvswitches(sysfs_root)
        .iter()
        .filter_map(|address| pci::device_at(sysfs_root, address))
        .collect()
}

/// What sysfs says of one GPU.
pub(crate) fn gpu(settings: &Settings, vendor: Vendor, address: &str) -> GpuInfo {
    let root = &settings.path.sysfs;
    let directory = pci::directory(root, address);
    let pci = pci::describe(root, &directory).unwrap_or_else(|| PciDevice {
        address: address.to_owned(),
        ..PciDevice::default()
    });
    GpuInfo {
        // A machine with one NUMA node names none for its devices.
        numa_node: pci
            .numa_node
            .or_else(|| sysfs::number(root.join("devices/system/node/online"))),
        cpus: sysfs::text(directory.join("local_cpulist")).map(|cpus| text::one_line(&cpus)),
        vendor: Some(vendor),
        pci: Some(pci),
        ..GpuInfo::default()
    }
}

/// Adds what the GPU driver and NCCL say.
pub(crate) fn add_vendors_view(inventory: &mut Inventory, settings: &Settings) {
    let vendor = if inventory.topology.is_amd() {
        Vendor::Amd
    } else {
        Vendor::Nvidia
    };
    match Driver::load(settings, vendor) {
        Ok(driver) => add_drivers_view(inventory, &driver, settings),
        // A node without GPUs needs no driver.
        Err(_) if inventory.topology.gpus.is_empty() => {}
        Err(error) => inventory.add_unread(InventorySource::Driver, error.detail),
    }
    if !inventory.topology.gpus.is_empty() {
        match nccl_version(settings, vendor) {
            Ok(version) => add_version(&mut inventory.topology, "nccl", Some(version)),
            Err(error) => inventory.add_unread(InventorySource::Nccl, error.detail),
        }
    }
    topology::complete(&mut inventory.topology, PciDevice::place);
}

fn nccl_version(settings: &Settings, vendor: Vendor) -> Result<String, ProbeError> {
    let [major, minor, patch] = Nccl::load(&settings.libraries, vendor)?.version()?;
    Ok(format!("{major}.{minor}.{patch}"))
}

fn add_drivers_view(inventory: &mut Inventory, driver: &Driver, settings: &Settings) {
    let topology = &mut inventory.topology;
    // A sandbox can have GPUs and no bus, so the driver lists them. A sysfs tree from another
    // machine must not get this one's GPUs.
    let is_own_sysfs = settings.path.sysfs == Settings::default().path.sysfs;
    if topology.gpus.is_empty() && !topology.lists_the_bus && is_own_sysfs {
        for listed in driver.gpus(&[]).unwrap_or_default() {
            topology
                .gpus
                .push(gpu(settings, listed.vendor, &listed.address));
        }
    }
    add_version(topology, "driver", driver.version());
    add_version(topology, "cuda", driver.cuda_version());

    let addresses: Vec<_> = topology
        .gpus
        .iter()
        .map(|gpu| gpu.device().to_owned())
        .collect();
    let mut hidden = Vec::new();
    for gpu in &mut topology.gpus {
        let is_shown = driver.describe(gpu, &addresses);
        if !is_shown {
            hidden.push(gpu.device().to_owned());
        }
    }
    for address in hidden {
        let why = "it is on the bus, but the driver does not show it to this process";
        inventory.add_unread(InventorySource::Gpu(address), why);
    }
}

fn add_version(topology: &mut Topology, name: &str, version: Option<String>) {
    if let Some(version) = version {
        topology
            .host
            .software
            .insert(name.to_owned(), text::one_line(&version));
    }
}

/// Adds what only `doctor` asks for.
pub(crate) fn add_slow_facts(topology: &mut Topology, settings: &Settings) {
    topology.host.probe_set_up = Some(probe_set_up(topology, settings));
    if topology.is_amd() {
        topology.host.omniperf = Some(software::omniperf());
        return;
    }
    topology.host.fabric_manager = host::fabric_manager_runs(&settings.path.procfs);
    add_version(topology, "nccl_cuda", software::nccl_cuda_version(settings));
    topology.host.nvshmem = software::nvshmem(settings);
}

fn probe_set_up(topology: &Topology, settings: &Settings) -> ProbeSetUp {
    let mut gpu_modes = Vec::new();
    if !topology.is_amd()
        && let Ok(driver) = Driver::load(settings, Vendor::Nvidia)
    {
        let gpus = topology.gpus.iter();
        gpu_modes.extend(gpus.filter_map(|gpu| driver.modes(gpu.device())));
    }
    let nccl_settings = topology.host.nccl_settings.clone().unwrap_or_default();
    ProbeSetUp {
        gpu_modes,
        sees_every_process: processes::sees_every_process(&settings.path.procfs),
        absent_nccl_files: nccl_settings::absent_files(&nccl_settings),
    }
}
