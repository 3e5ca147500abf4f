//! A worker's side of a batch: one report for each measurement.

use std::collections::BTreeSet;
use std::io;

use parking_lot::Mutex;

use super::parent::Outbox;
use super::{job_watch, prepare, processes_per_gpu};
use crate::hardware::host_load;
use crate::model::settings::Settings;
use crate::model::{Outcome, PlannedTarget, ProbeError, Reason, TargetReport, Vendor};
use crate::probes;
use crate::probes::kit::context::WorkerContext;
use crate::probes::kit::environment::Reach;
use crate::probes::spec::Measurer;
use crate::sys::shortage::ShortageWatch;
use crate::worker::protocol::{Batch, Measurement, Message};

/// If the set-up fails, each report gives that error.
pub(super) fn measure(outbox: &Outbox, settings: &Settings, batch: &Batch) -> io::Result<()> {
    // HIP opens every GPU that it can see, at once.
    for measurement in &batch.measurements {
        if measurement
            .planned
            .gpus()
            .iter()
            .any(|gpu| gpu.vendor == Vendor::Amd)
        {
            expect_own_processes(measurement, settings);
        }
    }
    let shortage = ShortageWatch::begin();
    let context = set_up(outbox, settings, batch);
    if let Ok(context) = context
        && should_open_together(batch)
    {
        open_together(outbox, context, settings, &batch.measurements)?;
    }
    let mut has_had_trouble = false;
    for of_one_probe in batch
        .measurements
        .chunk_by(|one, next| one.probe == next.probe)
    {
        // An error can spoil a context for good, and must not fail the next probe too.
        if has_had_trouble {
            return outbox.send(&Message::Retired);
        }
        let probe = of_one_probe[0].probe;
        let mut measurer = context
            .clone()
            .and_then(|context| probes::measurer(probe, context));
        for measurement in of_one_probe {
            // The load is read first, before the probe's own threads add to it.
            let host_load = host_load::read(settings);

            expect_own_processes(measurement, settings);
            let mut report = measure_one(&mut measurer, &measurement.planned, &shortage);
            report.conditions.host_load = host_load;
            has_had_trouble |=
                !matches!(report.reason.outcome(), Outcome::Ok | Outcome::Unsupported);
            outbox.send(&Message::Measured(report))?;
        }
    }
    Ok(())
}

fn set_up(
    outbox: &Outbox,
    settings: &Settings,
    batch: &Batch,
) -> Result<&'static WorkerContext, ProbeError> {
    let targets: Vec<_> = batch
        .measurements
        .iter()
        .map(|measurement| measurement.planned.clone())
        .collect();
    let context = prepare(settings.clone(), &targets, Reach::ThisNode, &[], None)?;
    job_watch::start(context, batch.watched.clone(), outbox)?;
    Ok(context)
}

fn expect_own_processes(measurement: &Measurement, settings: &Settings) {
    let per_gpu = processes_per_gpu(measurement.probe, settings);
    job_watch::expect_own_processes(&measurement.planned, per_gpu);
}

fn gpu_addresses(measurements: &[Measurement]) -> BTreeSet<&str> {
    let gpus = measurements
        .iter()
        .flat_map(|measurement| measurement.planned.gpus());
    gpus.map(|gpu| gpu.address.as_str()).collect()
}

/// A first target that has all the GPUs opens them at once by itself.
fn should_open_together(batch: &Batch) -> bool {
    let all = &batch.measurements;
    let lacks_some = |first: &Measurement| first.planned.gpus().len() < gpu_addresses(all).len();
    batch.opens_gpus_together && all.first().is_some_and(lacks_some)
}

/// Makes every GPU's context at once, and keeps the parent told of those that are not done.
fn open_together(
    outbox: &Outbox,
    context: &WorkerContext,
    settings: &Settings,
    measurements: &[Measurement],
) -> io::Result<()> {
    for measurement in measurements {
        expect_own_processes(measurement, settings);
    }
    let tell_parent = |unopened: &BTreeSet<&str>| {
        let gpus = unopened.iter().map(|gpu| gpu.to_string()).collect();
        outbox.send(&Message::Opening { gpus })
    };
    let addresses = gpu_addresses(measurements);
    tell_parent(&addresses)?;
    let unopened = Mutex::new(addresses.clone());
    context.make_contexts(addresses, |address| {
        let mut unopened = unopened.lock();
        unopened.remove(address);
        // If the parent has gone, sending the next report fails too.
        let _ = tell_parent(&unopened);
    });
    if unopened.into_inner().is_empty() {
        return Ok(());
    }
    // The runtime did not start. Each target will meet that error itself.
    tell_parent(&BTreeSet::new())
}

fn measure_one(
    measurer: &mut Result<Measurer, ProbeError>,
    planned: &PlannedTarget,
    shortage: &ShortageWatch,
) -> TargetReport {
    let measured = match measurer {
        Ok(measurer) => measurer(planned),
        Err(error) => Err(error.clone()),
    };
    // A probe may also give wrong data as a report, which no shortage discards.
    let measured = match measured {
        Ok(report) if report.reason == Reason::WrongData => Ok(report),
        measured => shortage.vet(measured),
    };
    let mut report =
        measured.unwrap_or_else(|error| TargetReport::unmeasured(&planned.target, error));
    report.conditions.numa_node = planned.numa_node();
    report
}
