//! A strict model of one PCI function of a ConnectX-4 or later, written from Linux's mlx5_core and mlx5_ib,
//! rdma-core's provider and iPXE's golan.c.
//!
//! Fields of commands have the bit offsets of Linux's include/linux/mlx5/mlx5_ifc.h, whose structures the comments name.

mod buffer;
mod capabilities;
mod command_queue;
mod commands;
mod completions;
mod device;
mod ethernet;
mod events;
mod field;
mod flash;
mod gateway;
mod keys;
mod known_bits;
mod objects;
mod pages;
mod port;
mod profile;
mod queue_pairs;
mod receive;
mod registers;
mod reliable;
mod send;
mod steering;

pub(crate) use commands::command_name;
pub(crate) use device::{Device, SHAPE};
pub(crate) use port::identity;
pub(crate) use profile::{PROFILES, Traits};
