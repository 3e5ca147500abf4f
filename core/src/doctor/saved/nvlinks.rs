//! A saved `nvidia-smi nvlink -s`.

use super::Review;
use crate::doctor::review_anomalies;
use crate::formats::nvlink_status;
use crate::model::{Board, Cause, GpuInfo, Level, SWITCH, Topology, Unit, Wiring};

pub(super) fn review(pasted: &str, review: &mut Review) {
    let mut gpus = nvlink_status::gpus(pasted);
    if gpus.is_empty() {
        return;
    }
    let counts: Vec<_> = gpus
        .iter()
        .map(|gpu| gpu.links_up().unwrap_or(0).to_string())
        .collect();
    review.ok("nvlinks", format!("up on each GPU: {}", counts.join(", ")));

    // The text does not say where a link goes, but the model may.
    for gpu in gpus
        .iter_mut()
        .filter(|gpu| wiring(gpu) == Some(Wiring::Switches))
    {
        for link in gpu.nvlinks.iter_mut().flatten() {
            link.far_end = Some(SWITCH.to_owned());
        }
    }
    for gpu in &gpus {
        let siblings: Vec<_> = gpus
            .iter()
            .filter(|other| other.model == gpu.model)
            .collect();
        review_count(gpu, &siblings, review);
        review_rates(gpu, &siblings, review);
    }
    review_anomalies(
        &Topology {
            gpus,
            ..Topology::default()
        },
        review,
    );
}

fn wiring(gpu: &GpuInfo) -> Option<Wiring> {
    Some(Board::of_model(gpu.model.as_deref()?)?.wiring)
}

/// What the anomalies cannot tell without the far ends of the links.
fn review_count(gpu: &GpuInfo, siblings: &[&GpuInfo], review: &mut Review) {
    let up = gpu.links_up().unwrap_or(0);
    let most = siblings
        .iter()
        .filter_map(|other| other.links_up())
        .max()
        .unwrap_or(0);
    let wiring = wiring(gpu);
    if wiring.is_some() && most == 0 && siblings.len() > 1 {
        review.finding(
            Cause::NvlinkDown,
            Level::Fault,
            gpu.device(),
            "none of its NVLinks is up, nor of its siblings'",
        );
    } else if wiring != Some(Wiring::Switches) && up < most {
        // Bridges can be fitted to some cards only.
        let level = if wiring.is_none() && up == 0 {
            Level::Warning
        } else {
            Level::Fault
        };
        let evidence = format!("{up} of its NVLinks are up, and {most} of its siblings'");
        review.finding(Cause::NvlinkDown, level, gpu.device(), &evidence);
    }
}

fn review_rates(gpu: &GpuInfo, siblings: &[&GpuInfo], review: &mut Review) {
    let best = siblings
        .iter()
        .flat_map(|other| rates(other))
        .fold(0.0, f64::max);
    if let Some(slowest) = rates(gpu).reduce(f64::min)
        && slowest < best
    {
        let [slowest, best] = [slowest, best].map(|rate| Unit::BytesPerSecond.format(rate));
        let evidence = format!("an NVLink runs at {slowest}, and others at {best}");
        review.finding(Cause::NvlinkDown, Level::Warning, gpu.device(), &evidence);
    }
}

fn rates(gpu: &GpuInfo) -> impl Iterator<Item = f64> {
    gpu.nvlinks
        .iter()
        .flatten()
        .filter_map(|link| link.bytes_per_second)
}
