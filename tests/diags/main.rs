//! Our diagnostics beside the stock programs, on the same fabrics.

mod changes;
mod counters;
mod discovery;
mod faults;
mod lab;
mod queries;
mod random_agents;
mod tables;
