//! Paragraphs and tables whose lines may have a colour.

use super::layout::{one_line, sanitize, table, wrap};

/// What a line's colour says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    /// There is nothing to know here.
    Faint,
    Good,
    Doubtful,
    Bad,
}

impl Tone {
    /// Coloured only on a terminal, and not with `NO_COLOR`.
    fn paint(self, text: &str) -> String {
        let style = console::Style::new();
        let style = match self {
            Self::Plain => style,
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Doubtful => style.yellow(),
            Self::Bad => style.red(),
        };
        style.apply_to(text).to_string()
    }
}

/// Each method that adds something leaves a blank line before it, and adds nothing that is empty.
#[derive(Default)]
pub struct Screen {
    lines: Vec<(Tone, String)>,
}

impl Screen {
    /// Each item is one line, before it is wrapped.
    pub fn paragraph(&mut self, items: impl IntoIterator<Item = (Tone, String)>) {
        let mut lines = Vec::new();
        for (tone, text) in items {
            let wrapped = wrap(&one_line(&text));
            lines.extend(wrapped.lines().map(|line| (tone, line.to_owned())));
        }
        self.add(lines);
    }

    pub fn line(&mut self, tone: Tone, text: String) {
        self.paragraph([(tone, text)]);
    }

    /// Text that is laid out already.
    pub fn block(&mut self, text: &str) {
        let text = sanitize(text);
        self.add(
            text.lines()
                .map(|line| (Tone::Plain, line.to_owned()))
                .collect(),
        );
    }

    /// A row whose first cell is empty goes on from the one above, and has its tone.
    pub fn table(&mut self, header: &[&str], rows: Vec<(Tone, Vec<String>)>) {
        let cells = rows
            .iter()
            .map(|(_, cells)| cells.iter().map(|cell| one_line(cell)).collect::<Vec<_>>());
        let laid_out = table(header.to_vec(), cells);
        let mut tones = [Tone::Plain].into_iter().chain(
            rows.iter()
                .filter(|(_, cells)| !cells[0].is_empty())
                .map(|(tone, _)| *tone),
        );
        let mut tone = Tone::Plain;
        let mut lines = Vec::new();
        for line in laid_out.lines() {
            // A row that is wrapped goes on with empty first cells.
            if !line.starts_with(' ') {
                tone = tones.next().unwrap_or(tone);
            }
            lines.push((tone, line.to_owned()));
        }
        self.add(lines);
    }

    fn add(&mut self, lines: Vec<(Tone, String)>) {
        if !lines.is_empty() && !self.lines.is_empty() {
            self.lines.push((Tone::Plain, String::new()));
        }
        self.lines.extend(lines);
    }

    pub fn height(&self) -> usize {
        self.lines.len()
    }

    pub fn finish(self) -> String {
        let painted: Vec<_> = self
            .lines
            .iter()
            .map(|(tone, line)| tone.paint(line))
            .collect();
        painted.join("\n")
    }
}
