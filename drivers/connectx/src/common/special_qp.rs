//! The buffers and bookkeeping of a queue pair that carries MADs.

use hw::barrier;
use mad::{Layout, MAD_SIZE, Packet, QP1_QKEY};

use super::segments::DataSegment;
use crate::Result;
use crate::dma::Buffer;
use crate::function::Function;
use crate::headers::GlobalHeader;

pub const SEND_ENTRIES: u32 = 256;
pub const RECEIVE_ENTRIES: u32 = 512;
/// Every receive starts with room for a GRH.
const RECEIVE_SIZE: usize = GlobalHeader::SIZE + MAD_SIZE;
const RECEIVE_BUFFER_STRIDE: usize = RECEIVE_SIZE.next_multiple_of(64);
/// A receive has a second segment, which all share, for the rest of a packet as long as the largest MTU. A packet
/// that did not fit would put the queue pair in the error state, and any host on the fabric can send one.
pub const RECEIVE_STRIDE: usize = 2 * DataSegment::SIZE;
const OVERFLOW_SIZE: usize = 4096;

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

/// The MADs that the card has yet to send.
pub struct Outgoing {
    buffers: Buffer,
    key: u32,
    limit: u32,
    posted: u32,
    completed: u32,
    /// A send has failed, and the card flushes the rest until it is told to go on.
    pub is_halted: bool,
}

impl Outgoing {
    /// For up to `limit` of the [`SEND_ENTRIES`] at once.
    pub fn new(function: &mut Function, key: u32, limit: u32) -> Result<Self> {
        let buffers = function.pages(SEND_ENTRIES as usize * MAD_SIZE)?;
        Ok(Self { buffers, key, limit, posted: 0, completed: 0, is_halted: false })
    }

    pub fn in_flight(&self) -> u32 {
        self.posted.wrapping_sub(self.completed)
    }

    pub fn has_room(&self) -> bool {
        !self.is_halted && self.in_flight() < self.limit
    }

    /// Copies a MAD to where the card can read it, and counts it as posted.
    pub fn stage(&mut self, packet: &Packet) -> DataSegment {
        let offset = (self.posted % SEND_ENTRIES) as usize * MAD_SIZE;
        self.buffers.store(offset, packet);
        self.posted = self.posted.wrapping_add(1);
        DataSegment::new(self.buffers.address_of(offset), MAD_SIZE as u32, self.key)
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

/// The receives, all of which are always posted.
pub struct Incoming {
    buffers: Buffer,
    record: Buffer,
    received: u32,
}

impl Incoming {
    /// An entry of `ring` always names the same buffer, so posting it again takes only the doorbell record.
    pub fn new(function: &mut Function, key: u32, ring: &Buffer, record: Buffer) -> Result<Self> {
        let buffers = function.pages(RECEIVE_ENTRIES as usize * RECEIVE_BUFFER_STRIDE)?;
        let overflow = DataSegment::new(function.pages(OVERFLOW_SIZE)?.address(), OVERFLOW_SIZE as u32, key);
        for index in 0..RECEIVE_ENTRIES as usize {
            let address = buffers.address_of(index * RECEIVE_BUFFER_STRIDE);
            ring.store(index * RECEIVE_STRIDE, &DataSegment::new(address, RECEIVE_SIZE as u32, key));
            ring.store(index * RECEIVE_STRIDE + DataSegment::SIZE, &overflow);
        }
        Ok(Self { buffers, record, received: 0 })
    }

    /// Tells the card of the free entries. The queue pair must have left the reset state.
    pub fn offer(&self) {
        barrier::to_device();
        self.record.write_be32(0, self.received.wrapping_add(RECEIVE_ENTRIES) & 0xffff);
    }

    /// Copies the oldest receive out, and gives its buffer back. Receives complete in order.
    pub fn take(&mut self, global: Option<&mut GlobalHeader>, packet: &mut Packet) {
        let offset = (self.received % RECEIVE_ENTRIES) as usize * RECEIVE_BUFFER_STRIDE;
        if let Some(global) = global {
            self.buffers.read(offset, &mut global.0);
        }
        self.buffers.read(offset + GlobalHeader::SIZE, &mut packet.0);
        barrier::from_device();
        self.received = self.received.wrapping_add(1);
        self.offer();
    }
}
