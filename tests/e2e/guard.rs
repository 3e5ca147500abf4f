//! The job always wins.

use crate::support::*;

#[test]
fn any_sign_of_a_job_keeps_every_probe_off_its_gpu() {
    let idle = Job::default;
    for job in [
        Job {
            compute_processes: 1,
            ..idle()
        },
        Job {
            graphics_processes: 1,
            ..idle()
        },
        Job {
            mps_processes: 2,
            ..idle()
        },
        Job {
            used_bytes: 400 << 20,
            ..idle()
        },
    ] {
        let mut node = h100();
        node.change(|scenario| scenario.gpus[3].job = job.clone());
        let ran = run(
            &node,
            "check --json --probe allreduce --probe pcie --probe host_copy",
        );
        assert_eq!(
            column(&ran.json()["probes"], "reason"),
            json!(["gpu_busy", "gpu_busy", "gpu_busy"]),
            "{job:?}"
        );
        assert_eq!(
            (ran.code, node.opened_gpus().concat().as_str()),
            (2, "0124567")
        );
    }
}

#[test]
fn the_free_gpus_of_a_partly_busy_node_are_measured() {
    let mut node = h100();
    node.change(|scenario| {
        for gpu in &mut scenario.gpus[..6] {
            gpu.job = Job::training();
        }
    });
    let (code, probe) = check(&node, "pcie");
    assert_eq!((code, &probe["outcome"]), (2, &json!("skipped")));
    assert_eq!(node.opened_gpus(), ["6", "7"]);
    assert_eq!(probe["readings"].as_array().unwrap().len(), 4);
}

#[test]
fn mig_exclusive_mode_and_a_driver_that_will_not_say_are_skipped() {
    let cases: [(fn(&mut Scenario), _); 4] = [
        (|scenario| scenario.gpus[1].mig = true, "mig_enabled"),
        (
            |scenario| scenario.gpus[1].exclusive = true,
            "exclusive_mode",
        ),
        (
            |scenario| scenario.trap("nvmlDeviceGetMemoryInfo_v2", None, Effect::Fail(4)),
            "gpu_state_unknown",
        ),
        (
            |scenario| {
                scenario.trap(
                    "nvmlDeviceGetComputeRunningProcesses_v3",
                    None,
                    Effect::Fail(3),
                )
            },
            "gpu_state_unknown",
        ),
    ];
    for (change, reason) in cases {
        let mut node = h100();
        node.change(change);
        let (code, probe) = check(&node, "allreduce");
        assert_eq!(
            (code, &probe["reason"], node.opened_gpus()),
            (2, &json!(reason), vec![])
        );
    }
}

#[test]
fn a_sample_is_discarded_if_a_job_came_during_the_run() {
    let mut node = h100();
    node.set("guard.yielding", false);
    node.change(|scenario| scenario.trap("ncclGroupEnd", None, Effect::Hang));
    let mut command = node.command(LINKPULSE);
    let checking = std::thread::spawn(move || {
        finish(command.args(["check", "--json", "--probe", "allreduce"]))
    });
    hung_worker(&node);
    node.change(|scenario| {
        scenario.gpus[0].job = Job::training();
        scenario.traps.clear();
    });
    let probe = &checking.join().unwrap().json()["probes"][0];
    assert_eq!(
        (&probe["reason"], &probe["readings"]),
        (&json!("job_arrived"), &json!([]))
    );
}

#[test]
fn a_lost_gpu_is_a_failure_of_its_own_and_the_others_are_measured() {
    let mut node = hurried(&["pcie"]);
    node.change(|scenario| scenario.gpus[4].lost = true);
    let ran = run(&node, "check --json");
    assert_eq!(
        (ran.code, column(&ran.json()["findings"], "device")),
        (1, json!(["0000:5a:00.0"]))
    );
    assert_eq!(ran.json()["probes"][0]["reason"], "gpu_lost");
    assert_eq!(
        ran.json()["probes"][0]["readings"]
            .as_array()
            .unwrap()
            .len(),
        14
    );
}

#[test]
fn two_processes_on_one_state_directory_do_not_probe_at_once() {
    let mut node = h100();
    node.change(|scenario| scenario.trap("cuInit", None, Effect::Hang));
    let _first = Process(node.command(LINKPULSE).arg("check").spawn().unwrap());
    hung_worker(&node);
    node.set("guard.timeout", "100ms");
    assert_eq!(check(&node, "pcie").1["reason"], "other_probe_running");
}

#[test]
fn after_a_hang_the_remaining_gpus_face_the_guard_again() {
    with_deadline(|deadline| {
        let mut node = hurried(&["pcie"]);
        node.set("guard.yielding", false)
            .set("probes.pcie.timeout", deadline)
            .set("probes.pcie.period", "1h")
            .set("baseline.confirm_interval", "1h");
        node.change(|scenario| scenario.trap("cuMemAlloc_v2", Some(0), Effect::Hang));
        let exporter = Exporter::start(&node);
        let worker = hung_in_time(&node, &exporter, "pcie")?;
        node.change(|scenario| {
            for gpu in &mut scenario.gpus[1..] {
                gpu.job = Job::training();
            }
        });
        // The jobs must have come before the hang was ended.
        if !is_running(&worker) {
            return Err(DeadlineTooShort);
        }
        wait_until("the run to end", || exporter.runs("pcie", "failed") > 0.0);
        // Only the worker that hung has had them.
        assert_eq!(node.opened_gpus().concat(), "01234567");
        Ok(())
    });
}
