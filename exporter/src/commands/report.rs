//! `linkpulse report`: gathers what a ticket needs. It moves no data, so it may run beside jobs.

use std::process::ExitCode;
use std::time::Duration;

use linkpulse_core::history::History;
use linkpulse_core::{
    Check, Control, Level, Probe, Snapshot, Status, Timestamp, Workers, hardware,
};

use super::output::print;
use crate::cli::{self, SettingFlags};
use crate::config::Config;
use crate::render::ticket::Ticket;

const READERS: [Probe; 4] = [
    Probe::Topology,
    Probe::GpuLinks,
    Probe::RdmaPorts,
    Probe::KernelLog,
];
/// Shorter than the wait for a second sample, so each of them runs once.
const READ_TIMEOUT: Duration = Duration::from_secs(45);

pub fn run(
    config: &Config,
    flags: &SettingFlags,
    workers: &Workers,
    arguments: &cli::Report,
) -> anyhow::Result<ExitCode> {
    // The chassis and the history are this machine's, and must not stand beside another node's findings.
    anyhow::ensure!(
        flags.listen_address.is_none(),
        "report asks no address; run it on the node itself"
    );
    let control = Control::new(config.core.clone())?;
    let mut notes = Vec::new();
    let snapshot = match control.status() {
        Ok(Some(snapshot)) => snapshot,
        _ => {
            notes.push("No exporter answered, so this is what it has stored, and what could be read just now.".to_owned());
            without_exporter(&control, workers)?
        }
    };
    let history = control
        .history(arguments.since, Timestamp::now())
        .unwrap_or_else(|error| {
            notes.push(format!("There is no history: {error}."));
            History::default()
        });
    let chassis = hardware::chassis(&config.core);
    if !rustix::process::geteuid().is_root() {
        notes.push("Only root can read the chassis' serial numbers.".to_owned());
    }
    let ticket = Ticket {
        snapshot: &snapshot,
        notes,
        chassis,
        history: &history,
        since: arguments.since,
    };
    print(&ticket.to_markdown())?;
    Ok(ExitCode::SUCCESS)
}

/// What the passive probes read now, with the stored readings and findings of the others.
fn without_exporter(control: &Control, workers: &Workers) -> anyhow::Result<Snapshot> {
    let mut check = Check::default();
    check.probes = READERS.to_vec();
    check.timeout = READ_TIMEOUT;
    let mut snapshot = control.check(workers, &check)?;
    if let Some(stored) = control.stored_status() {
        let is_new = |cause, device: &str| {
            !snapshot
                .findings
                .iter()
                .any(|read| read.cause == cause && read.device == device)
        };
        let mut findings = stored.findings;
        findings.retain(|finding| {
            !READERS.contains(&finding.probe) && is_new(finding.cause, &finding.device)
        });
        snapshot.findings.extend(findings);
        snapshot
            .findings
            .sort_by_key(|finding| std::cmp::Reverse(finding.level));
        snapshot.probes.extend(
            stored
                .probes
                .into_iter()
                .filter(|status| !READERS.contains(&status.probe)),
        );
    }
    // Nothing was measured, so nothing shows the node to be healthy.
    let has_fault = snapshot
        .findings
        .iter()
        .any(|finding| finding.level == Level::Fault);
    snapshot.status = if has_fault {
        Status::Problem
    } else {
        Status::Unknown
    };
    Ok(snapshot)
}
