//! Both ends of the service's socket, and the HTTP of `monitor`.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::LazyLock;
use std::time::Duration;

use mad::{
    Address, DeviceStatus, DirectedPath, MadPort, Message, NodeKind, Packet, PortState, PortStatus, Rate, Registration,
    Speed, Time, Width, class, method,
};
use protocol::{Hello, PortChoice, Reply, Request, ToFrame};
use sim::Clock;

use crate::input::texts;
use crate::lab::{self, SecondHost};

fn frames(mut stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || protocol::first_frame(stream).ok()?.inspect(|body| stream = &stream[4 + body.len()..]))
}

/// A hello, and these requests.
fn stream_of(requests: &[Request]) -> Vec<u8> {
    let mut stream = Vec::new();
    Hello { host: "" }.write(&mut stream);
    requests.iter().for_each(|request| request.write(&mut stream));
    stream
}

/// Opens the port, and claims what a subnet manager does.
fn claims() -> Vec<Request<'static>> {
    vec![
        Request::Open(PortChoice { device: None, port: Some(1) }),
        Request::Register(Registration::server(class::SUBNET_ADMIN, &[method::GET])),
        Request::SetIsSm(true),
    ]
}

pub fn service_seeds() -> Vec<Vec<u8>> {
    let query = Packet::directed(method::GET, 0x11, 0, &DirectedPath::from_ports(&[1]).unwrap());
    let to = Address::DIRECTED;
    let send = Request::Send { agent: 0, to, timeout_us: 1000, retries: 1, mad: &query.0[..130] };
    let find = Request::Find(PortChoice { device: Some("ibsim0".into()), port: None });
    let more = [
        vec![Request::Capture, send, Request::Status],
        vec![Request::Devices, find, Request::Cards, Request::Unregister { agent: 0 }],
    ];
    more.map(|more| stream_of(&[claims(), more].concat())).into()
}

/// Whatever a client sends, it gets only well-formed replies, and the next client can claim all that it held.
pub fn service(input: &[u8]) -> bool {
    for request in frames(input).filter_map(Request::read) {
        let stream = stream_of(std::slice::from_ref(&request));
        assert_eq!(frames(&stream).nth(1).and_then(Request::read), Some(request));
    }
    let socket = lab::path("service");
    let mut service = lab::service(SecondHost(lab::simulator(Clock::Jumping), Default::default()), &socket);
    let mut other_version = Vec::new();
    protocol::OtherVersion.write(&mut other_version);
    let mut is_served = |requests: &[u8]| {
        let (mut client, mut replies) = (UnixStream::connect(&socket).unwrap(), Vec::new());
        client.write_all(requests).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        client.set_nonblocking(true).unwrap();
        let ended = (0..1000).any(|_| {
            service.turn(Duration::ZERO).unwrap();
            !client.read_to_end(&mut replies).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
        });
        assert!(ended, "the service lets go of a client that has left");
        if replies == other_version {
            return false;
        }
        let replies: Vec<_> = frames(&replies).map(|body| Reply::read(body).expect("a well-formed reply")).collect();
        !replies.is_empty() && !replies.iter().any(|reply| matches!(reply, Reply::Refused(_)))
    };
    let served = is_served(input);
    assert!(is_served(&stream_of(&claims())));
    served
}

pub fn device() -> DeviceStatus {
    let rate = Some(Rate::new(Width::X4, Speed::Fdr));
    let port = PortStatus { number: 1, state: PortState::Active, rate, pkeys: vec![0xffff], ..PortStatus::default() };
    DeviceStatus {
        name: "mlx4_0".into(),
        kind: NodeKind::Adapter,
        model: String::new(),
        firmware_version: String::new(),
        hardware_version: String::new(),
        node_guid: 0,
        system_guid: 0,
        ports: vec![port],
    }
}

pub fn replies_of(replies: &[Reply]) -> Vec<u8> {
    let mut stream = Vec::new();
    replies.iter().for_each(|reply| reply.write(&mut stream));
    stream
}

pub fn client_seeds() -> Vec<Vec<u8>> {
    let (peer, mad) = (Address { global: Some(Default::default()), ..Address::default() }, &[1, 3, 2, 0x81][..]);
    vec![replies_of(&[
        Reply::Devices { devices: vec![device()], kernel_too: false },
        Reply::Cards(vec![protocol::ServedCard { ports: vec![Default::default()], ..Default::default() }]),
        Reply::Port { device: device(), port: 1, session: 1 },
        Reply::Delivery { agent: 0, timed_out: false, peer, mad },
        Reply::Agent(0),
        Reply::Status(device().ports.remove(0)),
        Reply::Captured { unix_ns: 1, outbound: true, lid: 1, peer, missed: 0, mad },
    ])]
}

/// The client, reading replies of any content.
pub fn client(input: &[u8]) -> bool {
    static LISTENER: LazyLock<UnixListener> = LazyLock::new(|| UnixListener::bind(lab::path("client")).unwrap());
    for reply in frames(input).filter_map(Reply::read) {
        assert_eq!(Reply::read(&replies_of(std::slice::from_ref(&reply))[4..]), Some(reply));
    }
    let listener = &*LISTENER;
    let mut client = client::Client::connect(&lab::path("client"), "").unwrap();
    let mut server = listener.accept().unwrap().0;
    server.write_all(input).and_then(|()| server.shutdown(Shutdown::Write)).unwrap();
    let converse = || {
        let _ = client::choose(&client.devices()?.0, None, None);
        client.cards()?;
        let mut client = client.open(None, None)?;
        client.register(&Registration::client(class::SUBNET_ADMIN))?;
        let _ = client.status()?.rate.map(|rate| (rate.mbps(), rate.to_string()));
        client.receive(&mut Message::default(), Time::NEVER)?;
        client.next_captured(Time::NEVER)
    };
    converse().is_ok()
}

pub fn http_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "GET /metrics?a=b HTTP/1.1\r\nAccept: text/plain;q=0.5\r\nAccept-Encoding: gzip\r\nX-Prometheus-Scrape-Timeout-Seconds: 1.5e1\r\n\r\n",
    ])
}

/// Nothing of the request comes back, and the length is the body's.
pub fn http(input: &[u8]) -> bool {
    let Some(request) = daemon::http::Request::parse(input) else { return false };
    let (head, body) = request.respond(|_| Some(b"# EOF\n".as_slice().into()));
    assert!((7..=8).contains(&head.lines().count()) && head.contains(&format!("Content-Length: {}\r\n", body.len())));
    head.contains("200 OK")
}
