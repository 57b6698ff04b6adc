//! One request, and the answer that grows for it.

use fabric::PortId;
use mad::sa::{HEADER_SIZE, Mtu, PathRate, Pattern, Record, Selector, status};
use mad::{Address, Attribute, Layout, MAD_SIZE, Packet, Time, method};

use super::limits::{ANSWER_BYTES, STEP, WORK_PER_REQUEST};
use super::trust::Trust;
use super::view::View;
use crate::partitions::share_a_key;

/// Why a request is not served, with the reason if it is one that an operator should hear of.
#[derive(Debug)]
pub struct Rejection {
    /// `None` if the request gets no answer.
    pub status: Option<u16>,
    pub reason: Option<String>,
}

pub type SaResult<T = ()> = Result<T, Rejection>;

impl Rejection {
    pub fn new(status: u16, reason: impl Into<String>) -> Self {
        Self { status: Some(status), reason: Some(reason.into()) }
    }

    /// Drops the request. This is also the answer to a passing shortage: Linux repeats a request that times out, but
    /// takes any status as final, even Busy (core/sa_query.c `send_mad`, `recv_handler`).
    pub fn silent(reason: impl Into<String>) -> Self {
        Self { status: None, reason: Some(reason.into()) }
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::new(status::REQUEST_INVALID, reason)
    }

    pub fn too_large() -> Self {
        let limit = ANSWER_BYTES >> 20;
        Self::new(status::NO_RESOURCES, format!("the query spans more than {limit} MiB of records; narrow it"))
    }
}

impl From<u16> for Rejection {
    fn from(status: u16) -> Self {
        Self { status: Some(status), reason: None }
    }
}

pub struct Request<'a> {
    pub view: &'a View,
    pub now: Time,
    pub from: &'a Address,
    /// The end port that sent it.
    pub port: PortId,
    pub trust: Trust,
    pub packet: &'a Packet,
    /// The whole message after the headers.
    pub data: &'a [u8],
}

impl Request<'_> {
    pub fn record<L: Layout>(&self) -> L {
        L::from_bytes(self.data)
    }

    pub fn mask(&self) -> u64 {
        self.packet.sa_component_mask()
    }

    /// Whether every one of `components` is in the mask.
    pub fn has(&self, components: u64) -> bool {
        self.mask() & components == components
    }

    pub fn given<T>(&self, components: u64, value: T) -> Option<T> {
        self.has(components).then_some(value)
    }

    /// The query, less the components that the caller matches itself.
    pub fn pattern<R: Record>(&self, except: u64) -> Pattern<R> {
        Pattern::new(self.record(), self.mask() & !except)
    }

    pub fn guid(&self) -> u64 {
        self.view.guid(self.port)
    }

    pub fn p_keys(&self) -> &[u16] {
        self.view.p_keys(self.port)
    }

    /// Whether it may read keys, and act for other ports.
    pub fn has_site_key(&self) -> bool {
        self.trust == Trust::Site
    }

    /// Whether the sender's partitions let it know of `port`.
    pub fn sees(&self, port: PortId) -> bool {
        port == self.port || share_a_key(self.p_keys(), self.view.p_keys(port))
    }
}

/// The records of a response, behind room for its headers.
pub struct Answer {
    bytes: Vec<u8>,
    stride: usize,
    single: bool,
    pub work: u64,
    pub budget: u64,
}

fn is_table(request: &Packet) -> bool {
    matches!(request.method(), method::GET_TABLE | method::GET_MULTI)
}

/// The headers of the response to `request`, followed by the request's own attribute.
fn headers(request: &Packet, status: u16) -> Packet {
    let mut response = request.into_response(status).with_sa_key(0).with_sa_attribute_offset(0);
    response.0[mad::COMMON_HEADER_SIZE..][..12].fill(0);
    if response.attribute() == mad::sa::MultiPathRecord::ID {
        response.set_attribute(mad::sa::PathRecord::ID);
    }
    response
}

/// The response that refuses `request`.
pub fn refuse(request: &Packet, status: u16) -> Vec<u8> {
    headers(request, status).0.to_vec()
}

impl Answer {
    pub fn new(request: &Packet) -> Self {
        let mut bytes = Vec::with_capacity(MAD_SIZE);
        bytes.resize(HEADER_SIZE, 0);
        Self { bytes, stride: 0, single: !is_table(request), work: STEP, budget: WORK_PER_REQUEST }
    }

    pub fn is_single(&self) -> bool {
        self.single
    }

    pub fn spend(&mut self, work: u64) -> SaResult {
        self.work += work;
        match self.work {
            work if work <= self.budget => Ok(()),
            work if work <= WORK_PER_REQUEST => Err(Rejection::silent("all ports together have used up the SA's time")),
            _ => Err(Rejection::too_large()),
        }
    }

    pub fn push<L: Layout>(&mut self, record: &L) -> SaResult {
        if self.single && self.stride != 0 {
            return Err(status::TOO_MANY_RECORDS.into());
        }
        self.stride = L::SIZE.next_multiple_of(8);
        let end = self.bytes.len() + self.stride;
        if end > ANSWER_BYTES {
            return Err(Rejection::too_large());
        }
        self.bytes.extend_from_slice(record.as_bytes());
        self.bytes.resize(end, 0);
        // A change has been made by now, and must not be reported as refused.
        self.spend(STEP).or_else(|rejection| if self.single { Ok(()) } else { Err(rejection) })
    }

    /// Adds `record` if it matches.
    pub fn offer<R: Record>(&mut self, pattern: &Pattern<R>, record: &R) -> SaResult {
        if pattern.matches(record) { self.push(record) } else { self.spend(1) }
    }

    pub fn finish(mut self, request: &Packet) -> Vec<u8> {
        let mut response = headers(request, 0).with_sa_attribute_offset((self.stride / 8) as u16);
        if !self.single {
            response = response.with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true);
        } else if self.stride == 0 {
            return refuse(request, status::NO_RECORDS);
        } else {
            self.bytes.resize(MAD_SIZE, 0);
        }
        self.bytes[..HEADER_SIZE].copy_from_slice(&response.0[..HEADER_SIZE]);
        self.bytes
    }
}

/// An MTU, a rate or a packet lifetime.
pub trait Quantity: Copy + Ord {
    const NAME: &str;
    fn decode(code: u8) -> Option<Self>;
    fn next_below(self) -> Option<Self>;
}

impl Quantity for Mtu {
    const NAME: &str = "MTU";
    fn decode(code: u8) -> Option<Self> {
        Self::from_code(code)
    }
    fn next_below(self) -> Option<Self> {
        self.below()
    }
}

impl Quantity for PathRate {
    const NAME: &str = "rate";
    fn decode(code: u8) -> Option<Self> {
        Self::from_code(code)
    }
    fn next_below(self) -> Option<Self> {
        self.below()
    }
}

impl Quantity for u8 {
    const NAME: &str = "packet lifetime";
    fn decode(code: u8) -> Option<Self> {
        Some(code)
    }
    fn next_below(self) -> Option<Self> {
        self.checked_sub(1)
    }
}

/// A selector with its value, such as "an MTU above 1024". `None` admits any value.
#[derive(Clone, Copy)]
pub struct Constraint<T>(pub Option<(Selector, T)>);

impl<T: Quantity> Constraint<T> {
    /// A constraint counts only when the mask has both its selector and its value.
    pub fn read(given: bool, selector: u8, code: u8) -> SaResult<Self> {
        if !given {
            return Ok(Self(None));
        }
        let value =
            T::decode(code).ok_or_else(|| Rejection::invalid(format!("{code} is the code of no {}", T::NAME)))?;
        Ok(Self(Some((Selector::from_code(selector), value))))
    }

    pub fn admits(self, value: T) -> bool {
        match self.0 {
            Some((Selector::MoreThan, bound)) => value > bound,
            Some((Selector::LessThan, bound)) => value < bound,
            Some((Selector::Exactly, bound)) => value == bound,
            Some((Selector::Best, _)) | None => true,
        }
    }

    /// The largest value up to `most` that it admits.
    pub fn best(self, most: T) -> Option<T> {
        let best = match self.0 {
            Some((Selector::LessThan, bound)) => most.min(bound.next_below()?),
            Some((Selector::Exactly, bound)) => most.min(bound),
            _ => most,
        };
        self.admits(best).then_some(best)
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Constraint<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some((Selector::MoreThan, bound)) => write!(f, "more than {bound}"),
            Some((Selector::LessThan, bound)) => write!(f, "less than {bound}"),
            Some((Selector::Exactly, bound)) => write!(f, "exactly {bound}"),
            Some((Selector::Best, _)) | None => f.write_str("the best available"),
        }
    }
}
