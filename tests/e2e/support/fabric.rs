//! Simulated nodes on one network, whose exporters are each other's peers.

use std::fs;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::{
    Exporter, Node, Scenario, Value, free_addresses, graded_causes, hurried_as, wait_for,
    wait_until,
};

/// Asking every node for its status as often as other waits do would take much of a core.
const POLL_INTERVAL: Duration = Duration::from_millis(85);

/// Nodes called `gpu-0` and so on, each with one GPU. They run `rdma_fabric` back to back, and measure no bandwidth.
pub struct Fabric {
    /// Empty until [`Self::start`].
    pub exporters: Vec<Exporter>,
    pub nodes: Vec<Node>,
    /// Each node's peer port.
    pub addresses: Vec<String>,
    /// The network, and the key.
    _directory: TempDir,
}

impl Fabric {
    /// The inventory runs too, once, and so does `pcie`, which describes the node to the rules. `probes` are further ones.
    pub fn new(nodes: usize, rails: usize, probes: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let key = directory.path().join("key");
        fs::write(&key, "a secret that only this test knows").unwrap();
        let addresses = free_addresses(nodes);
        let node = |index: usize| {
            let mut scenario = Scenario::h100();
            scenario.add_adapters();
            scenario.gpus.truncate(1);
            scenario.adapters.truncate(rails);
            scenario.hostname = format!("gpu-{index}");
            scenario.boot_id = format!("boot-{index}");
            scenario.network = Some(directory.path().join("network"));
            for adapter in &mut scenario.adapters {
                // Smaller datagrams make a turn shorter.
                adapter.mtu_bytes = 1024;
            }
            let mut node = hurried_as(scenario, &[probes, &["topology", "pcie"]].concat());
            node.set("fabric.peers", addresses.join(","))
                .set("fabric.listen_address", &addresses[index])
                .set("fabric.key_file", key.display())
                .set("probes.rdma_fabric.period", "50ms")
                // Nodes that disagree on the size measure no bandwidth.
                .set("probes.rdma_fabric.size", format!("{}KiB", 1 + index))
                .set("probes.topology.period", "1d")
                .set("probes.pcie.period", "1d")
                .set("baseline.samples", 1)
                .set("baseline.confirm_interval", "1s");
            node
        };
        Self {
            exporters: Vec::new(),
            nodes: (0..nodes).map(node).collect(),
            addresses,
            _directory: directory,
        }
    }

    /// Makes every turn between idle nodes measure the bandwidth.
    pub fn measure_bandwidth(&mut self) {
        self.set("probes.rdma_fabric.size", "256KiB");
        self.set("probes.rdma_fabric.bandwidth_period", "1ms");
    }

    /// Each exporter's address, as [`super::Monitoring`] takes them.
    pub fn targets(&self) -> Vec<(&str, Option<&str>)> {
        let exporters = self.exporters.iter();
        exporters.map(|it| (it.address.as_str(), None)).collect()
    }

    pub fn set(&mut self, key: &str, value: &str) {
        for node in &mut self.nodes {
            node.set(key, value);
        }
    }

    pub fn change_all(&mut self, change: impl Fn(&mut Scenario)) {
        for node in &mut self.nodes {
            node.change(&change);
        }
    }

    /// Starts the exporters, and waits until every port knows its switch and has worked with every other node.
    #[track_caller]
    pub fn start(&mut self) {
        self.launch();
        self.wait_until_met();
    }

    /// Only starts the exporters.
    pub fn launch(&mut self) {
        self.exporters = self.nodes.iter().map(Exporter::start).collect();
    }

    #[track_caller]
    pub fn wait_until_met(&self) {
        let peers = self.nodes.len() - 1;
        self.wait_for_every_port("to meet all peers", |port| {
            port["peers"] == peers && port["switch"].is_string()
        });
        // Only then have they told each other of their switches.
        self.wait_for_rounds(1);
    }

    #[track_caller]
    pub fn wait_for_every_port(&self, what: &str, is_done: impl Fn(&Value) -> bool) {
        for (node, exporter) in self.nodes.iter().zip(&self.exporters) {
            wait_until(&format!("every port {what}"), || {
                thread::sleep(POLL_INTERVAL);
                let ports = fabric_ports(exporter);
                ports.len() == node.scenario().adapters.len() && ports.iter().all(&is_done)
            });
        }
    }

    /// Waits until each node has ended so many more rounds of turns with its peers.
    #[track_caller]
    pub fn wait_for_rounds(&self, more: u32) {
        let rounds = |exporter: &Exporter| exporter.runs("rdma_fabric", "ok");
        let before: Vec<_> = self.exporters.iter().map(rounds).collect();
        for (exporter, before) in self.exporters.iter().zip(before) {
            wait_until("more turns", || {
                thread::sleep(POLL_INTERVAL);
                rounds(exporter) >= before + f64::from(more)
            });
        }
    }

    /// Every node's, sorted, such as `"gpu-0 fault lossy_cable mlx5_1:1"`.
    pub fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        for (index, exporter) in self.exporters.iter().enumerate() {
            for finding in graded_causes(&exporter.status()) {
                findings.push(format!("gpu-{index} {finding}"));
            }
        }
        findings.sort();
        findings
    }

    /// Waits until the findings are these. It fails at once on any other fault that was not there before.
    #[track_caller]
    pub fn expect(&self, expected: &[impl AsRef<str>]) {
        let mut expected: Vec<_> = expected.iter().map(|it| it.as_ref().to_owned()).collect();
        expected.sort();
        let before = self.findings();
        let mut printed = before.clone();
        wait_for(&format!("{expected:#?}"), || {
            thread::sleep(POLL_INTERVAL);
            let findings = self.findings();
            if findings != printed {
                println!("{findings:?}");
                printed.clone_from(&findings);
            }
            for fault in findings.iter().filter(|it| it.contains(" fault ")) {
                let is_foreseen = expected.contains(fault) || before.contains(fault);
                assert!(is_foreseen, "{fault}: {:#?}", self.logged_findings());
            }
            (findings == expected).then_some(())
        });
    }

    /// The log's line of each finding that any node has had.
    pub fn logged_findings(&self) -> Vec<Value> {
        let lines = self.exporters.iter().flat_map(Exporter::log);
        lines.filter(|line| line["action"].is_string()).collect()
    }
}

/// Starts a node whose only peer is not running.
pub fn without_peers() -> Fabric {
    let mut fabric = Fabric::new(2, 1, &[]);
    fabric.nodes.truncate(1);
    fabric.set("probes.rdma_fabric.period", "1s");
    fabric.launch();
    fabric
}

/// What an exporter's status says of each port's way to its peers.
pub fn fabric_ports(exporter: &Exporter) -> Vec<Value> {
    serde_json::from_value(exporter.status()["fabric"].take()).unwrap_or_default()
}
