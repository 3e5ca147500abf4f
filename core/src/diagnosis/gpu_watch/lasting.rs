//! How long each symptom of each GPU has lasted, by the runs of one probe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::symptoms::{AT_ONCE, LONG_WAIT, SHORT_WAIT, Sighting, Symptom};
use crate::model::Timestamp;
use crate::state::open_findings::GpuSymptom;

/// A symptom that flickers fades this many times more slowly than it builds up. So it counts once
/// it is there for over a third of the time.
const SLOWER_TO_FADE: u32 = 2;
/// How much of the past a symptom that flickers can carry, in confirmation intervals.
const MAX_CREDIT: u32 = 2 * SHORT_WAIT;

#[derive(Default)]
pub(super) struct Episodes {
    /// By the GPU's address.
    by_gpu: BTreeMap<String, BTreeMap<Symptom, Episode>>,
    /// The GPUs of the last run that had any.
    answering: BTreeSet<String>,
}

pub(super) struct Episode {
    pub first_seen: Timestamp,
    pub evidence: String,
    /// For how long runs have shown it, less what has faded.
    pub lasted: Duration,
    /// It has lasted its wait, and is a finding until it ends.
    pub is_confirmed: bool,
    /// `None` for a stored one, until a run has looked at its GPU.
    last_run: Option<Timestamp>,
    was_in_last_run: bool,
}

impl Episodes {
    pub fn resuming(stored: &[GpuSymptom]) -> Self {
        let mut episodes = Self::default();
        for old in stored {
            let Some(symptom) = Symptom::from_code(&old.symptom) else {
                continue;
            };
            let episode = Episode {
                first_seen: old.first_seen,
                evidence: old.evidence.clone(),
                lasted: old.lasted,
                is_confirmed: true,
                last_run: None,
                was_in_last_run: true,
            };
            let of_gpu = episodes.by_gpu.entry(old.gpu.clone()).or_default();
            of_gpu.insert(symptom, episode);
        }
        episodes
    }

    pub fn to_store(&self, interval: Duration) -> Vec<GpuSymptom> {
        let confirmed = self.all().filter(|(.., episode)| episode.is_confirmed);
        confirmed
            .map(|(gpu, symptom, episode)| GpuSymptom {
                gpu: gpu.to_owned(),
                symptom: symptom.code(),
                first_seen: episode.first_seen,
                // More decides nothing, and would change the file at every run.
                lasted: episode.lasted.min(interval.saturating_mul(LONG_WAIT)),
                evidence: episode.evidence.clone(),
            })
            .collect()
    }

    /// Takes in which GPUs a run has an answer from.
    pub fn note_answering<'a>(&mut self, gpus: impl Iterator<Item = &'a str>) {
        let gpus: BTreeSet<_> = gpus.map(str::to_owned).collect();
        if !gpus.is_empty() {
            self.answering = gpus;
        }
    }

    /// Takes in one run's view of one GPU. The `hidden` symptoms stay as they were.
    pub fn note(
        &mut self,
        gpu: &str,
        seen: Vec<Sighting>,
        hidden: &[Symptom],
        at: Timestamp,
        interval: Duration,
    ) {
        let episodes = self.by_gpu.entry(gpu.to_owned()).or_default();
        episodes.retain(|symptom, episode| {
            episode.last_run.get_or_insert(at);
            let is_seen = seen.iter().any(|sighting| sighting.symptom == *symptom);
            if is_seen || hidden.contains(symptom) {
                return true;
            }
            if !symptom.flickers() {
                return false;
            }
            let faded = episode.advance(at, interval) / SLOWER_TO_FADE;
            let credit = episode.lasted.min(interval.saturating_mul(MAX_CREDIT));
            episode.lasted = credit.saturating_sub(faded);
            // One that has only just been seen has no credit yet, and is given one more run.
            let was_seen = std::mem::take(&mut episode.was_in_last_run);
            was_seen || !episode.lasted.is_zero()
        });
        for Sighting { symptom, evidence } in seen {
            let episode = episodes.entry(symptom).or_insert(Episode {
                first_seen: at,
                evidence: String::new(),
                lasted: Duration::ZERO,
                is_confirmed: false,
                last_run: Some(at),
                was_in_last_run: true,
            });
            let step = episode.advance(at, interval);
            episode.lasted = episode.lasted.saturating_add(step);
            episode.is_confirmed |= episode.lasted >= interval.saturating_mul(symptom.wait());
            episode.was_in_last_run = true;
            episode.evidence = evidence;
        }
    }

    pub fn end(&mut self, gpu: &str, symptom: Symptom) {
        if let Some(episodes) = self.by_gpu.get_mut(gpu) {
            episodes.remove(&symptom);
        }
    }

    /// A symptom that needs no wait is a finding only while the latest run shows it, so it stays.
    pub fn restart_waits(&mut self, gpu: &str) {
        if let Some(episodes) = self.by_gpu.get_mut(gpu) {
            episodes.retain(|symptom, _| symptom.wait() == AT_ONCE);
        }
    }

    pub fn retain_gpus(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.by_gpu.retain(|gpu, _| is_kept(gpu));
    }

    /// Those that are findings. A stored one may have been mended meanwhile, so it waits for a run.
    pub fn confirmed(&self) -> impl Iterator<Item = (&str, Symptom, &Episode)> {
        self.all()
            .filter(|(.., episode)| episode.is_confirmed && episode.last_run.is_some())
    }

    /// Whether several GPUs answer, and each shows the symptom.
    pub fn is_shared_by_all(&self, symptom: Symptom) -> bool {
        let shows_it = |gpu| {
            self.by_gpu
                .get(gpu)
                .is_some_and(|episodes| episodes.contains_key(&symptom))
        };
        self.answering.len() > 1 && self.answering.iter().all(shows_it)
    }

    fn all(&self) -> impl Iterator<Item = (&str, Symptom, &Episode)> {
        self.by_gpu.iter().flat_map(|(gpu, episodes)| {
            episodes
                .iter()
                .map(|(symptom, episode)| (gpu.as_str(), *symptom, episode))
        })
    }
}

impl Episode {
    /// The time that this run stands for. It is at most one interval, since nothing is known of a longer gap.
    fn advance(&mut self, at: Timestamp, interval: Duration) -> Duration {
        let last_run = self.last_run.replace(at).unwrap_or(at);
        last_run.distance(at).min(interval)
    }
}
