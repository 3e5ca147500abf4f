//! AMD's GPUs, from the sysfs files of KFD and amdgpu. AMD SMI's interface changes too often to bind to.
//!
//! `xgmi_error` is never read, since that resets it for every other monitor.

mod kfd;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::kfd::Card;
use crate::hardware::pci;
use crate::model::{
    Gpu, GpuCondition, GpuInfo, GpuLinks, GpuProcess, GpuUsage, NvLink, ProbeError, RasErrors,
    Reason, Vendor, text,
};
use crate::sys::{shortage, sysfs};

/// The driver's own memory counts as used: some 300 MB on an idle MI300X.
const DRIVERS_MEMORY: u64 = 1 << 30;
/// Bounds the hardware blocks whose errors are reported, since each is a label's value.
const MAX_RAS_BLOCKS: usize = 32;

/// The driver, with KFD's topology as it was at loading.
pub(crate) struct Amdgpu {
    sysfs_root: PathBuf,
    kfd: kfd::Topology,
}

impl Amdgpu {
    pub fn load(sysfs_root: &Path) -> Result<Self, ProbeError> {
        let kfd = kfd::Topology::read(&sysfs_root.join("class/kfd/kfd/topology/nodes"));
        if kfd.cards.is_empty() && !kfd.has_hidden_nodes {
            return Err(Reason::DriverMissing.because("KFD lists no GPU; amdgpu is not loaded"));
        }
        Ok(Self {
            sysfs_root: sysfs_root.to_owned(),
            kfd,
        })
    }

    /// The module's version, or `in-tree` for the kernel's own, which has none.
    pub fn version(&self) -> String {
        let version = sysfs::text(self.sysfs_root.join("module/amdgpu/version"));
        version.unwrap_or_else(|| "in-tree".to_owned())
    }

    /// The addresses of the GPUs that KFD shows this process.
    pub fn addresses(&self) -> Vec<String> {
        self.kfd.cards.keys().cloned().collect()
    }

    /// The GPUs on the bus that this process may use, and those that are lost.
    pub fn gpus(&self, on_bus: &[String]) -> Vec<Gpu> {
        let mut gpus = Vec::new();
        for (bus_order, address) in (0..).zip(on_bus) {
            let mut gpu = match self.kfd.cards.get(address) {
                Some(card) => self.gpu(address, card, bus_order),
                // It may be another cgroup's.
                None if self.kfd.has_hidden_nodes => continue,
                None => {
                    let lost =
                        Reason::GpuLost.because("it is on the bus, and KFD does not list it");
                    Gpu::unresponsive(address, lost)
                }
            };
            gpu.vendor = Vendor::Amd;
            gpus.push(gpu);
        }
        gpus
    }

    fn gpu(&self, address: &str, card: &Card, bus_order: u32) -> Gpu {
        let minor = card.properties.get("drm_render_minor");
        Gpu {
            index: Some(card.index),
            bus_order: Some(bus_order),
            minor: minor.map(|minor| minor as u32),
            usage: self.usage(address, card),
            ..Gpu::idle(
                address.to_owned(),
                uuid(address, card),
                self.model(address, card),
            )
        }
    }

    fn usage(&self, address: &str, card: &Card) -> Result<GpuUsage, ProbeError> {
        let Some(processes) = self.listed_processes(address) else {
            return Err(Reason::GpuStateUnknown.because("KFD's list of processes cannot be read"));
        };
        let used_bytes = self.number(address, "mem_info_vram_used").unwrap_or(0);
        let busy_percent = self.number(address, "gpu_busy_percent");
        Ok(GpuUsage {
            processes,
            used_bytes: Some(used_bytes.saturating_sub(DRIVERS_MEMORY)),
            utilisation_percent: busy_percent.map(|percent| percent as u32),
            mig: card.gpu_ids.len() > 1,
            ..GpuUsage::default()
        })
    }

    pub fn listed_processes(&self, address: &str) -> Option<Vec<GpuProcess>> {
        let pids = self.processes(address)?.into_iter();
        let processes = pids.map(|pid| GpuProcess {
            pid,
            ..GpuProcess::default()
        });
        Some(processes.collect())
    }

    /// The processes that have memory or a queue on the GPU. KFD lists them whatever their namespace.
    fn processes(&self, address: &str) -> Option<BTreeSet<u32>> {
        let card = self.kfd.cards.get(address)?;
        let gpu_ids: Vec<u64> = card.gpu_ids.iter().copied().collect::<Option<_>>()?;
        let list = self.sysfs_root.join("class/kfd/kfd/proc");
        if list.read_dir().inspect_err(shortage::note).is_err() {
            return None;
        }
        let users = sysfs::names(&list).into_iter().filter(|pid| {
            let process = list.join(pid);
            has_memory_on(&process, &gpu_ids) || has_queue_on(&process, &gpu_ids)
        });
        Some(users.filter_map(|pid| pid.parse().ok()).collect())
    }

    /// Fills in what the driver knows of `gpu`. False if KFD does not list it.
    pub fn describe(&self, gpu: &mut GpuInfo, peers: &[String]) -> bool {
        let Some((address, card)) = self.kfd.cards.get_key_value(gpu.device()) else {
            return false;
        };
        gpu.uuid = Some(uuid(address, card));
        gpu.serial = self.attribute(address, "serial_number");
        gpu.model = Some(self.model(address, card));
        gpu.firmware = self.attribute(address, "vbios_version");
        gpu.architecture = architecture(card);
        gpu.hive = card
            .properties
            .get("hive_id")
            .map(|hive| format!("{hive:016x}"));
        gpu.partitions = Some(card.gpu_ids.len() as u32);
        gpu.nvlinks = self.xgmi_links(card);
        let slowest_link = card.peers.values().flatten().copied().reduce(f64::min);
        gpu.nvlink_bytes_per_second = slowest_link.filter(|rate| *rate > 0.0);
        gpu.peer_access = peers
            .iter()
            .filter(|peer| *peer != address && self.kfd.cards.contains_key(*peer))
            .map(|peer| (peer.clone(), card.peers.contains_key(peer)))
            .collect();
        true
    }

    /// `None` where some peers cannot be seen, since that would look like lost links.
    fn xgmi_links(&self, card: &Card) -> Option<Vec<NvLink>> {
        if self.kfd.has_hidden_nodes {
            return None;
        }
        let peers = card.peers.iter().filter(|(_, rate)| rate.is_some());
        let links = (0..).zip(peers).map(|(index, (peer, rate))| NvLink {
            index,
            is_up: true,
            is_asleep: false,
            far_end: Some(peer.clone()),
            bytes_per_second: *rate,
        });
        Some(links.collect())
    }

    pub fn link_counters(&self, address: &str) -> Option<GpuLinks> {
        let card = self.kfd.cards.get(address)?;
        let mut counters = GpuLinks {
            device: address.to_owned(),
            ras_errors: ras_errors(&self.directory(address).join("ras")),
            pcie_replays: self.number(address, "pcie_replay_count"),
            ..GpuLinks::default()
        };
        if let Some(links) = self.xgmi_links(card) {
            counters.nvlinks_up = Some(links.len());
            // KFD lists no link that is down.
            counters.nvlinks_down = Some(0);
        }
        if let Some(xgmi_errors) = counters.ras_errors.get("xgmi_wafl") {
            for (level, count) in xgmi_errors.by_level() {
                counters.nvlink_errors.insert(level.to_owned(), count);
            }
        }
        Some(counters)
    }

    /// Whether the GPU has run any work lately.
    pub fn is_working(&self, address: &str) -> Option<bool> {
        Some(self.number(address, "gpu_busy_percent")? > 0)
    }

    /// The GPU's power limit. The clocks are left out: they fall within milliseconds of the last transfer.
    pub fn condition(&self, address: &str) -> Option<GpuCondition> {
        let card = self.kfd.cards.get(address)?;
        Some(GpuCondition {
            device: address.to_owned(),
            uuid: Some(uuid(address, card)),
            power_limit_watts: self.power_limit_watts(address),
            ..GpuCondition::default()
        })
    }

    fn power_limit_watts(&self, address: &str) -> Option<f64> {
        let monitor = sysfs::names(self.directory(address).join("hwmon")).pop()?;
        let microwatts = self.number(address, &format!("hwmon/{monitor}/power1_cap"))?;
        Some(microwatts as f64 / 1e6)
    }

    fn model(&self, address: &str, card: &Card) -> String {
        let device_id = card.properties.get("device_id").unwrap_or(0);
        self.attribute(address, "product_name")
            .unwrap_or_else(|| format!("AMD {device_id:04x}"))
    }

    fn directory(&self, address: &str) -> PathBuf {
        pci::directory(&self.sysfs_root, address)
    }

    /// The text of one of the GPU's files, unless it is empty.
    fn attribute(&self, address: &str, name: &str) -> Option<String> {
        sysfs::line(self.directory(address).join(name))
    }

    fn number(&self, address: &str, name: &str) -> Option<u64> {
        self.attribute(address, name)?.parse().ok()
    }
}

/// The card's UUID as ROCm spells it. Older cards have none, so the address stands in.
fn uuid(address: &str, card: &Card) -> String {
    match card.properties.get("unique_id") {
        Some(id) => format!("GPU-{id:016x}"),
        None => address.to_owned(),
    }
}

/// Such as `gfx90a`, which KFD writes as 90010.
fn architecture(card: &Card) -> Option<String> {
    let version = card.properties.get("gfx_target_version")?;
    let major = version / 10_000;
    let minor = version / 100 % 100;
    let stepping = version % 100;
    Some(format!("gfx{major}{minor:x}{stepping:x}"))
}

fn has_memory_on(process: &Path, gpu_ids: &[u64]) -> bool {
    gpu_ids
        .iter()
        .filter_map(|id| sysfs::number::<u64>(process.join(format!("vram_{id}"))))
        .any(|bytes| bytes > 0)
}

fn has_queue_on(process: &Path, gpu_ids: &[u64]) -> bool {
    let queues = process.join("queues");
    sysfs::names(&queues)
        .iter()
        .filter_map(|queue| sysfs::number(queues.join(queue).join("gpuid")))
        .any(|id| gpu_ids.contains(&id))
}

/// The error counts in a GPU's `ras` directory, by hardware block.
fn ras_errors(directory: &Path) -> BTreeMap<String, RasErrors> {
    sysfs::names(directory)
        .iter()
        .filter_map(|file| {
            let block = file
                .strip_suffix("_err_count")
                .or(file.strip_prefix("aca_"))?;
            Some((text::slug(block), read_ras_file(&directory.join(file))?))
        })
        .take(MAX_RAS_BLOCKS)
        .collect()
}

/// Reads lines such as `ue: 0` and `ce: 3`.
fn read_ras_file(path: &Path) -> Option<RasErrors> {
    let text = sysfs::text(path)?;
    let count = |key| {
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    };
    Some(RasErrors {
        corrected: count("ce:")?,
        uncorrected: count("ue:")?,
    })
}
