//! A disk, a reader or a parent that has stopped stops nothing else.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;

use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};
use rustix::process::Signal;

use crate::support::*;

const HEALTHY: &str = r#"status{status="healthy"}"#;
const PROBLEM: &str = r#"status{status="problem"}"#;

fn small_node() -> Node {
    let mut node = hurried(&["allreduce"]);
    node.set("baseline.samples", 1);
    keep_two(&mut node);
    node
}

/// Puts a pipe in a file's place. Opening it blocks, as any call does on a dead disk.
fn block(node: &Node, file: &str) {
    let path = node.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let pipe = node.path("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    wait_until("a moment between writes", || {
        fs::hard_link(&pipe, &path).is_ok()
    });
    fs::remove_file(pipe).unwrap();
}

fn corrupt(node: &mut Node) {
    node.change(|scenario| scenario.gpus[0].corrupts_sums = true);
}

#[test]
fn a_blocked_write_stops_neither_verdicts_nor_commands_and_is_made_up_for() {
    let mut node = small_node();
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(HEALTHY, 1.0);
    block(&node, "state/state.json.new");
    exporter.wait_for_value("state_persistent", 0.0);
    assert_has(&exporter.status()["storage"]["error"], "does not answer");

    corrupt(&mut node);
    exporter.wait_for_value(PROBLEM, 1.0);
    assert_eq!(run(&node, "status").code, 1);
    assert_eq!(exporter.get("/-/healthy").status, 200);

    fs::rename(node.path("state/state.json.new"), node.path("pipe")).unwrap();
    fs::read(node.path("pipe")).unwrap();
    exporter.wait_for_value("state_persistent", 1.0);
    drop(exporter);
    assert_eq!(Exporter::start(&node).metric(PROBLEM), Some(1.0));
}

#[test]
fn history_gives_up_on_a_blocked_file() {
    let node = small_node();
    Exporter::start(&node).stop();
    let file = fs::read_dir(node.path("state/history")).unwrap().next();
    let file = file.unwrap().unwrap().path();
    fs::remove_file(&file).unwrap();
    block(&node, file.to_str().unwrap());
    let ran = run(&node, "history");
    assert_eq!(ran.code, 2);
    assert_has(ran.stderr, "does not answer");
}

#[test]
fn whichever_file_blocks_the_exporter_starts_finds_a_fault_and_stops() {
    for file in [
        "state.json",
        "state.json.new",
        "run/owner.lock",
        "run/probe.lock",
        "run/worker-0",
    ] {
        println!("{file}");
        let mut node = small_node();
        block(&node, &format!("state/{file}"));
        corrupt(&mut node);
        let exporter = Exporter::start(&node);
        exporter.wait_for_value(PROBLEM, 1.0);
        exporter.stop();
    }
}

#[test]
fn a_state_directory_that_comes_late_or_anew_is_taken_up() {
    let node = small_node();
    fs::write(node.path("state"), "not a directory").unwrap();
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(HEALTHY, 1.0);
    assert_eq!(exporter.metric("state_persistent"), Some(0.0));

    let status_by_socket = format!("status --state.dir {}", node.path("state").display());
    for aside in ["first", "second"] {
        fs::rename(node.path("state"), node.path(aside)).unwrap();
        wait_until("the state file", || node.path("state/state.json").exists());
        wait_until("the socket", || run(&node, &status_by_socket).code == 0);
        exporter.wait_for_value("state_persistent", 1.0);
    }
}

#[test]
fn baselines_that_come_late_replace_those_learned_in_memory() {
    let mut node = small_node();
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "ok", 3);
    exporter.stop();

    // The link leads nowhere until the disk is "mounted".
    std::os::unix::fs::symlink(node.path("mount"), node.path("link")).unwrap();
    node.set("state.dir", node.path("link").display());
    node.change(|scenario| scenario.nccl_efficiency = 0.8);
    let exporter = Exporter::start(&node);
    exporter.wait_for_more_runs("allreduce", "ok", 3);
    exporter.wait_for_value(HEALTHY, 1.0);

    fs::rename(node.path("state"), node.path("mount")).unwrap();
    exporter.wait_for_value(PROBLEM, 1.0);
}

#[test]
fn a_pause_that_cannot_be_written_is_held_by_the_exporter_and_stored_later() {
    let mut node = stalling("allreduce");
    fs::create_dir(node.path("state")).unwrap();
    fs::write(node.path("state/pauses"), "not a directory").unwrap();
    assert_eq!(run(&node, "pause").code, 2, "without an exporter");

    let exporter = Exporter::start(&node);
    let worker = hung_worker(&node);
    // A full disk has no room for a lease either.
    for entry in fs::read_dir(node.path("state/run")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("worker-") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    assert_eq!(run(&node, "pause --name job-1 --timeout 1m").code, 0);
    assert!(!is_running(&worker));
    node.change(|scenario| scenario.traps.clear());
    assert_eq!(check(&node, "allreduce").1["reason"], "paused");
    assert_has(run(&node, "resume --name job-1").stdout, "Ended job-1.");
    assert_eq!(check(&node, "allreduce").1["reason"], "measured");

    assert_eq!(run(&node, "pause --name job-2 --timeout 1m").code, 0);
    fs::remove_file(node.path("state/pauses")).unwrap();
    wait_until("the pause to be stored", || {
        node.path("state/pauses/job-2.json").exists()
    });
    exporter.stop();
    assert_eq!(check(&node, "allreduce").1["reason"], "paused");
}

#[test]
fn a_log_that_nobody_reads_stops_neither_verdicts_nor_the_exit() {
    let (_reader, mut log) = io::pipe().unwrap();
    fcntl_setfl(&log, OFlags::NONBLOCK).unwrap();
    while log.write(b"full").is_ok() {}
    fcntl_setfl(&log, OFlags::empty()).unwrap();

    let mut node = small_node();
    corrupt(&mut node);
    let address = free_address();
    node.set("web.listen_address", &address);
    let mut command = node.command(LINKPULSE);
    let mut exporter = Process(
        command
            .arg("--log.level=debug")
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    let status_by_http = format!("status --web.listen-address {address}");
    wait_until("the fault", || run(&node, &status_by_http).code == 1);
    exporter.signal(Signal::TERM);
    assert!(exporter.wait_for_exit().success());
}

#[test]
fn a_closed_or_full_output_is_a_clean_exit_from_every_command() {
    let full = || Stdio::from(File::create("/dev/full").unwrap());
    let closed = || Stdio::from(io::pipe().unwrap().1);
    let node = small_node();
    let log = node.path("bench.log");
    fs::write(&log, run(&node, "bench allreduce --size 1K").stdout).unwrap();
    let import = format!("import --json {}", log.display());
    for arguments in [
        "--help",
        "--no-such-flag",
        "--web.listen-address 127.0.0.1:0 --web.config.file /nonexistent",
        "check --log.level debug",
        "status --web.listen-address 127.0.0.1:0",
        "baseline show",
        "pause",
        "resume",
        "topo",
        "doctor",
        "bench allreduce --size 1K",
        "bench allreduce --size 1K --gpus 9",
        &import,
        "knem -- echo text",
        "completions bash",
    ] {
        for stream in [full, closed] {
            let mut command = node.command(LINKPULSE);
            command
                .args(arguments.split(' '))
                .stdout(stream())
                .stderr(stream());
            let exit = command.status().unwrap();
            // A benchmark that its reader has cut short says so as a shell would.
            let was_cut_short = arguments.starts_with("bench") && exit.code() == Some(141);
            assert!(
                matches!(exit.code(), Some(0..=2)) || was_cut_short,
                "{arguments}: {exit}"
            );
        }
    }
}

#[test]
fn the_worker_of_a_stopped_benchmark_ends_by_itself_and_that_is_no_fault() {
    let node = stalling("allreduce");
    let mut command = node.command(LINKPULSE);
    command
        .args(["bench", "allreduce", "--size=1K"])
        .stdout(Stdio::null());
    let mut bench = Process(command.spawn().unwrap());
    let worker = hung_worker(&node);
    bench.signal(Signal::STOP);
    wait_until("the worker to end", || !is_running(&worker));
    assert_eq!(run(&node, "pause --timeout 1m").code, 0);
    run(&node, "resume");
    bench.signal(Signal::CONT);
    assert_eq!(bench.wait_for_exit().code(), Some(2));
}
