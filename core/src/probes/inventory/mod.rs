//! `topology`: the inventory, from sysfs and then from the vendors' libraries. It runs in a worker.

mod host;
mod nics;

pub(crate) use host::nccl_settings;

use super::pci;
use crate::model::settings::Settings;
use crate::model::{GpuInfo, PciDevice, Topology, text};
use crate::sys::nccl::Nccl;
use crate::sys::nvml::Nvml;
use crate::sys::sysfs;
use crate::topology;

/// What needs no vendor library, and so is there even if the driver hangs.
pub(crate) fn from_sysfs(settings: &Settings) -> Topology {
    let root = &settings.path.sysfs;
    let describe = |address: &String| pci::describe(root, &pci::directory(root, address));
    let mut topology = Topology {
        gpus: pci::gpus(root).iter().map(|address| gpu(settings, address)).collect(),
        nics: nics::describe(settings),
        nvswitches: pci::nvswitches(root).iter().filter_map(describe).collect(),
        host: host::describe(settings),
        lists_the_bus: !sysfs::names(pci::directory(root, "")).is_empty(),
        ..Topology::default()
    };
    if !topology.lists_the_bus {
        topology.unread.push(format!("the PCI bus: {} lists nothing", pci::directory(root, "").display()));
    }
    if topology.endpoints().any(|(_, pci)| pci.bridges().iter().any(|bridge| bridge.acs_redirect.is_none())) {
        topology.unread.push("ACS: reading it takes root, or CAP_SYS_ADMIN".to_owned());
    }
    topology::complete(&mut topology, PciDevice::place);
    topology
}

pub(super) fn gpu(settings: &Settings, address: &str) -> GpuInfo {
    let (root, directory) = (&settings.path.sysfs, pci::directory(&settings.path.sysfs, address));
    let pci = pci::describe(root, &directory)
        .unwrap_or_else(|| PciDevice { address: address.to_owned(), ..PciDevice::default() });
    GpuInfo {
        // A machine with one node gives its devices none.
        numa_node: pci.numa_node.or_else(|| sysfs::number(root.join("devices/system/node/online"))),
        cpus: sysfs::text(directory.join("local_cpulist")).map(|cpus| text::one_line(&cpus)),
        pci: Some(pci),
        ..GpuInfo::default()
    }
}

pub(crate) fn add_vendors_view(topology: &mut Topology, settings: &Settings) {
    match Nvml::load(&settings.libraries.nvml) {
        Ok(nvml) => add_nvml(topology, &nvml, settings),
        Err(obstacle) if !topology.gpus.is_empty() => topology.unread.push(format!("the driver: {}", obstacle.detail)),
        Err(_) => {}
    }
    if !topology.gpus.is_empty() {
        match Nccl::load(&settings.libraries.nccl).and_then(|nccl| nccl.version()) {
            Ok([major, minor, patch]) => {
                drop(topology.host.software.insert("nccl".to_owned(), format!("{major}.{minor}.{patch}")))
            }
            Err(obstacle) => topology.unread.push(format!("NCCL: {}", obstacle.detail)),
        }
    }
    topology::complete(topology, PciDevice::place);
}

fn add_nvml(topology: &mut Topology, nvml: &Nvml, settings: &Settings) {
    // A sandbox can have GPUs and no bus. A tree from another machine must not get this one's.
    if !topology.lists_the_bus && settings.path.sysfs == Settings::default().path.sysfs {
        topology.gpus = nvml.gpus(&[]).unwrap_or_default().iter().map(|found| gpu(settings, &found.address)).collect();
    }
    let versions = [("driver", nvml.driver_version()), ("cuda", nvml.cuda_version())];
    topology
        .host
        .software
        .extend(versions.into_iter().filter_map(|(name, version)| Some((name.to_owned(), text::one_line(&version?)))));
    let addresses: Vec<_> = topology.gpus.iter().map(|gpu| gpu.device().to_owned()).collect();
    for gpu in &mut topology.gpus {
        if !nvml.describe(gpu, &addresses) {
            topology.unread.push(format!(
                "GPU {}: it is on the bus, but the driver does not show it to this process",
                gpu.device()
            ));
        }
    }
}

pub(crate) fn add_slow_facts(topology: &mut Topology, settings: &Settings) {
    topology.host.fabric_manager = host::fabric_manager_runs(&settings.path.procfs);
    topology.host.software.extend(nccl_cuda_version(settings).map(|version| ("nccl_cuda".to_owned(), version)));
}

/// The CUDA that the NCCL library was built with. It is only in the text of its version line.
fn nccl_cuda_version(settings: &Settings) -> Option<String> {
    use std::io::Read;
    const MARKER: &[u8] = b"+cuda";
    let _loaded = Nccl::load(&settings.libraries.nccl).ok()?;
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let path = maps
        .lines()
        .filter_map(|line| line.find('/').map(|start| &line[start..]))
        .find(|path| path.contains("libnccl"))?;
    // The strings come before the hundreds of megabytes of device code.
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(64 << 20).read_to_end(&mut bytes).ok()?;
    let after_markers = bytes.windows(MARKER.len() + 5).filter_map(|window| window.strip_prefix(MARKER));
    let versions = after_markers.map(|text| {
        text.iter().map(|byte| char::from(*byte)).take_while(|c| c.is_ascii_digit() || *c == '.').collect()
    });
    versions.into_iter().find(|version: &String| version.contains('.'))
}
