//! Writing a program's send requests (rdma-core providers/mlx4/qp.c `mlx4_post_send`).

use crate::common::segments::{self, DataSegment, Entry};
use crate::mlx4::layouts::{Control, DatagramSegment};
use crate::mlx4::send_queue::{BLOCK, COMPLETE, SendQueue};
use ::verbs::Result;
use ::verbs::provider::{Payload, Request, SendRing};

/// The card pads a frame only from this length on (Linux mlx4/en_tx.c `build_inline_wqe`, `MIN_PKT_LEN`).
const SHORTEST_FRAME: usize = 17;

pub struct Sends {
    pub queue: SendQueue,
    pub is_ethernet: bool,
}

impl SendRing for Sends {
    fn sequence(&self) -> u16 {
        self.queue.posted() as u16
    }

    #[allow(unsafe_code, reason = "the request lends its memory to the card")]
    unsafe fn post(&mut self, request: &Request) {
        let (opcode, immediate) = segments::encode(&request.operation);
        let control = Control::default()
            .with_completion(if request.signalled { COMPLETE } else { 0 })
            .with_solicited(self.is_ethernet)
            .with_immediate(immediate);
        let mut entry = Entry::new(&control);
        if let Some(to) = &request.destination {
            let vector = to.address_handle.downcast_ref::<DatagramSegment>().copied().unwrap_or_default();
            entry.add(&vector.with_qp(to.number).with_qkey(to.qkey));
        }
        entry.add_remote(&request.operation);
        let length = match request.payload {
            Payload::Segments(segments) => {
                segments.iter().for_each(|segment| entry.add(&DataSegment::from(segment)));
                segments.iter().map(|segment| segment.length as usize).sum()
            }
            Payload::Inline(bytes) => {
                entry.add_inline(bytes, BLOCK);
                bytes.len()
            }
        };
        if self.is_ethernet && length < SHORTEST_FRAME {
            entry.add_inline(&[0; SHORTEST_FRAME][length..], BLOCK);
        }
        self.queue.post(opcode, &mut entry);
    }

    fn ring(&mut self) -> Result<()> {
        self.queue.announce();
        Ok(())
    }
}
