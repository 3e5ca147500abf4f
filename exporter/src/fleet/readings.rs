//! Finds the nodes that measure less than their class, and the part that their slow readings have in common.

use std::collections::BTreeMap;

use linkpulse_core::{Measure, Probe, Target, Unit};

use super::classes::gpus_of;
use super::{Finding, Node, Reading};
use crate::render::percent;

const CAUSE: &str = "slower_than_class";
/// Healthy nodes of one kind agree within 5% between their GPUs.
const MARGIN_BETWEEN_GPUS: f64 = 0.10;
/// Copies through the host vary more, with its load.
const MARGIN_THROUGH_HOST: f64 = 0.15;
/// Where a class is noisier, the margin is so many of its median deviations: about five standard deviations.
const DEVIATIONS: f64 = 7.5;
const MAX_MARGIN: f64 = 0.4;

/// A series that like nodes share. Its target has GPUs by index, since their addresses differ between guests.
type Key = (Probe, Measure, u64, String);

struct Norm {
    typical: f64,
    margin: f64,
}

pub(super) struct Usual {
    gpus: usize,
    norms: BTreeMap<Key, Norm>,
}

struct Slow<'a> {
    reading: &'a Reading,
    typical: f64,
    /// Its GPUs and ports.
    parts: Vec<String>,
}

impl Usual {
    /// `gpus` is how many the nodes should have.
    pub fn of(members: &[&Node], gpus: usize) -> Self {
        let mut usual = Self {
            gpus,
            norms: BTreeMap::new(),
        };
        let mut values = BTreeMap::<Key, Vec<f64>>::new();
        for node in members {
            for (key, reading) in usual.comparable(node) {
                values.entry(key).or_default().push(reading.value);
            }
        }
        for (key, values) in values {
            usual.norms.insert(
                key.clone(),
                norm(values, least_margin(key.0).unwrap_or(MAX_MARGIN)),
            );
        }
        usual
    }

    /// A node that lacks a GPU has other indexes and other collectives, so only its ports are compared.
    fn comparable<'a>(&self, node: &'a Node) -> Vec<(Key, &'a Reading)> {
        let has_all_gpus = node
            .hardware_class
            .as_deref()
            .is_some_and(|class| gpus_of(class).0 == self.gpus);
        let mut comparable = Vec::new();
        for reading in &node.parts.readings {
            let is_bandwidth =
                reading.measure.unit() == Unit::BytesPerSecond && reading.value.is_finite();
            let is_of_port = matches!(Target::parse(&reading.target), Target::Port(_));
            if is_bandwidth && least_margin(reading.probe).is_some() && (has_all_gpus || is_of_port)
            {
                let target = by_index(&reading.target, &node.parts.gpus);
                comparable.push((
                    (reading.probe, reading.measure, reading.size_bytes, target),
                    reading,
                ));
            }
        }
        comparable
    }

    /// Readings through a device of `explained` are left out.
    pub fn judge(&self, node: &Node, explained: &[String]) -> Vec<Finding> {
        let mut slow = Vec::new();
        for (key, reading) in self.comparable(node) {
            let Some(norm) = self.norms.get(&key) else {
                continue;
            };
            let parts = parts_of(&reading.target);
            if reading.value < norm.typical * (1.0 - norm.margin)
                && !parts.iter().any(|part| explained.contains(part))
            {
                slow.push(Slow {
                    reading,
                    typical: norm.typical,
                    parts,
                });
            }
        }
        slow.sort_by(|a, b| a.share().total_cmp(&b.share()));
        let Some(worst) = slow.first() else {
            return Vec::new();
        };
        let device = common_part(&slow).unwrap_or("node");
        let Reading {
            probe,
            measure,
            target,
            value,
            ..
        } = worst.reading;
        let unit = measure.unit();
        let mut evidence = format!(
            "{} of its class: {probe} {measure} on {target} is {} against {}",
            percent(worst.share()),
            unit.format(*value),
            unit.format(worst.typical)
        );
        if slow.len() > 1 {
            evidence += &format!(", and {} more", slow.len() - 1);
        }
        vec![Finding::outlier(CAUSE, device, evidence)]
    }
}

impl Slow<'_> {
    fn share(&self) -> f64 {
        self.reading.value / self.typical
    }
}

/// `None` for a probe that says little of the node's own links.
fn least_margin(probe: Probe) -> Option<f64> {
    match probe {
        Probe::Allreduce | Probe::PeerCopy | Probe::Nvshmem => Some(MARGIN_BETWEEN_GPUS),
        Probe::Pcie | Probe::RdmaLoopback => Some(MARGIN_THROUGH_HOST),
        _ => None,
    }
}

/// Of two middle values the better one counts, so that of two nodes the slow one is named.
fn norm(mut values: Vec<f64>, least_margin: f64) -> Norm {
    values.sort_by(f64::total_cmp);
    let typical = values[values.len() / 2];
    let mut deviations: Vec<_> = values
        .iter()
        .map(|value| (value / typical - 1.0).abs())
        .collect();
    deviations.sort_by(f64::total_cmp);
    let deviation = deviations[(deviations.len() - 1) / 2];
    Norm {
        typical,
        margin: (deviation * DEVIATIONS).max(least_margin).min(MAX_MARGIN),
    }
}

fn by_index(target: &str, gpus: &[String]) -> String {
    let mut spelt = target.to_owned();
    for (index, address) in gpus
        .iter()
        .enumerate()
        .filter(|(_, address)| target.contains(*address))
    {
        spelt = spelt.replace(address, &format!("gpu{index}"));
    }
    spelt
}

fn parts_of(target: &str) -> Vec<String> {
    match Target::parse(target) {
        Target::All => Vec::new(),
        _ => target
            .split("->")
            .flat_map(|end| end.split('+'))
            .map(str::to_owned)
            .collect(),
    }
}

/// The one part that all slow readings go through, of those that name any. Where two are in all, it is the way between them.
fn common_part<'a>(slow: &'a [Slow]) -> Option<&'a str> {
    let with_parts: Vec<_> = slow.iter().filter(|slow| !slow.parts.is_empty()).collect();
    let first = with_parts.first()?;
    let in_all = |part: &&String| with_parts.iter().all(|slow| slow.parts.contains(part));
    match first.parts.iter().filter(in_all).collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(only),
        _ => Some(&first.reading.target),
    }
}
