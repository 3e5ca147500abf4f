//! Workers that outlived SIGKILL, as one does that is blocked inside a driver.
//!
//! No second worker is sent after one, or a sick device would collect them without end.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, WaitOptions};

use crate::model::{Obstacle, Reason, Subject};

/// What a worker was busy with.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Claim {
    Survey,
    /// Device names, or the target where it has no device.
    Devices(Vec<String>),
}

impl Claim {
    pub fn of(subject: &Subject) -> Self {
        Self::Devices(
            Some(subject.devices())
                .filter(|devices| !devices.is_empty())
                .unwrap_or_else(|| vec![subject.target.clone()]),
        )
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Devices(ours), Self::Devices(theirs)) => ours.iter().any(|device| theirs.contains(device)),
            _ => self == other,
        }
    }
}

static STUCK: Mutex<Vec<(Pid, Claim)>> = Mutex::new(Vec::new());

fn stuck() -> MutexGuard<'static, Vec<(Pid, Claim)>> {
    STUCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn remember(pid: Pid, claim: Claim) -> Obstacle {
    stuck().push((pid, claim));
    obstacle(pid)
}

/// Fails while a stuck worker has any of `claim`. Reaps those that have ended after all.
pub(super) fn check(claim: &Claim) -> Result<(), Obstacle> {
    let mut stuck = stuck();
    stuck.retain(|(pid, _)| matches!(rustix::process::waitpid(Some(*pid), WaitOptions::NOHANG), Ok(None)));
    stuck.iter().find(|(_, held)| held.overlaps(claim)).map_or(Ok(()), |(pid, _)| Err(obstacle(*pid)))
}

fn obstacle(pid: Pid) -> Obstacle {
    let pid = pid.as_raw_nonzero();
    Reason::WorkerStuck.because(format_args!("worker {pid} was killed and has not ended; it is blocked in the kernel"))
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    #[expect(clippy::zombie_processes, reason = "reaping it is what is tested")]
    fn a_device_is_off_limits_until_its_stuck_worker_ends() {
        let devices = |names: &[&str]| Claim::Devices(names.iter().map(|name| (*name).to_owned()).collect());
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&child);
        remember(pid, devices(&["a"]));

        assert_eq!(check(&devices(&["b", "a"])).unwrap_err().reason, Reason::WorkerStuck);
        assert_eq!(check(&devices(&["b"])), Ok(()));
        assert_eq!(check(&Claim::Survey), Ok(()));

        drop(child.stdin.take());
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert_eq!(check(&devices(&["a"])), Ok(()));
    }
}
