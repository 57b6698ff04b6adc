//! A record of firmware commands, for a report from a card that we cannot see.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Far more than a load and an unload take. Later commands are not recorded.
const MAX_COMMANDS: usize = 4096;

/// One firmware command and its outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracedCommand {
    pub name: &'static str,
    pub opcode: u16,
    pub opcode_modifier: u8,
    pub input_modifier: u32,
    /// The input mailbox, or the eight bytes of an immediate parameter.
    pub input: Vec<u8>,
    /// The same for the output.
    pub output: Vec<u8>,
    /// `None` if firmware never answered.
    pub status: Option<u8>,
}

/// One line, then the words of each mailbox that are not zero, by offset.
impl fmt::Display for TracedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} op_mod={:#x} in_mod={:#x} ", self.name, self.opcode_modifier, self.input_modifier)?;
        match self.status {
            Some(status) => write!(f, "status={status:#04x}")?,
            None => f.write_str("status=none")?,
        }
        for (label, bytes) in [("in", &self.input), ("out", &self.output)] {
            let words = bytes.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).enumerate();
            for (shown, (index, word)) in words.filter(|&(_, word)| word != 0).enumerate() {
                if shown % 8 == 0 {
                    write!(f, "\n  {label:3}")?;
                }
                write!(f, " {:03x}:{word:08x}", index * 4)?;
            }
        }
        Ok(())
    }
}

/// A list that the driver adds to. Clones share it, so it can be read after a load has failed.
#[derive(Clone, Debug, Default)]
pub struct Trace(Arc<Mutex<Vec<TracedCommand>>>);

impl Trace {
    pub fn commands(&self) -> Vec<TracedCommand> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn record(&self, command: TracedCommand) {
        let mut commands = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if commands.len() < MAX_COMMANDS {
            commands.push(command);
        }
    }
}
