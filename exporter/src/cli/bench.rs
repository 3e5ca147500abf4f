//! The flags of `bench`. The short ones are nccl-tests'.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use linkpulse_core::bench::{Gpus, Network, Preset};
use linkpulse_core::settings::{parse_duration, parse_size};

use super::nccl_tests::IgnoredFlags;
use super::{Output, one_of};

#[derive(Subcommand)]
pub enum Bench {
    /// Every rank gets the sum of all inputs
    #[command(aliases = ["all-reduce", "all_reduce"])]
    Allreduce(OnGpus),
    /// Every rank gets all inputs
    #[command(aliases = ["all-gather", "all_gather"])]
    Allgather(OnGpus),
    /// Each rank gets its share of the sum
    #[command(aliases = ["reduce-scatter", "reduce_scatter"])]
    Reducescatter(OnGpus),
    /// Each rank gets its share of every input
    #[command(aliases = ["all-to-all", "all_to_all"])]
    Alltoall(OnGpus),
    /// Each rank sends to the next
    #[command(aliases = ["send-recv", "send_recv"])]
    Sendrecv(OnGpus),
    /// RDMA writes from each port to itself, to the node's other ports, or to a second host's
    Rdma(OnPorts),
    /// Copies between two processes by knem, CMA and shared memory
    Copy(OnHost),
    /// Copies between the host and each GPU
    Pcie(OnOwnGpus),
    /// Copies from each GPU to the next
    #[command(name = "peer_copy", alias = "peer-copy")]
    PeerCopy(OnGpuPairs),
    /// NVSHMEM puts from every GPU to the next, all at once
    Nvshmem(OnOwnGpus),
}

impl Bench {
    /// The flags that every benchmark has.
    pub fn sweep(&self) -> &Sweep {
        match self {
            Self::Allreduce(flags)
            | Self::Allgather(flags)
            | Self::Reducescatter(flags)
            | Self::Alltoall(flags)
            | Self::Sendrecv(flags) => &flags.on_gpus.sweep,
            Self::Rdma(flags) => &flags.on_host.sweep,
            Self::Copy(flags) => &flags.sweep,
            Self::Pcie(flags) | Self::Nvshmem(flags) => &flags.sweep,
            Self::PeerCopy(flags) => &flags.on_gpus.sweep,
        }
    }

    /// The flags of a collective.
    pub fn collective(&self) -> Option<&OnGpus> {
        match self {
            Self::Allreduce(flags)
            | Self::Allgather(flags)
            | Self::Reducescatter(flags)
            | Self::Alltoall(flags)
            | Self::Sendrecv(flags) => Some(flags),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct Sweep {
    /// The first size [default: 8]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = parse_size)]
    pub minbytes: Option<u64>,
    /// The last size [default: 1G for a collective, 256M for other transfers of GPUs, else 16M]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = parse_size)]
    pub maxbytes: Option<u64>,
    /// From one size to the next [default: 2]
    #[arg(short = 'f', long, value_name = "FACTOR")]
    pub stepfactor: Option<u64>,
    /// An increment, which counts unless a factor above 1 is given
    #[arg(short = 'i', long, value_name = "SIZE", value_parser = parse_size)]
    pub stepbytes: Option<u64>,
    /// Only this size
    #[arg(long, value_parser = parse_size, conflicts_with_all = ["minbytes", "maxbytes", "stepfactor", "stepbytes"])]
    pub size: Option<u64>,
    /// Timed operations at each size
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    pub iters: u32,
    /// Untimed operations before those
    #[arg(
        short = 'w',
        long,
        alias = "warmup_iters",
        value_name = "COUNT",
        default_value_t = 5
    )]
    pub warmup_iters: u32,
    /// Run although a job has the devices, and do not give way to one. It can slow or kill that job
    #[arg(long)]
    pub force: bool,
    /// How long to wait for the other nodes, and for each size
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub timeout: Duration,
    /// Show the plan, and run nothing
    #[arg(long, conflicts_with_all = ["report", "record"])]
    pub dry_run: bool,
    /// Also write a report in Markdown; `-` prints it in place of the table
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Judge the result against its own history, as `import` does
    #[arg(long)]
    pub record: bool,
    /// Keeps the recorded series apart from others of the same test
    #[arg(long, requires = "record")]
    pub name: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

impl Sweep {
    pub fn prints_report(&self) -> bool {
        self.report
            .as_deref()
            .is_some_and(super::is_standard_stream)
    }
}

#[derive(Args)]
pub struct OnHost {
    #[command(flatten)]
    pub sweep: Sweep,
    /// Only these of the probe's targets, such as mlx5_0 or 'socket0->*'; may be repeated
    #[arg(
        short = 'd',
        long = "target",
        value_name = "PATTERN",
        value_delimiter = ','
    )]
    pub targets: Vec<String>,
}

#[derive(Args)]
pub struct OnPorts {
    #[command(flatten)]
    pub on_host: OnHost,
    /// Write from each port of this node to each other, over the fabric
    #[arg(long, conflicts_with_all = ["nnodes", "node_rank", "master_addr", "master_port"])]
    pub all_pairs: bool,
    #[command(flatten)]
    pub placement: Placement,
}

#[derive(Args)]
pub struct OnOwnGpus {
    #[command(flatten)]
    pub sweep: Sweep,
    /// all, a count, or a list of indexes, UUIDs or PCI addresses. `3,` is GPU 3 alone
    #[arg(short = 'g', long, alias = "ngpus", value_name = "all|COUNT|LIST", default_value = "all", value_parser = parse_gpus)]
    pub gpus: Gpus,
}

#[derive(Args)]
pub struct OnGpuPairs {
    #[command(flatten)]
    pub on_gpus: OnOwnGpus,
    /// From each GPU to each other
    #[arg(long)]
    pub all_pairs: bool,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct OnGpus {
    #[command(flatten)]
    pub on_gpus: OnOwnGpus,
    /// nccl-tests' threads, which multiply the count of GPUs
    #[arg(short = 't', long, hide = true)]
    pub nthreads: Option<usize>,
    /// nccl-tests' timeout in seconds, where 0 is none
    #[arg(short = 'T', hide = true)]
    pub timeout_seconds: Option<u64>,
    #[command(flatten)]
    pub ignored: IgnoredFlags,
    /// Run --size for this long, and give the minimum, mean, p50, p99 and maximum
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "size", conflicts_with = "iters")]
    pub time: Option<Duration>,
    /// Force a path, and check in NCCL's log that it was taken
    #[arg(long, default_value = "auto", value_parser = one_of(Network::ALL, Network::code))]
    pub network: Network,
    /// A preset of NCCL's settings for NVLink [default: the node's own]
    #[arg(long, value_name = "LEVEL", value_parser = one_of(Preset::ALL, Preset::code))]
    pub optimization_level: Option<Preset>,
    /// Print the NCCL variables of that path and preset as shell, and run nothing
    #[arg(long, conflicts_with_all = ["dry_run", "report", "record", "json"])]
    pub env_only: bool,
    /// Name the slow or failing nodes, by running the last size in small groups (allreduce only)
    #[arg(long, conflicts_with_all = ["time", "record", "env_only"])]
    pub isolate: bool,
    /// The bus bandwidth that the last size must reach, in GB/s [default: a share of the ports' rate]
    #[arg(long, value_name = "GB/S")]
    pub min_bandwidth: Option<f64>,
    #[command(flatten)]
    pub placement: Placement,
}

#[derive(Args, Default)]
#[command(
    next_help_heading = "Across nodes (mpirun, srun, torchrun and an indexed Job set what they can)"
)]
pub struct Placement {
    /// How many processes take part
    #[arg(long, value_name = "COUNT")]
    pub nnodes: Option<u32>,
    /// Which this is, from 0
    #[arg(long, alias = "node_rank", value_name = "RANK")]
    pub node_rank: Option<u32>,
    /// The host of node rank 0
    #[arg(long, alias = "master_addr", value_name = "HOST")]
    pub master_addr: Option<String>,
    /// Where node rank 0 listens [default: 19401]
    #[arg(long, alias = "master_port", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub master_port: Option<u16>,
}

fn parse_gpus(text: &str) -> Result<Gpus, &'static str> {
    if text == "all" {
        return Ok(Gpus::All);
    }
    match text.parse() {
        Ok(0) => Err("a count must be above 0; GPU 0 alone is `0,`"),
        Ok(count) => Ok(Gpus::Count(count)),
        Err(_) => {
            let names = text
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty());
            Ok(Gpus::List(names.map(str::to_owned).collect()))
        }
    }
}
