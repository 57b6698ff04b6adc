//! The half of a running card that serves its contexts: what each holds of it, and how that is given back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use control::{DeviceAttr, ErrorKind, QpAttr, QpAttrMask, QpState, QpType, Quotas};

use super::driver::{Channel, VerbsDriver};
use super::objects::{Handle, Holdings, Object, ObjectKind, Pinned, Qp};
use super::qp::Transition;
use super::subscribers::Subscribers;
use super::{EVENT_ENTRIES, lock};
use crate::{Error, Result};

/// Each may have an event waiting, and the rest of the event queue is for other events.
pub const MAX_CQS: usize = EVENT_ENTRIES as usize - 512;

/// What does not change about a port while its card is loaded.
#[derive(Clone, Copy)]
pub struct PortLimits {
    pub is_ethernet: bool,
    /// These count only on InfiniBand.
    pub guid: u64,
    pub pkeys: usize,
    pub gids: usize,
    pub is_grh_required: bool,
}

impl PortLimits {
    pub const ETHERNET: Self = Self { is_ethernet: true, guid: 0, pkeys: 0, gids: 0, is_grh_required: false };
}

pub struct Limits {
    pub device: DeviceAttr,
    pub ports: Vec<PortLimits>,
}

pub struct ControlPath<D: VerbsDriver> {
    pub driver: D,
    subscribers: Arc<Subscribers>,
    drain_events: Box<dyn Fn() + Send>,
    /// One that firmware has refused to destroy stays here, without a holder, until the card is unloaded.
    objects: BTreeMap<Handle, Object<D>>,
    contexts: BTreeMap<u64, Holdings>,
    cqs: usize,
    /// Numbers contexts and half-made objects.
    serial: u64,
    next_tag: u8,
    /// The port and steering target of each queue pair that gets every frame.
    receivers: Vec<(u8, u32)>,
}

/// Clients take turns at this lock, and keep it while firmware works for them. Unloading empties it.
pub struct ControlLock<D: VerbsDriver> {
    path: Mutex<Option<ControlPath<D>>>,
    /// Why the card could not be stopped when it was unloaded.
    unstopped: OnceLock<control::Error>,
    pub limits: Limits,
}

impl<D: VerbsDriver> ControlLock<D> {
    pub fn new(driver: D, limits: Limits, subscribers: Arc<Subscribers>, drain_events: Box<dyn Fn() + Send>) -> Self {
        let (objects, contexts, receivers) = Default::default();
        let path = ControlPath {
            driver,
            subscribers,
            drain_events,
            objects,
            contexts,
            cqs: 0,
            serial: 1 << 32,
            next_tag: 0,
            receivers,
        };
        Self { path: Mutex::new(Some(path)), unstopped: OnceLock::new(), limits }
    }

    /// Tells every context if the card has failed.
    pub fn with<T>(&self, act: impl FnOnce(&mut ControlPath<D>) -> control::Result<T>) -> control::Result<T> {
        let mut guard = lock(&self.path);
        let path = guard.as_mut().ok_or(Error::Unloaded)?;
        let result = path.driver.channel().function().check_not_failed().map_err(Into::into).and_then(|()| act(path));
        if path.driver.channel().function().has_failed() {
            path.subscribers.card_failed();
        }
        result
    }

    /// For what takes memory away from the card. A card that has failed takes no command, so its DMA is turned off.
    pub fn withdraw(&self, act: impl FnOnce(&mut ControlPath<D>) -> control::Result<()>) -> control::Result<()> {
        let Err(error) = self.with(act) else { return Ok(()) };
        match lock(&self.path).as_mut().map(|path| path.driver.channel().function()) {
            Some(function) if function.has_failed() => Ok(function.stop()?),
            Some(_) => Err(error),
            None => self.unstopped.get().cloned().map_or(Ok(()), Err),
        }
    }

    /// Destroys what the contexts still have, then the MAD path, then the rest. A card that keeps an object is reset.
    /// The lock is held meanwhile, so that whoever finds no path knows that the card has stopped.
    pub fn shut_down(&self, close_mad_path: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut guard = lock(&self.path);
        let Some(mut path) = guard.take() else { return Ok(()) };
        path.subscribers.card_failed();
        let was_healthy = !path.driver.channel().function().has_failed();
        let closed = path.release_all().and(close_mad_path());
        let function = path.driver.channel().function();
        if let Err(error) = &closed {
            function.fail(error.to_string());
        }
        for pinned in path.objects.values().flat_map(|object| object.memory.iter().chain(&object.record)) {
            // Another process's memory can be taken from the card at any time.
            if let Pinned::Own(memory) = pinned {
                function.keep(memory.clone());
            }
        }
        let was_shut_down = path.driver.shut_down();
        if was_shut_down.is_err()
            && let Err(error) = path.driver.channel().function().stop()
        {
            let _ = self.unstopped.set(ErrorKind::Fatal.because(error.to_string()));
        }
        was_shut_down.and(if was_healthy { closed } else { Ok(()) })
    }
}

impl<D: VerbsDriver> ControlPath<D> {
    pub fn open(&mut self, quotas: Quotas, sink: Arc<dyn control::EventSink>) -> u64 {
        self.serial += 1;
        self.contexts.insert(self.serial, Holdings::new(quotas));
        self.subscribers.add(self.serial, sink);
        self.serial
    }

    /// An object that firmware refuses to destroy stays until the card is unloaded, and so do those that it uses.
    pub fn close(&mut self, context: u64) -> Result<()> {
        self.subscribers.remove(context);
        let mut closed = Ok(());
        for handle in self.contexts.remove(&context).into_iter().flat_map(Holdings::into_handles) {
            closed = closed.and(self.let_go(context, handle).inspect_err(|_| self.forget_holder(context, handle)));
        }
        closed
    }

    fn release_all(&mut self) -> Result<()> {
        for context in self.contexts.keys().copied().collect::<Vec<_>>() {
            // What is left gets another try below.
            let _ = self.close(context);
        }
        let left: Vec<_> = self.objects.keys().copied().collect();
        left.into_iter().try_for_each(|handle| self.release_if_unused(handle))
    }

    /// Goes into each key, so that a stale key does not fit the next region in its place.
    pub fn next_tag(&mut self) -> u8 {
        let next = self.next_tag.wrapping_add(1);
        std::mem::replace(&mut self.next_tag, next)
    }

    /// An object of this context, and the driver that its calls need.
    pub fn find(&mut self, context: u64, handle: Handle) -> control::Result<(&mut Object<D>, &mut D)> {
        let missing = || ErrorKind::Invalid.because(format!("this context has no {handle}"));
        let object = self.objects.get_mut(&handle).filter(|object| object.holders.contains(&context));
        Ok((object.ok_or_else(missing)?, &mut self.driver))
    }

    pub fn find_qp(&mut self, context: u64, number: u32) -> control::Result<(&mut Qp<D>, &mut D)> {
        let (object, driver) = self.find(context, ObjectKind::Qp.handle(number))?;
        Ok((object.qp.as_mut().ok_or(Error::Unloaded)?, driver))
    }

    /// Any context's objects of one kind.
    pub fn all(&self, kind: ObjectKind) -> impl Iterator<Item = (Handle, &Object<D>)> {
        self.objects.range(kind.handle(0)..=kind.handle(u32::MAX)).map(|(handle, object)| (*handle, object))
    }

    pub fn holdings(&mut self, context: u64) -> Result<&mut Holdings> {
        self.contexts.get_mut(&context).ok_or(Error::Unloaded)
    }

    /// Makes an object that nobody holds yet. It lasts only if it is [held](Self::hold) or used next.
    ///
    /// `make` returns its number. If that fails, whatever it has taken is given back.
    pub fn make(
        &mut self,
        kind: ObjectKind,
        mut object: Object<D>,
        make: impl FnOnce(&mut D, &mut Object<D>) -> Result<u32>,
    ) -> Result<Handle> {
        let made = match kind == ObjectKind::Cq && self.cqs >= MAX_CQS {
            true => Err(Error::Exhausted("completion queues")),
            false => make(&mut self.driver, &mut object).map(|number| kind.handle(number)),
        };
        let made = made.and_then(|handle| match self.objects.contains_key(&handle) {
            true => Err(self.driver.channel().function().fail(format!("firmware made {handle} twice"))),
            false => Ok(handle),
        });
        self.serial += 1;
        let handle = made.as_ref().map_or(kind.half_made(self.serial), |handle| *handle);
        object.uses.iter().for_each(|used| _ = self.objects.entry(*used).and_modify(|used| used.users += 1));
        self.cqs += usize::from(kind == ObjectKind::Cq);
        self.objects.insert(handle, object);
        if made.is_err() {
            // If this fails too, unloading tries again.
            let _ = self.release_if_unused(handle);
        }
        made
    }

    /// Gives a context an object, or one more opening of one that it has.
    pub fn hold(&mut self, context: u64, handle: Handle) -> control::Result<u32> {
        let (Some(holdings), Some(object)) = (self.contexts.get_mut(&context), self.objects.get_mut(&handle)) else {
            return Err(Error::Unloaded.into());
        };
        if let Err(error) = holdings.add(handle, object.pages) {
            let _ = self.release_if_unused(handle);
            return Err(error);
        }
        if !object.holders.contains(&context) {
            object.holders.push(context);
            object.queues.iter().for_each(|&queue| self.subscribers.add_queue(queue, context, handle.number()));
        }
        Ok(handle.number())
    }

    /// A context's new object, which may use only objects of that context.
    pub fn create(
        &mut self,
        (context, kind): (u64, ObjectKind),
        object: Object<D>,
        make: impl FnOnce(&mut D, &mut Object<D>) -> Result<u32>,
    ) -> control::Result<u32> {
        self.admit(context, kind, &object)?;
        let handle = self.make(kind, object, make)?;
        self.hold(context, handle)
    }

    /// Refuses an object before firmware hears of it.
    pub fn admit(&mut self, context: u64, kind: ObjectKind, object: &Object<D>) -> control::Result<()> {
        object.uses.iter().try_for_each(|&used| self.find(context, used).map(drop))?;
        self.holdings(context)?.check_room(kind, object.pages)
    }

    pub fn destroy(&mut self, context: u64, handle: Handle) -> control::Result<()> {
        let (object, _) = self.find(context, handle)?;
        let (pages, is_attached) = (object.pages, object.qp.as_ref().is_some_and(|qp| !qp.groups.is_empty()));
        // The users of an XRC domain may be other contexts', and keep it alive by themselves.
        if is_attached || object.users > 0 && handle.kind != ObjectKind::Xrcd {
            return Err(ErrorKind::Busy.because(format!("{handle} is still in use")));
        }
        if self.holdings(context)?.openings(handle) == 1 {
            self.let_go(context, handle)?;
        }
        self.holdings(context)?.remove(handle, pages);
        Ok(())
    }

    /// After an error, the context still holds it.
    fn let_go(&mut self, context: u64, handle: Handle) -> Result<()> {
        match self.objects.get(&handle) {
            Some(object) if object.users == 0 && object.holders == [context] => self.release(handle),
            _ => {
                self.forget_holder(context, handle);
                Ok(())
            }
        }
    }

    fn forget_holder(&mut self, context: u64, handle: Handle) {
        if let Some(object) = self.objects.get_mut(&handle) {
            object.holders.retain(|holder| *holder != context);
            object.queues.iter().for_each(|&queue| self.subscribers.remove_queue(queue, context));
        }
    }

    pub fn release_if_unused(&mut self, handle: Handle) -> Result<()> {
        let is_unused = self.objects.get(&handle).is_some_and(|object| object.users == 0 && object.holders.is_empty());
        if is_unused { self.release(handle) } else { Ok(()) }
    }

    /// After an error the object is still there, and so is its memory.
    fn release(&mut self, handle: Handle) -> Result<()> {
        self.driver.channel().function().check_not_failed()?;
        self.reset_qp(handle)?;
        let Some(object) = self.objects.get_mut(&handle) else { return Ok(()) };
        if let Some(qp) = &mut object.qp {
            while let Some(&gid) = qp.groups.last() {
                self.driver.set_membership(&qp.inner, gid, false)?;
                qp.groups.pop();
            }
        }
        self.driver.release(&mut object.held)?;
        if !object.queues.is_empty() {
            // Its last events must not reach the next object with its number (Linux mlx4/cq.c `mlx4_cq_free`).
            (self.drain_events)();
        }
        object.holders.clone().into_iter().for_each(|holder| self.forget_holder(holder, handle));
        self.cqs -= usize::from(handle.kind == ObjectKind::Cq);
        for used in self.objects.remove(&handle).into_iter().flat_map(|object| object.uses) {
            self.objects.entry(used).and_modify(|used| used.users -= 1);
            // If this fails, unloading tries again.
            let _ = self.release_if_unused(used);
        }
        Ok(())
    }

    /// Takes a queue pair to the reset state, and leaves any other object alone.
    pub fn reset_qp(&mut self, handle: Handle) -> Result<()> {
        let qp = self.objects.get(&handle).and_then(|object| object.qp.as_ref());
        let Some(qp) = qp.filter(|qp| qp.attr.state != QpState::Reset) else { return Ok(()) };
        if qp.qp_type == QpType::RawPacket {
            self.remove_receiver((qp.attr.port, D::steering_target(&qp.inner)))?;
        }
        let Some(qp) = self.objects.get_mut(&handle).and_then(|object| object.qp.as_mut()) else { return Ok(()) };
        let attr = QpAttr { state: QpState::Reset, ..qp.attr };
        self.driver.modify_qp(&mut qp.inner, &Transition { from: qp.attr.state, attr, mask: QpAttrMask::STATE })?;
        qp.attr = QpAttr::default();
        Ok(())
    }

    fn steer(&mut self, port: u8) -> Result<()> {
        let targets: Vec<_> = self.receivers.iter().filter(|other| other.0 == port).map(|other| other.1).collect();
        self.driver.steer(port, &targets)
    }

    pub fn add_receiver(&mut self, receiver: (u8, u32)) -> Result<()> {
        if self.receivers.contains(&receiver) {
            return Ok(());
        }
        self.receivers.push(receiver);
        self.steer(receiver.0).or_else(|error| self.remove_receiver(receiver).and(Err(error)))
    }

    /// Every context's frames hang on a port's steering, so a card that twice refuses to set it has failed.
    fn remove_receiver(&mut self, receiver: (u8, u32)) -> Result<()> {
        let Some(index) = self.receivers.iter().position(|other| *other == receiver) else { return Ok(()) };
        self.receivers.remove(index);
        let steered = self.steer(receiver.0).or_else(|_| self.steer(receiver.0));
        steered.map_err(|error| self.driver.channel().function().fail(error.to_string()))
    }
}
