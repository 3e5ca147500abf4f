//! Looks at the node before and after a probe. It loads NVML, so it runs in a worker.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::settings::{Paths, Settings};
use crate::model::{CpuSocket, Reason, Survey, text};
use crate::sys::nvml::Nvml;
use crate::sys::{cpu, sysfs};

const NVIDIA: u32 = 0x10de;
const DISPLAY_CLASS: u32 = 0x03;

pub(crate) fn take(settings: &Settings) -> Survey {
    let gpus_on_bus = gpus_on_bus(&settings.path.sysfs);
    let nvml = Nvml::load(&settings.libraries.nvml);
    let driver_version = nvml.as_ref().ok().and_then(Nvml::driver_version);
    let no_gpu = || Reason::NoGpu.because("no GPU on the PCI bus");
    let gpus = match nvml.and_then(|nvml| nvml.gpus(&gpus_on_bus)) {
        Ok(gpus) if !gpus.is_empty() => Ok(gpus),
        Ok(_) if gpus_on_bus.is_empty() => Err(no_gpu()),
        Ok(_) => Err(Reason::GpuStateUnknown.because("the driver shows this process none of the GPUs on the bus")),
        Err(obstacle) if obstacle.reason == Reason::DriverMissing && gpus_on_bus.is_empty() => Err(no_gpu()),
        Err(obstacle) => Err(obstacle),
    };
    Survey { gpus, gpus_on_bus, driver_version, sockets: sockets(&settings.path) }
}

fn gpus_on_bus(root: &Path) -> Vec<String> {
    let devices = root.join("bus/pci/devices");
    let mut addresses = sysfs::names(&devices);
    addresses.retain(|address| {
        let device = devices.join(address);
        sysfs::hex(device.join("vendor")) == Some(NVIDIA)
            && sysfs::hex(device.join("class")).is_some_and(|class| class >> 16 == DISPLAY_CLASS)
            // A GPU that is passed to a virtual machine is that machine's to watch.
            && !sysfs::link_name(device.join("driver")).is_some_and(|driver| driver.contains("vfio"))
    });
    addresses
}

fn sockets(paths: &Paths) -> Vec<CpuSocket> {
    let cpuinfo = sysfs::text(paths.procfs.join("cpuinfo")).unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = text::one_line(model.unwrap_or_default().1);
    let mut by_socket = BTreeMap::<u32, Vec<usize>>::new();
    for cpu in cpu::allowed() {
        let package = paths.sysfs.join(format!("devices/system/cpu/cpu{cpu}/topology/physical_package_id"));
        by_socket.entry(sysfs::number(package).unwrap_or(0)).or_default().push(cpu);
    }
    by_socket.into_iter().map(|(id, cpus)| CpuSocket { id, model: model.clone(), cpus }).collect()
}
