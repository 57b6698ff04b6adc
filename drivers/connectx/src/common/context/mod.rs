//! A client's context: its verbs, on objects that no other client can name.

mod checks;
mod memory;

use std::sync::Arc;

use control::{
    Control, CqInit, CreatedQp, DeviceAttr, ErrorKind, EventSink, MrInit, PortAttr, QpAttr, QpAttrMask, QpInit,
    QpState, QpType, Quotas, Result, check_transition,
};
use hw::{Dma, PAGE_SIZE, RegisterPage};
use mad::PortStatus;
use queues::RECORD_SIZE;

use self::memory::ContextMemory;
use super::ETHERNET_MTU;
use super::control_path::{ControlLock, Handle, Object, ObjectKind, Qp};
use super::driver::{Channel, QueueId, VerbsDriver};
use super::port_tables::Agent;
use super::qp::Transition;

pub struct Opener<D: VerbsDriver>(pub Arc<ControlLock<D>>);

impl<D: VerbsDriver> control::VerbsDevice for Opener<D> {
    fn open(&self, quotas: Quotas, sink: Arc<dyn EventSink>) -> Result<Box<dyn control::Context>> {
        let id = self.0.with(|path| Ok(path.open(quotas, sink)))?;
        Ok(Box::new(Context { card: self.0.clone(), id, memory: ContextMemory::default() }))
    }
}

struct Context<D: VerbsDriver> {
    card: Arc<ControlLock<D>>,
    id: u64,
    memory: ContextMemory,
}

impl<D: VerbsDriver> Drop for Context<D> {
    fn drop(&mut self) {
        if let Err(error) = self.card.withdraw(|path| Ok(path.close(self.id)?)) {
            tracing::warn!("{}: a closed context keeps its objects: {error}", self.card.limits.device.name);
        }
    }
}

fn handle(kind: ObjectKind, number: u32) -> Handle {
    (kind, number.into())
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

    fn destroy(&self, kind: ObjectKind, number: u32) -> Result<()> {
        self.card.withdraw(|path| path.destroy(self.id, handle(kind, number)))
    }

    /// An object that keeps a ring and a doorbell record from being freed.
    fn queue(&self, uses: Vec<Handle>, pages: &[u64], record: u64) -> Result<Object<D>> {
        let memory = [self.memory.pin(pages, PAGE_SIZE)?, self.memory.pin(&[record], RECORD_SIZE)?].concat();
        Ok(Object::new(uses, memory, pages.len()))
    }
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
        Ok(self.card.limits.device.clone())
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let limits = self.card.limits.port(port)?;
        self.card.with(|path| {
            let channel = path.driver.channel();
            let (status, mtu, mac) = if limits.is_ethernet {
                let link = channel.ethernet_link(port)?;
                let [_, _, mac @ ..] = link.mac.to_be_bytes();
                (link.status(port), ETHERNET_MTU, Some(mac))
            } else {
                (PortStatus { guid: limits.guid, ..channel.link(port)? }, channel.mtu(port)?, None)
            };
            Ok(PortAttr { status, mtu, mac, is_grh_required: limits.is_grh_required })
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
        self.create(ObjectKind::Uar, Object::new(Vec::new(), Vec::new(), 0), |driver, new| {
            driver.alloc_uar(&mut new.held)
        })
    }

    fn alloc_pd(&self) -> Result<u32> {
        self.create(ObjectKind::Pd, Object::new(Vec::new(), Vec::new(), 0), |driver, new| {
            driver.alloc_pd(&mut new.held)
        })
    }

    fn dealloc_pd(&self, pd: u32) -> Result<()> {
        self.destroy(ObjectKind::Pd, pd)
    }

    fn reg_mr(&self, init: &MrInit) -> Result<u32> {
        self.card.limits.check_mr(init)?;
        let memory = self.memory.pin(&init.pages, init.page_size)?;
        let object = Object::new(vec![handle(ObjectKind::Pd, init.pd)], memory, init.pages.len());
        self.card.with(|path| {
            let tag = path.next_tag;
            path.next_tag = tag.wrapping_add(1);
            path.create((self.id, ObjectKind::Mr), object, |driver, new| driver.reg_mr(&mut new.held, init, tag))
        })
    }

    fn dereg_mr(&self, key: u32) -> Result<()> {
        self.destroy(ObjectKind::Mr, key)
    }

    fn create_cq(&self, init: &CqInit) -> Result<u32> {
        self.card.limits.check_cq(init)?;
        let object = self.queue(vec![handle(ObjectKind::Uar, init.uar)], &init.pages, init.record)?;
        self.create(ObjectKind::Cq, object, |driver, new| {
            driver.create_cq(&mut new.held, init).inspect(|&number| new.queues.push(QueueId::Cq(number)))
        })
    }

    fn destroy_cq(&self, cq: u32) -> Result<()> {
        self.destroy(ObjectKind::Cq, cq)
    }

    fn create_qp(&self, init: &QpInit) -> Result<CreatedQp> {
        self.card.limits.check_qp(init)?;
        let uses = [
            (ObjectKind::Pd, init.pd),
            (ObjectKind::Cq, init.send_cq),
            (ObjectKind::Cq, init.receive_cq),
            (ObjectKind::Uar, init.uar),
        ];
        let object = self.queue(uses.map(|(kind, number)| handle(kind, number)).into(), &init.pages, init.record)?;
        let mut sq_number = 0;
        let number = self.create(ObjectKind::Qp, object, |driver, new| {
            let (inner, created) = driver.create_qp(&mut new.held, init)?;
            new.qp = Some(Qp { inner, qp_type: init.qp_type, attr: QpAttr::default() });
            new.queues.push(QueueId::Qp(created.number));
            new.queues.extend((init.qp_type == QpType::RawPacket).then_some(QueueId::RawSq(created.sq_number)));
            sq_number = created.sq_number;
            Ok(created.number)
        })?;
        Ok(CreatedQp { number, sq_number })
    }

    fn modify_qp(&self, qp: u32, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let handle = handle(ObjectKind::Qp, qp);
        if mask.contains(QpAttrMask::STATE) && attr.state == QpState::Reset {
            return self.card.withdraw(|path| {
                let (qp, _) = path.find_qp(self.id, handle)?;
                check_transition(qp.qp_type, qp.attr.state, QpState::Reset, mask)?;
                Ok(path.reset_qp(self.id, handle)?)
            });
        }
        self.card.with(|path| {
            let (qp, driver) = path.find_qp(self.id, handle)?;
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
            let (qp, driver) = path.find_qp(self.id, handle(ObjectKind::Qp, qp))?;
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
        self.destroy(ObjectKind::Qp, qp)
    }

    fn receive_all_frames(&self, qp: u32) -> Result<()> {
        self.card.with(|path| {
            let (qp, _) = path.find_qp(self.id, handle(ObjectKind::Qp, qp))?;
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
        self.card.with(|path| Ok(path.find(self.id, handle(ObjectKind::Uar, uar))?.1.map_uar(uar)?))
    }
}
