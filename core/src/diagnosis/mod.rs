//! From what was measured to findings that name a part and the next thing to do.

mod advice;
mod sights;

use std::cmp::Reverse;

pub(crate) use sights::Sights;

use crate::baseline::{Ledger, TargetRecord};
use crate::model::{Cause, Finding, Probe, Reason, Timestamp};

/// Worst first, and one for each cause and device however many probes show it.
pub(crate) fn findings(ledger: &Ledger, sights: &Sights, probes: &[Probe], now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &probe in probes {
        for (target, record) in ledger.targets(probe) {
            findings.extend(of_target(probe, target, record));
        }
    }
    findings.extend(sights.flapping(now).map(|(port, since)| {
        finding(
            Cause::PortFlapping,
            Probe::RdmaPorts,
            port,
            since,
            "it has gone down three times within an hour".to_owned(),
        )
    }));
    findings.extend(ledger.expected.knem_gone_since.map(|since| {
        finding(
            Cause::KnemMissing,
            Probe::Knem,
            "knem",
            since,
            "the module was loaded before, and now is not".to_owned(),
        )
    }));
    findings.retain(|finding| probes.contains(&finding.probe));
    findings.sort_by_key(|finding| (Reverse(finding.level), finding.cause, finding.device.clone()));
    findings.dedup_by(|a, b| (a.cause, &a.device, &a.evidence) == (b.cause, &b.device, &b.evidence));
    findings
}

fn finding(cause: Cause, probe: Probe, device: &str, first_seen: Timestamp, evidence: String) -> Finding {
    let (level, action) = advice::of(cause);
    Finding { cause, device: device.to_owned(), level, probe, first_seen, evidence, action: action.to_owned() }
}

fn of_target(probe: Probe, target: &str, record: &TargetRecord) -> Vec<Finding> {
    let finding = |cause, first_seen, evidence| finding(cause, probe, target, first_seen, evidence);
    let wrong_data = record
        .wrong_data
        .iter()
        .map(|incident| finding(Cause::WrongData, incident.since, incident.latest.detail.clone()));
    let failing = record.confirmed_failure().map(|failure| {
        let (reason, detail) = (failure.latest.reason, failure.latest.detail.clone());
        match reason {
            Reason::GpuLost => finding(Cause::GpuLost, failure.since, detail),
            Reason::AdapterMissing => finding(Cause::AdapterMissing, failure.since, detail),
            Reason::PortDown => finding(Cause::PortDown, failure.since, detail),
            Reason::GpudirectLost => finding(Cause::GpudirectLost, failure.since, detail),
            _ => finding(Cause::ProbeFailing, failure.since, format!("{probe} keeps failing with {reason}: {detail}")),
        }
    });
    let hindered = match record.reason {
        Reason::MemlockTooLow => Some(Cause::MemlockTooLow),
        Reason::NoDeviceAccess => Some(Cause::AdapterInaccessible),
        _ => None,
    };
    let hindered = hindered
        .filter(|_| record.planned)
        .zip(record.reason_since)
        .map(|(cause, since)| finding(cause, since, record.detail.clone()));
    let slow = probe.measures().iter().filter_map(|measure| {
        let track = record.current(*measure)?;
        let evidence = format!(
            "{measure} is {} against a baseline of {}",
            measure.unit().format(track.last.as_ref()?.value),
            measure.unit().format(track.series.baseline.as_ref()?.value),
        );
        Some(finding(Cause::UnexplainedSlowdown, track.series.degraded_since?, evidence))
    });
    wrong_data.chain(failing).chain(hindered).chain(slow).collect()
}
