//! Judges imported results against their history, for `import` and `bench --record`.

use linkpulse_core::import::{Beside, Imported, Imports, LowResult};
use linkpulse_core::{BaselineEntry, Control, Measure, Outcome, Probe, Reason, Selection, Verdict};

use crate::config::Config;
use crate::render::{self, or_dash, percent};

/// A series, as this import leaves it.
#[derive(serde::Serialize)]
pub struct Series {
    target: String,
    outcome: Outcome,
    reason: Reason,
    detail: String,
    measure: Option<Measure>,
    value: Option<f64>,
    baseline: Option<f64>,
    margin: Option<f64>,
    /// `None` for a failed run, which has no reading.
    verdict: Option<Verdict>,
    /// On how many hosts, or sets of hosts, its runs were.
    origins: usize,
    low: Vec<LowResult>,
    /// Whether these very runs had been imported before, and so were not counted again.
    is_repeated: bool,
}

/// Adds the results to their history, and judges them.
pub fn record(config: &Config, imports: &Imports) -> anyhow::Result<Vec<Series>> {
    if imports.series().is_empty() {
        return compare(config, imports);
    }
    let control = Control::new(config.core.clone())?;
    // If the state cannot be read, the import says so.
    let repeated = control.repeated_imports(imports).unwrap_or_default();
    let baselines = control.import(imports)?;
    let mut all = with_baselines(imports, &baselines);
    for series in &mut all {
        series.is_repeated = repeated.contains(&series.target);
    }
    Ok(all)
}

/// Sets the results beside their history, and records nothing.
pub fn compare(config: &Config, imports: &Imports) -> anyhow::Result<Vec<Series>> {
    let mut all_imported = Selection::default();
    all_imported.probe = Some(Probe::Import);
    let baselines = Control::new(config.core.clone())?.baselines(&all_imported)?;
    Ok(with_baselines(imports, &baselines))
}

fn with_baselines(imports: &Imports, baselines: &[BaselineEntry]) -> Vec<Series> {
    imports
        .series()
        .into_iter()
        .map(|imported| Series::new(imported, baselines))
        .collect()
}

pub fn table(series: &[Series]) -> String {
    let header = [
        "SERIES", "MEASURE", "MEASURED", "BASELINE", "RATIO", "VERDICT",
    ];
    let rows = series.iter().map(Series::row);
    render::sanitize(&render::table_with_numbers(header, 2..5, rows))
}

/// What the table's medians do not show. Empty if there is nothing.
pub fn remarks(all: &[Series]) -> String {
    let mut lines = Vec::new();
    for series in all {
        let mut remarks = Vec::new();
        if series.origins > 1 {
            remarks.push(format!(
                "  This is the median of {} hosts or files.",
                series.origins
            ));
        }
        for low in &series.low {
            remarks.push(format!("  {} is slow: {}.", low.origin, low.evidence));
        }
        if series.is_repeated {
            remarks
                .push("  These runs were imported before, and are not counted again.".to_owned());
        }
        if !remarks.is_empty() {
            lines.push(series.target.clone());
            lines.extend(remarks);
        }
    }
    render::wrap(&render::sanitize(&lines.join("\n")))
}

impl Series {
    fn new(imported: Imported, baselines: &[BaselineEntry]) -> Self {
        let (measure, value) = imported.reading.unzip();
        let entry = baselines
            .iter()
            .find(|entry| entry.target == imported.target && Some(entry.measure) == measure);
        let verdict = match entry {
            Some(entry) => Some(entry.verdict),
            None if measure.is_some() => Some(Verdict::Learning),
            None => None,
        };
        Self {
            target: imported.target,
            outcome: imported.reason.outcome(),
            reason: imported.reason,
            detail: imported.detail,
            measure,
            value,
            baseline: entry.and_then(|entry| entry.baseline),
            margin: entry.and_then(|entry| entry.margin),
            verdict,
            origins: imported.origins,
            low: imported.low,
            is_repeated: false,
        }
    }

    pub fn is_problem(&self) -> bool {
        self.outcome == Outcome::Failed
            || self.verdict == Some(Verdict::Degraded)
            || self.has_slow_host()
    }

    fn has_slow_host(&self) -> bool {
        self.low
            .iter()
            .any(|low| low.beside != Beside::UsualNetworks)
    }

    /// Whether it has a baseline, and this result is within the margin of that.
    pub fn meets_baseline(&self) -> bool {
        self.verdict == Some(Verdict::Healthy) && self.shortfall() <= self.margin
    }

    fn row(&self) -> [String; 6] {
        [
            self.target.clone(),
            or_dash(self.measure, |measure| measure.to_string()),
            self.with_unit(self.value),
            self.with_unit(self.baseline),
            or_dash(self.ratio(), percent),
            self.verdict_text(),
        ]
    }

    fn with_unit(&self, value: Option<f64>) -> String {
        or_dash(self.measure.zip(value), |(measure, value)| {
            measure.unit().format(value)
        })
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.measure?.unit().ratio(self.value?, self.baseline?))
    }

    fn shortfall(&self) -> Option<f64> {
        Some(self.measure?.unit().shortfall(self.value?, self.baseline?))
    }

    fn verdict_text(&self) -> String {
        match self.verdict {
            None => format!("FAILED, {}: {}", self.reason, self.detail),
            Some(Verdict::Degraded) => "DEGRADED".to_owned(),
            Some(_) if self.has_slow_host() => "SLOW HOST".to_owned(),
            Some(Verdict::Healthy) if self.shortfall() > self.margin => {
                "low, not confirmed".to_owned()
            }
            Some(verdict) => verdict.to_string(),
        }
    }
}
