//! The commands and their output.

pub mod cli;
mod exec;
mod generate;
mod logging;
mod port_mode;
