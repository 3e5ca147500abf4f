//! Prints a collective's sweep in nccl-tests' own form, so that its parsers go on working.

use linkpulse_core::Reason;
use linkpulse_core::bench::{Collective, Report, Request, Seat};
use linkpulse_core::import::{Row, Run};

const COLUMNS: &str = "\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)";

const BYTES_PER_FLOAT: u64 = 4;
const BYTES_PER_GIGABYTE: f64 = 1e9;
const MICROSECONDS_PER_SECOND: f64 = 1e6;

/// The lines before the first row.
pub fn head(request: &Request, report: &Report) -> String {
    let mut lines = vec![
        format!(
            "# linkpulse version {} nccl-library={}",
            env!("CARGO_PKG_VERSION"),
            report.library_version.as_deref().unwrap_or("-")
        ),
        format!("# Collective test starting: {}_perf", request.test()),
        parameters_line(request, report),
    ];
    for run in &report.runs {
        if !run.variant.is_empty() {
            lines.push(format!("# Variant: {}", run.variant.join(",")));
        }
    }
    lines.push("#\n# Using devices".to_owned());
    for (rank, gpu) in report.ranks.iter().enumerate() {
        lines.push(rank_line(rank, gpu));
    }
    if let Some(limit) = report.size_limit {
        lines.push(format!(
            "#\n# Reducing maxBytes to {limit} due to memory limitation"
        ));
    }
    for note in &report.notes {
        lines.push(format!("# {note}"));
    }
    if request.duration.is_none() {
        lines.push(COLUMNS.to_owned());
    }
    lines.join("\n")
}

fn parameters_line(request: &Request, report: &Report) -> String {
    let step = match request.step_bytes {
        0 => format!("{}(factor)", request.step_factor),
        bytes => format!("{bytes}(bytes)"),
    };
    format!(
        "# nThread 1 nGpus {} minBytes {} maxBytes {} step: {step} warmup iters: {} iters: {} agg iters: 1 validation: 1 graph: 0",
        gpus_of_first_process(&report.ranks),
        request.min_bytes,
        request.max_bytes,
        request.warmups,
        request.iterations
    )
}

fn gpus_of_first_process(ranks: &[Seat]) -> usize {
    let Some(first) = ranks.first() else {
        return 0;
    };
    ranks
        .iter()
        .filter(|gpu| gpu.host == first.host && gpu.pid == first.pid)
        .count()
}

fn rank_line(rank: usize, gpu: &Seat) -> String {
    let device = gpu.index.unwrap_or(0);
    let bus = gpu.address.trim_end_matches(".0");
    format!(
        "#  Rank {rank:2} Group  0 Pid {:6} on {:>10} device {device:2} [{bus}] {}",
        gpu.pid, gpu.host, gpu.model
    )
}

pub fn row(collective: Collective, ranks: u32, row: &Row) -> String {
    let size = row.size_bytes;
    let count = size / BYTES_PER_FLOAT / u64::from(collective.shares(ranks));
    let redop = if collective.sums() || collective == Collective::Sendrecv {
        "sum"
    } else {
        "none"
    };
    let bus_factor = collective.bus_factor(ranks);

    let mut line = format!("{size:12}  {count:12}     float  {redop:>6}      -1");
    if let Some(seconds) = row.seconds {
        line += &result_columns(size, bus_factor, seconds, wrong_out_of_place(row));
    }
    if let Some(in_place) = row.in_place {
        line += &result_columns(size, bus_factor, in_place.seconds, in_place.wrong);
    }
    line
}

/// A row's own count of wrong elements includes those in place.
fn wrong_out_of_place(row: &Row) -> u64 {
    let in_place = row.in_place.map_or(0, |in_place| in_place.wrong);
    row.wrong.unwrap_or(0).saturating_sub(in_place)
}

/// The columns `time`, `algbw`, `busbw` and `#wrong`.
fn result_columns(size_bytes: u64, bus_factor: f64, seconds: f64, wrong: u64) -> String {
    let time = seconds * MICROSECONDS_PER_SECOND;
    let algbw = size_bytes as f64 / seconds / BYTES_PER_GIGABYTE;
    let busbw = algbw * bus_factor;
    // As many as fit in seven characters.
    let decimals = match time {
        ..10_000.0 => 2,
        10_000.0..100_000.0 => 1,
        _ => 0,
    };
    format!("  {time:7.decimals$}  {algbw:6.2}  {busbw:6.2}  {wrong:6}")
}

/// The lines after the last row.
pub fn summary(run: &Run) -> String {
    if !matches!(run.reason, Reason::Measured | Reason::WrongData) {
        // Standard error has the cause in full.
        return format!("# Test failure: {}", run.reason);
    }
    let wrong_rows = run
        .rows
        .iter()
        .filter(|row| row.wrong.unwrap_or(0) > 0)
        .count();
    let verdict = if wrong_rows == 0 { "OK" } else { "FAILED" };
    let total: f64 = run.rows.iter().filter_map(mean_bus_bandwidth).sum();
    let average = total / run.rows.len().max(1) as f64 / BYTES_PER_GIGABYTE;
    let test = run.test.as_deref().unwrap_or_default();
    format!(
        "# Out of bounds values : {wrong_rows} {verdict}\n\
         # Avg bus bandwidth    : {average:.4}\n\
         #\n\
         # Collective test concluded: {test}_perf"
    )
}

/// The mean of a row's bus bandwidths out of place and in place.
fn mean_bus_bandwidth(row: &Row) -> Option<f64> {
    let out_of_place = row.bus_bandwidth_bytes_per_second?;
    let in_place_speedup = row.seconds? / row.in_place?.seconds;
    Some(out_of_place * (1.0 + in_place_speedup) / 2.0)
}
