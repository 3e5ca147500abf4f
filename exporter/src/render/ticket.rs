//! The ticket that `report` prints: all that a vendor asks for, in Markdown.

use linkpulse_core::hardware::{GpuInfo, NicInfo, PciDevice, Topology};
use linkpulse_core::history::History;
use linkpulse_core::{Finding, Outcome, Snapshot, Timestamp};

use super::history::{EVENTS_HEADER, Summary, event_row, hour};
use super::markdown::{bullets, escape, table};
use super::values::{gigabits, or_dash, percent};
use super::{GpuNames, finding_subject, is_low, under_jobs, verdict, verdict_line};

/// Trackers refuse a long ticket.
const MAX_EVENTS: usize = 60;
const MAX_SERIES_BY_DAY: usize = 4;
/// A series that has once been below this share of its baseline is shown day by day.
const NOTABLE_RATIO: f64 = 0.9;

pub struct Ticket<'a> {
    pub snapshot: &'a Snapshot,
    /// Where the snapshot is from, and what could not be read.
    pub notes: Vec<String>,
    pub chassis: Vec<(&'static str, String)>,
    pub history: &'a History,
    pub since: Timestamp,
}

impl Ticket<'_> {
    pub fn to_markdown(&self) -> String {
        let snapshot = self.snapshot;
        let no_topology = Topology::default();
        let topology = snapshot.topology.as_deref().unwrap_or(&no_topology);
        let gpus = GpuNames::of(Some(topology));
        let host = snapshot.host.as_deref().unwrap_or("this node");
        let findings: Vec<_> = snapshot
            .findings
            .iter()
            .map(|finding| describe(finding, &gpus))
            .collect();
        let sections = [
            ("Findings", bullets(&findings)),
            ("Machine", self.machine(topology)),
            ("GPUs", gpus_table(topology)),
            ("Adapters", adapters_table(topology)),
            (
                "Differences from the accepted topology",
                differences(snapshot),
            ),
            (
                "Kernel events since the boot",
                kernel_events(snapshot, &gpus),
            ),
            ("Error counters", counters(snapshot, &gpus)),
            ("Readings and baselines", self.readings(&gpus)),
            ("Not measured", not_measured(snapshot)),
            ("Low readings, day by day", self.low_series_by_day(&gpus)),
            ("Events", self.events(&gpus)),
        ];
        let mut parts = vec![
            format!("# {}: {}", escape(host), escape(&verdict_line(snapshot))),
            format!(
                "Written on {} by linkpulse {}. All times are UTC, and the history is from {} on. {}",
                Timestamp::now(),
                env!("CARGO_PKG_VERSION"),
                hour(self.since),
                escape(&self.notes.join(" "))
            )
            .trim_end()
            .to_owned(),
        ];
        parts.extend(sections.map(|(title, text)| format!("## {title}\n\n{text}")));
        parts.join("\n\n")
    }

    fn machine(&self, topology: &Topology) -> String {
        let fact = |name: &str, value: &str| vec![name.to_owned(), value.to_owned()];
        let mut rows: Vec<_> = self
            .chassis
            .iter()
            .map(|(name, value)| fact(name, value))
            .collect();
        let nccl_settings = topology.host.nccl_settings.iter().flatten();
        let software = topology.host.software.iter().chain(nccl_settings);
        rows.extend(software.map(|(name, value)| fact(name, value)));
        table(&["", ""], &rows)
    }

    fn readings(&self, gpus: &GpuNames) -> String {
        let past = Summary::by(&self.history.readings, |hour| {
            (hour.probe, hour.target.as_str(), hour.measure)
        });
        let mut rows = Vec::new();
        for probe in &self.snapshot.probes {
            for reading in &probe.readings {
                let unit = reading.measure.unit();
                let past = past.get(&(probe.probe, reading.target.as_str(), reading.measure));
                let cells = vec![
                    probe.probe_code().to_owned(),
                    gpus.describe(&reading.target),
                    reading.measure_code().to_owned(),
                    unit.format(reading.value),
                    or_dash(reading.baseline, |baseline| unit.format(baseline)),
                    or_dash(reading.ratio, percent),
                    verdict(reading),
                    hour(reading.measured_at),
                    or_dash(past, |past| past.values().join(", ")),
                ];
                rows.push((!is_low(reading), cells));
            }
        }
        rows.sort_by_key(|(is_normal, _)| *is_normal);
        let rows: Vec<_> = rows.into_iter().map(|(_, cells)| cells).collect();
        let header = [
            "probe",
            "target",
            "measure",
            "last",
            "baseline",
            "ratio",
            "verdict",
            "measured",
            "lowest, mean, highest",
        ];
        table(&header, &rows)
    }

    fn low_series_by_day(&self, gpus: &GpuNames) -> String {
        let hours = &self.history.readings;
        let overall = Summary::by(hours, |hour| {
            (hour.probe, hour.target.as_str(), hour.measure)
        });
        let mut low: Vec<_> = overall
            .iter()
            .filter_map(|(series, summary)| Some((summary.worst_ratio()?, *series)))
            .collect();
        low.retain(|(ratio, _)| *ratio < NOTABLE_RATIO);
        low.sort_by(|a, b| a.0.total_cmp(&b.0));
        low.truncate(MAX_SERIES_BY_DAY);

        let by_day = Summary::by(hours, |reading| {
            let day: String = hour(reading.hour)
                .chars()
                .take_while(|c| *c != ' ')
                .collect();
            (
                (reading.probe, reading.target.as_str(), reading.measure),
                day,
            )
        });
        let mut rows = Vec::new();
        for ((series, day), summary) in by_day {
            if low.iter().any(|(_, notable)| *notable == series) {
                let (probe, target, measure) = series;
                let name = format!("{probe} {measure} on {}", gpus.describe(target));
                let [min, mean, max] = summary.values();
                rows.push(vec![
                    name,
                    day,
                    summary.samples(),
                    min,
                    mean,
                    max,
                    summary.baseline(),
                ]);
            }
        }
        table(
            &[
                "series", "day", "samples", "lowest", "mean", "highest", "baseline",
            ],
            &rows,
        )
    }

    /// Tenants' names are none of a vendor's business, except where a finding came under a job.
    fn events(&self, gpus: &GpuNames) -> String {
        let of_node = self
            .history
            .events
            .iter()
            .filter(|event| !event.is_of_job());
        let rows: Vec<_> = of_node.map(|event| event_row(event, gpus).1).collect();
        let left_out = rows.len().saturating_sub(MAX_EVENTS);
        let latest = table(&EVENTS_HEADER, &rows[left_out..]);
        if left_out == 0 {
            return latest;
        }
        format!("`linkpulse history` has {left_out} earlier ones.\n\n{latest}")
    }
}

fn describe(finding: &Finding, gpus: &GpuNames) -> String {
    format!(
        "{}: {}, first seen {}{}: {}. {}",
        finding.level_code(),
        finding_subject(finding, gpus),
        finding.first_seen,
        under_jobs(finding),
        finding.evidence,
        finding.action
    )
}

fn text(value: &Option<String>) -> String {
    or_dash(value.clone(), |value| value)
}

/// The address, the slot and the state of the device's own link.
fn place(pci: Option<&PciDevice>) -> [String; 3] {
    let link = pci.and_then(|pci| pci.hops.last()?.link);
    [
        or_dash(pci, |pci| pci.address.clone()),
        or_dash(pci, |pci| text(&pci.slot)),
        or_dash(link, |link| link.to_string()),
    ]
}

fn gpus_table(topology: &Topology) -> String {
    let row = |gpu: &GpuInfo| {
        let links = or_dash(gpu.nvlinks.as_ref(), |links| {
            format!(
                "{} of {}",
                links.iter().filter(|link| link.is_up).count(),
                links.len()
            )
        });
        let facts = [
            text(&gpu.model),
            text(&gpu.serial),
            text(&gpu.uuid),
            text(&gpu.firmware),
            links,
        ];
        [&[gpu.label.clone()][..], &place(gpu.pci.as_ref()), &facts].concat()
    };
    let header = [
        "", "address", "slot", "pcie", "model", "serial", "uuid", "firmware", "links up",
    ];
    table(&header, &topology.gpus.iter().map(row).collect::<Vec<_>>())
}

fn adapters_table(topology: &Topology) -> String {
    let row = |nic: &NicInfo| {
        let mut ports = Vec::new();
        for port in &nic.ports {
            let mut state = match port.is_active {
                Some(false) => format!("{}: inactive", port.port),
                _ => format!(
                    "{}: {}",
                    port.port,
                    or_dash(port.rate_bytes_per_second, gigabits)
                ),
            };
            if let Some(far_end) = &port.switch {
                state += &format!(" to {far_end}");
            }
            ports.push(state);
        }
        let facts = [
            text(&nic.model),
            text(&nic.guid),
            text(&nic.firmware),
            ports.join("; "),
        ];
        [
            &[nic.device().to_owned()][..],
            &place(nic.pci.as_ref()),
            &facts,
        ]
        .concat()
    };
    let header = [
        "", "address", "slot", "pcie", "board", "guid", "firmware", "ports",
    ];
    table(&header, &topology.nics.iter().map(row).collect::<Vec<_>>())
}

fn differences(snapshot: &Snapshot) -> String {
    let each: Vec<_> = snapshot
        .drift
        .iter()
        .map(|drift| format!("{}: {drift}", drift.device))
        .collect();
    bullets(&each)
}

fn kernel_events(snapshot: &Snapshot, gpus: &GpuNames) -> String {
    let mut rows = Vec::new();
    for event in &snapshot.kernel_events {
        rows.push(vec![
            gpus.describe(&event.device),
            format!("{} {}", event.source, event.code),
            event.class.to_string(),
            event.count.to_string(),
            event.first_seen.to_string(),
            event.last_seen.to_string(),
        ]);
    }
    table(
        &["device", "event", "class", "count", "first", "last"],
        &rows,
    )
}

/// Those that are not zero.
fn counters(snapshot: &Snapshot, gpus: &GpuNames) -> String {
    let mut rows = Vec::new();
    let mut add = |device: &str, counter: &str, count: u64| {
        if count > 0 {
            rows.push(vec![
                gpus.describe(device),
                counter.to_owned(),
                count.to_string(),
            ]);
        }
    };
    for gpu in &snapshot.gpu_links {
        for (kind, count) in &gpu.nvlink_errors {
            add(&gpu.device, &format!("NVLink {kind}"), *count);
        }
        add(&gpu.device, "PCIe replays", gpu.pcie_replays.unwrap_or(0));
    }
    for errors in &snapshot.pcie_errors {
        add(&errors.device, "AER correctable", errors.correctable);
        add(&errors.device, "AER nonfatal", errors.nonfatal);
        add(&errors.device, "AER fatal", errors.fatal);
    }
    for port in &snapshot.rdma_ports {
        add(&port.target(), "link downs", port.link_downs);
        for (counter, count) in port.errors() {
            add(&port.target(), counter, count);
        }
    }
    table(&["device", "counter", "count"], &rows)
}

/// One line for each probe that has nothing fresh.
fn not_measured(snapshot: &Snapshot) -> String {
    let mut items = Vec::new();
    for probe in snapshot
        .probes
        .iter()
        .filter(|probe| !probe.fresh || probe.outcome == Outcome::Failed)
    {
        if let Some(target) = probe
            .targets
            .iter()
            .find(|target| target.outcome > Outcome::Ok)
        {
            items.push(format!(
                "{} on {}: {} {}",
                probe.probe_code(),
                target.target,
                target.reason_code(),
                target.detail
            ));
        }
    }
    bullets(&items)
}
