//! Sorts the lines of a paste by who wrote them, and takes off what was put around them.

use std::collections::{BTreeMap, HashSet};

use super::prefix;
use crate::model::{InvalidInput, text};

/// Labels are a launcher's if they begin at least this share of the lines. The rest may be prompts.
const LABELLED_SHARE: f64 = 0.75;
/// How drivers begin their own lines in the kernel log.
const DRIVERS_LABELS: [&str; 3] = ["NVRM:", "nvidia", "kernel:"];
const MIN_RULE_DASHES: usize = 10;

/// All that one host, pod or rank wrote.
#[derive(Debug, PartialEq)]
pub struct Section {
    /// `None` where nothing names the writer.
    pub writer: Option<String>,
    /// Its lines as it wrote them.
    pub text: String,
}

struct Line<'a> {
    writer: Option<&'a str>,
    text: &'a str,
}

/// One section for each writer, in the order in which they first appear.
pub fn sections(pasted: &str) -> Vec<Section> {
    let pasted = text::without_escape_codes(pasted);
    let mut sections = Vec::new();
    let mut places = BTreeMap::new();
    for line in attributed_lines(&pasted) {
        let place = *places.entry(line.writer).or_insert_with(|| {
            sections.push(Section {
                writer: line.writer.map(text::one_line),
                text: String::new(),
            });
            sections.len() - 1
        });
        sections[place].text.push_str(line.text);
        sections[place].text.push('\n');
    }
    sections
}

/// The text of a file that holds one document. Its lines keep their numbers.
///
/// # Errors
/// If several hosts wrote it.
pub fn only_section(pasted: &str) -> Result<String, InvalidInput> {
    let lines = attributed_lines(pasted);
    let mut writers = lines.iter().filter_map(|line| line.writer);
    if let Some(first) = writers.next()
        && let Some(second) = writers.find(|writer| *writer != first)
    {
        let message = format!("it has the output of both {first} and {second}; give that of one");
        return Err(InvalidInput(text::one_line(&message)));
    }
    let texts: Vec<_> = lines.iter().map(|line| line.text).collect();
    Ok(texts.join("\n"))
}

fn attributed_lines(pasted: &str) -> Vec<Line<'_>> {
    let mut lines: Vec<_> = pasted.lines().map(without_quotes_and_tags).collect();
    take_off_labels(&mut lines);
    take_off_headings(&mut lines);
    lines
}

fn without_quotes_and_tags(line: &str) -> Line<'_> {
    let mut text = prefix::unquoted(line);
    if text.starts_with("```") {
        text = "";
    }
    let mut writer = None;
    // kubectl can put both a pod and a time before a line.
    while let Some(tag) = prefix::leading_tag(text) {
        writer = writer.or(tag.writer.map(|found| prefix::writer_name(found.as_str())));
        text = tag.rest.strip_prefix(' ').unwrap_or(tag.rest);
    }
    Line { writer, text }
}

/// A launcher labels every line, and each label comes again. A file's own `key: value` lines do not do both.
fn take_off_labels(lines: &mut [Line]) {
    let mut seen = HashSet::new();
    let mut repeated = HashSet::new();
    for (label, rest) in lines.iter().filter_map(|line| split_label(line.text)) {
        // A JSON document can be a host's whole output in one line.
        if !seen.insert(label) || rest.starts_with("{\"") {
            repeated.insert(label);
        }
    }
    let launchers_label = |text| split_label(text).filter(|(label, _)| repeated.contains(label));

    let written = lines.iter().filter(|line| !line.text.trim().is_empty());
    let labelled = written
        .clone()
        .filter_map(|line| launchers_label(line.text));
    if (labelled.count() as f64) < written.count() as f64 * LABELLED_SHARE {
        return;
    }
    for line in lines {
        // A host that had only an error to tell has one line.
        if let Some((label, rest)) = split_label(line.text) {
            line.writer = Some(prefix::writer_name(label));
            line.text = rest;
        }
    }
}

/// The label, and the line after it.
fn split_label(line: &str) -> Option<(&str, &str)> {
    let label = prefix::label(line)?;
    // srun pads its numbers. Any other label that is indented is a key of the text's own.
    let is_number = label.as_str().starts_with(|c: char| c.is_ascii_digit());
    let is_indented_key = label.start() > 0 && !is_number;
    let is_drivers = DRIVERS_LABELS
        .iter()
        .any(|start| label.as_str().starts_with(start));
    if is_indented_key || is_drivers {
        return None;
    }
    let rest = &line[label.end()..];
    Some((label.as_str(), rest.strip_prefix(' ').unwrap_or(rest)))
}

/// `dshbak` and `clush -b` put a host's name between two rules, above its output.
fn take_off_headings(lines: &mut [Line]) {
    let mut writer = None;
    for index in 0..lines.len() {
        if let [above, name, below, ..] = &mut lines[index..]
            && is_rule(above.text)
            && is_rule(below.text)
            && let Some(host) = heading_host(name.text)
        {
            writer = Some(host);
            for line in [above, name, below] {
                line.text = "";
            }
        }
        lines[index].writer = lines[index].writer.or(writer);
    }
}

fn is_rule(line: &str) -> bool {
    line.len() >= MIN_RULE_DASHES && line.trim_end().chars().all(|c| c == '-')
}

/// From `gpu-7`, or `gpu-[1-4] (4)`.
fn heading_host(line: &str) -> Option<&str> {
    let host = line.split(" (").next()?.trim_end();
    let is_name = host.starts_with(char::is_alphanumeric) && !host.contains(' ');
    is_name.then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORT: &str = "CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n\n\t\tRate: 400";

    fn prefixed(prefix: &str, text: &str) -> String {
        let lines = text.lines().map(|line| format!("{prefix}{line}\n"));
        lines.collect()
    }

    #[test]
    fn each_kind_of_prefix_is_taken_off_and_the_indentation_stays() {
        for prefix in [
            "",
            "> ",
            "> > ",
            "gpu-7: ",
            " 3: ",
            "> gpu-7: ",
            "worker-1  | ",
            "[1,0]<stdout>:",
            "[pod/check-1/main] ",
            "[pod/check-1/main] 2026-03-01T10:00:00.123Z ",
            "2026-03-01T10:00:00.123Z stdout F ",
        ] {
            assert_eq!(
                only_section(&prefixed(prefix, PORT)).unwrap(),
                PORT,
                "{prefix}"
            );
        }
    }

    #[test]
    fn a_texts_own_keys_are_no_labels() {
        for text in [
            "State: Active\nRate: 400\nLMC: 0",
            "probes:\n  pcie:\n    period: 5m\n  knem:\n    period: 5m",
            "NVRM: Xid (PCI:0000:1a:00): 79\nNVRM: Xid (PCI:0000:2a:00): 79",
        ] {
            assert_eq!(only_section(text).unwrap(), text);
        }
    }

    #[test]
    fn interleaved_hosts_and_headings_make_a_section_each() {
        let section = |writer: &str, text: &str| Section {
            writer: Some(writer.to_owned()),
            text: text.to_owned(),
        };
        let interleaved = "a: one\nb: two\na: three\nb: four\n";
        let expected = [section("a", "one\nthree\n"), section("b", "two\nfour\n")];
        assert_eq!(sections(interleaved), expected);
        let error = only_section(interleaved).unwrap_err().to_string();
        assert!(error.contains("both a and b"), "{error}");

        let rule = "-".repeat(16);
        let gathered = format!("{rule}\na\n{rule}\none\n{rule}\nb[1-2] (2)\n{rule}\ntwo\n");
        let expected = [
            section("a", "\n\n\none\n"),
            section("b[1-2]", "\n\n\ntwo\n"),
        ];
        assert_eq!(sections(&gathered), expected);
    }
}
