//! The open connections, and their bounds. When one is reached, the client that has been idle for longest is cut off,
//! so that one which stops reading keeps no other from being served.

use std::collections::{BTreeMap, HashMap};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use nix::sys::socket::{setsockopt, sockopt};

const MOST_CLIENTS: usize = 64;
/// The responses being sent may take this many bytes in all. `FEWEST_BODIES` of them are allowed at any size.
const MOST_BYTES: usize = 32 << 20;
const FEWEST_BODIES: usize = 3;

struct Connection {
    stream: Arc<TcpStream>,
    /// When the client last sent or took something. `None` while it waits for us.
    idle_since: Option<Instant>,
    /// The address and length of what it is being sent, which others may share.
    body: Option<(usize, usize)>,
}

#[derive(Default)]
struct Table {
    open: BTreeMap<u64, Connection>,
    admitted: u64,
}

#[derive(Default)]
pub struct Clients(Mutex<Table>);

/// A place among the clients, given up when dropped.
pub struct Client<'a> {
    clients: &'a Clients,
    id: u64,
    pub stream: Arc<TcpStream>,
}

/// Wakes the connection's thread, and has the kernel discard what is unsent when it closes.
pub fn cut_off(stream: &TcpStream) {
    _ = setsockopt(stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 });
    _ = stream.shutdown(Shutdown::Both);
}

impl Table {
    /// Cuts off the readers of the bodies that have lain unread for longest, until the rest are within the bounds.
    fn shed_bodies(&mut self) {
        let mut last_read = HashMap::new();
        for connection in self.open.values() {
            let Some((body, since)) = connection.body.zip(connection.idle_since) else { continue };
            last_read.entry(body).and_modify(|last: &mut Instant| *last = since.max(*last)).or_insert(since);
        }
        let mut bodies: Vec<_> = last_read.keys().copied().collect();
        bodies.sort_by_key(|body| std::cmp::Reverse(last_read[body]));
        while bodies.len() > FEWEST_BODIES && bodies.iter().map(|(_, length)| length).sum::<usize>() > MOST_BYTES {
            let stalest = bodies.pop();
            self.open
                .extract_if(.., |_, connection| connection.body == stalest)
                .for_each(|(_, gone)| cut_off(&gone.stream));
        }
    }
}

impl Clients {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if every place is held by a client that waits for us.
    pub fn admit(&self, stream: TcpStream) -> Option<Client<'_>> {
        let mut table = self.table();
        if table.open.len() >= MOST_CLIENTS {
            let (_, idlest) = table.open.iter().filter_map(|(&id, open)| Some((open.idle_since?, id))).min()?;
            cut_off(&table.open.remove(&idlest)?.stream);
        }
        table.admitted += 1;
        let (id, stream) = (table.admitted, Arc::new(stream));
        table.open.insert(id, Connection { stream: stream.clone(), idle_since: Some(Instant::now()), body: None });
        Some(Client { clients: self, id, stream })
    }
}

impl Client<'_> {
    fn update(&self, change: impl FnOnce(&mut Connection)) {
        self.clients.table().open.get_mut(&self.id).map(change);
    }

    pub fn waits_for_us(&self) {
        self.update(|connection| connection.idle_since = None);
    }

    pub fn made_progress(&self) {
        self.update(|connection| connection.idle_since = Some(Instant::now()));
    }

    pub fn starts_on(&self, body: &[u8]) {
        self.made_progress();
        self.update(|connection| connection.body = Some((body.as_ptr().addr(), body.len())));
        self.clients.table().shed_bodies();
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.clients.table().open.remove(&self.id);
    }
}
