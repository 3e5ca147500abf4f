//! Nodes from files: the output of `check --json` or `status --json`, of one node or of many.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use linkpulse_core::saved;

use super::Node;
use super::status::StatusJson;
use crate::input;

/// Room for a thousand nodes in one file.
const MAX_FILE_BYTES: u64 = 512 << 20;

/// A node, and where it was read.
struct Saved {
    node: Node,
    source: String,
}

/// Whether an argument names a file or a folder, and not a host. It need not exist.
pub fn is_path(argument: &str) -> bool {
    if argument.contains("://") {
        return false;
    }
    let has_file_ending = argument.ends_with(".json") || argument.ends_with(".gz");
    argument == "-" || argument.contains('/') || has_file_ending || Path::new(argument).exists()
}

/// A file that cannot be read is a node that has not answered.
pub fn read(paths: &[&str]) -> anyhow::Result<Vec<Node>> {
    let mut files = BTreeSet::new();
    for path in paths {
        files.extend(files_in(Path::new(path))?);
    }
    let mut all: Vec<_> = files.iter().flat_map(|file| read_file(file)).collect();

    // Containers and clones can all have one host name.
    let mut uses = BTreeMap::<String, usize>::new();
    for saved in &all {
        *uses.entry(saved.node.name.clone()).or_default() += 1;
    }
    let mut places = BTreeMap::<String, usize>::new();
    for saved in all.iter_mut().filter(|saved| uses[&saved.node.name] > 1) {
        let place = places.entry(saved.source.clone()).or_default();
        *place += 1;
        saved.node.name = match place {
            1 => saved.source.clone(),
            _ => format!("{}#{place}", saved.source),
        };
    }
    Ok(all.into_iter().map(|saved| saved.node).collect())
}

fn files_in(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path
        .read_dir()
        .with_context(|| format!("cannot read {}", path.display()))?;
    let visible = entries
        .flatten()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let files: Vec<_> = visible
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    anyhow::ensure!(!files.is_empty(), "{} has no files", path.display());
    Ok(files)
}

fn read_file(path: &Path) -> Vec<Saved> {
    let file_name = path.display().to_string();
    let unreadable = |name: String, why| Saved {
        node: Node::silent(name, &why),
        source: file_name.clone(),
    };
    let pasted = match input::read_pasted(path, MAX_FILE_BYTES) {
        Ok(pasted) => pasted,
        Err(error) => return vec![unreadable(stem(path), error)],
    };
    let mut all = Vec::new();
    for section in saved::sections(&pasted) {
        let fallback_name = section.writer.clone().unwrap_or_else(|| stem(path));
        let statuses = documents(&section.text);
        // A host under pdsh that printed something else has failed. A line that is nobody's is a prompt.
        if statuses.is_empty() && section.writer.is_some() {
            all.push(unreadable(
                fallback_name.clone(),
                not_a_status(&section.text),
            ));
        }
        for status in statuses {
            all.push(match status {
                Ok(status) => {
                    let name = status.host.clone().unwrap_or_else(|| fallback_name.clone());
                    Saved {
                        node: status.into_node(name),
                        source: section.writer.clone().unwrap_or_else(|| file_name.clone()),
                    }
                }
                Err(error) => unreadable(
                    fallback_name.clone(),
                    anyhow!("this is no whole status in JSON: {error}"),
                ),
            });
        }
    }
    if all.is_empty() {
        all.push(unreadable(stem(path), not_a_status(&pasted)));
    }
    all
}

/// Each JSON document that begins a line. Prompts and warnings may stand between them.
fn documents(text: &str) -> Vec<serde_json::Result<StatusJson>> {
    // `jq --slurp` makes one list of them.
    if let Ok(list) = serde_json::from_str::<Vec<StatusJson>>(text) {
        return list.into_iter().map(Ok).collect();
    }
    let mut documents = Vec::new();
    let mut rest = text;
    loop {
        if rest.starts_with('{') {
            let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
            documents.extend(stream.next());
            rest = &rest[stream.byte_offset().max(1)..];
            if rest.starts_with('{') {
                continue;
            }
        }
        match rest.find("\n{") {
            Some(line_feed) => rest = &rest[line_feed + 1..],
            None => return documents,
        }
    }
}

fn not_a_status(text: &str) -> anyhow::Error {
    const MAX_QUOTED_CHARACTERS: usize = 120;
    match text.lines().find(|line| !line.trim().is_empty()) {
        Some(line) => {
            let start: String = line.trim().chars().take(MAX_QUOTED_CHARACTERS).collect();
            anyhow!("this is not the output of `check --json`: {start}")
        }
        None => anyhow!("the file is empty"),
    }
}

/// `gpu-7` of `rack/gpu-7.json.gz`.
fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".gz")
        .trim_end_matches(".json")
        .to_owned()
}
