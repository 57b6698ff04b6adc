//! All of a driver that is the same for both families: the [`Card`](crate::Card), its wires and its verbs.
//!
//! A family boots its firmware, and then supplies what differs through [`Driver`] and [`verbs::Objects`].

mod adapter;
mod card;
mod infiniband;
pub mod segments;
pub mod special_qp;
pub mod verbs;

use mad::{Address, LinkLayer, Packet, PortState, PortStatus, physical_state};

pub use self::card::{Identity, Loaded};
pub use self::infiniband::{Port, RECEIVE_COMPLETIONS};
use crate::function::Function;
use crate::headers::GlobalHeader;
use crate::port_tables::Agent;
use crate::{Event, Result};

pub const ETHERNET_MTU: u16 = 1500;
pub const EVENT_ENTRIES: u32 = 4096;
const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

/// A booted card of one family.
pub trait Driver: Send + Sized + 'static {
    type Completions: Completions;
    /// The send ring of a special queue pair.
    type Sends: Send;
    /// How far a completion's index moves on with each MAD sent.
    const INDEXES_PER_MAD: u16;

    fn function(&mut self) -> &mut Function;

    fn agent(&mut self) -> &mut impl Agent;

    fn check_health(&mut self) -> Result<()>;

    /// Undoes the load. Whatever the result, the card is stopped.
    fn shut_down(&mut self) -> Result<()>;

    /// Takes an entry of the event queue. Without one, this only reads memory.
    fn next_news(&mut self) -> Result<Option<News>>;

    /// Asks for an interrupt at the next event, and says whether none is waiting.
    fn arm_events(&mut self) -> bool;

    /// Whether events tell of every change that a subnet manager makes to a port.
    fn reports_every_change(&self) -> bool;

    fn ethernet_link(&mut self, port: u8) -> Result<EthernetLink>;

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()>;

    /// Gives firmware a request with its keys checked. Firmware drops one by failing the command.
    fn relay(&mut self, port: u8, from: &Address, global: Option<GlobalHeader>, request: &Packet) -> Result<Packet>;

    /// Which of the port's queue pairs sends for QP1 on a partition.
    fn general_qp(&mut self, _port: &mut Port<Self>, _pkey_index: u16) -> Result<usize> {
        Ok(1)
    }

    /// Writes a request on a queue pair that has room. Returns `false` if no lane, P_Key or GID fits the address.
    fn post(&mut self, port: &mut Port<Self>, qp: usize, to: &Address, packet: &Packet) -> Result<bool>;

    /// Rings the doorbell, if anything has been posted since the last time.
    fn announce(sends: &mut Self::Sends);

    /// Restarts a send queue that an error has halted.
    fn resume(&mut self, sends: &Self::Sends) -> Result<()>;

    /// Whether a MAD that the card delivered is only a notice of what firmware has sent itself.
    fn is_echo(_from: &Address, _packet: &Packet) -> bool {
        false
    }
}

/// An event, as far as anything acts on it.
pub enum News {
    /// Of the completion queue with this number.
    Completion(u32),
    /// A queue pair has failed, with this type of event.
    QpError {
        qp: u32,
        kind: u8,
    },
    CqError(u32),
    Port(Event),
    /// The driver has dealt with it.
    Nothing,
}

/// A completion queue.
pub trait Completions: Send + 'static {
    fn number(&self) -> u32;

    fn is_empty(&self) -> bool;

    fn pop(&mut self) -> Option<Completed>;

    /// Asks for an event when there is an entry that has not been taken. By the count of its `events` so far, the card
    /// tells a new request from a repeated one.
    fn arm(&self, events: u32);
}

/// A completion. The fields after `error` count only for a receive that has none.
pub struct Completed {
    /// The number of its queue pair, or the user index of a raw one on mlx5.
    pub qp: u32,
    pub is_send: bool,
    /// Where a send was in its ring.
    pub index: u16,
    pub error: Option<Syndrome>,
    pub length: u32,
    pub immediate: Option<u32>,
    pub was_write: bool,
    pub source_qp: u32,
    pub source_lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub has_global_header: bool,
    pub partition: Partition,
}

/// How a card names the partition of what QP1 received.
pub enum Partition {
    Index(u16),
    Key(u16),
}

/// Why a request failed. The codes are the same in Linux's include/linux/mlx4/cq.h and mlx5/cq.h.
#[derive(Clone, Copy)]
pub struct Syndrome {
    pub code: u8,
    pub vendor: u8,
}

impl Syndrome {
    pub const FLUSHED: u8 = 0x05;
}

pub struct EthernetLink {
    pub is_up: bool,
    /// In the low 48 bits.
    pub mac: u64,
}

impl EthernetLink {
    /// As Linux's hw/mlx4/main.c `eth_link_query_port` reports it, with the EUI-64 of the MAC address for a GUID.
    fn status(&self, number: u8) -> PortStatus {
        let (state, physical_state) = match self.is_up {
            true => (PortState::Active, physical_state::LINK_UP),
            false => (PortState::Down, physical_state::DISABLED),
        };
        let guid = ((self.mac >> 24) << 40 | 0xfffe << 24 | self.mac & 0xff_ffff) ^ 2 << 56;
        let (link_layer, gid_prefix) = (LinkLayer::Ethernet, LINK_LOCAL_PREFIX);
        PortStatus { number, link_layer, state, physical_state, gid_prefix, guid, ..PortStatus::default() }
    }
}
