//! The tools of infiniband-diags, with their flags, standard output and exit status.

pub(crate) mod counters;
pub(crate) mod dump;
mod forwarding;
pub(crate) mod names;
pub mod number;
pub(crate) mod options;
pub(crate) mod output;
mod scan;
pub(crate) mod session;
pub(crate) mod stock_errors;
pub(crate) mod target;

pub(crate) mod dump_fts;
pub(crate) mod ibaddr;
pub(crate) mod iblinkinfo;
pub(crate) mod ibnetdiscover;
pub(crate) mod ibnodes;
pub(crate) mod ibping;
pub(crate) mod ibportstate;
pub(crate) mod ibqueryerrors;
pub(crate) mod ibroute;
pub(crate) mod ibstat;
pub(crate) mod ibstatus;
pub(crate) mod ibtracert;
pub(crate) mod perfquery;
pub(crate) mod sminfo;
pub(crate) mod smpdump;
pub(crate) mod smpquery;
