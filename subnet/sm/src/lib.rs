//! Subnet manager and subnet administration.
//!
//! [`run`] manages the subnet behind one port. It drives a state machine that has no I/O and no
//! clock, whose sweeps discover the fabric, give out LIDs, route it and program what differs.

pub mod config;
mod control;
mod dump;
mod job;
mod late_sets;
mod lids;
mod manager;
mod multicast;
mod outcome;
pub mod partitions;
mod policy;
mod policy_text;
mod port_settings;
mod program;
pub mod qos;
pub mod qos_policy;
mod qos_tables;
mod runner;
pub mod sa;
mod store;
pub mod subnet;
pub mod supervisor;

pub use config::Config;
pub use control::{Control, Ticket};
pub use outcome::{Outcome, Role};
pub use policy::{Policy, Sources};
pub use runner::{Setup, run};
