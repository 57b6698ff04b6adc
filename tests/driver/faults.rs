//! Loads and unloads that go wrong at every step.

use std::sync::atomic::Ordering::SeqCst;

use drivers::{Error, Options};
use mad::{Address, Mux};
use sim::model::{Command, Fault};
use sysfs::PortType::{Auto, Eth};

use crate::probe::watch;
use crate::rig::{PROFILES, Rig, ask, node_query, types};

/// Linux, too, carries on when firmware refuses these.
const DISPENSABLE: [&str; 3] = ["MOD_STAT_CFG", "SENSE_PORT", "SET_NODE"];
const INTERNAL_ERROR: u8 = 0x01;

/// Uses every command that a load can.
fn options() -> Options {
    Options { description: Some("node01 mlx4_0".into()), ..types(&[Auto, Eth]) }
}

fn name_of(command: &Command) -> &'static str {
    if command.name() == "TO_RST_QP" { "2RST_QP" } else { command.name() }
}

/// The names of the commands of a load, and of an unload.
fn commands(profile: &str) -> (Vec<&'static str>, Vec<&'static str>) {
    let rig = Rig::new(profile);
    let card = rig.try_load(&options()).unwrap();
    let loading = rig.model.commands().len();
    card.unload().unwrap();
    rig.assert_clean(profile);
    let mut names: Vec<_> = rig.model.commands().iter().map(name_of).collect();
    let unloading = names.split_off(loading);
    (names, unloading)
}

#[track_caller]
fn assert_recovers(rig: &Rig, when: &str) {
    rig.assert_clean(when);
    let mut card = rig.try_load(&options()).unwrap_or_else(|error| panic!("{when}: {error}"));
    ask(&mut Mux::new(card.take_wire(1).unwrap()), Address::DIRECTED, node_query(&[1]));
    card.unload().unwrap();
    rig.assert_clean(when);
}

fn fault_each_load_command(fault: Fault, expected: impl Fn(&str) -> Option<String>) {
    for profile in PROFILES {
        let (names, _) = commands(profile);
        assert!(names.len() > 40, "{names:?}");
        for (index, name) in names.into_iter().enumerate() {
            let (rig, when) = (Rig::new(profile), format!("{profile}, command {index}, {name}"));
            let (device, watch) = watch(rig.model.open());
            rig.model.fault_command(index as u64, fault);
            match (drivers::load(device, &options()), expected(name)) {
                (Ok(card), None) => card.unload().unwrap(),
                (Err(error), Some(text)) => {
                    assert!(error.to_string().starts_with(&text), "{when}: {error}")
                }
                (result, _) => panic!("{when}: {:?}", result.err()),
            }
            assert!(!watch.freed_while_running.load(SeqCst), "{when}");
            assert_recovers(&rig, &when);
        }
    }
}

#[test]
fn each_refused_load_command_is_named_and_undone() {
    fault_each_load_command(Fault::Fail(INTERNAL_ERROR), |name| {
        let text = format!("firmware refused {name} with status 0x01 (internal error); load the card again");
        (!DISPENSABLE.contains(&name)).then_some(text)
    });
}

#[test]
fn each_hung_load_command_times_out_and_the_card_is_reset() {
    fault_each_load_command(Fault::Hang, |name| Some(format!("firmware did not finish {name} within 60 s; load")));
}

#[test]
fn each_failed_unload_command_ends_in_a_reset() {
    let (_, names) = commands(PROFILES[0]);
    for (index, name) in names.into_iter().enumerate() {
        for fault in [Fault::Fail(INTERNAL_ERROR), Fault::Hang] {
            let (rig, when) = (Rig::new(PROFILES[0]), format!("command {index}, {name}, {fault:?}"));
            let (device, watch) = watch(rig.model.open());
            let card = drivers::load(device, &options()).unwrap();
            rig.model.fault_command(index as u64, fault);
            assert!(card.unload().unwrap_err().to_string().contains(name), "{when}");
            assert!(!watch.freed_while_running.load(SeqCst), "{when}");
            assert_recovers(&rig, &when);
        }
    }
}

#[test]
fn each_failed_allocation_is_undone() {
    for failing in 1.. {
        let rig = Rig::new(PROFILES[0]);
        let (device, watch) = watch(rig.model.open());
        watch.failing_allocation.store(failing, SeqCst);
        match drivers::load(device, &options()) {
            Ok(_) => return assert!(failing > 25 && watch.allocations.load(SeqCst) < failing),
            Err(error) => assert!(matches!(error, Error::Pci(_)), "{error}"),
        }
        assert!(!watch.freed_while_running.load(SeqCst));
        assert_recovers(&rig, &format!("allocation {failing}"));
    }
}

#[test]
fn unloading_is_loading_in_reverse() {
    let (_, mut names) = commands(PROFILES[0]);
    names.retain(|&name| name != "UNMAP_ICM");
    assert_eq!(
        names.join(" "),
        "CLOSE_PORT CLOSE_PORT 2RST_QP 2RST_QP HW2SW_CQ HW2SW_CQ HW2SW_MPT CONF_SPECIAL_QP MAP_EQ HW2SW_EQ \
         CLOSE_HCA UNMAP_ICM_AUX UNMAP_FA"
    );
}

#[test]
fn a_panic_stops_the_card_and_a_wire_keeps_nothing_alive() {
    let rig = Rig::new(PROFILES[0]);
    let (device, watch) = watch(rig.model.open());
    let mut card = drivers::load(device, &options()).unwrap();
    let mut wire = card.take_wire(1).unwrap();
    let owner = std::thread::spawn(move || {
        let _held = card;
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(owner.join().is_err());
    assert!(!watch.freed_while_running.load(SeqCst));
    assert_eq!(wire.flush().unwrap_err().to_string(), "the card has been unloaded");
    assert_recovers(&rig, "after a panic");
}

/// As a tool does that dumps the registers.
fn read_register(rig: &Rig, offset: usize) {
    rig.model.open().map_bar(0).unwrap().read32(offset);
}

#[test]
fn a_held_ownership_lock_is_respected_unless_taken_over() {
    let rig = Rig::new(PROFILES[0]);
    read_register(&rig, 0x8069c);
    let error = rig.try_load(&options()).err().unwrap();
    assert!(matches!(error, Error::Owned) && error.to_string().contains("--force"));
    assert!(rig.model.is_owned());
    assert_eq!(rig.model.counts().register_writes, 0);

    rig.try_load(&Options { take_over: true, ..options() }).unwrap().unload().unwrap();
    rig.assert_clean("after taking over");
    read_register(&rig, 0x8069c);
    drivers::recover(rig.model.open()).unwrap();
    assert_recovers(&rig, "after recovery");
}

#[test]
fn a_held_flash_semaphore_prevents_the_reset_even_when_taking_over() {
    let rig = Rig::new(PROFILES[0]);
    read_register(&rig, 0xf03fc);
    assert!(matches!(rig.try_load(&Options { take_over: true, ..options() }), Err(Error::FlashBusy)));
    rig.assert_clean("after the refusal");
}
