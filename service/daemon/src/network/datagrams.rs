//! The queue pair of one IPoIB interface.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use ipoib::{Destination, HEADER, Link};
use verbs::{
    AddressHandle, Buffer, CompletionQueue, Device, Kind, PortAddress, ProtectionDomain, QueuePair, QueuePairOptions,
    Status, Transport, Work,
};

use crate::tap::Error;

/// Packets in each direction.
const DEPTH: usize = 512;
const GRH: usize = 40;
/// Where the destination's GID starts in it.
const DGID: usize = 24;
/// Peers may send as much as the largest MTU, whatever the group's is.
const ROOM: usize = GRH + 4096;
/// The packets of the host's longest frame, in segments of TCP's default size.
const LONGEST_BURST: usize = 128;
const MOST_HANDLES: usize = 4096;

pub(super) struct Datagrams {
    pair: QueuePair,
    completions: CompletionQueue,
    domain: ProtectionDomain,
    port: u8,
    pub link: Link,
    handles: HashMap<Destination, AddressHandle>,
    groups: Vec<PortAddress>,
    free: Vec<Buffer>,
    /// Each with its queue pair. They go out with one doorbell.
    batch: Vec<(Buffer, AddressHandle, u32)>,
    used: Vec<Buffer>,
}

fn address(destination: &Destination) -> PortAddress {
    PortAddress::new(destination.lid, destination.gid.0)
}

impl Datagrams {
    pub fn new(device: &Device, port: u8, pkey_index: u16, link: Link) -> verbs::Result<Self> {
        let (domain, completions) = (device.protection_domain()?, device.completion_queue(2 * DEPTH as u32)?);
        let mut options = QueuePairOptions::new(Transport::Datagram, port);
        (options.send_depth, options.receive_depth) = (DEPTH as u32, DEPTH as u32);
        (options.pkey_index, options.qkey) = (pkey_index, link.q_key);
        let mut pair = domain.queue_pair(&options, &completions, &completions)?;
        let mut memory = domain.buffer(2 * DEPTH * ROOM)?;
        let mut buffers = (0..2 * DEPTH).rev().map(|index| memory.split_off(index * ROOM));
        pair.receives().post_all(buffers.by_ref().take(DEPTH).map(|buffer| (buffer, 0)))?;
        let (handles, groups, batch, used) = Default::default();
        Ok(Self { pair, completions, domain, port, link, handles, groups, free: buffers.collect(), batch, used })
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    pub fn has_room(&self) -> bool {
        self.free.len() >= LONGEST_BURST
    }

    /// A group for which the card has no room is left out.
    pub fn set_groups(&mut self, groups: &[Destination]) {
        let wanted: Vec<_> = groups.iter().map(address).collect();
        self.groups.extract_if(.., |group| !wanted.contains(group)).for_each(|group| drop(self.pair.detach(group)));
        for group in wanted {
            match self.pair.attach(group) {
                Ok(()) if self.groups.contains(&group) => {}
                Ok(()) => self.groups.push(group),
                Err(error) => tracing::warn!("cannot hear the group {}: {error}", mad::sa::Gid(group.gid)),
            }
        }
    }

    /// Without a buffer or a handle, the packet is dropped.
    pub fn add(&mut self, to: &Destination, kind: u16, payload: &[u8]) -> Option<()> {
        if !self.handles.contains_key(to) {
            if self.handles.len() >= MOST_HANDLES {
                self.handles.clear();
            }
            self.handles.insert(*to, self.domain.address_handle(self.port, address(to), to.sl).ok()?);
        }
        let mut buffer = self.free.pop_if(|_| payload.len() <= self.link.mtu)?;
        buffer.set_len(HEADER + payload.len());
        buffer[..HEADER].copy_from_slice(&(u32::from(kind) << 16).to_be_bytes());
        buffer[HEADER..].copy_from_slice(payload);
        self.batch.push((buffer, self.handles[to].clone(), to.qpn));
        Some(())
    }

    pub fn flush(&mut self) -> verbs::Result<()> {
        let (buffers, destinations): (Vec<_>, Vec<_>) =
            self.batch.drain(..).map(|(buffer, handle, qpn)| (buffer, (handle, qpn))).unzip();
        let works = buffers.into_iter().zip(&destinations).enumerate().map(|(index, (buffer, (handle, qpn)))| {
            let work = Work::send(buffer).to(handle, *qpn, self.link.q_key);
            if index + 1 < destinations.len() { work.unsignalled() } else { work }
        });
        Ok(self.pair.sends().post_all(works)?)
    }

    /// Whatever completes after this makes the descriptor readable.
    pub fn arm(&mut self) -> verbs::Result<()> {
        self.completions.arm()
    }

    /// The datagrams that have come, each with its sender's LID and whether it was for a group. Give them back with
    /// [`reuse`](Self::reuse).
    pub fn receive(&mut self, own_lid: u16) -> Result<Vec<(Buffer, u16, bool)>, Error> {
        let mut arrived = Vec::new();
        while let Some(mut completion) = self.completions.poll()? {
            if completion.status != Status::Success {
                return Err(Error::Completion(completion.status));
            }
            let Some(mut buffer) = completion.buffers.pop() else { continue };
            let sender = completion.sender.unwrap_or_default();
            if completion.kind != Kind::Receive {
                self.free.push(buffer);
            } else if completion.length < GRH || (sender.lid, sender.queue_pair) == (own_lid, self.number()) {
                self.used.push(buffer);
            } else {
                buffer.set_len(completion.length);
                let is_multicast = sender.has_grh && buffer[DGID] == 0xff;
                arrived.push((buffer, sender.lid, is_multicast));
            }
        }
        Ok(arrived)
    }

    pub fn payload(buffer: &Buffer) -> &[u8] {
        &buffer[GRH..]
    }

    pub fn reuse(&mut self, buffers: impl Iterator<Item = Buffer>) -> verbs::Result<()> {
        let whole = self.used.drain(..).chain(buffers).map(|mut buffer| {
            buffer.set_len(ROOM);
            (buffer, 0)
        });
        Ok(self.pair.receives().post_all(whole)?)
    }
}

impl AsFd for Datagrams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.completions.as_fd()
    }
}
