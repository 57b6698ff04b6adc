//! How a command reports that something is wrong.

pub(crate) use diags::FOUND_A_PROBLEM;

/// Exit status of a command that could not run.
pub(crate) const COULD_NOT_RUN: u8 = 2;

/// Writes an error with its causes. Unlike `eprintln!`, it does not panic when standard error is on a full disk.
pub(crate) fn complain(error: impl std::fmt::Display) {
    let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("qpzero: {error:#}\n"));
}
