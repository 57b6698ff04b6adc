//! A client's context: its verbs, on objects that no other client can name.

mod checks;
mod memory;
mod served;
mod xrc;

use std::fs::File;
use std::sync::Arc;

use control::{
    Control, CqInit, CqRing, CreatedQp, DeviceAttr, ErrorKind, EventSink, LinkAttr, MrInit, MwType, PortAttr, QpAttr,
    QpAttrMask, QpInit, QpState, QpType, Quotas, Result, ServedContext, SrqInit, XrcdFile, check_transition,
};
use hw::{Dma, PAGE_SIZE, RegisterPage};
use mad::PortStatus;
use queues::{Family, RECORD_SIZE};

use self::memory::ContextMemory;
use self::served::Served;
use super::ETHERNET_MTU;
use super::control_path::{ControlLock, ControlPath, MAX_CQS};
use super::driver::{Channel, QueueId, VerbsDriver};
use super::objects::ObjectKind::{self, Cq, Mr, Mw, Pd, Srq, Uar, Xrcd};
use super::objects::{Details, Handle, Object, Qp};
use super::port_tables::Agent;
use super::qp::Transition;

/// It bounds what a context can make the driver remember.
const MAX_GROUPS_OF_A_QP: usize = 1024;

pub struct Opener<D: VerbsDriver>(pub Arc<ControlLock<D>>);

impl<D: VerbsDriver> Opener<D> {
    fn context(&self, quotas: Quotas, sink: Arc<dyn EventSink>) -> Result<Context<D>> {
        let id = self.0.with(|path| Ok(path.open(quotas, sink)))?;
        Ok(Context { card: self.0.clone(), id, quotas, memory: ContextMemory::default() })
    }
}

impl<D: VerbsDriver> control::VerbsDevice for Opener<D> {
    fn open(&self, quotas: Quotas, sink: Arc<dyn EventSink>) -> Result<Box<dyn control::Context>> {
        Ok(Box::new(self.context(quotas, sink)?))
    }

    fn serve(&self, quotas: Quotas, sink: Arc<dyn EventSink>, memory: Option<File>) -> Result<Box<dyn ServedContext>> {
        let process = self.0.with(|path| Ok(path.driver.channel().function().admit(memory)?))?;
        Ok(Box::new(Served { context: self.context(quotas, sink)?, process }))
    }
}

struct Context<D: VerbsDriver> {
    card: Arc<ControlLock<D>>,
    id: u64,
    quotas: Quotas,
    memory: ContextMemory,
}

impl<D: VerbsDriver> Drop for Context<D> {
    fn drop(&mut self) {
        if let Err(error) = self.card.withdraw(|path| Ok(path.close(self.id)?)) {
            tracing::warn!("{}: a closed context keeps its objects: {error}", self.card.limits.device.name);
        }
    }
}

impl<D: VerbsDriver> Context<D> {
    fn create(
        &self,
        kind: ObjectKind,
        object: Object<D>,
        make: impl FnOnce(&mut D, &mut Object<D>) -> crate::Result<u32>,
    ) -> Result<u32> {
        self.card.with(|path| path.create((self.id, kind), object, make))
    }

    fn destroy(&self, handle: Handle) -> Result<()> {
        self.card.withdraw(|path| path.destroy(self.id, handle))
    }

    /// An object that keeps a ring from being freed, and a doorbell record of so many bytes.
    fn queue(
        &self,
        uses: impl IntoIterator<Item = Handle>,
        pages: &[u64],
        record: Option<(u64, usize)>,
    ) -> Result<Object<D>> {
        let record = record.map_or(Ok(Vec::new()), |(address, size)| self.memory.pin(&[address], size))?;
        Ok(Object { memory: self.memory.pin(pages, PAGE_SIZE)?, pages: pages.len(), record, ..Object::using(uses) })
    }

    /// On mlx4 only receives are counted in a record, which is one word.
    fn work_record(&self, address: u64, receives: bool, sends: bool) -> Option<(u64, usize)> {
        match self.card.limits.device.family {
            Family::Mlx4 => receives.then_some((address, RECORD_SIZE / 2)),
            Family::Mlx5 => (receives || sends).then_some((address, RECORD_SIZE)),
        }
    }

    /// Calls `act` with the queue's entries, and whether it is for XRC.
    fn with_srq<T>(&self, srq: u32, act: impl FnOnce(&mut D, u32, bool) -> Result<T>) -> Result<T> {
        self.card.with(|path| match path.find(self.id, Srq.handle(srq))? {
            (&mut Object { details: Details::Srq { entries, is_xrc }, .. }, driver) => act(driver, entries, is_xrc),
            _ => Err(ErrorKind::Invalid.because("that is no shared receive queue")),
        })
    }

    /// The rules are those of Linux's core/verbs.c `ib_attach_mcast`.
    fn set_membership(&self, number: u32, gid: u128, is_member: bool) -> Result<()> {
        self.card.with(|path| {
            let (qp, driver) = path.find_qp(self.id, number)?;
            let refuse = |text| Err(ErrorKind::Invalid.because(text));
            match (qp.groups.contains(&gid), is_member) {
                _ if qp.qp_type != QpType::Ud || gid >> 120 != 0xff => {
                    refuse("multicast takes a datagram queue pair and a multicast GID")
                }
                (true, true) => Ok(()),
                (false, false) => refuse("the queue pair is not attached to that group"),
                (false, true) if qp.groups.len() >= MAX_GROUPS_OF_A_QP => {
                    Err(ErrorKind::Exhausted.because(format!("a queue pair has at most {MAX_GROUPS_OF_A_QP} groups")))
                }
                _ => {
                    driver.set_membership(&qp.inner, gid, is_member)?;
                    qp.groups.retain(|group| *group != gid);
                    qp.groups.extend(is_member.then_some(gid));
                    Ok(())
                }
            }
        })
    }
}

/// Also returns the number of its send queue.
fn make_qp<D: VerbsDriver>(
    path: &mut ControlPath<D>,
    object: Object<D>,
    init: &QpInit,
    xrcd: Option<u32>,
) -> crate::Result<(Handle, u32)> {
    let mut sq_number = 0;
    let handle = path.make(ObjectKind::Qp, object, |driver, new| {
        let (inner, created) = driver.create_qp(&mut new.held, init, xrcd)?;
        new.qp = Some(Qp { inner, qp_type: init.qp_type, attr: QpAttr::default(), groups: Vec::new() });
        new.queues.push(QueueId::Qp(driver.number_in_events(created.number)));
        new.queues.extend((init.qp_type == QpType::RawPacket).then_some(QueueId::RawSq(created.sq_number)));
        sq_number = created.sq_number;
        Ok(created.number)
    })?;
    Ok((handle, sq_number))
}

/// What is left out of a change stays as it was.
fn completed(attr: &QpAttr, mask: QpAttrMask, last: &QpAttr, from: QpState) -> QpAttr {
    let source = |attribute| if mask.contains(attribute) { attr } else { last };
    QpAttr {
        state: if mask.contains(QpAttrMask::STATE) { attr.state } else { from },
        port: source(QpAttrMask::PORT).port,
        pkey_index: source(QpAttrMask::PKEY_INDEX).pkey_index,
        access: source(QpAttrMask::ACCESS_FLAGS).access,
        max_dest_rd_atomic: source(QpAttrMask::MAX_DEST_RD_ATOMIC).max_dest_rd_atomic,
        ..*attr
    }
}

impl<D: VerbsDriver> Control for Context<D> {
    fn query_device(&self) -> Result<DeviceAttr> {
        let device = &self.card.limits.device;
        let quotas = self.quotas.within(device.quotas).within(Quotas { cqs: MAX_CQS, ..Quotas::NONE });
        Ok(DeviceAttr { quotas, ..device.clone() })
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let limits = self.card.limits.port(port)?;
        self.card.with(|path| {
            let channel = path.driver.channel();
            let (status, link, mac) = if limits.is_ethernet {
                let link = channel.ethernet_link(port)?;
                let [_, _, mac @ ..] = link.mac.to_be_bytes();
                (
                    link.status(port),
                    LinkAttr { mtu: ETHERNET_MTU, max_mtu: ETHERNET_MTU, ..LinkAttr::default() },
                    Some(mac),
                )
            } else {
                (PortStatus { guid: limits.guid, ..channel.link(port)? }, channel.link_attr(port)?, None)
            };
            let (pkeys, gids) = (limits.pkeys as u16, limits.gids as u16);
            Ok(PortAttr { status, link, pkeys, gids, mac, is_grh_required: limits.is_grh_required })
        })
    }

    fn query_gids(&self, port: u8) -> Result<Vec<u128>> {
        match self.card.limits.port(port)?.is_ethernet {
            true => Ok(Vec::new()),
            false => self.card.with(|path| Ok(path.driver.channel().gids(port)?)),
        }
    }

    fn query_pkeys(&self, port: u8) -> Result<Vec<u16>> {
        match self.card.limits.port(port)?.pkeys {
            0 => Ok(Vec::new()),
            count => self.card.with(|path| Ok(path.driver.channel().pkeys(port, count)?)),
        }
    }

    fn alloc_uar(&self) -> Result<u32> {
        self.create(Uar, Object::using([]), |driver, new| driver.alloc_uar(&mut new.held))
    }

    fn alloc_pd(&self) -> Result<u32> {
        self.create(Pd, Object::using([]), |driver, new| driver.alloc_pd(&mut new.held))
    }

    fn dealloc_pd(&self, pd: u32) -> Result<()> {
        self.destroy(Pd.handle(pd))
    }

    fn reg_mr(&self, init: &MrInit) -> Result<u32> {
        self.card.limits.check_mr(init)?;
        let (memory, pages) = (self.memory.pin_region(init)?, init.pages.len());
        let object = Object { memory, pages, ..Object::using([Pd.handle(init.pd)]) };
        self.card.with(|path| {
            let tag = init.former_key.map_or_else(|| path.next_tag(), |key| key as u8);
            path.create((self.id, Mr), object, |driver, new| driver.reg_mr(&mut new.held, init, tag))
        })
    }

    fn dereg_mr(&self, key: u32) -> Result<()> {
        self.destroy(Mr.handle(key))
    }

    fn alloc_mw(&self, pd: u32, mw_type: MwType) -> Result<u32> {
        if !self.card.limits.device.has_windows[mw_type as usize] {
            return Err(ErrorKind::Unsupported.because("this card has no memory windows of that type"));
        }
        self.card.with(|path| {
            let (object, tag) = (Object::using([Pd.handle(pd)]), path.next_tag());
            path.create((self.id, Mw), object, |driver, new| driver.alloc_mw(&mut new.held, pd, mw_type, tag))
        })
    }

    fn dealloc_mw(&self, key: u32) -> Result<()> {
        self.destroy(Mw.handle(key))
    }

    fn create_cq(&self, init: &CqInit) -> Result<u32> {
        self.card.limits.check_cq(&init.ring)?;
        if init.ignores_overrun && self.card.limits.device.family == Family::Mlx4 {
            return Err(ErrorKind::Unsupported.because("an mlx4 completion queue cannot ignore an overrun"));
        }
        let object = self.queue([Uar.handle(init.uar)], &init.ring.pages, Some((init.record, RECORD_SIZE)))?;
        self.create(
            Cq,
            Object { details: Details::Cq { entry_size: init.ring.entry_size }, ..object },
            |driver, new| driver.create_cq(&mut new.held, init).inspect(|&number| new.queues.push(QueueId::Cq(number))),
        )
    }

    fn resize_cq(&self, cq: u32, ring: &CqRing) -> Result<()> {
        self.card.limits.check_cq(ring)?;
        let (memory, pages) = (self.memory.pin(&ring.pages, PAGE_SIZE)?, ring.pages.len());
        self.card.with(|path| {
            path.holdings(self.id)?.check_pages(pages)?;
            let (object, driver) = path.find(self.id, Cq.handle(cq))?;
            if object.details != (Details::Cq { entry_size: ring.entry_size }) {
                return Err(ErrorKind::Invalid.because("a resize cannot change the size of a completion"));
            }
            driver.resize_cq(&mut object.held, cq, ring)?;
            object.memory = memory;
            let old = std::mem::replace(&mut object.pages, pages);
            path.holdings(self.id)?.exchange_pages(old, pages);
            Ok(())
        })
    }

    fn destroy_cq(&self, cq: u32) -> Result<()> {
        self.destroy(Cq.handle(cq))
    }

    fn create_srq(&self, init: &SrqInit) -> Result<u32> {
        self.card.limits.check_srq(init)?;
        let for_xrc = init.xrc.into_iter().flat_map(|xrc| [Xrcd.handle(xrc.xrcd), Cq.handle(xrc.cq)]);
        let object =
            self.queue(for_xrc.chain([Pd.handle(init.pd)]), &init.pages, self.work_record(init.record, true, false))?;
        let details = Details::Srq { entries: init.size.entries, is_xrc: init.xrc.is_some() };
        self.create(Srq, Object { details, ..object }, |driver, new| {
            driver.create_srq(&mut new.held, init).inspect(|&number| new.queues.push(QueueId::Srq(number)))
        })
    }

    fn arm_srq(&self, srq: u32, limit: u16) -> Result<()> {
        self.with_srq(srq, |driver, entries, is_xrc| match u32::from(limit) < entries {
            true => Ok(driver.arm_srq(srq, is_xrc, limit)?),
            false => Err(ErrorKind::Invalid.because(format!("that queue's limit is below {entries}, not {limit}"))),
        })
    }

    fn query_srq(&self, srq: u32) -> Result<u16> {
        self.with_srq(srq, |driver, _, is_xrc| Ok(driver.query_srq(srq, is_xrc)?))
    }

    fn destroy_srq(&self, srq: u32) -> Result<()> {
        self.destroy(Srq.handle(srq))
    }

    fn open_xrcd(&self, file: Option<XrcdFile>) -> Result<u32> {
        self.card.with(|path| self.open_domain(path, file))
    }

    fn close_xrcd(&self, xrcd: u32) -> Result<()> {
        self.destroy(Xrcd.handle(xrcd))
    }

    fn create_xrc_target(&self, xrcd: u32) -> Result<u32> {
        self.card.with(|path| self.create_target(path, xrcd))
    }

    fn open_xrc_target(&self, xrcd: u32, qp: u32) -> Result<()> {
        self.card.with(|path| self.open_target(path, xrcd, qp))
    }

    fn create_qp(&self, init: &QpInit) -> Result<CreatedQp> {
        self.card.limits.check_qp(init)?;
        let uses = [Pd.handle(init.pd), Cq.handle(init.send_cq), Cq.handle(init.receive_cq), Uar.handle(init.uar)];
        let record = self.work_record(init.record, init.receive.entries > 0, init.send.entries > 0);
        let object = self.queue(uses.into_iter().chain(init.srq.map(|srq| Srq.handle(srq))), &init.pages, record)?;
        let is_for_xrc = |srq| self.with_srq(srq, |_, _, is_xrc| Ok(is_xrc));
        if init.srq.map(is_for_xrc).transpose()? == Some(true) {
            return Err(ErrorKind::Invalid.because("no queue pair is attached to a shared receive queue of XRC"));
        }
        self.card.with(|path| {
            path.admit(self.id, ObjectKind::Qp, &object)?;
            let (handle, sq_number) = match init.qp_type {
                QpType::XrcInitiator => self.make_initiator(path, object, init)?,
                _ => make_qp(path, object, init, None)?,
            };
            Ok(CreatedQp { number: path.hold(self.id, handle)?, sq_number })
        })
    }

    fn modify_qp(&self, number: u32, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        if mask.contains(QpAttrMask::STATE) && attr.state == QpState::Reset {
            return self.card.withdraw(|path| {
                let (qp, _) = path.find_qp(self.id, number)?;
                check_transition(qp.qp_type, qp.attr.state, QpState::Reset, mask)?;
                Ok(path.reset_qp(ObjectKind::Qp.handle(number))?)
            });
        }
        self.card.with(|path| {
            let (qp, driver) = path.find_qp(self.id, number)?;
            // The card never takes a queue pair out of reset, so a client cannot claim that it has.
            let is_told = mask.contains(QpAttrMask::CUR_STATE) && qp.attr.state != QpState::Reset;
            let from = if is_told { attr.current_state } else { qp.attr.state };
            let attr = completed(attr, mask, &qp.attr, from);
            check_transition(qp.qp_type, from, attr.state, mask)?;
            self.card.limits.check_attr(qp.qp_type, &attr, mask)?;
            if attr.state != QpState::Reset {
                driver.modify_qp(&mut qp.inner, &Transition { from, attr, mask })?;
                qp.attr = attr;
            }
            Ok(())
        })
    }

    fn query_qp(&self, qp: u32) -> Result<QpAttr> {
        self.card.with(|path| {
            let (qp, driver) = path.find_qp(self.id, qp)?;
            let last = QpAttr { state: qp.attr.state, port: qp.attr.port, ..QpAttr::default() };
            let found = if last.state == QpState::Reset { None } else { driver.query_qp(&qp.inner)? };
            let attr = found.map_or(last, |found| QpAttr {
                port: if found.state == QpState::Init { last.port } else { found.port },
                ..found
            });
            // Whatever the card says, a queue pair that has run is reset before its memory is given back.
            if attr.state != QpState::Reset {
                qp.attr.state = attr.state;
            }
            Ok(QpAttr { current_state: attr.state, ..attr })
        })
    }

    fn destroy_qp(&self, qp: u32) -> Result<()> {
        self.destroy(ObjectKind::Qp.handle(qp))
    }

    fn attach_mcast(&self, qp: u32, gid: u128) -> Result<()> {
        self.set_membership(qp, gid, true)
    }

    fn detach_mcast(&self, qp: u32, gid: u128) -> Result<()> {
        self.set_membership(qp, gid, false)
    }

    fn receive_all_frames(&self, qp: u32) -> Result<()> {
        self.card.with(|path| {
            let (qp, _) = path.find_qp(self.id, qp)?;
            if qp.qp_type != QpType::RawPacket || qp.attr.state == QpState::Reset {
                return Err(ErrorKind::Invalid.because("only a raw packet queue pair that has a port receives frames"));
            }
            let receiver = (qp.attr.port, D::steering_target(&qp.inner));
            Ok(path.add_receiver(receiver)?)
        })
    }
}

// SAFETY: the `PciDevice` vouches for its memory and for the card. The driver never touches a context's memory, lets no
// other context name it, and keeps it while an object of the card does. A reset that firmware does not confirm is an
// error, or else ends the card's DMA.
#[allow(unsafe_code, reason = "clients lend out what a context says is free")]
unsafe impl<D: VerbsDriver> control::Context for Context<D> {
    fn allocate(&self, size: usize) -> Result<Dma> {
        if !(1..=isize::MAX as usize / 2).contains(&size) {
            return Err(ErrorKind::Invalid.because(format!("{size} bytes cannot be allocated")));
        }
        self.card.with(|path| Ok(self.memory.add(&path.driver.channel().function().allocate(size)?)))
    }

    fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        self.card.with(|path| Ok(path.find(self.id, Uar.handle(uar))?.1.map_uar(uar)?))
    }

    /// The owner does it as its clients do.
    unsafe fn map(&self, pages: &hw::UserPages) -> Result<u64> {
        let own = File::options().read(true).write(true).open("/proc/self/mem").ok();
        self.card.with(|path| {
            let process = path.driver.channel().function().admit(own)?;
            // SAFETY: our caller's promise.
            Ok(self.memory.add_clients(unsafe { process.map_own(pages) }.map_err(crate::Error::from)?))
        })
    }

    fn unmap(&self, address: u64) -> Result<()> {
        self.memory.remove_clients(address)
    }
}
