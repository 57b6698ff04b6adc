//! The commands and their output.

mod capture;
pub mod cli;
pub mod diags;
mod exec;
mod generate;
mod logging;
mod manager;
mod port_mode;
mod route;
pub mod progress;
mod saquery;
mod selftest;
mod signals;
mod sim;
