//! What the exporter costs a node at its default periods, beside node_exporter. A benchmark, not a test.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::*;

/// The longest period of a probe that every node runs often.
const SECONDS: u32 = 300;

/// This many times eight GPUs and eight adapters, each eight in a PCI domain of their own.
fn node_of(domains: usize) -> Node {
    let mut node = h100();
    node.set("baseline.samples", 1).log(9000, "Linux version 6.8");
    node.change(|scenario| {
        scenario.add_adapters();
        scenario.adapters.iter_mut().for_each(linkpulse_sim::Adapter::add_every_counter);
        for index in 8..8 * domains {
            let (mut gpu, mut adapter) = (scenario.gpus[index % 8].clone(), scenario.adapters[index % 8].clone());
            let places = gpu.upstream.iter_mut().chain(&mut adapter.upstream);
            for place in places.chain([&mut gpu.address, &mut adapter.address]) {
                *place = place.replace("0000:", &format!("{:04x}:", index / 8));
            }
            (gpu.uuid, gpu.serial) = (format!("GPU-{index:032x}"), index.to_string());
            (adapter.name, adapter.guid) = (format!("mlx5_{index}"), format!("0002:c903:0001:{index:04x}"));
            scenario.gpus.push(gpu);
            scenario.adapters.push(adapter);
        }
    });
    node
}

struct Server {
    pid: u32,
    url: String,
    agent: ureq::Agent,
    scrape_seconds: Vec<f64>,
    resident_mebibytes: Vec<f64>,
}

impl Server {
    fn new(process: &Process, address: &str) -> Self {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let url = format!("http://{address}/metrics");
        wait_until("the server", || agent.get(&url).call().is_ok());
        Self { pid: process.0.id(), url, agent, scrape_seconds: Vec::new(), resident_mebibytes: Vec::new() }
    }

    /// As Prometheus does: compressed, over a connection that stays open.
    fn scrape(&mut self) {
        let started = Instant::now();
        self.agent.get(&self.url).header("Accept-Encoding", "gzip").call().unwrap().body_mut().read_to_vec().unwrap();
        self.scrape_seconds.push(started.elapsed().as_secs_f64());
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1).unwrap();
        self.resident_mebibytes.push(kibibytes.parse::<f64>().unwrap() / 1024.0);
    }

    /// Its own, and that of the children that it has waited for.
    fn cpu_seconds(&self) -> [f64; 2] {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        let ticks: Vec<f64> =
            stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4).flat_map(str::parse).collect();
        [ticks[0] + ticks[1], ticks[2] + ticks[3]].map(|ticks| ticks / 100.0)
    }
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

#[test]
#[ignore = "a benchmark; run by `make bench-cost`"]
fn full_cost() {
    let nodes = [node_of(1), node_of(10)];
    let exporters = nodes.each_ref().map(Exporter::start);
    exporters.iter().for_each(|exporter| exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0));
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut peer = Command::new(std::env::var_os("PEER").expect("PEER names node_exporter"));
    let peer = Process(peer.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn().unwrap());

    let [small, large] = exporters.each_ref().map(|exporter| Server::new(&exporter.process, &exporter.address));
    let mut servers = [Server::new(&peer, &address), small, large];
    let (started, before) = (Instant::now(), servers.each_ref().map(Server::cpu_seconds));
    while started.elapsed().as_secs() < SECONDS.into() {
        servers.iter_mut().for_each(Server::scrape);
        std::thread::sleep(Duration::from_secs(1));
    }

    let elapsed = started.elapsed().as_secs_f64();
    let figures = servers.iter_mut().zip(before).map(|(server, before)| {
        let [own, workers] = [0, 1].map(|whose| (server.cpu_seconds()[whose] - before[whose]) / elapsed * 100.0);
        let [median, tail] = [0.5, 0.99].map(|share| quantile(&mut server.scrape_seconds, share) * 1e3);
        [quantile(&mut server.resident_mebibytes, 0.5), median, tail, own, own + workers]
    });
    let [peer, small, large] = figures.collect::<Vec<_>>()[..] else { unreachable!() };
    println!("{:22}{:>14}{:>10}{:>8}{:>10}{:>8}", "", "node_exporter", "8 GPUs", "ratio", "80 GPUs", "growth");
    for (row, name) in
        ["resident MiB", "scrape median, ms", "scrape p99, ms", "own CPU, %", "with workers, %"].iter().enumerate()
    {
        let (peer, small, large) = (peer[row], small[row], large[row]);
        println!("{name:22}{peer:14.3}{small:10.3}{:8.3}{large:10.3}{:8.1}", small / peer, large / small);
    }
    assert!(exporters.iter().all(|exporter| exporter.runs("topology", "ok") >= 4.0), "they were not probing");
}
