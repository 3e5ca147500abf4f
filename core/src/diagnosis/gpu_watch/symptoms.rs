//! What one passive run can show to be wrong with a GPU, and how long each thing must last to count.

use crate::diagnosis::advice;
use crate::diagnosis::anomalies::describe_downtrained;
use crate::model::{Cause, Fabric, FabricProblem, GpuInfo, GpuLinks, Level, Throttle, Topology};

/// DCGM's limit for a link's bit error ratio after correction.
const MAX_BIT_ERROR_RATIO: f64 = 1e-12;

// Waits, in confirmation intervals.
pub(super) const AT_ONCE: u32 = 0;
pub(super) const SHORT_WAIT: u32 = 3;
/// After a boot or a reset, the fabric manager can take minutes.
pub(super) const LONG_WAIT: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    FabricPending,
    LinksUntrained,
    Fabric(FabricProblem),
    BitErrors,
    C2cLinksDown,
    FewerC2cLinksThanSiblings,
    NarrowPcieLink,
    Throttled,
}

/// A symptom as one run saw it.
pub(super) struct Sighting {
    pub symptom: Symptom,
    pub evidence: String,
}

impl Symptom {
    /// Its name in the state file.
    pub fn code(self) -> String {
        let code = match self {
            Self::Fabric(problem) => return problem.to_string(),
            Self::FabricPending => "fabric_pending",
            Self::LinksUntrained => "links_untrained",
            Self::BitErrors => "bit_errors",
            Self::C2cLinksDown => "c2c_links_down",
            Self::FewerC2cLinksThanSiblings => "fewer_c2c_links_than_siblings",
            Self::NarrowPcieLink => "narrow_pcie_link",
            Self::Throttled => "throttled",
        };
        code.to_owned()
    }

    pub fn from_code(code: &str) -> Option<Self> {
        let of_fabric = FabricProblem::ALL.iter().copied().map(Self::Fabric);
        let others = [
            Self::FabricPending,
            Self::LinksUntrained,
            Self::BitErrors,
            Self::C2cLinksDown,
            Self::FewerC2cLinksThanSiblings,
            Self::NarrowPcieLink,
            Self::Throttled,
        ];
        of_fabric
            .chain(others)
            .find(|symptom| symptom.code() == code)
    }

    pub fn cause(self) -> Cause {
        match self {
            Self::FabricPending | Self::LinksUntrained | Self::Fabric(_) => Cause::FabricFault,
            Self::BitErrors => Cause::NvlinkErrors,
            Self::C2cLinksDown | Self::FewerC2cLinksThanSiblings => Cause::C2cDegraded,
            Self::NarrowPcieLink => Cause::PcieDowntrained,
            Self::Throttled => Cause::GpuThrottled,
        }
    }

    /// For how many confirmation intervals it must last to be a finding.
    pub fn wait(self) -> u32 {
        use FabricProblem::{AccessTimeoutRecovery, RouteRecovery};
        match self {
            Self::FabricPending | Self::LinksUntrained => LONG_WAIT,
            Self::Fabric(RouteRecovery | AccessTimeoutRecovery) => SHORT_WAIT,
            Self::NarrowPcieLink | Self::Throttled => SHORT_WAIT,
            Self::Fabric(_) | Self::BitErrors => AT_ONCE,
            Self::C2cLinksDown | Self::FewerC2cLinksThanSiblings => AT_ONCE,
        }
    }

    /// Whether it comes and goes with the load, so that one run without it proves little.
    pub fn flickers(self) -> bool {
        self == Self::Throttled
    }

    fn shown_by(self, evidence: impl ToString) -> Sighting {
        Sighting {
            symptom: self,
            evidence: evidence.to_string(),
        }
    }
}

pub(super) fn in_inventory(topology: &Topology, gpu: &GpuInfo) -> Vec<Sighting> {
    if gpu.fabric == Some(Fabric::Pending) {
        return vec![pending_fabric()];
    }
    let has_links = gpu.nvlinks.as_ref().is_some_and(|links| !links.is_empty());
    let needs_links = has_links && topology.gpus_with_nvlinks() > 1;
    if gpu.fabric.is_none() && needs_links && topology.awaits_link_training() {
        let evidence = "no NVLink to the switches has come up; the fabric manager trains them";
        return vec![Symptom::LinksUntrained.shown_by(evidence)];
    }
    Vec::new()
}

/// `all` are the GPUs of the same run.
pub(super) fn in_links(gpu: &GpuLinks, all: &[GpuLinks]) -> Vec<Sighting> {
    let mut seen = Vec::new();
    if gpu.fabric == Some(Fabric::Pending) {
        seen.push(pending_fabric());
    }
    for &problem in &gpu.fabric_problems {
        let evidence = format!("NVML's fabric health shows {problem}");
        seen.push(Symptom::Fabric(problem).shown_by(evidence));
    }
    if let Some(ratio) = gpu.nvlink_bit_error_ratio
        && ratio > MAX_BIT_ERROR_RATIO
    {
        let evidence = format!(
            "an NVLink's bit error ratio is {ratio:.1e}, and the limit is {MAX_BIT_ERROR_RATIO:e}"
        );
        seen.push(Symptom::BitErrors.shown_by(evidence));
    }
    seen.extend(of_c2c(gpu, all));
    if let Some(link) = &gpu.pcie_link
        && gpu.is_working == Some(true)
        && link.is_narrow()
    {
        seen.push(Symptom::NarrowPcieLink.shown_by(describe_downtrained(link)));
    }
    // A GPU under full load is meant to run at its power cap.
    if let Some(throttle) = gpu
        .throttles
        .iter()
        .find(|throttle| **throttle != Throttle::PowerCap)
    {
        seen.push(
            Symptom::Throttled
                .shown_by(format_args!("its clocks keep being held down ({throttle})")),
        );
    }
    seen
}

/// What one look at a GPU shows. What must last to be a finding is then only a warning.
pub(crate) fn in_one_look(gpu: &GpuLinks, all: &[GpuLinks]) -> Vec<(Cause, Level, String)> {
    let mut seen = Vec::new();
    for Sighting { symptom, evidence } in in_links(gpu, all) {
        let mut level = advice::level(symptom.cause());
        if symptom.wait() != AT_ONCE {
            level = level.min(Level::Warning);
        }
        seen.push((symptom.cause(), level, evidence));
    }
    seen
}

/// The symptoms of which this run says nothing either way.
pub(super) fn hidden_in_links(gpu: &GpuLinks) -> &'static [Symptom] {
    // An idle GPU may narrow its link to save power.
    let is_narrow = gpu.pcie_link.as_ref().is_some_and(|link| link.is_narrow());
    if is_narrow && gpu.is_working != Some(true) {
        return &[Symptom::NarrowPcieLink];
    }
    &[]
}

fn pending_fabric() -> Sighting {
    Symptom::FabricPending.shown_by("joining the NVLink fabric stays in progress")
}

fn of_c2c(gpu: &GpuLinks, all: &[GpuLinks]) -> Option<Sighting> {
    let own = gpu.c2c.as_ref()?;
    let most = all
        .iter()
        .filter_map(|other| Some(other.c2c.as_ref()?.up))
        .max()?;
    let up = own.up;
    if up < most {
        let evidence = format!("{up} of its C2C links are up, and {most} of its siblings'");
        return Some(Symptom::FewerC2cLinksThanSiblings.shown_by(evidence));
    }
    if own.down > 0 {
        let evidence = format!("{up} of its {} C2C links are up", up + own.down);
        return Some(Symptom::C2cLinksDown.shown_by(evidence));
    }
    None
}
