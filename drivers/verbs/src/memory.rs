//! Registered memory: buffers that have one owner at a time, and regions that peers may change at any time.

// Registered memory comes as a raw pointer, and its slices are made here and nowhere else.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{BitOr, Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering, fence};

use arrayvec::ArrayVec;

use super::device::opaque_debug;
use super::provider::{Region, SGES, Sge};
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

struct Registered {
    region: Box<dyn Region>,
    /// The region's, kept here to spare the hot path three indirect calls.
    address: u64,
    key: u32,
    domain: ProtectionDomain,
}

impl Registered {
    fn new(domain: &ProtectionDomain, length: usize, remote: Access) -> Result<Self> {
        if !(1..=isize::MAX as usize / 2).contains(&length) {
            return Err(Error::refused(format!("{length} bytes cannot be registered")));
        }
        let region = domain.0.inner.allocate(length, remote)?;
        Ok(Self { address: region.address(), key: region.local_key(), region, domain: domain.clone() })
    }
}

/// Bytes of registered memory, which no other buffer overlaps and no peer can reach. It is a slice while you hold it;
/// posting gives it away until its completion.
pub struct Buffer {
    registered: Arc<Registered>,
    offset: usize,
    length: usize,
    capacity: usize,
}

impl Buffer {
    pub(super) fn new(domain: &ProtectionDomain, length: usize) -> Result<Self> {
        let registered = Arc::new(Registered::new(domain, length, Access::default())?);
        Ok(Self { registered, offset: 0, length, capacity: length })
    }

    /// The longest that it can be.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Sets how much of it the slice shows and requests use. No byte changes.
    ///
    /// # Panics
    /// If `length` is above the capacity.
    pub fn set_len(&mut self, length: usize) {
        assert!(length <= self.capacity, "a buffer of {} bytes cannot be {length} long", self.capacity);
        self.length = length;
    }

    /// Keeps the first `at` bytes of its capacity, and returns the rest as a buffer of its own. Nothing is copied.
    ///
    /// # Panics
    /// If `at` is above the capacity.
    #[must_use]
    pub fn split_off(&mut self, at: usize) -> Self {
        let rest = self.capacity.checked_sub(at).expect("a buffer cannot be split past its capacity");
        (self.capacity, self.length) = (at, self.length.min(at));
        Self { registered: self.registered.clone(), offset: self.offset + at, length: rest, capacity: rest }
    }

    fn start(&self) -> *mut u8 {
        self.registered.region.start().as_ptr().wrapping_add(self.offset)
    }
}

impl Deref for Buffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in a live, initialised region and are this buffer's alone. `Provider` promises that the
        // card has them only while the buffer is in a work queue, where nothing borrows its bytes.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.length).field("capacity", &self.capacity).finish()
    }
}

/// The buffers of one request, up to four, gathered or scattered in order. Make it from a buffer or an array of them.
#[derive(Debug, Default)]
pub struct Buffers(ArrayVec<Buffer, SGES>);

impl Buffers {
    /// Takes the last buffer.
    pub fn pop(&mut self) -> Option<Buffer> {
        self.0.pop()
    }

    pub(super) fn total(&self) -> usize {
        self.0.iter().fold(0, |total, buffer| buffer.length.saturating_add(total))
    }

    pub(super) fn belong_to(&self, domain: &ProtectionDomain) -> bool {
        self.0.iter().all(|buffer| buffer.registered.domain.is(domain))
    }

    /// Empty buffers are left out, since cards read a length of zero as 2 GiB.
    pub(super) fn sges(&self) -> ArrayVec<Sge, SGES> {
        let segment = |Buffer { registered, offset, length, .. }: &Buffer| Sge {
            address: registered.address + *offset as u64,
            length: *length as u32,
            key: registered.key,
        };
        self.0.iter().filter(|buffer| buffer.length != 0).map(segment).collect()
    }
}

impl From<Buffer> for Buffers {
    fn from(buffer: Buffer) -> Self {
        [buffer].into()
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    fn from(buffers: [Buffer; N]) -> Self {
        const { assert!(N <= SGES, "a request has four buffers at most") };
        Self(buffers.into_iter().collect())
    }
}

impl Deref for Buffers {
    type Target = [Buffer];
    fn deref(&self) -> &[Buffer] {
        &self.0
    }
}

impl DerefMut for Buffers {
    fn deref_mut(&mut self) -> &mut [Buffer] {
        &mut self.0
    }
}

/// Registered memory that peers may read or change at any time, so it is never a plain slice. Dropping it revokes
/// its key before the memory is freed.
pub struct SharedRegion {
    registered: Registered,
    length: usize,
}

impl SharedRegion {
    pub(super) fn new(domain: &ProtectionDomain, length: usize, access: Access) -> Result<Self> {
        Ok(Self { registered: Registered::new(domain, length, access)?, length })
    }

    /// What a peer needs to reach its first byte.
    pub fn remote_address(&self) -> RemoteAddress {
        RemoteAddress { address: self.registered.address, key: self.registered.region.remote_key() }
    }

    /// Its bytes, in place.
    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: the region is live and initialised, and no `&[u8]` or `&mut [u8]` of it is ever made.
        unsafe { std::slice::from_raw_parts(self.registered.region.start().as_ptr().cast(), self.length) }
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

opaque_debug!(SharedRegion);
