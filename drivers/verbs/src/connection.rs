//! Listening and connecting by IP address, through rdma_cm.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use control::{QpAttrMask as M, QpState};

use crate::device::opaque_debug;
use crate::provider::{CmCall, CmEvent, CmId, Offer, Place};
use crate::{Device, Error, QueuePair, Result, wait};

// `rdma_cm_event_type`.
const ADDRESS_RESOLVED: u32 = 0;
const ADDRESS_ERROR: u32 = 1;
const ROUTE_RESOLVED: u32 = 2;
const CONNECT_RESPONSE: u32 = 5;
const UNREACHABLE: u32 = 7;
const REJECTED: u32 = 8;
const ESTABLISHED: u32 = 9;
const DEVICE_REMOVAL: u32 = 11;
/// `IB_CM_REJ_INVALID_SERVICE_ID`.
const NO_LISTENER: i32 = 8;
/// What a request and its answer have room for (rdma_connect(3), rdma_accept(3)).
const PRIVATE_DATA: [usize; 2] = [56, 196];

fn failure(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::refused(format!("cannot {action}: {error}"))
}

/// An id that has a port of our device.
struct Bound {
    id: Box<dyn CmId>,
    device: Device,
    place: Place,
}

/// The next event, if it is of this kind.
fn expect(id: &mut Box<dyn CmId>, kind: u32, peer: Option<SocketAddr>, timeout: Duration) -> Result<Offer> {
    let cause = match wait::until(id, timeout, |id| id.next_event().map_err(failure("read an event")))? {
        Some(event) if event.kind == kind => return Ok(event.offer),
        Some(CmEvent { kind: REJECTED, status: NO_LISTENER, .. }) => "nothing listens there".into(),
        Some(CmEvent { kind: REJECTED, status, .. }) => format!("it has rejected us, for reason {status}"),
        Some(CmEvent { kind: ADDRESS_ERROR, .. }) => {
            "no RDMA interface reaches it; check the address and the routes".into()
        }
        Some(CmEvent { kind: UNREACHABLE, .. }) | None => {
            "there was no answer in time; check the peer and the subnet manager".into()
        }
        Some(CmEvent { kind: DEVICE_REMOVAL, .. }) => return Err(Error::of_card()),
        Some(CmEvent { status, .. }) => io::Error::from_raw_os_error(status.saturating_abs()).to_string(),
    };
    Err(Error::refused(format!("cannot connect to {}: {cause}", peer.map(|peer| peer.to_string()).unwrap_or_default())))
}

impl Bound {
    fn offer(&self, pair: &QueuePair, private_data: &[u8], most: usize) -> Result<Offer> {
        pair.check_unconnected()?;
        let (options, core, limits) = (&pair.options, &pair.live.core, self.device.limits());
        if !core.domain.0.device.is(&self.device) || options.port != self.place.port {
            return Err(Error::refused(format!(
                "the queue pair must be on port {} of {}",
                self.place.port,
                self.device.name()
            )));
        }
        if private_data.len() > most {
            return Err(Error::refused(format!("private data is {most} bytes at most here")));
        }
        Ok(Offer {
            qpn: pair.number(),
            private_data: private_data.into(),
            responder_resources: options.reads_in_flight.min(limits.reads_served),
            initiator_depth: options.reads_in_flight.min(limits.reads_in_flight),
            retry_count: options.retries.after_timeout,
            rnr_retry_count: options.retries.after_not_ready,
            has_srq: core.shared.is_some(),
        })
    }

    /// Takes the pair to RTS as the two ends have agreed, with no more reads in flight than `most` has.
    fn ready(&mut self, pair: &mut QueuePair, most: [u8; 2]) -> Result<()> {
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            let (mut attr, mask) = self.id.qp_attr(state).map_err(failure("learn the connection's attributes"))?;
            attr.max_dest_rd_atomic = attr.max_dest_rd_atomic.min(most[0]);
            (attr.max_rd_atomic, attr.min_rnr_timer) = (attr.max_rd_atomic.min(most[1]), pair.options.rnr_timer);
            pair.live.core.inner.modify(&attr, if state == QpState::Init { M::STATE | M::PKEY_INDEX } else { mask })?;
        }
        pair.sends().set_ready();
        Ok(())
    }
}

/// Where peers ask for connections. Its descriptor is readable while [`accept`](Self::accept) has something.
pub struct Listener {
    id: Box<dyn CmId>,
    device: Device,
    address: SocketAddr,
}

impl Listener {
    pub(super) fn new(device: &Device, address: SocketAddr) -> Result<Self> {
        let mut id = device.new_id()?;
        let place = id
            .call(CmCall::Listen(address))
            .and_then(|()| id.place())
            .map_err(failure(&format!("listen on {address}")))?;
        if !place.device.is_empty() && place.device != device.name() {
            return Err(Error::refused(format!("{address} is on {}; open that device", place.device)));
        }
        Ok(Self { id, device: device.clone(), address: place.addresses[0].unwrap_or(address) })
    }

    /// With the port that was chosen, if it was asked to listen on port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next request. It sleeps until there is one or the time is up. Those that come to another device are rejected.
    pub fn accept(&mut self, timeout: Duration) -> Result<Option<ConnectionRequest>> {
        wait::until(&mut self.id, timeout, |listener| {
            while let Some(CmEvent { request, offer, .. }) = listener.next_event().map_err(failure("read an event"))? {
                let id = request.ok_or_else(Error::of_card)?;
                if let Some(place) = id.place().ok().filter(|place| place.device == self.device.name()) {
                    return Ok(Some(ConnectionRequest {
                        bound: Bound { id, device: self.device.clone(), place },
                        offer,
                    }));
                }
            }
            Ok(None)
        })
    }
}

/// A peer's wish for a connection. Dropping it rejects the peer.
pub struct ConnectionRequest {
    bound: Bound,
    offer: Offer,
}

impl ConnectionRequest {
    /// The number of the port on which to make the queue pair.
    pub fn port(&self) -> u8 {
        self.bound.place.port
    }

    /// Who asks.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.bound.place.addresses[1]
    }

    /// What the peer sent along, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.offer.private_data
    }

    /// Connects a new reliable pair, and sends up to 196 bytes along. It does not wait. Post receives first.
    pub fn accept(mut self, pair: &mut QueuePair, private_data: &[u8]) -> Result<Connection> {
        let mut offer = self.bound.offer(pair, private_data, PRIVATE_DATA[1])?;
        offer.responder_resources = offer.responder_resources.min(self.offer.responder_resources);
        offer.initiator_depth = offer.initiator_depth.min(self.offer.initiator_depth);
        self.bound.ready(pair, [offer.responder_resources, offer.initiator_depth])?;
        self.bound.id.call(CmCall::Accept(offer)).map_err(failure("accept"))?;
        Ok(Connection { bound: self.bound, private_data: self.offer.private_data, is_open: true })
    }
}

/// The way to a peer, from [`Device::resolve`].
pub struct Route(Bound);

impl Route {
    pub(super) fn new(device: &Device, address: SocketAddr, timeout: Duration) -> Result<Self> {
        let (mut id, start, action) = (device.new_id()?, Instant::now(), format!("connect to {address}"));
        let milliseconds = timeout.as_millis().try_into().unwrap_or(i32::MAX).max(1);
        let steps = [
            (CmCall::ResolveAddress(address, milliseconds), ADDRESS_RESOLVED),
            (CmCall::ResolveRoute(milliseconds), ROUTE_RESOLVED),
        ];
        for (call, event) in steps {
            id.call(call).map_err(failure(&action))?;
            expect(&mut id, event, Some(address), timeout.saturating_sub(start.elapsed()))?;
        }
        match id.place().map_err(failure(&action))? {
            place if place.device == device.name() => Ok(Self(Bound { id, device: device.clone(), place })),
            place => Err(Error::refused(format!("{address} is reached through {}; open that device", place.device))),
        }
    }

    /// The number of the port on which to make the queue pair.
    pub fn port(&self) -> u8 {
        self.0.place.port
    }

    /// Connects a new reliable pair, and sends up to 56 bytes along. It waits until the peer has accepted. Post receives
    /// first.
    pub fn connect(self, pair: &mut QueuePair, private_data: &[u8], timeout: Duration) -> Result<Connection> {
        let Self(mut bound) = self;
        let offer = bound.offer(pair, private_data, PRIVATE_DATA[0])?;
        let most = [offer.responder_resources, offer.initiator_depth];
        bound.id.call(CmCall::Connect(offer)).map_err(failure("connect"))?;
        let answer = expect(&mut bound.id, CONNECT_RESPONSE, bound.place.addresses[1], timeout)?;
        bound.ready(pair, most)?;
        bound.id.call(CmCall::Establish).map_err(failure("connect"))?;
        Ok(Connection { bound, private_data: answer.private_data, is_open: true })
    }
}

/// What keeps a queue pair's peer told that we are there. Dropping it disconnects, as does the end of our process.
///
/// Its descriptor is readable when [`is_open`](Self::is_open) may have news.
pub struct Connection {
    bound: Bound,
    private_data: Vec<u8>,
    is_open: bool,
}

impl Connection {
    /// Who is at the other end.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.bound.place.addresses[1]
    }

    /// What the peer sent along, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Whether the peer is still connected. It does not wait. Once it is not, drop the queue pair to get its buffers back.
    pub fn is_open(&mut self) -> bool {
        while let Some(event) = self.bound.id.next_event().transpose() {
            if !event.as_ref().is_ok_and(|event| event.kind == ESTABLISHED) && std::mem::take(&mut self.is_open) {
                // The peer waits for this answer.
                let _ = self.bound.id.call(CmCall::Disconnect);
            }
            if event.is_err() {
                break;
            }
        }
        self.is_open
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bound.id.as_fd()
    }
}

opaque_debug!(Listener, ConnectionRequest, Route, Connection);
