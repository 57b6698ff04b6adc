//! Voltaire's directors, whose chips tell their slots only by how they are wired to each other.
//!
//! Device ids, backplane wiring and front-panel numbers: rdma-core libibnetdisc/chassis.c and chassis.h.

use mad::NodeKind;

use super::grouping::{Board, Grouping, Slot};
use crate::scan::{NodeRef, PortRef, Scan};

pub const VENDOR: u32 = 0x8f1;

const LINE_8: u16 = 0x5a0d;
const LINE_2024: u16 = 0x5a38;
const LINE_4018: u16 = 0x5a5b;

/// The wiring behind a kind of spine board.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backplane {
    FourLines,
    TwelveLines,
    Isr4700,
    Isr4700Double,
    Isr4200,
}

fn spine(node: NodeRef) -> Option<(&'static str, Backplane)> {
    Some(match node.info.device_id() {
        0x5a0b | 0x5a33 => ("ISR9096", Backplane::FourLines),
        0x5a40 => ("ISR2004", Backplane::FourLines),
        0x5a08 | 0x5a32 => ("ISR9288", Backplane::TwelveLines),
        0x5a37 => ("ISR2012", Backplane::TwelveLines),
        0x5a5c => ("ISR4700", Backplane::Isr4700),
        0x5a5d => ("ISR4700", Backplane::Isr4700Double),
        0x5a60 => ("ISR4200", Backplane::Isr4200),
        _ => return None,
    })
}

fn is_line(node: NodeRef) -> bool {
    matches!(node.info.device_id(), 0x5a09 | 0x5a34 | 0x5a42 | LINE_8 | LINE_2024 | LINE_4018)
}

/// The cables that stay inside the chassis.
fn backplane_cables(node: NodeRef<'_>) -> impl Iterator<Item = (PortRef<'_>, PortRef<'_>)> {
    let last = match spine(node) {
        Some((_, Backplane::Isr4700Double)) => 18,
        Some(_) => 36,
        None if node.info.device_id() == LINE_4018 => 18,
        None => 12,
    };
    node.cables().filter(move |(port, _)| port.number <= last)
}

pub fn slot(node: NodeRef) -> Option<Slot> {
    if !node.is_switch() {
        return router_slot(node);
    }
    if node.info.vendor_id() != VENDOR {
        return None;
    }
    let (_, peer) = backplane_cables(node).find(|(_, peer)| peer.node.is_switch())?;
    let at = peer.number.checked_sub(1)?;
    let (model, board, (number, chip)) = if let Some((model, backplane)) = spine(node) {
        let place = match backplane {
            Backplane::FourLines => (at / 3, 0),
            Backplane::TwelveLines => (at / 3, at % 3),
            Backplane::Isr4700 => (at / 2, 0),
            Backplane::Isr4700Double => (at / 2, 1 - at % 2),
            Backplane::Isr4200 => (if at < 4 { 0 } else { (at - 2) / 4 }, 0),
        };
        (model, Board::Spine, place)
    } else {
        let (model, backplane) = spine(peer.node).filter(|_| is_line(node))?;
        let place = match backplane {
            Backplane::FourLines => (at / 6, at / 3 % 2),
            Backplane::TwelveLines => (at / 2, at % 2),
            Backplane::Isr4700 => (at / 2, 0),
            Backplane::Isr4700Double => (at, 0),
            Backplane::Isr4200 => (at / 4, 0),
        };
        (model, Board::Line, place)
    };
    Some(Slot { model: model.into(), board, number: number + 1, chip: chip + 1 })
}

/// A gateway module, which is an adapter on the backplane.
fn router_slot(node: NodeRef) -> Option<Slot> {
    let (_, peer) = node.cables().find(|(_, peer)| peer.node.info.vendor_id() == VENDOR)?;
    let ((model, backplane), at) = (spine(peer.node)?, peer.number.checked_sub(1)?);
    let (number, chip) = match backplane {
        Backplane::FourLines => (at / 6 + 1, 3 - at % 3),
        Backplane::TwelveLines => (at / 2 + 1, [2, 3, 2, 1][(peer.node.guid() % 4) as usize]),
        _ => return None,
    };
    Some(Slot { model: model.into(), board: Board::Router, number, chip })
}

fn position(node: NodeRef, slot: &Slot) -> u8 {
    let chips = match spine(node) {
        Some((_, Backplane::TwelveLines)) => 3,
        Some((_, Backplane::Isr4700 | Backplane::Isr4700Double)) => 2,
        Some(_) => return slot.number,
        None if node.info.device_id() == LINE_4018 => return slot.number,
        None => 3,
    };
    (slot.number - 1).saturating_mul(chips).saturating_add(slot.chip)
}

/// Makes a chassis of each set of chips that a backplane joins.
pub fn group(scan: &Scan, grouping: &mut Grouping) {
    for first in scan.nodes_of(NodeKind::Switch) {
        let is_spine = slot(first).is_some_and(|slot| slot.board == Board::Spine);
        if !is_spine || grouping.places.contains_key(&first.index) {
            continue;
        }
        let number = grouping.open(0);
        let mut waiting = vec![first];
        while let Some(node) = waiting.pop() {
            if slot(node).is_some_and(|slot| grouping.seat(number, node, position(node, &slot), slot)) {
                waiting.extend(backplane_cables(node).map(|(_, peer)| peer.node));
            }
        }
        // Voltaire's own manager names a chassis so.
        let chassis = &mut grouping.chassis[number - 1];
        let lowest = chassis.spines.values().next();
        chassis.guid = lowest.map_or(0, |index| scan.at(*index).guid().wrapping_sub(1));
    }
}

/// The number on the front panel for a port of the first or second chip of a board.
pub fn external_number(node: NodeRef, chip: u8, port: u8) -> Option<u8> {
    let second = chip.checked_sub(1).filter(|second| *second < 2)?;
    if spine(node).is_some_and(|(_, backplane)| backplane == Backplane::Isr4700Double) {
        return Some(port.checked_sub(19)? / 3 + 7 - 6 * second);
    }
    let at = usize::from(port.checked_sub(13)?);
    match node.info.device_id() {
        LINE_4018 => port.checked_sub(18).filter(|number| *number != 0),
        LINE_2024 => (at < 12).then(|| port - 12 * second),
        LINE_8 => Some([2, 6, 1, 5].get(at / 3)? + 2 * second),
        _ if is_line(node) => Some([6, 5, 4, 18, 17, 16, 1, 2, 3, 13, 14, 15].get(at)? + 6 * second),
        _ => None,
    }
}
