//! `linkpulse history`: what has happened on the node, from its state directory.

use std::process::ExitCode;

use anyhow::ensure;
use linkpulse_core::history::{History, HourlyReading};
use linkpulse_core::{Control, Timestamp};

use super::output::{print, print_json, warn, warn_of_unused_state_dir};
use crate::cli::{self, Series};
use crate::config::Config;
use crate::render::history::{EVENTS_HEADER, event_row, readings_by_hour, readings_overview};
use crate::render::{GpuNames, Screen, Tone, count_of};

pub fn run(config: Config, arguments: &cli::History) -> anyhow::Result<ExitCode> {
    let until = arguments
        .until
        .unwrap_or(Timestamp::from_unix_seconds(f64::MAX));
    ensure!(arguments.since < until, "--since must be before --until");
    let control = Control::new(config.core)?;
    let mut history = control.history(arguments.since, until)?;
    if history == History::default()
        && let Some(directory) = control.unused_state_dir()
    {
        warn_of_unused_state_dir(directory);
    }
    if history.unreadable_lines > 0 {
        warn(&format!(
            "left out {} that cannot be read, as after a crash",
            count_of(history.unreadable_lines, "line")
        ));
    }
    history
        .events
        .retain(|event| !(arguments.no_jobs && event.is_of_job()));
    history
        .readings
        .retain(|reading| is_among(reading, &arguments.series));

    if arguments.output.json {
        print_json(&history)?;
    } else {
        print(&text(&history, arguments, &control.gpus_on_bus()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn is_among(reading: &HourlyReading, series: &Series) -> bool {
    series.probe.is_none_or(|probe| probe == reading.probe)
        && series
            .measure
            .is_none_or(|measure| measure == reading.measure)
        && series
            .target
            .as_ref()
            .is_none_or(|target| *target == reading.target)
}

fn text(history: &History, arguments: &cli::History, gpus_on_bus: &[String]) -> String {
    let gpus = GpuNames::by_address(gpus_on_bus.to_vec());
    let Series {
        probe,
        target,
        measure,
    } = &arguments.series;
    let mut screen = Screen::default();
    if probe.is_some() || target.is_some() || measure.is_some() {
        for table in readings_by_hour(&history.readings, &gpus) {
            screen.block(&table);
        }
    } else {
        screen.block(&readings_overview(&history.readings));
        // The events come last, so that the latest are what stays on the screen.
        screen.table(
            &EVENTS_HEADER,
            history
                .events
                .iter()
                .map(|event| event_row(event, &gpus))
                .collect(),
        );
    }
    if screen.height() == 0 {
        screen.line(
            Tone::Plain,
            format!(
                "Nothing of that kind is recorded from {} UTC on.",
                arguments.since
            ),
        );
    }
    screen.finish()
}
