//! The life of a worker process.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::protocol::{Hello, Job, Message, VERSION, Work};
use crate::model::{Probe, Subject, TargetReport};
use crate::probes::{Bench, observe_in_worker, peer, survey};
use crate::sys::channel::Channel;
use crate::sys::process::{self, Role};

const LIST_PROCESSES_EVERY: Duration = Duration::from_millis(50);

pub(super) fn serve(role: Role) -> ! {
    let served = process::become_child().and_then(match role {
        Role::Worker => work,
        Role::Peer => peer::serve,
    });
    if let Err(error) = &served {
        eprintln!("{role:?}: {error}");
    }
    process::exit_now(served.is_err().into())
}

fn work(mut channel: Channel) -> io::Result<()> {
    channel.send(&Hello { version: VERSION.to_owned() })?;
    // Open until the process ends.
    std::mem::forget(channel.receive_descriptor()?);
    let Job { settings, work } = channel.receive()?;
    match work {
        Work::Survey => channel.send(&Message::Surveyed(survey::take(&settings))),
        Work::Observe { probe, thorough } => {
            let report = observe_in_worker(probe, &settings, thorough, |seen| drop(channel.send(&Message::Saw(seen))));
            channel.send(&Message::Measured(report))
        }
        Work::Measure { probe, subjects, watched } => match Bench::prepare(settings, &subjects) {
            // Never dropped: the lookout uses it until the process is killed.
            Ok(bench) => measure(Box::leak(Box::new(bench)), probe, &subjects, watched, channel),
            Err(obstacle) => subjects.iter().try_for_each(|subject| {
                channel.send(&Message::Measured(TargetReport::unmeasured(&subject.target, obstacle.clone())))
            }),
        },
    }
}

/// The driver also lists the jobs whose open files the monitor may not look at, so it is asked meanwhile.
fn measure(
    bench: &'static Bench,
    probe: Probe,
    subjects: &[Subject],
    watched: Vec<String>,
    channel: Channel,
) -> io::Result<()> {
    static OPENED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let opened = || OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    let channel: &Mutex<Channel> = Box::leak(Box::new(Mutex::new(channel)));
    let send = move |message| channel.lock().unwrap_or_else(PoisonError::into_inner).send(&message);

    if !watched.is_empty() {
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(LIST_PROCESSES_EVERY);
                // The count comes first, since we may open the GPU at any moment.
                let has_stranger = |gpu: &&String| bench.process_count(gpu) > usize::from(opened().contains(*gpu));
                if let Some(gpu) = watched.iter().find(has_stranger) {
                    return send(Message::Stranger(gpu.clone()));
                }
            }
        })?;
    }
    subjects.iter().try_for_each(|subject| {
        opened().extend(subject.gpus().iter().map(|gpu| gpu.address.clone()));
        send(Message::Measured(bench.measure(probe, subject)))
    })
}
