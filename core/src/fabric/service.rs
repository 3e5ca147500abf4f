//! Asks peers for turns, and gives them theirs.
//!
//! A node is in at most two turns at once: one that it has asked for, and one that it serves. Neither
//! waits for the other, so two nodes that ask each other at the same moment are both served.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::peers::choice::Choice;
use super::peers::link::{Key, Link};
use super::peers::{DEFAULT_PORT, directory, door};
use super::turn::Turn;
use super::view::Briefing;
use crate::Error;
use crate::model::settings::Settings;
use crate::model::{
    Conditions, Probe, ProbeError, ProbeReport, Reason, Target, TargetReport, TurnReport, host_list,
};
use crate::probes::rdma_fabric::orders::Role;
use crate::runner::OccupancyTracker;
use crate::worker::{Interrupt, Workers};

/// Peers that have proved the key and wait to be served, with the one that is.
const MAX_GUESTS: usize = 5;
/// How many turns are served in one period. Three are usual.
const MAX_TURNS_PER_PERIOD: u32 = 12;

/// The peer port and its key. They are made ready before any thread starts, so that a mistake stops the monitor.
pub(crate) struct PeerPort {
    listener: TcpListener,
    address: SocketAddr,
    key: Key,
}

impl PeerPort {
    /// `None` if the probe is off.
    pub fn open(settings: &Settings) -> Result<Option<Self>, Error> {
        let fabric = &settings.fabric;
        let Some(path) = fabric
            .key_file
            .as_ref()
            .filter(|_| settings.timing(Probe::RdmaFabric).enabled)
        else {
            return Ok(None);
        };
        let key = Key::read(path)
            .map_err(|why| Error::Storage(format!("fabric.key_file: {}: {why}", path.display())))?;
        let listening = listen(&fabric.listen_address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        });
        let (address, listener) = listening.map_err(|error| {
            Error::Refused(format!(
                "fabric.listen_address: cannot listen on {}: {error}",
                fabric.listen_address
            ))
        })?;
        Ok(Some(Self {
            listener,
            address,
            key,
        }))
    }
}

fn listen(address: &str) -> io::Result<TcpListener> {
    let (host, port) = host_list::split_port(address).map_err(io::Error::other)?;
    let port = port.unwrap_or(DEFAULT_PORT);
    if !host.is_empty() {
        return TcpListener::bind((host, port));
    }
    // An IPv6 socket takes IPv4 too, but the kernel may have no IPv6.
    TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
}

/// All that a turn needs of this node.
pub(crate) struct Service {
    pub(super) workers: Workers,
    pub(super) settings: Settings,
    pub(super) tracker: OccupancyTracker,
    pub(super) stop: Interrupt,
    pub(super) briefing: Arc<ArcSwap<Briefing>>,
    /// It stays the same across restarts, so that peers remember which paths have worked.
    pub(super) name: String,
    /// It is this process's alone.
    pub(super) instance: u64,
    pub(super) report: Box<dyn Fn(TurnReport) + Send + Sync>,
    address: SocketAddr,
    key: Key,
    guests: AtomicUsize,
    /// Held by the turn that is being served.
    serving: Mutex<()>,
}

impl Service {
    /// Returns the service, and the work of the thread that keeps the peer port.
    pub fn new(
        port: PeerPort,
        workers: Workers,
        settings: Settings,
        tracker: OccupancyTracker,
        stop: Interrupt,
        briefing: Arc<ArcSwap<Briefing>>,
        report: impl Fn(TurnReport) + Send + Sync + 'static,
    ) -> (Arc<Self>, impl FnOnce() + Send + 'static) {
        let service = Arc::new(Self {
            name: own_name(settings.host.as_deref().unwrap_or_default(), port.address),
            instance: fastrand::u64(..),
            workers,
            settings,
            tracker,
            stop,
            briefing,
            report: Box::new(report),
            address: port.address,
            key: port.key,
            guests: AtomicUsize::new(0),
            serving: Mutex::new(()),
        });
        let keeper = Arc::clone(&service);
        (service, move || keeper.keep_door(&port.listener))
    }

    fn keep_door(self: &Arc<Self>, listener: &TcpListener) {
        let period = self
            .settings
            .probes
            .rdma_fabric
            .period
            .min(self.settings.baseline.confirm_interval);
        let mut period_began = Instant::now();
        let mut turns = 0;
        door::keep(listener, &self.key, &self.stop, |link| {
            if period_began.elapsed() >= period {
                period_began = Instant::now();
                turns = 0;
            }
            // A peer that is turned away asks another.
            if turns >= MAX_TURNS_PER_PERIOD || self.guests.load(Ordering::Acquire) >= MAX_GUESTS {
                return;
            }
            turns += 1;
            self.guests.fetch_add(1, Ordering::AcqRel);
            let service = Arc::clone(self);
            let guest = thread::Builder::new().name("linkpulse-peer".to_owned());
            if guest.spawn(move || service.serve(link)).is_err() {
                self.guests.fetch_sub(1, Ordering::AcqRel);
            }
        });
    }

    fn serve(&self, link: Link) {
        // The peer waits for one timeout.
        if let Some(_serving) = self.serving.try_lock_for(self.timeout() / 2)
            && let Err(error) = Turn::new(self, link, Role::Asked).take()
        {
            tracing::debug!(reason = %error.reason, "a peer's turn has ended early: {}", error.detail);
        }
        self.guests.fetch_sub(1, Ordering::AcqRel);
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.probes.rdma_fabric.timeout
    }

    /// Has a turn with each of the node's steady peers. Each is reported by itself; this says only whether there was any.
    pub fn ask_peers(&self) -> ProbeReport {
        let host = self.settings.host.as_deref().unwrap_or_default();
        let fleet = directory::look_up(&self.settings.fabric.peers, self.address, host);
        let mut has_met_any = false;
        let mut errors = Vec::new();
        Choice::of(&fleet.addresses, fleet.own.as_ref().unwrap_or(&self.name)).go_through(
            |place| {
                let address = &fleet.addresses[place];
                let link = self
                    .stop
                    .check()
                    .and_then(|()| Link::connect(address, &self.key, &self.stop));
                let Err(error) = link.and_then(|link| Turn::new(self, link, Role::Asking).take())
                else {
                    has_met_any = true;
                    return true;
                };
                // After trouble of our own, a spare peer would fare no better.
                let is_own = error.reason != Reason::PeerLost;
                errors.push(if is_own {
                    error
                } else {
                    error.context(address)
                });
                is_own
            },
        );
        let target = if has_met_any {
            TargetReport::measured(&Target::All, Vec::new(), Conditions::default())
        } else {
            TargetReport::unmeasured(&Target::All, why_no_turn(errors))
        };
        ProbeReport::new(Probe::RdmaFabric, vec![target])
    }
}

fn own_name(host: &str, address: SocketAddr) -> String {
    if !address.ip().is_unspecified() {
        return format!("{host} at {address}");
    }
    if address.port() == DEFAULT_PORT {
        return host.to_owned();
    }
    format!("{host}:{}", address.port())
}

/// Never a failure of the node: an adapter that fails by itself is for `rdma_loopback` to find.
fn why_no_turn(mut errors: Vec<ProbeError>) -> ProbeError {
    errors.sort_by_key(|error| error.reason == Reason::PeerLost);
    let Some(error) = errors.into_iter().next() else {
        return Reason::NoPeers.because("fabric.peers names no other node");
    };
    if !error.reason.speaks_against_node() {
        return error;
    }
    Reason::NoPeers.because(format_args!(
        "no turn with a peer has come about: {}",
        error.detail
    ))
}
