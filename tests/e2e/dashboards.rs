//! Every panel's queries, against a real Prometheus that scrapes real exporters.

use crate::support::*;

const DAY_SECONDS: u64 = 24 * 3600;
/// The fleet dashboard's counts of nodes by state.
const STATE_COUNTS: [&str; 5] = [
    "With a problem",
    "Unknown",
    "In maintenance",
    "Busy",
    "Measured healthy",
];

/// The shipped rules, whose alerts fire without their waits.
fn impatient_rules() -> Value {
    let mut rules = yaml("alerts/rules.yaml");
    for rule in rules_in(&mut rules) {
        rule.as_object_mut().unwrap().remove("for");
    }
    rules
}

fn monitor(job: Value, rules: Value) -> Monitoring {
    Monitoring::launch(tempfile::tempdir().unwrap(), job, rules, "1s")
}

/// The titles of the panels that have a query without data. It fails on any value that is not a number.
fn empty_panels(monitoring: &Monitoring, dashboard: &str, node: &str) -> Vec<String> {
    let mut empty = Vec::new();
    for panel in Dashboard::load(dashboard).panels(monitoring, node, 300) {
        let results = panel.run(monitoring);
        for series in results.iter().flatten() {
            let is_finite = values_of(series).iter().all(|value| value.is_finite());
            assert!(is_finite, "{}: {series}", panel.title);
        }
        if results.iter().any(Vec::is_empty) {
            empty.push(panel.title);
        }
    }
    empty
}

/// A dashboard with values chosen for some of its variables.
struct View<'a> {
    monitoring: &'a Monitoring,
    panels: Vec<Panel>,
}

impl<'a> View<'a> {
    fn open(monitoring: &'a Monitoring, dashboard: &str, choices: &[(&str, &str)]) -> Self {
        Self::over(monitoring, dashboard, choices, 300)
    }

    fn over(
        monitoring: &'a Monitoring,
        dashboard: &str,
        choices: &[(&str, &str)],
        range_seconds: u64,
    ) -> Self {
        let panels = Dashboard::load(dashboard).panels_with(monitoring, choices, range_seconds);
        Self { monitoring, panels }
    }

    fn panel(&self, title: &str) -> &Panel {
        self.panels
            .iter()
            .find(|panel| panel.title == title)
            .expect(title)
    }

    /// The rows of a table, each as the values of these labels.
    fn rows(&self, title: &str, labels: &[&str]) -> Vec<String> {
        let mut rows = Vec::new();
        for row in self.panel(title).run(self.monitoring).remove(0) {
            let cells = labels
                .iter()
                .filter_map(|label| row["metric"][label].as_str());
            rows.push(cells.collect::<Vec<_>>().join(" "));
        }
        rows
    }

    /// The first value of a panel.
    fn number(&self, title: &str) -> Option<f64> {
        let series = self.panel(title).run(self.monitoring).remove(0);
        values_of(series.first()?).pop()
    }

    /// The text that stands for a panel's first value, if that is a code.
    fn text(&self, title: &str) -> Option<&str> {
        self.panel(title).text_of(self.number(title)?)
    }

    /// The names of the lines that reach the present, each followed by the text of its value if that is a code.
    fn lines(&self, title: &str) -> Vec<String> {
        let panel = self.panel(title);
        let mut lines = Vec::new();
        for (name, value) in panel.present_lines(self.monitoring) {
            lines.push(match panel.text_of(value) {
                Some(text) => format!("{name}: {text}"),
                None => name,
            });
        }
        lines
    }

    /// Each of the fleet's counts that is not zero.
    fn state_counts(&self) -> Vec<String> {
        let mut counts = Vec::new();
        for title in STATE_COUNTS {
            let count = self.number(title).unwrap_or_default();
            if count != 0.0 {
                counts.push(format!("{title}: {count}"));
            }
        }
        counts
    }

    /// The colour that a panel's settings give a line. Prometheus matches the patterns, anchored as Grafana's are.
    fn colour(&self, title: &str, line: &str) -> &Value {
        let fields = &self.panel(title).definition["fieldConfig"];
        assert_eq!(fields["defaults"]["color"]["mode"], "fixed");
        let mut colour = &fields["defaults"]["color"]["fixedColor"];
        for exception in fields["overrides"].as_array().unwrap() {
            let pattern = &exception["matcher"]["options"];
            let named = format!(r#"label_replace(vector(1), "line", "{line}", "", "")"#);
            let tried = format!(r#"label_replace({named}, "matches", "yes", "line", {pattern})"#);
            let property = &exception["properties"][0];
            if property["id"] == "color"
                && self.monitoring.query(&tried)[0]["metric"]["matches"] == "yes"
            {
                colour = &property["value"]["fixedColor"];
            }
        }
        colour
    }
}

/// Waits until `list` gives exactly these. It prints each change, so a failure shows what came instead.
/// Each panel needs its own wait, because rule groups record a change at different moments.
#[track_caller]
fn wait_for_list(expected: &[&str], mut list: impl FnMut() -> Vec<String>) {
    wait_for_nothing(&format!("{expected:?}"), || {
        let found = list();
        if found == expected {
            Vec::new()
        } else {
            vec![format!("found {found:?}")]
        }
    });
}

/// Waits until `list` has this among others.
#[track_caller]
fn wait_for_item(expected: &str, mut list: impl FnMut() -> Vec<String>) {
    wait_for_nothing(&format!("{expected:?}"), || {
        let found = list();
        if found.iter().any(|item| item == expected) {
            Vec::new()
        } else {
            vec![format!("found {found:?}")]
        }
    });
}

/// The first two values of a sorted column, without their repeats.
fn first_two(mut column: Vec<String>) -> Vec<String> {
    column.dedup();
    column.truncate(2);
    column
}

/// Two GPUs, which are measured every second and have their baselines after one run.
fn small_node() -> Node {
    let probes = ["allreduce", "pcie", "peer_copy", "topology"];
    let mut node = hurried(&probes);
    for probe in probes {
        node.set(&format!("probes.{probe}.period"), "1s");
    }
    node.set("baseline.samples", 1)
        .set("baseline.confirmations", 2);
    keep_two(&mut node);
    node
}

fn occupy(node: &mut Node, gpu: usize) {
    node.change(|scenario| scenario.gpus[gpu].job.compute_processes = 1);
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn every_panel_has_data_when_it_should_and_the_worst_node_is_first() {
    let mut nodes = [fully_equipped(), fully_equipped()];
    for node in &mut nodes {
        keep_two(node);
    }
    nodes[1].set("baseline.confirm_interval", JOB_CONFIRM_INTERVAL);
    let exporters = nodes.each_ref().map(Exporter::start);
    // The healthy one has no node label, as under a plain Prometheus.
    let healthy = &exporters[0].address;
    let job = Monitoring::job(&[(healthy, None), (&exporters[1].address, Some("sick"))]);
    let monitoring = monitor(job, impatient_rules());
    wait_until("both nodes", || {
        monitoring.query("node:linkpulse_status:code == 0").len() == 2
    });

    // No baseline is learned beside a fault, so the job has a first run now.
    let plan = JobPlan {
        nodes: 2,
        ..two_ranks("train")
    };
    let first_run = nodes[1].start_job(plan.clone());
    exporters[1].wait_for_job_baseline("train");
    drop(first_run);

    let sick = &mut nodes[1];
    sick.log(0, "NVRM: Xid (PCI:0000:1a:00): 74, NVLink: fatal error");
    let mut rise = |count: u64| {
        sick.change(|scenario| {
            scenario.gpus[1].nvlinks = 12;
            scenario.kernel = "7".into();
            scenario.adapters[1].is_up = false;
            scenario.gpus[0].fields.insert(163, count);
            scenario.gpus[0].fields.insert(221, count);
            scenario.aer.insert("0000:1a:00.0".into(), [count, 0, 0]);
            let counters = [
                "counters/symbol_error",
                "counters/port_xmit_wait",
                "hw_counters/packet_seq_err",
            ];
            scenario.adapters[0]
                .counters
                .extend(counters.map(|counter| (counter.to_owned(), count)));
            scenario.adapters[0]
                .counters
                .insert("counters/link_downed".into(), 255);
        })
    };
    rise(100);
    exporters[1].wait_for_value(
        r#"degraded{measure="bus_bandwidth",probe="allreduce",target="all"}"#,
        1.0,
    );
    rise(200);
    for dashboard in ["fleet", "node", "rdma"] {
        wait_for_nothing("panels without data", || {
            empty_panels(&monitoring, dashboard, "sick")
        });
    }

    // The healthy node's copies run on real CPUs, so it may have had a warning.
    let quiet_panels = |dashboard| {
        let mut empty = empty_panels(&monitoring, dashboard, healthy);
        empty.retain(|title| title != "Findings over time");
        empty
    };
    let quiet = [
        "Findings",
        "Firing alerts",
        "NVLink errors",
        "PCIe errors",
        "Drift",
        "Kernel events since boot",
        "Upgrades and replacements",
        "Not measured",
    ];
    wait_for_list(&quiet, || quiet_panels("node"));
    let quiet = [
        "Firing alerts",
        "Errors",
        "Congestion",
        "Retransmissions",
        "Link-downs in this time range",
        "Counters stuck at their maximum",
    ];
    wait_for_list(&quiet, || quiet_panels("rdma"));

    let fleet = View::open(&monitoring, "fleet", &[]);
    wait_for_list(&["With a problem: 1", "Measured healthy: 1"], || {
        fleet.state_counts()
    });
    let worst = wait_for("the cause among the worst nodes", || {
        let rows = fleet.rows("Worst nodes", &["node", "state", "level", "cause", "part"]);
        rows.contains(&"sick problem fault nvlink_down GPU 1".to_owned())
            .then_some(rows)
    });
    assert!(worst[0].starts_with("sick problem fault"), "{worst:?}");
    assert!(worst.last().unwrap().starts_with(healthy), "{worst:?}");
    // By name, the healthy node would be first.
    wait_for_list(&["sick", healthy], || {
        fleet.lines("Bandwidth against baseline")
    });
    wait_for_list(&["critical", "warning"], || {
        let mut severities = fleet.rows("Firing alerts", &["severity"]);
        severities.dedup();
        severities
    });

    let node = View::open(&monitoring, "node", &[("node", "sick")]);
    wait_for_list(&["fault", "warning"], || {
        first_two(node.rows("Findings", &["level"]))
    });
    wait_for_list(&["0", "1"], || {
        first_two(node.rows("Findings over time", &["_order"]))
    });
    wait_for_list(&["GPU 0", "GPU 1"], || node.lines("NVLinks up"));
    let rdma = View::open(&monitoring, "rdma", &[("node", "sick")]);
    wait_for_item("GPU 0->mlx5_0:1", || rdma.lines("Write bandwidth"));
    for (view, title, line, other) in [
        (&node, "Host to GPU", "GPU 1", "GPU 0"),
        (
            &node,
            "Host copy by CMA",
            "socket0->socket1",
            "socket1->socket1",
        ),
        (&rdma, "Write bandwidth", "mlx5_0:1", "mlx5_1:1"),
    ] {
        let baseline = format!("{line} baseline");
        wait_for_item(&baseline, || view.lines(title));
        assert_eq!(view.colour(title, line), view.colour(title, &baseline));
        assert_ne!(view.colour(title, line), view.colour(title, other));
    }

    let mut job = nodes[1].start_job(JobPlan {
        late_rank: Some(1),
        ..plan
    });
    wait_until("the job to be scraped", || {
        !monitoring.query("linkpulse_job_finding").is_empty()
    });
    wait_for_nothing("panels without data", || {
        empty_panels(&monitoring, "jobs", "sick")
    });
    let jobs = View::open(&monitoring, "jobs", &[]);
    wait_for_list(&["sick 0 GPU 0", "sick 1 GPU 1"], || {
        jobs.lines("Each rank's wait")
    });

    job.change(|plan| plan.is_paused = true).unwrap();
    wait_for_list(&["sick: quiet"], || jobs.lines("State"));
    let exported = monitoring.query("linkpulse_job_bus_bandwidth_bytes_per_second");
    assert!(!exported.is_empty());
    wait_for_list(&[], || jobs.lines("Bus bandwidth"));
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn a_past_fault_stays_in_sight_and_an_old_reading_is_not_drawn_as_live() {
    let mut node = small_node();
    let exporter = Exporter::start(&node);
    let monitoring = Monitoring::start(&[(&exporter.address, Some("n1"))]);
    wait_until("the node and its baselines", || {
        !monitoring
            .query("node:linkpulse_bandwidth_ratio:min")
            .is_empty()
    });
    let choices = [("node", "n1"), ("max_age", "10")];
    let fleet = View::open(&monitoring, "fleet", &choices);
    let board = View::open(&monitoring, "node", &choices);
    let pairs = "GPU pairs against their baselines";
    let baselines = ["GPU 0 baseline", "GPU 1 baseline"];
    wait_for_list(&["GPU 0", "GPU 1", baselines[0], baselines[1]], || {
        board.lines("Host to GPU")
    });
    wait_for_list(&["GPU 0->GPU 1", "GPU 1->GPU 0"], || board.lines(pairs));
    wait_for_list(&["n1"], || fleet.lines("Bandwidth against baseline"));

    node.change(|scenario| scenario.gpus[1].nvlinks = 12);
    wait_until("the fault", || {
        let findings = board.rows("Findings", &["cause", "part"]);
        findings.contains(&"nvlink_down GPU 1".to_owned())
            && board.text("Status") == Some("problem")
    });
    node.change(|scenario| scenario.gpus[1].nvlinks = 18);
    wait_until("the repair", || {
        board.rows("Findings", &[]).is_empty() && board.text("Status") == Some("healthy")
    });
    // Over a week, the whole fault lies between two points.
    let fleet_week = View::over(&monitoring, "fleet", &choices, 7 * DAY_SECONDS);
    let node_week = View::over(&monitoring, "node", &choices, 7 * DAY_SECONDS);
    wait_for_list(&["n1: problem"], || fleet_week.lines("Status over time"));
    wait_for_list(&["status: problem"], || node_week.lines("Status over time"));
    wait_for_item("n1 nvlink_down: fault", || {
        fleet_week.lines("Findings over time")
    });
    wait_for_item("nvlink_down GPU 1: fault", || {
        node_week.lines("Findings over time")
    });
    wait_for_item("n1 nvlink_down", || {
        fleet.rows("Faults of the last week", &["node", "cause"])
    });

    // The exporter goes on exporting the last readings, which were good.
    occupy(&mut node, 1);
    wait_for_list(&["GPU 0", baselines[0], baselines[1]], || {
        board.lines("Host to GPU")
    });
    wait_for_list(&["all baseline"], || board.lines("Allreduce bus bandwidth"));
    wait_for_list(
        &[
            "GPU 0->GPU 1: no recent reading",
            "GPU 1->GPU 0: no recent reading",
        ],
        || board.lines(pairs),
    );
    wait_for_list(&["n1: no recent reading"], || {
        fleet.lines("Bandwidth against baseline")
    });
    assert_eq!(
        board.text("Lowest bandwidth against baseline"),
        Some("no recent reading")
    );
    assert!(board.number("Age of the readings").unwrap() > 10.0);
    let ages = fleet.panel("Worst nodes").run(&monitoring).pop().unwrap();
    assert!(values_of(&ages[0])[0] > 10.0, "{ages:?}");

    let patient = View::open(&monitoring, "node", &[("node", "n1")]);
    assert_eq!(
        patient.lines("Allreduce bus bandwidth"),
        ["all", "all baseline"]
    );
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn busy_unwell_and_absent_nodes_are_told_apart_in_each_cluster() {
    let mut nodes = [small_node(), small_node(), small_node(), small_node()];
    let [_idle, busy, hindered, broken] = &mut nodes;
    occupy(busy, 1);
    // A job does not explain why its free GPU is unmeasured.
    occupy(hindered, 1);
    hindered.set("libraries.cuda", "/nonexistent/libcuda.so.1");
    // It has a fault, no hardware class, and no reading to rank it by.
    occupy(broken, 0);
    broken.change(|scenario| scenario.gpus[1].lost = true);
    let [idle, busy, hindered, broken] = nodes.each_ref().map(Exporter::start);

    // Two clusters have the same instance, and one node is in no cluster.
    let job = json!({"static_configs": [
        {"targets": [idle.address], "labels": {"cluster": "east", "instance": "same", "node": "idle"}},
        {"targets": [busy.address], "labels": {"cluster": "west", "instance": "same", "node": "busy"}},
        {"targets": [hindered.address], "labels": {"cluster": "west", "node": "hindered"}},
        {"targets": [broken.address], "labels": {"node": "broken"}},
    ]});
    // These stand in for kube-state-metrics.
    let mut rules = yaml("alerts/rules.yaml");
    let capacities = [("idle", 2), ("forgotten", 2), ("cpu-only", 0)].map(|(node, gpus)| {
        json!({
            "record": "kube_node_status_capacity",
            "expr": format!("vector({gpus})"),
            "labels": {"cluster": "east", "node": node, "resource": "nvidia_com_gpu"},
        })
    });
    let groups = rules["groups"].as_array_mut().unwrap();
    groups.push(json!({"name": "kubernetes", "rules": capacities}));
    let monitoring = monitor(job, rules);

    let fleet = View::open(&monitoring, "fleet", &[]);
    wait_for_list(
        &[
            "With a problem: 1",
            "Unknown: 1",
            "Busy: 1",
            "Measured healthy: 1",
        ],
        || fleet.state_counts(),
    );
    let mut worst = fleet.rows("Worst nodes", &["node", "state"]);
    worst.dedup();
    assert_eq!(worst[..2], ["broken problem", "hindered unknown"]);
    assert!(worst.contains(&"busy busy".to_owned()), "{worst:?}");
    for dashboard in ["fleet", "node", "rdma"] {
        // This fails on a NaN.
        empty_panels(&monitoring, dashboard, "broken");
    }

    let board = View::open(&monitoring, "node", &[("node", "broken")]);
    assert_eq!(board.text("Status"), Some("problem"));

    let east = View::open(&monitoring, "fleet", &[("cluster", "east")]);
    let west = View::open(&monitoring, "fleet", &[("cluster", "west")]);
    assert_eq!(east.state_counts(), ["Measured healthy: 1"]);
    assert_eq!(west.state_counts(), ["Unknown: 1", "Busy: 1"]);
    let board = View::open(
        &monitoring,
        "node",
        &[("cluster", "west"), ("node", "busy")],
    );
    assert_eq!(board.text("Status"), Some("busy"));
    assert!(board.lines("Allreduce bus bandwidth").is_empty());

    assert_eq!(run(&nodes[1], "pause --maintenance").code, 0);
    wait_for_list(&["Unknown: 1", "In maintenance: 1"], || west.state_counts());

    let absent = |view: &View| view.rows("Nodes without an exporter", &["node", "why"]);
    wait_for_list(&["forgotten it has GPUs and no exporter"], || absent(&east));
    assert_eq!(absent(&west), ["every known node has an exporter"]);
    hindered.stop();
    wait_for_list(&["hindered its exporter does not answer"], || absent(&west));
    assert_eq!(fleet.number("Without an exporter"), Some(2.0));
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn the_fabric_dashboard_has_data_and_the_lossy_port_is_first() {
    let mut fabric = Fabric::new(3, 2, &[]);
    fabric.measure_bandwidth();
    fabric.set("probes.rdma_fabric.period", "1s");
    fabric.start();
    let lonely = without_peers();
    let monitoring = Monitoring::start(&[fabric.targets(), lonely.targets()].concat());
    let quiet = [
        "Open findings",
        "Findings over time",
        "Firing alerts",
        "Nodes with a troubled port",
    ];
    wait_for_nothing("panels without data", || {
        let mut empty = empty_panels(&monitoring, "fabric", "");
        empty.retain(|title| !quiet.contains(&title.as_str()));
        empty
    });
    assert_eq!(empty_panels(&monitoring, "fabric", ""), quiet);

    fabric.nodes[1].change(|scenario| scenario.adapters[1].cable_loss = 0.05);
    fabric.expect(&["gpu-1 fault lossy_cable mlx5_1:1"]);
    let panels = Dashboard::load("fabric").panels(&monitoring, "", 300);
    for title in ["Open findings", "Lossiest ports"] {
        let panel = panels.iter().find(|panel| panel.title == title).unwrap();
        wait_until(&format!("the port to lead {title:?}"), || {
            let rows = panel.run(&monitoring).remove(0);
            rows.first().is_some_and(|row| {
                let switch = row["metric"]["switch"].as_str().unwrap_or_default();
                row["metric"]["instance"] == fabric.exporters[1].address
                    && switch.starts_with("rail1@")
            })
        });
    }

    fabric.change_all(|scenario| scenario.adapters[0].switch_loss = 0.05);
    wait_for_nothing("panels without data", || {
        empty_panels(&monitoring, "fabric", "")
    });
}

#[test]
fn every_selector_of_every_dashboard_heeds_the_cluster() {
    for name in ["fabric", "fleet", "jobs", "node", "rdma"] {
        let Dashboard(board) = Dashboard::load(name);
        let panels = board["panels"].as_array().unwrap().iter();
        for target in panels
            .filter_map(|panel| panel["targets"].as_array())
            .flatten()
        {
            let expression = target["expr"].as_str().unwrap();
            // What follows each metric's prefix is the rest of its name, and then its matchers.
            for rest in expression.split("linkpulse_").skip(1) {
                let matchers =
                    rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_:".contains(c));
                assert!(
                    matchers.starts_with(r#"{cluster=~"$cluster""#),
                    "{name}: {rest}"
                );
            }
        }
    }
}

#[test]
fn the_dashboards_link_to_each_other_and_take_their_data_source_from_the_variable() {
    for name in ["fabric", "fleet", "jobs", "node", "rdma"] {
        let Dashboard(board) = Dashboard::load(name);
        assert_eq!(
            (&board["uid"], &board["links"][0]["tags"]),
            (&json!(format!("linkpulse-{name}")), &board["tags"])
        );
        let text = board.to_string();
        assert_has(&text, r#""uid":"${datasource}""#);
        assert_eq!(
            text.matches(r#""datasource":{"#).count(),
            text.matches(r#""uid":"${datasource}""#).count()
        );
        assert_eq!(
            text.matches("/d/").count(),
            text.matches("/d/linkpulse-node?").count()
        );
    }
}
