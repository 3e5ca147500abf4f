//! The file that perftest writes with `--out_json`.

use serde_json::Value;

use super::json_runs::number;

use super::{MICROSECOND, add_row, fail, measurement};
use crate::model::units::{BYTES_PER_GIGABIT, MIB};
use crate::model::{Reason, Row, Run, text};

/// A bandwidth is within this factor of its messages' size times their rate. Both are rounded.
const ROUNDING: f64 = 2.0;

/// Its series is that of the same run's text.
pub(super) fn run(document: &Value, line: u64) -> Run {
    let info = &document["test_info"];
    let test = info["test"]
        .as_str()
        .map(|name| text::slug(name.trim_start_matches("RDMA_").trim_end_matches("_Test")));
    let mut run = Run::new("perftest", test.as_deref(), Some(line));
    run.ranks = Some(2);
    run.variant = variants(info);
    run.add_to_identity(&document["results"].to_string());
    match row(&document["results"]) {
        Ok(row) => add_row(&mut run, row, line),
        Err(why) => fail(&mut run, line, Reason::Unreadable, why),
    }
    run
}

fn variants(info: &Value) -> Vec<String> {
    let mut variants = Vec::new();
    variants.extend(info["Device"].as_str().map(text::slug));
    if !info["cuda_device"].is_null() || info["Use_ROCm_memory"] == "ON" {
        variants.push("gpu".to_owned());
    }
    if let Some(count @ 2..) = info["Number_of_qps"].as_u64() {
        variants.push(format!("{count}qps"));
    }
    if let Some(connection) = info["Connection_type"].as_str()
        && connection != "RC"
    {
        variants.push(text::slug(connection));
    }
    variants
}

fn row(results: &Value) -> Result<Row, &'static str> {
    let size_bytes = results["MsgSize"]
        .as_u64()
        .ok_or("the result has no MsgSize; run without --output")?;
    let mut row = Row {
        size_bytes,
        ..Row::default()
    };
    if let Some(average) = number(&results["BW_average"]) {
        let messages_per_second = number(&results["MsgRate"]).unwrap_or(0.0) * 1e6;
        let bandwidth = in_bytes_per_second(average, size_bytes as f64 * messages_per_second);
        row.bandwidth_bytes_per_second =
            Some(bandwidth.ok_or("MsgRate does not show the unit of BW_average")?);
    } else {
        let microseconds = number(&results["t_typical"]).or(number(&results["t_avg"]));
        let seconds = microseconds.and_then(|time| measurement(time * MICROSECOND));
        row.seconds = Some(seconds.ok_or("the result has neither a bandwidth nor a time")?);
    }
    Ok(row)
}

/// The file does not name its unit. Only one of the two that perftest has fits the rate of messages.
fn in_bytes_per_second(average: f64, by_messages: f64) -> Option<f64> {
    let fitting = by_messages / ROUNDING..=by_messages * ROUNDING;
    [MIB as f64, BYTES_PER_GIGABIT]
        .into_iter()
        .filter_map(|unit| measurement(average * unit))
        .find(|bandwidth| fitting.contains(bandwidth))
}
