//! Simulated nodes, set up for the usual kinds of test.

use super::{Effect, Node, Scenario, wait_for};

/// The probes that a node runs by itself, without peers, jobs or imports.
pub const PROBES: [&str; 11] = [
    "allreduce",
    "pcie",
    "peer_copy",
    "rdma_loopback",
    "host_copy",
    "nvshmem",
    "gpu_links",
    "rdma_ports",
    "knem",
    "topology",
    "kernel_log",
];

/// NVML's ids of the NVLink counters of malformed packets, good and failed recoveries, and symbol errors.
const NVLINK_ERROR_FIELDS: [u32; 4] = [206, 213, 214, 221];

/// Eight H100s without adapters, with every period and interval at its default.
pub fn h100() -> Node {
    Node::new(Scenario::h100())
}

/// Eight H100s on which only these probes run, and minutes pass in milliseconds.
pub fn hurried(probes: &[&str]) -> Node {
    hurried_as(Scenario::h100(), probes)
}

/// As [`hurried`], on other hardware.
pub fn hurried_as(scenario: Scenario, probes: &[&str]) -> Node {
    let mut node = Node::new(scenario);
    for probe in PROBES {
        node.set(&format!("probes.{probe}.enabled"), probes.contains(&probe));
    }
    set_every_period(&mut node, "50ms");
    node.set("baseline.learn_interval", "1ms")
        .set("baseline.confirm_interval", "1ms");
    node
}

/// Four GPUs with an adapter each. One run makes a baseline, and after the exporter's first round
/// nothing runs unless a `check` asks for it.
pub fn on_request() -> Node {
    let mut node = hurried(&PROBES);
    set_every_period(&mut node, "1d");
    node.set("probes.host_copy.enabled", false)
        .set("guard.retry_interval", "1d")
        .set("baseline.samples", 1)
        .set("baseline.learn_interval", "1d")
        .set("baseline.confirmations", 2);
    node.change(|scenario| {
        scenario.gpus.truncate(4);
        scenario.add_adapters();
    });
    start_kernel_log(&node);
    node
}

/// Eight GPUs, eight adapters that have every counter of a ConnectX-7, knem and NVSHMEM. Every
/// probe runs every two seconds, and one run makes a baseline.
pub fn fully_equipped() -> Node {
    let mut node = hurried(&PROBES);
    equip_fully(&mut node);
    node
}

/// Gives a node that has its GPUs the rest of what [`fully_equipped`] has.
pub fn equip_fully(node: &mut Node) {
    set_every_period(node, "2s");
    node.set("baseline.samples", 1)
        .set("baseline.confirmations", 2);
    node.install_nvshmem();
    node.change(|scenario| {
        scenario.add_adapters();
        for adapter in &mut scenario.adapters {
            adapter.add_every_counter();
        }
        for gpu in &mut scenario.gpus {
            for field in NVLINK_ERROR_FIELDS {
                gpu.fields.insert(field, 0);
            }
        }
    });
    linkpulse_sim::knem::submit(&node.path("dev/knem"), 0);
    start_kernel_log(node);
}

/// Removes all but two GPUs and two adapters, which are quicker to probe.
pub fn keep_two(node: &mut Node) {
    node.change(|scenario| {
        scenario.gpus.truncate(2);
        scenario.adapters.truncate(2);
    });
}

/// Reboots with every bus number raised, as after a firmware update.
pub fn shift_buses(scenario: &mut Scenario, by: u8) {
    let gpus = scenario.gpus.iter_mut();
    let adapters = scenario.adapters.iter_mut();
    let paths = gpus
        .map(|gpu| (&mut gpu.address, &mut gpu.upstream))
        .chain(adapters.map(|adapter| (&mut adapter.address, &mut adapter.upstream)));
    for (address, upstream) in paths {
        for hop in upstream.iter_mut().chain([address]) {
            // Both `0000:17:00.0` and `pci0000:16` have the bus after the first colon.
            let start = hop.find(':').unwrap() + 1;
            let bus = u8::from_str_radix(&hop[start..start + 2], 16).unwrap();
            hop.replace_range(start..start + 2, &format!("{:02x}", bus + by));
        }
    }
    scenario.boot_id.push('+');
}

/// A node whose one probe hangs in its first allocation on a GPU, until it is killed or the
/// scenario's traps are cleared. The probe is tried again only when a job ends.
pub fn stalling(probe: &str) -> Node {
    let mut node = hurried(&[probe]);
    node.set(&format!("probes.{probe}.period"), "1d")
        .set(&format!("probes.{probe}.timeout"), "1d")
        .set("guard.retry_interval", "1d")
        .set("baseline.learn_interval", "1d");
    node.change(|scenario| scenario.trap("cuMemAlloc_v2", None, Effect::Hang));
    node
}

/// Waits until a worker has hung in a trap, and returns the process id of the latest one.
#[track_caller]
pub fn hung_worker(node: &Node) -> String {
    wait_for("a worker to hang", || node.traced("hanging").pop())
}

/// Gives the node a kernel log, whose one line is old and harmless.
pub fn start_kernel_log(node: &Node) {
    node.log(9000, "Linux version 6.8");
}

fn set_every_period(node: &mut Node, period: &str) {
    for probe in PROBES {
        node.set(&format!("probes.{probe}.period"), period);
    }
}
