//! What each node of a benchmark knows of itself: its findings, and what its ports can carry.

use serde::{Deserialize, Serialize};

use super::members::Members;
use super::process_group::ProcessGroup;
use super::yardstick::Ports;
use super::{Benchmark, Report};
use crate::Control;
use crate::model::{Finding, Level, ProbeError, codes};

/// A node sends only its worst findings, so that one message stays small.
const MAX_FINDINGS: usize = 32;

/// One node's own findings, from before the benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeFindings {
    /// The node.
    pub host: String,
    /// Where they were read.
    pub source: FindingSource,
    /// Worst first.
    pub findings: Vec<Finding>,
}

codes! {
    /// Where a node's findings were read.
    #[non_exhaustive]
    pub enum FindingSource {
        /// Its running exporter.
        Exporter,
        /// What an exporter has left in its state directory.
        StoredState,
        /// Nowhere: there is no state, or it cannot be read.
        Unavailable,
    }
}

#[derive(Serialize, Deserialize)]
struct OwnAccount {
    findings: NodeFindings,
    ports: Option<Ports>,
}

/// What every process needs of the nodes' accounts to judge a result.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Allocation {
    /// Those of the median node, so that a node with slow ports does not lower the yardstick.
    pub ports: Option<Ports>,
    /// Whether any node has a fault of its own.
    pub has_fault: bool,
}

impl Benchmark {
    /// Enters the allocation in `report`, and on node rank 0 also each node's findings.
    pub(super) fn gather_nodes(
        &self,
        process_group: &ProcessGroup,
        members: &Members,
        report: &mut Report,
    ) -> Result<(), ProbeError> {
        if members.node_count() < 2 {
            return Ok(());
        }
        // The first process of each node speaks for it.
        let own = (members.on_node().index == 0).then(|| OwnAccount {
            findings: self.own_findings(&members.own().host),
            ports: Ports::of_node(&self.settings, self.request.network),
        });
        let allocation = process_group.all_reduce(own, |accounts| {
            let mut ports = Vec::new();
            for account in accounts.into_iter().flatten() {
                ports.extend(account.ports);
                report.nodes.push(account.findings);
            }
            ports.sort_by(|a, b| a.total_rate.total_cmp(&b.total_rate));
            let mut findings = report.nodes.iter().flat_map(|node| &node.findings);
            Allocation {
                ports: ports.get(ports.len() / 2).copied(),
                has_fault: findings.any(|finding| finding.level == Level::Fault),
            }
        })?;
        report.allocation = allocation;
        Ok(())
    }

    fn own_findings(&self, host: &str) -> NodeFindings {
        let (source, mut findings) = self
            .read_findings()
            .unwrap_or((FindingSource::Unavailable, Vec::new()));
        findings.truncate(MAX_FINDINGS);
        NodeFindings {
            host: host.to_owned(),
            source,
            findings,
        }
    }

    fn read_findings(&self) -> Option<(FindingSource, Vec<Finding>)> {
        let control = Control::new(self.settings.clone()).ok()?;
        // Only its owner may ask an exporter, and anyone may read its state.
        if let Ok(Some(snapshot)) = control.status() {
            return Some((FindingSource::Exporter, snapshot.findings));
        }
        Some((
            FindingSource::StoredState,
            control.stored_status()?.findings,
        ))
    }
}
