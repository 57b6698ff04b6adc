//! The list of a work queue's requests, from the thread that posts to the thread that polls.
//!
//! A general queue such as `rtrb`'s takes 40 instructions more for each request.
#![allow(unsafe_code, reason = "two threads share the slots")]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// On a cache line of its own, since the other thread writes the other.
#[repr(align(128))]
struct Count(AtomicUsize);

/// The slots from `popped` to `pushed` are filled and the consumer's. The others are the producer's.
struct Shared<T> {
    pushed: Count,
    popped: Count,
    is_abandoned: AtomicBool,
    /// A power of two of them.
    slots: Box<[UnsafeCell<MaybeUninit<T>>]>,
}

// SAFETY: a slot is one thread's at a time, and changes hands by the release and acquire of a count.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    fn slot(&self, count: usize) -> *mut T {
        // SAFETY: the mask keeps the index within the slots.
        unsafe { self.slots.get_unchecked(count & (self.slots.len() - 1)) }.get().cast()
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let (popped, pushed) = (*self.popped.0.get_mut(), *self.pushed.0.get_mut());
        // SAFETY: these are the filled slots.
        (0..pushed.wrapping_sub(popped))
            .for_each(|index| unsafe { self.slot(popped.wrapping_add(index)).drop_in_place() });
    }
}

pub(super) struct Producer<T> {
    shared: Arc<Shared<T>>,
    pushed: usize,
    /// Up to this count there is room for sure.
    limit: usize,
    pub depth: usize,
}

pub(super) struct Consumer<T> {
    shared: Arc<Shared<T>>,
    popped: usize,
    pub depth: usize,
}

pub(super) fn new<T>(depth: usize) -> (Producer<T>, Consumer<T>) {
    let slots = (0..depth.next_power_of_two()).map(|_| UnsafeCell::new(MaybeUninit::uninit())).collect();
    let shared =
        Arc::new(Shared { pushed: Count(0.into()), popped: Count(0.into()), is_abandoned: false.into(), slots });
    (Producer { shared: shared.clone(), pushed: 0, limit: depth, depth }, Consumer { shared, popped: 0, depth })
}

/// A free slot.
pub(super) struct Vacancy<'a, T>(&'a mut Producer<T>);

impl<T> Producer<T> {
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.shared.popped.0.load(Acquire).wrapping_add(self.depth).wrapping_sub(self.pushed)
    }

    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<Vacancy<'_, T>> {
        if self.pushed == self.limit {
            self.limit = self.pushed.wrapping_add(self.room());
        }
        (self.pushed != self.limit).then_some(Vacancy(self))
    }
}

impl<T> Vacancy<'_, T> {
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.0.limit.wrapping_sub(self.0.pushed) == 1 && self.0.room() == 1
    }

    #[inline(always)]
    pub fn fill(self, value: T) {
        let Producer { shared, pushed, .. } = self.0;
        let (slot, count) = (shared.slot(*pushed), &shared.pushed.0);
        *pushed = pushed.wrapping_add(1);
        // SAFETY: fewer than `depth` slots are filled, so this one is ours.
        unsafe { slot.write(value) };
        count.store(*pushed, Release);
    }
}

impl<T> Drop for Producer<T> {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, Release);
    }
}

impl<T> Consumer<T> {
    pub fn is_abandoned(&self) -> bool {
        self.shared.is_abandoned.load(Acquire)
    }

    /// The oldest and the newest.
    pub fn ends(&self) -> Option<(&T, &T)> {
        let (shared, pushed) = (&self.shared, self.shared.pushed.0.load(Acquire));
        // SAFETY: both slots are filled, and stay so while we are borrowed.
        (pushed != self.popped).then(|| unsafe { (&*shared.slot(self.popped), &*shared.slot(pushed.wrapping_sub(1))) })
    }

    /// Takes the oldest, if `is_wanted` agrees.
    #[inline(always)]
    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let (shared, popped) = (&*self.shared, self.popped);
        let slot = (shared.pushed.0.load(Acquire) != popped).then(|| shared.slot(popped))?;
        // SAFETY: the slot is filled, and is no longer counted as such once it has been read.
        let value = unsafe { is_wanted(&*slot).then(|| slot.read()) }?;
        self.popped = popped.wrapping_add(1);
        shared.popped.0.store(popped.wrapping_add(1), Release);
        Some(value)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    #[test]
    fn values_cross_threads_in_order_and_those_left_are_dropped() {
        let (counted, (mut producer, mut consumer)) = (Arc::new(()), super::new::<(u32, Arc<()>)>(3));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..10_003 {
                    while producer.vacancy().map(|slot| slot.fill((number, counted.clone()))).is_none() {
                        std::thread::yield_now();
                    }
                }
            });
            let next = || consumer.pop().map(|(number, _)| number);
            assert!(
                std::iter::repeat_with(next).inspect(|_| std::thread::yield_now()).flatten().take(10_000).eq(0..10_000)
            );
        });
        assert_eq!(
            (producer.room(), consumer.ends().map(|(oldest, newest)| (oldest.0, newest.0))),
            (0, Some((10_000, 10_002)))
        );
        drop(producer);
        assert!(consumer.is_abandoned());
        drop(consumer);
        assert_eq!(Arc::strong_count(&counted), 1);
    }
}
