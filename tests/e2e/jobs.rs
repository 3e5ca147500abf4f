//! What the exporter learns of simulated jobs, through the real plugin.

use crate::support::*;

const MEBIBYTE: u64 = 1 << 20;
/// Bytes a second between simulated nodes.
const NETWORK_RATE: f64 = 48e9;

fn healthy_exporter(node: &Node) -> Exporter {
    let exporter = Exporter::start(node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    exporter
}

fn device_label(node: &Node, gpu: usize) -> String {
    format!(r#"device="{}""#, node.scenario().gpus[gpu].address)
}

/// The job's finding must be the node's only one, a warning, and leave the node healthy.
#[track_caller]
fn assert_only_a_warning(exporter: &Exporter, job: &Value, cause: &str) {
    let status = exporter.status();
    let workload = job["workload"].as_str().unwrap();
    assert_eq!(
        graded_causes(&status),
        [format!("warning {cause} {workload}")]
    );
    assert_eq!(status["findings"][0]["probe"], "jobs");
    assert_eq!(status["status"], "healthy");
}

#[track_caller]
fn wait_for_no_findings(exporter: &Exporter) {
    wait_for_nothing("findings", || causes(&exporter.status()));
}

#[test]
fn a_job_shows_everywhere_with_the_bandwidth_of_its_links() {
    let node = watching();
    let exporter = Exporter::start(&node);
    let job = node.start_job(JobPlan::default());
    let seen = exporter.wait_for_job_baseline("train");

    let addresses: Vec<_> = node.scenario().gpus.iter().map(|it| &it.address).collect();
    let listed = job_in(&run(&node, "jobs --json").json(), "train").unwrap();
    for job in [&seen, &listed] {
        assert_eq!(
            column(&job["collectives"], "collective"),
            json!(["all_reduce"])
        );
        let collective = &job["collectives"][0];
        assert_eq!(collective["size_bytes"], 256 * MEBIBYTE);
        assert_eq!([&collective["ranks"], &collective["nodes"]], [4, 1]);
        assert_near(
            &collective["bus_bandwidth_bytes_per_second"],
            nvlink_rate(&node),
        );
        assert_eq!(column(&job["ranks"], "rank"), json!([0, 1, 2, 3]));
        assert_eq!(column(&job["ranks"], "device"), json!(addresses));
        assert_eq!(job["findings"], json!([]));
    }
    let workload = seen["workload"].as_str().unwrap();
    assert_has(run(&node, "jobs").stdout, workload);
    assert_has(run(&node, "status").stdout, workload);
    assert_has(exporter.get("/").text(), workload);

    let label = format!(r#"workload="{workload}""#);
    let metric = |name| json!(exporter.metric_with(name, &[&label]));
    assert_eq!(metric("job_info"), 1.0);
    assert_near(
        &metric("job_bus_bandwidth_bytes_per_second"),
        nvlink_rate(&node),
    );
    assert_near(&metric("job_baseline_ratio"), 1.0);

    end_unharmed(&node, job);
    assert!(!exporter.wait_for_job_state("train", "ended")["ended_at"].is_null());
    wait_until("the job's series to go", || metric("job_info").is_null());
}

/// Such a job may be gone before its command can be read, so it is found by its collective.
#[test]
fn a_job_of_a_few_milliseconds_shows_with_each_collective() {
    let node = watching();
    let exporter = healthy_exporter(&node);
    for (name, collective) in [
        ("all_reduce", Collective::AllReduce),
        ("all_gather", Collective::AllGather),
        ("reduce_scatter", Collective::ReduceScatter),
    ] {
        wait_for_end(&mut node.start_job(JobPlan {
            collective,
            mebibytes: 16,
            steps: Some(10),
            step_ms: 0,
            nodes: 4,
            ..lone_rank("train", 0)
        }));
        let job = wait_for(name, || {
            let latest = exporter.status()["jobs"].get(0)?.clone();
            let is_it = latest["collectives"][0]["collective"] == name;
            (is_it && latest["state"] == "ended").then_some(latest)
        });
        let seen = &job["collectives"][0];
        assert_eq!(seen["size_bytes"], 16 * MEBIBYTE);
        assert_near(&seen["bus_bandwidth_bytes_per_second"], NETWORK_RATE);
    }
}

#[test]
fn probes_leave_a_jobs_gpus_alone_until_it_ends() {
    let node = hurried(&["allreduce"]);
    let mut job = node.start_job(JobPlan::default());
    wait_for_steps(&mut job, 1);
    assert_eq!(
        check(&node, "allreduce").1["targets"][0]["reason"],
        "gpu_busy"
    );
    assert_eq!(node.opened_gpus(), [""; 0]);
    drop(job);
    assert_eq!(check(&node, "allreduce").0, 0);
}

#[test]
fn lost_nvlinks_slow_a_job_and_each_finding_names_the_other() {
    let mut node = watching();
    node.set("probes.topology.period", JOB_CONFIRM_INTERVAL);
    let exporter = healthy_exporter(&node);
    let _job = node.start_job(two_ranks("train"));
    let workload = exporter.wait_for_job_baseline("train")["workload"].take();

    node.change(|scenario| scenario.gpus[1].nvlinks = 9);
    let cause = format!("nvlink_down on {}", node.scenario().gpus[1].address);
    let job = exporter.wait_for_job("train", "a finding with the node's", |job| {
        finding_in(job, "job_slow").is_some_and(|it| it.to_string().contains(&cause))
    });

    assert_near(&job["collectives"][0]["ratio"], 0.5);
    assert_eq!(job["collectives"][0]["is_slow"], true);
    let series = exporter.metric_with("job_finding", &[r#"cause="job_slow""#]);
    assert_eq!(series, Some(1.0));
    let status = exporter.status();
    let of_the_node = finding_in(&status, "nvlink_down").unwrap();
    assert_eq!(of_the_node["workloads"], json!([workload]));

    node.change(|scenario| scenario.gpus[1].nvlinks = 18);
    wait_for_no_findings(&exporter);
    let job = exporter.wait_for_job_bandwidth("train", nvlink_rate(&node));
    assert_near(&job["collectives"][0]["ratio"], 1.0);
}

#[test]
fn a_run_with_fewer_channels_is_slow_against_an_earlier_one_also_after_a_restart() {
    let node = watching();
    let mut exporter = healthy_exporter(&node);
    let first = node.start_job(two_ranks("train"));
    exporter.wait_for_job_baseline("train");
    end_unharmed(&node, first);
    exporter.wait_for_job_state("train", "ended");

    for restarts in [false, true] {
        if restarts {
            exporter.stop();
            exporter = healthy_exporter(&node);
        }
        let slow = node.start_job(JobPlan {
            channels: 8,
            ..two_ranks("train")
        });
        // Another workload is compared with itself alone.
        let _other = node.start_job(JobPlan {
            channels: 8,
            gpus: vec![2, 3],
            ..two_ranks("other")
        });
        let job = exporter.wait_for_job_finding("train", "job_slow");
        assert_near(&job["collectives"][0]["ratio"], 0.25);
        exporter.wait_for_job_baseline("other");
        assert_only_a_warning(&exporter, &job, "job_slow");
        drop(slow);
        wait_for_no_findings(&exporter);
    }
}

#[test]
fn a_late_rank_is_named_and_does_not_lower_the_bandwidth() {
    let node = watching();
    let exporter = healthy_exporter(&node);
    let mut job = node.start_job(JobPlan {
        late_rank: Some(2),
        late_ms: 2,
        ..JobPlan::default()
    });
    let seen = exporter.wait_for_job_finding("train", "job_rank_late");
    assert_eq!(
        column(&seen["ranks"], "is_late"),
        json!([false, false, true, false])
    );
    assert_near(
        &seen["collectives"][0]["bus_bandwidth_bytes_per_second"],
        nvlink_rate(&node),
    );
    assert_only_a_warning(&exporter, &seen, "job_rank_late");

    let late = device_label(&node, 2);
    let labels = [r#"cause="job_rank_late""#, r#"rank="2""#, &late];
    assert_eq!(exporter.metric_with("job_finding", &labels), Some(1.0));
    let wait_ratio = |gpu| exporter.metric_with("job_wait_ratio", &[&device_label(&node, gpu)]);
    let transfer = 1.5 * (256 * MEBIBYTE) as f64 / nvlink_rate(&node);
    assert_near(&json!(wait_ratio(0)), 2e-3 / (2e-3 + transfer));
    assert!(wait_ratio(2).unwrap() < 0.01);

    job.change(|plan| plan.late_rank = None).unwrap();
    wait_for_no_findings(&exporter);
}

#[test]
fn a_stopped_rank_is_named_until_it_goes_on() {
    let node = watching();
    let exporter = healthy_exporter(&node);
    let mut job = node.start_job(JobPlan {
        stopped_rank: Some(1),
        ..JobPlan::default()
    });
    let seen = exporter.wait_for_job_finding("train", "job_hung");
    assert_eq!(seen["state"], "hung");
    assert_eq!(
        column(&seen["ranks"], "is_absent"),
        json!([false, true, false, false])
    );
    let labels = [
        r#"cause="job_hung""#,
        r#"rank="1""#,
        &device_label(&node, 1),
    ];
    assert_eq!(exporter.metric_with("job_finding", &labels), Some(1.0));
    assert_only_a_warning(&exporter, &seen, "job_hung");

    job.change(|plan| plan.stopped_rank = None).unwrap();
    exporter.wait_for_job_state("train", "active");
    wait_for_no_findings(&exporter);
}

/// A hang across nodes takes the longest to confirm, so it shows that the other two have had their time.
#[test]
fn silence_and_a_checkpoint_raise_nothing_but_waiting_for_another_node_does() {
    let node = watching();
    let exporter = healthy_exporter(&node);
    let mut silent = node.start_job(lone_rank("silent", 2));
    let _saving = node.start_job(JobPlan {
        stopped_rank: Some(0),
        writes_checkpoint: true,
        ..two_ranks("saving")
    });
    wait_for_steps(&mut silent, 1);
    silent.change(|plan| plan.is_paused = true).unwrap();
    exporter.wait_for_job_state("silent", "quiet");
    exporter.wait_for_job_state("saving", "checkpointing");

    let _stuck = node.start_job(JobPlan {
        stopped_rank: Some(1),
        ..lone_rank("stuck", 3)
    });
    let stuck = exporter.wait_for_job_finding("stuck", "job_hung");
    assert_eq!(column(&stuck["ranks"], "is_absent"), json!([false]));
    assert_only_a_warning(&exporter, &stuck, "job_hung");
}

#[test]
fn two_nodes_of_a_job_share_its_labels_and_the_late_one_has_the_shorter_time() {
    let nodes = [watching(), watching()];
    let exporters = nodes.each_ref().map(Exporter::start);
    let _jobs = [0, 1].map(|node_rank| {
        nodes[node_rank].start_job(JobPlan {
            node_rank,
            id: Some(7),
            late_rank: Some(1),
            late_ms: 20,
            ..lone_rank("train", 0)
        })
    });
    let [waiting, late] = exporters.each_ref().map(|exporter| {
        exporter.wait_for_job("train", "a time", |job| {
            job["communicators"][0]["collective_seconds"].is_number()
        })
    });
    assert_eq!(waiting["group"], late["group"]);
    assert_eq!(
        waiting["communicators"][0]["id"],
        late["communicators"][0]["id"]
    );
    let transfer = (256 * MEBIBYTE) as f64 / NETWORK_RATE;
    let seconds = |node: usize| json!(exporters[node].metric_with("job_collective_seconds", &[]));
    assert_near(&seconds(0), transfer + 20e-3);
    assert_near(&seconds(1), transfer);
}
