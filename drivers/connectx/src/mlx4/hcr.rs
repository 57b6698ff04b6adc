//! The command register, which every channel to firmware shares (Linux mlx4/cmd.c `cmd_pending`, `mlx4_cmd_post`,
//! `mlx4_cmd_poll` and `mlx4_cmd_wait`).
//!
//! A polled command keeps the register until it has finished. One that ends with an event frees the register as soon as
//! firmware has taken it, so that another can start. As in Linux, a running card uses only the second kind.

use std::sync::{Arc, Mutex};

use hw::{Dma, RegisterPage, Registers, barrier};
use queues::EventQueue;

use super::layouts::EventEntry;
use crate::Result;
use crate::common::function::{Function, GONE, Wait};
use crate::common::lock;
use crate::common::opcode::Opcode;

const COMMAND_REGISTER: usize = 0x80680;
const OUTPUT_PARAMETER: usize = COMMAND_REGISTER + 0x0c;
const CONTROL: usize = COMMAND_REGISTER + 0x18;
const GO: u32 = 1 << 23;
const WITH_EVENT: u32 = 1 << 22;
const TOGGLE: u32 = 1 << 21;
const POLLED_TOKEN: u16 = 0xffff;
/// `MLX4_EVENT_TYPE_CMD`.
pub const COMMAND_EVENT: u8 = 0x0a;
/// One for the MAD path, and one for the control path.
pub const CHANNELS: usize = 2;

/// What goes into the register.
pub struct Posted {
    pub opcode: Opcode,
    pub op_mod: u8,
    pub modifier: u32,
    pub input: u64,
    /// The address of the output mailbox, or zero.
    pub output: u64,
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub status: u8,
    /// The output of a command that has no mailbox for it.
    pub immediate: u64,
}

/// An event queue for commands alone. It is never armed: whoever waits for a command reads it.
pub struct CommandEvents {
    queue: EventQueue<Dma>,
    doorbells: RegisterPage,
    /// Whether firmware takes a command from each channel at once.
    is_concurrent: bool,
    /// What one channel has found for another, by token.
    answers: [Option<Answer>; CHANNELS],
}

impl CommandEvents {
    pub fn new(queue: EventQueue<Dma>, doorbells: RegisterPage, max_commands: usize) -> Self {
        Self { queue, doorbells, is_concurrent: max_commands >= CHANNELS, answers: [None; _] }
    }

    fn take(&mut self, token: u16) -> Option<Answer> {
        for entry in std::iter::from_fn(|| self.queue.pop(&self.doorbells)).map(EventEntry).take(CHANNELS) {
            if let Some(answer) =
                self.answers.get_mut(usize::from(entry.token())).filter(|_| entry.kind() == COMMAND_EVENT)
            {
                *answer = Some(Answer { status: entry.status(), immediate: entry.output() });
            }
        }
        self.answers[usize::from(token)].take()
    }
}

pub struct Hcr {
    /// BAR 0.
    pub registers: Arc<dyn Registers>,
    /// The toggle bit of the last command. Its lock is that of the register.
    toggle: Mutex<bool>,
    /// `None` while commands are polled.
    events: Mutex<Option<CommandEvents>>,
}

impl Hcr {
    pub fn new(registers: Arc<dyn Registers>) -> Self {
        Self { registers, toggle: Mutex::new(false), events: Mutex::new(None) }
    }

    /// No command may be running.
    pub fn use_events(&self, events: Option<CommandEvents>) {
        *lock(&self.events) = events;
    }

    /// Runs a command for the channel that has this token. `check_health` is called while it takes long.
    pub fn execute(
        &self,
        function: &Function,
        token: u16,
        command: &Posted,
        check_health: impl Fn() -> Result<()>,
    ) -> Result<Answer> {
        let mut wait = Wait::default();
        let mut pause = || {
            if wait.is_long() {
                check_health()?;
            }
            function.pause(&mut wait, command.opcode.name)
        };
        // Waits until GO is clear and the last toggle has been echoed, and returns the status.
        let mut await_idle = |toggle: bool| loop {
            let control = self.registers.read_be32(CONTROL);
            if control & GO == 0 && (control & TOGGLE != 0) == toggle {
                return Ok((control >> 24) as u8);
            }
            if control == u32::MAX {
                return Err(function.fail(format!("{GONE}, during {}", command.opcode.name)));
            }
            pause()?;
        };
        let mut toggle = lock(&self.toggle);
        await_idle(*toggle)?;
        *toggle = !*toggle;
        let Some(is_concurrent) = lock(&self.events).as_ref().map(|events| events.is_concurrent) else {
            self.post(command, POLLED_TOKEN, *toggle);
            let status = await_idle(*toggle)?;
            let word = |offset| u64::from(self.registers.read_be32(OUTPUT_PARAMETER + offset));
            let immediate = if (status, command.output) == (0, 0) { word(0) << 32 | word(4) } else { 0 };
            return Ok(Answer { status, immediate });
        };
        self.post(command, token, *toggle);
        let _register = (!is_concurrent).then_some(toggle);
        loop {
            if let Some(answer) = lock(&self.events).as_mut().and_then(|events| events.take(token)) {
                return Ok(answer);
            }
            pause()?;
        }
    }

    fn post(&self, &Posted { opcode, op_mod, modifier, input, output }: &Posted, token: u16, toggle: bool) {
        let words = [
            (input >> 32) as u32,
            input as u32,
            modifier,
            (output >> 32) as u32,
            output as u32,
            u32::from(token) << 16,
        ];
        for (index, word) in words.into_iter().enumerate() {
            self.registers.write_be32(COMMAND_REGISTER + 4 * index, word);
        }
        // Firmware reads the mailbox and the other words as soon as it sees GO.
        barrier::to_device();
        let flags = GO | if toggle { TOGGLE } else { 0 } | if token == POLLED_TOKEN { 0 } else { WITH_EVENT };
        self.registers.write_be32(CONTROL, flags | u32::from(op_mod) << 12 | u32::from(opcode.number));
    }
}
