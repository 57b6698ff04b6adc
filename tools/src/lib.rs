//! The commands and their output.

mod capture;
pub mod cli;
mod exec;
mod generate;
mod logging;
mod port_mode;
mod signals;
mod sim;
