//! The event queues, and what their entries mean (core/eq.c, core/events.c, hw/mlx5/main.c `handle_port_change`,
//! hw/mlx5/qpc.c `rsc_event_notifier`).

use control::{PortChanges, PortEvent};
use hw::{Dma, PAGE_SIZE, RegisterPage};
use queues::mlx5::ENTRY_SIZE;
use queues::{EventQueue, Family};

use super::command::Command;
use super::firmware::Firmware;
use super::layouts::{Capabilities, EventEntry, NewRing};
use super::opcodes::{CREATE_EQ, DESTROY_EQ};
use super::pages::PAGE_EVENTS;
use crate::Result;
use crate::common::EVENT_ENTRIES;
use crate::common::driver::{AsyncEvent, QP_EVENTS, QueueId, SRQ_ERROR, SRQ_LIMIT, qp_event};

/// Types of event (device.h `mlx5_event`).
const COMPLETION: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const PAGE_REQUEST: u8 = 0x0b;
const MODULE: u8 = 0x16;
const OVERHEATING: u8 = 0x17;

/// `MLX5_PORT_CHANGE_SUBTYPE_*`.
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const NEW_LID: u8 = 6;
const NEW_PKEYS: u8 = 7;
const NEW_GUIDS: u8 = 8;
const REREGISTER: u8 = 9;
const MODULE_ERROR: u8 = 3;
/// The type of queue that failed, if it is a raw send queue.
const SEND_QUEUE: u8 = 2;

/// The queue for completions and for all other events but requests for pages.
pub struct Events {
    pub number: u8,
    queue: EventQueue<Dma>,
    doorbells: RegisterPage,
}

/// A queue on interrupt vector 0 that gets events of these types, until the card is unloaded.
fn create(firmware: &mut Firmware, uar: u32, entries: u32, types: impl IntoIterator<Item = u8>) -> Result<Events> {
    let ring = firmware.pages(entries as usize * ENTRY_SIZE)?;
    let context = NewRing::default().with_log_entries(entries.ilog2() as u8).with_uar(uar);
    let context = context.with_events(types.into_iter().map(|event_type| 1 << event_type).sum());
    let command = Command::with(CREATE_EQ, &context).listing(&ring.pages(ring.size(), PAGE_SIZE));
    let queue = EventQueue::new(Family::Mlx5, ring, ENTRY_SIZE);
    let number = firmware.create(&command, DESTROY_EQ)? as u8;
    Ok(Events { number, queue: queue.numbered(number), doorbells: firmware.map_uar(uar)? })
}

impl Events {
    /// core/eq.c `create_async_eqs`. Page requests have their own queue, which can be read while a command runs.
    pub fn create(firmware: &mut Firmware, card: &Capabilities, uar: u32) -> Result<Self> {
        let types = (QP_EVENTS.into_iter().map(|known| known.0).chain([PORT_CHANGE, CQ_ERROR, SRQ_ERROR, SRQ_LIMIT]))
            .chain(card.port_module_event().then_some(MODULE))
            .chain(card.temp_warn_event().then_some(OVERHEATING));
        let events = create(firmware, uar, EVENT_ENTRIES, types)?;
        if !card.page_request_disable() {
            let Events { queue, doorbells, .. } = create(firmware, uar, PAGE_EVENTS, [PAGE_REQUEST])?;
            firmware.lent_pages().requests = Some((queue, doorbells));
        }
        Ok(events)
    }

    #[inline]
    pub fn pop(&mut self, card: &str) -> Option<AsyncEvent> {
        self.queue.pop(&self.doorbells).map(|entry| interpret(&EventEntry(entry), card))
    }

    /// Asks for an interrupt when there is an entry that has not been taken, and says whether there is none.
    pub fn arm(&self) -> bool {
        self.queue.arm(&self.doorbells);
        self.queue.is_empty()
    }
}

fn interpret(entry: &EventEntry, card: &str) -> AsyncEvent {
    match (entry.kind(), qp_event(entry.kind())) {
        (_, Some(event)) if entry.queue_type() == SEND_QUEUE => {
            return AsyncEvent::Qp(QueueId::RawSq(entry.queue()), event);
        }
        (_, Some(event)) => return AsyncEvent::Qp(QueueId::Qp(entry.queue()), event),
        (COMPLETION, _) => return AsyncEvent::Completion(entry.queue()),
        (CQ_ERROR, _) => return AsyncEvent::CqError(entry.failed_cq()),
        (SRQ_ERROR, _) => return AsyncEvent::SrqError(entry.queue()),
        (SRQ_LIMIT, _) => return AsyncEvent::SrqLimitReached(entry.queue()),
        (PORT_CHANGE, _) => {
            return AsyncEvent::Port(match entry.subtype() {
                PORT_DOWN => PortEvent::Down(entry.port()),
                PORT_ACTIVE => PortEvent::Active(entry.port()),
                NEW_LID => PortEvent::Changed(entry.port(), PortChanges::LID),
                NEW_PKEYS => PortEvent::Changed(entry.port(), PortChanges::PKEYS),
                NEW_GUIDS => PortEvent::Changed(entry.port(), PortChanges::GIDS),
                REREGISTER => PortEvent::Changed(entry.port(), PortChanges::REREGISTER),
                _ => PortEvent::Changed(entry.port(), PortChanges::empty()),
            });
        }
        (OVERHEATING, _) => tracing::error!("{card}: the card is overheating"),
        (MODULE, _) if entry.module_status() == MODULE_ERROR => {
            tracing::warn!("{card}: the port has a bad or unsupported cable");
        }
        (other, _) => tracing::debug!("{card}: event {other:#04x} is ignored"),
    }
    AsyncEvent::Handled
}
