//! What the model remembers for whoever tests a driver on it: refusals, commands, packets and counts.

use std::fmt;
use std::fs::File;
use std::io::Write;

/// A driver that keeps misbehaving must not exhaust memory or flood the log.
const MAX_REFUSALS: usize = 1000;

/// The line of a trace file that stands for a reset of the card.
const RESET_LINE: &str = "# reset";

/// The kind of thing that a card would refuse or choke on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A step came before one that it needs, or after one that rules it out.
    OutOfOrder,
    UnknownCommand,
    /// A bit was set that Linux's driver does not define.
    UnknownBit,
    /// The card was pointed at memory that it cannot reach.
    UnmappedDma,
    Misaligned,
    /// A queue, key, PD or UAR page belongs to the firmware.
    ReservedNumber,
    /// Stale bytes of a queue could be taken for an entry.
    UnstampedQueue,
    /// No context memory (ICM) is mapped behind an object, or the firmware lacks the pages that it asked for.
    UnbackedContext,
    BadParameter,
    /// An object does not exist, exists already, or is in the wrong state.
    BadState,
    /// A work request or the packet in it is malformed.
    BadDescriptor,
    /// Data does not fit in a buffer or a packet.
    TooShort,
    /// A memory key does not allow an access.
    Protection,
    /// An event or completion queue was full.
    Overrun,
    BadRegisterAccess,
    /// A real card would do this, but the model cannot.
    Unmodelled,
    /// A client has ended, and its memory with it. That is nobody's fault, so it is not recorded.
    ClientGone,
}

/// One thing that the driver did wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub rule: Rule,
    pub detail: String,
}

impl Refusal {
    /// Says what was going on.
    pub(crate) fn during(self, activity: impl fmt::Display) -> Self {
        Self { rule: self.rule, detail: format!("{activity}: {}", self.detail) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// The result of a step that the card may refuse.
pub(crate) type Verdict<T = ()> = Result<T, Refusal>;

/// Why a firmware command failed.
pub(crate) enum Failure {
    /// The driver did wrong.
    Refused(Refusal),
    /// A status that a correct driver meets too.
    Status(u8),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The result of a firmware command.
pub(crate) type Outcome = Result<(), Failure>;

macro_rules! refusal {
    ($rule:expr, $($detail:tt)+) => {
        $crate::Refusal { rule: $rule, detail: format!($($detail)+) }
    };
}

/// Returns a refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:expr, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::record::refusal!($rule, $($detail)+).into());
        }
    };
}

pub(crate) use {refusal, require};

/// A firmware command and its outcome. Displayed, it is a line of a trace file.
///
/// An mlx5 command has no input modifier or immediate parameters, and its mailboxes include their headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub opcode: u16,
    pub op_modifier: u16,
    pub in_modifier: u32,
    /// The immediate input; zero where the parameter is the address of a mailbox.
    pub in_param: u64,
    /// The immediate output.
    pub out_param: u64,
    pub status: u8,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
}

impl Command {
    /// Reads a trace file: one list for each stretch between resets in which a command was sent.
    ///
    /// The error is the first line that is neither a command nor a comment.
    pub fn parse_trace(text: &str) -> Result<Vec<Vec<Self>>, &str> {
        let lines: Vec<&str> = text.lines().collect();
        let stretches = lines.split(|line| *line == RESET_LINE).map(|stretch| {
            let commands = stretch.iter().filter(|line| !line.starts_with('#'));
            commands.map(|line| Self::parse(line).ok_or(*line)).collect::<Result<Vec<_>, _>>()
        });
        stretches.filter(|stretch| !stretch.as_ref().is_ok_and(Vec::is_empty)).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let field = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        let number = |key| u64::from_str_radix(field(key)?.strip_prefix("0x")?, 16).ok();
        let mailbox = |key| {
            let hex = field(key)?;
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect::<Option<_>>()
        };
        Some(Self {
            opcode: number("opcode")?.try_into().ok()?,
            op_modifier: number("op_modifier")?.try_into().ok()?,
            in_modifier: number("in_modifier")?.try_into().ok()?,
            in_param: number("in_param")?,
            out_param: number("out_param")?,
            status: number("status")?.try_into().ok()?,
            input: mailbox("input")?,
            output: mailbox("output")?,
        })
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opcode, op_modifier, in_modifier, in_param, out_param, status, .. } = self;
        write!(f, "{} opcode={opcode:#x} op_modifier={op_modifier:#x} in_modifier={in_modifier:#x}", self.name())?;
        write!(f, " in_param={in_param:#x} out_param={out_param:#x} status={status:#x}")?;
        for (key, mailbox) in [("input", &self.input), ("output", &self.output)] {
            write!(f, " {key}=")?;
            mailbox.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
        Ok(())
    }
}

/// Totals since the model was made, and what is mapped now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub register_reads: u64,
    /// Doorbells included.
    pub register_writes: u64,
    /// Send doorbells.
    pub doorbells: u64,
    pub commands: u64,
    /// Inbound packets that found no queue pair or no receive buffer.
    pub dropped: u64,
    /// Live DMA mappings.
    pub dma_mappings: usize,
    /// Their total size.
    pub dma_bytes: u64,
    /// Host memory that the firmware holds: its own area, context memory and the auxiliary area.
    pub firmware_bytes: u64,
    pub flash_writes: u64,
}

#[derive(Default)]
pub(crate) struct Record {
    /// Whether commands and packets are kept.
    pub keep: bool,
    pub trace: Option<File>,
    pub refusals: Vec<Refusal>,
    pub commands: Vec<Command>,
    pub packets: Vec<Vec<u8>>,
    pub counts: Counts,
    pub has_had_clients: bool,
}

impl Record {
    pub fn refuse(&mut self, refusal: Refusal) {
        if self.refusals.len() < MAX_REFUSALS && refusal.rule != Rule::ClientGone {
            tracing::warn!("the modelled card refused: {refusal}");
            self.write_trace(format_args!("# refused {refusal}"));
            self.refusals.push(refusal);
        }
    }

    pub fn check(&mut self, verdict: Verdict) {
        if let Err(refusal) = verdict {
            self.refuse(refusal);
        }
    }

    /// `command` is called only if someone wants the result, since it allocates.
    pub fn command(&mut self, command: impl FnOnce() -> Command) {
        if self.keep || self.trace.is_some() {
            let command = command();
            self.write_trace(&command);
            self.commands.extend(self.keep.then_some(command));
        }
    }

    pub fn reset(&mut self) {
        self.write_trace(RESET_LINE);
    }

    fn write_trace(&mut self, line: impl fmt::Display) {
        if let Some(file) = &mut self.trace
            && let Err(error) = file.write_all(format!("{line}\n").as_bytes())
        {
            tracing::error!("the command trace ends here, since it cannot be written: {error}");
            self.trace = None;
        }
    }
}
