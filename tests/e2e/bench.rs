//! `bench` on one node.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

const COLLECTIVES: [&str; 5] = [
    "allreduce",
    "allgather",
    "reducescatter",
    "alltoall",
    "sendrecv",
];
const NVLINK: f64 = 423e9;

fn bench(node: &Node, arguments: &str) -> (i32, Value) {
    let ran = run(node, &format!("bench {arguments} -n 3 -w 1 --json"));
    (ran.code, ran.json())
}

#[test]
fn every_collective_is_verified_and_its_bus_factor_gives_the_links_rate() {
    let node = h100();
    for collective in COLLECTIVES {
        let (code, report) = bench(&node, &format!("{collective} -b 1K -e 16K -f 4 --gpus 3"));
        assert_eq!(
            (code, &report["path"]["transports"]),
            (0, &json!(["p2p"])),
            "{report}"
        );
        let rows = &report["runs"][0]["rows"];
        let is_shared_out = !["allreduce", "sendrecv"].contains(&collective);
        assert_eq!(
            column(rows, "size_bytes"),
            if is_shared_out {
                json!([1008, 4080, 16368])
            } else {
                json!([1024, 4096, 16384])
            }
        );
        assert_eq!(column(rows, "wrong"), json!([0, 0, 0]));
        assert_near(&rows[2]["bus_bandwidth_bytes_per_second"], NVLINK);
    }
}

#[test]
fn wrong_data_is_counted_in_both_halves_and_names_its_gpu() {
    let mut node = h100();
    node.change(|scenario| scenario.gpus[1].corrupts_sums = true);
    for collective in COLLECTIVES {
        let (code, report) = bench(&node, &format!("{collective} --size 4K --gpus 0,1"));
        assert_eq!(
            (code, causes(&report)),
            (1, vec!["wrong_data 0000:2a:00.0".to_owned()]),
            "{collective}"
        );
        let row = &report["runs"][0]["rows"][0];
        let in_all = row["wrong"].as_u64().unwrap();
        let in_place = row["in_place"]["wrong"].as_u64().unwrap();
        assert!(in_all > in_place && in_place > 0, "{row}");
    }
}

#[test]
fn a_call_that_moves_nothing_is_found_out() {
    for (collective, call) in [
        ("allgather", "ncclAllGather"),
        ("reducescatter", "ncclReduceScatter"),
        ("alltoall", "ncclRecv"),
    ] {
        let mut node = h100();
        node.change(|scenario| scenario.trap(call, None, Effect::Skip));
        assert_has(
            &bench(&node, &format!("{collective} --size 4K")).1["findings"][0]["evidence"],
            "never written",
        );
    }
}

#[test]
fn import_reads_the_table_as_the_series_that_bench_records() {
    let node = h100();
    for collective in COLLECTIVES {
        let arguments = format!("bench {collective} -b 512K -e 1M -n 1 -w 0 -g 2 --network nvlink");
        fs::write(node.path("table"), run(&node, &arguments).stdout).unwrap();
        let imported = run(
            &node,
            &format!("import --json {}", node.path("table").display()),
        )
        .json();
        let recorded = run(&node, &format!("{arguments} --record --json")).json();
        assert_eq!(
            column(&imported["series"], "target"),
            column(&recorded["series"], "target")
        );
        assert_eq!(
            column(&imported["runs"][0]["rows"], "size_bytes"),
            json!([1 << 19, 1 << 20])
        );
        assert_near(&imported["series"][0]["value"], NVLINK);
    }
}

#[test]
fn one_size_for_a_time_gives_its_spread() {
    let node = h100();
    with_deadline(|time| {
        let report = run(
            &node,
            &format!("bench allreduce --size 64K --time {time} --json"),
        )
        .json();
        let spread = &report["runs"][0]["rows"][0]["spread"];
        if spread["operations"] == 1 {
            return Err(DeadlineTooShort);
        }
        assert!(spread["operations"].as_u64() > Some(1), "{report}");
        for statistic in ["min", "p50", "p99", "max"] {
            assert_near(
                &spread[format!("{statistic}_seconds")],
                65_536.0 * 1.75 / NVLINK,
            );
        }
        Ok(())
    });
    assert_has(
        run(&node, "bench allreduce --size 64K --time 1ms").stdout,
        "p99",
    );
}

#[test]
fn sizes_stop_at_four_fifths_of_the_free_memory() {
    let mut node = h100();
    node.change(|scenario| scenario.gpus[5].memory_bytes = 20_000);
    let ran = run(&node, "bench allreduce -b 1K -e 1G");
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_has(&ran.stdout, "# Reducing maxBytes to 8000 due");
    assert_has(&ran.stdout, "Sizes end at 4KiB");
    assert_eq!(
        ran.stdout
            .lines()
            .filter(|line| !line.starts_with('#'))
            .count(),
        3
    );
}

#[test]
fn a_busy_gpu_is_refused_unopened_unless_forced() {
    let mut node = h100();
    node.change(|scenario| scenario.gpus[2].job = Job::training());
    for arguments in ["allreduce", "allreduce --dry-run", "copy"] {
        let ran = run(&node, &format!("bench {arguments} --size 1K"));
        assert_eq!(ran.code, 2);
        assert_has(
            ran.stderr,
            "GPU 0000:3a:00.0: process 4100000 is using it; --force",
        );
    }
    assert_eq!(node.opened_gpus(), [""; 0]);
    assert_eq!(bench(&node, "allreduce --size 1K --gpus 0,1").0, 0);
    assert_eq!(bench(&node, "allreduce --size 1K --force").0, 0);
}

#[test]
fn a_live_worker_without_the_probe_lock_is_not_taken_for_a_stuck_one() {
    let node = stalling("allreduce");
    let exporter = Exporter::start(&node);
    hung_worker(&node);
    assert_ne!(run(&node, "bench allreduce --size 1K --dry-run").code, 1);
    let mut forced = node.command(LINKPULSE);
    let _forced = Process(
        forced
            .args(["bench", "allreduce", "--size=1K", "--force"])
            .spawn()
            .unwrap(),
    );
    wait_until("the benchmark's worker", || {
        node.traced("hanging")
            .iter()
            .collect::<std::collections::BTreeSet<_>>()
            .len()
            > 1
    });
    exporter.stop();
    assert_eq!(check(&node, "allreduce").1["reason"], "other_probe_running");
}

#[test]
fn it_gives_way_to_a_job_and_ends_cleanly_at_ctrl_c() {
    for (is_job, code, message) in [
        (true, 2, "has started its runtime"),
        (false, 130, "interrupted"),
    ] {
        let mut node = stalling("allreduce");
        let mut command = node.command(LINKPULSE);
        let mut process = Process(
            command
                .args(["bench", "allreduce", "--size=1K"])
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let worker = hung_worker(&node);
        if is_job {
            node.change(|scenario| scenario.openers.push(Opener::new("python", 0, 3, 4)));
        } else {
            process.signal(Signal::INT);
        }
        assert_eq!(process.wait_for_exit().code(), Some(code));
        assert_has(
            std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap(),
            message,
        );
        assert!(!is_running(&worker));
    }
}

#[test]
fn a_forced_path_is_checked_in_the_log() {
    let mut node = h100();
    node.change(Scenario::add_adapters);
    for (network, code, used) in [
        ("nvlink", 0, "p2p"),
        ("pcie", 2, "p2p"),
        ("shm", 0, "shm"),
        ("ib", 0, "ib"),
        ("socket", 0, "socket"),
    ] {
        let (ended, report) = bench(&node, &format!("allreduce --size 1K --network {network}"));
        assert_eq!(
            (ended, &report["path"]["transports"]),
            (code, &json!([used])),
            "{report}"
        );
    }
    node.change(|scenario| scenario.nccl_version = 23007);
    node.set("probes.allreduce.ranks_per_gpu", 2);
    let ran = run(
        &node,
        "bench allreduce --size 1K --gpus 1 --network socket --record",
    );
    assert_eq!(ran.code, 1);
    assert_has(
        ran.stderr,
        "the network socket was not honoured: NCCL used p2p",
    );
    assert_has(run(&node, "baseline show").stdout, "No baselines");
}

#[test]
fn the_printed_variables_can_be_sourced_and_are_those_of_the_run() {
    let node = h100();
    let flags = "allreduce --size 1K --network shm --optimization-level aggressive";
    let script = run(&node, &format!("bench {flags} --env-only")).stdout;
    assert_has(
        run(&node, &format!("bench {flags} --dry-run")).stdout,
        "NCCL_MIN_CTAS=32",
    );
    assert_eq!(node.opened_gpus(), [""; 0]);
    let sourced = finish(
        std::process::Command::new("sh")
            .env_clear()
            .arg("-c")
            .arg(script + "env | grep ^NCCL_"),
    )
    .stdout;
    assert_has(&sourced, "NCCL_NVLS_ENABLE=0");
    let across = run(
        &node,
        "bench allreduce --network socket --env-only --nnodes 4",
    )
    .stdout;
    assert_eq!(
        across,
        "export NCCL_MNNVL_ENABLE='0'\nexport NCCL_NET='Socket'\n"
    );
    assert_eq!(bench(&node, flags).0, 0);
    assert!(
        sourced
            .lines()
            .all(|variable| node.traced("variable").iter().any(|set| set == variable)),
        "{sourced}"
    );
}

#[test]
fn rdma_and_copies_are_swept_and_a_bad_port_costs_only_its_own_turn() {
    let mut node = fully_equipped();
    keep_two(&mut node);
    let (code, report) = bench(&node, "copy -b 8 -e 4K -f 8 --target socket0->socket0");
    assert_eq!(
        (code, column(&report["runs"], "variant")),
        (
            0,
            json!([
                ["socket0->socket0", "cma"],
                ["socket0->socket0", "shared_memory"],
                ["socket0->socket0", "knem"]
            ])
        )
    );
    assert_eq!(
        column(&report["runs"][2]["rows"], "size_bytes"),
        json!([8, 64, 512, 4096])
    );

    node.change(|scenario| scenario.adapters[0].corrupts = true);
    let (code, report) = bench(&node, "rdma --size 256K");
    assert_eq!(
        (code, column(&report["runs"], "reason")),
        (1, json!(["wrong_data", "measured"]))
    );
    assert_near(
        &report["runs"][1]["rows"][0]["bandwidth_bytes_per_second"],
        48e9,
    );
    assert_has(
        run(&node, "bench rdma -d mlx5_9").stderr,
        "there is no target mlx5_9; there are mlx5_0:1, mlx5_1:1",
    );
}

#[test]
fn the_report_puts_results_beside_the_hardware() {
    let mut node = fully_equipped();
    keep_two(&mut node);
    node.change(|scenario| scenario.adapters[1].efficiency = 0.25);
    let report = node.path("report.md");
    for (arguments, code, parts) in [
        (
            "allreduce --size 4K",
            0,
            [
                "allreduce: healthy",
                "NVIDIA H100 80GB HBM3 (2)",
                "NCCL used p2p",
                "94% of the link's 450.0 GB/s",
            ],
        ),
        (
            "rdma --size 1M -d mlx5_1",
            1,
            [
                "rdma: problem",
                "below_hardware on mlx5_1:1",
                "| driver | 580.95.05 |",
                "24% of the link's 50.0 GB/s",
            ],
        ),
    ] {
        assert_eq!(
            run(
                &node,
                &format!("bench {arguments} -n 2 --report {}", report.display())
            )
            .code,
            code
        );
        let text = fs::read_to_string(&report)
            .unwrap()
            .replace("all_reduce", "allreduce");
        for part in parts {
            assert_has(&text, part);
        }
        assert_eq!(text.matches("## Findings").count(), 1);
    }
}

#[test]
fn a_request_that_makes_no_sense_is_refused_with_its_cause() {
    let node = h100();
    for (arguments, cause) in [
        ("allreduce -b 2M -e 1M", "not above the last"),
        ("allreduce -f 1", "a step must make the size larger"),
        ("allreduce -i 4", "at most 10000 sizes"),
        ("allreduce --gpus 9", "9 GPUs are too many"),
        ("allgather --size 64", "every size is too small"),
        ("allreduce --network ib", "no InfiniBand port is active"),
        (
            "allreduce --report /nowhere/report.md",
            "cannot write /nowhere/report.md",
        ),
        (
            "allreduce --network shm --nnodes 2 --node-rank 1 --master-addr gpu-0 --dry-run",
            "shm does not leave a node",
        ),
    ] {
        let ran = run(&node, &format!("bench {arguments}"));
        assert_eq!(ran.code, 2, "{ran:?}");
        assert_has(ran.stderr, cause);
    }
}

#[test]
fn a_file_named_dash_is_standard_output() {
    let mut node = hurried(&["allreduce"]);
    let in_node = |node: &Node, arguments: &str| {
        finish(
            node.command(LINKPULSE)
                .args(arguments.split(' '))
                .current_dir(node.path("")),
        )
    };
    let report = in_node(&node, "bench allreduce --size 4K --report -");
    assert_eq!(
        (report.code, report.stdout.matches("## Results").count()),
        (0, 1),
        "{report:?}"
    );
    assert!(!report.stdout.contains("out-of-place"), "{report:?}");
    assert_has(
        in_node(&node, "bench allreduce --report - --json").stderr,
        "both print",
    );

    let exporter = Exporter::start(node.set("baseline.samples", 1));
    exporter.wait_for_reason("measured");
    assert!(in_node(&node, "baseline export -").json().is_object());
    assert!(!node.path("-").exists());
}
