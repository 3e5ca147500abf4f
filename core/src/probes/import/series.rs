//! Sorts the runs of a benchmark's log into series, with one value each.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::figure::{Figure, figures};
use super::origins::{LowResult, Origins};
use crate::model::settings::spell_size;
use crate::model::units::median;
use crate::model::{
    Digest, FeedTerms, InvalidInput, Measure, Outcome, Reason, Run, SiblingClass, Target, text,
};

const MAX_SERIES: usize = 1000;
const MAX_REPEATS: usize = 1000;
const MAX_ORIGINS: usize = 100_000;
/// Copies of later runs than these are not noticed, which keeps the memory bounded.
const MAX_DIGESTS: usize = 100_000;
const MAX_VARIANTS: usize = 6;
/// Imports come nightly, so a dozen for a baseline would take too long.
const IMPORTS_FOR_A_VERDICT: u32 = 3;
const SMALL_CLUSTER_NODES: u32 = 8;
/// Takes the place of the test's name where a log does not show it.
pub(super) const UNNAMED: &str = "unnamed";

/// What one import has to say about one series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Imported {
    /// The series, as a target of the probe `import`.
    pub target: String,
    /// `measured`, or why there is no value.
    pub reason: Reason,
    /// The same for people; may be empty.
    pub detail: String,
    /// What is judged, and the median of the runs in its base unit.
    pub reading: Option<(Measure, f64)>,
    /// On how many hosts, or sets of hosts, those runs were. A file stands for hosts that it does not name.
    #[serde(skip)]
    pub origins: usize,
    /// Those of them that are far below the others, or below what their GPUs should give.
    #[serde(skip)]
    pub low: Vec<LowResult>,
    /// Equal for two imports of the same runs. `None` if they are not from a log.
    #[serde(default)]
    pub(crate) digest: Option<u64>,
    /// The parts of the name that `target` spells.
    pub(super) name: Vec<String>,
    pub(super) size_bytes: u64,
    pub(super) sibling_class: Option<SiblingClass>,
    pub(super) terms: FeedTerms,
}

/// The runs of one import, sorted into series. Repeats of a run count as one sample.
#[derive(Clone, Debug, Default)]
pub struct Imports {
    name: Option<String>,
    /// By target.
    series: BTreeMap<String, Repeats>,
    file: String,
    origin_count: usize,
    digests: HashSet<u64>,
    copies: usize,
}

#[derive(Clone, Debug)]
struct Repeats {
    /// The first run, unless a later one had wrong data.
    deciding: Imported,
    values: Vec<f64>,
    origins: Origins,
    digest: Option<u64>,
}

impl Imports {
    /// A `name` keeps these series apart from others of the same test.
    pub fn new(name: Option<&str>) -> Self {
        Self {
            name: name.map(str::to_owned),
            ..Self::default()
        }
    }

    /// Names the file that the next runs are from. It stands for the host of a run that names none.
    pub fn begin_file(&mut self, name: &str) {
        self.file = text::one_line(name);
    }

    /// A run that could not be read, or was skipped, is left out. So is a copy of an earlier one.
    ///
    /// # Errors
    /// If that makes more than 1,000 series, or 100,000 hosts over all series.
    pub fn add(&mut self, run: &Run) -> Result<(), InvalidInput> {
        if !matches!(run.reason.outcome(), Outcome::Ok | Outcome::Failed) {
            return Ok(());
        }
        let has_ended = matches!(run.reason, Reason::Measured | Reason::WrongData);
        let figures = if has_ended { figures(run) } else { Vec::new() };
        // Our own benchmark's run has no line: it has just been made, whatever it looks like.
        let digest = run.line.map(|_| run.digest());
        if figures.is_empty() {
            return self.add_figure(run, None, digest);
        }
        for figure in figures {
            self.add_figure(run, Some(figure), digest)?;
        }
        Ok(())
    }

    fn add_figure(
        &mut self,
        run: &Run,
        figure: Option<Figure>,
        digest: Option<u64>,
    ) -> Result<(), InvalidInput> {
        let mut new = self.imported(run, figure);
        new.digest = digest.map(|digest| digest_within(&new.target, digest));
        if new.digest.is_some_and(|digest| self.is_copy(digest)) {
            return Ok(());
        }
        if self.series.len() >= MAX_SERIES && !self.series.contains_key(&new.target) {
            let limit = format!("one import can have at most {MAX_SERIES} series");
            return Err(InvalidInput(limit));
        }
        let repeats = self
            .series
            .entry(new.target.clone())
            .or_insert_with(|| Repeats {
                deciding: new.clone(),
                values: Vec::new(),
                origins: Origins::default(),
                digest: None,
            });
        if let Some(digest) = new.digest {
            // A sum, so that the order of the files does not count.
            repeats.digest = Some(repeats.digest.unwrap_or(0).wrapping_add(digest));
        }
        if let (Some(figure), Some(_)) = (figure, new.reading) {
            if repeats.values.len() < MAX_REPEATS {
                repeats.values.push(figure.value);
            }
            let origins_before = repeats.origins.count();
            repeats.origins.add(run, &self.file, figure);
            self.origin_count += repeats.origins.count() - origins_before;
        }
        if new.reason == Reason::WrongData && repeats.deciding.reason != Reason::WrongData {
            repeats.deciding = new;
        }
        if self.origin_count > MAX_ORIGINS {
            let limit =
                format!("one import can have at most {MAX_ORIGINS} hosts, over all its series");
            return Err(InvalidInput(limit));
        }
        Ok(())
    }

    /// Whether a run with this digest has been added before.
    fn is_copy(&mut self, digest: u64) -> bool {
        if self.digests.contains(&digest) {
            self.copies += 1;
            return true;
        }
        if self.digests.len() < MAX_DIGESTS {
            self.digests.insert(digest);
        }
        false
    }

    /// How many results were left out as copies of earlier ones.
    pub fn copies(&self) -> usize {
        self.copies
    }

    /// One entry for each series. A run that died comes before those of its kind that did not.
    pub fn series(&self) -> Vec<Imported> {
        let mut all = Vec::new();
        for repeats in self.series.values() {
            let mut series = repeats.deciding.clone();
            series.digest = repeats.digest;
            if let Some((measure, value)) = &mut series.reading {
                *value = median(repeats.values.iter().copied());
                series.origins = repeats.origins.count();
                series.low = repeats
                    .origins
                    .low_results(*measure, series.terms.least_margin);
            }
            all.push(series);
        }
        all.sort_by_key(|series| !series.has_died());
        all
    }

    /// What this one run says of one series.
    fn imported(&self, run: &Run, figure: Option<Figure>) -> Imported {
        let size_bytes = figure.map_or(0, |figure| figure.size_bytes);
        let (why, reading) = match (run.reason, figure) {
            (Reason::Measured, None) => (Reason::Crashed.because("it has no result"), None),
            (Reason::Measured, Some(figure)) => (
                run.reason.because(&run.detail),
                Some((figure.measure, figure.value)),
            ),
            _ => (run.reason.because(&run.detail), None),
        };
        let name = self.series_name(run, size_bytes);
        Imported {
            target: Target::Named(name.clone()).to_string(),
            reason: why.reason,
            detail: why.detail,
            reading,
            origins: 0,
            low: Vec::new(),
            digest: None,
            name,
            size_bytes,
            sibling_class: sibling_class(run),
            terms: terms(run),
        }
    }

    /// Hosts are no part of the name, since a job gets other pods or nodes each night.
    fn series_name(&self, run: &Run, size_bytes: u64) -> Vec<String> {
        let mut parts: Vec<_> = self.name.iter().map(|name| text::slug(name)).collect();
        parts.push(text::slug(&run.tool));
        parts.push(text::slug(run.test.as_deref().unwrap_or(UNNAMED)));
        for variant in run.variant.iter().take(MAX_VARIANTS) {
            parts.push(text::slug(variant));
        }
        if let Some(nodes) = run.nodes {
            parts.push(format!("{nodes}nodes"));
        }
        if let Some(ranks) = run.ranks {
            parts.push(format!("{ranks}ranks"));
        }
        if size_bytes > 0 {
            parts.push(spell_size(size_bytes));
        }
        parts
    }
}

impl Imported {
    pub(super) fn has_died(&self) -> bool {
        !matches!(self.reason, Reason::Measured | Reason::WrongData)
    }
}

fn digest_within(series: &str, of_run: u64) -> u64 {
    let mut digest = Digest::default();
    digest.add_text(series);
    digest.add_number(of_run);
    digest.finish()
}

/// Omniperf measures each GPU of a node with the same test, so those runs should agree.
fn sibling_class(run: &Run) -> Option<SiblingClass> {
    if run.tool != "omniperf" {
        return None;
    }
    Some(SiblingClass::Benchmark {
        test: run.test.clone()?,
    })
}

/// Results are noisier on more nodes. Where the count is not known, there may be one for each rank.
fn terms(run: &Run) -> FeedTerms {
    let least_margin = match run.nodes.or(run.ranks) {
        Some(..=1) => None,
        Some(..=SMALL_CLUSTER_NODES) => Some(0.15),
        _ => Some(0.30),
    };
    FeedTerms {
        samples_for_a_verdict: IMPORTS_FOR_A_VERDICT,
        least_margin,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::nccl_tests_run;

    #[test]
    fn wrong_data_in_one_repeat_fails_the_import() {
        let mut imports = Imports::default();
        for reason in [Reason::Measured, Reason::WrongData, Reason::Measured] {
            imports
                .add(&Run {
                    reason,
                    ..nccl_tests_run(1, 400.0)
                })
                .unwrap();
        }
        let [series] = &imports.series()[..] else {
            panic!("{imports:?}")
        };
        assert_eq!((series.reason, series.reading), (Reason::WrongData, None));
    }
}
