//! The status page. It has no script and loads nothing, and the templates escape whatever goes into them.

mod history;
mod jobs;
mod matrix;
mod runbooks;
mod tables;

use linkpulse_core::history::Event;
use linkpulse_core::{Finding, Snapshot, Status};
use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use self::runbooks::runbooks;
use crate::render::{self, GpuNames, age};

pub fn render(node: &str, snapshot: &Snapshot, events: &[Event]) -> String {
    let gpus = GpuNames::of(snapshot.topology.as_deref());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="10";
                link rel="icon" href="data:,";
                title { (snapshot.status) " · " (node) " · linkpulse" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (headline(node, snapshot))
                @for item in &snapshot.findings { (finding(item, &gpus)) }
                (jobs::render(&snapshot.jobs))
                (tables::not_measured(snapshot))
                (tables::events(events, &gpus))
                @if let Some(topology) = &snapshot.topology { (matrix::render(topology, snapshot)) }
                @for probe in &snapshot.probes { (tables::readings(probe, &gpus)) }
                (tables::fabric(&snapshot.fabric))
                (tables::differences("drift", "Drift", &snapshot.drift))
                (tables::differences("changes", "Accepted changes", &snapshot.changes))
                footer {
                    "linkpulse " (env!("CARGO_PKG_VERSION")) " · " a href="metrics" { "metrics" } " · " a href="api/v1/status" { "JSON" }
                    " · " a href="runbooks" { "runbooks" }
                }
            }
        }
    };
    page.into_string()
}

fn headline(node: &str, snapshot: &Snapshot) -> Markup {
    html! {
        header {
            h1 { span #verdict class=(snapshot.status) { (snapshot.status) } " " (node) }
            @if let Some(node) = &snapshot.node {
                p.quiet { (node.hardware_class) @if !node.driver_version.is_empty() { ", driver " (node.driver_version) } }
            }
            @if snapshot.status == Status::Unknown { p { "Why it is unknown: " (render::why_unknown(snapshot)) "." } }
            @for pause in &snapshot.pauses { p { (render::pause(pause)) } }
            @for trouble in render::own_troubles(snapshot) { p { (trouble) } }
        }
    }
}

fn finding(finding: &Finding, gpus: &GpuNames) -> Markup {
    html! {
        article class=(finding.level) {
            h2 { (finding.cause) " on " code { (finding.device) } }
            p.quiet {
                (finding.level) ", first seen " (age(finding.first_seen)) " ago" (render::under_jobs(finding))
                @if let Some(indexes) = gpus.indexes(&finding.device) { ", GPU " (indexes) }
                @if let Some(serial) = &finding.serial { ", serial " (serial) }
                @if let Some(slot) = &finding.slot { ", slot " (slot) }
            }
            p { (finding.evidence) }
            p { strong { (finding.action) } }
        }
    }
}
