//! Flow tables, after Linux's mlx5/core/fs_cmd.c. No frame is received but by an entry of the root table.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::Device;
use super::commands::Request;
use super::known_bits;
use super::objects::{Id, Kind};
use crate::bytes::{be16, be24, be32, only_known_bits};
use crate::field::Field;
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::transport::offload;

// In every command.
const TABLE_TYPE: usize = 0x10;
const TABLE: Field = Field(0x0a8, 24);
const RECEIVE_TABLE: u8 = 0;
// `create_flow_table_in`.
const MISS_ACTION: Field = Field(0x0c4, 4);
const LEVEL: Field = Field(0x0c8, 8);
const LOG_SIZE: Field = Field(0x0d8, 8);
const MISS_TABLE: Field = Field(0x0e8, 24);
const LOG_MAX_SIZE: u32 = 16;
// `create_flow_group_in` and `set_fte_in`, in bytes.
const FIRST_INDEX: usize = 0x1c;
const LAST_INDEX: usize = 0x24;
const CRITERIA: usize = 0x3f;
const MASK: usize = 0x40;
const INDEX: usize = 0x20;
const GROUP: usize = 0x44;
const FLOW_TAG: usize = 0x48;
const ACTION: usize = 0x4e;
const DESTINATION_COUNT: usize = 0x50;
const VALUE: usize = 0x80;
const DESTINATIONS: usize = 0x340;

const DROP: u16 = 0x2;
const FORWARD: u16 = 0x4;
const TO_TABLE: u8 = 1;
const TO_TIR: u8 = 2;

/// The size of each part of `fte_match_param`. The first is the outer headers, an `fte_match_set_lyr_2_4`.
const PART: usize = 0x40;
const PARTS: usize = 8;
type Pattern = [u8; PART * PARTS];

struct FlowGroup {
    table: u32,
    indices: RangeInclusive<u32>,
    mask: Box<Pattern>,
}

struct FlowEntry {
    /// Its number among the objects.
    number: u32,
    group: u32,
    value: Box<Pattern>,
    flow_tag: u32,
    destinations: Vec<Id>,
}

struct FlowTable {
    level: u32,
    len: u32,
    /// Where a frame goes that no entry matches.
    miss: Option<Id>,
    entries: BTreeMap<u32, FlowEntry>,
}

#[derive(Default)]
pub(super) struct Steering {
    tables: FxHashMap<u32, FlowTable>,
    groups: FxHashMap<u32, FlowGroup>,
    root: Option<u32>,
    /// Reused, so that a frame costs no allocation.
    pub found: Vec<(u32, u32)>,
}

/// What a frame of at least the least size offers to match. Tunnels are not looked into.
fn pattern_of(frame: &[u8]) -> Pattern {
    let (mut pattern, start) = ([0; _], offload::ip_start(frame));
    pattern[0..6].copy_from_slice(&frame[6..12]);
    pattern[6..8].copy_from_slice(&frame[start - 2..start]);
    pattern[8..14].copy_from_slice(&frame[..6]);
    if start > 14 {
        pattern[14..16].copy_from_slice(&frame[14..16]);
        Field(0x90, 1).put(&mut pattern, true);
    }
    let ip = &frame[start..];
    let (version, protocol, header, addresses) = match be16(frame, start - 2) {
        0x0800 => (4u8, ip[9], 4 * usize::from(ip[0] & 0xf), &ip[12..20]),
        0x86dd => (6, ip[6], 40, &ip[8..40]),
        _ => return pattern,
    };
    Field(0x93, 4).put(&mut pattern, version);
    pattern[0x10] = protocol;
    for (end, address) in [0x30, 0x40].into_iter().zip(addresses.chunks_exact(addresses.len() / 2)) {
        pattern[end - address.len()..end].copy_from_slice(address);
    }
    match (protocol, ip.get(header..header + 4)) {
        (offload::TCP, Some(ports)) => pattern[0x14..0x18].copy_from_slice(ports),
        (offload::UDP, Some(ports)) => pattern[0x1c..0x20].copy_from_slice(ports),
        _ => {}
    }
    pattern
}

fn pattern_at(input: &[u8], offset: usize) -> Box<Pattern> {
    let mut pattern = Box::new([0; _]);
    pattern.copy_from_slice(&input[offset..offset + size_of::<Pattern>()]);
    pattern
}

impl Steering {
    /// Adds the TIRs that get the frame, each with the frame's flow tag.
    pub fn steer(&self, frame: &[u8], tirs: &mut Vec<(u32, u32)>) {
        self.root.into_iter().for_each(|root| self.follow(root, &pattern_of(frame), 0, tirs));
    }

    /// It ends, since each table's level is above the last's.
    fn follow(&self, table: u32, pattern: &Pattern, flow_tag: u32, tirs: &mut Vec<(u32, u32)>) {
        let matches = |entry: &&FlowEntry| {
            let masked =
                |group: &FlowGroup| pattern.iter().zip(*group.mask).map(|(byte, mask)| byte & mask).eq(*entry.value);
            self.groups.get(&entry.group).is_some_and(masked)
        };
        let Some(table) = self.tables.get(&table) else { return };
        let entry = table.entries.values().find(matches);
        // An entry without a tag leaves that of an earlier table.
        let flow_tag = entry.map(|entry| entry.flow_tag).filter(|tag| *tag != 0).unwrap_or(flow_tag);
        for (kind, number) in entry.map_or(table.miss.as_slice(), |entry| &entry.destinations) {
            if *kind == Kind::Tir {
                tirs.push((*number, flow_tag))
            } else {
                self.follow(*number, pattern, flow_tag, tirs)
            }
        }
    }

    /// The table that a command names.
    fn table(&mut self, request: &Request) -> Verdict<(u32, &mut FlowTable)> {
        let number = TABLE.of(request.input);
        let table = self.tables.get_mut(&number).filter(|_| request.input[TABLE_TYPE] == RECEIVE_TABLE);
        Ok((number, table.ok_or_else(|| refusal!(Rule::BadState, "there is no flow table {number:#x} of that type"))?))
    }
}

impl Device {
    pub(super) fn create_flow_table(&mut self, request: &mut Request) -> Outcome {
        self.require_ethernet()?;
        only_known_bits(request.input, known_bits::FLOW_TABLE)?;
        require!(
            request.input[TABLE_TYPE] == RECEIVE_TABLE,
            Rule::Unmodelled,
            "a flow table that is not for receiving"
        );
        let (level, log_size) = (LEVEL.of(request.input), LOG_SIZE.of(request.input));
        require!(log_size <= LOG_MAX_SIZE, Rule::BadParameter, "a flow table of 2^{log_size} entries");
        let miss = self.miss_table(request, level)?;
        let number = self.create(request, Kind::FlowTable, miss.as_slice())?;
        self.hca
            .steering
            .tables
            .insert(number, FlowTable { level, len: 1 << log_size, miss, entries: BTreeMap::new() });
        Ok(())
    }

    fn require_later_table(&self, table: u32, level: u32) -> Verdict<Id> {
        let later = self.hca.steering.tables.get(&table).is_some_and(|next| next.level > level);
        require!(later, Rule::BadParameter, "there is no flow table {table:#x} of a level above {level}");
        Ok((Kind::FlowTable, table))
    }

    fn miss_table(&self, request: &Request, level: u32) -> Verdict<Option<Id>> {
        let action = MISS_ACTION.of(request.input);
        require!(action <= 1, Rule::Unmodelled, "miss action {action}");
        (action == 1).then(|| self.require_later_table(MISS_TABLE.of(request.input), level)).transpose()
    }

    pub(super) fn modify_flow_table(&mut self, request: &mut Request) -> Outcome {
        let (number, &mut FlowTable { level, .. }) = self.hca.steering.table(request)?;
        let miss = self.miss_table(request, level)?;
        self.hca.steering.table(request)?.1.miss = miss;
        Ok(self.hca.objects.set_needs((Kind::FlowTable, number), miss.as_slice())?)
    }

    pub(super) fn destroy_flow_table(&mut self, request: &mut Request) -> Outcome {
        let steering = &mut self.hca.steering;
        let (number, _) = steering.table(request)?;
        self.hca.objects.remove((Kind::FlowTable, number))?;
        steering.tables.remove(&number);
        steering.root.take_if(|root| *root == number);
        Ok(())
    }

    pub(super) fn set_flow_table_root(&mut self, request: &mut Request) -> Outcome {
        self.hca.steering.root = Some(self.hca.steering.table(request)?.0);
        Ok(())
    }

    pub(super) fn create_flow_group(&mut self, request: &mut Request) -> Outcome {
        let (table, &mut FlowTable { len, .. }) = self.hca.steering.table(request)?;
        let (first, last) = (be32(request.input, FIRST_INDEX), be32(request.input, LAST_INDEX));
        require!(first <= last && last < len, Rule::BadParameter, "entries {first} to {last} of a table of {len}");
        let mut others = self.hca.steering.groups.values().filter(|group| group.table == table);
        let apart = others.all(|group| last < *group.indices.start() || first > *group.indices.end());
        require!(apart, Rule::BadState, "entries {first} to {last} overlap another group");
        let mask = pattern_at(request.input, MASK);
        for (part, bytes) in mask.chunks_exact(PART).enumerate() {
            let enabled = request.input[CRITERIA] >> part & 1 == 1;
            require!(
                enabled || bytes == [0; PART],
                Rule::BadParameter,
                "part {part} of the mask is set but not enabled"
            );
        }
        let number = self.create(request, Kind::FlowGroup, &[(Kind::FlowTable, table)])?;
        self.hca.steering.groups.insert(number, FlowGroup { table, indices: first..=last, mask });
        Ok(())
    }

    pub(super) fn destroy_flow_group(&mut self, request: &mut Request) -> Outcome {
        self.hca.steering.table(request)?;
        let number = be32(request.input, 0x18);
        self.hca.objects.remove((Kind::FlowGroup, number))?;
        self.hca.steering.groups.remove(&number);
        Ok(())
    }

    fn destinations(&self, request: &Request, level: u32) -> Verdict<Vec<Id>> {
        let (action, count) = (be16(request.input, ACTION), be24(request.input, DESTINATION_COUNT) as usize);
        require!(matches!(action, DROP | FORWARD), Rule::Unmodelled, "action {action:#x}");
        require!(
            (action == FORWARD) == (count > 0),
            Rule::BadParameter,
            "action {action:#x} with {count} destinations"
        );
        let list = request.input[DESTINATIONS..request.input_len].chunks_exact(8);
        require!(list.len() >= count, Rule::TooShort, "the input lacks its {count} destinations");
        let destination = |entry: &[u8]| match (entry[0], be24(entry, 0)) {
            (TO_TIR, number) => Ok((Kind::Tir, number)),
            (TO_TABLE, number) => self.require_later_table(number, level),
            (kind, _) => Err(refusal!(Rule::BadParameter, "a destination of type {kind}")),
        };
        list.take(count).map(destination).collect()
    }

    pub(super) fn set_flow_table_entry(&mut self, request: &mut Request) -> Outcome {
        let (index, group, value) =
            (be32(request.input, INDEX), be32(request.input, GROUP), pattern_at(request.input, VALUE));
        let (table, FlowTable { level, entries, .. }) = self.hca.steering.table(request)?;
        require!(!entries.contains_key(&index), Rule::BadState, "entry {index} is in use");
        let level = *level;
        let home =
            self.hca.steering.groups.get(&group).filter(|home| home.table == table && home.indices.contains(&index));
        let home = home.ok_or_else(|| refusal!(Rule::BadParameter, "entry {index} is not in group {group:#x}"))?;
        let within = value.iter().zip(*home.mask).all(|(byte, mask)| byte & !mask == 0);
        require!(within, Rule::BadParameter, "the value has bits outside its group's mask");
        let destinations = self.destinations(request, level)?;
        let number =
            self.hca.objects.add(Kind::FlowEntry, &[&destinations[..], &[(Kind::FlowGroup, group)]].concat())?;
        let entry = FlowEntry { number, group, value, flow_tag: be24(request.input, FLOW_TAG), destinations };
        self.hca.steering.table(request)?.1.entries.insert(index, entry);
        Ok(())
    }

    pub(super) fn delete_flow_table_entry(&mut self, request: &mut Request) -> Outcome {
        let index = be32(request.input, INDEX);
        let entry = self.hca.steering.table(request)?.1.entries.remove(&index);
        let entry = entry.ok_or_else(|| refusal!(Rule::BadState, "entry {index} is not in use"))?;
        Ok(self.hca.objects.remove((Kind::FlowEntry, entry.number))?)
    }
}
