//! Nodes from the series that a Prometheus has of them.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use linkpulse_core::{Measure, Probe, Status};
use serde::Deserialize;

use super::status::PORT_ACTIVE;
use super::{Finding, Node, Reading};
use crate::http::Client;

const MAX_ANSWER_BYTES: usize = 256 << 20;
/// About three samples of a probe.
const LOOK_BACK: &str = "15m";
/// The probes that export their values. `peer_copy` has only ratios to its own baselines.
const COMPARED: [(Probe, Measure); 5] = [
    (Probe::Allreduce, Measure::BusBandwidth),
    (Probe::Pcie, Measure::HostToDeviceBandwidth),
    (Probe::Pcie, Measure::DeviceToHostBandwidth),
    (Probe::Nvshmem, Measure::PutBandwidth),
    (Probe::RdmaLoopback, Measure::WriteBandwidth),
];

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    /// The time, and the value as text.
    value: (f64, String),
}

/// A node's cluster and instance.
type Key = (String, String);

impl Series {
    fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    fn number(&self) -> f64 {
        self.value.1.parse().unwrap_or(f64::NAN)
    }

    fn key(&self) -> Key {
        (
            self.label("cluster").to_owned(),
            self.label("instance").to_owned(),
        )
    }

    /// As the alerts name it, after its cluster if it has one.
    fn node_name(&self) -> String {
        let node = self
            .metric
            .get("node")
            .map_or(self.label("instance"), String::as_str);
        match self.label("cluster") {
            "" => node.to_owned(),
            cluster => format!("{cluster}/{node}"),
        }
    }
}

pub struct Prometheus<'a> {
    pub client: Client,
    pub url: &'a str,
    /// Label matchers that every query has.
    pub selector: &'a str,
}

impl Prometheus<'_> {
    pub async fn nodes(&self) -> anyhow::Result<Vec<Node>> {
        let mut nodes = self.statuses().await?;
        ensure!(!nodes.is_empty(), "it has no series of linkpulse");
        self.add_findings(&mut nodes).await?;
        self.add_parts(&mut nodes).await?;
        self.add_readings(&mut nodes).await?;
        Ok(nodes.into_values().collect())
    }

    async fn statuses(&self) -> anyhow::Result<BTreeMap<Key, Node>> {
        let mut nodes = BTreeMap::new();
        // The exporters that are down: those of a job that has our series, or that is named after us.
        let ours = self.select("linkpulse_build_info", "");
        let down = format!(
            "({} == 0 and on (cluster, job) {ours}) or {} == 0",
            self.select("up", ""),
            self.select("up", r#"job=~".*linkpulse.*""#)
        );
        for series in self.query(&down).await? {
            nodes.insert(
                series.key(),
                Node::silent(series.node_name(), &anyhow!("Prometheus cannot scrape it")),
            );
        }
        for series in self
            .query(&format!("{} == 1", self.select("linkpulse_status", "")))
            .await?
        {
            let status = series.label("status").parse().unwrap_or(Status::Unknown);
            nodes.insert(series.key(), Node::new(series.node_name(), status));
        }
        Ok(nodes)
    }

    async fn add_findings(&self, nodes: &mut BTreeMap<Key, Node>) -> anyhow::Result<()> {
        self.for_each(
            &self.select("linkpulse_finding", ""),
            nodes,
            |node, series| {
                node.findings.push(Finding {
                    cause: series.label("cause").to_owned(),
                    device: series.label("device").to_owned(),
                    level: series.label("level").to_owned(),
                    evidence: String::new(),
                });
            },
        )
        .await?;
        let skipped = self.select(
            "linkpulse_probe_last_outcome",
            r#"outcome=~"skipped|failed""#,
        );
        self.for_each(
            &format!("group by (cluster, instance, probe, reason) ({skipped})"),
            nodes,
            |node, series| {
                if node.status == Status::Unknown && node.why_unknown.is_none() {
                    node.why_unknown = Some(format!(
                        "{} has not measured ({})",
                        series.label("probe"),
                        series.label("reason")
                    ));
                }
            },
        )
        .await
    }

    async fn add_parts(&self, nodes: &mut BTreeMap<Key, Node>) -> anyhow::Result<()> {
        self.for_each(
            &self.select("linkpulse_node_info", ""),
            nodes,
            |node, series| {
                node.hardware_class = Some(series.label("hardware_class").to_owned());
                if let Some(version) = series.metric.get("driver_version") {
                    node.parts
                        .software
                        .insert("driver".to_owned(), version.clone());
                }
            },
        )
        .await?;
        let gpus = format!(
            "group by (cluster, instance, device) ({})",
            self.select("linkpulse_gpu_info", "")
        );
        self.for_each(&gpus, nodes, |node, series| {
            node.parts.gpus.push(series.label("device").to_owned());
            node.parts.gpus.sort();
        })
        .await?;

        let has_read_ports = self.select(
            "linkpulse_probe_last_outcome",
            r#"probe="rdma_ports", outcome!="skipped""#,
        );
        self.for_each(&has_read_ports, nodes, |node, _| {
            node.parts.ports = Some(BTreeMap::new())
        })
        .await?;
        let port = "cluster, instance, device, port";
        let rates = format!(
            "max by ({port}) ({}) and on ({port}) {} >= {PORT_ACTIVE} unless on ({port}) {}",
            self.select("linkpulse_rdma_port_rate_bytes_per_second", ""),
            self.select("linkpulse_rdma_port_state", ""),
            self.select("linkpulse_rdma_port_info", r#"kind="virtual_function""#),
        );
        self.for_each(&rates, nodes, |node, series| {
            let name = format!("{}:{}", series.label("device"), series.label("port"));
            node.parts
                .ports
                .get_or_insert_default()
                .insert(name, series.number());
        })
        .await
    }

    async fn add_readings(&self, nodes: &mut BTreeMap<Key, Node>) -> anyhow::Result<()> {
        for (probe, measure) in COMPARED {
            let metric = self.select(&format!("linkpulse_{probe}_{measure}_bytes_per_second"), "");
            let query = format!(
                "max by (cluster, instance, target) (max_over_time({metric}[{LOOK_BACK}]))"
            );
            self.for_each(&query, nodes, |node, series| {
                let target = series.label("target").to_owned();
                node.parts.readings.push(Reading {
                    probe,
                    target,
                    measure,
                    size_bytes: 0,
                    value: series.number(),
                });
            })
            .await?;
        }
        Ok(())
    }

    fn select(&self, metric: &str, matchers: &str) -> String {
        let own = self
            .selector
            .trim()
            .trim_start_matches('{')
            .trim_end_matches('}');
        let all: Vec<_> = [matchers, own]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        format!("{metric}{{{}}}", all.join(", "))
    }

    async fn for_each(
        &self,
        query: &str,
        nodes: &mut BTreeMap<Key, Node>,
        mut visit: impl FnMut(&mut Node, &Series),
    ) -> anyhow::Result<()> {
        for series in self.query(query).await? {
            if let Some(node) = nodes.get_mut(&series.key()) {
                visit(node, &series);
            }
        }
        Ok(())
    }

    async fn query(&self, query: &str) -> anyhow::Result<Vec<Series>> {
        let encoded: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let scheme = if self.url.contains("://") {
            ""
        } else {
            "http://"
        };
        let url = format!(
            "{scheme}{}/api/v1/query?query={encoded}",
            self.url.trim_end_matches('/')
        );
        let body = self.client.get(&url.parse()?, MAX_ANSWER_BYTES).await?;
        let answer: Answer =
            serde_json::from_slice(&body).context("its answer is not that of a Prometheus")?;
        Ok(answer.data.result)
    }
}
