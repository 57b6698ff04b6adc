//! The half of the driver that makes objects on the card.

use control::{Access, CqInit, CqRing, CreatedQp, MrInit, MwType, QpAttr, QpInit, QpType, SrqInit};
use hw::RegisterPage;

use super::firmware::Command;
use super::hca::{Hca, INVALIDATION_ENABLED, MttRange, Numbered, WITHOUT_OUTPUT, XRC_TARGET};
use super::layouts::{CqContext, MptEntry, SrqContext};
use super::opcodes::{ARM_SRQ, HW2SW_CQ, HW2SW_SRQ, MODIFY_CQ, QUERY_SRQ, SW2HW_CQ, SW2HW_SRQ};
use super::qp::Qp;
use super::{boot, ethernet};
use crate::Result;
use crate::common::driver::{Channel, VerbsDriver};
use crate::common::qp::Transition;

/// The op_mod of SW2HW_CQ that says software has initialised the ring.
const RING_IS_READY: u8 = 1;
/// The status of a key that no request has bound yet (`MLX4_MPT_FLAG_FREE`).
const FREE: u8 = 3;

#[derive(Default)]
pub struct Held {
    /// Takes the object from the card.
    pub undo: Option<Command>,
    number: Option<(Numbered, u32)>,
    translations: Option<MttRange>,
}

impl Held {
    fn number(&mut self, hca: &mut Hca, kind: Numbered) -> Result<u32> {
        Ok(self.number.insert((kind, hca.reserve(kind, 1)?)).1)
    }

    /// Returns where the translations are.
    fn translate(&mut self, hca: &mut Hca, pages: &[u64]) -> Result<u64> {
        Ok(self.translations.insert(hca.translate(pages)?).offset)
    }
}

impl VerbsDriver for Hca {
    type Held = Held;
    type Qp = Qp;
    const UAR_BAR: u8 = boot::UAR_BAR;

    fn channel(&mut self) -> &mut impl Channel {
        &mut self.firmware
    }

    fn release(&mut self, held: &mut Held) -> Result<()> {
        held.undo.map(|undo| self.firmware.run(undo)).transpose()?;
        let Held { number, translations, .. } = std::mem::take(held);
        number.into_iter().for_each(|(kind, number)| self.release_number(kind, number));
        translations.into_iter().for_each(|translations| self.release_translations(translations));
        Ok(())
    }

    fn alloc_uar(&mut self, held: &mut Held) -> Result<u32> {
        held.number(self, Numbered::Uar)
    }

    fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        self.map_uar(uar)
    }

    fn alloc_pd(&mut self, held: &mut Held) -> Result<u32> {
        held.number(self, Numbered::Pd)
    }

    /// Linux mlx4/mr.c `mlx4_mr_enable`.
    fn reg_mr(&mut self, held: &mut Held, init: &MrInit, tag: u8) -> Result<u32> {
        let region = MptEntry::default()
            .with_protection_domain(init.pd)
            .with_local_write(init.access.contains(Access::LOCAL_WRITE))
            .with_remote_read(init.access.contains(Access::REMOTE_READ))
            .with_remote_write(init.access.contains(Access::REMOTE_WRITE))
            .with_atomic(init.access.contains(Access::REMOTE_ATOMIC))
            .with_allows_windows(init.access.contains(Access::MW_BIND))
            .with_start(init.iova)
            .with_length(init.length)
            .with_mtt_offset(held.translate(self, &init.pages)?)
            .with_log_page_size(init.page_size.ilog2());
        let index = match init.former_key.and_then(|key| self.reserve_at(Numbered::Mr, key >> 8)) {
            Some(index) => held.number.insert((Numbered::Mr, index?)).1,
            None => held.number(self, Numbered::Mr)?,
        };
        let (key, undo) = self.enable_region(index, tag, region)?;
        held.undo = Some(undo);
        Ok(key)
    }

    /// Linux mlx4/mr.c `mlx4_mw_enable`.
    fn alloc_mw(&mut self, held: &mut Held, pd: u32, mw_type: MwType, tag: u8) -> Result<u32> {
        let window = MptEntry::default().with_protection_domain(pd);
        let window = match mw_type {
            MwType::Type1 => window,
            MwType::Type2 => {
                window.with_status(FREE).with_is_type_2_window(true).with_invalidation(INVALIDATION_ENABLED)
            }
        };
        let index = held.number(self, Numbered::Mr)?;
        let (key, undo) = self.enable_key(index, tag, window)?;
        held.undo = Some(undo);
        Ok(key)
    }

    /// Linux mlx4/cq.c `mlx4_cq_alloc`.
    fn create_cq(&mut self, held: &mut Held, init: &CqInit) -> Result<u32> {
        let context = CqContext::default()
            .with_log_entries(init.ring.entries.ilog2() as u8)
            .with_uar(init.uar)
            .with_eq(self.first_eq)
            .with_mtt_offset(held.translate(self, &init.ring.pages)?)
            .with_doorbell_record(init.record);
        let number = held.number(self, Numbered::Cq)?;
        let op_mod = if self.capabilities.software_cq_init() { RING_IS_READY } else { 0 };
        self.firmware.send(Command::new(SW2HW_CQ).op_mod(op_mod).on(number), &context)?;
        held.undo = Some(Command::new(HW2SW_CQ).op_mod(WITHOUT_OUTPUT).on(number));
        Ok(number)
    }

    /// Linux mlx4/cq.c `mlx4_cq_resize`.
    fn resize_cq(&mut self, held: &mut Held, cq: u32, ring: &CqRing) -> Result<()> {
        let new = self.translate(&ring.pages)?;
        let context = CqContext::default().with_log_entries(ring.entries.ilog2() as u8).with_mtt_offset(new.offset);
        let resized = self.firmware.send(Command::new(MODIFY_CQ).on(cq), &context);
        let unused = if resized.is_ok() { held.translations.replace(new) } else { Some(new) };
        unused.into_iter().for_each(|translations| self.release_translations(translations));
        resized
    }

    fn alloc_xrcd(&mut self, held: &mut Held) -> Result<u32> {
        held.number(self, Numbered::Xrcd)
    }

    /// Linux mlx4/srq.c `mlx4_srq_alloc`, and hw/mlx4/srq.c `mlx4_ib_create_srq` for one without a domain.
    fn create_srq(&mut self, held: &mut Held, init: &SrqInit) -> Result<u32> {
        let number = held.number(self, Numbered::Srq)?;
        let (xrcd, cq) = init.xrc.map_or((self.capabilities.reserved_xrcds().into(), 0), |xrc| (xrc.xrcd, xrc.cq));
        let context = SrqContext::default()
            .with_number(number)
            .with_log_entries(init.size.entries.ilog2() as u8)
            .with_log_stride((init.size.stride / 16).ilog2() as u8)
            .with_xrcd(xrcd as u16)
            .with_cq(cq)
            .with_mtt_offset(held.translate(self, &init.pages)?)
            .with_protection_domain(init.pd)
            .with_doorbell_record(init.record);
        self.firmware.send(Command::new(SW2HW_SRQ).on(number), &context)?;
        held.undo = Some(Command::new(HW2SW_SRQ).op_mod(WITHOUT_OUTPUT).on(number));
        Ok(number)
    }

    fn arm_srq(&mut self, srq: u32, _: bool, limit: u16) -> Result<()> {
        self.firmware.run(Command::new(ARM_SRQ).with(limit.into()).on(srq)).map(drop)
    }

    fn query_srq(&mut self, srq: u32, _: bool) -> Result<u16> {
        Ok(self.firmware.query::<SrqContext>(Command::new(QUERY_SRQ).on(srq))?.limit())
    }

    fn create_qp(&mut self, held: &mut Held, init: &QpInit, xrcd: Option<u32>) -> Result<(Qp, CreatedQp)> {
        let (index, mtt_offset) = (held.number(self, Numbered::Qp)?, held.translate(self, &init.pages)?);
        let is_target = init.qp_type == QpType::XrcTarget;
        let number = self.qp_number(index) | if is_target { XRC_TARGET } else { 0 };
        let qp = Qp::new(self, number, init, mtt_offset).in_xrcd(xrcd.filter(|_| is_target).unwrap_or(0));
        Ok((qp, CreatedQp { number, sq_number: number }))
    }

    fn number_in_events(&self, qp: u32) -> u32 {
        qp % self.qp_table_size()
    }

    fn set_membership(&mut self, qp: &Qp, gid: u128, is_member: bool) -> Result<()> {
        let member = qp.number() | if qp.blocks_loopback { super::multicast::BLOCKS_LOOPBACK } else { 0 };
        self.groups.set_membership(&mut self.firmware, member, gid, is_member)
    }

    fn modify_qp(&mut self, qp: &mut Qp, transition: &Transition) -> Result<()> {
        qp.modify(&mut self.firmware, transition)
    }

    fn query_qp(&mut self, qp: &Qp) -> Result<Option<QpAttr>> {
        qp.query(&mut self.firmware).map(Some)
    }

    fn steering_target(qp: &Qp) -> u32 {
        qp.number()
    }

    fn steer(&mut self, port: u8, targets: &[u32]) -> Result<()> {
        ethernet::steer_all(self, port, targets)
    }

    fn shut_down(&mut self) -> Result<()> {
        self.firmware.shut_down()
    }
}
