//! The tools of infiniband-diags, with their flags, standard output and exit status.

pub mod dump;
pub mod names;
pub mod number;
pub mod options;
pub mod output;
mod scan;
pub mod session;
pub mod target;

pub mod iblinkinfo;
pub mod ibnetdiscover;
pub mod ibnodes;
pub mod ibstat;
pub mod ibstatus;
pub mod smpquery;
