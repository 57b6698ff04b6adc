//! Our own commands: their arguments and their output.

mod capture;
mod cli;
mod ctl;
mod doctor;
mod exec;
mod exit;
mod logging;
mod manager;
mod map;
pub mod monitor;
mod perf;
mod port;
mod port_args;
mod route;
mod selftest;
mod sim;
mod simulation;
mod up;

pub use cli::{command, main, run};
