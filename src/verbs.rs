//! RDMA: one safe API over our kernel-bypass drivers and over rdma-core's libibverbs.
//!
//! A [`Buffer`] that you post moves into its queue and comes back in its [`Completion`], so you cannot touch or free
//! what the card has. Memory that peers can reach is a [`SharedRegion`], which is never a plain slice. Each object
//! keeps alive what it was made from, so drop them in any order.
//!
//! ```no_run
//! use qpzero::verbs::{self, Access, QueuePairOptions, Transport, Work};
//!
//! let device = verbs::open(None, None)?;
//! let domain = device.protection_domain()?;
//! let mut completions = device.completion_queue(512)?;
//! let options = QueuePairOptions::new(Transport::Reliable, 1);
//! let mut ours = domain.queue_pair(&options, &completions, &completions)?;
//! let mut theirs = domain.queue_pair(&options, &completions, &completions)?;
//! ours.connect(&theirs.endpoint()?)?;
//! theirs.connect(&ours.endpoint()?)?;
//!
//! let region = domain.shared_region(4096, Access::WRITE)?;
//! let mut buffer = domain.buffer(5)?;
//! buffer.copy_from_slice(b"hello");
//! ours.sends().post(Work::write(buffer, region.remote_address()))?;
//! while completions.poll()?.is_none() {}
//! # Ok::<(), qpzero::Error>(())
//! ```
//!
//! Touching a posted buffer does not compile:
//!
//! ```compile_fail,E0382
//! fn touch(queue: &mut qpzero::verbs::SendQueue, mut buffer: qpzero::verbs::Buffer) {
//!     let _ = queue.post(qpzero::verbs::Work::send(buffer));
//!     buffer.fill(0);
//! }
//! ```

use std::path::Path;

pub use verbs::{
    Access, AddressHandle, Buffer, Buffers, Completion, CompletionQueue, Connection, ConnectionRequest, Data, Device,
    Endpoint, Event, Kind, Limits, Listener, PortAddress, PortInfo, ProtectionDomain, QueuePair, QueuePairOptions,
    ReadOnlyRegion, ReceiveQueue, Rejected, RemoteAddress, Retries, Route, SendQueue, Sender, SharedReceiveQueue,
    SharedRegion, Status, Transport, Work,
};

use crate::Error;

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What [`open`] takes.
    pub name: String,
    /// What would drive it, as [`Device::provider`] says.
    pub provider: &'static str,
}

/// The devices that [`open`] can open with this config file, or else the system's. It opens and changes none of them.
pub fn devices(config: Option<&Path>) -> Result<Vec<DeviceInfo>, Error> {
    Ok(daemon::verbs::list(&load(config)?)?.into_iter().map(|(name, provider)| DeviceInfo { name, provider }).collect())
}

fn load(config: Option<&Path>) -> Result<daemon::config::Config, Error> {
    daemon::config::Config::load(config).map_err(|error| crate::refused(error.to_string()))
}

/// Opens the card with this name, PCI address or GUID, as this config file or else the system's says.
///
/// If the service or a simulator has the card, the program shares it. They are found as the tools find them: by
/// `QPZERO_SOCKET` or the system's socket, and `SIM_HOST`.
///
/// Otherwise, a card with `driver = "vfio"` is taken from the kernel, run by our driver with a thread that keeps its ports
/// answering the subnet manager, and given back when the device and all that was made from it are dropped. Any other
/// goes through libibverbs. Without a name, the card is the first that is ours, else the kernel's first with an active
/// port.
pub fn open(card: Option<&str>, config: Option<&Path>) -> Result<Device, Error> {
    Ok(daemon::verbs::open(&load(config)?, card)?.device)
}
