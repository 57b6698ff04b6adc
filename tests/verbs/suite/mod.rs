//! The tests that every provider must pass.

mod datagrams;
mod errors;
mod lifetimes;
mod services;
mod transfers;
