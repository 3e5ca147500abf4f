//! `history` and `report`.

use std::fs;

use crate::support::*;

const GPU: &str = "0000:2a:00.0";

fn history(node: &Node) -> Value {
    run(node, "history --json").json()
}

/// Each event of these kinds, as its kind and subject.
fn told(node: &Node, kinds: &[&str]) -> Vec<String> {
    let history = history(node);
    let events = history["events"].as_array().unwrap().iter();
    let wanted = events.filter(|event| kinds.iter().any(|kind| event["kind"] == *kind));
    wanted
        .map(|event| {
            format!("{} {}", event["kind"], event["subject"])
                .replace('"', "")
                .trim()
                .to_owned()
        })
        .collect()
}

fn wait_for_event(node: &Node, kind: &str, subject: &str) -> Value {
    wait_for(&format!("{kind} {subject} in the history"), || {
        let events = history(node)["events"].as_array().unwrap().clone();
        events
            .into_iter()
            .rfind(|event| event["kind"] == kind && event["subject"] == subject)
    })
}

fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
fn after_a_fault_a_kill_a_repair_and_a_restart_it_tells_what_happened_when_and_under_which_job() {
    let mut node = watching();
    node.set("probes.topology.period", "200ms");
    let exporter = Exporter::start(&node);
    wait_for_event(&node, "status", "healthy");
    let job = node.start_job(JobPlan::default());
    let workload = exporter.wait_for_job_baseline("train")["workload"].clone();

    let broken_at = now();
    node.change(|scenario| scenario.gpus[1].nvlinks = 17);
    let opened = wait_for_event(&node, "finding_opened", GPU);
    assert_eq!(
        (&opened["finding"]["cause"], &opened["workloads"]),
        (&json!("nvlink_down"), &json!([workload]))
    );
    assert!((broken_at..now()).contains(&opened["at"].as_f64().unwrap()));
    end_unharmed(&node, job);
    wait_for_event(&node, "job_ended", workload.as_str().unwrap());

    // Dropping it is a SIGKILL. The second one finds the fault still there.
    drop(exporter);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("topology", "ok", 2);
    exporter.stop();

    let repaired_at = now();
    node.change(|scenario| {
        scenario.gpus[1].nvlinks = 18;
        scenario.boot_id.push('+');
    });
    let exporter = Exporter::start(&node);
    let cleared = wait_for_event(&node, "finding_cleared", GPU);
    assert!((repaired_at..now()).contains(&cleared["at"].as_f64().unwrap()));
    assert_has(exporter.get("/").text(), ">cleared</td>");
    exporter.stop();

    let mut story = told(
        &node,
        &["started", "stopped", "finding_opened", "finding_cleared"],
    );
    story.retain(|line| !line.contains("user/"));
    let [opened, cleared] = ["opened", "cleared"].map(|what| format!("finding_{what} {GPU}"));
    assert_eq!(
        story,
        [
            "started", &opened, "started", "stopped", "started", &cleared, "stopped"
        ]
    );
    let text = run(&node, "history").stdout;
    assert_has(&text, &format!("nvlink_down on {GPU} (GPU 1), serial "));
    assert_has(&text, &format!(", under {}: ", workload.as_str().unwrap()));
    assert_has(&text, "the last one did not stop in good order");
    assert_has(&text, "after a reboot");
    assert_eq!(
        run(
            &node,
            "history --since 2020-01-01 --until 2020-01-02 --json"
        )
        .json()["events"],
        json!([])
    );
}

#[test]
fn the_open_hours_readings_and_an_operators_edits_outlive_a_kill() {
    let node = hurried(&["allreduce"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "ok", 3);
    drop(exporter);
    assert_eq!(run(&node, "baseline set --probe allreduce 430GB/s").code, 0);

    let past = run(
        &node,
        "history --json --probe allreduce --measure bus_bandwidth",
    )
    .json();
    let hours = past["readings"].as_array().unwrap();
    assert!(
        hours
            .iter()
            .map(|hour| hour["samples"].as_u64().unwrap())
            .sum::<u64>()
            >= 3,
        "{past}"
    );
    assert_near(&hours[0]["mean"], 423e9);
    assert_has(run(&node, "history --probe allreduce").stdout, "HOUR (UTC)");
    run(&node, "baseline reset --probe allreduce --measure latency");
    let told = run(&node, "history").stdout;
    assert_has(
        &told,
        "bus_bandwidth on every target was pinned at 430.0 GB/s",
    );
    assert_has(
        &told,
        "the latency baselines of allreduce on every target were",
    );
}

#[test]
fn a_ticket_has_the_fault_and_the_parts_with_the_exporter_running_or_not() {
    let mut node = on_request();
    let exporter = Exporter::start(&node);
    assert_eq!(run(&node, "check").code, 0);
    node.change(|scenario| scenario.gpus[1].peer_efficiency = 0.7);
    node.log(1, "NVRM: Xid (PCI:0000:2a:00): 119, Timeout");
    let status = run(&node, "check --json").json();
    assert_eq!(causes(&status), [format!("slow_gpu {GPU}")]);
    fs::write(node.path("sys/class/dmi/id/product_serial"), "SN|4711\n").unwrap();
    wait_for_event(&node, "finding_opened", GPU);

    let while_running = run(&node, "report").stdout;
    exporter.stop();
    for ticket in [while_running, run(&node, "report").stdout] {
        assert!(
            ticket.starts_with(&format!("# simulated: PROBLEM: slow_gpu on {GPU} (GPU 1)")),
            "{ticket}"
        );
        let topology = &status["topology"];
        for fact in [
            &topology["gpus"][1]["serial"],
            &topology["gpus"][1]["uuid"],
            &topology["nics"][0]["guid"],
            &topology["host"]["software"]["driver"],
        ] {
            assert_has(&ticket, fact.as_str().unwrap());
        }
        assert_has(&ticket, r"| serial number | SN\|4711 |");
        assert_has(&ticket, "| xid 119 | device | 1 |");
        assert_has(&ticket, "## Low readings, day by day\n\n| series |");
    }

    let passing = run(&node, "bench rdma --size 4K -n 2 --report -");
    assert_eq!(passing.code, 0);
    assert!(
        passing
            .stdout
            .starts_with("# linkpulse bench rdma: this node has an open fault"),
        "{passing:?}"
    );
    assert_has(
        passing.stdout,
        &format!("Open fault of this node: slow_gpu on {GPU}, GPU 1"),
    );
}
