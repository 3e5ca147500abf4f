//! `make bench-cost`: what the exporter costs a node at its default periods, beside node_exporter.

#[allow(
    dead_code,
    unused_imports,
    reason = "each target needs only some of what the tests share"
)]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::*;

/// The longest that the five-minute probes wait, so that each runs once.
const SECONDS: u32 = 330;
const USUAL_SCRAPE_INTERVAL: u32 = 15;
const GPUS_IN_DOMAIN: usize = 8;
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

#[test]
fn cost_beside_node_exporter() {
    let nodes = [node_of(1), node_of(1), node_of(10)];
    let peers = [start_node_exporter(), start_node_exporter()];
    let exporters = nodes.each_ref().map(Exporter::start);
    for exporter in &exporters {
        exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    }
    let [busy, small, large] = exporters
        .each_ref()
        .map(|exporter| Server::new(&exporter.process, &exporter.address));
    let [busy_peer, peer] = peers
        .each_ref()
        .map(|(process, address)| Server::new(process, address));

    // A p99 takes hundreds of scrapes, which is no rest, so other servers give it.
    let mut scraped_often = [busy_peer, busy];
    let mut at_rest = [peer, small, large];
    for server in &mut at_rest {
        server.restart_cpu_clock();
    }
    let started = Instant::now();
    for second in 1..=SECONDS {
        for server in &mut scraped_often {
            server.scrape();
        }
        if second.is_multiple_of(USUAL_SCRAPE_INTERVAL) {
            for server in &mut at_rest {
                server.scrape();
            }
        }
        std::thread::sleep(Duration::from_secs(second.into()).saturating_sub(started.elapsed()));
    }

    let elapsed = started.elapsed();
    print_table(at_rest.map(|server| server.figures(elapsed)));
    let [peer, small] = scraped_often.map(|server| quantile(&server.scrape_seconds, 0.99) * 1e3);
    let ratio = small / peer;
    println!("{:22}{peer:14.3}{small:10.3}{ratio:8.3}", "scrape p99, ms");
    for exporter in &exporters {
        assert!(
            exporter.runs("allreduce", "ok") >= 2.0,
            "it was not probing"
        );
    }
}

/// A node with eight GPUs and eight adapters in each of this many PCI domains.
fn node_of(domains: usize) -> Node {
    let mut node = h100();
    // A stretched period would leave the largest node without a round in the measured time.
    node.set("baseline.samples", 1)
        .set("guard.idle_share", "100%");
    start_kernel_log(&node);
    node.change(|scenario| {
        scenario.add_adapters();
        for adapter in &mut scenario.adapters {
            adapter.add_every_counter();
        }
        for index in GPUS_IN_DOMAIN..GPUS_IN_DOMAIN * domains {
            add_gpu_and_adapter(scenario, index);
        }
    });
    node
}

/// Copies the GPU and the adapter that have the same place in the first domain.
fn add_gpu_and_adapter(scenario: &mut Scenario, index: usize) {
    let mut gpu = scenario.gpus[index % GPUS_IN_DOMAIN].clone();
    let mut adapter = scenario.adapters[index % GPUS_IN_DOMAIN].clone();
    let domain = format!("{:04x}:", index / GPUS_IN_DOMAIN);
    let bridges = gpu.upstream.iter_mut().chain(&mut adapter.upstream);
    for address in bridges.chain([&mut gpu.address, &mut adapter.address]) {
        *address = address.replace("0000:", &domain);
    }
    gpu.uuid = format!("GPU-{index:032x}");
    gpu.serial = index.to_string();
    adapter.name = format!("mlx5_{index}");
    adapter.guid = format!("0002:c903:0001:{index:04x}");
    scenario.gpus.push(gpu);
    scenario.adapters.push(adapter);
}

/// Returns the process and its address.
fn start_node_exporter() -> (Process, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    drop(listener);
    let program = std::env::var_os("PEER").expect("PEER names node_exporter");
    let child = Command::new(program)
        .arg(format!("--web.listen-address={address}"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    (Process(child), address)
}

/// An exporter under measurement, with a sample of each quantity from each scrape.
struct Server {
    pid: u32,
    url: String,
    client: ureq::Agent,
    cpu_at_start: CpuSeconds,
    scrape_seconds: Vec<f64>,
    resident_mebibytes: Vec<f64>,
    /// The part of the resident memory that is not a file's.
    anonymous_mebibytes: Vec<f64>,
}

#[derive(Default)]
struct CpuSeconds {
    own: f64,
    /// Of the children that it has waited for.
    children: f64,
}

const ROWS: [&str; 5] = [
    "resident MiB",
    "anonymous MiB",
    "scrape median, ms",
    "own CPU, %",
    "with workers, %",
];
/// One server's value for each of [`ROWS`].
type Figures = [f64; ROWS.len()];

impl Server {
    fn new(process: &Process, address: &str) -> Self {
        let client = http_client();
        let url = format!("http://{address}/metrics");
        wait_until("the server", || {
            client.get(&url).call().is_ok_and(|it| it.status() == 200)
        });
        Self {
            pid: process.0.id(),
            url,
            client,
            cpu_at_start: CpuSeconds::default(),
            scrape_seconds: Vec::new(),
            resident_mebibytes: Vec::new(),
            anonymous_mebibytes: Vec::new(),
        }
    }

    fn restart_cpu_clock(&mut self) {
        self.cpu_at_start = self.cpu_seconds();
    }

    /// Scrapes as Prometheus does: compressed, over a connection that stays open.
    fn scrape(&mut self) {
        let started = Instant::now();
        let request = self.client.get(&self.url).header("Accept-Encoding", "gzip");
        let mut response = request.call().unwrap();
        response.body_mut().read_to_vec().unwrap();
        self.scrape_seconds.push(started.elapsed().as_secs_f64());
        assert_eq!(response.status(), 200);

        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        self.resident_mebibytes.push(mebibytes(&status, "VmRSS:"));
        self.anonymous_mebibytes
            .push(mebibytes(&status, "RssAnon:"));
    }

    fn cpu_seconds(&self) -> CpuSeconds {
        /// The place of `utime` among the fields after the name. `stime`, `cutime` and `cstime` follow.
        const UTIME: usize = 11;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let fields = after_name.split(' ').skip(UTIME).take(4);
        let ticks: Vec<f64> = fields.map(|field| field.parse().unwrap()).collect();
        CpuSeconds {
            own: (ticks[0] + ticks[1]) / CLOCK_TICKS_PER_SECOND,
            children: (ticks[2] + ticks[3]) / CLOCK_TICKS_PER_SECOND,
        }
    }

    fn figures(&self, elapsed: Duration) -> Figures {
        let cpu = self.cpu_seconds();
        let own = cpu.own - self.cpu_at_start.own;
        let workers = cpu.children - self.cpu_at_start.children;
        [
            quantile(&self.resident_mebibytes, 0.5),
            quantile(&self.anonymous_mebibytes, 0.5),
            quantile(&self.scrape_seconds, 0.5) * 1e3,
            own / elapsed.as_secs_f64() * 100.0,
            (own + workers) / elapsed.as_secs_f64() * 100.0,
        ]
    }
}

/// Reads one field of `/proc/PID/status`.
fn mebibytes(status: &str, field: &str) -> f64 {
    let (_, rest) = status.split_once(field).unwrap();
    let kibibytes: f64 = rest.split_whitespace().next().unwrap().parse().unwrap();
    kibibytes / 1024.0
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn print_table([peer, small, large]: [Figures; 3]) {
    println!(
        "{:22}{:>14}{:>10}{:>8}{:>10}{:>8}",
        "", "node_exporter", "8 GPUs", "ratio", "80 GPUs", "growth"
    );
    for (row, name) in ROWS.iter().enumerate() {
        let ratio = small[row] / peer[row];
        let growth = large[row] / small[row];
        println!(
            "{name:22}{:14.3}{:10.3}{ratio:8.3}{:10.3}{growth:8.1}",
            peer[row], small[row], large[row]
        );
    }
}
