//! The event queues (Linux mlx4/eq.c).

use control::{PortChanges, PortEvent};
use hw::{Dma, PAGE_SIZE, RegisterPage};
use queues::{EventQueue, Family};

use super::firmware::Command;
use super::hca::{Hca, WITHOUT_OUTPUT};
use super::hcr::{COMMAND_EVENT, CommandEvents};
use super::layouts::{EqContext, EventEntry};
use super::opcodes::{HW2SW_EQ, MAP_EQ, SW2HW_EQ};
use crate::Result;
use crate::common::EVENT_ENTRIES;
use crate::common::driver::{AsyncEvent, QP_EVENTS, QueueId, SRQ_ERROR, SRQ_LIMIT, qp_event};

/// Types of event (`mlx4_event` of include/linux/mlx4/device.h).
const COMPLETION: u8 = 0x00;
const CQ_ERROR: u8 = 0x04;
const PORT_CHANGE: u8 = 0x09;
const OVERHEATING: u8 = 0x1b;
const PORT_MANAGEMENT: u8 = 0x1d;
const BAD_CABLE: u8 = 0x3e;
/// The subtype of a port change that is not a link coming up.
const PORT_DOWN: u8 = 1;

const EQ_ARMED: u8 = 9;
const EQ_FIRED: u8 = 10;
const UNMAP_EVENTS: u32 = 1 << 31;
/// More than `MLX4_NUM_SPARE_EQE`.
const COMMAND_ENTRIES: u32 = 256;

/// A queue on interrupt vector 0 that gets events of these types, until the card is unloaded.
fn create(
    hca: &mut Hca,
    number: u8,
    entries: u32,
    is_armed: bool,
    types: impl IntoIterator<Item = u8>,
) -> Result<(EventQueue<Dma>, RegisterPage)> {
    let stride = if hca.capabilities.large_eqes() { 64 } else { 32 };
    let ring = hca.firmware.pages(entries as usize * stride)?;
    let translations = hca.translate(&ring.pages(ring.size(), PAGE_SIZE))?;
    let queue = EventQueue::new(Family::Mlx4, ring, stride).numbered(number);
    let context = EqContext::default()
        .with_state(if is_armed { EQ_ARMED } else { EQ_FIRED })
        .with_log_entries(entries.ilog2() as u8)
        .with_mtt_offset(translations.offset);
    hca.firmware.send(Command::new(SW2HW_EQ).on(number), &context)?;
    hca.firmware.on_unload(Command::new(HW2SW_EQ).op_mod(WITHOUT_OUTPUT).on(number));
    let map = Command::new(MAP_EQ).with(types.into_iter().map(|event_type| 1u64 << event_type).sum());
    hca.firmware.run(map.on(number))?;
    hca.firmware.on_unload(map.on(UNMAP_EVENTS | u32::from(number)));
    Ok((queue, hca.map_uar(queues::mlx4::eq_uar(number))?))
}

/// From now on commands end with an event, so each channel can have one running (Linux `mlx4_cmd_use_events`).
pub fn use_for_commands(hca: &mut Hca, max_commands: usize) -> Result<()> {
    let (queue, doorbells) = create(hca, hca.first_eq + 1, COMMAND_ENTRIES, false, [COMMAND_EVENT])?;
    hca.firmware.use_events(CommandEvents::new(queue, doorbells, max_commands));
    Ok(())
}

/// The queue for completions and for all other events but those of commands.
pub struct Events {
    queue: EventQueue<Dma>,
    doorbells: RegisterPage,
    has_interrupt: bool,
    qp_table_size: u32,
}

impl Events {
    /// Without MSI-X it is never armed, as in iPXE's `hermon_create_eq`. It would raise the interrupt pin, which nobody
    /// clears and which these cards cannot mask (Linux pci/quirks.c `mellanox_broken_intx_devs`).
    pub fn create(hca: &mut Hca, has_interrupt: bool) -> Result<Self> {
        let types = (QP_EVENTS.into_iter().map(|known| known.0).chain([
            CQ_ERROR,
            SRQ_ERROR,
            SRQ_LIMIT,
            PORT_CHANGE,
            OVERHEATING,
        ]))
        .chain(hca.capabilities.port_management_events().then_some(PORT_MANAGEMENT))
        .chain(hca.capabilities.cable_events().then_some(BAD_CABLE));
        let (queue, doorbells) = create(hca, hca.first_eq, EVENT_ENTRIES, has_interrupt, types)?;
        Ok(Self { queue, doorbells, has_interrupt, qp_table_size: hca.qp_table_size() })
    }

    #[inline]
    pub fn pop(&mut self, card: &str) -> Option<AsyncEvent> {
        self.queue.pop(&self.doorbells).map(|entry| interpret(&EventEntry(entry), self.qp_table_size, card))
    }

    /// Asks for an interrupt when there is an entry that has not been taken, and says whether there is none.
    pub fn arm(&self) -> bool {
        if self.has_interrupt {
            self.queue.arm(&self.doorbells);
        }
        self.queue.is_empty()
    }
}

/// `mlx4_eq_int`. Only the low bits of a queue pair's number count in an event (qp.h `__mlx4_qp_lookup`).
fn interpret(entry: &EventEntry, qp_table_size: u32, card: &str) -> AsyncEvent {
    match (entry.kind(), qp_event(entry.kind())) {
        (_, Some(event)) => return AsyncEvent::Qp(QueueId::Qp(entry.queue() % qp_table_size), event),
        (COMPLETION, _) => return AsyncEvent::Completion(entry.queue()),
        (CQ_ERROR, _) => return AsyncEvent::CqError(entry.queue()),
        (SRQ_ERROR, _) => return AsyncEvent::SrqError(entry.queue()),
        (SRQ_LIMIT, _) => return AsyncEvent::SrqLimitReached(entry.queue()),
        (PORT_CHANGE, _) if entry.subtype() == PORT_DOWN => {
            return AsyncEvent::Port(PortEvent::Down(entry.changed_port()));
        }
        (PORT_CHANGE, _) => return AsyncEvent::Port(PortEvent::Active(entry.changed_port())),
        (PORT_MANAGEMENT, _) => return AsyncEvent::Port(PortEvent::Changed(entry.managed_port(), changes(entry))),
        (OVERHEATING, _) => tracing::error!("{card}: the card is overheating, at {} °C", entry.temperature()),
        (BAD_CABLE, _) => tracing::warn!("{card}: port {} has a bad or unsupported cable", entry.managed_port()),
        (other, _) => tracing::debug!("{card}: event {other:#04x} is ignored"),
    }
    AsyncEvent::Handled
}

/// Linux hw/mlx4/mad.c `handle_port_mgmt_change_event`; `MLX4_DEV_PMC_SUBTYPE_*` and `MLX4_EQ_PORT_INFO_*` of device.h.
fn changes(entry: &EventEntry) -> PortChanges {
    let of_port_info = [PortChanges::SM, PortChanges::GIDS, PortChanges::LID, PortChanges::REREGISTER, PortChanges::SM];
    let has_changed = |(bit, _): &(u32, _)| entry.changed_attributes() >> bit & 1 == 1;
    match entry.subtype() {
        0x14 => PortChanges::GIDS,
        0x15 => (0..).zip(of_port_info).filter(has_changed).map(|(_, change)| change).collect(),
        0x16 => PortChanges::PKEYS,
        _ => PortChanges::empty(),
    }
}

#[cfg(test)]
mod tests {
    use control::QpEvent;

    use super::*;

    #[test]
    fn an_event_finds_its_queue_pair_with_or_without_the_high_bits_of_the_number() {
        for high in [0, 0x03, 0x83] {
            let mut entry = [0; 32];
            entry[..8].copy_from_slice(&[0, 0x13, 0, 0, 0, high, 0x01, 0x48]);
            let event = interpret(&EventEntry(entry), 1 << 16, "card");
            assert!(matches!(event, AsyncEvent::Qp(QueueId::Qp(0x148), QpEvent::LastWqeReached)));
        }
    }
}
