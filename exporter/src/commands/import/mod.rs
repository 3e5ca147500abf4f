//! `linkpulse import`: judges benchmarks' logs against each other, and against their own history.

mod json;
mod notices;
pub mod series;

use std::process::ExitCode;

use linkpulse_core::Status;
use linkpulse_core::import::Imports;

use self::json::JsonStream;
use self::notices::Notices;
use self::series::Series;
use super::output::{print, warn};
use crate::cli::Import;
use crate::config::Config;
use crate::input;
use crate::render::count_of;

pub fn run(config: &Config, arguments: &Import) -> anyhow::Result<ExitCode> {
    let mut notices = Notices::new(arguments);
    let series = if arguments.output.json {
        let mut json = JsonStream::new();
        let judged = read_and_judge(config, arguments, &mut notices, Some(&mut json));
        // The document is closed even after an error.
        json.finish(judged.as_deref().unwrap_or_default())?;
        judged?
    } else {
        let series = read_and_judge(config, arguments, &mut notices, None)?;
        print_table(&series, arguments)?;
        series
    };

    let status = if series.iter().any(Series::is_problem) {
        Status::Problem
    } else if notices.has_unreadable_runs() {
        Status::Unknown
    } else {
        Status::Healthy
    };
    Ok(super::exit_code(status))
}

fn read_and_judge(
    config: &Config,
    arguments: &Import,
    notices: &mut Notices,
    mut json: Option<&mut JsonStream>,
) -> anyhow::Result<Vec<Series>> {
    let mut imports = Imports::new(arguments.name.as_deref());
    for file in &arguments.files {
        imports.begin_file(&file.display().to_string());
        let read = input::each_run(file, |mut run| {
            run.nodes = run.nodes.or(arguments.nodes);
            notices.review(file, &run);
            if let Some(json) = &mut json {
                json.add_run(&run)?;
            }
            imports.add(&run)?;
            Ok(())
        });
        let is_of_file = |error: &anyhow::Error| {
            error.is::<input::NoRuns>() || error.is::<input::UnreadableLog>()
        };
        match read {
            // One node's empty or broken log must not hide the others' results.
            Err(error) if arguments.files.len() > 1 && is_of_file(&error) => {
                notices.note_file_without_runs(&error)
            }
            read => read?,
        }
    }
    if imports.copies() > 0 {
        warn(&format!(
            "left out {}, as the same log counts once",
            count_of(imports.copies(), "repeated result")
        ));
    }
    if arguments.dry_run {
        series::compare(config, &imports)
    } else {
        series::record(config, &imports)
    }
}

fn print_table(series: &[Series], arguments: &Import) -> std::io::Result<()> {
    if series.is_empty() {
        return Ok(());
    }
    let mut text = series::table(series);
    let remarks = series::remarks(series);
    if !remarks.is_empty() {
        text += &format!("\n\n{remarks}");
    }
    if arguments.dry_run {
        text += "\n\nNothing was recorded.";
    }
    print(&text)
}
