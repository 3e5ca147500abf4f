//! Watched jobs: in full as `jobs` prints them, and in short for `status`.

use linkpulse_core::{Job, JobCollective, JobRank, Unit};

use super::layout::{paragraphs, table_with_numbers, wrap};
use super::values::{age, or_dash, percent};

/// How many of a running job's kinds of operation the status shows.
const KINDS_IN_STATUS: usize = 3;

pub fn jobs(jobs: &[Job]) -> String {
    if jobs.is_empty() {
        return "No job has reported since the exporter started. A job does so with NCCL_PROFILER_PLUGIN=linkpulse."
            .to_owned();
    }
    let mut parts = Vec::new();
    for job in jobs {
        let mut heading = format!("{}: {}", job.workload, job_standing(job));
        for finding in &job.findings {
            let since = age(finding.first_seen);
            heading += &format!(
                "\n  {}, first seen {since} ago: {}",
                finding.cause_code(),
                finding.evidence
            );
        }
        if job.collectives.is_empty() {
            heading += "\n  No collective of 1 MiB or more has been timed.";
        }
        parts.push(wrap(&heading));
        let header = [
            "OPERATION",
            "BUS BANDWIDTH",
            "BASELINE",
            "RATIO",
            "VERDICT",
            "TIMED",
        ];
        let rows = job.collectives.iter().map(|collective| {
            let mut row = collective_cells(collective).to_vec();
            row.push(collective.samples.to_string());
            row
        });
        parts.push(table_with_numbers(header, 1..4, rows));
        parts.push(table_with_numbers(
            ["RANK", "GPU", "WAITS", ""],
            2..3,
            job.ranks.iter().map(rank_cells),
        ));
    }
    paragraphs(parts)
}

/// What the running jobs' collectives get now.
pub(super) fn running_jobs_table(jobs: &[Job]) -> String {
    let mut rows = Vec::new();
    for job in jobs.iter().filter(|job| job.ended_at.is_none()) {
        let of_job = [job.workload.clone(), job.state.to_string()];
        for collective in main_collectives(job) {
            rows.push([&of_job[..], &collective_cells(collective)].concat());
        }
        if job.collectives.is_empty() {
            rows.push(of_job.to_vec());
        }
    }
    let header = [
        "JOB",
        "STATE",
        "OPERATION",
        "BUS BANDWIDTH",
        "BASELINE",
        "RATIO",
        "VERDICT",
    ];
    table_with_numbers(header, 3..6, rows)
}

/// The kinds that are slow, and then those that move the most data.
pub fn main_collectives(job: &Job) -> Vec<&JobCollective> {
    let mut collectives: Vec<_> = job.collectives.iter().collect();
    collectives.sort_by_key(|collective| !collective.is_slow);
    collectives.truncate(KINDS_IN_STATUS);
    collectives
}

pub fn job_standing(job: &Job) -> String {
    let started = age(job.started_at);
    match job.ended_at {
        Some(ended_at) => format!("started {started} ago, ended {} ago", age(ended_at)),
        None => format!("{}, started {started} ago", job.state),
    }
}

/// Its kind, bus bandwidth, baseline, ratio and verdict.
pub fn collective_cells(collective: &JobCollective) -> [String; 5] {
    let bandwidth = |value| Unit::BytesPerSecond.format(value);
    let verdict = if collective.is_slow {
        "SLOW"
    } else if collective.ratio.is_some() {
        "not slow"
    } else {
        "not judged"
    };
    [
        collective.kind.to_string(),
        bandwidth(collective.bus_bandwidth_bytes_per_second),
        or_dash(collective.baseline_bytes_per_second, bandwidth),
        or_dash(collective.ratio, percent),
        verdict.to_owned(),
    ]
}

/// Its number, GPU, share of waiting, and what is held against it.
pub fn rank_cells(rank: &JobRank) -> [String; 4] {
    let remark = if rank.is_absent {
        "DID NOT ARRIVE"
    } else if rank.is_late {
        "LATE"
    } else {
        ""
    };
    [
        rank.rank.to_string(),
        or_dash(rank.device.clone(), |device| device),
        or_dash(rank.wait_ratio, percent),
        remark.to_owned(),
    ]
}
