//! Loads and unloads that go wrong at every step.

use std::sync::atomic::Ordering::SeqCst;

use cards::{Command, Fault};
use connectx::{Error, Options, Trace, TracedCommand};
use mad::{Address, Mux, PortState};
use sysfs::PortType::{Auto, Eth};

use crate::probe::watch;
use crate::rig::{CARDS, PROFILES, Rig, ask, node_query, types};

/// Linux, too, carries on when firmware refuses these.
const DISPENSABLE: [&str; 6] =
    ["MOD_STAT_CFG", "SENSE_PORT", "SET_NODE", "MODIFY_NIC_VPORT_CONTEXT", "NODE_DESCRIPTION", "PAOS"];
/// One of each family. The connectx4 profile asks for a real card's 50 MiB of pages, which makes its loads slow.
const QUICK: [&str; 2] = ["connectx3", "connectx6"];
const INTERNAL_ERROR: u8 = 0x01;

/// Uses every command that a load can.
fn options() -> Options {
    Options { description: Some("node01 mlx4_0".into()), ..types(&[Auto, Eth]) }
}

type Maker = Box<dyn Fn() -> Rig>;

/// An mlx5 card has one type of port, so it takes one more to cover the commands for Ethernet.
fn makers(profiles: &[&'static str]) -> Vec<Maker> {
    let infiniband = profiles.iter().map(|&profile| Box::new(move || Rig::new(profile)) as Maker);
    infiniband.chain([Box::new(|| Rig::ethernet("connectx6")) as Maker]).collect()
}

fn name_of(command: &Command) -> &'static str {
    if command.name() == "TO_RST_QP" { "2RST_QP" } else { command.name() }
}

fn is_dispensable(command: &TracedCommand) -> bool {
    DISPENSABLE.contains(&match (command.name, command.input.get(10..12)) {
        ("ACCESS_REG", Some([0x60, 0x01])) => "NODE_DESCRIPTION",
        ("ACCESS_REG", Some([0x50, 0x06])) => "PAOS",
        (name, _) => name,
    })
}

/// The commands of a load, and the names of those of an unload.
fn commands(rig: &Rig) -> (Vec<Command>, Vec<&'static str>) {
    let card = rig.try_load(&options()).unwrap_or_else(|error| panic!("{error}: {:?}", rig.model.refusals()));
    let loading = rig.model.commands();
    card.unload().unwrap();
    rig.assert_clean(rig.model.profile().name);
    let unloading = rig.model.commands()[loading.len()..].iter().map(name_of).collect();
    (loading, unloading)
}

#[track_caller]
fn assert_recovers(rig: &Rig, when: &str) {
    rig.assert_clean(when);
    let mut card = rig.try_load(&options()).unwrap_or_else(|error| panic!("{when}: {error}"));
    match card.take_wire(1) {
        Some(wire) => drop(ask(&mut Mux::new(wire), Address::DIRECTED, node_query(&[1]))),
        None => assert_eq!(card.status().unwrap().ports[0].state, PortState::Active, "{when}"),
    }
    card.unload().unwrap();
    rig.assert_clean(when);
}

/// `expected` is told the command's name, and whether a load can do without it.
fn fault_each_load_command(fault: Fault, expected: impl Fn(&str, bool) -> Option<String>) {
    for make in makers(&PROFILES) {
        let (loading, _) = commands(&make());
        assert!(loading.len() > 25, "{loading:?}");
        for index in 0..loading.len() {
            let (rig, trace) = (make(), Trace::default());
            let (device, watch) = watch(rig.model.open());
            rig.model.fault_command(index as u64, fault);
            let loaded = connectx::load(device, &Options { trace: Some(trace.clone()), ..options() });
            let traced = trace.commands();
            let place =
                traced.iter().position(|command| matches!(command.status, None | Some(INTERNAL_ERROR))).unwrap();
            let name = traced[place].name;
            let when = format!("{}, command {index}, {name}", rig.model.profile().name);
            // Pages that are given in the middle of a command finish before it.
            let overtaken =
                loading[index.saturating_sub(1)..=index].iter().any(|command| command.name() == "MANAGE_PAGES");
            assert!(name == name_of(&loading[index]) || overtaken, "{when}");
            // Firmware that runs may turn down the pages that it asked for.
            let is_running = traced[..place].iter().any(|command| command.name == "INIT_HCA");
            let can_do_without = is_dispensable(&traced[place]) || (is_running && name == "MANAGE_PAGES");
            match (loaded, expected(name, can_do_without)) {
                (Ok(card), None) => card.unload().unwrap(),
                (Err(error), Some(text)) => {
                    assert!(error.to_string().starts_with(&text), "{when}: {error}");
                    assert!(!watch.freed_while_running.load(SeqCst), "{when}");
                }
                (result, _) => panic!("{when}: {:?}", result.err()),
            }
            assert_recovers(&rig, &when);
        }
    }
}

#[test]
fn each_refused_load_command_is_named_and_undone() {
    fault_each_load_command(Fault::Fail(INTERNAL_ERROR), |name, can_do_without| {
        (!can_do_without).then(|| format!("firmware refused {name} with status 0x01 (internal error)"))
    });
}

#[test]
fn each_hung_load_command_times_out_and_the_card_is_reset() {
    fault_each_load_command(Fault::Hang, |name, _| Some(format!("firmware did not finish {name} within 60 s; load")));
}

#[test]
fn each_failed_unload_command_ends_in_a_reset() {
    for make in makers(&QUICK) {
        for (index, name) in commands(&make()).1.into_iter().enumerate() {
            for fault in [Fault::Fail(INTERNAL_ERROR), Fault::Hang] {
                let (rig, when) = (make(), format!("command {index}, {name}, {fault:?}"));
                let (device, watch) = watch(rig.model.open());
                let card = connectx::load(device, &options()).unwrap();
                rig.model.fault_command(index as u64, fault);
                assert!(card.unload().unwrap_err().to_string().contains(name), "{when}");
                assert!(!watch.freed_while_running.load(SeqCst), "{when}");
                assert_recovers(&rig, &when);
            }
        }
    }
}

#[test]
fn each_failed_allocation_is_undone() {
    for make in makers(&QUICK) {
        for failing in 1.. {
            let rig = make();
            let (device, watch) = watch(rig.model.open());
            watch.failing_allocation.store(failing, SeqCst);
            match connectx::load(device, &options()) {
                Ok(_) if watch.allocations.load(SeqCst) < failing => {
                    assert!(failing > 8);
                    break;
                }
                // Firmware was told that it cannot have more pages, and did without.
                Ok(_) => assert!(rig.is_mlx5()),
                Err(error) => assert!(matches!(error, Error::Pci(_)), "{error}"),
            }
            assert!(!watch.freed_while_running.load(SeqCst));
            assert_recovers(&rig, &format!("allocation {failing}"));
        }
    }
}

#[test]
fn unloading_is_loading_in_reverse() {
    let unloading = |profile| {
        let mut names = commands(&Rig::new(profile)).1;
        names.retain(|&name| name != "UNMAP_ICM");
        names.dedup_by(|one, other| one == other && *one == "MANAGE_PAGES");
        names.join(" ")
    };
    assert_eq!(
        unloading("connectx4"),
        "2RST_QP DESTROY_QP 2RST_QP DESTROY_QP DESTROY_CQ DESTROY_CQ DESTROY_MKEY DEALLOC_PD DESTROY_EQ DESTROY_EQ \
         DEALLOC_UAR TEARDOWN_HCA MANAGE_PAGES DISABLE_HCA"
    );
    assert_eq!(
        unloading("connectx3"),
        "MAP_EQ HW2SW_EQ CLOSE_PORT CLOSE_PORT 2RST_QP 2RST_QP HW2SW_CQ HW2SW_CQ HW2SW_MPT CONF_SPECIAL_QP MAP_EQ HW2SW_EQ \
         CLOSE_HCA UNMAP_ICM_AUX UNMAP_FA"
    );
}

#[test]
fn a_panic_stops_the_card_and_a_wire_keeps_nothing_alive() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (device, watch) = watch(rig.model.open());
        let mut card = connectx::load(device, &options()).unwrap();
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
    connectx::recover(rig.model.open()).unwrap();
    assert_recovers(&rig, "after recovery");
}

#[test]
fn a_held_flash_semaphore_prevents_the_reset_even_when_taking_over() {
    let rig = Rig::new(PROFILES[0]);
    read_register(&rig, 0xf03fc);
    assert!(matches!(rig.try_load(&Options { take_over: true, ..options() }), Err(Error::FlashBusy)));
    rig.assert_clean("after the refusal");
}

#[test]
fn an_mlx4_card_off_the_bus_is_not_taken_for_a_locked_one() {
    let (device, watch) = watch(Rig::new("connectx3").model.open());
    watch.is_off_the_bus.store(true, SeqCst);
    let error = connectx::load(device, &types(&[])).err().unwrap().to_string();
    assert!(error.contains("no longer answers on the PCI bus"), "{error}");
}
