//! The commands and their output.

mod capture;
pub mod cli;
mod ctl;
pub mod diags;
mod doctor;
mod exec;
mod generate;
mod logging;
mod manager;
mod map;
pub mod monitor;
pub mod perf;
mod port_mode;
mod progress;
mod reach;
mod route;
mod saquery;
mod selftest;
mod signals;
mod sim;
mod up;
