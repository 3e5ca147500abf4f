//! Starts and stops the threads around the scheduler.
//!
//! | thread | job |
//! |---|---|
//! | `linkpulse-main` | the event loop: feeds the scheduler events, and carries out its actions |
//! | `linkpulse-round` | runs rounds of active probes |
//! | `linkpulse-watch` | runs a passive probe; each has its own |
//! | `linkpulse-gaps` | watches for pauses and for gaps between jobs, in a periodic monitor |
//! | `linkpulse-fabric` | keeps the peer port, and starts a `linkpulse-peer` for each turn that it serves |
//! | `linkpulse-jobs` | reads what jobs report, in a periodic monitor; [`crate::jobs`] starts others for it |
//! | `linkpulse-past` | writes the history, in a periodic monitor |
//! | `linkpulse-yield` | looks for an arriving job while a probe has devices |
//! | `linkpulse-ctl` | accepts the commands' connections |
//! | `linkpulse-spawn` | starts the workers |
//! | `linkpulse-disk` | makes one call on the state directory, and is abandoned if that blocks |

mod event_loop;
mod historian;
mod published;
mod storage;
mod threads;

use std::collections::BTreeMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arc_swap::ArcSwap;

use self::event_loop::{Clock, EventLoop, ProbeThreads};
use self::historian::Historian;
pub use self::historian::RecentEvents;
pub(crate) use self::published::Published;
use self::storage::StateKeeper;
use super::inbox::Inbox;
use super::log;
use super::scheduler::{Event, Mode, ProbeScheduler};
use crate::fabric::{PeerPort, Service};
use crate::hardware::inventory;
use crate::jobs::Intake;
use crate::model::settings::Settings;
use crate::model::{Probe, Reason, Storage, Timestamp};
use crate::runner::{OccupancyTracker, PassiveRunner, Runner};
use crate::state::{NodeState, Reference};
use crate::store::Store;
use crate::sys::boot;
use crate::worker::{Interrupt, Workers};

/// A running scheduler. Dropping it kills its workers and joins its threads.
pub(crate) struct Driver {
    inbox: Inbox,
    published: Arc<Published>,
    pub recent_events: RecentEvents,
    interrupt: Interrupt,
    /// In the order in which they are joined.
    threads: Vec<JoinHandle<()>>,
}

/// The threads of the passive probes.
#[derive(Default)]
struct PassiveThreads {
    /// A message starts one run of that probe.
    triggers: BTreeMap<Probe, Sender<()>>,
    joinable: Vec<JoinHandle<()>>,
}

impl Driver {
    /// Probes by the timetable, and keeps its state in `store`.
    pub fn periodic(
        workers: Workers,
        settings: Settings,
        mut store: Store,
        peer_port: Option<PeerPort>,
        reference: Option<Reference>,
    ) -> io::Result<Self> {
        let state = store.load();
        let scheduler = new_scheduler(settings, Mode::Periodic, state, store.health(), reference);
        Self::start(&workers, scheduler, Some(store), peer_port)
    }

    /// Probes only for checks. Judges against `state`, or else against `reference`, and stores
    /// nothing.
    pub fn on_request(
        workers: Workers,
        settings: Settings,
        state: NodeState,
        storage: Storage,
        reference: Option<Reference>,
    ) -> io::Result<Self> {
        let scheduler = new_scheduler(settings, Mode::OnRequest, state, storage, reference);
        Self::start(&workers, scheduler, None, None)
    }

    /// If a thread cannot be started, dropping the driver stops those that were.
    fn start(
        workers: &Workers,
        scheduler: ProbeScheduler,
        store: Option<Store>,
        peer_port: Option<PeerPort>,
    ) -> io::Result<Self> {
        let is_periodic = store.is_some();
        let (inbox, inputs) = Inbox::channel();
        let (rounds, round_requests) = mpsc::channel();
        let clock = Clock::start();
        let snapshot = scheduler.snapshot(clock.now());
        log::start(&snapshot);
        let probes = scheduler.settings().enabled_probes().into_iter();
        let fresh_for = probes.map(|probe| scheduler.fresh_for(probe)).min();
        let mut driver = Self {
            inbox,
            published: Arc::new(Published::new(snapshot, fresh_for.unwrap_or(Duration::MAX))),
            recent_events: RecentEvents::default(),
            interrupt: Interrupt::new()?,
            threads: Vec::new(),
        };

        let settings = scheduler.settings();
        let tracker = OccupancyTracker::new(workers, settings);
        let runner = Runner::new(
            workers.clone(),
            settings.clone(),
            tracker.clone(),
            driver.interrupt.clone(),
        );
        let mut passive = driver.start_passive_threads(workers, settings, &tracker)?;
        let briefing = Arc::new(ArcSwap::from_pointee(
            scheduler.fabric_briefing(clock.now()).unwrap_or_default(),
        ));
        if let Some(port) = peer_port {
            let inbox = driver.inbox();
            let report = move |turn| inbox.send(Event::TurnEnded(Box::new(turn)));
            let stop = driver.interrupt.clone();
            let (service, keep_door) = Service::new(
                port,
                workers.clone(),
                settings.clone(),
                tracker.clone(),
                stop,
                Arc::clone(&briefing),
                report,
            );
            driver.start_thread("linkpulse-fabric", keep_door)?;
            // This takes the place of the stand-in, whose thread then ends.
            passive
                .triggers
                .insert(Probe::RdmaFabric, driver.start_asking_peers(service)?);
        }

        if is_periodic && settings.jobs.enabled {
            driver.start_intake(settings)?;
        }

        let probe_threads = ProbeThreads {
            rounds,
            passive: passive.triggers,
            briefing,
        };
        let mut historian = None;
        if let Some(store) = &store {
            let boot_id = boot::id(&settings.path.procfs);
            historian = Some(Historian::start(
                store.dir().history(),
                boot_id,
                driver.recent_events.clone(),
            )?);
        }
        let keeper =
            store.map(|store| StateKeeper::new(store, scheduler.state.clone(), driver.inbox()));
        let event_loop = EventLoop::new(
            scheduler,
            keeper,
            historian,
            clock,
            probe_threads,
            Arc::clone(&driver.published),
            tracker.clone(),
        );
        driver.start_thread("linkpulse-main", move || event_loop.run(&inputs))?;
        driver.threads.extend(passive.joinable);

        if is_periodic {
            let inbox = driver.inbox();
            let stop = driver.interrupt.clone();
            driver.start_thread("linkpulse-gaps", move || {
                threads::watch_for_gaps(&tracker, &inbox, &stop);
            })?;
        }
        let inbox = driver.inbox();
        driver.start_thread("linkpulse-round", move || {
            threads::run_rounds(runner, round_requests, &inbox);
        })?;
        Ok(driver)
    }

    fn start_passive_threads(
        &self,
        workers: &Workers,
        settings: &Settings,
        tracker: &OccupancyTracker,
    ) -> io::Result<PassiveThreads> {
        let mut passive = PassiveThreads::default();
        let enabled = settings.enabled_probes();
        for probe in enabled.into_iter().filter(|probe| probe.is_passive()) {
            let (trigger, triggers) = mpsc::channel();
            let passive_probe = threads::PassiveProbe {
                runner: PassiveRunner::new(probe),
                workers: workers.clone(),
                settings: settings.clone(),
                tracker: tracker.clone(),
                interrupt: self.interrupt.clone(),
            };
            let inbox = self.inbox();
            let thread = self.spawn("linkpulse-watch", move || {
                passive_probe.run_on(triggers, &inbox);
            })?;
            // A thread that reads by itself is never joined, as a read can block for ever.
            if !probe.spec().runs_in_thread() {
                passive.joinable.push(thread);
            }
            passive.triggers.insert(probe, trigger);
        }
        Ok(passive)
    }

    /// The thread is never joined, as a lookup of a name can block for long. Its workers end with the interrupt.
    fn start_asking_peers(&self, service: Arc<Service>) -> io::Result<Sender<()>> {
        let (trigger, triggers) = mpsc::channel();
        let inbox = self.inbox();
        self.spawn("linkpulse-watch", move || {
            for () in triggers {
                inbox.send(Event::Reported(service.ask_peers()));
            }
        })?;
        Ok(trigger)
    }

    fn start_intake(&mut self, settings: &Settings) -> io::Result<()> {
        let intake = Intake::start(settings, &self.interrupt)?;
        let inbox = self.inbox();
        self.start_thread("linkpulse-jobs", move || {
            intake.run(|reports| inbox.send(Event::JobsReported(reports)));
        })
    }

    /// Starts a thread that is joined when the driver is dropped.
    fn start_thread(&mut self, name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.threads.push(self.spawn(name, body)?);
        Ok(())
    }

    /// Starts a thread without which the monitor is dead.
    fn spawn(
        &self,
        name: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let published = Arc::clone(&self.published);
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            if panic::catch_unwind(AssertUnwindSafe(body)).is_err() {
                published.note_lost_thread();
            }
        })
    }

    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    /// Holds the latest snapshot. Reading it never waits.
    pub fn published(&self) -> &Arc<Published> {
        &self.published
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inbox.stop();
        self.interrupt
            .raise(Reason::Stopped.because("the monitor is stopping"));
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

fn new_scheduler(
    mut settings: Settings,
    mode: Mode,
    state: NodeState,
    storage: Storage,
    reference: Option<Reference>,
) -> ProbeScheduler {
    inventory::name_host(&mut settings);
    let mut scheduler = ProbeScheduler::new(settings, mode, state, fastrand::u64(..));
    scheduler.storage = storage;
    if let Some(reference) = reference {
        scheduler.start_from(reference, Timestamp::now());
    }
    scheduler
}
