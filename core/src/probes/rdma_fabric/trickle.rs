//! The worker that exchanges datagrams, on all ports at once. It may run beside jobs.

use std::thread;
use std::time::{Duration, Instant};

use super::lane::{Lane, RECEIVES};
use super::orders::{Coordinator, Partner, Role};
use crate::hardware::{netdev, rdma};
use crate::model::settings::Settings;
use crate::model::{Mailbox, OpenPort, ProbeError, RdmaPort, Reason, Tally, interface_counter};
use crate::probes::kit::ports::{is_ours, require_usable};
use crate::probes::kit::rdma::traffic::TrafficWatch;
use crate::probes::kit::rdma::{marking, route};
use crate::sys::verbs::datagrams::DatagramQueue;

/// Datagrams go out in a small batch each time, so that the process mostly sleeps.
const TICK: Duration = Duration::from_millis(5);
/// Pings keep a core busy, so they end after this long in any case, and sleep once nothing has come for a while.
const MAX_PINGING: Duration = Duration::from_millis(200);
const MAX_SPINNING: Duration = Duration::from_millis(2);
/// A missing datagram is waited for through so many ticks without any arrival. Ticks, and not a time, so that a stall does not count.
const PATIENCE_TICKS: u32 = 50;

/// The counters of damage on the wire, which congestion does not move.
const PHYSICAL_COUNTERS: [&str; 6] = [
    "symbol_error",
    "port_rcv_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
    interface_counter::CRC_ERRORS,
    interface_counter::FEC_UNCORRECTABLE_BLOCKS,
];

pub(super) fn serve(
    settings: &Settings,
    coordinator: &mut impl Coordinator,
) -> Result<(), ProbeError> {
    let () = coordinator.next_order()?;
    let (ports, mut queues) = open_ports(settings)?;
    coordinator.answer(&ports)?;

    let partners: Vec<Partner> = coordinator.next_order()?;
    let marking = marking::of_jobs(settings);
    let mut lanes = Vec::new();
    let mut watches = Vec::new();
    for partner in &partners {
        let queue = queues.get_mut(partner.port).and_then(Option::take);
        let (
            Some(queue),
            Some(OpenPort {
                port,
                mailbox: Some(own),
            }),
        ) = (queue, ports.get(partner.port))
        else {
            return Err(
                Reason::WorkerBroken.because("a partner was given for a port that is not open")
            );
        };
        lanes.push(Lane::new(
            queue,
            *own,
            port.rate_bytes_per_second,
            partner,
            marking,
        ));
        watches.push((port, TrafficWatch::begin(settings, port)));
    }
    send_all(&mut lanes);
    coordinator.answer(&())?;

    exchange_pings(&mut lanes, coordinator.next_order()?);
    coordinator.answer(&())?;

    let () = coordinator.next_order()?;
    wait_for_stragglers(&mut lanes);
    let tally = |(lane, (port, watch)): (&Lane, &(&RdmaPort, TrafficWatch))| Tally {
        is_loaded: watch.sign_of_job(settings, port).is_some(),
        physical_errors: physical_errors(settings, port),
        ..lane.tally()
    };
    let tallies: Vec<_> = lanes.iter().zip(&watches).map(tally).collect();
    coordinator.answer(&tallies)
}

/// Ports that are down are listed too: the peer wants to know. It fails only if none opens although one is up.
fn open_ports(
    settings: &Settings,
) -> Result<(Vec<OpenPort>, Vec<Option<DatagramQueue>>), ProbeError> {
    let mut ports = Vec::new();
    let mut queues = Vec::new();
    let mut first_error = None;
    for port in rdma::ports(settings)
        .into_iter()
        .filter(|port| is_ours(port, settings))
    {
        let (queue, mailbox) = match open(settings, &port) {
            Ok((queue, mailbox)) => (Some(queue), Some(mailbox)),
            Err(error) => {
                if error.reason != Reason::PortInactive {
                    first_error.get_or_insert(error);
                }
                (None, None)
            }
        };
        ports.push(OpenPort { port, mailbox });
        queues.push(queue);
    }
    match first_error {
        Some(error) if queues.iter().all(Option::is_none) => Err(error),
        _ if ports.is_empty() => Err(Reason::NoAdapter.because("no RDMA adapter")),
        _ => Ok((ports, queues)),
    }
}

fn open(settings: &Settings, port: &RdmaPort) -> Result<(DatagramQueue, Mailbox), ProbeError> {
    require_usable(port)?;
    let directory = rdma::directory(settings, port);
    let route = route::find(port, &directory)?[0];
    let queue = DatagramQueue::open(&port.device, route, RECEIVES)?;
    let mailbox = Mailbox {
        queue: queue.address(),
        partition: route::partition_key(&directory, route.pkey_index).unwrap_or(0),
        token: fastrand::u32(..),
    };
    Ok((queue, mailbox))
}

/// Each tick allows one tick's worth, however late it comes, so a stall is never made up for by a burst.
fn send_all(lanes: &mut [Lane]) {
    let mut allowances = vec![Duration::ZERO; lanes.len()];
    while !lanes.iter().all(Lane::has_sent_all) {
        thread::sleep(TICK);
        for (lane, allowance) in lanes.iter_mut().zip(&mut allowances) {
            *allowance += TICK;
            while *allowance >= lane.gap && !lane.has_sent_all() {
                *allowance -= lane.gap;
                lane.send_next();
            }
            lane.receive();
        }
    }
}

fn exchange_pings(lanes: &mut [Lane], role: Role) {
    let began = Instant::now();
    let mut heard_at = began;
    while !lanes.iter().all(Lane::are_pings_over) && began.elapsed() < MAX_PINGING {
        for lane in lanes.iter_mut().filter(|lane| !lane.are_pings_over()) {
            if role == Role::Asking {
                lane.ping();
            }
            if lane.receive() {
                heard_at = Instant::now();
            }
        }
        if heard_at.elapsed() > MAX_SPINNING {
            thread::sleep(MAX_SPINNING);
        } else {
            thread::yield_now();
        }
    }
}

fn wait_for_stragglers(lanes: &mut [Lane]) {
    let mut quiet_ticks = 0;
    loop {
        quiet_ticks += 1;
        for lane in lanes.iter_mut() {
            if lane.receive() {
                quiet_ticks = 0;
            }
        }
        if quiet_ticks >= PATIENCE_TICKS || lanes.iter().all(Lane::has_received_all) {
            return;
        }
        thread::sleep(TICK);
    }
}

fn physical_errors(settings: &Settings, port: &RdmaPort) -> Option<u64> {
    let is_physical = |name: &str| PHYSICAL_COUNTERS.contains(&name);
    let mut counters = rdma::counters(&rdma::directory(settings, port), is_physical);
    counters.extend(netdev::counters(&settings.path.sysfs, port));
    let physical = counters.into_iter().filter(|(name, _)| is_physical(name));
    physical.map(|(_, count)| count).reduce(u64::saturating_add)
}
