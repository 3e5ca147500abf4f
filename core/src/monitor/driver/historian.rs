//! The thread that writes the history, so that nothing else waits for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;

use crate::history::{Event, EventKind, EventRecorder, HourRecorder, HourlyReading};
use crate::model::{Snapshot, Timestamp};
use crate::store::{HistoryFiles, Log};

/// A snapshot that finds the queue full is dropped. The next one shows all that is still so.
const QUEUE_LENGTH: usize = 32;
/// How many entries of each kind wait for a disk that fails.
const MAX_UNWRITTEN: usize = 1024;
const MAX_RECENT: usize = 30;
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The latest events of a [`Monitor`](crate::Monitor)'s node, without those of its jobs.
#[derive(Clone, Debug, Default)]
pub struct RecentEvents(Arc<Mutex<VecDeque<Event>>>);

impl RecentEvents {
    /// Oldest first. This never waits for a disk.
    pub fn get(&self) -> Vec<Event> {
        let mut events = Vec::from(self.0.lock().clone());
        events.sort_by(|a, b| a.at.0.total_cmp(&b.at.0));
        events
    }

    fn add(&self, event: Event) {
        let mut events = self.0.lock();
        if events.len() == MAX_RECENT {
            events.pop_front();
        }
        events.push_back(event);
    }
}

enum Input {
    Snapshot(Arc<Snapshot>),
    Event(Box<Event>),
}

/// The event loop's way to the thread.
pub(super) struct Historian {
    inputs: SyncSender<Input>,
    ended: Receiver<()>,
}

impl Historian {
    pub fn start(files: HistoryFiles, boot_id: String, recent: RecentEvents) -> io::Result<Self> {
        let (inputs, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        let (has_ended, ended) = mpsc::channel();
        let started_at = Timestamp::now();
        thread::Builder::new()
            .name("linkpulse-past".to_owned())
            .spawn(move || {
                Writer::resume(files, recent).run(boot_id, started_at, queue);
                let _ = has_ended.send(());
            })?;
        Ok(Self { inputs, ended })
    }

    pub fn note_snapshot(&self, snapshot: Arc<Snapshot>) {
        let _ = self.inputs.try_send(Input::Snapshot(snapshot));
    }

    pub fn note_event(&self, event: Event) {
        let _ = self.inputs.try_send(Input::Event(Box::new(event)));
    }

    /// A thread that is blocked on the disk is left behind.
    pub fn stop(self) {
        drop(self.inputs);
        let _ = self.ended.recv_timeout(STOP_TIMEOUT);
    }
}

struct Writer {
    files: HistoryFiles,
    recent: RecentEvents,
    events: EventRecorder,
    hours: HourRecorder,
    unwritten_events: VecDeque<Event>,
    unwritten_hours: Vec<HourlyReading>,
    is_failing: bool,
}

impl Writer {
    /// Goes on from what earlier monitors have written. What cannot be read is at worst told again.
    fn resume(files: HistoryFiles, recent: RecentEvents) -> Self {
        let mut events = EventRecorder::default();
        let _ = files.read(Log::Events, Timestamp(0.0), |event| {
            events.recall(&event);
            recent.add(event);
        });
        Self {
            hours: HourRecorder::after(files.last_hour().unwrap_or(None), Timestamp::now()),
            files,
            recent,
            events,
            unwritten_events: VecDeque::new(),
            unwritten_hours: Vec::new(),
            is_failing: false,
        }
    }

    fn run(mut self, boot_id: String, started_at: Timestamp, queue: Receiver<Input>) {
        self.add(self.events.started(boot_id, started_at));
        self.write();
        for input in queue {
            match input {
                Input::Snapshot(snapshot) => self.note(&snapshot),
                Input::Event(event) => self.add(*event),
            }
            self.write();
        }
        self.add(Event::new(Timestamp::now(), EventKind::Stopped, "", ""));
        self.write();
    }

    fn note(&mut self, snapshot: &Snapshot) {
        let now = snapshot.generated_at.unwrap_or_else(Timestamp::now);
        for event in self.events.note(snapshot, now) {
            self.add(event);
        }
        self.hours.note(snapshot);
        self.unwritten_hours.extend(self.hours.take_ended(now));
    }

    fn add(&mut self, event: Event) {
        if !event.is_of_job() {
            self.recent.add(event.clone());
        }
        self.unwritten_events.push_back(event);
    }

    fn write(&mut self) {
        let written = self.try_write();
        if let Err(error) = &written {
            if !self.is_failing {
                tracing::warn!("cannot write the history: {error}");
            }
            self.unwritten_events.truncate(MAX_UNWRITTEN);
            self.unwritten_hours.truncate(MAX_UNWRITTEN);
        }
        self.is_failing = written.is_err();
    }

    fn try_write(&mut self) -> io::Result<()> {
        let now = Timestamp::now();
        while let Some(event) = self.unwritten_events.front() {
            self.files.add_event(event, now)?;
            self.unwritten_events.pop_front();
        }
        if !self.unwritten_hours.is_empty() {
            self.files.add_readings(&self.unwritten_hours, now)?;
            self.unwritten_hours = Vec::new();
        }
        Ok(())
    }
}
