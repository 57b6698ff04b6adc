//! Each sender's quota of a client's backlog. Without it, one host that sends requests faster than the client serves
//! them would crowd out every other host's, and put the client's own answers at the end of a long queue.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use mad::Address;

/// Unrequested MADs that may wait from one LID to one queue pair: 512 single ones.
const QUOTA: usize = 128 << 10;

/// A LID, and whether its MADs are for QP0.
type Sender = (u16, bool);

struct Waiting {
    /// Its offset in the stream to the client.
    offset: u64,
    sender: Sender,
    size: usize,
}

#[derive(Default)]
pub(super) struct SenderQuotas {
    written: u64,
    queue: VecDeque<Waiting>,
    used: HashMap<Sender, usize>,
}

impl SenderQuotas {
    /// Whether a message may join a backlog of `backlog` bytes. If so, it counts until it is written.
    pub fn admit(&mut self, from: &Address, size: usize, backlog: usize) -> bool {
        // A client that keeps up costs no bookkeeping.
        if backlog < QUOTA {
            return true;
        }
        let sender = (from.lid, from.qp == 0);
        let used = self.used.entry(sender).or_default();
        if *used >= QUOTA {
            return false;
        }
        *used += size;
        self.queue.push_back(Waiting { offset: self.written + backlog as u64, sender, size });
        true
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.written += bytes as u64;
        while let Some(Waiting { sender, size, .. }) = self.queue.pop_front_if(|first| first.offset < self.written) {
            if let Entry::Occupied(mut used) = self.used.entry(sender) {
                *used.get_mut() -= size;
                if *used.get() == 0 {
                    used.remove();
                }
            }
        }
    }
}
