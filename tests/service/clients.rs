use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use client::Client;
use mad::attr::{NodeInfo, capability};
use mad::{Address, Attribute, DirectedPath, MadPort, Packet, Pipeline, PortError, Registration, class, method};
use protocol::{Hello, PortChoice, Request, ToFrame};
use support::{Run, Served, qpzero, tempdir, wait_until};

fn open(served: &Served) -> Client {
    Client::connect(&served.socket(), "host-1").unwrap().open(None, None).unwrap()
}

fn node_info() -> Packet {
    Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(&[1]).unwrap())
}

#[track_caller]
pub fn assert_serves(served: &Served) {
    let answers = Pipeline::new(&mut open(served)).ask_all([(Address::DIRECTED, node_info()); 100]).unwrap();
    assert!(answers.iter().all(|answer| answer.is_some_and(|answer| answer.payload::<NodeInfo>().node_type() == 2)));
}

/// A connection with a port open and agent 0 registered, whose replies nobody reads.
fn raw(served: &Served) -> UnixStream {
    let mut frames = Vec::new();
    Hello { host: "host-1" }.write(&mut frames);
    Request::Open(PortChoice::default()).write(&mut frames);
    Request::Register(Registration::client(class::SUBNET_DIRECTED)).write(&mut frames);
    let mut socket = UnixStream::connect(served.socket()).unwrap();
    socket.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
    socket.write_all(&frames).unwrap();
    socket
}

#[test]
fn the_socket_is_private_and_leaves_with_its_server() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    assert_eq!(served.socket().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let second = served.ours(&["sim", "demo"]).run().exits(2);
    assert!(second.stderr.contains("served by another process"), "{}", second.stderr);
    assert_serves(&served);

    served.daemon.stop().ok();
    assert_eq!(served.folder().read_dir().unwrap().count(), 0);
    let tool = served.ours(&["exec", "--", "true"]).run().exits(2);
    assert!(tool.stderr.contains("does not answer"), "{}", tool.stderr);
}

#[test]
fn a_socket_left_by_a_crash_is_replaced_but_a_file_is_not() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("socket");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let mut server = qpzero(&["sim", "demo"]).env("QPZERO_SOCKET", &path).start();
    server.wait_until("it serves", |_| UnixStream::connect(&path).is_ok());
    server.stop().ok();

    std::fs::write(&path, "precious").unwrap();
    assert!(qpzero(&["sim", "demo"]).env("QPZERO_SOCKET", &path).run().exits(2).stderr.contains("not a socket"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}

#[test]
fn a_client_that_dies_releases_its_agents_and_is_sm() {
    let served = Served::qpzero(&["sim", "demo"]);
    let mut manager = served.ours(&["sm", "-f", "stderr"]).env("SIM_HOST", "host-1").start();
    manager.wait_for("SUBNET UP");
    let mut other = open(&served);
    let is_sm = |port: &mut Client| port.status().unwrap().capability_mask & capability::IS_SM != 0;
    let administrator = Registration::server(class::SUBNET_ADMIN, &[method::GET]);
    assert!(is_sm(&mut other));
    assert!(matches!(other.set_is_sm(true), Err(PortError::Refused(_))));
    assert!(matches!(other.register(&administrator), Err(PortError::Refused(_))));
    other.set_is_sm(false).unwrap();
    assert!(is_sm(&mut other), "one client released another's claim");

    drop(manager);
    wait_until("IsSM is released", || !is_sm(&mut other));
    other.register(&administrator).unwrap();
    other.set_is_sm(true).unwrap();
}

#[test]
fn a_client_that_never_reads_is_held_back_and_harms_no_other() {
    let served = Served::qpzero(&["sim", "demo"]);
    let mut socket = raw(&served);
    let held_back = (0..200_000).find(|tid| {
        let (mut frame, to) = (Vec::new(), Address::DIRECTED);
        Request::Send { agent: 0, to, timeout_us: 200_000, retries: 0, mad: &node_info().with_tid(*tid).0 }
            .write(&mut frame);
        socket.write_all(&frame).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    });
    assert!(held_back.is_some(), "the service queued 200,000 answers for one client");
    assert_serves(&served);
    drop(socket);
    assert_serves(&served);
}

#[test]
fn garbage_harms_no_other_client() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    let mut web = UnixStream::connect(served.socket()).unwrap();
    web.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    web.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut last_words = Vec::new();
    web.read_to_end(&mut last_words).unwrap();
    assert!(String::from_utf8_lossy(&last_words).contains("bytes at most"));

    let mut random = fastrand::Rng::with_seed(1);
    let mut unfinished = Vec::new();
    for _ in 0..200 {
        let mut socket = raw(&served);
        for _ in 0..50 {
            // Mostly zeros, so that counts and flags often make sense.
            let mut body: Vec<_> = (0..random.usize(..80)).map(|_| random.u8(..).saturating_sub(200)).collect();
            body.splice(..0, [0, random.u8(..15)]);
            // A frame with more than its message is refused unread, so cut it to a message where it starts with one.
            body.truncate((0..body.len()).find(|end| Request::read(&body[..*end]).is_some()).unwrap_or(body.len()));
            let _ = socket.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat());
        }
        let _ = socket.write_all(&[200, 0, 0, 0, 0, 6]);
        unfinished.push(socket);
    }
    assert_serves(&served);
    drop(unfinished);
    assert_serves(&served);
    served.daemon.stop().ok();
}

#[test]
fn a_connection_has_32_agents() {
    let served = Served::qpzero(&["sim", "demo"]);
    let mut client = open(&served);
    let agents: Vec<_> =
        (0..40).map_while(|_| client.register(&Registration::client(class::PERFORMANCE)).ok()).collect();
    assert_eq!(agents.len(), 32);
    client.unregister(agents[5]).unwrap();
    client.register(&Registration::client(class::PERFORMANCE)).unwrap();
}
