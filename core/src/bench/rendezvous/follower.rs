//! A follower's side of the rendezvous: connects to the leader until that answers.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Greeting, LEADER, Peer, Reply, TcpChannel, VERSION, process_name};
use crate::bench::Group;
use crate::model::{ProbeError, Reason};
use crate::worker::Interrupt;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Why one attempt to join has failed.
enum JoinError {
    /// The leader was not reached, or did not answer. It may not have started yet.
    Retry(io::Error),
    /// The leader has refused, or this process was stopped.
    Fatal(ProbeError),
}

/// Returns the leader, once all processes have joined it.
pub(super) fn join_leader(
    group: &Group,
    own_host: &str,
    timeout: Duration,
    stop: &Interrupt,
) -> Result<Peer, ProbeError> {
    let greeting = Greeting {
        linkpulse: VERSION.to_owned(),
        size: group.size,
        rank: group.rank,
        host: own_host.to_owned(),
    };
    let started = Instant::now();
    let mut last_error = String::new();
    while started.elapsed() < timeout {
        match try_join(group, &greeting, timeout, stop) {
            Ok(leader) => return Ok(leader),
            Err(JoinError::Fatal(error)) => return Err(error),
            Err(JoinError::Retry(error)) => last_error = error.to_string(),
        }
        stop.sleep(RETRY_INTERVAL)?;
    }
    Err(Reason::PeerLost
        .because(format_args!(
            "after {}, node rank 0 is missing: {} port {}: {last_error}",
            humantime::format_duration(timeout),
            group.host,
            group.port
        ))
        .blaming(LEADER))
}

fn try_join(
    group: &Group,
    greeting: &Greeting,
    timeout: Duration,
    stop: &Interrupt,
) -> Result<Peer, JoinError> {
    let mut channel = connect(group).map_err(JoinError::Retry)?;
    channel.send(greeting).map_err(JoinError::Retry)?;

    // The leader may have begun its own wait just now, and knows better who is missing.
    let deadline = Instant::now() + timeout + CONNECT_TIMEOUT;
    match wait_for_reply(&mut channel, deadline, stop)? {
        Reply::Ready(leader_host) => Ok(Peer {
            name: process_name(0, &leader_host),
            channel,
        }),
        Reply::Refused(why) => Err(JoinError::Fatal(Reason::PeerLost.because(why))),
    }
}

/// Looks the leader's name up each time, since a pod's name resolves only once the pod runs.
fn connect(group: &Group) -> io::Result<TcpChannel> {
    let mut last_error = io::ErrorKind::NotFound.into();
    for address in (group.host.as_str(), group.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(socket) => return Ok(TcpChannel::new(socket)),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn wait_for_reply(
    channel: &mut TcpChannel,
    deadline: Instant,
    stop: &Interrupt,
) -> Result<Reply, JoinError> {
    while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
        let [is_readable] = stop
            .wait([Some(channel.socket().as_fd())], Some(time_left))
            .map_err(JoinError::Fatal)?;
        if !is_readable {
            continue;
        }
        channel.read_once().map_err(JoinError::Retry)?;
        if let Some(reply) = channel.next_buffered().map_err(JoinError::Retry)? {
            return Ok(reply);
        }
    }
    Err(JoinError::Retry(io::ErrorKind::TimedOut.into()))
}
