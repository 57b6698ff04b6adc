//! Text from files and from the fabric.

mod read;

use std::borrow::Cow;

pub use read::{Kind, LIST, SETTINGS, TABLES, TOPOLOGY, read, read_bytes};

/// Decodes a file: UTF-8, or UTF-16 with its byte-order mark. Invalid bytes become U+FFFD, which
/// [`check_decoded`] finds where they matter.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Refuses a part of a line, such as a value or a name, in which [`decode`] met an invalid byte.
pub fn check_decoded(part: &str) -> Result<(), &'static str> {
    match part.contains(char::REPLACEMENT_CHARACTER) {
        true => Err("this line has a byte that is not UTF-8; save the file as UTF-8"),
        false => Ok(()),
    }
}

/// The lines of a file as they stand. Each of LF, CRLF and CR ends one, in any mixture.
pub fn raw_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

/// The [`raw_lines`], numbered from 1 and trimmed.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files joined with `cat` have byte-order marks inside, and DOS editors end theirs with ^Z.
    let padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}' | '\0');
    (1..).zip(raw_lines(text).map(move |line| line.trim_matches(padding)))
}

/// The [`lines`] that say something, without their `#` comments.
pub fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text)
        .map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim_end()))
        .filter(|(_, line)| !line.is_empty())
}

/// A line of a terminal log without the colour codes and pager prompts before and after it.
pub fn without_terminal_codes(line: &str) -> Cow<'_, str> {
    if !line.contains('\x1b') {
        return line.trim().into();
    }
    let mut clean = String::new();
    let mut quoted = false;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        quoted ^= character == '"';
        if character != '\x1b' || quoted {
            clean.push(character);
        } else if characters.next() == Some('[') {
            // ECMA-48 control sequences end with a byte from `@` to `~`.
            characters.find(|last| ('@'..='~').contains(last));
        }
    }
    clean.trim().to_owned().into()
}

/// The text of a fixed-size wire field such as NodeDescription, which ends at its first NUL.
pub fn from_field(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// Makes text safe for a terminal or one line of a log. What would move the cursor or reorder the
/// line becomes a space, as unprintable bytes do in `clean_nodedesc` (rdma-core, util/node_name_map.c).
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.contains(steers) { text.replace(steers, " ").into() } else { text.into() }
}

/// Text from the fabric as the stock tools print it: every byte but printable ASCII becomes a space.
pub fn cleaned(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| if byte.is_ascii_graphic() { char::from(*byte) } else { ' ' }).collect()
}

/// [`printable`], and safe between the double quotes of a topology file, which has no escapes.
pub fn quotable(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.contains('"') { text.replace('"', "'").into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_byte_order_mark_chooses_the_encoding() {
        assert_eq!(decode(b"\xef\xbb\xbfab"), "ab");
        assert_eq!(decode(b"\xff\xfea\0b\0"), "ab");
        assert_eq!(decode(b"\xfe\xff\0a\0b"), "ab");
        assert_eq!(decode(b"a\0b\0"), "a\0b\0");
        assert!(check_decoded(&decode(b"caf\xe9")).is_err() && check_decoded("café").is_ok());
    }

    #[test]
    fn every_mixture_of_line_ends_gives_the_same_lines() {
        let ends = ["\n", "\r\n", "\r", "\r\r\n"];
        for (first, second) in ends.into_iter().flat_map(|first| ends.map(|second| (first, second))) {
            let text = format!("a{first} # b{second}\tc # d");
            assert_eq!(lines(&text).collect::<Vec<_>>(), [(1, "a"), (2, "# b"), (3, "c # d")]);
            assert_eq!(statements(&text).collect::<Vec<_>>(), [(1, "a"), (3, "c")]);
        }
    }

    #[test]
    fn fabric_text_cannot_steer_a_terminal_or_end_a_quote() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a [2J   é");
        assert_eq!(quotable("a\"\nb"), "a' b");
        assert_eq!(from_field(b"host\0junk"), "host");
    }
}
