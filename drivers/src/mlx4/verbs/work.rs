//! Writing a program's work requests (rdma-core providers/mlx4/qp.c `mlx4_post_send`, `mlx4_post_recv`).

use std::sync::Arc;

use hw::barrier;
use mad::Layout;

use crate::dma::Buffer;
use crate::mlx4::layouts::{AtomicSegment, Control, DataSegment, DatagramSegment, RemoteSegment};
use crate::mlx4::send_queue::{COMPLETE, Entry, OPCODE_SEND, SendQueue};
use crate::notify::Listeners;
use crate::verbs::provider::{Operation, Payload, ReceiveRing, Request, SEGMENTS, Segment, SendRing};
use crate::verbs::{RemoteAddress, Result};

/// `MLX4_OPCODE_*` of Linux's include/linux/mlx4/device.h. With immediate data, a send or write is the next number.
const OPCODE_WRITE: u32 = 0x08;
const OPCODE_READ: u32 = 0x10;
const OPCODE_COMPARE_SWAP: u32 = 0x11;
const OPCODE_FETCH_ADD: u32 = 0x12;
/// Ends a receive that has fewer segments than it has room for.
const INVALID_KEY: u32 = 0x100;
/// The card pads a frame only from this length on (Linux mlx4/en_tx.c `build_inline_wqe`, `MIN_PKT_LEN`).
const SHORTEST_FRAME: usize = 17;
pub const RECEIVE_STRIDE: usize = SEGMENTS * DataSegment::SIZE;

fn data_segment(segment: &Segment) -> DataSegment {
    DataSegment::default().with_length(segment.length).with_key(segment.key).with_address(segment.address)
}

pub struct Sends {
    pub queue: SendQueue,
    pub is_ethernet: bool,
    pub listeners: Arc<Listeners>,
}

impl SendRing for Sends {
    fn post(&mut self, request: &Request) {
        let atomic = |value, compare| Some(AtomicSegment::default().with_swap_or_add(value).with_compare(compare));
        let (opcode, immediate, remote, atomic) = match request.operation {
            Operation::Send { immediate } => (OPCODE_SEND, immediate, None, None),
            Operation::Write { remote, immediate } => (OPCODE_WRITE, immediate, Some(remote), None),
            Operation::Read { remote } => (OPCODE_READ, None, Some(remote), None),
            Operation::FetchAdd { remote, add } => (OPCODE_FETCH_ADD, None, Some(remote), atomic(add, 0)),
            Operation::CompareSwap { remote, compare, swap } => {
                (OPCODE_COMPARE_SWAP, None, Some(remote), atomic(swap, compare))
            }
        };
        let control = Control::default()
            .with_completion(if request.signalled { COMPLETE } else { 0 })
            .with_solicited(self.is_ethernet)
            .with_immediate(immediate.unwrap_or(0));
        let mut entry = Entry::new(&control);
        if let Some(to) = &request.destination {
            let vector = to.address_handle.downcast_ref::<DatagramSegment>().copied().unwrap_or_default();
            entry.add(&vector.with_qp(to.number).with_qkey(to.qkey));
        }
        if let Some(RemoteAddress { address, key }) = remote {
            entry.add(&RemoteSegment::default().with_address(address).with_key(key));
        }
        atomic.iter().for_each(|segment| entry.add(segment));
        let length = match request.payload {
            Payload::Segments(segments) => {
                segments.iter().for_each(|segment| entry.add(&data_segment(segment)));
                segments.iter().map(|segment| segment.length as usize).sum()
            }
            Payload::Inline(bytes) => {
                entry.add_inline(bytes);
                bytes.len()
            }
        };
        if self.is_ethernet && length < SHORTEST_FRAME {
            entry.add_inline(&[0; SHORTEST_FRAME][length..]);
        }
        self.queue.post(opcode + u32::from(immediate.is_some()), &mut entry);
    }

    fn ring(&mut self) -> Result<()> {
        self.listeners.check_card()?;
        self.queue.announce();
        Ok(())
    }
}

pub struct Receives {
    /// A power of two of entries.
    pub ring: Buffer,
    pub record: Buffer,
    pub posted: u16,
}

impl ReceiveRing for Receives {
    fn post(&mut self, segments: &[Segment]) {
        let start = (usize::from(self.posted) * RECEIVE_STRIDE) & (self.ring.size() - 1);
        let entry = segments.iter().map(data_segment).chain([DataSegment::default().with_key(INVALID_KEY)]);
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
