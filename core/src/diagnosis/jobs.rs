//! Findings about a job. They are warnings about the workload, and never the node's verdict.

use super::{Diagnosis, Suspect};
use crate::model::{
    Cause, Finding, Hang, Job, JobRank, JobReport, Level, Probe, Timestamp, Unit, text,
};

/// How many ranks, and how many of the node's findings, one line of evidence names.
const MAX_NAMED: usize = 4;

/// `job` is the judged form of `report`.
pub(crate) fn findings(
    job: &Job,
    report: &JobReport,
    of_node: &[Finding],
    now: Timestamp,
) -> Vec<Finding> {
    let evidence = [
        (Cause::JobSlow, slow(job)),
        (Cause::JobRankLate, late(job, report)),
        (Cause::JobHung, report.hang.map(|hang| hung(job, hang))),
    ];
    let mut findings = Vec::new();
    for (cause, evidence) in evidence {
        let Some(evidence) = evidence else { continue };
        let evidence = format!("{evidence}; {}", seen_by_node(job, of_node));
        let diagnosis = Diagnosis::new(
            cause,
            Suspect::part(&job.workload),
            Probe::Jobs,
            now,
            evidence,
        );
        findings.push(Finding {
            workloads: vec![job.workload.clone()],
            ..diagnosis.into_finding()
        });
    }
    findings
}

/// The slow kind that moves the most data.
fn slow(job: &Job) -> Option<String> {
    let mut slow = job
        .collectives
        .iter()
        .filter(|collective| collective.is_slow);
    let first = slow.next()?;
    let mut evidence = format!(
        "{} gets {} against a baseline of {}",
        first.kind,
        Unit::BytesPerSecond.format(first.bus_bandwidth_bytes_per_second),
        Unit::BytesPerSecond.format(first.baseline_bytes_per_second?),
    );
    let others = slow.count();
    if others > 0 {
        evidence += &format!(", and {others} more of its kinds of operation are slow");
    }
    if first.kind.nodes > 1 {
        evidence += "; a late or slow node elsewhere looks the same";
    }
    Some(evidence)
}

fn late(job: &Job, report: &JobReport) -> Option<String> {
    let mut late = Vec::new();
    for (rank, reported) in job.ranks.iter().zip(&report.ranks) {
        if let Some(lateness) = reported.lateness {
            late.push(format!(
                "{} comes {} late to {:.0}% of the timed collectives",
                describe(rank),
                Unit::Seconds.format(lateness.seconds),
                100.0 * lateness.share
            ));
        }
    }
    (!late.is_empty()).then(|| list(&late))
}

fn hung(job: &Job, hang: Hang) -> String {
    let absent: Vec<_> = job
        .ranks
        .iter()
        .filter(|rank| rank.is_absent)
        .map(describe)
        .collect();
    let who = if !absent.is_empty() {
        format!("{} did not arrive", list(&absent))
    } else if hang.has_unseen_ranks {
        "every rank on this node has arrived, so look at the job's other nodes".to_owned()
    } else {
        "no rank is missing, so a GPU or a link may have stopped".to_owned()
    };
    format!(
        "no call of NCCL for {}, with {} of this node's {} ranks waiting in a collective; {who}",
        humantime::format_duration(hang.silence),
        hang.waiting_ranks,
        job.ranks.len()
    )
}

fn describe(rank: &JobRank) -> String {
    match &rank.device {
        Some(device) => format!("rank {} on GPU {device}", rank.rank),
        None => format!("rank {}", rank.rank),
    }
}

/// The node's own findings, those on the job's GPUs first.
fn seen_by_node(job: &Job, of_node: &[Finding]) -> String {
    let mut findings: Vec<_> = of_node
        .iter()
        .filter(|finding| finding.level != Level::Info)
        .collect();
    findings.sort_by_key(|finding| !job.uses(&finding.device));
    let named: Vec<_> = findings
        .iter()
        .map(|finding| format!("{} on {}", finding.cause, finding.device))
        .collect();
    if named.is_empty() {
        return "the node sees nothing wrong with its own parts".to_owned();
    }
    format!("the node sees {}", list(&named))
}

fn list(items: &[String]) -> String {
    text::first_few(items, MAX_NAMED, ", ")
}
