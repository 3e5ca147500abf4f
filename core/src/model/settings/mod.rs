//! What can be set. Every field has a default.
//!
//! The serde form is that of the exporter's settings file, with durations such as `5m`, sizes such
//! as `256MiB` and shares such as `8%`.

pub(super) mod allowed;
pub(super) mod port_pairs;
pub(super) mod section;
pub(super) mod spelling;

use std::path::PathBuf;
use std::time::Duration;

pub use self::allowed::InvalidSetting;
use self::allowed::{Allowed, Bytes, Count, Share, UP_TO_A_WEEK, UP_TO_A_YEAR};
pub(crate) use self::port_pairs::parse_port_pair;
use self::section::{Timing, section};
pub use self::spelling::{parse_duration, parse_size, spell_size};
// `Probes`, and the section of each probe.
pub use super::probe::sections::*;
use super::units::{GIB, MIB, minutes};
use super::{Probe, host_list};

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
        /// Which RDMA ports are looked at.
        rdma: Rdma = Rdma::default(),
        /// When a GPU counts as free.
        guard: Guard = Guard::default(),
        /// How readings are judged.
        baseline: Baseline = Baseline::default(),
        /// How jobs' own collectives are taken in.
        jobs: Jobs = Jobs::default(),
        /// The peers with which the cables and switches are tested.
        fabric: Fabric = Fabric::default(),
        /// The name that snapshots give this node. `None` is the kernel's host name.
        /// It is not in the serde form: the exporter sets it from its own `node.name`.
        #[serde(skip)]
        host: Option<String> = None,
        /// The probes whose period is never [stretched](Guard::idle_share), although it has its default value.
        /// It is not in the serde form: the exporter lists each probe whose period it is given.
        #[serde(skip)]
        fixed_periods: Vec<Probe> = Vec::new(),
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
        /// NVSHMEM's host library. A bare name is first looked for under `NVSHMEM_HOME`.
        nvshmem: PathBuf = "libnvshmem_host.so.3".into(),
        /// The HIP runtime. A bare name is also tried with a version, and under `ROCM_PATH` or `/opt/rocm`.
        hip: PathBuf = "libamdhip64.so".into(),
        /// RCCL, likewise.
        rccl: PathBuf = "librccl.so.1".into(),
    }
}

section! {
    /// Which RDMA ports are looked at. A pattern is a `device` or `device:port`, with `*` and `?`.
    Rdma {
        /// If not empty, only ports that match one of these.
        include: Vec<String> = Vec::new(),
        /// Never ports that match one of these.
        exclude: Vec<String> = Vec::new(),
        /// Virtual functions and subfunctions that no pod is given, so that they may be probed.
        reserved: Vec<String> = Vec::new(),
    }
}

impl Rdma {
    pub(crate) fn includes(&self, device: &str, port: u8) -> bool {
        (self.include.is_empty() || Self::is_among(&self.include, device, port))
            && !Self::is_among(&self.exclude, device, port)
    }

    pub(crate) fn reserves(&self, device: &str, port: u8) -> bool {
        Self::is_among(&self.reserved, device, port)
    }

    fn is_among(patterns: &[String], device: &str, port: u8) -> bool {
        patterns.iter().any(|pattern| {
            let pattern = wildmatch::WildMatch::new(pattern);
            pattern.matches(device) || pattern.matches(&format!("{device}:{port}"))
        })
    }

    /// For an adapter whose ports are not known. One that is excluded by its first port is taken to have no other.
    pub(crate) fn includes_adapter(&self, device: &str) -> bool {
        let is_named = |port: &u8| {
            *port == 1
                || self
                    .include
                    .iter()
                    .any(|it| it.ends_with(&format!(":{port}")))
        };
        (1..=u8::MAX)
            .filter(is_named)
            .any(|port| self.includes(device, port))
    }
}

section! {
    /// When a GPU counts as free.
    Guard {
        /// Used GPU memory, beyond the driver's reservation, that still counts as idle.
        #[serde(with = "spelling::size")]
        idle_memory: u64 = 32 * MIB,
        /// The share of an idle node's time that probes of its GPUs should stay within. While the node is steady,
        /// periods that have their default are stretched for that, to 10 minutes at most. `None` stretches none.
        #[serde(with = "spelling::share")]
        idle_share: Option<f64> = Some(0.01),
        /// How often a skipped target is looked at again.
        #[serde(with = "spelling::duration")]
        retry_interval: Duration = Duration::from_secs(30),
        /// How long the driver may take to say who holds the GPUs.
        #[serde(with = "spelling::duration")]
        timeout: Duration = minutes(1),
        /// Whether a running probe is killed when a job shows up. Off only to measure what that is worth.
        yielding: bool = true,
        /// How long a process that has started CUDA counts as a job although the driver does not list it.
        #[serde(with = "spelling::duration")]
        startup_grace: Duration = minutes(2),
        /// Programs whose open device files are no sign of a job, as `ps -o comm` names them.
        monitors: Vec<String> = ["nvidia-smi", "nv-hostengine", "dcgm-exporter", "amd-smi", "rocm-smi"].map(String::from).into(),
        /// Programs that stay on an idle GPU, and are no job although the driver lists them.
        residents: Vec<String> = ["Xorg", "X", "Xwayland", "gnome-shell", "nvidia-cuda-mps-server"].map(String::from).into(),
        /// The pause, or the pod as `namespace/name`, on whose behalf this process probes. Its GPUs count as free.
        owner: Option<String> = None,
        /// The resident host memory at which a worker is killed.
        #[serde(with = "spelling::size")]
        worker_memory: u64 = 8192 * MIB,
    }
}

section! {
    /// How readings are judged.
    Baseline {
        /// A file from `baseline export`, which a monitor that has no state starts from.
        reference: Option<PathBuf> = None,
        /// Any word. A monitor that has not had this one before accepts the topology and learns its baselines anew.
        accept: Option<String> = None,
        /// Versions and settings whose cost is accepted, whenever they reach this node: `nccl=2.30.*`,
        /// `driver=580.95.05`, `NCCL_MAX_CTAS=16`.
        accepted_changes: Vec<String> = Vec::new(),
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
        /// How many imported series are kept. An import that would make more is refused.
        max_imports: u32 = 64,
        /// How long an imported series outlives its last import.
        #[serde(with = "spelling::duration")]
        import_expiry: Duration = minutes(30 * 24 * 60),
    }
}

section! {
    /// How jobs' own collectives are taken in, from the NCCL plugin.
    Jobs {
        /// Whether the monitor listens for jobs. It is quiet where it cannot.
        enabled: bool = true,
        /// The directory of its socket. The plugin reads `LINKPULSE_JOBS__DIR`.
        dir: PathBuf = linkpulse_records::DEFAULT_DIRECTORY.into(),
        /// The kubelet's directory of logs. Only its listing is read, for the pods' names.
        pod_logs: PathBuf = "/var/log/pods".into(),
    }
}

section! {
    /// The peers of the `rdma_fabric` probe.
    Fabric {
        /// Each is `HOST[:PORT]`, and may have ranges such as `gpu[001-128]`. The node itself may be among them.
        peers: Vec<String> = Vec::new(),
        /// Where peers reach this node. No host means every interface.
        listen_address: String = ":19402".to_owned(),
        /// A file with a long secret text that all peers share.
        key_file: Option<PathBuf> = None,
    }
}

impl Settings {
    /// Checks every range. Whatever takes settings does this itself.
    ///
    /// # Errors
    /// The first setting that is out of range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        for &probe in Probe::ALL {
            if let Some(section) = self.probes.section(probe) {
                section.validate(&format!("probes.{probe}"))?;
            }
        }
        self.fabric.validate()?;
        self.guard.validate()?;
        self.baseline.validate()
    }

    /// A probe that has no settings is never run, so it counts as disabled.
    pub(crate) fn timing(&self, probe: Probe) -> Timing {
        let section = self.probes.section(probe);
        let mut timing = section.map(|section| section.timing()).unwrap_or_default();
        if probe == Probe::RdmaFabric && self.fabric.peers.is_empty() {
            timing.enabled = false;
        }
        timing
    }

    pub(crate) fn is_period_set(&self, probe: Probe) -> bool {
        let default = Probes::default()
            .section(probe)
            .map(|section| section.timing().period);
        self.fixed_periods.contains(&probe) || default != Some(self.timing(probe).period)
    }

    pub(crate) fn enable(&mut self, probe: Probe) {
        if let Some(section) = self.probes.section_mut(probe) {
            section.enable();
        }
    }

    pub(crate) fn enabled_probes(&self) -> Vec<Probe> {
        let all = Probe::ALL.iter().copied();
        all.filter(|probe| self.timing(*probe).enabled).collect()
    }
}

impl Fabric {
    fn validate(&self) -> Result<(), InvalidSetting> {
        let invalid = |key: &str, allowed: String| InvalidSetting {
            key: format!("fabric.{key}"),
            allowed,
        };
        let wrong_peers = |why| {
            invalid(
                "peers",
                format!("hosts such as gpu[001-128] or gpu7:19402, but {why}"),
            )
        };
        for host in host_list::expand(&self.peers).map_err(wrong_peers)? {
            if host_list::split_port(&host)
                .map_err(wrong_peers)?
                .0
                .is_empty()
            {
                return Err(wrong_peers(format!("{host} has no host")));
            }
        }
        if let Err(why) = host_list::split_port(&self.listen_address) {
            return Err(invalid(
                "listen_address",
                format!("an address such as :19402, but {why}"),
            ));
        }
        if !self.peers.is_empty() && self.key_file.is_none() {
            return Err(invalid(
                "key_file",
                "a file with the peers' shared secret, since fabric.peers is set".to_owned(),
            ));
        }
        Ok(())
    }
}

impl Guard {
    fn validate(&self) -> Result<(), InvalidSetting> {
        Bytes(0..=4 * GIB).check("guard.idle_memory", &self.idle_memory)?;
        Share(0.001..=1.0).check("guard.idle_share", &self.idle_share)?;
        UP_TO_A_WEEK.check("guard.retry_interval", &self.retry_interval)?;
        UP_TO_A_WEEK.check("guard.timeout", &self.timeout)?;
        UP_TO_A_WEEK.check("guard.startup_grace", &self.startup_grace)?;
        Bytes(64 * MIB..=1024 * GIB).check("guard.worker_memory", &self.worker_memory)
    }
}

/// Whether the text has the form of one of a reading's suspected changes.
fn is_change(text: &str) -> bool {
    let Some((name, _)) = text.split_once('=') else {
        return false;
    };
    let is_variable = name.contains('_') && name == name.to_uppercase();
    is_variable || ["driver", "nccl", "nvshmem"].contains(&name)
}

impl Baseline {
    fn validate(&self) -> Result<(), InvalidSetting> {
        if !self.accepted_changes.iter().all(|change| is_change(change)) {
            return Err(InvalidSetting {
                key: "baseline.accepted_changes".to_owned(),
                allowed: "changes such as driver=580.95.05, nccl=2.30.* or NCCL_MAX_CTAS=16"
                    .to_owned(),
            });
        }
        Count(1..=1000).check("baseline.samples", &self.samples)?;
        UP_TO_A_WEEK.check("baseline.learn_interval", &self.learn_interval)?;
        Count(1..=1000).check("baseline.confirmations", &self.confirmations)?;
        UP_TO_A_WEEK.check("baseline.confirm_interval", &self.confirm_interval)?;
        Count(1..=1000).check("baseline.max_imports", &self.max_imports)?;
        UP_TO_A_YEAR.check("baseline.import_expiry", &self.import_expiry)?;
        Share(0.01..=0.9).check("baseline.bandwidth_margin", &self.bandwidth_margin)?;
        Share(0.01..=5.0).check("baseline.latency_margin", &self.latency_margin)
    }
}
