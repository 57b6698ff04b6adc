//! The messages of the service's socket, and in [`control`] those of a manager's control socket.
//!
//! The service's socket is a Unix stream of frames. A frame is a little-endian 32-bit length and a body of that many
//! bytes. A body is one byte that counts the descriptors passed with the frame, then a message in postcard's coding.
//!
//! A client starts with a [`Hello`]. Every [`Request`] but [`Request::Send`] gets one [`Reply`], in order; deliveries
//! come between them. The protocol is internal, and both sides must have the same [`VERSION`].

pub mod control;
mod frame;
mod hello;
mod messages;
mod stream;

pub use frame::{
    Coded, Descriptors, FrameError, LONGEST_FRAME, LONGEST_MESSAGE, MOST_DESCRIPTORS, ToFrame, decode, first_frame,
};
pub use hello::{Hello, OtherVersion, VERSION};
pub use messages::{
    AGENTS, Deferred, PortChoice, PortTypes, Refusal, Reply, Request, ServedCard, VerbsDevice, VerbsDevices,
};
pub use stream::{FrameReader, FrameWriter, Scratch, read_one_frame};
