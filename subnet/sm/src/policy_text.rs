//! What the readers of `partitions.conf` and `qos-policy.conf` share.

use fabric::text::printable;
use mad::sa::{Mtu, PathRate};

use crate::config::number;

/// The warnings of one file that are logged. One more is kept, to show that there were more.
pub(crate) const MOST_WARNINGS: usize = 100;

/// A fault, or a doubt, at one line of a policy file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Finding {
    pub file: String,
    pub line: usize,
    pub message: String,
}

impl Finding {
    pub(crate) fn new(file: &str, line: usize, message: String) -> Self {
        Self { file: printable(file).into(), line, message: printable(&message).into() }
    }
}

/// A number within `range`, or a message that says what `name` takes.
pub(crate) fn bounded(name: &str, text: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64, String> {
    number(text).filter(|value| range.contains(value)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        if high > 255 {
            format!("{name} takes a number from {low} to {high:#x}, not {text:?}")
        } else {
            format!("{name} takes a number from {low} to {high}, not {text:?}")
        }
    })
}

/// An MTU, which these files give by its code.
pub(crate) fn mtu(name: &str, text: &str) -> Result<Mtu, String> {
    let code = number(text).and_then(|code| u8::try_from(code).ok());
    code.and_then(Mtu::from_code)
        .ok_or_else(|| format!("{name} takes a code from 1 (256 bytes) to 5 (4096 bytes), not {text:?}"))
}

/// A rate, which these files give by its code.
pub(crate) fn rate(name: &str, text: &str) -> Result<PathRate, String> {
    let code = number(text).and_then(|code| u8::try_from(code).ok());
    code.and_then(PathRate::from_code).ok_or_else(|| {
        format!("{name} takes a code from 2 to 24 (3 is 10 Gb/s, 7 is 40, 12 is 56, 16 is 100), not {text:?}")
    })
}
