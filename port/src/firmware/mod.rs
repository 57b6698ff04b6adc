//! The link types in a ConnectX-3's flash, which mstconfig calls LINK_TYPE_P1 and LINK_TYPE_P2.
//!
//! The route is mstflint 4.22's (mlxconfig/mlxcfg_param_lib.cpp `VpiParams4thGen`); later versions dropped these cards.
//! It has run on the adapter model only.

mod commands;
mod window;

use std::io;

use mad::Layout;
use sysfs::{Card, PortType, System};

use commands::{Commands, MAILBOX_SIZE, QUERY_DEF_PARAMS, QUERY_DEV_CAP};
pub use window::ConfigSpace;
use window::{HARDWARE_ID, Window};

/// ConnectX-3 and ConnectX-3 Pro.
const PCI_DEVICE_IDS: [u16; 2] = [0x1003, 0x1007];
const HARDWARE_IDS: [u32; 2] = [0x1f5, 0x1f7];

/// The types in the order of their codes, from 1.
const LINK_TYPES: [PortType; 3] = [PortType::Ib, PortType::Eth, PortType::Auto];
const GET: u8 = 1;
const SET: u8 = 2;
const NOT_STORED: u8 = 8;

mad::layout! {
    /// QUERY_DEV_CAP's answer (Linux mlx4/fw.c `mlx4_QUERY_DEV_CAP`; mlxcfg_param_lib.cpp `VPI_P1_MASK`).
    struct DeviceCapabilities[MAILBOX_SIZE] {
        ports: u8 = 444, 4;
        sense_support: bool = 520, 1;
        different_port_types: bool = 563, 1;
        port2_has_link_type: bool = 1563, 1;
        port1_has_link_type: bool = 1564, 1;
    }
}

mad::layout! {
    /// QUERY_DEF_PARAMS's answer for a port (tools_open_layouts.c `tools_open_query_def_params_per_port_pack`).
    struct PortDefaults[MAILBOX_SIZE] {
        link_type: u8 = 37, 2;
        phy_type: u8 = 114, 2;
        xfi_mode: u8 = 116, 2;
        force_mode: bool = 118, 1;
    }
}

mad::layout! {
    /// The stored item (tools_open_layouts.c `tools_open_vpi_settings_pack`).
    struct VpiSettings[4] {
        force_mode: bool = 23, 1;
        xfi_mode: u8 = 24, 2;
        phy_type: u8 = 26, 2;
        link_type: u8 = 30, 2;
    }
}

mad::layout! {
    /// An operation TLV, a register TLV and register MNVA with one item (mtcr_ul/packets_layout.c `OperationTlv_pack`,
    /// `reg_tlv_pack`; tools_open_layouts.c `tools_open_nv_hdr_pack`). Lengths are in words.
    struct ItemAccess[MAILBOX_SIZE] {
        operation_type: u8 = 0, 5;
        operation_length: u16 = 5, 11;
        status: u8 = 17, 7;
        register: u16 = 32, 16;
        method: u8 = 49, 7;
        class: u8 = 56, 8;
        register_type: u8 = 128, 5;
        register_length: u16 = 133, 11;
        item_length: u16 = 162, 12;
        item_type: u16 = 176, 16;
        port: u8 = 200, 8;
        item: [u8; 4] = 224, 32;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FirmwareError {
    #[error("only a ConnectX-3 or ConnectX-3 Pro stores its link type this way; for later cards use mstconfig")]
    OtherCard,
    #[error("cannot reach the card's registers: {0}; this needs root, and a kernel that is not locked down")]
    Access(#[from] io::Error),
    #[error("the card's registers are closed to the host (hardware id {0:#x}); turn secure-host mode off")]
    Closed(u32),
    #[error("another tool holds the card's tools semaphore; let it finish, or reboot if none is running")]
    Locked,
    #[error("firmware did not finish {command}; load mlx4_core, or update the firmware")]
    Timeout { command: &'static str },
    #[error("firmware refused {command} with status {status:#04x}; load mlx4_core, or update the firmware")]
    Command { command: &'static str, status: u8 },
    #[error("firmware refused port {port}'s link type with status {status:#04x} ({})", explain(*status))]
    Item { port: u8, status: u8 },
    #[error("firmware has no link type setting for port {0}; the card has one protocol, or its firmware is too old")]
    NoSetting(u8),
    #[error("this card cannot mix port types; it takes ib/ib or eth/eth")]
    Mixed,
    #[error("port {0}'s link type read back differently from what was written; check it with mstconfig")]
    NotKept(u8),
    #[error("{cause}. Port {port}'s link type could not be put back, so check it with \"qpzero port show\"")]
    HalfWritten { port: u8, cause: Box<FirmwareError> },
}

/// The register statuses that an operator can act on (mtcr_ul_com.c `return_by_reg_status`).
fn explain(status: u8) -> &'static str {
    match status {
        0x01 => "busy; try again",
        0x07 | 0x20 => "the card cannot take that value",
        0x21 => "the flash was erased too often; try again after a reboot",
        0x22 => "the stored configuration is corrupt; run mstconfig reset",
        _ => "the firmware may be too old",
    }
}

/// What firmware says that the card can do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Abilities {
    /// For each port, whether its link type can be stored, which means that it speaks both protocols.
    pub switchable: [bool; 2],
    /// Whether the two ports may differ. mstconfig reads neither this nor the next, so firmware may not tell tools.
    pub mixes: Option<bool>,
    pub senses: Option<bool>,
}

/// One port's link type, to be written.
#[derive(Debug, Clone, Copy)]
pub struct Difference {
    pub port: u8,
    /// `None` if nothing is stored and firmware does not name its default.
    pub from: Option<PortType>,
    pub to: PortType,
    before: VpiSettings,
}

/// A card's firmware, reached without a driver's help.
pub struct Firmware(Window);

impl Firmware {
    pub fn open(system: &System, card: &Card) -> Result<Self, FirmwareError> {
        // On another device, the window's two words could be anything.
        if !PCI_DEVICE_IDS.contains(&card.device_id) {
            return Err(FirmwareError::OtherCard);
        }
        Self::new(window::open(system, card)?)
    }

    /// Takes the configuration space of a ConnectX-3.
    pub fn new(space: Box<dyn ConfigSpace>) -> Result<Self, FirmwareError> {
        let mut window = Window::new(space)?;
        match window.read(HARDWARE_ID)? {
            id if HARDWARE_IDS.contains(&(id & 0xffff)) => Ok(Self(window)),
            id => Err(FirmwareError::Closed(id)),
        }
    }

    pub fn abilities(&mut self) -> Result<Abilities, FirmwareError> {
        let answer = DeviceCapabilities::from_bytes(&Commands::lock(&mut self.0)?.query(QUERY_DEV_CAP, 0)?);
        let is_complete = (1..=2).contains(&answer.ports());
        Ok(Abilities {
            switchable: [answer.port1_has_link_type(), answer.port2_has_link_type()],
            mixes: is_complete.then(|| answer.different_port_types()),
            // Linux mlx4/main.c `mlx4_dev_cap`.
            senses: is_complete.then(|| answer.different_port_types() && answer.sense_support()),
        })
    }

    /// The type that a port will have after the next boot.
    pub fn link_type(&mut self, port: u8) -> Result<Option<PortType>, FirmwareError> {
        Ok(decode(&settings(&mut Commands::lock(&mut self.0)?, port)?))
    }

    /// What would have to be written for the ports to start as `wanted`. It only reads.
    pub fn differences(&mut self, wanted: &[PortType]) -> Result<Vec<Difference>, FirmwareError> {
        let abilities = self.abilities()?;
        let commands = &mut Commands::lock(&mut self.0)?;
        let (mut differences, mut outcome) = (Vec::new(), Vec::new());
        for (index, port) in (0..abilities.switchable.len().max(wanted.len())).zip(1..) {
            match (abilities.switchable.get(index), wanted.get(index)) {
                (Some(true), wanted) => {
                    let before = settings(commands, port)?;
                    let from = decode(&before);
                    let changed = wanted.filter(|&&to| from != Some(to));
                    differences.extend(changed.map(|&to| Difference { port, from, to, before }));
                    outcome.extend(wanted.copied().or(from));
                }
                (_, Some(_)) => return Err(FirmwareError::NoSetting(port)),
                (_, None) => {}
            }
        }
        if abilities.mixes == Some(false) && outcome.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(FirmwareError::Mixed);
        }
        Ok(differences)
    }

    /// Writes the flash and reads it back. After a failure it puts back what it had written.
    pub fn write(&mut self, differences: &[Difference]) -> Result<(), FirmwareError> {
        let commands = &mut Commands::lock(&mut self.0)?;
        for (done, difference) in differences.iter().enumerate() {
            let mut after = difference.before;
            after.set_link_type((1..).zip(LINK_TYPES).find(|&(_, to)| to == difference.to).map_or(0, |(code, _)| code));
            let Err(cause) = store(commands, difference.port, &after) else { continue };
            for &Difference { port, from, before, .. } in &differences[..done] {
                if from.is_none() || store(commands, port, &before).is_err() {
                    return Err(FirmwareError::HalfWritten { port, cause: cause.into() });
                }
            }
            return Err(cause);
        }
        Ok(())
    }
}

fn decode(settings: &VpiSettings) -> Option<PortType> {
    LINK_TYPES.get(usize::from(settings.link_type()).checked_sub(1)?).copied()
}

/// The stored item, or else the one that the defaults amount to.
fn settings(commands: &mut Commands, port: u8) -> Result<VpiSettings, FirmwareError> {
    let mut settings = VpiSettings::default();
    match access(commands, GET, port, &settings) {
        Err(FirmwareError::Item { status: NOT_STORED, .. }) => {}
        stored => return stored,
    }
    let defaults = match commands.query(QUERY_DEF_PARAMS, port) {
        // Older firmware lacks the command, which mstconfig also tolerates.
        Err(FirmwareError::Command { .. }) => return Ok(settings),
        answer => PortDefaults::from_bytes(&answer?),
    };
    settings.set_link_type(defaults.link_type());
    settings.set_phy_type(defaults.phy_type());
    settings.set_xfi_mode(defaults.xfi_mode());
    settings.set_force_mode(defaults.force_mode());
    Ok(settings)
}

fn store(commands: &mut Commands, port: u8, settings: &VpiSettings) -> Result<(), FirmwareError> {
    access(commands, SET, port, settings)?;
    let kept = access(commands, GET, port, &VpiSettings::default())?;
    if kept.link_type() == settings.link_type() { Ok(()) } else { Err(FirmwareError::NotKept(port)) }
}

/// mtcr_ul_com.c `mreg_send_raw`, around mlxcfg_param_lib.cpp `mnvaCom4thGen`.
fn access(commands: &mut Commands, method: u8, port: u8, item: &VpiSettings) -> Result<VpiSettings, FirmwareError> {
    let mut request = ItemAccess::default();
    request.set_operation_type(1);
    request.set_operation_length(4);
    request.set_register(0x9024);
    request.set_method(method);
    request.set_class(1);
    request.set_register_type(3);
    request.set_register_length(4);
    request.set_item_length(1);
    request.set_item_type(0x12);
    request.set_port(port);
    request.set_item(item.0);
    let answer = ItemAccess::from_bytes(&commands.access_register(&request.0)?);
    match answer.status() {
        0 => Ok(VpiSettings(answer.item())),
        status => Err(FirmwareError::Item { port, status }),
    }
}
