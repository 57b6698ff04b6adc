//! The command queue and its chained mailboxes, after Linux's mlx5/core/cmd.c, `mlx5_cmd_layout` and
//! `mlx5_cmd_prot_block`.
//!
//! A command has no effect until it completes, and that takes several polls, so a driver that does not wait reads a
//! stale answer or tramples the entry.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use super::commands::{self, NO_RESOURCES, Request};
use super::events::COMMAND;
use super::{Device, PAGE};
use crate::Fault;
use crate::bytes::{KnownBits, be16, be32, be64, only_known_bits, put32};
use crate::record::{Command, Failure, Refusal, Rule, Verdict, refusal, require};

const SLOTS: usize = 32;
const ENTRY: usize = 64;
/// The logs of those two, as the initialisation segment shows them.
pub(super) const GEOMETRY: u32 = SLOTS.ilog2() << 4 | ENTRY.ilog2();

const PCIE_TRANSPORT: u8 = 7;
/// The part of a command, and of its answer, that lies in the entry.
const HEAD: usize = 16;
const TOKEN: usize = 0x3c;
const OWNERSHIP: usize = 0x3f;
const ENTRY_BITS: &KnownBits = &[(0x00, 1, 0xff00_0000), (0x04, 14, !0), (0x3c, 1, 0xffff_00ff)];
/// No command of Linux's comes near it.
const MAX_LENGTH: usize = 16 << 20;

const BLOCK_DATA: usize = 512;
/// A block's last 16 bytes: the next block, its own number and its token.
const BLOCK_TRAILER: u64 = 0x230;

// Delivery statuses (`MLX5_CMD_DELIVERY_STAT_*`).
const BAD_TOKEN: u8 = 0x2;
const BAD_BLOCK_NUMBER: u8 = 0x3;
const OUTPUT_MISALIGNED: u8 = 0x4;
const INPUT_MISALIGNED: u8 = 0x5;
const FIRMWARE_ERROR: u8 = 0x6;
const BAD_INPUT_LENGTH: u8 = 0x7;
const BAD_OUTPUT_LENGTH: u8 = 0x8;
const RESERVED_BITS: u8 = 0x9;
const BAD_TYPE: u8 = 0x10;

/// A command completes on this poll, or once the driver has let this much time pass.
const POLLS: u32 = 3;
const COMMAND_TIME: Duration = Duration::from_millis(1);
/// How long a command waits for pages that the firmware has asked for.
const PAGES_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Running {
    polls: u32,
    waited: Duration,
    fault: Option<Fault>,
    /// Whether an event queue took completions when it began.
    with_event: bool,
    /// It has been tried, and waits for pages.
    starved: bool,
}

#[derive(Default)]
pub(super) struct CommandQueue {
    /// The high half of the address, until the low one is written.
    pub high: Option<u32>,
    pub address: u64,
    running: [Option<Running>; SLOTS],
    busy: u32,
    mailboxes: Mailboxes,
}

/// Reused, so that a command costs no allocation.
#[derive(Default)]
struct Mailboxes {
    input: Vec<u8>,
    output: Vec<u8>,
    /// The bus addresses of one chain's blocks.
    blocks: Vec<u64>,
}

/// A command that never reached the firmware, with its delivery status.
struct Undelivered(u8, Refusal);

impl From<Refusal> for Undelivered {
    fn from(refusal: Refusal) -> Self {
        Self(FIRMWARE_ERROR, refusal)
    }
}

macro_rules! deliverable {
    ($condition:expr, $status:expr, $($refusal:tt)+) => {
        if !$condition {
            return Err(Undelivered($status, refusal!($($refusal)+)));
        }
    };
}

impl CommandQueue {
    pub fn is_busy(&self) -> bool {
        self.busy != 0
    }

    pub fn publish(&mut self, low: u32) -> Verdict {
        let high = self.high.take();
        let high =
            high.ok_or_else(|| refusal!(Rule::OutOfOrder, "the command queue's low word came before its high"))?;
        // The low byte is read-only, and drivers that read the word first write it back.
        let aligned = matches!(low % PAGE as u32, 0 | GEOMETRY);
        require!(aligned, Rule::Misaligned, "the command queue's address ends in {low:#x}");
        require!(!self.is_busy(), Rule::OutOfOrder, "the command queue was moved while a command ran");
        self.address = u64::from(high) << 32 | u64::from(low & !0xfff);
        Ok(())
    }

    fn entry(&self, slot: usize) -> u64 {
        self.address + (slot * ENTRY) as u64
    }
}

fn slots(mask: u32) -> impl Iterator<Item = usize> {
    (0..SLOTS - mask.leading_zeros() as usize).filter(move |slot| mask >> slot & 1 == 1)
}

impl Device {
    pub(super) fn ring_commands(&mut self, mask: u32) -> Verdict {
        require!(self.firmware.queue.address != 0, Rule::OutOfOrder, "a command was sent before there was a queue");
        for slot in slots(mask) {
            let queue = &self.firmware.queue;
            require!(queue.running[slot].is_none(), Rule::OutOfOrder, "slot {slot} was rung while its command ran");
            let owned = self.board.bus.read_be32(queue.entry(slot) + TOKEN as u64)? & 1 == 1;
            require!(owned, Rule::OutOfOrder, "slot {slot} was rung without being handed to the card");
            let (fault, with_event) = (self.board.count_command(), self.route(COMMAND).is_some());
            let queue = &mut self.firmware.queue;
            queue.running[slot] = Some(Running { polls: 0, waited: Duration::ZERO, fault, with_event, starved: false });
            queue.busy |= 1 << slot;
            // Nobody polls for a command that ends with an event, and a guest runs on while the model works.
            if with_event || self.board.in_guest {
                self.complete_command(slot);
            }
        }
        Ok(())
    }

    pub(super) fn poll_commands(&mut self, addresses: Range<u64>) {
        for slot in slots(self.firmware.queue.busy) {
            let queue = &mut self.firmware.queue;
            if addresses.contains(&(queue.entry(slot) + OWNERSHIP as u64))
                && let Some(running) = &mut queue.running[slot]
            {
                running.polls = running.polls.saturating_add(1);
                if running.polls == POLLS {
                    self.complete_command(slot);
                }
            }
        }
    }

    pub(super) fn wait_for_commands(&mut self, duration: Duration) {
        for slot in slots(self.firmware.queue.busy) {
            if let Some(running) = &mut self.firmware.queue.running[slot] {
                running.waited = running.waited.saturating_add(duration);
                if running.waited >= if running.starved { PAGES_TIME } else { COMMAND_TIME } {
                    self.complete_command(slot);
                }
            }
        }
    }

    fn complete_command(&mut self, slot: usize) {
        let Some(running) = self.firmware.queue.running[slot] else { return };
        // A host that has taken the card away from its driver hears no more from it.
        if !self.board.is_live() || running.fault.is_some_and(|fault| fault.outlasts(running.waited)) {
            return;
        }
        let (mut entry, address) = ([0; ENTRY], self.firmware.queue.entry(slot));
        let mut mailboxes = std::mem::take(&mut self.firmware.queue.mailboxes);
        let read = self.board.bus.read(address, &mut entry).map_err(Undelivered::from);
        let delivery = read.and_then(|()| self.deliver_command(&mut entry, &mut mailboxes, running));
        self.firmware.queue.mailboxes = mailboxes;
        entry[OWNERSHIP] = match delivery {
            Ok(true) => 0,
            Ok(false) => return self.firmware.queue.running[slot] = Some(Running { starved: true, ..running }),
            Err(Undelivered(status, refusal)) => {
                self.board.record.refuse(refusal.during(format_args!("command slot {slot}")));
                status << 1
            }
        };
        self.firmware.queue.running[slot] = None;
        self.firmware.queue.busy &= !(1 << slot);
        let verdict = self.board.bus.write(address + 0x20, &entry[0x20..0x30]).and_then(|()| {
            fence(Ordering::Release);
            self.board.bus.write(address + TOKEN as u64, &entry[TOKEN..])
        });
        self.board.record.check(verdict);
        if running.with_event {
            self.raise(COMMAND, 0, |data| put32(data, 0, 1 << slot));
        }
        if be16(&entry, 0x10) == commands::MANAGE_PAGES {
            for slot in slots(self.firmware.queue.busy) {
                if self.firmware.queue.running[slot].is_some_and(|running| running.starved) {
                    self.complete_command(slot);
                }
            }
        }
        self.review_pages();
    }

    /// Finds the blocks that hold all but the head of a message.
    fn follow_chain(
        &self,
        first: u64,
        len: usize,
        token: u8,
        misaligned: u8,
        blocks: &mut Vec<u64>,
    ) -> Result<(), Undelivered> {
        blocks.clear();
        // `cmd_queue_entry` has room for nine zeros, and `cmd_if_box` for ten.
        let (mut address, mut alignment) = (first, 512);
        for number in 0..len.saturating_sub(HEAD).div_ceil(BLOCK_DATA) as u32 {
            deliverable!(
                address.is_multiple_of(alignment),
                misaligned,
                Rule::Misaligned,
                "block {number} at {address:#x}"
            );
            let mut trailer = [0; 16];
            self.board.bus.read(address.wrapping_add(BLOCK_TRAILER), &mut trailer)?;
            let (claimed, its_token) = (be32(&trailer, 8), trailer[13]);
            deliverable!(
                claimed == number,
                BAD_BLOCK_NUMBER,
                Rule::BadDescriptor,
                "block {number} has number {claimed}"
            );
            deliverable!(
                its_token == token,
                BAD_TOKEN,
                Rule::BadDescriptor,
                "block {number} has token {its_token}, not {token}"
            );
            blocks.push(address);
            (address, alignment) = (be64(&trailer, 0), 1024);
        }
        Ok(())
    }

    /// Fetches the command, runs it and stores its answer. False if it has to wait for pages.
    fn deliver_command(
        &mut self,
        entry: &mut [u8; ENTRY],
        mailboxes: &mut Mailboxes,
        running: Running,
    ) -> Result<bool, Undelivered> {
        let Mailboxes { input, output, blocks } = mailboxes;
        let (input_len, output_len, token) = (be32(entry, 0x04) as usize, be32(entry, 0x38) as usize, entry[TOKEN]);
        only_known_bits(entry, ENTRY_BITS).map_err(|refusal| Undelivered(RESERVED_BITS, refusal))?;
        deliverable!(entry[0] == PCIE_TRANSPORT, BAD_TYPE, Rule::BadDescriptor, "an entry of type {}", entry[0]);
        for (len, status) in [(input_len, BAD_INPUT_LENGTH), (output_len, BAD_OUTPUT_LENGTH)] {
            deliverable!((8..=MAX_LENGTH).contains(&len), status, Rule::TooShort, "a message of {len} bytes");
        }
        self.follow_chain(be64(entry, 0x08), input_len, token, INPUT_MISALIGNED, blocks)?;
        input.clear();
        input.resize(input_len.max(HEAD), 0);
        input[..input_len.min(HEAD)].copy_from_slice(&entry[0x10..][..input_len.min(HEAD)]);
        for (address, data) in blocks.iter().zip(input[HEAD..].chunks_mut(BLOCK_DATA)) {
            self.board.bus.read(*address, data)?;
        }
        self.follow_chain(be64(entry, 0x30), output_len, token, OUTPUT_MISALIGNED, blocks)?;

        let (opcode, op_modifier) = (be16(input, 0), be16(input, 6));
        let definition = commands::find(opcode);
        // Handlers see whole structures, whatever the driver left off.
        let (whole_input, whole_output) = definition.map_or((0, 0), |definition| definition.sizes);
        input.resize(input.len().max(whole_input).next_multiple_of(4), 0);
        output.clear();
        output.resize(output_len.max(whole_output).max(HEAD), 0);
        let mut request = Request { opcode, op_mod: op_modifier, input, input_len, output, output_len };
        let status = match (running.fault, self.lacks_pages_for(opcode)) {
            (Some(Fault::Fail(status)), _) => status,
            (_, true) if self.expects_pages() && running.waited < PAGES_TIME => return Ok(false),
            (_, true) => NO_RESOURCES,
            (_, false) => match self.execute(definition, &mut request) {
                Ok(()) => 0,
                Err(Failure::Status(status)) => status,
                Err(Failure::Refused(refusal)) => {
                    let status = commands::status_of(refusal.rule);
                    self.board
                        .record
                        .refuse(refusal.during(definition.map_or("a command", |definition| definition.name)));
                    status
                }
            },
        };
        if status != 0 {
            output.fill(0);
            // A real syndrome names the place in the firmware that failed.
            put32(output, 4, u32::from(opcode) << 8 | u32::from(status));
            output[0] = status;
        }
        self.board.record.command(|| {
            let (input, output) = (input[..input_len].to_vec(), output[..output_len].to_vec());
            Command { opcode, op_modifier, status, input, output, ..Command::default() }
        });
        entry[0x20..0x30].copy_from_slice(&output[..HEAD]);
        for (address, data) in blocks.iter().zip(output[HEAD..output_len.max(HEAD)].chunks(BLOCK_DATA)) {
            self.board.bus.write(*address, data)?;
        }
        Ok(true)
    }
}
