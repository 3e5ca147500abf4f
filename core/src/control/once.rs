//! Commands that read or probe the node once, without a monitor.

use crate::Error;
use crate::doctor::Remark;
use crate::model::settings::Settings;
use crate::model::{
    Cabling, Depth, Inventory, InventorySource, Probe, ProbeReport, Reason, Topology,
};
use crate::runner::{OccupancyTracker, PassiveRunner, RunRequest, Runner};
use crate::store::{Purpose, StateDir};
use crate::topology::ExpectedGpus;
use crate::worker::{Interrupt, Workers};

/// Runs one probe once, enabled or not, under the same guard and deadline as a monitor does,
/// and judges nothing.
///
/// # Errors
/// If a setting is wrong. A busy, absent or broken device is told in the report.
pub fn run_probe(
    workers: &Workers,
    settings: &Settings,
    probe: Probe,
) -> Result<ProbeReport, Error> {
    settings.validate()?;
    let interrupt = Interrupt::new().map_err(Error::Resources)?;
    // A survey leaves out what only a disabled probe would need.
    let mut settings = settings.clone();
    settings.enable(probe);
    let tracker = OccupancyTracker::new(workers, &settings);
    if probe.is_passive() {
        return Ok(PassiveRunner::new(probe).run(workers, &settings, &tracker, &interrupt));
    }
    let request = RunRequest {
        probe,
        not_due: Vec::new(),
        depth: Depth::Routine,
    };
    let mut runner = Runner::new(workers.clone(), settings, tracker, interrupt);
    let mut report = ProbeReport::new(probe, Vec::new());
    let mut round = runner.round(ExpectedGpus::default());
    round.run(&[request], |finished| report = finished);
    Ok(report)
}

/// What the node has and how it is connected. What could not be read is listed in
/// [`Topology::unread`].
///
/// # Errors
/// If a setting is wrong, or no worker can be started.
pub fn inventory(workers: &Workers, settings: &Settings) -> Result<Topology, Error> {
    Ok(take_inventory(workers, settings, Depth::Routine)?.topology)
}

/// Reviews whether the node is set up for fast collectives. It measures nothing, so it may run
/// beside jobs.
///
/// # Errors
/// As [`inventory`].
pub fn doctor(workers: &Workers, settings: &Settings) -> Result<Vec<Remark>, Error> {
    let inventory = take_inventory(workers, settings, Depth::Thorough)?;
    Ok(crate::doctor::review(&inventory))
}

fn take_inventory(
    workers: &Workers,
    settings: &Settings,
    depth: Depth,
) -> Result<Inventory, Error> {
    settings.validate()?;
    let interrupt = Interrupt::new().map_err(Error::Resources)?;
    // Whoever asks may be the one who does the maintenance, so a pause does not forbid this. It
    // only waits for it, by the lease.
    let dir = StateDir::locate(&settings.state);
    let lease = if dir.is_used() {
        dir.lease(&Purpose::default())
    } else {
        None
    };
    let cabling = Cabling::default();
    let report = workers.observe(settings, Probe::Topology, depth, cabling, lease, &interrupt);
    let failure = report
        .targets
        .iter()
        .find(|target| target.reason != Reason::Measured)
        .map(|target| target.detail.clone());
    let Some(mut inventory) = report.inventory().cloned() else {
        return Err(Error::Inventory(failure.unwrap_or_default()));
    };
    // What sysfs shows has come, so it is the driver that the worker hung or died on.
    if let Some(failure) = failure {
        inventory.add_unread(InventorySource::Driver, failure);
    }
    Ok(inventory)
}
