//! The data of a work request: what this family adds to the rules that both have.

use std::ops::Range;

use super::device::Device;
use crate::bus::Bus;
use crate::record::{Rule, Verdict, require};
use crate::segments::{Access, Domain, Keys, Segment};

/// The card reads requests in blocks. One that starts with the stamp holds nothing yet.
pub(super) const BLOCK: usize = 64;
pub(super) const STAMP: u32 = !0;

impl Keys for Device {
    fn bus(&self) -> &Bus {
        &self.board.bus
    }

    fn check_segment(&self, domain: Domain, segment: Segment, access: Access) -> Verdict {
        self.check_key(domain, segment, access).map(drop)
    }

    fn walk_segment(
        &self,
        domain: Domain,
        segment: Segment,
        access: Access,
        mut copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        match self.check_key(domain, segment, access)? {
            Some((buffer, offset)) => self.walk_buffer(buffer, offset, segment.len, copy),
            None => copy(segment.address, 0..segment.len),
        }
    }

    fn check_piece(count: u32, at: usize) -> Verdict {
        require!(count != STAMP, Rule::BadDescriptor, "the segment at byte {at} is still stamped");
        let inline = count.saturating_sub(1 << 31) as usize;
        require!(at % BLOCK + 4 + inline <= BLOCK, Rule::BadDescriptor, "inline data crosses a 64-byte boundary");
        Ok(())
    }
}
