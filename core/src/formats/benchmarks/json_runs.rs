//! The runs in the JSON of nccl-tests, of rccl-tests and of `linkpulse bench`.
//!
//! `line` is always where the JSON begins in the log.

use std::collections::BTreeSet;

use serde_json::Value;

use super::collective::{self, Shape};
use super::{GIGABYTE, MICROSECOND, add_row, fail, measurement};
use crate::model::{Reason, Row, Run, text};

/// The keys whose values are the same throughout a sweep.
const SWEEP_KEYS: [&str; 8] = [
    "name", "numCycle", "ranks", "nodes", "gpus", "type", "redop", "root",
];

/// A run that stands for JSON that cannot be read.
pub(super) fn unreadable(line: u64, why: impl std::fmt::Display) -> Run {
    let mut run = Run::new("unknown", None, Some(line));
    fail(&mut run, line, Reason::Unreadable, why);
    run
}

/// Our own runs get the same checks as any other tool's, since the file may have been edited.
pub(super) fn of_linkpulse(mut document: Value, line: u64) -> Vec<Run> {
    let mut runs: Vec<Run> = match serde_json::from_value(document["runs"].take()) {
        Ok(runs) => runs,
        Err(error) => return vec![unreadable(line, error)],
    };
    let ranks = list(&document["ranks"]);
    let mut hosts = distinct_texts(ranks, "host");
    if hosts.is_empty() {
        hosts.extend(document["system"]["host"].as_str().map(text::one_line));
    }
    for run in &mut runs {
        run.hosts.clone_from(&hosts);
        if let [model] = &distinct_texts(ranks, "model")[..] {
            run.gpu_model = Some(model.clone());
        }
        run.add_to_identity(&document["ranks"][0]["pid"].to_string());
        for row in std::mem::take(&mut run.rows) {
            add_row(run, row, line);
        }
        run.detail = text::one_line(&run.detail);
        run.line = Some(line);
    }
    runs
}

/// One run for each sweep in a document of nccl-tests.
pub(super) fn of_nccl_tests(document: &Value, line: u64) -> Vec<Run> {
    let blank = nccl_run_without_rows(document, line);
    let mut runs: Vec<_> = list(&document["results"])
        .chunk_by(is_same_sweep)
        .map(|results| nccl_sweep(blank.clone(), results, line))
        .collect();

    let has_wrong_rows = runs.iter().any(|run| run.reason == Reason::WrongData);
    // How the program ended is told once, and counts against its last run.
    let has_ended = !runs.is_empty() && document["out_of_bounds"].is_object();
    let mut last = runs.pop().unwrap_or(blank);
    if let Some(count) = number(&document["out_of_bounds"]["count"])
        && count > 0.0
        && !has_wrong_rows
    {
        fail(
            &mut last,
            line,
            Reason::WrongData,
            format!("{count} out of bounds"),
        );
    }
    if !has_ended {
        let error = document["errors"][0].as_str().unwrap_or_default();
        fail(
            &mut last,
            line,
            Reason::Crashed,
            format!("the run has no end. {error}"),
        );
    }
    runs.push(last);
    runs
}

/// What all sweeps of the document have in common.
fn nccl_run_without_rows(document: &Value, line: u64) -> Run {
    let tool = if document["rccl_version"].is_null() {
        "nccl-tests"
    } else {
        "rccl-tests"
    };
    let test = document["args"][0]
        .as_str()
        .filter(|program| program.contains("_perf"))
        .map(collective::from_program_name);
    let mut run = Run::new(tool, test.as_deref(), Some(line));

    // nccl-tests lists the first device of each process.
    let config = &document["config"];
    let processes = list(&config["devices"]);
    if processes.is_empty() {
        return run;
    }
    let threads = number(&config["nthreads"]).unwrap_or(1.0);
    let gpus_per_thread = number(&config["ngpus"]).unwrap_or(1.0);
    run.ranks = Some((processes.len() as f64 * threads * gpus_per_thread) as u32);
    run.nodes = Some(count_distinct(processes, "hostname"));
    run.hosts = distinct_texts(processes, "hostname");
    if let [model] = &distinct_texts(processes, "device_info")[..] {
        run.gpu_model = Some(model.clone());
    }
    let groups = count_distinct(processes, "group");
    if groups > 1 {
        run.variant.push(format!("{groups}groups"));
    }
    run
}

/// Adds the results of one sweep to `run`.
fn nccl_sweep(mut run: Run, results: &[Value], line: u64) -> Run {
    for result in results {
        let out_of_place = &result["out_of_place"];
        let in_place = &result["in_place"];
        let half = if out_of_place.is_null() {
            in_place
        } else {
            out_of_place
        };
        let cells = Cells {
            size: &result["size"],
            time: &half["time"],
            bandwidth: &half["alg_bw"],
            bus_bandwidth: &half["bus_bw"],
            wrong: [&out_of_place["nwrong"], &in_place["nwrong"]],
        };
        cells.add_to(&mut run, line);
    }
    if let Some(last) = results.last() {
        shape(last).complete(&mut run);
    }
    run
}

/// One run for each sweep in the records of rccl-tests, which has a record for each half of a row.
pub(super) fn of_rccl_tests(records: &[Value], line: u64) -> Vec<Run> {
    records
        .chunk_by(is_same_sweep)
        .filter_map(|sweep| rccl_sweep(sweep, line))
        .collect()
}

/// `None` if the records are of something else.
fn rccl_sweep(records: &[Value], line: u64) -> Option<Run> {
    let first = records.first()?;
    if first["busBw"].is_null() {
        return None;
    }
    let test = first["name"].as_str().map(collective::from_program_name);
    let mut run = Run::new("rccl-tests", test.as_deref(), Some(line));
    // What rccl-tests calls ranks are processes.
    let processes = count(&first["ranks"]).unwrap_or(1);
    let gpus_per_process = count(&first["gpusPerRank"])
        .or(count(&first["gpus"]))
        .unwrap_or(1);
    run.ranks = processes.checked_mul(gpus_per_process);
    run.nodes = Some(count(&first["nodes"]).unwrap_or(1));

    for halves in records.chunk_by(are_halves_of_one_row) {
        let out_of_place = &halves[0];
        let in_place = halves.get(1).unwrap_or(&Value::Null);
        let cells = Cells {
            size: &out_of_place["size"],
            time: &out_of_place["time"],
            bandwidth: &out_of_place["algBw"],
            bus_bandwidth: &out_of_place["busBw"],
            wrong: [&out_of_place["wrong"], &in_place["wrong"]],
        };
        cells.add_to(&mut run, line);
    }
    shape(first).complete(&mut run);
    Some(run)
}

fn are_halves_of_one_row(first: &Value, second: &Value) -> bool {
    first["size"] == second["size"] && number(&first["inPlace"]) < number(&second["inPlace"])
}

fn is_same_sweep(previous: &Value, next: &Value) -> bool {
    SWEEP_KEYS.iter().all(|key| previous[key] == next[key])
        && previous["size"].as_u64() <= next["size"].as_u64()
}

/// The values that make a row, whatever the tool calls them.
struct Cells<'a> {
    size: &'a Value,
    time: &'a Value,
    bandwidth: &'a Value,
    bus_bandwidth: &'a Value,
    /// Of each half.
    wrong: [&'a Value; 2],
}

impl Cells<'_> {
    fn add_to(&self, run: &mut Run, line: u64) {
        match self.row() {
            Some(row) => add_row(run, row, line),
            None => fail(
                run,
                line,
                Reason::Unreadable,
                "a result lacks its size or bandwidth",
            ),
        }
    }

    fn row(&self) -> Option<Row> {
        let size_bytes = self.size.as_u64()?;
        // A size of nothing can have no bandwidth at all.
        let fallback = if size_bytes == 0 { Some(0.0) } else { None };
        let wrong = self.wrong.into_iter().filter_map(number);
        Some(Row {
            size_bytes,
            seconds: quantity(self.time, MICROSECOND).or(fallback),
            bandwidth_bytes_per_second: Some(quantity(self.bandwidth, GIGABYTE).or(fallback)?),
            bus_bandwidth_bytes_per_second: Some(
                quantity(self.bus_bandwidth, GIGABYTE).or(fallback)?,
            ),
            wrong: wrong.map(|count| count as u64).reduce(u64::saturating_add),
            ..Row::default()
        })
    }
}

fn shape(result: &Value) -> Shape {
    let is_checked = number(&result["out_of_place"]["nwrong"]).is_some();
    Shape {
        data_type: text::slug(result["type"].as_str().unwrap_or("float")),
        redop: result["redop"].as_str().map(text::slug),
        root: number(&result["root"]).map(|root| root as i64),
        count: result["count"].as_u64().unwrap_or(0),
        is_checked_in_place: is_checked.then(|| !result["in_place"]["nwrong"].is_null()),
    }
}

/// A finite number, which may also come as a string.
pub(super) fn number(value: &Value) -> Option<f64> {
    let number = match value {
        Value::String(text) => text.trim().parse().ok()?,
        other => other.as_f64()?,
    };
    number.is_finite().then_some(number)
}

/// The number times `unit`, if a measurement can be that.
fn quantity(value: &Value, unit: f64) -> Option<f64> {
    measurement(number(value)? * unit)
}

fn count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok()
}

/// The items of an array, and none of anything else.
fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The different texts that the objects have under `key`, in order.
fn distinct_texts(objects: &[Value], key: &str) -> Vec<String> {
    let texts = objects.iter().filter_map(|object| object[key].as_str());
    let distinct: BTreeSet<_> = texts.map(text::one_line).collect();
    distinct.into_iter().collect()
}

/// How many different values the objects have under `key`.
fn count_distinct(objects: &[Value], key: &str) -> u32 {
    let values: BTreeSet<_> = objects
        .iter()
        .map(|object| object[key].to_string())
        .collect();
    values.len() as u32
}
