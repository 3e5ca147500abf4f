//! The flags of `baseline`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use linkpulse_core::{Measure, Probe};

use super::{Output, one_of};

#[derive(Subcommand)]
pub enum Baseline {
    /// List baselines
    Show {
        #[command(flatten)]
        series: Series,
        #[command(flatten)]
        output: Output,
    },
    /// Pin a baseline: `baseline set --probe allreduce 430GB/s`
    Set {
        #[command(flatten)]
        series: Series,
        /// The value with its unit, such as 430GB/s or 8us
        #[arg(required_unless_present = "from")]
        value: Option<String>,
        /// Take it from an acceptance log of all_reduce_perf or ib_write_bw, at the probe's own size
        #[arg(long, value_name = "FILE", conflicts_with_all = ["value", "measure"])]
        from: Option<PathBuf>,
    },
    /// Write this good node's topology and baselines, for `check --reference` and `baseline.reference`
    Export {
        /// Where to; standard output if `-` or left out
        file: Option<PathBuf>,
    },
    /// Forget baselines and their verdicts, so that they are learned anew
    #[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args(["all", "probe", "target", "measure"]))]
    Reset {
        #[command(flatten)]
        series: Series,
        /// Forget every baseline
        #[arg(long, conflicts_with_all = ["probe", "target", "measure"])]
        all: bool,
    },
}

#[derive(Args)]
pub struct Series {
    /// Only this probe
    #[arg(long, value_name = "NAME", value_parser = one_of(Probe::ALL, Probe::code))]
    pub probe: Option<Probe>,
    /// Only this target
    #[arg(long)]
    pub target: Option<String>,
    /// Only this measure
    #[arg(long, value_parser = one_of(Measure::ALL, Measure::code))]
    pub measure: Option<Measure>,
}
