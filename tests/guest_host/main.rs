//! Our programs over Linux's unmodified mlx4 driver, in a guest with a modelled card.

mod port_types;
mod umad;
