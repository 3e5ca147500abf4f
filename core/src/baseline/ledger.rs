//! Everything that outlives a restart. This is what the state file holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::TargetRecord;
use super::expectations::Expectations;
use crate::model::settings::Baseline as Rules;
use crate::model::{ALL, NodeInfo, Probe, ProbeReport, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub node: Option<NodeInfo>,
    pub expected: Expectations,
    pub(super) probes: BTreeMap<Probe, BTreeMap<String, TargetRecord>>,
}

impl Ledger {
    pub fn record(&mut self, report: &ProbeReport, at: Timestamp, rules: &Rules) {
        let records = self.probes.entry(report.probe).or_default();
        for (target, record) in records.iter_mut() {
            record.planned = report.resting.contains(target);
        }
        for target in &report.targets {
            let record = records.entry(target.target.clone()).or_default();
            record.planned = true;
            record.record(report.probe, target, at, rules);
        }
        // What was measured stays; a failure of something that is no longer tried could never clear.
        records.retain(|_, record| {
            record.failure.take_if(|_| !record.planned && !report.blind);
            record.planned || !record.tracks.is_empty() || record.wrong_data.is_some() || record.failure.is_some()
        });
        // Nor could the verdict on a set of GPUs that is no longer measured, but the whole vouches for its parts.
        if records.get(ALL).is_some_and(|all| all.planned && all.is_proven_healthy()) {
            records.values_mut().filter(|record| !record.planned).for_each(TargetRecord::acquit);
        }
    }

    pub fn targets(&self, probe: Probe) -> impl Iterator<Item = (&str, &TargetRecord)> {
        let records = self.probes.get(&probe).into_iter().flatten();
        records.map(|(target, record)| (target.as_str(), record))
    }

    /// The targets that the probe's last plan had.
    pub fn planned(&self, probe: Probe) -> impl Iterator<Item = (&str, &TargetRecord)> {
        self.targets(probe).filter(|(_, record)| record.planned)
    }
}
