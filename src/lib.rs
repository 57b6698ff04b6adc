//! InfiniBand from Rust: open a [`Port`] to send, receive and serve management datagrams (MADs), or move data with
//! [`verbs`].
//!
//! The same program runs on a card under the qpzero service, on a card under the kernel's driver, and on the
//! simulator. Timeouts, retries and messages longer than one packet (RMPP) are handled for you.
//!
//! ```no_run
//! use qpzero::{Address, Event, Mad, Port, Selector};
//!
//! let mut port = Port::open(&Selector::new())?;
//! // Get(NodeDescription) from whatever is cabled to port 1.
//! port.request(&Address::directed(), &Mad::directed(&[1], 0x01, 0x0010, 0)?)?;
//! if let Some(Event::Response { mad, .. }) = port.receive(std::time::Duration::from_secs(5))? {
//!     println!("{:?}", String::from_utf8_lossy(mad.data()));
//! }
//! # Ok::<(), qpzero::Error>(())
//! ```

#![deny(missing_docs)]

mod datagram;
mod management;
pub mod verbs;

use ::verbs::error_of;
pub use ::verbs::{Error, ErrorKind};
pub use datagram::{Address, Class, Mad};
pub use management::{Event, Port, PortStatus, RequestId, Selector};

fn refused(text: impl Into<String>) -> Error {
    error_of(ErrorKind::Refused, text.into())
}
