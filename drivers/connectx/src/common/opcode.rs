//! Firmware commands by name and number, and what the operator can do when one is refused.

pub const RETRY: &str = "load the card again, which resets it, and power-cycle the machine if that does not help";
pub const REPORT: &str = "send the report of `qpzero selftest` to the project, and use the kernel's driver meanwhile";
pub const UPDATE: &str = "update the card's firmware";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    pub name: &'static str,
    pub number: u16,
}

macro_rules! opcodes {
    ($($name:ident = $number:literal,)*) => {
        $(pub const $name: Opcode = Opcode { name: stringify!($name), number: $number };)*
    };
}
pub(crate) use opcodes;

/// What a status means and its remedy, for the statuses that both families have (`CMD_STAT_*` of Linux's mlx4/cmd.c,
/// `MLX5_CMD_STAT_*` of include/linux/mlx5/device.h).
pub fn explain(status: u8) -> (&'static str, &'static str) {
    match status {
        0x01 => ("internal error", RETRY),
        0x02 => ("command not supported", UPDATE),
        0x03 => ("bad parameter", REPORT),
        0x04 => ("bad system state", RETRY),
        0x05 => ("reserved or unallocated resource", REPORT),
        0x06 => ("resource busy", RETRY),
        0x08 => ("exceeds the card's limits", REPORT),
        0x09 => ("resource in the wrong state", REPORT),
        0x0a => ("index out of range", REPORT),
        0x10 => ("queue pair in the wrong state", REPORT),
        0x30 => ("bad management packet", REPORT),
        0x40 => ("bad size", REPORT),
        _ => ("unknown status", REPORT),
    }
}
