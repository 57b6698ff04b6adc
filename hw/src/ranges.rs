//! Handing out aligned runs of numbers: device addresses, table entries, queue numbers.

use std::collections::BTreeMap;
use std::ops::Range;

/// A first-fit allocator of aligned ranges.
#[derive(Debug, Default)]
pub struct RangeAllocator {
    /// Start to end. No two touch.
    free: BTreeMap<u64, u64>,
}

impl RangeAllocator {
    /// An allocator of the numbers in `range`.
    pub fn new(range: Range<u64>) -> Self {
        let mut allocator = Self::default();
        allocator.release(range);
        allocator
    }

    /// The lowest free run of `count` numbers that starts at a multiple of `alignment`.
    pub fn allocate(&mut self, count: u64, alignment: u64) -> Option<Range<u64>> {
        let (hole, taken) = self.free.iter().find_map(|(&start, &end)| {
            let first = start.checked_next_multiple_of(alignment)?;
            let last = first.checked_add(count).filter(|&last| last <= end)?;
            Some((start..end, first..last))
        })?;
        Some(self.cut(hole, taken))
    }

    /// This very number, if it is free.
    pub fn allocate_at(&mut self, number: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.free.range(..=number).next_back().filter(|&(_, &end)| number < end)?;
        Some(self.cut(start..end, number..number + 1))
    }

    fn cut(&mut self, hole: Range<u64>, taken: Range<u64>) -> Range<u64> {
        self.free.remove(&hole.start);
        self.release(hole.start..taken.start);
        self.release(taken.end..hole.end);
        taken
    }

    /// Makes numbers available that are not so now.
    pub fn release(&mut self, Range { mut start, end }: Range<u64>) {
        if start >= end {
            return;
        }
        let end = self.free.remove(&end).unwrap_or(end);
        if let Some((&earlier, _)) = self.free.range(..start).next_back().filter(|&(_, &end)| end == start) {
            start = earlier;
        }
        self.free.insert(start, end);
    }

    /// Room for a DMA buffer, aligned as [`crate::PciDevice::allocate_dma`] promises.
    pub(crate) fn allocate_buffer(&mut self, len: usize) -> Option<Range<u64>> {
        self.allocate(len as u64, 1 << len.min(crate::MAX_DMA_SIZE).checked_ilog2()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alignment_gaps_are_used_and_released_runs_join() {
        let mut numbers = RangeAllocator::new(3..32);
        assert_eq!(numbers.allocate(8, 8), Some(8..16));
        assert_eq!(numbers.allocate(5, 1), Some(3..8));
        assert_eq!(numbers.allocate(16, 16), Some(16..32));
        assert_eq!(numbers.allocate(1, 1), None);
        for range in [3..8, 16..32, 8..16] {
            numbers.release(range);
        }
        assert_eq!(numbers.allocate(29, 1), Some(3..32));
    }

    #[test]
    fn the_top_of_the_number_space_does_not_wrap() {
        let mut numbers = RangeAllocator::new(u64::MAX - 5..u64::MAX);
        assert_eq!(numbers.allocate(1, 4096), None);
        assert_eq!(numbers.allocate(6, 1), None);
    }
}
