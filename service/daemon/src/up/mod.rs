//! `qpzero up`: loads the cards, sets their ports, manages their subnets and serves the socket.

mod devices;
mod loader;
mod options;
mod owned_card;
mod report;
mod service;
mod settings;
mod systemd;

pub use self::options::Options;
pub use self::report::{CardReport, PortReport, Report, SubnetReport};
pub use self::service::{Service, run};
