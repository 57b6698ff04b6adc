//! The half of the driver that makes objects on the card.

use control::{Access, CqInit, CreatedQp, MrInit, QpAttr, QpInit};
use hw::RegisterPage;

use super::ethernet;
use super::firmware::Command;
use super::hca::{Hca, MttRange, Numbered, WITHOUT_OUTPUT};
use super::layouts::{CqContext, MptEntry};
use super::opcodes::{HW2SW_CQ, SW2HW_CQ};
use super::qp::Qp;
use crate::Result;
use crate::common::driver::{Channel, VerbsDriver};
use crate::common::qp::Transition;

/// The op_mod of SW2HW_CQ that says software has initialised the ring.
const RING_IS_READY: u8 = 1;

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
            .with_start(init.iova)
            .with_length(init.length)
            .with_mtt_offset(held.translate(self, &init.pages)?)
            .with_log_page_size(init.page_size.ilog2());
        let index = held.number(self, Numbered::Mr)?;
        let (key, undo) = self.enable_region(index, tag, region)?;
        held.undo = Some(undo);
        Ok(key)
    }

    /// Linux mlx4/cq.c `mlx4_cq_alloc`.
    fn create_cq(&mut self, held: &mut Held, init: &CqInit) -> Result<u32> {
        let context = CqContext::default()
            .with_log_entries(init.entries.ilog2() as u8)
            .with_uar(init.uar)
            .with_eq(self.first_eq)
            .with_mtt_offset(held.translate(self, &init.pages)?)
            .with_doorbell_record(init.record);
        let number = held.number(self, Numbered::Cq)?;
        let op_mod = if self.capabilities.software_cq_init() { RING_IS_READY } else { 0 };
        self.firmware.send(Command::new(SW2HW_CQ).op_mod(op_mod).on(number), &context)?;
        held.undo = Some(Command::new(HW2SW_CQ).op_mod(WITHOUT_OUTPUT).on(number));
        Ok(number)
    }

    fn create_qp(&mut self, held: &mut Held, init: &QpInit) -> Result<(Qp, CreatedQp)> {
        let (index, mtt_offset) = (held.number(self, Numbered::Qp)?, held.translate(self, &init.pages)?);
        let number = self.qp_number(index);
        Ok((Qp::new(self, number, init, mtt_offset), CreatedQp { number, sq_number: number }))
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
