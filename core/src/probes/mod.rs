//! The probes. Each has a `plan`, a pure function from the survey to its targets, and a `measure`,
//! which runs in a worker. A passive probe has just an `observe`.

mod amdgpu;
mod collective;
mod driver;
mod gpu_links;
pub(crate) mod holders;
mod host_copy;
mod inventory;
mod kernel_log;
mod knem;
pub(crate) mod nvshmem;
mod pattern;
mod pci;
mod pcie;
pub(crate) mod peer;
mod peer_copy;
mod rdma;
mod staging;
pub(crate) mod survey;
pub(crate) mod sweep;
mod threads;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::OnceLock;

use self::collective::allreduce;
use self::driver::Driver;
use crate::model::settings::Settings;
use crate::model::{
    ALL, Conditions, Gpu, GpuInfo, Obstacle, Probe, ProbeReport, Reason, Seen, Setup, Subject, Survey, TargetReport,
    Vendor,
};
use crate::sys::gpu::Runtime;
use crate::sys::{memory, process};

/// The variables by which a runtime is shown only some GPUs, in the order that they apply.
const VISIBILITY: [&str; 4] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
const KEEP_SCRATCH: &str = "HSA_NO_SCRATCH_RECLAIM";
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The probe's targets on this node, or why it has none. A `thorough` plan adds follow-ups.
pub(crate) fn plan(
    probe: Probe,
    survey: &Survey,
    settings: &Settings,
    thorough: bool,
) -> Result<Vec<Subject>, Obstacle> {
    match probe {
        Probe::Allreduce => allreduce::plan(survey, settings),
        Probe::Pcie => pcie::plan(survey),
        Probe::RdmaLoopback => rdma::loopback::plan(survey, settings),
        Probe::HostCopy => host_copy::plan(survey),
        Probe::Nvshmem => nvshmem::plan(survey, settings),
        Probe::PeerCopy => peer_copy::plan(survey, thorough),
        _ => Ok(Vec::new()),
    }
}

/// The GPUs that this process's variables show it, by the driver's indices or by name.
pub(crate) fn visible(vendor: Vendor, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let [of_rocm, of_hip @ ..] = VISIBILITY;
    if vendor == Vendor::Nvidia {
        return variable("CUDA_VISIBLE_DEVICES");
    }
    match (variable(of_rocm), of_hip.into_iter().find_map(variable)) {
        (Some(outer), Some(inner)) => {
            let within = |name| str::parse(name).map_or(Some(name), |place| outer.split(',').nth(place));
            Some(inner.split(',').map(str::trim).map_while(within).collect::<Vec<_>>().join(","))
        }
        (outer, inner) => outer.or(inner),
    }
}

/// The node's own settings of NCCL or RCCL.
pub(crate) fn nccl_settings(settings: &Settings) -> BTreeMap<String, String> {
    inventory::nccl_settings(driver::on_bus(settings).0)
}

/// The ports as sysfs shows them, without their counters.
pub(crate) fn rdma_ports(settings: &Settings) -> Vec<crate::model::RdmaPort> {
    rdma::adapters::ports(settings)
}

/// Runs a passive probe in this process, and remembers what it needs from one run to the next.
#[derive(Default)]
pub(crate) struct Observer {
    ports: rdma::ports::Ports,
    kernel_log: kernel_log::KernelLog,
}

impl Observer {
    pub fn observe(&mut self, probe: Probe, settings: &Settings) -> ProbeReport {
        let (seen, outcome) = match probe {
            Probe::RdmaPorts => self.ports.observe(settings),
            Probe::Knem => knem::observe(settings),
            _ => match self.kernel_log.observe(settings) {
                Ok(seen) => (seen, Ok(())),
                Err(obstacle) => return ProbeReport::new(probe, vec![whole(Err(obstacle))]),
            },
        };
        ProbeReport { seen: Some(seen), ..ProbeReport::new(probe, vec![whole(outcome)]) }
    }
}

/// Runs a passive probe that needs a worker. Each sight replaces the one before, so that what sysfs
/// shows is not lost when the driver then hangs. A `thorough` one adds what is slow to find out.
pub(crate) fn observe_in_worker(
    probe: Probe,
    settings: &Settings,
    thorough: bool,
    mut send: impl FnMut(Seen),
) -> TargetReport {
    if probe == Probe::GpuLinks {
        return whole(gpu_links::observe(settings, send));
    }
    let mut topology = inventory::from_sysfs(settings);
    send(Seen::Topology(Box::new(topology.clone())));
    inventory::add_vendors_view(&mut topology, settings);
    if thorough {
        inventory::add_slow_facts(&mut topology, settings);
    }
    send(Seen::Topology(Box::new(topology)));
    whole(Ok(()))
}

fn whole(outcome: Result<(), Obstacle>) -> TargetReport {
    TargetReport::unmeasured(ALL, outcome.err().unwrap_or_else(|| Reason::Measured.because("")))
}

/// What the probes of one worker share.
pub(crate) struct Bench {
    settings: Settings,
    nccl_log: File,
    /// As they were before the probe overrode any.
    nccl_settings: BTreeMap<String, String>,
    vendor: Vendor,
    driver: OnceLock<Option<Driver>>,
    ends: peer_copy::Ends,
}

impl Bench {
    /// Sets the process up, so it must come before any vendor library is loaded.
    pub fn prepare(settings: Settings, subjects: &[Subject]) -> Result<Self, Obstacle> {
        let nccl_log = memory::anonymous_file().map_err(Obstacle::system("create a log file"))?;
        let vendor = subjects.iter().flat_map(Subject::gpus).next().map_or(Vendor::Nvidia, |gpu| gpu.vendor);
        let nccl_settings = inventory::nccl_settings(vendor);
        // The runtime is shown only the GPUs that the guard found free, so it cannot touch another.
        let by_address: BTreeMap<_, _> =
            subjects.iter().flat_map(Subject::gpus).map(|gpu| (&gpu.address, runtimes_name(gpu))).collect();
        let visible = by_address.into_values().collect::<Vec<_>>().join(",");
        // HIP would apply the others on top of ROCm's own.
        process::set_environment(&VISIBILITY.map(|name| (name, None)));
        process::set_environment(&[
            (if vendor == Vendor::Amd { "ROCR_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" }, Some(visible.into())),
            ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", None),
            // Otherwise releasing an adapter that was unplugged fails, and `sideway` panics at that.
            ("RDMAV_ALLOW_DISASSOC_DESTROY", Some("1".into())),
        ]);
        // Each hardware queue costs time to make and to free. A probe has a stream a rank, not the default 8.
        if std::env::var_os(QUEUES).is_none() && settings.probes.allreduce.ranks_per_gpu <= 2 {
            process::set_environment(&[(QUEUES, Some("2".into()))]);
        }
        // Without it, some versions of RCCL refuse to start.
        if vendor == Vendor::Amd && std::env::var_os(KEEP_SCRATCH).is_none() {
            process::set_environment(&[(KEEP_SCRATCH, Some("1".into()))]);
        }
        process::set_environment(&collective::environment(&settings, &nccl_log));
        Ok(Self { settings, nccl_log, nccl_settings, vendor, driver: OnceLock::new(), ends: Default::default() })
    }

    fn driver(&self) -> Option<&Driver> {
        self.driver.get_or_init(|| Driver::load(&self.settings, self.vendor).ok()).as_ref()
    }

    fn runtime(&self) -> Result<Runtime, Obstacle> {
        Runtime::load(&self.settings.libraries, self.vendor)
    }

    /// Whether the driver lists a process on the GPU that is not ours. Where it gives the ids of another
    /// namespace, they can only be counted, against how many of `ours` may be there by now.
    pub fn has_stranger(&self, address: &str, ours: impl Fn() -> usize) -> bool {
        let listed = self.driver().and_then(|driver| driver.processes(address)).unwrap_or_default();
        match listed.iter().filter(|pid| process::is_in_our_group(**pid)).count() {
            0 => listed.len() > ours(),
            known => listed.len() > known,
        }
    }

    /// The GPU's place and links.
    fn describe(&self, gpu: &Gpu) -> GpuInfo {
        let mut info = inventory::gpu(&self.settings, gpu.vendor, &gpu.address);
        self.driver().map(|driver| driver.describe(&mut info, &[]));
        info
    }

    /// Ask for these right after the timed transfer, before the clocks fall.
    fn conditions(&self, gpus: &[Gpu]) -> Conditions {
        Conditions {
            driver_version: self.driver().and_then(Driver::version),
            gpus: gpus.iter().filter_map(|gpu| self.driver()?.condition(&gpu.address)).collect(),
            ..Conditions::default()
        }
    }

    pub fn measure(&self, probe: Probe, subject: &Subject) -> TargetReport {
        let measured = match probe {
            Probe::Allreduce => allreduce::measure(self, subject),
            Probe::Pcie => pcie::measure(self, subject),
            Probe::RdmaLoopback => rdma::loopback::measure(self, subject),
            Probe::HostCopy => host_copy::measure(self, subject),
            Probe::Nvshmem => nvshmem::measure(self, subject),
            Probe::PeerCopy => peer_copy::measure(self, subject),
            _ => Err(Reason::WorkerBroken.because("a passive probe has no subjects")),
        };
        measured.unwrap_or_else(|obstacle| TargetReport::unmeasured(&subject.target, obstacle))
    }
}

fn runtimes_name(gpu: &Gpu) -> String {
    gpu.index.filter(|_| gpu.uuid == gpu.address).map_or_else(|| gpu.uuid.clone(), |index| index.to_string())
}

/// The target of a set of GPUs that work together.
fn all_of(survey: &Survey, gpus: Vec<Gpu>) -> Subject {
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address.as_str()).collect();
    let is_all = survey.gpus_on_bus.iter().all(|address| addresses.contains(&address.as_str()));
    Subject::new(if is_all { ALL.to_owned() } else { addresses.join("+") }, crate::model::Part::Gpus(gpus))
}

fn gpu_setup<'a>(size_bytes: usize, gpus: impl IntoIterator<Item = &'a Gpu>) -> Setup {
    Setup::new(size_bytes, gpus.into_iter().map(|gpu| format!("{}={}", gpu.address, gpu.model)))
}

/// How many repeats of a transfer that takes `once` seconds fit in `budget`, within `range`.
fn repeats(once: f64, budget: f64, range: std::ops::RangeInclusive<u32>) -> u32 {
    ((budget / once) as u32).clamp(*range.start(), *range.end())
}
