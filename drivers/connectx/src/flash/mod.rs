//! The link types in a card's flash, which mstconfig calls LINK_TYPE_P1 and LINK_TYPE_P2.
//!
//! Firmware is reached through configuration space, as mstconfig reaches it, so any driver may be bound, or none. This
//! has run on the adapter models only.

mod commands;
mod connectx3;
mod gateway;
mod mlx5;
mod register;
mod space;
mod waiting;
mod window;

use std::io;

use hw::config::ConfigSpace;
use sysfs::{Card, PortType, System};

#[derive(Debug, thiserror::Error)]
pub enum FirmwareError {
    #[error("only a ConnectX-3 or a later ConnectX has a link type in flash")]
    OtherCard,
    #[error("`up --sim` shows the flash of an mlx5 card only")]
    NotShown,
    #[error("a virtual function has the type of its physical function; set that one's")]
    Virtual,
    #[error("cannot reach the card's registers: {0}; this needs root, and a kernel that is not locked down")]
    Access(#[from] io::Error),
    #[error("the card's registers are closed to the host (hardware id {0:#x}); turn secure-host mode off")]
    Closed(u32),
    #[error("this chip (hardware id {0:#x}) is newer than qpzero; set LINK_TYPE_P1 or LINK_TYPE_P2 with mstconfig")]
    TooNew(u16),
    #[error("the card shows no gateway for tools; in a virtual machine, run this on the host")]
    NoGateway,
    #[error("another tool holds the card's tools semaphore; let it finish, or reboot if none is running")]
    Locked,
    #[error("firmware did not finish {command}; load the card's driver, or update the firmware")]
    Timeout { command: &'static str },
    #[error("firmware refused {command} with status {status:#04x}; load the card's driver, or update the firmware")]
    Command { command: &'static str, status: u8 },
    #[error("firmware refused port {port}'s link type with status {status:#04x} ({})", register::explain(*status))]
    Item { port: u8, status: u8 },
    #[error("firmware has no link type setting for port {0}; the card has one protocol, or its firmware is too old")]
    NoSetting(u8),
    #[error("firmware does not let this host change the link type; on a BlueField, see mstprivhost")]
    ReadOnly,
    #[error("this card cannot mix port types; it takes ib/ib or eth/eth")]
    Mixed,
    #[error("from ConnectX-4 on, a card cannot sense the type; choose ib or eth")]
    NoSensing,
    #[error(
        "this function is {is}, but firmware runs port {port} as {runs}, so the function must belong to another port, \
         as it can in a virtual machine; set LINK_TYPE_P1 or LINK_TYPE_P2 with mstconfig"
    )]
    OtherPort { port: u8, is: PortType, runs: PortType },
    #[error(
        "the card has several ports but shows only this function, as in a virtual machine, so which port it has is \
         unknown; run this on the host, or name LINK_TYPE_P1 or LINK_TYPE_P2 to mstconfig"
    )]
    UnknownPort,
    #[error("port {0}'s link type read back differently from what was written; check it with mstconfig")]
    NotKept(u8),
    #[error("{cause}. Port {port}'s link type could not be put back, so check it with \"qpzero port show\"")]
    HalfWritten { port: u8, cause: Box<FirmwareError> },
}

impl From<hw::Error> for FirmwareError {
    fn from(error: hw::Error) -> Self {
        Self::Access(match error {
            hw::Error::System { cause, .. } => cause,
            other => io::Error::other(other),
        })
    }
}

type Result<T> = std::result::Result<T, FirmwareError>;

/// What firmware says that the card can do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Abilities {
    /// For each port of the function, whether its link type can be stored, which means that it speaks both protocols.
    pub switchable: [bool; 2],
    /// Whether the two ports may differ. mstconfig reads neither this nor the next, so firmware may not tell tools.
    pub mixes: Option<bool>,
    pub senses: Option<bool>,
}

/// One port's link type, to be written.
#[derive(Debug, Clone, Copy)]
pub struct Difference {
    /// As the card counts them, across its functions.
    pub port: u8,
    /// `None` if nothing is stored and firmware does not name its default.
    pub from: Option<PortType>,
    pub to: PortType,
    /// The whole item, whose other bits are kept.
    before: [u8; 4],
}

/// What makes firmware read its flash again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Reboot,
    PowerCycle,
}

/// A PCI function's firmware. Ports are counted as the function's driver counts them.
pub trait Firmware {
    fn abilities(&mut self) -> Result<Abilities>;

    /// The type that firmware started the function's one port in, if it tells.
    fn running_type(&mut self) -> Result<Option<PortType>>;

    /// The type that a port will have after the next boot.
    fn link_type(&mut self, port: u8) -> Result<Option<PortType>>;

    /// What would have to be written for the ports to start as `wanted`. It only reads.
    fn differences(&mut self, wanted: &[PortType]) -> Result<Vec<Difference>>;

    /// Writes the flash and reads it back. It resets nothing.
    fn write(&mut self, differences: &[Difference]) -> Result<Reset>;
}

/// Opens the firmware of one of the host's cards.
pub fn open(system: &System, card: &Card) -> Result<Box<dyn Firmware>> {
    check_kind(card)?;
    through(space::open(system, card)?, card)
}

/// Opens a card's firmware through this configuration space.
pub fn through(space: Box<dyn ConfigSpace>, card: &Card) -> Result<Box<dyn Firmware>> {
    check_kind(card)?;
    Ok(if card.is_one_port_function() {
        Box::new(mlx5::Mlx5::new(space, card)?)
    } else {
        Box::new(connectx3::ConnectX3::new(space)?)
    })
}

/// On another device, the words that we write could be anything.
fn check_kind(card: &Card) -> Result<()> {
    if card.is_virtual() {
        Err(FirmwareError::Virtual)
    } else if card.is_one_port_function() || connectx3::PCI_DEVICE_IDS.contains(&card.device_id) {
        Ok(())
    } else {
        Err(FirmwareError::OtherCard)
    }
}
