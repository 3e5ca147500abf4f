//! The report in Markdown, to paste into a ticket.

use std::collections::BTreeMap;

use linkpulse_core::Status;
use linkpulse_core::bench::{Collective, Report, Request, Transfer};
use linkpulse_core::hardware::{ExpectedPath, Topology};
use linkpulse_core::import::Run;

use super::across_nodes;
use super::system::System;
use super::table::{self, Facts};
use crate::commands::bandwidth;
use crate::render::markdown::{self, bullets, escape};
use crate::render::{GpuNames, finding_subject, format_rate};

pub fn report(request: &Request, report: &Report, system: &System, status: Status) -> String {
    let mut parts = vec![
        title(request, system, status),
        "## Findings".to_owned(),
        findings(report, system),
        "## System".to_owned(),
        facts_table(system_facts(report, system)),
        "## Settings".to_owned(),
        facts_table(table::settings(request, report)),
    ];
    let summary = across_nodes::summary(report, status);
    if !summary.is_empty() {
        parts.push("## Verdict".to_owned());
        parts.push(bullets(&summary));
    }
    if let Some(isolation) = &report.isolation {
        let rounds: Vec<_> = isolation.rounds.iter().map(across_nodes::round).collect();
        parts.push("## Rounds".to_owned());
        parts.push(bullets(&rounds));
    }
    if let Some(path) = &report.path {
        parts.push("## Path".to_owned());
        parts.push(format!("{}.", escape(&path.detail)));
    }
    for run in report.runs.iter().filter(|run| !run.rows.is_empty()) {
        parts.push(format!("## Results: {}", escape(&table::title(run))));
        parts.push(escape(&best_result(request, report, run, system)));
        let results = table::results(run);
        parts.push(markdown::table(&results.header, &results.rows));
    }
    parts.join("\n\n") + "\n"
}

/// A run can pass on a node that is drained for something that the run does not touch.
fn title(request: &Request, system: &System, status: Status) -> String {
    let test = escape(request.test());
    if status != Status::Problem && system.has_fault() {
        return format!(
            "# linkpulse bench {test}: this node has an open fault, which the run did not show"
        );
    }
    format!("# linkpulse bench {test}: {status}")
}

fn findings(report: &Report, system: &System) -> String {
    let mut items = Vec::new();
    let gpus = GpuNames::of(system.topology.as_ref());
    for finding in &system.findings {
        items.push(format!(
            "Open {} of this node: {}, first seen {} UTC: {}. {}",
            finding.level_code(),
            finding_subject(finding, &gpus),
            finding.first_seen,
            finding.evidence,
            finding.action
        ));
    }
    for finding in &report.findings {
        items.push(format!(
            "{} on {}: {}. {}",
            finding.cause, finding.device, finding.evidence, finding.action
        ));
    }
    if let Some(error) = &report.error {
        items.push(error.clone());
    }
    for remark in &system.remarks {
        items.push(format!(
            "{}: {} {}",
            remark.topic, remark.found, remark.action
        ));
    }
    items.extend_from_slice(&report.notes);

    bullets(&items)
}

fn system_facts(report: &Report, system: &System) -> Facts {
    let mut facts = Facts::default();
    facts.add("host", &system.host);
    facts.add("linkpulse", env!("CARGO_PKG_VERSION"));
    facts.add(
        "nodes",
        tally(report.ranks.iter().map(|gpu| gpu.host.as_str())),
    );

    let Some(topology) = &system.topology else {
        return facts;
    };
    let gpu_models = topology.gpus.iter().filter_map(|gpu| gpu.model.as_deref());
    let nic_models = topology.nics.iter().filter_map(|nic| nic.model.as_deref());
    facts.add("GPUs", tally(gpu_models));
    facts.add("adapters", tally(nic_models));
    for (name, version) in &topology.host.software {
        facts.add(name, version);
    }
    if let Some(settings) = &topology.host.nccl_settings {
        facts.add("its own NCCL settings", table::assignments(settings));
    }
    facts
}

/// Each name with its count, such as `a (2), b (1)`.
fn tally<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    let each: Vec<_> = counts
        .iter()
        .map(|(name, count)| format!("{name} ({count})"))
        .collect();
    each.join(", ")
}

/// The best result, beside what the hardware should give.
fn best_result(request: &Request, report: &Report, run: &Run, system: &System) -> String {
    let best = run.rows.iter().filter_map(bandwidth).fold(0.0, f64::max);
    let ports_rate = system.topology.as_ref().map_or(0.0, active_ports_rate);
    let is_across_nodes = run.nodes.is_some_and(|nodes| nodes > 1);

    let comparison = if let Some(rate) = link_rate(report, run) {
        format!(
            "{:.0}% of the link's {}",
            100.0 * best / rate,
            format_rate(rate)
        )
    } else if let Some(expected) = expected_path(request, report, run, system)
        && let Some(most) = expected.most_bytes_per_second
    {
        format!(
            "where {} gives at most {}",
            expected.path,
            format_rate(most)
        )
    } else if is_across_nodes && ports_rate > 0.0 {
        format!(
            "where this node's active ports carry {} together",
            format_rate(ports_rate)
        )
    } else {
        "and no one link's rate says what this path should give".to_owned()
    };
    format!("The best is {}, {comparison}.", format_rate(best))
}

fn link_rate(report: &Report, run: &Run) -> Option<f64> {
    // A collective has no targets of its own. Any other run names its target first among its variants.
    let target = if report.targets.is_empty() {
        "all"
    } else {
        run.variant.first().map_or("", String::as_str)
    };
    report.link_rates.get(target).copied()
}

/// The topology's expectation holds only for a plain allreduce on all GPUs of one node.
fn expected_path<'a>(
    request: &Request,
    report: &Report,
    run: &Run,
    system: &'a System,
) -> Option<&'a ExpectedPath> {
    let topology = system.topology.as_ref()?;
    let is_plain_allreduce = request.transfer == Transfer::Collective(Collective::AllReduce)
        && report.variables.is_empty();
    let is_whole_node = run.nodes == Some(1) && topology.gpus.len() == report.ranks.len();
    if is_plain_allreduce && is_whole_node {
        topology.expected.as_ref()
    } else {
        None
    }
}

fn active_ports_rate(topology: &Topology) -> f64 {
    topology
        .nics
        .iter()
        .flat_map(|nic| &nic.ports)
        .filter(|port| port.is_active == Some(true))
        .filter_map(|port| port.rate_bytes_per_second)
        .sum()
}

fn facts_table(facts: Facts) -> String {
    markdown::table(&["", ""], &facts.rows)
}
