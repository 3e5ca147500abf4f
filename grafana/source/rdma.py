"""One node's RDMA ports."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

import panels
import queries
from panels import COUNT, PER_SECOND, RATE, SECONDS, against_baseline, rates
from queries import CLUSTER, HERE

PORT = ["device", "port"]
COUNTER = [*PORT, "counter"]
STATES: panels.Names = {
    1: ("down", "red"),
    2: ("initialising", "orange"),
    3: ("armed", "orange"),
    4: ("active", "green"),
    5: ("active", "green"),
}
CAUSES = ".*(adapter|cable).*|port_.*|(switch|path)_trouble|gid_moved|gpudirect_lost|loopback_never_worked"
# The alerts about ports also have these causes, which no finding has.
ALERT_CAUSES = f"{CAUSES}|rdma_loopback_.*|no_peers|symbol_error|link_error_recovery|.*_(integrity|overrun)_errors"


def build() -> Dashboard:
    state = f"min by (device, port) (min_over_time(linkpulse_rdma_port_state{{{HERE}}}[$__interval]))"
    speed = {"{{device}}:{{port}}": f"8 * max by (device, port) (linkpulse_rdma_port_rate_bytes_per_second{{{HERE}}})"}
    downs = f"sum by (device, port) (round(increase(linkpulse_rdma_port_link_downs_total{{{HERE}}}[$__range]))) > 0"
    saturated = f"group by (device, port, counter) (linkpulse_rdma_port_saturated{{{HERE}}})"
    findings = queries.with_gpu_names(queries.past_findings(f'{HERE}, cause=~"{CAUSES}"'), "device")
    return (
        panels.node_board("rdma", "RDMA")
        .with_panel(panels.named_timeline("Port state", state, "{{device}}:{{port}}", STATES).interval(panels.MIN_STEP))
        .with_panel(panels.past_findings("Findings over time", findings, "cause", "part").span(12))
        .with_panel(panels.alerts(f'{CLUSTER}, node="$node", cause=~"{ALERT_CAUSES}"', HERE))
        .with_row(Row("Loopback against the baseline"))
        .with_panel(against_baseline("Write bandwidth", "rdma_loopback", "write_bandwidth", RATE).span(9))
        .with_panel(against_baseline("Latency", "rdma_loopback", "latency", SECONDS).span(9))
        .with_panel(panels.reading_ages("rdma_loopback", "part").span(6))
        .with_row(Row("Traffic"))
        .with_panel(rates("Sent", RATE, "rdma_port_transmitted_bytes_total", PORT).span(8))
        .with_panel(rates("Received", RATE, "rdma_port_received_bytes_total", PORT).span(8))
        .with_panel(panels.graph("Link rate", "bps", speed).min(0).span(8))
        .with_row(Row("Trouble"))
        .with_panel(rates("Errors", PER_SECOND, "rdma_port_errors_total", COUNTER, True).span(8))
        .with_panel(rates("Congestion", PER_SECOND, "rdma_port_congestion_total", COUNTER, True).span(8))
        .with_panel(rates("Retransmissions", PER_SECOND, "rdma_port_retransmissions_total", COUNTER, True).span(8))
        .with_panel(panels.listing("Link-downs in this time range", f"sort_desc({downs})", "times", COUNT))
        .with_panel(panels.listing("Counters stuck at their maximum", saturated))
    )
