use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scenario {
    pub driver: Driver,
    pub driver_version: String,
    /// As `ncclGetVersion` gives it.
    pub nccl_version: i32,
    /// What NCCL's log says after `via`.
    pub nccl_transport: String,
    /// Each worker's times are off by up to this share.
    pub noise: f64,
    pub gpus: Vec<Gpu>,
    pub traps: Vec<Trap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Driver {
    Loaded,
    NotLoaded,
    /// The kernel module and the libraries are of different versions.
    Mismatched,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub address: String,
    pub uuid: String,
    pub model: String,
    pub nvlinks: u32,
    pub pcie_lanes: u32,
    /// Flips one bit of every large allreduce result.
    pub corrupts_sums: bool,
    /// Flips one bit of every copy to the host.
    pub corrupts_copies: bool,
    pub job: Job,
    pub mig: bool,
    pub exclusive: bool,
    /// Still in sysfs, but the driver cannot reach it.
    pub lost: bool,
}

/// What NVML shows of other people's work.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub compute_processes: u32,
    pub graphics_processes: u32,
    pub mps_processes: u32,
    pub used_bytes: u64,
    pub utilisation: u32,
}

/// Makes one vendor function misbehave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trap {
    pub function: String,
    /// Only while this GPU's context is current.
    pub gpu: Option<usize>,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    /// Blocks until the trap is taken out of the scenario.
    Hang,
    /// Starts a child process, then hangs.
    HangWithChild,
    Crash,
    Exit(i32),
    Fail(i32),
    /// Reports success without doing the work.
    Skip,
    /// Writes this many mebibytes to standard output and error, then goes on.
    Chatter(u32),
}

impl Scenario {
    /// Eight healthy, idle H100s behind NVSwitches.
    pub fn h100() -> Self {
        let gpu = |index: u32| Gpu {
            address: format!("0000:{:02x}:00.0", 0x1a + 0x10 * index),
            uuid: format!("GPU-00000000-0000-4000-8000-{index:012x}"),
            model: "NVIDIA H100 80GB HBM3".to_owned(),
            nvlinks: 18,
            pcie_lanes: 16,
            corrupts_sums: false,
            corrupts_copies: false,
            job: Job::default(),
            mig: false,
            exclusive: false,
            lost: false,
        };
        Self {
            driver: Driver::Loaded,
            driver_version: "580.95.05".to_owned(),
            nccl_version: 22809,
            nccl_transport: "P2P/direct pointer".to_owned(),
            noise: 0.002,
            gpus: (0..8).map(gpu).collect(),
            traps: Vec::new(),
        }
    }

    pub fn trap(&mut self, function: &str, gpu: Option<usize>, effect: Effect) {
        self.traps.push(Trap { function: function.to_owned(), gpu, effect });
    }
}

impl Gpu {
    /// Bytes a second, one way, after protocol overhead.
    pub fn nvlink_rate(&self) -> f64 {
        f64::from(self.nvlinks) * 23.5e9
    }

    pub fn pcie_rate(&self) -> f64 {
        f64::from(self.pcie_lanes) * 3.25e9
    }
}

impl Job {
    pub fn training() -> Self {
        Self { compute_processes: 1, used_bytes: 70 << 30, utilisation: 100, ..Self::default() }
    }
}
