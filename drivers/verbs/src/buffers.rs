//! The buffers of one request.
#![allow(unsafe_code, reason = "it is one word, which the compiler can keep in a register")]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::Buffer;
use super::provider::Sge;

pub(super) type List = Box<Vec<Buffer>>;

/// The buffers of one request, gathered or scattered in order. Make it from a buffer, or from an array or a `Vec` of them.
// The word is null, a `Buffer`, or a `List` with its lowest bit set.
#[repr(transparent)]
pub struct Buffers(*mut ());

// SAFETY: it owns a buffer or a list of them, which are `Send` and `Sync`.
unsafe impl Send for Buffers {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffers {}

impl Buffers {
    #[inline(always)]
    fn list(&self) -> Option<*mut Vec<Buffer>> {
        (self.0.addr() & 1 == 1).then(|| self.0.map_addr(|address| address - 1).cast())
    }

    #[inline(always)]
    pub(super) fn is_list(&self) -> bool {
        self.list().is_some()
    }

    /// Calls `read` with its buffer, if it is one and no list. Unlike a slice, that needs no address of ours.
    #[inline(always)]
    pub(super) fn with_one<T>(&self, read: impl FnOnce(&Buffer) -> T) -> Option<T> {
        // SAFETY: the word is a buffer, and the copy is not dropped.
        (!self.0.is_null() && !self.is_list()).then(|| read(&ManuallyDrop::new(unsafe { Buffer::from_word(self.0) })))
    }

    /// Takes the last buffer.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Buffer> {
        let taken = ManuallyDrop::new(std::mem::take(self));
        if taken.is_list() {
            let (rest, last) = ManuallyDrop::into_inner(taken).pop_from_list();
            std::mem::forget(std::mem::replace(self, rest));
            return last;
        }
        // SAFETY: the word is a buffer, which we no longer have.
        (!taken.0.is_null()).then(|| unsafe { Buffer::from_word(taken.0) })
    }

    /// The first buffer keeps the empty list, so that gathering the same buffers again allocates nothing.
    #[inline(never)]
    fn pop_from_list(self) -> (Self, Option<Buffer>) {
        // SAFETY: the list is ours, and we are not dropped.
        let Some(mut list) = ManuallyDrop::new(self).list().map(|list| unsafe { Box::from_raw(list) }) else {
            return (Self::default(), None);
        };
        match list.pop() {
            Some(mut first) if list.is_empty() => {
                *first.spare_list() = Some(list);
                (Self::default(), Some(first))
            }
            last => (Self::of_list(list), last),
        }
    }

    fn of_list(list: List) -> Self {
        Self(Box::into_raw(list).cast::<()>().map_addr(|address| address + 1))
    }

    /// Their length in all, or `None` if one is of another domain.
    pub(super) fn total_in(&self, domain: usize) -> Option<usize> {
        self.iter().try_fold(0usize, |total, buffer| buffer.is_of(domain).then(|| total.saturating_add(buffer.len())))
    }

    /// Puts them in `sges`, which has room. Empty ones are left out, since cards read a length of zero as 2 GiB.
    pub(super) fn sges<'a>(&self, sges: &'a mut Vec<Sge>) -> &'a [Sge] {
        sges.clear();
        sges.extend(self.iter().filter(|buffer| !buffer.is_empty()).map(Buffer::sge));
        sges
    }
}

impl Default for Buffers {
    #[inline(always)]
    fn default() -> Self {
        Self(std::ptr::null_mut())
    }
}

impl Drop for Buffers {
    #[inline(always)]
    fn drop(&mut self) {
        /// # Safety
        ///
        /// The word is that of buffers that are gone.
        #[inline(never)]
        unsafe fn free(word: *mut ()) {
            // SAFETY: the word owns what it points to.
            unsafe {
                match ManuallyDrop::new(Buffers(word)).list() {
                    Some(list) => drop(Box::from_raw(list)),
                    None => drop(Buffer::from_word(word)),
                }
            }
        }
        if !self.0.is_null() {
            // SAFETY: we are being dropped.
            unsafe { free(self.0) }
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self(buffer.into_word())
    }
}

impl<const N: usize> From<[Buffer; N]> for Buffers {
    fn from(mut buffers: [Buffer; N]) -> Self {
        if N <= 1 {
            return buffers.into_iter().next().map(Self::from).unwrap_or_default();
        }
        let mut list = buffers.iter_mut().find_map(|buffer| buffer.spare_list().take()).unwrap_or_default();
        list.extend(buffers);
        Self::of_list(list)
    }
}

impl From<Vec<Buffer>> for Buffers {
    fn from(buffers: Vec<Buffer>) -> Self {
        Self::of_list(buffers.into())
    }
}

impl Deref for Buffers {
    type Target = [Buffer];
    #[inline]
    fn deref(&self) -> &[Buffer] {
        // SAFETY: the list is ours. Without one, the word is a buffer unless it is null.
        unsafe {
            match self.list() {
                Some(list) => &*list,
                None => std::slice::from_raw_parts((&raw const self.0).cast(), usize::from(!self.0.is_null())),
            }
        }
    }
}

impl DerefMut for Buffers {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Buffer] {
        // SAFETY: as for `deref`. Any other buffer may take that one's place.
        unsafe {
            match self.list() {
                Some(list) => &mut *list,
                None => std::slice::from_raw_parts_mut((&raw mut self.0).cast(), usize::from(!self.0.is_null())),
            }
        }
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffers").field(&&**self).finish()
    }
}
