//! The threads that probe and watch the node, and send what they find to the event loop.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use crate::model::settings::Settings;
use crate::monitor::inbox::Inbox;
use crate::monitor::log;
use crate::monitor::scheduler::Event;
use crate::runner::{OccupancyTracker, PassiveRunner, RunRequest, Runner};
use crate::topology::ExpectedGpus;
use crate::worker::{Interrupt, Workers};

const GAP_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Asks for one round.
pub(super) struct RoundRequest {
    pub runs: Vec<RunRequest>,
    pub expected_gpus: ExpectedGpus,
}

/// Runs each round that is asked for, until the event loop has gone.
pub(super) fn run_rounds(mut runner: Runner, requests: Receiver<RoundRequest>, inbox: &Inbox) {
    for request in requests {
        let mut round = runner.round(request.expected_gpus);
        round.run(&request.runs, |report| {
            log::run(&report);
            inbox.send(Event::Reported(report));
        });
        inbox.send(Event::RoundEnded(round.end()));
    }
}

/// A passive probe, with all that its thread needs to run it.
pub(super) struct PassiveProbe {
    pub runner: PassiveRunner,
    pub workers: Workers,
    pub settings: Settings,
    pub tracker: OccupancyTracker,
    pub interrupt: Interrupt,
}

impl PassiveProbe {
    /// Runs the probe once for each trigger, until the event loop has gone.
    pub fn run_on(mut self, triggers: Receiver<()>, inbox: &Inbox) {
        for () in triggers {
            let report = self.runner.run(
                &self.workers,
                &self.settings,
                &self.tracker,
                &self.interrupt,
            );
            inbox.send(Event::Reported(report));
        }
    }
}

/// Reports changes to the pauses, and that someone has let go of a GPU, until `stop` is raised.
pub(super) fn watch_for_gaps(tracker: &OccupancyTracker, inbox: &Inbox, stop: &Interrupt) {
    let mut known_pauses = Vec::new();
    let mut known_departures = 0;
    loop {
        tracker.store_held_pauses();
        tracker.refresh_pauses();
        tracker.forget_ended_processes();
        let occupancy = tracker.occupancy();
        // The scheduler is asked only while its answer could free a GPU.
        if !occupancy.allocations.is_empty() || occupancy.scheduler_error.is_some() {
            tracker.refresh_allocations();
        }
        if occupancy.pauses != known_pauses {
            known_pauses = occupancy.pauses;
            inbox.send(Event::PausesChanged(known_pauses.clone()));
        }
        let departures = tracker.departures();
        if departures != known_departures {
            known_departures = departures;
            inbox.send(Event::GpuReleased);
        }
        if stop.sleep(GAP_POLL_INTERVAL).is_err() {
            return;
        }
    }
}
