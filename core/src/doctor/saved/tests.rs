use super::*;
use crate::doctor::Standing;

/// Each warning and fault, as its standing, its topic and the start of what was found.
fn troubles(pasted: &str) -> Vec<String> {
    let remarks = review_saved(pasted).unwrap().into_iter();
    remarks
        .filter(|remark| remark.standing >= Standing::Warning)
        .map(|remark| {
            let subject = remark
                .found
                .rsplit_once(": ")
                .map_or(&*remark.found, |(start, _)| start);
            format!(
                "{} {} {}",
                remark.standing,
                remark.topic,
                subject.split(": ").next().unwrap()
            )
        })
        .collect()
}

/// The same text in a mail, from kubectl, and without its indentation.
fn as_pasted(text: &str) -> [String; 4] {
    let each_line =
        |change: &dyn Fn(&str) -> String| text.lines().map(|line| change(line) + "\n").collect();
    [
        text.to_owned(),
        each_line(&|line| format!("> {line}")),
        each_line(&|line| format!("2026-03-01T10:00:00.1Z {line}")),
        format!(
            "$ sudo it\n```\n{}```\n",
            each_line(&|line| line.trim().to_owned())
        ),
    ]
}

#[track_caller]
fn assert_troubles(text: &str, expected: &[&str]) {
    for pasted in as_pasted(text) {
        assert_eq!(troubles(&pasted), expected, "{pasted}");
    }
}

fn adapter(index: u8, card: u8, state: &str, physical: &str, rate: u32) -> String {
    format!(
        "CA 'mlx5_{index}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tSystem image GUID: 0x{card:016x}\n\tPort 1:\n\
         \t\tState: {state}\n\t\tPhysical state: {physical}\n\t\tRate: {rate}\n\t\tLink layer: InfiniBand\n"
    )
}

fn good_adapters(count: u8) -> String {
    (0..count)
        .map(|index| adapter(index, index, "Active", "LinkUp", 400))
        .collect()
}

fn nvlinks(model: &str, up_of_each: &[u32], links: u32) -> String {
    let mut text = String::new();
    for (index, up) in up_of_each.iter().enumerate() {
        text += &format!("GPU {index}: {model} (UUID: GPU-{index})\n");
        for link in 0..links {
            let state = if link < *up {
                "26.562 GB/s"
            } else {
                "<inactive>"
            };
            text += &format!("\t Link {link}: {state}\n");
        }
    }
    text
}

fn queried_gpu(bus: &str) -> String {
    format!(
        "GPU 00000000:{bus}:00.0
    Product Name                          : NVIDIA H200
    Persistence Mode                      : Enabled
    MIG Mode
        Current                           : Disabled
    GPU Recovery Action                   : None
    PCI
        Bus Id                            : 00000000:{bus}:00.0
        GPU Link Info
            PCIe Generation
                Max                       : 5
                Current                   : 5
            Link Width
                Max                       : 16x
                Current                   : 16x
    Clocks Event Reasons
        SW Power Cap                      : Active
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
    Clocks Event Reasons Counters
        HW Thermal Slowdown               : 0 us
    Utilization
        Gpu                               : 97 %
    GPU Power Readings
        Current Power Limit               : 700.00 W
        Default Power Limit               : 700.00 W
    Fabric
        State                             : Completed
        Status                            : Success
        Health
            Route Unhealthy               : False
"
    )
}

#[test]
fn a_kernel_log_is_judged_as_the_live_one_is() {
    let quiet = "[    1.000000] Linux version 6.8\n[    2.000000] NVRM: Xid (PCI:0000:1a:00): 13, pid=7, Graphics Exception\n";
    assert_troubles(quiet, &[]);
    assert_troubles("[    1.000000] Linux version 6.8\n", &[]);
    let lost = "NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus.\nNVRM: Xid (PCI:0000:3a:00): 119, Timeout\n";
    assert_troubles(
        lost,
        &[
            "fault gpu_lost 0000:2a:00.0",
            "warning kernel_log 0000:3a:00.0",
        ],
    );
}

#[test]
fn ibstat_shows_dead_slow_and_unmanaged_ports() {
    assert_troubles(&good_adapters(4), &[]);
    let bad = adapter(4, 4, "Down", "Polling", 10)
        + &adapter(5, 5, "Active", "LinkUp", 200)
        + &adapter(6, 6, "Initializing", "LinkUp", 400);
    assert_troubles(
        &(good_adapters(4) + &bad),
        &[
            "fault subnet_manager mlx5_6",
            "warning port_down mlx5_4:1",
            "warning port_slow mlx5_5",
        ],
    );
    let management: String = (8..12)
        .map(|index| adapter(index, 99, "Active", "LinkUp", 100))
        .collect();
    assert_troubles(&(good_adapters(8) + &management), &[]);
}

#[test]
fn nvlinks_are_judged_by_what_the_model_should_have() {
    const H100: &str = "NVIDIA H100 80GB HBM3";
    assert_troubles(&nvlinks(H100, &[18, 18, 18], 18), &[]);
    assert_troubles(
        &nvlinks(H100, &[18, 12, 18], 18),
        &["fault nvlink_down GPU1"],
    );
    assert_troubles(
        &nvlinks(H100, &[14, 14], 18),
        &["warning nvlink_down GPU0", "warning nvlink_down GPU1"],
    );
    assert_troubles(&nvlinks("NVIDIA H800", &[8, 8], 18), &[]);
    assert_troubles(&nvlinks("NVIDIA A100 80GB PCIe", &[0, 0], 12), &[]);
    assert_troubles(
        &nvlinks("Tesla V100-SXM2-32GB", &[6, 5], 6),
        &["fault nvlink_down GPU1"],
    );
    let none_up = format!(
        "GPU 2: {H100} (UUID: GPU-2)\nNVML: Unable to retrieve NVLink information as all links are inActive\n"
    );
    assert_troubles(
        &(nvlinks(H100, &[18, 18], 18) + &none_up),
        &["fault nvlink_down GPU2"],
    );
}

#[test]
fn a_query_shows_what_is_wrong_with_each_gpu() {
    let with = |from: &str, to: &str| {
        let changed = queried_gpu("2A");
        let line = changed
            .lines()
            .rfind(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") == from)
            .unwrap();
        let key = line.split(':').next().unwrap();
        format!(
            "Driver Version : 590.48\n{}{}",
            queried_gpu("1A"),
            changed.replacen(line, &format!("{key}: {to}"), 1)
        )
    };
    assert_troubles(&with("Gpu : 97 %", "0 %"), &[]);
    for (from, to, expected) in [
        (
            "Current : 16x",
            "8x",
            "warning pcie_downtrained 0000:2a:00.0",
        ),
        ("Current : 5", "3", "warning pcie_downtrained 0000:2a:00.0"),
        (
            "HW Thermal Slowdown : Not Active",
            "Active",
            "warning gpu_throttled 0000:2a:00.0",
        ),
        (
            "Current Power Limit : 700.00 W",
            "300.00 W",
            "warning gpu_throttled 0000:2a:00.0",
        ),
        (
            "GPU Recovery Action : None",
            "Reset",
            "fault gpu_lost 0000:2a:00.0",
        ),
        (
            "State : Completed",
            "In Progress",
            "fault fabric_manager GPUs are waiting for it",
        ),
        (
            "Status : Success",
            "Unknown Error",
            "fault fabric_fault 0000:2a:00.0",
        ),
        (
            "Route Unhealthy : False",
            "True",
            "fault fabric_fault 0000:2a:00.0",
        ),
    ] {
        assert_troubles(&with(from, to), &[expected]);
    }
    let idle_and_slow =
        with("Gpu : 97 %", "0 %").replace("Current                   : 5", "Current : 1");
    assert_eq!(
        troubles(&idle_and_slow),
        ["warning pcie_downtrained 0000:1a:00.0"]
    );
    let unopened = "Unable to determine the device handle for GPU0000:2A:00.0: Unknown Error\n";
    assert_troubles(unopened, &["fault gpu_lost GPU 0000:2A:00.0"]);
}

#[test]
fn nccls_log_names_the_host_that_falls_back() {
    let channel = |host: &str, path: &str| {
        format!("{host}:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via {path}\n")
    };
    let good = channel("a", "NET/IB/0/GDRDMA")
        + &channel("a", "P2P/CUMEM")
        + "a:7:9 [0] x.cc:1 NCCL WARN something harmless\n";
    assert_troubles(&good, &[]);
    for (more, expected) in [
        (channel("b", "NET/IB/0"), "warning gpudirect_lost b"),
        (channel("b", "NET/Socket/0"), "warning transport_fallback b"),
        (channel("b", "SHM/direct/direct"), "warning transport_fallback b"),
        ("b:1:2 [3] NCCL INFO NCCL_MAX_CTAS set by environment to 4.".to_owned(), "warning nccl_settings NCCL_MAX_CTAS=4 leaves too few channels to fill the links"),
        ("b:1:2 [3] misc/ibvwrap.cc:9 NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory".to_owned(), "fault memlock_too_low b"),
        ("b:1:2 [3] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer 10.0.0.1<4> with status=12".to_owned(), "fault rdma_transfer b"),
    ] {
        assert_troubles(&format!("{good}{more}"), &[expected]);
    }
}

#[test]
fn each_host_of_a_gathered_paste_is_judged_alone() {
    let labelled = |host: &str, text: String| -> String {
        text.lines()
            .map(|line| format!("{host}: {line}\n"))
            .collect()
    };
    let slow = good_adapters(3) + &adapter(3, 3, "Active", "LinkUp", 200);
    let pasted = labelled("gpu-1", good_adapters(4)) + &labelled("gpu-2", slow);
    assert_eq!(troubles(&pasted), ["warning port_slow gpu-2"]);
}

#[test]
fn other_text_is_refused() {
    for text in [
        "",
        "Dear all,\nmy job is slow.\n",
        "GPU 0: NVIDIA H200 (UUID: GPU-0)\n",
    ] {
        assert!(review_saved(text).is_err(), "{text}");
    }
}
