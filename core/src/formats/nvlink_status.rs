//! The output of `nvidia-smi nvlink -s`.

use super::patterns::{captures, patterns};
use crate::model::{Board, GpuInfo, NvLink, text};

const MAX_GPUS: usize = 256;
const MAX_LINKS: usize = 72;
/// What it says of a GPU in place of its links, when none is up.
const ALL_INACTIVE: &str = "all links are inactive";

patterns! {
    /// The groups are the GPU's index and its model.
    GPU = r"^GPU (\d+): ([ -~]+?) \(UUID:";
    /// The groups are the link's number, and its rate unless it is inactive.
    LINK = r"^Link (\d+): +(?:([\d.]+) GB/s|<?[iI]n[aA]ctive>?)";
}

/// The GPUs whose links are told. `nvidia-smi -L` has the same headings, and nothing under them.
pub(crate) fn gpus(pasted: &str) -> Vec<GpuInfo> {
    let mut gpus: Vec<GpuInfo> = Vec::new();
    for line in pasted.lines().map(str::trim) {
        if let Some(heading) = captures(&GPU, line) {
            gpus.pop_if(|last| last.nvlinks.is_none());
            if gpus.len() >= MAX_GPUS {
                break;
            }
            gpus.push(GpuInfo {
                label: format!("GPU{}", text::one_line(&heading[1])),
                model: Some(text::one_line(&heading[2])),
                ..GpuInfo::default()
            });
        } else if let Some(gpu) = gpus.last_mut() {
            add_links(gpu, line);
        }
    }
    gpus.pop_if(|last| last.nvlinks.is_none());
    gpus
}

fn add_links(gpu: &mut GpuInfo, line: &str) {
    if let Some(link) = captures(&LINK, line) {
        let gigabytes = link
            .get(2)
            .and_then(|rate| rate.as_str().parse::<f64>().ok());
        let links = gpu.nvlinks.get_or_insert_default();
        if links.len() < MAX_LINKS {
            links.push(nvlink(link[1].parse().unwrap_or(0), gigabytes));
        }
    } else if line.to_ascii_lowercase().contains(ALL_INACTIVE) {
        let board = gpu.model.as_deref().and_then(Board::of_model);
        let count = board.map_or(0, |board| board.links);
        gpu.nvlinks = Some((0..count).map(|index| nvlink(index, None)).collect());
    }
}

fn nvlink(index: u32, gigabytes_per_second: Option<f64>) -> NvLink {
    NvLink {
        index,
        is_up: gigabytes_per_second.is_some(),
        is_asleep: false,
        far_end: None,
        bytes_per_second: gigabytes_per_second.map(|rate| rate * 1e9),
    }
}
