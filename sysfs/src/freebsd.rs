//! Finding cards in FreeBSD's `dev` tree.

use mad::number::leading_decimal;

use crate::{Card, Family, System};

pub(crate) fn cards(system: &System) -> Vec<Card> {
    let mut cards: Vec<Card> = [Family::Mlx4, Family::Mlx5].into_iter().flat_map(|f| attached(system, f)).collect();
    let others: Vec<Card> = system.attributes.pciconf().unwrap_or_default().lines().filter_map(listed).collect();
    for other in others {
        if cards.iter().all(|card| card.address != other.address) {
            cards.push(other);
        }
    }
    cards
}

/// The cards that have the family's kernel driver.
fn attached(system: &System, family: Family) -> Vec<Card> {
    let driver = family.kernel_driver();
    let mut units = system.children(&["dev", driver]);
    units.retain(|unit| unit.parse::<u32>().is_ok());

    // The tree does not say whose an RDMA device is. They are numbered in the order of attachment,
    // as units are, so the two lists pair up if neither has a gap.
    let mut names = system.device_names();
    names.retain(|name| name.starts_with(family.as_str()));
    if names.len() != units.len() {
        names.clear();
    }

    let card = |(index, unit): (usize, &String)| {
        // "slot=0 function=0 dbsf=pci0:11:0:0" (sys/dev/pci/pci.c `pci_child_location_str_method`).
        let location = system.text(&["dev", driver, unit, "%location"])?;
        let device_id = leading_decimal(value(&system.text(&["dev", driver, unit, "%pnpinfo"])?, "device")?)?;
        let unit = format!("{driver}{unit}");
        let card = Card {
            address: value(&location, "dbsf")?.parse().ok()?,
            family: Family::of(crate::card::MELLANOX, device_id)?,
            device_id,
            driver: Some(driver.into()),
            node: system.name(&["sys", "device", &unit]),
            unit: Some(unit),
            ..Card::default()
        };
        Some(card.complete(system, names.get(index).map(|name| system.device(name))))
    };
    units.iter().enumerate().filter_map(card).collect()
}

/// A line of `pciconf -l`: "none0@pci0:11:0:0: class=0x028000 rev=0x00 hdr=0x00 vendor=0x15b3 device=0x1003".
fn listed(line: &str) -> Option<Card> {
    let (unit, address) = line.split_whitespace().next()?.split_once('@')?;
    let device_id = leading_decimal(value(line, "device")?)?;
    let driver = unit.trim_end_matches(|c: char| c.is_ascii_digit());
    Some(Card {
        address: address.parse().ok()?,
        family: Family::of(leading_decimal(value(line, "vendor")?)?, device_id)?,
        device_id,
        driver: (driver != "none").then(|| driver.into()),
        ..Card::default()
    })
}

fn value<'a>(pairs: &'a str, key: &str) -> Option<&'a str> {
    pairs.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}
