//! `linkpulse bench`: plans or runs one benchmark.

mod across_nodes;
mod launcher;
mod markdown;
mod nccl_log;
mod nccl_table;
mod progress;
mod request;
mod results;
mod signals;
mod system;
mod table;

use std::process::ExitCode;

use linkpulse_core::bench::{Benchmark, Report, Request};
use linkpulse_core::{Status, Workers};

use self::progress::Show;
use self::results::{Results, open_report_file};
use self::signals::Signals;
use super::exit_code;
use super::output::{print, warn};
use crate::cli::bench::{Bench, Sweep};
use crate::config::Config;
use crate::render::sanitize;
use crate::{host, slurm};

pub fn run(config: &Config, workers: &Workers, arguments: &Bench) -> anyhow::Result<ExitCode> {
    let request = request::from_flags(arguments)?;
    let mut settings = config.core.clone();
    // Inside a Slurm job, the prolog's pause is this process's own.
    if let Some(job) = slurm::Job::from_environment() {
        settings.guard.owner.get_or_insert(job.pause_name());
    }
    let benchmark = Benchmark::new(workers.clone(), settings, request.clone())?;
    let flags = arguments.sweep();
    anyhow::ensure!(
        !(flags.prints_report() && flags.output.json),
        "--report - and --json would both print to standard output"
    );
    let collective = arguments.collective();
    let unheeded = collective
        .map(|flags| flags.ignored.unheeded())
        .unwrap_or_default();
    if !unheeded.is_empty() && node_rank(&request) == 0 {
        warn(&format!(
            "bench has no such option, and runs as if without: {}",
            unheeded.join(" ")
        ));
    }
    if collective.is_some_and(|flags| flags.env_only) {
        print_variables(&benchmark)
    } else if flags.dry_run {
        print_plan(&benchmark, &request, flags)
    } else {
        measure(
            config,
            workers,
            &nccl_log::relay_if_asked(benchmark)?,
            &request,
            flags,
        )
    }
}

/// Prints the NCCL variables as lines of shell.
fn print_variables(benchmark: &Benchmark) -> anyhow::Result<ExitCode> {
    let variables = benchmark.variables()?;
    let mut lines = Vec::new();
    if variables
        .get("NCCL_P2P_DISABLE")
        .is_some_and(|value| value == "1")
    {
        lines.push(
            "# For one node: this turns NVLink off. For a job across nodes, add --nnodes."
                .to_owned(),
        );
    }
    for (name, value) in &variables {
        lines.push(format!("export {name}={}", shell_quote(value)));
    }
    print(&lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn print_plan(benchmark: &Benchmark, request: &Request, flags: &Sweep) -> anyhow::Result<ExitCode> {
    let plan = benchmark.plan();
    if flags.output.json {
        print(&results::json_document(request, &plan)?.to_string())?;
    } else {
        print(&sanitize(&table::plan(request, &plan)))?;
    }
    warn_of_problems(&plan);
    Ok(exit_code(plan.status))
}

fn measure(
    config: &Config,
    workers: &Workers,
    benchmark: &Benchmark,
    request: &Request,
    flags: &Sweep,
) -> anyhow::Result<ExitCode> {
    // Only node rank 0 shows results: all processes have the same, and a launcher gathers their output.
    let is_first = node_rank(request) == 0;
    let show = if !is_first {
        Show::Nothing
    } else if flags.output.json || flags.prints_report() {
        Show::Bar
    } else {
        Show::BarAndRows
    };
    // Opened before the run, so that a wrong path does not cost the run.
    let report_file = match &flags.report {
        Some(path) if is_first && !flags.prints_report() => Some(open_report_file(path)?),
        _ => None,
    };
    // Node rank 0 has a connection to every other.
    host::raise_open_file_limit();
    let signals = Signals::stop_benchmark(benchmark)?;

    let report = progress::run(benchmark, request, show);

    // A launcher kills the other processes soon after one has died, so there the cause comes first.
    let is_gathered = launcher::gathers_output(|name| std::env::var(name).ok());
    if is_gathered && is_teller(request, &report) {
        warn_of_problems(&report);
    }
    let mut status = report.status;
    if is_first {
        let results = Results {
            config,
            workers,
            request,
            flags,
            report: &report,
            is_interrupted: signals.exit_code().is_some(),
        };
        status = results.publish(report_file)?;
    }
    if !is_gathered && !signals.has_lost_reader() {
        warn_of_problems(&report);
    }
    if let Some(code) = signals.exit_code() {
        return Ok(code);
    }
    // A run that nothing shows to be healthy has still run well.
    if status == Status::Unknown && report.has_run_well() {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(exit_code(status))
}

fn node_rank(request: &Request) -> u32 {
    request.group.as_ref().map_or(0, |group| group.rank)
}

/// All processes end with the same cause. Where their output comes together, one of them tells it.
fn is_teller(request: &Request, report: &Report) -> bool {
    let teller = if report.has_lost_leader { 1 } else { 0 };
    node_rank(request) == teller
}

fn warn_of_problems(report: &Report) {
    for finding in &report.findings {
        warn(&format!(
            "{} on {}: {}\n  {}",
            finding.cause, finding.device, finding.evidence, finding.action
        ));
    }
    if let Some(error) = &report.error {
        warn(error);
    }
    // It is not known whether NCCL took the forced path.
    if let Some(path) = &report.path
        && path.honoured.is_none()
    {
        warn(&path.detail);
    }
}
