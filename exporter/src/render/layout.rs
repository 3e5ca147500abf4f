//! Lays out tables and paragraphs, within the terminal's width if the output goes to one.

use std::ops::Range;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Row, Table, presets};

const COLUMN_GAP: u16 = 2;
/// A last column that would be narrower is not wrapped.
const MIN_WRAPPED_WIDTH: u16 = 20;

/// `None` unless standard output is a terminal. Scripts get whole lines.
pub fn terminal_width() -> Option<usize> {
    let (_, columns) = console::Term::stdout().size_checked()?;
    Some(columns.into())
}

/// A table whose columns are all aligned left. Empty if there are no rows.
pub fn table(header: impl Into<Row>, rows: impl IntoIterator<Item = impl Into<Row>>) -> String {
    table_with_numbers(header, 0..0, rows)
}

/// A table whose `number_columns` are aligned right. Empty if there are no rows.
pub fn table_with_numbers(
    header: impl Into<Row>,
    number_columns: Range<usize>,
    rows: impl IntoIterator<Item = impl Into<Row>>,
) -> String {
    let mut table = unaligned_table(header, rows, COLUMN_GAP);
    if table.is_empty() {
        return String::new();
    }
    for column in table
        .column_iter_mut()
        .filter(|column| number_columns.contains(&column.index))
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    if let Some(width) = terminal_width() {
        wrap_last_column(&mut table, width as u16);
    }
    table.trim_fmt()
}

/// A table whose first column names groups of rows. If it is too wide for the terminal, each group
/// has a table of its own, with the group's name above the second column.
pub fn grouped_table<const N: usize>(
    header: [&str; N],
    number_columns: Range<usize>,
    rows: Vec<[String; N]>,
) -> String {
    let whole = table_with_numbers(header, number_columns.clone(), rows.clone());
    if fits(&whole) {
        return whole;
    }
    let mut tables = Vec::new();
    for group in rows.chunk_by(|row, next| row[0] == next[0]) {
        let header = [&[group[0][0].as_str()], &header[2..]].concat();
        let number_columns = number_columns.start - 1..number_columns.end - 1;
        let rows = group.iter().map(|row| row[1..].to_vec());
        tables.push(table_with_numbers(header, number_columns, rows));
    }
    tables.join("\n\n")
}

/// A table with one space between its columns, which is never wrapped.
pub fn tight_table(
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = impl Into<Row>>,
) -> String {
    unaligned_table(header, rows, 1).trim_fmt()
}

fn unaligned_table(
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = impl Into<Row>>,
    gap: u16,
) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, gap));
    }
    table
}

fn wrap_last_column(table: &mut Table, width: u16) {
    let mut others = table.column_max_content_widths();
    others.pop();
    let taken: usize = others
        .iter()
        .map(|width| usize::from(*width) + usize::from(COLUMN_GAP))
        .sum();
    if taken + usize::from(MIN_WRAPPED_WIDTH) > width.into() {
        return;
    }
    // The gap after the last column is trimmed off.
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(width.saturating_add(COLUMN_GAP))
        .set_constraints(others.iter().map(|_| ColumnConstraint::ContentWidth));
}

/// Whether no line is wider than the terminal.
pub fn fits(text: &str) -> bool {
    terminal_width().is_none_or(|width| text.lines().all(|line| line.chars().count() <= width))
}

/// Wraps each line at its spaces. What is carried over is indented a little further.
pub fn wrap(text: &str) -> String {
    let Some(width) = terminal_width() else {
        return text.to_owned();
    };
    let wrap_line = |line: &str| {
        let indent = " ".repeat(line.len() - line.trim_start().len() + 2);
        let options = textwrap::Options::new(width)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(line, options)
    };
    text.lines().map(wrap_line).collect::<Vec<_>>().join("\n")
}

/// Joins the parts that are not empty with blank lines, and sanitizes the result.
pub fn paragraphs(mut parts: Vec<String>) -> String {
    parts.retain(|part| !part.is_empty());
    sanitize(&parts.join("\n\n"))
}

/// Blanks out control characters, so that text from a file or from HTTP cannot drive the terminal.
pub fn sanitize(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// As [`sanitize`], for text that must not begin a line of its own either.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
