//! The link types in a ConnectX-3's flash, which mstconfig calls LINK_TYPE_P1 and LINK_TYPE_P2.
//!
//! The route is mstflint 4.22's (mlxconfig/mlxcfg_param_lib.cpp `VpiParams4thGen`); later versions dropped these cards.
//! It has run on the adapter model only.

use mad::Layout;
use sysfs::PortType;

use super::commands::{Commands, MAILBOX_SIZE, QUERY_DEF_PARAMS, QUERY_DEV_CAP};
use super::register::{self, Method, NOT_STORED};
use super::window::{HARDWARE_ID, Window};
use super::{Abilities, ConfigSpace, Difference, Firmware, FirmwareError, Reset, Result};

/// ConnectX-3 and ConnectX-3 Pro.
pub(super) const PCI_DEVICE_IDS: [u16; 2] = [0x1003, 0x1007];
const HARDWARE_IDS: [u32; 2] = [0x1f5, 0x1f7];

/// The types in the order of their codes, from 1.
const LINK_TYPES: [PortType; 3] = [PortType::Ib, PortType::Eth, PortType::Auto];
const MNVA: u16 = 0x9024;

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
    /// Register MNVA with one item (tools_open_layouts.c `tools_open_nv_hdr_pack`). The length is in words.
    struct Item[12] {
        item_length: u16 = 2, 12;
        item_type: u16 = 16, 16;
        port: u8 = 40, 8;
        item: [u8; 4] = 64, 32;
    }
}

pub(super) struct ConnectX3(Window);

impl ConnectX3 {
    pub fn new(space: Box<dyn ConfigSpace>) -> Result<Self> {
        let mut window = Window::new(space)?;
        match window.read(HARDWARE_ID)? {
            id if HARDWARE_IDS.contains(&(id & 0xffff)) => Ok(Self(window)),
            id => Err(FirmwareError::Closed(id)),
        }
    }
}

impl Firmware for ConnectX3 {
    fn abilities(&mut self) -> Result<Abilities> {
        let answer = DeviceCapabilities::from_bytes(&Commands::lock(&mut self.0)?.query(QUERY_DEV_CAP, 0)?);
        let is_complete = (1..=2).contains(&answer.ports());
        Ok(Abilities {
            switchable: [answer.port1_has_link_type(), answer.port2_has_link_type()],
            mixes: is_complete.then(|| answer.different_port_types()),
            // Linux mlx4/main.c `mlx4_dev_cap`.
            senses: is_complete.then(|| answer.different_port_types() && answer.sense_support()),
        })
    }

    fn running_type(&mut self) -> Result<Option<PortType>> {
        Ok(None)
    }

    fn link_type(&mut self, port: u8) -> Result<Option<PortType>> {
        Ok(decode(&settings(&mut Commands::lock(&mut self.0)?, port)?))
    }

    fn differences(&mut self, wanted: &[PortType]) -> Result<Vec<Difference>> {
        let abilities = self.abilities()?;
        let commands = &mut Commands::lock(&mut self.0)?;
        let (mut differences, mut outcome) = (Vec::new(), Vec::new());
        for (index, port) in (0..abilities.switchable.len().max(wanted.len())).zip(1..) {
            match (abilities.switchable.get(index), wanted.get(index)) {
                (Some(true), wanted) => {
                    let before = settings(commands, port)?;
                    let from = decode(&before);
                    let changed = wanted.filter(|&&to| from != Some(to));
                    differences.extend(changed.map(|&to| Difference { port, from, to, before: before.0 }));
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

    /// After a failure it puts back what it had written.
    fn write(&mut self, differences: &[Difference]) -> Result<Reset> {
        let commands = &mut Commands::lock(&mut self.0)?;
        for (done, difference) in differences.iter().enumerate() {
            let mut after = VpiSettings(difference.before);
            after.set_link_type((1..).zip(LINK_TYPES).find(|&(_, to)| to == difference.to).map_or(0, |(code, _)| code));
            let Err(cause) = store(commands, difference.port, &after) else { continue };
            for &Difference { port, from, before, .. } in &differences[..done] {
                if from.is_none() || store(commands, port, &VpiSettings(before)).is_err() {
                    return Err(FirmwareError::HalfWritten { port, cause: cause.into() });
                }
            }
            return Err(cause);
        }
        Ok(Reset::Reboot)
    }
}

fn decode(settings: &VpiSettings) -> Option<PortType> {
    LINK_TYPES.get(usize::from(settings.link_type()).checked_sub(1)?).copied()
}

/// The stored item, or else the one that the defaults amount to.
fn settings(commands: &mut Commands, port: u8) -> Result<VpiSettings> {
    let mut settings = VpiSettings::default();
    match access(commands, Method::Get, port, &settings) {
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

fn store(commands: &mut Commands, port: u8, settings: &VpiSettings) -> Result<()> {
    access(commands, Method::Set, port, settings)?;
    let kept = access(commands, Method::Get, port, &VpiSettings::default())?;
    if kept.link_type() == settings.link_type() { Ok(()) } else { Err(FirmwareError::NotKept(port)) }
}

/// mlxcfg_param_lib.cpp `mnvaCom4thGen`.
fn access(commands: &mut Commands, method: Method, port: u8, item: &VpiSettings) -> Result<VpiSettings> {
    let item = Item::default().with_item_length(1).with_item_type(0x12).with_port(port).with_item(item.0);
    let mut mailbox = register::request(MNVA, method, &item.0);
    mailbox.resize(MAILBOX_SIZE, 0);
    match register::answer(&commands.access_register(&mailbox)?) {
        Ok(answer) => Ok(VpiSettings(Item::from_bytes(answer).item())),
        Err(status) => Err(FirmwareError::Item { port, status }),
    }
}
