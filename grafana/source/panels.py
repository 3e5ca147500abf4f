"""What the dashboards share: the data source, variables, links and a few kinds of panel."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as common_model
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

import queries
from queries import CLUSTER, HERE, NODE_SERIES

SOURCE = common_model.DataSourceRef(type_val="prometheus", uid="${datasource}")

# Grafana's units. Its "Bps" is decimal, as nccl-tests' figures are.
RATE, SECONDS, SHARE, COUNT, PER_SECOND = "Bps", "s", "percentunit", "short", "cps"

Steps = list[tuple[float | None, str]]
GREY = "#808080"
RATIO_COLOURS: Steps = [(None, GREY), (0, "red"), (0.85, "orange"), (0.95, "green")]
NONE_IS_GOOD: Steps = [(None, "green"), (1, "red")]
NONE_IS_BETTER: Steps = [(None, "green"), (1, "orange")]
NEUTRAL: Steps = [(None, "text")]

# The text and colour of each value.
Names = dict[int, tuple[str, str]]
STATES: Names = {
    queries.HEALTHY: ("healthy", "green"),
    queries.BUSY: ("busy", "blue"),
    queries.MAINTENANCE: ("maintenance", "purple"),
    queries.UNKNOWN: ("unknown", "orange"),
    queries.PROBLEM: ("problem", "red"),
}
LEVELS: Names = dict(enumerate(zip(queries.LEVELS, ["blue", "orange", "red"], strict=True), 1))
OLD_RATIO: Names = {queries.TOO_OLD: ("no recent reading", GREY)}

LINE_COLOURS = [
    *["#5794F2", "#FF9830", "#B877D9", "#37A2A2", "#E0B400"],
    *["#E36FB0", "#1F60C4", "#A5713F", "#8AB8FF", "#8F3BB8"],
]
# Patterns for the names of readings, one for each colour. The last digit of a GPU's or adapter's name picks one.
BY_DEVICE = [f"[^:]*{digit}(:[0-9]+)?" for digit in range(10)]
BY_SOCKETS = [f"socket{source}->socket{destination}" for source in range(2) for destination in range(2)]

MAX_AGES = {"20 minutes": 1200, "1 hour": 3600, "6 hours": 21600, "1 day": 86400}
DEFAULT_MAX_AGE = "1 hour"
# The shortest step of a timeline. It holds a sample even where the rules run only once a minute.
MIN_STEP = "2m"
# Every table puts these columns first, in this order.
COLUMNS = ["node", "cluster", "state", "severity", "alertname", "level", "cause", "probe", "part"]


def node_url(time_range: str = "${__url_time_range}") -> str:
    """The node's name is to be appended."""
    return f"/d/linkpulse-node?${{datasource:queryparam}}&${{cluster:queryparam}}&{time_range}&var-node="


def to_node(url: str = node_url()) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(id_val="links", value=[{"title": "Open the node", "url": url + "${__value.raw}"}])]


def board(name: str, title: str, span: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("linkpulse").type(model.DashboardLinkType.DASHBOARDS).tags(["linkpulse"])
    return (
        dashboard.Dashboard(f"linkpulse / {title}")
        .uid(f"linkpulse-{name}")
        .tags(["linkpulse"])
        .time(f"now-{span}", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(optional("cluster", f"{{{NODE_SERIES}}}").label("Cluster"))
    )


def variable(name: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def any_of(name: str, series: str) -> dashboard.QueryVariable:
    everything = model.VariableOption(text="All", value="$__all")
    return variable(name, series).multi(True).include_all(True).current(everything)


def optional(name: str, series: str) -> dashboard.QueryVariable:
    """A variable whose "All" also matches series that lack the label."""
    return any_of(name, series).all_value(".*")


def max_age() -> dashboard.CustomVariable:
    options = [
        model.VariableOption(text=text, value=str(seconds), selected=text == DEFAULT_MAX_AGE)
        for text, seconds in MAX_AGES.items()
    ]
    return (
        dashboard.CustomVariable("max_age")
        .label("Readings are old after")
        .values(",".join(f"{text} : {seconds}" for text, seconds in MAX_AGES.items()))
        .options(options)
        .current(model.VariableOption(text=DEFAULT_MAX_AGE, value=str(MAX_AGES[DEFAULT_MAX_AGE])))
    )


def node_board(name: str, title: str) -> dashboard.Dashboard:
    instances = any_of("instance", f'{{{NODE_SERIES}, {CLUSTER}, node="$node"}}').hide(model.VariableHide.HIDE_VARIABLE)
    return (
        board(name, title, "2d")
        .with_variable(variable("node", f"{{{NODE_SERIES}, {CLUSTER}}}").label("Node"))
        .with_variable(instances)
        .with_variable(max_age())
    )


def mappings(names: Names) -> list[model.ValueMapping]:
    results = {str(code): model.ValueMappingResult(text=text, color=colour) for code, (text, colour) in names.items()}
    return [model.ValueMap(options=results)]


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value=value, color=colour) for value, colour in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def query(expression: str, legend: str = "", letter: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend).ref_id(letter)


def link_to_node() -> dashboard.DashboardLink:
    return dashboard.DashboardLink("Open the node").url(node_url() + "${__field.labels.node}")


def number(title: str, expression: str, unit: str, steps: Steps = NEUTRAL) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(query(expression).instant())
        .unit(unit)
        .thresholds(thresholds(steps))
        .graph_mode(common_model.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(6)
        .height(4)
    )


def graph(title: str, unit: str, series: dict[str, str]) -> timeseries.Panel:
    """`series` goes from legend to expression. One whose legend ends in "baseline" is dashed."""
    dashed = model.DynamicConfigValue(id_val="custom.lineStyle", value={"fill": "dash", "dash": [6, 6]})
    legend = common.VizLegendOptions().show_legend(True).placement(common_model.LegendPlacement.BOTTOM)
    panel = (
        timeseries.Panel()
        .title(title)
        .datasource(SOURCE)
        .unit(unit)
        .line_interpolation(common_model.LineInterpolation.STEP_AFTER)
        .legend(legend.display_mode(common_model.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(common_model.TooltipDisplayMode.MULTI))
        .span(12)
        .height(8)
    )
    for index, (name, expression) in enumerate(series.items()):
        panel.with_target(query(expression, name, ascii_uppercase[index]).range())
    return panel.override_by_regexp(".*baseline$", [dashed])


def against_baseline(
    title: str, probe: str, measure: str, unit: str, coloured: list[str] = BY_DEVICE
) -> timeseries.Panel:
    """Draws each reading while it is recent, and its baseline in the same colour."""
    suffix = f"{measure}_{'seconds' if unit == SECONDS else 'bytes_per_second'}{{{HERE}}}"
    readings = queries.with_gpu_names(f"(linkpulse_{probe}_{suffix} {queries.is_recent(probe)})", "target")
    baselines = queries.with_gpu_names(f"linkpulse_{probe}_baseline_{suffix}", "target")
    series = {"{{part}}": f"max by (part) ({readings})", "{{part}} baseline": f"max by (part) ({baselines})"}
    panel = graph(title, unit, series).min(0)
    colour_pairs(panel, coloured)
    return panel.description("A line ends where its reading has become old. The dashed line is its baseline.")


def colour_pairs(panel: timeseries.Panel, patterns: list[str]) -> None:
    """Gives each line and its baseline one colour: that of the pattern which matches its name, or else the first.

    Grafana's own palette would give every line another colour.
    """
    panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(LINE_COLOURS[0]))
    for pattern, colour in zip(patterns, LINE_COLOURS, strict=False):
        fixed = model.DynamicConfigValue(id_val="color", value={"mode": "fixed", "fixedColor": colour})
        panel.override_by_regexp(f"{pattern}( baseline)?", [fixed])


def rates(title: str, unit: str, counter: str, by: list[str], only_rising: bool = False) -> timeseries.Panel:
    """Among `by`, `part` is the device with a GPU named by its index."""
    rate = f"rate(linkpulse_{counter}{{{HERE}}}[$__rate_interval])"
    if "part" in by:
        rate = queries.with_gpu_names(rate, "device")
    expression = f"sum by ({', '.join(by)}) ({rate})"
    legend = legend_of(*by)
    return graph(title, unit, {legend: f"{expression} > 0" if only_rising else expression}).no_value("None")


def listing(title: str, expression: str, value: str | None = None, unit: str = COUNT) -> table.Panel:
    """One row for each series, in the query's order. Its value is left out unless that column is given a name."""
    return (
        _table(title, [expression])
        .with_transformation(_organize({"Value": value}))
        .override_by_name(value or "Value", [model.DynamicConfigValue(id_val="unit", value=unit)])
    )


def wide_listing(title: str, rows: str, columns: dict[str, tuple[str, str]]) -> table.Panel:
    """One row for each series of `rows`, the highest value first.

    `columns` goes from a heading to a unit and an expression, whose series have the same labels as the rows.
    """
    order = model.DataTransformerConfig(id_val="sortBy", options={"sort": [{"field": "Value #A", "desc": True}]})
    headings: dict[str, str | None] = {"Value": None, "Value #A": None}
    panel = _table(title, [rows, *(expression for _, expression in columns.values())])
    for index, (heading, (unit, _)) in enumerate(columns.items(), 1):
        headings[f"Value #{ascii_uppercase[index]}"] = heading
        panel.override_by_name(heading, [model.DynamicConfigValue(id_val="unit", value=unit)])
    return (
        panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(order)
        .with_transformation(_organize(headings))
    )


def _table(title: str, expressions: list[str]) -> table.Panel:
    panel = table.Panel().title(title).datasource(SOURCE).no_value("None").span(12).height(8)
    for index, expression in enumerate(expressions):
        panel.with_target(query(expression, letter=ascii_uppercase[index]).instant().format(PromQueryFormat.TABLE))
    return panel


def _organize(headings: dict[str, str | None]) -> model.DataTransformerConfig:
    """Gives each column of values its heading, and hides one that has none."""
    hidden = ["Time", "instance", *(column for column, heading in headings.items() if heading is None)]
    options = {
        "excludeByName": dict.fromkeys(hidden, True),
        "renameByName": {"alertname": "alert"} | {column: heading for column, heading in headings.items() if heading},
        "indexByName": {column: index for index, column in enumerate(COLUMNS)},
    }
    return model.DataTransformerConfig(id_val="organize", options=options)


def alerts(matchers: str, scope: str) -> table.Panel:
    panel = listing("Firing alerts", queries.firing_alerts(matchers, scope))
    return panel.description("Pages are first. Alerts that Alertmanager silences or inhibits are listed too.")


def reading_ages(probes: str, *labels: str) -> table.Panel:
    """The age of the oldest reading with each value of `labels`, among which `part` is the target."""
    ages = f'(time() - linkpulse_reading_timestamp_seconds{{{HERE}, probe=~"{probes}"}})'
    if "part" in labels:
        ages = queries.with_gpu_names(ages, "target")
    return listing("Age of the readings", f"sort_desc(max by ({', '.join(labels)}) ({ages}))", "age", SECONDS)


def timeline(title: str, expression: str, legend: str, steps: Steps, unit: str = COUNT) -> statetimeline.Panel:
    return (
        statetimeline.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(query(expression, legend).range())
        .unit(unit)
        .thresholds(thresholds(steps))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .show_value(common_model.VisibilityMode.NEVER)
        .merge_values(True)
        .line_width(0)
        .fill_opacity(85)
        .max_data_points(200)
        .span(24)
        .height(8)
    )


def named_timeline(title: str, expression: str, legend: str, names: Names) -> statetimeline.Panel:
    """A timeline whose values are codes, each with a name and a colour."""
    return (
        timeline(title, expression, legend, NEUTRAL)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED))
        .mappings(mappings(names))
        .show_value(common_model.VisibilityMode.AUTO)
        .no_value("None")
    )


def legend_of(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def past_findings(title: str, expression: str, *labels: str) -> statetimeline.Panel:
    """A timeline of `queries.past_findings`, with a row for each level and each value of `labels`."""
    legend = legend_of(*labels)
    panel = named_timeline(title, f"max by (_order, {', '.join(labels)}) ({expression})", legend, LEVELS)
    return panel.interval(MIN_STEP).description("Faults are red and come first. Warnings are orange.")


def past_states(expression: str, legend: str) -> statetimeline.Panel:
    return named_timeline("Status over time", expression, legend, STATES).interval(MIN_STEP)
