//! What is particular to fed sources: their targets expire, and `import` is told which it has.

use std::time::Duration;

use super::NodeState;
use super::record::TargetRecord;
use crate::model::settings::Settings;
use crate::model::{Probe, Timestamp};
use crate::probes::import::{self, Imported, KnownSeries};

/// How many of its latest logs a series knows again.
const LOGS_KEPT: usize = 100;

impl NodeState {
    /// Forgets the fed targets that have had no report for too long.
    pub fn expire_fed_targets(&mut self, now: Timestamp, settings: &Settings) {
        for (probe, records) in self.records.by_probe_mut() {
            if let Some(fed) = probe.spec().fed() {
                records.retain(|_, record| !has_expired(record, now, (fed.expiry)(settings)));
            }
        }
    }

    /// Whether these very runs have been imported before.
    pub fn has_imported(&self, series: &Imported) -> bool {
        let Some(digest) = series.digest else {
            return false;
        };
        let mut records = self.targets(Probe::Import);
        records.any(|(_, record)| record.imported_logs.contains(&digest))
    }

    fn remember_log(&mut self, series: &Imported) {
        let Some(digest) = series.digest else { return };
        for (target, record) in self.records.of_mut(Probe::Import).iter_mut() {
            if series.is_of(target) {
                record.imported_logs.push(digest);
                let excess = record.imported_logs.len().saturating_sub(LOGS_KEPT);
                record.imported_logs.drain(..excess);
            }
        }
    }

    /// Records one import, without the series that it repeats. If it is refused, no series has changed.
    pub(super) fn import(
        &mut self,
        imported: &[Imported],
        at: Timestamp,
        settings: &Settings,
    ) -> Result<(), String> {
        self.expire_fed_targets(at, settings);
        let mut imported = imported.to_vec();
        imported.retain(|series| !self.has_imported(series));
        if imported.is_empty() {
            return Ok(());
        }
        let known = self.targets(Probe::Import).map(|(target, record)| {
            let series = KnownSeries {
                has_samples: record.has_samples(),
                has_wrong_data: record.wrong_data.is_some(),
            };
            (target.clone(), series)
        });
        let report = import::report(&imported, known.collect(), &settings.baseline)?;
        self.record(&report, at, settings);
        for series in &imported {
            self.remember_log(series);
        }
        Ok(())
    }
}

fn has_expired(record: &TargetRecord, now: Timestamp, expiry: Duration) -> bool {
    record
        .fed
        .is_none_or(|fed| now.unix_seconds() - fed.at.unix_seconds() > expiry.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Verdict::{self, Degraded, Healthy};
    use crate::fixtures::nccl_tests_run as run;
    use crate::import::Imports;
    use crate::model::settings::Baseline as BaselineSettings;
    use crate::model::{Reason, Run};

    fn died() -> Run {
        Run {
            reason: Reason::Crashed,
            test: None,
            rows: Vec::new(),
            ..run(2, 0.0)
        }
    }

    fn import(state: &mut NodeState, runs: &[Run], day: f64) -> Result<(), String> {
        let mut imports = Imports::default();
        for run in runs {
            imports.add(run).unwrap();
        }
        let mut settings = Settings::default();
        settings.baseline.max_imports = 2;
        state.import(&imports.series(), Timestamp(day * 86_400.0), &settings)
    }

    fn targets(state: &NodeState) -> Vec<String> {
        state
            .targets(Probe::Import)
            .map(|(target, _)| target.to_string())
            .collect()
    }

    /// After three imports at 100, those of `later`.
    fn verdict(nodes: u32, later: &[&[f64]]) -> Verdict {
        let mut state = NodeState::default();
        for (second, values) in (0..).zip([&[100.0][..]; 3].iter().chain(later)) {
            let runs: Vec<_> = values.iter().map(|value| run(nodes, *value)).collect();
            import(&mut state, &runs, f64::from(second) / 86_400.0).unwrap();
        }
        state.entries(&Default::default(), &BaselineSettings::default())[0].verdict
    }

    #[test]
    fn the_margin_grows_with_the_node_count() {
        for (nodes, normal, low) in [
            (1, 96.0, 94.0),
            (2, 86.0, 84.0),
            (8, 86.0, 84.0),
            (9, 71.0, 69.0),
        ] {
            assert_eq!(
                [normal, low].map(|value| verdict(nodes, &[&[value][..]; 3])),
                [Healthy, Degraded],
                "{nodes}"
            );
        }
    }

    #[test]
    fn a_verdict_takes_three_imports_however_many_runs_each_has() {
        assert_eq!(verdict(2, &[&[50.0; 5], &[50.0; 5]]), Healthy);
        assert_eq!(
            verdict(2, &[&[50.0], &[50.0], &[50.0, 100.0, 100.0]]),
            Healthy
        );
    }

    #[test]
    fn series_are_bounded_and_expire() {
        let mut state = NodeState::default();
        import(&mut state, &[run(1, 9.0), run(2, 9.0)], 0.0).unwrap();
        let before = state.clone();
        assert!(
            import(&mut state, &[run(1, 9.0), run(3, 9.0)], 1.0)
                .unwrap_err()
                .contains("max_imports")
        );
        assert_eq!(state, before);
        import(&mut state, &[run(2, 9.0)], 20.0).unwrap();
        state.expire_fed_targets(Timestamp(31.0 * 86_400.0), &Settings::default());
        assert_eq!(
            targets(&state),
            ["nccl_tests/all_reduce/2nodes/16ranks/1GiB"]
        );
    }

    #[test]
    fn a_run_that_died_counts_against_its_kind_until_one_works() {
        let mut state = NodeState::default();
        import(&mut state, &[died()], 0.0).unwrap();
        assert_eq!(targets(&state), ["nccl_tests/unnamed/2nodes/16ranks"]);
        import(&mut state, &[run(2, 9.0)], 1.0).unwrap();
        for day in 2..5 {
            import(&mut state, &[died()], day.into()).unwrap();
        }
        let failing = |state: &NodeState| -> Vec<_> {
            state
                .targets(Probe::Import)
                .map(|(_, record)| record.confirmed_failure().is_some())
                .collect()
        };
        assert_eq!(failing(&state), [true]);
        import(&mut state, &[died(), run(2, 9.0)], 5.0).unwrap();
        assert_eq!(failing(&state), [false]);
    }
}
