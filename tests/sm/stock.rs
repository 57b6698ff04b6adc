//! On stock ibsim, and face to face with stock OpenSM.

use std::fs;

use fabric::Topology;
use nix::sys::signal::Signal;
use support::{Daemon, Run, Served, TempDir, wait_until};

use crate::command::{lids, look, sm};
use crate::harness::{Fabric, SMALL};
use crate::qos::ODD;

fn ibsim(topology: &Topology, more: &str) -> (Served, TempDir) {
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("fabric.topo");
    fs::write(&file, fabric::write(topology) + more).unwrap();
    (Served::stock_ibsim(&file), folder)
}

/// What stock smpquery reads of every linked port's lanes and tables.
fn qos_tables(served: &Served) -> Vec<String> {
    let found = fabric::discovery::discover(&mut Fabric::new(SMALL).open("host-1"), &Default::default(), drop).unwrap();
    let ports = found.topology.links().flat_map(|(a, b)| [a, b]);
    let read = |port: fabric::PortId| {
        let (path, number) = (found.path_to(port).to_string(), port.number.to_string());
        let query = |what| served.stock(&["smpquery", "-D", what, &path, &number]).env("SIM_HOST", "host-1").run().ok();
        let lanes = query("portinfo").lines().find(|line| line.starts_with("OperVLs")).unwrap().to_owned();
        lanes + &query("sl2vl") + &query("vlarb")
    };
    ports.map(read).collect()
}

#[test]
fn tables_that_opensm_left_do_not_survive() {
    if !support::have(&["ibsim", "ibsim-run", "opensm", "smpquery"]) {
        return;
    }
    let topology = fabric::generate(SMALL).unwrap();
    let [(fresh, _a), (used, _b)] = [(); 2].map(|()| ibsim(&topology, ""));
    fs::write(used.folder().join("odd.conf"), ODD).unwrap();
    used.stock(&["opensm", "-o", "-F", "odd.conf", "-f", "osm.log"]).run().ok();
    let odd = qos_tables(&used);
    // The links in service keep OpenSM's four lanes.
    fs::write(fresh.folder().join("opensm.conf"), "max_op_vls 3\npartition_config_file (null)\n").unwrap();
    sm(&fresh, &["-o"]).run().ok();
    let expected = qos_tables(&fresh);
    assert!(odd.iter().zip(&expected).all(|(odd, expected)| odd != expected));
    sm(&used, &["-o"]).run().ok();
    assert_eq!(qos_tables(&used), expected);
}

#[test]
fn one_percent_loss_on_every_switch_still_ends_with_every_port_active() {
    if !support::have(&["ibsim", "ibsim-run", "iblinkinfo"]) {
        return;
    }
    let topology = fabric::generate("fat-tree:8,3").unwrap();
    let errors = |prefix: &str, percent: u8| -> String {
        topology.switches().map(|(_, node)| format!("{prefix}Error \"{}\" {percent}\n", node.id)).collect()
    };
    let (mut served, _folder) = ibsim(&topology, &errors("do ", 1));
    sm(&served, &["-o"]).run().ok();
    let lossy = served.stock(&["iblinkinfo"]).run().stderr;
    assert!(lossy.contains("timed out"), "nothing is being lost: {lossy}");
    served.daemon.type_line(&errors("", 0));
    wait_until("stock iblinkinfo sees every port Active", || {
        let seen = served.stock(&["iblinkinfo"]).run().stdout;
        seen.matches(" Active/").count() == 2 * topology.links().count()
    });
}

fn opensm(served: &Served, priority: &str) -> Daemon {
    let config = "sminfo_polling_timeout 300\nforce_log_flush TRUE\npartition_config_file none\n";
    fs::write(served.folder().join("stock.conf"), config).unwrap();
    fs::create_dir_all(served.folder().join("stock")).unwrap();
    let mut command = served.stock(&["opensm", "-F", "stock.conf", "-f", "osm.log", "-p", priority]);
    command.env("SIM_HOST", "host-8").env("OSM_CACHE_DIR", "stock").start()
}

fn ours(served: &Served, priority: &str) -> Daemon {
    fs::write(served.folder().join("opensm.conf"), "sminfo_polling_timeout 300\npartition_config_file (null)\n")
        .unwrap();
    sm(served, &["-p", priority]).start()
}

/// Waits until every port is Active and names this host's LID as its manager's.
fn await_master(served: &Served, manager: &mut Daemon, host: &str) {
    manager.wait_until(&format!("{host} is master"), |_| {
        let found = look(served);
        let lid = found.topology[found.topology.find(host).unwrap().port(1)].lid;
        let mut ports = found.topology.end_ports().map(|port| found.port(port).unwrap().info);
        ports.all(|info| info.sm_lid() == lid && info.state() == mad::PortState::Active)
    });
}

/// A link that left service would have raised trap 128 at whichever was master.
fn assert_no_bounce(served: &Served, manager: &Daemon) {
    let log = fs::read_to_string(served.folder().join("osm.log")).unwrap();
    assert!(!manager.output().contains("restarting") && !manager.output().contains("trap 128"), "{}", manager.output());
    assert!(!log.contains("Link state change"), "{log}");
}

#[test]
fn opensm_hands_over_to_us_and_takes_over_when_we_die() {
    if !support::have(&["opensm"]) {
        return;
    }
    let served = Served::qpzero(&["sim", SMALL]);
    let mut stock = opensm(&served, "1");
    await_master(&served, &mut stock, "host-8");
    let before = lids(&served);
    let mut manager = ours(&served, "9");
    manager.wait_for("hands over");
    manager.wait_for("SUBNET UP");
    stock.wait_for("Entering STANDBY state");
    await_master(&served, &mut manager, "host-1");
    manager.signal(Signal::SIGKILL);
    await_master(&served, &mut stock, "host-8");
    assert_eq!(lids(&served), before);
    assert_no_bounce(&served, &manager);
}

#[test]
fn we_hand_over_to_opensm_and_take_over_when_it_dies() {
    if !support::have(&["opensm"]) {
        return;
    }
    let served = Served::qpzero(&["sim", SMALL]);
    let mut manager = ours(&served, "1");
    manager.wait_for("SUBNET UP");
    let before = lids(&served);
    let mut stock = opensm(&served, "9");
    manager.wait_for("Entering STANDBY state");
    await_master(&served, &mut stock, "host-8");
    stock.signal(Signal::SIGKILL);
    await_master(&served, &mut manager, "host-1");
    assert_eq!(lids(&served), before);
    assert_no_bounce(&served, &manager);
}

#[test]
fn a_takeover_from_opensm_also_works_on_stock_ibsim() {
    if !support::have(&["ibsim", "ibsim-run", "opensm"]) {
        return;
    }
    let (served, _folder) = ibsim(&fabric::generate(SMALL).unwrap(), "");
    let mut stock = opensm(&served, "5");
    let log = || fs::read_to_string(served.folder().join("osm.log")).unwrap_or_default();
    stock.wait_until("OpenSM has the subnet up", |_| log().contains("SUBNET UP"));
    let mut manager = ours(&served, "9");
    manager.wait_for("hands over");
    manager.wait_for("SUBNET UP");
    stock.wait_for("Entering STANDBY state");
    assert_no_bounce(&served, &manager);
    assert!(!manager.output().contains("cannot keep LID"), "{}", manager.output());

    manager.stop().exits(0);
    stock.wait_until("OpenSM has it up again", |_| log().matches("SUBNET UP").count() > 1);
}

#[test]
fn each_reads_the_others_guid2lid_and_configuration() {
    if !support::have(&["opensm"]) {
        return;
    }
    let first = Served::qpzero(&["sim", SMALL]);
    sm(&first, &["-l", "1", "-c", "both.conf"]).run().ok();
    sm(&first, &["-o", "-F", "both.conf"]).env("SIM_HOST", "host-5").run().ok();
    let copy = |from: &Served, to: &Served, name| fs::copy(from.folder().join(name), to.folder().join(name)).unwrap();

    let second = Served::qpzero(&["sim", SMALL]);
    copy(&first, &second, "guid2lid");
    copy(&first, &second, "both.conf");
    let said = second.stock(&["opensm", "-o", "-F", "both.conf", "-P", "none"]).run().ok();
    assert_eq!(lids(&second), lids(&first));
    assert!(!said.contains("Invalid"), "{said}");

    let third = Served::qpzero(&["sim", SMALL]);
    copy(&second, &third, "guid2lid");
    third.stock(&["opensm", "-l", "1", "-c", "stock.conf"]).run().ok();
    sm(&third, &["-o", "-F", "stock.conf", "--dump_files_dir", "."]).run().ok();
    assert_eq!(lids(&third), lids(&first));
}

const TENANTS: &str = "Default=0x7fff, ipoib: ALL=limited, SELF=full;\nred=0x11: ALL_CAS=full;\n";

/// OpenSM with tenants, on a port with a higher GUID than host-1's.
fn opensm_with_tenants(served: &Served) -> Daemon {
    fs::write(served.folder().join("tenants.conf"), TENANTS).unwrap();
    fs::write(served.folder().join("stock.conf"), "sminfo_polling_timeout 300\nforce_log_flush TRUE\n").unwrap();
    let mut command = served.stock(&["opensm", "-F", "stock.conf", "-P", "tenants.conf", "-f", "osm.log", "-s", "1"]);
    command.env("SIM_HOST", "host-8").start()
}

#[test]
fn an_unconfigured_manager_leaves_the_subnet_to_opensm_whichever_starts_first() {
    if !support::have(&["opensm", "smpquery"]) {
        return;
    }
    let served = Served::qpzero(&["sim", SMALL]);
    let has_tenant = || served.stock(&["smpquery", "-D", "pkeys", "0,1,2"]).run().ok().contains("0x7fff 0x8011");
    let mut stock = opensm_with_tenants(&served);
    await_master(&served, &mut stock, "host-8");
    wait_until("the tenants are set up", has_tenant);

    let selector = client::Selector { socket: Some(served.socket()), ..client::Selector::default() };
    let mut setup = sm::Setup::default();
    (setup.policy.unconfigured, setup.policy.config.sminfo_polling_timeout) = (true, 100);
    let control = sm::Control::default();
    let role = || control.outcomes().pop().map(|outcome| outcome.role);
    let steering = control.clone();
    let manager = std::thread::spawn(move || sm::run(&mut *client::open(&selector).unwrap(), &setup, &steering));
    wait_until("ours stands by", || role() == Some(sm::Role::Standby));
    // SIGHUP makes OpenSM sweep, and look for a manager to hand over to.
    let sweeps = || fs::read_to_string(served.folder().join("osm.log")).unwrap().matches("SUBNET UP").count();
    let before = sweeps();
    stock.signal(Signal::SIGHUP);
    stock.wait_until("OpenSM has swept", |_| sweeps() > before);
    assert!(!stock.output().contains("STANDBY") && role() == Some(sm::Role::Standby) && has_tenant());

    stock.signal(Signal::SIGKILL);
    wait_until("ours takes over", || role() == Some(sm::Role::Master));
    assert!(has_tenant());
    let mut stock = opensm_with_tenants(&served);
    await_master(&served, &mut stock, "host-8");
    wait_until("ours stands by again", || role() == Some(sm::Role::Standby));
    control.stop();
    manager.join().unwrap().unwrap();
}

#[test]
fn the_host_routes_of_opensm_stay_at_a_takeover() {
    if !support::have(&["opensm", "dump_fts"]) {
        return;
    }
    for engine in ["minhop", "ftree"] {
        let served = Served::qpzero(&["sim", "fat-tree:4,3"]);
        served.stock(&["opensm", "-o", "-R", engine, "-P", "none", "-f", "osm.log"]).run().ok();
        let to_hosts = || {
            let topology = look(&served).topology;
            let dump =
                routing::TableDump::parse("", &served.stock(&["dump_fts"]).run().ok()).unwrap().tables(&topology);
            let hosts: Vec<_> = topology.end_ports().filter(|port| port.number != 0).collect();
            let pairs = hosts.iter().flat_map(|&from| hosts.iter().map(move |&to| (from, to)));
            let route = |(from, to): (_, fabric::PortId)| {
                Vec::from_iter(dump.route(&topology, topology.peer(from).unwrap().node, topology[to].lid).take(9))
            };
            (pairs.map(route).collect::<Vec<_>>(), routing::verify(&topology, &dump).is_sound())
        };
        let (routes, _) = to_hosts();
        sm(&served, &["-o"]).run().ok();
        assert!(to_hosts() == (routes, true), "{engine}");
    }
}

#[test]
fn opensm_keeps_a_subnet_that_it_was_handed_though_ours_outranks_it() {
    if !support::have(&["opensm", "sminfo"]) {
        return;
    }
    for (priority, shown) in [("3", "SMINFO_STANDBY"), ("0", "SMINFO_NOTACT")] {
        let served = Served::qpzero(&["sim", SMALL]);
        let mut manager = sm(&served, &["-p", "9", "-s", "1"]).start();
        manager.wait_for("SUBNET UP");
        fs::write(served.folder().join("stock.conf"), "force_log_flush TRUE\n").unwrap();
        let mut command = served.stock(&["opensm", "-F", "stock.conf", "-P", "none", "-f", "osm.log", "-p", priority]);
        let mut stock = command.env("SIM_HOST", "host-8").start();
        let ctl = |command| served.ours(&["ctl", command]).run();
        wait_until("OpenSM stands by", || ctl("status").stdout.contains(": standby"));
        assert!(ctl("handover").ok().contains("host-8"));

        let sweeps = || fs::read_to_string(served.folder().join("osm.log")).unwrap().matches("SUBNET UP").count();
        stock.wait_until("OpenSM has it up", |_| sweeps() > 0);
        let before = sweeps();
        stock.signal(Signal::SIGHUP);
        stock.wait_until("OpenSM has swept again", |_| sweeps() > before);
        assert!(ctl("status").ok().contains("standby, priority 9; it has handed over"));
        assert!(served.stock(&["sminfo", "-D", "0"]).run().ok().contains(shown));
    }
}
