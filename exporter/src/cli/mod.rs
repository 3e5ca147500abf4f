//! The command line. The doc comments on its types and fields are the text of `--help`.

mod baseline;
pub mod bench;
mod examples;
mod fleet;
mod history;
mod nccl_tests;
#[cfg(feature = "kubernetes")]
mod quarantine;
mod settings;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use linkpulse_core::settings::parse_duration;
use linkpulse_core::{InvalidInput, Probe};

pub use self::baseline::{Baseline, Series};
pub use self::fleet::{Credentials, Fleet};
pub use self::history::{History, Report};
#[cfg(feature = "kubernetes")]
pub use self::quarantine::{Mark, Quarantine};
pub use self::settings::SettingFlags;

const DEFAULT_PAUSE: &str = "manual";

/// Whether a file's name is `-`, which stands for standard input or output.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Probes a GPU node's interconnect, and tells you when it is slower than it used to be.
#[derive(Parser)]
#[command(name = "linkpulse", version, max_term_width = 100)]
#[command(after_help = examples::MORE, after_long_help = examples::ALL)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: SettingFlags,
}

impl Cli {
    /// Reads the command line, and exits if it is wrong.
    pub fn read() -> Self {
        Self::parse_from(nccl_tests::without_program_path(
            std::env::args_os().collect(),
        ))
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the exporter (the default)
    Serve,
    /// Probe once and judge. Exits 0 if healthy, 1 on a problem, 2 if it cannot tell
    #[command(after_long_help = examples::CHECK)]
    Check(Check),
    /// Show the running exporter's view. Exits as `check` does
    #[command(after_long_help = examples::STATUS)]
    Status(VerdictOutput),
    /// Show what has happened on this node, with the exporter running or not
    #[command(after_long_help = examples::HISTORY)]
    History(History),
    /// Print a ticket for a vendor, in Markdown
    #[command(after_long_help = examples::REPORT)]
    Report(Report),
    /// List many nodes, worst first, and compare those of one class. Exits 1 on a problem or an outlier, else 2 if a node is unknown
    #[command(after_long_help = examples::FLEET)]
    Fleet(Fleet),
    /// Show running and recent jobs, with what their own collectives get
    Jobs(Output),
    /// Show, pin or forget baselines, with the exporter running or not
    #[command(subcommand, after_long_help = examples::BASELINE)]
    Baseline(Baseline),
    /// Keep probes off the GPUs, with the exporter running or not. Exits 0 once they are free, 1 if not in time
    #[command(after_long_help = examples::PAUSE)]
    Pause(Pause),
    /// End a pause
    Resume {
        /// The pause to end
        #[arg(long, default_value = DEFAULT_PAUSE)]
        name: String,
        /// End every pause
        #[arg(long, conflicts_with = "name")]
        all: bool,
    },
    /// Show how GPUs and adapters are connected
    #[command(after_long_help = examples::TOPO)]
    Topo {
        /// Read our JSON, NCCL's XML, or a saved `nvidia-smi topo -m`, `rocm-smi --showtopo` or `amd-smi topology`; `-` is standard input
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(subcommand)]
        action: Option<Topo>,
    },
    /// Review whether this node is set up for fast collectives. Exits 1 if it finds a fault
    #[command(after_long_help = examples::DOCTOR)]
    Doctor {
        /// Review a saved dmesg, NCCL debug log, `ibstat`, `nvidia-smi -q` or `nvidia-smi nvlink -s`; `-` is standard input
        #[arg(long, value_name = "FILE", num_args = 1..)]
        from: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Sweep over sizes, verified. Exits 0 if all is well, 1 on a problem, 2 if refused or it cannot tell
    #[command(subcommand, after_long_help = examples::BENCH)]
    Bench(Box<bench::Bench>),
    /// Judge benchmarks' logs. Exits 1 on a failed run, a slow host or a confirmed drop, 2 if unreadable
    #[command(after_long_help = examples::IMPORT)]
    Import(Import),
    /// Run an MPI command and say whether knem carried any of it. Exits 0 if so, 1 if not, 2 if it cannot tell
    Knem {
        /// Such as: mpirun -np 2 osu_latency
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Do the work of one of Slurm's hooks. Exits 3 if the node has a problem and is drained, 2 on an error
    Slurm {
        #[command(subcommand)]
        hook: SlurmHook,
        /// Take the variables of this file first, as systemd's EnvironmentFile does. It need not exist
        #[arg(long, global = true, value_name = "FILE")]
        environment_file: Option<std::path::PathBuf>,
    },
    /// Taint the Kubernetes nodes that have a problem, and lift the taint when they recover
    #[cfg(feature = "kubernetes")]
    Quarantine(Quarantine),
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    Manual {
        /// Where to, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

impl Command {
    pub fn is_daemon(&self) -> bool {
        match self {
            Self::Serve => true,
            #[cfg(feature = "kubernetes")]
            Self::Quarantine(_) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Subcommand)]
pub enum SlurmHook {
    /// Pause probes on the job's GPUs, and drain the node if it has a problem
    Prolog,
    /// Measure the job's GPUs, drain the node if it has a problem, and end the job's pause
    Epilog,
    /// Drain the node if it has a problem, and end the pauses of jobs that are gone
    HealthCheck,
}

#[derive(Subcommand)]
pub enum Topo {
    /// Take the node as it is now for how it should be
    Accept,
    /// Compare two topologies. Exits 0 if they are alike, 1 if not
    Diff {
        /// A file of any kind that `--from` reads, or `live` for this node
        before: PathBuf,
        /// Likewise
        #[arg(default_value = "live")]
        after: PathBuf,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Output {
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
}

/// How much to say of a verdict.
#[derive(Args)]
pub struct VerdictOutput {
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,
    /// Print every reading, target and port
    #[arg(short, long, conflicts_with = "json")]
    pub verbose: bool,
    /// Print one line, for a hook
    #[arg(short, long, conflicts_with_all = ["json", "verbose"])]
    pub quiet: bool,
}

#[derive(Args)]
pub struct Check {
    /// Run only this probe; may be repeated
    #[arg(long = "probe", value_name = "NAME", value_delimiter = ',', value_parser = one_of(&runnable_probes(), Probe::code))]
    pub probes: Vec<Probe>,
    /// How long to go on repeating a low reading; confirming one takes over five minutes by default
    #[arg(long, value_name = "DURATION", default_value = "8m", value_parser = parse_duration)]
    pub timeout: Duration,
    /// Judge against a good node's file from `baseline export`, and not by this node's own history
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
    #[command(flatten)]
    pub output: VerdictOutput,
}

#[derive(Args)]
pub struct Import {
    /// The output of nccl-tests, rccl-tests, perftest, OSU, knem_pingpong or `bench`, or Omniperf's folder; plain or gzipped; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read and compare, and record nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Keeps these series apart from others of the same test, such as a rack's name
    #[arg(long)]
    pub name: Option<String>,
    /// On how many nodes it ran, where the log does not say
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub nodes: Option<u32>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Pause {
    /// Whose it is. Probes wait until every pause has ended. A reboot ends one named job-ID
    #[arg(long, default_value = DEFAULT_PAUSE)]
    pub name: String,
    /// Only these GPUs, by index, UUID or PCI address; the whole node if left out or empty
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub gpus: Vec<String>,
    /// Also stop reading the driver, so that it can be unloaded or a GPU reset
    #[arg(long, conflicts_with = "gpus")]
    pub maintenance: bool,
    /// When it ends by itself, or `never`
    #[arg(long = "for", value_name = "DURATION", default_value = "1d", value_parser = parse_lifetime)]
    pub lasting: Lifetime,
    /// How long to wait for a running probe to let go
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,
}

/// How long a pause lasts.
#[derive(Clone, Copy)]
pub enum Lifetime {
    For(Duration),
    UntilResumed,
}

fn parse_lifetime(text: &str) -> Result<Lifetime, InvalidInput> {
    if text == "never" {
        return Ok(Lifetime::UntilResumed);
    }
    parse_duration(text).map(Lifetime::For)
}

fn runnable_probes() -> Vec<Probe> {
    Probe::ALL
        .iter()
        .copied()
        .filter(|probe| !matches!(probe, Probe::Import | Probe::Jobs))
        .collect()
}

/// A parser that takes the code of one of `all`, and lists the codes in the help.
fn one_of<T>(all: &[T], code: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Copy + FromStr<Err: std::error::Error + Send + Sync> + Send + Sync + 'static,
{
    PossibleValuesParser::new(all.iter().copied().map(code)).try_map(|name| name.parse::<T>())
}
