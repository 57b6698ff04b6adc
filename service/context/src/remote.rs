//! The client's handle of its context.
#![allow(unsafe_code, reason = "a context vouches for the memory that it hands out")]

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use control::{Context, Error, ErrorKind, EventSink, Result};
use hw::{Dma, HostMemory, PAGE_SIZE, RegisterPage, SharedPage, UserPages};
use nix::sys::signal::{SigSet, SigmaskHow};
use protocol::Descriptors;

use crate::Call;
use crate::connection::Connection;

/// Puts plain memory in the place of doorbells that were mapped.
pub type Revocation = Box<dyn FnOnce() + Send>;

/// What [`Request::OpenVerbs`](protocol::Request) takes along: for a modelled card, the way to our memory.
pub fn own_memory(is_modelled: bool) -> io::Result<Descriptors> {
    let open = || File::options().read(true).write(true).open("/proc/self/mem").map(Into::into);
    is_modelled.then(open).into_iter().collect()
}

/// Dropping it destroys the context, and waits until the card has let go of our memory.
pub struct RemoteContext {
    pub(crate) connection: Arc<Connection>,
    watcher: Option<JoinHandle<()>>,
}

fn exhausted(error: impl std::fmt::Display) -> Error {
    ErrorKind::Exhausted.because(error.to_string())
}

/// The program's signal handlers expect its own threads.
pub(crate) fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask()?;
    thread
}

impl RemoteContext {
    /// `sockets` came with the reply to [`Request::OpenVerbs`](protocol::Request). `sink` gets the events on a thread of
    /// its own.
    pub fn new(sockets: Descriptors, sink: Arc<dyn EventSink>) -> Result<Self> {
        let mut sockets = sockets.into_iter().map(UnixStream::from);
        let (calls, notices) =
            sockets.next().zip(sockets.next()).ok_or_else(|| exhausted("the service sent no sockets"))?;
        let connection = Arc::new(Connection::open(calls, notices)?);
        let watched = connection.clone();
        let watcher = spawn_without_signals("qpzero-events", move || watched.watch(sink)).map_err(exhausted)?;
        Ok(Self { connection, watcher: Some(watcher) })
    }

    /// Whether this process is a child of the one that opened it.
    pub fn is_inherited(&self) -> bool {
        self.connection.is_inherited()
    }

    /// Has `lend` map a page from [`alloc_uar`](control::Control::alloc_uar), and say how to undo that.
    pub fn lend_uar<T>(&self, uar: u32, lend: impl FnOnce(&SharedPage) -> Result<(T, Revocation)>) -> Result<T> {
        let (offset, mut files) = self.connection.call_for_descriptors(Call::ShareUar(uar))?;
        let file = files.pop().ok_or_else(|| exhausted("the service sent no doorbells"))?;
        self.connection.lend_doorbells(|| lend(&SharedPage { file, offset }))
    }
}

fn unmap(connection: &Connection, address: u64) -> Result<()> {
    connection.pins.release(address, || connection.undo(Call::Unmap(address)))
}

impl Drop for RemoteContext {
    fn drop(&mut self) {
        if self.is_inherited() {
            // That thread is the parent's.
            return std::mem::forget(self.watcher.take());
        }
        self.connection.close();
        let _ = self.watcher.take().map(JoinHandle::join);
    }
}

/// Memory that is mapped for the card.
struct Lent {
    connection: Arc<Connection>,
    memory: Arc<HostMemory>,
    address: u64,
}

impl Drop for Lent {
    fn drop(&mut self) {
        if !self.connection.is_inherited() && unmap(&self.connection, self.address).is_err() {
            self.connection.keep_until_the_end(Box::new(self.memory.clone()));
        }
    }
}

// SAFETY: the memory is a new mapping, which is kept for as long as the service says that the card uses it. The service
// makes the other promises, and if it ends, calls succeed only after the card has lost our memory.
unsafe impl Context for RemoteContext {
    fn allocate(&self, size: usize) -> Result<Dma> {
        let size = size.checked_next_multiple_of(PAGE_SIZE).ok_or_else(|| exhausted("that is too much memory"))?;
        let memory = Arc::new(HostMemory::new(size).map_err(exhausted)?);
        // SAFETY: `HostMemory` is made for a device's writes.
        let address = unsafe { self.map(&UserPages::of(&memory)) }?;
        Ok(Dma::contiguous(memory.clone(), address, Lent { connection: self.connection.clone(), memory, address }))
    }

    unsafe fn map(&self, pages: &UserPages) -> Result<u64> {
        let address = self.connection.call(Call::Map(*pages))?;
        // SAFETY: our caller's promise.
        unsafe { self.connection.pins.pin(pages, address) }.inspect_err(|_| drop(self.unmap(address)))?;
        Ok(address)
    }

    fn unmap(&self, address: u64) -> Result<()> {
        unmap(&self.connection, address)
    }

    fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        self.lend_uar(uar, |shared| {
            let page = shared.map().map_err(exhausted)?;
            Ok((page.registers().map_err(exhausted)?, Box::new(move || page.revoke()) as Revocation))
        })
    }
}
