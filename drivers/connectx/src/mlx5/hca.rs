//! A booted function, as each half of the driver has it: a channel to firmware, and what firmware can do.

use control::{Access, CqInit, CqRing, DeviceAttr, DeviceIdentity, MwType, Quotas};
use queues::{CqeFormat, Family};

use super::command::Command;
use super::firmware::Firmware;
use super::layouts::{Capabilities, MkeyContext, NewRing};
use super::opcodes::{ALLOC_PD, CREATE_CQ, CREATE_MKEY, DEALLOC_PD, DESTROY_CQ, DESTROY_MKEY, MODIFY_CQ};
use crate::Result;

pub const PORT_TYPE_ETHERNET: u8 = 1;
/// A key that is bound to no queue pair.
const ANY_QP: u32 = 0xff_ffff;
/// `MLX5_MKC_ACCESS_MODE_*`: a key's translations are pages, or ranges under other keys.
pub const MTTS: u8 = 1;
const KLMS: u8 = 2;
/// A window's one range, padded to 64 bytes.
const WINDOW_OCTWORDS: u32 = 4;
const RESIZE: u8 = 1;
/// The ring's size, and the size and offset of its pages (cq.h `MLX5_MODIFY_CQ_MASK_*`).
const RING_FIELDS: u32 = 0b111;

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
    pub fn attributes(&self, name: &str, identity: DeviceIdentity) -> DeviceAttr {
        let card = &self.capabilities;
        let log_max_wq = if self.is_ethernet() { card.log_max_wq_sz() } else { card.log_max_qp_sz() };
        let count = |log: u8| 1usize << log.min(24);
        let mrs = count(card.log_max_mkey());
        DeviceAttr {
            name: name.into(),
            family: Family::Mlx5,
            cqe_format: self.cqe_format(),
            ports: if self.is_ethernet() { 1 } else { card.num_ports() },
            identity,
            has_atomics: self.has_atomics,
            has_xrc: card.xrc() && !self.is_ethernet(),
            has_windows: [card.imaicl(); 2],
            has_user_index: card.cqe_version() != 0,
            quotas: Quotas {
                pds: count(card.log_max_pd()),
                mrs,
                mws: if card.imaicl() { mrs } else { 0 },
                xrcds: count(card.log_max_xrcd()),
                srqs: count(card.log_max_srq()),
                cqs: count(card.log_max_cq()),
                qps: count(card.log_max_qp()),
                ..Quotas::NONE
            },
            qp_table_size: count(card.log_max_qp()) as u32,
            max_multicast_groups: count(card.log_max_mcg()) as u32,
            max_group_members: card.max_qp_mcg(),
            max_message: 1 << card.log_max_msg(),
            ack_delay: card.local_ca_ack_delay(),
            max_srq_entries: 1 << card.log_max_srq_sz().min(15),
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

    /// hw/mlx5/mr.c `mlx5_ib_alloc_mw`.
    pub fn create_window(&mut self, pd: u32, mw_type: MwType, tag: u8) -> Result<u32> {
        let context = MkeyContext::default()
            .with_is_free(true)
            .with_umr_enabled(true)
            .with_local_read(true)
            .with_access_mode(KLMS)
            .with_remote_invalidation(mw_type == MwType::Type2)
            .with_qp(ANY_QP)
            .with_tag(tag)
            .with_domain(pd)
            .with_room_for_translations(WINDOW_OCTWORDS);
        Ok(self.firmware.create(&Command::with(CREATE_MKEY, &context), DESTROY_MKEY)? << 8 | u32::from(tag))
    }

    /// hw/mlx5/cq.c `mlx5_ib_create_cq`.
    pub fn create_cq(&mut self, init: &CqInit) -> Result<u32> {
        let context = (cq_context(&init.ring).with_uar(init.uar).with_event_queue(self.eq.into()))
            .with_ignores_overrun(init.ignores_overrun)
            .with_doorbell_record(init.record);
        self.firmware.create(&Command::with(CREATE_CQ, &context).listing(&init.ring.pages), DESTROY_CQ)
    }

    /// hw/mlx5/cq.c `mlx5_ib_resize_cq`.
    pub fn resize_cq(&mut self, cq: u32, ring: &CqRing) -> Result<()> {
        let command = Command::with(MODIFY_CQ, &cq_context(ring).with_field_select(RING_FIELDS));
        self.firmware.run(&command.op_mod(RESIZE).on(cq).listing(&ring.pages))
    }
}

fn cq_context(ring: &CqRing) -> NewRing {
    let log_entry_size = (ring.entry_size / queues::mlx5::ENTRY_SIZE).ilog2() as u8;
    NewRing::default().with_log_entries(ring.entries.ilog2() as u8).with_log_entry_size(log_entry_size)
}
