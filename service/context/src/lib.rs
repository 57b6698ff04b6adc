//! A verbs context that the service keeps for another process: the messages between the two, and the client's side.
//! [`RemoteCm`] is the client's side of the connection manager.
//!
//! [`Request::OpenVerbs`](protocol::Request) gives the client two sockets. On the first it sends a [`Call`] and reads an
//! [`Answer`], one at a time. On the second the service sends [`Notice`]s.
#![cfg(target_os = "linux")]

mod calls;
mod connection;
mod manager;
mod memory;
pub mod memory_map;
mod nearby;
mod remote;

pub use calls::{Answer, Call, Notice, Outcome};
pub use manager::RemoteCm;
pub use remote::{RemoteContext, Revocation, own_memory};
