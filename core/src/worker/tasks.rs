//! The tasks that a worker is started for, as its parent sees them.
//!
//! Each starts a worker, checks its answers and ends it. A worker that cannot be ended is reported
//! in place of any other error.

use super::protocol::{Message, Work, unexpected_answer};
use super::stuck::Activity;
use super::supervisor::Worker;
use super::{Interrupt, Workers};
use crate::model::settings::Settings;
use crate::model::{
    Cabling, Depth, Outcome, Probe, ProbeError, ProbeReport, Survey, Target, TargetReport,
    Telemetry,
};
use crate::store::Lease;

/// Each message has the whole timeout, so a worker must not be able to send them without end.
const MAX_TELEMETRY_MESSAGES: usize = 2;

impl Workers {
    /// Asks the driver what the node has, and who is using it.
    pub(crate) fn survey(
        &self,
        settings: &Settings,
        lease: Option<Lease>,
        interrupt: &Interrupt,
    ) -> Result<Survey, ProbeError> {
        let mut worker = Worker::start(&self.program, Activity::Survey, lease, interrupt)?;
        let survey = ask_for_survey(&mut worker, settings);
        if let Ok(survey) = &survey {
            self.kill_grace.note_survey(survey);
        }
        worker.kill_grace = self.kill_grace.duration();
        worker.end()?;
        survey
    }

    /// Runs a passive probe. The telemetry that it sent before a hang or crash is kept.
    pub(crate) fn observe(
        &self,
        settings: &Settings,
        probe: Probe,
        depth: Depth,
        cabling: Cabling,
        lease: Option<Lease>,
        interrupt: &Interrupt,
    ) -> ProbeReport {
        let mut telemetry = None;
        let started = Worker::start(&self.program, Activity::Passive(probe), lease, interrupt);
        let observed = started.and_then(|mut worker| {
            let work = Work::Observe {
                probe,
                depth,
                cabling,
            };
            let report = ask_to_observe(&mut worker, settings, probe, work, &mut telemetry);
            if let Some(Telemetry::Inventory(inventory)) = &telemetry {
                self.kill_grace.note_topology(&inventory.topology);
            }
            worker.kill_grace = self.kill_grace.duration();
            worker.end()?;
            report
        });
        let target = observed.unwrap_or_else(|error| TargetReport::unmeasured(&Target::All, error));
        ProbeReport {
            telemetry,
            ..ProbeReport::new(probe, vec![target])
        }
    }
}

fn ask_for_survey(worker: &mut Worker, settings: &Settings) -> Result<Survey, ProbeError> {
    let timeout = settings.guard.timeout;
    worker.assign(settings, Work::Survey, timeout)?;
    match worker.next(timeout)? {
        Message::Surveyed(survey) => Ok(survey),
        _ => Err(unexpected_answer()),
    }
}

/// Leaves the latest telemetry in `telemetry`, whether or not a report follows.
fn ask_to_observe(
    worker: &mut Worker,
    settings: &Settings,
    probe: Probe,
    work: Work,
    telemetry: &mut Option<Telemetry>,
) -> Result<TargetReport, ProbeError> {
    let timeout = settings.timing(probe).timeout;
    worker.assign(settings, work, timeout)?;
    for _ in 0..=MAX_TELEMETRY_MESSAGES {
        match worker.next(timeout)? {
            Message::Telemetry(latest) => *telemetry = Some(latest),
            Message::Measured(report) if is_valid(&report, probe, &Target::All) => {
                return Ok(report);
            }
            _ => break,
        }
    }
    Err(unexpected_answer())
}

/// A worker shares its memory with vendor code, so what it says is checked.
pub(super) fn is_valid(report: &TargetReport, probe: Probe, target: &Target) -> bool {
    report.typed_target == *target
        && report.target == target.to_string()
        && report.feed_terms.is_none()
        && (report.reason.outcome() == Outcome::Ok || report.samples.is_empty())
        && report.samples.iter().all(|sample| {
            probe.measures().contains(&sample.measure)
                && sample.value.is_normal()
                && sample.value > 0.0
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Hardware, PlannedTarget};
    use crate::properties::damaged;

    fn answer() -> String {
        serde_json::to_string(&Message::Measured(TargetReport::example(
            Probe::Pcie,
            "t",
            5.5e10,
        )))
        .unwrap()
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::seeded() })]

        #[test]
        fn a_damaged_answer_is_refused_or_can_be_judged(text in damaged(&answer())) {
            let planned = PlannedTarget::new(Target::parse("t"), Hardware::Gpus(Vec::new()));
            if let Ok(Message::Measured(report)) = serde_json::from_str(&text)
                && is_valid(&report, Probe::Pcie, &planned.target)
            {
                let mut state = crate::state::NodeState::default();
                let mut settings = Settings::default();
                settings.baseline.samples = 1;
                let report = ProbeReport::new(Probe::Pcie, vec![report]);
                state.record(&report, crate::Timestamp(0.0), &settings);
                let stored = serde_json::to_value(&state).unwrap();
                prop_assert_eq!(serde_json::from_value(stored).ok(), Some(state));
            }
        }
    }
}
