"""One job on all of its nodes, beside what those nodes saw. It draws over time, so it serves an ended job too."""

from grafana_foundation_sdk.builders import statetimeline, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models import dashboard as model

import panels
import queries
from panels import COUNT, PER_SECOND, RATE, SECONDS, SHARE
from queries import CLUSTER, HERE, with_gpu_names, with_node

GROUP = f'{CLUSTER}, group=~"$group"'
JOB = f"linkpulse_job_info{{{GROUP}}}"
# A job that has stopped its collectives still exports their last figures.
MEASURED_JOB = f'linkpulse_job_info{{{GROUP}, state!~"quiet|checkpointing|hung"}}'
KIND = "collective, size_bytes, data_type, ranks, nodes"
KIND_LEGEND = "{{collective}} {{size_bytes}} B {{data_type}}, {{ranks}} ranks on {{nodes}} nodes"
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter"]
# The colour of each state. Of two states on a node, the later one here is shown.
STATES = {
    "ended": "text",
    "quiet": "blue",
    "active": "green",
    "checkpointing": "purple",
    "waiting": "orange",
    "hung": "red",
}
WARNING_COLOUR: panels.Steps = [(None, "orange")]


def of_job(metric: str) -> str:
    """The job's series on every node. On Kubernetes, each node has another workload of the same group."""
    return f"(linkpulse_job_{metric}{{{HERE}}} and on (cluster, instance, workload) {MEASURED_JOB})"


def by_node(aggregation: str, expression: str, *labels: str) -> str:
    """Aggregates by node and `labels`, among which `part` is the device with a GPU named by its index."""
    if "part" in labels:
        expression = with_gpu_names(f"({expression})", "device")
    return f"{aggregation} by ({', '.join(['cluster', 'node', *labels])}) ({with_node(expression)})"


def legend(*labels: str) -> str:
    return panels.legend_of("node", *labels)


def node_graph(title: str, unit: str, aggregation: str, expression: str, *labels: str) -> timeseries.Panel:
    return panels.graph(title, unit, {legend(*labels): by_node(aggregation, expression, *labels)}).min(0)


def node_timeline(title: str, expression: str, steps: panels.Steps, *labels: str) -> statetimeline.Panel:
    return (
        panels.timeline(title, by_node("max", expression, *labels), legend(*labels), steps)
        .data_links([panels.link_to_node()])
        .no_value("None")
    )


def rising(title: str, counter: str, *labels: str) -> timeseries.Panel:
    rate = f"rate(linkpulse_{counter}{{{HERE}}}[$__rate_interval]) > 0"
    return node_graph(title, PER_SECOND, "sum", rate, *labels).no_value("None").span(8)


def states() -> statetimeline.Panel:
    codes = []
    names: panels.Names = {}
    for code, (state, colour) in enumerate(STATES.items(), 1):
        codes.append(f'{code} * linkpulse_job_info{{{GROUP}, state="{state}"}}')
        names[code] = (state, colour)
    panel = panels.named_timeline("State", by_node("max", " or ".join(codes)), legend(), names)
    return panel.data_links([panels.link_to_node()])


def bus_bandwidth() -> timeseries.Panel:
    bandwidth = of_job("bus_bandwidth_bytes_per_second")
    baseline = f"{bandwidth} / (linkpulse_job_baseline_ratio{{{HERE}}} > 0)"
    series = {
        KIND_LEGEND: f"min by ({KIND}) ({bandwidth})",
        f"{KIND_LEGEND} baseline": f"min by ({KIND}) ({baseline})",
    }
    panel = panels.graph("Bus bandwidth", RATE, series).min(0)
    panels.colour_pairs(panel, [f"{collective} .*" for collective in COLLECTIVES])
    return panel.description("The lowest of the job's nodes. A line ends while the job runs no collectives.")


def build() -> Dashboard:
    # Grafana escapes a value for `=~` only if the variable may have several.
    workload = panels.variable("workload", f"linkpulse_job_info{{{CLUSTER}}}").multi(True)
    group = panels.any_of("group", f'linkpulse_job_info{{{CLUSTER}, workload=~"$workload"}}')
    instances = panels.any_of("instance", JOB).hide(model.VariableHide.HIDE_VARIABLE)

    ratio = node_graph("Lowest bandwidth against baseline", SHARE, "min", of_job("baseline_ratio"))
    waits = node_graph("Each rank's wait", SHARE, "max", of_job("wait_ratio"), "rank", "part")
    times = node_graph("Each node's time in a collective", SECONDS, "max", of_job("collective_seconds"), "communicator")
    job_findings = f"linkpulse_job_finding{{{GROUP}}}"
    node_findings = with_node(with_gpu_names(queries.past_findings(HERE), "device"))
    findings = panels.past_findings("Findings of the nodes", node_findings, "node", "cause", "part")
    findings.data_links([panels.link_to_node()])
    drift = node_timeline("Drift", f"linkpulse_topology_drift{{{HERE}}}", WARNING_COLOUR, "kind", "part")
    nvlinks = node_graph("NVLinks up", COUNT, "sum", f'linkpulse_gpu_nvlinks{{{HERE}, state="up"}}')
    active_ports = f"linkpulse_rdma_port_rate_bytes_per_second{{{HERE}}} and linkpulse_rdma_port_state{{{HERE}}} >= 4"
    port_rates = node_graph("Rate of the active ports", "bps", "sum", f"8 * {active_ports}")
    events = node_graph(
        "Kernel events since boot", COUNT, "sum", f"linkpulse_kernel_events_total{{{HERE}}}", "source", "code"
    )
    return (
        panels.board("jobs", "Jobs", "6h")
        .with_variable(workload.label("Workload"))
        .with_variable(group.label("Group"))
        .with_variable(instances)
        .with_panel(bus_bandwidth())
        .with_panel(ratio)
        .with_panel(states())
        .with_panel(node_timeline("Findings of the job", job_findings, WARNING_COLOUR, "cause", "rank", "part"))
        .with_panel(panels.alerts(f'{GROUP}, group!=""', HERE).span(24).height(5))
        .with_row(Row("Who waits for whom"))
        .with_panel(
            waits.description("The share of its time in collectives that a rank waits. The late one is lowest.")
        )
        .with_panel(times.description("Only for a job on several nodes. The late node has the shortest time."))
        .with_row(Row("What its nodes saw"))
        .with_panel(findings.description("Faults are red and warnings orange. A throttled GPU is gpu_throttled."))
        .with_panel(
            drift.description("A link that is narrower or slower than it was is nvlinks, pcie_link or port_rate.")
        )
        .with_panel(nvlinks.span(8))
        .with_panel(port_rates.span(8))
        .with_panel(events.no_value("None").span(8))
        .with_panel(rising("NVLink errors", "gpu_nvlink_errors_total", "part", "kind"))
        .with_panel(rising("PCIe errors", "pcie_errors_total", "part", "level"))
        .with_panel(rising("Port errors", "rdma_port_errors_total", "device", "port", "counter"))
        .with_panel(rising("Congestion", "rdma_port_congestion_total", "counter").span(12))
        .with_panel(rising("Retransmissions", "rdma_port_retransmissions_total", "counter").span(12))
    )
