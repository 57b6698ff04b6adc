//! What docs/limits.md says of files, fabrics, clients and messages: beyond a limit comes a refusal that names it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use client::Client;
use mad::{Address, MadPort, Packet, Patience, Registration, class, method};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use support::{Run, Served, qpzero, qpzero_path, tempdir, wait_until};

#[track_caller]
fn assert_refused(arguments: &[&str], cause: &str) {
    let said = qpzero(arguments).run().exits(2).stderr;
    assert!(said.contains(cause), "{arguments:?}: {said}");
}

#[test]
fn files_that_are_too_large_or_endless_are_refused_unread() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("huge");
    let mut file = std::fs::File::create(&path).unwrap();
    file.write_all(&[b'#'; 8192]).and_then(|()| file.set_len((4 << 30) + 1)).unwrap();
    let (huge, socket) = (path.to_str().unwrap(), folder.path().join("socket"));
    let socket = socket.to_str().unwrap();
    assert_refused(&["route", huge], "larger than 256 MiB, the limit for a topology");
    assert_refused(&["route", "/dev/zero"], "not a text file");
    assert_refused(&["route", "demo", "--tables", huge], "larger than 4096 MiB");
    assert_refused(&["sm", "--socket", socket, "-f", "stderr", "-F", huge], "larger than 1 MiB");
    for (config, cause) in [(huge, "larger than 1 MiB"), ("/dev/zero", "not a text file")] {
        assert_refused(&["up", "--sim", "--once", "--socket", socket, "--config", config], cause);
    }
}

/// Runs a shell's line, in which `$0` is the program, with this many KiB of address space.
fn capped(kib: u32, line: &str) -> support::Ran {
    let script = format!("ulimit -v {kib}; {line}");
    std::process::Command::new("sh").args(["-c", &script]).arg(support::qpzero_path()).run()
}

#[test]
fn endless_input_and_tables_that_cannot_be_held_are_refused_under_a_cap_on_memory() {
    for (line, cause) in [
        ("yes | $0 route /dev/stdin", "256 MiB, the limit for a topology"),
        ("yes | $0 route demo --tables /dev/stdin", "the limit for a dump of tables"),
        ("yes | $0 route demo -R updn -a /dev/stdin", "16 MiB, the limit for a policy"),
        ("yes | $0 sm -c /dev/null -F /dev/stdin", "1 MiB, the limit for a file of settings"),
        ("yes | $0 sm -c /dev/null -F /dev/null -P /dev/stdin", "16 MiB, the limit for a policy"),
        ("$0 route torus:220x220,hosts=0", "2342560000 entries, and the limit is 536870912"),
        ("$0 route torus:150x150,hosts=0", "beyond this process's limit on memory"),
        ("$0 route directors:60000,127,127", "a switch would need"),
    ] {
        let said = capped(2 << 20, line).exits(2).stderr;
        assert!(said.contains(cause), "{line}: {said}");
    }
}

#[test]
fn topologies_beyond_the_limits_are_refused_with_their_line() {
    let nodes = |count, ports| (0..count).map(|node| format!("Switch {ports} \"s{node}\"\n")).collect::<String>();
    let refusal = |text: &str| fabric::parse("f", text).unwrap_err().to_string();
    assert!(refusal(&nodes(1, 255)).contains("f:1: bad number of ports \"255\"; a node has 1 to 254"));
    assert!(refusal(&nodes(50_000, 1)).contains("f:49152: a fabric may have 49151 nodes"));
    assert!(refusal(&"\n".repeat(1 << 22)).contains("f:4194305: a topology may have 4194304 lines"));
    assert!(refusal(&nodes(9000, 254)).contains("f:7875: a fabric may have 2000000 ports"));

    // Fifteen files that each include the next ten times are within the limit on depth.
    let folder = tempdir().unwrap();
    let write = |level: u8, text: String| std::fs::write(folder.path().join(level.to_string()), text).unwrap();
    (0..15).for_each(|level| write(level, format!("include \"{}\"\n", level + 1).repeat(10)));
    write(15, String::new());
    let load = || fabric::load(folder.path().join("0")).unwrap_err().to_string();
    assert!(load().contains("a topology may have 65536 includes"), "{}", load());
    write(15, "include \"0\"\n".into());
    assert!(load().contains("includes are 16 deep"), "{}", load());
}

#[test]
fn generated_fabrics_beyond_the_limits_are_refused() {
    for (spec, cause) in [
        ("fat-tree:58,3", "more than the 49151 LIDs"),
        ("fat-tree:4,65535", "more than the 49151 LIDs"),
        ("torus:65535x65535x65535x65535x65535", "more than the 49151 LIDs"),
        ("fat-tree:256,2", "would need 256 ports, and can have 254"),
        ("demo,parallel=65535", "and can have 254"),
        ("torus:100x100,parallel=60", "a fabric may have 2000000 ports"),
        ("random:40000,254,hosts=0", "a fabric may have 2000000 ports"),
    ] {
        assert_refused(&["route", spec], cause);
    }
}

#[test]
fn nodes_beyond_the_reach_of_directed_routes_are_named_as_such() {
    let served = Served::qpzero(&["sim", "torus:130,hosts=1"]);
    let said = served.ours(&["sm", "-o", "-f", "stderr"]).run().exits(1).stderr;
    assert!(said.contains("63 hops"), "{said}");
}

#[test]
fn no_part_of_a_console_line_that_is_too_long_is_carried_out() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    served.daemon.type_line(&format!("#{}Quit", " ".repeat(4095)));
    served.daemon.type_line("# next");
    served.daemon.wait_for("# next");
    assert!(served.daemon.output().contains("a line may have 4096 bytes"));
}

#[test]
fn messages_that_are_too_long_are_refused() {
    let served = Served::qpzero(&["sim", "demo"]);
    let mut client = Client::connect(&served.socket(), "").unwrap().open(None, None).unwrap();
    let agent = client.register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let single = Packet::request(class::SUBNET_ADMIN, method::GET_MULTI, 0, 0);
    let split = single.with_rmpp_active(true);
    for (headers, longest) in [(single, 256), (split, 64 << 10), (split.into_response(0), 64 << 20)] {
        let mut message = vec![0; longest + 1];
        message[..256].copy_from_slice(&headers.0);
        let refusal = client.send(agent, &Address::qp1(1), &message, Patience::default()).unwrap_err();
        assert!(refusal.to_string().ends_with(&format!("it may have 24 to {longest}")), "{refusal}");
    }
}

#[test]
fn a_client_too_many_is_told_so_until_another_leaves() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    if most < 8192 {
        return support::skip("the hard limit on open files is below 8,192");
    }
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    for (limit, room, refusal) in
        [("-Sn 1024", 4096, "already has 4096 clients;"), ("-n 1024", 768, "768 clients, and may open only 1024 files")]
    {
        let folder = tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" sim demo --socket "$1""#)]);
        let mut service = shell.arg(qpzero_path()).arg(&socket).env_remove("IBSIM_SOCKNAME").start();
        service.wait_until("its socket appears", |_| socket.exists());
        let ask = || Client::connect(&socket, "").unwrap().devices();

        let mut idle: Vec<_> = (0..room).map(|_| UnixStream::connect(&socket).unwrap()).collect();
        for mut late in Vec::from_iter((0..300).map(|_| UnixStream::connect(&socket).unwrap())) {
            let mut said = Vec::new();
            late.set_read_timeout(Some(Duration::from_secs(60))).and_then(|()| late.read_to_end(&mut said)).unwrap();
            assert!(String::from_utf8_lossy(&said).contains(refusal));
        }
        assert!(ask().unwrap_err().to_string().contains(refusal));
        idle.pop();
        wait_until("there is room", || ask().is_ok());
    }
}
