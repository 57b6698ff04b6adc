//! Subnet administration: hosts on a simulated fabric, and the stock tools, ask our SA.

mod endurance;
mod files;
mod flooder;
mod floods;
mod guest;
mod harness;
mod multicast;
mod paths;
mod records;
mod registrations;
mod restart;
mod saquery;
mod served;
mod shared_port;
mod stock;
mod totals;
mod trust;
