//! The multicast table: a hash table with chains, which the driver edits (Linux, mlx4/mcg.c `find_entry`, `mlx4_mgm`).

use super::Device;
use super::commands::Request;
use super::icm::Table;
use crate::bytes::{be24, be32};
use crate::hca::inbound::Member;
use crate::record::Outcome;

const GID: std::ops::Range<usize> = 0x10..0x20;
const MEMBERS: usize = 0x20;
const BLOCKS_LOOPBACK: u32 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    InfiniBand = 0,
    Ethernet = 1,
}

/// The queue pairs of an entry, which is empty if it was never written.
pub(super) fn members(entry: &[u8]) -> impl Iterator<Item = Member> {
    let list = entry.get(MEMBERS..).map(|list| list.chunks_exact(4).take(be24(entry, 4) as usize));
    list.into_iter()
        .flatten()
        .map(|member| Member { qpn: be24(member, 0), blocks_loopback: be32(member, 0) & BLOCKS_LOOPBACK != 0 })
}

impl Device {
    /// Any hash will do: it is not published, so drivers ask for its value with MGID_HASH.
    fn bucket(&self, gid: &[u8]) -> u32 {
        let hash = gid.iter().fold(0u16, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte).into()));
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

    /// Modifier 1 sets a port's entry for the Ethernet frames that match no other (`mlx4_WRITE_PROMISC`).
    pub(super) fn write_mcg(&mut self, request: &mut Request) -> Outcome {
        let (place, entry) = (request.in_modifier, request.input.to_vec());
        if request.op_modifier == 0 {
            self.require_context(Table::Mcg, place)?;
            self.hca.groups.insert(place, entry);
        } else {
            let port = Self::require_port(place >> 16)?;
            self.port(port).ethernet.promiscuous[(place >> 1 & 1) as usize] = entry;
        }
        Ok(())
    }

    /// The entry of a group that has members.
    pub(super) fn group(&self, gid: &[u8], protocol: Protocol) -> Option<&[u8]> {
        let groups = &self.hca.groups;
        let next =
            |entry: &&Vec<u8>| Some(be32(entry, 0) >> 6).filter(|index| *index != 0).and_then(|at| groups.get(&at));
        // A driver can tie a chain into a loop.
        let chain = std::iter::successors(groups.get(&self.bucket(gid)), next).take(groups.len());
        chain
            .map(Vec::as_slice)
            .find(|entry| entry[GID] == *gid && entry[4] >> 6 == protocol as u8 && be24(entry, 4) != 0)
    }
}
