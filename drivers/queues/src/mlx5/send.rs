//! The ring of a send queue, whatever its transport (hw/mlx5/wr.c `mlx5r_finish_wqe`, `mlx5r_ring_db`; rdma-core
//! providers/mlx5/qp.c `_mlx5_post_send`).

use std::sync::Arc;

use hw::{Registers, barrier};
use mad::Layout;

use super::boot::Setup;
use super::firmware::Firmware;
use super::layouts::{AddressVector, Control, Doorbell, EthernetSegment};
use crate::common::segments::{self, ALIGNMENT, DataSegment, Entry};
use crate::dma::Buffer;
use ::verbs::provider::{FRAME_HEADER, Payload, Request, SendRing};

/// A request takes as many of these as it needs, and the card counts in them.
pub const BLOCK: usize = 64;
/// The first BlueFlame register, of which we write only the doorbell.
const DOORBELL: usize = 0x800;
/// The second word of the doorbell record.
const POSTED_BLOCKS: usize = 4;

pub struct SendQueue {
    pub number: u32,
    /// A power of two of blocks.
    ring: Buffer,
    record: Buffer,
    posted_blocks: u16,
    /// The start of the last request, until the card has been told of it.
    unannounced: Option<Doorbell>,
    registers: Arc<dyn Registers>,
    doorbell: usize,
}

impl SendQueue {
    pub fn new(firmware: &Firmware, setup: &Setup, number: u32, ring: Buffer, record: Buffer) -> Self {
        let (registers, doorbell) = (firmware.registers.clone(), setup.doorbell(DOORBELL));
        Self { number, ring, record, posted_blocks: 0, unannounced: None, registers, doorbell }
    }

    /// Writes a request, for which there must be room. The card reads none of it before [`Self::announce`].
    pub fn write(&mut self, opcode: u8, entry: &mut Entry) {
        let bytes = entry.bytes();
        let start = Doorbell::default()
            .with_block_index(self.posted_blocks)
            .with_opcode(opcode)
            .with_qp(self.number)
            .with_size((bytes.len() / ALIGNMENT) as u8);
        bytes[..Doorbell::SIZE].copy_from_slice(&start.0);
        for block in bytes.chunks(BLOCK) {
            self.ring.write((usize::from(self.posted_blocks) * BLOCK) & (self.ring.size() - 1), block);
            self.posted_blocks = self.posted_blocks.wrapping_add(1);
        }
        self.unannounced = Some(start);
    }

    /// Rings the doorbell, if anything has been written since the last time.
    pub fn announce(&mut self) {
        if let Some(start) = self.unannounced.take() {
            barrier::to_device();
            self.record.write_be32(POSTED_BLOCKS, self.posted_blocks.into());
            barrier::to_device();
            self.registers.write64(self.doorbell, start.0);
        }
    }
}

impl SendRing for SendQueue {
    fn sequence(&self) -> u16 {
        self.posted_blocks
    }

    #[allow(unsafe_code, reason = "the request lends its memory to the card")]
    unsafe fn post(&mut self, request: &Request) {
        let (opcode, immediate) = segments::encode(&request.operation);
        let mut entry = Entry::new(&Control::default().with_completion(request.signalled).with_immediate(immediate));
        if let Some(to) = &request.destination {
            let vector = to.address_handle.downcast_ref::<AddressVector>().copied().unwrap_or_default();
            entry.add(&vector.with_is_whole(true).with_qp(to.number).with_qkey(to.qkey));
        }
        entry.add_remote(&request.operation);
        // A ConnectX-4 steers a frame by the header in its request, and later cards do not mind it there.
        let mut sent = 0;
        if let Some(header) = request.frame_header {
            entry.add(&EthernetSegment::default().with_header_length(FRAME_HEADER as u16).with_header(header));
            sent = FRAME_HEADER as u32;
        }
        match request.payload {
            Payload::Segments(segments) => {
                for segment in segments {
                    let skipped = sent.min(segment.length);
                    sent -= skipped;
                    if skipped < segment.length {
                        let address = segment.address + u64::from(skipped);
                        entry.add(&DataSegment::new(address, segment.length - skipped, segment.key));
                    }
                }
            }
            Payload::Inline(bytes) => entry.add_inline(bytes.get(sent as usize..).unwrap_or_default(), usize::MAX),
        }
        self.write(opcode, &mut entry);
    }

    fn ring(&mut self) -> ::verbs::Result<()> {
        self.announce();
        Ok(())
    }
}
