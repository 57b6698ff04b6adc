//! Our programs over Linux's unmodified drivers, in a guest with a modelled card.

mod flash;
mod port_types;
mod umad;
