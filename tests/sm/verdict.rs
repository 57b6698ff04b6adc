//! SUBNET UP is true of everything that the manager has heard, and what it hears is swept at once.

use std::time::Duration;

use mad::attr::LinearForwardingTable;
use mad::{Attribute, Packet};

use crate::harness::{Fabric, SMALL, Watched};

#[test]
fn a_cut_during_the_sweep_is_swept_before_the_verdict() {
    for writes_before_the_cut in [1, 40, 160, 300] {
        let fabric = Fabric::new("fat-tree:8,3");
        fabric.command("Delay 1");
        let (sim, mut writes) = (fabric.sim.clone(), 0);
        let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
            writes += u32::from(smp.attribute() == LinearForwardingTable::ID);
            if writes == writes_before_the_cut {
                drop(sim.command(r#"Unlink "leaf-9"[6]"#));
            }
            true
        });
        let outcome = fabric.spawn(port, fabric.setup("host-1", "", true)).program.join().unwrap();
        assert_eq!((outcome.is_up(), outcome.links), (true, 383), "{}", fabric.log());
        assert_eq!(fabric.log().matches("SUBNET UP").count(), 1);
        fabric.assert_sound();
    }
}

#[test]
fn links_that_never_rest_are_a_verdict_too() {
    let fabric = Fabric::up("");
    let sim = fabric.sim.clone();
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        smp.attribute() != mad::attr::SwitchInfo::ID || sim.command(r#"Trap "leaf-1" 128"#).is_ok()
    });
    let outcome = fabric.spawn(port, fabric.setup("host-1", "", true)).program.join().unwrap();
    assert!(outcome.problems[0].contains("links keep changing"), "{outcome:?}");
}

#[test]
fn a_link_that_bounces_twice_is_back_at_once() {
    let ends = [r#""leaf-2"[3]"#, r#""leaf-1"[3]"#, r#""host-5"[1]"#, r#""host-1"[1]"#];
    for seed in 0..100 {
        let (fabric, mut random) = (Fabric::new(SMALL), fastrand::Rng::with_seed(seed));
        fabric.command("Delay 0.02");
        let _manager = fabric.start("host-1", "sweep_interval 0");
        let (end, pull) = (random.choice(ends).unwrap(), random.choice(["Unlink", "Clear"]).unwrap());
        for verb in [pull, "ReLink", pull, "ReLink"] {
            fabric.command(&format!("{verb} {end}"));
            // A sweep starts 5 ms after a trap, and takes about as long.
            fabric.sim.run_for(Duration::from_micros(random.u64(..12_000)));
        }
        fabric.pass(1);
        fabric.assert_sound();
    }
}

#[test]
fn a_bounce_without_a_switch_to_report_it_is_noticed() {
    let fabric = Fabric::new(SMALL);
    for command in [r#"Unlink "host-1""#, r#"Unlink "host-2""#, r#"Link "host-1"[1] "host-2"[1]"#] {
        fabric.command(command);
    }
    let _manager = fabric.start("host-1", "sweep_interval 0");
    fabric.bounce(r#""host-2"[1]"#);
    fabric.pass(1);
    assert_eq!(["host-1", "host-2"].map(|host| fabric.info(host, 1).state()), [mad::PortState::Active; 2]);
}
