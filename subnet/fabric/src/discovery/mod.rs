//! Finding a fabric by directed routes, with many SMPs in flight.
//!
//! [`Discovery`] is the state machine; [`discover`] runs it over a port.

mod assemble;
mod found;
mod rates;
mod run;
mod seen;
mod task;
mod walk;

use mad::Pace;
use mad::{DirectedPath, PortError};

pub use found::{Cause, Discovered, Duplicate, FDR10, NodeData, PortData, Unanswered};
pub use rates::{Ability, falls_short};
pub use run::{discover, discover_guided};
pub use walk::{Discovery, Earlier};

/// Where to start, how far to go and what to ask.
#[derive(Clone, Debug)]
pub struct Options {
    /// The path to the first node.
    pub start: DirectedPath,
    /// Where that path and all others begin, if not at our own port.
    pub start_lid: Option<StartLid>,
    /// Leaves out nodes more than this many links from the first.
    pub max_hops: Option<u8>,
    pub pace: Pace,
    /// Asks Mellanox devices whether links that look like QDR are FDR10.
    pub fdr10: bool,
    /// Follows Active links first, and leaves out a port whose GUID another already has. So of two ports with one GUID,
    /// the one that carries traffic stays. A subnet manager wants this.
    pub keep_incumbents: bool,
    /// Clears each switch's PortStateChange before reading its ports. Only a master may.
    pub acknowledge_changes: bool,
}

/// The LID-routed part at the start of every route.
#[derive(Clone, Copy, Debug)]
pub struct StartLid {
    pub lid: u16,
    /// Where the answers return to.
    pub own_lid: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start: DirectedPath::LOCAL,
            start_lid: None,
            max_hops: None,
            pace: Pace::default(),
            fdr10: true,
            keep_incumbents: false,
            acknowledge_changes: false,
        }
    }
}

/// Why nothing was discovered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node at path {} cannot be read: {}; check the path and the M_Key", .0.path, .0.cause)]
    Start(Unanswered),
    #[error(transparent)]
    Port(#[from] PortError),
}
