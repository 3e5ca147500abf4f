//! Simulated nodes that run one `bench` together.

use std::fs::{self, File};

use super::{LINKPULSE, Node, Process, Ran, Scenario, free_address};

/// Nodes `gpu-0` and up, each with two GPUs and two 400 Gb/s ports.
pub fn allocation(count: usize) -> Vec<Node> {
    allocation_with_gpus(count, 2)
}

pub fn allocation_with_gpus(count: usize, gpus: usize) -> Vec<Node> {
    let node = |index| {
        let mut scenario = Scenario::h100();
        scenario.gpus.truncate(gpus);
        scenario.add_adapters();
        scenario.hostname = format!("gpu-{index}");
        scenario.noise = 0.04;
        Node::new(scenario)
    };
    (0..count).map(node).collect()
}

pub fn start_ranks(nodes: &[Node], arguments: &str) -> Vec<Process> {
    start_several_ranks(nodes, 1, arguments)
}

/// The node ranks go round the nodes `per_node` times.
pub fn start_several_ranks(nodes: &[Node], per_node: usize, arguments: &str) -> Vec<Process> {
    let master = free_address();
    let (host, port) = master.split_once(':').unwrap();
    let count = nodes.len() * per_node;
    let mut processes = Vec::new();
    for (rank, node) in nodes.iter().cycle().take(count).enumerate() {
        let place = format!(
            "--nnodes {count} --node-rank {rank} --master-addr {host} --master-port {port}"
        );
        let mut command = node.command(LINKPULSE);
        command
            .args(arguments.split(' ').chain(place.split(' ')))
            .stdout(File::create(node.path(&format!("stdout.{rank}"))).unwrap())
            .stderr(File::create(node.path(&format!("stderr.{rank}"))).unwrap());
        processes.push(Process(command.spawn().unwrap()));
    }
    processes
}

/// What node rank 0 printed. Every process must exit as it does.
#[track_caller]
pub fn end_ranks(nodes: &[Node], mut processes: Vec<Process>) -> Ran {
    let codes: Vec<_> = processes
        .iter_mut()
        .map(|process| process.wait_for_exit().code().unwrap())
        .collect();
    let ran = Ran {
        code: codes[0],
        stdout: fs::read_to_string(nodes[0].path("stdout.0")).unwrap(),
        stderr: fs::read_to_string(nodes[0].path("stderr.0")).unwrap(),
    };
    assert!(
        codes.iter().all(|code| *code == ran.code),
        "{codes:?} {ran:?}"
    );
    ran
}
