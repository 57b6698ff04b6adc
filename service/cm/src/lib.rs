//! The connection manager of InfiniBand, and rdma_cm above it: one [`Host`] for all of a host's programs. It does no I/O.
//!
//! The rules are those of Linux's drivers/infiniband/core/cm.c and cma.c.

mod address;
mod api;
mod connection;
mod groups;
mod host;
mod ids;
mod incoming;
mod route;
pub mod wire;

pub use address::{Address, space};
pub use api::{
    Answer, Call, ConnParam, Event, EventKind, IdOption, Info, Mac, Nearby, Notice, Param, Service, UdParam,
};
pub use host::{Attachment, Host, Interfaces, Output, Port, SaUser};
pub use route::{address_of, pkey_index};
