//! The life of one processing element, in a process of its own.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::settings::Libraries;
use crate::model::{ProbeError, Vendor};
use crate::probes::kit::pattern::{POISON, Pattern};
use crate::probes::kit::staging::Staging;
use crate::probes::kit::sweep::Step;
use crate::probes::kit::threads::in_parallel;
use crate::sys::channel::Channel;
use crate::sys::gpu::{Device, Runtime};
use crate::sys::nvshmem::{Element, Nvshmem, UniqueId};
use crate::sys::shortage::ShortageWatch;

/// All elements must make the same calls, so this cannot depend on a time.
const BARRIERS: u32 = 8;

/// What the worker tells an element as it starts.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub libraries: Libraries,
    /// NVSHMEM's host library.
    pub library: PathBuf,
    /// The PCI address of the element's GPU.
    pub address: String,
    /// The element's number, and how many elements there are.
    pub index: u32,
    pub count: u32,
    /// The size of the largest put.
    pub words: usize,
    pub pattern: Pattern,
}

/// What an element tells the worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// From the first element, for the worker to pass on to all.
    Id(UniqueId),
    Done(Measurement),
    Failed(ProbeError),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Measurement {
    /// The time of one put.
    pub put_seconds: f64,
    /// The time of one barrier.
    pub barrier_seconds: f64,
    pub library_version: String,
}

pub(super) fn serve(assignment: &Assignment, mut channel: Channel) -> io::Result<()> {
    let shortage = ShortageWatch::begin();
    match shortage.vet(serve_steps(assignment, &mut channel, &shortage)) {
        Ok(()) => Ok(()),
        Err(error) => channel.send(&Message::Failed(error)),
    }
}

/// Measures each step that the worker asks for, until it is killed. Its memory must stay until the other elements are done.
fn serve_steps(
    assignment: &Assignment,
    channel: &mut Channel,
    shortage: &ShortageWatch,
) -> Result<(), ProbeError> {
    let &Assignment {
        index,
        count,
        words,
        pattern,
        ..
    } = assignment;
    let ((nvshmem, id), device) = in_parallel(
        || bootstrap(assignment, channel),
        || Runtime::load(&assignment.libraries, Vendor::Nvidia)?.open(&assignment.address),
    )?;
    let element = nvshmem.join(&device, id, index, count)?;
    let source = element.allocate(words)?;
    let destination = element.allocate(words)?;
    let staging = Staging::new(&device, words)?;
    let own_pattern = pattern.of_rank(index);
    staging.write(&device, source, own_pattern.words())?;
    let next = (index + 1) % count;
    let previous_pattern = pattern.of_rank((index + count - 1) % count);

    loop {
        let step: Step = channel
            .receive()
            .map_err(ProbeError::system("read the next step"))?;
        let destination = destination.part(0, step.size_bytes as usize / size_of::<u32>());
        let put = || element.put(source, destination, next);
        time(&element, &device, step.warmups.max(1), put)?;
        device.fill(destination, POISON)?;
        let put_seconds = time(&element, &device, step.iterations, put)?;
        let barrier_seconds = time(&element, &device, BARRIERS, || element.barrier())?;

        // It has put to the next element, and verifies what the previous one has put here.
        let expected = previous_pattern.words();
        staging.verify(&device, &assignment.address, destination, expected)?;
        shortage.check()?;
        let measurement = Measurement {
            put_seconds,
            barrier_seconds,
            library_version: nvshmem.version(),
        };
        channel
            .send(&Message::Done(measurement))
            .map_err(ProbeError::system("answer"))?;
    }
}

/// Loads the library, and gets the id that all elements share. The first element makes it.
fn bootstrap(
    assignment: &Assignment,
    channel: &mut Channel,
) -> Result<(Nvshmem, UniqueId), ProbeError> {
    let nvshmem = Nvshmem::load(&assignment.library)?;
    if assignment.index == 0 {
        let id = nvshmem.unique_id()?;
        channel
            .send(&Message::Id(id))
            .map_err(ProbeError::system("give the id"))?;
    }
    let id = channel
        .receive()
        .map_err(ProbeError::system("get the id"))?;
    Ok((nvshmem, id))
}

/// Enqueues an operation `times` times between two barriers, and returns the mean seconds of one.
fn time(
    element: &Element,
    device: &Device,
    times: u32,
    operation: impl Fn(),
) -> Result<f64, ProbeError> {
    element.barrier();
    device.start_stopwatch()?;
    for _ in 0..times {
        operation();
    }
    device.stop_stopwatch()?;
    element.barrier();
    Ok(device.read_stopwatch()? / f64::from(times))
}
