//! Work requests and their data. The two families lay these out alike: compare Linux's include/linux/mlx4/qp.h and
//! include/linux/mlx5/qp.h (`wqe_data_seg`, `wqe_inline_seg`, `wqe_raddr_seg`, `wqe_atomic_seg`).

use std::ops::Range;

use super::bus::Bus;
use super::bytes::{be32, be64};
use super::record::{Rule, Verdict, refusal, require};
use crate::transport::{Operation, Request};

pub(crate) const OPCODE_SEND: u8 = 0x0a;
pub(crate) const OPCODE_SEND_IMMEDIATE: u8 = 0x0b;
/// The size of the control segment.
pub(crate) const CONTROL: usize = 16;
/// In the control segment's third word.
pub(crate) const SOLICITED: u32 = 1 << 1;
const INLINE: u32 = 1 << 31;

/// A piece of a work request's data.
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

/// What a queue pair may reach.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub number: u32,
    /// Whether the reserved key, which stands for all of memory, is allowed.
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

/// Where the data starts: after the control segment, a remote address and the operands of an atomic.
pub(crate) fn data_start(operation: Operation) -> usize {
    match operation {
        Operation::Send => CONTROL,
        Operation::Write | Operation::Read => CONTROL + 16,
        Operation::CompareSwap | Operation::FetchAdd => CONTROL + 32,
    }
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

/// A card's memory keys, and the data of work requests through them.
pub(crate) trait Keys {
    fn bus(&self) -> &Bus;

    fn check_segment(&self, domain: Domain, segment: Segment, access: Access) -> Verdict;

    /// Checks a segment against its key, then calls `copy` with the bus address of each piece and its place in the
    /// segment.
    fn walk_segment(
        &self,
        domain: Domain,
        segment: Segment,
        access: Access,
        copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict;

    /// The family's own rules for the segment at byte `at` of a send request.
    fn check_piece(_count: u32, _at: usize) -> Verdict {
        Ok(())
    }

    fn piece(request: &[u8], at: usize) -> Verdict<Piece<'_>> {
        let count = be32(request, at);
        Self::check_piece(count, at)?;
        require!(count != 0, Rule::BadDescriptor, "a length of zero, which stands for 2 GiB");
        if count & INLINE == 0 {
            return Ok(Piece::Pointer(Segment::parse(&request[at..])));
        }
        let data = request.get(at + 4..at + 4 + (count & !INLINE) as usize);
        data.map(Piece::Inline).ok_or_else(|| refusal!(Rule::BadDescriptor, "inline data runs past the request"))
    }

    /// The segments of a send request from byte `at` on. Both that and the request's length are multiples of 16.
    fn pieces(request: &[u8], mut at: usize) -> impl Iterator<Item = Verdict<Piece<'_>>> {
        std::iter::from_fn(move || {
            let piece = (at < request.len()).then(|| Self::piece(request, at))?;
            at += match &piece {
                Ok(Piece::Inline(data)) => (4 + data.len()).next_multiple_of(16),
                Ok(Piece::Pointer(_)) => 16,
                Err(_) => request.len(),
            };
            Some(piece)
        })
    }

    fn read_pieces<'a>(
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

    fn write_pieces<'a>(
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
    fn gather(&self, domain: Domain, request: &[u8], at: usize, limit: usize, packet: &mut Vec<u8>) -> Verdict {
        let len = Self::pieces(request, at).map(|piece| Ok(piece?.len())).sum::<Verdict<usize>>()?;
        require!(len <= limit, Rule::TooShort, "{len} bytes in a packet that holds {limit}");
        packet.resize(len, 0);
        self.read_pieces(domain, Self::pieces(request, at), 0, packet)
    }

    fn read_segment(&self, domain: Domain, segment: Segment, access: Access, data: &mut [u8]) -> Verdict {
        self.walk_segment(domain, segment, access, |address, piece| self.bus().read(address, &mut data[piece]))
    }

    fn write_segment(&self, domain: Domain, segment: Segment, access: Access, data: &[u8]) -> Verdict {
        self.walk_segment(domain, segment, access, |address, piece| self.bus().write(address, &data[piece]))
    }

    /// Reads a request of a reliable connection, whose messages may be `limit` bytes at most.
    fn parse_request(&self, domain: Domain, descriptor: &[u8], limit: usize, request: &mut Request) -> Verdict {
        let (opcode, size) = (descriptor[3] & 0x1f, descriptor.len());
        request.operation = match opcode {
            OPCODE_SEND | OPCODE_SEND_IMMEDIATE => Operation::Send,
            0x08 | 0x09 => Operation::Write,
            0x10 => Operation::Read,
            0x11 => Operation::CompareSwap,
            0x12 => Operation::FetchAdd,
            _ => return Err(refusal!(Rule::Unmodelled, "opcode {opcode:#x}")),
        };
        let (start, details) = (data_start(request.operation), &mut request.details);
        require!(size >= start, Rule::BadDescriptor, "{size} bytes are too few for opcode {opcode:#x}");
        details.solicited = be32(descriptor, 8) & SOLICITED != 0;
        details.immediate = matches!(opcode, 0x09 | OPCODE_SEND_IMMEDIATE).then(|| be32(descriptor, 12));
        if start > CONTROL {
            (details.address, details.key) = (be64(descriptor, 16), be32(descriptor, 24));
        }
        let sends = matches!(request.operation, Operation::Send | Operation::Write);
        let mut len = 0;
        for piece in Self::pieces(descriptor, start) {
            let piece = piece?;
            len += piece.len();
            if let Piece::Pointer(segment) = piece {
                self.check_segment(domain, segment, if sends { Access::LocalRead } else { Access::LocalWrite })?;
            }
        }
        require!(len <= limit, Rule::TooShort, "a message of {len} bytes");
        if start > CONTROL + 16 {
            require!(len == 8, Rule::TooShort, "{len} bytes for the result of an atomic");
            (details.operand, details.compare) = (be64(descriptor, 32), be64(descriptor, 40));
        }
        details.length = len as u32;
        Ok(())
    }
}
