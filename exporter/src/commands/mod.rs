//! Runs the subcommand that the command line names. Each has a file or a folder here.

mod acceptance;
mod baseline;
mod bench;
mod check;
mod doctor;
mod fleet;
mod help;
mod history;
mod import;
mod jobs;
mod knem;
mod output;
mod pause;
mod report;
mod serve;
mod slurm;
mod status;
mod topo;

use std::process::ExitCode;

use linkpulse_core::import::Row;
use linkpulse_core::{Snapshot, Status, Workers};

pub use self::output::print_to_stderr;
use self::output::{print, print_json};
use crate::cli::{Cli, Command, VerdictOutput};
use crate::config::{Config, Log, environment_file};
use crate::{logging, render};

pub fn run(cli: Cli, workers: Workers) -> anyhow::Result<ExitCode> {
    if let Some(Command::Slurm {
        environment_file: Some(file),
        ..
    }) = &cli.command
    {
        environment_file::apply(file)?;
    }
    let mut config = Config::load(&cli.flags, std::env::vars_os())?;
    config.core.host.clone_from(&config.node.name);
    let command = cli.command.unwrap_or(Command::Serve);

    // The daemons always log. Other commands do only when asked to.
    let is_log_asked_for = config.log != Log::default() || cli.flags.log_level.is_some();
    if command.is_daemon() || is_log_asked_for {
        logging::start(&config.log);
    }
    #[cfg(feature = "kubernetes")]
    let workers = defer_to_kubelet(workers, &config);

    match command {
        Command::Serve => serve::run(config, workers),
        Command::Check(arguments) => check::run(config, &workers, &arguments),
        Command::Status(output) => status::run(&config, &cli.flags, &output),
        Command::History(arguments) => history::run(config, &arguments),
        Command::Report(arguments) => report::run(&config, &cli.flags, &workers, &arguments),
        Command::Fleet(arguments) => fleet::run(&arguments),
        Command::Jobs(output) => jobs::run(&config, &cli.flags, &output),
        Command::Baseline(action) => baseline::run(&config, &workers, action),
        Command::Pause(arguments) => pause::pause(config, &arguments),
        Command::Resume { all: true, .. } => pause::resume(config, None),
        Command::Resume { name, .. } => pause::resume(config, Some(&name)),
        Command::Topo {
            from,
            output,
            action,
        } => topo::run(&config, &workers, from, &output, action),
        Command::Doctor { from, output } => doctor::run(&config, &workers, &from, &output),
        Command::Bench(arguments) => bench::run(&config, &workers, &arguments),
        Command::Import(arguments) => import::run(&config, &arguments),
        Command::Knem { command } => knem::run(config, &command),
        Command::Slurm { hook, .. } => slurm::run(&config, &workers, hook),
        #[cfg(feature = "kubernetes")]
        Command::Quarantine(arguments) => {
            crate::kubernetes::quarantine::run(&arguments).map(|()| ExitCode::SUCCESS)
        }
        Command::Completions { shell } => help::completions(shell),
        Command::Manual { directory } => help::manual(&directory),
    }
}

#[cfg(feature = "kubernetes")]
fn defer_to_kubelet(workers: Workers, config: &Config) -> Workers {
    if !config.kubelet.enabled {
        return workers;
    }
    workers.deferring_to(crate::kubernetes::PodResources {
        settings: config.kubelet.clone(),
        pod_logs: config.core.jobs.pod_logs.clone(),
        procfs: config.core.path.procfs.clone(),
    })
}

pub fn exit_code(status: Status) -> ExitCode {
    match status {
        Status::Healthy => ExitCode::SUCCESS,
        Status::Problem => ExitCode::from(1),
        Status::Unknown => ExitCode::from(2),
    }
}

/// Prints a snapshot, and returns the exit code of its status.
fn print_verdict(snapshot: &Snapshot, output: &VerdictOutput) -> anyhow::Result<ExitCode> {
    if output.json {
        print_json(snapshot)?;
    } else if output.quiet {
        print(&render::verdict_line(snapshot))?;
    } else if output.verbose {
        print(&render::full_snapshot(snapshot))?;
    } else {
        print(&render::short_snapshot(snapshot))?;
    }
    Ok(exit_code(snapshot.status))
}

/// A collective's bus bandwidth, or any other benchmark's plain bandwidth, in bytes per second.
fn bandwidth(row: &Row) -> Option<f64> {
    row.bus_bandwidth_bytes_per_second
        .or(row.bandwidth_bytes_per_second)
}
