//! Mellanox's attributes for firmware, cables and sensors. All are read-only here.

use fabric::PortId;
use mad::attr::ClassPortInfo;
use mad::mellanox::{
    AccessRegister, CableInfo, Fore, GeneralInfo, MODULE_ADDRESS, MOST_MODULE_BYTES, Mcia, Mfcr, Mfsm, Mtcap, Mtmp,
    Plib, Pmlp, cable_error,
};
use mad::{Attribute, Layout, Packet, class, method, status};

use super::{Answer, Request, answer, require};
use crate::hardware::{Board, FANS, HOTTEST_CHIP, SLOWEST_FAN};
use crate::network::Network;

/// Linux mlxsw/reg.h `MLXSW_REG_MCIA_STATUS_NO_EEPROM_MODULE`.
const MCIA_NO_EEPROM: u8 = 1;

/// The class's other attributes are left to programs.
pub(super) fn is_vendors(packet: &Packet) -> bool {
    packet.class() == class::MELLANOX_2
        && matches!(packet.attribute(), ClassPortInfo::ID | GeneralInfo::ID | AccessRegister::ID)
}

impl Network {
    pub(super) fn answer_vendor(&mut self, at: PortId, packet: &mut Packet) -> Result<(), u16> {
        let board = self.board(at.node);
        let [major, minor, sub_minor] = board.firmware.ok_or(status::UNSUPPORTED_ATTRIBUTE)?;
        *packet = match packet.attribute() {
            _ if packet.method() != method::GET => return Err(status::UNSUPPORTED_ATTRIBUTE),
            ClassPortInfo::ID => packet.with_payload(
                &ClassPortInfo::default().with_base_version(1).with_class_version(1).with_response_time(18),
            ),
            GeneralInfo::ID => {
                let device_id = self.topology[at.node].device_id;
                let mut psid = [0; 16];
                mad::layout::copy_prefix(&mut psid, format!("SIM_{device_id:09X}").as_bytes());
                let info = GeneralInfo::default()
                    .with_hardware_revision(self[at.node].revision as u16)
                    .with_device_id(device_id)
                    .with_psid(psid)
                    .with_extended_major(major.into())
                    .with_extended_minor(minor.into())
                    .with_extended_sub_minor(sub_minor.into())
                    .with_has_register_access(board.has_registers);
                packet.with_payload(&info)
            }
            _ if !board.has_registers => return Err(status::UNSUPPORTED_ATTRIBUTE),
            _ => packet.with_payload(&self.read_register(at, &board, packet.modifier(), &packet.payload())?),
        };
        Ok(())
    }

    /// A switch counts its local ports backwards, so that a reader that takes them for InfiniBand's is found out.
    fn port_of_local(&self, at: PortId, local_port: u8) -> Result<u8, u16> {
        let count = self[at.node].port_count();
        require((1..=count).contains(&local_port))?;
        Ok(if self.is_switch(at.node) { count - local_port + 1 } else { local_port })
    }

    fn read_register(&self, at: PortId, board: &Board, id: u32, asked: &AccessRegister) -> Result<AccessRegister, u16> {
        let eighths = |celsius: f64| (celsius * 8.0).round() as i16 as u16;
        let is_switch = self.is_switch(at.node);
        Ok(match u16::try_from(id).unwrap_or(0) {
            Mtcap::ID => AccessRegister::holding(&Mtcap::default().with_sensor_count(1)),
            Mtmp::ID => {
                require(asked.held::<Mtmp>().sensor_index() == 0)?;
                let sensor = Mtmp::default().with_temperature(eighths(board.celsius));
                AccessRegister::holding(&sensor.with_threshold_high(eighths(HOTTEST_CHIP)))
            }
            Mfcr::ID if is_switch => AccessRegister::holding(&Mfcr::default().with_tacho_active((1 << FANS) - 1)),
            Mfsm::ID if is_switch => {
                let fan: Mfsm = asked.held();
                AccessRegister::holding(
                    &fan.with_rpm(*board.fans.get(usize::from(fan.tacho())).ok_or(status::INVALID_VALUE)?),
                )
            }
            Fore::ID if is_switch => {
                let slow = (0..).zip(board.fans).filter(|(_, rpm)| *rpm < SLOWEST_FAN).map(|(fan, _)| 1 << fan).sum();
                AccessRegister::holding(&Fore::default().with_fan_under_limit(slow))
            }
            Plib::ID if is_switch => {
                let port: Plib = asked.held();
                AccessRegister::holding(&port.with_ib_port(self.port_of_local(at, port.local_port())?.into()))
            }
            Pmlp::ID => {
                let port: Pmlp = asked.held();
                AccessRegister::holding(&port.with_width(4).with_module(self.port_of_local(at, port.local_port())? - 1))
            }
            Mcia::ID => {
                let read: Mcia = asked.held();
                require(read.module() < self[at.node].port_count() && read.slot() == 0)?;
                let port = at.node.port(read.module() + 1);
                AccessRegister::holding(&match self.module_bytes(
                    port,
                    read.i2c_address(),
                    read.page(),
                    read.offset(),
                    read.size(),
                ) {
                    Ok(data) => read.with_status(0).with_data(data),
                    Err(cable_error::NOT_CONNECTED) => read.with_status(cable_error::NOT_CONNECTED),
                    Err(cable_error::NO_EEPROM) => read.with_status(MCIA_NO_EEPROM),
                    Err(_) => return Err(status::INVALID_VALUE),
                })
            }
            _ => return Err(status::UNSUPPORTED_ATTRIBUTE),
        })
    }

    pub(super) fn access_cable_info(&self, request: &Request) -> Answer {
        if request.data.is_some() || self.board(request.at.node).firmware.is_none() {
            return Err(status::UNSUPPORTED_ATTRIBUTE);
        }
        let read = CableInfo::from_bytes(request.sent);
        let port = self.port_named(request.at, request.modifier).ok().filter(|port| port.number != 0);
        let data = port
            .ok_or(cable_error::INVALID_PORT)
            .and_then(|port| self.module_bytes(port, read.i2c_address(), read.page(), read.offset(), read.size()));
        answer(&read.with_data(data.map_err(|error| u16::from(error) << 8)?))
    }

    fn module_bytes(
        &self,
        port: PortId,
        i2c_address: u8,
        page: u8,
        offset: u16,
        size: u16,
    ) -> Result<[u8; MOST_MODULE_BYTES], u8> {
        if i2c_address != MODULE_ADDRESS {
            return Err(cable_error::INVALID_I2C_ADDRESS);
        }
        let mut data = [0; MOST_MODULE_BYTES];
        self.read_module(port, page, offset, data.get_mut(..size.into()).ok_or(cable_error::INVALID_ADDRESS)?)?;
        Ok(data)
    }
}
