//! The service: the cards, subnet managers and clients of one host.
//!
//! Each long-running command has a module, which holds its main thread: [`up`], [`manager`] for `qpzero sm`, and
//! [`simulator`] for `qpzero sim`. They are made of these parts:
//!
//! | Module | Its job |
//! |---|---|
//! | [`server`] | Shares ports among the clients of the service's socket |
//! | [`poller`] | The thread that runs a server over loaded cards |
//! | `contexts` | Serves verbs to other processes |
//! | [`network`] | IPoIB's interfaces, and the connection manager |
//! | `control` | Serves a manager's control socket |
//! | [`listener`] | Creates either socket safely |
//! | [`http`] | Serves Prometheus metrics |
//! | [`machine`] | Where cards come from: this host, or a simulated fabric |
//! | [`binding`] | Takes a card from the kernel's driver, and gives it back |
//! | [`port_types`] | Reads and sets whether ports are InfiniBand or Ethernet |
//! | [`config`] | The configuration file |
//! | [`tap`] | Network interfaces for Ethernet ports |
//!
//! A process can also own a card without being a service: [`verbs`], [`active_port`] and [`selftest`].

pub mod active_port;
pub mod binding;
pub mod config;
#[cfg(target_os = "linux")]
pub mod contexts;
mod control;
pub mod http;
pub mod listener;
pub mod machine;
pub mod manager;
pub mod network;
pub mod poller;
pub mod port_types;
pub mod selftest;
pub mod server;
pub mod signals;
pub mod simulator;
pub mod tap;
pub mod up;
pub mod verbs;
