//! Management datagrams: wire formats, transactions and the port traits.

mod address;
pub mod attr;
mod device;
pub mod layout;
mod link;
pub mod mellanox;
pub mod module;
mod mux;
pub mod number;
mod outbox;
mod packet;
pub mod perf;
mod port;
mod requests;
mod rmpp;
pub mod sa;
mod show;
mod time;
mod wire;

pub use address::{Address, DirectedPath, GlobalRoute, QP1_QKEY, lid};
pub use device::{DeviceStatus, LinkLayer, PortStatus};
pub use layout::{Attribute, Field, Layout};
pub use link::{NodeKind, PortState, Rate, Speed, SpeedCode, Width, physical_state};
pub use mux::{Mux, check_length};
pub use packet::{COMMON_HEADER_SIZE, MAD_SIZE, Packet, class, method, status};
pub use port::{AgentId, MadPort, Message, Patience, PortError, Registration};
pub use requests::{Experience, Failure, Finished, Pace, Pipeline, Queue, Requester};
pub use show::Show;
pub use time::Time;
pub use wire::Wire;
