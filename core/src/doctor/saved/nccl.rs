//! A job's log at `NCCL_DEBUG=INFO` or `WARN`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Review, list};
use crate::doctor::nccl_settings;
use crate::formats::nccl_log::{self, Message};
use crate::model::{Cause, Level, Transport, text};

/// Bounds each list, whatever the log holds.
const MAX_KEPT: usize = 4096;
const MAX_OTHER_WARNINGS: usize = 5;

/// Warnings that show a cause, each by the phrases that it has. The first that fits counts.
const KNOWN_WARNINGS: &[(&[&str], Cause)] = &[
    (&["Failed to bind NVLink SHARP"], Cause::FabricFault),
    (&["system not yet initialized"], Cause::FabricFault),
    (&["uncorrectable NVLink error"], Cause::NvlinkErrors),
    (
        &["P2P is disabled between NVLINK connected"],
        Cause::PeerAccessLost,
    ),
    (
        &["Call to ibv_", "Cannot allocate memory"],
        Cause::MemlockTooLow,
    ),
    (&["Call to ibv_reg_", "Bad address"], Cause::GpudirectLost),
    (
        &["Call to ibv_modify_qp failed", "Invalid argument"],
        Cause::GidMoved,
    ),
    (&["Unable to open device"], Cause::AdapterInaccessible),
    (
        &["Call to ibv_open_device failed"],
        Cause::AdapterInaccessible,
    ),
    (&["shared memory segment", "creating"], Cause::ShmTooSmall),
    (&["failed to extend /dev/shm"], Cause::ShmTooSmall),
    (&["async", "port error"], Cause::PortFlapping),
    (&["async fatal event"], Cause::AdapterError),
];
/// An RDMA transfer has failed. Old releases have a space before the colon.
const FAILED_TRANSFER: &str = "Got completion";

type Hosts = BTreeSet<String>;

/// What the log has shown so far.
#[derive(Default)]
struct Log {
    has_messages: bool,
    versions: BTreeSet<String>,
    settings: BTreeSet<(String, String)>,
    transports: BTreeMap<Transport, Hosts>,
    with_gpudirect: Hosts,
    without_adapter: Hosts,
    /// By cause, its first message and who has logged one.
    known_warnings: BTreeMap<Cause, (String, Hosts)>,
    failed_transfers: Option<(String, Hosts)>,
    other_warnings: Vec<String>,
}

pub(super) fn review<'a>(lines: impl Iterator<Item = &'a str>, review: &mut Review) {
    let mut log = Log::default();
    for line in lines {
        if let Some(version) = nccl_log::version(line) {
            keep(&mut log.versions, version);
        }
        for message in nccl_log::messages(line) {
            log.add(&message);
        }
    }
    if !log.has_messages && log.versions.is_empty() {
        return;
    }
    log.review_warnings(review);
    log.review_versions(review);
    for (name, value) in &log.settings {
        nccl_settings::review_logged(name, value, review);
    }
    log.review_transports(review);
}

fn keep(kept: &mut BTreeSet<String>, item: &str) {
    if kept.len() < MAX_KEPT && !kept.contains(item) {
        kept.insert(item.to_owned());
    }
}

fn names<'a>(hosts: impl IntoIterator<Item = &'a String>) -> String {
    let hosts = hosts.into_iter();
    list(hosts.map(|host| {
        if host.is_empty() {
            "a rank"
        } else {
            host.as_str()
        }
    }))
}

impl Log {
    fn add(&mut self, message: &Message) {
        self.has_messages = true;
        if message.is_warning {
            self.add_warning(message);
        } else if let Some(transport) = nccl_log::transport(message.text) {
            keep(self.transports.entry(transport).or_default(), message.host);
            if message.text.contains("/GDRDMA") {
                keep(&mut self.with_gpudirect, message.host);
            }
        } else if let Some((name, value)) = nccl_log::setting(message.text) {
            if self.settings.len() < MAX_KEPT {
                self.settings.insert((name.to_owned(), value.to_owned()));
            }
        } else if message.text.starts_with("NET/IB : No device found") {
            keep(&mut self.without_adapter, message.host);
        }
    }

    fn add_warning(&mut self, message: &Message) {
        let first = || (text::one_line(message.text), Hosts::new());
        let known = KNOWN_WARNINGS
            .iter()
            .find(|(phrases, _)| phrases.iter().all(|phrase| message.text.contains(phrase)));
        if let Some((_, cause)) = known {
            let (_, hosts) = self.known_warnings.entry(*cause).or_insert_with(first);
            keep(hosts, message.host);
        } else if message.text.contains(FAILED_TRANSFER) {
            let (_, hosts) = self.failed_transfers.get_or_insert_with(first);
            keep(hosts, message.host);
        } else if self.other_warnings.len() < MAX_OTHER_WARNINGS {
            let warning = text::one_line(message.text);
            if !self.other_warnings.contains(&warning) {
                self.other_warnings.push(warning);
            }
        }
    }

    fn review_warnings(&self, review: &mut Review) {
        for (cause, (message, hosts)) in &self.known_warnings {
            // These two leave NCCL running. After any other, its call fails.
            let is_survived = matches!(cause, Cause::PortFlapping | Cause::AdapterInaccessible);
            let level = if is_survived {
                Level::Warning
            } else {
                Level::Fault
            };
            review.finding(*cause, level, &names(hosts), message);
        }
        if let Some((message, hosts)) = &self.failed_transfers {
            review.fault(
                "rdma_transfer",
                format!("{}: {message}", names(hosts)),
                "See first whether the peer's process had died. If not, run `linkpulse status` on both ends: it names a bad cable.",
            );
        }
        for warning in &self.other_warnings {
            review.unseen(
                "nccl_warning",
                format!("a warning that linkpulse does not know: {warning}"),
                "",
            );
        }
    }

    fn review_versions(&self, review: &mut Review) {
        let versions = names(&self.versions);
        match self.versions.len() {
            0 => {}
            1 => review.ok("nccl", versions),
            _ => review.warning(
                "nccl",
                format!("the log has the versions {versions}"),
                "Give all ranks of one job the same NCCL.",
            ),
        }
    }

    fn review_transports(&self, review: &mut Review) {
        const TOPIC: &str = "transports";
        if self.transports.is_empty() {
            review.unseen(
                TOPIC,
                "the log names no path between ranks",
                "Run the job with NCCL_DEBUG=INFO, up to its first collective.",
            );
            return;
        }
        let used: Vec<_> = self
            .transports
            .keys()
            .map(|transport| transport.code())
            .collect();
        review.ok(TOPIC, format!("NCCL used {}", used.join(", ")));

        let fallback = Cause::TransportFallback.code();
        if let Some(hosts) = self.transports.get(&Transport::Socket) {
            let mut found = format!("{}: traffic goes over TCP sockets", names(hosts));
            if !self.without_adapter.is_empty() {
                found += &format!(
                    "; NCCL found no RDMA adapter on {}",
                    names(&self.without_adapter)
                );
            }
            review.warning(fallback, found, "If the nodes have RDMA, give the job /dev/infiniband and the verbs libraries, and check NCCL_IB_HCA.");
        }
        if let Some(hosts) = self.transports.get(&Transport::Shm) {
            let found = format!(
                "{}: traffic between GPUs goes through host memory",
                names(hosts)
            );
            review.warning(fallback, found, "That is usual for GeForce cards, and between sockets without NVLink. Otherwise run `linkpulse doctor` on the node.");
        }
        if let Some(hosts) = self.transports.get(&Transport::Ib)
            && !hosts.is_subset(&self.with_gpudirect)
        {
            let without = names(hosts.difference(&self.with_gpudirect));
            review.finding(
                Cause::GpudirectLost,
                Level::Warning,
                &without,
                "RDMA goes through host memory, without GPUDirect",
            );
        }
    }
}
