"""Every port at once, the worst first. Only its tables read each port; what is drawn over time is recorded by switch."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

import panels
import queries
from panels import COUNT, NONE_IS_GOOD, SECONDS, SHARE, to_node
from queries import CLUSTER, FINDINGS, with_node

PORTS = f"port:linkpulse_fabric_port:held{{{CLUSTER}}}"
BAD_SWITCHES = f"switch:linkpulse_bad_switch:nodes{{{CLUSTER}}}"
PEERS = f"instance:linkpulse_fabric_peers:max{{{CLUSTER}}}"
CAUSES = 'cause=~"(lossy|slow)_(adapter|cable)|(switch|path)_trouble|port_(congested|down|errors|flapping)"'
ALERTS = 'alertname=~"Linkpulse(Fabric|Switch|Port|Rail|.*WithoutPeers).*"'
# A series has either a switch or a rail.
SWITCH_LEGEND = "{{switch}}{{rail}} {{cluster}}"
TROUBLE_COLOURS: panels.Steps = [(None, "orange"), (3, "red")]


def with_switch(expression: str) -> str:
    return f"{expression} * on (cluster, instance, target) group_left (switch, switch_port) {PORTS}"


def findings(level: str) -> str:
    """A finding about an adapter has no port, and so no switch."""
    held = f'{FINDINGS}{{{CLUSTER}, {CAUSES}, level="{level}"}}'
    found = queries.copy_label(held, "device", "target")
    return f"{with_switch(found)} or on (cluster, instance, cause, device) {found}"


def node_listing(title: str, expression: str, value: str | None = None, unit: str = COUNT) -> table.Panel:
    return panels.listing(title, expression, value, unit).override_by_name("node", to_node())


def highest_ports(title: str, metric: str, value: str, unit: str) -> table.Panel:
    highest = f"topk(20, max by (cluster, instance, node, target) (linkpulse_rdma_fabric_{metric}{{{CLUSTER}}}))"
    return node_listing(title, f"sort_desc({with_node(with_switch(highest))})", value, unit).span(8).height(12)


def slowest_ports() -> table.Panel:
    lowest = f"bottomk(20, min by (cluster, instance, node, target, direction) (linkpulse_rdma_fabric_baseline_ratio{{{CLUSTER}}}))"
    panel = node_listing(
        "Slowest ports", f"sort({with_node(with_switch(lowest))})", "last bandwidth against baseline", SHARE
    )
    description = "Bandwidth is measured only between two idle nodes, so a busy node's figure may be old."
    return panel.description(description).span(8).height(12)


def switch_graph(title: str, unit: str, series: str, worst: str) -> timeseries.Panel:
    """The ten switches that were worst in the time range. `worst` is "max" or "min"."""
    choose = "topk" if worst == "max" else "bottomk"
    chosen = f"{series}{{{CLUSTER}}}"
    expression = f"{chosen} and {choose}(10, {worst}_over_time({chosen}[$__range] @ end()))"
    return panels.graph(title, unit, {SWITCH_LEGEND: expression}).min(0).span(8)


def build() -> Dashboard:
    probed = panels.number("Ports that meet peers", f"sum(linkpulse_rdma_fabric_peers{{{CLUSTER}}} > bool 0)", COUNT)
    lossy = panels.number("Ports with loss", f"sum(linkpulse_rdma_fabric_loss_ratio{{{CLUSTER}}} > bool 0)", COUNT)
    bad_switches = panels.number("Bad switches", f"count({BAD_SWITCHES}) or vector(0)", COUNT, NONE_IS_GOOD)
    alone = panels.number("Nodes that meet no peer", f"sum({PEERS} == bool 0)", COUNT, NONE_IS_GOOD)
    faults_first = f"2 * ({findings('fault')}) or ({findings('warning')})"
    columns = "cluster, instance, node, cause, device, level, switch, switch_port"
    open_findings = node_listing("Open findings", f"sort_desc({with_node(f'max by ({columns}) ({faults_first})')})")
    losses = highest_ports("Lossiest ports", "loss_ratio", "loss", SHARE)
    troubled_nodes = queries.within_step(f"switch:linkpulse_troubled_nodes:count{{{CLUSTER}}}")
    troubled = panels.timeline("Nodes with a troubled port", troubled_nodes, SWITCH_LEGEND, TROUBLE_COLOURS)
    troubled.interval(panels.MIN_STEP)
    past_findings = queries.worst_past_findings(f"{CLUSTER}, {CAUSES}", "device")
    history = panels.past_findings("Findings over time", past_findings, "node", "cluster", "cause", "device")
    return (
        panels.board("fabric", "Fabric", "2d")
        .with_panel(probed)
        .with_panel(lossy)
        .with_panel(bad_switches)
        .with_panel(alone)
        .with_panel(open_findings.description("Faults are first.").no_value("-").span(16))
        .with_panel(node_listing("Nodes without peers", with_node(f"{PEERS} == 0")).span(8))
        .with_panel(history.data_links([panels.link_to_node()]).span(12).height(12))
        .with_panel(panels.alerts(f"{CLUSTER}, {ALERTS}", CLUSTER).height(12))
        .with_row(Row("Worst ports"))
        .with_panel(losses.description("Each port's median over its peers, so one bad peer does not show."))
        .with_panel(highest_ports("Longest round trips", "round_trip_seconds", "round trip", SECONDS))
        .with_panel(slowest_ports())
        .with_row(Row("Worst switches, or rails where the switch is unknown"))
        .with_panel(troubled.description("Ports that are lossy, slow, erring, flapping or down.").no_value("None"))
        .with_panel(switch_graph("Mean loss", SHARE, "switch:linkpulse_fabric_loss_ratio:mean", "max"))
        .with_panel(
            switch_graph("Median round trip", SECONDS, "switch:linkpulse_fabric_round_trip_seconds:median", "max")
        )
        .with_panel(
            switch_graph(
                "Median bandwidth against baseline", SHARE, "switch:linkpulse_fabric_baseline_ratio:median", "min"
            )
        )
    )
