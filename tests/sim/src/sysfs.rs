//! The sysfs tree of a scenario.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::Scenario;

pub fn generate(root: &Path, scenario: &Scenario) {
    fs::create_dir_all(root.join("bus/pci/devices")).unwrap();
    for gpu in &scenario.gpus {
        let device = Path::new("devices/pci0000:00").join(&gpu.address);
        write(&root.join(&device), &[("vendor", "0x10de"), ("class", "0x030200")]);
        symlink(Path::new("../../..").join(device), root.join("bus/pci/devices").join(&gpu.address)).unwrap();
    }
    // Alternate CPUs are on alternate sockets, so that any machine with two has both.
    for cpu in allowed_cpus() {
        let topology = root.join(format!("devices/system/cpu/cpu{}/topology", cpu.1));
        write(&topology, &[("physical_package_id", &(cpu.0 % 2).to_string())]);
    }
}

fn allowed_cpus() -> impl Iterator<Item = (usize, usize)> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(move |cpu| allowed.is_set(*cpu)).enumerate()
}

fn write(directory: &Path, attributes: &[(&str, &str)]) {
    fs::create_dir_all(directory).unwrap();
    for (name, value) in attributes {
        fs::write(directory.join(name), format!("{value}\n")).unwrap();
    }
}
