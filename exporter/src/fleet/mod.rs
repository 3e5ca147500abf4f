//! Many nodes side by side. [`saved`], [`hosts`] and [`prometheus`] each give [`Node`]s, and [`compare`] finds the odd ones.

mod classes;
pub mod compare;
pub mod hosts;
pub mod prometheus;
mod readings;
pub mod saved;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use linkpulse_core::{Measure, Probe, Status};
use serde::{Deserialize, Serialize};

/// The level of what only the comparison shows.
pub const OUTLIER: &str = "outlier";

#[derive(Clone, Serialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    /// Its own verdict.
    pub status: Status,
    /// Whether it differs from most of its class.
    pub is_outlier: bool,
    /// Such as `8x_nvidia_h100_80gb_hbm3`.
    pub hardware_class: Option<String>,
    /// Its own, and those of the comparison; worst first.
    pub findings: Vec<Finding>,
    /// Why its status is unknown, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_unknown: Option<String>,
    #[serde(skip)]
    pub parts: Parts,
}

/// Codes stay text, so that those of a later release are shown as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub cause: String,
    pub device: String,
    pub level: String,
    pub evidence: String,
}

/// What is compared.
#[derive(Clone, Default)]
pub struct Parts {
    /// The GPUs' addresses, in order of index. Empty if they are not known.
    pub gpus: Vec<String>,
    /// By name, the rate of each active port. `None` if the ports are not known.
    pub ports: Option<BTreeMap<String, f64>>,
    /// Versions by name.
    pub software: BTreeMap<String, String>,
    pub readings: Vec<Reading>,
}

#[derive(Clone)]
pub struct Reading {
    pub probe: Probe,
    pub target: String,
    pub measure: Measure,
    /// 0 if it is not known.
    pub size_bytes: u64,
    /// The best of its last few samples, so that one bad sample makes no outlier.
    pub value: f64,
}

impl Node {
    fn new(name: String, status: Status) -> Self {
        Self {
            name,
            status,
            is_outlier: false,
            hardware_class: None,
            findings: Vec::new(),
            why_unknown: None,
            parts: Parts::default(),
        }
    }

    /// A node of which nothing is known.
    fn silent(name: String, why: &anyhow::Error) -> Self {
        Self {
            why_unknown: Some(format!("no answer: {why:#}")),
            ..Self::new(name, Status::Unknown)
        }
    }

    /// Lower is worse.
    pub fn rank(&self) -> u8 {
        match self.status {
            Status::Problem => 0,
            _ if self.is_outlier => 1,
            Status::Unknown => 2,
            Status::Healthy
                if self
                    .findings
                    .iter()
                    .any(|finding| finding.level == "warning") =>
            {
                3
            }
            Status::Healthy => 4,
        }
    }
}

impl Finding {
    fn outlier(cause: &str, device: &str, evidence: String) -> Self {
        Self {
            cause: cause.to_owned(),
            device: device.to_owned(),
            level: OUTLIER.to_owned(),
            evidence,
        }
    }

    /// Lower is worse.
    fn rank(&self) -> u8 {
        match self.level.as_str() {
            "fault" => 0,
            OUTLIER => 1,
            "info" => 3,
            _ => 2,
        }
    }
}
