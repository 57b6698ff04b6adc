//! The send queue (Linux hw/mlx5/wr.c `mlx5r_finish_wqe`, `mlx5r_ring_db`; rdma-core's `_mlx5_post_send`).
//!
//! A WQE takes as many basic blocks as it needs, and may wrap around the ring's end. The card reads none of it before
//! the doorbell record counts it.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use hw::barrier;

use crate::memory::store;
use crate::segments::{self, SEGMENT, Segment, Slot, Wqe};
use crate::work::gid_words;
use crate::{AddressVector, FRAME_HEADER, Memory, Path, Payload, SendRequest, Sge, Uar};

/// `MLX5_SEND_WQE_BB`.
pub const BASIC_BLOCK: usize = 64;
const SEGMENTS_PER_BLOCK: usize = BASIC_BLOCK / SEGMENT;
/// The first BlueFlame register, of which we write only the doorbell (`MLX5_BF_OFFSET`).
const DOORBELL: usize = 0x800;
/// The word of the doorbell record that counts basic blocks (`MLX5_SND_DBR`).
const POSTED_BLOCKS: usize = 1;
/// `MLX5_WQE_CTRL_CQ_UPDATE`.
const SIGNALLED: u32 = 2 << 2;
/// `MLX5_EXTENDED_UD_AV`.
const WHOLE_VECTOR: u32 = 1 << 31;

pub(crate) fn blocks_for(wqe_size: usize) -> u32 {
    wqe_size.div_ceil(BASIC_BLOCK) as u32
}

/// `mlx5_av` of qp.h, as Linux's hw/mlx5/ah.c `create_ib_ah` fills it. Its first three words are each request's own.
#[inline]
pub(crate) fn address_vector(path: &Path) -> AddressVector {
    let local = u32::from(path.sl & 0xf) << 24 | u32::from(path.path_bits & 0x7f) << 16 | u32::from(path.dlid);
    let global = path.global.map_or([[0; 4]; 2], |route| {
        let class = u32::from(route.traffic_class) << 8 | u32::from(route.hop_limit);
        [[0, 0, class, 1 << 30 | u32::from(route.gid_index) << 20 | route.flow_label & 0xf_ffff], gid_words(route.gid)]
    });
    AddressVector(global, local)
}

pub struct SendQueue<M> {
    /// A power of two of basic blocks.
    ring: M,
    record: M,
    number: u32,
    posted_blocks: u16,
    /// The first eight bytes of the last request, which are also its doorbell, until that has been rung.
    doorbell: Option<u64>,
}

struct Writer<'a> {
    slots: &'a [Slot],
    next: usize,
}

impl Wqe for Writer<'_> {
    #[inline(always)]
    fn push(&mut self, segment: Segment) {
        segments::fill(&self.slots[self.next & (self.slots.len() - 1)], segment);
        self.next += 1;
    }
}

impl Writer<'_> {
    /// For inline bytes that go on at the ring's start. Returns the next segment.
    #[cold]
    fn push_wrapping(mut self, bytes: &[u8]) -> usize {
        self.push_inline(bytes);
        self.next
    }

    /// `mlx5_wqe_eth_seg`. A ConnectX-4 steers a frame by the header in its request, and later cards do not mind it
    /// there. The rest follows without it.
    fn push_frame(&mut self, [first, second, rest @ ..]: &[u8; FRAME_HEADER], payload: Payload) {
        self.push([0, 0, 0, u32::from_be_bytes([0, FRAME_HEADER as u8, *first, *second])]);
        self.push(segments::of_bytes(rest));
        match payload {
            Payload::Gather(sges) => {
                let mut sent = FRAME_HEADER as u32;
                for sge in sges {
                    let skipped = sent.min(sge.length);
                    sent -= skipped;
                    if skipped < sge.length {
                        let (address, length) = (sge.address + u64::from(skipped), sge.length - skipped);
                        self.push(segments::data(&Sge { address, length, key: sge.key }));
                    }
                }
            }
            Payload::Inline(bytes) if bytes.len() > FRAME_HEADER => self.push_inline(&bytes[FRAME_HEADER..]),
            Payload::Inline(_) => {}
        }
    }
}

impl<M: Memory> SendQueue<M> {
    pub fn new(number: u32, ring: M, record: M) -> Self {
        store(&record.as_ref()[POSTED_BLOCKS], 0);
        Self { ring, record, number, posted_blocks: 0, doorbell: None }
    }

    #[inline]
    pub fn next_index(&self) -> u16 {
        self.posted_blocks
    }

    /// # Safety
    ///
    /// As for [`crate::SendQueue::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, request: &SendRequest) {
        let start = usize::from(self.posted_blocks) * SEGMENTS_PER_BLOCK;
        let mut wqe = Writer { slots: self.ring.as_ref().as_chunks().0, next: start + 1 };
        if let Some(to) = &request.destination {
            wqe.push([to.qkey, 0, WHOLE_VECTOR | to.qp, to.vector.1]);
            to.vector.0.into_iter().for_each(|segment| wqe.push(segment));
        }
        wqe.push_remote(&request.operation);
        match (request.frame_header, request.payload) {
            (Some(header), payload) => wqe.push_frame(header, payload),
            (None, Payload::Gather(sges)) => sges.iter().for_each(|sge| wqe.push(segments::data(sge))),
            (None, Payload::Inline([])) => {}
            (None, Payload::Inline(bytes)) => match wqe.slots.get(wqe.next & wqe.slots.len().wrapping_sub(1)..) {
                Some(rest) if bytes.len() + 4 <= size_of_val(rest) => wqe.next += segments::fill_inline(rest, bytes),
                _ => wqe.next = Writer { ..wqe }.push_wrapping(bytes),
            },
        }
        // `mlx5_wqe_ctrl_seg`.
        let (size, (opcode, immediate)) = (wqe.next - start, segments::opcode(&request.operation));
        let (first, second) = (u32::from(self.posted_blocks) << 8 | opcode, self.number << 8 | size as u32);
        wqe.next = start;
        wqe.push([first, second, if request.signalled { SIGNALLED } else { 0 }, immediate]);
        self.posted_blocks = self.posted_blocks.wrapping_add(size.div_ceil(SEGMENTS_PER_BLOCK) as u16);
        self.doorbell = Some(u64::from(first) << 32 | u64::from(second));
    }

    #[inline]
    pub fn ring_doorbell(&mut self, uar: &impl Uar) {
        if let Some(doorbell) = self.doorbell.take() {
            // The card reads WQEs as far as the record says, doorbell or not.
            barrier::to_device();
            store(&self.record.as_ref()[POSTED_BLOCKS], self.posted_blocks.into());
            // After the doorbell it reads the record, and would stop at an old count.
            barrier::to_device();
            uar.write64(DOORBELL, doorbell.to_be_bytes());
        }
    }
}
