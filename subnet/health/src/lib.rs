//! Judging a fabric, without changing it: once ([`doctor`]), continually ([`monitor`]), or offline ([`routes`]).
//!
//! [`hardware`] and [`traffic`] read for these, [`cabling`] compares two topologies, and [`map`] finds a fabric's shape.
//!
//! Nothing here finds a port or prints. The caller supplies a [`mad::MadPort`], or the means to open one.

pub mod cabling;
pub mod doctor;
pub mod hardware;
pub mod map;
pub mod monitor;
mod query;
pub mod routes;
pub mod traffic;
