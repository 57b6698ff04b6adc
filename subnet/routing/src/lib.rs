//! Routing engines and the verifier of forwarding tables.
//!
//! [`route`] takes a graph whose ports have LIDs and returns tables that [`is_sound`] has checked.
//! Nothing here opens a file or reads a clock, and the same input always gives the same tables.

mod avoid;
mod engine;
mod files;
mod lids;
mod multicast;
mod options;
mod routes;
mod tables;
mod verify;
mod writes;

pub use avoid::{Avoided, hosts_cut_off};
pub use engine::Installed;
pub use files::{MOST_ENTRIES, ParseError, TableDump, dump, read_guids};
pub use lids::{OutOfLids, assign_lids};
pub use multicast::MulticastTree;
pub use options::{Engine, Options};
pub use routes::{Error, Routes, adopt, route};
pub use tables::{BLOCK_SIZE, NO_ROUTE, Tables};
pub use verify::{CreditLoop, MissingRoute, Report, VlUsage, is_sound, verify, verify_lanes};
pub use writes::{BlockWrite, blank_loops, ordered_writes};
