//! What launchers, log collectors and mail put before a line.

use regex::Match;

use crate::formats::patterns::{captures, patterns};

patterns! {
    /// What mpirun and kubectl put wherever they read a piece of output. The group says whose it is.
    pub(in crate::formats) TAG = concat!(
        r"(?:[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ [\d:]{8} \d{4})?(\[[\w@.-]*\d+,\d+\])?<std(?:out|err)>:",
        r"|(\[pod/[\w./-]+\])",
        r"|\[?\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)?\]?(?: std(?:out|err) [FP])?",
        r"|\[\d{4}-\d\d-\d\d [\d:.,]+\]",
    );
    /// What srun, MPICH, torchrun, pdsh and Compose put before a line.
    LABEL = r"^[ >]*(?:(\[[a-z]*\d+\]:?)|([\w.-]+:)(?: |$)|([A-Za-z][\w.-]* +\|)(?: |$))";
}

/// A tag that begins a line.
pub(in crate::formats) struct LeadingTag<'a> {
    /// Whose the line is. A time stamp does not say.
    pub writer: Option<Match<'a>>,
    /// The line after the tag.
    pub rest: &'a str,
}

/// A later tag in the line may be that of whoever interrupted it, so only a leading one counts.
pub(in crate::formats) fn leading_tag(line: &str) -> Option<LeadingTag<'_>> {
    let tag = captures(&TAG, line)?;
    let whole = tag.get_match();
    if !line[..whole.start()].trim().is_empty() {
        return None;
    }
    Some(LeadingTag {
        writer: tag.get(1).or(tag.get(2)),
        rest: &line[whole.end()..],
    })
}

/// What looks like a label at the start of the line. It may yet be part of the text, as in `State: Active`.
pub(in crate::formats) fn label(line: &str) -> Option<Match<'_>> {
    let label = captures(&LABEL, line)?;
    label.get(1).or(label.get(2)).or(label.get(3))
}

/// The line without the marks by which mail and Markdown quote it. Its own indentation stays.
pub(in crate::formats) fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

/// The name in a tag or a label, such as `gpu-7` of `gpu-7:`.
pub(in crate::formats) fn writer_name(prefix: &str) -> &str {
    prefix.trim_matches(['[', ']', ':', '|', ' '])
}
