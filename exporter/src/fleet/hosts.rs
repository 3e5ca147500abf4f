//! Nodes from their exporters, which are all asked at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper::Uri;
use linkpulse_core::host_list;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Node;
use super::status::StatusJson;
use crate::config::DEFAULT_PORT;
use crate::http::{Client, MAX_STATUS_BYTES, STATUS_PATH};

/// So many silent nodes cost one timeout together.
const MAX_CONNECTIONS: u64 = 1024;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    /// As it was given, without a scheme.
    name: String,
    url: String,
}

/// Each host once. `uses_tls` is for those that have no scheme.
pub fn expand(arguments: &[&str], uses_tls: bool) -> anyhow::Result<BTreeSet<Host>> {
    let mut hosts = BTreeSet::new();
    for argument in arguments {
        let by_default = if uses_tls { "https" } else { "http" };
        let (scheme, list) = argument.split_once("://").unwrap_or((by_default, argument));
        let list = list.trim_end_matches(STATUS_PATH).trim_end_matches('/');
        for name in
            host_list::expand(&[list.to_owned()]).map_err(|why| anyhow!("{argument}: {why}"))?
        {
            let (host, port) = host_list::split_port(&name).map_err(|why| anyhow!(why))?;
            let host = if host.contains(':') {
                format!("[{host}]")
            } else {
                host.to_owned()
            };
            let url = format!(
                "{scheme}://{host}:{}{STATUS_PATH}",
                port.unwrap_or(DEFAULT_PORT)
            );
            hosts.insert(Host { name, url });
        }
    }
    Ok(hosts)
}

pub async fn ask(client: Client, hosts: BTreeSet<Host>, timeout: Duration) -> Vec<Node> {
    // A lookup of a name takes a descriptor too.
    let connections = (crate::host::raise_open_file_limit() / 2).clamp(1, MAX_CONNECTIONS);
    let turns = Arc::new(Semaphore::new(connections as usize));
    let client = Arc::new(client);
    let mut requests = JoinSet::new();
    for Host { name, url } in hosts {
        let client = Arc::clone(&client);
        let turns = Arc::clone(&turns);
        requests.spawn(async move {
            let _turn = turns.acquire().await;
            match fetch(&client, &url, timeout).await {
                Ok(status) => status.into_node(name),
                Err(error) => Node::silent(name, &error),
            }
        });
    }
    requests.join_all().await
}

async fn fetch(client: &Client, url: &str, timeout: Duration) -> anyhow::Result<StatusJson> {
    let url: Uri = url.parse()?;
    let answered = tokio::time::timeout(timeout, client.get(&url, MAX_STATUS_BYTES)).await;
    let body = answered.map_err(|_| {
        anyhow!(
            "nothing came within {}",
            humantime::format_duration(timeout)
        )
    })??;
    serde_json::from_slice(&body).context("this is no status of linkpulse")
}
