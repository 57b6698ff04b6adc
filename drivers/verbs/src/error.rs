//! Errors of calls. What goes wrong with a request after it is posted is its completion's status.

use std::borrow::Cow;
use std::fmt;

use super::Buffers;

/// The result of a verb.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong. Its text names the cause and, where there is one, the remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    text: Cow<'static, str>,
}

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A queue is full and nothing was done. Take what has finished, then try again.
    Busy,
    /// The call was wrong, asked for too much, or conflicts with another program. What was open still works.
    Refused,
    /// A queue, the card, the kernel or the service failed. Make that queue anew, or open the device again.
    Failed,
}

/// An error of this kind, with this text. It is no method, since those are all public API.
pub fn error_of(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Error {
    Error { kind, text: text.into() }
}

impl Error {
    /// What a program can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn refused(text: impl Into<Cow<'static, str>>) -> Self {
        error_of(ErrorKind::Refused, text)
    }

    pub(crate) fn failed(text: impl Into<Cow<'static, str>>) -> Self {
        error_of(ErrorKind::Failed, text)
    }

    #[cold]
    pub(crate) fn of_card() -> Self {
        Self::failed("the card has failed or was unloaded; open it again")
    }

    pub(crate) fn of_completion_queue() -> Self {
        Self::failed("the card reports an error of this completion queue; drop its queue pairs, and make new queues")
    }
}

#[doc(hidden)]
impl From<control::Error> for Error {
    fn from(control::Error { kind, text }: control::Error) -> Self {
        if kind == control::ErrorKind::Fatal { Self::failed(text) } else { Self::refused(text) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

/// A request that was not posted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rejected {
    /// Why.
    pub error: Error,
    /// Its buffers.
    pub buffers: Buffers,
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        rejected.error
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Rejected {}
