//! A running probe gives way to a job, and to nothing else.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::support::*;

// A simulated process never ages, so these stay on their sides of the default `guard.startup_grace`, two minutes.
const YOUNG_SECONDS: u64 = 30;
const OLD_SECONDS: u64 = 3600;

#[test]
fn a_probe_is_killed_when_a_process_starts_cuda_and_runs_again_when_that_ends() {
    let mut node = stalling("allreduce");
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    node.change(|scenario| scenario.openers.push(Opener::new("python", 3, 5, 4)));
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        "process 5000 (python) has started its runtime",
    );
    assert!(!is_running(&worker));

    node.change(|scenario| {
        scenario.openers.clear();
        scenario.traps.clear();
    });
    exporter.wait_for_reason("measured");
}

#[test]
fn a_job_that_only_the_driver_shows_ends_the_probe_on_a_gpu_that_it_has_opened_or_has_yet_to() {
    for gpu in [0, 7] {
        let mut node = stalling("pcie");
        let exporter = Exporter::start(&node);
        let worker = hung_worker(&node);
        node.change(|scenario| scenario.gpus[gpu].job.compute_processes = 1);
        wait_until("the worker to be killed", || !is_running(&worker));
        node.change(|scenario| scenario.traps.clear());
        exporter.wait_for_reason("job_arrived");
    }
}

#[test]
fn an_old_process_that_only_sits_there_is_waited_out_and_yielded_to_when_it_makes_a_context() {
    let mut node = stalling("allreduce");
    node.change(|scenario| {
        scenario
            .openers
            .push(Opener::new("jupyter", OLD_SECONDS, 0, 4))
    });
    let exporter = Exporter::start(&node);
    hung_worker(&node);
    node.change(|scenario| scenario.openers[0].files = 6);
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        "jupyter",
    );
}

#[test]
fn a_young_process_that_has_started_cuda_keeps_probes_off_its_gpu_alone() {
    let mut node = h100();
    node.change(|scenario| {
        scenario
            .openers
            .push(Opener::new("python", YOUNG_SECONDS, 3, 4))
    });
    assert_eq!(check(&node, "pcie").1["targets"][3]["reason"], "gpu_busy");
    assert_eq!(node.opened_gpus().concat(), "0124567");
}

/// Waits until the job watch has scanned the processes many times, which it shows by opening this directory.
///
/// A scan is judged before the next begins. Scans are at least 10 ms apart, so the worker has also had several of its
/// turns to ask the driver, which come every 50 ms and cannot be seen from outside.
fn wait_for_scans(directory: &Path) {
    const SCANS: usize = 30;
    // In procfs, a watch works only for as long as something keeps the directory in the kernel's cache.
    let _cached = File::open(directory).unwrap();
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, directory, WatchFlags::OPEN).unwrap();
    let mut events = File::from(watcher);
    for _ in 0..SCANS {
        wait_until("a scan of the processes", || {
            events.read(&mut [0; 4096]).is_ok()
        });
    }
}

/// The pause comes last, so if the probe gives way to that, it has outlived everything before it.
fn assert_only_a_pause_ends_it(node: &Node, exporter: &Exporter, worker: &str) {
    assert!(is_running(worker));
    run(node, "pause");
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        "paused by manual",
    );
}

#[test]
fn monitors_and_jobs_on_other_gpus_do_not_starve_a_probe() {
    let mut node = stalling("pcie");
    node.change(|scenario| scenario.gpus[7].job = Job::training());
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    node.change(|scenario| {
        scenario.openers = vec![
            Opener::new("nvitop", 0, 0, 3),
            Opener::new("nv-hostengine", 0, 0, 9),
            Opener::new("python", 0, 7, 20),
        ];
        scenario.gpus[7].job.compute_processes = 5;
    });
    assert_eq!(run(&node, "topo").code, 0);
    wait_for_scans(&node.path("sys/.proc/5000/fd"));
    assert_only_a_pause_ends_it(&node, &exporter, &worker);
}

fn on_real_procfs() -> Node {
    let mut node = stalling("allreduce");
    node.set("path.procfs", "/proc");
    node
}

#[test]
fn the_probes_own_files_are_no_job() {
    let node = on_real_procfs();
    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    assert_eq!(run(&node, "topo").code, 0);
    wait_for_scans(Path::new(&format!("/proc/{worker}/fd")));
    assert_only_a_pause_ends_it(&node, &exporter, &worker);
}

#[test]
fn a_real_strangers_files_are_a_job() {
    let node = on_real_procfs();
    let exporter = Exporter::start(&node);
    hung_worker(&node);
    let mut job = std::process::Command::new("sh");
    job.args(["-c", r#"exec sleep 600 3<"$0" 4<"$0" 5<"$0" 6<"$0""#])
        .arg(node.path("dev/nvidia2"));
    let job = Process(job.spawn().unwrap());
    assert_has(
        &exporter.wait_for_reason("job_arrived")["detail"],
        &format!("process {}", job.0.id()),
    );
}

#[test]
fn a_port_that_a_job_kept_from_being_measured_is_measured_when_the_node_is_free() {
    let mut node = on_request();
    node.change(|scenario| {
        scenario.gpus[0].job = Job::training();
        scenario.openers = vec![Opener::new("python", 9, 0, 20)];
    });
    let exporter = Exporter::start(&node);
    let bandwidth = r#"rdma_loopback_write_bandwidth_bytes_per_second{target="mlx5_1:1"}"#;
    wait_until("the first round", || {
        exporter.runs("rdma_loopback", "skipped") > 0.0
    });
    assert_eq!(exporter.metric(bandwidth), None);
    node.change(|scenario| {
        scenario.gpus[0].job = Job::default();
        scenario.openers.clear();
    });
    exporter.wait_for_metric(bandwidth);
}
