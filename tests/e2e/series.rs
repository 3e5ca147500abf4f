//! What a node costs Prometheus.

use crate::support::*;

const MAX_SERIES: usize = 1500;

#[test]
fn a_full_node_with_peers_and_a_job_on_each_gpu_stays_within_its_budget() {
    let mut fabric = Fabric::new(3, 8, &PROBES);
    for node in &mut fabric.nodes {
        node.change(|scenario| {
            scenario.gpus = Scenario::h100().gpus;
            scenario.adapters.clear();
        });
        equip_fully(node);
        for probe in [
            "allreduce",
            "pcie",
            "peer_copy",
            "nvshmem",
            "rdma_loopback",
            "host_copy",
        ] {
            node.set(&format!("probes.{probe}.period"), "1d");
        }
    }
    fabric.set("baseline.confirm_interval", JOB_CONFIRM_INTERVAL);
    fabric.measure_bandwidth();
    fabric.set("probes.rdma_fabric.period", "500ms");
    fabric.start();
    let (node, exporter) = (&fabric.nodes[0], &fabric.exporters[0]);
    let count = |name: &str| {
        let scrape = exporter.get("/metrics").text();
        let prefix = format!("linkpulse_{name}");
        scrape
            .lines()
            .filter(|line| line.starts_with(&prefix))
            .count()
    };
    for (name, series) in [
        ("rdma_fabric_baseline_ratio", 16),
        ("rdma_loopback_baseline_write_bandwidth", 16),
        ("nvshmem_baseline_put_bandwidth", 1),
    ] {
        wait_until(name, || count(name) == series);
    }

    let names = Vec::from_iter((0..8).map(|gpu| format!("job{gpu}")));
    let plans = names
        .iter()
        .enumerate()
        .map(|(gpu, name)| lone_rank(name, gpu));
    let _jobs: Vec<_> = plans.map(|plan| node.start_job(plan)).collect();
    for name in &names {
        exporter.wait_for_job_baseline(name);
    }
    let series = count("");
    println!("{series} series");
    assert!((1000..=MAX_SERIES).contains(&series), "{series}");
}
