//! A booted function, as each half of the driver has it: a channel to firmware, and what firmware can do.

use control::{Access, CqInit, DeviceAttr};
use queues::{CqeFormat, Family};

use super::command::Command;
use super::firmware::Firmware;
use super::layouts::{Capabilities, MkeyContext, NewRing};
use super::opcodes::{ALLOC_PD, CREATE_CQ, CREATE_MKEY, DEALLOC_PD, DESTROY_CQ, DESTROY_MKEY};
use crate::Result;

pub const PORT_TYPE_ETHERNET: u8 = 1;
/// A key that is bound to no queue pair.
const ANY_QP: u32 = 0xff_ffff;

pub struct Hca {
    pub firmware: Firmware,
    pub capabilities: Capabilities,
    pub has_atomics: bool,
    /// That of the event queue for completions.
    pub eq: u8,
    /// Of an Ethernet function.
    pub mac: u64,
}

impl Hca {
    /// For the MAD path. It must be closed before this one is shut down.
    pub fn second_channel(&self) -> Result<Self> {
        Ok(Self { firmware: self.firmware.second_channel()?, ..*self })
    }

    pub fn is_ethernet(&self) -> bool {
        self.capabilities.port_type() == PORT_TYPE_ETHERNET
    }

    pub fn pkey_count(&self) -> usize {
        128 << self.capabilities.pkey_table_size()
    }

    pub fn gid_count(&self) -> usize {
        8 << self.capabilities.gid_table_size()
    }

    /// An Ethernet function has only raw queues.
    pub fn cqe_format(&self) -> CqeFormat {
        CqeFormat::Mlx5 { by_user_index: self.is_ethernet() }
    }

    /// A context has four bits for the logarithm of a work queue's size, and three for that of its stride.
    pub fn attributes(&self, name: &str) -> DeviceAttr {
        let card = &self.capabilities;
        let log_max_wq = if self.is_ethernet() { card.log_max_wq_sz() } else { card.log_max_qp_sz() };
        DeviceAttr {
            name: name.into(),
            family: Family::Mlx5,
            cqe_format: self.cqe_format(),
            ports: if self.is_ethernet() { 1 } else { card.num_ports() },
            has_atomics: self.has_atomics,
            max_wq_entries: 1 << log_max_wq.min(15),
            max_cq_entries: 1 << card.log_max_cq_sz().min(24),
            max_send_wqe: card.max_wqe_sz_sq().into(),
            max_receive_wqe: card.max_wqe_sz_rq().min(2048).into(),
            max_rd_atomic: 1 << card.log_max_ra_req_qp().min(7),
            max_dest_rd_atomic: 1 << card.log_max_ra_res_qp().min(7),
        }
    }

    pub fn alloc_pd(&mut self) -> Result<u32> {
        self.firmware.create(&Command::new(ALLOC_PD), DEALLOC_PD)
    }

    /// hw/mlx5/mr.c `reg_create`.
    pub fn create_mkey(&mut self, context: MkeyContext, access: Access, pages: &[u64]) -> Result<u32> {
        let pairs = pages.len().div_ceil(2);
        let context = context
            .with_local_read(true)
            .with_local_write(access.contains(Access::LOCAL_WRITE))
            .with_remote_read(access.contains(Access::REMOTE_READ))
            .with_remote_write(access.contains(Access::REMOTE_WRITE))
            .with_atomic(access.contains(Access::REMOTE_ATOMIC))
            .with_qp(ANY_QP)
            .with_room_for_translations(pairs as u32)
            .with_translations(pairs as u32);
        let command = Command::with(CREATE_MKEY, &context).listing(pages).listing(&[0][..pages.len() % 2]);
        Ok(self.firmware.create(&command, DESTROY_MKEY)? << 8 | u32::from(context.tag()))
    }

    /// hw/mlx5/cq.c `mlx5_ib_create_cq`.
    pub fn create_cq(&mut self, init: &CqInit) -> Result<u32> {
        let context = NewRing::default()
            .with_log_entries(init.entries.ilog2() as u8)
            .with_uar(init.uar)
            .with_event_queue(self.eq.into())
            .with_doorbell_record(init.record);
        self.firmware.create(&Command::with(CREATE_CQ, &context).listing(&init.pages), DESTROY_CQ)
    }
}
