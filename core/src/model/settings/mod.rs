//! What can be set. Every field has a default.
//!
//! The serde form is that of the exporter's settings file, with durations such as `5m`, sizes such
//! as `256MiB` and shares such as `8%`.

mod spelling;
mod validation;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Probe;
pub use spelling::parse_duration;
pub use validation::InvalidSetting;

const MIB: u64 = 1 << 20;
const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// Declares a section of settings, each field beside its default.
macro_rules! section {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

/// Declares a probe's section: the fields that all probes share, then its own.
macro_rules! probe_section {
    ($(#[$doc:meta])* $name:ident every $period:expr, within $timeout:expr, { $($own:tt)* }) => {
        section! {
            $(#[$doc])*
            $name {
                /// Whether the probe runs.
                enabled: bool = true,
                /// The time between routine runs.
                #[serde(with = "spelling::duration")]
                period: Duration = $period,
                /// How long a run may take before it is killed.
                #[serde(with = "spelling::duration")]
                timeout: Duration = $timeout,
                $($own)*
            }
        }

        impl $name {
            fn timing(&self) -> Timing {
                Timing { enabled: self.enabled, period: self.period, timeout: self.timeout }
            }
        }
    };
}

section! {
    /// All settings of a monitor.
    ///
    /// ```
    /// let mut settings = linkpulse_core::Settings::default();
    /// settings.probes.host_copy.enabled = false;
    /// settings.baseline.bandwidth_margin = Some(0.08);
    /// assert!(settings.validate().is_ok());
    /// ```
    Settings {
        /// Where baselines are kept.
        state: State = State::default(),
        /// Where the kernel's file systems are mounted.
        path: Paths = Paths::default(),
        /// Where the vendors' libraries are.
        libraries: Libraries = Libraries::default(),
        /// What runs, and how often.
        probes: Probes = Probes::default(),
        /// When a GPU counts as free.
        guard: Guard = Guard::default(),
        /// How readings are judged.
        baseline: Baseline = Baseline::default(),
    }
}

section! {
    /// Where baselines are kept.
    State {
        /// The state directory. `None` is `/var/lib/linkpulse` for root, and `linkpulse` in the
        /// XDG state directory for anyone else.
        dir: Option<PathBuf> = None,
    }
}

section! {
    /// Where the kernel's file systems are mounted.
    Paths {
        /// The root of sysfs.
        sysfs: PathBuf = "/sys".into(),
        /// The root of procfs.
        procfs: PathBuf = "/proc".into(),
        /// The device directory.
        dev: PathBuf = "/dev".into(),
    }
}

section! {
    /// The vendors' libraries: a path, or a bare name for the dynamic loader to find.
    Libraries {
        /// The NVIDIA Management Library.
        nvml: PathBuf = "libnvidia-ml.so.1".into(),
        /// The CUDA driver library.
        cuda: PathBuf = "libcuda.so.1".into(),
        /// NCCL.
        nccl: PathBuf = "libnccl.so.2".into(),
    }
}

section! {
    /// What runs, and how often.
    Probes {
        /// The `allreduce` probe.
        allreduce: Allreduce = Allreduce::default(),
        /// The `pcie` probe.
        pcie: Pcie = Pcie::default(),
        /// The `host_copy` probe.
        host_copy: HostCopy = HostCopy::default(),
    }
}

probe_section! {
    /// The `allreduce` probe.
    Allreduce every minutes(5), within minutes(2), {
        /// Bytes that each rank contributes. Another size has another baseline.
        #[serde(with = "spelling::size")]
        size: u64 = 256 * MIB,
        /// For tests on one GPU; more than 1 needs NCCL 2.30.
        ranks_per_gpu: u32 = 1,
    }
}

probe_section! {
    /// The `pcie` probe.
    Pcie every minutes(5), within minutes(1), {
        /// Bytes in one copy.
        #[serde(with = "spelling::size")]
        size: u64 = 16 * MIB,
    }
}

probe_section! {
    /// The `host_copy` probe.
    HostCopy every minutes(5), within minutes(1), {
        /// Bytes in one copy.
        #[serde(with = "spelling::size")]
        size: u64 = 16 * MIB,
    }
}

section! {
    /// When a GPU counts as free.
    Guard {
        /// Used GPU memory, beyond the driver's reservation, that still counts as idle.
        #[serde(with = "spelling::size")]
        idle_memory: u64 = 32 * MIB,
        /// How often a skipped target is looked at again.
        #[serde(with = "spelling::duration")]
        retry_interval: Duration = Duration::from_secs(30),
        /// How long the driver may take to say who holds the GPUs.
        #[serde(with = "spelling::duration")]
        timeout: Duration = minutes(1),
    }
}

section! {
    /// How readings are judged.
    Baseline {
        /// Samples whose median becomes the baseline.
        samples: u32 = 12,
        /// The time between those samples.
        #[serde(with = "spelling::duration")]
        learn_interval: Duration = Duration::from_secs(10),
        /// Samples in a row that change a verdict, either way.
        confirmations: u32 = 6,
        /// The least time between those samples.
        #[serde(with = "spelling::duration")]
        confirm_interval: Duration = minutes(1),
        /// The share by which a bandwidth may fall. `None` learns one between 5% and 15%.
        #[serde(with = "spelling::share")]
        bandwidth_margin: Option<f64> = None,
        /// The share by which a latency may rise. `None` learns one between 20% and 50%.
        #[serde(with = "spelling::share")]
        latency_margin: Option<f64> = None,
    }
}

/// What the scheduler needs to know of any probe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub enabled: bool,
    pub period: Duration,
    pub timeout: Duration,
}

impl Settings {
    pub(crate) fn timing(&self, probe: Probe) -> Timing {
        match probe {
            Probe::Allreduce => self.probes.allreduce.timing(),
            Probe::Pcie => self.probes.pcie.timing(),
            Probe::HostCopy => self.probes.host_copy.timing(),
        }
    }

    pub(crate) fn enabled_probes(&self) -> Vec<Probe> {
        let all = Probe::ALL.iter().copied();
        all.filter(|probe| self.timing(*probe).enabled).collect()
    }
}
