//! The results of a benchmark, whether it is ours or another tool's.

use serde::{Deserialize, Serialize};

use super::{Digest, ProbeError, Reason, codes};

codes! {
    /// An operation among all ranks. The codes are nccl-tests' names.
    #[non_exhaustive]
    pub enum Collective {
        /// Every rank gets the sum of all inputs.
        AllReduce,
        /// Every rank gets all inputs.
        AllGather,
        /// Each rank gets its share of the sum.
        ReduceScatter,
        /// Each rank gets its share of every input.
        Alltoall,
        /// Each rank gets the input of the rank before it.
        Sendrecv,
    }
}

impl Collective {
    /// From bytes a second to the rate at which a ring would have to move data over each link.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let foreign_share = 1.0 - 1.0 / f64::from(ranks.max(1));
        match self {
            Self::AllReduce => 2.0 * foreign_share,
            Self::AllGather | Self::ReduceScatter | Self::Alltoall => foreign_share,
            Self::Sendrecv => 1.0,
        }
    }

    /// Into how many equal shares a size is cut.
    #[doc(hidden)]
    pub fn shares(self, ranks: u32) -> u32 {
        match self {
            Self::AllReduce | Self::Sendrecv => 1,
            Self::AllGather | Self::ReduceScatter | Self::Alltoall => ranks.max(1),
        }
    }

    /// Whether it adds its inputs up, or only moves them.
    #[doc(hidden)]
    pub fn sums(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether input and output may be one buffer.
    pub(crate) fn works_in_place(self) -> bool {
        !matches!(self, Self::Alltoall | Self::Sendrecv)
    }
}

/// One sweep over sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// `linkpulse`, `nccl-tests`, `rccl-tests`, `perftest`, `osu`, `omniperf` or `knem_pingpong`.
    pub tool: String,
    /// Such as `all_reduce`; `None` where the log does not show it.
    pub test: Option<String>,
    /// What else sets it apart from other runs of the test, such as a device or a data type.
    pub variant: Vec<String>,
    /// How many took part, where that is known.
    pub ranks: Option<u32>,
    /// On how many machines, where that is known.
    pub nodes: Option<u32>,
    /// The machines that its log names, in order of name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The model of its GPUs, where its log names one for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    /// Where it begins in its file.
    pub line: Option<u64>,
    /// `measured`, `wrong_data`, `crashed` or `unreadable`; for our own, any reason of a probe.
    pub reason: Reason,
    /// The same for people; may be empty.
    pub detail: String,
    /// One for each size.
    pub rows: Vec<Row>,
    /// A digest of what differs between two runs with equal results, such as process ids.
    #[serde(skip)]
    pub(crate) identity: u64,
}

impl Run {
    pub(crate) fn new(tool: &str, test: Option<&str>, line: Option<u64>) -> Self {
        Self {
            tool: tool.to_owned(),
            test: test.map(str::to_owned),
            variant: Vec::new(),
            ranks: None,
            nodes: None,
            hosts: Vec::new(),
            gpu_model: None,
            identity: 0,
            line,
            reason: Reason::Measured,
            detail: String::new(),
            rows: Vec::new(),
        }
    }

    /// Adds a line that tells this run from others. Spaces do not count, as a paste may change them.
    pub(crate) fn add_to_identity(&mut self, line: &str) {
        let mut digest = Digest::default();
        digest.add_number(self.identity);
        for word in line.split_whitespace() {
            digest.add_text(word);
        }
        self.identity = digest.finish();
    }

    /// Equal for two copies of one run, however each was saved.
    pub(crate) fn digest(&self) -> u64 {
        let mut digest = Digest::default();
        digest.add_number(self.identity);
        digest.add_text(self.reason.code());
        for host in &self.hosts {
            digest.add_text(host);
        }
        for row in &self.rows {
            digest.add_number(row.size_bytes);
            digest.add_number(row.seconds.unwrap_or(0.0).to_bits());
            digest.add_number(row.bandwidth_bytes_per_second.unwrap_or(0.0).to_bits());
        }
        digest.finish()
    }

    /// The first trouble is kept, unless wrong data follows, which outweighs any other.
    pub(crate) fn mark_failed(&mut self, why: ProbeError) {
        let is_first_trouble = self.reason == Reason::Measured;
        let is_first_wrong_data =
            why.reason == Reason::WrongData && self.reason != Reason::WrongData;
        if is_first_trouble || is_first_wrong_data {
            self.reason = why.reason;
            self.detail = why.detail;
        }
    }
}

/// The result at one size. Where a tool measures both ways, it is that out of place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The size of one message.
    pub size_bytes: u64,
    /// The time of one operation.
    pub seconds: Option<f64>,
    /// The size over the time, or the rate of many messages in flight.
    pub bandwidth_bytes_per_second: Option<f64>,
    /// The same times the collective's bus factor.
    pub bus_bandwidth_bytes_per_second: Option<f64>,
    /// Wrong elements, in place and out of place together; `None` if nothing was checked.
    pub wrong: Option<u64>,
    /// Our own collectives' second measurement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlace>,
    /// Of a run at one size for a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// A collective whose input is in its output buffer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InPlace {
    /// The time of one operation.
    pub seconds: f64,
    /// Its part of the row's wrong elements.
    pub wrong: u64,
}

/// The times of operations that were each timed alone. Their mean is the row's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// How many there were.
    pub operations: u64,
    /// The quickest.
    pub min_seconds: f64,
    /// The median.
    pub p50_seconds: f64,
    /// One in a hundred took longer.
    pub p99_seconds: f64,
    /// The slowest.
    pub max_seconds: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bus_factors_are_those_of_nccl_tests() {
        let factors = |ranks| {
            Collective::ALL
                .iter()
                .map(|it| it.bus_factor(ranks))
                .collect::<Vec<_>>()
        };
        assert_eq!(factors(2), [1.0, 0.5, 0.5, 0.5, 1.0]);
        assert_eq!(factors(8), [1.75, 0.875, 0.875, 0.875, 1.0]);
    }
}
