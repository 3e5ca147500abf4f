//! `bench` across four simulated nodes, on loopback.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::{Pid, Signal};

use crate::support::*;

const SWEEP: &str = "allreduce -b 4K -e 16K -n 2 -w 0";
const ENDLESS: &str = "allreduce --size 4K --time 1h";

struct Cluster {
    nodes: Vec<Node>,
    /// Its own loopback address, so that no other test can take the port meanwhile.
    address: (String, u16),
}

struct Rank {
    process: Process,
    output: [std::path::PathBuf; 2],
}

impl Cluster {
    fn new() -> Self {
        let node = |index| {
            let mut node = h100();
            keep_two(&mut node);
            node.change(|scenario| {
                scenario.hostname = format!("gpu-{index}");
                scenario.boot_id = format!("boot-{index}");
            });
            node
        };
        let host = own_host();
        let port = TcpListener::bind((host.as_str(), 0))
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        Self {
            nodes: (0..4).map(node).collect(),
            address: (host, port),
        }
    }

    fn arguments(&self, arguments: &str) -> Vec<String> {
        let (host, port) = &self.address;
        format!("bench {arguments} --master-addr {host} --master-port {port}")
            .split(' ')
            .map(str::to_owned)
            .collect()
    }

    fn start(&self, rank: usize, arguments: &str) -> Rank {
        self.start_on(rank, &format!("{arguments} --nnodes 4 --node-rank {rank}"))
    }

    fn start_on(&self, node: usize, arguments: &str) -> Rank {
        let output =
            [(); 2].map(|()| self.nodes[node].path(&format!("output.{}", fastrand::u32(..))));
        let mut command = self.nodes[node].command(LINKPULSE);
        command
            .args(self.arguments(arguments))
            .stdout(File::create(&output[0]).unwrap())
            .stderr(File::create(&output[1]).unwrap());
        Rank {
            process: Process(command.spawn().unwrap()),
            output,
        }
    }

    fn start_all(&self, arguments: &str) -> Vec<Rank> {
        (0..4).map(|rank| self.start(rank, arguments)).collect()
    }

    fn call(&self) -> TcpStream {
        wait_for("node rank 0 to listen", || {
            TcpStream::connect(self.address.clone()).ok()
        })
    }

    fn wait_until_connected(&self) {
        wait_until("NCCL to connect", || {
            self.nodes
                .iter()
                .all(|node| !node.traced("variable").is_empty())
        });
    }

    /// Each rank runs in its node's environment, beside what mpirun gives it.
    fn mpirun(&self, arguments: &str) -> Command {
        let mut mpirun = Command::new("mpirun");
        mpirun.args(
            "--allow-run-as-root --oversubscribe --bind-to none --tag-output --mca oob_tcp_if_include lo".split(' '),
        );
        for (index, node) in self.nodes.iter().enumerate() {
            let command = node.command(LINKPULSE);
            let variables = command
                .get_envs()
                .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
            if index > 0 {
                mpirun.arg(":");
            }
            mpirun
                .args(["-np", "1", "env"])
                .args(variables)
                .arg(LINKPULSE)
                .args(self.arguments(arguments));
        }
        mpirun
            .env("TMPDIR", self.nodes[0].path(""))
            .stdin(std::process::Stdio::null());
        mpirun
    }
}

impl Rank {
    fn end(mut self) -> Ran {
        let code = self.process.wait_for_exit().code().unwrap();
        let [stdout, stderr] = self.output.map(|file| fs::read_to_string(file).unwrap());
        Ran {
            code,
            stdout,
            stderr,
        }
    }
}

/// What rank 0 printed.
#[track_caller]
fn all_succeed(ranks: Vec<Rank>) -> Ran {
    let mut ended: Vec<_> = ranks.into_iter().map(Rank::end).collect();
    assert!(
        ended
            .iter()
            .all(|ran| ran.code == 0 && ran.stderr.is_empty()),
        "{ended:#?}"
    );
    ended.retain(|ran| !ran.stdout.is_empty());
    let [first] = ended.try_into().unwrap();
    first
}

#[track_caller]
fn all_fail(ranks: impl IntoIterator<Item = Rank>, code: i32, message: &str) {
    for ran in ranks.into_iter().map(Rank::end) {
        assert_has(&ran.stderr, message);
        assert_eq!(ran.code, code, "{ran:?}");
    }
}

#[test]
fn every_collective_runs_across_nodes_whichever_starts_first() {
    let cluster = Cluster::new();
    let orders = [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]]
        .into_iter()
        .cycle();
    for (collective, order) in [
        "allreduce",
        "allgather",
        "reducescatter",
        "alltoall",
        "sendrecv",
    ]
    .into_iter()
    .zip(orders)
    {
        let arguments = format!(
            "{} --network socket --json",
            SWEEP.replace("allreduce", collective)
        );
        let start = |rank| {
            let started = cluster.start(rank, &arguments);
            // When rank 0 is to be first, the others start only once it listens.
            if rank == 0 && order[0] == 0 {
                cluster.call();
            }
            started
        };
        let report = all_succeed(order.map(start).into()).json();
        let run = &report["runs"][0];
        assert_eq!(
            (&run["nodes"], &run["ranks"], column(&run["rows"], "wrong")),
            (&json!(4), &json!(8), json!([0, 0, 0]))
        );
        assert_eq!(
            (&report["ranks"][5]["host"], &report["path"]["honoured"]),
            (&json!("gpu-2"), &json!(true))
        );
        assert_near(&run["rows"][2]["bus_bandwidth_bytes_per_second"], 48e9);
    }
}

#[test]
fn processes_on_one_node_share_its_gpus_out() {
    let cluster = Cluster::new();
    let start = |gpus| -> Vec<_> {
        let arguments =
            format!("{SWEEP} --network nvlink --json --gpus {gpus} --nnodes 2 --node-rank");
        (0..2)
            .map(|rank| cluster.start_on(0, &format!("{arguments} {rank}")))
            .collect()
    };
    for gpus in ["all", "1"] {
        let report = all_succeed(start(gpus)).json();
        assert_eq!(
            (
                column(&report["ranks"], "index"),
                &report["runs"][0]["nodes"]
            ),
            (json!([0, 1]), &json!(1))
        );
    }
    all_fail(start("2"), 2, "both have GPU 0000:1a:00.0");
}

#[test]
fn strangers_at_the_port_do_no_harm() {
    let cluster = Cluster::new();
    let mut ranks = vec![cluster.start(0, SWEEP)];
    let mut strangers: Vec<_> = (0..300).map(|_| cluster.call()).collect();
    let noises: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x02\0\0\0{}",
        b"\xff\xff\x0f\0{",
        &[1; 100_000],
    ];
    for (stranger, noise) in strangers.iter_mut().rev().zip(noises) {
        let _ = stranger.write_all(noise);
    }
    let mut twins = [cluster.start(1, SWEEP), cluster.start(1, SWEEP)];
    let refused = wait_for("one twin to be refused", || {
        twins
            .iter_mut()
            .position(|twin| twin.process.0.try_wait().unwrap().is_some())
    });
    twins.swap(0, refused);
    let [refused, admitted] = twins;
    assert_has(refused.end().stderr, "node rank 1 is taken");
    ranks.extend([admitted, cluster.start(2, SWEEP), cluster.start(3, SWEEP)]);
    assert_has(all_succeed(ranks).stdout, "# Out of bounds values : 0 OK");
}

#[test]
fn other_settings_and_node_local_paths_are_refused_on_every_node() {
    let cluster = Cluster::new();
    let ranks = (0..4).map(|rank| {
        cluster.start(
            rank,
            &SWEEP.replace("-n 2", if rank == 2 { "-n 9" } else { "-n 2" }),
        )
    });
    all_fail(
        ranks.collect::<Vec<_>>(),
        2,
        "differ in the iterations: node rank 2 (gpu-2) has 9 after 0, and node rank 0 (gpu-0) has 2 after 0",
    );
    let misfit = cluster.start_on(1, &format!("{SWEEP} --nnodes 3 --node-rank 1"));
    let ranks = [
        misfit,
        cluster.start(0, SWEEP),
        cluster.start(2, SWEEP),
        cluster.start(3, SWEEP),
    ];
    all_fail(
        ranks,
        1,
        "node rank 1 (gpu-1) expects 3 nodes, and node rank 0 expects 4",
    );
    all_fail(
        cluster.start_all(&format!("{SWEEP} --network nvlink")),
        2,
        "nvlink does not leave a node",
    );
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.opened_gpus().is_empty())
    );
}

#[test]
fn a_missing_node_is_named() {
    let cluster = Cluster::new();
    all_fail(
        [cluster.start(1, &format!("{SWEEP} --timeout 1s"))],
        1,
        "after 1s, node rank 0 is missing",
    );
    with_deadline(|deadline| {
        let others = [cluster.start(1, SWEEP), cluster.start(3, SWEEP)];
        let first = cluster
            .start(0, &format!("{SWEEP} --timeout {deadline}"))
            .end();
        let others_were_late = ["2 of 4 are missing", "3 of 4 are missing"]
            .iter()
            .any(|message| first.stderr.contains(message));
        if others_were_late {
            return Err(DeadlineTooShort);
        }
        let message = "1 of 4 are missing: node rank 2";
        assert_has(&first.stderr, message);
        assert_eq!(first.code, 1, "{first:?}");
        all_fail(others, 1, message);
        Ok(())
    });
}

#[test]
fn a_busy_or_corrupting_or_crashing_node_is_named_on_all() {
    let cases: [(fn(&mut Scenario), _, _); 3] = [
        (
            |it| it.gpus[1].job = Job::training(),
            2,
            "node rank 3 (gpu-3): GPU 0000:2a:00.0: process 4100000 is using it",
        ),
        (
            |it| it.gpus[1].corrupts_sums = true,
            1,
            "wrong_data on gpu-3/0000:2a:00.0",
        ),
        (
            |it| it.trap("ncclAllReduce", None, Effect::Crash),
            1,
            "node rank 3 (gpu-3): the worker died of signal 6",
        ),
    ];
    for (fault, code, message) in cases {
        let mut cluster = Cluster::new();
        cluster.nodes[3].change(fault);
        all_fail(cluster.start_all(SWEEP), code, message);
    }
}

#[test]
fn a_node_that_dies_or_freezes_ends_the_others_and_is_named() {
    for (victim, signal, message) in [
        (2, Signal::KILL, "node rank 2 (gpu-2) has died"),
        (0, Signal::KILL, "node rank 0 (gpu-0) has died"),
        (1, Signal::INT, "node rank 1 (gpu-1): it was interrupted"),
        (3, Signal::STOP, "node rank 3 (gpu-3) has gone silent"),
    ] {
        let cluster = Cluster::new();
        let mut ranks = cluster.start_all(ENDLESS);
        cluster.wait_until_connected();
        let victim = ranks.remove(victim);
        victim.process.signal(signal);
        all_fail(ranks, 1, message);
    }
}

#[test]
fn where_a_launcher_gathers_the_output_a_death_is_told_once() {
    for victim in [2, 0] {
        let mut cluster = Cluster::new();
        for node in &mut cluster.nodes {
            node.set_variable("SLURM_STEP_NUM_TASKS", "4");
        }
        let mut ranks = cluster.start_all(ENDLESS);
        cluster.wait_until_connected();
        ranks.remove(victim).process.signal(Signal::KILL);
        let ended: Vec<_> = ranks.into_iter().map(Rank::end).collect();
        let output: String = ended
            .iter()
            .map(|ran| format!("{}{}", ran.stdout, ran.stderr))
            .collect();
        assert_eq!(output.matches("has died").count(), 1, "{output}");
        assert!(ended.iter().all(|ran| ran.code == 1), "{ended:?}");
    }
}

#[test]
fn the_manifests_arguments_make_a_plan() {
    let mut node = h100();
    node.change(Scenario::add_adapters);
    for (manifest, variables, master) in [
        (
            "indexed-job",
            &[("JOB_COMPLETION_INDEX", "3")][..],
            "linkpulse-bench-0.linkpulse-bench",
        ),
        (
            "mpijob",
            &[("OMPI_COMM_WORLD_RANK", "3"), ("OMPI_COMM_WORLD_SIZE", "4")],
            "linkpulse-bench-worker-0.linkpulse-bench",
        ),
    ] {
        let manifest =
            fs::read_to_string(format!("{ROOT}/helm/examples/bench/{manifest}.yaml")).unwrap();
        let arguments = manifest
            .split_once("args: [")
            .unwrap()
            .1
            .split_once(']')
            .unwrap()
            .0
            .replace('"', "");
        let ran = finish(
            node.command(LINKPULSE)
                .args(arguments.split(", "))
                .arg("--dry-run")
                .envs(variables.iter().copied()),
        );
        assert_eq!(ran.code, 0, "{ran:?}");
        assert_has(
            ran.stdout,
            &format!("node rank 3 of 4, meeting at {master} port 19401"),
        );
    }
}

#[test]
#[ignore = "needs Open MPI; run by `make test`"]
fn mpirun_launches_it_and_import_reads_what_mpirun_printed() {
    let cluster = Cluster::new();
    let node = &cluster.nodes[0];
    let ran = finish(&mut cluster.mpirun(SWEEP));
    assert_eq!(ran.code, 0, "{ran:?}");
    assert_has(&ran.stdout, "<stdout>:");
    fs::write(node.path("log"), ran.stdout).unwrap();
    let run = &run(
        node,
        &format!("import --dry-run --json {}", node.path("log").display()),
    )
    .json()["runs"][0];
    assert_eq!(
        (&run["nodes"], &run["ranks"], column(&run["rows"], "wrong")),
        (&json!(4), &json!(8), json!([0, 0, 0]))
    );
}

#[test]
#[ignore = "needs Open MPI; run by `make test`"]
fn under_mpirun_a_node_that_dies_is_named() {
    let cluster = Cluster::new();
    let output = ["stdout", "stderr"].map(|name| cluster.nodes[0].path(name));
    let mut mpirun = cluster.mpirun(ENDLESS);
    mpirun
        .stdout(File::create(&output[0]).unwrap())
        .stderr(File::create(&output[1]).unwrap());
    let job = Rank {
        process: Process(mpirun.spawn().unwrap()),
        output,
    };
    let pid = wait_for("the list of ranks", || {
        let table = fs::read_to_string(&job.output[0]).unwrap();
        table
            .lines()
            .find(|line| line.contains("gpu-2"))?
            .split("Pid")
            .nth(1)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    rustix::process::kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    let ran = job.end();
    assert_ne!(ran.code, 0);
    assert_has(ran.stderr, "node rank 2 (gpu-2) has died");
}
