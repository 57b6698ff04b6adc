//! The parts of work requests that both families lay out alike (Linux include/linux/mlx4/qp.h and mlx5/qp.h).

use hw::barrier;
use mad::Layout;

use crate::dma::Buffer;
use ::verbs::provider::{Operation, ReceiveRing, SEGMENTS, Segment};
use ::verbs::{RemoteAddress, Result};

/// `MLX4_OPCODE_*` and `MLX5_OPCODE_*`. With immediate data, a send or write is the next number.
pub const OPCODE_SEND: u8 = 0x0a;
const OPCODE_WRITE: u8 = 0x08;
const OPCODE_READ: u8 = 0x10;
const OPCODE_COMPARE_SWAP: u8 = 0x11;
const OPCODE_FETCH_ADD: u8 = 0x12;
/// Marks the length of an inline segment.
const INLINE_FLAG: u32 = 1 << 31;
/// Ends a receive that has fewer segments than it has room for.
const INVALID_KEY: u32 = 0x100;
pub const RECEIVE_STRIDE: usize = SEGMENTS * DataSegment::SIZE;
/// Segments start on multiples of this, and a request's size is counted in it.
pub const ALIGNMENT: usize = 16;
const LONGEST_REQUEST: usize = 256;

mad::layout! {
    /// `mlx4_wqe_data_seg`, `mlx5_wqe_data_seg`.
    pub struct DataSegment[16] {
        length: u32 = 0, 32;
        key: u32 = 32, 32;
        address: u64 = 64, 64;
    }

    /// `mlx4_wqe_raddr_seg`, `mlx5_wqe_raddr_seg`.
    struct RemoteSegment[16] {
        address: u64 = 0, 64;
        key: u32 = 64, 32;
    }

    /// `mlx4_wqe_atomic_seg`, `mlx5_wqe_atomic_seg`.
    struct AtomicSegment[16] {
        swap_or_add: u64 = 0, 64;
        compare: u64 = 64, 64;
    }
}

impl DataSegment {
    pub fn new(address: u64, length: u32, key: u32) -> Self {
        Self::default().with_length(length).with_key(key).with_address(address)
    }
}

impl From<&Segment> for DataSegment {
    fn from(segment: &Segment) -> Self {
        Self::new(segment.address, segment.length, segment.key)
    }
}

/// An operation's opcode and immediate data.
pub fn encode(operation: &Operation) -> (u8, u32) {
    let (opcode, immediate) = match *operation {
        Operation::Send { immediate } => (OPCODE_SEND, immediate),
        Operation::Write { immediate, .. } => (OPCODE_WRITE, immediate),
        Operation::Read { .. } => (OPCODE_READ, None),
        Operation::FetchAdd { .. } => (OPCODE_FETCH_ADD, None),
        Operation::CompareSwap { .. } => (OPCODE_COMPARE_SWAP, None),
    };
    (opcode + u8::from(immediate.is_some()), immediate.unwrap_or(0))
}

/// A send request being put together from its segments.
pub struct Entry {
    bytes: [u8; LONGEST_REQUEST],
    len: usize,
}

impl Entry {
    pub fn new(control: &impl Layout) -> Self {
        let mut entry = Self { bytes: [0; _], len: 0 };
        entry.add(control);
        entry
    }

    pub fn add(&mut self, segment: &impl Layout) {
        self.append(segment.as_bytes());
    }

    /// Adds what an RDMA or atomic operation says about the peer's memory.
    pub fn add_remote(&mut self, operation: &Operation) {
        let (RemoteAddress { address, key }, operands) = match *operation {
            Operation::Send { .. } => return,
            Operation::Write { remote, .. } | Operation::Read { remote } => (remote, None),
            Operation::FetchAdd { remote, add } => (remote, Some((add, 0))),
            Operation::CompareSwap { remote, compare, swap } => (remote, Some((swap, compare))),
        };
        self.add(&RemoteSegment::default().with_address(address).with_key(key));
        if let Some((value, compare)) = operands {
            self.add(&AtomicSegment::default().with_swap_or_add(value).with_compare(compare));
        }
    }

    /// Adds data in inline segments, none of which crosses a multiple of `boundary`.
    pub fn add_inline(&mut self, mut data: &[u8], boundary: usize) {
        while !data.is_empty() {
            let (piece, rest) = data.split_at(data.len().min(boundary - self.len % boundary - 4));
            self.append(&(INLINE_FLAG | piece.len() as u32).to_be_bytes());
            self.append(piece);
            data = rest;
        }
        self.len = self.len.next_multiple_of(ALIGNMENT);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

/// A program's receive queue (rdma-core providers/mlx4/qp.c `mlx4_post_recv`, providers/mlx5/qp.c `mlx5_post_recv`).
pub struct Receives {
    ring: Buffer,
    record: Buffer,
    posted: u16,
}

impl Receives {
    /// `ring` has a power of two of entries.
    pub fn new(ring: Buffer, record: Buffer) -> Self {
        Self { ring, record, posted: 0 }
    }
}

impl ReceiveRing for Receives {
    #[allow(unsafe_code, reason = "the request lends its memory to the card")]
    unsafe fn post(&mut self, segments: &[Segment]) {
        let start = (usize::from(self.posted) * RECEIVE_STRIDE) & (self.ring.size() - 1);
        let entry = segments.iter().map(DataSegment::from).chain([DataSegment::new(0, 0, INVALID_KEY)]);
        for (offset, segment) in (start..start + RECEIVE_STRIDE).step_by(DataSegment::SIZE).zip(entry) {
            self.ring.store(offset, &segment);
        }
        self.posted = self.posted.wrapping_add(1);
    }

    fn ring(&mut self) -> Result<()> {
        barrier::to_device();
        self.record.write_be32(0, self.posted.into());
        Ok(())
    }
}
