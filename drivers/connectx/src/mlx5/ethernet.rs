//! A port of type `eth`: opening it, its raw queues, and steering every frame to them.
//!
//! Sources: hw/mlx5/qp.c `create_raw_packet_qp`, core/fs_cmd.c, core/en_main.c `mlx5e_set_mtu`, and Snabb's
//! src/apps/mellanox/connectx.lua.

use std::hash::{BuildHasher, RandomState};

use hw::PAGE_SIZE;

use super::boot::Setup;
use super::command::Command;
use super::firmware::{Firmware, write_register};
use super::layouts::{
    EthernetVport, EthernetVportChange, FlowEntry, FlowObject, NewFlowGroup, NewFlowTable, NewReceiver, NewSender,
    PortMtu, PortSwitch, RawQueue, Reply, VportState,
};
use super::opcodes::{
    ALLOC_TRANSPORT_DOMAIN, CREATE_FLOW_GROUP, CREATE_FLOW_TABLE, CREATE_RQ, CREATE_SQ, CREATE_TIR, CREATE_TIS,
    DEALLOC_TRANSPORT_DOMAIN, DELETE_FLOW_TABLE_ENTRY, DESTROY_FLOW_GROUP, DESTROY_FLOW_TABLE, DESTROY_RQ, DESTROY_SQ,
    DESTROY_TIR, DESTROY_TIS, MODIFY_NIC_VPORT_CONTEXT, MODIFY_RQ, MODIFY_SQ, MODIFY_VPORT_STATE,
    QUERY_NIC_VPORT_CONTEXT, QUERY_VPORT_STATE, SET_FLOW_TABLE_ENTRY, SET_FLOW_TABLE_ROOT, register,
};
use super::queue_pair::{Plan, timestamp_format};
use super::send_queue::{BLOCK, SendQueue};
use crate::common::segments::Receives;
use crate::common::{ETHERNET_MTU, EthernetLink};
use crate::error::optional;
use crate::opcode::Opcode;
use crate::{Error, Result};

/// With the header, a VLAN tag and the checksum (core/en.h `MLX5E_ETH_HARD_MTU`).
const FRAME_SIZE: u16 = ETHERNET_MTU + 22;
/// port.h `mlx5_port_status`.
const PORT_UP: u8 = 1;
const PORT_DOWN: u8 = 2;
const VPORT_UP: u8 = 1;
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
const TO_RECEIVER: u64 = 2 << 56;
const CYCLIC: u8 = 1;
const HEADER_IS_INLINE: u8 = 1;
/// States of a raw queue.
const RESET: u8 = 0;
const READY: u8 = 1;
const FAILED: u8 = 3;
/// The statuses that can mean that a queue is in another state than was named.
const WRONG_STATE: [u8; 4] = [0x03, 0x04, 0x09, 0x10];

/// The card's numbers for the parts of a raw queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RawPair {
    pub send_queue: u32,
    pub receive_queue: u32,
    /// What the completions of both queues carry.
    pub user_index: u32,
    /// The TIR, which is what frames are steered to.
    receiver: u32,
}

/// The function's one Ethernet port. Its flow table has one entry, which copies every frame to every receiver.
pub struct Ethernet {
    pub vport: EthernetVport,
    pub pairs: Vec<RawPair>,
    transport_domain: u32,
    table: u32,
    group: u32,
    has_entry: bool,
}

impl Ethernet {
    /// As in Linux, the port opens although firmware refuses what a virtual function may not set.
    pub fn open(firmware: &mut Firmware, setup: &Setup) -> Result<Self> {
        if !setup.capabilities.nic_flow_table() {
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
            optional(firmware.run(&Command::with(MODIFY_NIC_VPORT_CONTEXT, &change)))?;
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
            optional(firmware.run(&Command::with(MODIFY_NIC_VPORT_CONTEXT, &list).followed_by(entries)))?;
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
        if optional(firmware.run(&switch(PORT_UP)))?.is_some() {
            firmware.on_release(switch(PORT_DOWN));
        }
        // Linux leaves the uplink down when it closes the port (core/en_main.c `mlx5e_modify_admin_state`).
        if setup.capabilities.uplink_follow() && setup.capabilities.eswitch_manager() {
            let state = VportState::default().with_admin_state(FOLLOW_THE_LINK);
            optional(firmware.run(&Command::with(MODIFY_VPORT_STATE, &state).variant(UPLINK)))?;
        }
        Ok(Self { vport, pairs: Vec::new(), transport_domain, table, group, has_entry: false })
    }

    pub fn link(&self, firmware: &mut Firmware) -> Result<EthernetLink> {
        let now: VportState = firmware.query(&Command::new(QUERY_VPORT_STATE))?;
        Ok(EthernetLink { is_up: now.state() == VPORT_UP, mac: self.vport.mac() })
    }

    /// A pair that is ready, and receives every frame.
    pub fn create_pair(
        &mut self,
        firmware: &mut Firmware,
        setup: &Setup,
        plan: &Plan,
    ) -> Result<(RawPair, SendQueue, Receives)> {
        // Only version 1 says which queue received a frame (hw/mlx5/qp.c `check_valid_flow`).
        if setup.capabilities.cqe_version() == 0 {
            return Err(Error::Unsupported(
                "firmware lacks version 1 of completions, which raw Ethernet needs; update it".into(),
            ));
        }
        let record = firmware.queue_record()?;
        let sender = NewSender::default().with_transport_domain(self.transport_domain);
        let sender = firmware.create(&Command::with(CREATE_TIS, &sender), DESTROY_TIS)?;
        // The TIS is the pair's alone, and its number is known before either queue is made.
        let user_index = sender;
        let queue = |cq, entries: u32, stride: usize| {
            RawQueue::default()
                .with_user_index(user_index)
                .with_cq(cq)
                .with_ring_type(CYCLIC)
                .with_domain(plan.domain)
                .with_doorbell_record(record.address())
                .with_log_entries(entries.ilog2() as u8)
                .with_log_stride(stride.ilog2() as u8)
        };
        let context = queue(plan.cqs[0], plan.send_blocks, BLOCK)
            .with_senders(1)
            .with_sender(sender)
            .with_uar(setup.uar)
            .with_inline_mode(HEADER_IS_INLINE)
            .with_flush_sends_on_error(true)
            .with_timestamp_format(timestamp_format(setup.capabilities.sq_ts_format()));
        let size = plan.send_blocks as usize * BLOCK;
        let ring = firmware.queue_memory(size)?;
        let send_queue = firmware.create(&Command::with(CREATE_SQ, &context).listing(&ring, PAGE_SIZE), DESTROY_SQ)?;
        let sends = SendQueue::new(firmware, setup, send_queue, ring.part(0, size), record.clone());

        let context = queue(plan.cqs[1], plan.receive_entries, plan.receive_stride)
            .with_keep_vlan_tags(true)
            .with_flush_receives_on_error(true)
            .with_timestamp_format(timestamp_format(setup.capabilities.rq_ts_format()));
        let size = plan.receive_entries as usize * plan.receive_stride;
        let ring = firmware.queue_memory(size)?;
        let receive_queue =
            firmware.create(&Command::with(CREATE_RQ, &context).listing(&ring, PAGE_SIZE), DESTROY_RQ)?;
        let receiver = NewReceiver::default().with_queue(receive_queue).with_transport_domain(self.transport_domain);
        let receiver = firmware.create(&Command::with(CREATE_TIR, &receiver), DESTROY_TIR)?;

        let pair = RawPair { send_queue, receive_queue, user_index, receiver };
        for (opcode, number) in pair.queues() {
            firmware.run(&transition(opcode, number, RESET, READY))?;
        }
        self.pairs.push(pair);
        if let Err(error) = self.steer(firmware) {
            self.remove(firmware, &pair).map_err(|error| firmware.fail(error.to_string()))?;
            return Err(error);
        }
        Ok((pair, sends, Receives::new(ring.part(0, size), record)))
    }

    pub fn remove(&mut self, firmware: &mut Firmware, pair: &RawPair) -> Result<()> {
        let Some(index) = self.pairs.iter().position(|other| other == pair) else { return Ok(()) };
        self.pairs.remove(index);
        self.steer(firmware)
    }

    /// Early firmware cannot change an entry, so it is replaced. Frames in between are lost.
    fn steer(&mut self, firmware: &mut Firmware) -> Result<()> {
        if self.has_entry {
            firmware.run(&Command::with(DELETE_FLOW_TABLE_ENTRY, &FlowObject::default().with_table(self.table)))?;
            self.has_entry = false;
        }
        if !self.pairs.is_empty() {
            let entry = FlowEntry::default().with_table(self.table).with_group(self.group).with_action(FORWARD);
            let destinations =
                self.pairs.iter().flat_map(|pair| (TO_RECEIVER | u64::from(pair.receiver) << 32).to_be_bytes());
            let entry = entry.with_destinations(self.pairs.len() as u32);
            firmware.run(&Command::with(SET_FLOW_TABLE_ENTRY, &entry).followed_by(destinations))?;
            self.has_entry = true;
        }
        Ok(())
    }
}

fn transition(opcode: Opcode, number: u32, from: u8, to: u8) -> Command {
    Command::with(opcode, &RawQueue::default().with_number(number).with_former_state(from).with_state(to))
}

impl RawPair {
    fn queues(&self) -> [(Opcode, u32); 2] {
        [(MODIFY_RQ, self.receive_queue), (MODIFY_SQ, self.send_queue)]
    }

    /// A transition names the state that it starts from, and the card may have changed that.
    pub fn stop(&self, firmware: &mut Firmware) -> Result<()> {
        for (opcode, number) in self.queues() {
            match firmware.run(&transition(opcode, number, READY, RESET)) {
                Err(Error::Command { status, .. }) if WRONG_STATE.contains(&status) => {
                    firmware.run(&transition(opcode, number, FAILED, RESET))?;
                }
                other => other?,
            }
        }
        Ok(())
    }
}
