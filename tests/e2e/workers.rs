//! Whatever happens in a vendor's library is a result, and leaves nothing behind.

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn crashes_exits_and_errors_are_confirmed_failures_that_say_what_happened() {
    for (function, effect, reason, detail) in [
        (
            "ncclAllReduce",
            Effect::Crash,
            "crashed",
            "died of signal 6; its last output: fatal error in ncclAllReduce",
        ),
        (
            "ncclCommInitRank",
            Effect::Exit(0),
            "crashed",
            "exited with status 0",
        ),
        (
            "ncclGroupEnd",
            Effect::Fail(1),
            "vendor_error",
            "ncclGroupEnd: unhandled cuda error. A simulated failure",
        ),
        (
            "cuMemAlloc_v2",
            Effect::Fail(2),
            "vendor_error",
            "GPU 0000:1a:00.0: cuMemAlloc_v2: CUDA_ERROR_OUT_OF_MEMORY",
        ),
        (
            "cuEventElapsedTime",
            Effect::Skip,
            "vendor_error",
            "took no time",
        ),
        (
            "nvmlInit_v2",
            Effect::Crash,
            "crashed",
            "while asking the driver who holds the GPUs",
        ),
    ] {
        let mut node = hurried(&["allreduce"]);
        node.change(|scenario| scenario.trap(function, None, effect));
        let (code, probe) = check(&node, "allreduce");
        assert_eq!(
            (code, &probe["reason"], &probe["runs"]),
            (1, &json!(reason), &json!({"failed": 3})),
            "{function}"
        );
        assert_has(&probe["targets"][0]["detail"], detail);
    }
}

#[test]
fn a_crash_on_one_gpu_does_not_cost_the_others_their_result() {
    let mut node = hurried(&["pcie"]);
    node.change(|scenario| scenario.trap("cuMemAlloc_v2", Some(2), Effect::Crash));
    let (_, probe) = check(&node, "pcie");
    assert_eq!(
        column(&probe["targets"], "outcome"),
        json!(["ok", "ok", "failed", "ok", "ok", "ok", "ok", "ok"])
    );
}

#[test]
fn chatter_neither_blocks_a_worker_nor_corrupts_its_report() {
    let mut node = h100();
    node.change(|scenario| scenario.trap("cuInit", None, Effect::Chatter(20)));
    let ran = run(&node, "check --json --probe allreduce");
    assert_near(&ran.json()["probes"][0]["readings"][0]["value"], 423e9);
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_hung_worker_is_killed_with_its_children_and_scrapes_answer_meanwhile() {
    with_deadline(|deadline| {
        let mut node = hurried(&["allreduce"]);
        node.set("probes.allreduce.timeout", deadline);
        node.change(|scenario| scenario.trap("ncclGroupEnd", None, Effect::HangWithChild));
        let exporter = Exporter::start(&node);
        let worker = hung_in_time(&node, &exporter, "allreduce")?;
        let child = node.traced("child").remove(0);
        exporter.wait_for_value(r#"probe_failing{probe="allreduce",target="all"}"#, 1.0);
        assert_eq!(exporter.status()["probes"][0]["reason"], "timeout");
        assert!(!is_running(&worker));
        // The exporter kills the whole process group, but waits only for the worker.
        wait_until("the worker's child to die", || !is_running(&child));

        node.change(|scenario| scenario.traps.clear());
        succeeds_in_time(&exporter, "allreduce")?;
        exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
        exporter.stop();
        Ok(())
    });
}

/// Starts an exporter whose worker hangs, with no deadline in sight. Returns it and the worker's process id.
fn with_hung_worker(node: &mut Node) -> (Exporter, String) {
    node.set("probes.allreduce.timeout", "1h");
    node.change(|scenario| scenario.trap("ncclGroupEnd", None, Effect::Hang));
    let exporter = Exporter::start(node);
    (exporter, hung_worker(node))
}

#[test]
fn a_worker_dies_with_a_killed_exporter() {
    let mut node = h100();
    let (exporter, worker) = with_hung_worker(&mut node);
    assert!(is_running(&worker));
    exporter.process.signal(Signal::KILL);
    wait_until("the worker to die", || !is_running(&worker));
}

#[test]
fn sigterm_ends_a_running_probe_and_exits_cleanly() {
    let mut node = h100();
    let (exporter, worker) = with_hung_worker(&mut node);
    exporter.stop();
    assert!(!is_running(&worker));
}

#[test]
fn only_the_worker_has_vendor_code_and_it_leads_its_own_group_and_dumps_no_core() {
    let mut node = h100();
    let (exporter, worker) = with_hung_worker(&mut node);
    let of =
        |pid: &str, file: &str| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    assert!(of(&worker, "maps").contains("linkpulse_sim"));
    assert!(!of(&exporter.process.0.id().to_string(), "maps").contains("linkpulse_sim"));
    assert_eq!(of(&worker, "stat").split(' ').nth(4), Some(worker.as_str()));
    let limits = of(&worker, "limits");
    let core = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max core file size"))
        .unwrap();
    assert!(
        matches!(
            core.split_whitespace().collect::<Vec<_>>()[..],
            ["1", "1", _] | ["0", "0", _]
        ),
        "{core}"
    );
}

#[test]
fn a_check_ends_at_its_timeout_and_cannot_tell() {
    with_deadline(|deadline| {
        let mut node = h100();
        node.set("probes.allreduce.timeout", "1h");
        node.change(|scenario| scenario.trap("ncclGroupEnd", None, Effect::Hang));
        assert_eq!(run(&node, &format!("check --timeout {deadline}")).code, 2);
        let hung = node.traced("hanging");
        if hung.is_empty() {
            return Err(DeadlineTooShort);
        }
        assert!(hung.iter().all(|worker| !is_running(worker)));
        Ok(())
    });
}

#[test]
fn whatever_a_worker_does_scrapes_answer_and_a_finding_is_exported() {
    let fault = r#"finding{cause="probe_failing",device="all",level="fault"}"#;
    let own_trouble = r#"finding{cause="cannot_measure",device="node",level="warning"}"#;
    for (effect, reason, detail, finding) in [
        (Effect::Crash, "crashed", "died of signal 6", fault),
        (
            Effect::Chatter(u32::MAX),
            "worker_broken",
            "wrote over 256 MiB",
            own_trouble,
        ),
        (
            Effect::Leak,
            "memory_limit",
            "outgrew guard.worker_memory, 100 MiB",
            own_trouble,
        ),
    ] {
        let mut node = hurried(&["allreduce"]);
        node.set("guard.worker_memory", "100MiB");
        node.change(|scenario| scenario.trap("ncclGroupEnd", None, effect));
        let exporter = Exporter::start(&node);
        exporter.wait_for_value(finding, 1.0);
        let outcome = format!(
            r#"probe_last_outcome{{outcome="failed",probe="allreduce",reason="{reason}",target="all"}}"#
        );
        assert_eq!(
            (exporter.metric(&outcome), exporter.get("/-/healthy").status),
            (Some(1.0), 200)
        );
        assert_has(&exporter.wait_for_reason(reason)["detail"], detail);
    }
}

/// Starts an exporter, and checks that it reports a stuck worker on GPU 0, keeps off that GPU and measures the last.
fn assert_stuck_on_the_first_gpu(node: &Node) -> Result<(), DeadlineTooShort> {
    let exporter = Exporter::start(node);
    let reasons_in_time = || {
        let reasons = column(&exporter.status()["probes"][0]["targets"], "reason");
        if reasons.as_array().unwrap().contains(&json!("timeout")) {
            return Err(DeadlineTooShort);
        }
        Ok(reasons)
    };
    wait_until("a run", || exporter.runs("pcie", "failed") > 0.0);
    reasons_in_time()?;
    exporter.wait_for_value(r#"probe_failing{probe="pcie",target="0000:1a:00.0"}"#, 1.0);
    let reasons = reasons_in_time()?;
    assert_eq!([&reasons[0], &reasons[7]], ["worker_stuck", "measured"]);
    let opened = node.opened_gpus();
    assert_eq!(opened.iter().filter(|gpu| *gpu == "0").count(), 1);
    exporter.stop();
    Ok(())
}

#[test]
fn a_worker_that_cannot_be_killed_is_reported_and_is_the_only_one_on_its_gpu_even_after_a_restart()
{
    with_deadline(|deadline| {
        let mut node = hurried(&["pcie"]);
        node.set("probes.pcie.timeout", deadline);
        node.change(|scenario| scenario.trap("cuMemAlloc_v2", Some(0), Effect::Unkillable));
        assert_stuck_on_the_first_gpu(&node)?;

        node.set("probes.pcie.timeout", "1h");
        assert_stuck_on_the_first_gpu(&node)?;
        assert_eq!(run(&node, "pause --gpus 0 --timeout 100ms").code, 1);
        // It has a context there too.
        assert_eq!(run(&node, "pause --gpus 7 --timeout 100ms").code, 1);
        run(&node, "resume");

        node.change(|scenario| scenario.traps.clear());
        std::fs::write(node.path(linkpulse_sim::RELEASE_FILE), "").unwrap();
        Exporter::start(&node).wait_for_reason("measured");
        Ok(())
    });
}

#[test]
fn a_blocked_sysfs_read_stalls_only_its_own_probe() {
    let mut node = hurried(&["allreduce", "gpu_links"]);
    let counter = node.path("sys/bus/pci/devices/0000:1a:00.0/aer_dev_correctable");
    std::fs::remove_file(&counter).unwrap();
    mkfifoat(CWD, &counter, Mode::RWXU).unwrap();

    let exporter = Exporter::start(node.set("probes.gpu_links.timeout", "1h"));
    // This succeeds only once the pipe has a reader, which then waits for as long as it stays open.
    let _writer = wait_for("the counter to be read", || {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(&counter, flags, Mode::empty()).ok()
    });
    exporter.wait_for_more_runs("allreduce", "ok", 2);
    assert_eq!(exporter.runs("gpu_links", "ok"), 0.0);
    assert_eq!(exporter.runs("gpu_links", "failed"), 0.0);
    exporter.stop();

    // Every run of the probe blocks, so no healthy one has to meet this deadline.
    let exporter = Exporter::start(node.set("probes.gpu_links.timeout", "500ms"));
    exporter.wait_for_value(r#"probe_failing{probe="gpu_links",target="all"}"#, 1.0);
    exporter.wait_for_more_runs("allreduce", "ok", 2);
}

fn upgrade_the_driver(node: &mut Node, exporter: &Exporter) {
    exporter.wait_for_reason("measured");
    node.change(|scenario| {
        scenario.driver = Driver::Mismatched;
        scenario.driver_version = "590.1".into();
    });
}

#[test]
fn on_a_host_a_driver_that_is_upgraded_is_followed() {
    let mut node = hurried(&["allreduce"]);
    let exporter = Exporter::start(&node);
    upgrade_the_driver(&mut node, &exporter);
    exporter.wait_for_value("driver_stale", 1.0);
    node.change(|scenario| scenario.driver = Driver::Loaded);
    exporter.wait_for_value("driver_stale", 0.0);
    assert_eq!(exporter.status()["node"]["driver_version"], "590.1");
}

#[test]
fn a_container_whose_libraries_went_stale_says_so_and_exits_once() {
    let mut node = hurried(&["allreduce"]);
    let in_container = |node: &Node| {
        Exporter::launch(
            node,
            node.command(LINKPULSE).env("NVIDIA_VISIBLE_DEVICES", "all"),
        )
    };
    let mut exporter = in_container(&node);
    upgrade_the_driver(&mut node, &exporter);
    assert_eq!(exporter.process.wait_for_exit().code(), Some(75));
    assert_has(
        json!(exporter.log()),
        "have gone stale: driver 590.1 is loaded",
    );

    let exporter = in_container(&node);
    exporter.wait_for_more_runs("allreduce", "skipped", 5);
    assert_eq!(exporter.metric("driver_stale"), Some(0.0));
}
