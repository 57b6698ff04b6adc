//! Our drivers on the in-process models.

mod contexts;
mod devpci;
mod faults;
mod mads;
mod mlx5;
#[cfg(target_os = "linux")]
mod polling;
mod port_types;
mod probe;
mod real_card;
mod rig;
mod running;
mod selftest;
mod verbs;
mod wireshark;
