//! OpenSM's routing files, as text.

pub mod dump;
mod table_dump;

use fabric::text;
use mad::number;

pub use table_dump::{MOST_ENTRIES, TableDump};

/// A faulty line of a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct ParseError {
    file: String,
    line: usize,
    cause: String,
}

impl ParseError {
    fn new(file: &str, line: usize, cause: impl AsRef<str>) -> Self {
        Self { file: text::printable(file).into(), line, cause: text::printable(cause.as_ref()).into() }
    }
}

/// Reads a root GUID file: one GUID a line, then anything, with `#` comments (OpenSM,
/// complib/cl_nodenamemap.c: `parse_node_map`). `file` names it in errors.
pub fn read_guids(file: &str, content: &str) -> Result<Vec<u64>, ParseError> {
    let mut guids = Vec::new();
    for (line, words) in text::lines(content) {
        let Some(word) = words.split('#').next().and_then(|words| words.split_whitespace().next()) else {
            continue;
        };
        // Sixteen digits are a GUID as most tools print it, even if none of them is a letter.
        let bare = word.len() == 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let guid = if bare { number::hexadecimal(word) } else { number::decimal(word) };
        let cause = || format!("\"{word}\" is not a GUID; write one a line, such as 0x0002c903007b78b0");
        guids.push(guid.ok_or_else(|| ParseError::new(file, line, cause()))?);
    }
    Ok(guids)
}
