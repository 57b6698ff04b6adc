//! The library's one error type.

use std::fmt;

/// What went wrong. Its text names the cause and, where there is one, the remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A queue is full and nothing was done. Receive, then try again.
    Busy,
    /// The call was wrong, or conflicts with another program. What was open still works.
    Refused,
    /// The card, the kernel or the service failed. Open the port again.
    Failed,
}

impl Error {
    /// What a program can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn refused(text: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Refused, text: text.into() }
    }

    pub(crate) fn of_port(error: mad::PortError) -> Self {
        let kind = match error {
            mad::PortError::Busy => ErrorKind::Busy,
            mad::PortError::Refused(_) => ErrorKind::Refused,
            mad::PortError::Failed(_) => ErrorKind::Failed,
        };
        Self { kind, text: error.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}
