//! Memory regions and windows.

use qpzero_cards::Rule::*;

use super::card;
use super::rig::*;
use crate::{Words, wide, with};

const HW2SW_MPT: u32 = 0xf | 1 << 12;
const REGION: u32 = MPT + 1;
/// Odd, and 101 bytes before the end of a page.
const START: u64 = 0x7f00_0000_0f9b;

/// 256 bytes, under the first two MTTs after those of the rig.
fn region() -> Words {
    let entry = [(0, 0xf000_0d00), (8, REGION), (0x0c, PD), (0x1c, 256), (0x30, 8 * (MTT + 8)), (0x38, 12)];
    [&entry[..], &wide(0x10, START)].concat()
}

/// The rig's request, with its MAD at this address of the region.
fn request(rig: &Rig, address: u64) -> Words {
    [rig.request(), vec![(52, REGION << 8)], wide(56, address).to_vec()].concat()
}

#[test]
fn a_region_starts_anywhere_in_scattered_pages_and_ends_exactly() {
    let mut rig = card().ready();
    let (pages, mut mad) = (rig.pci.allocate_dma(0x3000).unwrap(), [0; 256]);
    rig.request();
    rig.queues.read(OUTBOUND, &mut mad);
    mad[64..128].fill(0xa5);
    pages.write(0x2f9b, &mad[..101]);
    pages.write(0, &mad[101..]);
    rig.write_mtt(MTT + 8, pages.address_of(0x2000));
    rig.write_mtt(MTT + 9, pages.address_of(0));
    assert_eq!(rig.command(SW2HW_MPT, REGION, region()), 0);

    rig.send(0, request(&rig, START));
    assert_eq!((rig.completion(0), &rig.model.take_packets()[0][28..][..256]), ((0, 0x4a), &mad[..]));
    rig.send(1, request(&rig, START + 1));
    assert_eq!(rig.completion(1), (0x04, 0x5e));
    rig.broke(&[Protection]);
}

#[test]
fn a_key_is_void_once_its_region_is_taken_back() {
    let mut rig = card().ready();
    assert_eq!(rig.command(SW2HW_MPT, REGION, with(region(), 0x38, 8)), 3, "pages of 256 bytes");
    assert_eq!([0, 1].map(|_| rig.immediate(HW2SW_MPT, MPT, 0)), [0, 9]);
    assert_eq!(rig.immediate(0x2f, 0, 0), 0, "SYNC_TPT takes back only what was marked as the card's");
    rig.send(0, rig.request());
    assert_eq!(rig.completion(0), (0x04, 0x5e));
    rig.broke(&[BadParameter, BadState, Protection]);
}

#[test]
fn windows_must_be_offered_and_enabled() {
    let (enabling, window) = (with(Rig::hca(), 0xf8, 1 << 31 | 9), vec![(8, REGION), (0x0c, PD)]);
    let mut rig = card().booted();
    assert_eq!([enabling, Rig::hca()].map(|hca| rig.command(INIT_HCA, 0, hca)), [3, 0]);
    assert_eq!(rig.command(SW2HW_MPT, REGION, window), 3);
    rig.broke(&[UnknownBit, BadParameter]);
}
