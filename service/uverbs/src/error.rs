//! Why a command failed.

use std::borrow::Cow;

use nix::errno::Errno;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub errno: Errno,
    pub reason: Cow<'static, str>,
}

impl From<control::Error> for Error {
    fn from(error: control::Error) -> Self {
        Self { errno: Errno::from_raw(error.kind.errno()), reason: error.text.into() }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self { errno: error.raw_os_error().map_or(Errno::EIO, Errno::from_raw), reason: error.to_string().into() }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self { errno, reason: errno.desc().into() }
    }
}

pub(crate) fn refuse<T>(errno: Errno, reason: &'static str) -> Result<T> {
    Err(Error { errno, reason: reason.into() })
}

/// Fails with EINVAL.
pub(crate) fn require(holds: bool, reason: &'static str) -> Result<()> {
    if holds { Ok(()) } else { refuse(Errno::EINVAL, reason) }
}

/// Fails with EOPNOTSUPP.
pub(crate) fn supported(holds: bool, reason: &'static str) -> Result<()> {
    if holds { Ok(()) } else { refuse(Errno::EOPNOTSUPP, reason) }
}
