//! The table of link types in `rocm-smi --showtopo` and `amd-smi topology`.

use super::topo_matrix::{MAX_DEVICES, words};
use crate::model::{GpuInfo, PciDevice, Topology, Vendor, is_address};

/// `None` if there is no such table.
pub(super) fn parse(pasted: &str) -> Option<Result<Topology, String>> {
    let is_title =
        |line: &str| ["link type between", "link type table"].iter().any(|title| line.to_lowercase().contains(title));
    let title = pasted.lines().position(is_title)?;
    let lines = (1..).zip(pasted.lines().map(words)).skip(title + 1);
    // Markdown has a line of dashes under the header.
    Some(read(lines.filter(|(_, words)| words.iter().any(|word| word.contains(char::is_alphanumeric))), pasted))
}

fn read<'a>(mut lines: impl Iterator<Item = (usize, Vec<&'a str>)>, pasted: &str) -> Result<Topology, String> {
    let (mut number, names) = lines.next().ok_or("the table of link types is empty")?;
    if names.len() > MAX_DEVICES {
        return Err(format!("it has over {MAX_DEVICES} devices"));
    }
    let (mut topology, label) = (Topology::default(), |index| format!("GPU{index}"));
    for (index, name) in names.iter().enumerate() {
        let row;
        (number, row) = lines.next().unwrap_or((number + 1, Vec::new()));
        let cell = |(column, word): (usize, &&str)| match (column == index, *word) {
            (true, "0" | "SELF" | "X") => Some((label(column), "X".to_owned())),
            (false, "XGMI" | "PCIE") => Some((label(column), (*word).to_owned())),
            _ => None,
        };
        let cells = row.split_first().filter(|(first, cells)| *first == name && cells.len() == names.len());
        let cells = cells.and_then(|(_, cells)| cells.iter().enumerate().map(cell).collect());
        let expected = || format!("line {number}: expected the row of {name}, with {} link types", names.len());
        topology.matrix.insert(label(index), cells.ok_or_else(expected)?);
        let pci = is_address(name).then(|| PciDevice { address: name.to_lowercase(), ..PciDevice::default() });
        topology.gpus.push(GpuInfo { label: label(index), vendor: Some(Vendor::Amd), pci, ..GpuInfo::default() });
    }
    for (gpu, node) in pasted.lines().filter_map(|line| line.split_once("(Topology) Numa Node:")) {
        let index = gpu.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok();
        if let Some(gpu) = index.and_then(|index| topology.gpus.get_mut(index)) {
            gpu.numa_node = node.trim().parse().ok();
        }
    }
    Ok(topology)
}
