//! Simulated nodes that between them fill the fields of every JSON output.
//!
//! The listings were recorded on these, so add steps and take none away.

use std::collections::BTreeMap;
use std::fs;
use std::thread;

use linkpulse_sim::knem;

use crate::release::{linkpulse, start_exporter};
use crate::support::*;

/// The documents that were printed, by the name of their listing.
pub type Outputs = BTreeMap<&'static str, Vec<Value>>;

const NCCL_TESTS_LOG: &str = "\
# Collective test starting: all_reduce_perf
#  Rank 0 Group 0 Pid 7 on pod-0 device 0 [0x1a] H100
#  Rank 1 Group 0 Pid 7 on pod-1 device 0 [0x1a] H100
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
1048576 262144 float sum -1 100.0 10.00 10.00 0 100.0 10.00 10.00 0
# Out of bounds values : 0
";
const OSU_LOG: &str = "\
# OSU MPI Latency Test v7.1
# Size          Latency (us)
8                       1.50
";
const SAVED_MATRIX: &str = "\
\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV18\tPIX\t0-47\t0
GPU1\tNV18\t X \tSYS\t48-95\t1
NIC0\tPIX\tSYS\t X
";

pub fn outputs() -> Outputs {
    let nodes: [fn() -> Outputs; 9] = [
        a_node_that_breaks,
        an_amd_node,
        a_node_that_cannot_be_probed,
        a_node_without_gpus,
        benchmarks,
        imports,
        a_watched_job,
        a_fabric,
        a_slow_node_of_four,
    ];
    let mut all = Outputs::new();
    for recording in nodes.map(thread::spawn) {
        for (name, documents) in recording.join().unwrap() {
            all.entry(name).or_default().extend(documents);
        }
    }
    all
}

/// Runs commands on a node, and keeps what they print.
struct Recorder {
    node: Node,
    outputs: Outputs,
}

impl Recorder {
    fn new(node: Node) -> Self {
        Self {
            node,
            outputs: Outputs::new(),
        }
    }

    fn run(&self, arguments: &str) -> Ran {
        finish(linkpulse(&self.node).args(arguments.split_whitespace()))
    }

    #[track_caller]
    fn succeed(&self, arguments: &str) {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "{arguments}: {ran:?}");
    }

    #[track_caller]
    fn record(&mut self, name: &'static str, arguments: &str) -> Value {
        let document = self.run(arguments).json();
        self.keep(name, document.clone());
        document
    }

    fn keep(&mut self, name: &'static str, document: Value) {
        self.outputs.entry(name).or_default().push(document);
    }

    /// Probes through the exporter, then records the three outputs that show its state.
    fn record_state(&mut self, exporter: &Exporter) {
        self.record("check", "check --json");
        self.record("status", "status --json --state.dir state");
        self.keep("api-status", exporter.status());
    }

    fn record_hardware(&mut self) {
        self.record("topo", "topo --json");
        self.record("doctor", "doctor --json");
    }

    fn record_baselines(&mut self) {
        self.record("baseline-show", "baseline show --json");
        self.record("baseline-export", "baseline export");
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.node.path(name), content).unwrap();
    }
}

/// Two H100s with an InfiniBand and a RoCE adapter, knem, and a setting for NCCL.
fn nvidia_node() -> Node {
    let mut node = on_request();
    keep_two(&mut node);
    node.change(|scenario| {
        scenario.adapters[1].roce_gid_index = Some(3);
        scenario.aer.insert("0000:1a:00.0".into(), [1, 0, 0]);
    });
    knem::submit(&node.path("dev/knem"), 5);
    fs::write(node.path("nccl.conf"), "NCCL_MAX_CTAS=16\n").unwrap();
    node
}

/// Three MI300Xs, which are enough to be compared with each other.
fn amd_node() -> Node {
    let mut node = on_request();
    node.change(|scenario| {
        *scenario = Scenario::mi300x();
        scenario.gpus.truncate(3);
        scenario.rewire(|index| (0..3).filter(|peer| *peer != index).collect());
        scenario.add_adapters();
    });
    node
}

fn a_node_that_breaks() -> Outputs {
    let mut recorder = Recorder::new(nvidia_node());
    let exporter = start_exporter(&recorder.node);
    recorder.record_state(&exporter);
    recorder.record_hardware();
    recorder.succeed("baseline set --probe allreduce --target all 400GB/s");
    recorder.record_baselines();
    recorder.write("before.json", recorder.run("topo --json").stdout);

    recorder.node.change(|scenario| {
        scenario.gpus[0].nvlinks = 9;
        scenario.gpus[0].is_hot = true;
        scenario.gpus[0].pcie_lanes = 8;
        scenario.gpus[1].corrupts_copies = true;
        scenario.adapters[1].is_up = false;
        scenario.kernel = "7".into();
        scenario.redirecting = vec!["0000:18:00.0".into()];
    });
    let xid = "NVRM: Xid (PCI:0000:1a:00): 74, NVLink: fatal error detected";
    recorder.node.log(0, xid);
    recorder.record_state(&exporter);
    recorder.record_hardware();
    recorder.record("topo-diff", "topo diff before.json --json");
    recorder.write("broken.json", recorder.run("status --json").stdout);
    recorder.record("fleet", "fleet broken.json --json");
    recorder.record("history-readings", "history --probe allreduce --json");

    recorder.succeed("pause --name job-7 --gpus 0,1 --for never");
    recorder.succeed("pause --name job-8");
    wait_until("both pauses to show", || {
        exporter.status()["pauses"][1].is_object()
    });
    recorder.record_state(&exporter);
    recorder.outputs
}

fn an_amd_node() -> Outputs {
    let mut recorder = Recorder::new(amd_node());
    let exporter = start_exporter(&recorder.node);
    recorder.record_state(&exporter);
    recorder.record_hardware();
    recorder.record_baselines();
    recorder.record("bench", "bench allreduce --size 1K --json");
    recorder.outputs
}

/// Its disk is full, and its driver was upgraded under the exporter.
fn a_node_that_cannot_be_probed() -> Outputs {
    let mut recorder = Recorder::new(hurried(&["allreduce"]));
    keep_two(&mut recorder.node);
    fs::create_dir(recorder.node.path("state")).unwrap();
    std::os::unix::fs::symlink("/dev/full", recorder.node.path("state/state.json.new")).unwrap();
    // It never finishes learning, so its readings have no baseline.
    recorder.node.set("baseline.samples", 1_000);
    let exporter = start_exporter(&recorder.node);
    exporter.wait_for_reason("measured");
    exporter.wait_for_value("state_persistent", 0.0);
    recorder.node.change(|scenario| {
        scenario.driver = Driver::Mismatched;
        scenario.driver_version = "590.1".into();
    });
    exporter.wait_for_value("driver_stale", 1.0);
    recorder.record_state(&exporter);
    recorder.record_hardware();
    recorder.outputs
}

fn a_node_without_gpus() -> Outputs {
    let mut recorder = Recorder::new(hurried(&["topology"]));
    recorder.node.change(|scenario| scenario.gpus.clear());
    let exporter = start_exporter(&recorder.node);
    recorder.record_state(&exporter);
    recorder.record_hardware();
    recorder.write("matrix.txt", SAVED_MATRIX);
    recorder.record("topo", "topo --from matrix.txt --json");
    recorder.outputs
}

fn benchmarks() -> Outputs {
    let mut recorder = Recorder::new(nvidia_node());
    let forced = "allreduce -b 1K -e 4K -n 2 -w 1 --network nvlink --optimization-level balanced";
    for arguments in [forced, "rdma --size 1K -n 2 --target mlx5_0"] {
        recorder.record("bench", &format!("bench {arguments} --json"));
        recorder.record(
            "bench-dry-run",
            &format!("bench {arguments} --dry-run --json"),
        );
    }
    recorder.record("bench", "bench allreduce --size 1K --time 20ms --json");
    for path in ["pcie", "peer_copy"] {
        recorder.record("bench", &format!("bench {path} --size 1K -n 2 --json"));
    }
    // The third run has a baseline.
    for _ in 0..3 {
        recorder.record("bench-record", &format!("bench {forced} --record --json"));
    }

    recorder.node.change(|scenario| {
        scenario.gpus[0].memory_bytes = 1 << 20;
        scenario.gpus[1].corrupts_sums = true;
    });
    let too_large = "bench allreduce -b 1K -e 1G -n 1 -w 0 --json";
    recorder.record("bench", too_large);
    recorder.record("bench-record", &format!("{too_large} --record"));

    // A busy GPU is refused, with an error.
    recorder
        .node
        .change(|scenario| scenario.gpus[0].job = Job::training());
    recorder.record("bench", "bench allreduce --json");
    recorder.record("bench-dry-run", "bench allreduce --dry-run --json");
    recorder.outputs
}

fn imports() -> Outputs {
    let mut recorder = Recorder::new(hurried(&[]));
    recorder.write("good.log", NCCL_TESTS_LOG);
    // A copy of a log would count once.
    recorder.write("second.log", NCCL_TESTS_LOG.replace("10.00", "10.01"));
    recorder.write("third.log", NCCL_TESTS_LOG.replace("10.00", "10.02"));
    recorder.write("wrong.log", NCCL_TESTS_LOG.replace("10.00 0", "10.00 4"));
    recorder.write("osu.log", OSU_LOG);
    let timed = recorder.run("bench allreduce --gpus 2 --size 1K --time 20ms --json");
    recorder.write("bench.json", timed.stdout);
    recorder.record("import", "import good.log --dry-run --json");
    // The third import has a baseline.
    for log in [
        "good.log",
        "second.log",
        "third.log",
        "wrong.log",
        "osu.log",
        "bench.json",
    ] {
        recorder.record("import", &format!("import {log} --json"));
    }
    recorder.record("baseline-show", "baseline show --json");
    recorder.outputs
}

/// Lost NVLinks slow the job, which then ends.
fn a_watched_job() -> Outputs {
    let mut recorder = Recorder::new(watching());
    recorder
        .node
        .set("probes.topology.period", JOB_CONFIRM_INTERVAL);
    let exporter = start_exporter(&recorder.node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let job = recorder.node.start_job(two_ranks("train"));
    exporter.wait_for_job_baseline("train");
    recorder.record("jobs", "jobs --json");

    recorder
        .node
        .change(|scenario| scenario.gpus[1].nvlinks = 9);
    exporter.wait_for_job("train", "a finding with the node's", |job| {
        finding_in(job, "job_slow").is_some_and(|it| it.to_string().contains("nvlink_down"))
    });
    recorder.record("jobs", "jobs --json");
    recorder.record_state(&exporter);

    end_unharmed(&recorder.node, job);
    exporter.wait_for_job_state("train", "ended");
    recorder.record("jobs", "jobs --json");
    exporter.stop();
    recorder.record("history", "history --json");
    recorder.outputs
}

fn a_fabric() -> Outputs {
    let mut fabric = Fabric::new(2, 1, &[]);
    fabric.exporters = fabric.nodes.iter().map(start_exporter).collect();
    fabric.wait_until_met();
    let mut recorder = Recorder::new(fabric.nodes.remove(0));
    recorder.record_state(&fabric.exporters[0]);
    recorder.record_hardware();
    recorder.outputs
}

fn a_slow_node_of_four() -> Outputs {
    let mut nodes = allocation(4);
    nodes[1].change(|scenario| scenario.adapters[1].gigabits = 200);
    let arguments = "bench allreduce --size 4K -n 2 -w 0 --isolate --json";
    let report = end_ranks(&nodes, start_ranks(&nodes, arguments)).json();
    Outputs::from([("bench-isolate", vec![report])])
}
