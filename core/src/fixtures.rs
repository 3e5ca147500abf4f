//! What the unit tests of several modules are made of.

use crate::diagnosis::{Evidence, LatestTelemetry};
use crate::model::settings::{Settings, State};
use crate::model::{
    Conditions, Finding, GpuInfo, Hop, Inventory, Iommu, LinkLayer, NicInfo, NvLink, PciDevice,
    PcieLink, PortInfo, Probe, ProbeError, ProbeReport, RdmaPort, Row, Run, SWITCH, Sample, Setup,
    Survey, Target, TargetReport, Telemetry, Timestamp, Topology, Vendor, Verdict,
};
use crate::state::{BaselineEntry, Edit, NodeState, RecordedRun, Selection, TargetRecord};
use crate::store::StateDir;

// The manual's defaults. They are written out, so that a test notices if one changes.
pub const SAMPLES_TO_LEARN: usize = 12;
pub const SAMPLES_TO_CONFIRM: usize = 6;
pub const FAILURES_TO_CONFIRM: usize = 3;

/// The addresses of the first GPUs of [`topology`].
pub const GPU: [&str; 4] = [
    "0000:0a:00.0",
    "0000:1a:00.0",
    "0000:2a:00.0",
    "0000:3a:00.0",
];

// Indices into the hops of each device of [`topology`].
pub const ROOT_PORT: usize = 0;
pub const SWITCH_UPLINK: usize = 1;
pub const SWITCH_PORT: usize = 2;
pub const OWN_HOP: usize = 3;

// The states of a port, as sysfs numbers them.
pub const PORT_DOWN: u8 = 1;
pub const PORT_ACTIVE: u8 = 4;

/// A node's state and telemetry, which take in one report a minute.
#[derive(Default)]
pub struct Node {
    pub state: NodeState,
    pub settings: Settings,
    /// The time of the last report.
    pub minutes: u32,
    telemetry: LatestTelemetry,
}

impl Node {
    /// A node whose first inventory was this.
    pub fn with(topology: &Topology) -> Self {
        let mut node = Self::default();
        node.take_inventory(topology);
        node
    }

    pub fn report(&mut self, report: &ProbeReport) -> RecordedRun {
        self.minutes += 1;
        let now = minute(self.minutes);
        self.telemetry.note(report, now, &self.settings.baseline);
        let run = self.state.record(report, now, &self.settings);
        let reviews = self.evidence().reviews();
        self.state.take_reviews(reviews, &self.settings.baseline);
        run
    }

    /// Forgets the telemetry, but for what a state file keeps of it.
    pub fn restart(&mut self) {
        let open = self
            .telemetry
            .open_findings(minute(self.minutes), &self.settings.baseline);
        let file = serde_json::to_string(&open).unwrap();
        self.telemetry = LatestTelemetry::resuming(&serde_json::from_str(&file).unwrap());
    }

    /// Reports several runs of a probe, each with these results.
    pub fn run(&mut self, times: usize, probe: Probe, results: &[TargetReport]) {
        for _ in 0..times {
            self.report(&ProbeReport::new(probe, results.to_vec()));
        }
    }

    /// Reports several runs of a probe, each with these values for these targets.
    pub fn measure(&mut self, times: usize, probe: Probe, values: &[(&str, f64)]) {
        let results: Vec<_> = values
            .iter()
            .map(|(target, value)| TargetReport::example(probe, target, *value))
            .collect();
        self.run(times, probe, &results);
    }

    /// Reports several runs of a probe whose one target ends in this error.
    pub fn fail(&mut self, times: usize, probe: Probe, target: &str, error: ProbeError) {
        let result = TargetReport::unmeasured(&Target::parse(target), error);
        self.run(times, probe, &[result]);
    }

    /// Reports a run that has only telemetry.
    pub fn observe(&mut self, probe: Probe, telemetry: Telemetry) -> RecordedRun {
        self.report(&ProbeReport {
            telemetry: Some(telemetry),
            ..ProbeReport::new(probe, Vec::new())
        })
    }

    pub fn take_inventory(&mut self, topology: &Topology) {
        let inventory = Inventory {
            topology: topology.clone(),
            ..Inventory::default()
        };
        self.observe(Probe::Topology, Telemetry::Inventory(Box::new(inventory)));
    }

    pub fn read_ports(&mut self, ports: &[RdmaPort]) -> RecordedRun {
        self.observe(
            Probe::RdmaPorts,
            Telemetry::PortCounters(ports.to_vec(), Vec::new()),
        )
    }

    pub fn edit(&mut self, edit: Edit) -> Result<Vec<BaselineEntry>, String> {
        self.state.edit(edit, minute(self.minutes), &self.settings)
    }

    pub fn record_of(&self, probe: Probe, target: &str) -> Option<&TargetRecord> {
        let (_, record) = self
            .state
            .targets(probe)
            .find(|(known, _)| known.to_string() == target)?;
        Some(record)
    }

    /// What `baseline show` lists.
    pub fn entries(&self) -> Vec<BaselineEntry> {
        self.state
            .entries(&Selection::default(), &self.settings.baseline)
    }

    /// The series of the target's main measure.
    #[track_caller]
    pub fn entry(&self, probe: Probe, target: &str) -> BaselineEntry {
        let mut entries = self.entries().into_iter();
        entries
            .find(|entry| entry.probe == probe && entry.target == target)
            .expect("the target has no series")
    }

    #[track_caller]
    pub fn verdict(&self, probe: Probe, target: &str) -> Verdict {
        self.entry(probe, target).verdict
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.evidence().findings(|_| true)
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            state: &self.state,
            telemetry: &self.telemetry,
            rules: &self.settings.baseline,
            turn_period: Some(self.settings.probes.rdma_fabric.period),
            now: minute(self.minutes),
        }
    }

    /// Each finding's level, cause and device, such as `fault slow_gpu 0000:1a:00.0`.
    pub fn causes(&self) -> Vec<String> {
        self.findings()
            .iter()
            .map(|finding| format!("{} {} {}", finding.level, finding.cause, finding.device))
            .collect()
    }
}

/// Compares equal to an empty list of texts.
pub const NOTHING: [&str; 0] = [];

impl TargetReport {
    /// One sample of the probe's main measure.
    pub(crate) fn example(probe: Probe, target: &str, value: f64) -> Self {
        let sample = Sample::new(probe.measures()[0], value, Setup::new(1024, []));
        Self::measured(&Target::parse(target), vec![sample], Conditions::default())
    }
}

/// The default settings, with every other probe switched off.
pub fn settings_with_only(probes: &[Probe]) -> Settings {
    let others = Settings::default()
        .enabled_probes()
        .into_iter()
        .filter(|probe| !probes.contains(probe));
    let switched_off = others.map(|probe| (probe.code(), serde_json::json!({"enabled": false})));
    Settings {
        probes: serde_json::from_value(switched_off.collect()).unwrap(),
        ..Settings::default()
    }
}

pub fn minute(count: u32) -> Timestamp {
    Timestamp(f64::from(count) * 60.0)
}

/// A state directory that lives as long as the first value.
pub fn state_dir() -> (tempfile::TempDir, StateDir) {
    let temporary = tempfile::tempdir().unwrap();
    let dir = StateDir::locate(&State {
        dir: Some(temporary.path().join("state")),
    });
    (temporary, dir)
}

/// A state in which `pcie` has learned this baseline on the first GPU, by minute 12.
pub fn learned_state(value: f64) -> NodeState {
    let mut state = NodeState::default();
    let report = ProbeReport::new(
        Probe::Pcie,
        vec![TargetReport::example(Probe::Pcie, &gpu_address(0), value)],
    );
    for count in 0..=12 {
        state.record(&report, minute(count), &Settings::default());
    }
    state
}

/// An allreduce at one large size, with eight ranks on each node.
pub fn nccl_tests_run(nodes: u32, gigabytes_per_second: f64) -> Run {
    let row = Row {
        size_bytes: 1 << 30,
        bus_bandwidth_bytes_per_second: Some(gigabytes_per_second * 1e9),
        ..Row::default()
    };
    Run {
        nodes: Some(nodes),
        ranks: Some(8 * nodes),
        rows: vec![row],
        ..Run::new("nccl-tests", Some("all_reduce"), None)
    }
}

fn gpu_address(index: usize) -> String {
    format!("0000:{index}a:00.0")
}

fn adapter_address(index: usize) -> String {
    format!("0000:{index}b:00.0")
}

/// Port 1 of the adapter that [`topology`] has at this index, under any name.
pub fn port(index: usize, name: &str, state: u8) -> RdmaPort {
    RdmaPort {
        pci: Some(behind_switch(index, 1, adapter_address(index)).place()),
        ..RdmaPort::example(name, state, &[])
    }
}

/// A survey that finds the GPUs of this topology idle.
pub fn survey_of(topology: &Topology) -> Survey {
    let mut survey = Survey::idle(topology.gpus.len());
    survey.gpus_on_bus = topology
        .gpus
        .iter()
        .map(|gpu| gpu.device().to_owned())
        .collect();
    for (gpu, info) in survey.gpus.iter_mut().flatten().zip(&topology.gpus) {
        gpu.address = info.device().to_owned();
        gpu.uuid = info.uuid.clone().unwrap_or_default();
        gpu.model = info.model.clone().unwrap_or_default();
    }
    survey
}

pub fn gpu_pci(topology: &mut Topology, index: usize) -> &mut PciDevice {
    topology.gpus[index].pci.as_mut().unwrap()
}

pub fn adapter_pci(topology: &mut Topology, index: usize) -> &mut PciDevice {
    topology.nics[index].pci.as_mut().unwrap()
}

/// Gives a device another address, below the same bridges.
pub fn readdress(pci: &mut PciDevice, address: &str) {
    pci.address = address.to_owned();
    pci.hops[OWN_HOP].address = address.to_owned();
}

/// Moves every GPU from PCI domain 0 to domain 1, as new firmware may.
pub fn renumber_gpus(topology: &mut Topology) {
    for pci in topology.gpus.iter_mut().flat_map(|gpu| &mut gpu.pci) {
        let address = pci.address.replace("0000:", "0001:");
        readdress(pci, &address);
    }
}

/// Takes one of the GPU's NVLinks down.
pub fn lose_nvlink(topology: &mut Topology, index: usize) {
    topology.gpus[index].nvlinks.as_mut().unwrap()[0].is_up = false;
}

pub fn nvswitch(address: &str) -> PciDevice {
    PciDevice {
        address: address.to_owned(),
        ..PciDevice::default()
    }
}

/// GPUs with 18 NVLinks to switches, each beside a 400G adapter on a PCIe switch of their own.
///
/// | for index `N` | is at |
/// |---|---|
/// | the root port | `0000:N1:00.0` |
/// | the switch's uplink | `0000:N2:00.0` |
/// | its ports to the GPU and the adapter | `0000:N3:00.0`, `0000:N3:01.0` |
/// | the GPU | `0000:Na:00.0` |
/// | the adapter `mlx5_N` | `0000:Nb:00.0` |
pub fn topology(gpus: usize) -> Topology {
    let mut topology = Topology {
        gpus: (0..gpus).map(gpu).collect(),
        nics: (0..gpus).map(adapter).collect(),
        lists_the_bus: true,
        ..Topology::default()
    };
    topology
        .host
        .software
        .insert("driver".to_owned(), "580.1".to_owned());
    crate::topology::complete(&mut topology, PciDevice::place);
    topology
}

fn gpu(index: usize) -> GpuInfo {
    let link = |index| NvLink {
        index,
        is_up: true,
        is_asleep: false,
        far_end: Some(SWITCH.to_owned()),
        bytes_per_second: None,
    };
    GpuInfo {
        vendor: Some(Vendor::Nvidia),
        pci: Some(behind_switch(index, 0, gpu_address(index))),
        uuid: Some(format!("GPU-{index}")),
        serial: Some(format!("serial-{index}")),
        model: Some("NVIDIA H100".to_owned()),
        nvlinks: Some((0..18).map(link).collect()),
        ..GpuInfo::default()
    }
}

fn adapter(index: usize) -> NicInfo {
    let port = PortInfo {
        switch: None,
        port: 1,
        link_layer: LinkLayer::Infiniband,
        is_active: Some(true),
        rate_bytes_per_second: Some(50e9),
        gids: Vec::new(),
    };
    NicInfo {
        name: Some(format!("mlx5_{index}")),
        pci: Some(behind_switch(index, 1, adapter_address(index))),
        guid: Some(format!("guid-{index}")),
        model: Some("MT_0000000838".to_owned()),
        ports: vec![port],
        ..NicInfo::default()
    }
}

fn behind_switch(index: usize, switch_port: u32, address: String) -> PciDevice {
    let link = PcieLink::parse("32 GT/s", "16");
    let hop = |address| Hop {
        address,
        link,
        capability: link,
        acs_redirect: Some(false),
    };
    let path = [
        format!("0000:{index}1:00.0"),
        format!("0000:{index}2:00.0"),
        format!("0000:{index}3:0{switch_port}.0"),
        address.clone(),
    ];
    PciDevice {
        address,
        host_bridge: Some(format!("pci0000:{index}0")),
        hops: path.map(hop).into(),
        slot: Some(format!("slot-{index}")),
        iommu: Some(Iommu::Passthrough),
        ..PciDevice::default()
    }
}
