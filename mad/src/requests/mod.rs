//! Sending many requests: how many may be outstanding, and when one is sent again.
//!
//! [`Queue`] decides both, and does no I/O. The subnet manager polls its queues itself; [`Pipeline`] is the blocking
//! loop for everyone else.

mod pace;
mod pipeline;
mod queue;
mod retries;
mod window;

pub use pace::{Experience, Pace};
pub use pipeline::{Pipeline, Requester};
pub use queue::{Failure, Finished, Queue};
