//! What the tests share: field files, stock peers and child processes.

mod guest;
mod needs;
mod process;
mod served;
mod verbs;

pub use guest::{Guest, GuestRun};
pub use needs::{field, have, skip};
pub use process::{Daemon, Ran, Run, qpzero, qpzero_path, wait_until};
pub use served::Served;
pub use tempfile::{TempDir, tempdir};
pub use verbs::{VerbsCases, current_rdma_core};
