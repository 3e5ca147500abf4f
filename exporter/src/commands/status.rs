//! `linkpulse status`: shows the running exporter's snapshot.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use linkpulse_core::{Control, Snapshot};

use crate::cli::{SettingFlags, VerdictOutput};
use crate::config::Config;
use crate::http;

pub fn run(
    config: &Config,
    flags: &SettingFlags,
    output: &VerdictOutput,
) -> anyhow::Result<ExitCode> {
    super::print_verdict(&ask(config, flags)?, output)
}

/// Asks through the state directory and then over HTTP, unless the flags name just one of the two.
pub(super) fn ask(config: &Config, flags: &SettingFlags) -> anyhow::Result<Snapshot> {
    match (&flags.state_dir, &flags.listen_address) {
        (Some(_), None) => ask_by_socket(config),
        (None, Some(_)) => ask_by_http(config),
        _ => ask_by_socket(config).or_else(|_| ask_by_http(config)),
    }
}

fn ask_by_socket(config: &Config) -> anyhow::Result<Snapshot> {
    let snapshot = Control::new(config.core.clone())?.status()?;
    snapshot.context("no exporter is running on the state directory; `linkpulse check` needs none")
}

fn ask_by_http(config: &Config) -> anyhow::Result<Snapshot> {
    ensure!(
        config.web.config.file.is_none(),
        "with web.config.file, status needs the state directory"
    );
    let address = &config.web.listen_address;
    http::fetch_status(address)
        .with_context(|| format!("no exporter answers at {address}; `linkpulse check` needs none"))
}
