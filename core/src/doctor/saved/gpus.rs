//! A saved `nvidia-smi -q`.

use super::Review;
use crate::diagnosis::anomalies::describe_downtrained;
use crate::diagnosis::gpu_watch::symptoms;
use crate::doctor::{nvidia, review_anomalies};
use crate::formats::nvidia_smi::{QueriedGpu, Query};
use crate::model::{Cause, Fabric, GpuLinks, Level, Topology};

pub(super) fn review(pasted: &str, review: &mut Review) {
    let Some(query) = Query::parse(pasted) else {
        return;
    };
    if let Some(error) = &query.driver_error {
        review.fault("driver", error, nvidia::LOAD_THE_DRIVER);
    }
    for gpu in &query.unopened {
        review.finding(
            Cause::GpuLost,
            Level::Fault,
            &format!("GPU {gpu}"),
            "nvidia-smi cannot open it",
        );
    }
    if query.gpus.is_empty() {
        return;
    }
    let topology = Topology {
        gpus: query.gpus.iter().map(QueriedGpu::info).collect(),
        ..Topology::default()
    };
    let driver = query
        .driver_version
        .as_deref()
        .unwrap_or("of an unknown version");
    review.ok(
        "gpus",
        format!("{} listed by the driver {driver}", query.gpus.len()),
    );
    if topology.gpus.len() > 1 {
        nvidia::review_persistence(&topology, review);
    }
    if topology.has_nvswitch() {
        nvidia::review_fabric_manager(&topology, review);
    }
    review_anomalies(&topology, review);

    let mut all_links: Vec<_> = query.gpus.iter().map(QueriedGpu::links).collect();
    for links in &mut all_links {
        // The fabric manager's remark has told of that, once for all GPUs.
        links.fabric.take_if(|fabric| *fabric == Fabric::Pending);
    }
    for (gpu, links) in query.gpus.iter().zip(&all_links) {
        review_gpu(gpu, links, &all_links, review);
    }
}

fn review_gpu(gpu: &QueriedGpu, links: &GpuLinks, all_links: &[GpuLinks], review: &mut Review) {
    let address = &gpu.address;
    if let Some(loss) = gpu.loss() {
        review.finding(Cause::GpuLost, Level::Fault, address, &loss);
        return;
    }
    for (cause, level, evidence) in symptoms::in_one_look(links, all_links) {
        review.finding(cause, level, address, &evidence);
    }
    if let Some(link) = &links.pcie_link {
        let is_working = links.is_working == Some(true);
        let evidence = describe_downtrained(link);
        if link.is_narrow() && !is_working {
            let found =
                format!("{address}: {evidence}; an idle GPU may narrow its link to save power");
            review.warning(
                Cause::PcieDowntrained.code(),
                found,
                "Look again while it works, or run `linkpulse check`.",
            );
        } else if link.is_downtrained() && !link.is_narrow() && is_working {
            review.finding(Cause::PcieDowntrained, Level::Warning, address, &evidence);
        }
    }
    if let Some((in_force, default)) = gpu.power_limits()
        && in_force < default
    {
        let evidence = format!("its power limit is {in_force} W, and the default {default} W");
        review.finding(Cause::GpuThrottled, Level::Warning, address, &evidence);
    }
}
