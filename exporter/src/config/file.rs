//! Reads a settings file, in YAML or TOML.

use std::path::Path;

use anyhow::{Context, ensure};
use config::FileFormat;
use serde_json::Value;

const MAX_BYTES: u64 = 256 << 10;
/// This also bounds the nesting that the parsers must recurse through.
const MAX_LINE_BYTES: usize = 2048;

pub fn read(path: &Path) -> anyhow::Result<Value> {
    let text = crate::input::read_text(path, MAX_BYTES)?;

    parse(&text, detect_format(path, &text)).with_context(|| path.display().to_string())
}

fn detect_format(path: &Path, text: &str) -> FileFormat {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => FileFormat::Toml,
        Some("yaml" | "yml") => FileFormat::Yaml,
        _ if starts_like_toml(text) => FileFormat::Toml,
        _ => FileFormat::Yaml,
    }
}

/// Whether the first line that says anything is `[section]` or `key = value`.
fn starts_like_toml(text: &str) -> bool {
    let first_line = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .unwrap_or_default();
    let before_colon = first_line.split(':').next().unwrap_or_default();
    first_line.starts_with('[') || before_colon.contains('=')
}

fn parse(text: &str, format: FileFormat) -> anyhow::Result<Value> {
    for (number, line) in (1..).zip(text.lines()) {
        ensure!(
            line.len() <= MAX_LINE_BYTES,
            "line {number} is longer than {MAX_LINE_BYTES} bytes"
        );
    }
    if format == FileFormat::Yaml {
        super::aliases::check(text)?;
    }
    let source = config::File::from_str(text, format);
    let parsed = config::Config::builder().add_source(source).build()?;
    Ok(parsed.try_deserialize()?)
}
