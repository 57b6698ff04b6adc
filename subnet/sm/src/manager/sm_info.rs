//! What a manager tells others of itself, and which of two should be master.
//!
//! An OpenSM master hands its subnet to any standby that outranks it, and steps down without waiting for the answer
//! (osm_state_mgr.c, `do_sweep`). Only one that is not active is passed over. So an unconfigured manager shows that
//! state until it is master, and tells its real one to other qpzero managers in the unused bytes after SMInfo.

use std::cmp::Reverse;

use mad::Packet;
use mad::attr::SmInfo;

use crate::outcome::Role;

/// Where in an SMP's data the mark of an unconfigured manager is. Its role follows.
const MARK_AT: usize = 32;
const UNCONFIGURED: &[u8] = b"qpzero unconfigured";

#[derive(Clone, Copy, Debug)]
pub(super) struct ExtendedSmInfo {
    /// With the manager's real state.
    pub info: SmInfo,
    pub unconfigured: bool,
}

impl ExtendedSmInfo {
    pub fn read(smp: &Packet) -> Self {
        let info: SmInfo = smp.payload();
        match smp.data().get(MARK_AT..).and_then(|rest| rest.strip_prefix(UNCONFIGURED)) {
            Some(&[role, ..]) => Self { info: info.with_state(role & 0xf), unconfigured: true },
            _ => Self { info, unconfigured: false },
        }
    }

    pub fn written_into(self, mut smp: Packet) -> Packet {
        smp.data_mut().fill(0);
        if !self.unconfigured {
            return smp.with_payload(&self.info);
        }
        let shown = if self.is(Role::Master) { Role::Master } else { Role::Inactive };
        smp = smp.with_payload(&self.info.with_state(shown as u8));
        mad::layout::copy_prefix(&mut smp.data_mut()[MARK_AT..], &[UNCONFIGURED, &[self.info.state()]].concat());
        smp
    }

    pub fn guid(self) -> u64 {
        self.info.guid()
    }

    pub fn is(self, role: Role) -> bool {
        self.info.state() == role as u8
    }

    pub fn as_if(self, role: Role) -> Self {
        Self { info: self.info.with_state(role as u8), ..self }
    }

    /// A configured manager wins, then the higher priority, then the lower GUID.
    pub fn rank(self) -> (bool, u8, Reverse<u64>) {
        (!self.unconfigured, self.info.priority(), Reverse(self.guid()))
    }
}
