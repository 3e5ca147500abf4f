//! One series' results by where they ran, so that a median does not hide a slow host.

use std::collections::BTreeMap;

use serde::Serialize;

use super::figure::Figure;
use super::floor::{Floor, floor_of};
use crate::model::units::median;
use crate::model::{Measure, Run, Unit, codes, text};

const MAX_REPEATS: usize = 15;
const MAX_NAMED_HOSTS: usize = 4;
/// Healthy nodes of one kind agree within 5%.
const MARGIN_ON_ONE_NODE: f64 = 0.10;

/// A host's result that is too low whatever its history.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LowResult {
    /// The host, the hosts joined by `+`, or the file.
    pub origin: String,
    /// What it is low beside.
    pub beside: Beside,
    /// The median of its runs, in the measure's base unit.
    pub value: f64,
    /// The same for people.
    pub evidence: String,
}

codes! {
    /// What a result is low beside.
    #[non_exhaustive]
    pub enum Beside {
        /// The same test on the import's other hosts.
        OtherHosts,
        /// The links that its GPUs have.
        Hardware,
        /// Any RDMA network. The log does not show which network the nodes have, so this is no problem by itself.
        UsualNetworks,
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Origins(BTreeMap<String, Origin>);

#[derive(Clone, Debug)]
struct Origin {
    values: Vec<f64>,
    gpu_model: Option<String>,
    floor: Option<Floor>,
}

impl Origins {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, run: &Run, file: &str, figure: Figure) {
        let origin = self
            .0
            .entry(origin_name(run, file))
            .or_insert_with(|| Origin {
                values: Vec::new(),
                gpu_model: run.gpu_model.clone(),
                floor: floor_of(run, figure),
            });
        if origin.values.len() < MAX_REPEATS {
            origin.values.push(figure.value);
        }
    }

    /// `least_margin` is that of a series of several nodes.
    pub fn low_results(&self, measure: Measure, least_margin: Option<f64>) -> Vec<LowResult> {
        let unit = measure.unit();
        let mut margin = least_margin.unwrap_or(MARGIN_ON_ONE_NODE);
        if unit == Unit::Seconds {
            margin *= 2.0;
        }
        let typical_by_model = self.typical_by_model(unit);
        let mut low = Vec::new();
        for (name, origin) in &self.0 {
            let value = origin.value();
            let mut add = |beside, comparison: String| {
                low.push(LowResult {
                    origin: name.clone(),
                    beside,
                    value,
                    evidence: format!("{}, {comparison}", unit.format(value)),
                });
            };
            let typical = typical_by_model[&origin.gpu_model];
            if unit.shortfall(value, typical) > margin {
                add(
                    Beside::OtherHosts,
                    format!("where the others have {}", unit.format(typical)),
                );
            } else if let Some(floor) = origin.floor.filter(|floor| value < floor.least) {
                add(
                    floor.beside,
                    floor.describe(origin.gpu_model.as_deref().unwrap_or_default()),
                );
            }
        }
        low
    }

    /// Only hosts with the same GPUs should agree. Of two middle values the better one counts, so that of two hosts the slow one is named.
    fn typical_by_model(&self, unit: Unit) -> BTreeMap<&Option<String>, f64> {
        let mut by_model = BTreeMap::<_, Vec<f64>>::new();
        for origin in self.0.values() {
            by_model
                .entry(&origin.gpu_model)
                .or_default()
                .push(origin.value());
        }
        let mut typical = BTreeMap::new();
        for (model, mut values) in by_model {
            values.sort_by(f64::total_cmp);
            if unit == Unit::Seconds {
                values.reverse();
            }
            typical.insert(model, values[values.len() / 2]);
        }
        typical
    }
}

impl Origin {
    fn value(&self) -> f64 {
        median(self.values.iter().copied())
    }
}

fn origin_name(run: &Run, file: &str) -> String {
    if run.hosts.is_empty() {
        return file.to_owned();
    }
    text::first_few(&run.hosts, MAX_NAMED_HOSTS, "+")
}
