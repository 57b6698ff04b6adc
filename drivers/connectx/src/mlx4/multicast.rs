//! InfiniBand's multicast groups, in the card's hash table of chained entries (Linux mlx4/mcg.c `find_entry`,
//! `mlx4_qp_attach_common` and `mlx4_qp_detach_common`).
//!
//! The driver keeps a copy of the table, so each change is written without reading anything back.

use std::collections::BTreeMap;

use mad::Layout;

use super::firmware::{Command, Firmware};
use super::icm::{LOG_MULTICAST_ENTRIES, LOG_MULTICAST_ENTRY_SIZE};
use super::layouts::SteeringEntry;
use super::opcodes::{MGID_HASH, WRITE_MCG};
use crate::{Error, Result};

/// As many more entries follow them, so there is room for this many groups however they hash.
pub const BUCKETS: u32 = 1 << (LOG_MULTICAST_ENTRIES - 1);
/// `mlx4_get_qp_per_mgm`.
pub const MAX_MEMBERS: usize = ((1 << LOG_MULTICAST_ENTRY_SIZE) - SteeringEntry::SIZE) / 4;
/// Beside the number of a member (`MGM_BLCK_LB_BIT`).
pub const BLOCKS_LOOPBACK: u32 = 1 << 30;

#[derive(Clone, Default)]
struct Entry {
    gid: u128,
    members: Vec<u32>,
    /// Zero ends the chain.
    next: u32,
}

/// The entries that have members, by index.
#[derive(Default)]
pub struct Groups(BTreeMap<u32, Entry>);

impl Groups {
    pub fn set_membership(&mut self, firmware: &mut Firmware, qp: u32, gid: u128, is_member: bool) -> Result<()> {
        let bucket = firmware.exchange(Command::new(MGID_HASH), &gid.to_be_bytes(), &mut [])? as u16;
        let chain: Vec<u32> = self.chain(u32::from(bucket) % BUCKETS).collect();
        let Some(place) = chain.iter().position(|index| self.0[index].gid == gid) else {
            let entry = Entry { gid, members: vec![qp], next: 0 };
            return match (is_member, chain.last()) {
                (false, _) => Ok(()),
                (true, None) => self.write(firmware, u32::from(bucket) % BUCKETS, entry),
                (true, Some(&last)) => self.append(firmware, last, entry),
            };
        };
        let (index, mut entry) = (chain[place], self.0[&chain[place]].clone());
        entry.members.retain(|member| *member != qp);
        entry.members.extend(is_member.then_some(qp));
        if entry.members.len() > MAX_MEMBERS {
            return Err(Error::Exhausted("room in that multicast group"));
        }
        // A bucket that has lost its group takes the next of its chain.
        let (changed, entry, freed) = match (place, self.0.get(&entry.next).filter(|_| entry.next != 0)) {
            _ if !entry.members.is_empty() => (index, entry, None),
            (0, None) => (index, Entry::default(), None),
            (0, Some(next)) => (index, next.clone(), Some(entry.next)),
            _ => (chain[place - 1], Entry { next: entry.next, ..self.0[&chain[place - 1]].clone() }, Some(index)),
        };
        self.write(firmware, changed, entry).map(|()| _ = freed.map(|freed| self.0.remove(&freed)))
    }

    fn chain(&self, bucket: u32) -> impl Iterator<Item = u32> {
        let first = self.0.contains_key(&bucket).then_some(bucket);
        std::iter::successors(first, |index| Some(self.0[index].next).filter(|next| *next != 0))
    }

    /// The entry is written before the link to it, since the card may walk the chain at any time.
    fn append(&mut self, firmware: &mut Firmware, last: u32, entry: Entry) -> Result<()> {
        let free = (BUCKETS..2 * BUCKETS).find(|index| !self.0.contains_key(index));
        let next = free.ok_or(Error::Exhausted("multicast groups"))?;
        self.write(firmware, next, entry)?;
        self.write(firmware, last, Entry { next, ..self.0[&last].clone() }).inspect_err(|_| _ = self.0.remove(&next))
    }

    fn write(&mut self, firmware: &mut Firmware, index: u32, entry: Entry) -> Result<()> {
        let header = SteeringEntry::default().with_next(entry.next).with_members(entry.members.len() as u32);
        let members = entry.members.iter().flat_map(|qp| qp.to_be_bytes());
        let bytes: Vec<u8> = header.with_gid(entry.gid).0.into_iter().chain(members).collect();
        firmware.exchange(Command::new(WRITE_MCG).on(index), &bytes, &mut [])?;
        if entry.members.is_empty() {
            self.0.remove(&index)
        } else {
            self.0.insert(index, entry)
        };
        Ok(())
    }
}
