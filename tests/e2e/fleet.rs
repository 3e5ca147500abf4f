//! `fleet`: from saved checks, from exporters, and from Prometheus.

use std::fs;
use std::net::TcpListener;

use crate::support::*;

/// Each node that has any finding, with its first.
fn named(fleet: &Value) -> Vec<String> {
    let mut named = Vec::new();
    for node in fleet["nodes"].as_array().unwrap() {
        if let Some(first) = causes(node).first() {
            named.push(format!("{} {first}", node["node"].as_str().unwrap()));
        }
    }
    named
}

/// A new node, of which nothing has been learned.
fn new_node(name: &str, spoil: impl FnOnce(&mut Scenario)) -> Node {
    let mut node = h100();
    node.set("probes.host_copy.enabled", false);
    node.change(|scenario| {
        scenario.hostname = name.to_owned();
        scenario.add_adapters();
        spoil(scenario);
    });
    node
}

/// The time that this takes is not asserted: no check waits to confirm anything, which the default intervals would make minutes.
#[test]
fn a_new_rack_is_accepted_by_one_check_a_node_and_one_fleet() {
    let rack = [
        new_node("gpu-1", |_| {}),
        new_node("gpu-2", |scenario| scenario.gpus[3].peer_efficiency = 0.8),
        new_node("gpu-3", |_| {}),
        new_node("gpu-4", |scenario| scenario.adapters[2].gigabits = 200),
        new_node("gpu-5", |scenario| scenario.adapters[6].is_up = false),
        new_node("gpu-6", |_| {}),
        new_node("gpu-7", |scenario| drop(scenario.gpus.remove(4))),
        new_node("gpu-8", |_| {}),
    ];
    let operator = h100();
    let folder = operator.path("rack");
    fs::create_dir(&folder).unwrap();
    for (index, node) in rack.iter().enumerate() {
        let mut check = node.command(LINKPULSE);
        check
            .args(["check", "--json"])
            .stdout(fs::File::create(folder.join(format!("{index}.json"))).unwrap());
        Process(check.spawn().unwrap()).wait_for_exit();
    }

    let ran = run(&operator, &format!("fleet --json {}", folder.display()));
    assert_eq!(ran.code, 1);
    assert_eq!(
        named(&ran.json()),
        [
            "gpu-4 port_slow mlx5_2",
            "gpu-2 slower_than_class 0000:4a:00.0",
            "gpu-5 port_down mlx5_6:1",
            "gpu-7 gpu_missing node",
        ]
    );
    let text = run(&operator, &format!("fleet {}", folder.display())).stdout;
    assert_eq!(
        text.lines().filter(|line| line.starts_with("gpu-")).count(),
        8
    );
    assert_has(
        &text,
        "slower_than_class on 0000:4a:00.0 (GPU 3): 80% of its class",
    );
    assert!(
        text.ends_with("8 nodes: problem 1, outlier 3, healthy 4.\n"),
        "{text}"
    );

    let good = [0, 2, 5, 7].map(|index| folder.join(format!("{index}.json")).display().to_string());
    assert_eq!(run(&operator, &format!("fleet {}", good.join(" "))).code, 0);
}

#[test]
fn what_pdsh_gathers_is_a_row_for_each_host_and_their_words_stay_text() {
    let node = hurried(&["allreduce"]);
    let mut status = run(&node, "check --json").json();
    let mut gathered =
        "$ pdsh -w gpu-[1-3] linkpulse check --json\ngpu-3: bash: linkpulse: command not found\n"
            .to_owned();
    let first = serde_json::to_string_pretty(&status).unwrap();
    status["findings"] = json!([{"cause": "of_a_later_release", "device": "x", "level": "warning", "evidence": "a\n\x1b[2Jb"}]);
    let second = serde_json::to_string_pretty(&status).unwrap();
    let mut first_lines = first.lines();
    for line in second.lines() {
        gathered += &format!("gpu-2: {line}\r\n");
        gathered.extend(first_lines.next().map(|line| format!("gpu-1: {line}\r\n")));
    }
    fs::write(node.path("all.txt"), gathered).unwrap();
    fs::write(node.path("gpu-4.json"), &first[..first.len() / 2]).unwrap();

    let ran = run(
        &node,
        &format!(
            "fleet {} {}",
            node.path("all.txt").display(),
            node.path("gpu-4.json").display()
        ),
    );
    let rows: Vec<_> = ran
        .stdout
        .lines()
        .map(|line| {
            line.split_whitespace()
                .take(3)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect();
    assert_eq!(ran.code, 2);
    assert_eq!(
        rows[1..5],
        [
            "gpu-3 unknown no",
            "gpu-4 unknown no",
            "gpu-2 warning of_a_later_release",
            "gpu-1 healthy"
        ]
    );
    assert_has(&ran.stdout, "command not found");
    assert!(!ran.stdout.contains('\x1b'));
}

#[test]
fn compact_lines_and_lists_give_each_node_a_name_of_its_own() {
    let node = hurried(&["allreduce"]);
    let status = run(&node, "check --json").json();
    let file = node.path("all").display().to_string();
    for (text, names) in [
        (format!("a: {status}\nb: {status}\n"), json!(["a", "b"])),
        (
            format!("{:#}", json!([status, status])),
            json!([file, format!("{file}#2")]),
        ),
    ] {
        fs::write(&file, text).unwrap();
        let ran = run(&node, &format!("fleet --json {file}"));
        assert_eq!((ran.code, column(&ran.json()["nodes"], "node")), (0, names));
    }
}

#[test]
fn a_password_in_an_address_is_refused_and_not_printed() {
    let ran = run(&h100(), "fleet --prometheus http://ops:secret@127.0.0.1:1");
    assert!(ran.code == 2 && !ran.stderr.contains("secret"), "{ran:?}");
    assert_has(ran.stderr, "--password-file");
}

#[test]
fn a_host_that_does_not_answer_is_a_row() {
    let node = hurried(&["allreduce"]);
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    let range = exporter.address.replace(".1:", ".[1-1]:");

    let ran = run(
        &node,
        &format!("fleet {range} {silent} --timeout 3s --json"),
    );
    let nodes = &ran.json()["nodes"];
    assert_eq!(ran.code, 2);
    assert_eq!(column(nodes, "node"), json!([silent, exporter.address]));
    assert_eq!(column(nodes, "status"), json!(["unknown", "healthy"]));
    assert_eq!(nodes[0]["why_unknown"], "no answer: nothing came within 3s");
}

#[test]
fn it_checks_certificates_and_gives_its_own_and_a_password() {
    let authority = Authority::new();
    let web = format!(
        "{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n{USERS}"
    );
    let node = guarded(&web, &authority);
    let exporter = Exporter::start(&node);
    fs::write(node.path("password"), "secret\r\n").unwrap();
    fs::write(node.path("other.crt"), Authority::new().0.pem()).unwrap();
    let why_unknown = |flags: &str| {
        let mut fleet = node.command(LINKPULSE);
        fleet
            .current_dir(node.path(""))
            .args(["fleet", "--json", &exporter.address])
            .args(flags.split(' '));
        finish(&mut fleet).json()["nodes"][0]["why_unknown"].take()
    };
    let identity = "--cert-file tls.crt --key-file tls.key";
    let user = "--user Ops.Team --password-file password";

    assert_eq!(
        why_unknown(&format!(
            "--ca-file ca.crt --server-name localhost {identity} {user}"
        )),
        Value::Null
    );
    assert_eq!(
        why_unknown(&format!("--ca-file tls.crt {identity} {user}")),
        Value::Null
    );
    assert_has(
        why_unknown(&format!(
            "--ca-file ca.crt --server-name localhost {identity}"
        )),
        "401",
    );
    assert_has(
        why_unknown(&format!("--ca-file ca.crt {identity} {user}")),
        "not valid for name",
    );
    assert_has(
        why_unknown(&format!(
            "--ca-file other.crt --server-name localhost {identity} {user}"
        )),
        "invalid peer certificate",
    );
    assert_has(
        why_unknown(&format!("--ca-file ca.crt --server-name localhost {user}")),
        "no answer",
    );
}

#[test]
#[ignore = "needs Prometheus; run by `make test`"]
fn prometheus_gives_the_same_comparison_and_the_exporters_that_are_down() {
    let spoilers: [fn(&mut Scenario); 4] = [
        |_| {},
        |_| {},
        |scenario| scenario.gpus[1].host_efficiency = 0.8,
        |scenario| scenario.adapters[1].is_up = false,
    ];
    let nodes = spoilers.map(|spoil| {
        let mut node = on_request();
        node.change(spoil);
        node
    });
    let exporters = nodes.each_ref().map(Exporter::start);
    let hung_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let down = hung_up.local_addr().unwrap().to_string();
    let addresses = exporters
        .iter()
        .map(|exporter| exporter.address.as_str())
        .chain([down.as_str()]);
    let targets: Vec<_> = addresses.zip(["a", "b", "c", "d", "e"].map(Some)).collect();
    let monitoring = Monitoring::start(&targets);

    let command = format!("fleet --json --prometheus http://{}", monitoring.prometheus);
    let fleet = wait_for("all nodes", || {
        let fleet: Value = serde_json::from_str(&run(&nodes[0], &command).stdout).ok()?;
        let statuses = column(&fleet["nodes"], "status");
        (statuses == json!(["healthy", "healthy", "unknown", "healthy", "healthy"]))
            .then_some(fleet)
    });
    assert_eq!(
        named(&fleet),
        ["c slower_than_class 0000:2a:00.0", "d port_down mlx5_1:1"]
    );
    assert_eq!(fleet["nodes"][2]["node"], "e");
    let selected = run(&nodes[0], &format!(r#"{command} --selector node=~"a|b""#));
    assert_eq!(
        (selected.code, column(&selected.json()["nodes"], "node")),
        (0, json!(["a", "b"]))
    );
}
