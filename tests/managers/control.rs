//! `qpzero ctl`, and the socket behind it.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use support::{Run, Served, qpzero, wait_until};

use crate::{count, guids, masters, reroute, roles, sm, twins};

/// Every unicast entry of every switch.
fn entries(served: &Served) -> Vec<String> {
    let dump = served.ours(&["dump_fts", "-n"]).run().ok();
    dump.lines().filter(|line| line.starts_with("0x")).map(String::from).collect()
}

#[test]
fn reroute_returns_with_the_tables_written_and_counts_what_moved() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    let mut manager = sm(&served, &[]).start();
    manager.wait_for("SUBNET UP");
    let socket = served.folder().join("qpzero.ctl");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    served.daemon.type_line("Unlink \"leaf-2\"[6]");
    manager.wait_until("it has repaired the routes", |manager| count(manager, "SUBNET UP") == 2);

    let before = entries(&served);
    let reply: Value = serde_json::from_str(&reroute(&served).ok()).unwrap();
    let moved = before.iter().zip(entries(&served)).filter(|(old, new)| *old != new).count();
    let port_guid = format!("{:#018x}", guids(&served)[0]);
    let subnet = json!({"port_guid": port_guid, "role": "master", "moved": moved, "problems": []});
    assert_eq!(reply, json!({"moved": moved, "subnets": [subnet]}));
    assert_ne!(moved, 0);

    let crowd: Vec<_> = (0..4).map(|_| served.ours(&["ctl", "reroute"]).start()).collect();
    for mut client in crowd {
        assert_eq!(client.finish().ok(), format!("0 entries moved in the subnet of port {port_guid}\n"));
    }
    manager.stop().ok();
    assert!(!socket.exists());
}

#[test]
fn a_second_manager_runs_on_and_inherits_the_socket_and_a_standby_refuses() {
    let served = twins(&["sim"]);
    let at = |host, flags: &[&str]| sm(&served, flags).env("SIM_HOST", host).env("QPZERO_CONTROL", "ctl").start();
    let ctl = || served.ours(&["ctl", "reroute"]).env("QPZERO_CONTROL", "ctl").run();
    assert!(ctl().exits(2).stderr.contains("no manager answers at ctl"));
    let mut first = at("a", &["-p", "9"]);
    first.wait_for("SUBNET UP");
    let mut second = at("b", &[]);
    second.wait_for("standing by");
    assert_eq!(count(&second, "another manager has the control socket ctl"), 1);
    ctl().ok();

    first.signal(Signal::SIGKILL);
    first.finish();
    second.wait_for("this manager has the control socket");
    let refusal = ctl().exits(2);
    assert!(refusal.stdout.is_empty() && refusal.stderr.contains("this manager is standby"), "{refusal:?}");
}

#[test]
fn stalled_and_garbage_clients_harm_nobody() {
    let mut served = twins(&["up", "--sim"]);
    let connect = || UnixStream::connect(served.folder().join("qpzero.ctl")).unwrap();
    let stalled: Vec<_> = (0..200).map(|_| connect()).collect();
    (&stalled[199]).write_all(b"{\"command\":").unwrap();
    let nested = "[".repeat(4000) + "\n";
    for garbage in [&b"\xff\0\n"[..], b"{\"command\":\"dance\",\"timeout\":1}\n", nested.as_bytes(), &[b' '; 4096]] {
        let (mut client, mut reply) = (connect(), String::new());
        client.write_all(garbage).and_then(|()| client.read_to_string(&mut reply)).unwrap();
        assert!(reply.contains("does not know that request"), "{reply}");
    }
    connect().write_all(format!("{{\"command\":\"reroute\",\"timeout\":{}}}\n", u64::MAX).as_bytes()).unwrap();
    assert_eq!(roles(&served), masters(&guids(&served)[..1]));
    assert!(!served.daemon.stop().exits(0).stderr.contains("panicked"));
}

#[test]
fn ctl_has_a_deadline_and_knows_a_wrong_socket() {
    let served = twins(&["sim"]);
    let mut manager = sm(&served, &[]).start();
    manager.wait_for("SUBNET UP");
    reroute(&served).ok();
    served.daemon.signal(Signal::SIGSTOP);
    let late = served.ours(&["ctl", "reroute", "--timeout", "1"]).run();
    served.daemon.signal(Signal::SIGCONT);
    assert!(late.exits(1).stderr.contains("not written in time"));

    let wrong = served.ours(&["ctl", "reroute"]).env("QPZERO_CONTROL", served.socket()).run();
    assert!(wrong.exits(2).stderr.contains("is not the control socket"));
    let dying = UnixListener::bind(served.folder().join("dying")).unwrap();
    let mut ctl = served.ours(&["ctl", "reroute"]).env("QPZERO_CONTROL", "dying").start();
    drop(dying.accept());
    assert!(ctl.finish().exits(2).stderr.contains("ended before it answered"));
}

#[test]
fn ctl_finds_the_manager_of_its_environment() {
    let served = twins(&["sim"]);
    let deep = served.folder().join("deep".repeat(30));
    fs::write(served.folder().join("file"), "").unwrap();
    // No cache can be made under a file.
    for cache in ["relative", deep.to_str().unwrap(), "file/cache"] {
        let within = |mut command: Command| {
            command.env("OSM_CACHE_DIR", cache).env("XDG_RUNTIME_DIR", served.folder());
            command.run()
        };
        within(sm(&served, &["-B", "-J", "pid"])).ok();
        let ran = within(served.ours(&["ctl", "reroute"]));
        let pid = fs::read_to_string(served.folder().join("pid")).unwrap();
        kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
        wait_until("it has ended", || !served.folder().join("pid").exists());
        assert!(ran.ok().contains("entries moved"), "{cache}");
    }

    let folder = support::tempdir().unwrap();
    let mut up = qpzero(&["up", "--sim", "--json"]).env("XDG_RUNTIME_DIR", folder.path()).start();
    up.wait_for("\"subnets\"");
    up.wait_for("QPZERO_SOCKET=");
    let socket = up.output().split("QPZERO_SOCKET=").nth(1).unwrap().lines().next().unwrap().to_owned();
    qpzero(&["ctl", "reroute"]).env("QPZERO_SOCKET", socket).run().ok();
}

#[test]
fn a_named_place_that_will_not_do_stops_the_start_and_one_sweep_needs_none() {
    let served = twins(&["sim"]);
    fs::write(served.folder().join("notes"), "mine").unwrap();
    for place in ["notes", "absent/socket", &"long".repeat(30)] {
        let said = sm(&served, &[]).env("QPZERO_CONTROL", place).run().exits(2).stderr;
        assert!(said.contains(&format!("cannot create the control socket {place}")), "{said}");
        sm(&served, &["-o"]).env("QPZERO_CONTROL", place).run().ok();
    }
    assert_eq!(fs::read_to_string(served.folder().join("notes")).unwrap(), "mine");
}
