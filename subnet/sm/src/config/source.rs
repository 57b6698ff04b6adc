//! The text of a file as it was read, against which the next reload is judged.
//!
//! A failed copy, a full disk or a writer that has not finished leaves a file empty or cut short. Such a file often
//! still parses, and applying it would take keys and partitions off the fabric. So a reload refuses it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use fabric::text;
use rustc_hash::FxHashSet;

use super::Error;

/// A file's name and text. The default stands for no file.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Source {
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
    pub(super) has_settings: bool,
}

/// The text may hold keys.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Source {
    pub fn new(name: &str, text: &str) -> Self {
        // The heading of a TOML table sets nothing.
        let has_settings = text::statements(text).any(|(_, line)| !line.starts_with('['));
        Self { name: name.into(), text: text.into(), has_settings }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.name)
    }

    /// The statements that `next` lacks, and those that it adds, as lines that name the file.
    pub fn changes(&self, next: &Self) -> Vec<String> {
        const MOST_LINES: usize = 100;
        let only_in = |sign, file: &Self, other: &Self| -> Vec<String> {
            let others: FxHashSet<_> = text::statements(&other.text).map(|(_, line)| line).collect();
            let own = text::statements(&file.text).filter(|(_, line)| !others.contains(line));
            own.map(|(number, line)| text::printable(&format!("{}:{number}: {sign} {line}", file.name)).into())
                .collect()
        };
        let mut lines = [only_in('-', self, next), only_in('+', next, self)].concat();
        let [old, new] = [self, next].map(|file| text::statements(&file.text).map(|(_, line)| line));
        let name = text::printable(&next.name);
        if lines.len() > MOST_LINES {
            let more = lines.split_off(MOST_LINES).len();
            lines.push(format!("{name}: and {more} more lines"));
        } else if lines.is_empty() && old.ne(new) {
            lines.push(format!("{name}: lines have moved, or are repeated"));
        }
        lines
    }

    /// Refuses `next` in place of this file if it has lost every setting, or stops inside one of our lines.
    /// A file that stops after a whole line cannot be told from one whose last lines were deleted, and passes.
    pub fn check_reload(&self, next: &Self) -> Result<(), Error> {
        if self.has_settings && !next.has_settings {
            let file = if next.name.is_empty() { &self.name } else { &next.name };
            return Err(Error::Emptied { file: file.clone() });
        }
        let is_within = |last: &str| {
            let mut longer = text::lines(&self.text).filter(|(_, line)| line.starts_with(last)).peekable();
            longer.peek().is_some() && longer.all(|(_, line)| line != last)
        };
        match text::lines(&next.text).last() {
            Some((line, last)) if !last.is_empty() && !last.ends_with(';') && is_within(last) => {
                Err(Error::CutShort { file: next.name.clone(), line, end: "a line end" })
            }
            _ => Ok(()),
        }
    }
}
