//! The link type in the flash of a ConnectX-4 or later.
//!
//! The steps are those of mstflint 4.21's mlxconfig/mlxcfg_utils.cpp `nvqcCom5thGen` and `mnvaCom5thGen`, and the layouts
//! those of its tools_layouts/tools_open_layouts.c. The flash is the whole card's, and each PCI function has one port.

use mad::Layout;
use sysfs::{Card, PortType};

use super::gateway::Gateway;
use super::register::{self, Method, NOT_STORED};
use super::{Abilities, ConfigSpace, Difference, Firmware, FirmwareError, Reset, Result};

const MGIR: u16 = 0x9020;
const MNVDA: u16 = 0x9024;
const MFRL: u16 = 0x9028;
const MNVQC: u16 = 0x9030;
const MNVGC: u16 = 0x9034;

/// `ICMD_USER1`, which register_access_table.adb sets aside for others' tools.
const WRITER: u8 = 0xa;
/// The reset at which firmware is to start afresh: PERST, which a reboot asserts (mlxcfg_generic_commander.cpp
/// `loadConfigurationGetStr`).
const AT_REBOOT: u8 = 1 << 6;

#[derive(Clone, Copy)]
enum Value {
    NextBoot = 0,
    Running = 1,
    Factory = 2,
}

mad::layout! {
    /// MNVQC (`tools_open_nvqc_pack`).
    struct ItemSupport[8] {
        item: u32 = 0, 32;
        writable: bool = 62, 1;
        readable: bool = 63, 1;
    }
}

mad::layout! {
    /// MNVGC (`tools_open_nvqgc_pack`).
    struct GlobalSupport[16] {
        tells_running: bool = 30, 1;
        tells_factory: bool = 31, 1;
    }
}

mad::layout! {
    /// MNVDA with an item of one word (`tools_open_nv_hdr_fifth_gen_pack`).
    struct Item[16] {
        overwrite: bool = 6, 1;
        value: u8 = 8, 2;
        writer: u8 = 11, 5;
        length: u16 = 23, 9;
        item: u32 = 32, 32;
        content: [u8; 4] = 96, 32;
    }
}

mad::layout! {
    /// `nv_vpi_link_type` of mlxconfig_host.db.
    struct LinkType[4] {
        code: u8 = 28, 2;
    }
}

mad::layout! {
    /// MGIR (reg_access_hca_layouts.c `reg_access_hca_mgir_hardware_info_pack`).
    struct GeneralInformation[0xa0] {
        ports: u8 = 40, 8;
    }
}

mad::layout! {
    /// MFRL (`reg_access_hca_mfrl_reg_ext_pack`).
    struct ResetLevel[8] {
        trigger: u8 = 56, 8;
    }
}

impl LinkType {
    const CODES: [(u8, PortType); 2] = [(1, PortType::Ib), (2, PortType::Eth)];

    fn port_type(self) -> Option<PortType> {
        Self::CODES.into_iter().find(|(code, _)| *code == self.code()).map(|(_, port_type)| port_type)
    }
}

pub(super) struct Mlx5 {
    gateway: Gateway,
    /// The function's port, as the card counts.
    port: u8,
    /// What the function's driver says that it is.
    seen: Option<PortType>,
}

impl Mlx5 {
    pub fn new(space: Box<dyn ConfigSpace>, card: &Card) -> Result<Self> {
        let seen = card.ports.first().map(|mode| mode.current);
        let mut firmware = Self { gateway: Gateway::new(space)?, port: 2, seen };
        let told = unless_refused(firmware.access(MGIR, Method::Get, &GeneralInformation::default().0))?;
        let ports = match told.map(|answer| GeneralInformation::from_bytes(&answer).ports()) {
            Some(ports @ 1..) => ports,
            // Older firmware does not give the number, but has the setting only for ports that exist.
            _ => 1 + u8::from(unless_refused(firmware.support())?.is_some_and(|support| support.readable())),
        };
        // A card with more functions than ports deals them out in turn.
        firmware.port = card.address.function % ports + 1;
        if card.is_alone && ports > 1 && firmware.support()?.readable() {
            return Err(FirmwareError::UnknownPort);
        }
        Ok(firmware)
    }

    /// The class of a physical port's items, the port, and the link type's index (`tools_open_per_port_type_pack`).
    fn item(&self) -> u32 {
        u32::from_be_bytes([1, self.port, 0, 0x12])
    }

    fn access(&mut self, id: u16, method: Method, content: &[u8]) -> Result<Vec<u8>> {
        let mailbox = self.gateway.access_register(&register::request(id, method, content))?;
        register::answer(&mailbox).map(Vec::from).map_err(|status| FirmwareError::Item { port: self.port, status })
    }

    fn support(&mut self) -> Result<ItemSupport> {
        let request = ItemSupport::default().with_item(self.item());
        Ok(ItemSupport::from_bytes(&self.access(MNVQC, Method::Get, &request.0)?))
    }

    fn global_support(&mut self) -> Result<GlobalSupport> {
        let answer = unless_refused(self.access(MNVGC, Method::Get, &GlobalSupport::default().0))?;
        Ok(GlobalSupport::from_bytes(&answer.unwrap_or_default()))
    }

    fn request(&self) -> Item {
        Item::default().with_overwrite(true).with_writer(WRITER).with_length(4).with_item(self.item())
    }

    fn read(&mut self, value: Value) -> Result<LinkType> {
        match (self.access(MNVDA, Method::Get, &self.request().with_value(value as u8).0), value) {
            (Err(FirmwareError::Item { status: NOT_STORED, .. }), Value::NextBoot | Value::Running)
                if self.global_support()?.tells_factory() =>
            {
                self.read(Value::Factory)
            }
            (Err(FirmwareError::Item { status: NOT_STORED, .. }), _) => Ok(LinkType::default()),
            (answer, _) => Ok(LinkType(Item::from_bytes(&answer?).content())),
        }
    }

    /// Which port a function has is only a convention, so it is checked where it can be.
    fn check_port(&mut self) -> Result<()> {
        match self.seen.zip(self.running_type()?) {
            Some((is, runs)) if is != runs => Err(FirmwareError::OtherPort { port: self.port, is, runs }),
            _ => Ok(()),
        }
    }
}

impl Firmware for Mlx5 {
    fn abilities(&mut self) -> Result<Abilities> {
        Ok(Abilities { switchable: [self.support()?.readable(), false], mixes: None, senses: Some(false) })
    }

    fn running_type(&mut self) -> Result<Option<PortType>> {
        if !self.support()?.readable() || !self.global_support()?.tells_running() {
            return Ok(None);
        }
        Ok(self.read(Value::Running)?.port_type())
    }

    fn link_type(&mut self, _: u8) -> Result<Option<PortType>> {
        self.check_port()?;
        Ok(self.read(Value::NextBoot)?.port_type())
    }

    fn differences(&mut self, wanted: &[PortType]) -> Result<Vec<Difference>> {
        let to = match *wanted {
            [PortType::Auto] => return Err(FirmwareError::NoSensing),
            [to] => to,
            _ => return Err(FirmwareError::NoSetting(2)),
        };
        let support = self.support()?;
        if !support.readable() {
            return if self.seen == Some(to) { Ok(Vec::new()) } else { Err(FirmwareError::NoSetting(self.port)) };
        }
        self.check_port()?;
        let before = self.read(Value::NextBoot)?;
        match before.port_type() {
            from if from == Some(to) => Ok(Vec::new()),
            _ if !support.writable() => Err(FirmwareError::ReadOnly),
            from => Ok(vec![Difference { port: self.port, from, to, before: before.0 }]),
        }
    }

    fn write(&mut self, differences: &[Difference]) -> Result<Reset> {
        let Some(&Difference { to, before, .. }) = differences.first() else { return Ok(Reset::Reboot) };
        let (code, _) = LinkType::CODES.into_iter().find(|(_, known)| *known == to).ok_or(FirmwareError::NoSensing)?;
        self.access(MNVDA, Method::Set, &self.request().with_content(LinkType(before).with_code(code).0).0)?;
        if self.read(Value::NextBoot)?.port_type() != Some(to) {
            return Err(FirmwareError::NotKept(self.port));
        }
        // This only says what the next reboot is to do. Without it, firmware lives through one.
        let armed = self.access(MFRL, Method::Set, &ResetLevel::default().with_trigger(AT_REBOOT).0);
        Ok(if armed.is_ok() { Reset::Reboot } else { Reset::PowerCycle })
    }
}

/// For a register that firmware need not have. Other statuses, such as that it is busy, say nothing about that
/// (mstflint's mtcr_ul_com.c `return_by_reg_status`).
fn unless_refused<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(FirmwareError::Item { status: 2..=8 | 0x24, .. }) => Ok(None),
        answer => answer.map(Some),
    }
}
