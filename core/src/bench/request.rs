//! What is to be benchmarked.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use super::network::Span;
use super::{Collective, Gpus, Network, Preset, Transfer};
use crate::model::settings::spell_size;
use crate::model::units::{GIB, MIB};
use crate::model::{Priority, Probe};

const MAX_COLLECTIVE_BYTES: u64 = 1024 * GIB;
/// For any other transfer.
const MAX_TRANSFER_BYTES: u64 = GIB;
const MAX_SIZES: usize = 10_000;
const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_PROCESSES: u32 = 4096;
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const ELEMENT_BYTES: u64 = 4;
/// Where a collective splits its buffer among the ranks, each share is a multiple of this.
const SHARE_ALIGNMENT_BYTES: u64 = 16;

/// One benchmark.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// What is moved.
    #[serde(skip)]
    pub transfer: Transfer,
    /// The first size.
    pub min_bytes: u64,
    /// No size is larger.
    pub max_bytes: u64,
    /// Each size is the last one times this, plus `step_bytes`.
    pub step_factor: u64,
    /// See `step_factor`.
    pub step_bytes: u64,
    /// Timed operations at each size.
    pub iterations: u32,
    /// Untimed ones before those.
    pub warmups: u32,
    /// Runs a collective at `max_bytes` for this long, timing each operation, in place of a sweep.
    #[serde(skip)]
    pub duration: Option<Duration>,
    /// The GPUs to use. The processes of a collective that are on one node share them out.
    #[serde(skip)]
    pub gpus: Gpus,
    /// For `Rdma` and `Copy`: patterns of the probe's targets. If empty, all that use no GPU.
    pub targets: Vec<String>,
    /// For `Rdma` on one node, and `PeerCopy`: from each chosen device to each other.
    pub all_pairs: bool,
    /// The path that a collective must take.
    pub network: Network,
    /// NCCL's tuning; `None` leaves the node's own.
    #[serde(rename = "optimization_level")]
    pub preset: Option<Preset>,
    /// Runs on busy devices, and does not give way.
    pub force: bool,
    /// How long to wait for the other processes, and for each step.
    #[serde(skip)]
    pub timeout: Duration,
    /// This process's place, where there are several.
    #[serde(skip)]
    pub group: Option<Group>,
    /// Runs an allreduce of `max_bytes` in groups of nodes, to name the bad ones, in place of a sweep.
    pub isolate: bool,
    /// The bus bandwidth that a collective's last size must reach, in bytes a second.
    #[serde(rename = "min_bandwidth_bytes_per_second")]
    pub min_bandwidth: Option<f64>,
}

/// The processes of one benchmark.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// How many there are.
    pub size: u32,
    /// Which this is, from 0.
    pub rank: u32,
    /// The name or address of process 0's host.
    pub host: String,
    /// Where process 0 listens.
    pub port: u16,
}

/// Why a request is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidRequest {
    #[error("the first size must be above 0, and not above the last")]
    FirstSize,
    #[error("a size can be at most {}", spell_size(*.max_bytes))]
    SizeTooLarge { max_bytes: u64 },
    #[error("a step must make the size larger")]
    StepTooSmall,
    #[error("a sweep can have at most {MAX_SIZES} sizes")]
    TooManySizes,
    #[error("iterations must be 1 to {MAX_ITERATIONS}, and warm-ups no more")]
    Iterations,
    #[error("a time must be above 0, and at most a week")]
    Time,
    #[error("only a collective runs for a time")]
    NeedsCollective,
    #[error("copies are made on one node")]
    CopyAcrossNodes,
    #[error("RDMA is measured between two hosts, not {count}")]
    NotTwoHosts { count: u32 },
    #[error("all pairs are measured by RDMA or peer copies, and on one node")]
    AllPairs,
    #[error("a transfer of GPUs is given GPUs, and any other targets")]
    WrongKindOfDevices,
    #[error("there can be at most {MAX_PROCESSES} processes")]
    TooManyProcesses,
    #[error("the rank must be below the number of processes")]
    RankTooHigh,
    #[error("only an allreduce across nodes can isolate, and not for a time")]
    CannotIsolate,
    #[error("a minimum bandwidth is for a collective, and must be above 0")]
    MinBandwidth,
}

impl Group {
    /// Process `rank` of `size`.
    pub fn new(size: u32, rank: u32, host: &str, port: u16) -> Self {
        Self {
            size,
            rank,
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
        }
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.is_loopback(),
            Err(_) => self.host == "localhost",
        }
    }
}

impl Request {
    /// A sweep by doubling from 8 bytes, on every device, by the node's own settings.
    pub fn new(transfer: Transfer) -> Self {
        Self {
            transfer,
            min_bytes: 8,
            max_bytes: match transfer {
                Transfer::Collective(_) => GIB,
                Transfer::Rdma | Transfer::Copy => 16 * MIB,
                Transfer::Pcie | Transfer::PeerCopy | Transfer::Nvshmem => 256 * MIB,
            },
            step_factor: 2,
            step_bytes: 0,
            iterations: 20,
            warmups: 5,
            duration: None,
            gpus: Gpus::All,
            targets: Vec::new(),
            all_pairs: false,
            network: Network::Auto,
            preset: None,
            force: false,
            timeout: Duration::from_secs(300),
            group: None,
            isolate: false,
            min_bandwidth: None,
        }
    }

    /// Such as `all_reduce` or `rdma`.
    pub fn test(&self) -> &'static str {
        match self.transfer {
            Transfer::Collective(collective) => collective.code(),
            Transfer::Rdma => "rdma",
            Transfer::Copy => "copy",
            other => other.probe().code(),
        }
    }

    pub(super) fn probe(&self) -> Probe {
        self.transfer.probe()
    }

    /// Whether it is told which GPUs to use, and not which targets.
    pub(super) fn is_of_gpus(&self) -> bool {
        !matches!(self.transfer, Transfer::Rdma | Transfer::Copy)
    }

    pub(super) fn priority(&self) -> Priority {
        if self.force {
            Priority::Forced
        } else {
            Priority::BelowJobs
        }
    }

    pub(super) fn is_collective(&self) -> bool {
        matches!(self.transfer, Transfer::Collective(_))
    }

    /// Whether it is RDMA between the ports of two processes.
    pub(super) fn is_rail_by_rail(&self) -> bool {
        self.transfer == Transfer::Rdma && self.group.is_some()
    }

    /// This process's place among the processes. Each of them can drive several ranks of NCCL.
    pub(super) fn node_rank(&self) -> u32 {
        self.group.as_ref().map_or(0, |group| group.rank)
    }

    pub(super) fn process_count(&self) -> u32 {
        self.group.as_ref().map_or(1, |group| group.size)
    }

    /// The span, as far as it can be told before the processes have found each other.
    pub(super) fn expected_span(&self) -> Span {
        match &self.group {
            Some(group) if !group.is_on_loopback() => Span::AcrossNodes,
            _ => Span::OneNode,
        }
    }

    pub(super) fn validate(&self) -> Result<(), InvalidRequest> {
        self.validate_sizes()?;
        if !(1..=MAX_ITERATIONS).contains(&self.iterations) || self.warmups > MAX_ITERATIONS {
            return Err(InvalidRequest::Iterations);
        }
        if !is_valid_time(self.timeout) || !self.duration.is_none_or(is_valid_time) {
            return Err(InvalidRequest::Time);
        }
        if !self.is_collective() && self.duration.is_some() {
            return Err(InvalidRequest::NeedsCollective);
        }
        let may_span_nodes = self.is_collective() || self.transfer == Transfer::Rdma;
        if !may_span_nodes && self.group.is_some() {
            return Err(InvalidRequest::CopyAcrossNodes);
        }
        let has_pairs = matches!(self.transfer, Transfer::Rdma | Transfer::PeerCopy);
        if self.all_pairs && (!has_pairs || self.group.is_some()) {
            return Err(InvalidRequest::AllPairs);
        }
        if self.is_rail_by_rail() && self.process_count() != 2 {
            let count = self.process_count();
            return Err(InvalidRequest::NotTwoHosts { count });
        }
        if self.is_of_gpus() && !self.targets.is_empty() {
            return Err(InvalidRequest::WrongKindOfDevices);
        }
        if !self.is_of_gpus() && self.gpus != Gpus::All {
            return Err(InvalidRequest::WrongKindOfDevices);
        }
        if self.process_count() > MAX_PROCESSES {
            return Err(InvalidRequest::TooManyProcesses);
        }
        if self.node_rank() >= self.process_count() {
            return Err(InvalidRequest::RankTooHigh);
        }
        if self.isolate && !self.can_isolate() {
            return Err(InvalidRequest::CannotIsolate);
        }
        if let Some(minimum) = self.min_bandwidth
            && !(self.is_collective() && minimum.is_finite() && minimum > 0.0)
        {
            return Err(InvalidRequest::MinBandwidth);
        }
        Ok(())
    }

    fn can_isolate(&self) -> bool {
        self.transfer == Transfer::Collective(Collective::AllReduce)
            && self.process_count() > 1
            && self.duration.is_none()
    }

    fn validate_sizes(&self) -> Result<(), InvalidRequest> {
        if self.min_bytes == 0 || self.min_bytes > self.max_bytes {
            return Err(InvalidRequest::FirstSize);
        }
        let max_bytes = if self.is_collective() {
            MAX_COLLECTIVE_BYTES
        } else {
            MAX_TRANSFER_BYTES
        };
        if self.max_bytes > max_bytes {
            return Err(InvalidRequest::SizeTooLarge { max_bytes });
        }
        if self.step_factor == 0 || (self.step_factor == 1 && self.step_bytes == 0) {
            return Err(InvalidRequest::StepTooSmall);
        }
        if self.unrounded_sizes().nth(MAX_SIZES).is_some() {
            return Err(InvalidRequest::TooManySizes);
        }
        Ok(())
    }

    /// The sizes to measure, rounded down as nccl-tests does.
    pub(super) fn sizes(&self, ranks: u32) -> Vec<u64> {
        self.sizes_within(ranks, u64::MAX)
    }

    /// The sizes up to `limit`. If all are larger, the limit itself is the one size.
    pub(super) fn sizes_within(&self, ranks: u32, limit: u64) -> Vec<u64> {
        let mut sizes = if self.duration.is_some() || self.isolate {
            vec![self.max_bytes]
        } else {
            self.unrounded_sizes().collect()
        };
        sizes.retain(|size| *size <= limit);
        if sizes.is_empty() {
            sizes.push(limit);
        }

        let alignment = self.alignment(ranks);
        for size in &mut sizes {
            *size -= *size % alignment;
        }
        sizes.retain(|size| *size > 0);
        sizes.dedup();
        sizes
    }

    fn unrounded_sizes(&self) -> impl Iterator<Item = u64> {
        let next = |size: &u64| {
            size.checked_mul(self.step_factor)?
                .checked_add(self.step_bytes)
        };
        std::iter::successors(Some(self.min_bytes), next).take_while(|size| *size <= self.max_bytes)
    }

    /// What every size must be a multiple of.
    fn alignment(&self, ranks: u32) -> u64 {
        match self.transfer {
            Transfer::Collective(collective) if collective.shares(ranks) > 1 => {
                SHARE_ALIGNMENT_BYTES * u64::from(ranks)
            }
            _ => ELEMENT_BYTES,
        }
    }

    /// What must be the same in all processes, named and spelt for the message that says it is not.
    pub(super) fn common_settings(&self) -> BTreeMap<String, String> {
        let sizes = format!(
            "{} to {} by x{} +{}",
            self.min_bytes, self.max_bytes, self.step_factor, self.step_bytes
        );
        let iterations = format!("{} after {}", self.iterations, self.warmups);
        let time = match self.duration {
            Some(duration) => humantime::format_duration(duration).to_string(),
            None => "none".to_owned(),
        };
        let preset = self.preset.map_or("none", Preset::code);
        let minimum = match self.min_bandwidth {
            Some(minimum) => format!("{} GB/s", minimum / 1e9),
            None => "none".to_owned(),
        };
        let settings = [
            ("the test", self.test()),
            ("the sizes", &sizes),
            ("the iterations", &iterations),
            ("the time", &time),
            ("the network", self.network.code()),
            ("the optimization level", preset),
            (
                "the isolation",
                if self.isolate { "--isolate" } else { "none" },
            ),
            ("the minimum bandwidth", &minimum),
        ];
        settings
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }
}

fn is_valid_time(time: Duration) -> bool {
    !time.is_zero() && time <= WEEK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_as_in_nccl_tests_and_capped() {
        let request = |collective| Request {
            min_bytes: 10,
            max_bytes: 200,
            ..Request::new(Transfer::Collective(collective))
        };
        assert_eq!(
            request(Collective::AllReduce).sizes(3),
            [8, 20, 40, 80, 160]
        );
        assert_eq!(request(Collective::AllGather).sizes(3), [48, 144]);
        assert_eq!(
            request(Collective::AllReduce).sizes_within(3, 79),
            [8, 20, 40]
        );
        let timed = Request {
            duration: Some(Duration::from_secs(1)),
            ..request(Collective::AllReduce)
        };
        assert_eq!(
            [timed.sizes_within(3, 999), timed.sizes_within(3, 79)],
            [[200], [76]]
        );
    }
}
