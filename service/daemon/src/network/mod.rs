//! What a host's programs reach by IP address: IPoIB's interfaces, and the connection manager.
//!
//! A host has one thread for both, since they share its memberships and its neighbours. The thread starts when it is
//! needed and ends when it has long been idle, so a simulated host without programs has none.

mod addresses;
mod clients;
mod datagrams;
mod host;
mod interfaces;
mod link;
mod port;

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use nix::libc::{EIO, EMFILE};
use protocol::{Descriptors, Refusal};

pub use self::addresses::SimulatedHost;
pub use self::interfaces::IpInterfaces;
use crate::server::ServerHandle;

/// Longer than a firmware command may take, which is the longest that the thread is ever busy.
const ORDER_TIMEOUT: Duration = Duration::from_secs(90);

enum Order {
    /// With what counts it.
    Serve(UnixStream, Arc<()>),
    /// A card's interfaces from now on, and the card while it is loaded.
    SetInterfaces { card: String, device: Option<verbs::Device>, taps: Vec<Arc<link::PortTap>> },
    /// Answers once the orders before it are carried out.
    Report(mpsc::Sender<()>),
}

/// The threads that run, by the address of their simulated host.
type Threads = HashMap<Option<Ipv4Addr>, (mpsc::Sender<Order>, UnixDatagram)>;

/// The hosts of one server.
#[derive(Clone)]
pub struct Networks {
    server: ServerHandle,
    threads: Arc<Mutex<Threads>>,
    clients: Arc<()>,
}

impl Networks {
    pub(crate) fn new(server: ServerHandle) -> Self {
        Self { server, threads: Arc::default(), clients: Arc::default() }
    }

    fn threads(&self) -> MutexGuard<'_, Threads> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a new client's end of its socket. It does not block.
    pub fn admit(&self, host: Option<SimulatedHost>, most: usize) -> Result<Descriptors, Refusal> {
        if Arc::strong_count(&self.clients) - Arc::strong_count(&self.threads) >= most {
            return Err(Refusal::new(EMFILE, format!("the connection manager has {most} programs; end some")));
        }
        let serve = |(ours, theirs): (UnixStream, UnixStream)| {
            ours.set_nonblocking(true)?;
            self.send(host, Order::Serve(ours, self.clients.clone()))?;
            Ok([theirs.into()].into_iter().collect())
        };
        UnixStream::pair().and_then(serve).map_err(|error| {
            Refusal::new(error.raw_os_error().unwrap_or(EIO), format!("the service cannot serve rdma_cm: {error}"))
        })
    }

    /// Returns whether the thread had to be started.
    fn send(&self, host: Option<SimulatedHost>, order: Order) -> io::Result<bool> {
        let (mut threads, key) = (self.threads(), host.as_ref().map(|host| host.address));
        let is_new = !threads.contains_key(&key);
        if is_new {
            let ((orders, inbox), (bell, ear), networks) = (mpsc::channel(), UnixDatagram::pair()?, self.clone());
            [&bell, &ear].iter().try_for_each(|socket| socket.set_nonblocking(true))?;
            std::thread::Builder::new().name("network".into()).spawn(move || {
                if let Err(error) = host::run(&networks, host, &inbox, &ear) {
                    tracing::debug!("IPoIB and the connection manager have stopped: {error:#}");
                    networks.threads().remove(&key);
                }
            })?;
            threads.insert(key, (orders, bell));
        }
        let (orders, bell) = &threads[&key];
        orders.send(order).map_err(|_| io::ErrorKind::NotConnected)?;
        // It fails only when the thread has yet to hear an earlier ring.
        let _ = bell.send(&[1]);
        Ok(is_new)
    }

    /// Has this host's thread carry out an order, and waits for that.
    fn carry_out(&self, order: Order) -> io::Result<()> {
        let (done, report) = mpsc::channel();
        self.send(None, order)?;
        self.send(None, Order::Report(done))?;
        report.recv_timeout(ORDER_TIMEOUT).map_err(|_| io::Error::other("the thread of IPoIB does not answer"))
    }

    /// Makes sure that a simulated host answers the connection manager's requests, if only to reject them.
    fn rouse(&self, host: SimulatedHost) {
        let (done, report) = mpsc::channel();
        if self.send(Some(host), Order::Report(done)).is_ok_and(|is_new| is_new) {
            let _ = report.recv_timeout(Duration::from_secs(1));
        }
    }
}
