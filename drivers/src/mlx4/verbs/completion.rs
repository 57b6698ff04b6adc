//! A program's completion queue (Linux drivers/infiniband/hw/mlx4/cq.c `mlx4_ib_poll_one`).

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::resources::Resources;
use crate::mlx4::Shared;
use crate::mlx4::hca::Numbered;
use crate::mlx4::layouts::Completion;
use crate::mlx4::queues::{self, CompletionQueue, MAX_COMPLETION_QUEUES, OPCODE_ERROR};
use crate::notify::{CompletionNews, Listeners};
use crate::verbs::provider::{CompletionRing, Entry, Finished, Handle};
use crate::verbs::{self, Sender, Status};
use crate::{Error, Result};

/// Opcodes of a receive's completion.
const WRITE_WITH_IMMEDIATE: u8 = 0;
const SEND_WITH_IMMEDIATE: u8 = 2;

/// The queue as an object of the card.
pub struct Cq {
    pub number: u32,
    listeners: Arc<Listeners>,
    _resources: Resources,
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.listeners.remove_completion_queue(self.number);
    }
}

pub(in crate::mlx4) fn create(
    adapter: &Shared,
    listeners: &Arc<Listeners>,
    depth: u32,
) -> Result<(Handle, Box<dyn CompletionRing>)> {
    if listeners.completion_queues() >= MAX_COMPLETION_QUEUES {
        return Err(Error::Unsupported(format!("a card has at most {MAX_COMPLETION_QUEUES} completion queues")));
    }
    let entries = (depth + 1).next_power_of_two();
    let (resources, (queue, first_datagram_qp)) = Resources::create(adapter, |hca, held| {
        if entries.ilog2() > hca.capabilities.log_max_cqes().into() {
            return Err(Error::Unsupported(format!("the card has no completion queue as deep as {depth}")));
        }
        let (number, record) = (held.number(hca, Numbered::Cq)?, held.record(hca)?);
        let memory = held.memory(hca.queue_memory(entries as usize * queues::stride(hca.capabilities.large_cqes()))?);
        let (queue, undo) = CompletionQueue::enable(hca, number, entries, memory, record)?;
        held.undo = Some(undo);
        Ok((queue, hca.first_datagram_qp))
    })?;
    let news = listeners.add_completion_queue(queue.number)?;
    let handle = Cq { number: queue.number, listeners: listeners.clone(), _resources: resources };
    Ok((Box::new(handle), Box::new(Ring { queue, news, listeners: listeners.clone(), first_datagram_qp })))
}

struct Ring {
    queue: CompletionQueue,
    news: Arc<CompletionNews>,
    listeners: Arc<Listeners>,
    first_datagram_qp: u32,
}

/// `MLX4_CQE_SYNDROME_*` of include/linux/mlx4/cq.h.
fn status(completion: &Completion) -> Status {
    if completion.opcode() != OPCODE_ERROR {
        return Status::Success;
    }
    match completion.syndrome() {
        0x01 if !completion.is_send() => Status::TooLong,
        0x01 | 0x02 | 0x04 | 0x11 => Status::LocalError,
        0x05 => Status::Flushed,
        0x12 => Status::RemoteInvalid,
        0x13 => Status::RemoteAccess,
        0x14 => Status::RemoteError,
        0x15 => Status::RetriesExceeded,
        0x16 => Status::ReceiverNotReady,
        _ => Status::Other,
    }
}

impl Ring {
    fn received(&self, completion: &Completion) -> Finished {
        let has_immediate = matches!(completion.opcode(), WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE);
        let sender = || Sender {
            queue_pair: completion.source_qp(),
            lid: completion.source_lid(),
            sl: completion.service_level(),
            has_grh: completion.has_global_header(),
        };
        Finished::Receive {
            length: completion.length(),
            immediate: has_immediate.then(|| completion.immediate()),
            was_write: completion.opcode() == WRITE_WITH_IMMEDIATE,
            sender: (completion.qp() >= self.first_datagram_qp).then(sender),
        }
    }
}

impl CompletionRing for Ring {
    fn poll(&mut self) -> verbs::Result<Option<Entry>> {
        let Some(completion) = self.queue.pop() else {
            return self.listeners.check_card().map(|()| None);
        };
        let finished = match completion.is_send() {
            true => Finished::Send { sequence: completion.wqe_index() },
            false => self.received(&completion),
        };
        Ok(Some(Entry { queue_pair: completion.qp(), status: status(&completion), finished }))
    }

    fn arm(&mut self) -> verbs::Result<()> {
        self.queue.events = self.news.reset();
        self.listeners.check_card()?;
        self.queue.arm();
        Ok(())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.news.descriptor()
    }
}
