//! The event loop: steps the scheduler, stores and publishes the result, and carries out actions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::historian::Historian;
use super::published::Published;
use super::storage::StateKeeper;
use super::threads::RoundRequest;
use crate::fabric::view::Briefing;
use crate::history;
use crate::model::{Probe, Timestamp};
use crate::monitor::inbox::{Input, Request, Response};
use crate::monitor::log;
use crate::monitor::scheduler::{Action, Event, Now, ProbeScheduler};
use crate::runner::OccupancyTracker;
use crate::state::Edit;

/// Tells the scheduler the time.
pub(super) struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
        }
    }

    pub fn now(&self) -> Now {
        Now {
            uptime: self.uptime(),
            wall: Timestamp::now(),
        }
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

/// The ways to the threads that run probes. Each thread ends once its sender is dropped.
pub(super) struct ProbeThreads {
    pub rounds: Sender<RoundRequest>,
    pub passive: BTreeMap<Probe, Sender<()>>,
    /// What the threads that have turns with peers go by.
    pub briefing: Arc<ArcSwap<Briefing>>,
}

pub(super) struct EventLoop {
    scheduler: ProbeScheduler,
    /// Like the next, `None` in a monitor that stores nothing.
    keeper: Option<StateKeeper>,
    historian: Option<Historian>,
    clock: Clock,
    probe_threads: ProbeThreads,
    published: Arc<Published>,
    /// By id, where the answer to each open check goes.
    checks: BTreeMap<u64, Sender<Response>>,
    tracker: OccupancyTracker,
}

impl EventLoop {
    pub fn new(
        scheduler: ProbeScheduler,
        keeper: Option<StateKeeper>,
        historian: Option<Historian>,
        clock: Clock,
        probe_threads: ProbeThreads,
        published: Arc<Published>,
        tracker: OccupancyTracker,
    ) -> Self {
        Self {
            scheduler,
            keeper,
            historian,
            clock,
            probe_threads,
            published,
            checks: BTreeMap::new(),
            tracker,
        }
    }

    /// Runs until it is told to stop.
    pub fn run(mut self, inputs: &Receiver<Input>) {
        loop {
            match inputs.recv_timeout(self.time_to_next_tick()) {
                Ok(Input::Event(event)) => self.step(event),
                Ok(Input::Request { id, request, reply }) => self.serve(id, request, reply),
                Err(RecvTimeoutError::Timeout) => self.step(Event::Tick),
                Ok(Input::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
            // A stream of requests must not keep the clock from ticking.
            if self.published.time_to_next_confirmation().is_zero() {
                self.step(Event::Tick);
            }
        }
        if let Some(keeper) = &mut self.keeper {
            keeper.sync_with_copy(&mut self.scheduler);
        }
        if let Some(historian) = self.historian.take() {
            historian.stop();
        }
    }

    /// Results grow stale without any event, so the snapshot is looked at even when nothing is due.
    fn time_to_next_tick(&self) -> Duration {
        let wake_at = self.scheduler.next_wake().unwrap_or(Duration::MAX);
        let time_to_wake = wake_at.saturating_sub(self.clock.uptime());
        time_to_wake.min(self.published.time_to_next_confirmation())
    }

    fn step(&mut self, event: Event) {
        if let Event::CheckAbandoned { id } = &event {
            self.checks.remove(id);
        }
        let actions = self.scheduler.step(event, self.clock.now());
        // A check's owner must have its GPUs back before it gets its answer: its job starts next.
        self.tracker.set_owners(self.scheduler.owners());
        if let Some(briefing) = self.scheduler.fabric_briefing(self.clock.now()) {
            self.probe_threads.briefing.store(Arc::new(briefing));
        }
        for acceptance in self.scheduler.acceptances.drain(..) {
            log::acceptance(&acceptance);
        }
        self.commit();
        for action in actions {
            self.carry_out(action);
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::StartRound(runs) => {
                let _ = self.probe_threads.rounds.send(RoundRequest {
                    runs,
                    expected_gpus: self.scheduler.state.known_parts.expected_gpus(),
                });
            }
            Action::Observe(probe) => {
                if let Some(trigger) = self.probe_threads.passive.get(&probe) {
                    let _ = trigger.send(());
                }
            }
            Action::AnswerCheck { id, snapshot } => {
                if let Some(reply) = self.checks.remove(&id) {
                    let _ = reply.send(Response::Snapshot(snapshot));
                }
            }
        }
    }

    fn serve(&mut self, id: u64, request: Request, reply: Sender<Response>) {
        let response = match request {
            Request::Status => {
                Response::Snapshot(Box::new(self.scheduler.snapshot(self.clock.now())))
            }
            Request::Baselines(selection) => {
                let rules = &self.scheduler.settings().baseline;
                Response::Baselines(self.scheduler.state.entries(&selection, rules))
            }
            Request::Edit(edit) => self.edit(edit),
            Request::Pause { pause, lasting } => match self.tracker.hold_pause(pause, lasting) {
                Ok(()) => Response::Paused,
                Err(refusal) => Response::Refused(refusal),
            },
            Request::Resume { name } => {
                Response::Resumed(self.tracker.end_held_pauses(name.as_deref()))
            }
            Request::Workers => Response::Workers(self.tracker.workers()),
            Request::Check(request) => {
                // An `Action::AnswerCheck` replies, once the probes have run.
                self.checks.insert(id, reply);
                self.step(Event::CheckAsked { id, request });
                return;
            }
        };
        let _ = reply.send(response);
    }

    fn edit(&mut self, edit: Edit) -> Response {
        let now = self.clock.now();
        let event = history::of_edit(&edit, now.wall);
        let edited = self.scheduler.edit(edit, now);
        if let Ok(entries) = &edited {
            log::edit(entries);
            if let (Some(historian), Some(event)) = (&self.historian, event) {
                historian.note_event(event);
            }
        }
        if let Some(keeper) = &mut self.keeper {
            keeper.sync_with_copy(&mut self.scheduler);
        }
        self.publish_if_changed();
        let entries = match edited {
            Ok(entries) => entries,
            Err(refusal) => return Response::Refused(refusal),
        };
        match &self.scheduler.storage.error {
            Some(error) => Response::NotStored(format!("changed in memory only: {error}")),
            None => Response::Baselines(entries),
        }
    }

    /// Stores before it publishes, so that nothing a scrape has seen is lost in a crash. The
    /// store does not wait for a disk that has stopped answering.
    fn commit(&mut self) {
        if let Some(keeper) = &mut self.keeper {
            keeper.sync_if_due(&mut self.scheduler);
        }
        self.publish_if_changed();
    }

    fn publish_if_changed(&self) {
        let before = self.published.latest();
        let mut after = self.scheduler.snapshot(self.clock.now());
        // A snapshot that differs only in its time is no news, so it is compared with the old time.
        let generated_at = after.generated_at;
        after.generated_at = before.generated_at;
        if after == *before {
            self.published.confirm();
            return;
        }
        after.generated_at = generated_at;
        let after = Arc::new(after);
        self.published.replace(Arc::clone(&after));
        log::changes(&before, &after);
        if let Some(historian) = &self.historian {
            historian.note_snapshot(after);
        }
    }
}
