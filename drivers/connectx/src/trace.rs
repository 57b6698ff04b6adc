//! A record of firmware commands, for a report from a card that we cannot see.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Far more than a self-test takes. Later commands are not recorded, and MADs get only half, so that they cannot crowd
/// out the unload.
const MAX_COMMANDS: usize = 16_384;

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

    pub(crate) fn record(&self, mut command: TracedCommand) {
        let is_mad = command.name == "MAD_IFC";
        if is_mad {
            hide_keys(&mut command.input);
            hide_keys(&mut command.output);
        }
        let mut commands = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if commands.len() < if is_mad { MAX_COMMANDS / 2 } else { MAX_COMMANDS } {
            commands.push(command);
        }
    }
}

/// Zeroes the keys of the SMP in a mailbox of MAD_IFC, since a report is for others to read. mlx5 has 16 bytes before
/// the MAD (Linux mlx5_ifc.h, `mad_ifc_in_bits`); the offsets within it are those of `ib_smp` in ib_smi.h.
fn hide_keys(mailbox: &mut [u8]) {
    let is_smp = |start: &usize| matches!(mailbox.get(*start..), Some([1, 0x01 | 0x81, ..]));
    let Some(smp) = [0, 16].into_iter().find(is_smp).map(|start| &mut mailbox[start..]) else { return };
    let key_in_data = match smp.get(16..18) {
        // PortInfo's M_Key, and SMInfo's SM_Key.
        Some([0, 0x15]) => Some(64),
        Some([0, 0x20]) => Some(72),
        _ => None,
    };
    for start in key_in_data.into_iter().chain([24]) {
        smp.iter_mut().skip(start).take(8).for_each(|byte| *byte = 0);
    }
}

#[cfg(test)]
mod tests {
    use mad::attr::PortInfo;
    use mad::{Packet, class, method};

    use super::*;

    #[test]
    fn a_traced_smp_loses_its_keys_and_nothing_else() {
        let smp = |key| {
            let mut smp = Packet::request(class::SUBNET_DIRECTED, method::SET, 0x15, 1).with_m_key(key);
            smp.0[64..128].copy_from_slice(&PortInfo::default().with_m_key(key).with_lid(7).0[..64]);
            smp.0
        };
        for header in [&[][..], &[5; 16]] {
            let mut mailbox = [header, &smp(u64::MAX)].concat();
            hide_keys(&mut mailbox);
            assert_eq!(mailbox, [header, &smp(0)].concat());
        }
    }
}
