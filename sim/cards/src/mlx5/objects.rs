//! The numbers of the firmware's objects, and which needs which.

use rustc_hash::FxHashMap;

use super::commands::{self, EXCEEDS_LIMIT, NUMBER, Request};
use super::{Device, FIRST_UAR, PAGE, SHAPE};
use crate::record::{Failure, Outcome, Rule, Verdict, refusal, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Uar,
    Pd,
    Eq,
    Cq,
    Mkey,
    Qp,
    Sq,
    Rq,
    Rmp,
    XrcSrq,
    Xrcd,
    Counter,
    TransportDomain,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
    FlowEntry,
}

impl Kind {
    /// The numbers that objects get. Those of UAR pages and event queues start as on a real card. The others start
    /// apart, so that a driver that assumes a number or mixes two up is caught.
    fn numbers(self) -> std::ops::Range<u32> {
        match self {
            Self::Uar => FIRST_UAR..(SHAPE.registers / PAGE) as u32,
            Self::Eq => 0x10..0x100,
            Self::Counter => 1..0x100,
            Self::Qp => 0x80..0x4_0000,
            Self::Sq => 0x4_0000..0x8_0000,
            Self::Rq => 0xc0_0000..0xc4_0000,
            // Linux keeps both kinds of SRQ in one table (mlx5_ib's srq_cmd.c `mlx5_cmd_create_srq`).
            Self::Rmp => 0x200..0x40_0000,
            Self::XrcSrq => 0x40_0000..0x80_0000,
            other => 0x40 * other as u32..0x80_0000,
        }
    }
}

pub(super) type Id = (Kind, u32);

#[derive(Default)]
struct Object {
    needs: Vec<Id>,
    users: usize,
}

#[derive(Default)]
pub(super) struct Objects {
    all: FxHashMap<Id, Object>,
    /// For each kind, a number below which all are taken.
    lowest_free: FxHashMap<Kind, u32>,
}

impl Objects {
    pub fn require(&self, id @ (kind, number): Id) -> Verdict {
        require!(self.all.contains_key(&id), Rule::BadState, "there is no {kind:?} {number:#x}");
        Ok(())
    }

    /// Makes an object that needs others, and gives its number.
    pub fn add(&mut self, kind: Kind, needs: &[Id]) -> Result<u32, Failure> {
        needs.iter().try_for_each(|id| self.require(*id))?;
        let mut numbers = kind.numbers();
        numbers.start = self.lowest_free.get(&kind).copied().unwrap_or(numbers.start);
        let number = numbers.find(|number| !self.all.contains_key(&(kind, *number)));
        let number = number.ok_or(Failure::Status(EXCEEDS_LIMIT))?;
        self.lowest_free.insert(kind, number + 1);
        self.all.insert((kind, number), Object::default());
        self.set_needs((kind, number), needs)?;
        Ok(number)
    }

    pub fn set_needs(&mut self, id: Id, needs: &[Id]) -> Verdict {
        needs.iter().chain([&id]).try_for_each(|id| self.require(*id))?;
        let former = std::mem::replace(&mut self.all.entry(id).or_default().needs, needs.to_vec());
        former.iter().for_each(|id| self.all.entry(*id).or_default().users -= 1);
        needs.iter().for_each(|id| self.all.entry(*id).or_default().users += 1);
        Ok(())
    }

    pub fn needs(&self, id: Id) -> &[Id] {
        self.all.get(&id).map_or(&[], |object| &object.needs)
    }

    pub fn remove(&mut self, id @ (kind, number): Id) -> Verdict {
        if self.all.get(&id).is_some_and(|object| object.users > 0)
            && let Some(((user, its_number), _)) = self.all.iter().find(|(_, object)| object.needs.contains(&id))
        {
            return Err(refusal!(Rule::OutOfOrder, "{user:?} {its_number:#x} still uses {kind:?} {number:#x}"));
        }
        self.set_needs(id, &[])?;
        self.all.remove(&id);
        self.lowest_free.entry(kind).and_modify(|lowest| *lowest = number.min(*lowest));
        Ok(())
    }
}

/// What a command makes or destroys.
fn kind_of(opcode: u16) -> Verdict<Kind> {
    use commands::*;
    Ok(match opcode {
        ALLOC_UAR | DEALLOC_UAR => Kind::Uar,
        ALLOC_PD | DEALLOC_PD => Kind::Pd,
        ALLOC_XRCD | DEALLOC_XRCD => Kind::Xrcd,
        ALLOC_Q_COUNTER | DEALLOC_Q_COUNTER => Kind::Counter,
        ALLOC_TRANSPORT_DOMAIN | DEALLOC_TRANSPORT_DOMAIN => Kind::TransportDomain,
        DESTROY_RMP => Kind::Rmp,
        DESTROY_XRC_SRQ => Kind::XrcSrq,
        DESTROY_EQ => Kind::Eq,
        DESTROY_CQ => Kind::Cq,
        DESTROY_MKEY => Kind::Mkey,
        DESTROY_QP => Kind::Qp,
        DESTROY_SQ => Kind::Sq,
        DESTROY_RQ => Kind::Rq,
        DESTROY_TIS => Kind::Tis,
        DESTROY_TIR => Kind::Tir,
        DESTROY_RQT => Kind::Rqt,
        _ => return Err(refusal!(Rule::UnknownCommand, "opcode {opcode:#x} names no kind of object")),
    })
}

impl Device {
    /// Makes an object and answers with its number.
    pub(super) fn create(&mut self, request: &mut Request, kind: Kind, needs: &[Id]) -> Result<u32, Failure> {
        let number = self.hca.objects.add(kind, needs)?;
        NUMBER.put(request.output, number);
        Ok(number)
    }

    /// A CQ or a QP needs its UAR page to exist, but does not keep it from being freed: Linux frees the pages of a
    /// process that ends in no set order with its queues (core/rdma_core.c `__uverbs_cleanup_ufile`).
    pub(super) fn require_uar(&self, uar: u32) -> Verdict<u32> {
        self.hca.objects.require((Kind::Uar, uar)).map(|()| uar)
    }

    /// For objects that are only a number here.
    pub(super) fn allocate(&mut self, request: &mut Request) -> Outcome {
        self.create(request, kind_of(request.opcode)?, &[]).map(drop)
    }

    pub(super) fn destroy(&mut self, request: &mut Request) -> Outcome {
        let (kind, number, hca) = (kind_of(request.opcode)?, NUMBER.of(request.input), &mut self.hca);
        hca.objects.remove((kind, number))?;
        match kind {
            Kind::Eq => drop(hca.eqs.remove(&number)),
            Kind::Cq => drop(hca.queues.cqs.remove(&number)),
            Kind::Mkey => drop(hca.mkeys.remove(&number)),
            Kind::Rmp | Kind::XrcSrq => drop(hca.queues.srqs.remove(&number)),
            Kind::Qp | Kind::Sq | Kind::Rq => {
                hca.queues.qps.remove(&number);
                hca.special = hca.special.map(|special| special.filter(|special| *special != number));
                hca.groups.values_mut().for_each(|members| members.retain(|member| *member != number));
            }
            _ => {}
        }
        Ok(())
    }
}
