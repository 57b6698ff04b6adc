//! Subnet manager and subnet administration.

pub mod multicast;
pub mod partitions;
mod policy_text;
pub mod qos_policy;
pub mod sa;
pub mod subnet;
