//! From the series of one import to a report, which the state takes like any probe's.

use std::collections::BTreeMap;

use super::series::{Imported, UNNAMED};
use crate::model::settings::Baseline as BaselineSettings;
use crate::model::{Conditions, Probe, ProbeReport, Sample, Setup, Target, TargetReport};

/// What earlier imports have shown of one series.
#[derive(Clone, Copy, Default)]
pub(crate) struct KnownSeries {
    pub has_samples: bool,
    pub has_wrong_data: bool,
}

impl KnownSeries {
    /// Whether only runs that died have been seen, which may show just a part of its name.
    fn is_placeholder(self) -> bool {
        !self.has_samples && !self.has_wrong_data
    }
}

/// The report of one import. The `known` series that stay without a new result are its `not_due`.
///
/// Fails if a value is unusable, or if there would be more series than the rules allow.
pub(crate) fn report(
    imported: &[Imported],
    mut known: BTreeMap<Target, KnownSeries>,
    rules: &BaselineSettings,
) -> Result<ProbeReport, String> {
    let most_series = known.len().max(rules.max_imports as usize);
    let mut results: Vec<TargetReport> = Vec::new();
    for series in imported {
        if series.has_died() {
            results.extend(results_of_death(series, &mut known));
            continue;
        }
        // The placeholders that could have been this series give way to it.
        let target = Target::Named(series.name.clone());
        known.retain(|old, seen| !(seen.is_placeholder() && could_be(old, &target)));
        results.retain(|result| known.contains_key(&result.typed_target));

        results.push(result(series, &target)?);
        let seen = known.entry(target).or_default();
        seen.has_samples |= series.reading.is_some();
        seen.has_wrong_data |= series.reading.is_none();
    }
    if known.len() > most_series {
        return Err(format!(
            "that would make {} imported series, and baseline.max_imports is {}; \
             raise it, or forget some with `linkpulse baseline reset --probe import --target TARGET`",
            known.len(),
            rules.max_imports
        ));
    }
    for result in &results {
        known.remove(&result.typed_target);
    }
    Ok(ProbeReport {
        not_due: known.into_keys().collect(),
        ..ProbeReport::new(Probe::Import, results)
    })
}

/// A run that died counts against each series that it could have been, or else is a placeholder.
fn results_of_death(
    died: &Imported,
    known: &mut BTreeMap<Target, KnownSeries>,
) -> Vec<TargetReport> {
    let own_target = Target::Named(died.name.clone());
    if !known.keys().any(|target| could_be(&own_target, target)) {
        known.insert(own_target.clone(), KnownSeries::default());
    }
    let mut results = Vec::new();
    for (target, seen) in known
        .iter()
        .filter(|(target, _)| could_be(&own_target, target))
    {
        let mut result = TargetReport::unmeasured(target, died.reason.because(&died.detail));
        // A death that may have been another job's must not keep a retired series from expiring.
        if !seen.has_samples {
            result.feed_terms = Some(died.terms);
        }
        results.push(result);
    }
    results
}

/// The result of a series whose runs ended, with a value or with wrong data.
fn result(series: &Imported, target: &Target) -> Result<TargetReport, String> {
    let mut result = match series.reading {
        None => TargetReport::unmeasured(target, series.reason.because(&series.detail)),
        Some((measure, value)) if value.is_normal() && value > 0.0 => {
            let sample = Sample {
                sibling_class: series.sibling_class.clone(),
                ..Sample::new(measure, value, Setup::new(series.size_bytes as usize, []))
            };
            TargetReport::measured(target, vec![sample], Conditions::default())
        }
        Some((measure, value)) => {
            return Err(format!("the {measure} of {target} cannot be {value}"));
        }
    };
    result.feed_terms = Some(series.terms);
    Ok(result)
}

impl Imported {
    /// Whether it counts for the series `target`.
    pub(crate) fn is_of(&self, target: &Target) -> bool {
        let own = Target::Named(self.name.clone());
        own == *target || (self.has_died() && could_be(&own, target))
    }
}

/// Whether a run that died could have been of `series`. Such a run shows less of its name than
/// one that ended: no size, no data type, perhaps not its test.
fn could_be(died: &Target, series: &Target) -> bool {
    let (Target::Named(shown), Target::Named(whole)) = (died, series) else {
        return false;
    };
    if shown.first() != whole.first() {
        return false;
    }
    // Each part that it shows must be in the whole name, in the same order.
    let mut rest = whole.iter();
    shown
        .iter()
        .filter(|part| *part != UNNAMED)
        .all(|part| rest.any(|other| other == part))
}
