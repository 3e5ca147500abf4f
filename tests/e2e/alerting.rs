//! From a slow link to an alert in Alertmanager, through a real Prometheus.

use std::fs::{self, File};

use crate::support::*;

#[test]
#[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
fn a_slow_link_raises_the_alert_and_mending_it_resolves_it() {
    let mut nodes = [hurried(&["allreduce"]), hurried(&["allreduce"])];
    let exporters = nodes.each_mut().map(|node| {
        node.change(|scenario| scenario.noise = 0.0);
        node.set("probes.allreduce.period", "500ms");
        Exporter::start(node)
    });
    let monitoring =
        Monitoring::start(&[(&exporters[0].address, Some("gpu-0")), (&exporters[1].address, Some("gpu-1"))]);
    exporters[1].wait_for_metric(r#"allreduce_baseline_bus_bandwidth_bytes_per_second{target="all"}"#);

    nodes[1].change(|scenario| scenario.gpus[3].nvlinks = 12);
    let alerts = wait_for("the alert", || Some(monitoring.alerts()).filter(|alerts| !alerts.is_empty()));
    let [alert] = &alerts[..] else { panic!("{alerts:?}") };
    assert_eq!(alert["labels"]["alertname"], "LinkpulseBusBandwidthBelowBaseline");
    assert_has(&alert["annotations"]["description"], "on gpu-1 is 282GB/s against a baseline of 423GB/s");

    nodes[1].change(|scenario| scenario.gpus[3].nvlinks = 18);
    wait_until("the alert to resolve", || monitoring.alerts().is_empty());
}

#[test]
#[ignore = "needs promtool; run by `make test`"]
fn promtool_accepts_the_metrics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, crate::exporter::full_scrape()).unwrap();
    let ran = finish(tool("promtool").args(["check", "metrics"]).stdin(File::open(&file).unwrap()));
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
}

#[test]
#[ignore = "needs promtool; run by `make test`"]
fn the_rules_pass_their_promtool_tests() {
    let ran = finish(tool("promtool").args(["test", "rules", "alerts/rules.test.yaml"]).current_dir(ROOT));
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}
