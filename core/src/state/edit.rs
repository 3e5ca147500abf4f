//! What an operator can see of the baselines, and do to them.

use serde::{Deserialize, Serialize};

use super::NodeState;
use super::record::TargetRecord;
use crate::baseline::Track;
use crate::model::settings::{Baseline as BaselineSettings, Settings};
use crate::model::{Measure, Probe, Reason, Target, Timestamp, Verdict};
use crate::probes::import::Imported;

/// The failures that say only that something is gone, which an operator can accept.
const ABSENCES: [Reason; 4] = [
    Reason::GpuLost,
    Reason::PortDown,
    Reason::AdapterMissing,
    Reason::GpudirectLost,
];

/// Picks series by probe, target and measure. What is not given matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// Only this probe.
    pub probe: Option<Probe>,
    /// Only this target.
    pub target: Option<String>,
    /// Only this measure.
    pub measure: Option<Measure>,
}

impl Selection {
    pub(super) fn has(&self, probe: Probe, target: &impl ToString, measure: Measure) -> bool {
        self.probe.is_none_or(|wanted| wanted == probe)
            && self
                .target
                .as_ref()
                .is_none_or(|wanted| *wanted == target.to_string())
            && self.measure.is_none_or(|wanted| wanted == measure)
    }
}

/// One series and its baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BaselineEntry {
    /// The probe that feeds it.
    pub probe: Probe,
    /// Where it is measured.
    pub target: String,
    /// What is measured.
    pub measure: Measure,
    /// The message size; `None` before the first sample.
    pub size_bytes: Option<u64>,
    /// The baseline, in the measure's base unit; `None` while learning.
    pub baseline: Option<f64>,
    /// The share by which a reading may be worse.
    pub margin: Option<f64>,
    /// When the baseline was learned or set.
    pub since: Option<Timestamp>,
    /// Whether an operator set it.
    pub pinned: bool,
    /// The confirmed verdict.
    pub verdict: Verdict,
}

/// A change of the state that a command asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Edit {
    /// `baseline set`, on one target as the operator spelt it, or on all that the probe has.
    Set {
        probe: Probe,
        measure: Measure,
        target: Option<String>,
        value: f64,
    },
    /// `baseline reset`.
    Reset(Selection),
    /// `topo accept`.
    Accept,
    Import(Vec<Imported>),
}

impl NodeState {
    pub fn entries(&self, selection: &Selection, rules: &BaselineSettings) -> Vec<BaselineEntry> {
        let mut entries = Vec::new();
        for &probe in Probe::ALL {
            for (target, record) in self.targets_as_listed(probe) {
                for track in record.current_tracks(probe) {
                    if selection.has(probe, target, track.measure) {
                        entries.push(entry(probe, target, track, &record.rules(rules)));
                    }
                }
            }
        }
        entries.extend(self.fabric.entries(selection, rules));
        // Tenants come and go, so their baselines are listed only when they are asked for.
        if selection.probe == Some(Probe::Jobs) {
            entries.extend(self.job_baselines.entries(selection));
        }
        entries
    }

    /// Returns the series that were set, fed or forgotten. An error changes nothing.
    pub fn edit(
        &mut self,
        edit: Edit,
        at: Timestamp,
        settings: &Settings,
    ) -> Result<Vec<BaselineEntry>, String> {
        let rules = &settings.baseline;
        match edit {
            Edit::Set {
                probe,
                measure,
                target,
                value,
            } => {
                check_baseline(probe, measure, value)?;
                for target in self.targets_to_set(probe, target.as_deref())? {
                    let record = self.records.of_mut(probe).entry(target).or_default();
                    pin(record, measure, value, at, rules);
                }
                let selection = Selection {
                    probe: Some(probe),
                    target,
                    measure: Some(measure),
                };
                Ok(self.entries(&selection, rules))
            }
            Edit::Import(imported) => {
                self.import(&imported, at, settings)?;
                let selection = Selection {
                    probe: Some(Probe::Import),
                    ..Selection::default()
                };
                let mut entries = self.entries(&selection, rules);
                entries.retain(|entry| imported.iter().any(|series| series.target == entry.target));
                Ok(entries)
            }
            Edit::Accept => {
                self.accept_node();
                Ok(Vec::new())
            }
            Edit::Reset(selection) => {
                let forgotten = self.entries(&selection, rules);
                let has_matched = self.forget(&selection)
                    | self.job_baselines.forget(&selection)
                    | self.fabric.forget(&selection);
                if !has_matched && selection != Selection::default() {
                    return Err(
                        "no baseline matches; `linkpulse baseline show` lists them".to_owned()
                    );
                }
                Ok(forgotten)
            }
        }
    }

    /// For `topo accept`: all drift is meant, and so is whatever is absent.
    fn accept_node(&mut self) {
        self.known_parts.accept_absences();
        self.accepted.accept_all();
        for (_, records) in self.records.by_probe_mut() {
            records.retain(|_, record| record.present && !record.has_failure_of(&ABSENCES));
        }
    }

    /// Only targets that are known, so that a misspelt one is not taken for a new device.
    fn targets_to_set(&self, probe: Probe, named: Option<&str>) -> Result<Vec<Target>, String> {
        let mut known = self.settable_targets(probe);
        let Some(named) = named else {
            return self.default_targets(probe, known);
        };
        if probe.spec().path.is_among_gpus() {
            known.insert(0, Target::All);
        }
        if known.is_empty() {
            return Err(no_target_yet(probe));
        }
        let target = Target::parse(named);
        if !known.contains(&target) {
            let names: Vec<_> = known.iter().map(Target::to_string).collect();
            return Err(format!(
                "{probe} has no target {named:?}; it has {}",
                names.join(", ")
            ));
        }
        Ok(vec![target])
    }

    /// The targets that are planned or have a baseline, without `all`. To a probe of single devices,
    /// that is only where it notes why it could not run.
    fn settable_targets(&self, probe: Probe) -> Vec<Target> {
        let mut targets = Vec::new();
        for (target, record) in self.targets_as_listed(probe) {
            if *target != Target::All && (record.planned || !record.tracks.is_empty()) {
                targets.push(target.clone());
            }
        }
        targets
    }

    /// Which of the `known` targets a baseline is set on if none is named.
    fn default_targets(&self, probe: Probe, mut known: Vec<Target>) -> Result<Vec<Target>, String> {
        if probe.spec().is_fed() {
            return Err("say which imported series, with --target".to_owned());
        }
        if probe.spec().path.is_among_gpus() {
            // Sets of GPUs differ too much for one value, so only the one being measured is meant.
            known.retain(|target| self.planned(probe).any(|(planned, _)| planned == target));
            if known.is_empty() {
                known.push(Target::All);
            }
        }
        if known.is_empty() {
            return Err(no_target_yet(probe));
        }
        Ok(known)
    }

    /// Forgets the selected baselines, and wrong data that the last run did not show again. Returns whether anything matched.
    fn forget(&mut self, selection: &Selection) -> bool {
        let mut has_matched = false;
        for (probe, records) in self.records.by_probe_mut() {
            records.retain(|target, record| {
                let tracks_before = record.tracks.len();
                record
                    .tracks
                    .retain(|track| !selection.has(probe, target, track.measure));
                // What is never measured again can never run clean, so all that is held against it goes.
                let is_never_measured = !record.present || probe.spec().is_fed();
                let is_all_selected = probe
                    .measures()
                    .iter()
                    .all(|measure| selection.has(probe, target, *measure));
                let goes = is_never_measured && is_all_selected;
                if is_all_selected
                    && record.wrong_data.is_some()
                    && record.reason != Reason::WrongData
                {
                    record.clear_wrong_data();
                    has_matched = true;
                }
                has_matched |= goes || record.tracks.len() < tracks_before;
                !goes
            });
        }
        has_matched
    }
}

fn no_target_yet(probe: Probe) -> String {
    format!("{probe} has no target yet; let the exporter run it once")
}

fn check_baseline(probe: Probe, measure: Measure, value: f64) -> Result<(), String> {
    if !probe.measures().contains(&measure) {
        let known: Vec<_> = probe
            .measures()
            .iter()
            .map(|measure| measure.code())
            .collect();
        return Err(format!(
            "{probe} does not measure {measure}; it measures {}",
            known.join(", ")
        ));
    }
    if !value.is_normal() || value < 0.0 {
        return Err(format!("a baseline must be a positive number, not {value}"));
    }
    Ok(())
}

fn pin(
    record: &mut TargetRecord,
    measure: Measure,
    value: f64,
    at: Timestamp,
    rules: &BaselineSettings,
) {
    let rules = record.rules(rules);
    if let Some(current) = record
        .tracks
        .iter_mut()
        .find(|track| track.measure == measure)
    {
        return current.pin(value, at, &rules);
    }
    let mut track = Track::new(measure);
    track.pin(value, at, &rules);
    record.tracks.push(track);
}

fn entry(probe: Probe, target: &Target, track: &Track, rules: &BaselineSettings) -> BaselineEntry {
    BaselineEntry {
        probe,
        target: target.to_string(),
        measure: track.measure,
        size_bytes: track.size_bytes(),
        baseline: track.baseline().map(|baseline| baseline.value),
        margin: track.margin(rules),
        since: track.baseline().map(|baseline| baseline.since),
        pinned: track.is_pinned(),
        verdict: track.verdict(),
    }
}
