//! Errors that say where, why and what to write instead.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be used. It prints as `FILE:LINE: cause`, then the line itself.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
    excerpt: String,
}

impl ConfigError {
    pub(super) fn io(path: &Path, verb: &str, error: &io::Error) -> Self {
        Self { path: path.into(), line: None, cause: format!("cannot {verb} it: {error}"), excerpt: String::new() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(line) = self.line else {
            return write!(f, "{}: {}", self.path.display(), self.cause);
        };
        write!(f, "{}:{line}: {}", self.path.display(), self.cause)?;
        if self.excerpt.is_empty() { Ok(()) } else { write!(f, "\n{line:5} | {}", self.excerpt) }
    }
}

/// An error in one line of a text. [`in_file`](Self::in_file) adds the file's name.
#[derive(Debug)]
pub(super) struct LineError {
    line: usize,
    cause: String,
}

impl LineError {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub fn unknown(line: usize, what: &str, word: &str, guess: Option<&str>, choices: &str) -> Self {
        let word = printable(word);
        match guess {
            Some(guess) => Self::new(line, format!("unknown {what} \"{word}\"; did you mean \"{guess}\"?")),
            None => Self::new(line, format!("unknown {what} \"{word}\"; use {choices}")),
        }
    }

    pub fn into_cause(self) -> String {
        self.cause
    }

    pub fn in_file(self, path: &Path, text: &str) -> ConfigError {
        let excerpt = printable(text.lines().nth(self.line.saturating_sub(1)).unwrap_or("").trim());
        ConfigError { path: path.into(), line: Some(self.line), cause: self.cause, excerpt }
    }
}

/// The start of a text, without the characters that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    fabric::text::printable(text).chars().take(100).collect()
}

/// The choice that `word` is most likely a slip for, if any is near.
pub(super) fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = printable(word.trim()).to_lowercase();
    let distance = |choice: &str| strsim::damerau_levenshtein(&word, choice);
    let near =
        |choice: &&str| distance(choice) <= choice.len().div_ceil(3) || (word.len() > 2 && choice.contains(&word));
    choices.into_iter().filter(near).min_by_key(|choice| distance(choice))
}
