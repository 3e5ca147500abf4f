//! `gpu_links`: the state and errors of NVLink, xGMI, C2C and PCIe links, the fabric's health, and throttling.

use super::spec::{
    DataPath, Exports, Observer, Passive, ProbeSpec, RunsIn, Scope, Source, TargetSeries,
};
use crate::hardware::gpu_driver::{self, Driver};
use crate::hardware::{aer, pci};
use crate::model::settings::Settings;
use crate::model::{
    Catalogue, Depth, Emit, Fabric, GpuLinks, LinkState, ProbeError, Reason, Sample, Snapshot,
    Telemetry,
};

pub(super) static SPEC: ProbeSpec = ProbeSpec {
    measures: &[],
    source: Source::Passive(Passive {
        runs_in: RunsIn::Worker,
        observer: || Box::new(LinkCounters),
    }),
    scope: Scope::Node,
    path: DataPath::None,
    can_degrade: false,
    floor: None,
    rerun_after_drop: &[],
    exports: Exports {
        per_target: TargetSeries::All,
        own_metrics: Some(declare_metrics),
    },
};

struct LinkCounters;

impl Observer for LinkCounters {
    fn observe(
        &mut self,
        settings: &Settings,
        _: Depth,
        send: &mut dyn FnMut(Telemetry),
    ) -> Result<Vec<Sample>, ProbeError> {
        let gpu_driver::GpusOnBus { vendor, addresses } = gpu_driver::on_bus(settings);
        let pcie = aer::counters(settings, &addresses);
        // The AER counters go first, since a sick GPU can hang the driver.
        send(Telemetry::Links {
            gpus: Vec::new(),
            pcie: pcie.clone(),
        });
        if addresses.is_empty() && pcie.is_empty() {
            return Err(Reason::NoGpu.because("no GPU on the PCI bus"));
        }
        if !addresses.is_empty() {
            let driver = Driver::load(settings, vendor)?;
            let gpus = addresses
                .iter()
                .filter_map(|address| read_gpu(&driver, settings, address))
                .collect();
            send(Telemetry::Links { gpus, pcie });
        }
        Ok(Vec::new())
    }
}

fn read_gpu(driver: &Driver, settings: &Settings, address: &str) -> Option<GpuLinks> {
    let mut gpu = driver.link_counters(address)?;
    // Beside C2C, the PCIe link carries no data and may have a single lane.
    if gpu.c2c.is_none() {
        gpu.pcie_link = own_pcie_link(settings, address);
    }
    if gpu.pcie_link.as_ref().is_some_and(LinkState::is_narrow) {
        gpu.is_working = driver.is_working(address);
    }
    Some(gpu)
}

fn own_pcie_link(settings: &Settings, address: &str) -> Option<LinkState> {
    let root = &settings.path.sysfs;
    let links = pci::device_at(root, address)?.links();
    links.into_iter().find(|link| link.address == address)
}

fn declare_metrics(metrics: &mut Catalogue) {
    metrics.add(
        "pcie_errors_total",
        &["device", "level"],
        "AER errors of a GPU, an adapter or a bridge above one.",
        emit_pcie_errors,
    );
    add_per_gpu(
        metrics,
        "gpu_nvlinks",
        &["state"],
        "NVLinks or xGMI peers that are up or down. One that is asleep is up.",
        |gpu, emit| {
            if let (Some(up), Some(down)) = (gpu.nvlinks_up, gpu.nvlinks_down)
                && up + down > 0
            {
                emit(&["up"], up as f64);
                emit(&["down"], down as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_nvlink_errors_total",
        &["kind"],
        "NVLink or xGMI errors, summed over the GPU's links.",
        |gpu, emit| {
            for (kind, count) in &gpu.nvlink_errors {
                emit(&[kind], *count as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_nvlinks_asleep",
        &[],
        "Those of the NVLinks that are up which are asleep.",
        |gpu, emit| {
            if let (Some(1..), Some(asleep)) = (gpu.nvlinks_up, gpu.nvlinks_asleep) {
                emit(&[], asleep as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_nvlink_bit_error_ratio",
        &[],
        "The share of bits that the GPU's worst NVLink gets wrong after error correction.",
        |gpu, emit| {
            if let Some(ratio) = gpu.nvlink_bit_error_ratio {
                emit(&[], ratio);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_c2c_links",
        &["state"],
        "The C2C links between the GPU and its Grace CPU that are up or down.",
        |gpu, emit| {
            if let Some(c2c) = &gpu.c2c {
                emit(&["up"], c2c.up as f64);
                emit(&["down"], c2c.down as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_c2c_errors_total",
        &["kind"],
        "C2C errors, summed over the GPU's links.",
        |gpu, emit| {
            for (kind, count) in gpu.c2c.iter().flat_map(|c2c| &c2c.errors) {
                emit(&[kind], *count as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_ras_errors_total",
        &["block", "level"],
        "An AMD GPU's hardware errors.",
        |gpu, emit| {
            for (block, counts) in &gpu.ras_errors {
                for (level, count) in counts.by_level() {
                    emit(&[block, level], count as f64);
                }
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_pcie_replays_total",
        &[],
        "Packets that the GPU has had to send again over PCIe.",
        |gpu, emit| {
            if let Some(count) = gpu.pcie_replays {
                emit(&[], count as f64);
            }
        },
    );
    add_per_gpu(
        metrics,
        "gpu_fabric_ready",
        &[],
        "1 once the GPU has joined the NVLink fabric.",
        |gpu, emit| {
            if let Some(fabric) = gpu.fabric {
                emit(&[], (fabric == Fabric::Ready).into());
            }
        },
    );
}

fn emit_pcie_errors(snapshot: &Snapshot, emit: Emit) {
    for errors in &snapshot.pcie_errors {
        emit(&[&errors.device, "correctable"], errors.correctable as f64);
        emit(&[&errors.device, "nonfatal"], errors.nonfatal as f64);
        emit(&[&errors.device, "fatal"], errors.fatal as f64);
    }
}

/// Declares a metric whose first label is the GPU's address. `series` gives the other labels.
fn add_per_gpu(
    metrics: &mut Catalogue,
    name: &str,
    other_labels: &[&str],
    help: &str,
    series: fn(&GpuLinks, Emit),
) {
    let labels = [&["device"], other_labels].concat();
    metrics.add(name, &labels, help, move |snapshot, emit| {
        for gpu in &snapshot.gpu_links {
            series(gpu, &mut |others, value| {
                emit(&[&[gpu.device.as_str()], others].concat(), value);
            });
        }
    });
}
