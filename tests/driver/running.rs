//! A loaded card's status, events, interrupts and failures.

use std::iter::from_fn;

use cards::{Cable, Fault};
use connectx::{Card, Options, PortEvent};
use mad::attr::{NodeDescription, capability};
use mad::{Address, Attribute, MadPort, Mux, Packet, PortError, PortState, Wire, class, method};
use nix::poll::{PollFd, PollFlags, poll};

use crate::rig::{
    CARD_GUID, CARD_LID, CARDS, PEER_LID, PREFIX, PROFILES, Rig, ask, await_failure, edit_port, next_mad, node_query,
    send, types,
};

fn await_event(card: &mut dyn Card, event: PortEvent) {
    support::wait_until("an event", || from_fn(|| card.next_event().unwrap()).any(|next| next == event));
}

fn interrupt_within(card: &dyn Card, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(card.interrupt().unwrap(), PollFlags::POLLIN)], milliseconds).unwrap() == 1
}

#[test]
fn the_status_is_the_fabric_s_view_of_the_port() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (mut card, _port) = rig.active();
        let (status, model) = (card.status().unwrap(), format!("MT{}", rig.model.profile().device_id));
        assert_eq!((status.name.as_str(), status.model, status.node_guid), ("mlx4_0", model, CARD_GUID));
        assert_eq!(status.ports, rig.simulator.device(rig.node).ports, "{profile}");
        let first = &status.ports[0];
        assert_eq!((first.state, first.lid, first.lmc, first.sm_lid), (PortState::Active, CARD_LID, 2, PEER_LID));
        assert_eq!((first.gid_prefix, first.pkeys[0]), (PREFIX, 0xffff));
        assert!(status.ports[1..].iter().all(|second| second.state == PortState::Init));
        assert_eq!(card.facts().board_id, "QPZERO_MODEL");
        if profile == "connectx3" {
            assert_eq!((first.capability_mask, status.firmware_version.as_str()), (0x0251_4868, "2.31.5000"));
        }
    }
}

#[test]
fn a_card_with_few_buffers_gets_fewer_lanes() {
    let rig = Rig::new("connectx2");
    let _card = rig.load();
    let info = rig.simulator.port_info(rig.node, 1);
    assert_eq!((mad::attr::data_vls(info.vl_cap()), mad::attr::mtu_bytes(info.mtu_cap())), (4, 4096));
}

#[test]
fn is_sm_changes_that_bit_of_that_port_alone() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (mut card, last) = (rig.load(), rig.model.profile().ports());
        let masks =
            || (1..=last).map(|port| rig.simulator.port_info(rig.node, port).capability_mask()).collect::<Vec<_>>();
        let (before, mut marked) = (masks(), masks());
        marked[usize::from(last) - 1] |= capability::IS_SM;
        let mut wire = card.take_wire(last).unwrap();
        wire.set_is_sm(true).unwrap();
        assert_eq!(masks(), marked, "{profile}");
        wire.set_is_sm(false).unwrap();
        assert_eq!(masks(), before, "{profile}");
        wire.set_is_sm(true).unwrap();
        card.unload().unwrap();
        assert_eq!(masks(), before, "{profile} is no longer a manager's once it is unloaded");
    }
}

#[test]
fn a_description_replaces_the_firmware_s() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let mut card = rig.try_load(&Options { description: Some("node01 mlx4_0".into()), ..types(&[]) }).unwrap();
        let query = node_query(&[]).with_attribute(NodeDescription::ID);
        let answer = ask(&mut Mux::new(card.take_wire(1).unwrap()), Address::DIRECTED, query);
        assert_eq!(answer.payload::<NodeDescription>().bytes(), b"node01 mlx4_0");
    }
}

#[test]
fn ports_report_their_changes_with_or_without_management_events() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (mut card, mut port) = rig.active();
        await_event(&mut *card, PortEvent::Active(1));
        while card.next_event().unwrap().is_some() {}
        edit_port(&mut port, &[], |info| info.with_lid(0x40));
        await_event(&mut *card, PortEvent::Changed(1, connectx::PortChanges::LID));
        rig.model.set_cable(1, Cable::Unplugged);
        await_event(&mut *card, PortEvent::Down(1));
        assert_eq!(port.status().unwrap().state, PortState::Down);
    }
}

#[test]
fn an_armed_card_interrupts_for_each_mad_and_event_and_is_otherwise_quiet() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (mut card, mut port) = rig.active();
        let mut peer = rig.peer_wire();
        let request = Packet::request(class::SUBNET_ADMIN, method::GET, 1, 0);
        // For each family, more rounds than the event queue has entries.
        for round in 0..if CARDS.contains(&profile) { 4200 } else { 10 } {
            support::wait_until("an idle card", || card.arm().unwrap() && !interrupt_within(&*card, 0));
            send(&mut peer, &Address::qp1(CARD_LID), &request.with_tid(round));
            assert!(interrupt_within(&*card, 30_000), "{profile}, round {round}");
            assert!(!card.arm().unwrap(), "a MAD is waiting");
            assert_eq!(next_mad(port.wire(), || ()).1.tid(), round);
        }
        support::wait_until("an idle card", || card.arm().unwrap() && !interrupt_within(&*card, 0));
        rig.model.set_cable(1, Cable::Unplugged);
        assert!(interrupt_within(&*card, 30_000));
        card.unload().unwrap();
        rig.assert_clean(profile);
    }
}

#[test]
fn a_catastrophic_error_fails_everything_until_the_card_is_loaded_again() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (mut card, mut port) = rig.active();
        card.check_health().unwrap();
        rig.model.fail_catastrophically();
        let message = await_failure(&mut *card);
        let cause = if rig.is_mlx5() { "did not finish NOP" } else { "reports a catastrophic error (" };
        assert!(message.starts_with(&format!("firmware {cause}")), "{message}");
        assert!(matches!(port.poll(port.now()), Err(PortError::Failed(cause)) if cause == message));
        card.unload().unwrap();
        rig.assert_clean("after the error");
        rig.active();
    }
}

#[test]
fn a_command_that_hangs_in_service_fails_the_card() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (mut card, mut port) = rig.active();
        rig.model.fault_command(0, Fault::Hang);
        assert!(port.status().unwrap_err().to_string().contains("did not finish MAD_IFC"));
        assert!(card.check_health().is_err());
        card.unload().unwrap();
        rig.assert_clean("after the hang");
    }
}
