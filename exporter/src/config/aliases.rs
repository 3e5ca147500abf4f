//! Bounds what YAML's anchors and aliases expand to. Nested ones make gigabytes of a few lines.

use std::collections::HashMap;

use anyhow::ensure;
use yaml_rust2::parser::{Event, Parser};

/// A value counts as one, and each byte of its text as one more.
const MAX_COPIED: usize = 64 << 10;

/// A list or a mapping that has not ended yet.
struct Open {
    anchor: usize,
    size: usize,
}

/// Adds up the copies that loading the text would make, without making them. Errors of syntax are left to the loader.
pub fn check(text: &str) -> anyhow::Result<()> {
    /// The parser's number for a value without an anchor.
    const NO_ANCHOR: usize = 0;
    let mut parser = Parser::new_from_str(text);
    let mut open = Vec::new();
    let mut size_by_anchor = HashMap::new();
    let mut copied = 0;
    while let Ok((event, place)) = parser.next_token() {
        let (anchor, size) = match event {
            Event::StreamEnd => break,
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { anchor, size: 1 });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(Open { anchor, size }) => (anchor, size),
                None => continue,
            },
            Event::Scalar(value, _, anchor, _) => (anchor, 1 + value.len()),
            Event::Alias(anchor) => {
                let size = size_by_anchor.get(&anchor).copied().unwrap_or(1);
                copied += size;
                (NO_ANCHOR, size)
            }
            _ => continue,
        };
        // The loader keeps a copy of each value that has an anchor.
        if anchor != NO_ANCHOR {
            size_by_anchor.insert(anchor, size);
            copied += size;
        }
        ensure!(
            copied <= MAX_COPIED,
            "line {}: anchors and aliases repeat more than {} KiB",
            place.line(),
            MAX_COPIED >> 10
        );
        if let Some(parent) = open.last_mut() {
            parent.size += size;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_section_passes_and_nested_aliases_do_not() {
        check("probes:\n  pcie: &slow {period: 1h}\n  allreduce: *slow\n").unwrap();

        let mut nested = "a0: &a0 [x, x, x, x]\n".to_owned();
        for level in 1..40 {
            let below = format!("*a{}", level - 1);
            nested += &format!("a{level}: &a{level} [{below}, {below}, {below}, {below}]\n");
        }
        let error = check(&nested).unwrap_err().to_string();
        assert_eq!(error, "line 7: anchors and aliases repeat more than 64 KiB");
    }
}
