//! What the Node's condition should say of a snapshot.

use heck::ToUpperCamelCase;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use linkpulse_core::{Cause, Finding, Level, Probe, Snapshot, Status, Verdict};

pub const TYPE: &str = "InterconnectProblem";

/// The values of a condition's `status`. Ours is true while there is a problem.
pub const TRUE: &str = "True";
const FALSE: &str = "False";
const UNKNOWN: &str = "Unknown";

/// The reason of a node that cannot tell whether it has had a problem.
pub const STATE_UNREADABLE: &str = "StateUnreadable";

const MAX_NAMED_FAULTS: usize = 5;

/// Holds no reading, so that it changes only when the verdict does.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub status: &'static str,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn of(snapshot: &Snapshot) -> Self {
        let faults: Vec<_> = snapshot
            .findings
            .iter()
            .filter(|finding| finding.level == Level::Fault)
            .collect();
        match (snapshot.status, faults.first()) {
            (Status::Healthy, _) if is_learning(snapshot) => Self {
                status: FALSE,
                reason: "Learning".to_owned(),
                message: "No probe shows a problem, and some have no baseline yet.".to_owned(),
            },
            (Status::Healthy, _) => Self {
                status: FALSE,
                reason: "Healthy".to_owned(),
                message: "Every probe has a fresh, good result.".to_owned(),
            },
            (Status::Problem, Some(worst)) => Self {
                status: TRUE,
                reason: reason(worst.cause),
                message: format!("{}. {}", list(&faults), worst.action),
            },
            _ if snapshot.storage.unreadable => Self {
                status: UNKNOWN,
                reason: STATE_UNREADABLE.to_owned(),
                message: "The state file cannot be read, so earlier faults are not known."
                    .to_owned(),
            },
            _ => Self {
                status: UNKNOWN,
                reason: "NotMeasured".to_owned(),
                message: "No problem is known, and the node is not shown to be healthy.".to_owned(),
            },
        }
    }

    pub fn is_problem(&self) -> bool {
        self.status == TRUE
    }
}

/// Ours among the Node's conditions.
pub fn find(node: &Node) -> Option<&NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == TYPE)
}

/// A follow-up's reading never gets a baseline, and makes no progress towards one.
fn is_learning(snapshot: &Snapshot) -> bool {
    let probes = snapshot
        .probes
        .iter()
        .filter(|status| status.probe != Probe::Import);
    let mut readings = probes.flat_map(|status| &status.readings);
    readings.any(|reading| reading.verdict == Verdict::Learning && reading.progress > 0)
}

/// Kubernetes spells reasons in CamelCase.
fn reason(cause: Cause) -> String {
    cause.code().to_upper_camel_case()
}

fn list(faults: &[&Finding]) -> String {
    let named: Vec<_> = faults
        .iter()
        .take(MAX_NAMED_FAULTS)
        .map(|fault| format!("{} on {}", fault.cause, fault.device))
        .collect();
    named.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_is_the_name_of_its_cause() {
        assert_eq!(reason(Cause::NvlinkDown), "NvlinkDown");
        for cause in Cause::ALL {
            assert_eq!(reason(*cause), format!("{cause:?}"));
        }
    }
}
