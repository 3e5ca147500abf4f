//! The output of `nvidia-smi topo -m`, as people paste it.

use std::collections::BTreeMap;

use super::patterns::patterns;
use crate::model::{GpuInfo, NicInfo, Topology, text};

pub(super) const MAX_DEVICES: usize = 256;
/// How many of a paste's matrices are tried.
const MAX_MATRICES: usize = 8;

patterns! {
    /// What a cell of the header or of a row can hold.
    CELL = r"(?:GPU|NIC|mlx5_|NV)\d+|PIX|PXB|PHB|NODE|SYS|SOC|CPU|X|\d[\d,-]*$";
}

pub(super) fn check_device_count(count: usize) -> Result<(), String> {
    if count > MAX_DEVICES {
        return Err(format!("it has over {MAX_DEVICES} devices"));
    }
    Ok(())
}

/// A line of a pasted table.
pub(super) struct Line<'a> {
    /// From 1.
    pub number: usize,
    pub words: Vec<&'a str>,
}

pub(super) fn split_lines(pasted: &str) -> impl Iterator<Item = Line<'_>> {
    (1..).zip(pasted.lines()).map(|(number, line)| Line {
        number,
        words: words(line),
    })
}

/// Quotation marks of mail and Markdown, and the bars of a table, are not words.
fn words(line: &str) -> Vec<&str> {
    line.split(|c: char| c.is_whitespace() || "|`*".contains(c))
        .filter(|word| !word.chars().all(|c| c == '>'))
        .flat_map(split_joined)
        .collect()
}

/// A terminal drops the tab at its right edge, which joins two cells: `NIC11NIC12`, `NODESYS`.
fn split_joined(word: &str) -> Vec<&str> {
    let cells: Vec<_> = CELL.find_iter(word).map(|cell| cell.as_str()).collect();
    let is_all_cells = cells.iter().map(|cell| cell.len()).sum::<usize>() == word.len();
    if is_all_cells { cells } else { vec![word] }
}

/// `None` if no line looks like the matrix's first row.
pub(super) fn parse(pasted: &str) -> Option<Result<Topology, String>> {
    let lines: Vec<_> = split_lines(pasted).collect();
    // A paste can hold `topo -p2p` too, before or after. The first matrix that can be read wins.
    let first_rows =
        (0..lines.len()).filter(|index| lines[*index].words.starts_with(&["GPU0", "X"]));
    let mut first_error = None;
    for first_row in first_rows.take(MAX_MATRICES) {
        match read(&lines, first_row) {
            Ok(topology) => return Some(Ok(topology)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error.map(Err)
}

/// Reads the matrix whose first row is `lines[first_row]`.
fn read(lines: &[Line], first_row: usize) -> Result<Topology, String> {
    let first_words = &lines[first_row].words;
    if first_words.iter().any(|word| is_p2p_status(word)) {
        return Err(
            "this is the output of `nvidia-smi topo -p2p`; the topology is in `nvidia-smi topo -m`"
                .to_owned(),
        );
    }
    let width = count_connections(first_words);
    check_device_count(width)?;
    let header = Header::find(&lines[..first_row]);
    let devices = header.map_or(width, |header| header.devices);
    let rows = read_rows(&lines[first_row..], devices)?;

    let mut topology = Topology::default();
    let mut labels = Vec::new();
    for row in &rows {
        if row.is_of_gpu() {
            labels.push(row.name.clone());
            topology.gpus.push(row.gpu(header));
        } else {
            let label = format!("NIC{}", topology.nics.len());
            labels.push(label.clone());
            topology.nics.push(NicInfo {
                label,
                name: adapter_name(&row.name, lines),
                ..NicInfo::default()
            });
        }
    }
    for (label, row) in labels.iter().zip(&rows) {
        // SOC is the old name of SYS.
        let connections = row
            .connections
            .iter()
            .map(|cell| cell.replace("SOC", "SYS"));
        let cells: BTreeMap<_, _> = labels.iter().cloned().zip(connections).collect();
        if topology.matrix.insert(label.clone(), cells).is_some() {
            return Err(format!("{label} has two rows"));
        }
    }
    Ok(topology)
}

/// What the header says of the columns. A paste may lack it.
#[derive(Clone, Copy)]
struct Header {
    devices: usize,
    /// `NUMA Affinity` and `GPU NUMA ID`, as far as this version has them.
    numa_columns: usize,
}

impl Header {
    /// The last header in `lines`.
    fn find(lines: &[Line]) -> Option<Self> {
        let words = lines.iter().rev().find_map(|line| {
            let start = line.words.iter().position(|word| *word == "GPU0")?;
            Some(&line.words[start..])
        })?;
        let is_device = |word: &&&str| !matches!(**word, "CPU" | "NUMA" | "GPU");
        Some(Self {
            devices: words.iter().take_while(is_device).count(),
            numa_columns: words.iter().filter(|word| **word == "NUMA").count(),
        })
    }
}

/// One device's row.
struct Row<'a> {
    name: String,
    connections: &'a [&'a str],
    /// The CPUs, then the NUMA columns.
    affinities: &'a [&'a str],
}

/// Reads a row for each device from the start of `lines`.
fn read_rows<'a>(lines: &'a [Line], devices: usize) -> Result<Vec<Row<'a>>, String> {
    let mut lines = lines.iter().filter(|line| !line.words.is_empty());
    let mut rows = Vec::new();
    for index in 0..devices {
        let Some(line) = lines
            .next()
            .filter(|line| count_connections(&line.words) > 0)
        else {
            return Err(format!(
                "the matrix has {devices} columns but only {index} rows; it was cut off or its lines were wrapped"
            ));
        };
        let (connections, affinities) = line.words[1..].split_at(count_connections(&line.words));
        if connections.len() != devices || connections[index] != "X" {
            return Err(format!(
                "line {}: expected {devices} connections, with X in place {}",
                line.number,
                index + 1
            ));
        }
        rows.push(Row {
            name: text::one_line(line.words[0]),
            connections,
            affinities,
        });
    }
    Ok(rows)
}

impl Row<'_> {
    fn is_of_gpu(&self) -> bool {
        let number = self.name.strip_prefix("GPU");
        number.is_some_and(|number| number.parse::<u16>().is_ok())
    }

    fn gpu(&self, header: Option<Header>) -> GpuInfo {
        let cpus = self.affinities.first().filter(|cpus| is_cpu_list(cpus));
        GpuInfo {
            label: self.name.clone(),
            cpus: cpus.map(ToString::to_string),
            numa_node: self.numa_node(header),
            ..GpuInfo::default()
        }
    }

    fn numa_node(&self, header: Option<Header>) -> Option<u32> {
        // With its cell blank, the next column's word would be taken for it.
        if let Some(header) = header
            && (header.numa_columns == 0 || self.affinities.len() <= header.numa_columns)
        {
            return None;
        }
        // On Grace it is a list, with the CPU's node first and then those of the GPUs' memory.
        self.affinities
            .get(1)?
            .split([',', '-'])
            .next()?
            .parse()
            .ok()
    }
}

/// Old versions head the columns with the adapters' names; new ones explain `NIC0` in a legend.
fn adapter_name(row_name: &str, lines: &[Line]) -> Option<String> {
    if !row_name.starts_with("NIC") {
        return Some(row_name.to_owned());
    }
    lines.iter().find_map(|line| match line.words[..] {
        [label, name] if label.strip_suffix(':') == Some(row_name) => Some(text::one_line(name)),
        _ => None,
    })
}

/// How many connections follow a row's name.
fn count_connections(row: &[&str]) -> usize {
    row.iter()
        .skip(1)
        .take_while(|word| is_connection(word))
        .count()
}

fn is_connection(word: &str) -> bool {
    match word.strip_prefix("NV") {
        Some(links) => links.parse::<u8>().is_ok(),
        None => matches!(
            word,
            "X" | "PIX" | "PXB" | "PHB" | "NODE" | "SYS" | "SOC" | "C2C"
        ),
    }
}

/// A cell of `nvidia-smi topo -p2p`.
fn is_p2p_status(word: &str) -> bool {
    matches!(word, "OK" | "NS" | "CNS" | "GNS" | "TNS" | "DR")
}

fn is_cpu_list(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_digit() || c == ',' || c == '-')
}
