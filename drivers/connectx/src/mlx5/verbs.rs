//! The half of the driver that makes clients' objects on the card.

use control::{CqInit, CqRing, CreatedQp, MrInit, MwType, QpAttr, QpInit, SrqInit};
use hw::RegisterPage;

use super::command::Command;
use super::ethernet::Ethernet;
use super::hca::{Hca, MTTS};
use super::layouts::MkeyContext;
use super::opcodes::{ALLOC_XRCD, ATTACH_TO_MCG, DEALLOC_XRCD, DETACH_FROM_MCG};
use super::qp::Qp;
use super::raw_qp::RawQp;
use super::srq;
use crate::Result;
use crate::common::driver::{Channel, VerbsDriver};
use crate::common::qp::Transition;

pub struct Verbs {
    pub hca: Hca,
    /// On an Ethernet function.
    pub ethernet: Option<Ethernet>,
}

#[expect(clippy::large_enum_variant, reason = "a function has only one of the two kinds")]
pub enum AnyQp {
    Infiniband(Qp),
    Raw(RawQp),
}

impl Verbs {
    /// Moves to `held` the commands that undo whatever `make` does.
    fn holding<T>(&mut self, held: &mut Vec<Command>, make: impl FnOnce(&mut Hca) -> T) -> T {
        let before = self.hca.firmware.undo.len();
        let made = make(&mut self.hca);
        held.extend(self.hca.firmware.undo.drain(before..));
        made
    }
}

impl VerbsDriver for Verbs {
    /// The commands that take the object down, last one first.
    type Held = Vec<Command>;
    type Qp = AnyQp;
    const UAR_BAR: u8 = 0;

    fn channel(&mut self) -> &mut impl Channel {
        &mut self.hca
    }

    fn release(&mut self, held: &mut Self::Held) -> Result<()> {
        self.hca.firmware.run_last_first(held)
    }

    fn alloc_uar(&mut self, held: &mut Self::Held) -> Result<u32> {
        self.holding(held, |hca| hca.firmware.alloc_uar())
    }

    fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        self.hca.firmware.map_uar(uar)
    }

    fn alloc_pd(&mut self, held: &mut Self::Held) -> Result<u32> {
        self.holding(held, Hca::alloc_pd)
    }

    fn reg_mr(&mut self, held: &mut Self::Held, init: &MrInit, tag: u8) -> Result<u32> {
        let context = MkeyContext::default()
            .with_domain(init.pd)
            .with_tag(tag)
            .with_access_mode(MTTS)
            .with_start(init.iova)
            .with_length(init.length)
            .with_log_page_size(init.page_size.ilog2() as u8);
        self.holding(held, |hca| hca.create_mkey(context, init.access, &init.pages))
    }

    fn alloc_mw(&mut self, held: &mut Self::Held, pd: u32, mw_type: MwType, tag: u8) -> Result<u32> {
        self.holding(held, |hca| hca.create_window(pd, mw_type, tag))
    }

    fn create_cq(&mut self, held: &mut Self::Held, init: &CqInit) -> Result<u32> {
        self.holding(held, |hca| hca.create_cq(init))
    }

    fn resize_cq(&mut self, _: &mut Self::Held, cq: u32, ring: &CqRing) -> Result<()> {
        self.hca.resize_cq(cq, ring)
    }

    fn alloc_xrcd(&mut self, held: &mut Self::Held) -> Result<u32> {
        self.holding(held, |hca| hca.firmware.create(&Command::new(ALLOC_XRCD), DEALLOC_XRCD))
    }

    fn create_srq(&mut self, held: &mut Self::Held, init: &SrqInit) -> Result<u32> {
        self.holding(held, |hca| srq::create(hca, init))
    }

    fn arm_srq(&mut self, srq: u32, is_xrc: bool, limit: u16) -> Result<()> {
        srq::arm(&mut self.hca.firmware, srq, is_xrc, limit)
    }

    fn query_srq(&mut self, srq: u32, is_xrc: bool) -> Result<u16> {
        srq::query(&mut self.hca.firmware, srq, is_xrc)
    }

    /// `attach_to_mcg_in`.
    fn set_membership(&mut self, qp: &AnyQp, gid: u128, is_member: bool) -> Result<()> {
        let opcode = if is_member { ATTACH_TO_MCG } else { DETACH_FROM_MCG };
        self.hca.firmware.run(&Command::new(opcode).on(Self::steering_target(qp)).followed_by(gid.to_be_bytes()))
    }

    fn create_qp(&mut self, held: &mut Self::Held, init: &QpInit, xrcd: Option<u32>) -> Result<(AnyQp, CreatedQp)> {
        let transport_domain = self.ethernet.as_ref().map(|ethernet| ethernet.transport_domain);
        self.holding(held, |hca| match transport_domain {
            Some(domain) => RawQp::create(hca, domain, init)
                .map(|qp| (qp.numbers(), qp))
                .map(|(numbers, qp)| (AnyQp::Raw(qp), numbers)),
            None => {
                let qp = Qp::create(hca, init, xrcd, false)?;
                let number = qp.number();
                Ok((AnyQp::Infiniband(qp), CreatedQp { number, sq_number: number }))
            }
        })
    }

    fn modify_qp(&mut self, qp: &mut AnyQp, transition: &Transition) -> Result<()> {
        match qp {
            AnyQp::Infiniband(qp) => qp.modify(&mut self.hca, transition),
            AnyQp::Raw(qp) => qp.modify(&mut self.hca.firmware, transition.attr.state),
        }
    }

    fn query_qp(&mut self, qp: &AnyQp) -> Result<Option<QpAttr>> {
        match qp {
            AnyQp::Infiniband(qp) => qp.query(&mut self.hca).map(Some),
            AnyQp::Raw(_) => Ok(None),
        }
    }

    fn steering_target(qp: &AnyQp) -> u32 {
        match qp {
            AnyQp::Infiniband(qp) => qp.number(),
            AnyQp::Raw(qp) => qp.tir,
        }
    }

    fn steer(&mut self, _port: u8, targets: &[u32]) -> Result<()> {
        self.ethernet.as_mut().map_or(Ok(()), |ethernet| ethernet.steer(&mut self.hca.firmware, targets))
    }

    fn shut_down(&mut self) -> Result<()> {
        self.hca.firmware.shut_down()
    }
}
