//! What each family supplies.

use control::{CqInit, CqRing, CreatedQp, MrInit, MwType, PortChanges, PortEvent, QpAttr, QpEvent, QpInit, SrqInit};
use hw::RegisterPage;
use mad::{Address, LinkLayer, Packet, PortState, PortStatus, physical_state};

use super::function::Function;
use super::headers::GlobalHeader;
use super::port_tables::{Agent, PortTables};
use super::qp::Transition;
use super::special_qp::{SpecialQp, SpecialQps};
use crate::Result;

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

/// One thread's way to firmware. It runs one command at a time, and waits for no other channel's.
pub trait Channel: Agent {
    fn function(&self) -> &Function;

    fn ethernet_link(&mut self, port: u8) -> Result<EthernetLink>;
}

/// The half of a card that moves MADs and reads events.
pub trait MadDriver: Send + Sized + 'static {
    /// The send queue of a special queue pair.
    type Sends: Send;
    /// How far a completion's index moves on with each MAD sent.
    const INDEXES_PER_MAD: u16;

    fn channel(&mut self) -> &mut impl Channel;

    fn check_health(&mut self) -> Result<()>;

    /// Destroys what this half has made since the load.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes an entry of the event queue. Without one, this only reads memory.
    fn next_event(&mut self) -> Option<AsyncEvent>;

    /// Gives firmware what it has asked of the host. If it has asked nothing, this only reads memory.
    fn serve_firmware(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asks for an interrupt at the next event, and says whether none is waiting.
    fn arm_events(&mut self) -> bool;

    /// What a subnet manager can change without an event. `None` if events tell of everything.
    fn unreported_changes(&self) -> Option<PortChanges>;

    fn set_is_sm(&mut self, port: u8, is_sm: bool) -> Result<()>;

    /// Gives firmware a request with its keys checked. Firmware drops one by failing the command.
    fn relay(&mut self, port: u8, from: &Address, global: Option<GlobalHeader>, request: &Packet) -> Result<Packet>;

    /// Which of the port's queue pairs sends for QP1 on a partition. `None` if none can for now.
    fn gsi_sender(
        &mut self,
        _: &mut SpecialQps<Self::Sends>,
        _: &mut PortTables,
        _pkey_index: u16,
    ) -> Result<Option<usize>> {
        Ok(Some(1))
    }

    /// Writes a request on a queue pair that has room. Returns `false` if no VL, P_Key or GID fits the address.
    fn post(
        &mut self,
        qp: &mut SpecialQp<Self::Sends>,
        tables: &mut PortTables,
        to: &Address,
        packet: &Packet,
    ) -> Result<bool>;

    /// Starts what has been posted since the last time, if anything.
    fn ring_doorbell(sends: &mut Self::Sends, uar: &RegisterPage);

    /// Changes the state of a special queue pair.
    fn modify_qp(&mut self, sends: &Self::Sends, transition: &Transition) -> Result<()>;

    /// Whether a MAD that the card delivered is only a notice of what firmware has sent itself.
    fn is_echo(_from: &Address, _packet: &Packet) -> bool {
        false
    }
}

/// The half of a card that makes clients' objects. Their attributes have been checked.
///
/// Each call notes in `held` what it takes of the card, as it goes, so that a failure halfway can be undone.
pub trait VerbsDriver: Send + 'static {
    type Held: Default + Send;
    /// What the transitions of a queue pair need to know.
    type Qp: Send;
    /// The BAR that has the UAR pages.
    const UAR_BAR: u8;

    fn channel(&mut self) -> &mut impl Channel;

    /// Gives it all back. After an error, `held` has what is left.
    fn release(&mut self, held: &mut Self::Held) -> Result<()>;

    fn alloc_uar(&mut self, held: &mut Self::Held) -> Result<u32>;

    fn map_uar(&self, uar: u32) -> Result<RegisterPage>;

    fn alloc_pd(&mut self, held: &mut Self::Held) -> Result<u32>;

    /// Returns the key, of which software chooses `tag`.
    fn reg_mr(&mut self, held: &mut Self::Held, init: &MrInit, tag: u8) -> Result<u32>;

    fn alloc_mw(&mut self, held: &mut Self::Held, pd: u32, mw_type: MwType, tag: u8) -> Result<u32>;

    fn create_cq(&mut self, held: &mut Self::Held, init: &CqInit) -> Result<u32>;

    fn resize_cq(&mut self, held: &mut Self::Held, cq: u32, ring: &CqRing) -> Result<()>;

    fn alloc_xrcd(&mut self, held: &mut Self::Held) -> Result<u32>;

    fn create_srq(&mut self, held: &mut Self::Held, init: &SrqInit) -> Result<u32>;

    fn arm_srq(&mut self, srq: u32, is_xrc: bool, limit: u16) -> Result<()>;

    fn query_srq(&mut self, srq: u32, is_xrc: bool) -> Result<u16>;

    /// Either end of XRC comes with a domain, and with a placeholder for its SRQ.
    fn create_qp(&mut self, held: &mut Self::Held, init: &QpInit, xrcd: Option<u32>) -> Result<(Self::Qp, CreatedQp)>;

    /// What an [`AsyncEvent`] calls a queue pair.
    fn number_in_events(&self, qp: u32) -> u32 {
        qp
    }

    /// Attaches a queue pair to a multicast group, or detaches it. That is a change.
    fn set_membership(&mut self, qp: &Self::Qp, gid: u128, is_member: bool) -> Result<()>;

    fn modify_qp(&mut self, qp: &mut Self::Qp, transition: &Transition) -> Result<()>;

    /// `None` if the card keeps no attributes for its type.
    fn query_qp(&mut self, qp: &Self::Qp) -> Result<Option<QpAttr>>;

    /// The number that steers frames to a raw packet queue pair.
    fn steering_target(qp: &Self::Qp) -> u32;

    /// Copies every frame of a port to these targets, and to no others.
    fn steer(&mut self, port: u8, targets: &[u32]) -> Result<()>;

    /// Undoes the load. Whatever the result, the card is stopped.
    fn shut_down(&mut self) -> Result<()>;
}

/// An entry of the event queue, as far as anything acts on it.
pub enum AsyncEvent {
    /// Of the completion queue with this number.
    Completion(u32),
    CqError(u32),
    Qp(QueueId, QpEvent),
    SrqLimitReached(u32),
    SrqError(u32),
    Port(PortEvent),
    /// The driver has dealt with it.
    Handled,
}

/// What an event names. The send queue of a raw mlx5 pair is an object of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QueueId {
    Cq(u32),
    Qp(u32),
    RawSq(u32),
    Srq(u32),
}

/// The types of event that tell of a queue pair. Both families number them alike (`mlx4_event` and `mlx5_event` of
/// device.h).
pub const QP_EVENTS: [(u8, QpEvent); 8] = [
    (0x01, QpEvent::PathMigrated),
    (0x02, QpEvent::CommunicationEstablished),
    (0x03, QpEvent::SqDrained),
    (0x05, QpEvent::Fatal),
    (0x07, QpEvent::PathMigrationError),
    (0x10, QpEvent::RequestError),
    (0x11, QpEvent::AccessError),
    (0x13, QpEvent::LastWqeReached),
];
pub const SRQ_ERROR: u8 = 0x12;
pub const SRQ_LIMIT: u8 = 0x14;

pub fn qp_event(event_type: u8) -> Option<QpEvent> {
    QP_EVENTS.iter().find(|known| known.0 == event_type).map(|known| known.1)
}

pub struct EthernetLink {
    pub is_up: bool,
    /// In the low 48 bits.
    pub mac: u64,
}

impl EthernetLink {
    /// As Linux's hw/mlx4/main.c `eth_link_query_port` reports it, with the EUI-64 of the MAC address for a GUID.
    pub fn status(&self, number: u8) -> PortStatus {
        let (state, physical_state) = match self.is_up {
            true => (PortState::Active, physical_state::LINK_UP),
            false => (PortState::Down, physical_state::DISABLED),
        };
        let guid = ((self.mac >> 24) << 40 | 0xfffe << 24 | self.mac & 0xff_ffff) ^ 2 << 56;
        let (link_layer, gid_prefix) = (LinkLayer::Ethernet, LINK_LOCAL_PREFIX);
        PortStatus { number, link_layer, state, physical_state, gid_prefix, guid, ..PortStatus::default() }
    }
}
