//! One IPoIB interface: the protocol between a TAP interface and a queue pair.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use cm::Attachment;
use hw::tap::Tap;
use ipoib::offload::{self, Joiner};
use ipoib::{Destination, ETHERNET_HEADER, Interface, Io, Mac, Request, User};
use mad::sa::{Gid, SaAnswer};
use mad::{PortState, Time};
use verbs::Device;

use super::datagrams::Datagrams;
use super::port::{Asker, Port};
use crate::tap::Error;

/// Before a queue pair that has failed is replaced.
const PAUSE: Duration = Duration::from_secs(1);
const PATH_PATIENCE: Duration = Duration::from_secs(3);
/// The most frames that are taken from the host in one turn, so that it cannot starve the other direction.
const FRAMES: usize = 64;

pub(super) struct PortTap {
    pub tap: Tap,
    pub mac: Mac,
    pub port: u8,
    /// `None` is the first of the port's table.
    pub p_key: Option<u16>,
}

impl PortTap {
    /// That of the usual broadcast group.
    pub const FIRST_MTU: usize = 2044;
}

pub(super) struct IpLink {
    pub number: u64,
    pub card: String,
    /// While its port is there.
    pub attachment: Option<Attachment>,
    interface: Interface,
    ends: Ends,
    /// Our LID, and where the port's table has our P_Key.
    place: (u16, u16),
    mtu: usize,
    next_try: Time,
}

struct Ends {
    tap: Arc<PortTap>,
    queues: Option<Datagrams>,
    joiner: Joiner,
    requests: Vec<Request>,
}

impl Io for Ends {
    fn send(&mut self, to: &Destination, kind: u16, payload: &[u8]) {
        self.queues.as_mut().and_then(|queues| queues.add(to, kind, payload));
    }

    fn deliver(&mut self, header: [u8; ETHERNET_HEADER], payload: &[u8]) {
        self.joiner.add(header, payload, |frame| self.tap.tap.write(frame));
    }

    fn ask(&mut self, request: Request) {
        self.requests.push(request);
    }
}

impl IpLink {
    pub fn new(number: u64, card: &str, tap: Arc<PortTap>) -> Self {
        let (interface, mtu) = (Interface::new(tap.mac), PortTap::FIRST_MTU);
        let ends = Ends { tap, queues: None, joiner: Joiner::default(), requests: Vec::new() };
        Self { number, card: card.into(), attachment: None, interface, ends, place: (0, 0), mtu, next_try: Time::ZERO }
    }

    pub fn tap(&self) -> &Arc<PortTap> {
        &self.ends.tap
    }

    pub fn is_on(&self, port: &Port) -> bool {
        (&port.shown.device, port.shown.status.number) == (&self.card, self.tap().port)
    }

    /// Follows its port, which is `None` while the card is not loaded.
    pub fn set_port(&mut self, port: Option<&cm::Port>) {
        let p_key = port.and_then(|port| self.tap().p_key.or(port.status.pkeys.first().map(|key| key | 0x8000)));
        self.attachment = port.zip(p_key).map(|(port, p_key)| Attachment { port: port.status.guid, p_key });
        let usable = port.zip(p_key).filter(|(port, _)| port.status.state == PortState::Active);
        let usable = usable.and_then(|(port, p_key)| Some((port, p_key, cm::pkey_index(&port.status, p_key)?)));
        self.interface.set_port(&mut self.ends, usable.map(|(port, p_key, _)| (port.gid(), p_key)));
        let place = usable.map_or((0, 0), |(port, _, index)| (port.status.lid, index));
        if std::mem::replace(&mut self.place, place).1 != place.1 || !self.interface.is_started() {
            self.stop();
        }
    }

    pub fn q_key(&self) -> Option<u32> {
        self.interface.link().map(|link| link.q_key)
    }

    pub fn doubt(&mut self) {
        self.interface.doubt();
    }

    fn stop(&mut self) {
        if self.ends.queues.take().is_some() {
            let _ = self.tap().tap.set_carrier(false);
        }
    }

    pub fn resolve(&mut self, now: Time, source: IpAddr, address: IpAddr) -> Option<Gid> {
        self.interface.resolve(now, &mut self.ends, source, address)
    }

    pub fn take_answer(&mut self, now: Time, user: User, answer: SaAnswer) {
        self.interface.take_answer(now, &mut self.ends, user, answer);
    }

    /// Passes on what it wants of the SA.
    pub fn ask(&mut self, port: Option<&mut Port>) {
        let Some(port) = port else { return self.ends.requests.clear() };
        for request in self.ends.requests.drain(..) {
            match request {
                Request::QueryPath(user, record) => {
                    port.sa.query_path(Asker::Ipoib(self.number, user), record, 0, PATH_PATIENCE)
                }
                Request::Join(user, join) => port.sa.join(Asker::Ipoib(self.number, user), join),
                Request::Leave(user) => port.sa.leave(|asker| *asker == Asker::Ipoib(self.number, user)),
            }
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let queues = self.ends.queues.as_ref();
        queues
            .is_none_or(Datagrams::has_room)
            .then(|| self.tap().tap.as_fd())
            .into_iter()
            .chain(queues.map(AsFd::as_fd))
    }

    /// Carries what waits in either direction, and returns when to call again. The buffers are there to be reused.
    pub fn carry(&mut self, now: Time, device: Option<&Device>, buffers: &mut [Vec<u8>; 2]) -> Time {
        let carried =
            self.start(now, device).and_then(|()| self.receive(now)).and_then(|()| self.transmit(now, buffers));
        self.note(now, carried);
        self.interface.advance(now, &mut self.ends).min(if self.next_try > now { self.next_try } else { Time::NEVER })
    }

    /// Hands over what has been gathered for the host and for the card.
    pub fn flush(&mut self, now: Time) {
        self.ends.joiner.flush(|frame| self.ends.tap.tap.write(frame));
        let sent = self.ends.queues.as_mut().map_or(Ok(()), Datagrams::flush);
        self.note(now, sent.map_err(Error::from));
    }

    fn note(&mut self, now: Time, result: Result<(), Error>) {
        if let Err(error) = result {
            tracing::warn!("{}: {error}", self.tap().tap.name());
            self.next_try = now + PAUSE;
            self.stop();
        }
    }

    /// Keeps the queue pair as the broadcast group and the memberships say.
    fn start(&mut self, now: Time, device: Option<&Device>) -> Result<(), Error> {
        let Some((device, link)) = device.zip(self.interface.link()).filter(|_| now >= self.next_try) else {
            return Ok(());
        };
        if self.ends.queues.as_ref().is_none_or(|queues| queues.link != link) {
            self.stop();
            let queues = self.ends.queues.insert(Datagrams::new(device, self.ends.tap.port, self.place.1, link)?);
            self.interface.start(now, queues.number());
            let tap = &self.ends.tap.tap;
            if std::mem::replace(&mut self.mtu, link.mtu) != link.mtu && tap.set_mtu(link.mtu).is_err() {
                tracing::warn!("{} has been moved or renamed; set its MTU to {}", tap.name(), link.mtu);
            }
            tap.set_carrier(true)?;
        }
        if let Some((queues, groups)) = self.ends.queues.as_mut().zip(self.interface.changed_groups()) {
            queues.set_groups(&groups);
        }
        Ok(())
    }

    fn receive(&mut self, now: Time) -> Result<(), Error> {
        let Some(queues) = &mut self.ends.queues else { return Ok(()) };
        queues.arm()?;
        let arrived = queues.receive(self.place.0)?;
        for (buffer, lid, is_multicast) in &arrived {
            self.interface.receive(now, &mut self.ends, *lid, *is_multicast, Datagrams::payload(buffer));
        }
        self.ends.joiner.flush(|frame| self.ends.tap.tap.write(frame));
        let used = arrived.into_iter().map(|(buffer, ..)| buffer);
        Ok(self.ends.queues.as_mut().map_or(Ok(()), |queues| queues.reuse(used))?)
    }

    fn transmit(&mut self, now: Time, [whole, scratch]: &mut [Vec<u8>; 2]) -> Result<(), Error> {
        whole.resize(offload::LONGEST_FRAME, 0);
        for _ in 0..FRAMES {
            let has_room = self.ends.queues.as_ref().is_none_or(Datagrams::has_room);
            let Some(length) = has_room.then(|| self.tap().tap.read(whole)).transpose()?.flatten() else { break };
            offload::split(&mut whole[..length], scratch, |frame| {
                _ = self.interface.transmit(now, &mut self.ends, frame)
            });
        }
        Ok(())
    }
}
