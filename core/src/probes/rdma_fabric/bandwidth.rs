//! The worker that measures bandwidth between two idle nodes, one port and one direction at a time.

use std::slice;

use super::orders::{Coordinator, Written};
use crate::model::settings::Settings;
use crate::model::{ProbeError, RdmaPort, Reason, WriteOffer, Writes};
use crate::probes::kit::rdma::timing::{self, Load, PILOT_BYTES, Writer};
use crate::probes::kit::rdma::traffic;
use crate::probes::kit::rdma::writes::WriteEnd;
use crate::probes::kit::threads::move_thread_near;

/// Serves one port after another, until it is killed.
pub(super) fn serve(
    settings: &Settings,
    coordinator: &mut impl Coordinator,
) -> Result<(), ProbeError> {
    // The buffer is the message, and then room for the pilot.
    let size = timing::aligned(settings.probes.rdma_fabric.size as usize);
    loop {
        let port: RdmaPort = coordinator.next_order()?;
        if let Some(place) = &port.pci {
            move_thread_near(&settings.path.sysfs, &place.address);
        }
        let mut end = WriteEnd::open(settings, &port, size + PILOT_BYTES).ok();
        coordinator.answer(&end.as_ref().map(WriteEnd::offer))?;

        let peer: Option<WriteOffer> = coordinator.next_order()?;
        let has_joined = match (&mut end, peer) {
            (Some(end), Some(peer)) => end.join(settings, &peer).is_ok(),
            _ => false,
        };
        coordinator.answer(&has_joined)?;

        let may_write: bool = coordinator.next_order()?;
        let written = match &mut end {
            Some(end) if may_write => write(end, size, settings).ok(),
            _ => None,
        };
        coordinator.answer(&written)?;

        let from_peer = coordinator.next_order()?;
        // The watch also gives the last writes time to land: a completion says only that the adapter has the data.
        let is_disturbed = traffic::sign_of_job_on(settings, &[&port]).is_some();
        let writes = match (&end, from_peer) {
            _ if is_disturbed => Writes::Disturbed,
            (Some(end), Some(written)) => verify(end, written),
            _ => Writes::Failed,
        };
        coordinator.answer(&writes)?;
    }
}

fn write(end: &mut WriteEnd, size: usize, settings: &Settings) -> Result<Written, ProbeError> {
    let pilot = size..size + PILOT_BYTES;
    // The first write also pays for whatever the path sets up on first use.
    end.time_write(pilot.clone())?;
    let rate = PILOT_BYTES as f64 / end.time_write(pilot)?;
    let load = Load::fitting(
        size,
        rate,
        settings.probes.rdma_fabric.timeout / TIMEOUT_SHARES / RUNS,
    );
    Ok(Written {
        bytes: load.message_bytes,
        bytes_per_second: best_bandwidth(end, &load)?,
    })
}

/// A run lasts about 12 ms, so one stall of the host would make it read as a slow cable.
fn best_bandwidth(end: &mut impl Writer, load: &Load) -> Result<f64, ProbeError> {
    let mut best = 0.0;
    for _ in 0..RUNS {
        best = timing::bandwidth(end, load)?.max(best);
    }
    Ok(best)
}

const RUNS: u32 = 3;

/// A slow path gets a load that fits this fraction of the timeout, since both nodes' other probes wait meanwhile.
const TIMEOUT_SHARES: u32 = 4;

fn verify(end: &WriteEnd, written: Written) -> Writes {
    match end.verify(
        slice::from_ref(&(0..written.bytes)),
        "after a peer's writes",
    ) {
        Ok(()) => Writes::Verified(written.bytes_per_second),
        Err(error) if error.reason == Reason::WrongData => Writes::WrongData,
        Err(_) => Writes::Failed,
    }
}
