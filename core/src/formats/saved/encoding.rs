//! From the bytes of a saved file to plain text.

/// UTF-8 with plain spaces, quotes and line feeds, whatever an editor or a browser made of it.
pub fn plain_text(bytes: &[u8]) -> String {
    plain(&decode(bytes))
}

fn decode(bytes: &[u8]) -> String {
    match bytes {
        // Byte-order marks.
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            // What is not UTF-8 is most likely Latin-1.
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}

fn decode_utf16(bytes: &[u8], to_unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, _odd_byte) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(to_unit).collect();
    String::from_utf16_lossy(&units)
}

fn plain(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let characters = text.chars().filter_map(|character| match character {
        // A byte-order mark, a space of no width, and DOS's end of file.
        '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
        '\r' => Some('\n'),
        // Spaces that do not break.
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some(' '),
        '“' | '”' => Some('"'),
        '‘' | '’' => Some('\''),
        other => Some(other),
    });
    characters.collect()
}
