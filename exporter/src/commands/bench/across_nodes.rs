//! The lines that only a benchmark across nodes has: rounds, verdict and each node's findings.

use linkpulse_core::Status;
use linkpulse_core::bench::{FindingSource, GroupResult, IsolationRound, Report, Stage};

use crate::render::{count_of, format_rate};

/// A round's line names so many of its bad groups. The JSON has all.
const MAX_GROUPS: usize = 4;

pub fn round(round: &IsolationRound) -> String {
    let what = match round.stage {
        Stage::Alone => "each node alone",
        Stage::Pairs => "neighbours in pairs",
        Stage::DoubtfulPairs => "doubtful nodes in pairs",
        Stage::GoodPartners => "doubtful nodes with good ones",
        _ => "good nodes together",
    };
    let count = round.groups.len();
    let groups = count_of(count, "group");
    let mut line = format!("Round {}, {what}: {groups}", round.number);

    let rates = round.groups.iter();
    let rates = rates.filter_map(|group| group.bus_bandwidth_bytes_per_second);
    if let Some(slowest) = rates.clone().reduce(f64::min) {
        line += &format!(" at {}", format_rate(slowest));
        if count > 1 {
            line += &format!(" to {}", format_rate(rates.fold(0.0, f64::max)));
        }
    }
    line += &list("slow", round, |group| group.is_slow);
    line += &list("failed", round, |group| group.error.is_some());
    line
}

/// Such as `; slow: a+b, c+d`. Empty if no group is listed.
fn list(title: &str, round: &IsolationRound, is_listed: fn(&GroupResult) -> bool) -> String {
    let groups = round.groups.iter().filter(|group| is_listed(group));
    let mut names: Vec<_> = groups.map(GroupResult::name).collect();
    if names.is_empty() {
        return String::new();
    }
    if names.len() > MAX_GROUPS {
        let more = names.split_off(MAX_GROUPS).len();
        names.push(format!("and {more} more"));
    }
    format!("; {title}: {}", names.join(", "))
}

/// The nodes' own findings, the yardstick and the verdict. `status` may be better than the report's
/// by a recorded baseline.
pub fn summary(report: &Report, status: Status) -> Vec<String> {
    let mut lines = own_findings(report);
    let is_across_nodes = !report.nodes.is_empty();
    if let Some(yardstick) = &report.yardstick {
        let title = if report.isolation.is_some() {
            "Yardstick, for the good nodes"
        } else {
            "Yardstick"
        };
        lines.push(format!("{title}: {}.", yardstick.detail));
    } else if is_across_nodes && report.lacks_only_a_baseline() && status == Status::Unknown {
        lines.push("Nothing says how fast this should be. Give --min-bandwidth.".to_owned());
    }
    if is_across_nodes {
        lines.push(format!("Status: {status}"));
    }
    if let Some(isolation) = &report.isolation {
        lines.extend_from_slice(&isolation.verdict);
    }
    lines
}

fn own_findings(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unavailable = 0;
    for node in &report.nodes {
        if node.source == FindingSource::Unavailable {
            unavailable += 1;
        }
        let stored = if node.source == FindingSource::StoredState {
            " (stored)"
        } else {
            ""
        };
        for finding in &node.findings {
            lines.push(format!(
                "{} has the {} {} on {}{stored}: {}",
                node.host, finding.level, finding.cause, finding.device, finding.evidence
            ));
        }
    }
    if unavailable > 0 {
        lines.push(format!(
            "{unavailable} of {} nodes have no exporter or stored state to take findings from.",
            report.nodes.len()
        ));
    }
    lines
}
