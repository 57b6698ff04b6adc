//! IP over InfiniBand in datagram mode (RFC 4391). It does no I/O.
//!
//! The host sees an Ethernet interface, since that shows us its ARP, its neighbour discovery and its next hops. Each
//! neighbour gets a made-up MAC, and the messages that carry link addresses are translated.

mod checksum;
mod discovery;
mod groups;
mod interface;
mod ip;
mod neighbours;
pub mod offload;
mod snooping;

pub use interface::{Destination, Interface, Io, Link, Request, User, mac_of};

pub type Mac = [u8; 6];

pub const ETHERNET_HEADER: usize = 14;
/// The type of the packet, and two bytes that are reserved.
pub const HEADER: usize = 4;
