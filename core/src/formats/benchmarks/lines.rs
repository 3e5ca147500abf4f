//! From bytes to lines that hold only what the benchmark wrote.

use std::borrow::Cow;
use std::io::{self, BufRead};
use std::str::FromStr;

use regex::Match;

use crate::formats::patterns::patterns;
use crate::formats::saved::prefix::{self, TAG};
use crate::model::text;

/// A longer line is cut in pieces, which only JSON has a use for.
const MAX_LINE_BYTES: usize = 1 << 20;

patterns! {
    /// What follows the host's name in one of NCCL's messages.
    NCCL_MESSAGE = r":\d+:\d+ +\[-?\d+\] +(?:[!-~]+ +){0,3}?NCCL (?:INFO|WARN|TRACE|CALL)";
    /// The end of a row's piece, where a host's name follows without a space.
    GLUED = concat!(
        r"^(?:N/A|-1|0(?:\.\d+|e[-+]\d\d)?|\d+(?:\.\d+)?(?:e[-+]\d\d)?",
        r"|sum|prod|max|min|avg|mulsum|none|half|float|double|bfloat16|u?int(?:8|32|64))",
    );
}

/// A line as the log has it, in ASCII.
pub(super) struct RawLine {
    pub number: u64,
    pub text: String,
    /// It was cut at the limit, and the next, which has the same number, is its rest.
    pub is_cut: bool,
}

/// Splits a log at any kind of line end.
pub(super) struct Lines<R> {
    source: R,
    /// Of the line that is being read.
    number: u64,
    buffer: LineBuffer,
}

impl<R: BufRead> Lines<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            number: 1,
            buffer: LineBuffer::default(),
        }
    }

    /// `None` at the end of the log.
    pub fn next(&mut self) -> io::Result<Option<RawLine>> {
        let end = self.fill_buffer();
        let line = RawLine {
            number: self.number,
            text: std::mem::take(&mut self.buffer.text),
            is_cut: matches!(end, Ok(End::Limit)),
        };
        if !line.is_cut {
            self.number += 1;
        }
        match end? {
            End::Log if line.text.is_empty() => Ok(None),
            _ => Ok(Some(line)),
        }
    }

    fn fill_buffer(&mut self) -> io::Result<End> {
        loop {
            let chunk = match self.source.fill_buf() {
                Ok([]) => return Ok(End::Log),
                Ok(chunk) => chunk,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            let mut used = self.buffer.push_printable_start(chunk);
            let mut end = None;
            while end.is_none() && used < chunk.len() {
                end = self.buffer.push(chunk[used]);
                used += 1;
            }
            self.source.consume(used);
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }
}

/// What has ended a line.
enum End {
    LineBreak,
    /// [`MAX_LINE_BYTES`].
    Limit,
    Log,
}

/// The line so far.
#[derive(Default)]
struct LineBuffer {
    text: String,
    /// The last byte was a carriage return, so a line feed now ends no second line.
    is_after_return: bool,
}

impl LineBuffer {
    /// The quick way for most of a line. It stops short of the limit, and returns how many bytes it took.
    fn push_printable_start(&mut self, bytes: &[u8]) -> usize {
        let room = MAX_LINE_BYTES - 1 - self.text.len();
        let count = printable_start(&bytes[..bytes.len().min(room)]);
        if count > 0 {
            self.text
                .push_str(str::from_utf8(&bytes[..count]).unwrap_or_default());
            self.is_after_return = false;
        }
        count
    }

    /// The tools write ASCII, so NULs are UTF-16's, and any other odd byte is part of a byte-order
    /// mark or a fancy space.
    fn push(&mut self, byte: u8) -> Option<End> {
        if byte == 0 {
            return None;
        }
        let was_after_return = self.is_after_return;
        self.is_after_return = byte == b'\r';
        match byte {
            b'\n' if was_after_return => {}
            b'\n' | b'\r' => return Some(End::LineBreak),
            b' '..=b'~' | b'\x1b' => self.text.push(byte.into()),
            _ => self.text.push(' '),
        }
        (self.text.len() >= MAX_LINE_BYTES).then_some(End::Limit)
    }
}

/// How many bytes at the start are printable ASCII.
fn printable_start(bytes: &[u8]) -> usize {
    let is_printable = |byte: &u8| matches!(byte, b' '..=b'~');
    // A block is tested without a branch, which lets the compiler test all its bytes at once.
    let (blocks, _) = bytes.as_chunks::<16>();
    let whole_blocks = blocks.iter().take_while(|block| {
        block
            .iter()
            .fold(true, |all, byte| all & is_printable(byte))
    });
    let start = whole_blocks.count() * 16;
    start
        + bytes[start..]
            .iter()
            .take_while(|byte| is_printable(byte))
            .count()
}

/// A line without launchers' prefixes and NCCL's messages.
pub(super) struct Line {
    pub number: u64,
    /// Its prefix, which tells the writers of a shared log apart.
    pub label: String,
    /// With the label, which may yet turn out to be part of the text.
    pub whole: String,
    /// What the benchmark wrote. It is never empty.
    pub text: String,
    /// What may be the text's last word, or else the start of the name of a host that interrupted it.
    pub glued: Option<String>,
}

impl Line {
    /// `None` if nothing is left.
    pub fn new(raw: &RawLine) -> Option<Self> {
        let plain = without_escape_codes(&raw.text);
        // One of NCCL's messages fills the rest of its line. Its host's name comes right before it.
        let message_start = find_nccl_message(&plain);
        let before_message = &plain[..message_start.unwrap_or(plain.len())];
        if message_start.is_some() && !before_message.trim_start().contains(' ') {
            return None;
        }

        let mut tag = None;
        let mut untagged = Cow::Borrowed(before_message);
        if TAG.is_match(before_message) {
            tag = prefix::leading_tag(before_message).and_then(|tag| tag.writer);
            untagged = TAG.replace_all(before_message, " ");
        }
        let (whole, host) = match message_start {
            Some(_) => untagged.rsplit_once(' ').unwrap_or_default(),
            None => (&*untagged, ""),
        };
        let label = prefix::label(whole);
        let text = without_decoration(whole, label);
        if text.is_empty() {
            return None;
        }
        Some(Self {
            number: raw.number,
            label: tag.or(label).map_or("", |found| found.as_str()).to_owned(),
            whole: whole.to_owned(),
            text,
            glued: GLUED.find(host).map(|value| value.as_str().to_owned()),
        })
    }

    pub fn words(&self) -> Vec<&str> {
        /// As many as a row of nccl-tests has.
        const USUAL_WORDS: usize = 16;
        let mut words = Vec::with_capacity(USUAL_WORDS);
        words.extend(self.text.split_ascii_whitespace());
        words
    }

    pub fn contains(&self, part: &str) -> bool {
        self.text.contains(part)
    }

    pub fn contains_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.contains(part))
    }

    /// Where `part` begins in the text.
    pub fn find(&self, part: &str) -> Option<usize> {
        // `contains` is many times quicker, and most lines lack what is sought.
        if !self.contains(part) {
            return None;
        }
        self.text.find(part)
    }

    /// The word after `key`.
    pub fn after(&self, key: &str) -> Option<&str> {
        let rest = &self.text[self.find(key)? + key.len()..];
        rest.trim_start_matches([' ', ':']).split(' ').next()
    }

    /// The word after `key`, as a number.
    pub fn number_after<T: FromStr>(&self, key: &str) -> Option<T> {
        self.after(key)?.parse().ok()
    }
}

fn without_escape_codes(line: &str) -> Cow<'_, str> {
    if line.contains('\x1b') {
        text::without_escape_codes(line).into()
    } else {
        line.into()
    }
}

fn find_nccl_message(line: &str) -> Option<usize> {
    if !line.contains("NCCL ") {
        return None;
    }
    NCCL_MESSAGE.find(line).map(|message| message.start())
}

/// The line without its label, and without the marks of mail and Markdown.
fn without_decoration(line: &str, label: Option<Match>) -> String {
    let mut text = match label {
        // The label comes again wherever the launcher has read a piece of a row.
        Some(label) => line[label.end()..].replace(&format!("{} ", label.as_str()), " "),
        None => line.to_owned(),
    };
    if text.contains('|') || text.contains('`') {
        text = text.replace(['|', '`'], " ");
    }
    prefix::unquoted(text.trim_start()).trim().to_owned()
}
