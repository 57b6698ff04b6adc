//! XRC, whose domains and targets several contexts share.
//!
//! The card wants a protection domain, a completion queue and an SRQ for either end, even where it never uses them. So
//! one set of placeholders serves them all, and goes with the last (Linux hw/mlx4/main.c `mlx4_ib_alloc_xrcd`,
//! hw/mlx5/main.c `mlx5_ib_dev_res_srq_init`).

use control::{ErrorKind, QpInit, QpType, Result, RingMemory, SrqInit, XrcSrq, XrcdFile};
use queues::mlx5::BASIC_BLOCK;
use queues::{CompletionQueue, Family, WqSize};

use super::{Context, make_qp};
use crate::common::control_path::ControlPath;
use crate::common::driver::{Channel, VerbsDriver};
use crate::common::objects::{Details, Handle, Object, ObjectKind, Pinned};

#[derive(Clone, Copy)]
struct Placeholders {
    uar: Handle,
    pd: Handle,
    cq: Handle,
    xrcd: Handle,
    srq: Handle,
}

/// An object on memory of the driver's own.
fn with_ring<D: VerbsDriver>(
    path: &mut ControlPath<D>,
    size: usize,
    uses: &[Handle],
) -> crate::Result<(Object<D>, RingMemory)> {
    let memory = RingMemory::new(size, |size| path.driver.channel().function().allocate(size))?;
    Ok((Object { memory: vec![Pinned::Own(memory.ring.clone())], ..Object::using(uses.to_vec()) }, memory))
}

impl<D: VerbsDriver> Context<D> {
    /// They last only if an object uses `srq` next.
    fn placeholders(&self, path: &mut ControlPath<D>) -> crate::Result<Placeholders> {
        let known = path.all(ObjectKind::Srq).find(|(_, object)| object.details == Details::XrcPlaceholder);
        if let Some((srq, &[uar, pd, cq, xrcd])) = known.map(|(srq, object)| (srq, &object.uses[..])) {
            return Ok(Placeholders { uar, pd, cq, xrcd, srq });
        }
        let mut made = Vec::new();
        let placeholders = self.make_placeholders(path, &mut made);
        placeholders.inspect_err(|_| made.into_iter().for_each(|handle| _ = path.release_if_unused(handle)))
    }

    fn make_placeholders(&self, path: &mut ControlPath<D>, made: &mut Vec<Handle>) -> crate::Result<Placeholders> {
        let mut bare = |kind, make: fn(&mut D, &mut D::Held) -> crate::Result<u32>| {
            path.make(kind, Object::using([]), |driver, new| make(driver, &mut new.held)).inspect(|new| made.push(*new))
        };
        let uar = bare(ObjectKind::Uar, D::alloc_uar)?;
        let (pd, xrcd) = (bare(ObjectKind::Pd, D::alloc_pd)?, bare(ObjectKind::Xrcd, D::alloc_xrcd)?);

        let format = self.card.limits.device.cqe_format;
        let (object, memory) = with_ring(path, 2 * format.size(), &[uar])?;
        let init = memory.cq_init(format, uar.number());
        let _marked_as_empty = CompletionQueue::new(format, memory.ring, memory.record);
        let cq = path.make(ObjectKind::Cq, object, |driver, new| driver.create_cq(&mut new.held, &init))?;
        made.push(cq);

        let size = WqSize::for_shared_receives(1, 1);
        let (object, memory) = with_ring(path, size.bytes(), &[uar, pd, cq, xrcd])?;
        let xrc = Some(XrcSrq { xrcd: xrcd.number(), cq: cq.number(), user_index: QpInit::NO_USER_INDEX });
        let init = SrqInit { pd: pd.number(), size, pages: memory.pages(), record: memory.record.address(), xrc };
        let object = Object { details: Details::XrcPlaceholder, ..object };
        let srq = path.make(ObjectKind::Srq, object, |driver, new| driver.create_srq(&mut new.held, &init))?;
        Ok(Placeholders { uar, pd, cq, xrcd, srq })
    }

    pub(super) fn open_domain(&self, path: &mut ControlPath<D>, file: Option<XrcdFile>) -> Result<u32> {
        self.card.limits.check_type(QpType::XrcTarget)?;
        let details = file.map_or(Details::None, |file| Details::Xrcd(file.id));
        let known = path.all(ObjectKind::Xrcd).find(|(_, object)| file.is_some() && object.details == details);
        match (known.map(|(handle, _)| handle), file) {
            (Some(_), Some(XrcdFile { must_create: true, .. })) => {
                Err(ErrorKind::Invalid.because("that file has an XRC domain already"))
            }
            (Some(handle), _) => path.hold(self.id, handle),
            (None, Some(XrcdFile { may_create: false, .. })) => {
                Err(ErrorKind::Absent.because("that file has no XRC domain"))
            }
            (None, _) => {
                let object = Object { details, ..Object::using([]) };
                path.create((self.id, ObjectKind::Xrcd), object, |driver, new| driver.alloc_xrcd(&mut new.held))
            }
        }
    }

    /// `object` has been admitted.
    pub(super) fn make_initiator(
        &self,
        path: &mut ControlPath<D>,
        mut object: Object<D>,
        init: &QpInit,
    ) -> Result<(Handle, u32)> {
        let Placeholders { xrcd, srq, .. } = self.placeholders(path)?;
        object.uses.push(srq);
        let init = QpInit { srq: Some(srq.number()), ..init.clone() };
        Ok(make_qp(path, object, &init, Some(xrcd.number()))?)
    }

    /// An mlx4 card wants a send queue even here, as long as it may read ahead (Linux hw/mlx4/qp.c `set_kernel_sq_size`).
    pub(super) fn create_target(&self, path: &mut ControlPath<D>, xrcd: u32) -> Result<u32> {
        let send = WqSize::for_sends(Family::Mlx4, 0, BASIC_BLOCK);
        let (mut object, memory) = with_ring(path, send.bytes(), &[ObjectKind::Xrcd.handle(xrcd)])?;
        let _marked_as_empty = queues::mlx4::SendQueue::new(0, memory.ring.clone(), send.stride);
        path.admit(self.id, ObjectKind::Qp, &object)?;
        let Placeholders { uar, pd, cq, srq, .. } = self.placeholders(path)?;
        object.uses.push(srq);
        let init = QpInit {
            qp_type: QpType::XrcTarget,
            pd: pd.number(),
            send_cq: cq.number(),
            receive_cq: cq.number(),
            send,
            receive: WqSize::NONE,
            srq: Some(srq.number()),
            pages: memory.pages(),
            record: memory.record.address(),
            uar: uar.number(),
            user_index: QpInit::NO_USER_INDEX,
            blocks_loopback: false,
            page_offset: 0,
        };
        let (handle, _) = make_qp(path, object, &init, Some(xrcd))?;
        path.hold(self.id, handle)
    }

    pub(super) fn open_target(&self, path: &mut ControlPath<D>, xrcd: u32, qp: u32) -> Result<()> {
        let (domain, target) = (ObjectKind::Xrcd.handle(xrcd), ObjectKind::Qp.handle(qp));
        path.find(self.id, domain)?;
        if !path.all(ObjectKind::Qp).any(|(handle, object)| handle == target && object.uses.contains(&domain)) {
            return Err(ErrorKind::Invalid.because(format!("{domain} has no {target}")));
        }
        path.hold(self.id, target).map(drop)
    }
}
