//! A strict model of a ConnectX-3, written from Linux's mlx4 drivers.

mod commands;
mod completions;
mod device;
mod ethernet;
mod events;
mod flash;
mod hcr;
mod icm;
mod multicast;
mod ports;
mod profile;
mod queries;
mod queue_pairs;
mod receive;
mod regions;
mod reliable;
mod segments;
mod send;

pub(crate) use commands::command_name;
pub(crate) use device::{Device, SHAPE};
pub(crate) use profile::{Capabilities, PROFILES};
