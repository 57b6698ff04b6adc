//! Our own commands: their arguments and their output.

mod capture;
mod cli;
mod ctl;
mod doctor;
mod exec;
mod generate;
mod logging;
mod manager;
mod map;
pub mod monitor;
pub mod perf;
mod port_mode;
mod reach;
mod route;
mod selftest;
mod signals;
mod sim;
mod up;

pub use cli::{command, main, run};
