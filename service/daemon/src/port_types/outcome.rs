//! What the commands did, for their caller to print.

use std::path::PathBuf;

use connectx::flash::Reset;
use sysfs::{Card, PortMode, PortType};

/// One step that was taken, that a dry run would take, or that failed.
pub enum Outcome {
    /// `card` has the former types.
    Changed {
        card: Card,
        now: Vec<PortMode>,
    },
    WouldReload {
        card: Card,
        wanted: Vec<PortType>,
    },
    /// `attribute` is a file of sysfs, or a sysctl.
    WouldWrite {
        card: Card,
        to: PortType,
        attribute: String,
    },
    /// Or would be, in a dry run.
    Saved {
        card: Card,
        path: PathBuf,
    },
    /// With `awaits_reset`, the card does not run as its flash says.
    FlashUnchanged {
        card: Card,
        wanted: Vec<PortType>,
        awaits_reset: bool,
    },
    WouldWriteFlash {
        card: Card,
        summary: String,
        caution: String,
    },
    /// `needs` is what makes the card take the new type, unless it has that already.
    WroteFlash {
        card: Card,
        summary: String,
        needs: Option<Reset>,
    },
    /// The kernel's driver has the card again, or would have, in a dry run.
    Released(Card),
    /// Worth knowing, but no failure.
    Warning(String),
    /// The host is not as its config says, and the command cannot make it so.
    Problem(String),
    /// One card failed; the command went on with the others.
    Failed(anyhow::Error),
}
