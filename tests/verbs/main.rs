//! One suite for every verbs provider.
//!
//! By itself it runs on modelled cards in this process. The tests of `guest` run this same program in a stock Linux
//! guest, with `QPZERO_TEST_LINKS` naming the ports to use there.

#[cfg(target_os = "linux")]
mod connections;
mod guest;
mod partitions;
mod perf;
mod rig;
mod suite;
