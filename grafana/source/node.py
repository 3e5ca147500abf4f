"""One node: each measurement against its baseline, and what else is known of it."""

from grafana_foundation_sdk.builders import statetimeline, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

import panels
import queries
from panels import COUNT, PER_SECOND, RATE, RATIO_COLOURS, SECONDS, SHARE, against_baseline
from queries import CLUSTER, HERE, SAME_NODE, TOO_OLD, with_gpu_names, with_pair_names


def gpu_pairs() -> statetimeline.Panel:
    """A pair has no timestamp. Its reading is recent if it has lately changed, or the probe has had a good run."""
    ratios = f'linkpulse_baseline_ratio{{{HERE}, probe="peer_copy"}}'
    good_runs = f'linkpulse_probe_runs_total{{{HERE}, probe="peer_copy", outcome="ok"}}'
    recent = (
        f"{ratios} and changes({ratios}[${{max_age}}s]) > 0"
        f" or {ratios} and {SAME_NODE} rate({good_runs}[${{max_age}}s]) > 0"
    )
    pairs = f"min by (cluster, instance, target) ({recent} or 0 * {ratios} + {TOO_OLD})"
    expression = f"min by (part) ({with_pair_names(pairs, 'target')})"
    return (
        panels.timeline("GPU pairs against their baselines", expression, "{{part}}", RATIO_COLOURS, SHARE)
        .description("Grey is an old reading.")
        .mappings(panels.mappings(panels.OLD_RATIO))
    )


def gpu_series(metric: str, matchers: str = HERE) -> str:
    return with_gpu_names(f"linkpulse_{metric}{{{matchers}}}", "device")


def host_copy(way: str, measure: str) -> timeseries.Panel:
    return against_baseline(f"Host copy by {way}", "host_copy", measure, RATE, panels.BY_SOCKETS).span(8)


def build() -> Dashboard:
    status = panels.number("Status", f"max({queries.state(HERE, HERE)})", COUNT)
    past_states = panels.past_states(f"max({queries.state(HERE, HERE, over_time=True)})", "status")
    lowest_ratio = f"min({queries.lowest_ratio(HERE)})"
    lowest = panels.number("Lowest bandwidth against baseline", lowest_ratio, SHARE, RATIO_COLOURS)
    unmeasured = f"max(node:linkpulse_unmeasured:seconds{{{HERE}}})"
    held = f"sum(rate(linkpulse_probe_device_seconds_total{{{HERE}}}[1h]))"
    findings = f"sort_desc(max by (level, cause, part, device) ({with_pair_names(queries.findings(HERE), 'device')}))"
    past_findings = with_pair_names(queries.past_findings(HERE), "device")
    links_up = gpu_series("gpu_nvlinks", f'{HERE}, state="up"')
    links = {"{{part}}": f"max by (part) ({links_up})"}
    drift = f"group by (kind, part) ({gpu_series('topology_drift')})"
    events = f"sort_desc(max by (source, code, class, part) ({gpu_series('kernel_events_total')}))"
    changes = f"sort_desc(max by (kind) (linkpulse_topology_change_timestamp_seconds{{{HERE}}}) * 1000)"
    outcomes = f'count by (probe, outcome, reason) (linkpulse_probe_last_outcome{{{HERE}, outcome!="ok"}})'
    return (
        panels.node_board("node", "Node")
        .with_panel(status.mappings(panels.mappings(panels.STATES)))
        .with_panel(lowest.mappings(panels.mappings(panels.OLD_RATIO)))
        .with_panel(panels.number("Age of the oldest GPU reading", unmeasured, SECONDS))
        .with_panel(panels.number("Time spent probing, last hour", held, SHARE))
        .with_panel(panels.listing("Findings", findings).span(10))
        .with_panel(panels.alerts(f'{CLUSTER}, node="$node"', HERE).span(10))
        .with_panel(panels.reading_ages(".*", "probe").span(4))
        .with_row(Row("History"))
        .with_panel(past_states.height(4))
        .with_panel(panels.past_findings("Findings over time", past_findings, "cause", "part"))
        .with_row(Row("Against the baseline"))
        .with_panel(against_baseline("Allreduce bus bandwidth", "allreduce", "bus_bandwidth", RATE, []))
        .with_panel(against_baseline("Allreduce latency", "allreduce", "latency", SECONDS, []))
        .with_panel(against_baseline("Host to GPU", "pcie", "host_to_device_bandwidth", RATE))
        .with_panel(against_baseline("GPU to host", "pcie", "device_to_host_bandwidth", RATE))
        .with_panel(host_copy("shared memory", "shared_memory_bandwidth"))
        .with_panel(host_copy("CMA", "cma_bandwidth"))
        .with_panel(host_copy("knem", "knem_bandwidth"))
        .with_row(Row("Links"))
        .with_panel(gpu_pairs())
        .with_panel(panels.graph("NVLinks up", COUNT, links).min(0).span(8))
        .with_panel(
            panels.rates("NVLink errors", PER_SECOND, "gpu_nvlink_errors_total", ["part", "kind"], True).span(8)
        )
        .with_panel(panels.rates("PCIe errors", PER_SECOND, "pcie_errors_total", ["part", "level"], True).span(8))
        .with_row(Row("Drift and events"))
        .with_panel(panels.listing("Drift", drift).span(8))
        .with_panel(panels.listing("Kernel events since boot", events, "count").span(8))
        .with_panel(panels.listing("Upgrades and replacements", changes, "last", "dateTimeFromNow").span(8))
        .with_row(Row("Probes"))
        .with_panel(panels.rates("Runs", PER_SECOND, "probe_runs_total", ["probe", "outcome"], True))
        .with_panel(panels.listing("Not measured", outcomes, "targets"))
    )
