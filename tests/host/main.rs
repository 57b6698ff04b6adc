//! The host's side: `qpzero port`, the firmware's link types, and the files that users write and that we store or ship.

mod field;
mod firmware;
mod flash;
mod full_disk;
mod our_driver;
mod packaging;
mod port_command;
mod stock_ibsim;
mod variants;
