//! Registrations, and the memory that peers can reach.

// Registered memory comes as a raw pointer.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::{BitOr, Deref};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering, fence};

use super::device::opaque_debug;
use super::provider::Region;
use super::{Error, ProtectionDomain, RemoteAddress, Result};

/// What peers may do to a [`SharedRegion`]. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u8);

impl Access {
    /// RDMA reads.
    pub const READ: Self = Self(1);
    /// RDMA writes.
    pub const WRITE: Self = Self(2);
    /// Fetch-and-add, and compare-and-swap.
    pub const ATOMIC: Self = Self(4);

    /// Whether it allows all that `other` does.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The card may always write a region for our own requests.
    pub(super) fn with_local_write(self) -> control::Access {
        use control::Access as Flags;
        let rights = [
            (Self::READ, Flags::REMOTE_READ),
            (Self::WRITE, Flags::REMOTE_WRITE),
            (Self::ATOMIC, Flags::REMOTE_ATOMIC),
        ];
        rights
            .into_iter()
            .filter(|(right, _)| self.contains(*right))
            .fold(Flags::LOCAL_WRITE, |all, (_, flag)| all | flag)
    }
}

impl BitOr for Access {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What holds memory that the program has given us. Nothing touches it while its bytes are borrowed, which lasts until
/// the card has lost them. So the bytes stay valid whatever its `as_mut` does, and if it is dropped it is leaked.
struct Owner(NonNull<dyn Any + Send>);

// SAFETY: it is a box of something that is `Send`.
unsafe impl Send for Owner {}
// SAFETY: nothing reaches its content through a shared reference.
unsafe impl Sync for Owner {}

impl Owner {
    /// # Safety
    ///
    /// Neither the card nor anybody else may use its bytes any more.
    unsafe fn into_box(self) -> Box<dyn Any + Send> {
        // SAFETY: the pointer came from a box, and the one borrow has ended.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

pub(super) struct Registered {
    pub region: Box<dyn Region>,
    pub length: usize,
    /// With its type.
    owner: Option<(Owner, std::any::TypeId)>,
    pub domain: ProtectionDomain,
}

fn check_length(length: usize) -> Result<()> {
    let is_possible = (1..=isize::MAX as usize / 2).contains(&length);
    if is_possible { Ok(()) } else { Err(Error::refused(format!("{length} bytes cannot be registered"))) }
}

impl Registered {
    pub fn new(domain: &ProtectionDomain, length: usize, remote: Access) -> Result<Self> {
        check_length(length)?;
        Ok(Self { region: domain.0.inner.allocate(length, remote)?, length, owner: None, domain: domain.clone() })
    }

    pub fn of_mutable<T: AsMut<[u8]> + Send + 'static>(
        domain: &ProtectionDomain,
        memory: T,
        remote: Access,
    ) -> Result<Self> {
        Self::of(domain, memory, |memory| memory.as_mut().into(), remote.with_local_write())
    }

    pub fn of_constant<T: AsRef<[u8]> + Send + 'static>(domain: &ProtectionDomain, memory: T) -> Result<Self> {
        Self::of(domain, memory, |memory| T::as_ref(memory).into(), control::Access::REMOTE_READ)
    }

    fn of<T: Send + 'static>(
        domain: &ProtectionDomain,
        memory: T,
        borrow: impl FnOnce(&mut T) -> NonNull<[u8]>,
        access: control::Access,
    ) -> Result<Self> {
        let mut place = NonNull::from(Box::leak(Box::new(memory)));
        // SAFETY: the box is ours alone, and the bytes are borrowed from it as `access` needs. After a failure the card
        // has no key for them.
        unsafe {
            let (bytes, owner) = (borrow(place.as_mut()), Owner(place));
            match check_length(bytes.len()).and_then(|()| domain.0.inner.register(bytes, access)) {
                Ok(region) => {
                    let owner = Some((owner, std::any::TypeId::of::<T>()));
                    Ok(Self { region, length: bytes.len(), owner, domain: domain.clone() })
                }
                Err(error) => Err(error).inspect_err(|_| drop(owner.into_box())),
            }
        }
    }

    fn take_owner(&mut self) -> Option<Box<dyn Any + Send>> {
        let (owner, _) = self.owner.take_if(|_| self.region.revoke().is_ok())?;
        // SAFETY: the card has lost the bytes, and whatever could make a slice of them holds us.
        Some(unsafe { owner.into_box() })
    }

    pub fn into_memory<T: 'static>(mut self) -> std::result::Result<T, Self> {
        let is_one = self.owner.as_ref().is_some_and(|(_, kind)| *kind == std::any::TypeId::of::<T>());
        is_one.then(|| self.take_owner()?.downcast().ok()).flatten().map(|memory| *memory).ok_or(self)
    }

    fn remote_address(&self) -> RemoteAddress {
        RemoteAddress { address: self.region.address(), key: self.region.remote_key() }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.take_owner();
    }
}

/// Registered memory that peers may read or change at any time, so it is never a plain slice. Dropping it revokes
/// its key before the memory is freed.
pub struct SharedRegion(pub(super) Registered);

impl SharedRegion {
    /// Revokes its key, and gives back what was [shared](ProtectionDomain::share). It fails if that is no `T`.
    pub fn into_memory<T: 'static>(self) -> std::result::Result<T, Self> {
        self.0.into_memory().map_err(Self)
    }

    /// What a peer needs to reach its first byte.
    pub fn remote_address(&self) -> RemoteAddress {
        self.0.remote_address()
    }

    /// Its bytes, in place.
    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: the region is live and initialised, and no `&[u8]` or `&mut [u8]` of it is ever made.
        unsafe { std::slice::from_raw_parts(self.0.region.start().as_ptr().cast(), self.0.length) }
    }

    /// Copies bytes out.
    ///
    /// # Panics
    /// If they are not all in the region.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        for (from, to) in self.bytes()[offset..][..into.len()].iter().zip(into) {
            *to = from.load(Ordering::Relaxed);
        }
        fence(Ordering::Acquire);
    }

    /// Copies bytes in.
    ///
    /// # Panics
    /// If they are not all in the region.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        fence(Ordering::Release);
        for (to, from) in self.bytes()[offset..][..bytes.len()].iter().zip(bytes) {
            to.store(*from, Ordering::Relaxed);
        }
    }
}

/// Registered memory that peers may read, and nobody changes. Dropping it revokes its key before the memory is freed.
pub struct ReadOnlyRegion(pub(super) Registered);

impl ReadOnlyRegion {
    /// What a peer needs to reach its first byte.
    pub fn remote_address(&self) -> RemoteAddress {
        self.0.remote_address()
    }

    /// As [`SharedRegion::into_memory`].
    pub fn into_memory<T: 'static>(self) -> std::result::Result<T, Self> {
        self.0.into_memory().map_err(Self)
    }
}

impl Deref for ReadOnlyRegion {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are borrowed from their owner for as long as we live, and the card only reads them.
        unsafe { std::slice::from_raw_parts(self.0.region.start().as_ptr(), self.0.length) }
    }
}

opaque_debug!(SharedRegion, ReadOnlyRegion);
