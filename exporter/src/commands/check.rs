//! `linkpulse check`: probes once and judges.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use linkpulse_core::{Check, Control, ProbeStatus, Reading, Reference, Snapshot, Verdict, Workers};

use crate::config::Config;
use crate::render::{self, GpuNames};
use crate::{cli, input};

/// How many low readings and failures the progress names.
const MAX_SHOWN: usize = 4;

pub fn run(config: Config, workers: &Workers, arguments: &cli::Check) -> anyhow::Result<ExitCode> {
    let mut check = Check::default();
    check.probes = arguments.probes.clone();
    check.timeout = arguments.timeout;
    if let Some(path) = &arguments.reference {
        check.reference = Some(input::parse(path, Reference::parse)?);
    }
    let confirm_interval = config.core.baseline.confirm_interval;
    let control = Control::new(config.core)?;
    if arguments.output.quiet || !io::stderr().is_terminal() {
        return super::print_verdict(&control.check(workers, &check)?, &arguments.output);
    }

    let started = Instant::now();
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg}")?);
    let checked = control.check_with_progress(workers, &check, |snapshot| {
        let until_timeout = check.timeout.saturating_sub(started.elapsed());
        bar.set_message(progress(snapshot, confirm_interval, until_timeout));
    });
    bar.finish_and_clear();
    super::print_verdict(&checked?, &arguments.output)
}

/// What is being repeated, and how long that should take.
fn progress(snapshot: &Snapshot, confirm_interval: Duration, until_timeout: Duration) -> String {
    let gpus = GpuNames::of(snapshot.topology.as_deref());
    let mut doubts = Vec::new();
    let mut longest = Duration::ZERO;
    for probe in &snapshot.probes {
        for reading in probe.readings.iter().filter(|reading| is_in_doubt(reading)) {
            doubts.push(describe(probe, reading, &gpus));
            longest = longest.max(time_to_confirm(reading, confirm_interval));
        }
        for target in render::unreported_failures(probe) {
            doubts.push(format!(
                "  {} failed on {}: {}",
                probe.probe,
                gpus.describe(&target.target),
                target.reason
            ));
        }
    }
    if doubts.is_empty() {
        return format!("Probing; at most {} left.", render::span(until_timeout));
    }
    let time_left = if longest.is_zero() || longest > until_timeout {
        format!("at most {}", render::span(until_timeout))
    } else {
        format!("about {}", render::span(longest))
    };
    if doubts.len() > MAX_SHOWN {
        let more = doubts.split_off(MAX_SHOWN).len();
        doubts.push(format!("  and {more} more"));
    }
    render::sanitize(&format!(
        "Repeating until it is certain; {time_left} left.\n{}",
        doubts.join("\n")
    ))
}

fn is_in_doubt(reading: &Reading) -> bool {
    render::is_low(reading) && reading.progress > 0
}

fn describe(probe: &ProbeStatus, reading: &Reading, gpus: &GpuNames) -> String {
    let unit = reading.measure.unit();
    let trend = if reading.verdict == Verdict::Degraded {
        "normal again"
    } else {
        "low"
    };
    let share = reading
        .ratio
        .map(|ratio| format!(", {}", render::percent(ratio)))
        .unwrap_or_default();
    format!(
        "  {} on {} is {trend}: {}{share}; sample {} of {}",
        probe.probe,
        gpus.describe(&reading.target),
        unit.format(reading.value),
        reading.progress,
        reading.progress_needed
    )
}

fn time_to_confirm(reading: &Reading, confirm_interval: Duration) -> Duration {
    let samples_left = reading.progress_needed.saturating_sub(reading.progress);
    let since_last = reading
        .measured_at
        .distance(linkpulse_core::Timestamp::now());
    confirm_interval
        .saturating_mul(samples_left)
        .saturating_sub(since_last)
}
