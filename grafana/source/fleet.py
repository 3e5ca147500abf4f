"""Every node at once, the worst first.

What is drawn over time reads only a few series of each node, which keeps it quick on a large fleet.
"""

from grafana_foundation_sdk.builders import stat, statetimeline, table
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

import panels
import queries
from panels import COUNT, NEUTRAL, NONE_IS_BETTER, NONE_IS_GOOD, RATE, RATIO_COLOURS, SECONDS, SHARE, to_node
from queries import CLUSTER, FINDINGS, NODES, ROWS, SAME_NODE, with_label, with_node

CHOSEN = f'{CLUSTER}, hardware_class=~"$hardware_class"'
# A finding has no class. Leaving out the other classes keeps the findings of a node that is gone by now.
OTHER_CLASSES = f'{NODES}{{{CLUSTER}, hardware_class!~"$hardware_class"}}'
STATE = queries.state(CLUSTER, CHOSEN)
RATIO = f"node:linkpulse_bandwidth_ratio:min{{{CHOSEN}}}"
UNMEASURED = f"node:linkpulse_unmeasured:seconds{{{CHOSEN}}}"
FAULTS = f'{FINDINGS}{{{CLUSTER}, level="fault"}}'
NODE_LEGEND = "{{node}} {{cluster}}"


def nodes_in(title: str, state: int, steps: panels.Steps, description: str) -> stat.Panel:
    return panels.number(title, f"sum({STATE} == bool {state})", COUNT, steps).description(description).span(4)


def worst_nodes() -> table.Panel:
    """A row for each fault or warning of the worst nodes, and one for a node that has none."""
    open_findings = queries.findings(f'{CLUSTER}, level!="info"')
    warned = f"2 * group by (cluster, instance) ({open_findings})"
    shortfall = f"1 - clamp(min by (cluster, instance) ({RATIO}), 0, 1)"
    nothing = f"0 * group by (cluster, instance) (linkpulse_build_info{{{CLUSTER}}} or {NODES}{{{CLUSTER}}})"
    # A problem outweighs an unknown state, which outweighs a warning, which outweighs any ratio.
    weights = {queries.PROBLEM: 100, queries.UNKNOWN: 10}
    weight_of_code = " or ".join(
        with_label(with_label(f"vector({weights.get(code, 0)})", "code", str(code)), "state", name)
        for code, (name, _) in panels.STATES.items()
    )
    codes = f'count_values by (cluster, instance, node) ("code", {STATE})'
    scores = (
        f"{codes} * on (code) group_left (state) ({weight_of_code})"
        f" + {SAME_NODE} group_left () ({warned} or {nothing})"
        f" + {SAME_NODE} group_left () ({shortfall} or {nothing})"
    )
    named_findings = queries.with_gpu_names(open_findings, "device", CLUSTER)
    # The level only sorts the rows of one node.
    details = f"max by (cluster, instance, level, cause, part) ({named_findings}) / 1e6 or {SAME_NODE} {nothing}"
    worst = f"topk by (cluster, instance) (1, topk({ROWS}, {scores}))"
    rows = f"({worst} + {SAME_NODE} group_right (node, state) ({details}))"

    def column(series: str) -> str:
        return f"0 * {rows} + {SAME_NODE} group_left () max by (cluster, instance) ({series})"

    columns = {"last bandwidth against baseline": (SHARE, column(RATIO)), "age": (SECONDS, column(UNMEASURED))}
    return (
        panels.wide_listing("Worst nodes", f"sort_desc({rows})", columns)
        .description("Problems, unknown nodes, warnings, then the slowest. The age is that of the oldest GPU reading.")
        .override_by_name("node", to_node())
        .no_value("-")
    )


def without_exporter() -> str:
    """The nodes that lack an exporter, each with the reason."""
    up = with_node(
        f'(up{{{CLUSTER}, job=~".*linkpulse.*"}} or up{{{CLUSTER}, app_kubernetes_io_name="linkpulse"}})',
    )
    # This series is kube-state-metrics'.
    gpu_nodes = f'kube_node_status_capacity{{{CLUSTER}, resource=~"(nvidia|amd)_com_gpu"}} > 0'
    reasons = {
        "its exporter does not answer": f"{up} == 0",
        "its exporter has gone within the last hour": f"{NODES}{{{CLUSTER}}}",
        "it has GPUs and no exporter": gpu_nodes,
    }
    candidates = " or on (cluster, node) ".join(
        with_label(f"group by (cluster, node) ({nodes})", "why", why) for why, nodes in reasons.items()
    )
    return f"({candidates}) unless on (cluster, node) {up} == 1"


def past_states() -> statetimeline.Panel:
    samples = f"max by (cluster, instance) (count_over_time({FAULTS}[$__range] @ end()))"
    longest = f"topk({ROWS}, {samples} unless {SAME_NODE} {OTHER_CLASSES} @ end())"
    states = queries.state(CLUSTER, CHOSEN, over_time=True, among=longest)
    expression = f"max by (_order, cluster, node) ({queries.lowest_first(states, f'1 / {longest}')})"
    description = f"The {ROWS} nodes that had a fault for longest. A busy node without an allreduce is unknown here."
    return panels.past_states(expression, NODE_LEGEND).description(description).data_links([panels.link_to_node()])


def past_findings() -> statetimeline.Panel:
    worst = queries.worst_past_findings(CLUSTER, left_out=OTHER_CLASSES)
    return (
        panels.past_findings("Findings over time", worst, "node", "cluster", "cause")
        .description(f"The {ROWS} findings that lasted longest. Faults are red and come first.")
        .data_links([panels.link_to_node()])
    )


def past_faults() -> table.Panel:
    seen = f"time() * present_over_time({FAULTS}[10m])"
    last_seen = f"({seen} or max_over_time(({seen})[7d:10m])) unless {SAME_NODE} {OTHER_CLASSES}"
    latest = f"sort_desc(topk(100, 1000 * max by (cluster, node, cause) ({with_node(last_seen)})))"
    return (
        panels.listing("Faults of the last week", latest, "last seen", "dateTimeFromNow")
        .description("The latest hundred, whatever the time range. A time can be up to twenty minutes late.")
        .override_by_name("node", to_node(panels.node_url("from=now-7d&to=now")))
    )


def bandwidth_map() -> statetimeline.Panel:
    lowest = f"bottomk({ROWS}, min by (cluster, instance) (min_over_time({RATIO}[$__range] @ end())))"
    expression = f"min by (_order, cluster, node) ({queries.lowest_first(queries.lowest_ratio(CHOSEN), lowest)})"
    return (
        panels.timeline("Bandwidth against baseline", expression, NODE_LEGEND, RATIO_COLOURS, SHARE)
        .description(f"The lowest ratio of any link, for the {ROWS} nodes that fell lowest. Grey is an old reading.")
        .mappings(panels.mappings(panels.OLD_RATIO))
        .data_links([panels.link_to_node()])
    )


def spread(level: str, legend: str) -> dict[str, str]:
    """The recorded spread takes each node's last reading, so it is drawn only while one of those is recent."""
    is_measured = f"and on (cluster, hardware_class) class:linkpulse_measured_in_1h:count{{{CHOSEN}}} > 0"
    return {
        f"{legend} {{{{cluster}}}} {name}": f"{level}:linkpulse_bus_bandwidth:{statistic}{{{CHOSEN}}} {is_measured}"
        for name, statistic in [("median", "median"), ("lowest", "min"), ("highest", "max")]
    }


def measured_in(span: str) -> str:
    measured = f"sum(class:linkpulse_measured_in_{span}:count{{{CHOSEN}}})"
    return f"{measured} / sum(class:linkpulse_measurable:count{{{CHOSEN}}})"


def build() -> Dashboard:
    missing = without_exporter()
    missing_count = panels.number("Without an exporter", f"count({missing}) or vector(0)", COUNT, NONE_IS_BETTER)
    nobody = with_label("vector(1)", "why", "every known node has an exporter")
    missing_list = panels.listing("Nodes without an exporter", f"({missing}) or on () {nobody}").description(
        "Of any hardware class. A node that never had an exporter is known only through kube-state-metrics."
    )
    last_readings = "Each node's last reading counts. A line ends where no node of its class was measured for an hour."
    by_class = panels.graph("By hardware class", RATE, spread("class", "{{hardware_class}}"))
    by_driver = panels.graph("By driver version", RATE, spread("driver", "{{hardware_class}} {{driver_version}}"))
    coverage = {"within an hour": measured_in("1h"), "within a day": measured_in("1d")}
    longest = f"sort_desc(topk(20, max by (cluster, node) ({UNMEASURED})))"
    return (
        panels.board("fleet", "Fleet", "12h")
        .with_variable(panels.optional("hardware_class", f"{NODES}{{{CLUSTER}}}").label("Hardware class"))
        .with_variable(panels.max_age())
        .with_panel(nodes_in("With a problem", queries.PROBLEM, NONE_IS_GOOD, "Nodes with a fault, busy or not."))
        .with_panel(
            nodes_in(
                "Unknown", queries.UNKNOWN, NONE_IS_BETTER, "Nodes without a fresh result, and no job explains it."
            )
        )
        .with_panel(missing_count.span(4))
        .with_panel(nodes_in("In maintenance", queries.MAINTENANCE, NEUTRAL, "Nodes whose probes are paused for it."))
        .with_panel(nodes_in("Busy", queries.BUSY, NEUTRAL, "Nodes with no known fault, which jobs keep unmeasured."))
        .with_panel(nodes_in("Measured healthy", queries.HEALTHY, NEUTRAL, "Nodes with fresh results and no fault."))
        .with_panel(worst_nodes().span(24).height(10))
        .with_panel(panels.alerts(CLUSTER, CLUSTER).span(16))
        .with_panel(missing_list.span(8))
        .with_row(Row("History"))
        .with_panel(past_states().span(12).height(16))
        .with_panel(past_findings().span(12).height(16))
        .with_panel(bandwidth_map().span(16).height(16))
        .with_panel(past_faults().span(8).height(16))
        .with_row(Row("Spread of bus bandwidth"))
        .with_panel(by_class.description(last_readings))
        .with_panel(by_driver.description(last_readings))
        .with_row(Row("Coverage"))
        .with_panel(panels.graph("Nodes whose GPUs were all measured", SHARE, coverage).min(0).max(1))
        .with_panel(panels.listing("Longest unmeasured", longest, "for", SECONDS).override_by_name("node", to_node()))
    )
