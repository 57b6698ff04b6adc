//! Nodes that share a box, as `ibnetdiscover -g` groups them.
//!
//! The vendors' conventions: rdma-core libibnetdisc/chassis.c.

mod grouping;
mod voltaire;

use std::collections::HashMap;

use fabric::text::cleaned;
use mad::NodeKind;

use super::{NodeRef, Scan};
pub use grouping::{Board, Chassis, Grouping, Slot};

const MELLANOX: u32 = 0x2c9;
const INFINISCALE_4: u16 = 0xbd36;
const CISCO: u32 = 0x5ad;
const SILVERSTORM: u32 = 0x66a;
const XSIGO: u64 = 0x1397;
/// Clears the byte of a system GUID in which some vendors number the slot.
const WITHOUT_SLOT: u64 = 0xffff_ffff_00ff_ffff;

impl Grouping {
    pub fn of(scan: &Scan) -> Self {
        let mut grouping = Self::default();
        voltaire::group(scan, &mut grouping);

        let candidates =
            scan.nodes().filter(|node| node.info.vendor_id() != voltaire::VENDOR && node.info.system_guid() != 0);
        let mut sharers = HashMap::<u64, usize>::new();
        candidates.clone().for_each(|node| *sharers.entry(chassis_guid(node)).or_default() += 1);
        let mut numbers = HashMap::new();
        for node in candidates.filter(|node| sharers[&chassis_guid(*node)] > 1) {
            let guid = chassis_guid(node);
            let number = *numbers.entry(guid).or_insert_with(|| grouping.open(guid));
            match mellanox_slot(node) {
                Some(slot) => drop(grouping.seat(number, node, slot.number, slot)),
                None => {
                    grouping.chassis[number - 1].others.insert(0, node.index);
                    grouping.places.insert(node.index, (number, None));
                }
            }
        }
        grouping
    }
}

/// Gives the ports of line boards the numbers on the front of their chassis.
pub(super) fn number_external_ports(scan: &mut Scan) {
    let mut numbers = Vec::new();
    for node in scan.nodes_of(NodeKind::Switch) {
        if mellanox_slot(node).is_some_and(|slot| slot.board == Board::Line) {
            numbers.extend((1..=18).map(|number| ((node.index, number), number)));
        } else if let Some(slot) = voltaire::slot(node) {
            let external = |number| voltaire::external_number(node, slot.chip, number);
            numbers.extend((13..=36).filter_map(|number| Some(((node.index, number), external(number)?))));
        }
    }
    for (port, number) in numbers {
        if let Some(port) = scan.port_mut(port) {
            port.external = number;
        }
    }
}

/// From a description such as `MF0;core-1:IS5600/L07/U1`.
fn mellanox_slot(node: NodeRef) -> Option<Slot> {
    if !node.is_switch() || (node.info.vendor_id(), node.info.device_id()) != (MELLANOX, INFINISCALE_4) {
        return None;
    }
    let description = cleaned(node.description.bytes());
    let (_, place) = description.strip_prefix("MF0;")?.split_once(':')?;
    let mut parts = place.splitn(3, '/');
    let (model, slot, chip) = (parts.next()?, parts.next()?, parts.next()?.strip_prefix('U')?);
    let digits = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u8>().ok();
    let (board, number) = match slot.split_at_checked(1)? {
        ("L", number) => (Board::Line, digits(number).filter(|number| (1..=36).contains(number))?),
        ("S", number) => (Board::Spine, digits(number).filter(|number| (1..=18).contains(number))?),
        _ => return None,
    };
    Some(Slot { model: model.chars().take(19).collect(), board, number, chip: digits(chip).unwrap_or(0) })
}

/// What a GUID of Xsigo's says about its owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Xsigo {
    Switch,
    Host,
    Target,
    Other,
}

pub fn xsigo(guid: u64) -> Option<Xsigo> {
    (guid >> 40 == XSIGO).then_some(match (guid >> 32) as u8 {
        1 => Xsigo::Switch,
        2 => Xsigo::Host,
        3 => Xsigo::Target,
        _ => Xsigo::Other,
    })
}

fn chassis_guid(node: NodeRef) -> u64 {
    const XSIGO_FIRST_LEAF: u64 = 0x00_1397_0102;
    let guid = node.info.system_guid();
    match (node.info.vendor_id(), xsigo(guid)) {
        (CISCO | SILVERSTORM, _) | (_, Some(Xsigo::Switch)) => guid & WITHOUT_SLOT,
        (_, Some(Xsigo::Host | Xsigo::Target)) => {
            let beside = node.port(1).and_then(|port| port.peer()).map(|peer| peer.node.info.system_guid());
            beside.filter(|leaf| leaf >> 24 == XSIGO_FIRST_LEAF).map_or(guid, |leaf| leaf & WITHOUT_SLOT)
        }
        _ => guid,
    }
}
