//! The same tests for each vendor.

use crate::support::*;

struct Vendor {
    name: &'static str,
    scenario: fn() -> Scenario,
    allocation: &'static str,
    /// Of the allreduce in GB/s: healthy, and with a third of one GPU's links, or a little less, down.
    bus_bandwidths: [f64; 2],
    links_left: u32,
}

const BASELINE: &str = r#"allreduce_baseline_bus_bandwidth_bytes_per_second{target="all"}"#;
const GPU: &str = "0000:4a:00.0";

macro_rules! for_each_vendor {
    ($($module:ident: $vendor:expr,)*) => {$(
        mod $module {
            use super::*;
            for_each_vendor!(@tests $vendor;
                every_gpu_probe_learns_a_baseline,
                #[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
                a_slow_link_raises_the_alert_and_mending_it_resolves_it,
                wrong_data_names_the_gpu,
                a_hang_ends_at_the_deadline,
                a_busy_gpu_is_not_opened,
                a_job_that_starts_ends_the_probe,
                a_lost_link_is_drift,
                a_narrow_slot_is_named,
                a_lost_gpu_is_named,
                a_partitioned_gpu_is_left_alone,
                bench_sweeps
            );
        }
    )*};
    (@tests $vendor:expr; $($(#[$attribute:meta])* $test:ident),*) => {$(
        #[test]
        $(#[$attribute])*
        fn $test() {
            super::$test(&$vendor);
        }
    )*};
}

for_each_vendor! {
    nvidia: Vendor { name: "nvidia", scenario: Scenario::h100, allocation: "cuMemAlloc_v2", bus_bandwidths: [423.0, 282.0], links_left: 12 },
    amd: Vendor { name: "amd", scenario: Scenario::mi300x, allocation: "hipMalloc", bus_bandwidths: [336.0, 240.0], links_left: 5 },
}

impl Vendor {
    fn node(&self, probes: &[&str]) -> Node {
        hurried_as(
            Scenario {
                noise: 0.0,
                ..(self.scenario)()
            },
            probes,
        )
    }
}

fn every_gpu_probe_learns_a_baseline(vendor: &Vendor) {
    let mut node = vendor.node(&["allreduce", "pcie", "peer_copy", "gpu_links", "topology"]);
    node.set("baseline.samples", 2);
    let exporter = Exporter::start(&node);
    assert_near(
        &exporter.wait_for_metric(BASELINE).into(),
        vendor.bus_bandwidths[0] * 1e9,
    );
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    for probe in ["pcie", "peer_copy", "gpu_links", "topology"] {
        exporter.wait_for_more_runs(probe, "ok", 2);
    }
    let scrape = exporter.get("/metrics").text();
    assert_has(&scrape, &format!(r#"vendor="{}""#, vendor.name));
    for probe in ["pcie", "peer_copy"] {
        assert_has(
            &scrape,
            &format!(r#"bandwidth",probe="{probe}",target="{GPU}"#),
        );
    }
    assert_eq!(causes(&exporter.status()), [""; 0]);
}

fn a_slow_link_raises_the_alert_and_mending_it_resolves_it(vendor: &Vendor) {
    let mut nodes = [vendor.node(&["allreduce"]), vendor.node(&["allreduce"])];
    let exporters = nodes
        .each_mut()
        .map(|node| Exporter::start(node.set("probes.allreduce.period", "500ms")));
    let monitoring = Monitoring::start(&[
        (&exporters[0].address, Some("gpu-0")),
        (&exporters[1].address, Some("gpu-1")),
    ]);
    exporters[1].wait_for_metric(BASELINE);

    nodes[1].change(|scenario| scenario.gpus[3].nvlinks = vendor.links_left);
    let alerts = wait_for("the alert", || {
        let alerts = monitoring.alerts();
        (!alerts.is_empty()).then_some(alerts)
    });
    let [alert] = &alerts[..] else {
        panic!("{alerts:?}")
    };
    assert_eq!(alert["receivers"], json!([{"name": "pages"}]));
    assert_eq!(
        alert["labels"]["alertname"],
        "LinkpulseBusBandwidthBelowBaseline"
    );
    let [healthy, slow] = vendor.bus_bandwidths;
    assert_has(
        &alert["annotations"]["description"],
        &format!("is low: {slow}GB/s against {healthy}GB/s"),
    );

    nodes[1].change(|scenario| *scenario = (vendor.scenario)());
    wait_until("the alert to resolve", || monitoring.alerts().is_empty());
}

fn wrong_data_names_the_gpu(vendor: &Vendor) {
    let faults: [(_, fn(&mut linkpulse_sim::Gpu)); 3] = [
        ("allreduce", |gpu| gpu.corrupts_sums = true),
        ("pcie", |gpu| gpu.corrupts_copies = true),
        ("peer_copy", |gpu| gpu.corrupts_peer_copies = true),
    ];
    for (probe, fault) in faults {
        let mut node = vendor.node(&[probe]);
        node.change(|scenario| fault(&mut scenario.gpus[3]));
        let ran = run(&node, "check --json");
        assert_eq!(
            (ran.code, causes(&ran.json())),
            (1, vec![format!("wrong_data {GPU}")]),
            "{probe}"
        );
    }
}

fn a_hang_ends_at_the_deadline(vendor: &Vendor) {
    with_deadline(|deadline| {
        let mut node = vendor.node(&["allreduce"]);
        node.set("probes.allreduce.timeout", deadline);
        node.change(|scenario| scenario.trap(vendor.allocation, None, Effect::Hang));
        let exporter = Exporter::start(&node);
        let worker = hung_in_time(&node, &exporter, "allreduce")?;
        exporter.wait_for_reason("timeout");
        wait_until("the worker to end", || !is_running(&worker));
        node.change(|scenario| scenario.traps.clear());
        succeeds_in_time(&exporter, "allreduce")?;
        exporter.wait_for_reason("measured");
        Ok(())
    });
}

fn a_busy_gpu_is_not_opened(vendor: &Vendor) {
    let mut node = vendor.node(&["allreduce", "pcie"]);
    node.change(|scenario| {
        scenario.gpus[0].job = Job::training();
        scenario.gpus[1].job.compute_processes = 1;
        scenario.gpus[2].job.used_bytes = 20 << 30;
        scenario.gpus[3].job.utilisation = 90;
        // On NVIDIA, utilisation without the memory of a context is stale.
        if !scenario.is_amd {
            scenario.gpus[3].job.used_bytes = 400 << 20;
        }
        // A job that is starting, and a monitor.
        scenario.openers = vec![
            Opener::new("python", 1, 4, 4),
            Opener::new("meter", 1, 5, 3),
        ];
    });
    assert_eq!(check(&node, "allreduce").1["outcome"], "skipped");
    check(&node, "pcie");
    assert_eq!(
        node.opened_gpus()
            .into_iter()
            .collect::<std::collections::BTreeSet<_>>(),
        ["5", "6", "7"].map(String::from).into()
    );
}

fn a_job_that_starts_ends_the_probe(vendor: &Vendor) {
    let mut node = vendor.node(&["allreduce"]);
    node.set("probes.allreduce.timeout", "1d")
        .set("guard.retry_interval", "1d")
        .set("probes.allreduce.period", "1d");
    node.change(|scenario| scenario.trap(vendor.allocation, None, Effect::Hang));
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    node.change(|scenario| scenario.openers.push(Opener::new("python", 0, 3, 4)));
    wait_until("the worker to end", || !is_running(&worker));
    exporter.wait_for_reason("job_arrived");
}

fn a_lost_link_is_drift(vendor: &Vendor) {
    let mut node = vendor.node(&["topology"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("topology", "ok", 2);
    node.change(|scenario| scenario.gpus[3].nvlinks = vendor.links_left);
    wait_until("the GPU to be named", || {
        causes(&exporter.status())
            .iter()
            .any(|it| it.contains("nvlink") && it.ends_with(GPU))
    });
    node.change(|scenario| *scenario = (vendor.scenario)());
    wait_for_nothing("findings", || causes(&exporter.status()));
}

fn a_narrow_slot_is_named(vendor: &Vendor) {
    let mut node = vendor.node(&["pcie"]);
    node.change(|scenario| scenario.gpus[3].pcie_lanes = 4);
    assert_eq!(
        causes(&run(&node, "check --json").json()),
        [format!("pcie_downtrained {GPU}")]
    );
}

fn a_lost_gpu_is_named(vendor: &Vendor) {
    let mut node = vendor.node(&["allreduce"]);
    node.change(|scenario| scenario.gpus[3].lost = true);
    assert_eq!(
        causes(&run(&node, "check --json").json()),
        [format!("gpu_lost {GPU}")]
    );
}

fn a_partitioned_gpu_is_left_alone(vendor: &Vendor) {
    let mut node = vendor.node(&["pcie"]);
    node.change(|scenario| scenario.gpus[3].mig = true);
    let reasons = column(&check(&node, "pcie").1["targets"], "reason");
    assert_eq!(
        (reasons.as_array().unwrap().len(), &reasons[3], &reasons[4]),
        (8, &json!("mig_enabled"), &json!("measured"))
    );
    assert!(!node.opened_gpus().contains(&"3".to_owned()));
}

fn bench_sweeps(vendor: &Vendor) {
    let report = run(
        &vendor.node(&[]),
        "bench allreduce -b 16K -e 32K -n 2 --json",
    )
    .json();
    assert_eq!(
        (&report["status"], &report["runs"][0]["ranks"]),
        (&json!("healthy"), &json!(8)),
        "{report}"
    );
}
