//! `pause` and `resume`, as a Slurm prolog and an operator use them.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn a_pause_returns_only_when_the_running_probe_is_gone() {
    let mut node = stalling("allreduce");
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    assert_eq!(
        run(&node, "pause --name job-1 --gpus 6 --timeout 1m").code,
        0
    );
    assert!(!is_running(&worker));
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        "paused by job-1",
    );
    exporter.wait_for_value(r#"pauses{kind="job"}"#, 1.0);
    assert_has(
        run(&node, "status").stdout,
        "Pause job-1 holds GPU 6, for another 23h",
    );

    node.change(|scenario| scenario.traps.clear());
    assert_eq!(run(&node, "resume --name job-1").code, 0);
    exporter.wait_for_reason("measured");
}

#[test]
fn a_pause_waits_only_for_a_worker_in_its_way_and_only_until_its_deadline() {
    let mut node = stalling("pcie");
    node.set("guard.yielding", false);
    node.change(|scenario| scenario.gpus[1].job = Job::training());
    let _exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    assert_eq!(run(&node, "pause --name a --gpus 1 --timeout 1m").code, 0);
    for gpus in ["0", "", "1,GPU-unknown"] {
        let ran = run(
            &node,
            &format!("pause --name b --gpus={gpus} --timeout 100ms"),
        );
        assert_eq!(ran.code, 1, "{gpus}");
        assert_has(ran.stdout, "has not let go");
    }
    assert!(is_running(&worker));
}

#[test]
fn overlapping_jobs_each_hold_their_own_with_the_exporter_stopped_and_across_its_start() {
    let node = hurried(&["pcie"]);
    let uuid = &node.scenario().gpus[2].uuid;
    assert_eq!(run(&node, "pause --name a --gpus 0,1").code, 0);
    assert_eq!(
        run(&node, &format!("pause --name b --gpus 0000:2a:00.0,{uuid}")).code,
        0
    );
    let _exporter = Exporter::start(&node);
    let paused = || {
        let reasons = column(&check(&node, "pcie").1["targets"], "reason");
        (0..8)
            .filter(|gpu| reasons[gpu] == "paused")
            .collect::<Vec<_>>()
    };
    assert_eq!(paused(), [0, 1, 2]);
    let opened = BTreeSet::from_iter(node.opened_gpus());
    assert_eq!(Vec::from_iter(opened), ["3", "4", "5", "6", "7"]);
    run(&node, "resume --name a");
    assert_eq!(paused(), [1, 2]);
    assert_eq!(run(&node, "resume --name a").code, 0);
    assert_has(run(&node, "resume --all").stdout, "Ended b.");
    assert_eq!(paused(), [0; 0]);
}

#[test]
fn a_missed_epilog_holds_nothing_for_ever() {
    let mut node = stalling("allreduce");
    node.change(|scenario| scenario.traps.clear());
    run(&node, "pause --for never");
    let exporter = Exporter::start(&node);
    exporter.wait_for_reason("paused");
    run(&node, "pause --for 200ms");
    exporter.wait_for_reason("measured");
}

#[test]
fn a_pause_of_the_node_stops_host_copies_and_only_maintenance_stops_reading_the_driver() {
    let node = hurried(&["host_copy", "gpu_links", "topology"]);
    let reasons = |arguments: &str| {
        column(
            &run(&node, &format!("check --json {arguments}")).json()["probes"],
            "reason",
        )
    };
    run(&node, "pause");
    assert_eq!(reasons(""), json!(["paused", "measured", "measured"]));
    assert_eq!(
        reasons("--guard.owner manual"),
        json!(["measured", "measured", "measured"])
    );
    run(&node, "pause --maintenance");
    assert_eq!(reasons(""), json!(["paused", "paused", "paused"]));
}

#[test]
fn only_maintenance_ends_a_worker_that_hangs_while_reading_the_driver() {
    let mut node = hurried(&["gpu_links"]);
    node.change(|scenario| scenario.trap("nvmlInit_v2", None, Effect::Hang));
    let _exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    assert_eq!((run(&node, "pause").code, is_running(&worker)), (0, true));
    assert_eq!(
        (
            run(&node, "pause --maintenance --timeout 1m").code,
            is_running(&worker)
        ),
        (0, false)
    );
}

#[test]
fn accepting_the_topology_while_the_gpus_cannot_be_seen_keeps_their_baselines() {
    let blinds: [fn(&mut Node); 2] = [
        |node| assert_eq!(run(node, "pause --maintenance").code, 0),
        |node| node.change(|scenario| scenario.driver = Driver::NotLoaded),
    ];
    for blind in blinds {
        let mut node = on_request();
        let _exporter = Exporter::start(&node);
        run(&node, "check");
        let learned = run(&node, "baseline show --json").json();
        blind(&mut node);
        assert_eq!(
            [run(&node, "check").code, run(&node, "topo accept").code],
            [2, 0]
        );
        assert_eq!(run(&node, "baseline show --json").json(), learned);
    }
}

#[test]
fn a_burst_of_prologs_with_a_strict_umask_leaves_pauses_that_anyone_can_read() {
    use std::os::unix::fs::PermissionsExt;
    let node = h100();
    let script = r#"umask 077; for job in $(seq 40); do "$0" pause --name "$job" || echo failed & done; wait"#;
    let ran = finish(node.command("sh").args(["-c", script, LINKPULSE]));
    assert_eq!(
        ran.stdout.matches("The devices are free").count(),
        40,
        "{ran:?}"
    );
    assert_has(ran.stderr, "no exporter has run on");
    let mode = |name| node.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["state/pauses", "state/pauses/40.json"].map(mode),
        [0o755, 0o644]
    );
}

#[test]
fn a_pause_that_cannot_be_stored_says_so() {
    let mut node = h100();
    assert_has(run(&node, "pause --name a/b").stderr, "a pause's name is");
    node.set("state.dir", node.path("scenario.json/state").display());
    let ran = run(&node, "pause");
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, "cannot change");
}
