//! The send queue (Linux hw/mlx4/qp.c `set_kernel_sq_size`, `stamp_send_wqe`, `_mlx4_ib_post_send`; rdma-core's
//! `mlx4_post_send`).
//!
//! The card reads ahead without a doorbell, in blocks of 64 bytes. It takes a WQE whose owner bit fits the lap, and
//! passes over a later block that starts with a stamp. So the first word of each block is written after the rest of it.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use hw::barrier;

use crate::memory::store;
use crate::segments::{self, OPCODE_SEND, SEGMENT, Segment, Slot, Wqe};
use crate::work::gid_words;
use crate::{AddressVector, Memory, Path, Payload, SendRequest, Sge, Uar};

const BLOCK: usize = 64;
const SEGMENTS_PER_BLOCK: usize = BLOCK / SEGMENT;
const STAMP: u32 = u32::MAX;
const READ_AHEAD: usize = 2048;
const OWNER: u32 = 1 << 31;
/// `MLX4_SEND_DOORBELL`.
const DOORBELL: usize = 0x14;
/// `MLX4_WQE_CTRL_CQ_UPDATE`.
const SIGNALLED: u32 = 3 << 2;
/// `MLX4_WQE_CTRL_SOLICITED`, which on raw Ethernet means that no ICRC is added.
const NO_ICRC: u32 = 1 << 1;
/// `MLX4_WQE_MLX_VL15` and `MLX4_WQE_MLX_SLR`.
const VL15: u32 = 1 << 17;
const KEEP_SOURCE_LID: u32 = 1 << 16;
/// The card pads a frame only from this length on (Linux mlx4/en_tx.c `build_inline_wqe`, `MIN_PKT_LEN`).
const SHORTEST_FRAME: usize = 17;

/// The entries that are kept free and stamped: all that the card may read ahead, and one more.
pub const fn headroom(stride: usize) -> u32 {
    (READ_AHEAD >> stride.trailing_zeros()) as u32 + 1
}

pub(crate) fn stride_for(wqe_size: usize) -> usize {
    wqe_size.next_power_of_two().max(BLOCK)
}

/// `mlx4_av` of device.h, as Linux's hw/mlx4/ah.c `create_ib_ah` fills it.
#[inline]
pub(crate) fn address_vector(pd: u32, path: &Path) -> AddressVector {
    let global = path.global.unwrap_or_default();
    let source = u32::from(path.global.is_some()) << 7 | u32::from(path.path_bits & 0x7f);
    let start = [
        u32::from(path.port) << 24 | pd & 0xff_ffff,
        source << 16 | u32::from(path.dlid),
        u32::from(global.gid_index) << 16 | u32::from(global.hop_limit),
        u32::from(path.sl) << 28 | u32::from(global.traffic_class) << 20 | global.flow_label & 0xf_ffff,
    ];
    AddressVector([start, gid_words(global.gid)], 0)
}

/// A packet whose headers software has built, as QP0 and QP1 send (`build_mlx_header`).
pub struct MlxRequest<'a> {
    /// From the LRH to the DETH.
    pub headers: &'a [u8],
    pub payload: Sge,
    pub dlid: u16,
    pub sl: u8,
    pub is_vl15: bool,
    /// Keeps the source LID of the header, to which the card otherwise adds the port's.
    pub keeps_source_lid: bool,
}

pub struct SendQueue<M> {
    ring: M,
    entries: u32,
    segments_per_wqe: usize,
    /// The [`headroom`], in segments.
    ahead: usize,
    posted: u32,
    /// How many the last doorbell covered.
    rung: u32,
    qp: u32,
}

struct Writer<'a> {
    slots: &'a [Slot],
    /// The first is the control segment, which is written last.
    used: usize,
    /// The first word of the block being written, unless that is the WQE's first.
    held_back: u32,
}

impl Writer<'_> {
    #[inline(always)]
    fn finish_block(&self) {
        let start = (self.used - 1) / SEGMENTS_PER_BLOCK * SEGMENTS_PER_BLOCK;
        if start > 0 {
            // Without the stamp, the card takes the block as it finds it.
            barrier::to_device();
            store(&self.slots[start][0], self.held_back);
        }
    }

    /// No inline segment may cross into the next block.
    #[inline(always)]
    fn push_inline_in_blocks(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() && self.used * SEGMENT + 4 + bytes.len() <= BLOCK {
            self.used += segments::fill_inline(&self.slots[self.used..SEGMENTS_PER_BLOCK], bytes);
        } else {
            *self = Writer { ..*self }.with_inline_in_blocks(bytes);
        }
    }

    #[inline(never)]
    fn with_inline_in_blocks(mut self, mut bytes: &[u8]) -> Self {
        while !bytes.is_empty() {
            let room = BLOCK - self.used % SEGMENTS_PER_BLOCK * SEGMENT - 4;
            let (piece, rest) = bytes.split_at(bytes.len().min(room));
            self.push_inline(piece);
            bytes = rest;
        }
        self
    }
}

impl Wqe for Writer<'_> {
    #[inline(always)]
    fn push(&mut self, [first, rest @ ..]: Segment) {
        let [head, tail @ ..] = &self.slots[self.used];
        if self.used.is_multiple_of(SEGMENTS_PER_BLOCK) {
            self.finish_block();
            self.held_back = first;
        } else {
            store(head, first);
        }
        tail.iter().zip(rest).for_each(|(word, value)| store(word, value));
        self.used += 1;
    }
}

/// Marks each block of a WQE but its first as not yet written.
#[inline(always)]
fn stamp(wqe: &[Slot]) {
    match wqe.len() / SEGMENTS_PER_BLOCK {
        2 => store(&wqe[SEGMENTS_PER_BLOCK][0], STAMP),
        _ => wqe.iter().step_by(SEGMENTS_PER_BLOCK).skip(1).for_each(|block| store(&block[0], STAMP)),
    }
}

impl<M: Memory> SendQueue<M> {
    /// Marks every entry of `ring`, a power of two of them, as not yet written.
    pub fn new(qp: u32, ring: M, stride: usize) -> Self {
        let entries = segments::entries_of(ring.as_ref(), stride, BLOCK);
        let (segments_per_wqe, ahead) = (stride / SEGMENT, headroom(stride) as usize * stride / SEGMENT);
        let queue = Self { ring, entries, segments_per_wqe, ahead, posted: 0, rung: 0, qp };
        for wqe in queue.ring.as_ref().as_chunks().0.chunks(segments_per_wqe) {
            segments::fill(&wqe[0], [OWNER, segments_per_wqe as u32, 0, 0]);
            stamp(wqe);
        }
        queue
    }

    /// How many requests have been written.
    #[inline]
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// Writes the segments that `body` adds, then the control segment, whose last two words are given.
    #[inline(always)]
    fn write(&mut self, opcode: u32, control: [u32; 2], body: impl FnOnce(&mut Writer)) {
        let (slots, size) = (self.ring.as_ref().as_chunks().0, self.segments_per_wqe);
        let start = (self.posted as usize).wrapping_mul(size);
        // SAFETY: the ring is a power of two of WQEs, each of at least a block, and both places are multiples of one.
        let (next, last_free) = unsafe {
            core::hint::assert_unchecked(size >= SEGMENTS_PER_BLOCK);
            (segments::wqe_at(slots, start, size), segments::wqe_at(slots, start.wrapping_add(self.ahead), size))
        };
        stamp(last_free);
        let mut writer = Writer { slots: next, used: 1, held_back: 0 };
        body(&mut writer);
        writer.finish_block();
        let [first, rest @ ..] = &writer.slots[0];
        rest.iter().zip([writer.used as u32, control[0], control[1]]).for_each(|(word, value)| store(word, value));
        // The card may start on the WQE as soon as the owner bit changes.
        barrier::to_device();
        store(first, if self.posted & self.entries == 0 { opcode } else { OWNER | opcode });
        self.posted = self.posted.wrapping_add(1);
    }

    /// # Safety
    ///
    /// As for [`crate::SendQueue::post`]. The [`headroom`] must still be free afterwards.
    #[inline(always)]
    pub unsafe fn post(&mut self, request: &SendRequest) {
        let ((opcode, immediate), is_frame) = (segments::opcode(&request.operation), request.frame_header.is_some());
        let flags = if request.signalled { SIGNALLED } else { 0 } | if is_frame { NO_ICRC } else { 0 };
        self.write(
            opcode,
            [flags, immediate],
            #[inline(always)]
            |wqe| {
                if let Some(to) = &request.destination {
                    to.vector.0.into_iter().chain([[to.qp, to.qkey, 0, 0]]).for_each(|segment| wqe.push(segment));
                }
                wqe.push_remote(&request.operation);
                match request.payload {
                    Payload::Gather(sges) => sges.iter().for_each(|sge| wqe.push(segments::data(sge))),
                    Payload::Inline(bytes) => wqe.push_inline_in_blocks(bytes),
                }
                if is_frame {
                    let length = match request.payload {
                        Payload::Gather(sges) => sges.iter().map(|sge| sge.length as usize).sum(),
                        Payload::Inline(bytes) => bytes.len(),
                    };
                    wqe.push_inline_in_blocks([0; SHORTEST_FRAME].get(length..).unwrap_or_default());
                }
            },
        );
    }

    /// Always signalled.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`].
    #[inline(always)]
    pub unsafe fn post_mlx(&mut self, request: &MlxRequest) {
        let flags = if request.is_vl15 { VL15 } else { 0 } | if request.keeps_source_lid { KEEP_SOURCE_LID } else { 0 };
        let control = [flags | u32::from(request.sl & 0xf) << 8 | SIGNALLED, u32::from(request.dlid) << 16];
        self.write(
            OPCODE_SEND,
            control,
            #[inline(always)]
            |wqe| {
                wqe.push_inline_in_blocks(request.headers);
                wqe.push(segments::data(&request.payload));
                // The card fills in the ICRC (`set_mlx_icrc_seg`).
                wqe.push_inline(&[0; 4]);
            },
        );
    }

    #[inline]
    pub fn ring_doorbell(&mut self, uar: &impl Uar) {
        if self.rung != self.posted {
            self.rung = self.posted;
            // A card that found the old owner bit would go back to sleep.
            barrier::to_device();
            uar.write32(DOORBELL, (self.qp << 8).to_be_bytes());
        }
    }
}
