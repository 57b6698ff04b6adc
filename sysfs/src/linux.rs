//! Finding cards in /sys/bus/pci.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use mad::number::leading_decimal;

use crate::{Card, Family, PortMode, PortType, System};

const PCI_DEVICES: &str = "sys/bus/pci/devices";

pub(crate) fn cards(system: &System) -> Vec<Card> {
    system.children(&[PCI_DEVICES]).iter().filter_map(|address| card(system, address)).collect()
}

fn card(system: &System, address: &str) -> Option<Card> {
    let node = system.name(&[PCI_DEVICES, address]);
    let id = |name| leading_decimal::<u16>(&system.text(&[&node, name])?);
    let device_id = id("device")?;
    let family = Family::of(id("vendor")?, device_id)?;
    let folder = system.path(&node);
    let driver = fs::read_link(folder.join("driver")).ok();
    let device = system.children(&[&node, "infiniband"]).first().map(|name| system.device(name));
    let card = Card {
        address: address.parse().ok()?,
        family,
        device_id,
        driver: driver.and_then(|link| Some(link.file_name()?.to_str()?.to_owned())),
        node,
        ..Card::default()
    };
    let mut card = card.complete(system, device);
    // A card's functions share one serial number, and must not answer to one GUID.
    if card.name.is_none() && card.address.function == 0 && !card.is_virtual() {
        card.guid = serial_number(&folder.join("config"));
    }
    if card.ports.is_empty() && card.is_one_port_function() {
        card.ports.extend(interface_type(system, &card).map(PortMode::fixed));
    }
    Some(card)
}

/// For a function without an RDMA device, such as the second of a bond. The numbers are `ARPHRD_*` of linux/if_arp.h.
fn interface_type(system: &System, card: &Card) -> Option<PortType> {
    let interfaces = system.children(&[&card.node, "net"]);
    match system.text(&[&card.node, "net", interfaces.first()?, "type"])?.as_str() {
        "1" => Some(PortType::Eth),
        "32" => Some(PortType::Ib),
        _ => None,
    }
}

/// The PCIe Device Serial Number (Linux drivers/pci/pci.c `pci_get_dsn`), which stands in for the
/// node GUID while no RDMA driver has the card. Only root can read that far.
fn serial_number(config: &Path) -> Option<u64> {
    const FIRST_EXTENDED_CAPABILITY: u64 = 0x100;
    const SERIAL_NUMBER: u32 = 3;
    let config = File::open(config).ok()?;
    let read = |offset| {
        let mut word = [0; 4];
        config.read_exact_at(&mut word, offset).ok().map(|()| u32::from_le_bytes(word))
    };
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    // The list may loop; 480 is the most that fit.
    for _ in 0..480 {
        let header = read(offset)?;
        if header & 0xffff == SERIAL_NUMBER {
            return Some(u64::from(read(offset + 8)?) << 32 | u64::from(read(offset + 4)?));
        }
        offset = Some(u64::from(header >> 20) & !3).filter(|&next| next >= FIRST_EXTENDED_CAPABILITY)?;
    }
    None
}
