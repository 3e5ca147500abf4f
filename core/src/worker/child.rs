//! The life of a worker process.

use std::io;

use super::protocol::{Hello, Job, Message, VERSION, Work};
use crate::model::TargetReport;
use crate::probes::{Bench, observe_in_worker, peer, survey};
use crate::sys::channel::Channel;
use crate::sys::process::{self, Role};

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
    let Job { settings, work } = channel.receive()?;
    match work {
        Work::Survey => channel.send(&Message::Surveyed(survey::take(&settings))),
        Work::Observe { probe, thorough } => {
            let report = observe_in_worker(probe, &settings, thorough, |seen| drop(channel.send(&Message::Saw(seen))));
            channel.send(&Message::Measured(report))
        }
        Work::Measure { probe, subjects } => {
            let bench = Bench::prepare(settings, &subjects);
            subjects.iter().try_for_each(|subject| {
                channel.send(&Message::Measured(match &bench {
                    Ok(bench) => bench.measure(probe, subject),
                    Err(obstacle) => TargetReport::unmeasured(&subject.target, obstacle.clone()),
                }))
            })
        }
    }
}
