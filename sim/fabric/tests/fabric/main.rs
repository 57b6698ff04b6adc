//! The fabric against SMPs written out one by one, without a subnet manager.

mod agents;
mod bench;
mod card;
mod faults;
mod forwarding;
mod links;
mod programs;
