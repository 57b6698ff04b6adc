//! `qpzero doctor`, `map`, `monitor`, `top` and `diff` on simulated fabrics with planted faults, and the tutorial.

mod checks;
mod files;
mod hardware;
mod links;
mod map;
mod monitor;
mod patient;
mod prometheus;
mod remedies;
mod slurm;
mod traffic;
mod tutorial;
