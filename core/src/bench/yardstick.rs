//! What a collective across nodes must reach to be called healthy.

use serde::{Deserialize, Serialize};

use super::{Collective, Network, Report, Request, Transfer};
use crate::formats::nccl_list::{Device, NcclList};
use crate::hardware::{gpu_driver, nccl_settings, rdma};
use crate::model::settings::Settings;
use crate::model::{Cause, LinkLayer, Row, Run, Status, Suspect, Target, Unit, codes};

/// A healthy run reaches this share of the ports' rate. A ring on half of them does not.
const HEALTHY_SHARE: f64 = 0.55;
/// Below this share of the ports' rate, an allreduce is a problem.
const FLOOR_SHARE: f64 = 0.25;
/// GPUs without a switch between them may be held up by PCIe. Their floor is this share of one port.
const FLOOR_SHARE_OF_ONE_PORT: f64 = 0.1;
/// The floor allows each operation this much latency, so that small sizes never miss it.
const LATENCY_SECONDS: f64 = 3e-3;
const LATENCY_SECONDS_PER_RANK: f64 = 20e-6;

/// What the bus bandwidth at the last size was compared with.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Yardstick {
    /// Where it comes from.
    pub kind: YardstickKind,
    /// What a healthy run reaches at least.
    pub minimum_bytes_per_second: f64,
    /// Whether this run did.
    pub is_met: bool,
    /// The same for people.
    pub detail: String,
    /// Whether the run is so slow that no history of its own can make it healthy.
    #[serde(skip)]
    pub(super) is_far_off: bool,
}

codes! {
    /// Where a yardstick comes from.
    #[non_exhaustive]
    pub enum YardstickKind {
        /// The request's own minimum.
        Given,
        /// A share of what a node's ports carry.
        Ports,
    }
}

/// The RDMA ports that NCCL can use on one node. Rates are in bytes a second.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Ports {
    pub total_rate: f64,
    fastest_rate: f64,
    /// How many GPUs they serve.
    gpus: usize,
}

impl Ports {
    /// `None` if there are none, or the network does not use them.
    pub fn of_node(settings: &Settings, network: Network) -> Option<Self> {
        let layers: &[LinkLayer] = match network {
            Network::Auto => LinkLayer::ALL,
            Network::Ib => &[LinkLayer::Infiniband],
            Network::Ethernet => &[LinkLayer::Ethernet],
            _ => return None,
        };
        let gpus = gpu_driver::on_bus(settings);
        let nccl_settings = nccl_settings::read(gpus.vendor);
        let chosen = NcclList::parse(nccl_settings.get("NCCL_IB_HCA").map_or("", String::as_str));
        let mut ports = rdma::ports(settings);
        ports.retain(|port| {
            let device = Device {
                name: &port.device,
                port: port.port,
            };
            port.is_active() == Some(true) && !chosen.selects_nothing(&[device])
        });

        // Where a node has two kinds of port, the lesser is for storage or management.
        let by_layer = layers.iter().map(|layer| {
            let rates = ports
                .iter()
                .filter(|port| port.link_layer == *layer)
                .filter_map(|port| port.rate_bytes_per_second);
            Self {
                total_rate: rates.clone().sum(),
                fastest_rate: rates.fold(0.0, f64::max),
                gpus: gpus.addresses.len(),
            }
        });
        by_layer
            .filter(|ports| ports.total_rate > 0.0)
            .max_by(|a, b| a.total_rate.total_cmp(&b.total_rate))
    }

    /// What so many of the node's GPUs can have of them.
    fn rate_for(self, gpus: f64) -> f64 {
        let share = (gpus / self.gpus.max(1) as f64).min(1.0);
        self.fastest_rate.max(self.total_rate * share)
    }
}

impl Report {
    /// Compares a collective's last size with its yardstick. Across nodes, the status stays healthy
    /// only if there is one, it is met, and no node has a fault of its own.
    pub(super) fn judge(&mut self, request: &Request) {
        let Transfer::Collective(collective) = request.transfer else {
            return;
        };
        let (Some(run), Some(row)) = (self.runs.last(), self.last_measured_row()) else {
            return;
        };
        let is_across_nodes = run.nodes > Some(1);
        let comparison = match (request.min_bandwidth, self.allocation.ports) {
            (Some(minimum), _) => Some(with_minimum(row, minimum)),
            (None, Some(ports)) => Some(self.with_ports(request, collective, run, row, ports)),
            (None, None) => None,
        };

        let mut is_met = false;
        if let Some(comparison) = comparison {
            let yardstick = comparison.yardstick;
            if comparison.is_problem {
                let suspect = Suspect::Target(Target::All);
                let probe = request.probe();
                let finding =
                    self.add_finding(Cause::BelowHardware, suspect, probe, &yardstick.detail);
                if let Some(finding) = finding
                    && is_across_nodes
                {
                    finding.action = next_step(request).to_owned();
                }
            }
            is_met = yardstick.is_met;
            self.yardstick = Some(yardstick);
        }
        let is_in_doubt = is_across_nodes && (!is_met || self.allocation.has_fault);
        if is_in_doubt && self.status == Status::Healthy {
            self.status = Status::Unknown;
            self.is_unjudged = true;
        }
    }

    /// Whether the benchmark ran to its end without a problem. Its status can still be unknown,
    /// where nothing shows the result to be healthy.
    pub fn has_run_well(&self) -> bool {
        self.status == Status::Healthy || self.is_unjudged
    }

    /// Whether agreeing with its own history would show the result to be healthy.
    pub fn lacks_only_a_baseline(&self) -> bool {
        let is_far_off = self.yardstick.as_ref().is_some_and(|it| it.is_far_off);
        self.is_unjudged && !is_far_off && !self.allocation.has_fault
    }

    fn with_ports(
        &self,
        request: &Request,
        collective: Collective,
        run: &Run,
        row: &Row,
        ports: Ports,
    ) -> Comparison {
        let ranks = f64::from(run.ranks.unwrap_or(1));
        let ranks_per_node = ranks / f64::from(run.nodes.unwrap_or(1));
        // A ring spreads over all ports of a node. In the others, each rank sends through its own.
        let mut rate = ports.rate_for(ranks_per_node);
        if matches!(collective, Collective::Alltoall | Collective::Sendrecv) {
            rate /= ranks_per_node;
        }
        let mut limit = "the ports carry";
        if let Some(link_rate) = self.gpu_link_rate
            && link_rate < rate
        {
            rate = link_rate;
            limit = "a GPU's links carry";
        }
        let floor = if self.gpu_link_rate.is_some() {
            rate * FLOOR_SHARE
        } else {
            ports.fastest_rate * FLOOR_SHARE_OF_ONE_PORT
        };

        let bandwidth = row.bus_bandwidth_bytes_per_second.unwrap_or_default();
        let seconds = row.seconds.unwrap_or_default();
        let latency = LATENCY_SECONDS + LATENCY_SECONDS_PER_RANK * ranks;
        let is_below_floor = seconds > latency + bandwidth * seconds / floor;
        // Only the allreduce, as the node has set it up, is known to reach the floor.
        let has_floor = collective == Collective::AllReduce && request.preset.is_none();
        let detail = format!(
            "{} is {:.1}% of the {} that {limit}; large sizes should reach {:.0}%",
            show(bandwidth),
            100.0 * bandwidth / rate,
            show(rate),
            100.0 * HEALTHY_SHARE
        );
        Comparison {
            yardstick: Yardstick {
                kind: YardstickKind::Ports,
                minimum_bytes_per_second: rate * HEALTHY_SHARE,
                is_met: bandwidth >= rate * HEALTHY_SHARE,
                detail,
                is_far_off: bandwidth < floor,
            },
            is_problem: has_floor && is_below_floor,
        }
    }
}

struct Comparison {
    yardstick: Yardstick,
    is_problem: bool,
}

fn with_minimum(row: &Row, minimum: f64) -> Comparison {
    let bandwidth = row.bus_bandwidth_bytes_per_second.unwrap_or_default();
    let is_met = bandwidth >= minimum;
    let relation = if is_met { "reaches" } else { "is below" };
    let detail = format!(
        "{} {relation} the given minimum of {}",
        show(bandwidth),
        show(minimum)
    );
    Comparison {
        yardstick: Yardstick {
            kind: YardstickKind::Given,
            minimum_bytes_per_second: minimum,
            is_met,
            detail,
            is_far_off: !is_met,
        },
        is_problem: !is_met,
    }
}

fn next_step(request: &Request) -> &'static str {
    if request.isolate {
        "Look at what the nodes have in common: the path that NCCL took, its settings and the fabric. Run `linkpulse doctor`."
    } else {
        "Run `linkpulse bench allreduce --isolate` on the same nodes, to name the slow ones."
    }
}

fn show(bytes_per_second: f64) -> String {
    Unit::BytesPerSecond.format(bytes_per_second)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::{GIB, MIB};

    /// The status of an allreduce on two nodes, each with eight GPUs and eight 400 Gb/s ports.
    fn status(size_bytes: u64, bus_bandwidth: f64) -> Status {
        let mut run = Run::new("linkpulse", None, None);
        run.nodes = Some(2);
        run.ranks = Some(16);
        run.rows.push(Row {
            size_bytes,
            seconds: Some(size_bytes as f64 * Collective::AllReduce.bus_factor(16) / bus_bandwidth),
            bus_bandwidth_bytes_per_second: Some(bus_bandwidth),
            ..Row::default()
        });
        let mut report = Report::new();
        report.runs.push(run);
        report.gpu_link_rate = Some(450e9);
        report.allocation.ports = Some(Ports {
            total_rate: 400e9,
            fastest_rate: 50e9,
            gpus: 8,
        });
        report.judge(&Request::new(Transfer::Collective(Collective::AllReduce)));
        report.status
    }

    #[test]
    fn a_slow_run_is_never_healthy_and_a_problem_once_latency_cannot_explain_it() {
        assert_eq!(status(GIB, 250e9), Status::Healthy);
        assert_eq!(status(GIB, 190e9), Status::Unknown);
        assert_eq!(status(GIB, 48e9), Status::Problem);
        assert_eq!(status(16 * MIB, 2.4e9), Status::Problem);
        assert_eq!(status(MIB, 2.4e9), Status::Unknown);
    }
}
