//! The host's side: `qpzero port`, the firmware's link types and the files that packages ship.

mod firmware;
mod our_driver;
mod packaging;
mod port_command;
mod stock_ibsim;
