//! GUIDInfoRecords: the further GUIDs that a port takes on, as SR-IOV does for its functions.

use std::collections::{BTreeMap, VecDeque};

use fabric::PortId;
use mad::attr::GuidInfo;
use mad::method;
use mad::sa::{Gid, GuidInfoRecord, status};
use rustc_hash::FxHashMap;

use super::Output;
use super::inventory::for_end_ports;
use super::request::{Answer, Rejection, Request, SaResult};
use super::view::View;
use crate::multicast::Groups;

/// GUIDs that the SA makes up start with OpenFabrics' OUI (OpenSM, `sm_assigned_guid`).
const ASSIGNED: u64 = 0x00_1405 << 40;

#[derive(Default)]
pub struct Aliases {
    /// By the port's own GUID and the index in its table.
    tables: BTreeMap<(u64, u16), u64>,
    owners: FxHashMap<u64, u64>,
    last_assigned: u32,
}

impl Aliases {
    /// The port that has `guid`, as its own or as an alias.
    pub fn port(&self, view: &View, guid: u64) -> Option<PortId> {
        view.subnet.by_guid(guid).or_else(|| view.subnet.by_guid(*self.owners.get(&guid)?))
    }

    /// The port that has `gid`, under the subnet's prefix or the link-local one.
    pub fn port_of_gid(&self, view: &View, gid: Gid) -> Option<PortId> {
        self.port(view, gid.guid()).filter(|_| view.is_local(gid))
    }

    /// A port's own GUID, then its aliases.
    pub fn guids(&self, own: u64) -> impl Iterator<Item = u64> {
        std::iter::once(own).chain(self.tables.range((own, 0)..=(own, u16::MAX)).map(|(_, &alias)| alias))
    }

    /// Forgets the aliases of ports that are gone, and those that a new port has as its own GUID.
    pub fn retain(&mut self, view: &View) {
        let stands = |own, alias| view.subnet.by_guid(own).is_some() && view.subnet.by_guid(alias).is_none();
        self.tables.retain(|&(own, _), alias| stands(own, *alias));
        self.owners.retain(|&alias, own| stands(*own, alias));
    }

    fn record(&self, view: &View, port: PortId, block: u8) -> GuidInfoRecord {
        let own = view.guid(port);
        let entry = |index| {
            if index == 0 { own } else { self.tables.get(&(own, index)).copied().unwrap_or(0) }
        };
        let table = (u16::from(block) * 8..).take(GuidInfo::ENTRIES).map(entry).collect();
        GuidInfoRecord::default().with_lid(view.lid(port)).with_block(block).with_table(table)
    }

    pub fn query(&self, request: &Request, answer: &mut Answer) -> SaResult {
        let pattern = request.pattern(GuidInfoRecord::LID);
        for_end_ports(request, View::by_node_guid, |port| {
            let blocks = if request.sees(port) { capacity(request.view, port).div_ceil(8) } else { 0 };
            answer.spend(1)?;
            (0..blocks).try_for_each(|block| answer.offer(&pattern, &self.record(request.view, port, block)))
        })
    }

    /// Serves Set and Delete. A GUID that another port has is answered with zero.
    pub fn change(
        &mut self,
        request: &Request,
        answer: &mut Answer,
        groups: &Groups,
        outputs: &mut VecDeque<Output>,
    ) -> SaResult {
        let view = request.view;
        let asked: GuidInfoRecord = request.record();
        if !request.has(GuidInfoRecord::LID | GuidInfoRecord::BLOCK) {
            return Err(Rejection::new(status::INSUFFICIENT_COMPONENTS, "it names no LID and block"));
        }
        let port = view.subnet.by_lid(asked.lid()).filter(|&port| request.sees(port));
        let port = port.filter(|&port| asked.block() < capacity(view, port).div_ceil(8)).ok_or(status::NO_RECORDS)?;
        if port != request.port && !request.has_site_key() {
            return Err(Rejection::new(
                status::DENIED,
                "changing another port's GUIDs takes an sa_key other than the default",
            ));
        }
        let own = view.guid(port);
        let first = u16::from(asked.block()) * 8;
        let chosen = request.mask() >> GuidInfoRecord::TABLE.trailing_zeros();
        let indexes = (first..first + 8).filter(|index| chosen >> (index % 8) & 1 != 0);
        let indexes: Vec<u16> = indexes.take_while(|&index| index < capacity(view, port).into()).collect();
        if indexes.contains(&0) {
            return Err(Rejection::invalid("a port's first GUID cannot be changed"));
        }

        let deleting = request.packet.method() == method::DELETE;
        let wanted = |index: u16| asked.table().get(usize::from(index % 8));
        for &index in &indexes {
            let Some(&held) = self.tables.get(&(own, index)) else { continue };
            answer.spend(if deleting { groups.count() as u64 } else { 0 })?;
            if deleting && groups.iter().any(|group| group.members().contains_key(&held)) {
                return Err(Rejection::new(status::DENIED, format!("{held:#018x} is still in a multicast group")));
            }
        }
        let mut taken = Vec::new();
        for index in indexes {
            let held = self.tables.get(&(own, index)).copied();
            let new = match wanted(index) {
                _ if deleting => None,
                0 => held.or_else(|| Some(self.make_up(view))),
                guid if Some(guid) == held || self.port(view, guid).is_none() => Some(guid),
                _ => {
                    taken.push(usize::from(index % 8));
                    continue;
                }
            };
            if let Some(held) = self.tables.remove(&(own, index)) {
                self.owners.remove(&held);
            }
            if let Some(new) = new {
                self.tables.insert((own, index), new);
                self.owners.insert(new, own);
            }
        }

        let record = self.record(view, port, asked.block());
        let mut table = record.table();
        let guids = std::array::from_fn(|index| table.get(index));
        outputs.push_back(Output::SetGuids { port_guid: own, block: asked.block(), guids });
        taken.into_iter().for_each(|index| table.set(index, 0));
        answer.push(&record.with_table(table))
    }

    fn make_up(&mut self, view: &View) -> u64 {
        loop {
            self.last_assigned = self.last_assigned.wrapping_add(1);
            let guid = ASSIGNED | u64::from(self.last_assigned);
            if self.port(view, guid).is_none() {
                return guid;
            }
        }
    }
}

fn capacity(view: &View, port: PortId) -> u8 {
    view.info(port).map_or(0, |info| info.guid_cap())
}
