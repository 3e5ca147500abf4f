//! Recognises which kind of topology a text is.

use serde_json::Value;

use super::topo_matrix::check_device_count;
use super::{saved, topo_amd, topo_matrix, topo_xml};
use crate::model::{InvalidInput, Topology, text};
use crate::topology::expected_path;

/// A reader of one format. It gives `None` if the text is not in that format.
type Reader = fn(&str) -> Option<Result<Topology, String>>;

/// In the order in which they are tried.
const READERS: [Reader; 4] = [
    parse_json,
    topo_xml::parse,
    topo_amd::parse,
    topo_matrix::parse,
];

const UNKNOWN_FORMAT: &str = "this is not linkpulse's JSON, NCCL's topology XML, or the output of \
                              `nvidia-smi topo -m`, `rocm-smi --showtopo` or `amd-smi topology`";

impl Topology {
    /// Reads our own JSON or a reference file, the output of `nvidia-smi topo -m`, `rocm-smi --showtopo` or
    /// `amd-smi topology`, or the topology XML of NCCL or RCCL.
    ///
    /// Prompts, launchers' prefixes, Markdown, escape codes and any kind of space around them are ignored.
    ///
    /// # Errors
    /// A message that says what is wrong, and on which line.
    pub fn parse(pasted: &str) -> Result<Self, InvalidInput> {
        let pasted = saved::only_section(&text::without_escape_codes(pasted))?;
        let Some(read) = READERS.iter().find_map(|reader| reader(&pasted)) else {
            return Err(InvalidInput(UNKNOWN_FORMAT.to_owned()));
        };
        let mut topology = read.map_err(|error| InvalidInput(text::one_line(&error)))?;
        topology.expected = expected_path(&topology);
        Ok(topology)
    }
}

fn parse_json(pasted: &str) -> Option<Result<Topology, String>> {
    if !pasted.contains("\"matrix\"") {
        return None;
    }
    // Only the first value is read, since a prompt may follow it.
    let json = &pasted[pasted.find('{')?..];
    match serde_json::Deserializer::from_str(json)
        .into_iter()
        .next()?
    {
        Ok(document) => Some(read_json(&document)),
        Err(error) => Some(Err(error.to_string())),
    }
}

fn read_json(document: &Value) -> Result<Topology, String> {
    // A reference file has it under this key.
    let topology = document.get("topology").unwrap_or(document).clone();
    let topology: Topology = serde_json::from_value(topology).map_err(|error| error.to_string())?;
    check_device_count(topology.gpus.len() + topology.nics.len())?;
    Ok(topology)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MATRIX: &str = "\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n\
                          GPU0\t X \tNV4\tPIX\t0-7,16-23\t0\t\tN/A\n\
                          GPU1\tNV4\t X \tSYS\t8-15\t1\t\tN/A\n\
                          NIC0\tPIX\tSYS\t X \t\t\n\nLegend:\n\n  X    = Self\n\nNIC Legend:\n\n  NIC0: mlx5_3\n";
    const XML: &str = r#"<system version="1"><cpu numaid="0"><pci busid="0000:10:00.0" class="0x060400">
        <pci busid="0000:12:00.0" class="0x030200"><gpu><nvlink target="0000:92:00.0" count="4" tclass="0x030200"/></gpu></pci>
        <pci busid="0000:13:00.0" class="0x020700"><nic><net name="mlx5_3" speed="200000"/></nic></pci></pci>
        <nic><net name="docker0"/></nic></cpu><cpu numaid="1"><!-- <pci> -->
        <pci busid="0000:92:00.0" class="0x030200"><gpu><nvlink target="0000:12:00.0" count="4" tclass="0x030200"/></gpu></pci>
        </cpu></system>"#;

    #[test]
    fn joined_cells_a_list_of_numa_nodes_and_a_prefix_change_nothing() {
        let prefixed: String = MATRIX
            .lines()
            .map(|line| format!("[pod/a/b] {line}\n"))
            .collect();
        for pasted in [
            MATRIX.replace("GPU1\tNIC0\tCPU", "GPU1NIC0CPU"),
            MATRIX.replace("NV4\tPIX\t0-7", "NV4PIX0-7"),
            MATRIX.replace("8-15\t1\t", "8-15\t1,19-25\t"),
            prefixed,
        ] {
            assert_eq!(
                Topology::parse(&pasted),
                Topology::parse(MATRIX),
                "{pasted}"
            );
        }
    }

    #[test]
    fn xml_that_names_no_device_is_refused() {
        let error = Topology::parse(r#"<system><cpu><pci busid="0000:00:10.0"/></cpu></system>"#)
            .unwrap_err();
        assert!(
            error.to_string().contains("no <pci> element has the class"),
            "{error}"
        );
    }

    #[test]
    fn a_matrix_gives_connections_affinities_and_names() {
        let topology = Topology::parse(MATRIX).unwrap();
        assert_eq!(
            [
                &topology.matrix["GPU0"]["GPU1"],
                &topology.matrix["NIC0"]["GPU1"]
            ],
            ["NV4", "SYS"]
        );
        assert_eq!(
            (topology.gpus[0].cpus.as_deref(), topology.gpus[1].numa_node),
            (Some("0-7,16-23"), Some(1))
        );
        assert_eq!(topology.nics[0].device(), "mlx5_3");
        assert_eq!(
            topology.expected.unwrap().most_bytes_per_second,
            Some(100e9)
        );
    }

    #[test]
    fn however_a_matrix_is_pasted_it_reads_the_same() {
        let quoted: String = MATRIX.lines().map(|line| format!("> {line}\n")).collect();
        for pasted in [
            MATRIX.replace('\t', " \u{a0} "),
            MATRIX.replace('\n', "\r\n"),
            MATRIX.replace('\n', "\n\n"),
            MATRIX
                .replacen("\tGPU0", "\t\x1b[4mGPU0", 1)
                .replace("ID\n", "ID\x1b[0m\n"),
            MATRIX
                .replacen("\tGPU0", "\t[4mGPU0", 1)
                .replace("ID\n", "ID[0m\n"),
            format!(
                "```\nroot@node:~# nvidia-smi topo -m\n{}```",
                MATRIX.trim_start()
            ),
            MATRIX.replace("SYS", "SOC").replace("NIC0", "mlx5_3"),
            MATRIX.split_once('\n').unwrap().1.to_owned(),
            format!("\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n{MATRIX}"),
            quoted,
        ] {
            assert_eq!(
                Topology::parse(&pasted),
                Topology::parse(MATRIX),
                "{pasted}"
            );
        }
    }

    #[test]
    fn xml_json_and_matrix_of_one_node_do_not_differ() {
        let from_xml = Topology::parse(&format!("$ cat topo.xml\n{XML}\n$ ")).unwrap();
        assert_eq!(from_xml.differences(&Topology::parse(MATRIX).unwrap()), []);
        assert_eq!(
            Topology::parse(&serde_json::to_string(&from_xml).unwrap()),
            Ok(from_xml.clone())
        );

        let without_legend = Topology::parse(MATRIX.split_once("Legend").unwrap().0).unwrap();
        assert_eq!(from_xml.differences(&without_legend), []);

        let worse = from_xml.differences(&Topology::parse(&MATRIX.replace("NV4", "NV3")).unwrap());
        assert_eq!(
            worse.iter().map(ToString::to_string).collect::<Vec<_>>(),
            ["the way to GPU1 was NV4 and is NV3"]
        );
    }

    #[test]
    fn amds_tools_give_the_same_matrix() {
        let rocm_smi = "=== Hops between two GPUs ===\n GPU0 GPU1 GPU2\nGPU0 0 1 2\n=== Link Type between two GPUs ===\n GPU0 GPU1 GPU2\n\
                        GPU0 0 XGMI PCIE\nGPU1 XGMI 0 PCIE\nGPU2 PCIE PCIE 0\n=== Numa Nodes ===\nGPU[2]\t: (Topology) Numa Node: 1\n";
        let amd_smi = "LINK TYPE TABLE:\n 0000:0c:00.0 0000:22:00.0 0000:38:00.0\n0000:0c:00.0 SELF XGMI PCIE\n\
                       0000:22:00.0 XGMI SELF PCIE\n0000:38:00.0 PCIE PCIE SELF\n";
        let [rocm_smi, amd_smi] =
            [rocm_smi, amd_smi].map(|pasted| Topology::parse(pasted).unwrap());
        assert_eq!(
            rocm_smi.matrix["GPU0"].values().collect::<Vec<_>>(),
            ["X", "XGMI", "PCIE"]
        );
        assert_eq!(
            (rocm_smi.gpus[2].numa_node, amd_smi.gpus[2].device()),
            (Some(1), "0000:38:00.0")
        );
        assert_eq!(rocm_smi.differences(&amd_smi), []);
        assert!(
            Topology::parse("LINK TYPE TABLE:\n GPU0 GPU1\nGPU0 0 XGMI\n")
                .unwrap_err()
                .0
                .contains("line 4")
        );
    }

    #[test]
    fn nothing_is_expected_of_a_hint_file_which_does_not_show_nvlinks() {
        let hint = r#"<system><cpu><pci busid="0001:00:00.0" class="0x0302"/><pci busid="0002:00:00.0" class="0x0302"/></cpu></system>"#;
        let topology = Topology::parse(hint).unwrap();
        assert_eq!((topology.gpus.len(), topology.expected), (2, None));
    }

    #[test]
    fn what_is_not_a_whole_topology_is_refused_with_the_cause() {
        for (pasted, cause) in [
            (
                "\tGPU0\tGPU1\n GPU0\tX\tOK\n GPU1\tOK\tX\n".to_owned(),
                "topo -p2p",
            ),
            (
                MATRIX.replace("NIC0\tPIX\tSYS\t X", ""),
                "3 columns but only 2 rows",
            ),
            (MATRIX.replace("GPU1\tNV4", "GPU1\tNV4\tNV4"), "line 3"),
            (XML.replace("</gpu>", ""), "expected 'gpu' tag"),
            (format!("<system>{}", "<pci>".repeat(100_000)), "nested"),
            (String::new(), "this is not"),
        ] {
            let error = Topology::parse(&pasted).unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_file_is_refused_or_has_a_row_for_every_device(is_xml: bool, at in 0..600usize, cut in 0..30usize, junk in "\\PC{0,9}") {
            let mut pasted = if is_xml { XML } else { MATRIX }.to_owned();
            let at = at % pasted.len();
            pasted.replace_range(at..pasted.len().min(at + cut), &junk);
            if let Ok(topology) = Topology::parse(&pasted) {
                prop_assert_eq!(topology.matrix.len(), topology.gpus.len() + topology.nics.len());
            }
        }
    }
}
