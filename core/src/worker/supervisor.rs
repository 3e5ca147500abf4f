//! The parent's side of one worker: its process group, its deadline and its end.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::kill_grace::USUAL_KILL_GRACE;
use super::output::Output;
use super::protocol::{Assignment, Hello, Message, VERSION, Work, job_arrived};
use super::stuck::{self, Activity};
use super::{Interrupt, exit, spawner};
use crate::model::settings::Settings;
use crate::model::{ProbeError, Reason};
use crate::probes::spec::GpuPeers;
use crate::store::Lease;
use crate::sys::channel::Channel;
use crate::sys::process::{self, Role};

/// How long the exit status of a worker whose socket has closed is waited for.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A wait that overruns by more than this was stopped or frozen, and so was the worker's chance to
/// be heard. No more of it counts towards a deadline.
const MAX_COUNTED_WAIT: Duration = Duration::from_secs(1);
const MIN_EXIT_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Polls for an exit slow down, to the time waited so far divided by this.
const EXIT_POLL_DIVISOR: u32 = 32;
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(5);
const REAP_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A running worker. [`Worker::end`] says whether it could be ended; a panic ends it too.
pub(super) struct Worker<'a> {
    /// Also the id of its process group.
    pid: Pid,
    /// What it is busy with, and so would keep if it got stuck.
    pub activity: Activity,
    /// Set where other processes of its group hold the GPUs.
    pub gpu_peers: Option<&'static GpuPeers>,
    /// How long it may take to end once it is killed.
    pub kill_grace: Duration,
    channel: Channel,
    output: Output,
    max_memory: u64,
    memory_checked_at: Instant,
    lease: Option<Lease>,
    interrupt: &'a Interrupt,
    has_ended: bool,
}

enum ProcessState {
    Running,
    /// It has exited and is not reaped, which keeps its process group's id from being reused.
    Zombie(WaitIdStatus),
    /// The embedding program has reaped it, so the id may be another group's by now.
    Reaped,
}

impl<'a> Worker<'a> {
    /// Starts a worker, unless `interrupt` is raised or a stuck worker has any of `activity`.
    pub fn start(
        program: &Path,
        activity: Activity,
        lease: Option<Lease>,
        interrupt: &'a Interrupt,
    ) -> Result<Self, ProbeError> {
        interrupt.check()?;
        stuck::check(&activity)?;
        Self::spawn(program, activity, lease, interrupt).map_err(|error| {
            let detail = format!("cannot start {}: {error}", program.display());
            Reason::WorkerBroken.because(detail)
        })
    }

    fn spawn(
        program: &Path,
        activity: Activity,
        lease: Option<Lease>,
        interrupt: &'a Interrupt,
    ) -> io::Result<Self> {
        let (mut command, channel) = Role::Worker.command(program)?;
        let (reader, writer) = io::pipe()?;
        command
            .process_group(0)
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let pid = Pid::from_child(&spawner::spawn(command)?);
        Ok(Self {
            pid,
            activity,
            gpu_peers: None,
            kill_grace: USUAL_KILL_GRACE,
            channel,
            output: Output::new(reader),
            max_memory: u64::MAX,
            memory_checked_at: Instant::now(),
            lease,
            interrupt,
            has_ended: false,
        })
    }

    /// Waits for the worker's greeting, and sends it its lease and its work.
    pub fn assign(
        &mut self,
        settings: &Settings,
        work: Work,
        timeout: Duration,
    ) -> Result<(), ProbeError> {
        let Hello { version } = self.receive(timeout).map_err(|error| {
            // No vendor's code runs before the greeting.
            match error.reason {
                Reason::Crashed | Reason::Timeout => Reason::WorkerBroken.because(error.detail),
                _ => error,
            }
        })?;
        if version != VERSION {
            let detail =
                format!("the worker program is version {version}, and the monitor {VERSION}");
            return Err(Reason::WorkerBroken.because(detail));
        }
        self.max_memory = settings.guard.worker_memory;
        // A worker has no business with the state directory.
        let settings = Settings {
            state: Default::default(),
            ..settings.clone()
        };
        let sent = self.send_assignment(&Assignment { settings, work }, timeout);
        sent.map_err(|error| {
            Reason::WorkerBroken.because(format_args!("cannot send the worker its task: {error}"))
        })
    }

    fn send_assignment(&self, assignment: &Assignment, timeout: Duration) -> io::Result<()> {
        self.channel.socket().set_write_timeout(Some(timeout))?;
        if let Some(lease) = &self.lease {
            self.channel.send_descriptor(lease.as_fd())?;
        } else {
            // The worker expects a descriptor in any case.
            let placeholder = File::open("/dev/null")?;
            self.channel.send_descriptor(placeholder.as_fd())?;
        }
        self.channel.send(assignment)
    }

    /// The worker must be waiting for it: a read of messages would lose the descriptor.
    pub fn send_descriptor(&self, descriptor: std::os::fd::BorrowedFd) -> Result<(), ProbeError> {
        let sent = self.channel.send_descriptor(descriptor);
        sent.map_err(ProbeError::system("talk to the worker"))
    }

    /// Sends a message to a worker that has its assignment.
    pub fn send(&self, message: &impl Serialize) -> Result<(), ProbeError> {
        match self.channel.send(message) {
            // The worker has ended, and the wait for its answer says how.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent.map_err(ProbeError::system("talk to the worker")),
        }
    }

    /// Waits for the worker's next message. One that ends its work becomes an error.
    pub fn next(&mut self, timeout: Duration) -> Result<Message, ProbeError> {
        match self.receive(timeout)? {
            Message::Failed(error) => Err(error),
            Message::ForeignProcess { gpu } => Err(job_arrived(&gpu)),
            message => Ok(message),
        }
    }

    /// Waits for a message. Meanwhile it drains the worker's output, and enforces its limits.
    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T, ProbeError> {
        let mut time_left = timeout;
        loop {
            let buffered = self.channel.next_buffered().map_err(|error| {
                let detail = format!("cannot read the worker's answer: {error}");
                Reason::WorkerBroken.because(detail)
            })?;
            if let Some(message) = buffered {
                return Ok(message);
            }
            if time_left.is_zero() {
                let detail = format!("no answer in {}", humantime::format_duration(timeout));
                return Err(Reason::Timeout.because(self.output.append_tail(detail)));
            }
            let started = Instant::now();
            self.check_output_limit()?;
            self.check_memory_limit()?;
            self.read_for(time_left.min(MEMORY_CHECK_INTERVAL))?;
            time_left = time_left.saturating_sub(started.elapsed().min(MAX_COUNTED_WAIT));
        }
    }

    /// Waits up to `timeout` for the socket or the output, and reads from whichever is ready.
    fn read_for(&mut self, timeout: Duration) -> Result<(), ProbeError> {
        let socket = self.channel.socket().as_fd();
        let sources = [Some(socket), self.output.descriptor()];
        let [has_answer, has_output] = self.interrupt.wait(sources, Some(timeout))?;
        if has_output {
            self.output.read_once();
        }
        if has_answer && self.channel.read_once().is_err() {
            return Err(self.crash_error());
        }
        Ok(())
    }

    fn check_output_limit(&self) -> Result<(), ProbeError> {
        if self.output.total_bytes() > MAX_OUTPUT_BYTES {
            let detail = format!("the worker wrote over {} MiB", MAX_OUTPUT_BYTES >> 20);
            return Err(Reason::WorkerBroken.because(self.output.append_tail(detail)));
        }
        Ok(())
    }

    /// A leak must end here, before the kernel ends the whole container.
    fn check_memory_limit(&mut self) -> Result<(), ProbeError> {
        if self.memory_checked_at.elapsed() < MEMORY_CHECK_INTERVAL {
            return Ok(());
        }
        self.memory_checked_at = Instant::now();
        if process::resident_bytes(self.pid).is_some_and(|bytes| bytes > self.max_memory) {
            let limit = self.max_memory >> 20;
            let detail = format!("the worker outgrew guard.worker_memory, {limit} MiB");
            return Err(Reason::MemoryLimit.because(detail));
        }
        Ok(())
    }

    /// Says how a worker whose socket has closed ended, and what it wrote last.
    fn crash_error(&mut self) -> ProbeError {
        let status = match self.wait_for_exit(EXIT_STATUS_TIMEOUT) {
            ProcessState::Zombie(status) => Some(status),
            ProcessState::Running | ProcessState::Reaped => None,
        };
        let sources = [self.output.descriptor()];
        if let Ok([has_output]) = self.interrupt.wait(sources, Some(Duration::ZERO))
            && has_output
        {
            self.output.read_once();
        }
        let error = exit::explain(status, self.output.has_told_of_shortage());
        error.reason.because(self.output.append_tail(error.detail))
    }

    /// Kills the whole group, and waits until the worker has let go of its devices.
    ///
    /// Fails if the worker or a GPU peer outlives [`Self::kill_grace`]. It then counts as stuck.
    pub fn end(mut self) -> Result<(), ProbeError> {
        self.kill()
    }

    fn kill(&mut self) -> Result<(), ProbeError> {
        self.has_ended = true;
        // They are listed before the kill, after which they may be gone.
        let gpu_holders = self.gpu_holders();
        if !matches!(self.wait_for_exit(Duration::ZERO), ProcessState::Reaped) {
            let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        }
        if matches!(self.wait_for_exit(self.kill_grace), ProcessState::Running) {
            return Err(self.remember_as_stuck());
        }
        if let Some(peers) = self.gpu_peers
            && !gpu_holders.is_empty()
        {
            if !self.group_ends_within(self.kill_grace) {
                return Err(self.remember_as_stuck());
            }
            (peers.clean_up)(&gpu_holders);
        }
        self.reap_group();
        Ok(())
    }

    /// The ids of the group's processes, if the worker's peers hold the GPUs.
    fn gpu_holders(&self) -> Vec<u32> {
        if self.gpu_peers.is_none() {
            return Vec::new();
        }
        let members = process::group_members(self.pid);
        members.iter().map(|member| member.pid).collect()
    }

    /// Waits up to `timeout` until the worker has exited, without reaping it.
    fn wait_for_exit(&self, timeout: Duration) -> ProcessState {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let started = Instant::now();
        loop {
            match rustix::process::waitid(WaitId::Pid(self.pid), options) {
                Ok(Some(status)) => return ProcessState::Zombie(status),
                Err(_) => return ProcessState::Reaped,
                Ok(None) => {}
            }
            let waited = started.elapsed();
            if waited > timeout {
                return ProcessState::Running;
            }
            thread::sleep(MIN_EXIT_POLL_INTERVAL.max(waited / EXIT_POLL_DIVISOR));
        }
    }

    fn group_ends_within(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        while stuck::has_live_member(self.pid) {
            if started.elapsed() > timeout {
                return false;
            }
            thread::sleep(GROUP_POLL_INTERVAL);
        }
        true
    }

    /// Reaps all our children in the group: as process 1 of a container we inherit the peers too.
    fn reap_group(&self) {
        let started = Instant::now();
        // The call fails once no child is left in the group.
        while let Ok(reaped) = rustix::process::waitpgid(self.pid, WaitOptions::NOHANG) {
            if reaped.is_some() {
                continue;
            }
            if started.elapsed() > self.kill_grace {
                return;
            }
            thread::sleep(REAP_POLL_INTERVAL);
        }
    }

    fn remember_as_stuck(&mut self) -> ProbeError {
        stuck::remember(self.pid, self.activity.clone(), self.lease.take())
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = self.kill();
        }
    }
}
