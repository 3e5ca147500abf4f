//! From one snapshot after another to events.

use std::collections::{BTreeMap, BTreeSet};

use super::{Event, EventKind, PastFinding};
use crate::model::{Cause, EventClass, Finding, Job, Pause, Snapshot, Status, Timestamp, Unit};
use crate::state::Edit;

/// Knows what the history has been told, so that each thing is told once.
#[derive(Default)]
pub(crate) struct EventRecorder {
    /// By cause and device.
    open_findings: BTreeMap<(Cause, String), PastFinding>,
    /// The keys of the changes and kernel events that snapshots may still show.
    told: BTreeSet<String>,
    status: Option<String>,
    /// By key, whether each job of the last snapshot had ended.
    jobs: BTreeMap<String, bool>,
    pauses: BTreeSet<String>,
    last_boot_id: Option<String>,
    was_running: bool,
}

impl EventRecorder {
    /// Takes in an event of the node that an earlier monitor has recorded.
    pub fn recall(&mut self, event: &Event) {
        match (event.kind, &event.finding) {
            (EventKind::FindingOpened, Some(finding)) => {
                self.open_findings
                    .insert((finding.cause, event.subject.clone()), finding.clone());
            }
            (EventKind::FindingCleared, Some(finding)) => {
                self.open_findings
                    .remove(&(finding.cause, event.subject.clone()));
            }
            (EventKind::Change | EventKind::KernelEvent, _) => {
                self.told.insert(event.key.clone());
            }
            (EventKind::Status, _) => self.status = Some(event.subject.clone()),
            (EventKind::Started, _) => {
                self.last_boot_id = Some(event.key.clone());
                self.was_running = true;
            }
            (EventKind::Stopped, _) => self.was_running = false,
            _ => {}
        }
    }

    pub fn started(&self, boot_id: String, now: Timestamp) -> Event {
        let mut detail = format!("linkpulse {}", env!("CARGO_PKG_VERSION"));
        if self
            .last_boot_id
            .as_ref()
            .is_some_and(|last| *last != boot_id)
        {
            detail += ", after a reboot";
        }
        if self.was_running {
            detail += "; the last one did not stop in good order";
        }
        Event {
            key: boot_id,
            ..Event::new(now, EventKind::Started, "", detail)
        }
    }

    /// What has happened since the last snapshot.
    pub fn note(&mut self, snapshot: &Snapshot, now: Timestamp) -> Vec<Event> {
        let mut events = Vec::new();
        self.note_pauses(&snapshot.pauses, now, &mut events);
        self.note_jobs(&snapshot.jobs, &mut events);
        self.note_changes(snapshot, now, &mut events);
        self.note_findings(snapshot, now, &mut events);
        // A monitor that has just started knows nothing yet, which is no news about the node.
        let is_settled = snapshot.status != Status::Unknown || snapshot.has_all_run();
        if is_settled && self.status.as_deref() != Some(snapshot.status.code()) {
            self.status = Some(snapshot.status.to_string());
            events.push(Event::new(
                now,
                EventKind::Status,
                snapshot.status.code(),
                why_unknown(snapshot),
            ));
        }
        events
    }

    fn note_findings(&mut self, snapshot: &Snapshot, now: Timestamp, events: &mut Vec<Event>) {
        let mut gone = std::mem::take(&mut self.open_findings);
        for finding in &snapshot.findings {
            let key = (finding.cause, finding.device.clone());
            let past = PastFinding {
                cause: finding.cause,
                level: finding.level,
                probe: finding.probe,
                first_seen: finding.first_seen,
                serial: finding.serial.clone(),
            };
            let known = gone
                .remove(&key)
                .filter(|known| known.level == finding.level);
            if known.is_none() {
                events.push(Event {
                    finding: Some(past.clone()),
                    workloads: workloads_of(finding, snapshot),
                    ..Event::new(
                        now,
                        EventKind::FindingOpened,
                        &finding.device,
                        &finding.evidence,
                    )
                });
            }
            self.open_findings.insert(key, known.unwrap_or(past));
        }
        for (key, finding) in gone {
            // After a restart, a finding is absent until the probes have looked again.
            if !snapshot.has_all_run() {
                self.open_findings.insert(key, finding);
                continue;
            }
            events.push(Event {
                finding: Some(finding),
                ..Event::new(now, EventKind::FindingCleared, &key.1, "")
            });
        }
    }

    fn note_changes(&mut self, snapshot: &Snapshot, now: Timestamp, events: &mut Vec<Event>) {
        let mut shown = Vec::new();
        for change in snapshot.changes.iter().chain(&snapshot.drift) {
            let at = change.since.unwrap_or(now);
            shown.push(Event {
                key: format!(
                    "{} {change} {:?}",
                    change.device,
                    change.since.map(whole_seconds)
                ),
                ..Event::new(at, EventKind::Change, &change.device, change)
            });
        }
        for logged in &snapshot.kernel_events {
            if matches!(logged.class, EventClass::Link | EventClass::Device) {
                let what = format!("{} {}", logged.source, logged.code);
                shown.push(Event {
                    key: format!(
                        "{} {what} {}",
                        logged.device,
                        whole_seconds(logged.first_seen)
                    ),
                    workloads: workloads_at(logged.first_seen, snapshot),
                    ..Event::new(
                        logged.first_seen,
                        EventKind::KernelEvent,
                        &logged.device,
                        what,
                    )
                });
            }
        }
        let keys = shown.iter().map(|event| event.key.clone()).collect();
        events.extend(
            shown
                .into_iter()
                .filter(|event| !self.told.contains(&event.key)),
        );
        self.told = keys;
    }

    fn note_jobs(&mut self, jobs: &[Job], events: &mut Vec<Event>) {
        let known = std::mem::take(&mut self.jobs);
        for job in jobs {
            let key = format!("{} {}", job.workload, job.started_at.unix_seconds());
            let had_ended = known.get(&key).copied();
            if had_ended.is_none() {
                events.push(Event::new(
                    job.started_at,
                    EventKind::JobStarted,
                    &job.workload,
                    "",
                ));
            }
            if let Some(ended_at) = job.ended_at
                && had_ended != Some(true)
            {
                events.push(Event::new(
                    ended_at,
                    EventKind::JobEnded,
                    &job.workload,
                    main_result(job),
                ));
            }
            self.jobs.insert(key, job.ended_at.is_some());
        }
    }

    fn note_pauses(&mut self, pauses: &[Pause], now: Timestamp, events: &mut Vec<Event>) {
        let mut ended = std::mem::take(&mut self.pauses);
        for pause in pauses {
            if !ended.remove(&pause.name) {
                events.push(Event::new(
                    now,
                    EventKind::Paused,
                    &pause.name,
                    pause.scope(),
                ));
            }
            self.pauses.insert(pause.name.clone());
        }
        events.extend(
            ended
                .iter()
                .map(|name| Event::new(now, EventKind::Resumed, name, "")),
        );
    }
}

/// The event of an operator's command. An import has none: its results are among the readings.
pub(crate) fn of_edit(edit: &Edit, now: Timestamp) -> Option<Event> {
    let detail = match edit {
        Edit::Set {
            probe,
            measure,
            target,
            value,
        } => {
            let target = target.as_deref().unwrap_or("every target");
            format!(
                "the baseline of {probe} {measure} on {target} was pinned at {}",
                measure.unit().format(*value)
            )
        }
        Edit::Reset(selection) => {
            let probe = selection.probe.map_or("every probe", |probe| probe.code());
            let target = selection.target.as_deref().unwrap_or("every target");
            match selection.measure {
                Some(measure) => {
                    format!("the {measure} baselines of {probe} on {target} were forgotten")
                }
                None => format!("the baselines of {probe} on {target} were forgotten"),
            }
        }
        Edit::Accept => "the topology was accepted".to_owned(),
        Edit::Import(_) => return None,
    };
    Some(Event::new(now, EventKind::Edit, "", detail))
}

fn why_unknown(snapshot: &Snapshot) -> String {
    let stale = snapshot.probes.iter().filter(|status| !status.fresh);
    let stale: Vec<_> = stale
        .map(|status| format!("{} ({})", status.probe, status.reason))
        .collect();
    if snapshot.status != Status::Unknown || stale.is_empty() {
        return String::new();
    }
    format!("no fresh result from {}", stale.join(", "))
}

fn workloads_of(finding: &Finding, snapshot: &Snapshot) -> Vec<String> {
    if finding.workloads.is_empty() {
        return workloads_at(finding.first_seen, snapshot);
    }
    finding.workloads.clone()
}

/// The watched jobs that ran then. A job without the plugin is known only by its pause, and only while that lasts.
fn workloads_at(time: Timestamp, snapshot: &Snapshot) -> Vec<String> {
    let was_running =
        |job: &&Job| job.started_at <= time && job.ended_at.is_none_or(|end| time <= end);
    let watched = snapshot
        .jobs
        .iter()
        .filter(was_running)
        .map(|job| job.workload.clone());
    let paused = snapshot
        .pauses
        .iter()
        .filter_map(Pause::job_id)
        .map(|id| format!("slurm/{id}"));
    let distinct: BTreeSet<_> = watched.chain(paused).collect();
    distinct.into_iter().collect()
}

fn main_result(job: &Job) -> String {
    match job.collectives.first() {
        Some(main) => format!(
            "{} got {}",
            main.kind,
            Unit::BytesPerSecond.format(main.bus_bandwidth_bytes_per_second)
        ),
        None => String::new(),
    }
}

fn whole_seconds(time: Timestamp) -> u64 {
    time.unix_seconds() as u64
}
