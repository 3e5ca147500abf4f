use super::*;

const H100: &str = "8x_nvidia_h100";

/// Eight ports, and each GPU's copies to the host and to the next.
fn node(number: usize, class: &str) -> Node {
    let (gpu_count, _) = classes::gpus_of(class);
    // Each guest has its GPUs at other addresses.
    let gpus: Vec<_> = (0..gpu_count)
        .map(|index| format!("{number:04x}:{index:02x}:00.0"))
        .collect();
    let reading = |probe, measure, target| Reading {
        probe,
        target,
        measure,
        size_bytes: 1,
        value: 100e9,
    };
    let mut readings = vec![reading(
        Probe::Allreduce,
        Measure::BusBandwidth,
        "all".to_owned(),
    )];
    for (index, gpu) in gpus.iter().enumerate() {
        readings.push(reading(
            Probe::Pcie,
            Measure::HostToDeviceBandwidth,
            gpu.clone(),
        ));
        readings.push(reading(
            Probe::PeerCopy,
            Measure::Bandwidth,
            format!("{gpu}->{}", gpus[(index + 1) % gpu_count]),
        ));
    }
    Node {
        hardware_class: Some(class.to_owned()),
        parts: Parts {
            gpus,
            ports: Some(
                (0..8)
                    .map(|index| (format!("mlx5_{index}:1"), 50e9))
                    .collect(),
            ),
            software: [("driver".to_owned(), "580".to_owned())].into(),
            readings,
        },
        ..Node::new(format!("n{number}"), Status::Healthy)
    }
}

fn rack(count: usize) -> Vec<Node> {
    (0..count).map(|number| node(number, H100)).collect()
}

fn slow_down(node: &mut Node, share: f64, is_slow: impl Fn(&Reading) -> bool) {
    for reading in node
        .parts
        .readings
        .iter_mut()
        .filter(|reading| is_slow(reading))
    {
        reading.value *= share;
    }
}

fn named(mut nodes: Vec<Node>) -> Vec<String> {
    compare::mark_outliers(&mut nodes);
    let mut named = Vec::new();
    for node in &nodes {
        named.extend(
            node.findings
                .iter()
                .map(|finding| format!("{} {} {}", node.name, finding.cause, finding.device)),
        );
    }
    named
}

#[test]
fn a_slow_gpu_is_named_by_what_its_slow_readings_share() {
    let mut nodes = rack(2);
    slow_down(&mut nodes[1], 0.8, |reading| {
        reading.target == "all"
            || (reading.probe == Probe::PeerCopy && reading.target.contains(":03:"))
    });
    assert_eq!(named(nodes), ["n1 slower_than_class 0001:03:00.0"]);
}

#[test]
fn a_node_that_is_slow_everywhere_is_one_finding() {
    let mut nodes = rack(8);
    slow_down(&mut nodes[5], 0.8, |reading| reading.probe == Probe::Pcie);
    assert_eq!(named(nodes), ["n5 slower_than_class node"]);
}

#[test]
fn a_noisy_class_gets_a_wider_margin() {
    let mut nodes = rack(20);
    for (index, node) in nodes.iter_mut().enumerate() {
        slow_down(node, 0.78 + 0.02 * index as f64, |reading| {
            reading.probe == Probe::Pcie
        });
    }
    assert!(named(nodes.clone()).is_empty());
    slow_down(&mut nodes[10], 0.5, |reading| reading.probe == Probe::Pcie);
    assert_eq!(named(nodes), ["n10 slower_than_class node"]);
}

#[test]
fn other_kinds_of_node_are_no_outliers_and_lost_gpus_are() {
    let mut nodes = rack(8);
    nodes.extend((8..12).map(|number| node(number, "4x_nvidia_h100")));
    let mut older = node(12, "8x_nvidia_a100");
    slow_down(&mut older, 0.5, |_| true);
    nodes.push(older);
    assert!(named(nodes.clone()).is_empty());

    nodes.extend([node(13, "7x_nvidia_h100"), node(14, "no_gpu")]);
    assert_eq!(
        named(nodes),
        ["n13 gpu_missing node", "n14 gpu_missing node"]
    );
}

#[test]
fn renamed_ports_are_not_dead_ones() {
    let mut nodes = rack(4);
    nodes[1].parts.ports = Some(
        (0..8)
            .map(|index| (format!("ibp{index}s0:1"), 50e9))
            .collect(),
    );
    nodes[2].parts.ports.as_mut().unwrap().remove("mlx5_6:1");
    nodes[3].parts.ports = None;
    nodes.extend((4..6).map(|number| node(number, H100)));
    assert_eq!(named(nodes), ["n2 port_down mlx5_6:1"]);
}

#[test]
fn a_driver_is_odd_only_beside_a_majority() {
    let with_new_driver = |count: usize| {
        let mut nodes = rack(4);
        for node in &mut nodes[..count] {
            node.parts
                .software
                .insert("driver".to_owned(), "590".to_owned());
        }
        named(nodes)
    };
    assert_eq!(with_new_driver(1), ["n0 software_differs node"]);
    assert!(with_new_driver(2).is_empty());
}

#[test]
fn a_port_that_defers_errors_is_active() {
    let port = |number: u8, state: u8| serde_json::json!({"device": "mlx5_0", "port": number, "state": state});
    let status = serde_json::json!({
        "status": "healthy",
        "probes": [{"probe": "rdma_ports", "reason": "measured", "fresh": true, "readings": []}],
        "findings": [],
        "rdma_ports": [port(1, 3), port(2, 4), port(3, 5)],
    });
    let status: status::StatusJson = serde_json::from_value(status).unwrap();
    let ports = status.into_node("gpu-1".to_owned()).parts.ports.unwrap();
    assert_eq!(Vec::from_iter(ports.keys()), ["mlx5_0:2", "mlx5_0:3"]);
}
