//! `make bench-commands`: `import` on 100 MB of rows beside awk, and `fleet` on 1,000 nodes beside Python's JSON reader.

#[allow(
    dead_code,
    unused_imports,
    reason = "each target needs only some of what the tests share"
)]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use support::*;

const REPEATS: usize = 3;
const NODES: usize = 1000;
const SILENT_NODES: usize = 100;

/// The least seconds of a few runs, and the most resident memory of any of them, in MiB.
fn time(command: &mut Command, code: i32) -> (f64, f64) {
    let mut least = f64::MAX;
    let mut most_kibibytes = 0;
    for _ in 0..REPEATS {
        let started = Instant::now();
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let status = loop {
            most_kibibytes = most_kibibytes.max(peak_kibibytes(child.id()).unwrap_or(0));
            if let Some(status) = child.try_wait().unwrap() {
                break status;
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        };
        assert_eq!(status.code(), Some(code));
        least = least.min(started.elapsed().as_secs_f64());
    }
    (least, most_kibibytes as f64 / 1024.0)
}

fn peak_kibibytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .split("VmHWM:")
        .nth(1)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn report(what: &str, (seconds, mebibytes): (f64, f64), peer_seconds: f64) {
    println!(
        "{what:44} {seconds:5.2} s, {:5.2} of the peer's {peer_seconds:.2} s; {mebibytes:.0} MiB",
        seconds / peer_seconds
    );
}

/// Sweeps of thirty rows, no two alike.
fn write_rows(path: &Path, bytes: usize, prefix: &str) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    let mut written = 0;
    for row in 0.. {
        let size = 8_u64 << (row % 30);
        if size == 8 && written >= bytes {
            return;
        }
        let half = format!(
            "{:7.1}  {:6.2}  {:6.2}       0",
            10.0 + fastrand::f64() * 900.0,
            240.0,
            420.0
        );
        let line = format!(
            "{prefix}{size:12}  {:12}     float     sum      -1  {half}  {half}\n",
            size / 4
        );
        file.write_all(line.as_bytes()).unwrap();
        written += line.len();
    }
}

#[test]
fn import() {
    let node = h100();
    let log = node.path("log");
    for (megabytes, prefix) in [(10, ""), (100, ""), (100, "[1,0]<stdout>:")] {
        write_rows(&log, megabytes * 1_000_000, prefix);
        let (awk, _) = time(
            Command::new("awk")
                .arg("{ sum += $8 } END { print sum }")
                .arg(&log),
            0,
        );
        for flag in ["--dry-run", "--json"] {
            let import = time(node.command(LINKPULSE).args(["import", flag]).arg(&log), 0);
            report(
                &format!("import {flag}, {megabytes} MB {prefix}"),
                import,
                awk,
            );
        }
    }
}

/// Answers every request with the status, from a thread of its own.
fn serve_status(listener: TcpListener, status: Arc<String>) {
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 1024]);
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                status.len()
            );
            let _ = client
                .write_all(head.as_bytes())
                .and_then(|()| client.write_all(status.as_bytes()));
        }
    });
}

#[test]
fn fleet() {
    allow_many_descriptors();
    let mut node = fully_equipped();
    for probe in PROBES {
        node.set(&format!("probes.{probe}.period"), "50ms");
    }
    let exporter = Exporter::start(&node);
    // By then each reading has all the history that a status shows.
    wait_for_heavy_work("full histories", || exporter.runs("nvshmem", "ok") >= 48.0);
    let saved = run(&node, "status --json").stdout;
    let served = Arc::new(exporter.get("/api/v1/status").text().to_owned());
    exporter.stop();

    let folder = node.path("fleet");
    fs::create_dir(&folder).unwrap();
    for index in 0..NODES {
        fs::write(folder.join(format!("{index}.json")), &saved).unwrap();
    }
    let script = "import json, pathlib, sys\nfor file in pathlib.Path(sys.argv[1]).iterdir(): json.loads(file.read_text())";
    let (python, _) = time(Command::new("python3").args(["-c", script]).arg(&folder), 0);
    let from_files = time(node.command(LINKPULSE).arg("fleet").arg(&folder), 0);
    report(
        &format!("fleet, {NODES} files of {} kB", saved.len() / 1000),
        from_files,
        python,
    );

    let listeners: Vec<_> = (0..NODES)
        .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
        .collect();
    let hosts: Vec<_> = listeners
        .iter()
        .map(|listener| listener.local_addr().unwrap().to_string())
        .collect();
    for listener in &listeners[SILENT_NODES..] {
        serve_status(listener.try_clone().unwrap(), Arc::clone(&served));
    }
    let answering = time(
        node.command(LINKPULSE)
            .arg("fleet")
            .args(&hosts[SILENT_NODES..]),
        0,
    );
    report(
        &format!("fleet, {} hosts", NODES - SILENT_NODES),
        answering,
        python,
    );
    let with_silent = time(node.command(LINKPULSE).arg("fleet").args(&hosts), 2);
    report(
        &format!("fleet, {NODES} hosts of which {SILENT_NODES} are silent"),
        with_silent,
        python,
    );
}
