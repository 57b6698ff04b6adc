//! A port of type `eth`: it has link, and carries no traffic.

use mad::{LinkLayer, PortState, PortStatus, physical_state};

use super::firmware::{Command, Firmware};
use super::layouts::{EthernetPort, PortCapabilities};
use super::opcodes::{CLOSE_PORT, INIT_PORT, QUERY_PORT, SET_PORT};
use crate::Result;

const SET_ETHERNET: u8 = 1;
/// 1500 bytes, the header, two VLAN tags and the checksum.
const FRAME_SIZE: u16 = 1526;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

/// No command names a port's type: the kind of SET_PORT before INIT_PORT does (Linux mlx4/en_netdev.c
/// `mlx4_en_init_netdev`, iPXE hermon.c `hermon_eth_open`). Pause frames stay off, since nothing here receives.
pub fn open(firmware: &mut Firmware, port: u8) -> Result<()> {
    let settings = EthernetPort::default()
        .with_change_mtu(true)
        .with_change_receive_pause(true)
        .with_change_transmit_pause(true)
        .with_mtu(FRAME_SIZE);
    firmware.send(Command::new(SET_PORT).variant(SET_ETHERNET).on(port), &settings)?;
    firmware.run(Command::new(INIT_PORT).on(port))?;
    firmware.on_unload(Command::new(CLOSE_PORT).on(port));
    Ok(())
}

/// As Linux's hw/mlx4/main.c `eth_link_query_port` reports it, with the EUI-64 of the MAC address for a GUID.
pub fn status(firmware: &mut Firmware, port: u8) -> Result<PortStatus> {
    let now: PortCapabilities = firmware.query(Command::new(QUERY_PORT).on(port))?;
    let (state, physical_state) = match now.link_up() {
        true => (PortState::Active, physical_state::LINK_UP),
        false => (PortState::Down, physical_state::DISABLED),
    };
    let guid = ((now.mac() >> 24) << 40 | 0xfffe << 24 | now.mac() & 0xff_ffff) ^ 2 << 56;
    Ok(PortStatus {
        number: port,
        link_layer: LinkLayer::Ethernet,
        state,
        physical_state,
        gid_prefix: LINK_LOCAL_PREFIX,
        guid,
        ..PortStatus::default()
    })
}
