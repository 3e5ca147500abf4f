//! `linkpulse fleet`: one line a node, worst first.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use linkpulse_core::Status;
use serde_json::json;

use super::output::{print, print_json};
use crate::cli::Fleet;
use crate::fleet::prometheus::Prometheus;
use crate::fleet::{Finding, Node, compare, hosts, saved};
use crate::http::Client;
use crate::render::{self, GpuNames, Screen, Tone, count_of};
use crate::runtime;

const NODE_TIMEOUT: Duration = Duration::from_secs(5);
const PROMETHEUS_TIMEOUT: Duration = Duration::from_secs(60);
/// What each of [`Node::rank`]'s values is called.
const STANDINGS: [(&str, Tone); 5] = [
    ("PROBLEM", Tone::Bad),
    ("OUTLIER", Tone::Bad),
    ("unknown", Tone::Doubtful),
    ("warning", Tone::Doubtful),
    ("healthy", Tone::Plain),
];

pub fn run(arguments: &Fleet) -> anyhow::Result<ExitCode> {
    let mut nodes = gather(arguments)?;
    ensure!(!nodes.is_empty(), "no node was named");
    compare::mark_outliers(&mut nodes);
    if arguments.output.json {
        print_json(&json!({ "nodes": nodes }))?;
    } else {
        print(&text(&nodes, arguments.verbose))?;
    }

    // The worst comes first.
    let status = if nodes[0].is_outlier {
        Status::Problem
    } else {
        nodes[0].status
    };
    Ok(super::exit_code(status))
}

fn gather(arguments: &Fleet) -> anyhow::Result<Vec<Node>> {
    let mut addresses = arguments
        .nodes
        .iter()
        .filter(|node| !saved::is_path(node))
        .chain(&arguments.prometheus);
    ensure!(
        !addresses.any(|address| address.contains('@')),
        "an address cannot hold a user or a password; give --user and --password-file"
    );
    let client = Client::new(&arguments.credentials)?;
    let runtime = runtime::single_threaded()?;
    let nodes = runtime.block_on(async {
        match &arguments.prometheus {
            Some(url) => ask_prometheus(client, url, arguments)
                .await
                .with_context(|| url.clone()),
            None => read_and_ask(client, arguments).await,
        }
    });
    // A lookup of a name cannot be stopped, and is not waited for.
    runtime.shutdown_background();
    nodes
}

async fn ask_prometheus(client: Client, url: &str, arguments: &Fleet) -> anyhow::Result<Vec<Node>> {
    let selector = arguments.selector.as_deref().unwrap_or_default();
    let prometheus = Prometheus {
        client,
        url,
        selector,
    };
    let timeout = arguments.timeout.unwrap_or(PROMETHEUS_TIMEOUT);
    let answered = tokio::time::timeout(timeout, prometheus.nodes()).await;
    answered.map_err(|_| anyhow!("no answer within {}", humantime::format_duration(timeout)))?
}

async fn read_and_ask(client: Client, arguments: &Fleet) -> anyhow::Result<Vec<Node>> {
    let given = arguments.nodes.iter().map(String::as_str);
    let (paths, lists): (Vec<_>, Vec<_>) = given.partition(|argument| saved::is_path(argument));
    let hosts = hosts::expand(&lists, arguments.credentials.has_tls())?;
    let mut nodes = saved::read(&paths)?;
    nodes.extend(hosts::ask(client, hosts, arguments.timeout.unwrap_or(NODE_TIMEOUT)).await);
    Ok(nodes)
}

fn text(nodes: &[Node], is_verbose: bool) -> String {
    let name_width = nodes
        .iter()
        .map(|node| node.name.chars().count())
        .max()
        .unwrap_or(0);
    let mut rows = Vec::new();
    for node in nodes {
        let (standing, tone) = STANDINGS[usize::from(node.rank())];
        let mut lines = descriptions(node);
        if !is_verbose {
            lines = vec![in_one_line(
                &lines,
                name_width.max("NODE".len()) + "  PROBLEM  ".len(),
            )];
        }
        let mut lines = lines.into_iter();
        rows.push((
            tone,
            vec![
                node.name.clone(),
                standing.to_owned(),
                lines.next().unwrap_or_default(),
            ],
        ));
        rows.extend(lines.map(|line| (tone, vec![String::new(), String::new(), line])));
    }
    let mut screen = Screen::default();
    screen.table(&["NODE", "STATUS", "FINDINGS"], rows);
    screen.line(Tone::Plain, summary(nodes));
    screen.finish()
}

fn descriptions(node: &Node) -> Vec<String> {
    let gpus = GpuNames::by_address(node.parts.gpus.clone());
    let describe = |finding: &Finding| {
        let mut text = finding.cause.clone();
        if finding.device != "node" {
            text += &format!(" on {}", gpus.describe(&finding.device));
        }
        if !finding.evidence.is_empty() {
            text += &format!(": {}", finding.evidence);
        }
        text
    };
    let notable = node
        .findings
        .iter()
        .filter(|finding| finding.level != "info");
    notable
        .map(describe)
        .chain(node.why_unknown.clone())
        .collect()
}

/// The first of the lines, cut to what a terminal has left after `indent`, and how many more there are.
fn in_one_line(lines: &[String], indent: usize) -> String {
    let Some((first, rest)) = lines.split_first() else {
        return String::new();
    };
    let more = if rest.is_empty() {
        String::new()
    } else {
        format!(" (+{})", rest.len())
    };
    let room = render::terminal_width().map_or(usize::MAX, |width| {
        width.saturating_sub(indent + more.len())
    });
    format!(
        "{}{more}",
        console::truncate_str(&render::one_line(first), room.max(1), "…")
    )
}

/// Such as `8 nodes: problem 1, outlier 3, healthy 4.`
fn summary(nodes: &[Node]) -> String {
    let by_rank = nodes.chunk_by(|a, b| a.rank() == b.rank());
    let counts: Vec<_> = by_rank
        .map(|alike| {
            format!(
                "{} {}",
                STANDINGS[usize::from(alike[0].rank())].0.to_lowercase(),
                alike.len()
            )
        })
        .collect();
    format!("{}: {}.", count_of(nodes.len(), "node"), counts.join(", "))
}
