//! A topology, and the differences between two, as `topo` prints them.

use linkpulse_core::Unit;
use linkpulse_core::hardware::{
    Difference, ExpectedPath, GpuInfo, NicInfo, PciDevice, Topology, Vendor,
};

use super::layout::{fits, paragraphs, table, tight_table, wrap};
use super::values::{gigabits, or_dash};

const LEGEND: &str = "NV#: that many NVLinks   PIX: one PCIe switch   PXB: several   PHB: a host bridge   \
                      NODE: one NUMA node   SYS: across sockets";

pub fn topology(topology: &Topology) -> String {
    let mut parts = vec![matrix(topology), inventory(topology)];
    if topology.gpus.is_empty() && topology.nics.is_empty() {
        parts.push("No GPU and no RDMA adapter.".to_owned());
    } else {
        parts.push(wrap(LEGEND));
    }
    if let Some(expected) = &topology.expected {
        parts.push(wrap(&expectation(expected)));
    }
    let unread: Vec<_> = topology
        .unread
        .iter()
        .map(|source| format!("Not read: {source}"))
        .collect();
    parts.push(wrap(&unread.join("\n")));
    paragraphs(parts)
}

pub fn differences(differences: &[Difference]) -> String {
    let rows = differences.iter().map(|difference| {
        [
            difference.kind.to_string(),
            difference.device.clone(),
            difference.to_string(),
        ]
    });
    table(["DIFFERENCE", "DEVICE", "DETAIL"], rows)
}

/// A row and a column of the matrix.
struct Device<'a> {
    label: &'a str,
    cpus: Option<&'a str>,
    numa_node: Option<u32>,
}

/// The GPUs, then the adapters.
fn devices(topology: &Topology) -> Vec<Device<'_>> {
    let gpus = topology.gpus.iter().map(|gpu| Device {
        label: &gpu.label,
        cpus: gpu.cpus.as_deref(),
        numa_node: gpu.numa_node,
    });
    let nics = topology.nics.iter().map(|nic| Device {
        label: &nic.label,
        cpus: None,
        numa_node: nic.pci.as_ref().and_then(|pci| pci.numa_node),
    });
    gpus.chain(nics).collect()
}

fn matrix(topology: &Topology) -> String {
    let devices = devices(topology);
    let mut header = vec![""];
    header.extend(devices.iter().map(|device| device.label));
    header.extend(["CPU Affinity", "NUMA Affinity"]);

    let mut rows = Vec::new();
    for device in &devices {
        let relations = topology.matrix.get(device.label);
        let mut row = vec![device.label.to_owned()];
        for other in &devices {
            let relation = relations.and_then(|relations| relations.get(other.label));
            row.push(or_dash(relation, String::clone));
        }
        row.push(or_dash(device.cpus, str::to_owned));
        row.push(or_dash(device.numa_node, |node| node.to_string()));
        rows.push(row);
    }
    let whole = table(header.clone(), rows.clone());
    if fits(&whole) {
        return whole;
    }

    // The affinities then have a table of their own.
    let split = header.len() - 2;
    let connections = tight_table(
        header[..split].to_vec(),
        rows.iter().map(|row| row[..split].to_vec()),
    );
    let affinities = rows.iter().map(|row| [&row[..1], &row[split..]].concat());
    format!(
        "{connections}\n\n{}",
        table([&[""], &header[split..]].concat(), affinities)
    )
}

fn inventory(topology: &Topology) -> String {
    let gpus = topology
        .gpus
        .iter()
        .filter_map(|gpu| inventory_row(&gpu.label, gpu.pci.as_ref(), &gpu_facts(gpu)));
    let nics = topology
        .nics
        .iter()
        .filter_map(|nic| inventory_row(&nic.label, nic.pci.as_ref(), &nic_facts(nic)));
    table(["DEVICE", "ADDRESS", "PCIE", "WHAT"], gpus.chain(nics))
}

/// `None` for a device of which only the label is known.
fn inventory_row(label: &str, pci: Option<&PciDevice>, facts: &[String]) -> Option<[String; 4]> {
    if pci.is_none() && facts.is_empty() {
        return None;
    }
    let own_hop = pci.and_then(|pci| pci.hops.last());
    // An idle link lowers its speed, so the table has what it can do, and only a loss of lanes beside that.
    let best = own_hop.and_then(|hop| hop.capability.or(hop.link));
    let mut link = or_dash(best, |best| best.to_string());
    if let (Some(best), Some(now)) = (best, own_hop.and_then(|hop| hop.link))
        && now.lanes < best.lanes
    {
        link += &format!(", now x{}", now.lanes);
    }
    Some([
        label.to_owned(),
        or_dash(pci, |pci| pci.address.clone()),
        link,
        facts.join(", "),
    ])
}

fn gpu_facts(gpu: &GpuInfo) -> Vec<String> {
    let mut facts = Vec::new();
    if let Some(model) = &gpu.model {
        facts.push(model.clone());
    }
    let links = gpu.nvlinks.as_deref().unwrap_or_default();
    if !links.is_empty() {
        let kind = if gpu.vendor == Some(Vendor::Amd) {
            "xGMI links"
        } else {
            "NVLinks"
        };
        let up = links.iter().filter(|link| link.is_up).count();
        facts.push(format!("{up} of {} {kind} up", links.len()));
    }
    facts
}

fn nic_facts(nic: &NicInfo) -> Vec<String> {
    let mut facts = Vec::new();
    if let Some(name) = &nic.name {
        facts.push(name.clone());
    }
    for port in &nic.ports {
        if port.is_active == Some(false) {
            facts.push("inactive".to_owned());
        } else {
            facts.push(or_dash(port.rate_bytes_per_second, gigabits));
        }
        if let Some(far_end) = &port.switch {
            facts.push(format!("to {far_end}"));
        }
    }
    facts
}

fn expectation(expected: &ExpectedPath) -> String {
    let show = |rate| Unit::BytesPerSecond.format(rate);
    let least = expected.least_bytes_per_second.map(show);
    let most = expected.most_bytes_per_second.map(show);
    let bandwidth = match (least, most) {
        (Some(least), Some(most)) => format!(" Expect a bus bandwidth of {least} to {most}."),
        (Some(least), None) => format!(" Expect a bus bandwidth of at least {least}."),
        (None, Some(most)) => format!(" Expect a bus bandwidth of at most {most}."),
        (None, None) => String::new(),
    };
    format!("NCCL should use {}.{bandwidth}", expected.path)
}
