//! Keeps text from devices, libraries and logs harmless.

use std::borrow::Borrow;

const MAX_CHARS: usize = 400;
const MAX_SLUG_CHARS: usize = 120;
const ESCAPE: &str = "\x1b";
/// The escape character, and what a paste or a log may have made of it.
const ESCAPE_SPELLINGS: [&str; 5] = [ESCAPE, "^[", "\\x1b", "\\033", "\u{fffd}"];
const BYTE_ORDER_MARK: char = '\u{feff}';

/// One bounded line with no control or direction characters, safe for a terminal or a log.
pub(crate) fn one_line(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || c.is_control() || sets_direction(c);
    let line = join_words(text, is_gap, " ");
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// Whether this is one of Unicode's marks, embeddings, overrides or isolates of direction.
fn sets_direction(c: char) -> bool {
    matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Lower-case letters, digits and dots joined by underscores, for label values.
pub(crate) fn slug(text: &str) -> String {
    let mut slug = join_words(text, |c| !c.is_ascii_alphanumeric() && c != '.', "_");
    slug.make_ascii_lowercase();
    slug.truncate(MAX_SLUG_CHARS);
    slug
}

/// Terminal output without its colours and underlines, which are codes such as `ESC[1;31m`. They
/// go also where a paste lost the escape character.
pub(crate) fn without_escape_codes(text: &str) -> String {
    let mut pieces = text.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_parameters = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        let has_parameters = after_parameters.len() < piece.len();
        // A bare `[m` may be ordinary text, so it is a code only after the escape character.
        if let Some(after_code) = after_parameters.strip_prefix('m')
            && (has_parameters || plain.ends_with(ESCAPE))
        {
            remove_trailing_escape(&mut plain);
            plain.push_str(after_code);
        } else {
            plain.push('[');
            plain.push_str(piece);
        }
    }
    plain.replace(BYTE_ORDER_MARK, "")
}

fn remove_trailing_escape(text: &mut String) {
    for spelling in ESCAPE_SPELLINGS {
        if text.ends_with(spelling) {
            text.truncate(text.len() - spelling.len());
            return;
        }
    }
}

/// A key that sorts `mlx5_2` before `mlx5_10`.
pub(crate) fn natural_order(name: &str) -> impl Ord + use<> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name.len(), name.to_owned())
}

/// At most so many items, such as `a, b and 3 more`.
pub(crate) fn first_few(items: &[impl Borrow<str>], most: usize, separator: &str) -> String {
    match items.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}

fn join_words(text: &str, is_gap: impl Fn(char) -> bool, glue: &str) -> String {
    let words: Vec<_> = text.split(is_gap).filter(|word| !word.is_empty()).collect();
    words.join(glue)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_line_breaks_do_not_survive() {
        assert_eq!(one_line("a\x1b[31m\r\nb\u{202e}c\0"), "a [31m b c");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(one_line(&"é".repeat(1000)).chars().count(), MAX_CHARS + 1);
    }

    #[test]
    fn slugs_hold_no_free_text() {
        assert_eq!(slug("NVIDIA H100 \"80GB\"\n"), "nvidia_h100_80gb");
        assert_eq!(slug("580.178.04"), "580.178.04");
    }
}
