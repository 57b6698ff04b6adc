//! `qpzero sim` as a program: its flags, its console, and the stock programs on it.

mod console;
#[cfg(target_os = "linux")]
mod ibsim_run;
