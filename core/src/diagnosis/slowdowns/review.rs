//! What the state must know of the diagnosis, to judge and learn from each track's next sample.

use super::{Measurement, diagnose, measurements};
use crate::diagnosis::{Diagnosis, Evidence, Suspect};
use crate::model::{Blame, Cause, Level, Review};
use crate::probes::spec::Scope;
use crate::state::TrackReview;

/// The causes that name no part or change of the node.
const VAGUE_CAUSES: [Cause; 5] = [
    Cause::UnexplainedSlowdown,
    Cause::BelowHardware,
    Cause::ImportedSlowdown,
    Cause::HostBusy,
    Cause::SlowHost,
];

/// The reviews that have changed. `observed` is what is known to be wrong without any slow reading.
pub(in crate::diagnosis) fn review(
    evidence: &Evidence,
    observed: &[Diagnosis],
) -> Vec<TrackReview> {
    let slowdowns = diagnose(evidence, observed);
    let mut reviews = Vec::new();
    for measurement in measurements(evidence) {
        let mut review = Review::default();
        if measurement.probe.spec().scope == Scope::Node {
            review.has_fault_on_path = measurement.has_fault_on_path(observed, &slowdowns);
            review.rules_out_host = measurement.rules_out_host(observed);
        }
        review.blames = measurement.blames(observed, review.rules_out_host);
        if measurement.is_explained_by_sight(observed) {
            review.explained_sample_at = Some(measurement.last.at);
        }
        if review != measurement.track.review {
            reviews.push(TrackReview {
                probe: measurement.probe,
                target: measurement.target.clone(),
                measure: measurement.track.measure,
                review,
            });
        }
    }
    reviews
}

impl Measurement<'_> {
    fn has_fault_on_path(&self, observed: &[Diagnosis], slowdowns: &[Diagnosis]) -> bool {
        let is_fault = |seen: &&Diagnosis| seen.level == Level::Fault;
        let is_on_path = |slowdown: &Diagnosis| match slowdown.suspect {
            Suspect::Node => slowdown.probe == self.probe,
            _ => self.goes_through(&slowdown.suspect),
        };
        observed
            .iter()
            .filter(is_fault)
            .any(|seen| self.is_slowed_by(seen))
            || slowdowns.iter().filter(is_fault).any(is_on_path)
    }

    /// Whether something seen to be wrong explains its last sample, or did until it was repaired.
    fn is_explained_by_sight(&self, observed: &[Diagnosis]) -> bool {
        let is_wrong_now = !self.wrong_on_the_way(observed).is_empty();
        self.track.is_degraded()
            && self.looks_low()
            && (is_wrong_now || self.predates_repair(observed))
    }

    /// What its slowdown is put down to now, or else what it was when that could last be told.
    fn blames(&self, observed: &[Diagnosis], rules_out_host: bool) -> Vec<Blame> {
        if self.track.slow_since().is_none() {
            return Vec::new();
        }
        let earlier = &self.track.review.blames;
        if !self.looks_low() || self.predates_repair(observed) {
            return earlier.clone();
        }
        if !self.track.is_degraded() && !rules_out_host {
            return vec![self.host_explanation().blame];
        }
        let explanations = self.explain_low_sample(observed);
        let latest: Vec<_> = explanations
            .into_iter()
            .map(|explanation| explanation.blame)
            .collect();
        // A repair can show in the inventory before it shows in a sample.
        if is_vague(&latest) && !is_vague(earlier) {
            return earlier.clone();
        }
        latest
    }
}

fn is_vague(blames: &[Blame]) -> bool {
    blames
        .iter()
        .all(|blame| VAGUE_CAUSES.contains(&blame.cause))
}
