//! Uses every public item of linkpulse-core 0.2.0. Written by `generate_library.py`.

use linkpulse_core::{
    Allocation, BaselineEntry, Cause, Check, Collector, Conditions, Control, Direction, Error,
    FabricBandwidth, FabricPort, Finding, GpuCondition, InvalidInput, Job, JobCollective,
    JobCommunicator, JobRank, JobState, KnemUse, KnemWatch, Level, Liveness, Locality, Measure,
    Monitor, NodeInfo, OperationKind, Outcome, Pause, PortName, Probe, ProbeReport, ProbeStatus,
    Reading, Reason, RecentEvents, Reference, Remark, Sample, Scheduler, Selection, Settings,
    Snapshot, Standing, Status, Storage, Target, TargetReport, TargetStatus, Throttle, Timestamp,
    Transport, Unit, Verdict, Workers, bench, doctor, hardware, history, import, init, inventory,
    prometheus, review_saved, run_probe, settings,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io::BufRead;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

const _: fn(&str, &str) -> Allocation = Allocation::new;

fields! { BaselineEntry =>
    probe: Probe, target: String, measure: Measure, size_bytes: Option<u64>, baseline: Option<f64>,
    margin: Option<f64>, since: Option<Timestamp>, pinned: bool, verdict: Verdict
}

discriminants! { Cause =>
    WrongData = 0, GpuLost = 1, NvlinkDown = 2, NvlinkErrors = 3, FabricFault = 4, GpuThrottled = 5,
    PcieDowntrained = 6, PcieErrors = 7, AcsRedirect = 8, IommuTranslating = 9, PeerAccessLost = 10,
    AdapterError = 11, AdapterMissing = 12, PortDown = 13, PortFlapping = 14, PortSlow = 15,
    GidMoved = 16, GpudirectLost = 17, MemlockTooLow = 18, ShmTooSmall = 19,
    AdapterInaccessible = 20, KnemMissing = 21, TopologyChanged = 22, NcclSettingChanged = 23,
    TransportFallback = 24, ReplacementSlower = 25, SoftwareRegression = 26, SlowGpu = 27,
    SlowPair = 28, SlowPcieSwitch = 29, SlowAdapter = 30, SlowCable = 31, BelowHardware = 32,
    ImportedSlowdown = 33, Recovering = 34, Unmeasured = 35, BenchmarkFailed = 36,
    ProbeFailing = 37, UnexplainedSlowdown = 38, HostBusy = 39, SlowHost = 40, CannotMeasure = 41,
    GpuUnlisted = 42, PersistenceOff = 43, NcclFileMissing = 44, C2cDegraded = 45, PortErrors = 46,
    AdapterUnlisted = 47, LoopbackNeverWorked = 48, JobSlow = 49, JobRankLate = 50, JobHung = 51,
    LossyAdapter = 52, LossyCable = 53, PortCongested = 54, SwitchTrouble = 55, PathTrouble = 56,
    Unknown = 255
}

fields! { Check => probes: Vec<Probe>, timeout: Duration, reference: Option<Reference> }

const _: fn(&Collector) -> Arc<Snapshot> = Collector::snapshot;
const _: fn(&Collector) -> String = Collector::text;

fields! { Conditions =>
    transports: Vec<Transport>, library_version: Option<String>, driver_version: Option<String>,
    nccl_settings: BTreeMap<String, String>, gpus: Vec<GpuCondition>,
    pcie_links: Vec<hardware::LinkState>, host_load: Option<f64>, numa_node: Option<u32>
}

const _: fn(&Control, &Workers) -> Result<Reference, Error> = Control::export_reference;
const _: fn(&Control, &Selection) -> Result<Vec<BaselineEntry>, Error> = Control::baselines;
const _: fn(&Control, Probe, Measure, Option<&str>, f64) -> Result<Vec<BaselineEntry>, Error> =
    Control::set_baseline;
const _: fn(&Control, &Selection) -> Result<Vec<BaselineEntry>, Error> = Control::reset_baselines;
const _: fn(&Control, &Workers) -> Result<Vec<hardware::Difference>, Error> =
    Control::accept_topology;
const _: fn(&Control, &import::Imports) -> Result<Vec<BaselineEntry>, Error> = Control::import;
const _: fn(&Control, &import::Imports) -> Result<Vec<String>, Error> = Control::repeated_imports;
const _: fn(&Control, &Workers, &Check) -> Result<Snapshot, Error> = Control::check;
fn control_check_with_progress(
    this: &Control,
    workers: &Workers,
    check: &Check,
    watcher: impl Fn(&Snapshot) + Sync,
) -> Result<Snapshot, Error> {
    Control::check_with_progress(this, workers, check, watcher)
}
const _: fn(&Control, Timestamp, Timestamp) -> Result<history::History, Error> = Control::history;
const _: fn(&Control, &Pause, Duration) -> Result<bool, Error> = Control::pause;
const _: fn(&Control) -> Result<Vec<Pause>, Error> = Control::pauses;
const _: fn(&Control, Option<&str>) -> Result<Vec<String>, Error> = Control::resume;
const _: fn(Settings) -> Result<Control, Error> = Control::new;
const _: fn(&Control) -> Result<Option<Snapshot>, Error> = Control::status;
const _: fn(&Control) -> Option<Snapshot> = Control::stored_status;

exhaustive! { Direction => Send, Receive }
discriminants! { Direction => Send = 0, Receive = 1 }

const _: fn(settings::InvalidSetting) -> Error = Error::Setting;
const _: fn(PathBuf) -> Error = Error::StateInUse;
const _: fn(String) -> Error = Error::Storage;
const _: fn(String) -> Error = Error::Refused;
const _: fn(PathBuf, std::io::Error) -> Error = Error::Unreachable;
const _: fn(String) -> Error = Error::Inventory;
const _: fn(std::io::Error) -> Error = Error::Resources;

fields! { FabricBandwidth =>
    direction: Direction, locality: Locality, bytes_per_second: f64,
    baseline_bytes_per_second: Option<f64>, ratio: Option<f64>
}

fields! { FabricPort =>
    target: String, switch: Option<String>, switch_port: Option<String>, peers: usize,
    loss_ratio: Option<f64>, round_trip_seconds: Option<f64>, datagrams: u64, lost_small: u64,
    lost_full: u64, corrupt: u64, bandwidths: Vec<FabricBandwidth>
}

fields! { Finding =>
    cause: Cause, device: String, serial: Option<String>, slot: Option<String>, level: Level,
    probe: Probe, first_seen: Timestamp, evidence: String, action: String, workloads: Vec<String>
}
const _: fn(&Finding) -> &str = Finding::cause_code;
const _: fn(&Finding) -> &str = Finding::level_code;
const _: fn(&Finding) -> &str = Finding::probe_code;

fields! { GpuCondition =>
    device: String, uuid: Option<String>, sm_clock_hertz: Option<f64>,
    memory_clock_hertz: Option<f64>, power_limit_watts: Option<f64>, throttles: Vec<Throttle>
}

fields! { Job =>
    workload: String, group: String, state: JobState, started_at: Timestamp,
    ended_at: Option<Timestamp>, collectives: Vec<JobCollective>, ranks: Vec<JobRank>,
    communicators: Vec<JobCommunicator>, findings: Vec<Finding>
}

fields! { JobCollective =>
    kind: OperationKind, samples: u64, bus_bandwidth_bytes_per_second: f64,
    baseline_bytes_per_second: Option<f64>, ratio: Option<f64>, is_slow: bool,
    measured_at: Timestamp
}

fields! { JobCommunicator => id: String, collective_seconds: f64 }

fields! { JobRank =>
    rank: u32, device: Option<String>, wait_ratio: Option<f64>, is_late: bool, is_absent: bool
}

discriminants! { JobState =>
    Active = 0, Quiet = 1, Checkpointing = 2, Waiting = 3, Hung = 4, Ended = 5, Unknown = 255
}

variant_fields! { KnemUse, Counted => submitted: u64, unsuccessful: u64, open_to_all: bool }
const _: KnemUse = KnemUse::NotLoaded;
const _: fn(String) -> KnemUse = KnemUse::Unknown;

const _: fn(Settings) -> Result<KnemWatch, Error> = KnemWatch::start;
const _: fn(KnemWatch) -> KnemUse = KnemWatch::finish;

discriminants! { Level => Info = 0, Warning = 1, Fault = 2, Unknown = 255 }

const _: fn(&Liveness) -> bool = Liveness::is_alive;

discriminants! { Locality => SameSwitch = 0, OtherSwitch = 1, Unspecified = 2 }

discriminants! { Measure =>
    BusBandwidth = 0, Latency = 1, HostToDeviceBandwidth = 2, DeviceToHostBandwidth = 3,
    CmaBandwidth = 4, SharedMemoryBandwidth = 5, KnemBandwidth = 6, WriteBandwidth = 7,
    PutBandwidth = 8, Bandwidth = 9, Unknown = 255
}
const _: fn(Measure) -> Unit = Measure::unit;

const _: fn(Workers, Settings) -> Result<Monitor, Error> = Monitor::start;
const _: fn(&Monitor) -> Arc<Snapshot> = Monitor::snapshot;
const _: fn(&Monitor) -> Liveness = Monitor::liveness;
const _: fn(&Monitor) -> RecentEvents = Monitor::recent_events;
const _: fn(&Monitor) -> Collector = Monitor::collector;

fields! { NodeInfo => hardware_class: String, vendor: String, driver_version: String }

fields! { OperationKind =>
    collective: String, size_bytes: u64, data_type: String, ranks: u32, nodes: u32
}

exhaustive! { Outcome => Unsupported, Ok, Skipped, Failed }
discriminants! { Outcome => Unsupported = 0, Ok = 1, Skipped = 2, Failed = 3 }

fields! { Pause => name: String, gpus: Vec<String>, maintenance: bool, until: Option<Timestamp> }
fn pause_new(name: impl Into<String>) -> Pause {
    Pause::new(name)
}
const _: fn(&Pause) -> Option<&str> = Pause::job_id;
const _: fn(&str) -> Pause = Pause::of_job;
const _: fn(Pause, Duration) -> Pause = Pause::lasting;

fields! { PortName => adapter: String, port: u8 }
const _: fn(&str, u8) -> PortName = PortName::new;

discriminants! { Probe =>
    Allreduce = 0, Pcie = 1, PeerCopy = 2, Nvshmem = 3, RdmaLoopback = 4, HostCopy = 5,
    GpuLinks = 6, RdmaPorts = 7, Knem = 8, Topology = 9, KernelLog = 10, Import = 11, Jobs = 12,
    RdmaFabric = 13, Unknown = 255
}
const _: fn(Probe) -> &'static [Measure] = Probe::measures;
const _: fn(Probe) -> bool = Probe::is_passive;

fields! { ProbeReport => probe: Probe, targets: Vec<TargetReport>, device_time: Duration }
const _: fn(&ProbeReport) -> &[hardware::RdmaPort] = ProbeReport::rdma_ports;
const _: fn(&ProbeReport) -> Option<&hardware::Topology> = ProbeReport::topology;
const _: fn(&ProbeReport) -> Outcome = ProbeReport::outcome;

fields! { ProbeStatus =>
    probe: Probe, outcome: Outcome, reason: Reason, fresh: bool, targets: Vec<TargetStatus>,
    readings: Vec<Reading>, runs: BTreeMap<Outcome, u64>, device_seconds: f64
}
const _: fn(&ProbeStatus) -> &str = ProbeStatus::probe_code;
const _: fn(&ProbeStatus) -> &str = ProbeStatus::reason_code;

fields! { Reading =>
    target: String, measure: Measure, value: f64, baseline: Option<f64>, margin: Option<f64>,
    history: Vec<(Timestamp, f64)>, ratio: Option<f64>, hardware_ratio: Option<f64>,
    sibling_ratio: Option<f64>, below_floor: bool, verdict: Verdict, progress: u32,
    progress_needed: u32, measured_at: Timestamp, size_bytes: u64, conditions: Conditions,
    suspected_changes: Vec<String>
}
const _: fn(&Reading) -> &str = Reading::measure_code;

discriminants! { Reason =>
    Measured = 0, NoGpu = 1, SingleGpu = 2, NoNvshmem = 3, NoAdapter = 4, PortInactive = 5,
    NoReliableConnections = 6, NoGpudirect = 7, NoKnem = 8, KnemForbidden = 9, NoKernelLog = 10,
    NotBuilt = 11, NotYetRun = 12, Disabled = 13, DriverMissing = 14, LibraryMissing = 15,
    GpuBusy = 16, GpuAllocated = 17, Paused = 18, GpuStateUnknown = 19, MigEnabled = 20,
    ExclusiveMode = 21, PortBusy = 22, MemlockTooLow = 23, NoDeviceAccess = 24, NoGid = 25,
    JobArrived = 26, OtherProbeRunning = 27, Stopped = 28, PathNotTaken = 29, Unreadable = 30,
    WrongData = 31, Timeout = 32, Crashed = 33, MemoryLimit = 34, WorkerStuck = 35,
    WorkerBroken = 36, GpuLost = 37, PortDown = 38, AdapterMissing = 39, GpudirectLost = 40,
    PeerLost = 41, VendorError = 42, SystemError = 43, ConfidentialComputing = 44, VirtualGpu = 45,
    NcclFileMissing = 46, NotAddressable = 47, NeverConnected = 48, NoPeers = 49, Unknown = 255
}
const _: fn(Reason) -> Outcome = Reason::outcome;

const _: fn(&RecentEvents) -> Vec<history::Event> = RecentEvents::get;

const _: fn(&str) -> Result<Reference, InvalidInput> = Reference::parse;

fields! { Remark => topic: String, standing: Standing, found: String, action: String }

fields! { Sample => measure: Measure, value: f64 }
const _: fn(&Sample) -> u64 = Sample::size_bytes;

#[derive(Debug)]
struct OutsideScheduler;
impl Scheduler for OutsideScheduler {
    fn allocations(&self) -> Result<Vec<Allocation>, Box<dyn std::error::Error + Send + Sync>> {
        unimplemented!()
    }
}
implements! { dyn Scheduler => Debug + Send + Sync }

fields! { Selection => probe: Option<Probe>, target: Option<String>, measure: Option<Measure> }

fields! { Settings =>
    state: settings::State, path: settings::Paths, libraries: settings::Libraries,
    probes: settings::Probes, rdma: settings::Rdma, guard: settings::Guard,
    baseline: settings::Baseline, jobs: settings::Jobs, fabric: settings::Fabric,
    host: Option<String>, fixed_periods: Vec<Probe>
}
const _: fn(&Settings) -> Result<(), settings::InvalidSetting> = Settings::validate;
const _: fn(Settings) -> settings::Settings = |same| same;

fields! { Snapshot =>
    status: Status, host: Option<String>, version: Option<String>, generated_at: Option<Timestamp>,
    findings: Vec<Finding>, probes: Vec<ProbeStatus>, node: Option<NodeInfo>,
    topology: Option<Arc<hardware::Topology>>, drift: Vec<hardware::Difference>,
    changes: Vec<hardware::Difference>, gpu_links: Vec<hardware::GpuLinks>,
    pcie_errors: Vec<hardware::PcieErrors>, kernel_events: Vec<hardware::KernelEvent>,
    rdma_ports: Vec<hardware::RdmaPort>, fabric: Vec<FabricPort>, knem: Option<hardware::Knem>,
    jobs: Vec<Job>, storage: Storage, pauses: Vec<Pause>, stale_driver: Option<String>
}

discriminants! { Standing => Ok = 0, Unseen = 1, Warning = 2, Fault = 3 }

exhaustive! { Status => Healthy, Problem, Unknown }
discriminants! { Status => Healthy = 0, Problem = 1, Unknown = 2 }

fields! { Storage => error: Option<String>, damaged_files: usize, unreadable: bool }

const _: fn(String) -> Target = Target::Gpu;
const _: fn(Vec<String>) -> Target = Target::GpuSet;
const _: fn(String, String) -> Target = |from, to| Target::GpuPair { from, to };
const _: fn(String, PortName) -> Target = |gpu, port| Target::GpuToPort { gpu, port };
const _: Target = Target::All;
const _: fn(PortName) -> Target = Target::Port;
const _: fn(PortName, PortName) -> Target = |from, to| Target::PortPair { from, to };
const _: fn(u32, u32) -> Target = |from, to| Target::Sockets { from, to };
const _: fn(Vec<String>) -> Target = Target::Named;
const _: fn(&str) -> Target = Target::parse;

fields! { TargetReport =>
    target: String, reason: Reason, detail: String, samples: Vec<Sample>, conditions: Conditions
}

fields! { TargetStatus =>
    target: String, outcome: Outcome, reason: Reason, detail: String, wrong_data: bool,
    failing: bool, unmeasured_since: Option<Timestamp>
}
const _: fn(&TargetStatus) -> &str = TargetStatus::reason_code;

discriminants! { Throttle =>
    PowerCap = 0, Thermal = 1, PowerBrake = 2, Hardware = 3, Unknown = 255
}

const _: fn() -> Timestamp = Timestamp::now;
const _: fn(f64) -> Timestamp = Timestamp::from_unix_seconds;
const _: fn(Timestamp) -> f64 = Timestamp::unix_seconds;
const _: fn(Timestamp, Timestamp) -> Duration = Timestamp::distance;

discriminants! { Transport =>
    Nvls = 0, P2p = 1, Shm = 2, Ib = 3, Socket = 4, Net = 5, Unknown = 255
}

discriminants! { Unit => BytesPerSecond = 0, Seconds = 1, Unknown = 2 }
const _: fn(Unit, f64) -> String = Unit::format;
const _: fn(Unit, &str) -> Result<f64, InvalidInput> = Unit::parse;
const _: fn(Unit, f64, f64) -> f64 = Unit::ratio;
const _: fn(Unit, f64, f64) -> f64 = Unit::shortfall;

exhaustive! { Verdict => Learning, Healthy, Degraded }
discriminants! { Verdict => Learning = 0, Healthy = 1, Degraded = 2 }

fn workers_from_program(program: impl Into<PathBuf>) -> Workers {
    Workers::from_program(program)
}
fn workers_deferring_to(this: Workers, scheduler: impl Scheduler + 'static) -> Workers {
    Workers::deferring_to(this, scheduler)
}

const _: fn(Workers, Settings, bench::Request) -> Result<bench::Benchmark, Error> =
    bench::Benchmark::new;
fn bench_benchmark_relaying_log(
    this: bench::Benchmark,
    sink: impl Fn(&str) + Send + Sync + 'static,
) -> bench::Benchmark {
    bench::Benchmark::relaying_log(this, sink)
}
const _: fn(&bench::Benchmark) = bench::Benchmark::stop;
const _: fn(&bench::Benchmark) -> Result<BTreeMap<String, String>, Error> =
    bench::Benchmark::variables;
const _: fn(&bench::Benchmark) -> bench::Report = bench::Benchmark::plan;
fn bench_benchmark_run(
    this: &bench::Benchmark,
    watcher: impl FnMut(bench::Progress<'_>),
) -> bench::Report {
    bench::Benchmark::run(this, watcher)
}

discriminants! { bench::Collective =>
    AllReduce = 0, AllGather = 1, ReduceScatter = 2, Alltoall = 3, Sendrecv = 4
}
const _: fn(bench::Collective, u32) -> f64 = bench::Collective::bus_factor;

discriminants! { bench::FindingSource => Exporter = 0, StoredState = 1, Unavailable = 2 }

const _: bench::Gpus = bench::Gpus::All;
const _: fn(usize) -> bench::Gpus = bench::Gpus::Count;
const _: fn(Vec<String>) -> bench::Gpus = bench::Gpus::List;

fields! { bench::Group => size: u32, rank: u32, host: String, port: u16 }
const _: fn(u32, u32, &str, u16) -> bench::Group = bench::Group::new;

fields! { bench::GroupResult =>
    hosts: Vec<String>, bus_bandwidth_bytes_per_second: Option<f64>, is_slow: bool,
    error: Option<String>
}
const _: fn(&bench::GroupResult) -> String = bench::GroupResult::name;

fields! { bench::Isolation =>
    rounds: Vec<bench::IsolationRound>, undecided: Vec<String>, bad_between: Vec<[Vec<String>; 2]>,
    verdict: Vec<String>
}

fields! { bench::IsolationRound =>
    number: usize, stage: bench::Stage, groups: Vec<bench::GroupResult>
}

discriminants! { bench::Network =>
    Auto = 0, Nvlink = 1, Pcie = 2, Shm = 3, Ib = 4, Ethernet = 5, Socket = 6
}

fields! { bench::NodeFindings =>
    host: String, source: bench::FindingSource, findings: Vec<Finding>
}

fields! { bench::PathCheck =>
    network: bench::Network, transports: BTreeSet<Transport>, honoured: Option<bool>, detail: String
}

discriminants! { bench::Preset => Conservative = 0, Balanced = 1, Aggressive = 2 }

const _: fn(&'static bench::Report) -> bench::Progress<'static> = bench::Progress::Began;
const _: fn(&'static import::Run) -> bench::Progress<'static> = bench::Progress::Measured;
const _: fn(f64) -> bench::Progress<'static> = bench::Progress::Reached;
const _: fn(&'static bench::IsolationRound) -> bench::Progress<'static> = bench::Progress::Isolated;

fields! { bench::Report =>
    status: Status, findings: Vec<Finding>, error: Option<String>, notes: Vec<String>,
    ranks: Vec<bench::Seat>, targets: Vec<String>, sizes: Vec<u64>, size_limit: Option<u64>,
    variables: BTreeMap<String, String>, library_version: Option<String>,
    path: Option<bench::PathCheck>, link_rates: BTreeMap<String, f64>, runs: Vec<import::Run>,
    yardstick: Option<bench::Yardstick>, nodes: Vec<bench::NodeFindings>,
    suspects: Option<Vec<String>>, isolation: Option<bench::Isolation>, has_lost_leader: bool
}
const _: fn(&bench::Report) -> bool = bench::Report::has_run_well;
const _: fn(&bench::Report) -> bool = bench::Report::lacks_only_a_baseline;

fields! { bench::Request =>
    transfer: bench::Transfer, min_bytes: u64, max_bytes: u64, step_factor: u64, step_bytes: u64,
    iterations: u32, warmups: u32, duration: Option<Duration>, gpus: bench::Gpus,
    targets: Vec<String>, all_pairs: bool, network: bench::Network, preset: Option<bench::Preset>,
    force: bool, timeout: Duration, group: Option<bench::Group>, isolate: bool,
    min_bandwidth: Option<f64>
}
const _: fn(bench::Transfer) -> bench::Request = bench::Request::new;
const _: fn(&bench::Request) -> &'static str = bench::Request::test;

fields! { bench::Seat =>
    host: String, pid: u32, index: Option<u32>, address: String, model: String
}

discriminants! { bench::Stage =>
    Alone = 0, Pairs = 1, DoubtfulPairs = 2, GoodPartners = 3, Together = 4
}

const _: fn(bench::Collective) -> bench::Transfer = bench::Transfer::Collective;
const _: bench::Transfer = bench::Transfer::Rdma;
const _: bench::Transfer = bench::Transfer::Copy;
const _: bench::Transfer = bench::Transfer::Pcie;
const _: bench::Transfer = bench::Transfer::PeerCopy;
const _: bench::Transfer = bench::Transfer::Nvshmem;

fields! { bench::Yardstick =>
    kind: bench::YardstickKind, minimum_bytes_per_second: f64, is_met: bool, detail: String
}

discriminants! { bench::YardstickKind => Given = 0, Ports = 1 }

const _: fn(&Workers, &Settings) -> Result<Vec<Remark>, Error> = doctor;

discriminants! { hardware::AdapterKind =>
    Physical = 0, VirtualFunction = 1, Bond = 2, Unknown = 255
}

fields! { hardware::C2cLinks => up: usize, down: usize, errors: BTreeMap<String, u64> }

fields! { hardware::Difference =>
    kind: hardware::DriftKind, device: String, what: String, before: String, after: String,
    since: Option<Timestamp>
}

discriminants! { hardware::DriftKind =>
    Missing = 0, Added = 1, Replaced = 2, Renamed = 3, Model = 4, PcieLink = 5, Acs = 6, Iommu = 7,
    Numa = 8, Nvlinks = 9, PeerAccess = 10, PortRate = 11, Gid = 12, Software = 13, Connection = 14,
    Cabling = 15, Unknown = 255
}

discriminants! { hardware::EventClass =>
    Application = 0, Corrected = 1, Link = 2, Device = 3, Unknown = 255
}

discriminants! { hardware::EventSource =>
    Xid = 0, Sxid = 1, Aer = 2, Mlx5 = 3, Amdgpu = 4, Unknown = 255
}

fields! { hardware::ExpectedPath =>
    path: String, least_bytes_per_second: Option<f64>, most_bytes_per_second: Option<f64>
}

discriminants! { hardware::Fabric => Pending = 0, Ready = 1, Failed = 2, Unknown = 255 }

discriminants! { hardware::FabricProblem =>
    DegradedBandwidth = 0, RouteRecovery = 1, RouteUnhealthy = 2, AccessTimeoutRecovery = 3,
    IncorrectConfiguration = 4, Unknown = 255
}

fields! { hardware::Gid => index: u8, gid: String, is_roce_v2: bool }

fields! { hardware::GpuInfo =>
    label: String, vendor: Option<hardware::Vendor>, pci: Option<hardware::PciDevice>,
    numa_node: Option<u32>, cpus: Option<String>, uuid: Option<String>, serial: Option<String>,
    model: Option<String>, firmware: Option<String>, persistence: Option<bool>,
    nvlinks: Option<Vec<hardware::NvLink>>, nvlink_bytes_per_second: Option<f64>,
    fabric: Option<hardware::Fabric>, peer_access: BTreeMap<String, bool>,
    architecture: Option<String>, hive: Option<String>, partitions: Option<u32>
}
const _: fn(&hardware::GpuInfo) -> &str = hardware::GpuInfo::device;

fields! { hardware::GpuLinks =>
    device: String, nvlinks_up: Option<usize>, nvlinks_down: Option<usize>,
    nvlink_errors: BTreeMap<String, u64>, ras_errors: BTreeMap<String, hardware::RasErrors>,
    pcie_replays: Option<u64>, fabric: Option<hardware::Fabric>,
    fabric_problems: Vec<hardware::FabricProblem>, nvlinks_asleep: Option<usize>,
    nvlink_bit_error_ratio: Option<f64>, c2c: Option<hardware::C2cLinks>,
    pcie_link: Option<hardware::LinkState>, is_working: Option<bool>, throttles: Vec<Throttle>
}

fields! { hardware::Hop =>
    address: String, link: Option<hardware::PcieLink>, capability: Option<hardware::PcieLink>,
    acs_redirect: Option<bool>
}

fields! { hardware::Host =>
    software: BTreeMap<String, String>, nccl_settings: Option<BTreeMap<String, String>>,
    virtual_machine: Option<bool>, memlock_bytes: Option<u64>, shm_bytes: Option<u64>,
    peer_memory: bool, open_driver: Option<bool>, interfaces: Vec<String>,
    knem: Option<hardware::Knem>
}

discriminants! { hardware::Iommu => Off = 0, Passthrough = 1, Translating = 2, Unknown = 255 }

fields! { hardware::KernelEvent =>
    source: hardware::EventSource, device: String, code: String, class: hardware::EventClass,
    count: u64, first_seen: Timestamp, last_seen: Timestamp
}

fields! { hardware::Knem =>
    version: Option<String>, open_to_all: bool, counters: BTreeMap<String, u64>, own_requests: u64
}

discriminants! { hardware::LinkLayer => Infiniband = 0, Ethernet = 1, Unspecified = 2 }

fields! { hardware::LinkState =>
    address: String, link: hardware::PcieLink, capability: hardware::PcieLink
}

fields! { hardware::NicInfo =>
    label: String, name: Option<String>, pci: Option<hardware::PciDevice>,
    kind: hardware::AdapterKind, guid: Option<String>, model: Option<String>,
    firmware: Option<String>, accessible: Option<bool>, ports: Vec<hardware::PortInfo>
}
const _: fn(&hardware::NicInfo) -> &str = hardware::NicInfo::device;

fields! { hardware::NvLink =>
    index: u32, is_up: bool, is_asleep: bool, far_end: Option<String>, bytes_per_second: Option<f64>
}

fields! { hardware::PciDevice =>
    address: String, host_bridge: Option<String>, hops: Vec<hardware::Hop>,
    own_bridges: Vec<String>, numa_node: Option<u32>, slot: Option<String>,
    iommu: Option<hardware::Iommu>
}

fields! { hardware::PcieErrors => device: String, correctable: u64, nonfatal: u64, fatal: u64 }

fields! { hardware::PcieLink => transfers_per_second: f64, lanes: u32 }
const _: fn(hardware::PcieLink) -> f64 = hardware::PcieLink::bytes_per_second;

fields! { hardware::PortInfo =>
    port: u8, link_layer: hardware::LinkLayer, is_active: Option<bool>,
    rate_bytes_per_second: Option<f64>, gids: Vec<hardware::Gid>,
    switch: Option<hardware::SwitchPort>
}

fields! { hardware::RasErrors => corrected: u64, uncorrected: u64 }

fields! { hardware::RdmaPort =>
    device: String, port: u8, kind: hardware::AdapterKind, model: String,
    link_layer: hardware::LinkLayer, state: Option<u8>, physical_state: Option<u8>,
    rate_bytes_per_second: Option<f64>, counters: BTreeMap<String, u64>, link_downs: u64
}
const _: fn(&hardware::RdmaPort) -> String = hardware::RdmaPort::target;
const _: fn(&hardware::RdmaPort) -> Option<bool> = hardware::RdmaPort::is_active;
fn hardware_rdma_port_saturated(this: &hardware::RdmaPort) -> impl Iterator<Item = &'static str> {
    hardware::RdmaPort::saturated(this)
}

fields! { hardware::SwitchPort => switch: String, port: String }

fields! { hardware::Topology =>
    gpus: Vec<hardware::GpuInfo>, nics: Vec<hardware::NicInfo>,
    nvswitches: Vec<hardware::PciDevice>, matrix: BTreeMap<String, BTreeMap<String, String>>,
    expected: Option<hardware::ExpectedPath>, host: hardware::Host, lists_the_bus: bool,
    unread: Vec<String>
}
const _: fn(&str) -> Result<hardware::Topology, InvalidInput> = hardware::Topology::parse;
const _: fn(&hardware::Topology, &hardware::Topology) -> Vec<hardware::Difference> =
    hardware::Topology::differences;

discriminants! { hardware::Vendor => Nvidia = 0, Amd = 1 }

const _: fn(&Settings) -> Vec<(&'static str, String)> = hardware::chassis;

fields! { history::Event =>
    at: Timestamp, kind: history::EventKind, subject: String, detail: String,
    finding: Option<history::PastFinding>, workloads: Vec<String>
}
const _: fn(&history::Event) -> bool = history::Event::is_of_job;

discriminants! { history::EventKind =>
    Started = 0, Stopped = 1, Status = 2, FindingOpened = 3, FindingCleared = 4, Change = 5,
    KernelEvent = 6, Edit = 7, JobStarted = 8, JobEnded = 9, Paused = 10, Resumed = 11, Full = 12,
    Unknown = 255
}

fields! { history::History =>
    events: Vec<history::Event>, readings: Vec<history::HourlyReading>, unreadable_lines: usize
}

fields! { history::HourlyReading =>
    hour: Timestamp, probe: Probe, target: String, measure: Measure, samples: u32, min: f32,
    mean: f32, max: f32, baseline: Option<f32>
}

fields! { history::PastFinding =>
    cause: Cause, level: Level, probe: Probe, first_seen: Timestamp, serial: Option<String>
}

discriminants! { import::Beside => OtherHosts = 0, Hardware = 1, UsualNetworks = 2 }

fields! { import::Imported =>
    target: String, reason: Reason, detail: String, reading: Option<(Measure, f64)>, origins: usize,
    low: Vec<import::LowResult>
}

const _: fn(Option<&str>) -> import::Imports = import::Imports::new;
const _: fn(&mut import::Imports, &str) = import::Imports::begin_file;
const _: fn(&mut import::Imports, &import::Run) -> Result<(), InvalidInput> = import::Imports::add;
const _: fn(&import::Imports) -> usize = import::Imports::copies;
const _: fn(&import::Imports) -> Vec<import::Imported> = import::Imports::series;

fields! { import::InPlace => seconds: f64, wrong: u64 }

fields! { import::LowResult =>
    origin: String, beside: import::Beside, value: f64, evidence: String
}

fields! { import::Row =>
    size_bytes: u64, seconds: Option<f64>, bandwidth_bytes_per_second: Option<f64>,
    bus_bandwidth_bytes_per_second: Option<f64>, wrong: Option<u64>,
    in_place: Option<import::InPlace>, spread: Option<import::Spread>
}

fields! { import::Run =>
    tool: String, test: Option<String>, variant: Vec<String>, ranks: Option<u32>,
    nodes: Option<u32>, hosts: Vec<String>, gpu_model: Option<String>, line: Option<u64>,
    reason: Reason, detail: String, rows: Vec<import::Row>
}
const _: fn(&str, &str) -> Result<Vec<import::Run>, InvalidInput> = import::Run::from_omniperf;

fn import_runs_new<R: BufRead>(log: R) -> import::Runs<R> {
    import::Runs::new(log)
}
fn import_runs_is_iterator<R: BufRead>(
    this: import::Runs<R>,
) -> impl Iterator<Item = Result<import::Run, std::io::Error>> {
    this
}
fn import_runs_is_debug<R>(this: import::Runs<R>) -> impl Debug {
    this
}

fields! { import::Spread =>
    operations: u64, min_seconds: f64, p50_seconds: f64, p99_seconds: f64, max_seconds: f64
}

const _: fn() -> Workers = init;

const _: fn(&Workers, &Settings) -> Result<hardware::Topology, Error> = inventory;

const _: fn(&str) -> Result<Vec<Remark>, InvalidInput> = review_saved;

const _: fn(&Workers, &Settings, Probe) -> Result<ProbeReport, Error> = run_probe;

fields! { settings::Allreduce =>
    enabled: bool, period: Duration, timeout: Duration, size: u64, ranks_per_gpu: u32
}

fields! { settings::Baseline =>
    reference: Option<PathBuf>, accept: Option<String>, accepted_changes: Vec<String>, samples: u32,
    learn_interval: Duration, confirmations: u32, confirm_interval: Duration,
    bandwidth_margin: Option<f64>, latency_margin: Option<f64>, max_imports: u32,
    import_expiry: Duration
}

fields! { settings::Fabric =>
    peers: Vec<String>, listen_address: String, key_file: Option<PathBuf>
}

fields! { settings::GpuLinks => enabled: bool, period: Duration, timeout: Duration }

fields! { settings::Guard =>
    idle_memory: u64, idle_share: Option<f64>, retry_interval: Duration, timeout: Duration,
    yielding: bool, startup_grace: Duration, monitors: Vec<String>, residents: Vec<String>,
    owner: Option<String>, worker_memory: u64
}

fields! { settings::HostCopy => enabled: bool, period: Duration, timeout: Duration, size: u64 }

fields! { settings::InvalidSetting => key: String, allowed: String }

fields! { settings::Jobs => enabled: bool, dir: PathBuf, pod_logs: PathBuf }

fields! { settings::KernelLog => enabled: bool, period: Duration, timeout: Duration }

fields! { settings::Knem => enabled: bool, period: Duration, timeout: Duration }

fields! { settings::Libraries =>
    nvml: PathBuf, cuda: PathBuf, nccl: PathBuf, nvshmem: PathBuf, hip: PathBuf, rccl: PathBuf
}

fields! { settings::Nvshmem =>
    enabled: bool, period: Duration, timeout: Duration, size: u64, elements_per_gpu: u32
}

fields! { settings::Paths => sysfs: PathBuf, procfs: PathBuf, dev: PathBuf }

fields! { settings::Pcie => enabled: bool, period: Duration, timeout: Duration, size: u64 }

fields! { settings::PeerCopy => enabled: bool, period: Duration, timeout: Duration, size: u64 }

fields! { settings::Probes =>
    allreduce: settings::Allreduce, pcie: settings::Pcie, peer_copy: settings::PeerCopy,
    nvshmem: settings::Nvshmem, rdma_loopback: settings::RdmaLoopback,
    host_copy: settings::HostCopy, rdma_ports: settings::RdmaPorts, knem: settings::Knem,
    gpu_links: settings::GpuLinks, topology: settings::Topology, kernel_log: settings::KernelLog,
    rdma_fabric: settings::RdmaFabric
}

fields! { settings::Rdma => include: Vec<String>, exclude: Vec<String>, reserved: Vec<String> }

fields! { settings::RdmaFabric =>
    enabled: bool, period: Duration, timeout: Duration, bandwidth_period: Duration, size: u64,
    traffic_class: Option<u8>, service_level: Option<u8>
}

fields! { settings::RdmaLoopback =>
    enabled: bool, period: Duration, timeout: Duration, size: u64, gpudirect: bool,
    pairs: Vec<String>
}

fields! { settings::RdmaPorts => enabled: bool, period: Duration, timeout: Duration }

fields! { settings::State => dir: Option<PathBuf> }

fields! { settings::Topology =>
    enabled: bool, period: Duration, timeout: Duration, switches: bool, lldpctl: PathBuf
}

const _: fn(&str) -> Result<Duration, InvalidInput> = settings::parse_duration;

const _: fn(&str) -> Result<u64, InvalidInput> = settings::parse_size;

const _: fn(u64) -> String = settings::spell_size;

implements! {
    Allocation
    =>
    Clone + Debug + Eq + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Sync + Unpin +
    UnwindSafe
}

implements! {
    BaselineEntry, FabricBandwidth, Finding, Job, JobCollective, JobCommunicator, JobRank, NodeInfo,
    Pause, ProbeStatus, Reading, Remark, Sample, Snapshot, TargetReport, TargetStatus, bench::Seat,
    hardware::KernelEvent, hardware::LinkState, history::Event, history::HourlyReading,
    history::PastFinding, import::Imported, import::Run
    =>
    Clone + Debug + DeserializeOwned + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin +
    UnwindSafe
}

implements! {
    Cause, Direction, JobState, Level, Locality, Measure, Outcome, Probe, Reason, Standing, Status,
    Throttle, Transport, Verdict, bench::Collective, bench::FindingSource, bench::Network,
    bench::Preset, bench::Stage, bench::YardstickKind, hardware::DriftKind, hardware::EventClass,
    hardware::EventSource, hardware::Fabric, hardware::FabricProblem, hardware::Iommu,
    hardware::Vendor, history::EventKind, import::Beside
    =>
    Clone + Copy + Debug + DeserializeOwned + Display + Eq + FromStr<Err = InvalidInput> + Hash +
    Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    Check, import::Imports
    =>
    Clone + Debug + Default + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    Collector
    =>
    Clone + Debug + Send + Sync + Unpin + prometheus::core::Collector
}

implements! {
    Conditions, FabricPort, GpuCondition, Selection, Settings, Storage, hardware::C2cLinks,
    hardware::ExpectedPath, hardware::Gid, hardware::GpuInfo, hardware::GpuLinks, hardware::Hop,
    hardware::Host, hardware::Knem, hardware::NicInfo, hardware::NvLink, hardware::PciDevice,
    hardware::PcieErrors, hardware::PortInfo, hardware::RasErrors, hardware::RdmaPort,
    hardware::Topology, import::Row, settings::Allreduce, settings::Baseline, settings::Fabric,
    settings::GpuLinks, settings::Guard, settings::HostCopy, settings::Jobs, settings::KernelLog,
    settings::Knem, settings::Libraries, settings::Nvshmem, settings::Paths, settings::Pcie,
    settings::PeerCopy, settings::Probes, settings::Rdma, settings::RdmaFabric,
    settings::RdmaLoopback, settings::RdmaPorts, settings::State, settings::Topology
    =>
    Clone + Debug + Default + DeserializeOwned + PartialEq + RefUnwindSafe + Send + Serialize + Sync
    + Unpin + UnwindSafe
}

implements! {
    Control, Liveness
    =>
    Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    Error
    =>
    Debug + Display + From<settings::InvalidSetting> + Send + Sync + Unpin + std::error::Error
}

implements! {
    InvalidInput, settings::InvalidSetting
    =>
    Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe +
    std::error::Error
}

implements! {
    KnemUse, ProbeReport
    =>
    Clone + Debug + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    KnemWatch, bench::Progress<'static>
    =>
    Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    Monitor
    =>
    Debug + Send + Sync + Unpin
}

implements! {
    OperationKind, PortName
    =>
    Clone + Debug + DeserializeOwned + Display + Eq + Ord + PartialEq + PartialOrd + RefUnwindSafe +
    Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    RecentEvents
    =>
    Clone + Debug + Default + Send + Sync + Unpin
}

implements! {
    Reference, bench::PathCheck, import::LowResult
    =>
    Clone + Debug + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    Target
    =>
    Clone + Debug + Default + DeserializeOwned + Display + Eq + From<String> + Ord + PartialEq +
    PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    Timestamp
    =>
    Clone + Copy + Debug + DeserializeOwned + Display + PartialEq + PartialOrd + RefUnwindSafe +
    Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    Unit
    =>
    Clone + Copy + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    Workers, bench::Benchmark
    =>
    Clone + Debug + Send + Sync + Unpin
}

implements! {
    bench::Gpus, bench::Group
    =>
    Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

implements! {
    bench::GroupResult, bench::IsolationRound, bench::Report, bench::Request, bench::Yardstick
    =>
    Clone + Debug + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    bench::Isolation
    =>
    Clone + Debug + Default + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    bench::NodeFindings
    =>
    Clone + Debug + DeserializeOwned + RefUnwindSafe + Send + Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    bench::Transfer
    =>
    Clone + Copy + Debug + DeserializeOwned + Eq + PartialEq + RefUnwindSafe + Send + Serialize +
    Sync + Unpin + UnwindSafe
}

implements! {
    hardware::AdapterKind, hardware::LinkLayer
    =>
    Clone + Copy + Debug + Default + DeserializeOwned + Display + Eq + FromStr<Err = InvalidInput> +
    Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Serialize + Sync + Unpin +
    UnwindSafe
}

implements! {
    hardware::Difference
    =>
    Clone + Debug + DeserializeOwned + Display + PartialEq + RefUnwindSafe + Send + Serialize + Sync
    + Unpin + UnwindSafe
}

implements! {
    hardware::PcieLink
    =>
    Clone + Copy + Debug + DeserializeOwned + Display + PartialEq + RefUnwindSafe + Send + Serialize
    + Sync + Unpin + UnwindSafe
}

implements! {
    hardware::SwitchPort
    =>
    Clone + Debug + Default + DeserializeOwned + Display + PartialEq + RefUnwindSafe + Send +
    Serialize + Sync + Unpin + UnwindSafe
}

implements! {
    history::History
    =>
    Clone + Debug + Default + PartialEq + RefUnwindSafe + Send + Serialize + Sync + Unpin +
    UnwindSafe
}

implements! {
    import::InPlace, import::Spread
    =>
    Clone + Copy + Debug + DeserializeOwned + PartialEq + RefUnwindSafe + Send + Serialize + Sync +
    Unpin + UnwindSafe
}

implements! {
    import::Runs<&'static [u8]>
    =>
    RefUnwindSafe + Send + Sync + Unpin + UnwindSafe
}

#[test]
fn every_variant_keeps_its_code() {
    codes! { Cause =>
        WrongData = "wrong_data", GpuLost = "gpu_lost", NvlinkDown = "nvlink_down",
        NvlinkErrors = "nvlink_errors", FabricFault = "fabric_fault", GpuThrottled = "gpu_throttled",
        PcieDowntrained = "pcie_downtrained", PcieErrors = "pcie_errors", AcsRedirect = "acs_redirect",
        IommuTranslating = "iommu_translating", PeerAccessLost = "peer_access_lost",
        AdapterError = "adapter_error", AdapterMissing = "adapter_missing", PortDown = "port_down",
        PortFlapping = "port_flapping", PortSlow = "port_slow", GidMoved = "gid_moved",
        GpudirectLost = "gpudirect_lost", MemlockTooLow = "memlock_too_low",
        ShmTooSmall = "shm_too_small", AdapterInaccessible = "adapter_inaccessible",
        KnemMissing = "knem_missing", TopologyChanged = "topology_changed",
        NcclSettingChanged = "nccl_setting_changed", TransportFallback = "transport_fallback",
        ReplacementSlower = "replacement_slower", SoftwareRegression = "software_regression",
        SlowGpu = "slow_gpu", SlowPair = "slow_pair", SlowPcieSwitch = "slow_pcie_switch",
        SlowAdapter = "slow_adapter", SlowCable = "slow_cable", BelowHardware = "below_hardware",
        ImportedSlowdown = "imported_slowdown", Recovering = "recovering", Unmeasured = "unmeasured",
        BenchmarkFailed = "benchmark_failed", ProbeFailing = "probe_failing",
        UnexplainedSlowdown = "unexplained_slowdown", HostBusy = "host_busy", SlowHost = "slow_host",
        CannotMeasure = "cannot_measure", GpuUnlisted = "gpu_unlisted",
        PersistenceOff = "persistence_off", NcclFileMissing = "nccl_file_missing",
        C2cDegraded = "c2c_degraded", PortErrors = "port_errors", AdapterUnlisted = "adapter_unlisted",
        LoopbackNeverWorked = "loopback_never_worked", JobSlow = "job_slow",
        JobRankLate = "job_rank_late", JobHung = "job_hung", LossyAdapter = "lossy_adapter",
        LossyCable = "lossy_cable", PortCongested = "port_congested", SwitchTrouble = "switch_trouble",
        PathTrouble = "path_trouble"
    }
    codes! { Direction => Send = "send", Receive = "receive" }
    codes! { JobState =>
        Active = "active", Quiet = "quiet", Checkpointing = "checkpointing", Waiting = "waiting",
        Hung = "hung", Ended = "ended"
    }
    codes! { Level => Info = "info", Warning = "warning", Fault = "fault" }
    codes! { Locality =>
        SameSwitch = "same_switch", OtherSwitch = "other_switch", Unspecified = "unspecified"
    }
    codes! { Measure =>
        BusBandwidth = "bus_bandwidth", Latency = "latency",
        HostToDeviceBandwidth = "host_to_device_bandwidth",
        DeviceToHostBandwidth = "device_to_host_bandwidth", CmaBandwidth = "cma_bandwidth",
        SharedMemoryBandwidth = "shared_memory_bandwidth", KnemBandwidth = "knem_bandwidth",
        WriteBandwidth = "write_bandwidth", PutBandwidth = "put_bandwidth", Bandwidth = "bandwidth"
    }
    codes! { Outcome => Unsupported = "unsupported", Ok = "ok", Skipped = "skipped", Failed = "failed" }
    codes! { Probe =>
        Allreduce = "allreduce", Pcie = "pcie", PeerCopy = "peer_copy", Nvshmem = "nvshmem",
        RdmaLoopback = "rdma_loopback", HostCopy = "host_copy", GpuLinks = "gpu_links",
        RdmaPorts = "rdma_ports", Knem = "knem", Topology = "topology", KernelLog = "kernel_log",
        Import = "import", Jobs = "jobs", RdmaFabric = "rdma_fabric"
    }
    codes! { Reason =>
        Measured = "measured", NoGpu = "no_gpu", SingleGpu = "single_gpu", NoNvshmem = "no_nvshmem",
        NoAdapter = "no_adapter", PortInactive = "port_inactive",
        NoReliableConnections = "no_reliable_connections", NoGpudirect = "no_gpudirect",
        NoKnem = "no_knem", KnemForbidden = "knem_forbidden", NoKernelLog = "no_kernel_log",
        NotBuilt = "not_built", NotYetRun = "not_yet_run", Disabled = "disabled",
        DriverMissing = "driver_missing", LibraryMissing = "library_missing", GpuBusy = "gpu_busy",
        GpuAllocated = "gpu_allocated", Paused = "paused", GpuStateUnknown = "gpu_state_unknown",
        MigEnabled = "mig_enabled", ExclusiveMode = "exclusive_mode", PortBusy = "port_busy",
        MemlockTooLow = "memlock_too_low", NoDeviceAccess = "no_device_access", NoGid = "no_gid",
        JobArrived = "job_arrived", OtherProbeRunning = "other_probe_running", Stopped = "stopped",
        PathNotTaken = "path_not_taken", Unreadable = "unreadable", WrongData = "wrong_data",
        Timeout = "timeout", Crashed = "crashed", MemoryLimit = "memory_limit",
        WorkerStuck = "worker_stuck", WorkerBroken = "worker_broken", GpuLost = "gpu_lost",
        PortDown = "port_down", AdapterMissing = "adapter_missing", GpudirectLost = "gpudirect_lost",
        PeerLost = "peer_lost", VendorError = "vendor_error", SystemError = "system_error",
        ConfidentialComputing = "confidential_computing", VirtualGpu = "virtual_gpu",
        NcclFileMissing = "nccl_file_missing", NotAddressable = "not_addressable",
        NeverConnected = "never_connected", NoPeers = "no_peers"
    }
    codes! { Standing => Ok = "ok", Unseen = "unseen", Warning = "warning", Fault = "fault" }
    codes! { Status => Healthy = "healthy", Problem = "problem", Unknown = "unknown" }
    codes! { Throttle =>
        PowerCap = "power_cap", Thermal = "thermal", PowerBrake = "power_brake", Hardware = "hardware"
    }
    codes! { Transport =>
        Nvls = "nvls", P2p = "p2p", Shm = "shm", Ib = "ib", Socket = "socket", Net = "net"
    }
    codes! { Verdict => Learning = "learning", Healthy = "healthy", Degraded = "degraded" }
    codes! { bench::Collective =>
        AllReduce = "all_reduce", AllGather = "all_gather", ReduceScatter = "reduce_scatter",
        Alltoall = "alltoall", Sendrecv = "sendrecv"
    }
    codes! { bench::FindingSource =>
        Exporter = "exporter", StoredState = "stored_state", Unavailable = "unavailable"
    }
    codes! { bench::Network =>
        Auto = "auto", Nvlink = "nvlink", Pcie = "pcie", Shm = "shm", Ib = "ib", Ethernet = "ethernet",
        Socket = "socket"
    }
    codes! { bench::Preset =>
        Conservative = "conservative", Balanced = "balanced", Aggressive = "aggressive"
    }
    codes! { bench::Stage =>
        Alone = "alone", Pairs = "pairs", DoubtfulPairs = "doubtful_pairs",
        GoodPartners = "good_partners", Together = "together"
    }
    codes! { bench::YardstickKind => Given = "given", Ports = "ports" }
    codes! { hardware::AdapterKind =>
        Physical = "physical", VirtualFunction = "virtual_function", Bond = "bond"
    }
    codes! { hardware::DriftKind =>
        Missing = "missing", Added = "added", Replaced = "replaced", Renamed = "renamed",
        Model = "model", PcieLink = "pcie_link", Acs = "acs", Iommu = "iommu", Numa = "numa",
        Nvlinks = "nvlinks", PeerAccess = "peer_access", PortRate = "port_rate", Gid = "gid",
        Software = "software", Connection = "connection", Cabling = "cabling"
    }
    codes! { hardware::EventClass =>
        Application = "application", Corrected = "corrected", Link = "link", Device = "device"
    }
    codes! { hardware::EventSource =>
        Xid = "xid", Sxid = "sxid", Aer = "aer", Mlx5 = "mlx5", Amdgpu = "amdgpu"
    }
    codes! { hardware::Fabric => Pending = "pending", Ready = "ready", Failed = "failed" }
    codes! { hardware::FabricProblem =>
        DegradedBandwidth = "degraded_bandwidth", RouteRecovery = "route_recovery",
        RouteUnhealthy = "route_unhealthy", AccessTimeoutRecovery = "access_timeout_recovery",
        IncorrectConfiguration = "incorrect_configuration"
    }
    codes! { hardware::Iommu => Off = "off", Passthrough = "passthrough", Translating = "translating" }
    codes! { hardware::LinkLayer =>
        Infiniband = "infiniband", Ethernet = "ethernet", Unspecified = "unspecified"
    }
    codes! { hardware::Vendor => Nvidia = "nvidia", Amd = "amd" }
    codes! { history::EventKind =>
        Started = "started", Stopped = "stopped", Status = "status", FindingOpened = "finding_opened",
        FindingCleared = "finding_cleared", Change = "change", KernelEvent = "kernel_event",
        Edit = "edit", JobStarted = "job_started", JobEnded = "job_ended", Paused = "paused",
        Resumed = "resumed", Full = "full"
    }
    codes! { import::Beside =>
        OtherHosts = "other_hosts", Hardware = "hardware", UsualNetworks = "usual_networks"
    }
}
