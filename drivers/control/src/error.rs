//! Why a verb failed.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause and, where there is one, the remedy.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A handle, an attribute or a change of state is wrong.
    Invalid,
    /// Other objects still use this one.
    Busy,
    /// A quota, the card or the host has no more.
    Exhausted,
    /// The card or our driver cannot do it.
    Unsupported,
    /// Nobody has the XRC domain that was to be opened.
    Absent,
    /// The program cannot reach that memory in that way.
    BadAddress,
    /// The card has failed or was unloaded.
    Fatal,
}

impl ErrorKind {
    /// What the kernel's verbs give in the same case.
    pub fn errno(self) -> i32 {
        match self {
            Self::Invalid => libc::EINVAL,
            Self::Busy => libc::EBUSY,
            Self::Exhausted => libc::ENOMEM,
            Self::Unsupported => libc::EOPNOTSUPP,
            Self::Absent => libc::EAGAIN,
            Self::BadAddress => libc::EFAULT,
            Self::Fatal => libc::EIO,
        }
    }

    pub fn because(self, text: impl Into<String>) -> Error {
        Error { kind: self, text: text.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}
