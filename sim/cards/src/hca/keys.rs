//! Data segments, and the memory behind their keys. The families lay the segments out alike: compare `wqe_data_seg`
//! and `wqe_inline_seg` in Linux's include/linux/mlx4/qp.h and include/linux/mlx5/qp.h.

use std::ops::Range;

use crate::bus::Bus;
use crate::bytes::{be32, be64};
use crate::record::{Rule, Verdict, refusal, require};

const INLINE: u32 = 1 << 31;

/// A data segment: a range of memory under a key.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub len: usize,
    pub key: u32,
    pub address: u64,
}

impl Segment {
    pub fn parse(bytes: &[u8]) -> Self {
        Self { len: be32(bytes, 0) as usize, key: be32(bytes, 4), address: be64(bytes, 8) }
    }
}

/// The right that an access needs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Access {
    pub fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite)
    }
}

/// On whose behalf a key is used.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub pd: u32,
    /// A type 2 memory window serves one QP only.
    pub qpn: u32,
    /// Whether the reserved L_Key, which stands for all of memory, is allowed.
    pub privileged: bool,
}

pub(crate) enum Piece<'a> {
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

/// Takes `len` bytes, from `offset` on, out of the pieces laid end to end. Calls `copy` with the part that each piece
/// contributes, and that part's place among the `len` bytes.
pub(crate) fn walk<'a>(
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

/// A card's memory keys, and the data of work requests through them.
pub(crate) trait Keys {
    fn bus(&self) -> &Bus;

    fn check_segment(&self, accessor: Accessor, segment: Segment, access: Access) -> Verdict;

    /// Checks a segment against its key, then calls `copy` with the bus address of each piece and its place in the
    /// segment.
    fn walk_segment(
        &self,
        accessor: Accessor,
        segment: Segment,
        access: Access,
        copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict;

    /// The family's own rules for the segment at byte `at` of a send wqe.
    fn check_piece(_count: u32, _at: usize) -> Verdict {
        Ok(())
    }

    fn piece(wqe: &[u8], at: usize) -> Verdict<Piece<'_>> {
        let count = be32(wqe, at);
        Self::check_piece(count, at)?;
        require!(count != 0, Rule::BadDescriptor, "a length of zero, which stands for 2 GiB");
        if count & INLINE == 0 {
            return Ok(Piece::Pointer(Segment::parse(&wqe[at..])));
        }
        let data = wqe.get(at + 4..at + 4 + (count & !INLINE) as usize);
        data.map(Piece::Inline).ok_or_else(|| refusal!(Rule::BadDescriptor, "inline data runs past the WQE"))
    }

    /// The segments of a send WQE from byte `at` on. Both that and the WQE's length are multiples of 16.
    fn pieces(wqe: &[u8], mut at: usize) -> impl Iterator<Item = Verdict<Piece<'_>>> {
        std::iter::from_fn(move || {
            let piece = (at < wqe.len()).then(|| Self::piece(wqe, at))?;
            at += match &piece {
                Ok(Piece::Inline(data)) => (4 + data.len()).next_multiple_of(16),
                Ok(Piece::Pointer(_)) => 16,
                Err(_) => wqe.len(),
            };
            Some(piece)
        })
    }

    fn read_pieces<'a>(
        &self,
        accessor: Accessor,
        pieces: impl Iterator<Item = Verdict<Piece<'a>>>,
        offset: usize,
        data: &mut [u8],
    ) -> Verdict {
        walk(pieces, offset, data.len(), |piece, place| match piece {
            Piece::Inline(bytes) => {
                data[place].copy_from_slice(bytes);
                Ok(())
            }
            Piece::Pointer(segment) => self.read_segment(accessor, segment, Access::LocalRead, &mut data[place]),
        })
    }

    fn write_pieces<'a>(
        &self,
        accessor: Accessor,
        pieces: impl Iterator<Item = Verdict<Piece<'a>>>,
        offset: usize,
        data: &[u8],
    ) -> Verdict {
        walk(pieces, offset, data.len(), |piece, place| match piece {
            Piece::Inline(_) => Err(refusal!(Rule::BadDescriptor, "inline data where the card has to write")),
            Piece::Pointer(segment) => self.write_segment(accessor, segment, Access::LocalWrite, &data[place]),
        })
    }

    /// Replaces `packet` by the WQE's data from byte `at` on, which may be `limit` bytes at most.
    fn gather(&self, accessor: Accessor, wqe: &[u8], at: usize, limit: usize, packet: &mut Vec<u8>) -> Verdict {
        let len = Self::pieces(wqe, at).map(|piece| Ok(piece?.len())).sum::<Verdict<usize>>()?;
        require!(len <= limit, Rule::TooShort, "{len} bytes in a packet that holds {limit}");
        packet.resize(len, 0);
        self.read_pieces(accessor, Self::pieces(wqe, at), 0, packet)
    }

    fn read_segment(&self, accessor: Accessor, segment: Segment, access: Access, data: &mut [u8]) -> Verdict {
        self.walk_segment(accessor, segment, access, |address, piece| self.bus().read(address, &mut data[piece]))
    }

    fn write_segment(&self, accessor: Accessor, segment: Segment, access: Access, data: &[u8]) -> Verdict {
        self.walk_segment(accessor, segment, access, |address, piece| self.bus().write(address, &data[piece]))
    }
}
