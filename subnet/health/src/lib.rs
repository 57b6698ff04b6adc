//! Judging a fabric, without changing it: once ([`doctor`]), continually ([`monitor`]), or offline ([`routes`]).
//!
//! Nothing here finds a port or prints. The caller supplies a [`mad::MadPort`], or the means to open one.

pub mod doctor;
pub mod monitor;
mod query;
pub mod routes;
