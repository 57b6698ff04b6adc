//! The data of a work request: inline bytes and pointers (Linux, include/linux/mlx4/qp.h `mlx4_wqe_inline_seg`).

use std::ops::Range;

use super::device::Device;
use super::regions::{Access, Domain, Segment};
use crate::model::bytes::be32;
use crate::model::record::{Rule, Verdict, refusal, require};

/// The card reads requests in blocks. One that starts with the stamp holds nothing yet.
pub(super) const BLOCK: usize = 64;
pub(super) const STAMP: u32 = !0;
const INLINE: u32 = 1 << 31;

pub(super) enum Piece<'a> {
    Inline(&'a [u8]),
    Pointer(Segment),
}

impl Piece<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Inline(data) => data.len(),
            Self::Pointer(segment) => segment.len,
        }
    }
}

fn piece(request: &[u8], at: usize) -> Verdict<Piece<'_>> {
    let count = be32(request, at);
    let len = (count & !INLINE) as usize;
    require!(count != STAMP, Rule::BadDescriptor, "the segment at byte {at} is still stamped");
    require!(count != 0, Rule::BadDescriptor, "a length of zero, which stands for 2 GiB");
    if count & INLINE == 0 {
        return Ok(Piece::Pointer(Segment::parse(&request[at..])));
    }
    require!(at % BLOCK + 4 + len <= BLOCK, Rule::BadDescriptor, "inline data crosses a 64-byte boundary");
    let data = request.get(at + 4..at + 4 + len);
    data.map(Piece::Inline).ok_or_else(|| refusal!(Rule::BadDescriptor, "inline data runs past the request"))
}

/// The segments of a send request from byte `at` on. Both that and the request's length are multiples of 16.
pub(super) fn pieces(request: &[u8], mut at: usize) -> impl Iterator<Item = Verdict<Piece<'_>>> {
    std::iter::from_fn(move || {
        let piece = (at < request.len()).then(|| piece(request, at))?;
        at += match &piece {
            Ok(Piece::Inline(data)) => (4 + data.len()).next_multiple_of(16),
            Ok(Piece::Pointer(_)) => 16,
            Err(_) => request.len(),
        };
        Some(piece)
    })
}

/// Calls `copy` with each piece that `len` bytes from `offset` touch, cut to fit, and its place among those bytes.
fn walk<'a>(
    pieces: impl Iterator<Item = Verdict<Piece<'a>>>,
    offset: usize,
    len: usize,
    mut copy: impl FnMut(Piece<'a>, Range<usize>) -> Verdict,
) -> Verdict {
    let mut start = 0;
    for piece in pieces {
        let piece = piece?;
        let end = start + piece.len();
        let (from, to) = (start.max(offset), end.min(offset + len));
        if from < to {
            let part = match piece {
                Piece::Inline(data) => Piece::Inline(&data[from - start..to - start]),
                Piece::Pointer(Segment { key, address, .. }) => Piece::Pointer(Segment {
                    len: to - from,
                    key,
                    address: address.wrapping_add((from - start) as u64),
                }),
            };
            copy(part, from - offset..to - offset)?;
        }
        start = end;
    }
    require!(start >= offset + len, Rule::TooShort, "a buffer of {start} bytes where {} are needed", offset + len);
    Ok(())
}

impl Device {
    pub(super) fn read_pieces<'a>(
        &self,
        domain: Domain,
        pieces: impl Iterator<Item = Verdict<Piece<'a>>>,
        offset: usize,
        data: &mut [u8],
    ) -> Verdict {
        walk(pieces, offset, data.len(), |piece, place| match piece {
            Piece::Inline(bytes) => {
                data[place].copy_from_slice(bytes);
                Ok(())
            }
            Piece::Pointer(segment) => self.read_segment(domain, segment, Access::LocalRead, &mut data[place]),
        })
    }

    pub(super) fn write_pieces<'a>(
        &self,
        domain: Domain,
        pieces: impl Iterator<Item = Verdict<Piece<'a>>>,
        offset: usize,
        data: &[u8],
    ) -> Verdict {
        walk(pieces, offset, data.len(), |piece, place| match piece {
            Piece::Inline(_) => Err(refusal!(Rule::BadDescriptor, "inline data where the card has to write")),
            Piece::Pointer(segment) => self.write_segment(domain, segment, Access::LocalWrite, &data[place]),
        })
    }

    /// Replaces `packet` by the request's data from byte `at` on, which may be `limit` bytes at most.
    pub(super) fn gather(
        &self,
        domain: Domain,
        request: &[u8],
        at: usize,
        limit: usize,
        packet: &mut Vec<u8>,
    ) -> Verdict {
        let len = pieces(request, at).map(|piece| Ok(piece?.len())).sum::<Verdict<usize>>()?;
        require!(len <= limit, Rule::TooShort, "{len} bytes in a packet that holds {limit}");
        packet.resize(len, 0);
        self.read_pieces(domain, pieces(request, at), 0, packet)
    }

    pub(super) fn read_segment(&self, domain: Domain, segment: Segment, access: Access, data: &mut [u8]) -> Verdict {
        self.walk_segment(domain, segment, access, |address, piece| self.board.bus.read(address, &mut data[piece]))
    }

    pub(super) fn write_segment(&self, domain: Domain, segment: Segment, access: Access, data: &[u8]) -> Verdict {
        self.walk_segment(domain, segment, access, |address, piece| self.board.bus.write(address, &data[piece]))
    }
}
