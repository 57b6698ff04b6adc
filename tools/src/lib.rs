//! The commands and their output.

pub mod cli;
mod exec;
mod logging;
