"""One node's RDMA ports."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

import panels
from panels import COUNT, HERE, PER_SECOND, RATE, SECONDS, against_baseline, rates

PORT = ["device", "port"]
COUNTER = [*PORT, "counter"]
ACTIVE = 4


def build() -> Dashboard:
    state = f"max by (device, port) (linkpulse_rdma_port_state{{{HERE}}})"
    speed = {"{{device}}:{{port}}": f"8 * max by (device, port) (linkpulse_rdma_port_rate_bytes_per_second{{{HERE}}})"}
    downs = f"sum by (device, port) (round(increase(linkpulse_rdma_port_link_downs_total{{{HERE}}}[$__range]))) > 0"
    saturated = f"group by (device, port, counter) (linkpulse_rdma_port_saturated{{{HERE}}})"
    colours: panels.Steps = [(None, "red"), (2, "orange"), (ACTIVE, "green")]
    return (
        panels.node_board("rdma", "RDMA")
        .with_panel(panels.timeline("Port state", state, "{{device}}:{{port}}", colours).description("4 is active."))
        .with_row(Row("Loopback against the baseline"))
        .with_panel(against_baseline("Write bandwidth", "rdma_loopback", "write_bandwidth", RATE))
        .with_panel(against_baseline("Latency", "rdma_loopback", "latency", SECONDS))
        .with_row(Row("Traffic"))
        .with_panel(rates("Sent", RATE, "rdma_port_transmitted_bytes_total", PORT).span(8))
        .with_panel(rates("Received", RATE, "rdma_port_received_bytes_total", PORT).span(8))
        .with_panel(panels.graph("Link rate", "bps", speed).min(0).span(8))
        .with_row(Row("Trouble"))
        .with_panel(rates("Errors", PER_SECOND, "rdma_port_errors_total", COUNTER, True).span(8))
        .with_panel(rates("Congestion", PER_SECOND, "rdma_port_congestion_total", COUNTER, True).span(8))
        .with_panel(rates("Retransmissions", PER_SECOND, "rdma_port_retransmissions_total", COUNTER, True).span(8))
        .with_panel(panels.listing("Link-downs in this time range", downs, "times", COUNT))
        .with_panel(panels.listing("Counters stuck at their maximum", saturated))
    )
