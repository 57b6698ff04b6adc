//! Making a program's polls fail once its card has. Otherwise it would poll for ever, as it does under the kernel.
//!
//! The providers fail a poll that finds a completion of no queue pair of theirs (rdma-core's `mlx4_parse_cqe` and
//! `mlx5_parse_cqe`).

use queues::Family;

use crate::{ProgramMemory, Result};

/// So many polls fail. A program that goes on after that would not stop for more.
const MOST: u32 = 256;
/// `MLX4_CQE_SYNDROME_WR_FLUSH_ERR`, and mlx5's.
const FLUSHED: u8 = 5;

/// Where a completion queue is in the program.
#[derive(Clone, Copy)]
pub(crate) struct UserCq {
    pub family: Family,
    pub ring: u64,
    pub entries: u32,
    pub entry_size: usize,
    pub record: u64,
}

impl UserCq {
    /// Fills the entries after those that the card has written.
    pub fn make_polls_fail(&self, memory: &dyn ProgramMemory) -> Result<()> {
        let (mut entry, owner) = match self.family {
            Family::Mlx4 => (vec![0; 32], 0x80),
            Family::Mlx5 => (vec![0; 64], 0x01),
        };
        // A failed send, of QP 0 or of the user index that stands for none.
        let kind = if self.family == Family::Mlx4 {
            entry[0x1b] = FLUSHED;
            0x5e
        } else {
            entry[0x21..0x24].fill(0xff);
            entry[0x37] = FLUSHED;
            0xd0
        };
        let mut consumer = [0; 4];
        memory.read(self.record, &mut consumer)?;
        let (consumer, mut filled) = (u32::from_be_bytes(consumer), 0);
        for index in (0..self.entries).map(|ahead| consumer.wrapping_add(ahead)) {
            let end = self.ring + u64::from(index % self.entries + 1) * self.entry_size as u64;
            let (lap, mut last) = (if index & self.entries == 0 { 0 } else { owner }, [0]);
            memory.read(end - 1, &mut last)?;
            let is_invalid = self.family == Family::Mlx5 && last[0] >> 4 == 0xf;
            if last[0] & owner != lap || is_invalid {
                memory.write(end - entry.len() as u64, &entry[..entry.len() - 1])?;
                memory.write(end - 1, &[kind | lap])?;
                filled += 1;
            }
            if filled == MOST {
                break;
            }
        }
        Ok(())
    }
}
