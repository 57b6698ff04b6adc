//! A port of type `eth`: opening it, and steering every frame to its raw queue pairs.
//!
//! Sources: core/fs_cmd.c, core/en_main.c `mlx5e_set_mtu`, and Snabb's src/apps/mellanox/connectx.lua.

use std::hash::{BuildHasher, RandomState};

use super::command::Command;
use super::firmware::{Firmware, write_register};
use super::layouts::{
    Capabilities, EthernetVport, EthernetVportChange, FlowEntry, FlowObject, NewFlowGroup, NewFlowTable, PortMtu,
    PortSwitch, Reply, VportState,
};
use super::opcodes::*;
use crate::common::ETHERNET_MTU;
use crate::error::unless_refused;
use crate::{Error, Result};

/// With the header, a VLAN tag and the checksum (core/en.h `MLX5E_ETH_HARD_MTU`).
const FRAME_SIZE: u16 = ETHERNET_MTU + 22;
/// port.h `mlx5_port_status`.
const PORT_UP: u8 = 1;
const PORT_DOWN: u8 = 2;
/// mlx5_ifc.h `MLX5_VPORT_STATE_OP_MOD_UPLINK`, device.h `MLX5_VPORT_ADMIN_STATE_AUTO`.
const UPLINK: u8 = 2;
const FOLLOW_THE_LINK: u8 = 2;
const EVERY_FRAME: u8 = 0b111;
const LOCAL_ADDRESS: u64 = 0x0200_0000_0000;
const BROADCAST: u64 = 0xffff_ffff_ffff;
/// The groups of IPv6.
const ALL_NODES: u64 = 0x3333_0000_0001;
const SOLICITED_NODES: u64 = 0x3333_ff00_0000;
const FORWARD: u16 = 4;
const TO_TIR: u64 = 2 << 56;

/// The function's one Ethernet port. Its flow table has one entry, which copies every frame to every TIR.
pub struct Ethernet {
    pub vport: EthernetVport,
    pub transport_domain: u32,
    table: u32,
    group: u32,
    has_entry: bool,
}

impl Ethernet {
    /// As in Linux, the port opens although firmware refuses what a virtual function may not set.
    pub fn open(firmware: &mut Firmware, card: &Capabilities) -> Result<Self> {
        if !card.nic_flow_table() {
            return Err(Error::Unsupported(
                "firmware has no flow tables to receive Ethernet frames by; update it".into(),
            ));
        }
        let mut vport: EthernetVport = firmware.query(&Command::new(QUERY_NIC_VPORT_CONTEXT))?;
        if vport.mac() == 0 {
            // A virtual function may have none (core/en_main.c `mlx5e_set_netdev_dev_addr`).
            vport.set_mac(LOCAL_ADDRESS | RandomState::new().hash_one(0) >> 24);
        }
        firmware.run(&write_register(register::PMTU, &PortMtu::default().with_port(1).with_wanted(FRAME_SIZE)))?;
        let unchanged = EthernetVportChange::default();
        for change in [
            unchanged.with_change_mtu(true).with_mtu(FRAME_SIZE),
            unchanged.with_change_promiscuity(true).with_promiscuity(EVERY_FRAME),
        ] {
            unless_refused(firmware.run(&Command::with(MODIFY_NIC_VPORT_CONTEXT, &change)))?;
        }
        // An untrusted virtual function gets only the frames that it lists (core/en_fs.c `mlx5e_vport_context_update`).
        let neighbour_discovery = SOLICITED_NODES | vport.mac() & 0xff_ffff;
        for (are_multicast, addresses) in
            [(false, &[vport.mac()][..]), (true, &[BROADCAST, ALL_NODES, neighbour_discovery])]
        {
            let list = unchanged
                .with_change_addresses(true)
                .with_are_multicast(are_multicast)
                .with_addresses(addresses.len() as u16);
            let entries = addresses.iter().flat_map(|address| address.to_be_bytes());
            unless_refused(firmware.run(&Command::with(MODIFY_NIC_VPORT_CONTEXT, &list).followed_by(entries)))?;
        }
        let transport_domain = firmware.create(&Command::new(ALLOC_TRANSPORT_DOMAIN), DEALLOC_TRANSPORT_DOMAIN)?;

        let table = firmware.query::<Reply>(&Command::with(CREATE_FLOW_TABLE, &NewFlowTable::default()))?.number();
        let in_table = FlowObject::default().with_table(table);
        firmware.on_release(Command::with(DESTROY_FLOW_TABLE, &in_table));
        let group = Command::with(CREATE_FLOW_GROUP, &NewFlowGroup::default().with_table(table));
        let group = firmware.query::<Reply>(&group)?.number();
        firmware.on_release(Command::with(DESTROY_FLOW_GROUP, &in_table.with_group(group)));
        firmware.run(&Command::with(SET_FLOW_TABLE_ROOT, &in_table))?;

        let switch = |state| {
            write_register(register::PAOS, &PortSwitch::default().with_port(1).with_change(true).with_wanted(state))
        };
        if unless_refused(firmware.run(&switch(PORT_UP)))?.is_some() {
            firmware.on_release(switch(PORT_DOWN));
        }
        // Linux leaves the uplink down when it closes the port (core/en_main.c `mlx5e_modify_admin_state`).
        if card.uplink_follow() && card.eswitch_manager() {
            let state = VportState::default().with_admin_state(FOLLOW_THE_LINK);
            unless_refused(firmware.run(&Command::with(MODIFY_VPORT_STATE, &state).op_mod(UPLINK)))?;
        }
        Ok(Self { vport, transport_domain, table, group, has_entry: false })
    }

    /// Early firmware cannot change an entry, so it is replaced. Frames in between are lost.
    pub fn steer(&mut self, firmware: &mut Firmware, tirs: &[u32]) -> Result<()> {
        if self.has_entry {
            firmware.run(&Command::with(DELETE_FLOW_TABLE_ENTRY, &FlowObject::default().with_table(self.table)))?;
            self.has_entry = false;
        }
        if !tirs.is_empty() {
            let entry = FlowEntry::default().with_table(self.table).with_group(self.group).with_action(FORWARD);
            let destinations = tirs.iter().flat_map(|&tir| (TO_TIR | u64::from(tir) << 32).to_be_bytes());
            let entry = entry.with_destinations(tirs.len() as u32);
            firmware.run(&Command::with(SET_FLOW_TABLE_ENTRY, &entry).followed_by(destinations))?;
            self.has_entry = true;
        }
        Ok(())
    }
}
