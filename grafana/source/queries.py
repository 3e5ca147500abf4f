"""The PromQL that several dashboards share.

Every selector has `CLUSTER`, which also matches a series without that label, and every join is on `cluster`.
"""

CLUSTER = 'cluster=~"$cluster"'
# A node's exporter can have had several addresses within the time range.
HERE = f'{CLUSTER}, instance=~"$instance"'
SAME_NODE = "on (cluster, instance)"

NODES = "instance:linkpulse_node:held"
# This also has the nodes without a class.
NODE_SERIES = f'__name__=~"{NODES}|linkpulse_build_info"'
# The node's own findings, without those of its jobs.
FINDINGS = "instance:linkpulse_finding:held"

# The levels of a finding, from the mildest. A timeline draws each as its position, counted from 1.
LEVELS = ["info", "warning", "fault"]
# A node's state is its status, with the two harmless kinds of `unknown` told apart.
HEALTHY, BUSY, MAINTENANCE, UNKNOWN, PROBLEM = range(5)
# Stands in for a ratio whose reading is older than the variable `max_age`.
TOO_OLD = -1

# The most nodes or findings that a panel about the fleet shows.
ROWS = 30

JOB_REASONS = "gpu_busy|gpu_allocated|job_arrived|paused"
HARMLESS_REASONS = f"{JOB_REASONS}|port_busy|not_yet_run|no_peers|other_probe_running|stopped|disabled"
PCI_ADDRESS = "[0-9a-f]+:[0-9a-f]+:[0-9a-f]+[.][0-7]"


def within_step(selector: str) -> str:
    """The highest value since the last point, so that a short event does not fall between two points."""
    return f"max_over_time({selector}[$__interval])"


def copy_label(expression: str, source: str, destination: str) -> str:
    return f'label_replace({expression}, "{destination}", "$1", "{source}", "(.*)")'


def with_label(expression: str, name: str, value: str) -> str:
    return f'label_replace({expression}, "{name}", "{value}", "", "")'


def with_node(expression: str) -> str:
    """Lets the instance stand in where the scrape gives no `node` label, as the rules do."""
    both = f'label_join({expression}, "node", ";", "node", "instance")'
    return f'label_replace({both}, "node", "$1", "node", ";?([^;]+).*")'


def with_gpu_names(expression: str, label: str, scope: str = HERE) -> str:
    """Adds the label `part`: a copy of `label` in which the first GPU's address is its index, such as "GPU 3".

    Any other device keeps its name, and so does a GPU that the driver no longer lists.
    """
    return _name_next_gpu(copy_label(expression, label, "part"), scope)


def with_pair_names(expression: str, label: str) -> str:
    """As `with_gpu_names`, for a label that may name two GPUs."""
    return _name_next_gpu(with_gpu_names(expression, label), HERE)


def _name_next_gpu(expression: str, scope: str) -> str:
    listed = copy_label(f"linkpulse_gpu_info{{{scope}}}", "device", "address")
    gpus = f"topk by (cluster, instance, address) (1, {listed})"
    addressed = f'label_replace({expression}, "address", "$1", "part", ".*?({PCI_ADDRESS}).*")'
    indexed = f"{addressed} * on (cluster, instance, address) group_left (gpu) {gpus}"
    both = f'label_join({indexed}, "part", ";", "gpu", "part")'
    renamed = f'label_replace({both}, "part", "${{2}}GPU $1$3", "part", "([0-9]+);(.*?){PCI_ADDRESS}(.*)")'
    return f"max without (address, gpu) ({renamed} or ignoring (address, gpu, part) {expression})"


def state(scope: str, chosen: str, *, over_time: bool = False, among: str | None = None) -> str:
    """Each node's state. `scope` selects any series of the nodes, and `chosen` their recorded status.

    A node is busy if its status is `unknown`, a job has kept a GPU probe away, and nothing else is amiss.

    `among` is for a timeline of a few nodes out of a fleet, and gives those nodes. The query then reads two series
    of a node in place of a dozen, so it misses a node that has no class, and takes a busy node that has no
    allreduce for unknown.
    """

    def read(selector: str) -> str:
        series = within_step(selector) if over_time else selector
        # Dropping the other nodes here spares every later join the work on them.
        return f"({series} and {SAME_NODE} {among})" if among else series

    outcomes = "linkpulse_probe_last_outcome"
    status = read(f"node:linkpulse_status:code{{{chosen}}}")
    probes = "allreduce" if among else "allreduce|pcie"
    if not among:
        # The rules record no status for a node without a class, such as one that started with a GPU lost.
        problem = read(f'linkpulse_status{{{chosen}, status="problem"}}')
        unknown = read(f'linkpulse_status{{{chosen}, status="unknown"}}')
        scraped = with_node(f"max by (cluster, instance, node) (2 * {problem} or {unknown})")
        status = f"({status} or {SAME_NODE} {scraped})"
    maintenance = read(f"instance:linkpulse_maintenance:held{{{scope}}}")
    taken = read(f'{outcomes}{{{scope}, probe=~"{probes}", reason=~"{JOB_REASONS}"}}')
    hindered = read(f'{outcomes}{{{scope}, probe!="import", outcome=~"skipped|failed", reason!~"{HARMLESS_REASONS}"}}')
    doubtful = read(f'{FINDINGS}{{{scope}, cause=~"gpu_unlisted|adapter_unlisted|cannot_measure"}}')
    excuses = (
        f"{MAINTENANCE} * group by (cluster, instance) ({maintenance})"
        f" or {BUSY} * group by (cluster, instance) ({taken}) unless {SAME_NODE} ({hindered} or {doubtful})"
    )
    excused = f"({excuses}) * {SAME_NODE} group_right () ({status} == 1)"
    # The recorded codes 0, 1 and 2 become HEALTHY, UNKNOWN and PROBLEM.
    return f"({excused} or clamp_max({UNKNOWN} * {status}, {PROBLEM}))"


def lowest_ratio(chosen: str) -> str:
    """Each node's lowest bandwidth against its baseline, or `TOO_OLD` while one of its GPUs has no recent reading."""
    age = f"node:linkpulse_unmeasured:seconds{{{chosen}}}"
    ratio = f"node:linkpulse_bandwidth_ratio:min{{{chosen}}}"
    return f"({TOO_OLD} * sgn({age} > $max_age) or {ratio})"


def is_recent(probe: str) -> str:
    """Follows a reading of the probe, and drops it once it is older than the variable `max_age`."""
    measured_at = f'linkpulse_reading_timestamp_seconds{{{HERE}, probe="{probe}"}}'
    return f"and on (cluster, instance, target) (time() - {measured_at} <= $max_age)"


def findings(scope: str) -> str:
    """The present findings, each with the code of its level."""
    coded = [f'{code} * {FINDINGS}{{{scope}, level="{level}"}}' for code, level in enumerate(LEVELS, 1)]
    return f"({' or '.join(coded)})"


def past_findings(scope: str) -> str:
    """As `findings`, for a timeline.

    Prometheus sorts the series of a range query by their labels. `_order` comes before the others, and puts the
    faults first.
    """
    coded = []
    for code, level in enumerate(LEVELS, 1):
        found = within_step(f'{FINDINGS}{{{scope}, level="{level}"}}')
        coded.append(with_label(f"{code} * {found}", "_order", str(len(LEVELS) - code)))
    return f"({' or '.join(coded)})"


def worst_past_findings(scope: str, *labels: str, left_out: str | None = None) -> str:
    """As `past_findings`, for the `ROWS` that lasted longest on a fleet, but not on the nodes of `left_out`.

    Findings count as one if they have the same node, cause and `labels`.
    """
    identity = ", ".join(["cluster", "instance", "cause", *labels])

    def duration(level: str) -> str:
        return f'max by ({identity}) (count_over_time({FINDINGS}{{{scope}, level="{level}"}}[$__range] @ end()))'

    # Any fault outweighs the longest warning.
    weighed = f"(1e9 + {duration('fault')} or {duration('warning')})"
    if left_out:
        weighed += f" unless {SAME_NODE} {left_out} @ end()"
    return with_node(f"{past_findings(scope)} and on ({identity}) topk({ROWS}, {weighed})")


def lowest_first(expression: str, scores: str) -> str:
    """Keeps the nodes that have a score, which is from 0 to 9, and has a timeline draw the lowest first."""
    order = f'count_values by (cluster, instance) ("_order", {scores})'
    return f"{expression} * {SAME_NODE} group_left (_order) {order}"


def firing_alerts(matchers: str, scope: str) -> str:
    """The firing alerts that `matchers` select, pages first. `scope` selects the GPUs that they may name."""
    firing = f'{matchers}, alertname=~"Linkpulse.*", alertstate="firing"'
    weighed = f'(2 * ALERTS{{{firing}, severity="critical"}} or ALERTS{{{firing}}})'
    columns = "cluster, node, alertname, severity, cause, part"
    return f"sort_desc(max by ({columns}) ({with_gpu_names(weighed, 'device', scope)}))"
