//! The half of a running card that serves its contexts: what each holds of it, and how that is given back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use control::{DeviceAttr, ErrorKind, QpAttr, QpAttrMask, QpState, QpType, Quotas};
use hw::Dma;

use super::driver::{Channel, QueueId, VerbsDriver};
use super::qp::Transition;
use super::subscribers::Subscribers;
use super::{EVENT_ENTRIES, lock};
use crate::{Error, Result};

/// Each may have an event waiting, and the rest of the event queue is for other events.
const MAX_CQS: usize = EVENT_ENTRIES as usize - 512;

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

/// In the order of destruction: none uses one of an earlier kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    Qp,
    Cq,
    Mr,
    Pd,
    Uar,
}

impl ObjectKind {
    fn name(self) -> &'static str {
        ["queue pair", "completion queue", "memory region", "protection domain", "doorbell page"][self as usize]
    }

    fn quota(self, quotas: &Quotas) -> usize {
        [quotas.qps, quotas.cqs, quotas.mrs, quotas.pds, quotas.uars][self as usize]
    }
}

/// An object's kind and number. One that was only half made has a number above 32 bits, which no client can name.
pub type Handle = (ObjectKind, u64);

pub struct Object<D: VerbsDriver> {
    pub held: D::Held,
    /// The client's memory that the card reaches through it.
    memory: Vec<Dma>,
    pages: usize,
    uses: Vec<Handle>,
    users: usize,
    /// What its events name.
    pub queues: Vec<QueueId>,
    pub qp: Option<Qp<D>>,
}

impl<D: VerbsDriver> Object<D> {
    pub fn new(uses: Vec<Handle>, memory: Vec<Dma>, pages: usize) -> Self {
        Self { held: D::Held::default(), memory, pages, uses, users: 0, queues: Vec::new(), qp: None }
    }
}

pub struct Qp<D: VerbsDriver> {
    pub inner: D::Qp,
    pub qp_type: QpType,
    /// Its state and what else a [`Transition`] repeats, as last set.
    pub attr: QpAttr,
}

/// The objects of one context.
struct ContextObjects<D: VerbsDriver> {
    quotas: Quotas,
    all: BTreeMap<Handle, Object<D>>,
    counts: [usize; 5],
    pages: usize,
}

pub struct ControlPath<D: VerbsDriver> {
    pub driver: D,
    subscribers: Arc<Subscribers>,
    drain_events: Box<dyn Fn() + Send>,
    /// A closed context stays while the card refuses to give up one of its objects.
    contexts: BTreeMap<u64, ContextObjects<D>>,
    /// Numbers contexts and half-made objects.
    serial: u64,
    /// Goes into each key, so that a stale key does not fit the next region in its place.
    pub next_tag: u8,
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
        let (contexts, serial, receivers) = (BTreeMap::new(), 1 << 32, Vec::new());
        let path = ControlPath { driver, subscribers, drain_events, contexts, serial, next_tag: 0, receivers };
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
        let contexts: Vec<u64> = path.contexts.keys().copied().collect();
        let closed =
            contexts.into_iter().map(|context| path.close(context)).fold(Ok(()), Result::and).and(close_mad_path());
        let function = path.driver.channel().function();
        if let Err(error) = &closed {
            function.fail(error.to_string());
        }
        let objects = path.contexts.values().flat_map(|context| context.all.values());
        objects.flat_map(|object| &object.memory).for_each(|memory| function.keep(memory.clone()));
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
        self.contexts.insert(self.serial, ContextObjects { quotas, all: BTreeMap::new(), counts: [0; _], pages: 0 });
        self.subscribers.add(self.serial, sink);
        self.serial
    }

    /// An object that firmware refuses to destroy stays until the card is unloaded, and so do those that it uses.
    pub fn close(&mut self, context: u64) -> Result<()> {
        self.subscribers.remove(context);
        let handles: Vec<_> =
            self.contexts.get(&context).iter().flat_map(|objects| objects.all.keys().copied()).collect();
        let mut closed = Ok(());
        for handle in handles {
            if self.find(context, handle).is_ok_and(|(object, _)| object.users == 0) {
                closed = closed.and(self.release(context, handle));
            }
        }
        closed.map(|()| drop(self.contexts.remove(&context)))
    }

    /// The object, and the driver that its calls need.
    pub fn find(&mut self, context: u64, handle: Handle) -> control::Result<(&mut Object<D>, &mut D)> {
        let missing = || ErrorKind::Invalid.because(format!("this context has no {} {:#x}", handle.0.name(), handle.1));
        let object = self.contexts.get_mut(&context).and_then(|objects| objects.all.get_mut(&handle));
        Ok((object.ok_or_else(missing)?, &mut self.driver))
    }

    fn check_room(&self, context: u64, kind: ObjectKind, pages: usize) -> control::Result<()> {
        let objects = &self.contexts[&context];
        let all_cqs = || self.contexts.values().map(|objects| objects.counts[ObjectKind::Cq as usize]).sum::<usize>();
        let text = if objects.counts[kind as usize] >= kind.quota(&objects.quotas) {
            format!("a context has at most {} {}s", kind.quota(&objects.quotas), kind.name())
        } else if pages > objects.quotas.pages - objects.pages {
            format!("a context has at most {} pages in its rings and memory regions", objects.quotas.pages)
        } else if kind == ObjectKind::Cq && all_cqs() >= MAX_CQS {
            format!("a card has at most {MAX_CQS} completion queues")
        } else {
            return Ok(());
        };
        Err(ErrorKind::Exhausted.because(text))
    }

    /// `make` returns the object's number. Whatever it has taken is given back if it fails.
    pub fn create(
        &mut self,
        (context, kind): (u64, ObjectKind),
        mut object: Object<D>,
        make: impl FnOnce(&mut D, &mut Object<D>) -> Result<u32>,
    ) -> control::Result<u32> {
        object.uses.iter().try_for_each(|&used| self.find(context, used).map(drop))?;
        self.check_room(context, kind, object.pages)?;
        let made =
            make(&mut self.driver, &mut object).and_then(|number| match self.find(context, (kind, number.into())) {
                Ok(_) => {
                    Err(self.driver.channel().function().fail(format!("firmware gave two {}s one number", kind.name())))
                }
                Err(_) => Ok(number),
            });
        self.serial += 1;
        let handle = (kind, made.as_ref().map_or(self.serial, |&number| number.into()));
        object.queues.iter().for_each(|&queue| self.subscribers.add_queue(queue, context, handle.1 as u32));
        let objects = self.contexts.get_mut(&context).ok_or(Error::Unloaded)?;
        for used in &object.uses {
            objects.all.entry(*used).and_modify(|used| used.users += 1);
        }
        (objects.counts[kind as usize], objects.pages) =
            (objects.counts[kind as usize] + 1, objects.pages + object.pages);
        objects.all.insert(handle, object);
        if made.is_err() {
            // If this fails too, closing the context tries again.
            let _ = self.release(context, handle);
        }
        Ok(made?)
    }

    pub fn destroy(&mut self, context: u64, handle: Handle) -> control::Result<()> {
        if self.find(context, handle)?.0.users > 0 {
            return Err(ErrorKind::Busy.because(format!("{} {:#x} is still in use", handle.0.name(), handle.1)));
        }
        Ok(self.release(context, handle)?)
    }

    /// After an error the object is still there, and so is its memory.
    fn release(&mut self, context: u64, handle: Handle) -> Result<()> {
        self.driver.channel().function().check_not_failed()?;
        self.reset_qp(context, handle)?;
        let Some(objects) = self.contexts.get_mut(&context) else { return Ok(()) };
        objects.all.get_mut(&handle).map_or(Ok(()), |object| self.driver.release(&mut object.held))?;
        let Some(object) = objects.all.remove(&handle) else { return Ok(()) };
        for used in &object.uses {
            objects.all.entry(*used).and_modify(|used| used.users -= 1);
        }
        objects.counts[handle.0 as usize] -= 1;
        objects.pages -= object.pages;
        if !object.queues.is_empty() {
            // Its last events must not reach the next object with its number (Linux mlx4/cq.c `mlx4_cq_free`).
            (self.drain_events)();
            object.queues.into_iter().for_each(|queue| self.subscribers.remove_queue(queue));
        }
        Ok(())
    }

    pub fn find_qp(&mut self, context: u64, handle: Handle) -> control::Result<(&mut Qp<D>, &mut D)> {
        let (object, driver) = self.find(context, handle)?;
        Ok((object.qp.as_mut().ok_or(Error::Unloaded)?, driver))
    }

    /// Takes a queue pair to the reset state, and leaves any other object alone.
    pub fn reset_qp(&mut self, context: u64, handle: Handle) -> Result<()> {
        let Ok((qp, _)) = self.find_qp(context, handle) else { return Ok(()) };
        if qp.attr.state == QpState::Reset {
            return Ok(());
        }
        if qp.qp_type == QpType::RawPacket {
            let receiver = (qp.attr.port, D::steering_target(&qp.inner));
            self.remove_receiver(receiver)?;
        }
        let Ok((qp, driver)) = self.find_qp(context, handle) else { return Ok(()) };
        let attr = QpAttr { state: QpState::Reset, ..qp.attr };
        driver.modify_qp(&mut qp.inner, &Transition { from: qp.attr.state, attr, mask: QpAttrMask::STATE })?;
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
