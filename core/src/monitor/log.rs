//! What the monitor logs: changes, once each. Single runs are logged at debug level.

use tracing::{debug, info, warn};

use crate::model::{
    Difference, Finding, Outcome, Probe, ProbeReport, ProbeStatus, Reading, Sample, Snapshot,
    Verdict,
};
use crate::state::{Acceptance, BaselineEntry};

/// Logs what is already wrong when the monitor starts.
pub(super) fn start(snapshot: &Snapshot) {
    for finding in &snapshot.findings {
        log_finding(finding);
    }
    if let Some(error) = &snapshot.storage.error {
        warn!("baselines live in memory only: {error}");
    }
}

/// Logs each target of one run.
pub(super) fn run(report: &ProbeReport) {
    for target in &report.targets {
        let values: Vec<_> = target.samples.iter().map(describe_sample).collect();
        let values = values.join(", ");
        debug!(
            probe = %report.probe,
            target = target.target,
            reason = %target.reason,
            detail = target.detail,
            values,
            "ran"
        );
    }
}

fn describe_sample(sample: &Sample) -> String {
    let value = sample.measure.unit().format(sample.value);
    format!("{} {value}", sample.measure)
}

/// Logs the baselines that an edit has changed, except those of fed probes.
pub(super) fn edit(entries: &[BaselineEntry]) {
    for entry in entries.iter().filter(|entry| !entry.probe.spec().is_fed()) {
        info!(
            probe = %entry.probe,
            target = entry.target,
            measure = %entry.measure,
            "baseline changed by an operator"
        );
    }
}

pub(super) fn acceptance(acceptance: &Acceptance) {
    match acceptance {
        Acceptance::Planned(name) => {
            info!(
                change = name,
                "accepted by baseline.accept; learning the baselines anew"
            );
        }
        Acceptance::Software {
            changes,
            probe,
            target,
            measure,
            baseline,
            reading,
        } => {
            let unit = measure.unit();
            info!(
                change = changes.join(" "), %probe, %target, %measure,
                "accepted by baseline.accepted_changes: {} against a baseline of {}, which is learned anew",
                unit.format(*reading),
                unit.format(*baseline),
            );
        }
    }
}

/// Logs how a snapshot differs from the one before it.
pub(super) fn changes(before: &Snapshot, after: &Snapshot) {
    for new in &after.probes {
        if let Some(old) = before.probes.iter().find(|old| old.probe == new.probe) {
            log_outcomes(old, new);
            log_readings(old, new);
        }
    }
    log_unsupported(before, after);
    log_findings(before, after);
    log_differences(before, after);
    log_pauses(before, after);
    if before.stale_driver.is_none()
        && let Some(why) = &after.stale_driver
    {
        warn!("the driver's libraries or device files have gone stale: {why}");
    }
    match (&before.storage.error, &after.storage.error) {
        (None, Some(error)) => warn!("baselines live in memory only: {error}"),
        (Some(_), None) => info!("baselines are stored again"),
        _ => {}
    }
}

/// Logs the targets that failed or were skipped, on the first run and whenever the reason changes.
fn log_outcomes(before: &ProbeStatus, after: &ProbeStatus) {
    let is_first_run = before.runs.is_empty() && !after.runs.is_empty();
    let probe = after.probe;
    for new in &after.targets {
        let target = &new.target;
        let reason = new.reason;
        let mut old_targets = before.targets.iter();
        let is_unchanged = old_targets.any(|old| old.target == *target && old.reason == reason);
        if is_unchanged && !is_first_run {
            continue;
        }
        match new.outcome {
            Outcome::Failed => warn!(%probe, target, %reason, "failed: {}", new.detail),
            Outcome::Skipped => info!(%probe, target, %reason, "skipped: {}", new.detail),
            Outcome::Ok | Outcome::Unsupported => {}
        }
    }
}

fn log_readings(before: &ProbeStatus, after: &ProbeStatus) {
    for new in &after.readings {
        let mut old_readings = before.readings.iter();
        let old = old_readings.find(|old| old.target == new.target && old.measure == new.measure);
        log_reading(after.probe, old, new);
    }
}

/// Logs a first reading, a new baseline, or one more sample towards a change of verdict.
fn log_reading(probe: Probe, old: Option<&Reading>, new: &Reading) {
    let Reading {
        target,
        measure,
        progress,
        progress_needed,
        ..
    } = new;
    let unit = measure.unit();
    let Some(baseline) = new.baseline else {
        if old.is_none() {
            info!(%probe, target, %measure, "first reading: {}", unit.format(new.value));
        }
        return;
    };
    let baseline = unit.format(baseline);
    if old.is_none_or(|old| old.baseline != new.baseline) {
        info!(%probe, target, %measure, "baseline is {baseline}");
    } else if old.is_some_and(|old| old.progress < *progress) {
        let value = unit.format(new.value);
        let trend = if new.verdict == Verdict::Degraded {
            "normal again"
        } else {
            "worse than its baseline"
        };
        info!(
            %probe, target, %measure, baseline,
            "{value} is {trend}; sample {progress} of {progress_needed}"
        );
    }
}

fn log_unsupported(before: &Snapshot, after: &Snapshot) {
    let Some(probes) = list_unsupported(after) else {
        return;
    };
    if !probes.is_empty() && list_unsupported(before).as_ref() != Some(&probes) {
        info!("unsupported on this node: {probes}");
    }
}

/// `None` until every probe has run, so that they are all named in one line.
fn list_unsupported(snapshot: &Snapshot) -> Option<String> {
    if !snapshot.has_all_run() {
        return None;
    }
    let mut described = Vec::new();
    for status in &snapshot.probes {
        if status.outcome == Outcome::Unsupported
            && let Some(target) = status.targets.first()
        {
            described.push(format!("{} ({})", status.probe, target.detail));
        }
    }
    Some(described.join(", "))
}

fn log_findings(before: &Snapshot, after: &Snapshot) {
    for new in &after.findings {
        if !has_finding(before, new) {
            log_finding(new);
        }
    }
    for old in &before.findings {
        if !has_finding(after, old) {
            info!(cause = %old.cause, device = old.device, probe = %old.probe, "cleared");
        }
    }
}

/// A finding stays the same one while its cause and device do, whatever its evidence says.
fn has_finding(snapshot: &Snapshot, finding: &Finding) -> bool {
    let mut findings = snapshot.findings.iter();
    findings.any(|other| other.cause == finding.cause && other.device == finding.device)
}

fn log_finding(finding: &Finding) {
    let Finding {
        cause,
        device,
        probe,
        evidence,
        action,
        ..
    } = finding;
    warn!(%cause, device, %probe, action, "{evidence}");
}

/// Logs what is new among the topology's drift and its harmless changes.
fn log_differences(before: &Snapshot, after: &Snapshot) {
    for new in differences(after) {
        if !differences(before).any(|old| old == new) {
            info!(kind = %new.kind, device = new.device, "{new}");
        }
    }
}

fn differences(snapshot: &Snapshot) -> impl Iterator<Item = &Difference> {
    snapshot.drift.iter().chain(&snapshot.changes)
}

fn log_pauses(before: &Snapshot, after: &Snapshot) {
    for new in &after.pauses {
        if !has_pause(before, &new.name) {
            info!(name = new.name, "paused");
        }
    }
    for old in &before.pauses {
        if !has_pause(after, &old.name) {
            info!(name = old.name, "resumed");
        }
    }
}

fn has_pause(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.pauses.iter().any(|pause| pause.name == name)
}
