//! The command register, after Linux's mlx4/cmd.c (`mlx4_cmd_post`, `cmd_pending`).
//!
//! A command has no effect until it completes, and that takes several polls, so a driver that does not wait reads
//! a stale mailbox or tramples the register. One that ends with an event frees the register at once, however long it
//! takes: `mlx4_cmd_wait` has as many of those running as QUERY_FW allows.

use std::time::Duration;

use super::Device;
use super::commands::{self, MAILBOX_SIZE, Request, status_of};
use crate::Fault;
use crate::record::{Command, Failure, Rule, Verdict, refusal, require};

pub(super) const FIRST: usize = 0x8_0680;
pub(super) const LAST: usize = FIRST + 4 * CONTROL;

const CONTROL: usize = 6;
pub(super) const GO: u32 = 1 << 23;
const EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;

/// A command completes on this poll, or once the driver has let this much time pass.
const POLLS: u32 = 3;
const COMMAND_TIME: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Hcr {
    words: [u32; 7],
    /// The toggle of the last command that was taken.
    toggle: u32,
    running: Option<Running>,
    /// Slow commands that end with an event, each with the words that it was posted in.
    taken: Vec<(Running, [u32; 7])>,
}

struct Running {
    polls: u32,
    waited: Duration,
    fault: Option<Fault>,
}

impl Running {
    fn can_end(&self, is_dead: bool) -> bool {
        !is_dead && !self.fault.is_some_and(|fault| fault.outlasts(self.waited))
    }
}

impl Device {
    pub(super) fn read_hcr(&mut self, offset: usize) -> u32 {
        if offset == LAST
            && let Some(running) = &mut self.firmware.hcr.running
        {
            running.polls = running.polls.saturating_add(1);
            if running.polls >= POLLS {
                self.complete_command();
            }
        }
        self.firmware.hcr.words[(offset - FIRST) / 4]
    }

    pub(super) fn wait_for_command(&mut self, duration: Duration) {
        for (mut running, words) in std::mem::take(&mut self.firmware.hcr.taken) {
            running.waited = running.waited.saturating_add(duration);
            if running.can_end(self.board.dead) {
                self.finish_command(words, running.fault);
            } else {
                self.firmware.hcr.taken.push((running, words));
            }
        }
        if let Some(running) = &mut self.firmware.hcr.running {
            running.waited = running.waited.saturating_add(duration);
            if running.waited >= COMMAND_TIME {
                self.complete_command();
            }
        }
    }

    pub(super) fn write_hcr(&mut self, offset: usize, value: u32) -> Verdict {
        let hcr = &mut self.firmware.hcr;
        require!(hcr.running.is_none(), Rule::OutOfOrder, "the command register was written while a command ran");
        hcr.words[(offset - FIRST) / 4] = value;
        if offset != LAST || value & GO == 0 {
            return Ok(());
        }
        require!(value & TOGGLE != hcr.toggle, Rule::OutOfOrder, "the toggle bit did not change, so no command began");
        hcr.toggle = value & TOGGLE;
        let fault = self.board.count_command();
        let running = Running { polls: 0, waited: Duration::ZERO, fault };
        if value & EVENT != 0 && matches!(fault, Some(Fault::Slow(_))) {
            hcr.taken.push((running, hcr.words));
            hcr.words[CONTROL] &= !GO;
            return Ok(());
        }
        hcr.running = Some(running);
        // Nobody polls for a command that ends with an event.
        if value & EVENT != 0 {
            self.complete_command();
        }
        Ok(())
    }

    fn complete_command(&mut self) {
        let dead = self.board.dead;
        let Some(running) = self.firmware.hcr.running.take_if(|running| running.can_end(dead)) else { return };
        let words = self.firmware.hcr.words;
        let (status, out_param) = self.finish_command(words, running.fault);
        let hcr = &mut self.firmware.hcr;
        [hcr.words[3], hcr.words[4]] = [(out_param >> 32) as u32, out_param as u32];
        hcr.words[CONTROL] = u32::from(status) << 24 | words[CONTROL] & 0x7f_ffff;
    }

    /// Runs the command that was posted in these words. Returns its status and its immediate output.
    fn finish_command(&mut self, words: [u32; 7], fault: Option<Fault>) -> (u8, u64) {
        let control = words[CONTROL];
        let (mut input, mut output) = ([0; MAILBOX_SIZE], [0; MAILBOX_SIZE]);
        let mut request = Request {
            opcode: (control & 0xfff) as u16,
            op_modifier: (control >> 12 & 0xf) as u8,
            in_modifier: words[2],
            in_param: u64::from(words[0]) << 32 | u64::from(words[1]),
            out_param: 0,
            input: &[],
            output: &mut [],
        };
        let status = match self.run_command(words, &mut request, &mut input, &mut output, fault) {
            Ok(()) => 0,
            Err(Failure::Status(status)) => status,
            Err(Failure::Refused(refusal)) => {
                let status = status_of(refusal.rule);
                let name = commands::find(request.opcode).map_or("a command", |definition| definition.name);
                self.board.record.refuse(refusal.during(name));
                status
            }
        };
        let Request { opcode, op_modifier, in_modifier, in_param, out_param, input, output } = request;
        self.board.record.command(|| {
            let output = if status == 0 { output.to_vec() } else { Vec::new() };
            let op_modifier = op_modifier.into();
            Command { opcode, op_modifier, in_modifier, in_param, out_param, status, input: input.to_vec(), output }
        });
        if control & EVENT != 0 {
            self.command_event((words[5] >> 16) as u16, status, out_param);
        }
        (status, out_param)
    }

    /// Fetches the mailbox, runs the command and stores its answer.
    fn run_command<'a>(
        &mut self,
        words: [u32; 7],
        request: &mut Request<'a>,
        input: &'a mut [u8],
        output: &'a mut [u8],
        fault: Option<Fault>,
    ) -> Result<(), Failure> {
        let opcode = request.opcode;
        let definition = commands::find(opcode).ok_or_else(|| refusal!(Rule::UnknownCommand, "opcode {opcode:#x}"))?;
        let (input_len, output_len) = self.mailbox_sizes(definition, request);
        let outbox = u64::from(words[3]) << 32 | u64::from(words[4]);
        if input_len > 0 {
            let inbox = std::mem::take(&mut request.in_param);
            require!(inbox.is_multiple_of(MAILBOX_SIZE as u64), Rule::Misaligned, "input mailbox at {inbox:#x}");
            self.board.bus.read(inbox, &mut input[..input_len])?;
            request.input = &input[..input_len];
        }
        if output_len > 0 {
            require!(outbox.is_multiple_of(MAILBOX_SIZE as u64), Rule::Misaligned, "output mailbox at {outbox:#x}");
            self.board.bus.require_writable(outbox, output_len)?;
            request.output = &mut output[..output_len];
        }
        if let Some(Fault::Fail(status)) = fault {
            return Err(Failure::Status(status));
        }
        require!(self.owned, Rule::OutOfOrder, "the ownership lock was not taken");
        let unknown = words[CONTROL] & 0xff1f_0000 | words[5] & 0xffff;
        require!(unknown == 0, Rule::UnknownBit, "bits {unknown:#x} of the command register's last two words");
        self.execute(definition, request)?;
        if output_len > 0 {
            self.board.bus.write(outbox, request.output)?;
        }
        Ok(())
    }
}
