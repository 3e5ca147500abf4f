//! Compares each node with the others of its class, so that a new rack needs no reference.

use std::collections::BTreeMap;

use super::classes::{classes, gpus_of};
use super::{Finding, Node, readings};
use crate::render::gigabits;

/// Adds the findings of the comparison, and sorts the nodes worst first.
pub fn mark_outliers(nodes: &mut [Node]) {
    for class in classes(nodes) {
        let members: Vec<_> = class.members.iter().map(|index| &nodes[*index]).collect();
        let usual_ports = UsualPorts::of(&members);
        let usual_software = usual_software(&members);
        let usual_readings = readings::Usual::of(&members, class.gpus);
        for index in class.members {
            let node = &mut nodes[index];
            let mut found = Vec::new();
            found.extend(of_gpu_count(node, class.gpus));
            found.extend(usual_ports.judge(node));
            // A slow port is slow in every reading, which is no second finding.
            let explained: Vec<_> = found.iter().map(|finding| finding.device.clone()).collect();
            found.extend(usual_readings.judge(node, &explained));
            found.extend(of_software(node, &usual_software));
            add_findings(node, found);
        }
    }
    for node in nodes.iter_mut() {
        node.findings.sort_by_key(Finding::rank);
    }
    nodes.sort_by_cached_key(|node| (node.rank(), node.name.len(), node.name.clone()));
}

/// Of two findings that say the same, the worse stays.
fn add_findings(node: &mut Node, found: Vec<Finding>) {
    node.is_outlier = !found.is_empty();
    for new in found {
        // A node names the adapter of a slow port, and the comparison the port.
        let is_same = |own: &Finding| {
            own.cause == new.cause
                && (own.device == new.device || new.device.starts_with(&format!("{}:", own.device)))
        };
        match node.findings.iter_mut().find(|own| is_same(own)) {
            Some(own) if own.rank() > new.rank() => *own = new,
            Some(own) if own.evidence.is_empty() => own.evidence = new.evidence,
            Some(_) => {}
            None => node.findings.push(new),
        }
    }
}

fn of_gpu_count(node: &Node, usual: usize) -> Option<Finding> {
    let (own, _) = gpus_of(node.hardware_class.as_deref()?);
    (own < usual).then(|| {
        Finding::outlier(
            "gpu_missing",
            "node",
            format!("it has {own} GPUs, and its class {usual}"),
        )
    })
}

/// By name, the version that more than half of the nodes have.
fn usual_software(members: &[&Node]) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::<&String, Vec<&String>>::new();
    for (name, version) in members.iter().flat_map(|node| &node.parts.software) {
        versions.entry(name).or_default().push(version);
    }
    let mut usual = BTreeMap::new();
    for (name, mut all) in versions {
        all.sort();
        // A majority has the middle place, however the rest are ordered.
        let middle = all[all.len() / 2];
        if 2 * all.iter().filter(|version| **version == middle).count() > all.len() {
            usual.insert(name.clone(), middle.clone());
        }
    }
    usual
}

fn of_software(node: &Node, usual: &BTreeMap<String, String>) -> Option<Finding> {
    let mut differences = Vec::new();
    for (name, own) in &node.parts.software {
        if let Some(usual) = usual.get(name).filter(|usual| *usual != own) {
            differences.push(format!("{name} is {own}, and {usual} on most of its class"));
        }
    }
    (!differences.is_empty())
        .then(|| Finding::outlier("software_differs", "node", differences.join("; ")))
}

/// The ports that at least half of a class have active.
struct UsualPorts {
    count: usize,
    rates: BTreeMap<String, f64>,
}

impl UsualPorts {
    fn of(members: &[&Node]) -> Self {
        let known: Vec<_> = members
            .iter()
            .filter_map(|node| node.parts.ports.as_ref())
            .collect();
        let mut counts: Vec<_> = known.iter().map(|ports| ports.len()).collect();
        counts.sort_unstable();
        let mut by_name = BTreeMap::<&String, Vec<f64>>::new();
        for (name, rate) in known.iter().copied().flatten() {
            by_name.entry(name).or_default().push(*rate);
        }
        let mut rates = BTreeMap::new();
        for (name, mut all) in by_name {
            if 2 * all.len() >= known.len() {
                all.sort_by(f64::total_cmp);
                rates.insert(name.clone(), all[all.len() / 2]);
            }
        }
        Self {
            count: counts.get(counts.len() / 2).copied().unwrap_or(0),
            rates,
        }
    }

    fn judge(&self, node: &Node) -> Vec<Finding> {
        let Some(own) = &node.parts.ports else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (name, usual) in &self.rates {
            match own.get(name) {
                Some(rate) if rate < usual => {
                    let evidence = format!(
                        "it is linked at {}, and at {} in its class",
                        gigabits(*rate),
                        gigabits(*usual)
                    );
                    found.push(Finding::outlier("port_slow", name, evidence));
                }
                // With as many ports as the others, it only has other names for them.
                None if own.len() < self.count => {
                    let evidence = format!(
                        "{} ports are active, and {} in its class",
                        own.len(),
                        self.count
                    );
                    found.push(Finding::outlier("port_down", name, evidence));
                }
                _ => {}
            }
        }
        found
    }
}
