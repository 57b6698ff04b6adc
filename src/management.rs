//! A port opened for management datagrams.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use mad::{AgentId, MadPort, Message, Patience, PortState, Registration, class};
use verbs::error_of;

use crate::{Address, Class, Error, ErrorKind, Mad, refused};

/// Which port to open. What is not named is chosen as the command line does it.
#[derive(Clone, Debug, Default)]
pub struct Selector(pub(crate) client::Selector);

impl Selector {
    /// An InfiniBand port with link: on the socket that `QPZERO_SOCKET` names, else on the system's service, else
    /// under the kernel's driver.
    pub fn new() -> Self {
        Self::default()
    }

    /// A port of the service or simulator on this socket.
    #[must_use]
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.socket = Some(path.into());
        self
    }

    /// A port of this device, such as `mlx4_0`.
    #[must_use]
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.0.device = Some(name.into());
        self
    }

    /// The port with this number, from 1.
    #[must_use]
    pub fn port(mut self, number: u8) -> Self {
        self.0.port = Some(number);
        self
    }
}

/// A port at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStatus {
    /// Its number on the device; 0 on a switch.
    pub number: u8,
    /// Its GUID.
    pub guid: u64,
    /// Whether it is Active. Until then only subnet-management MADs pass.
    pub is_active: bool,
    /// Its base LID.
    pub lid: u16,
    /// Where the subnet manager and subnet administration are.
    pub sm_lid: u16,
}

/// Pairs a [request](Port::request) with the [`Event`] that ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(u32);

/// What [`Port::receive`] brings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A request for a class that we [serve](Port::serve).
    #[non_exhaustive]
    Request {
        /// Where to [send](Port::send) the response.
        from: Address,
        /// The request.
        mad: Mad,
    },
    /// The response to one of our requests, whatever its status.
    #[non_exhaustive]
    Response {
        /// Which request.
        id: RequestId,
        /// The response.
        mad: Mad,
    },
    /// One of our requests got no response, after every retry.
    #[non_exhaustive]
    TimedOut {
        /// Which request.
        id: RequestId,
    },
}

/// An open port. Many programs can have the same port open.
pub struct Port {
    inner: Box<dyn MadPort>,
    /// One for each class that we have sent or serve.
    agents: HashMap<Class, AgentId>,
    patience: Patience,
    last_id: u32,
}

impl Port {
    /// Opens the port that `selector` means. The error lists the ports that were seen, and why none would do.
    pub fn open(selector: &Selector) -> Result<Self, Error> {
        let inner = client::open(&selector.0).map_err(port_error)?;
        Ok(Self { inner, agents: HashMap::new(), patience: Patience::default(), last_id: 0 })
    }

    /// The port as it is now.
    pub fn status(&mut self) -> Result<PortStatus, Error> {
        let mad::PortStatus { number, guid, state, lid, sm_lid, .. } = self.inner.status().map_err(port_error)?;
        Ok(PortStatus { number, guid, is_active: state == PortState::Active, lid, sm_lid })
    }

    /// How long each try of later requests waits, and how often they are tried again. It starts at 200 ms and 3.
    pub fn set_timeout(&mut self, timeout: Duration, retries: u32) {
        self.patience = Patience { timeout: timeout.max(Duration::from_millis(1)), retries };
    }

    /// Receives this class's requests with these methods from now on. It is refused if another program serves one.
    pub fn serve(&mut self, class: Class, methods: &[u8]) -> Result<(), Error> {
        let agent = self.register(class, methods)?;
        self.agents.insert(class, agent);
        Ok(())
    }

    /// Starts a request, which ends in one [`Event::Response`] or [`Event::TimedOut`]. Many can be in flight. They
    /// leave together, at the latest when [`receive`](Self::receive) finds nothing ready.
    pub fn request(&mut self, to: &Address, mad: &Mad) -> Result<RequestId, Error> {
        if mad.headers().is_response() {
            return Err(refused("this MAD is a response; use `send`"));
        }
        self.last_id = self.last_id.wrapping_add(1);
        let mut bytes = mad.0.clone();
        bytes[8..16].copy_from_slice(&u64::from(self.last_id).to_be_bytes());
        self.queue(to, mad.class(), &bytes, self.patience)?;
        Ok(RequestId(self.last_id))
    }

    /// Sends a response, or another MAD that gets no answer, at once.
    pub fn send(&mut self, to: &Address, mad: &Mad) -> Result<(), Error> {
        self.queue(to, mad.class(), &mad.0, Patience::NO_RESPONSE)?;
        self.inner.flush().map_err(port_error)
    }

    /// The next event, or `None` if there is none within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Result<Option<Event>, Error> {
        let mut message = Message::default();
        let deadline = self.inner.now() + wait;
        if !self.inner.receive(&mut message, deadline).map_err(port_error)? {
            return Ok(None);
        }
        let headers = message.packet();
        let id = RequestId(headers.tid() as u32);
        Ok(Some(match (message.timed_out, headers.is_response()) {
            (true, _) => Event::TimedOut { id },
            (false, true) => Event::Response { id, mad: Mad::from_bytes(message.bytes)? },
            (false, false) => {
                Event::Request { from: Address::of_peer(message.peer), mad: Mad::from_bytes(message.bytes)? }
            }
        }))
    }

    fn queue(&mut self, to: &Address, class: Class, bytes: &[u8], patience: Patience) -> Result<(), Error> {
        if !self.agents.contains_key(&class) {
            self.serve(class, &[])?;
        }
        self.inner.send(self.agents[&class], &to.for_class(class.id), bytes, patience).map_err(port_error)
    }

    fn register(&mut self, class: Class, methods: &[u8]) -> Result<AgentId, Error> {
        let Class { id, version: class_version, oui } = class;
        let registration =
            Registration { class_version, oui, rmpp: class::has_rmpp(id), ..Registration::server(id, methods) };
        self.inner.register(&registration).map_err(port_error)
    }
}

impl std::fmt::Debug for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

fn port_error(error: mad::PortError) -> Error {
    let kind = match error {
        mad::PortError::Busy => ErrorKind::Busy,
        mad::PortError::Refused(_) => ErrorKind::Refused,
        mad::PortError::Failed(_) => ErrorKind::Failed,
    };
    error_of(kind, error.to_string())
}
