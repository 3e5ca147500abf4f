//! `bench allreduce --isolate`, and what any report across nodes says of its nodes and its health.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const RUN: &str = "bench allreduce --size 4K -n 2 -w 0";

#[track_caller]
fn bench(nodes: &[Node], flags: &str) -> Ran {
    end_ranks(nodes, start_ranks(nodes, &format!("{RUN} {flags}")))
}

/// Returns the report.
#[track_caller]
fn assert_isolates(nodes: &[Node], suspects: &[&str], code: i32) -> Value {
    let ran = bench(nodes, "--isolate --json");
    let report = ran.json();
    let found = (&report["suspects"], ran.code);
    assert_eq!(
        found,
        (&json!(suspects), code),
        "{}\n{}",
        report["isolation"],
        ran.stderr
    );
    report
}

#[test]
fn none_one_and_two_slow_nodes_of_sixteen_are_named() {
    let mut nodes = allocation(16);
    let report = assert_isolates(&nodes, &[], 0);
    assert_eq!(report["status"], "healthy");
    assert_eq!(
        column(&report["isolation"]["rounds"], "stage"),
        json!(["alone", "pairs", "pairs", "pairs", "together"])
    );

    nodes[11].change(|it| it.adapters[1].gigabits = 200);
    let ran = bench(&nodes, "--isolate");
    assert_has(&ran.stdout, "Round 2, neighbours in pairs: 8 groups at ");
    assert_has(&ran.stdout, "; slow: gpu-10+gpu-11\n");
    assert_has(&ran.stdout, "\nYardstick, for the good nodes: ");
    assert_has(&ran.stdout, "\nSuspect: gpu-11.\n");
    assert_eq!(ran.code, 1);

    // The two are each other's first partners.
    nodes[10].change(|it| it.cable_efficiency = 0.6);
    let report = assert_isolates(&nodes, &["gpu-10", "gpu-11"], 1);
    assert_eq!(column(&report["findings"], "device"), report["suspects"]);
    assert_eq!(report["runs"][0]["nodes"], 14);
    assert_eq!(report["yardstick"]["is_met"], true);
}

#[test]
fn nodes_that_are_slow_crash_or_corrupt_are_named_in_an_odd_count() {
    let mut nodes = allocation(7);
    nodes[0].change(|it| it.trap("ncclAllReduce", None, Effect::Crash));
    nodes[3].change(|it| it.gpus[1].corrupts_sums = true);
    nodes[4].change(|it| it.gpus[0].peer_efficiency = 0.5);
    nodes[6].change(|it| it.adapters[0].efficiency = 0.5);
    let report = assert_isolates(&nodes, &["gpu-0", "gpu-3", "gpu-4", "gpu-6"], 1);
    assert_eq!(
        column(&report["findings"], "cause"),
        json!([
            "benchmark_failed",
            "wrong_data",
            "unexplained_slowdown",
            "unexplained_slowdown"
        ])
    );
}

#[test]
fn a_node_with_several_processes_is_one_suspect() {
    let mut nodes = allocation(3);
    nodes[1].change(|it| it.adapters[1].efficiency = 0.5);
    let processes = start_several_ranks(&nodes, 2, &format!("{RUN} --isolate --json"));
    let ran = end_ranks(&nodes, processes);
    let report = ran.json();
    assert_eq!((&report["suspects"], ran.code), (&json!(["gpu-1"]), 1));
    assert_eq!(report["runs"][0]["ranks"], 4);
    assert_eq!(
        column(&report["nodes"], "host"),
        json!(["gpu-0", "gpu-1", "gpu-2"])
    );
}

#[test]
fn a_job_that_arrives_ends_the_search_and_blames_nobody() {
    let mut nodes = allocation(3);
    nodes[1].change(|it| it.trap("ncclAllReduce", None, Effect::Hang));
    let processes = start_ranks(&nodes, &format!("{RUN} --isolate --json"));
    wait_until("a worker to hang", || {
        !nodes[1].traced("hanging").is_empty()
    });
    nodes[1].change(|it| it.gpus[0].job = Job::training());
    let ran = end_ranks(&nodes, processes);
    assert_has(&ran.stderr, "gpu-1");
    assert_eq!((&ran.json()["suspects"], ran.code), (&json!([]), 2));
}

#[test]
fn a_node_that_hangs_or_has_lost_a_gpu_is_named() {
    let mut nodes = allocation(4);
    nodes[1].change(|it| it.trap("ncclAllReduce", None, Effect::Hang));
    nodes[2].change(|it| it.gpus[1].lost = true);
    with_deadline(|deadline| {
        let ran = bench(&nodes, &format!("--isolate --json --timeout {deadline}"));
        let report = ran.json();
        if report["runs"][0]["nodes"] != 2 {
            println!("{}", ran.stderr);
            return Err(DeadlineTooShort);
        }
        assert_eq!(report["suspects"], json!(["gpu-1", "gpu-2"]));
        assert_has(&ran.stderr, "it fails by itself: gpu-1: no answer in");
        assert_eq!(ran.code, 1);
        Ok(())
    });
}

#[test]
fn a_node_that_dies_ends_the_search_and_is_named() {
    let mut nodes = allocation(3);
    nodes[1].change(|it| it.trap("ncclAllReduce", None, Effect::Hang));
    let mut processes = start_ranks(&nodes, &format!("{RUN} --isolate --json"));
    wait_until("a worker to hang", || {
        !nodes[1].traced("hanging").is_empty()
    });
    let victim = processes.remove(2);
    victim.signal(Signal::KILL);
    let ran = end_ranks(&nodes, processes);
    assert_eq!((&ran.json()["suspects"], ran.code), (&json!(["gpu-2"]), 1));
}

#[test]
fn a_slow_uplink_is_placed_between_its_racks_and_blames_no_node() {
    let mut nodes = allocation(8);
    for node in &mut nodes[4..] {
        node.change(|it| {
            it.rack = 1;
            it.between_racks_efficiency = 0.4;
        });
    }
    let report = assert_isolates(&nodes, &[], 1);
    let racks = [
        ["gpu-0", "gpu-1", "gpu-2", "gpu-3"],
        ["gpu-4", "gpu-5", "gpu-6", "gpu-7"],
    ];
    assert_eq!(report["isolation"]["bad_between"], json!([racks]));
    assert_eq!(column(&report["findings"], "level"), json!(["warning"]));
}

/// With NCCL's own choice, a pair of these reaches 1.9 times what three do.
#[test]
fn the_speed_of_a_tree_between_two_nodes_is_not_expected_of_more() {
    let mut nodes = allocation_with_gpus(3, 8);
    for node in &mut nodes {
        node.change(|it| it.adapters.truncate(2));
    }
    let report = assert_isolates(&nodes, &[], 0);
    assert_eq!(report["status"], "healthy");
}

#[test]
fn lost_links_on_the_first_node_do_not_lower_the_yardstick() {
    let mut nodes = allocation(2);
    nodes[0].change(|it| it.gpus[0].nvlinks = 1);
    let report = bench(&nodes, "--json").json();
    assert_eq!(report["status"], "unknown");
    assert_near(&report["yardstick"]["minimum_bytes_per_second"], 55e9);
}

#[test]
fn nodes_that_fail_only_with_each_other_are_not_blamed() {
    let mut nodes = allocation(4);
    for node in &mut nodes[2..] {
        node.change(|it| it.nccl_version += 1);
    }
    let report = assert_isolates(&nodes, &[], 1);
    assert_eq!(
        report["isolation"]["bad_between"],
        json!([[["gpu-0", "gpu-1"], ["gpu-2", "gpu-3"]]])
    );
    assert_eq!(column(&report["findings"], "level"), json!(["warning"]));
}

#[test]
fn two_nodes_cannot_tell_which_is_slow_and_one_is_refused() {
    let mut nodes = allocation(2);
    nodes[1].change(|it| it.cable_efficiency = 0.4);
    let report = assert_isolates(&nodes, &[], 2);
    assert_eq!(report["isolation"]["undecided"], json!(["gpu-0", "gpu-1"]));
    assert_has(&report["isolation"]["verdict"], "Cannot tell");

    let ran = run(&nodes[0], &format!("{RUN} --isolate"));
    assert_has(&ran.stderr, "only an allreduce across nodes can isolate");
    assert_eq!(ran.code, 2);
}

#[test]
fn a_run_across_nodes_is_healthy_only_against_a_yardstick() {
    let mut nodes = allocation(2);
    let outcome = |nodes: &[Node], flags: &str| {
        let ran = bench(nodes, &format!("{flags}--json"));
        format!("{} {}", ran.json()["status"].as_str().unwrap(), ran.code)
    };
    assert_eq!(outcome(&nodes, ""), "healthy 0");
    assert_eq!(outcome(&nodes, "--network socket "), "unknown 0");
    assert_eq!(
        outcome(&nodes, "--network socket --min-bandwidth 40 "),
        "healthy 0"
    );
    assert_eq!(outcome(&nodes, "--min-bandwidth 200 "), "problem 1");

    let recorded = [(); 4].map(|()| outcome(&nodes, "--network socket --record "));
    assert_eq!([&recorded[0], &recorded[3]], ["unknown 0", "healthy 0"]);

    // At this size latency could explain it, but not even its own history makes it healthy.
    nodes[1].change(|it| it.nccl_efficiency = 0.016);
    for _ in 0..4 {
        assert_eq!(outcome(&nodes, "--record "), "unknown 0");
    }
    let ran = end_ranks(
        &nodes,
        start_ranks(&nodes, "bench allreduce --size 8M -n 1 -w 0"),
    );
    assert_has(&ran.stderr, "below_hardware");
    assert_has(&ran.stdout, "# Status: problem");
    assert_eq!(ran.code, 1);
}

#[test]
fn a_report_has_the_findings_of_each_exporter_or_stored_state() {
    let mut nodes = allocation_with_gpus(3, 3);
    let mut exporters = Vec::new();
    for node in &mut nodes[1..] {
        let mut scenario = node.scenario().clone();
        scenario.gpus[2].corrupts_copies = true;
        *node = hurried_as(scenario, &["pcie"]);
        let exporter = Exporter::start(node);
        wait_until("a finding", || !causes(&exporter.status()).is_empty());
        exporters.push(exporter);
    }
    exporters.pop().unwrap().stop();

    // The run itself leaves the bad GPUs out, and goes well.
    let ran = bench(&nodes, "--gpus 0,1 --json");
    let report = ran.json();
    assert_eq!(report["yardstick"]["is_met"], true);
    assert_eq!(
        column(&report["nodes"], "source"),
        json!(["unavailable", "exporter", "stored_state"])
    );
    for index in [1, 2] {
        let node = &report["nodes"][index];
        assert_eq!(node["host"], format!("gpu-{index}"));
        assert_eq!(node["findings"][0]["cause"], "wrong_data");
    }
    assert_eq!((&report["status"], ran.code), (&json!("unknown"), 0));

    let ticket = nodes[0].path("ticket.md");
    let ran = bench(&nodes, &format!("--gpus 0,1 --report {}", ticket.display()));
    assert_has(
        &ran.stdout,
        "# gpu-1 has the fault wrong_data on 0000:3a:00.0: ",
    );
    assert_has(
        fs::read_to_string(ticket).unwrap(),
        "- gpu-2 has the fault wrong_data on 0000:3a:00.0 (stored): ",
    );
}
