//! Turns a finished search into the report's suspects, findings and verdict.

use super::coordinator::Coordinator;
use super::report::names;
use super::search::{Stage, halves};
use crate::bench::{Collective, Report};
use crate::model::units::MIB;
use crate::model::{Cause, Level, Probe, ProbeError, Reason, Row, Run, Suspect, Target, Unit};

const ON_SLOW_NODE: &str = "Leave the node out, and run `linkpulse check` and `linkpulse bench rdma` on it. If both are fine, look at its cables and switch ports.";
const BETWEEN_GROUPS: &str = "Drain no node. Look at the switches and uplinks between the two sets, and at whether their software and settings differ.";
/// Below this size, latency alone can make a larger group much slower than its halves.
const MIN_SIZE_FOR_LARGE_GROUPS: u64 = 256 * MIB;

impl Coordinator<'_> {
    /// `template` is what the run of all good nodes begins as.
    pub fn conclude(&self, template: Run, report: &mut Report) {
        let conclusion = self.search.conclusion();
        for node in &conclusion.bad_alone {
            self.blame(*node, Stage::Alone, report);
        }
        for node in &conclusion.bad_with_others {
            self.blame(*node, Stage::GoodPartners, report);
        }
        let mut suspects = [&conclusion.bad_alone[..], &conclusion.bad_with_others[..]].concat();
        suspects.sort_unstable();
        let hosts = self.hosts(&suspects);
        let mut verdict = vec![match hosts.len() {
            0 => "No node is a suspect.".to_owned(),
            1 => format!("Suspect: {}.", hosts[0]),
            _ => format!("Suspects: {}.", hosts.join(", ")),
        }];
        report.suspects = Some(hosts);

        for split in &conclusion.splits {
            verdict.push(self.report_split(split, report));
        }
        self.report_other_failures(&suspects, report);
        self.add_run_of_good_nodes(template, report);

        let undecided = self.hosts(&conclusion.undecided);
        if !undecided.is_empty() {
            report.mark_inconclusive();
            verdict.push(format!(
                "Cannot tell for {}: there were too few good partners. Add nodes that are known to be good.",
                names(&undecided, ", ")
            ));
        }
        let isolation = report.isolation.get_or_insert_default();
        isolation.undecided = undecided;
        isolation.verdict = verdict;
    }

    fn blame(&self, node: usize, stage: Stage, report: &mut Report) {
        let host = self.hosts(&[node]).concat();
        let company = if stage == Stage::Alone {
            "by itself"
        } else {
            "with good partners"
        };
        let good = &self.search.conclusion().good;
        let is_evidence = |nodes: &[usize]| {
            nodes.contains(&node) && nodes.iter().all(|one| *one == node || good.contains(one))
        };
        let suspect = Suspect::part(&host);
        if let Some((_, error)) = self.failures.iter().find(|(nodes, _)| is_evidence(nodes)) {
            let evidence = format!("it fails {company}: {}", error.detail);
            report.add_finding(cause_of(error), suspect, Probe::Allreduce, &evidence);
            return;
        }

        let best = if stage == Stage::Alone {
            self.search.best(&[node])
        } else {
            let pairs = good
                .iter()
                .map(|other| [node.min(*other), node.max(*other)]);
            let rates = pairs.filter_map(|pair| self.search.best(&pair));
            rates.reduce(f64::max)
        };
        let evidence = format!(
            "it reaches at most {} {company}, where others reach {}",
            show(best),
            show(self.search.usual_in(stage))
        );
        let cause = Cause::UnexplainedSlowdown;
        if let Some(finding) = report.add_finding(cause, suspect, Probe::Allreduce, &evidence) {
            finding.action = ON_SLOW_NODE.to_owned();
        }
    }

    /// Returns its sentence of the verdict.
    fn report_split(&self, split: &[usize], report: &mut Report) -> String {
        let sides = halves(split).map(|half| self.hosts(half));
        let [first, second] = sides.each_ref().map(|hosts| names(hosts, "+"));
        let failure = self.failures.iter().find(|(nodes, _)| nodes == split);
        let (cause, what_happens) = match failure {
            Some((_, error)) => (cause_of(error), format!("fail: {}", error.detail)),
            None => {
                if report.sizes.last() < Some(&MIN_SIZE_FOR_LARGE_GROUPS) {
                    report.note("At this size, latency alone can make a larger group slow. Repeat with --size 1G.");
                }
                let what_happens = format!(
                    "reach {}, where a pair reaches {}",
                    show(self.search.best(split)),
                    show(self.search.usual())
                );
                (Cause::UnexplainedSlowdown, what_happens)
            }
        };
        let evidence = format!("each side is fine, and together they {what_happens}");
        let suspect = Suspect::part(&format!("the way between {first} and {second}"));
        if let Some(finding) = report.add_finding(cause, suspect, Probe::Allreduce, &evidence) {
            // A fault would be about one node's own parts.
            finding.level = Level::Warning;
            finding.action = BETWEEN_GROUPS.to_owned();
        }
        let isolation = report.isolation.get_or_insert_default();
        isolation.bad_between.push(sides);
        format!("The fault is between {first} and {second}: {evidence}.")
    }

    /// A failure that no suspect and no split explains is still a problem, and wrong data always.
    fn report_other_failures(&self, suspects: &[usize], report: &mut Report) {
        let has_split = !self.search.conclusion().splits.is_empty();
        for (nodes, error) in &self.failures {
            if nodes.iter().any(|node| suspects.contains(node)) {
                continue;
            }
            if has_split && error.reason != Reason::WrongData {
                continue;
            }
            let group = names(&self.hosts(nodes), "+");
            let evidence = format!("in the run of {group}: {}", error.detail);
            let suspect = Suspect::Target(Target::All);
            report.add_finding(cause_of(error), suspect, Probe::Allreduce, &evidence);
        }
    }

    fn add_run_of_good_nodes(&self, mut run: Run, report: &mut Report) {
        let good = &self.search.conclusion().good;
        let Some(bus_bandwidth) = self.search.best(good) else {
            return;
        };
        let size_bytes = report.sizes.last().copied().unwrap_or_default();
        let processes = self.processes(good);
        let ranks = processes.iter().map(|process| process.ranks).sum();
        let bandwidth = bus_bandwidth / Collective::AllReduce.bus_factor(ranks);
        run.nodes = Some(good.len() as u32);
        run.ranks = Some(ranks);
        run.rows.push(Row {
            size_bytes,
            seconds: Some(size_bytes as f64 / bandwidth),
            bandwidth_bytes_per_second: Some(bandwidth),
            bus_bandwidth_bytes_per_second: Some(bus_bandwidth),
            wrong: Some(0),
            ..Row::default()
        });
        report.runs.push(run);
    }

    /// Says what two or three nodes cannot show. It comes after the comparison with a yardstick.
    pub fn admit_limits(&self, report: &mut Report) {
        let good = &self.search.conclusion().good;
        let has_suspect = report.suspects.as_ref().is_some_and(|all| !all.is_empty());
        let is_met = report.yardstick.as_ref().map(|yardstick| yardstick.is_met);
        if has_suspect || is_met == Some(true) {
            return;
        }
        let sentence = match good.len() {
            2 => {
                "Cannot tell whether one of two nodes is slow on the network, or which: that takes a third."
            }
            3 => "Cannot tell two slow nodes of three from none: that takes a fourth.",
            _ => return,
        };
        let hosts = self.hosts(good);
        let is_undecided = is_met == Some(false);
        if is_undecided {
            report.mark_inconclusive();
        }
        let isolation = report.isolation.get_or_insert_default();
        isolation.verdict.push(sentence.to_owned());
        if is_undecided {
            isolation.undecided.extend(hosts);
        }
    }
}

fn cause_of(error: &ProbeError) -> Cause {
    match error.reason {
        Reason::WrongData => Cause::WrongData,
        Reason::PathNotTaken => Cause::TransportFallback,
        _ => Cause::BenchmarkFailed,
    }
}

fn show(bytes_per_second: Option<f64>) -> String {
    Unit::BytesPerSecond.format(bytes_per_second.unwrap_or_default())
}
