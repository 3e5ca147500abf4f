//! What `bench` prints. A collective's sweep is in nccl-tests' own form, so that its parsers go on working.

use linkpulse_core::bench::{Collective, Report, Request, Transfer};
use linkpulse_core::import::{Row, Run};
use linkpulse_core::settings::spell_size;
use linkpulse_core::{Reason, Unit};

use crate::render::{self, or_dash};

const COLUMNS: &str = "\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)";

pub fn head(request: &Request, report: &Report) -> String {
    let here = report.ranks.iter().filter(|seat| seat.host == report.ranks[0].host && seat.pid == report.ranks[0].pid);
    let step = match request.step_bytes {
        0 => format!("{}(factor)", request.step_factor),
        bytes => format!("{bytes}(bytes)"),
    };
    let mut lines = vec![
        format!(
            "# linkpulse version {} nccl-library={}",
            env!("CARGO_PKG_VERSION"),
            report.library_version.as_deref().unwrap_or("-")
        ),
        format!("# Collective test starting: {}_perf", request.test()),
        format!(
            "# nThread 1 nGpus {} minBytes {} maxBytes {} step: {step} warmup iters: {} iters: {} agg iters: 1 validation: 1 graph: 0",
            here.count(),
            request.min_bytes,
            request.max_bytes,
            request.warmups,
            request.iterations
        ),
    ];
    let variants = report.runs.iter().filter(|run| !run.variant.is_empty());
    lines.extend(variants.map(|run| format!("# Variant: {}", run.variant.join(","))));
    lines.push("#\n# Using devices".to_owned());
    lines.extend(report.ranks.iter().enumerate().map(|(rank, seat)| {
        let (device, bus) = (seat.index.unwrap_or(0), seat.address.trim_end_matches(".0"));
        format!(
            "#  Rank {rank:2} Group  0 Pid {:6} on {:>10} device {device:2} [{bus}] {}",
            seat.pid, seat.host, seat.model
        )
    }));
    lines.extend(report.size_limit.map(|limit| format!("#\n# Reducing maxBytes to {limit} due to memory limitation")));
    lines.extend(report.notes.iter().map(|note| format!("# {note}")));
    lines.extend(request.duration.is_none().then(|| COLUMNS.to_owned()));
    lines.join("\n")
}

pub fn row(collective: Collective, ranks: u32, row: &Row) -> String {
    let half = |seconds: f64, wrong: u64| {
        let (microseconds, bandwidth) = (seconds * 1e6, row.size_bytes as f64 / seconds / 1e9);
        let decimals = [10_000.0, 100_000.0].iter().filter(|limit| microseconds < **limit).count();
        format!(
            "  {microseconds:7.decimals$}  {bandwidth:6.2}  {:6.2}  {wrong:6}",
            bandwidth * collective.bus_factor(ranks)
        )
    };
    let count = row.size_bytes / 4 / u64::from(collective.shares(ranks));
    let redop = if collective.sums() || collective == Collective::Sendrecv { "sum" } else { "none" };
    let wrong_out_of_place = row.wrong.unwrap_or(0).saturating_sub(row.in_place.map_or(0, |half| half.wrong));
    let halves = row.seconds.map(|seconds| half(seconds, wrong_out_of_place)).into_iter();
    let halves: String = halves.chain(row.in_place.map(|in_place| half(in_place.seconds, in_place.wrong))).collect();
    format!("{:12}  {count:12}     float  {redop:>6}      -1{halves}", row.size_bytes)
}

/// What follows the last row.
pub fn foot(request: &Request, report: &Report) -> String {
    let mut lines = Vec::new();
    for run in &report.runs {
        match request.transfer {
            Transfer::Collective(_) if request.duration.is_none() => lines.push(summary(run)),
            _ if run.rows.is_empty() => {}
            _ => {
                let (header, rows) = results(run);
                let numeric = 1..header.len();
                lines.push(format!("\n{}\n{}\n", title(run), render::table(header, numeric, rows.into_iter())));
            }
        }
    }
    lines.extend(report.path.iter().map(|path| format!("# Path: {}", path.detail)));
    lines.extend(report.notes.iter().filter(|_| !report.targets.is_empty()).cloned());
    lines.join("\n")
}

fn summary(run: &Run) -> String {
    if !matches!(run.reason, Reason::Measured | Reason::WrongData) {
        return format!("# Test failure: {}", run.detail);
    }
    let wrong = run.rows.iter().filter(|row| row.wrong > Some(0)).count();
    let both_ways =
        |row: &Row| Some(row.bus_bandwidth_bytes_per_second? * (1.0 + row.seconds? / row.in_place?.seconds) / 2.0);
    let mean = run.rows.iter().filter_map(both_ways).sum::<f64>() / run.rows.len().max(1) as f64;
    format!(
        "# Out of bounds values : {wrong} {}\n# Avg bus bandwidth    : {:.4}\n#\n# Collective test concluded: {}_perf",
        if wrong == 0 { "OK" } else { "FAILED" },
        mean / 1e9,
        run.test.as_deref().unwrap_or_default()
    )
}

pub fn title(run: &Run) -> String {
    let count = run
        .rows
        .iter()
        .filter_map(|row| Some(format!("{} operations of {}", row.spread?.operations, spell_size(row.size_bytes))));
    run.test.iter().chain(&run.variant).cloned().chain(count).collect::<Vec<_>>().join(", ")
}

/// A header and rows, for people.
pub fn results(run: &Run) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let time = |seconds| or_dash(seconds, |seconds| Unit::Seconds.format(seconds));
    let rate = |rate| or_dash(rate, |rate| Unit::BytesPerSecond.format(rate));
    if let [Row { spread: Some(spread), seconds: Some(mean), bus_bandwidth_bytes_per_second: Some(bus), .. }] =
        run.rows[..]
    {
        let times = [
            ("minimum", spread.min_seconds),
            ("mean", mean),
            ("p50", spread.p50_seconds),
            ("p99", spread.p99_seconds),
            ("maximum", spread.max_seconds),
        ];
        let rows =
            times.map(|(name, seconds)| vec![name.to_owned(), time(Some(seconds)), rate(Some(bus * mean / seconds))]);
        return (vec!["", "TIME", "BUS BANDWIDTH"], rows.into());
    }
    let is_collective = run.rows.iter().any(|row| row.bus_bandwidth_bytes_per_second.is_some());
    let cells = |row: &Row| {
        let bandwidth = row.bus_bandwidth_bytes_per_second.or(row.bandwidth_bytes_per_second);
        vec![
            spell_size(row.size_bytes),
            time(row.seconds),
            rate(bandwidth),
            or_dash(row.wrong, |wrong| wrong.to_string()),
        ]
    };
    let header = if is_collective {
        ["SIZE", "TIME", "BUS BANDWIDTH", "WRONG"]
    } else {
        ["SIZE", "LATENCY", "BANDWIDTH", "WRONG"]
    };
    (header.into(), run.rows.iter().map(cells).collect())
}

/// The request and what it comes to on this node, as names and values.
pub fn settings(request: &Request, report: &Report) -> Vec<(&'static str, String)> {
    let sizes = match report.sizes[..] {
        [] => String::new(),
        [only] => spell_size(only),
        [first, .., last] => format!("{} from {} to {}", report.sizes.len(), spell_size(first), spell_size(last)),
    };
    let each = match request.duration {
        Some(time) => format!("for {}", humantime::format_duration(time)),
        None => format!("{} operations after {} to warm up", request.iterations, request.warmups),
    };
    let variables: Vec<_> = report.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let group = request.group.iter().map(|group| {
        format!("node rank {} of {}, meeting at {} port {}", group.rank, group.size, group.host, group.port)
    });
    let mut settings = vec![
        ("test", request.test().to_owned()),
        ("sizes", sizes),
        ("each size", each),
        ("targets", report.targets.join(", ")),
        ("process", group.collect()),
    ];
    if matches!(request.transfer, Transfer::Collective(_)) {
        let preset = request.preset.map_or("the node's own settings", |preset| preset.code());
        settings.extend([
            ("network", request.network.to_string()),
            ("optimization", preset.to_owned()),
            ("variables", variables.join(" ")),
        ]);
    }
    settings.extend(request.force.then(|| ("forced", "yes; a job may have shared the devices".to_owned())));
    settings.retain(|(_, value)| !value.is_empty());
    settings
}

pub fn plan(request: &Request, report: &Report) -> String {
    let gpus = report.ranks.iter().map(|seat| ["GPU".to_owned(), format!("{} {}", seat.address, seat.model)]);
    let rows = settings(request, report).into_iter().map(|(name, value)| [name.to_owned(), value]);
    render::table(["PLAN", ""], 0..0, rows.chain(gpus))
}
