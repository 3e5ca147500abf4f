//! From a slow link to an alert in Alertmanager, through a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{self, File};

use crate::support::*;

#[test]
#[ignore = "needs promtool; run by `make test`"]
fn promtool_accepts_the_metrics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, crate::exporter::full_scrape()).unwrap();
    let ran = finish(
        tool("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(&file).unwrap()),
    );
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
}

const RULE_TESTS: [&str; 7] = [
    "bandwidth",
    "counters",
    "coverage",
    "fabric",
    "findings",
    "jobs",
    "rollout",
];

fn shipped_alerts() -> Vec<Value> {
    rules_in(&mut yaml("alerts/rules.yaml"))
        .map(Value::take)
        .filter(|rule| rule["alert"].is_string())
        .collect()
}

#[test]
#[ignore = "needs promtool; run by `make test`"]
fn the_rules_pass_their_promtool_tests() {
    let files = RULE_TESTS.map(|name| format!("alerts/tests/{name}.yaml"));
    let ran = finish(
        tool("promtool")
            .args(["test", "rules"])
            .args(files)
            .current_dir(ROOT),
    );
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn every_alert_is_tested_both_ways_and_has_a_runbook() {
    let tests = RULE_TESTS.map(|name| yaml(&format!("alerts/tests/{name}.yaml"))["tests"].take());
    let checks = |kind: &str| -> Vec<Value> {
        tests
            .iter()
            .flat_map(|file| file.as_array().unwrap())
            .filter_map(|test| test[kind].as_array())
            .flatten()
            .cloned()
            .collect()
    };
    let silences = checks("alert_rule_test");
    let firings = checks("promql_expr_test");
    let mut pages = Vec::new();
    let runbooks = include_str!("../../alerts/runbooks.md");
    for alert in shipped_alerts() {
        let name = alert["alert"].as_str().unwrap();
        assert!(
            silences
                .iter()
                .any(|check| check["alertname"] == name && check["exp_alerts"] == json!([])),
            "{name}"
        );
        let is_firing = |check: &&Value| {
            check["expr"]
                .as_str()
                .unwrap()
                .contains(&format!(r#""{name}", alertstate="firing""#))
        };
        let labels = &firings.iter().find(is_firing).expect(name)["exp_samples"][0]["labels"];
        for label in ["severity", "node", "device", "cause"] {
            assert_has(labels, &format!("{label}="));
        }

        assert_eq!(
            alert["annotations"]["runbook_url"],
            format!("alerts/runbooks.md#{}", name.to_lowercase())
        );
        let runbook = runbooks
            .split("\n## ")
            .find(|section| section.lines().next() == Some(name))
            .expect(name);
        assert!(
            runbook.contains("**Check.**") && runbook.contains("**Do.**"),
            "{name}"
        );
        assert_has(
            include_str!("../../docs/alerts.md"),
            &format!("`{}`", name.replace("Linkpulse", "")),
        );
        if alert["labels"]["severity"] == "critical" {
            pages.push(name.replace("Linkpulse", ""));
        }
    }
    let bandwidth = [
        "Rollout",
        "FleetBandwidthDrop",
        "BusBandwidthBelowBaseline",
        "BusBandwidthBelowHardware",
        "LinkDegraded",
    ];
    assert_eq!(
        pages,
        [
            &["WrongData", "GpuMissing", "AdapterMissing", "PortDown"][..],
            &bandwidth,
            &["FabricFault", "SwitchDown"]
        ]
        .concat()
    );
}

/// The rules without their waits, and with a week turned into a moment.
fn impatient(targets: &[(&str, Option<&str>)]) -> Monitoring {
    let mut rules = yaml("alerts/rules.yaml");
    for rule in rules_in(&mut rules) {
        rule.as_object_mut().unwrap().remove("for");
        rule["expr"] = rule["expr"]
            .as_str()
            .unwrap()
            .replace("7 * 86400", "30")
            .into();
    }
    Monitoring::launch(
        tempfile::tempdir().unwrap(),
        Monitoring::job(targets),
        rules,
        "1s",
    )
}

#[test]
#[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
fn one_fault_is_one_page() {
    let mut node = fully_equipped();
    keep_two(&mut node);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let monitoring = impatient(&[(&exporter.address, Some("gpu-0"))]);
    let mut expect = |change: fn(&mut Scenario), inhibited: &[&str], notified: &str| {
        node.change(change);
        wait_until(notified, || {
            let (active, suppressed): (Vec<_>, _) = monitoring
                .alerts()
                .into_iter()
                .partition(|it| it["status"]["state"] == "active");
            alert_names(&active) == [notified]
                && inhibited
                    .iter()
                    .all(|name| alert_names(&suppressed).contains(&(*name).to_owned()))
        });
    };
    expect(
        |it| it.gpus[1].nvlinks = 12,
        &["LinkDegraded", "NvlinkDown"],
        "BusBandwidthBelowBaseline",
    );
    expect(
        |it| it.gpus[1].corrupts_sums = true,
        &["BusBandwidthBelowBaseline"],
        "WrongData",
    );
}

#[test]
#[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
fn a_page_has_its_cause_figures_gpu_action_and_next_command_from_its_first_evaluation() {
    let mut node = only(&["allreduce", "topology"], |_| {});
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    node.change(|it| it.gpus[1].nvlinks = 12);
    exporter.wait_for_value(
        r#"degraded{measure="bus_bandwidth",probe="allreduce",target="all"}"#,
        1.0,
    );
    // As if the group that holds the findings had not run yet.
    let mut rules = yaml("alerts/rules.yaml");
    rules["groups"]
        .as_array_mut()
        .unwrap()
        .retain(|group| group["name"] == "linkpulse-bandwidth");
    let job = Monitoring::job(&[(&exporter.address, Some("gpu-0"))]);
    let monitoring = Monitoring::launch(tempfile::tempdir().unwrap(), job, rules, "1s");

    let page = wait_for("the page", || monitoring.alerts().pop());
    let gpu = &node.scenario().gpus[1];
    for part in [
        format!(
            "Found nvlink_down on {} (GPU 1, {}, serial {}). Reset the GPU.",
            gpu.address, gpu.uuid, gpu.serial
        )
        .as_str(),
        "is low: 28",
        "GB/s against 42",
        "GB/s, 66.",
        "% of its baseline",
        "Next, run `linkpulse status` on gpu-0.",
    ] {
        assert_has(&page["annotations"]["description"], part);
    }
}

#[test]
fn every_rule_and_inhibition_keeps_the_cluster() {
    for rule in rules_in(&mut yaml("alerts/rules.yaml")) {
        let expression = rule["expr"].as_str().unwrap();
        for labels in expression
            .split(" by (")
            .skip(1)
            .chain(expression.split(" on (").skip(1))
        {
            // `absent` has no labels to keep.
            let is_of_absent = labels.starts_with(')') && expression.contains("absent(");
            assert!(
                labels.starts_with("cluster") || is_of_absent,
                "{expression}"
            );
        }
    }
    for inhibition in yaml("alerts/alertmanager.yaml")["inhibit_rules"]
        .as_array()
        .unwrap()
    {
        assert_eq!(inhibition["equal"][0], "cluster");
    }
}

#[test]
#[ignore = "needs VictoriaMetrics; run by `make test`"]
fn on_victoriametrics_old_error_counts_raise_nothing_and_new_errors_do() {
    let directory = tempfile::tempdir().unwrap();
    let address = free_address();
    let mut server = tool("victoria-metrics");
    server.args([
        &format!("-httpListenAddr={address}"),
        "-loggerLevel=ERROR",
        "-search.disableCache",
        "-storageDataPath",
    ]);
    let _server = Process(server.arg(directory.path()).spawn().unwrap());
    wait_until("VictoriaMetrics", || {
        request("GET", &format!("http://{address}/health"), &[]).is_some()
    });

    // Five minutes of a new exporter's scrapes, which end a minute ago.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let mut scrapes = String::new();
    for step in 0..10 {
        let time = now - 360_000 + step * 30_000;
        for counter in [
            r#"gpu_nvlink_errors_total{kind="recovery","#,
            r#"gpu_nvlink_errors_total{kind="recovery_failed","#,
            r#"rdma_port_errors_total{counter="local_link_integrity_errors","#,
            "knem_requests_failed_total{",
        ] {
            scrapes += &format!("linkpulse_{counter}instance=\"old\"}} 4 {time}\n");
            scrapes += &format!(
                "linkpulse_{counter}instance=\"new\"}} {} {time}\n",
                4 + step
            );
        }
    }
    http_client()
        .post(format!("http://{address}/api/v1/import/prometheus"))
        .send(scrapes)
        .unwrap();
    let instances = |expression: &str| {
        let reply = http_client()
            .get(format!("http://{address}/api/v1/query"))
            .query("query", expression)
            .call();
        let answer: Value =
            serde_json::from_reader(reply.unwrap().into_body().into_reader()).unwrap();
        assert_eq!(answer["status"], "success", "{expression}: {answer}");
        let results = answer["data"]["result"].as_array().unwrap().iter();
        BTreeSet::from_iter(results.map(|series| series["metric"]["instance"].to_string()))
    };
    wait_until("`increase` to take the old counts for new ones", || {
        request(
            "GET",
            &format!("http://{address}/internal/force_flush"),
            &[],
        );
        instances("increase(linkpulse_knem_requests_failed_total[30m]) > 0").len() == 2
    });

    let mut raised = 0;
    for rule in rules_in(&mut yaml("alerts/rules.yaml")) {
        let found = instances(rule["expr"].as_str().unwrap());
        assert!(!found.contains(r#""old""#), "{rule}");
        raised += usize::from(found.contains(r#""new""#));
    }
    assert_eq!(raised, 4);
}

/// A fully equipped node of two GPUs, changed so, on which only these probes run.
fn only(probes: &[&str], change: impl FnOnce(&mut Scenario)) -> Node {
    let mut node = fully_equipped();
    for probe in PROBES {
        node.set(&format!("probes.{probe}.enabled"), probes.contains(&probe));
    }
    keep_two(&mut node);
    node.change(change);
    node
}

/// Checks the alerts that fire now and adds their names to `seen`. Returns the shipped alerts that are not in it.
fn not_yet_fired(monitoring: &Monitoring, seen: &mut BTreeSet<String>) -> Vec<String> {
    for alert in monitoring.alerts() {
        for label in ["severity", "node", "device", "cause"] {
            assert!(alert["labels"][label].is_string(), "{alert}");
        }
        for flaw in ["error expanding", "<no value>"] {
            assert!(!alert.to_string().contains(flaw), "{alert}");
        }
        seen.insert(alert["labels"]["alertname"].as_str().unwrap().to_owned());
    }
    shipped_alerts()
        .iter()
        .map(|alert| alert["alert"].as_str().unwrap().to_owned())
        .filter(|name| !seen.contains(name))
        .collect()
}

/// A late node, a late rank, a stopped rank and a job that has slowed down. `first` is the first node's exporter.
fn start_troubled_jobs(nodes: &[Node; 2], first: &Exporter) -> Vec<RunningJob> {
    let mut slow = nodes[0].start_job(lone_rank("slow", 0));
    first.wait_for_job_baseline("slow");
    slow.change(|plan| plan.channels = 8).unwrap();

    let mut jobs = vec![slow];
    for (node_rank, node) in nodes.iter().enumerate() {
        jobs.push(node.start_job(JobPlan {
            node_rank,
            id: Some(1),
            late_rank: Some(1),
            ..lone_rank("late-node", 1)
        }));
    }
    jobs.push(nodes[0].start_job(JobPlan {
        gpus: vec![2, 3],
        late_rank: Some(0),
        ..two_ranks("late-rank")
    }));
    jobs.push(nodes[1].start_job(JobPlan {
        gpus: vec![2, 3],
        stopped_rank: Some(0),
        ..two_ranks("stopped")
    }));
    jobs
}

/// Three nodes whose switches forward nothing yet, so that none meets a peer.
fn start_unconnected_fabric() -> Fabric {
    let mut fabric = Fabric::new(3, 5, &[]);
    fabric.measure_bandwidth();
    fabric.set("probes.rdma_fabric.bandwidth_period", "10s");
    fabric.set("probes.rdma_fabric.period", "1s");
    fabric.change_all(|scenario| {
        scenario.gpus[0].model = "Other".into();
        // Ports that have never worked try other rails, and would share those rails' troubles.
        scenario.is_rail_only = true;
        scenario.adapters[2].switch = Some(scenario.hostname.clone());
        for adapter in &mut scenario.adapters {
            adapter.switch_loss = 1.0;
        }
    });
    fabric.launch();
    fabric
}

/// Connects it, and then gives it a bad switch, a dead one, a bad cable, a cable that may be bad and a congested port.
fn trouble_fabric(fabric: &mut Fabric) {
    fabric.change_all(|scenario| {
        for adapter in &mut scenario.adapters {
            adapter.switch_loss = 0.0;
        }
    });
    fabric.wait_until_met();
    fabric.wait_for_every_port("to have a baseline", |port| {
        port["bandwidths"][0]["ratio"].is_number()
    });
    fabric.change_all(|scenario| {
        scenario.adapters[0].switch_loss = 0.05;
        scenario.adapters[4].switch_loss = 1.0;
    });
    fabric.nodes[0].change(|scenario| {
        scenario.adapters[1].cable_loss = 0.05;
        scenario.adapters[2].switch_loss = 0.05;
        scenario.adapters[3].switch_loss = 0.05;
        scenario.adapters[3].load = 0.5;
    });
}

/// promtool is fed series that we wrote. Here the exporters write them, so a wrong name or label shows.
#[test]
#[ignore = "needs Prometheus and Alertmanager; run by `make test`"]
fn every_rule_fires_on_real_exporters() {
    let mut fleet: Vec<_> = [1.0, 1.0, 1.0, 0.8]
        .map(|speed| only(&["allreduce"], |it| it.nccl_efficiency = speed))
        .into();
    let of_another_class = |probes, change: fn(&mut Scenario)| {
        let mut node = only(probes, change);
        node.change(|scenario| {
            for gpu in &mut scenario.gpus {
                gpu.model = "Other".into();
            }
        });
        node
    };
    let mut sick = of_another_class(&PROBES[..], |_| {});
    let mut passive = only(&["topology", "gpu_links", "rdma_ports", "knem"], |_| {});
    passive.set("probes.rdma_ports.period", "100ms");
    let mut never_fast = of_another_class(&["allreduce"], |it| it.nccl_efficiency = 0.3);
    // The floor holds from the default size up, which takes the simulation a while.
    never_fast
        .set("probes.allreduce.size", "")
        .set("probes.allreduce.timeout", "1h")
        .set("probes.allreduce.period", "1d")
        .set("baseline.learn_interval", "1d");
    never_fast.set("baseline.confirmations", 1);
    let busy = of_another_class(&["pcie", "topology"], |it| {
        it.gpus[0].job = Job::training();
        it.persistence = Some(false);
    });
    let mut unequipped = only(&["pcie"], |it| it.driver = Driver::NotLoaded);
    unequipped.set("state.dir", "/dev/null/state");
    // It knows of no cluster.
    unequipped
        .set("node.condition", true)
        .set("node.name", "gpu-0");
    let mut stuck = of_another_class(&["pcie"], |it| {
        it.trap("cuMemAlloc_v2", Some(0), Effect::Unkillable)
    });
    stuck.set("probes.pcie.timeout", "5s");
    let mut uncabled = fully_equipped();
    for probe in PROBES {
        let is_needed = ["topology", "rdma_ports"].contains(&probe);
        uncabled.set(&format!("probes.{probe}.enabled"), is_needed);
    }
    uncabled.set("probes.rdma_ports.period", "1s");
    uncabled.change(|it| it.adapters[2].is_up = false);
    let with_jobs = [watching(), watching()];

    // It goes first, so that its one long run has the machine to itself.
    let of_never_fast = Exporter::start(&never_fast);
    wait_for_heavy_work("an allreduce of the default size", || {
        of_never_fast.runs("allreduce", "ok") > 0.0
    });
    let nodes = [&sick, &passive, &busy, &unequipped, &stuck]
        .into_iter()
        .chain(&with_jobs)
        .chain(&fleet)
        .chain([&uncabled]);
    let mut exporters: Vec<_> = nodes.map(Exporter::start).collect();
    exporters.push(of_never_fast);
    let mut fabric = start_unconnected_fabric();
    let lonely = without_peers();
    let gone = free_address();
    let targets: Vec<_> = exporters
        .iter()
        .map(|it| &it.address)
        .chain([&gone])
        .map(|it| (it.as_str(), None))
        .chain(fabric.targets())
        .chain(lonely.targets())
        .collect();
    let monitoring = impatient(&targets);
    wait_until("the baselines", || {
        monitoring
            .query("node:linkpulse_baseline_bus_bandwidth:bytes_per_second")
            .len()
            == 5
    });
    exporters[0].wait_for_value(r#"status{status="healthy"}"#, 1.0);

    let mut seen = BTreeSet::new();
    wait_until("most nodes to lack peers", || {
        not_yet_fired(&monitoring, &mut seen);
        seen.contains("LinkpulseFleetWithoutPeers")
    });
    trouble_fabric(&mut fabric);

    let _jobs = start_troubled_jobs(&with_jobs, &exporters[5]);
    assert_eq!(run(&sick, "baseline set --probe allreduce 1ns").code, 0);
    exporters[2].wait_for_reason("gpu_busy");
    assert_eq!(
        run(
            &busy,
            "baseline set --probe pcie --measure device_to_host_bandwidth 100GB/s"
        )
        .code,
        0
    );
    sick.log(0, "NVRM: Xid (PCI:0000:1a:00): 74, NVLink: fatal error");
    sick.change(|it| {
        it.gpus[1].nvlinks = 12;
        it.gpus[0].corrupts_peer_copies = true;
        it.gpus[1].pcie_lanes = 8;
        it.adapters[0]
            .counters
            .insert("counters/symbol_error".into(), 5000);
    });
    for (index, is_up) in [false, true, false, true, false].into_iter().enumerate() {
        passive.change(|scenario| {
            scenario.adapters[0].is_up = is_up;
            scenario.adapters[0].counters.insert(
                "counters/local_link_integrity_errors".into(),
                100 * index as u64,
            );
            scenario.gpus[0]
                .fields
                .extend([163, 162, 213, 214, 221].map(|field| (field, 100 * index as u64)));
        });
        let state = if is_up { "4" } else { "1" };
        let series = format!(
            r#"linkpulse_rdma_port_state{{instance="{}", device="mlx5_0"}} == {state}"#,
            exporters[1].address
        );
        wait_until("the port's state to be scraped", || {
            !monitoring.query(&series).is_empty()
        });
    }
    passive.change(|it| {
        it.iommu_translates = true;
        it.gpus.pop();
        it.adapters.pop();
    });
    fs::remove_file(passive.path("dev/knem")).unwrap();

    wait_for_nothing("alerts that have not fired", || {
        let mut unseen = not_yet_fired(&monitoring, &mut seen);
        unseen.retain(|name| name != "LinkpulseFleetBandwidthDrop" && name != "LinkpulseRollout");
        unseen
    });
    for node in &mut fleet {
        node.change(|it| it.nccl_efficiency *= 0.8);
    }
    wait_until("the fleet-wide drop", || {
        not_yet_fired(&monitoring, &mut seen) == ["LinkpulseRollout"]
    });
    wait_until("the drop's members", || {
        !monitoring
            .query("instance:linkpulse_fleet_drop:member")
            .is_empty()
    });
    for node in &mut fleet[..3] {
        node.change(|it| it.nccl_version += 1);
    }
    wait_for_nothing("alerts that have not fired", || {
        not_yet_fired(&monitoring, &mut seen)
    });
    run(&busy, "pause --maintenance");
    for rule in monitoring
        .rule_groups()
        .iter()
        .flat_map(|group| group["rules"].as_array().unwrap())
    {
        assert_eq!(rule["health"], "ok", "{rule}");
        if rule["type"] == "recording" {
            let at_any_time = format!("last_over_time({}[1h])", rule["name"].as_str().unwrap());
            wait_until(&at_any_time, || !monitoring.query(&at_any_time).is_empty());
        }
    }
}
