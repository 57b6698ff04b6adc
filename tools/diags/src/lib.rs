//! The tools of infiniband-diags, with their flags, standard output and exit status.

mod address;
mod dump;
mod forwarding;
mod names;
mod options;
mod output;
pub mod progress;
mod scan;
mod session;
mod stock_errors;

pub mod dump_fts;
pub mod ibaddr;
pub mod iblinkinfo;
pub mod ibnetdiscover;
pub mod ibnodes;
pub mod ibping;
pub mod ibportstate;
pub mod ibqueryerrors;
pub mod ibroute;
pub mod ibstat;
pub mod ibstatus;
pub mod ibtracert;
pub mod perfquery;
pub mod saquery;
pub mod sminfo;
pub mod smpdump;
pub mod smpquery;

/// Exit status of a command that ran and found a problem.
pub const FOUND_A_PROBLEM: u8 = 1;
