//! `linkpulse serve`: runs the monitor and the HTTP server until a signal comes.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use linkpulse_core::{Collector, Monitor, Workers};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::{host, http, log_queue, runtime};

/// `EX_TEMPFAIL`, so that even a supervisor that restarts only on failure restarts the exporter.
const RESTART_WANTED: u8 = 75;
const DRIVER_POLL_PERIOD: Duration = Duration::from_secs(1);
const HEAP_TRIM_PERIOD: Duration = Duration::from_secs(10);

pub fn run(config: Config, workers: Workers) -> anyhow::Result<ExitCode> {
    linkpulse_core::keep_heap_small();
    log_queue::start()?;
    let runtime = runtime::single_threaded()?;
    let _entered = runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let access = http::Access::load(config.web.config.file.as_deref())?;
    let wanted = &config.web.listen_address;
    let listener = wanted
        .bind()
        .with_context(|| format!("cannot listen on {wanted}"))?;
    let address = listener.local_addr()?;

    let node = config.node.name.unwrap_or_else(host::name);
    let monitor = Monitor::start(workers, config.core)?;
    let mut condition = None;
    if config.node.condition {
        condition = Some(report_condition(&node, monitor.collector())?);
    }
    let routes = http::Routes::new(
        node,
        monitor.collector(),
        monitor.liveness(),
        monitor.recent_events(),
        condition,
    );
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");

    runtime.spawn(trim_heap_regularly());
    let code = runtime.block_on(async {
        tokio::select! {
            served = http::serve(listener, routes, access) => served.map(|()| ExitCode::SUCCESS),
            () = wait_for_stale_driver(&monitor), if host::is_container() => Ok(ExitCode::from(RESTART_WANTED)),
            _ = terminate.recv() => Ok(ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::SUCCESS),
        }
    })?;
    drop(monitor);
    tracing::info!("stopped");
    Ok(code)
}

#[cfg(feature = "kubernetes")]
fn report_condition(node: &str, collector: Collector) -> anyhow::Result<http::ConditionHealth> {
    crate::kubernetes::report_condition(node.to_owned(), collector)
}

#[cfg(not(feature = "kubernetes"))]
fn report_condition(_: &str, _: Collector) -> anyhow::Result<http::ConditionHealth> {
    anyhow::bail!("node.condition needs a build with the kubernetes feature")
}

async fn trim_heap_regularly() {
    loop {
        tokio::time::sleep(HEAP_TRIM_PERIOD).await;
        linkpulse_core::trim_heap();
    }
}

/// A container gets the driver's libraries and devices only when it starts, so a new driver calls for a restart.
async fn wait_for_stale_driver(monitor: &Monitor) {
    while monitor.snapshot().stale_driver.is_none() {
        tokio::time::sleep(DRIVER_POLL_PERIOD).await;
    }
    tracing::warn!(
        "exiting, so that the container is started again with the driver that is loaded now"
    );
}
