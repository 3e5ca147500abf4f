//! The rows of nccl-tests' table, in every layout since 2019, and put together again where they were interrupted.
//!
//! A row has its size, count and data type, perhaps a reduction and a root, and then one or two
//! halves: the results out of place and in place.
//!
//! ```text
//! #  size   count   type  redop  root   time  algbw  busbw  #wrong   time  algbw  busbw  #wrong
//! 1048576  262144  float    sum    -1  52.43  20.00  30.00       0  52.43  20.00  30.00       0
//! ```

use std::borrow::Cow;

use super::collective::{Shape, element_bytes};
use super::lines::Line;
use super::{GIGABYTE, MICROSECOND, ROW_DOES_NOT_FIT, quantity};
use crate::model::Row;

/// The words that every row begins with: size, count and data type.
const LEADING_WORDS: usize = 3;
/// The words of a half: time, algorithm bandwidth, bus bandwidth and errors.
const HALF_WORDS: usize = 4;

/// The columns of one table.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    has_redop: bool,
    has_root: bool,
    /// Where each half begins among the numbers after the root.
    half_starts: Vec<usize>,
    /// Others follow the last half.
    has_more_columns: bool,
    /// Before 2022, the errors are the largest difference and not a count.
    has_deltas: bool,
    /// The times are the host's, and do not fit the bandwidths.
    has_cpu_time: bool,
}

impl Layout {
    /// `None` if the line is no header.
    pub fn from_header(line: &Line) -> Option<Self> {
        if !line.contains("algbw") {
            return None;
        }
        let words = line.words();
        let start = words
            .iter()
            .position(|word| word.trim_start_matches('#') == "size")?;
        let columns = &words[start..];
        let bandwidths: Vec<_> = (0..columns.len())
            .filter(|index| columns[*index] == "algbw")
            .collect();
        let first = *bandwidths.first()?;
        // A half's time comes before its bandwidth.
        let end_of_halves = bandwidths.last()? - 1 + HALF_WORDS;
        Some(Self {
            has_redop: columns.contains(&"redop"),
            has_root: columns.contains(&"root"),
            half_starts: bandwidths
                .iter()
                .take(2)
                .map(|index| index - first)
                .collect(),
            has_more_columns: columns.len() > end_of_halves,
            has_deltas: columns.contains(&"error"),
            has_cpu_time: columns.contains(&"cputime"),
        })
    }

    /// For rows without a header. `None` while the row is too short to tell.
    fn from_row(row: &RowWords) -> Option<Self> {
        let numbers = row.numbers();
        // After a root, the fourth number is a bandwidth, which always has a point. A count of errors never has.
        let has_root = numbers.first()?.parse::<i32>().is_ok() && numbers.get(3)?.contains('.');
        let errors = numbers.get(usize::from(has_root) + HALF_WORDS - 1)?;
        Some(Self {
            has_redop: row.redop().is_some(),
            has_root,
            half_starts: vec![0, HALF_WORDS],
            has_more_columns: false,
            has_deltas: errors.contains("e-") || *errors == "0e+00",
            has_cpu_time: false,
        })
    }

    /// How many numbers a row has, from its root to the end of its last half.
    fn width(&self) -> usize {
        usize::from(self.has_root) + self.half_starts.last().unwrap_or(&0) + HALF_WORDS
    }
}

/// Whether a word can stand in a column of numbers. A star marks an error as too large.
fn is_value(word: &str) -> bool {
    word == "N/A" || word.trim_end_matches('*').parse::<f64>().is_ok()
}

/// Where a row begins among a line's words. Whatever comes before is a prefix that we do not know.
pub(super) fn row_start(words: &[&str], header: Option<&Layout>) -> Option<usize> {
    for (index, window) in words.windows(LEADING_WORDS).enumerate() {
        let &[size, count, data_type] = window else {
            continue;
        };
        // Under a header and without a prefix, a type that we do not know will do.
        let may_be_new_type = header.is_some()
            && index == 0
            && data_type.starts_with(char::is_alphabetic)
            && !is_value(data_type);
        if (element_bytes(data_type).is_some() || may_be_new_type)
            && size.parse::<u64>().is_ok()
            && count.parse::<u64>().is_ok()
        {
            return Some(index);
        }
    }
    None
}

/// The words of a row so far.
pub(super) struct PartialRow {
    /// Where it began.
    pub line: u64,
    words: Vec<String>,
    /// It was put together from pieces, so some words may be someone else's.
    is_pieced: bool,
}

/// What the words of a row amount to.
pub(super) enum Parsed {
    /// Words are still missing.
    Incomplete,
    Unreadable(&'static str),
    Complete(Box<Row>, Shape),
}

impl PartialRow {
    /// `None` if no row begins in this line.
    pub fn begin(line: &Line, header: Option<&Layout>) -> Option<Self> {
        let words = line.words();
        let with_glued: Vec<_> = words.iter().copied().chain(line.glued.as_deref()).collect();
        let start = row_start(&with_glued, header)?;
        Some(Self {
            line: line.number,
            words: words[start..]
                .iter()
                .map(|word| (*word).to_owned())
                .collect(),
            is_pieced: false,
        })
    }

    /// Whether the line looks like the row's next piece, and not like someone else's output.
    pub fn is_continued_by(&self, line: &Line) -> bool {
        let mut first_words = (self.words.len()..).zip(line.words()).take(HALF_WORDS);
        first_words.all(|(column, word)| {
            let is_redop = column == LEADING_WORDS && word.chars().all(char::is_lowercase);
            is_value(word) || is_redop
        })
    }

    pub fn append(&mut self, line: &Line) {
        self.words
            .extend(line.words().into_iter().map(str::to_owned));
        self.is_pieced = true;
    }

    /// Appends a word that was glued to a host's name, if the row lacks one.
    ///
    /// nccl-tests writes a row in three pieces, so a word is missing only where the piece is not whole.
    pub fn append_glued(&mut self, glued: &str, header: Option<&Layout>) {
        let is_missing = if is_value(glued) {
            let root_words = usize::from(header.is_none_or(|layout| layout.has_root));
            self.with_words(|row| row.numbers().len()) % HALF_WORDS != root_words
        } else {
            self.words.len() <= LEADING_WORDS
        };
        if is_missing {
            self.words.push(glued.to_owned());
            self.is_pieced = true;
        }
    }

    pub fn parse(&self, header: Option<&Layout>, ranks: Option<u32>) -> Parsed {
        self.with_words(|row| row.parse(header, ranks))
    }

    fn with_words<T>(&self, read: impl FnOnce(RowWords) -> T) -> T {
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        read(RowWords {
            words: &words,
            is_pieced: self.is_pieced,
        })
    }
}

/// The row of a line that holds one whole row and nothing else.
pub(super) fn whole_row(
    line: &Line,
    header: Option<&Layout>,
    ranks: Option<u32>,
) -> Option<(Row, Shape)> {
    if !line.text.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let words = line.words();
    element_bytes(words.get(LEADING_WORDS - 1)?)?;
    let row = RowWords {
        words: &words,
        is_pieced: false,
    };
    let layout = row.layout(header)?;
    if row.numbers().len() != layout.width() {
        return None;
    }
    row.read(row.numbers(), &layout, ranks)
}

/// The words of a row, from its size on.
struct RowWords<'a> {
    words: &'a [&'a str],
    is_pieced: bool,
}

impl RowWords<'_> {
    fn layout<'a>(&self, header: Option<&'a Layout>) -> Option<Cow<'a, Layout>> {
        match header {
            Some(header) => Some(Cow::Borrowed(header)),
            None => Layout::from_row(self).map(Cow::Owned),
        }
    }

    fn redop(&self) -> Option<&str> {
        let word = self.words.get(LEADING_WORDS)?;
        if is_value(word) { None } else { Some(word) }
    }

    /// The words from the root on.
    fn numbers(&self) -> &[&str] {
        let start = LEADING_WORDS + usize::from(self.redop().is_some());
        self.words.get(start..).unwrap_or_default()
    }

    fn parse(&self, header: Option<&Layout>, ranks: Option<u32>) -> Parsed {
        let Some(layout) = self.layout(header) else {
            return Parsed::Incomplete;
        };
        let Some((numbers, rest)) = self.numbers().split_at_checked(layout.width()) else {
            return Parsed::Incomplete;
        };
        if !layout.has_more_columns && rest.first().is_some_and(|word| is_value(word)) {
            return Parsed::Unreadable("the row has more numbers than the table has columns");
        }
        match self.read(numbers, &layout, ranks) {
            Some((row, shape)) => Parsed::Complete(Box::new(row), shape),
            None => Parsed::Unreadable(ROW_DOES_NOT_FIT),
        }
    }

    /// `numbers` is as wide as the layout.
    fn read(&self, numbers: &[&str], layout: &Layout, ranks: Option<u32>) -> Option<(Row, Shape)> {
        let [size, count, data_type] = self.words.first_chunk()?;
        let size_bytes = size.parse().ok()?;
        let (root, results) = numbers.split_at(layout.has_root.into());
        let root = match root.first() {
            Some(root) => Some(root.parse().ok()?),
            None => None,
        };
        let error_column = if layout.has_deltas {
            ErrorColumn::Delta {
                limit: rounding_limit(data_type, ranks),
            }
        } else {
            ErrorColumn::Count
        };

        let mut halves = Vec::new();
        for start in &layout.half_starts {
            let half = Half::read(&results[*start..], size_bytes, error_column)?;
            if self.is_pieced && !layout.has_cpu_time && half.contradicts(size_bytes) {
                return None;
            }
            halves.push(half);
        }
        let first = halves.first()?;
        let wrong = halves
            .iter()
            .filter_map(|half| half.wrong)
            .reduce(u64::saturating_add);
        let row = Row {
            size_bytes,
            seconds: Some(first.seconds),
            bandwidth_bytes_per_second: Some(first.bandwidth),
            bus_bandwidth_bytes_per_second: Some(first.bus_bandwidth),
            wrong,
            ..Row::default()
        };
        let shape = Shape {
            data_type: (*data_type).to_owned(),
            redop: layout
                .has_redop
                .then(|| self.redop().unwrap_or("none").to_owned()),
            root,
            count: count.parse().ok()?,
            is_checked_in_place: match halves.get(1) {
                Some(in_place) if wrong.is_some() => Some(in_place.wrong.is_some()),
                _ => None,
            },
        };
        Some((row, shape))
    }
}

/// What the last column of a half holds.
#[derive(Clone, Copy)]
enum ErrorColumn {
    /// The number of wrong values.
    Count,
    /// The largest difference, which up to `limit` is rounding.
    Delta { limit: f64 },
}

impl ErrorColumn {
    /// The wrong values that a cell tells of; 1 where it tells only that there are some.
    fn wrong_values(self, cell: &str) -> Option<u64> {
        if cell.ends_with('*') {
            return Some(1);
        }
        match self {
            Self::Count => {
                let count = quantity(cell, 1.0)?;
                (count.fract() == 0.0).then_some(count as u64)
            }
            Self::Delta { limit } => {
                let is_rounding = cell.parse::<f64>().ok()? <= limit;
                Some(if is_rounding { 0 } else { 1 })
            }
        }
    }
}

/// The largest difference that is rounding, by the limits that nccl-tests had for each rank.
fn rounding_limit(data_type: &str, ranks: Option<u32>) -> f64 {
    const MANY_RANKS: u32 = 1024;
    let per_rank = match data_type {
        "half" | "bfloat16" => 1e-2,
        "float" => 1e-5,
        "double" => 1e-12,
        _ => 0.0,
    };
    per_rank * f64::from(ranks.unwrap_or(MANY_RANKS))
}

/// The results of one way of running: out of place, or in place.
struct Half {
    seconds: f64,
    bandwidth: f64,
    bus_bandwidth: f64,
    /// `None` if the values were not checked.
    wrong: Option<u64>,
}

impl Half {
    /// Reads the half that `words` begins with.
    fn read(words: &[&str], size_bytes: u64, error_column: ErrorColumn) -> Option<Self> {
        let [time, bandwidth, bus_bandwidth, errors] = words.first_chunk()?;
        // A size of nothing can have no bandwidth at all.
        let fallback = if size_bytes == 0 { Some(0.0) } else { None };
        Some(Self {
            seconds: quantity(time, MICROSECOND).or(fallback)?,
            bandwidth: quantity(bandwidth, GIGABYTE).or(fallback)?,
            bus_bandwidth: quantity(bus_bandwidth, GIGABYTE).or(fallback)?,
            wrong: match *errors {
                "N/A" => None,
                cell => Some(error_column.wrong_values(cell)?),
            },
        })
    }

    /// Whether the bandwidth is far from the size over the time, as when words have slipped a column.
    fn contradicts(&self, size_bytes: u64) -> bool {
        /// Some collectives' bandwidth used to leave a rank's own share out.
        const MIN_RATIO: f64 = 0.45;
        /// A time can have only two digits.
        const MAX_RATIO: f64 = 1.1;
        /// The last digit of a bandwidth.
        const ROUNDING: f64 = 1e7;
        let expected = size_bytes as f64 / self.seconds;
        self.bandwidth < expected * MIN_RATIO - ROUNDING
            || self.bandwidth > expected * MAX_RATIO + ROUNDING
    }
}
