//! What every driver offers.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use control::{PortEvent, VerbsDevice};
use mad::{DeviceStatus, Wire};
use sysfs::{PortMode, PortType};

use crate::{Result, Trace};

/// How to load a card.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name that the tools show, such as `mlx4_0`.
    pub name: String,
    /// From port 1 on. Ports that are left out are `auto`. An mlx5 card keeps the type that its flash gives it.
    pub port_types: Vec<PortType>,
    /// The node description, in place of the firmware's.
    pub description: Option<String>,
    /// Load even though the card's ownership lock is held, because its holder is known to be gone.
    pub take_over: bool,
    /// Where to record firmware commands.
    pub trace: Option<Trace>,
}

/// What does not change while a card is loaded.
#[derive(Clone, Debug)]
pub struct Facts {
    /// Such as `mlx4`.
    pub driver: &'static str,
    /// The PCI address.
    pub address: String,
    pub device_id: u16,
    pub node_guid: u64,
    pub firmware_version: String,
    pub board_id: String,
    /// Whether one port may be InfiniBand while another is Ethernet.
    pub mixed_types: bool,
    /// Whether firmware may keep a port up, and its LID, when the driver has gone. On mlx5 that is the flash setting
    /// `KEEP_IB_LINK_UP`, which is off by default.
    pub keeps_ports_up: bool,
    pub ports: Vec<PortFacts>,
    /// The firmware's limits and features by name, for people to read.
    pub capabilities: Vec<(&'static str, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortFacts {
    pub number: u8,
    /// `ib`, `eth` or both.
    pub supported: Vec<PortType>,
    pub mode: PortMode,
    /// Why an InfiniBand port may not use QP0, as a whole message. Its wire still has QP1.
    pub without_qp0: Option<&'static str>,
}

impl Facts {
    /// The refusal that loading this card with these port types would meet, if any.
    pub fn check(&self, port_types: &[PortType]) -> Result<()> {
        let supported: Vec<_> = self.ports.iter().map(|port| port.supported.clone()).collect();
        crate::common::port_types::combinations(&supported, self.mixed_types, port_types).map(drop)
    }
}

/// A loaded card. Dropping it unloads it.
///
/// Once firmware has failed, every call fails, on the wires too. The cure is to unload and load again.
pub trait Card: Send {
    fn facts(&self) -> &Facts;

    /// Asks firmware about every port.
    fn status(&mut self) -> Result<DeviceStatus>;

    /// The queue pairs of an InfiniBand port, once. A wire that outlives the card fails.
    fn take_wire(&mut self, port: u8) -> Option<Box<dyn Wire>>;

    /// Where clients open their contexts, from any thread. Those get events only while someone polls or
    /// [arms](Self::arm) the card. Unloading destroys whatever they still have.
    fn verbs_device(&self) -> Arc<dyn VerbsDevice>;

    /// The oldest event not yet taken. Without one, this only reads memory.
    fn next_event(&mut self) -> Result<Option<PortEvent>>;

    /// Looks for a catastrophic error, which raises no event. It reads a few registers; call it about once a second.
    fn check_health(&mut self) -> Result<()>;

    /// What to sleep on after [`arm`](Self::arm). Without it, the card must be polled.
    fn interrupt(&self) -> Option<BorrowedFd<'_>>;

    /// Asks for an interrupt at the next MAD or event, or when queued sends finish.
    /// Returns `false` if a MAD is waiting already, and `true` if the caller may sleep.
    fn arm(&mut self) -> Result<bool>;

    /// Undoes the load in reverse order. Whatever the result, the card is stopped before its memory is freed.
    fn unload(self: Box<Self>) -> Result<()>;
}
