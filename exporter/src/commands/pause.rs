//! `linkpulse pause` and `linkpulse resume`.

use std::process::ExitCode;

use linkpulse_core::{Control, Pause};

use super::output::{print, warn, warn_of_unused_state_dir};
use crate::cli::{self, Lifetime};
use crate::config::Config;

pub fn pause(config: Config, arguments: &cli::Pause) -> anyhow::Result<ExitCode> {
    let pause = requested_pause(arguments);
    let control = Control::new(config.core)?;
    if let Some(directory) = control.unused_state_dir() {
        warn_of_unused_state_dir(directory);
    }
    let (absent, gpus) = control.absent_gpus(&pause);
    if !absent.is_empty() {
        warn(&format!(
            "there is no GPU {} among this node's {gpus}, so the pause holds them all",
            absent.join(", ")
        ));
    }
    let are_devices_free = control.pause(&pause, arguments.timeout)?;

    let end = match arguments.lasting {
        Lifetime::For(duration) => format!("for {}", humantime::format_duration(duration)),
        Lifetime::UntilResumed => "until it is resumed".to_owned(),
    };
    let paused = format!("Paused as {} {end}.", pause.name);
    if are_devices_free {
        print(&format!("{paused} The devices are free."))?;
        Ok(ExitCode::SUCCESS)
    } else {
        print(&format!(
            "{paused} A worker has not let go of its devices yet."
        ))?;
        Ok(ExitCode::FAILURE)
    }
}

fn requested_pause(arguments: &cli::Pause) -> Pause {
    let mut pause = Pause::new(&arguments.name);
    if let Lifetime::For(duration) = arguments.lasting {
        pause = pause.lasting(duration);
    }
    // A prolog passes its variable on, which is empty for a job that has the whole node.
    pause.gpus = arguments
        .gpus
        .iter()
        .map(|gpu| gpu.trim().to_owned())
        .filter(|gpu| !gpu.is_empty())
        .collect();
    pause.maintenance = arguments.maintenance;
    pause
}

/// Ends the named pause, or every pause.
///
/// Nothing to resume is no error: an epilog also runs after a prolog that never did.
pub fn resume(config: Config, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let ended = Control::new(config.core)?.resume(name)?;
    if ended.is_empty() {
        print("There was no such pause.")?;
    } else {
        print(&format!("Ended {}.", ended.join(", ")))?;
    }
    Ok(ExitCode::SUCCESS)
}
