//! Pausing and resuming. Both act on the state directory, so they need no running monitor.
//!
//! A pause that the disk does not take is held by the running monitor, in memory.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Control, DISK_TIMEOUT};
use crate::Error;

use crate::model::{Pause, Timestamp, is_spelling_of};
use crate::monitor::inbox::{Request, Response};
use crate::store::{ListedLease, Moment, Purpose, StateDir, check_pause, timed_for};

const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Control {
    /// Keeps probes off the pause's GPUs until it ends or is resumed.
    ///
    /// Returns true once no worker is left in its way, and false if one still is after `timeout`.
    /// The pause holds in both cases.
    ///
    /// # Errors
    /// If the name is unfit, or the state directory cannot be written and no monitor runs on it.
    pub fn pause(&self, pause: &Pause, timeout: Duration) -> Result<bool, Error> {
        check_pause(pause).map_err(Error::Storage)?;
        let lasting = pause.until.map(time_until);
        let to_store = pause.clone();
        let Err(not_stored) =
            self.with_pauses(move |dir, now| dir.add_pause(&to_store, lasting, now))
        else {
            return Ok(self.wait_for_workers(pause, timeout));
        };
        let request = Request::Pause {
            pause: pause.clone(),
            lasting: pause.until.map(time_until),
        };
        let Ok(Some(Response::Paused)) = self.ask(&request) else {
            return Err(Error::Storage(not_stored));
        };
        Ok(wait_until_clear(pause, timeout, || {
            let Ok(Some(Response::Workers(mut workers))) = self.ask(&Request::Workers) else {
                return None;
            };
            workers.extend(self.dir.leases().unwrap_or_default());
            Some(workers)
        }))
    }

    fn with_pauses<T: Send + 'static>(
        &self,
        call: impl FnOnce(&StateDir, &Moment) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let dir = self.dir.clone();
        let now = Moment::now(&self.settings);
        timed_for(DISK_TIMEOUT, &self.dir.pause_lock(), move || {
            call(&dir, &now)
        })
        .map_err(|error| self.dir.cannot_change_pauses(&error))?
    }

    /// The state directory, if no monitor has ever used it: a pause there is most likely in the
    /// wrong place.
    #[doc(hidden)]
    pub fn unused_state_dir(&self) -> Option<&Path> {
        if self.dir.is_used() {
            None
        } else {
            Some(self.dir.path())
        }
    }

    /// Those of the pause's numbers and addresses that no GPU on the bus has, and how many GPUs there are.
    ///
    /// It asks no driver, so that a prolog stays quick, and so cannot tell a wrong UUID.
    #[doc(hidden)]
    pub fn absent_gpus<'a>(&self, pause: &'a Pause) -> (Vec<&'a str>, usize) {
        if pause.gpus.is_empty() {
            return (Vec::new(), 0);
        }
        let on_bus = self.gpus_on_bus();
        let is_absent = |name: &&str| {
            let name = name.to_ascii_lowercase();
            match name.parse::<usize>() {
                Ok(number) => number >= on_bus.len(),
                Err(_) if name.contains('-') => false,
                Err(_) => !on_bus.iter().any(|address| is_spelling_of(&name, address)),
            }
        };
        let absent = pause
            .gpus
            .iter()
            .map(String::as_str)
            .filter(is_absent)
            .collect();
        (absent, on_bus.len())
    }

    /// Waits until no worker is in the pause's way. Returns false if one still is after `timeout`.
    pub(super) fn wait_for_workers(&self, pause: &Pause, timeout: Duration) -> bool {
        wait_until_clear(pause, timeout, || self.dir.leases().ok())
    }

    /// The stored pauses that are in force.
    ///
    /// # Errors
    /// If the state directory does not answer.
    pub fn pauses(&self) -> Result<Vec<Pause>, Error> {
        self.with_pauses(|dir, now| Ok(dir.pauses(now)))
            .map_err(Error::Storage)
    }

    /// Ends the pause of this name, or every pause, and returns the names of those that were in
    /// force.
    ///
    /// # Errors
    /// If the name is unfit, or the state directory cannot be written.
    pub fn resume(&self, name: Option<&str>) -> Result<Vec<String>, Error> {
        let name = name.map(str::to_owned);
        // The monitor comes first: it may store a pause that it holds at any moment.
        let held = match self.ask(&Request::Resume { name: name.clone() }) {
            Ok(Some(Response::Resumed(names))) => names,
            _ => Vec::new(),
        };
        let mut ended =
            match self.with_pauses(move |dir, now| dir.remove_pauses(name.as_deref(), now)) {
                Ok(stored) => stored,
                Err(_) if !held.is_empty() => Vec::new(),
                Err(error) => return Err(Error::Storage(error)),
            };
        ended.extend(held);
        ended.sort();
        ended.dedup();
        Ok(ended)
    }
}

/// Waits until none of the workers that `list` gives is in the pause's way. It gives `None` if it
/// cannot tell.
///
/// Only the workers that are there already count: one that starts from now on has seen what holds
/// the GPUs.
fn wait_until_clear(
    pause: &Pause,
    timeout: Duration,
    list: impl Fn() -> Option<Vec<ListedLease>>,
) -> bool {
    let started = Instant::now();
    let mut awaited: Option<Vec<String>> = None;
    loop {
        if let Some(mut workers) = list() {
            workers.retain(|worker| is_in_the_way(worker.purpose.as_ref(), pause));
            if let Some(awaited) = &awaited {
                workers.retain(|worker| awaited.contains(&worker.name));
            }
            if workers.is_empty() {
                return true;
            }
            awaited = Some(workers.into_iter().map(|worker| worker.name).collect());
        }
        if started.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(LEASE_POLL_INTERVAL);
    }
}

/// Zero for a time that has passed.
fn time_until(end: Timestamp) -> Duration {
    let now = Timestamp::now();
    if end > now {
        end.distance(now)
    } else {
        Duration::ZERO
    }
}

/// Whether a pause must wait for a worker. It must for one whose purpose cannot be read.
fn is_in_the_way(purpose: Option<&Purpose>, pause: &Pause) -> bool {
    let Some(purpose) = purpose else {
        return true;
    };
    if pause.maintenance {
        return true;
    }
    let only_reads_driver = purpose.devices.is_empty();
    if only_reads_driver {
        return false;
    }
    pause.gpus.is_empty() || pause.gpus.iter().any(|name| may_disturb(purpose, name))
}

/// Whether a worker may disturb a job on the GPU of this name. An unknown name stands for all GPUs.
fn may_disturb(purpose: &Purpose, name: &str) -> bool {
    let is_known = purpose.node.iter().any(|gpu| gpu.answers_to(name));
    let is_watched = purpose
        .node
        .iter()
        .any(|gpu| gpu.answers_to(name) && purpose.watched.contains(&gpu.address));
    !is_known || is_watched
}
