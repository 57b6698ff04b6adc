//! The multicast table: a hash table with chains, which the driver edits (Linux, mlx4/mcg.c `find_entry`, `mlx4_mgm`).

use super::bytes::{be24, be32};
use super::commands::{Outcome, Request};
use super::device::Device;
use super::icm::Table;

const GID: std::ops::Range<usize> = 0x10..0x20;
const MEMBERS: usize = 0x20;

impl Device {
    /// The function is the firmware's own affair, which is why drivers ask for its value.
    fn bucket(&self, gid: &[u8]) -> u32 {
        let hash =
            gid.iter().fold(0u16, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte).into()));
        (u64::from(hash) % self.hca.layout.group_buckets) as u32
    }

    pub(super) fn mgid_hash(&mut self, request: &mut Request) -> Outcome {
        request.out_param = self.bucket(request.input).into();
        Ok(())
    }

    pub(super) fn read_mcg(&mut self, request: &mut Request) -> Outcome {
        self.require_context(Table::Mcg, request.in_modifier)?;
        if let Some(entry) = self.hca.groups.get(&request.in_modifier) {
            request.output.copy_from_slice(entry);
        }
        Ok(())
    }

    /// Modifier 1 sets the promiscuous Ethernet queues, for which nothing ever arrives.
    pub(super) fn write_mcg(&mut self, request: &mut Request) -> Outcome {
        if request.op_modifier == 0 {
            self.require_context(Table::Mcg, request.in_modifier)?;
            self.hca.groups.insert(request.in_modifier, request.input.to_vec());
        }
        Ok(())
    }

    /// The queue pairs attached to an InfiniBand group.
    pub(super) fn group_members(&self, gid: &[u8]) -> Vec<u32> {
        let groups = &self.hca.groups;
        let next = |entry: &&Vec<u8>| {
            Some(be32(entry, 0) >> 6).filter(|index| *index != 0).and_then(|at| groups.get(&at))
        };
        // A driver can tie a chain into a loop.
        let mut chain =
            std::iter::successors(groups.get(&self.bucket(gid)), next).take(groups.len());
        let Some(entry) = chain.find(|entry| entry[GID] == *gid && entry[4] >> 6 == 0) else {
            return Vec::new();
        };
        entry[MEMBERS..]
            .chunks_exact(4)
            .take(be24(entry, 4) as usize)
            .map(|member| be24(member, 0))
            .collect()
    }
}
