//! The linkpulse exporter and command line.

#![forbid(unsafe_code)]
// These macros panic if the stream is closed or full.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod cap;
mod cli;
mod commands;
mod config;
mod fleet;
mod host;
mod http;
mod input;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod log_queue;
mod logging;
mod page;
mod render;
mod runtime;
mod slurm;

use std::process::ExitCode;

fn main() -> ExitCode {
    let workers = linkpulse_core::init();
    let code = match commands::run(cli::Cli::read(), workers) {
        Ok(code) => code,
        Err(error) => {
            commands::print_to_stderr(&format!("linkpulse: {error:#}"));
            // Never 1, which says that the node has a problem.
            commands::exit_code(linkpulse_core::Status::Unknown)
        }
    };
    log_queue::flush();
    code
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(19400),
        failure_persistence: None,
        ..Default::default()
    }
}
