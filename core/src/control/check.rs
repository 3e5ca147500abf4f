//! `check`: one verdict on the node, from the running monitor or from a temporary one.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::Control;
use crate::Error;
use crate::model::{Cause, Pause, Probe, Snapshot, Status, Storage};
use crate::monitor::driver::Driver;
use crate::monitor::inbox::Request;
use crate::monitor::scheduler::CheckRequest;
use crate::state::{NodeState, Reference};
use crate::worker::Workers;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8 * 60);
/// How long an owner's check that has run out of time waits for the monitor's workers to end.
const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

type Watcher<'a> = Option<&'a (dyn Fn(&Snapshot) + Sync)>;

/// What [`Control::check`] is to do. By default it runs every enabled probe, for up to eight
/// minutes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// Only these, if there are any.
    pub probes: Vec<Probe>,
    /// What is still open after this makes the status [`Status::Unknown`].
    pub timeout: Duration,
    /// A good node of the same class, to judge by in place of this node's history and monitor.
    /// Whatever it has and this node lacks, or could not measure, keeps the node from being
    /// healthy.
    pub reference: Option<Reference>,
}

impl Default for Check {
    fn default() -> Self {
        Self {
            probes: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            reference: None,
        }
    }
}

impl Control {
    /// Runs probes now, and judges the node by what they show.
    ///
    /// A low reading or a failure is repeated until it is confirmed or gone. A running monitor does
    /// the probing, with its own settings, and learns from it. Otherwise baselines are read and
    /// none is written.
    ///
    /// With [`Guard::owner`](crate::settings::Guard::owner), that owner's GPUs count as free until
    /// the answer, and the answer is about them alone.
    ///
    /// # Errors
    /// If a monitor is there and does not answer.
    pub fn check(&self, workers: &Workers, check: &Check) -> Result<Snapshot, Error> {
        self.check_watched(workers, check, None)
    }

    /// As [`Self::check`], and meanwhile calls `watcher` about once a second with what is known so far.
    ///
    /// # Errors
    /// As [`Self::check`].
    pub fn check_with_progress(
        &self,
        workers: &Workers,
        check: &Check,
        watcher: impl Fn(&Snapshot) + Sync,
    ) -> Result<Snapshot, Error> {
        self.check_watched(workers, check, Some(&watcher))
    }

    fn check_watched(
        &self,
        workers: &Workers,
        check: &Check,
        watcher: Watcher,
    ) -> Result<Snapshot, Error> {
        match &check.reference {
            Some(reference) => {
                self.check_against(workers, reference, &check.probes, check.timeout, watcher)
            }
            None => self.check_by_history(workers, &check.probes, check.timeout, watcher),
        }
    }

    /// Judges by this node's own baselines and accepted topology.
    pub(super) fn check_by_history(
        &self,
        workers: &Workers,
        probes: &[Probe],
        timeout: Duration,
        watcher: Watcher,
    ) -> Result<Snapshot, Error> {
        let request = self.check_request(probes.to_vec(), timeout);
        let started = Instant::now();
        let look = || self.status().ok().flatten().map(Arc::new);
        if let Some(response) = while_watching(watcher, look, || self.ask_if_permitted(&request))? {
            // At the deadline a worker may still be on the owner's GPUs, and the owner's job starts
            // next.
            if self.settings.guard.owner.is_some() && started.elapsed() >= timeout {
                let whole_node = Pause::new("");
                self.wait_for_workers(&whole_node, WORKER_EXIT_TIMEOUT);
            }
            return self.expect_snapshot(response);
        }

        let mut storage = Storage::default();
        let state = match self.dir.read_or_fall_back() {
            Ok(stored) => {
                storage.error = stored
                    .damage
                    .map(|damage| format!("{damage}; judging by the last good copy"));
                stored.state
            }
            Err(error) => {
                storage.unreadable = true;
                storage.error = Some(error.to_string());
                NodeState::default()
            }
        };
        let settings = self.settings.clone();
        let driver = Driver::on_request(workers.clone(), settings, state, storage, None)
            .map_err(Error::Resources)?;
        self.check_with(&driver, request, watcher)
    }

    /// Judges by another node's baselines and topology, without the running monitor.
    fn check_against(
        &self,
        workers: &Workers,
        reference: &Reference,
        probes: &[Probe],
        timeout: Duration,
        watcher: Watcher,
    ) -> Result<Snapshot, Error> {
        // The inventory says what the reference's devices are called here.
        let mut settings = self.settings.clone();
        settings.probes.topology.enabled = true;
        let mut probes = probes.to_vec();
        if probes.is_empty() {
            probes.extend(settings.enabled_probes());
            probes.extend(reference.baselines.iter().map(|baseline| baseline.probe));
        } else {
            probes.push(Probe::Topology);
        }
        let driver = Driver::on_request(
            workers.clone(),
            settings,
            NodeState::default(),
            Storage::default(),
            Some(reference.clone()),
        )
        .map_err(Error::Resources)?;
        let mut snapshot =
            self.check_with(&driver, self.check_request(probes, timeout), watcher)?;
        // A node whose host is slow has not shown that it matches the reference.
        let mut causes = snapshot.findings.iter().map(|finding| finding.cause);
        let is_host_slow = causes.any(|cause| matches!(cause, Cause::SlowHost | Cause::HostBusy));
        if is_host_slow && snapshot.status == Status::Healthy {
            snapshot.status = Status::Unknown;
        }
        Ok(snapshot)
    }

    fn check_with(
        &self,
        driver: &Driver,
        request: Request,
        watcher: Watcher,
    ) -> Result<Snapshot, Error> {
        let published = driver.published();
        match while_watching(
            watcher,
            || Some(published.read()),
            || driver.inbox().ask(request),
        ) {
            Some(response) => self.expect_snapshot(response),
            None => Err(self.unexpected_response()),
        }
    }

    fn check_request(&self, probes: Vec<Probe>, timeout: Duration) -> Request {
        Request::Check(CheckRequest {
            probes,
            timeout,
            owner: self.settings.guard.owner.clone(),
        })
    }
}

/// Runs `wait`. Meanwhile another thread shows the watcher what `look` gives.
fn while_watching<T>(
    watcher: Watcher,
    look: impl Fn() -> Option<Arc<Snapshot>> + Send,
    wait: impl FnOnce() -> T,
) -> T {
    let Some(watcher) = watcher else {
        return wait();
    };
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        // Without the thread there is no progress to see, and the check goes on.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            while stopped.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Some(snapshot) = look() {
                    watcher(&snapshot);
                }
            }
        });
        let result = wait();
        drop(stop);
        result
    })
}
