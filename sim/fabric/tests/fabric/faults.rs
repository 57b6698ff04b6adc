//! The console's commands.

use std::time::Duration;

use mad::attr::{NodeDescription, NodeInfo, Notice, PortInfo};
use mad::{Address, Attribute, Patience, Pipeline, PortState, method};
use qpzero_sim::{Command, Options};

use crate::bench::*;

#[test]
fn a_full_queue_drops_smps_and_counts_them() {
    let mut bench = Bench::active();
    let burst = |bench: &mut Bench, path| {
        let (start, mut pipeline) = (bench.sim.now(), Pipeline::new(&mut bench.port));
        pipeline.patience = Patience { timeout: Duration::from_millis(50), retries: 0 };
        let request = (Address::DIRECTED, directed(method::GET, NodeInfo::ID, 0, path));
        let answered = pipeline.ask_all([request; 5]).unwrap().iter().flatten().count();
        (answered, (bench.sim.now() - start).as_millis())
    };
    bench.command(r#"Queue "a" 3 2"#);
    assert_eq!((burst(&mut bench, A), burst(&mut bench, B)), ((3, 50), (5, 0)));
    assert_eq!(bench.counters(2, 1).unwrap().vl15_dropped(), 2);
    // Five requests and five answers pass through.
    bench.command(r#"Queue "a" 5 2 1"#);
    assert_eq!((burst(&mut bench, A), burst(&mut bench, B)), ((5, 10), (5, 10)));
    bench.command("Queue off");
    bench.command("Duplicate 100");
    let before = bench.sim.statistics().smps();
    assert_eq!((burst(&mut bench, A), bench.sim.statistics().smps() - before), ((5, 0), 10));
}

#[test]
fn the_seed_decides_which_packets_are_lost() {
    let answers = |seed| {
        let mut bench = Bench::with(Options { seed, ..Options::default() });
        bench.command(r#"Error "right" 30"#);
        (0..400).map(|_| bench.try_get::<NodeInfo>(RIGHT, 0).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(answers(1), answers(1));
    assert_ne!(answers(1), answers(2));
    assert!((240..320).contains(&answers(1).iter().filter(|answered| **answered).count()));
}

#[test]
fn loss_can_be_limited_to_one_attribute_of_one_node() {
    let mut bench = Bench::cold();
    bench.command(r#"Error "b" 100 17"#);
    assert_eq!(bench.try_get::<NodeInfo>(B, 0), None);
    assert!(bench.try_get::<NodeDescription>(B, 0).is_some() && bench.try_get::<NodeInfo>(RIGHT, 0).is_some());
    bench.command("Loss 100");
    assert_eq!(bench.try_get::<NodeDescription>(A, 0), None);
}

#[test]
fn a_delay_holds_packets_back() {
    let mut bench = Bench::cold();
    bench.command(r#"Delay "right" 50"#);
    let asked = bench.sim.now();
    bench.get::<NodeInfo>(RIGHT, 0);
    assert!((Duration::from_millis(50)..Duration::from_millis(51)).contains(&(bench.sim.now() - asked)));
}

#[test]
fn a_silent_switch_still_forwards() {
    let mut bench = Bench::active();
    bench.command(r#"Silent "b""#);
    assert_eq!((bench.try_get::<NodeInfo>(B, 0), bench.counters(3, 1)), (None, None));
    assert!(bench.counters(4, 1).is_some());
    bench.command(r#"silent "b" OFF"#);
    assert!(bench.counters(3, 1).is_some());
}

#[test]
fn cables_degrade_flap_and_make_noise() {
    let mut bench = Bench::active();
    bench.command(r#"Degrade "b"[1] 1xQDR"#);
    let info: PortInfo = bench.get(RIGHT, 1);
    assert_eq!((info.rate(&info).unwrap().to_string().as_str(), info.width_enabled()), ("1xQDR", 3));
    bench.command(r#"Flap "b"[2] 100 3"#);
    bench.command(r#"Noise "b"[2] 10"#);
    bench.pass(2000);
    let counters = bench.counters(3, 2).unwrap();
    assert_eq!((counters.link_downed(), counters.symbol_errors()), (3, 20));
    assert_eq!(bench.get::<PortInfo>(ROUTER, 1).state(), PortState::Init);
}

#[test]
fn a_reboot_forgets_what_the_manager_wrote() {
    let mut bench = Bench::active();
    bench.command(r#"Reboot "b""#);
    bench.pass(100);
    assert_eq!((bench.get::<PortInfo>(B, 0).lid(), bench.sim.forwarding_table(bench.node("b"))), (0, vec![255]));
    assert_eq!(bench.sim.inactive_ports().len(), 6);
}

#[test]
fn guids_can_be_copied_and_any_trap_sent() {
    let mut bench = Bench::active();
    let mut manager = bench.manager();
    bench.command(r#"Guid "router" "right""#);
    let [right, router] = [RIGHT, ROUTER].map(|path| bench.get::<NodeInfo>(path, 0));
    assert_eq!((right.node_guid(), right.port_guid()), (router.node_guid(), router.port_guid()));
    bench.command(r#"Trap "b"[2] 129"#);
    bench.pass(1);
    let notice: Notice = traps(&mut manager)[0].1.payload();
    assert_eq!((notice.trap_number(), notice.lid(), notice.port()), (129, 3, 2));
}

#[test]
fn a_route_is_traced_through_the_tables() {
    let expected = "From node \"left\" port 1 lid 1\n[1] -> \"a\"[1]\n[2] -> \"b\"[3]\n[1] -> \"right\"[1]\nTo node \"right\" port 1 lid 4\n";
    assert_eq!(Bench::active().command("r 1 4"), expected);
}

#[test]
fn a_faulty_command_is_explained_and_changes_nothing() {
    let bench = Bench::active();
    let before = bench.command("Dump");
    for (line, cause) in [
        (r#"Unlink "c""#, r#"nodeid "c" not found"#),
        (r#"Unlink "a"[9]"#, "whose last port is 4"),
        (r#"Unlink "a" 1"#, "unexpected '1'; usage: Unlink"),
        (r#"Unlink "a"[4]"#, "is not linked"),
        (r#"Link "a"[4] "b"[1]"#, "already connected"),
        (r#"Error "a" 101"#, "'101' is not a percentage"),
        (r#"Baselid "a"[0] 0xc000"#, "not a unicast LID"),
        (r#"PerformanceSet "a"[1] PortCounters.Typo=1"#, "it has SymbolErrorCounter"),
        ("Frobnicate\x1b[2J", "'Frobnicate [2J' unknown"),
    ] {
        let error = bench.sim.command(line).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!(bench.command("Dump"), before);
}

#[test]
fn no_line_crashes_the_console() {
    let words = [
        r#""a""#,
        r#""a"[0]"#,
        r#""b"[1]"#,
        r#""a"[4]"#,
        r#""right""#,
        r#""left"[1]"#,
        "0",
        "1",
        "4",
        "255",
        "1e30",
        "nan",
        "off",
        "vls",
        "1xSDR",
        "é\"",
    ];
    let (mut random, bench) = (fastrand::Rng::with_seed(1), Bench::active());
    let mut accepted = 0;
    for _ in 0..20_000 {
        let arguments: Vec<_> = (0..random.usize(..4)).map(|_| words[random.usize(..words.len())]).collect();
        let name = Command::ALL[random.usize(..Command::ALL.len())].name;
        accepted += usize::from(bench.sim.command(&format!("{name} {}", arguments.join(" "))).is_ok());
        bench.pass(1);
    }
    assert!(accepted > 1000);
}
