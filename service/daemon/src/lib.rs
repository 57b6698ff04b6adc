//! The service: the cards, subnet managers and clients of one host.

pub mod config;
pub mod owner;
pub mod service;
pub mod tap;
pub mod types;
pub mod verbs;
pub mod vfio;
