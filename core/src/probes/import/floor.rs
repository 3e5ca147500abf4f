//! What a collective must reach on the GPUs that its log names.

use super::figure::Figure;
use super::origins::Beside;
use crate::model::{Board, Collective, Measure, Probe, Run, Unit};

/// Half of what one port of 100 Gb/s carries.
const LEAST_OVER_RDMA: f64 = 6.25e9;
/// The other collectives do not use the switches' sums, and need larger sizes to fill a link.
const SHARE_FOR_OTHER_COLLECTIVES: f64 = 0.25;
/// Other types and reductions have other kernels, and a forced path is meant to be slow.
const HARMLESS_VARIANTS: [&str; 3] = ["half", "bfloat16", "double"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Floor {
    /// In bytes a second.
    pub least: f64,
    pub beside: Beside,
}

impl Floor {
    pub fn describe(self, gpu_model: &str) -> String {
        let least = Unit::BytesPerSecond.format(self.least);
        match self.beside {
            Beside::UsualNetworks => format!(
                "far below the {least} that nodes with {gpu_model} reach over any RDMA network; NCCL may have used sockets"
            ),
            _ => format!("far below {least}, the least that healthy {gpu_model} GPUs give"),
        }
    }
}

/// The allreduce probe's own floor, where the model says what links there are.
pub(super) fn floor_of(run: &Run, figure: Figure) -> Option<Floor> {
    let board = Board::of_model(run.gpu_model.as_deref()?)?;
    let collective: Collective = run.test.as_deref()?.parse().ok()?;
    let of_probe = Probe::Allreduce.spec().floor?;
    let is_plain = run
        .variant
        .iter()
        .all(|variant| HARMLESS_VARIANTS.contains(&variant.as_str()));
    if !is_plain
        || figure.measure != Measure::BusBandwidth
        || figure.size_bytes < of_probe.from_size_bytes
    {
        return None;
    }
    if run.nodes? > 1 {
        return Some(Floor {
            least: LEAST_OVER_RDMA,
            beside: Beside::UsualNetworks,
        });
    }
    let share = match collective {
        Collective::AllReduce => of_probe.share_of_link_rate,
        // One pair at a time uses only some of a GPU's links.
        Collective::Sendrecv => return None,
        _ => SHARE_FOR_OTHER_COLLECTIVES,
    };
    Some(Floor {
        least: board.rate_among(run.ranks?)? * share,
        beside: Beside::Hardware,
    })
}
