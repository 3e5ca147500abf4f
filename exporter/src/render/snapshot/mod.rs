//! A snapshot, as `status` and `check` print it.
//!
//! Scripts read two things here, which must stay: the first line, and `fault: CAUSE on DEVICE,` at the start of a line.

mod summary;
mod tables;

use linkpulse_core::{
    Cause, Finding, Level, Outcome, Pause, Probe, ProbeStatus, Reading, Snapshot, Status,
    TargetStatus, Verdict,
};

pub use self::tables::verdict;
use super::fabric::fabric_table;
use super::jobs::running_jobs_table;
use super::layout::one_line;
use super::topology::differences;
use super::values::{age, count_of};
use super::{GpuNames, Screen, Tone};

/// After more lines than this the verdict may have scrolled away.
const SHORT_SCREEN: usize = 20;

/// The verdict, the findings, a line for each probe, and whatever else is wrong.
pub fn short_snapshot(snapshot: &Snapshot) -> String {
    let gpus = GpuNames::of(snapshot.topology.as_deref());
    let mut screen = verdict_and_findings(snapshot, &gpus);
    screen.table(&summary::HEADER, summary::rows(snapshot));
    screen.block(&tables::readings_table(&snapshot.probes, &gpus, is_low));
    screen.paragraph(failures(snapshot, &gpus));
    let mut remarks: Vec<_> = not_judged(snapshot).into_iter().collect();
    match &snapshot.pauses[..] {
        [] => {}
        [only] => remarks.push(pause(only)),
        several => remarks.push(format!(
            "{} pauses hold GPUs; --verbose lists them.",
            several.len()
        )),
    }
    finish(screen, snapshot, remarks)
}

/// The verdict, the findings, the running jobs, every reading, and why anything was not measured.
pub fn full_snapshot(snapshot: &Snapshot) -> String {
    let gpus = GpuNames::of(snapshot.topology.as_deref());
    let mut screen = verdict_and_findings(snapshot, &gpus);
    screen.block(&running_jobs_table(&snapshot.jobs));
    screen.block(&tables::readings_table(&snapshot.probes, &gpus, |_| true));
    screen.block(&tables::outcomes_table(&snapshot.probes));
    screen.block(&tables::ports_table(&snapshot.rdma_ports));
    screen.block(&fabric_table(&snapshot.fabric));
    screen.block(&differences(&snapshot.drift));
    let pauses = snapshot.pauses.iter().map(pause);
    finish(
        screen,
        snapshot,
        not_judged(snapshot).into_iter().chain(pauses).collect(),
    )
}

/// The verdict in one line, with the worst fault.
pub fn verdict_line(snapshot: &Snapshot) -> String {
    let of_level = |level| {
        snapshot
            .findings
            .iter()
            .filter(move |finding| finding.level == level)
    };
    let mut line = headline(snapshot);
    if let Some(worst) = of_level(Level::Fault).next() {
        let gpus = GpuNames::of(snapshot.topology.as_deref());
        line += &format!(
            ": {} on {}",
            worst.cause_code(),
            gpus.describe(&worst.device)
        );
    }
    if let more @ 1.. = of_level(Level::Fault).skip(1).count() {
        line += &format!(", and {}", count_of(more, "more fault"));
    }
    if let warnings @ 1.. = of_level(Level::Warning).count() {
        line += &format!("; {}", count_of(warnings, "warning"));
    }
    one_line(&line)
}

fn verdict_and_findings(snapshot: &Snapshot, gpus: &GpuNames) -> Screen {
    let mut screen = Screen::default();
    screen.line(status_tone(snapshot.status), headline(snapshot));
    for finding in &snapshot.findings {
        let heading = format!(
            "{}: {}, first seen {} ago{}",
            finding.level_code(),
            finding_subject(finding, gpus),
            age(finding.first_seen),
            under_jobs(finding)
        );
        screen.paragraph([
            (level_tone(finding.level), heading),
            (Tone::Plain, format!("  {}", finding.evidence)),
            (Tone::Plain, format!("  {}", finding.action)),
        ]);
    }
    screen
}

fn finish(mut screen: Screen, snapshot: &Snapshot, remarks: Vec<String>) -> String {
    let remarks = remarks.into_iter().map(|remark| (Tone::Plain, remark));
    let troubles = own_troubles(snapshot)
        .into_iter()
        .map(|trouble| (Tone::Doubtful, trouble));
    screen.paragraph(remarks.chain(troubles));
    if screen.height() > SHORT_SCREEN {
        screen.line(status_tone(snapshot.status), verdict_line(snapshot));
    }
    screen.finish()
}

pub fn status_tone(status: Status) -> Tone {
    match status {
        Status::Healthy => Tone::Good,
        Status::Problem => Tone::Bad,
        Status::Unknown => Tone::Doubtful,
    }
}

pub fn level_tone(level: Level) -> Tone {
    match level {
        Level::Fault => Tone::Bad,
        Level::Info => Tone::Plain,
        _ => Tone::Doubtful,
    }
}

/// The names of the probes that have no fresh result.
fn stale_probes(snapshot: &Snapshot) -> Vec<&str> {
    let stale = snapshot.probes.iter().filter(|probe| !probe.fresh);
    stale.map(ProbeStatus::probe_code).collect()
}

fn headline(snapshot: &Snapshot) -> String {
    let nothing_is_supported = snapshot
        .probes
        .iter()
        .all(|probe| probe.outcome == Outcome::Unsupported);
    match snapshot.status {
        Status::Healthy if nothing_is_supported => {
            "HEALTHY: there is nothing to measure".to_owned()
        }
        Status::Healthy => "HEALTHY".to_owned(),
        Status::Problem => "PROBLEM".to_owned(),
        Status::Unknown => format!("UNKNOWN: {}", why_unknown(snapshot)),
    }
}

pub fn why_unknown(snapshot: &Snapshot) -> String {
    let stale = stale_probes(snapshot);
    let has_finding = |causes: &[Cause]| {
        snapshot
            .findings
            .iter()
            .any(|finding| causes.contains(&finding.cause))
    };
    if snapshot.storage.unreadable {
        return "the state file cannot be read".to_owned();
    }
    if !stale.is_empty() {
        return format!("no fresh, certain result from {}", stale.join(", "));
    }
    let why = if has_finding(&[Cause::GpuUnlisted, Cause::AdapterUnlisted]) {
        "a GPU or an adapter is no longer listed"
    } else if has_finding(&[Cause::Unmeasured, Cause::SlowHost, Cause::HostBusy]) {
        "it has not shown that it matches the reference"
    } else if snapshot
        .probes
        .iter()
        .all(|status| matches!(status.probe, Probe::Import | Probe::Jobs))
    {
        "no probe is enabled"
    } else {
        "nothing was measured on its GPUs"
    };
    why.to_owned()
}

/// Such as `nvlink_down on 0000:2a:00.0, GPU 1, serial 1653, slot 2`.
pub fn finding_subject(finding: &Finding, gpus: &GpuNames) -> String {
    let mut subject = format!("{} on {}", finding.cause_code(), finding.device);
    if let Some(indexes) = gpus.indexes(&finding.device) {
        subject += &format!(", GPU {indexes}");
    }
    if let Some(serial) = &finding.serial {
        subject += &format!(", serial {serial}");
    }
    if let Some(slot) = &finding.slot {
        subject += &format!(", slot {slot}");
    }
    subject
}

/// Names the jobs that were running, unless the finding is about one.
pub fn under_jobs(finding: &Finding) -> String {
    if finding.workloads.is_empty() || finding.probe == Probe::Jobs {
        return String::new();
    }
    format!(", under {}", finding.workloads.join(", "))
}

pub fn pause(pause: &Pause) -> String {
    let end = match pause.until {
        Some(until) => format!("for another {}", age(until)),
        None => "until it is resumed".to_owned(),
    };
    format!("Pause {} holds {}, {end}.", pause.name, pause.scope())
}

/// Whether it is degraded, or on the way there.
pub fn is_low(reading: &Reading) -> bool {
    match reading.verdict {
        Verdict::Degraded => true,
        Verdict::Healthy => reading.progress > 0,
        Verdict::Learning => false,
    }
}

/// Whether it is still to get a baseline. A follow-up that has never had a sample towards one is judged by its siblings.
fn is_learning(reading: &Reading) -> bool {
    reading.verdict == Verdict::Learning
        && (reading.progress > 0 || reading.sibling_ratio.is_none())
}

/// The targets whose last run failed, and that no finding tells of yet.
pub fn unreported_failures(probe: &ProbeStatus) -> impl Iterator<Item = &TargetStatus> {
    let targets = probe.targets.iter();
    let failed = targets.filter(|target| target.outcome == Outcome::Failed);
    failed.filter(|target| !target.failing && !target.wrong_data)
}

fn failures(snapshot: &Snapshot, gpus: &GpuNames) -> Vec<(Tone, String)> {
    let mut lines = Vec::new();
    for probe in &snapshot.probes {
        for target in unreported_failures(probe) {
            let place = gpus.describe(&target.target);
            let line = format!(
                "{} failed on {place} ({}): {}",
                probe.probe_code(),
                target.reason_code(),
                target.detail
            );
            lines.push((Tone::Doubtful, line));
        }
    }
    lines
}

fn not_judged(snapshot: &Snapshot) -> Option<String> {
    let readings = snapshot.probes.iter().flat_map(|probe| &probe.readings);
    let learning = readings.filter(|reading| is_learning(reading)).count();
    let readings = count_of(learning, "reading");
    (learning > 0).then(|| format!("Not judged yet: {readings} without a baseline. Until then, only a gross fault would show."))
}

/// What is wrong with linkpulse itself.
pub fn own_troubles(snapshot: &Snapshot) -> Vec<String> {
    let mut troubles = Vec::new();
    if let Some(why) = &snapshot.stale_driver {
        troubles.push(format!("The driver cannot be reached any more: {why}"));
    }
    if let Some(error) = &snapshot.storage.error {
        troubles.push(format!("Baselines are not stored: {error}"));
    }
    if snapshot.storage.damaged_files > 0 {
        troubles.push("A damaged state file was set aside in the state directory.".to_owned());
    }
    troubles
}
