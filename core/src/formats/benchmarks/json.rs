//! The JSON of nccl-tests, of rccl-tests and of `linkpulse bench`.

use std::collections::BTreeSet;
use std::io::{self, BufRead};

use serde_json::Value;

use super::collective::{self, Shape};
use super::lines::Lines;
use super::{add_row, at};
use crate::model::{Reason, Row, Run, text};

const MAX_BYTES: usize = 16 << 20;

pub(super) fn begins(line: &str) -> bool {
    let mut marks = line.chars().filter(|mark| *mark != ' ');
    matches!((marks.next(), marks.next()), (Some('{'), None | Some('"')) | (Some('['), None | Some('{')))
}

/// Takes the rest of the file, or of its Markdown fence.
pub(super) fn read(mut text: String, lines: &mut Lines<impl BufRead>) -> io::Result<Vec<Run>> {
    let first = lines.number;
    loop {
        text.extend((!lines.is_cut).then_some('\n'));
        match lines.next()?.filter(|line| !line.trim_start().starts_with("```")) {
            Some(line) if text.len() + line.len() > MAX_BYTES => {
                return Err(io::Error::other(format!("JSON can be at most {} MiB", MAX_BYTES >> 20)));
            }
            Some(line) => text.push_str(&line),
            None => break,
        }
    }
    let (mut runs, mut records) = (Vec::new(), Vec::new());
    for document in serde_json::Deserializer::from_str(text.trim_end()).into_iter::<Value>() {
        match document {
            Ok(Value::Array(list)) => records.extend(list),
            Ok(record) if record["busBw"].is_number() => records.push(record),
            Ok(ours) if ours["runs"].is_array() => runs.extend(of_linkpulse(ours, first)),
            Ok(document) if document["config"].is_object() => runs.extend(of_nccl_tests(&document, first)),
            Ok(_) => {}
            Err(error) => {
                let why =
                    if error.is_eof() { "the JSON ends early, as after a run that died" } else { "this is not JSON" };
                runs.push(unreadable(first + (error.line() as u64).saturating_sub(1), why));
            }
        }
    }
    runs.extend(of_rccl_tests(&records, first));
    Ok(runs)
}

fn unreadable(line: u64, why: impl std::fmt::Display) -> Run {
    let mut run = Run::new("unknown", None, Some(line));
    run.spoil(at(line, Reason::Unreadable, why));
    run
}

fn of_linkpulse(mut document: Value, line: u64) -> Vec<Run> {
    let checked = |mut run: Run| {
        std::mem::take(&mut run.rows).into_iter().for_each(|row| add_row(&mut run, row, line));
        Run { detail: text::one_line(&run.detail), line: Some(line), ..run }
    };
    match serde_json::from_value::<Vec<Run>>(document["runs"].take()) {
        Ok(runs) => runs.into_iter().map(checked).collect(),
        Err(error) => vec![unreadable(line, error)],
    }
}

/// Numbers also come as strings.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

fn row(size: &Value, [time, bandwidth, bus]: [&Value; 3], wrong: [&Value; 2]) -> Option<Row> {
    let size_bytes = size.as_u64()?;
    let read = |value, scale: f64| {
        let read = number(value).map(|number| number * scale).filter(|number| number.is_finite() && *number >= 0.0);
        read.or((size_bytes == 0).then_some(0.0))
    };
    Some(Row {
        size_bytes,
        seconds: read(time, 1e-6),
        bandwidth_bytes_per_second: Some(read(bandwidth, 1e9)?),
        bus_bandwidth_bytes_per_second: Some(read(bus, 1e9)?),
        wrong: wrong.into_iter().filter_map(number).map(|count| count as u64).reduce(u64::saturating_add),
        ..Row::default()
    })
}

fn shape(result: &Value) -> Shape {
    Shape {
        kind: text::slug(result["type"].as_str().unwrap_or("float")),
        redop: result["redop"].as_str().map(text::slug),
        root: number(&result["root"]).map(|root| root as i64),
        count: result["count"].as_u64().unwrap_or(0),
        is_checked_in_place: number(&result["out_of_place"]["nwrong"]).map(|_| !result["in_place"]["nwrong"].is_null()),
    }
}

fn is_same_sweep(a: &Value, b: &Value) -> bool {
    let is_same = |key: &&str| a[key] == b[key];
    ["name", "numCycle", "ranks", "nodes", "gpus", "type", "redop", "root"].iter().all(is_same)
        && a["size"].as_u64() <= b["size"].as_u64()
}

fn add(run: &mut Run, row: Option<Row>, line: u64) {
    match row {
        Some(row) => add_row(run, row, line),
        None => run.spoil(at(line, Reason::Unreadable, "a result lacks its size or bandwidth")),
    }
}

fn of_nccl_tests(document: &Value, line: u64) -> Vec<Run> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let program = document["args"][0].as_str().filter(|program| program.contains("_perf"));
    let tool = if document["rccl_version"].is_null() { "nccl-tests" } else { "rccl-tests" };
    let mut blank = Run::new(tool, program.map(collective::named).as_deref(), Some(line));
    let devices = list(&document["config"]["devices"]);
    let distinct = |key| devices.iter().map(|device| device[key].to_string()).collect::<BTreeSet<_>>().len() as u32;
    if !devices.is_empty() {
        // It lists the first device of each process.
        let count = |key| number(&document["config"][key]).unwrap_or(1.0);
        let ranks = devices.len() as f64 * count("nthreads") * count("ngpus");
        (blank.ranks, blank.nodes) = (Some(ranks as u32), Some(distinct("hostname")));
        blank.variant.extend((distinct("group") > 1).then(|| format!("{}groups", distinct("group"))));
    }
    let sweep = |results: &[Value]| {
        let mut run = blank.clone();
        for result in results {
            let (out, within) = (&result["out_of_place"], &result["in_place"]);
            let half = if out.is_null() { within } else { out };
            let values = [&half["time"], &half["alg_bw"], &half["bus_bw"]];
            add(&mut run, row(&result["size"], values, [&out["nwrong"], &within["nwrong"]]), line);
        }
        results.last().inspect(|last| shape(last).complete(&mut run));
        run
    };
    let mut runs: Vec<_> = list(&document["results"]).chunk_by(is_same_sweep).map(sweep).collect();
    let has_ended = !runs.is_empty() && document["out_of_bounds"].is_object();
    let mut last = runs.pop().unwrap_or(blank);
    if let Some(count) = number(&document["out_of_bounds"]["count"]).filter(|count| *count > 0.0) {
        last.spoil(at(line, Reason::WrongData, format_args!("{count} out of bounds")));
    }
    if !has_ended {
        let error = document["errors"][0].as_str().unwrap_or_default();
        last.spoil(at(line, Reason::Crashed, format_args!("the run has no end. {error}")));
    }
    runs.into_iter().chain([last]).collect()
}

/// It has a record for each half of a row.
fn of_rccl_tests(records: &[Value], line: u64) -> Vec<Run> {
    let count = |value: &Value| value.as_u64().and_then(|count| u32::try_from(count).ok());
    let sweep = |records: &[Value]| {
        let first = records.first().filter(|first| !first["busBw"].is_null())?;
        let mut run = Run::new("rccl-tests", first["name"].as_str().map(collective::named).as_deref(), Some(line));
        // Its ranks are processes.
        let gpus = count(&first["gpusPerRank"]).or(count(&first["gpus"])).unwrap_or(1);
        run.ranks = count(&first["ranks"]).unwrap_or(1).checked_mul(gpus);
        run.nodes = count(&first["nodes"]).or(Some(1));
        for halves in records.chunk_by(|a, b| a["size"] == b["size"] && number(&a["inPlace"]) < number(&b["inPlace"])) {
            let (out, within) = (&halves[0], halves.get(1).unwrap_or(&Value::Null));
            let values = [&out["time"], &out["algBw"], &out["busBw"]];
            add(&mut run, row(&out["size"], values, [&out["wrong"], &within["wrong"]]), line);
        }
        shape(first).complete(&mut run);
        Some(run)
    };
    records.chunk_by(is_same_sweep).filter_map(sweep).collect()
}
