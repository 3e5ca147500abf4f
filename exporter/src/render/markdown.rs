//! Markdown for a ticket. Whatever goes in stays text.

const MARKUP_CHARACTERS: &str = "\\`*[]<>|&~#@!$";

/// `None.` if there are no items.
pub fn bullets(items: &[String]) -> String {
    if items.is_empty() {
        return "None.".to_owned();
    }
    let lines: Vec<_> = items
        .iter()
        .map(|item| format!("- {}", escape(item)))
        .collect();
    lines.join("\n")
}

/// `None.` if there are no rows.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    if rows.is_empty() {
        return "None.".to_owned();
    }
    let mut lines = vec![
        table_line(header.iter().map(|name| name.to_lowercase())),
        table_line(header.iter().map(|_| "---".to_owned())),
    ];
    for row in rows {
        lines.push(table_line(row.iter().map(|cell| escape(cell))));
    }
    lines.join("\n")
}

fn table_line(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

/// Names and messages come from devices and other nodes, and must not become markup.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        // Within a word, an underscore is no emphasis.
        let is_emphasis = character == '_' && !escaped.ends_with(char::is_alphanumeric);
        if is_emphasis || MARKUP_CHARACTERS.contains(character) {
            escaped.push('\\');
        }
        if character.is_control() {
            escaped.push(' ');
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn outside_text_stays_text() {
        assert_eq!(
            super::escape("mlx5_0 |\n<b> _[x](y)"),
            r"mlx5_0 \| \<b\> \_\[x\](y)"
        );
    }
}
