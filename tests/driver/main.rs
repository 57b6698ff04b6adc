//! The mlx4 driver on the in-process model.

mod devpci;
mod faults;
mod mads;
#[cfg(target_os = "linux")]
mod polling;
mod port_types;
mod probe;
mod rig;
mod running;
mod selftest;
mod verbs;
mod wireshark;
