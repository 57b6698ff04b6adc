//! Protection domains, with their memory and address handles.

use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use super::bindings::*;
use super::{Context, Object, checked};

pub struct Domain {
    pub(super) object: Object<ibv_pd>,
    pub(super) context: Arc<Context>,
}

impl Domain {
    pub fn new(context: &Arc<Context>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let object = Object::new(unsafe { context.library.ibv_alloc_pd(context.object.get()) })?;
        Ok(Arc::new(Self { object, context: context.clone() }))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the domain holds it, so all that is gone.
        unsafe { self.context.library.ibv_dealloc_pd(self.object.get()) };
    }
}

/// Registered memory.
pub struct Region {
    /// Until it is revoked.
    object: Option<Object<ibv_mr>>,
    keys: (u32, u32),
    pages: Object<u8>,
    /// Of pages that are its own, or else zero.
    length: usize,
    domain: Arc<Domain>,
}

impl Region {
    /// On zeroed pages of its own.
    pub fn new(domain: &Arc<Domain>, length: usize, access: ibv_access_flags) -> io::Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing. It is unmapped only if nobody else has it.
        unsafe {
            let start = libc::mmap(null_mut(), length, protection, flags, -1, 0);
            let pages = Object::new(if start == libc::MAP_FAILED { null_mut() } else { start.cast() })?;
            // Before Linux 5.12 a fork could leave the card with pages that we no longer see (ibv_fork_init(3)).
            #[cfg(target_os = "linux")]
            libc::madvise(start, length, libc::MADV_DONTFORK);
            let mut region =
                Self::of(domain, pages.0, length, access).inspect_err(|_| _ = libc::munmap(start, length))?;
            region.length = length;
            Ok(region)
        }
    }

    /// # Safety
    /// Whoever uses the memory must expect what `access` allows, until the region is revoked.
    pub unsafe fn of(
        domain: &Arc<Domain>,
        start: NonNull<u8>,
        length: usize,
        access: ibv_access_flags,
    ) -> io::Result<Self> {
        // SAFETY: the domain is live, and our caller vouches for the memory.
        unsafe {
            let library = domain.context.library;
            let object =
                Object::new(library.ibv_reg_mr(domain.object.get(), start.as_ptr().cast(), length, access as i32))?;
            let keys = ((*object.get()).lkey, (*object.get()).rkey);
            Ok(Self { object: Some(object), keys, pages: Object(start), length: 0, domain: domain.clone() })
        }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.pages.0
    }

    /// The local key and the remote one.
    pub fn keys(&self) -> (u32, u32) {
        self.keys
    }

    /// After `Ok`, the card has lost the memory.
    pub fn revoke(&mut self) -> io::Result<()> {
        if let Some(object) = &self.object {
            // SAFETY: the region is registered.
            checked(unsafe { self.domain.context.library.ibv_dereg_mr(object.get()) })?;
        }
        self.object = None;
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.revoke().is_ok() && self.length > 0 {
            // SAFETY: the pages are ours, and the card has lost them.
            unsafe { libc::munmap(self.pages.get().cast(), self.length) };
        }
    }
}

pub struct AddressHandle {
    pub(super) object: Object<ibv_ah>,
    domain: Arc<Domain>,
}

impl AddressHandle {
    pub fn new(domain: &Arc<Domain>, mut attributes: ibv_ah_attr) -> io::Result<Arc<Self>> {
        // SAFETY: the domain is live, and the attributes hold no pointer.
        let object =
            Object::new(unsafe { domain.context.library.ibv_create_ah(domain.object.get(), &mut attributes) })?;
        Ok(Arc::new(Self { object, domain: domain.clone() }))
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: a batch that names the handle holds it.
        unsafe { self.domain.context.library.ibv_destroy_ah(self.object.get()) };
    }
}
