//! The tools of infiniband-diags, with their flags, standard output and exit status.

mod counters;
pub mod dump;
mod forwarding;
pub mod names;
pub mod number;
pub mod options;
pub mod output;
mod scan;
pub mod session;
pub mod target;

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
pub mod sminfo;
pub mod smpdump;
pub mod smpquery;
