//! The output of `nvidia-smi -q`.
//!
//! A paste often loses its indentation, so a value is known by its key and the last heading above it.

use std::collections::BTreeMap;

use super::patterns::{captures, patterns};
use crate::model::{
    Fabric, FabricProblem, GpuInfo, GpuLinks, LinkState, PciDevice, PcieLink, Throttle, text,
};

const MAX_GPUS: usize = 256;
const MAX_VALUES: usize = 2000;
/// What stands in place of a value that a broken GPU does not give.
const LOST: [&str; 2] = ["GPU is lost", "GPU requires reset"];
/// The transfers a second of each PCIe generation, from the first.
const GENERATIONS: [f64; 6] = [2.5e9, 5e9, 8e9, 16e9, 32e9, 64e9];
const THROTTLES: [(&str, Throttle); 5] = [
    ("HW Thermal Slowdown", Throttle::Thermal),
    ("SW Thermal Slowdown", Throttle::Thermal),
    ("HW Power Brake Slowdown", Throttle::PowerBrake),
    ("HW Slowdown", Throttle::Hardware),
    ("SW Power Cap", Throttle::PowerCap),
];
const FABRIC_FLAGS: [(&str, FabricProblem); 3] = [
    ("Route Recovery in progress", FabricProblem::RouteRecovery),
    ("Route Unhealthy", FabricProblem::RouteUnhealthy),
    (
        "Access Timeout Recovery",
        FabricProblem::AccessTimeoutRecovery,
    ),
];

patterns! {
    /// The group is the address, without the first half of a domain of eight digits.
    GPU = r"^GPU (?:0000)?([[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d)$";
    /// What it prints in place of a GPU, or of all, and the group is that GPU.
    NO_HANDLE = r"Unable to determine the device handle for (?i:gpu) ?([!-~]*(?: [[:xdigit:]:.]+)?): ";
}

/// All that a paste says.
#[derive(Default)]
pub(crate) struct Query {
    pub driver_version: Option<String>,
    pub gpus: Vec<QueriedGpu>,
    /// The GPUs that it could not open, as it names them.
    pub unopened: Vec<String>,
    /// Its words, if it could not reach the driver.
    pub driver_error: Option<String>,
}

pub(crate) struct QueriedGpu {
    pub address: String,
    /// By key and heading. The first of each counts.
    values: BTreeMap<(String, String), String>,
}

impl Query {
    /// `None` if the text has nothing of this program's.
    pub fn parse(pasted: &str) -> Option<Self> {
        let mut query = Self::default();
        let mut heading = "";
        for line in pasted
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
        {
            if let Some(found) = captures(&GPU, line) {
                query.begin_gpu(found[1].to_ascii_lowercase());
                heading = "";
            } else if let Some(found) = captures(&NO_HANDLE, line) {
                if query.unopened.len() < MAX_GPUS {
                    query.unopened.push(text::one_line(&found[1]));
                }
            } else if line.starts_with("Failed to initialize NVML")
                || line.starts_with("NVIDIA-SMI has failed")
            {
                query.driver_error = Some(text::one_line(line));
            } else if let Some((key, value)) = line.split_once(':') {
                query.add_value(heading, key.trim(), value.trim());
            } else {
                heading = line;
            }
        }
        query.gpus.retain(|gpu| !gpu.values.is_empty());
        let is_empty =
            query.gpus.is_empty() && query.unopened.is_empty() && query.driver_error.is_none();
        (!is_empty).then_some(query)
    }

    /// Of a GPU that is listed twice, the later entry counts.
    fn begin_gpu(&mut self, address: String) {
        self.gpus.retain(|gpu| gpu.address != address);
        self.gpus.truncate(MAX_GPUS - 1);
        self.gpus.push(QueriedGpu {
            address,
            values: BTreeMap::new(),
        });
    }

    fn add_value(&mut self, heading: &str, key: &str, value: &str) {
        match self.gpus.last_mut() {
            Some(gpu) if gpu.values.len() < MAX_VALUES => {
                // Releases differ in capitals: `Gpu` has become `GPU`.
                let place = (key.to_ascii_lowercase(), text::one_line(heading));
                gpu.values
                    .entry(place)
                    .or_insert_with(|| text::one_line(value));
            }
            None if key == "Driver Version" => self.driver_version = Some(text::one_line(value)),
            _ => {}
        }
    }
}

impl QueriedGpu {
    /// The value of a key under a heading that begins so.
    fn under(&self, heading: &str, key: &str) -> Option<&str> {
        let key = key.to_ascii_lowercase();
        let ((own_key, own_heading), value) = self
            .values
            .range((key.clone(), heading.to_owned())..)
            .next()?;
        (*own_key == key && own_heading.starts_with(heading)).then_some(value.as_str())
    }

    /// The value of a key that has only one meaning.
    fn get(&self, key: &str) -> Option<&str> {
        self.under("", key)
    }

    /// Why the driver has given the GPU up, if it has.
    pub fn loss(&self) -> Option<String> {
        if let Some(words) = self
            .values
            .values()
            .find(|value| LOST.iter().any(|lost| value.contains(lost)))
        {
            return Some(format!("the driver says \"{words}\""));
        }
        let action = self
            .get("GPU Recovery Action")
            .filter(|action| !matches!(*action, "None" | "N/A"))?;
        Some(format!(
            "the driver asks for the recovery action \"{action}\""
        ))
    }

    pub fn info(&self) -> GpuInfo {
        GpuInfo {
            pci: Some(PciDevice {
                address: self.address.clone(),
                ..PciDevice::default()
            }),
            model: self.get("Product Name").map(str::to_owned),
            persistence: match self.get("Persistence Mode") {
                Some("Enabled") => Some(true),
                Some("Disabled") => Some(false),
                _ => None,
            },
            fabric: self.fabric(),
            ..GpuInfo::default()
        }
    }

    /// What the `gpu_links` probe would have read.
    pub fn links(&self) -> GpuLinks {
        let active = THROTTLES
            .iter()
            .filter(|(key, _)| self.get(key) == Some("Active"));
        GpuLinks {
            device: self.address.clone(),
            fabric: self.fabric(),
            fabric_problems: self.fabric_problems(),
            pcie_link: self.pcie_link(),
            is_working: self
                .under("Utilization", "GPU")
                .and_then(leading_number)
                .map(|percent| percent > 0.0),
            throttles: active.map(|(_, throttle)| *throttle).collect(),
            ..GpuLinks::default()
        }
    }

    /// The limit in force and the default one, in watts.
    pub fn power_limits(&self) -> Option<(f64, f64)> {
        let watts = |key| {
            let value = self
                .under("GPU Power Readings", key)
                .or(self.under("Power Readings", key));
            leading_number(value?)
        };
        let in_force = watts("Current Power Limit").or(watts("Enforced Power Limit"))?;
        Some((in_force, watts("Default Power Limit")?))
    }

    fn fabric(&self) -> Option<Fabric> {
        match (
            self.under("Fabric", "State")?,
            self.under("Fabric", "Status"),
        ) {
            ("In Progress" | "Not Started", _) => Some(Fabric::Pending),
            ("Completed", Some("Success") | None) => Some(Fabric::Ready),
            ("Completed", _) => Some(Fabric::Failed),
            _ => None,
        }
    }

    fn fabric_problems(&self) -> Vec<FabricProblem> {
        let raised = FABRIC_FLAGS
            .iter()
            .filter(|(key, _)| self.get(key) == Some("True"));
        let mut problems: Vec<_> = raised.map(|(_, problem)| *problem).collect();
        if self.under("Health", "Bandwidth") == Some("Degraded") {
            problems.push(FabricProblem::DegradedBandwidth);
        }
        if self
            .get("Incorrect Configuration")
            .is_some_and(|value| !matches!(value, "None" | "N/A"))
        {
            problems.push(FabricProblem::IncorrectConfiguration);
        }
        problems
    }

    /// On Grace, C2C takes the place of the PCIe link, which is narrow by design.
    fn pcie_link(&self) -> Option<LinkState> {
        if self.get("GPU C2C Mode") == Some("Enabled") {
            return None;
        }
        let link = |key| {
            let generation: usize = self.under("PCIe Generation", key)?.parse().ok()?;
            Some(PcieLink {
                transfers_per_second: *GENERATIONS.get(generation.checked_sub(1)?)?,
                lanes: self
                    .under("Link Width", key)?
                    .strip_suffix('x')?
                    .parse()
                    .ok()?,
            })
        };
        Some(LinkState {
            address: self.address.clone(),
            link: link("Current")?,
            capability: link("Max")?,
        })
    }
}

/// From `700.00 W` or `0 %`.
fn leading_number(value: &str) -> Option<f64> {
    value.split(' ').next()?.parse().ok()
}
