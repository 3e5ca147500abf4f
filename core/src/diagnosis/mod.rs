//! From what was measured to findings that name a part and the next thing to do.

use std::cmp::Reverse;

use crate::baseline::{Ledger, TargetRecord};
use crate::model::{Cause, Finding, Level, Probe};

/// Worst first.
pub(crate) fn findings(ledger: &Ledger, probes: &[Probe]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &probe in probes {
        for (target, record) in ledger.targets(probe) {
            findings.extend(of_target(probe, target, record));
        }
    }
    findings.sort_by_key(|finding| (Reverse(finding.level), finding.cause));
    findings
}

fn of_target(probe: Probe, target: &str, record: &TargetRecord) -> Vec<Finding> {
    let finding = |cause, first_seen, evidence, action: &str| Finding {
        cause,
        device: target.to_owned(),
        level: Level::Fault,
        probe,
        first_seen,
        evidence,
        action: action.to_owned(),
    };
    let wrong_data = record.wrong_data.iter().map(|incident| {
        let action = "Drain the node: jobs on it may compute wrong results.";
        finding(Cause::WrongData, incident.since, incident.latest.detail.clone(), action)
    });
    let failing = record.confirmed_failure().map(|failure| {
        let evidence =
            format!("{} runs in a row failed; {}: {}", failure.count, failure.latest.reason, failure.latest.detail);
        finding(Cause::ProbeFailing, failure.since, evidence, "Expect jobs to fail alike. Read the kernel log.")
    });
    let slow = probe.measures().iter().filter_map(|measure| {
        let track = record.current(*measure)?;
        let evidence = format!(
            "{measure} is {} against a baseline of {}",
            measure.unit().format(track.last.as_ref()?.value),
            measure.unit().format(track.series.baseline.as_ref()?.value),
        );
        let action = "Look for a recent change. If it was meant, run `linkpulse baseline reset`.";
        Some(finding(Cause::UnexplainedSlowdown, track.series.degraded_since?, evidence, action))
    });
    wrong_data.chain(failing).chain(slow).collect()
}
