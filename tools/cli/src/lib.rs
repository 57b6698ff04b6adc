//! Our own commands: their arguments and their output.

mod capture;
mod cli;
mod ctl;
mod diff;
mod doctor;
mod exec;
mod exit;
mod logging;
mod manager;
mod map;
mod monitor;
mod names;
mod perf;
mod port;
mod port_args;
mod route;
mod selftest;
mod sim;
mod simulation;
mod top;
mod up;

pub use cli::{command, main, run};
