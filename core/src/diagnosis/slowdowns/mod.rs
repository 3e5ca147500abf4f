//! The cause of each confirmed slowdown: first what was seen to be wrong, then what has changed,
//! then by elimination. [`Measurement::explain_low_sample`] has the order.

mod changes;
mod host;
mod isolation;
mod path;
mod review;
#[cfg(test)]
mod tests;

pub(super) use self::review::review;
use super::{Diagnosis, Evidence, Suspect};
use crate::baseline::{RecordedSample, Track};
use crate::model::{Blame, Cause, Device, Level, Probe, Target};
use crate::probes::spec::{DataPath, Scope};
use crate::state::TargetRecord;

/// One measure of one target, with its last sample.
struct Measurement<'a> {
    evidence: &'a Evidence<'a>,
    probe: Probe,
    target: &'a Target,
    record: &'a TargetRecord,
    track: &'a Track,
    last: &'a RecordedSample,
    /// The GPUs and adapters that the transfer went through.
    devices: Vec<Device<'a>>,
}

struct Explanation {
    blame: Blame,
    /// What shows it, beside the low reading itself; may be empty.
    shown_by: String,
}

impl Explanation {
    fn new(cause: Cause, suspect: Suspect, shown_by: impl ToString) -> Self {
        Self {
            blame: Blame { cause, suspect },
            shown_by: shown_by.to_string(),
        }
    }

    fn by(seen: &Diagnosis) -> Self {
        Self::new(seen.cause, seen.suspect.clone(), &seen.evidence)
    }
}

/// `observed` is what is known to be wrong without any slow reading.
pub(super) fn diagnose(evidence: &Evidence, observed: &[Diagnosis]) -> Vec<Diagnosis> {
    let all = measurements(evidence);
    all.iter()
        .flat_map(|measurement| measurement.diagnose(observed))
        .collect()
}

fn measurements<'a>(evidence: &'a Evidence) -> Vec<Measurement<'a>> {
    let mut measurements = Vec::new();
    for &probe in Probe::ALL {
        for (target, record) in evidence.state.targets(probe) {
            for track in record.current_tracks(probe) {
                let Some(last) = &track.last else { continue };
                // The target `all` does not say which GPUs took part.
                let devices = if probe.spec().path.is_among_gpus() {
                    last.setup.gpus().map(Device::Gpu).collect()
                } else {
                    target.devices()
                };
                measurements.push(Measurement {
                    evidence,
                    probe,
                    target,
                    record,
                    track,
                    last,
                    devices,
                });
            }
        }
    }
    measurements
}

impl Measurement<'_> {
    fn diagnose(&self, observed: &[Diagnosis]) -> Vec<Diagnosis> {
        let Some(since) = self.track.slow_since() else {
            return Vec::new();
        };
        let (level, explanations) = if self.track.is_degraded() {
            // Whatever explains a degraded reading is a fault.
            (Level::Fault, self.explain_fault(observed))
        } else if self.is_slowed_by_host() {
            (Level::Warning, vec![self.explain_warning()])
        } else {
            return Vec::new();
        };
        let mut diagnoses = Vec::new();
        for Explanation { blame, shown_by } in explanations {
            let mut text = self.describe();
            if !shown_by.is_empty() {
                text = format!("{shown_by}; {text}");
            }
            let diagnosis = Diagnosis::new(blame.cause, blame.suspect, self.probe, since, text);
            diagnoses.push(diagnosis.with_level(level).limited_by(self.record));
        }
        diagnoses
    }

    fn explain_warning(&self) -> Explanation {
        match self.track.review.blames.first() {
            Some(blame) if !self.looks_low() => Explanation::new(
                blame.cause,
                blame.suspect.clone(),
                "the last sample was normal",
            ),
            _ => self.host_explanation(),
        }
    }

    /// At least one explanation. There are several only where several things are seen to be wrong.
    fn explain_fault(&self, observed: &[Diagnosis]) -> Vec<Explanation> {
        let predates_repair = self.predates_repair(observed);
        let is_wrong_now = !self.wrong_on_the_way(observed).is_empty();
        if is_wrong_now || (self.looks_low() && !predates_repair) {
            return self.explain_low_sample(observed);
        }
        let mut explanations = Vec::new();
        for Blame { cause, suspect } in self.track.review.blames.iter().cloned() {
            // A fault that comes and goes keeps its cause, or each sample would make a new finding.
            explanations.push(if predates_repair && self.evidence.topology().is_none() {
                // Nothing has looked at the node since the state was read, so no repair has been seen.
                Explanation::new(cause, suspect, "")
            } else if predates_repair {
                Explanation::new(
                    Cause::Recovering,
                    suspect,
                    format_args!("it was {cause}, and has not been measured since that ended"),
                )
            } else if self.track.series.degraded.comes_and_goes() {
                Explanation::new(cause, suspect, "it comes and goes")
            } else {
                Explanation::new(Cause::Recovering, suspect, format_args!("it was {cause}"))
            });
        }
        if explanations.is_empty() {
            explanations.push(self.of_target(Cause::Recovering));
        }
        explanations
    }

    /// Whether what explained its last sample has gone since. That sample then shows no other fault.
    fn predates_repair(&self, observed: &[Diagnosis]) -> bool {
        self.track.review.explained_sample_at == Some(self.last.at)
            && self.wrong_on_the_way(observed).is_empty()
    }

    fn explain_low_sample(&self, observed: &[Diagnosis]) -> Vec<Explanation> {
        if self.probe.spec().scope != Scope::Node {
            return vec![self.of_target(Cause::ImportedSlowdown)];
        }
        let on_the_way = self.wrong_on_the_way(observed);
        if !on_the_way.is_empty() {
            return on_the_way;
        }
        let explanation = self
            .throttled_gpu()
            .or_else(|| self.change_since_healthy())
            .or_else(|| self.misconfigured_path())
            .or_else(|| self.errors_on_the_way(observed))
            .or_else(|| self.isolated_part());
        match explanation {
            Some(explanation) => vec![explanation],
            None if self.is_below_hardware() => vec![self.of_target(Cause::BelowHardware)],
            None => vec![self.of_target(Cause::UnexplainedSlowdown)],
        }
    }

    fn wrong_on_the_way(&self, observed: &[Diagnosis]) -> Vec<Explanation> {
        if self.probe.spec().scope != Scope::Node {
            return Vec::new();
        }
        let on_the_way = observed.iter().filter(|seen| self.is_slowed_by(seen));
        on_the_way.map(Explanation::by).collect()
    }

    /// Among several GPUs, elimination is the better guide: healthy links have a few errors too.
    fn errors_on_the_way(&self, observed: &[Diagnosis]) -> Option<Explanation> {
        if !self.path().depends_on_host() {
            return None;
        }
        observed
            .iter()
            .find(|seen| self.has_errors_in(seen))
            .map(Explanation::by)
    }

    fn looks_low(&self) -> bool {
        self.track
            .looks_low(&self.record.rules(self.evidence.rules))
    }

    /// An explanation that names no part, and has nothing to add to the reading.
    fn of_target(&self, cause: Cause) -> Explanation {
        Explanation::new(cause, Suspect::Target(self.target.clone()), "")
    }

    /// The reading, and what it is too low for.
    fn describe(&self) -> String {
        let Self {
            probe,
            target,
            track,
            last,
            ..
        } = self;
        let show = |value| track.measure.unit().format(value);
        let against = if let Some(baseline) = track.baseline()
            && self.has_fallen()
        {
            format!("a baseline of {}", show(baseline.value))
        } else if let Some(siblings) = last.floors.siblings
            && !self.is_below_hardware()
        {
            format!("{} for its siblings", show(siblings))
        } else if let Some(rate) = last.floors.link_rate {
            format!("a link rate of {}", show(rate))
        } else {
            "a floor that no longer applies".to_owned()
        };
        format!(
            "{probe} {} on {target} is {} against {against}",
            track.measure,
            show(last.value)
        )
    }

    fn path(&self) -> DataPath {
        self.probe.spec().path
    }

    /// Whether it is below its own baseline. Otherwise it is below a floor, and may always have been.
    fn has_fallen(&self) -> bool {
        if self.track.is_degraded() {
            return self.track.series.degraded.is_set();
        }
        self.track.baseline().is_some()
    }

    fn is_below_hardware(&self) -> bool {
        self.last.floors.is_below_hardware(self.last.value)
    }
}
