//! What a manager tells others of itself, and which of two should be master.
//!
//! qpzero managers tell each other more than SMInfo holds, in the unused bytes after it. They do so only in a Set, and in
//! the answer to a Get that has their mark.
//!
//! An OpenSM master hands its subnet to any standby that outranks it, and steps down without waiting for the answer
//! (osm_state_mgr.c, `do_sweep`). Only one that is not active is passed over. So an unconfigured manager shows that
//! state until it is master, and has its real one in those bytes.

use std::cmp::Reverse;

use mad::attr::SmInfo;
use mad::{Layout, Packet};

use crate::outcome::Role;

const MARK: [u8; 6] = *b"qpzero";

mad::layout! {
    /// The 64 bytes of an SMP's data.
    pub(super) struct Extension[64] {
        mark: [u8; 6] = 192, 48;
        /// This is a Get. Another manager may echo it.
        is_question: bool = 240, 1;
        is_unconfigured: bool = 241, 1;
        has_yielded: bool = 242, 1;
        /// With a handover: the operator has asked for it.
        is_ordered: bool = 243, 1;
        state: u8 = 252, 4;
        drains_digest: u32 = 256, 32;
        /// With a handover: unless it is 0, a manager whose policy has another digest refuses.
        policy_digest: u64 = 320, 64;
        /// With a page of drains: how many there are in all, and the GUID and port of up to three.
        drain_count: u8 = 288, 8;
        drains: [u8; 27] = 296, 216;
    }
}

impl Extension {
    /// `None` unless a qpzero manager has written it.
    pub fn of(smp: &Packet) -> Option<Self> {
        Some(Self::from_bytes(smp.data())).filter(|extension| extension.mark() == MARK)
    }

    pub fn question() -> Self {
        Self::default().with_mark(MARK).with_is_question(true)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ExtendedSmInfo {
    /// With the manager's real state.
    pub info: SmInfo,
    pub is_qpzero: bool,
    pub unconfigured: bool,
    /// It has handed the subnet over on request, and ranks below those that have not.
    pub has_yielded: bool,
    pub drains_digest: u32,
}

impl ExtendedSmInfo {
    pub fn read(smp: &Packet) -> Self {
        let (info, extension): (SmInfo, _) = (smp.payload(), Extension::of(smp).filter(|it| !it.is_question()));
        let (is_qpzero, extension) = (extension.is_some(), extension.unwrap_or_default());
        Self {
            info: if is_qpzero { info.with_state(extension.state()) } else { info },
            is_qpzero,
            unconfigured: extension.is_unconfigured(),
            has_yielded: extension.has_yielded(),
            drains_digest: extension.drains_digest(),
        }
    }

    /// As any manager reads it.
    pub fn plain(self) -> SmInfo {
        if self.unconfigured && !self.is(Role::Master) { self.as_if(Role::Inactive).info } else { self.info }
    }

    /// The same, and all the rest.
    pub fn extension(self) -> Extension {
        let extension = Extension::from_bytes(&self.plain().0).with_mark(MARK).with_state(self.info.state());
        let extension = extension.with_is_unconfigured(self.unconfigured).with_has_yielded(self.has_yielded);
        extension.with_drains_digest(self.drains_digest)
    }

    pub fn guid(self) -> u64 {
        self.info.guid()
    }

    pub fn is(self, role: Role) -> bool {
        self.info.state() == role as u8
    }

    pub fn role(self) -> Role {
        [Role::Discovering, Role::Standby, Role::Master]
            .into_iter()
            .find(|&role| self.is(role))
            .unwrap_or(Role::Inactive)
    }

    pub fn as_if(self, role: Role) -> Self {
        Self { info: self.info.with_state(role as u8), ..self }
    }

    /// A configured manager wins, then one that has not yielded, then the higher priority, then the lower GUID.
    pub fn rank(self) -> (bool, bool, u8, Reverse<u64>) {
        (!self.unconfigured, !self.has_yielded, self.info.priority(), Reverse(self.guid()))
    }

    /// What to show a master that knows only priorities and GUIDs, so that it does not hand the subnet back.
    pub fn below(self, master: SmInfo) -> Self {
        let outranks =
            |info: SmInfo| (info.priority(), Reverse(info.guid())) > (master.priority(), Reverse(master.guid()));
        match [self.info, self.info.with_priority(0)].into_iter().find(|&info| !outranks(info)) {
            Some(info) => Self { info, ..self },
            None => self.as_if(Role::Inactive),
        }
    }
}
