//! Devices, their ports and their asynchronous events.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::bindings::*;
use super::{Object, checked, library, set_nonblocking};

/// An open device.
pub struct Context {
    pub(super) library: &'static Libibverbs,
    pub(super) object: Object<ibv_context>,
}

/// An event, and the number of its port or queue pair if it has one.
pub struct AsyncEvent {
    pub kind: ibv_event_type,
    pub number: u32,
}

/// Calls `visit` with each device and its name.
fn each_device(mut visit: impl FnMut(*mut ibv_device, &str)) -> io::Result<()> {
    let (library, mut count) = (library()?, 0);
    // SAFETY: the list has `count` devices, which live with their names until it is freed. One that was opened lives on.
    unsafe {
        let Ok(list) = Object::new(library.ibv_get_device_list(&mut count)) else { return Ok(()) };
        for &device in std::slice::from_raw_parts(list.get(), count.max(0) as usize) {
            visit(device, &CStr::from_ptr(library.ibv_get_device_name(device)).to_string_lossy());
        }
        library.ibv_free_device_list(list.get());
    }
    Ok(())
}

impl Context {
    /// The devices' names. A kernel without RDMA support has none.
    pub fn names() -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        each_device(|_, name| names.push(name.to_owned())).map(|()| names)
    }

    pub fn open(name: &str) -> io::Result<Arc<Self>> {
        let (library, mut opened) = (library()?, None);
        each_device(|device, found| {
            if found == name && opened.is_none() {
                // SAFETY: the device is of a list that is not yet freed.
                opened = Some(Object::new(unsafe { library.ibv_open_device(device) }));
            }
        })?;
        let context = Self { library, object: opened.ok_or(io::ErrorKind::NotFound)?? };
        set_nonblocking(context.event_descriptor())?;
        Ok(Arc::new(context))
    }

    pub fn attributes(&self) -> io::Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open, and the structure is ours to fill.
        checked(unsafe { self.library.ibv_query_device(self.object.get(), &mut attributes) }).map(|()| attributes)
    }

    /// The exported function fills the fields up to `flags`; the header's inline wrapper casts likewise.
    pub fn port(&self, number: u8) -> io::Result<ibv_port_attr> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the context is open, and the structure starts with the older one.
        checked(unsafe { self.library.ibv_query_port(self.object.get(), number, (&raw mut attributes).cast()) })?;
        Ok(attributes)
    }

    /// Zero for an empty entry.
    pub fn gid(&self, port: u8, index: u8) -> io::Result<u128> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, and the GID is ours to fill.
        checked(unsafe { self.library.ibv_query_gid(self.object.get(), port, index.into(), &mut gid) })?;
        Ok(super::number_of(gid))
    }

    pub fn pkey(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut key = 0;
        // SAFETY: the context is open, and the number is ours to fill.
        checked(unsafe { self.library.ibv_query_pkey(self.object.get(), port, index.into(), &mut key) })?;
        Ok(u16::from_be(key))
    }

    /// Does not wait.
    pub fn next_event(&self) -> io::Result<Option<AsyncEvent>> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open, and the structure is ours to fill.
        match checked(unsafe { self.library.ibv_get_async_event(self.object.get(), &mut event) }) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        }
        // SAFETY: the type says which member is set, and no queue is destroyed before its event is acknowledged. Every
        // completion queue of this context has a flag for its `cq_context`.
        let number = unsafe {
            let number = match event.event_type {
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => (*event.element.qp).qp_num,
                IBV_EVENT_PORT_ACTIVE..=IBV_EVENT_SM_CHANGE | IBV_EVENT_CLIENT_REREGISTER | IBV_EVENT_GID_CHANGE => {
                    event.element.port_num as u32
                }
                IBV_EVENT_CQ_ERR => {
                    (*(*event.element.cq).cq_context.cast::<AtomicBool>()).store(true, Ordering::Release);
                    0
                }
                _ => 0,
            };
            self.library.ibv_ack_async_event(&mut event);
            number
        };
        Ok(Some(AsyncEvent { kind: event.event_type, number }))
    }

    /// The provider's functions, which the header's inline verbs call.
    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and its table does not change.
        unsafe { &(*self.object.get()).ops }
    }

    fn event_descriptor(&self) -> i32 {
        // SAFETY: the context is open, and the field does not change.
        unsafe { (*self.object.get()).async_fd }
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.event_descriptor()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context holds it, so all that is gone.
        unsafe { self.library.ibv_close_device(self.object.get()) };
    }
}
