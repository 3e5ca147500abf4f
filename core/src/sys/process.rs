//! Starting child processes, becoming one, and watching them.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use procfs::process::StatM;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitIdStatus};

use super::channel::Channel;
use super::{proc, sysfs};

/// Still the running program after its file has been replaced or deleted.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

/// What every child calls itself, so that it is not taken for a job.
pub(crate) const CHILD_NAME: &std::ffi::CStr = c"linkpulse-probe";

/// What a child is started as. The role's flag is its only argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Leads a process group and reports to the monitor.
    Worker,
    /// The other end of a worker's transfer.
    Peer,
}

impl Role {
    fn argument(self) -> &'static str {
        match self {
            Self::Worker => "--linkpulse-internal-worker",
            Self::Peer => "--linkpulse-internal-peer",
        }
    }

    /// `None` unless this process was started as a child.
    pub fn of_this_process() -> Option<Self> {
        let argument = std::env::args_os().nth(1)?;
        [Self::Worker, Self::Peer]
            .into_iter()
            .find(|role| argument == role.argument())
    }

    /// A command whose standard input is the other end of the returned channel.
    ///
    /// Drop the command once it has been spawned, or the channel never sees the child's end.
    pub fn command(self, program: &Path) -> io::Result<(Command, Channel)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(program);
        command
            .arg0("linkpulse")
            .arg(self.argument())
            .stdin(OwnedFd::from(theirs));
        Ok((command, Channel::new(ours)))
    }
}

/// Ties this process to its parent and moves the channel away from the standard streams.
///
/// The parent may have died before this. A child must therefore speak first and do nothing until
/// it has an answer, which proves that the parent outlived this call.
pub(crate) fn become_child() -> io::Result<Channel> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(CHILD_NAME)?;
    // When the host runs out of memory, the kernel must pick us and not a job.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    disable_core_dumps()?;
    raise_descriptor_limit();
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(Channel::new(socket.into()))
}

/// CUDA and NCCL open dozens of files for each GPU.
fn raise_descriptor_limit() {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}

fn disable_core_dumps() -> rustix::io::Result<()> {
    // The kernel ignores a limit of 0 when cores are piped to a program. 1 stops both kinds.
    let hard_limit = rustix::process::getrlimit(Resource::Core).maximum;
    let bytes = hard_limit.unwrap_or(u64::MAX).min(1);
    let limit = Rlimit {
        current: Some(bytes),
        maximum: Some(bytes),
    };
    rustix::process::setrlimit(Resource::Core, limit)
}

/// Sets variables, or removes those given as `None`. Only for a child that has loaded no library yet.
pub(crate) fn set_environment(variables: &[(&str, Option<OsString>)]) {
    for (name, value) in variables {
        // SAFETY: a child does this before it runs foreign code. Its one other thread only reads
        // procfs, and the embedding program calls `init` first in `main`, so nothing reads the
        // environment meanwhile.
        unsafe {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
}

/// Tunes the allocator for a process whose threads mostly sleep. Call it before starting any.
///
/// glibc would give each thread a heap that stays at its peak, and stop returning large buffers to
/// the kernel after the first.
pub fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes the allocator's lock, and refuses a value that it cannot use.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
    }
}

/// Gives the kernel the free pages inside the heap. By itself, glibc returns only those at its end.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes the allocator's lock, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The bytes of host memory that a child has in use.
pub(crate) fn resident_bytes(pid: Pid) -> Option<u64> {
    let pages: StatM = proc::read(format!("/proc/{}/statm", pid.as_raw_nonzero()))?;
    pages
        .resident
        .checked_mul(rustix::param::page_size() as u64)
}

/// A process of a process group.
pub(crate) struct GroupMember {
    pub pid: u32,
    pub has_ended: bool,
}

pub(crate) fn group_members(group: Pid) -> Vec<GroupMember> {
    let mut members = Vec::new();
    for name in sysfs::names("/proc") {
        if let Ok(pid) = name.parse::<u32>()
            && let Some(text) = sysfs::text(format!("/proc/{pid}/stat"))
            && let Some(stat) = proc::parse_stat(&text)
            && stat.pgrp == group.as_raw_nonzero().get()
        {
            // A process's first thread is a zombie while the others may still be giving a GPU back.
            let has_ended = stat.state == 'Z' && stat.num_threads == 1;
            members.push(GroupMember { pid, has_ended });
        }
    }
    members
}

/// The parent's `stat`, kept open so that reading it needs no further descriptor.
pub(crate) struct ParentStat(File);

impl ParentStat {
    pub fn open() -> Option<Self> {
        // Unlike `getppid`, this gives the id in the namespace that procfs shows.
        let own = proc::parse_stat(&sysfs::text("/proc/self/stat")?)?;
        File::open(format!("/proc/{}/stat", own.ppid))
            .ok()
            .map(Self)
    }

    /// Whether a signal has stopped the parent, as Ctrl-Z does.
    pub fn is_stopped(&self) -> bool {
        let mut bytes = [0; 2048];
        let length = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        proc::parse_stat(&text).is_some_and(|stat| stat.state == 'T')
    }
}

/// Whether the process is this worker or one of its peers.
pub(crate) fn is_in_our_group(pid: u32) -> bool {
    // The id comes from a driver, and `from_raw` must not be given a negative one.
    let Some(pid) = Pid::from_raw(pid as i32 & i32::MAX) else {
        return false;
    };
    rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp())
}

/// How a child has ended, for people.
pub(crate) fn describe_end(status: Option<WaitIdStatus>) -> String {
    let signal = status.and_then(|status| status.terminating_signal());
    let exit_code = status.and_then(|status| status.exit_status());
    match (signal, exit_code) {
        (Some(libc::SIGKILL), _) => "was killed, perhaps for lack of memory".to_owned(),
        (Some(signal), _) => format!("died of signal {signal}"),
        (None, Some(code)) => format!("exited with status {code}"),
        (None, None) => "went silent".to_owned(),
    }
}

/// Exits without running the vendors' exit handlers, which are slow and can hang.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(code) }
}
