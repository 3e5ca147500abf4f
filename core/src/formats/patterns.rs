//! Regular expressions for the readers.

use regex::{Captures, Regex};

/// Declares regular expressions over ASCII that are compiled at their first use.
macro_rules! patterns {
    ($($(#[$doc:meta])* $visibility:vis $name:ident = $pattern:expr;)*) => {$(
        $(#[$doc])*
        #[allow(clippy::expect_used, reason = "the pattern is a constant, and the tests compile it")]
        $visibility static $name: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("(?-u)", $pattern)).expect("a valid pattern")
        });
    )*};
}
pub(super) use patterns;

/// [`Regex::captures`], but quicker: most lines do not match, and `is_match` allocates nothing.
pub(super) fn captures<'a>(pattern: &Regex, text: &'a str) -> Option<Captures<'a>> {
    if !pattern.is_match(text) {
        return None;
    }
    pattern.captures(text)
}
