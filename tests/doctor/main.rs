//! `qpzero doctor`, `map` and `monitor` on simulated fabrics with planted faults, and the tutorial.

mod checks;
mod links;
mod map;
mod monitor;
mod patient;
mod tutorial;
