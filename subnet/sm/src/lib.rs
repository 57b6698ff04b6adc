//! Subnet manager and subnet administration.
//!
//! [`run`] manages the subnet behind one port. It drives a state machine that has no I/O and no
//! clock, whose sweeps discover the fabric, give out LIDs, route it and program what differs.

mod background;
pub mod config;
mod control;
mod damping;
mod digest;
mod drains;
mod dry_run;
mod dump;
mod job;
mod late_sets;
mod lids;
mod manager;
mod multicast;
mod order;
mod outcome;
pub mod partitions;
mod policy;
mod policy_changes;
mod policy_text;
mod port_settings;
mod program;
pub mod qos;
pub mod qos_policy;
mod qos_tables;
mod runner;
pub mod sa;
pub mod status;
mod store;
pub mod subnet;
pub mod supervisor;

pub use config::Config;
pub use control::{Control, Ticket};
pub use drains::{BadName, Drain, Place, split_port};
pub use dry_run::dry_run;
pub use order::{Answer, Done, Forecast, NotDone, Order};
pub use outcome::{Outcome, Role};
pub use policy::{Policy, Sources};
pub use runner::{Setup, run};
