//! The machine, its software and this process's limits.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::platform;
use crate::hardware::{knem, nccl_settings};
use crate::model::settings::{Settings, parse_size};
use crate::model::{Host, Knem, Vendor, text};
use crate::sys::{proc, sysfs};

const MAX_INTERFACES: usize = 1000;
const PEER_MEMORY_MODULES: [&str; 2] = ["nvidia_peermem", "nv_peer_mem"];

pub(crate) fn describe(settings: &Settings, vendor: Vendor) -> Host {
    let procfs = &settings.path.procfs;
    let sysfs_root = &settings.path.sysfs;
    let mut software = BTreeMap::new();
    if let Some(release) = sysfs::text(procfs.join("sys/kernel/osrelease")) {
        software.insert("kernel".to_owned(), text::one_line(&release));
    }
    Host {
        software,
        nccl_settings: Some(nccl_settings::read(vendor)),
        virtual_machine: platform::is_virtual_machine(&settings.path),
        is_arm: platform::is_arm(procfs),
        sets_acs: platform::sets_acs(procfs),
        memlock_bytes: memlock_bytes(),
        shm_bytes: shm_bytes(procfs),
        peer_memory: PEER_MEMORY_MODULES
            .iter()
            .any(|module| sysfs_root.join("module").join(module).exists()),
        open_driver: sysfs::text(procfs.join("driver/nvidia/version"))
            .map(|version| version.contains("Open Kernel Module")),
        fabric_manager: None,
        nvshmem: None,
        omniperf: None,
        probe_set_up: None,
        interfaces: sysfs::names(sysfs_root.join("class/net"))
            .iter()
            .take(MAX_INTERFACES)
            .map(|name| text::one_line(name))
            .collect(),
        knem: knem_without_counters(settings),
    }
}

/// Snapshots take the node's name from the settings. This sets the kernel's, if they have none.
pub(crate) fn name_host(settings: &mut Settings) {
    if settings.host.is_none() {
        let name = sysfs::text(settings.path.procfs.join("sys/kernel/hostname"));
        settings.host = name.map(|name| text::one_line(&name));
    }
}

/// The most memory that this process could lock. `None` if there is no limit.
fn memlock_bytes() -> Option<u64> {
    let capabilities = rustix::thread::capabilities(None);
    if capabilities.is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK)) {
        return None;
    }
    getrlimit(Resource::Memlock).maximum
}

/// The size that `/dev/shm` was mounted with.
fn shm_bytes(procfs: &Path) -> Option<u64> {
    let mount = proc::mount_at(procfs, "/dev/shm")?;
    let size = mount.fs_mntops.get("size")?.as_deref()?;
    parse_size(size).ok()
}

fn knem_without_counters(settings: &Settings) -> Option<Knem> {
    let mut knem = knem::read(settings).module?;
    knem.counters.clear();
    Some(knem)
}

/// Whether the fabric manager runs. `None` where the host's processes cannot be seen.
///
/// It reads every process's name, so only `doctor` asks.
pub(crate) fn fabric_manager_runs(procfs: &Path) -> Option<bool> {
    let name_of = |pid: &str| sysfs::text(procfs.join(pid).join("comm"));
    // The kernel cuts `nv-fabricmanager` short.
    let runs = sysfs::names(procfs)
        .iter()
        .filter_map(|pid| name_of(pid))
        .any(|name| name.starts_with("nv-fabricmanage"));
    let sees_the_host = name_of("2").as_deref() == Some("kthreadd");
    if runs || sees_the_host {
        Some(runs)
    } else {
        None
    }
}
