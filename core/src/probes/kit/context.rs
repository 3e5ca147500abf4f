//! Sets a worker's process up for its probes, and holds what they share.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::OnceLock;

use super::environment::{self, Reach};
use super::threads::parallel_map;
use crate::hardware::gpu_driver::Driver;
use crate::hardware::{inventory, nccl_settings, processes};
use crate::model::settings::Settings;
use crate::model::{Conditions, Gpu, GpuInfo, PlannedTarget, ProbeError, Vendor};
use crate::sys::gpu::Runtime;
use crate::sys::{memory, process};

/// What the probes of one worker share.
pub(crate) struct WorkerContext {
    pub(in crate::probes) settings: Settings,
    pub(in crate::probes) nccl_log: File,
    pub(in crate::probes) vendor: Vendor,
    /// The node's NCCL settings that apply to this worker: all but those that it overrides.
    pub(in crate::probes) nccl_settings: BTreeMap<String, String>,
    driver: OnceLock<Option<Driver>>,
}

impl WorkerContext {
    /// Sets the process's environment, so it must come before any vendor library is loaded.
    ///
    /// `shared_log` is for NCCL's log, where a user wants to read that.
    pub fn prepare(
        settings: Settings,
        targets: &[PlannedTarget],
        reach: Reach,
        shared_log: Option<File>,
    ) -> Result<Self, ProbeError> {
        let log_variables = environment::log_variables(shared_log.is_some());
        let nccl_log = match shared_log {
            Some(file) => file,
            None => memory::anonymous_file().map_err(ProbeError::system("create a log file"))?,
        };
        let gpus: Vec<_> = targets.iter().flat_map(PlannedTarget::gpus).collect();
        let vendor = gpus.first().map_or(Vendor::Nvidia, |gpu| gpu.vendor);
        let mut nccl_settings = nccl_settings::read(vendor);
        let overrides = environment::nccl_overrides(&settings, reach, &nccl_log);
        for (name, _) in &overrides {
            nccl_settings.remove(*name);
        }
        environment::set_up(&settings, vendor, &gpus);
        process::set_environment(&overrides);
        process::set_environment(&log_variables);
        Ok(Self {
            settings,
            nccl_log,
            vendor,
            nccl_settings,
            driver: OnceLock::new(),
        })
    }

    /// The GPU driver, which is loaded at first use. `None` if it cannot be.
    pub(in crate::probes) fn driver(&self) -> Option<&Driver> {
        self.driver
            .get_or_init(|| Driver::load(&self.settings, self.vendor).ok())
            .as_ref()
    }

    pub(in crate::probes) fn runtime(&self) -> Result<Runtime, ProbeError> {
        Runtime::load(&self.settings.libraries, self.vendor)
    }

    /// Makes the contexts of the GPUs at these addresses at once, and calls `on_done` as each has been tried.
    ///
    /// A context stays until the process ends. An error is left for the probe of that GPU, which meets it again.
    pub fn make_contexts<'a>(
        &self,
        addresses: impl IntoIterator<Item = &'a str>,
        on_done: impl Fn(&'a str) + Sync,
    ) {
        let Ok(runtime) = self.runtime() else { return };
        let _ = parallel_map(addresses, |address| {
            let opened = runtime.open(address);
            on_done(address);
            opened.map(drop)
        });
    }

    /// Whether the driver lists a process on the GPU that is neither ours nor a resident.
    ///
    /// `count_ours` says how many of our processes may have opened the GPU by now.
    pub fn has_foreign_process(&self, address: &str, count_ours: impl Fn() -> usize) -> bool {
        let mut listed = self
            .driver()
            .and_then(|driver| driver.processes(address))
            .unwrap_or_default();
        processes::add_names(&mut listed, &self.settings.path.procfs);
        listed.retain(|listed| !listed.is_resident(&self.settings.guard.residents));
        let recognised = listed
            .iter()
            .filter(|listed| process::is_in_our_group(listed.pid))
            .count();
        if recognised == 0 {
            // The ids may be of another namespace, and then they can only be counted.
            return listed.len() > count_ours();
        }
        listed.len() > recognised
    }

    /// The GPU's place and links.
    pub(in crate::probes) fn describe(&self, gpu: &Gpu) -> GpuInfo {
        let mut info = inventory::gpu(&self.settings, gpu.vendor, &gpu.address);
        if let Some(driver) = self.driver() {
            driver.describe(&mut info, &[]);
        }
        info
    }

    /// The state of the GPUs. Ask right after the timed transfer, before their clocks fall.
    pub(in crate::probes) fn conditions(&self, gpus: &[Gpu]) -> Conditions {
        let Some(driver) = self.driver() else {
            return Conditions::default();
        };
        Conditions {
            driver_version: driver.version(),
            gpus: gpus
                .iter()
                .filter_map(|gpu| driver.condition(&gpu.address))
                .collect(),
            ..Conditions::default()
        }
    }
}
