//! Writes a metric in the text format. The `prometheus` crate's encoder is not used, since making
//! its structures would take most of a scrape's time.

use std::fmt::Write;

use super::{Kind, Labels, Metric};
use crate::model::Snapshot;

const ESCAPED_IN_HELP: &[char] = &['\\', '\n'];
const ESCAPED_IN_LABELS: &[char] = &['\\', '\n', '"'];
/// Room for the labels of most series.
const USUAL_LABELS_BYTES: usize = 96;

/// Appends the metric's lines to `text`, if it has any series.
pub(super) fn write(metric: &Metric, snapshot: &Snapshot, text: &mut String) {
    let values = metric.values(snapshot, format_labels);
    if values.is_empty() {
        return;
    }
    let name = &metric.desc.fq_name;
    let kind = match metric.kind {
        Kind::Counter => "counter",
        Kind::Gauge => "gauge",
    };
    text.extend(["# HELP ", name, " "]);
    push_escaped(text, &metric.desc.help, ESCAPED_IN_HELP);
    text.extend(["\n# TYPE ", name, " ", kind, "\n"]);
    for (labels, value) in values {
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{name}{labels} {value}");
    }
}

/// `{a="1",b="2"}`, or nothing for a series without labels.
fn format_labels(labels: Labels) -> String {
    let mut text = String::with_capacity(USUAL_LABELS_BYTES);
    for (name, value) in labels {
        let separator = if text.is_empty() { "{" } else { "," };
        text.extend([separator, name, "=\""]);
        push_escaped(&mut text, value, ESCAPED_IN_LABELS);
        text.push('"');
    }
    if !text.is_empty() {
        text.push('}');
    }
    text
}

fn push_escaped(text: &mut String, raw: &str, escaped: &[char]) {
    // Nearly all text needs no escape, and is copied at once.
    if !raw.bytes().any(|byte| matches!(byte, b'\\' | b'\n' | b'"')) {
        text.push_str(raw);
        return;
    }
    for character in raw.chars() {
        if escaped.contains(&character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use prometheus::TextEncoder;
    use proptest::prelude::*;

    use super::super::family;
    use super::*;
    use crate::model::Catalogue;

    const EMPTY_SNAPSHOT: &str = r#"{
        "status": "unknown", "findings": [], "probes": [], "drift": [], "changes": [],
        "gpu_links": [], "pcie_errors": [], "kernel_events": [], "rdma_ports": [], "pauses": [],
        "storage": {"damaged_files": 0}
    }"#;
    const LABEL_VALUE: &str = r#"[ab"\\\n{},=µ]{0,4}"#;

    proptest! {
        #[test]
        fn it_writes_the_lines_that_the_prometheus_crate_would(
            name in "a|a_total",
            labels in 0..=2_usize,
            series in prop::collection::vec(([LABEL_VALUE; 2], prop::num::f64::ANY), 0..6),
        ) {
            let snapshot = serde_json::from_str(EMPTY_SNAPSHOT).unwrap();
            let mut catalogue = Catalogue::default();
            catalogue.add(&name, &["z", "y"][..labels], "\"One\"\nand \\ two.", move |_, emit| {
                for ([z, y], value) in &series {
                    emit(&[z, y], *value);
                }
            });
            let metric = Metric::new(catalogue.0.remove(0)).unwrap();

            let mut ours = String::new();
            write(&metric, &snapshot, &mut ours);
            let family = family::of(&metric, &snapshot);
            let theirs = TextEncoder::new().encode_to_string(family.as_slice()).unwrap();
            prop_assert_eq!(ours.len(), theirs.len());
            prop_assert_eq!(BTreeSet::from_iter(ours.lines()), BTreeSet::from_iter(theirs.lines()));
        }
    }
}
