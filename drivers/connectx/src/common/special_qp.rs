//! The queue pairs that carry a port's MADs, with their buffers and completion queues.
#![allow(unsafe_code, reason = "posting lends buffers to the card")]

use control::{CqInit, QpAttr, QpAttrMask, QpInit, QpState, QpType, RingMemory};
use hw::{Dma, RegisterPage, barrier};
use mad::{Layout, MAD_SIZE, Packet, QP1_QKEY};
use queues::{CompletionQueue, CqeFormat, Family, QpBuffer, ReceiveQueue, Sge, WqSize};

use super::function::Function;
use super::headers::GlobalHeader;
use super::qp::Transition;
use crate::Result;

pub const SEND_ENTRIES: u32 = 256;
const RECEIVE_ENTRIES: u32 = 512;
/// Twice what can be outstanding, so that the card never finds the ring full.
pub const RECEIVE_COMPLETIONS: u32 = 4 * RECEIVE_ENTRIES;
/// Every receive starts with room for a GRH.
const RECEIVE_SIZE: usize = GlobalHeader::SIZE + MAD_SIZE;
const RECEIVE_BUFFER_STRIDE: usize = RECEIVE_SIZE.next_multiple_of(64);
/// A receive has a second piece, which all share, for the rest of a packet as long as the largest MTU. A packet that
/// did not fit would put the queue pair in the error state, and any host on the fabric can send one.
const OVERFLOW_SIZE: usize = 4096;

/// What the special queue pairs of all ports share.
#[derive(Clone)]
pub struct Management {
    pub pd: u32,
    /// For local reads and writes at any device address.
    pub key: u32,
    pub uar: u32,
    pub doorbells: RegisterPage,
}

/// QP0 if the port has one, QP1, and any that send for QP1 on other partitions.
pub struct SpecialQps<Sends> {
    pub port: u8,
    pub management: Management,
    pub all: Vec<SpecialQp<Sends>>,
    pub send_cq: CompletionQueue<Dma>,
    pub receive_cq: CompletionQueue<Dma>,
    /// How many events each of the two has had.
    events: [u32; 2],
}

pub struct SpecialQp<Sends> {
    /// The card's number for it.
    pub number: u32,
    /// Its number on the wire: 0 or 1.
    pub role: u32,
    /// The partition that it sends on, where the card and not the request decides that.
    pub pkey_index: u16,
    pub sends: Sends,
    pub outgoing: Outgoing,
    pub incoming: Option<Incoming>,
}

/// The Q_Key of QP0 or QP1 (Linux core/mad.c `ib_mad_port_start`).
pub fn qkey_of(role: u32) -> u32 {
    if role == 0 { 0 } else { QP1_QKEY }
}

/// The memory of a special queue pair that the card has yet to be given.
pub struct Rings {
    pub init: QpInit,
    /// Both rings.
    pub memory: Dma,
    pub send_ring: Dma,
    pub record: Dma,
    /// `None` for one that only sends.
    pub incoming: Option<Incoming>,
}

impl<Sends> SpecialQps<Sends> {
    /// Makes the two completion queues. The queue pairs are added afterwards.
    pub fn new(
        function: &Function,
        (port, management): (u8, &Management),
        format: CqeFormat,
        mut create_cq: impl FnMut(&CqInit) -> Result<u32>,
    ) -> Result<Self> {
        let mut create = |entries: u32| {
            let memory = function.ring_memory(entries as usize * format.size())?;
            let init = memory.cq_init(format, management.uar);
            let queue = CompletionQueue::new(format, memory.ring, memory.record);
            create_cq(&init).map(|number| queue.numbered(number))
        };
        let (send_cq, receive_cq) = (create(2 * SEND_ENTRIES)?, create(RECEIVE_COMPLETIONS)?);
        Ok(Self { port, management: management.clone(), all: Vec::new(), send_cq, receive_cq, events: [0; 2] })
    }

    /// For QP0, QP1, or an ordinary datagram pair that sends for QP1.
    pub fn rings(&self, function: &Function, family: Family, qp_type: QpType, send: WqSize) -> Result<Rings> {
        let receive = WqSize::for_receives(if qp_type == QpType::Ud { 0 } else { RECEIVE_ENTRIES }, 2);
        let buffer = QpBuffer::new(family, false, send, receive);
        let memory = function.ring_memory(buffer.size)?;
        let init = QpInit {
            qp_type,
            pd: self.management.pd,
            send_cq: self.send_cq.number(),
            receive_cq: self.receive_cq.number(),
            send,
            receive,
            srq: None,
            pages: memory.pages(),
            record: memory.record.address(),
            uar: self.management.uar,
            user_index: QpInit::NO_USER_INDEX,
            blocks_loopback: false,
            page_offset: 0,
        };
        let RingMemory { ring, record } = memory;
        let queue =
            ReceiveQueue::new(ring.part(buffer.receive_offset, receive.bytes()), receive.stride, record.clone());
        let incoming =
            (receive.entries > 0).then(|| Incoming::new(function, self.management.key, queue)).transpose()?;
        Ok(Rings { init, send_ring: ring.part(buffer.send_offset, send.bytes()), memory: ring, record, incoming })
    }

    /// From reset to RTS (Linux core/mad.c `ib_mad_port_start`).
    pub fn transitions(&self, role: u32, pkey_index: u16) -> [Transition; 3] {
        let attr = QpAttr { port: self.port, pkey_index, qkey: qkey_of(role), ..QpAttr::default() };
        let step = |from, state, mask| Transition { from, attr: QpAttr { state, ..attr }, mask };
        [
            step(QpState::Reset, QpState::Init, QpAttrMask::PKEY_INDEX | QpAttrMask::QKEY),
            step(QpState::Init, QpState::Rtr, QpAttrMask::empty()),
            step(QpState::Rtr, QpState::Rts, QpAttrMask::SQ_PSN),
        ]
    }

    /// Adds one that is ready, and offers its receives.
    pub fn add(&mut self, qp: SpecialQp<Sends>) {
        qp.incoming.iter().for_each(|incoming| incoming.queue.ring_doorbell());
        self.all.push(qp);
    }

    pub fn has_qp(&self, number: u32) -> bool {
        self.all.iter().any(|qp| qp.number == number)
    }

    pub fn has_cq(&self, number: u32) -> bool {
        [self.send_cq.number(), self.receive_cq.number()].contains(&number)
    }

    /// Returns whether the queue is one of these.
    pub fn count_event(&mut self, cq: u32) -> bool {
        for (queue, events) in [&self.send_cq, &self.receive_cq].into_iter().zip(&mut self.events) {
            *events = events.wrapping_add((queue.number() == cq).into());
        }
        self.has_cq(cq)
    }

    /// Asks for events, and says whether nothing has arrived. Sends matter only while some are in flight.
    pub fn arm(&self) -> bool {
        if self.all.iter().any(|qp| qp.outgoing.in_flight() > 0) {
            self.send_cq.arm(self.events[0], &self.management.doorbells);
        }
        self.receive_cq.arm(self.events[1], &self.management.doorbells);
        self.receive_cq.is_empty()
    }

    /// All that send for QP1 share its half of the completion queue.
    pub fn has_room(&self, qp: usize) -> bool {
        let alike = self.all.iter().filter(|other| other.role == self.all[qp].role);
        self.all[qp].outgoing.has_room() && alike.map(|qp| qp.outgoing.in_flight()).sum::<u32>() < SEND_ENTRIES - 1
    }
}

/// The MADs that the card has yet to send.
pub struct Outgoing {
    pub buffers: Dma,
    key: u32,
    limit: u32,
    posted: u32,
    completed: u32,
    /// A send has failed, and the card flushes the rest until it is told to go on.
    pub is_halted: bool,
}

impl Outgoing {
    /// For up to `limit` of the [`SEND_ENTRIES`] at once.
    pub fn new(function: &Function, key: u32, limit: u32) -> Result<Self> {
        let buffers = function.pages(SEND_ENTRIES as usize * MAD_SIZE)?;
        Ok(Self { buffers, key, limit, posted: 0, completed: 0, is_halted: false })
    }

    pub fn in_flight(&self) -> u32 {
        self.posted.wrapping_sub(self.completed)
    }

    fn has_room(&self) -> bool {
        !self.is_halted && self.in_flight() < self.limit
    }

    /// Copies a MAD to where the card can read it, and counts it as posted. That place is its own until it completes.
    ///
    /// # Panics
    ///
    /// If the queue has no room.
    #[inline]
    pub fn stage(&mut self, packet: &Packet) -> Sge {
        assert!(self.has_room(), "room was checked");
        let offset = (self.posted % SEND_ENTRIES) as usize * MAD_SIZE;
        // SAFETY: the last send from this buffer has completed, and the card is told of the next one afterwards.
        unsafe { self.buffers.copy_in(offset, &packet.0) };
        self.posted = self.posted.wrapping_add(1);
        Sge { address: self.buffers.address_of(offset), length: MAD_SIZE as u32, key: self.key }
    }

    /// Frees the oldest send. Returns `false` if `index` is not that one's.
    pub fn complete(&mut self, index: u16, failed: bool) -> bool {
        let is_oldest = self.in_flight() > 0 && u32::from(index) % SEND_ENTRIES == self.completed % SEND_ENTRIES;
        if is_oldest {
            self.completed = self.completed.wrapping_add(1);
            self.is_halted |= failed;
        }
        is_oldest
    }
}

/// The receives, all of which are always posted. An entry of the ring always names the same buffer.
pub struct Incoming {
    queue: ReceiveQueue<Dma>,
    buffers: Dma,
    received: u32,
}

impl Incoming {
    fn new(function: &Function, key: u32, mut queue: ReceiveQueue<Dma>) -> Result<Self> {
        let buffers = function.pages(RECEIVE_ENTRIES as usize * RECEIVE_BUFFER_STRIDE)?;
        let overflow = Sge { address: function.pages(OVERFLOW_SIZE)?.address(), length: OVERFLOW_SIZE as u32, key };
        for index in 0..RECEIVE_ENTRIES as usize {
            let buffer =
                Sge { address: buffers.address_of(index * RECEIVE_BUFFER_STRIDE), length: RECEIVE_SIZE as u32, key };
            // SAFETY: the ring has this many entries. The function keeps the buffers until the card has stopped, and
            // they are only ever copied from.
            unsafe { queue.post(&[buffer, overflow]) };
        }
        Ok(Self { queue, buffers, received: 0 })
    }

    /// Copies the oldest receive out, and gives its buffer back. Receives complete in order.
    #[inline]
    pub fn take(&mut self, global: Option<&mut GlobalHeader>, packet: &mut Packet) {
        let offset = (self.received % RECEIVE_ENTRIES) as usize * RECEIVE_BUFFER_STRIDE;
        if let Some(global) = global {
            self.buffers.read(offset, &mut global.0);
        }
        // SAFETY: the receive has completed, so the card leaves its buffer alone until it is posted again.
        unsafe { self.buffers.copy_out(offset + GlobalHeader::SIZE, &mut packet.0) };
        // The next MAD may land in the buffer as soon as it is posted.
        barrier::from_device();
        self.received = self.received.wrapping_add(1);
        // SAFETY: as in `new`. The receive that has just ended had this entry.
        unsafe { self.queue.post_again() };
        self.queue.ring_doorbell();
    }
}
