//! Why a card does not load or stops working.

use std::time::Duration;

use control::ErrorKind;
use mad::PortError;

/// Of both families (`CMD_STAT_EXCEED_LIM`), and of mlx5 (`MLX5_CMD_STAT_NO_RES_ERR`).
pub(crate) const STATUS_EXCEEDS_LIMIT: u8 = 0x08;
const STATUS_NO_RESOURCES: u8 = 0x0f;

/// Of mlx4 (`CMD_STAT_REG_BOUND`).
const STATUS_REGION_HAS_WINDOWS: u8 = 0x21;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Pci(#[from] hw::Error),
    #[error(
        "firmware refused {command} with status {status:#04x} ({meaning}){}; {remedy}",
        .syndrome.map(|syndrome| format!(" and syndrome {syndrome:#x}")).unwrap_or_default()
    )]
    Command { command: &'static str, status: u8, syndrome: Option<u32>, meaning: &'static str, remedy: &'static str },
    #[error(
        "firmware did not finish {command} within {} s; load the card again, which resets it, and power-cycle the \
         machine if that does not help",
        .limit.as_secs()
    )]
    Timeout { command: &'static str, limit: Duration },
    #[error(
        "the card's ownership lock is held, by another driver or by a tool that read its registers; stop that \
         user, or use --force to reset the card regardless"
    )]
    Owned,
    #[error(
        "the card's flash semaphore is held, so it cannot be reset; wait for any firmware update to finish, or free \
         a stale semaphore with `mstflint -d ADDRESS -clear_semaphore`"
    )]
    FlashBusy,
    /// The card cannot do the requested port types. The text says what it can do.
    #[error("{0}")]
    PortTypes(String),
    /// The card or its firmware is not one that the driver can run.
    #[error("{0}")]
    Unsupported(String),
    /// Linux gives EINVAL for it.
    #[error("{0}")]
    Invalid(String),
    #[error("the card has no more {0}")]
    Exhausted(&'static str),
    /// The card failed while it was running.
    #[error("{0}; the card must be reset and loaded again")]
    Fatal(String),
    #[error("the card has been unloaded")]
    Unloaded,
}

impl From<Error> for PortError {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<Error> for control::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Command { status: STATUS_EXCEEDS_LIMIT | STATUS_NO_RESOURCES, .. } => ErrorKind::Exhausted,
            Error::Command { status: STATUS_REGION_HAS_WINDOWS, .. } => ErrorKind::Busy,
            Error::Pci(_) | Error::Exhausted(_) => ErrorKind::Exhausted,
            Error::Command { .. } | Error::Invalid(_) => ErrorKind::Invalid,
            Error::Unsupported(_) => ErrorKind::Unsupported,
            _ => ErrorKind::Fatal,
        };
        kind.because(error.to_string())
    }
}

/// Lets firmware refuse a command that the driver can do without. Any other failure stands.
pub(crate) fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error @ Error::Command { .. }) => {
            tracing::debug!("{error}");
            Ok(None)
        }
        other => other.map(Some),
    }
}
