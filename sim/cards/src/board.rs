//! What every modelled card has, whatever its chip: a place on the bus, a place in the fabric and a record.

use std::ops::Range;
use std::time::Duration;

use mad::{MAD_SIZE, Time};

use super::bus::Bus;
use super::bytes::be64;
use super::config::{CONFIG_SIZE, Config, Shape};
use super::record::{Counts, Record, Rule, Verdict, refusal, require};
use super::{Cable, Fault, PortType, Setup};
use sim::{CardPorts, Frame, MadSource, PortEvent};

pub(crate) struct Board {
    pub shape: &'static Shape,
    pub device_id: u16,
    pub card: CardPorts,
    pub bus: Bus,
    pub config: Config,
    pub cables: [Cable; 2],
    /// The type that each port came up as, each time.
    pub history: [Vec<PortType>; 2],
    /// The number of a command to come, and what happens to it.
    pub fault: Option<(u64, Fault)>,
    /// After a catastrophic error nothing but the registers works, until a reset.
    pub dead: bool,
    pub record: Record,
    /// Queue pairs that have just had a completion for a failed completion queue.
    pub lost_completions: Vec<u32>,
    /// Whether the driver runs in a virtual machine: beside the model, in real time, with emulated BARs.
    pub in_guest: bool,
    /// The chip has no deadline before this.
    pub next_timeout: Time,
    /// When the fabric was last asked to wake the card.
    alarm: Time,
    /// These two are reused, so that a packet costs no allocation.
    frame: Frame,
    pub scratch: Vec<u8>,
}

impl Board {
    pub fn new(card: CardPorts, setup: Setup) -> Self {
        let (shape, device_id) = (setup.profile.shape(), setup.profile.device_id);
        let mut config = Config::new(shape, device_id);
        config.assign_addresses();
        Self {
            shape,
            device_id,
            card,
            bus: Bus::default(),
            config,
            cables: setup.cables,
            history: Default::default(),
            fault: None,
            dead: false,
            record: Record { keep: setup.record, trace: setup.trace, ..Record::default() },
            lost_completions: Vec::new(),
            in_guest: false,
            next_timeout: Time::NEVER,
            alarm: Time::NEVER,
            frame: Frame::default(),
            scratch: Vec::new(),
        }
    }

    /// Whether the card can write to the host by itself.
    pub fn is_live(&self) -> bool {
        self.bus.master && !self.dead
    }

    pub fn note_reset(&mut self) {
        self.dead = false;
        self.config.assert_pin(false);
        self.record.reset();
    }

    /// Counts a command that begins, and gives the fault that was ordered for it.
    pub fn count_command(&mut self) -> Option<Fault> {
        let number = self.record.counts.commands;
        self.record.counts.commands += 1;
        self.fault.take_if(|(at, _)| *at == number).map(|(_, fault)| fault)
    }

    pub fn counts(&self) -> Counts {
        let (dma_mappings, dma_bytes) = self.bus.mapped();
        Counts { dma_mappings, dma_bytes, ..self.record.counts }
    }

    pub fn interrupt(&mut self, vector: usize) {
        if self.config.msix_enabled() {
            self.bus.signal_vector(vector);
        } else {
            self.config.assert_pin(true);
            self.unmask_pin();
        }
    }

    /// The host has served the interrupt pin and listens to it again.
    pub fn unmask_pin(&mut self) {
        if self.config.pin_active() {
            self.bus.signal_pin();
        }
    }

    /// Asks the port's own agent for the block of GUIDInfo, since the subnet manager may have set aliases.
    pub fn gid(&self, port: u8, index: u8) -> u128 {
        let mut mad = [0; MAD_SIZE];
        mad[..4].fill(1);
        [mad[17], mad[23]] = [0x14, index / 8];
        self.card.process_mad(port, &mut mad, MadSource { check_m_key: false, source_lid: None });
        u128::from(self.card.port_info(port).gid_prefix()) << 64
            | u128::from(be64(&mad, 64 + 8 * usize::from(index % 8)))
    }

    /// Cards make a port's MAC from its GUID, less the middle two bytes. It must not be a group address.
    pub fn mac(&self, port: u8) -> u64 {
        let guid = self.card.port_guid(port);
        (guid >> 40 << 24 | guid & 0xff_ffff) & !(1 << 40)
    }

    fn require_decoded(&self, bar: u8, offset: usize, len: usize, narrow: bool) -> Verdict {
        let decoded = self.config.memory_enabled() && (self.in_guest || self.config.has_addresses());
        require!(decoded, Rule::OutOfOrder, "BAR {bar} was used before configuration space was restored");
        let inside = offset < self.shape.bar_size(bar);
        let whole_words = (matches!(len, 4 | 8) || narrow && matches!(len, 1 | 2)) && offset.is_multiple_of(len);
        require!(inside && whole_words, Rule::BadRegisterAccess, "{len} bytes at {offset:#x} of BAR {bar}");
        Ok(())
    }
}

/// What differs between the families.
pub(crate) trait Chip: Send {
    fn board(&mut self) -> &mut Board;

    /// One aligned word of configuration space.
    fn read_config(&mut self, offset: usize) -> u32;
    /// Writes the bits of `mask` in one aligned word.
    fn write_config(&mut self, offset: usize, value: u32, mask: u32) -> Verdict;
    fn read_bar(&mut self, bar: u8, offset: usize) -> Verdict<u32>;
    /// `data` is four or eight bytes, aligned.
    fn write_bar(&mut self, bar: u8, offset: usize, data: &[u8]) -> Verdict;
    /// A reset by the bus's means, which keeps configuration space.
    fn reset_function(&mut self);
    /// A reset that starts the firmware from flash.
    fn reboot(&mut self) {
        self.reset_function();
    }

    /// A driver in this process has waited so long.
    fn elapse(&mut self, duration: Duration);
    /// Whether `polled` should be called for each read of DMA memory by such a driver.
    fn counts_polls(&self) -> bool {
        false
    }
    fn polled(&mut self, _addresses: Range<u64>) {}
    fn take_frame(&mut self, frame: &Frame);
    fn take_event(&mut self, event: PortEvent);
    /// Send doorbells were rung on this UAR page, but the card does not know which.
    fn find_sends(&mut self, uar: u32);
    /// The same for doorbells that arm a CQ.
    fn find_armings(&mut self, uar: u32);
    /// Does what is due, and says when the next thing will be.
    fn run_timers(&mut self, now: Time) -> Time;
    /// The port's cable has changed, or the card has died.
    fn refresh_link(&mut self, port: u8);
    /// Reports an access violation of a completion queue, which takes no more entries.
    fn fail_completion_queue(&mut self, number: u32);
    /// Reports a catastrophic error of a queue pair that is running, and takes it to the error state.
    fn fail_queue_pair(&mut self, number: u32) -> Verdict;

    /// Whether the firmware holds any of these bus addresses.
    fn holds(&self, range: &Range<u64>) -> bool;
    fn counts(&self) -> Counts;
    fn is_owned(&self) -> bool;
}

impl dyn Chip {
    /// Takes what the fabric has for the card.
    pub(super) fn service(&mut self) {
        while let Some(event) = self.board().card.next_event() {
            self.take_event(event);
        }
        let mut frame = std::mem::take(&mut self.board().frame);
        while self.board().card.receive(&mut frame) {
            self.take_frame(&frame);
        }
        self.board().frame = frame;
    }

    /// A QP that completes to a failed CQ fails too (InfiniBand's "local work queue catastrophic error"). That cannot
    /// be done on the spot, since the QP is in the middle of its work then.
    pub(super) fn fail_queue_pairs_that_lost_completions(&mut self) {
        while let Some(number) = self.board().lost_completions.pop() {
            let verdict = self.fail_queue_pair(number);
            self.board().record.check(verdict);
        }
    }

    /// Runs the timers that are due, and has the fabric wake the card for the next.
    pub(super) fn keep_time(&mut self) {
        let board = self.board();
        if board.next_timeout == Time::NEVER || !board.is_live() {
            return;
        }
        let now = board.card.simulator().now();
        if board.next_timeout <= now {
            self.board().next_timeout = self.run_timers(now);
        }
        let board = self.board();
        if board.next_timeout != Time::NEVER && board.next_timeout != board.alarm {
            board.alarm = board.next_timeout;
            board.card.wake_at(board.alarm);
        }
    }

    /// Leaves the card as a new host would find it.
    pub fn power_cycle(&mut self) {
        self.reboot();
        let board = self.board();
        board.config = Config::new(board.shape, board.device_id);
        board.bus.master = false;
    }

    pub fn on_config_read(&mut self, offset: usize, data: &mut [u8]) {
        if offset.saturating_add(data.len()) > CONFIG_SIZE {
            return data.fill(0xff);
        }
        // Reading a word can have an effect, so each is read once.
        let mut word = [0; 4];
        for (at, byte) in (offset..).zip(data) {
            if at == offset || at.is_multiple_of(4) {
                word = self.read_config(at & !3).to_le_bytes();
            }
            *byte = word[at % 4];
        }
    }

    pub fn on_config_write(&mut self, offset: usize, data: &[u8]) {
        let (first, len) = (offset % 4, data.len());
        let verdict = if first + len <= 4 {
            let (mut value, mut mask) = ([0; 4], [0; 4]);
            value[first..first + len].copy_from_slice(data);
            mask[first..first + len].fill(0xff);
            self.write_config(offset - first, u32::from_le_bytes(value), u32::from_le_bytes(mask))
        } else {
            Err(refusal!(Rule::BadRegisterAccess, "{len} bytes written at {offset:#x} of configuration space"))
        };
        let board = self.board();
        board.bus.master = board.config.bus_master();
        board.record.check(verdict);
    }

    pub fn on_bar_read(&mut self, bar: u8, offset: usize, data: &mut [u8]) {
        self.board().record.counts.register_reads += 1;
        let narrow = self.board().shape.narrow_reads;
        let verdict = self.board().require_decoded(bar, offset, data.len(), narrow).and_then(|()| {
            (offset..).step_by(4).zip(data.chunks_mut(4)).try_for_each(|(at, word)| {
                self.read_bar(bar, at & !3)
                    .map(|value| word.copy_from_slice(&value.to_be_bytes()[at % 4..][..word.len()]))
            })
        });
        if let Err(refusal) = verdict {
            self.board().record.refuse(refusal);
            data.fill(0xff);
        }
    }

    pub fn on_bar_write(&mut self, bar: u8, offset: usize, data: &[u8]) {
        self.board().record.counts.register_writes += 1;
        let decoded = self.board().require_decoded(bar, offset, data.len(), false);
        let verdict = decoded.and_then(|()| self.write_bar(bar, offset, data));
        self.board().record.check(verdict);
    }
}
