//! Asking single nodes for their attributes, by LID or by directed route, without a topology.

mod session;
mod target;

pub use session::{Answer, Observer, QueryError, Request, Session, payload};
pub use target::Target;
