//! The subnet manager: in one process on the simulator's jumping clock, as a command, and beside
//! the stock tools.

mod bring_up;
mod command;
mod discovery;
mod economy;
mod election;
mod files;
mod flags;
mod harness;
mod isolation;
mod keys;
mod multicast;
mod operating;
mod qos;
mod quirks;
mod repair;
mod stock;
mod takeover;
mod traps;
mod verdict;
