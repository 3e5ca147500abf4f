//! `bench` as people call it: its other transfers, pasted command lines, NCCL's log, and pipes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

fn sweep(node: &Node, arguments: &str) -> Ran {
    run(
        node,
        &format!("bench {arguments} -b 4K -e 16K -f 4 -n 3 --json"),
    )
}

fn variants(ran: &Ran) -> Value {
    assert_eq!(ran.code, 0, "{ran:?}");
    for run in ran.json()["runs"].as_array().unwrap() {
        assert_eq!(column(&run["rows"], "size_bytes"), json!([4096, 16384]));
    }
    column(&ran.json()["runs"], "variant")
}

#[test]
fn pcie_peer_copy_and_nvshmem_sweep_the_chosen_gpus_and_agree_with_their_probes() {
    let node = h100();
    node.install_nvshmem();
    let [first, second] = ["0000:1a:00.0", "0000:2a:00.0"];
    for (probe, flags, expected) in [
        (
            "pcie",
            "--gpus 1,",
            json!([[second, "host_to_device"], [second, "device_to_host"]]),
        ),
        (
            "peer_copy",
            "-g 2",
            json!([
                [format!("{first}->{second}"), "copy"],
                [format!("{second}->{first}"), "copy"]
            ]),
        ),
        ("nvshmem", "", json!([["all", "put"]])),
    ] {
        let ran = sweep(&node, &format!("{probe} {flags}"));
        assert_eq!(variants(&ran), expected);
        let (_, status) = check(&node, probe);
        let largest = &ran.json()["runs"][0]["rows"][1];
        assert_near(
            &largest["bandwidth_bytes_per_second"],
            status["readings"][0]["value"].as_f64().unwrap(),
        );
    }
    let all_pairs = variants(&sweep(&node, "peer_copy -g 3 --all-pairs"));
    assert_eq!(all_pairs.as_array().unwrap().len(), 6);
}

#[test]
fn they_verify_their_data_and_keep_off_a_job() {
    for transfer in ["pcie", "peer_copy", "nvshmem"] {
        let mut node = h100();
        node.install_nvshmem();
        keep_two(&mut node);
        node.change(|scenario| scenario.gpus[1].job = Job::training());
        assert_eq!(sweep(&node, transfer).code, 2);
        node.change(|scenario| {
            scenario.gpus[1].job = Job::default();
            scenario.trap("cuMemcpyDtoHAsync_v2", None, Effect::Skip);
        });
        let ran = sweep(&node, transfer);
        assert_eq!(
            (ran.code, &ran.json()["findings"][0]["cause"]),
            (1, &json!("wrong_data")),
            "{transfer}"
        );
    }
}

#[test]
fn a_pasted_line_of_nccl_tests_runs_and_what_it_cannot_have_is_said() {
    let node = h100();
    let usual =
        "-b 1K -e 4K -f 2 -i 1M -g 2 -t 2 -c 1 -n 3 -w 0 -d float -o sum -r 0 -z 0 -T 60 -G 0";
    let ran = run(
        &node,
        &format!("bench ./build/all_reduce_perf_mpi {usual} --json"),
    );
    assert_eq!(
        (
            ran.code,
            ran.stderr.as_str(),
            &ran.json()["runs"][0]["ranks"]
        ),
        (0, "", &json!(4))
    );
    assert_eq!(ran.json()["sizes"], json!([1024, 2048, 4096]));

    let ran = run(
        &node,
        "bench all_gather_perf --minbytes 1K --maxbytes 1K --ngpus 2 --datatype half -G 10",
    );
    assert_eq!(ran.code, 0);
    assert_has(ran.stderr, "runs as if without: -d half -G 10");
}

#[test]
fn nccl_debug_gives_the_log_even_of_a_crash() {
    let mut node = h100();
    let logged = |node: &Node, variables: &[(&str, &str)]| {
        let mut bench = node.command(LINKPULSE);
        finish(
            bench
                .args(["bench", "allreduce", "--size", "4K", "--json"])
                .envs(variables.iter().copied()),
        )
    };
    assert_eq!(logged(&node, &[]).stderr, "");
    assert!(
        !logged(&node, &[("NCCL_DEBUG", "WARN")])
            .stderr
            .contains("NCCL INFO")
    );
    let ran = logged(&node, &[("NCCL_DEBUG", "info")]);
    assert_has(&ran.stderr, "NCCL INFO Channel 00");
    assert_eq!(ran.json()["path"]["transports"], json!(["p2p"]));

    // A collective is sure to come after NCCL's start-up and its log. CUDA's calls run beside that start-up.
    node.change(|scenario| scenario.trap("ncclAllReduce", None, Effect::Crash));
    let file = node.path("nccl.log");
    let ran = logged(
        &node,
        &[
            ("NCCL_DEBUG", "INFO"),
            ("NCCL_DEBUG_FILE", file.to_str().unwrap()),
        ],
    );
    assert!(
        ran.code == 1 && !ran.stderr.contains("NCCL INFO"),
        "{ran:?}"
    );
    assert_eq!(ran.json()["runs"][0]["reason"], "crashed");
    assert_has(fs::read_to_string(file).unwrap(), "NCCL INFO Channel 00");
}

#[test]
fn it_stops_when_its_reader_goes() {
    let node = h100();
    let mut bench = node.command(LINKPULSE);
    bench.args(["bench", "allreduce", "--size", "4K", "--time", "1h"]);
    let mut process = Process(
        bench
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let reader = BufReader::new(process.0.stdout.take().unwrap());
    assert_has(
        reader.lines().next().unwrap().unwrap(),
        "# linkpulse version",
    );
    assert_eq!(process.wait_for_exit().code(), Some(141));
}
