//! How a standby learns of drains: in each sweep, the master sends its own to any qpzero standby that has others.

use std::collections::BTreeMap;

use super::remote_sm::{Query, SmQueries};
use super::sm_info::Extension;
use super::{Action, Manager};
use crate::drains::{self, Drain, Place};
use crate::outcome::Role;

/// The modifier of Set(SMInfo) for the first page of drains. The specification's end at 5.
pub(super) const FIRST_PAGE: u32 = 0x7100;
pub(super) const LAST_PAGE: u32 = FIRST_PAGE + 0xff;
const PER_PAGE: usize = 3;
const ENTRY_SIZE: usize = 9;

/// The pages of one list that have arrived, in any order.
#[derive(Default)]
pub(super) struct ArrivingDrains {
    digest: u32,
    by_position: BTreeMap<usize, (u64, u8)>,
}

/// Fills in a page of the master's drains.
pub(super) fn with_page(ours: Extension, drains: &[Drain], page: u8) -> Extension {
    let mut bytes = [0; PER_PAGE * ENTRY_SIZE];
    for (entry, Drain { place, .. }) in
        bytes.chunks_mut(ENTRY_SIZE).zip(drains.iter().skip(usize::from(page) * PER_PAGE))
    {
        entry.copy_from_slice(&[&place.guid.to_be_bytes()[..], &[place.number]].concat());
    }
    ours.with_drain_count(drains.len() as u8).with_drains(bytes)
}

impl Manager {
    pub(super) fn drains_digest(&self) -> u32 {
        drains::digest_of(self.port_db.drains.iter().map(|drain| drain.place.key()))
    }

    /// Returns whether any standby needs them.
    pub(super) fn share_drains(&self, queries: &mut SmQueries) -> bool {
        let lacking = queries.managers.iter().filter(|&&(_, other)| {
            other.is_qpzero
                && other.is(Role::Standby)
                && self.shares_our_key(other)
                && other.drains_digest != self.drains_digest()
        });
        let pages = self.port_db.drains.len().div_ceil(PER_PAGE).max(1) as u8;
        for port in lacking.map(|&(port, _)| port).collect::<Vec<_>>() {
            (0..pages).for_each(|page| queries.ask(port, |port| Query::Drains(port, page)));
        }
        !queries.is_done()
    }

    pub(super) fn take_page_of_drains(&mut self, modifier: u32, page: &Extension) {
        let (arriving, count) = (&mut self.arriving_drains, usize::from(page.drain_count()));
        if arriving.digest != page.drains_digest() {
            *arriving = ArrivingDrains { digest: page.drains_digest(), by_position: BTreeMap::new() };
        }
        let bytes = page.drains();
        let entries =
            bytes.as_chunks::<ENTRY_SIZE>().0.iter().map(|&[guid @ .., number]| (u64::from_be_bytes(guid), number));
        arriving.by_position.extend(((modifier - FIRST_PAGE) as usize * PER_PAGE..count).zip(entries));
        if arriving.by_position.len() != count
            || drains::digest_of(arriving.by_position.values().copied()) != arriving.digest
        {
            return;
        }
        let known = std::mem::take(&mut self.port_db.drains);
        let drain = |(guid, number)| {
            let unnamed = || Drain { place: Place { guid, number, description: String::new() }, far_end: None };
            known.iter().find(|drain| drain.place.key() == (guid, number)).cloned().unwrap_or_else(unnamed)
        };
        self.port_db.drains = std::mem::take(&mut arriving.by_position).into_values().map(drain).collect();
        if self.port_db.drains != known {
            tracing::info!("the master has {count} drains now");
            self.actions.push_back(Action::Save(self.port_db.clone()));
            // A sweep gives them their names, by which they can be ended after their nodes have gone. Every host of a
            // cluster may have an unconfigured manager, and those must not all sweep at once.
            if !self.policy.unconfigured {
                self.sweep_by(mad::Time::ZERO);
            }
        }
    }
}
