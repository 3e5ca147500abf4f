//! Drift and errors on a real kernel's PCIe tree: Soft-RoCE on an emulated card in a hot-plug slot.

use crate::*;

const ROOT_PORT: &str = "0000:00:10.0";
const CARD: &str = "0000:01:00.0";

fn monitor(command: &str) {
    // Without `-echo` the monitor's own output would come back to it as commands.
    shell(&format!(
        "stty -F /dev/ttyS1 raw -echo; exec 3<>/dev/ttyS1; echo '{command}' >&3; timeout 1 cat <&3 || true"
    ));
}

fn add_adapter() {
    let interface = wait_for("the card", || {
        shell(&format!("ls /sys/bus/pci/devices/{CARD}/net || true")).lines().next().map(str::to_owned)
    });
    shell(&format!("rdma link add rxep type rxe netdev {interface}"));
}

#[test]
fn a_hot_unplug_an_acs_change_and_an_aer_error_are_reported() {
    shell("modprobe -a e1000e rdma_rxe crc32_generic");
    add_adapter();
    let mut node = guest(&["topology", "gpu_links", "kernel_log"]);
    node.set("probes.topology.period", "500ms").set("probes.gpu_links.period", "500ms");
    let exporter = Exporter::start(&node);
    exporter.wait_for_value(r#"status{status="healthy"}"#, 1.0);
    let expect = |expected: &[&str]| wait_until(&format!("{expected:?}"), || causes(&exporter.status()) == expected);

    let acs = shell(&format!("setpci -s {ROOT_PORT} ECAP_ACS+6.w"));
    shell(&format!("setpci -s {ROOT_PORT} ECAP_ACS+6.w=1d"));
    expect(&["topology_changed 0000:00:10.0"]);
    assert_eq!(exporter.status()["findings"][0]["evidence"], "ACS was direct and is redirecting");
    shell(&format!("setpci -s {ROOT_PORT} ECAP_ACS+6.w={}", acs.trim()));
    expect(&[]);

    monitor("device_del card");
    expect(&["adapter_missing rxep"]);
    assert_eq!(exporter.metric(r#"topology_drift{device="rxep",kind="missing"}"#), Some(1.0));
    // QEMU frees the slot a little after the guest has let go.
    wait_until("the card to be back", || {
        monitor("device_add e1000e,id=card,bus=bay,romfile=");
        std::path::Path::new("/sys/bus/pci/devices").join(CARD).exists()
    });
    add_adapter();
    expect(&[]);

    let counted = r#"pcie_errors_total{device="0000:01:00.0",level="correctable"}"#;
    exporter.wait_for_value(counted, 0.0);
    shell(&format!("setpci -s {CARD} CAP_EXP+8.w=f:f; setpci -s {ROOT_PORT} BRIDGE_CONTROL=2:2"));
    monitor("pcie_aer_inject_error card BAD_TLP");
    exporter.wait_for_value(counted, 1.0);
    exporter.wait_for_value(
        r#"kernel_events_total{class="corrected",code="correctable",device="0000:01:00.0",source="aer"}"#,
        1.0,
    );
    expect(&["pcie_errors rxep"]);

    exporter.stop();
    shell("rdma link delete rxep");
}
