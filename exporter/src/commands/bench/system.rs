//! Describes the node that ran a benchmark, for the report and the JSON.

use linkpulse_core::hardware::Topology;
use linkpulse_core::{Control, Finding, Level, Remark, Settings, Standing, Workers};

#[derive(serde::Serialize)]
pub struct System {
    pub host: String,
    pub topology: Option<Topology>,
    /// The warnings and faults that `doctor` finds.
    pub remarks: Vec<Remark>,
    /// The node's own open findings, by its exporter or by what that has stored.
    pub findings: Vec<Finding>,
}

impl System {
    pub fn name_only() -> Self {
        Self {
            host: crate::host::name(),
            topology: None,
            remarks: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Whatever cannot be read is left out.
    pub fn inspect(workers: &Workers, settings: &Settings) -> Self {
        let findings = open_findings(settings).unwrap_or_default();
        let Ok(topology) = linkpulse_core::inventory(workers, settings) else {
            return Self {
                findings,
                ..Self::name_only()
            };
        };
        let mut remarks = linkpulse_core::doctor(workers, settings).unwrap_or_default();
        remarks.retain(|remark| matches!(remark.standing, Standing::Warning | Standing::Fault));
        Self {
            host: crate::host::name(),
            topology: Some(topology),
            remarks,
            findings,
        }
    }

    pub fn has_fault(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.level == Level::Fault)
    }
}

fn open_findings(settings: &Settings) -> Option<Vec<Finding>> {
    let control = Control::new(settings.clone()).ok()?;
    let running = control.status().ok().flatten();
    Some(running.or_else(|| control.stored_status())?.findings)
}
