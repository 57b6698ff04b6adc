//! Buffers: registered memory that has one owner at a time.

// Registered memory comes as a raw pointer.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::buffers::List;
use super::provider::Sge;
use super::region::Registered;

/// Bytes of registered memory, which no other buffer overlaps and no peer can reach. It is a slice while you hold it;
/// posting gives it away until its completion.
// It is moved several times for each request, so it is one pointer.
#[repr(transparent)]
pub struct Buffer(Box<Piece>);

struct Piece {
    start: *mut u8,
    length: usize,
    capacity: usize,
    /// What a request needs, kept here to spare the hot path some steps.
    address: u64,
    key: u32,
    domain: usize,
    registered: Arc<Registered>,
    spare_list: Option<List>,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Piece {}
// SAFETY: as for `Send`.
unsafe impl Sync for Piece {}

impl Buffer {
    pub(super) fn whole(registered: Registered) -> Self {
        let Registered { ref region, length, ref domain, .. } = registered;
        let (start, address, key, domain) =
            (region.start().as_ptr(), region.address(), region.local_key(), domain.id());
        Self(Box::new(Piece {
            start,
            length,
            capacity: length,
            address,
            key,
            domain,
            registered: registered.into(),
            spare_list: None,
        }))
    }

    /// The longest that it can be.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Sets how much of it the slice shows and requests use. No byte changes.
    ///
    /// # Panics
    /// If `length` is above the capacity.
    #[inline]
    pub fn set_len(&mut self, length: usize) {
        assert!(length <= self.0.capacity, "a buffer of {} bytes cannot be {length} long", self.0.capacity);
        self.0.length = length;
    }

    /// Keeps the first `at` bytes of its capacity, and returns the rest as a buffer of its own. Nothing is copied.
    ///
    /// # Panics
    /// If `at` is above the capacity.
    #[must_use]
    pub fn split_off(&mut self, at: usize) -> Self {
        let piece = &mut *self.0;
        let rest = piece.capacity.checked_sub(at).expect("a buffer cannot be split past its capacity");
        (piece.capacity, piece.length) = (at, piece.length.min(at));
        let (start, address, registered) =
            (piece.start.wrapping_add(at), piece.address + at as u64, piece.registered.clone());
        Self(Box::new(Piece { start, length: rest, capacity: rest, address, registered, spare_list: None, ..*piece }))
    }

    /// Gives back what was [registered](crate::ProtectionDomain::register), whole. It fails if that is no `T`, and while
    /// any part that was split off still exists.
    pub fn into_memory<T: 'static>(self) -> Result<T, Self> {
        let Piece { start, length, capacity, address, key, domain, registered, spare_list } = *self.0;
        let memory = Arc::try_unwrap(registered).and_then(|only| only.into_memory().map_err(Arc::new));
        memory.map_err(|registered| {
            Self(Box::new(Piece { start, length, capacity, address, key, domain, registered, spare_list }))
        })
    }

    #[inline(always)]
    pub(super) fn into_word(self) -> *mut () {
        Box::into_raw(self.0).cast()
    }

    /// # Safety
    ///
    /// The word is from [`into_word`](Self::into_word), and only one buffer that is made of it is dropped.
    #[inline(always)]
    pub(super) unsafe fn from_word(word: *mut ()) -> Self {
        // SAFETY: our caller's promise.
        Self(unsafe { Box::from_raw(word.cast()) })
    }

    pub(super) fn spare_list(&mut self) -> &mut Option<List> {
        &mut self.0.spare_list
    }

    #[inline(always)]
    pub(super) fn is_of(&self, domain: usize) -> bool {
        self.0.domain == domain
    }

    /// Its piece, if it is of this domain and has from one byte to `longest`.
    #[inline(always)]
    pub(super) fn usual_sge(&self, domain: usize, longest: usize) -> Option<Sge> {
        (self.is_of(domain) && self.0.length.wrapping_sub(1) < longest).then(|| self.sge())
    }

    #[inline(always)]
    pub(super) fn sge(&self) -> Sge {
        Sge { address: self.0.address, length: self.0.length as u32, key: self.0.key }
    }
}

impl Deref for Buffer {
    type Target = [u8];
    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in a live, initialised region and are this buffer's alone. `Provider` promises that the
        // card has them only while the buffer is in a work queue, where nothing borrows its bytes.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.length) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.length) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.0.length).field("capacity", &self.0.capacity).finish()
    }
}
