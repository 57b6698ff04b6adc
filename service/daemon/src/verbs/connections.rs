//! The library's ids, on the service's connection manager.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ::control::{QpAttr, QpAttrMask, QpState};
use client::Client;
use cm::{Address, Answer, Call, ConnParam, Event, EventKind, Nearby, Param, Service, space};
use context::RemoteCm;
use protocol::{Reply, Request};
use verbs::provider::{CmCall, CmEvent, CmId, IdSource, Offer, Place, Signal};

/// An id's events. That of a request gets its descriptor only once it is taken.
#[derive(Default)]
struct Inbox {
    events: VecDeque<Event>,
    signal: Option<Arc<Signal>>,
}

type Inboxes = Arc<Mutex<HashMap<u32, Inbox>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn deliver(inboxes: &Inboxes, event: Option<Event>) {
    let mut inboxes = lock(inboxes);
    let removals = || inboxes.keys().map(|id| Event::new(*id, EventKind::DeviceRemoval, 0)).collect();
    for event in event.map_or_else(removals, |event| vec![event]) {
        inboxes.extend(event.subject.map(|_| (event.id, Inbox::default())));
        if let Some(inbox) = inboxes.get_mut(&event.subject.unwrap_or(event.id)) {
            inbox.events.push_back(event);
            inbox.signal.iter().for_each(|signal| signal.raise());
        }
    }
}

/// It asks for the connection manager only when the first id is made.
pub(super) fn source(client: Client, is_simulated: bool) -> IdSource {
    let (state, inboxes) = (Mutex::new((client, None)), Inboxes::default());
    Box::new(move || {
        let (client, known): &mut (Client, Option<Arc<RemoteCm>>) = &mut lock(&state);
        let manager = match known {
            Some(manager) => manager,
            None => {
                let opened = client
                    .call_with(&Request::OpenCm, Default::default(), |reply| (reply == Reply::Done).then_some(()));
                let (((), sockets), sink) =
                    (opened.map_err(io::Error::other)?.map_err(io::Error::other)?, inboxes.clone());
                known.insert(RemoteCm::new(sockets, is_simulated, move |event| deliver(&sink, event))?.into())
            }
        };
        match manager.call(0, Call::CreateId { space: space::TCP, service: Service::Rc }) {
            Ok(Answer::Id(number)) => Id::adopt(manager, &inboxes, number),
            other => Err(other.err().map_or(io::ErrorKind::InvalidData.into(), io::Error::from_raw_os_error)),
        }
    })
}

struct Id {
    manager: Arc<RemoteCm>,
    inboxes: Inboxes,
    number: u32,
    signal: Arc<Signal>,
}

/// With the requests that it has not handed out.
fn destroy(manager: &RemoteCm, inboxes: &Inboxes, number: u32) {
    let _ = manager.call(number, Call::DestroyId);
    let unread = lock(inboxes).remove(&number).unwrap_or_default().events;
    unread.iter().filter(|event| event.id != number).for_each(|request| destroy(manager, inboxes, request.id));
}

impl Id {
    fn adopt(manager: &Arc<RemoteCm>, inboxes: &Inboxes, number: u32) -> io::Result<Box<dyn CmId>> {
        let signal =
            Arc::new(Signal::new().inspect_err(|_| destroy(manager, inboxes, number)).map_err(io::Error::other)?);
        let mut all = lock(inboxes);
        let inbox = all.entry(number).or_default();
        inbox.signal = Some(signal.clone());
        if !inbox.events.is_empty() {
            signal.raise();
        }
        Ok(Box::new(Self { manager: manager.clone(), inboxes: inboxes.clone(), number, signal }))
    }

    fn ask(&self, call: Call) -> io::Result<Answer> {
        self.manager.call(self.number, call).map_err(io::Error::from_raw_os_error)
    }
}

fn param_of(offer: Offer) -> ConnParam {
    let Offer { qpn, private_data, responder_resources, initiator_depth, retry_count, rnr_retry_count, has_srq } =
        offer;
    let (q_key, flow_control) = (0, true);
    ConnParam {
        qpn,
        q_key,
        private_data,
        has_srq,
        responder_resources,
        initiator_depth,
        flow_control,
        retry_count,
        rnr_retry_count,
    }
}

impl CmId for Id {
    fn call(&mut self, call: CmCall) -> io::Result<()> {
        let nearby = Nearby::default();
        let call = match call {
            CmCall::Listen(address) => self.ask(Call::Bind(Address::Ip(address), nearby)).map(|_| Call::Listen)?,
            CmCall::ResolveAddress(address, timeout) => Call::ResolveAddr {
                source: None,
                destination: Address::Ip(address),
                nearby,
                timeout: timeout.unsigned_abs(),
            },
            CmCall::ResolveRoute(timeout) => Call::ResolveRoute { timeout: timeout.unsigned_abs() },
            CmCall::Connect(offer) => Call::Connect(param_of(offer)),
            CmCall::Accept(offer) => Call::Accept(Some(param_of(offer))),
            CmCall::Establish => Call::Accept(None),
            CmCall::Disconnect => Call::Disconnect,
        };
        self.ask(call).map(drop)
    }

    fn next_event(&mut self) -> io::Result<Option<CmEvent>> {
        let mut all = lock(&self.inboxes);
        let events = &mut all.entry(self.number).or_default().events;
        if events.len() <= 1 {
            self.signal.clear();
        }
        let Some(Event { id, kind, status, param, .. }) = events.pop_front() else { return Ok(None) };
        drop(all);
        let offer = match param {
            Param::Conn(ConnParam { private_data, responder_resources, initiator_depth, .. }) => {
                Offer { private_data, responder_resources, initiator_depth, ..Offer::default() }
            }
            _ => Offer::default(),
        };
        let request = (id != self.number).then(|| Self::adopt(&self.manager, &self.inboxes, id)).transpose()?;
        Ok(Some(CmEvent { kind: kind as u32, status, offer, request }))
    }

    fn place(&self) -> io::Result<Place> {
        let Answer::Info(info) = self.ask(Call::Query)? else { return Err(io::ErrorKind::InvalidData.into()) };
        let ip = |address| if let Some(Address::Ip(address)) = address { Some(address) } else { None };
        Ok(Place { device: info.device, port: info.port, addresses: [info.source, info.destination].map(ip) })
    }

    fn qp_attr(&mut self, state: QpState) -> io::Result<(QpAttr, QpAttrMask)> {
        let Answer::QpAttr(attr, mask) = self.ask(Call::QpAttr(state))? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        Ok((*attr, mask))
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        destroy(&self.manager, &self.inboxes, self.number);
    }
}
