//! How the processes of a benchmark find each other.
//!
//! The process with node rank 0 is the leader, and listens. Each of the others, the followers,
//! connects until it gets through, and sends a [`Greeting`]. The leader answers with a [`Reply`].

mod follower;
mod leader;

use std::net::TcpStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Group;
use crate::model::{ProbeError, text};
use crate::sys::channel::Channel;
use crate::worker::Interrupt;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Who is blamed when a follower finds no leader.
pub(super) const LEADER: &str = "node rank 0";

pub(super) type TcpChannel = Channel<TcpStream>;

/// A follower's first message. Its form must never change: by it, releases tell each other apart.
#[derive(Serialize, Deserialize)]
struct Greeting {
    /// The follower's version.
    linkpulse: String,
    size: u32,
    rank: u32,
    host: String,
}

/// The leader's answer. It keeps its form too, so that another release can show why it is refused.
#[derive(Serialize, Deserialize)]
enum Reply {
    /// All processes have joined. It holds the leader's host.
    #[serde(rename = "Ok")]
    Ready(String),
    /// Why this follower cannot join, or why the group will not be complete.
    #[serde(rename = "Err")]
    Refused(String),
}

/// Another process, with the connection to it.
pub(super) struct Peer {
    /// Its [`process_name`].
    pub name: String,
    pub channel: TcpChannel,
}

/// What messages call a process.
pub(super) fn process_name(node_rank: u32, host: &str) -> String {
    format!("node rank {node_rank} ({})", text::one_line(host))
}

/// Waits until all processes have joined, and returns this one's peers: for the leader, every
/// follower in order of node rank, and for a follower, the leader alone.
pub(super) fn connect(
    group: &Group,
    own_host: &str,
    timeout: Duration,
    stop: &Interrupt,
) -> Result<Vec<Peer>, ProbeError> {
    if group.rank == 0 {
        leader::accept_followers(group, own_host, timeout, stop)
    } else {
        let leader = follower::join_leader(group, own_host, timeout, stop)?;
        Ok(vec![leader])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_handshake_keeps_the_form_that_other_releases_read() {
        let greeting = Greeting {
            linkpulse: "0.1.0".to_owned(),
            size: 2,
            rank: 1,
            host: "b".to_owned(),
        };
        assert_eq!(
            json!(greeting),
            json!({"linkpulse": "0.1.0", "size": 2, "rank": 1, "host": "b"})
        );
        assert_eq!(json!(Reply::Ready("a".to_owned())), json!({"Ok": "a"}));
        assert_eq!(
            json!(Reply::Refused("why".to_owned())),
            json!({"Err": "why"})
        );
    }
}
