//! What NCCL says at `NCCL_DEBUG=INFO` about the paths that it connected, or could not.

use std::collections::BTreeSet;

use super::patterns::{captures, patterns};
use crate::model::Transport;

patterns! {
    /// The start of a message. The groups are the host and the level.
    START = r"(?:([\w.-]+):\d+:\d+ +\[-?\d+\] +(?:[!-~]+ +){0,3}?)?NCCL (INFO|WARN) ";
    /// The group is the version. At `NCCL_DEBUG=VERSION` it is the whole log.
    VERSION = r"[NR]CCL version :? ?(\d+\.\d+\.\d+)";
}

/// One message of the log.
pub(crate) struct Message<'a> {
    /// Empty if the paste has lost it.
    pub host: &'a str,
    pub is_warning: bool,
    pub text: &'a str,
}

/// The messages of one line. Threads and ranks share the log, so it can hold several.
pub(crate) fn messages(line: &str) -> Vec<Message<'_>> {
    if !line.contains("NCCL ") {
        return Vec::new();
    }
    let starts: Vec<_> = START.captures_iter(line).collect();
    let mut messages = Vec::new();
    for (index, start) in starts.iter().enumerate() {
        let end = starts
            .get(index + 1)
            .map_or(line.len(), |next| next.get_match().start());
        messages.push(Message {
            host: start.get(1).map_or("", |host| host.as_str()),
            is_warning: &start[2] == "WARN",
            text: line[start.get_match().end()..end].trim_end(),
        });
    }
    messages
}

/// NCCL's version, if the line tells it.
pub(crate) fn version(line: &str) -> Option<&str> {
    Some(captures(&VERSION, line)?.get(1)?.as_str())
}

/// The name and value from `NCCL_IB_DISABLE set by environment to 1.`
pub(crate) fn setting(message: &str) -> Option<(&str, &str)> {
    let (name, value) = message.split_once(" set by environment to ")?;
    Some((name, value.trim_end_matches('.')))
}

/// The transports that the log shows. Asking NCCL for a path does not prove that it was used; only its log does.
pub(crate) fn transports(log: &str) -> Vec<Transport> {
    // A worker does this at each run, and has no time to compile the patterns of `messages`.
    let transports: BTreeSet<_> = log
        .lines()
        .flat_map(|line| line.split("NCCL INFO ").skip(1))
        .filter_map(transport)
        .collect();
    transports.into_iter().collect()
}

/// NCCL's words, if it could not bind memory to an NVLS multicast group.
///
/// From 2.27 to 2.28 it then goes on without NVLS, and nothing else shows that the fabric is broken.
pub(crate) fn failed_multicast_bind(log: &str) -> Option<&str> {
    let start = log.find("Failed to bind NVLink SHARP (NVLS) Multicast memory")?;
    log[start..].lines().next()
}

/// From a message such as `Channel 00/0 : 0[0] -> 1[1] via P2P/IPC`.
pub(crate) fn transport(message: &str) -> Option<Transport> {
    if message.starts_with("NVLS comm ") || message.starts_with("Connected NVLS tree") {
        return Some(Transport::Nvls);
    }
    let (ends, path) = message.split_once(" via ")?;
    if !ends.contains("->") {
        return None;
    }
    let mut parts = path.split(['/', ' ']);
    match (parts.next()?, parts.next().unwrap_or_default()) {
        ("P2P", _) => Some(Transport::P2p),
        ("SHM", _) | ("direct", "shared") => Some(Transport::Shm),
        ("NET", plugin) if plugin.starts_with("IB") => Some(Transport::Ib),
        ("NET", plugin) if plugin.ends_with("Socket") => Some(Transport::Socket),
        ("NET" | "COLLNET", _) => Some(Transport::Net),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Transport::*;
    use super::*;

    #[test]
    fn each_kind_of_connection_is_recognised() {
        for (message, expected) in [
            ("Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer", P2p),
            ("Channel 03/0 : 1[1] -> 2[2] via P2P/CUMEM/read", P2p),
            ("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct", Shm),
            ("Ring 00 : 0[0] -> 1[1] via direct shared memory", Shm),
            (
                "Channel 01/0 : 7[7] -> 8[0] [send] via NET/IBext_v8/0/GDRDMA",
                Ib,
            ),
            (
                "Channel 01/0 : 1[0] -> 0[0] [receive] via NET/Socket/0",
                Socket,
            ),
            (
                "Channel 01/0 : 1[0] -> 0[0] [send] via NET/AWS Libfabric/2",
                Net,
            ),
            ("NVLS comm 0x55d0 headRank 0 nHeads 8", Nvls),
        ] {
            assert_eq!(
                transports(&format!("host:7:9 [0] NCCL INFO {message}\n")),
                [expected]
            );
        }
    }

    #[test]
    fn what_is_only_available_does_not_count() {
        let log = "h:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB\n\
                   h:1:1 [0] NCCL INFO NVLS multicast support is available on dev 0\n\
                   h:1:1 [0] NCCL INFO Bootstrap via NET/Socket\n";
        assert_eq!(transports(log), []);
    }

    #[test]
    fn a_failed_bind_is_told_from_multicast_that_the_gpus_do_not_have() {
        let failure =
            "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1";
        for level in ["NCCL INFO", "transport/nvls.cc:287 NCCL WARN"] {
            let log =
                format!("h:1:1 [0] {level} {failure}\nh:1:1 [0] NCCL INFO Connected all rings\n");
            assert_eq!(failed_multicast_bind(&log), Some(failure));
        }
        let log = "h:1:1 [0] NCCL INFO NVLS multicast support is not available on dev 0\n";
        assert_eq!(failed_multicast_bind(log), None);
    }

    #[test]
    fn interleaved_messages_are_each_read() {
        let log = "h NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/dirh NCCL INFO Channel 00 : 1[1] -> 2[2] via P2P/IPC";
        assert_eq!(transports(log), [P2p, Shm]);
    }
}
