//! A port of type `eth`: opening it, and steering its frames to raw queue pairs.

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{EthernetPort, PortCapabilities, ReceiveSteering, SteeringEntry};
use super::multicast::MAX_MEMBERS;
use super::opcodes::{CLOSE_PORT, INIT_PORT, QUERY_PORT, SET_MCAST_FLTR, SET_PORT, WRITE_MCG};
use crate::common::ETHERNET_MTU;
use crate::common::driver::EthernetLink;
use crate::{Error, Result};

const SET_ETHERNET: u8 = 1;
/// With the header, two VLAN tags and the checksum.
const FRAME_SIZE: u16 = ETHERNET_MTU + 26;
/// In SET_PORT's input modifier.
const RECEIVE_STEERING: u32 = 1 << 8;
const ALL_MULTICAST: u8 = 2;
/// The op_mod of WRITE_MCG for the entry that takes whatever no other does.
const DEFAULT_ENTRY: u8 = 1;
const PROTOCOL_ETHERNET: u8 = 1;
const FILTER_OFF: u8 = 1;

/// No command names a port's type: the kind of SET_PORT before INIT_PORT does (Linux mlx4/en_netdev.c
/// `mlx4_en_init_netdev`, iPXE hermon.c `hermon_eth_open`). Pause frames stay off, so that a slow reader never stalls
/// the switch.
pub fn open(firmware: &mut Firmware, port: u8) -> Result<()> {
    let settings = EthernetPort::default()
        .with_change_mtu(true)
        .with_change_receive_pause(true)
        .with_change_transmit_pause(true)
        .with_mtu(FRAME_SIZE);
    firmware.send(Command::new(SET_PORT).op_mod(SET_ETHERNET).on(port), &settings)?;
    firmware.run(Command::new(INIT_PORT).on(port))?;
    firmware.on_unload(Command::new(CLOSE_PORT).on(port));
    Ok(())
}

pub fn link(firmware: &mut Firmware, port: u8) -> Result<EthernetLink> {
    let now: PortCapabilities = firmware.query(Command::new(QUERY_PORT).on(port))?;
    Ok(EthernetLink { is_up: now.link_up(), mac: now.mac() })
}

/// Sends every frame of a port to these queue pairs (Linux mlx4/en_netdev.c `mlx4_en_set_promisc_mode`).
pub fn steer_all(hca: &mut Hca, port: u8, qps: &[u32]) -> Result<()> {
    let has_entries = hca.capabilities.unicast_steering() && hca.capabilities.multicast_steering();
    let limit = if has_entries { MAX_MEMBERS } else { 1 };
    if qps.len() > limit {
        return Err(Error::Unsupported(format!("a port of this card has at most {limit} raw Ethernet queue pairs")));
    }
    if has_entries {
        // Linux mlx4/mcg.c `add_promisc_qp` and `mlx4_WRITE_PROMISC`.
        let header = SteeringEntry::default().with_protocol(PROTOCOL_ETHERNET).with_members(qps.len() as u32);
        let entry: Vec<u8> = header.0.into_iter().chain(qps.iter().flat_map(|qp| qp.to_be_bytes())).collect();
        for is_unicast in [1, 0] {
            let command = Command::new(WRITE_MCG).op_mod(DEFAULT_ENTRY).on(u32::from(port) << 16 | is_unicast << 1);
            hca.firmware.exchange(command, &entry, &mut [])?;
        }
    } else {
        // iPXE hermon.c `hermon_eth_open`.
        let steering = qps.first().map_or_else(ReceiveSteering::default, |&qp| {
            ReceiveSteering::default()
                .with_base_qp(qp)
                .with_unknown_mac_index(128)
                .with_unknown_vlan_index(127)
                .with_no_vlan_index(126)
                .with_promiscuous(true)
                .with_promiscuous_qp(qp)
                .with_multicast_mode(ALL_MULTICAST)
                .with_multicast_qp(qp)
        });
        hca.firmware
            .send(Command::new(SET_PORT).op_mod(SET_ETHERNET).on(RECEIVE_STEERING | u32::from(port)), &steering)?;
    }
    hca.firmware.run(Command::new(SET_MCAST_FLTR).op_mod(FILTER_OFF).on(port)).map(drop)
}
