//! One line for each probe, and one for the running jobs.

use std::collections::BTreeSet;

use linkpulse_core::{
    JobState, Level, Measure, Outcome, Probe, ProbeStatus, Reading, Snapshot, Unit, Verdict,
};

use super::{is_learning, is_low};
use crate::render::Tone;
use crate::render::jobs::main_collectives;
use crate::render::values::{age, count_of, percent};

pub(super) const HEADER: [&str; 4] = ["PROBE", "STATE", "AGE", "RESULT"];

type Row = (Tone, Vec<String>);

pub(super) fn rows(snapshot: &Snapshot) -> Vec<Row> {
    let probes = snapshot
        .probes
        .iter()
        .filter(|status| status.probe != Probe::Jobs);
    probes
        .map(|probe| probe_row(snapshot, probe))
        .chain(jobs_row(snapshot))
        .collect()
}

fn probe_row(snapshot: &Snapshot, probe: &ProbeStatus) -> Row {
    let (tone, state) = state(snapshot, probe);
    let times = probe.readings.iter().map(|reading| reading.measured_at);
    let latest = times.reduce(|a, b| if a > b { a } else { b });
    let cells = vec![
        probe.probe_code().to_owned(),
        state.to_owned(),
        latest.map(age).unwrap_or_default(),
        with_causes(result(snapshot, probe), snapshot, probe),
    ];
    (tone, cells)
}

/// Adds the causes of the probe's faults and warnings, which tie the row to the findings above it.
fn with_causes(result: String, snapshot: &Snapshot, probe: &ProbeStatus) -> String {
    let findings = snapshot.findings.iter();
    let own =
        findings.filter(|finding| finding.probe == probe.probe && finding.level != Level::Info);
    let causes = Vec::from_iter(BTreeSet::from_iter(own.map(|finding| finding.cause_code())));
    if causes.is_empty() {
        return result;
    }
    let separator = if result.is_empty() { "" } else { "; " };
    format!("{result}{separator}see {}", causes.join(", "))
}

/// The worst that can be said of the probe.
fn state(snapshot: &Snapshot, probe: &ProbeStatus) -> (Tone, &'static str) {
    let has_finding = |level| {
        let mut findings = snapshot.findings.iter();
        findings.any(|finding| finding.probe == probe.probe && finding.level == level)
    };
    let has_reading = |is_so: fn(&Reading) -> bool| probe.readings.iter().any(is_so);
    if has_reading(|reading| reading.verdict == Verdict::Degraded) {
        (Tone::Bad, "DEGRADED")
    } else if has_finding(Level::Fault) {
        (Tone::Bad, "FAULT")
    } else if probe.outcome == Outcome::Failed {
        (Tone::Doubtful, "failed")
    } else if has_reading(is_low) {
        (Tone::Doubtful, "low")
    } else if !probe.fresh {
        (Tone::Doubtful, "unknown")
    } else if has_finding(Level::Warning) {
        (Tone::Doubtful, "warning")
    } else if probe.outcome == Outcome::Unsupported {
        (Tone::Faint, "-")
    } else if has_reading(is_learning) {
        (Tone::Plain, "learning")
    } else {
        (Tone::Plain, "ok")
    }
}

fn result(snapshot: &Snapshot, probe: &ProbeStatus) -> String {
    let known = what_is_known(snapshot, probe);
    let worst = probe
        .targets
        .iter()
        .find(|target| target.outcome == probe.outcome);
    let detail = worst.map_or("", |target| target.detail.as_str());
    let reason = probe.reason_code();
    match probe.outcome {
        Outcome::Ok if probe.fresh || probe.readings.iter().any(is_low) => known,
        Outcome::Ok => "its last result is too old, or not yet certain".to_owned(),
        Outcome::Unsupported => detail.to_owned(),
        _ if probe.fresh && !known.is_empty() => format!("{known}; now {reason}"),
        _ if detail.is_empty() => reason.to_owned(),
        _ => format!("{reason}: {detail}"),
    }
}

fn what_is_known(snapshot: &Snapshot, probe: &ProbeStatus) -> String {
    match probe.probe {
        Probe::GpuLinks => links(snapshot),
        Probe::RdmaPorts => {
            let ports = &snapshot.rdma_ports;
            let active = ports.iter().filter(|port| port.is_active() == Some(true));
            format!(
                "{} of {} active",
                active.count(),
                count_of(ports.len(), "port")
            )
        }
        Probe::Topology => parts(snapshot),
        Probe::KernelLog => {
            let events: u64 = snapshot
                .kernel_events
                .iter()
                .fold(0, |sum, event| sum.saturating_add(event.count));
            format!("{} since the boot", count_of(events as usize, "event"))
        }
        Probe::Knem => "the module is loaded".to_owned(),
        Probe::RdmaFabric => {
            let reaching = snapshot.fabric.iter().filter(|port| port.peers > 0);
            format!(
                "{} of {} reach peers",
                reaching.count(),
                count_of(snapshot.fabric.len(), "port")
            )
        }
        Probe::Import => format!("{} series", probe.targets.len()),
        _ => main_measure(probe),
    }
}

/// Such as `51.2 GB/s to 52.0 GB/s on 8 targets, at worst 99% of baseline`.
fn main_measure(probe: &ProbeStatus) -> String {
    let is_measured = |measure: &&Measure| {
        probe
            .readings
            .iter()
            .any(|reading| reading.measure == **measure)
    };
    let Some(&measure) = probe.probe.measures().iter().find(is_measured) else {
        return String::new();
    };
    let readings: Vec<_> = probe
        .readings
        .iter()
        .filter(|reading| reading.measure == measure)
        .collect();
    let values = readings.iter().map(|reading| reading.value);
    let lowest = measure
        .unit()
        .format(values.clone().fold(f64::MAX, f64::min));
    let highest = measure.unit().format(values.fold(0.0, f64::max));
    let mut text = if lowest == highest {
        lowest
    } else {
        format!("{lowest} to {highest}")
    };
    if readings.len() > 1 {
        text += &format!(" on {} targets", readings.len());
    }
    if let Some(ratio) = readings
        .iter()
        .filter_map(|reading| reading.ratio)
        .reduce(f64::min)
    {
        let worst = if readings.len() > 1 { "at worst " } else { "" };
        text += &format!(", {worst}{} of baseline", percent(ratio));
    }
    text
}

fn links(snapshot: &Snapshot) -> String {
    let gpus = count_of(snapshot.gpu_links.len(), "GPU");
    match snapshot
        .gpu_links
        .iter()
        .filter_map(|gpu| gpu.nvlinks_up)
        .reduce(usize::saturating_add)
    {
        Some(up) => format!("{} up on {gpus}", count_of(up, "link")),
        None => format!("the counters of {gpus}"),
    }
}

fn parts(snapshot: &Snapshot) -> String {
    let Some(topology) = &snapshot.topology else {
        return String::new();
    };
    let gpus = count_of(topology.gpus.len(), "GPU");
    let adapters = count_of(topology.nics.len(), "adapter");
    match snapshot.drift.len() {
        0 => format!("{gpus} and {adapters}"),
        drift => format!(
            "{gpus} and {adapters}; {} from the accepted topology",
            count_of(drift, "difference")
        ),
    }
}

/// Names the job that gets the least of its baseline.
fn jobs_row(snapshot: &Snapshot) -> Option<Row> {
    let running: Vec<_> = snapshot
        .jobs
        .iter()
        .filter(|job| job.state != JobState::Ended)
        .collect();
    let ratio = |job| {
        main_collectives(job)
            .first()
            .and_then(|main| main.ratio)
            .unwrap_or(f64::MAX)
    };
    let worst = running
        .iter()
        .min_by(|a, b| ratio(a).total_cmp(&ratio(b)))?;
    let mut result = worst.workload.clone();
    if let Some(main) = main_collectives(worst).first() {
        result += &format!(
            " gets {}",
            Unit::BytesPerSecond.format(main.bus_bandwidth_bytes_per_second)
        );
        if let Some(ratio) = main.ratio {
            result += &format!(", {} of baseline", percent(ratio));
        }
    }
    if running.len() > 1 {
        result += &format!("; {} more", running.len() - 1);
    }
    let has_finding = snapshot
        .findings
        .iter()
        .any(|finding| finding.probe == Probe::Jobs);
    let (tone, state) = if has_finding {
        (Tone::Doubtful, "warning")
    } else {
        (Tone::Plain, "running")
    };
    Some((
        tone,
        vec!["jobs".to_owned(), state.to_owned(), String::new(), result],
    ))
}
