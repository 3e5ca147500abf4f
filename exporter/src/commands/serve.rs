use std::process::ExitCode;

use anyhow::Context;
use linkpulse_core::{Monitor, Workers};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::http;

pub fn run(config: Config, workers: Workers) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _entered = runtime.enter();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let address = &config.web.listen_address;
    let listener = address.bind().with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    let monitor = Monitor::start(workers, config.core)?;
    let routes = http::Routes::new(monitor.collector())?;
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");

    runtime.block_on(async {
        tokio::select! {
            served = http::serve(listener, routes) => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })?;
    drop(monitor);
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
