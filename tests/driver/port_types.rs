//! Ports open as the type they were asked to be, and as no other first.

use cards::{Cable, Setup, StoredType};
use mad::{LinkLayer, PortState};
use sysfs::PortType::{self, Auto, Eth, Ib};

use crate::rig::{Rig, setup, types};

#[track_caller]
fn assert_loads_as(setup: Setup, requested: &[PortType], expected: [PortType; 2]) {
    let rig = Rig::with(setup);
    let mut card = rig.try_load(&types(requested)).unwrap();
    let status = card.status().unwrap();
    for (index, (number, expected)) in (1..).zip(expected).enumerate() {
        let (opened_as, layer) = match expected {
            Ib => (cards::PortType::Ib, LinkLayer::InfiniBand),
            _ => (cards::PortType::Eth, LinkLayer::Ethernet),
        };
        assert_eq!(rig.model.port_history(number), [opened_as], "port {number} of {requested:?}");
        assert_eq!(card.facts().ports[index].mode.current, expected);
        assert_eq!(status.ports[index].link_layer, layer);
        assert_eq!(card.take_wire(number).is_some(), expected == Ib);
        assert!(card.take_wire(number).is_none());
    }
    card.unload().unwrap();
    rig.assert_clean("after the unload");
}

#[test]
fn a_named_type_wins_over_the_cable_and_the_flash() {
    for (cable, stored) in [(Cable::Fabric, StoredType::Ib), (Cable::Ethernet, StoredType::Eth)] {
        for wanted in [[Ib, Ib], [Ib, Eth], [Eth, Ib], [Eth, Eth]] {
            assert_loads_as(
                Setup { cables: [cable; 2], stored_types: [stored; 2], ..setup("connectx3") },
                &wanted,
                wanted,
            );
        }
    }
}

#[test]
fn auto_follows_the_cable_and_without_one_the_flash() {
    for profile in ["connectx3", "connectx2"] {
        let cabled = |cables| Setup { cables, ..setup(profile) };
        assert_loads_as(cabled([Cable::Fabric, Cable::Ethernet]), &[], [Ib, Eth]);
        assert_loads_as(cabled([Cable::Ethernet, Cable::Fabric]), &[Auto, Auto], [Eth, Ib]);
        assert_loads_as(cabled([Cable::Ethernet; 2]), &[Ib], [Ib, Eth]);
    }
    let stored_types = [StoredType::Eth, StoredType::Ib];
    assert_loads_as(Setup { cables: [Cable::Unplugged; 2], stored_types, ..setup("connectx3") }, &[], [Eth, Ib]);
}

#[test]
fn auto_follows_the_other_port_where_types_cannot_mix() {
    assert_loads_as(setup("connectx3-unmixed"), &[Auto, Eth], [Eth, Eth]);
    assert_loads_as(setup("connectx3-ib"), &[], [Ib, Ib]);
}

#[test]
fn a_refusal_says_what_the_card_can_do_and_opens_no_port() {
    for (profile, requested, message) in [
        (
            "connectx3-unmixed",
            &[Ib, Eth][..],
            "ib/eth: all its ports must have the same type; it can do ib/ib, eth/eth",
        ),
        ("connectx3-ib", &[Auto, Eth], "auto/eth: port 2 does not support eth; it can do ib/ib"),
        ("connectx3", &[Ib, Ib, Ib], "ib/ib/ib: it has no port 3; it can do ib/ib, ib/eth, eth/ib, eth/eth"),
    ] {
        let (rig, message) = (Rig::new(profile), format!("the card cannot do {message}"));
        assert_eq!(rig.try_load(&types(requested)).err().unwrap().to_string(), message);
        assert!(rig.model.port_history(1).is_empty() && rig.model.port_history(2).is_empty());
        rig.assert_clean(profile);
        assert_eq!(rig.load().facts().check(requested).unwrap_err().to_string(), message);
    }
}

#[test]
fn an_ethernet_port_has_link_only_on_an_ethernet_cable() {
    let rig = Rig::with(Setup { cables: [Cable::Fabric, Cable::Ethernet], ..setup("connectx3") });
    let status = rig.try_load(&types(&[Eth, Eth])).unwrap().status().unwrap();
    assert_eq!([status.ports[0].state, status.ports[1].state], [PortState::Down, PortState::Active]);
}
