//! NCCL's and RCCL's topology XML: a dump, or a vendor's hint file.

use std::str::FromStr;

use roxmltree::{Document, Node};

use super::topo_matrix::{MAX_DEVICES, check_device_count};
use crate::model::{
    GpuInfo, Hop, NicInfo, NvLink, PciDevice, PciPlace, PcieLink, PortInfo, SWITCH, Topology, text,
};
use crate::topology;

/// The parser recurses, so deeper nesting is refused before it starts.
const MAX_DEPTH: usize = 64;
const MAX_NVLINKS: u32 = 72;
const BYTES_PER_MEGABIT: f64 = 125e3;

// How PCI class codes begin.
const NETWORK_CLASS: &str = "0x02";
const DISPLAY_CLASS: &str = "0x03";
const NVSWITCH_CLASS: &str = "0x0680";

/// `None` if the text has no `system` element.
pub(super) fn parse(pasted: &str) -> Option<Result<Topology, String>> {
    const END: &str = "</system>";
    let mut xml = &pasted[pasted.find("<system")?..];
    if let Some(end) = xml.find(END) {
        xml = &xml[..end + END.len()];
    }
    Some(read(xml))
}

fn read(xml: &str) -> Result<Topology, String> {
    if is_nested_too_deep(xml) {
        return Err(format!("its elements are nested over {MAX_DEPTH} deep"));
    }
    let document =
        Document::parse(xml).map_err(|error| format!("counting lines from <system>: {error}"))?;
    let mut topology = Topology::default();
    let mut gpu_elements = Vec::new();
    for element in document.descendants().filter(is_pci) {
        let class = element.attribute("class").unwrap_or_default();
        if child(element, "gpu").is_some() || class.starts_with(DISPLAY_CLASS) {
            gpu_elements.push(element);
        } else if child(element, "nic").is_some() || class.starts_with(NETWORK_CLASS) {
            topology.nics.extend(nics(element));
        }
    }
    if gpu_elements.is_empty() && topology.nics.is_empty() {
        return Err(
            "no <pci> element has the class of a GPU or an adapter, or a <gpu> or <nic> in it"
                .to_owned(),
        );
    }
    check_device_count(gpu_elements.len() + topology.nics.len())?;
    gpu_elements.sort_by_key(|element| address(*element, "busid"));
    topology.gpus = gpu_elements.iter().copied().map(gpu).collect();
    topology::complete(&mut topology, place_on_bus);
    add_xgmi_links(&mut topology, &gpu_elements);
    Ok(topology)
}

fn is_nested_too_deep(xml: &str) -> bool {
    let mut depth = 0usize;
    for piece in xml.split('<').skip(1) {
        let tag = piece.split('>').next().unwrap_or(piece);
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if tag.starts_with(char::is_alphabetic) && !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}

/// NCCL gives a switch one element where the bus has two ports, so each counts twice.
fn place_on_bus(pci: &PciDevice) -> PciPlace {
    let switches = pci.bridges().iter();
    let ports = switches.flat_map(|switch| [switch.address.clone(), switch.address.clone()]);
    PciPlace {
        upstream: pci.host_bridge.iter().cloned().chain(ports).collect(),
        ..pci.place()
    }
}

/// Enters AMD's links in the matrix. `gpu_elements` is in the order of the topology's GPUs.
fn add_xgmi_links(topology: &mut Topology, gpu_elements: &[Node]) {
    for (element, gpu) in gpu_elements.iter().zip(&topology.gpus) {
        let targets: Vec<_> = grandchildren(*element, "gpu", "xgmi")
            .map(|link| address(link, "target"))
            .collect();
        let row = topology.matrix.entry(gpu.label.clone()).or_default();
        for peer in &topology.gpus {
            if peer.label != gpu.label && targets.iter().any(|target| target == peer.device()) {
                row.insert(peer.label.clone(), "XGMI".to_owned());
            }
        }
    }
}

fn pci_device(element: Node) -> PciDevice {
    let mut hops: Vec<_> = element.ancestors().filter(is_pci).map(hop).collect();
    hops.reverse();
    let cpu = element
        .ancestors()
        .find(|element| element.has_tag_name("cpu"));
    let numa_node = cpu.and_then(|cpu| number(cpu, "numaid"));
    PciDevice {
        address: address(element, "busid"),
        host_bridge: Some(format!("cpu{}", numa_node.unwrap_or(0))),
        hops,
        numa_node,
        ..PciDevice::default()
    }
}

fn hop(element: Node) -> Hop {
    Hop {
        address: address(element, "busid"),
        link: pcie_link(element),
        ..Hop::default()
    }
}

fn pcie_link(element: Node) -> Option<PcieLink> {
    PcieLink::parse(
        element.attribute("link_speed")?,
        element.attribute("link_width")?,
    )
}

fn gpu(element: Node) -> GpuInfo {
    let pci = pci_device(element);
    GpuInfo {
        nvlinks: nvlinks(element, &pci.address),
        numa_node: pci.numa_node,
        pci: Some(pci),
        ..GpuInfo::default()
    }
}

/// `None` for a hint file, which says nothing of links, or nothing true: some have each GPU linked to itself.
fn nvlinks(element: Node, own_address: &str) -> Option<Vec<NvLink>> {
    child(element, "gpu")?;
    let far_ends = grandchildren(element, "gpu", "nvlink").flat_map(|link| {
        let count: u8 = number(link, "count").unwrap_or(1);
        std::iter::repeat_n(far_end(link), count.into())
    });
    let mut links = Vec::new();
    for (index, far_end) in (0..MAX_NVLINKS).zip(far_ends) {
        if far_end == own_address {
            return None;
        }
        links.push(NvLink {
            index,
            is_up: true,
            is_asleep: false,
            far_end: Some(far_end),
            bytes_per_second: None,
        });
    }
    Some(links)
}

fn far_end(link: Node) -> String {
    let class = link.attribute("tclass").unwrap_or_default();
    if class.starts_with(NVSWITCH_CLASS) {
        SWITCH.to_owned()
    } else {
        address(link, "target")
    }
}

/// The adapters of one element. NCCL puts the functions of one card under one element.
fn nics(element: Node) -> Vec<NicInfo> {
    let unnamed = NicInfo {
        pci: Some(pci_device(element)),
        ..NicInfo::default()
    };
    let mut nics: Vec<NicInfo> = Vec::new();
    for net in grandchildren(element, "nic", "net").take(MAX_DEVICES) {
        let name = net.attribute("name").map(text::one_line);
        match nics.iter_mut().find(|nic| nic.name == name) {
            Some(nic) => nic.ports.push(port(net)),
            None => nics.push(NicInfo {
                name,
                ports: vec![port(net)],
                ..unnamed.clone()
            }),
        }
    }
    if nics.is_empty() { vec![unnamed] } else { nics }
}

fn port(net: Node) -> PortInfo {
    let megabits: Option<u32> = number(net, "speed");
    PortInfo {
        port: number(net, "port").unwrap_or(1),
        rate_bytes_per_second: megabits.map(|rate| f64::from(rate) * BYTES_PER_MEGABIT),
        ..PortInfo::default()
    }
}

fn is_pci(element: &Node) -> bool {
    element.has_tag_name("pci")
}

fn child<'a>(element: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    element.children().find(|child| child.has_tag_name(name))
}

/// The elements called `name` within the first child called `child_name`.
fn grandchildren<'a>(
    element: Node<'a, 'a>,
    child_name: &'static str,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'a>> {
    child(element, child_name)
        .into_iter()
        .flat_map(|child| child.children())
        .filter(move |grandchild| grandchild.has_tag_name(name))
}

fn number<T: FromStr>(element: Node, attribute: &str) -> Option<T> {
    element.attribute(attribute)?.parse().ok()
}

fn address(element: Node, attribute: &str) -> String {
    text::one_line(element.attribute(attribute).unwrap_or_default()).to_lowercase()
}
