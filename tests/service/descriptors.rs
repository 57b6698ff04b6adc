//! Descriptors on the socket, and requests that another thread answers.

use std::io::{IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use client::Client;
use daemon::listener::Listener;
use daemon::server::{Backend, DeferredRequest, PortKey, Server, ServerEvent};
use libc::{EDQUOT, EIO, EMFILE, EPROTO};
use mad::{DeviceStatus, PortError, Wire};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use protocol::{Deferred, Descriptors, FrameWriter, Hello, Refusal, Reply, Request, ToFrame, read_one_frame};
use support::{Served, TempDir, tempdir};

use crate::clients::assert_serves;

const WAIT: Duration = Duration::from_secs(60);
const RELOAD: Request = Request::Deferred(Deferred::Reload);

/// Tells whether every copy of a descriptor, in any process, has been closed.
struct Witness(UnixStream);

impl Witness {
    fn new() -> (Self, OwnedFd) {
        let (kept, given) = UnixStream::pair().unwrap();
        kept.set_read_timeout(Some(WAIT)).unwrap();
        (Self(kept), given.into())
    }

    fn of_many(count: usize) -> (Self, Vec<OwnedFd>) {
        let (witness, given) = Self::new();
        (witness, (0..count).map(|_| given.try_clone().unwrap()).collect())
    }

    /// Waits until they are closed, and returns what was written to them.
    #[track_caller]
    fn await_closed(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).expect("a descriptor is still open");
        text
    }
}

fn greeted(path: &Path) -> UnixStream {
    let (mut socket, mut hello) = (UnixStream::connect(path).unwrap(), Vec::new());
    Hello { host: "" }.write(&mut hello);
    socket.set_read_timeout(Some(WAIT)).and_then(|()| socket.write_all(&hello)).unwrap();
    socket
}

/// Sends any bytes with any descriptors, and closes our copies.
fn send_raw(socket: &UnixStream, bytes: &[u8], descriptors: Vec<OwnedFd>) {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::empty(), None).unwrap();
}

fn send(socket: &UnixStream, request: &Request, descriptors: Vec<OwnedFd>) {
    let mut writer = FrameWriter::default();
    writer.push_with(request, descriptors.into_iter().collect());
    assert!(writer.write_to(socket).unwrap());
}

/// The errno of the next reply, or 0.
fn next_errno(socket: &UnixStream) -> i32 {
    match Reply::read(&read_one_frame(socket).unwrap().0).unwrap() {
        Reply::Refused(refusal) => refusal.errno(),
        _ => 0,
    }
}

struct NoPorts;

impl Backend for NoPorts {
    fn devices(&mut self, _: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(Vec::new())
    }

    fn key(&mut self, _: &str, _: &str, _: u8) -> Result<PortKey, PortError> {
        unreachable!("no device is listed")
    }

    fn open(&mut self, _: PortKey) -> Result<Box<dyn Wire>, PortError> {
        unreachable!("no device is listed")
    }

    fn has_config(&self) -> bool {
        true
    }
}

/// A server on a thread of its own, whose deferred requests the test answers. The thread ends with its folder.
fn deferring_server() -> (TempDir, PathBuf, impl Fn() -> DeferredRequest) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("socket");
    let mut server = Server::new(NoPorts).unwrap();
    server.listen(Listener::bind(&path, &[]).unwrap()).unwrap();
    let ((sender, requests), served) = (mpsc::channel(), path.clone());
    std::thread::spawn(move || {
        while served.exists() {
            for event in server.turn(WAIT).unwrap() {
                if let ServerEvent::Deferred(request) = event {
                    sender.send(request).unwrap();
                }
            }
        }
    });
    (folder, path, move || requests.recv_timeout(WAIT / 2).unwrap())
}

#[test]
fn another_thread_answers_with_descriptors_or_an_errno_while_other_clients_are_served() {
    let (_folder, path, next_request) = deferring_server();
    let ((ours, to_service), (theirs, to_client)) = (Witness::new(), Witness::new());
    let mut client = Client::connect(&path, "").unwrap();
    let caller = std::thread::spawn(move || {
        let mut call =
            |descriptors| client.call_with(&RELOAD, descriptors, |it| (it == Reply::Done).then_some(())).unwrap();
        let ((), mut received) = call([to_service].into_iter().collect()).unwrap();
        UnixStream::from(received.remove(0)).write_all(b"by the client").unwrap();
        [(); 2].map(|()| call(Descriptors::new()).unwrap_err().errno())
    });

    let DeferredRequest { mut descriptors, reply, .. } = next_request();
    Client::connect(&path, "").unwrap().devices().unwrap();
    UnixStream::from(descriptors.remove(0)).write_all(b"by the service").unwrap();
    reply.send(Reply::Done, [to_client].into_iter().collect());
    next_request().reply.send(Reply::Refused(Refusal::new(EDQUOT, "no")), Descriptors::new());
    drop(next_request());

    assert_eq!(caller.join().unwrap(), [EDQUOT, EIO]);
    assert_eq!([ours.await_closed(), theirs.await_closed()], ["by the service", "by the client"]);
}

#[test]
fn replies_keep_their_order_and_one_to_a_client_that_has_died_is_closed() {
    let (_folder, path, next_request) = deferring_server();
    let socket = greeted(&path);
    [RELOAD, Request::Devices, RELOAD].iter().for_each(|request| send(&socket, request, Vec::new()));
    drop(next_request());
    assert_eq!([next_errno(&socket), next_errno(&socket)], [EIO, 0]);

    let (request, (witness, descriptor)) = (next_request(), Witness::new());
    drop(socket);
    request.reply.send(Reply::Done, [descriptor].into_iter().collect());
    witness.await_closed();
}

#[test]
fn unanswered_requests_hold_64_descriptors_at_most() {
    let (_folder, path, next_request) = deferring_server();
    let ask = || {
        let (socket, (witness, descriptors)) = (greeted(&path), Witness::of_many(8));
        send(&socket, &RELOAD, descriptors);
        (socket, witness)
    };
    let mut waiting: Vec<_> = (0..8).map(|_| (ask().0, next_request())).collect();
    let (refused, witness) = ask();
    assert_eq!(next_errno(&refused), EMFILE);
    witness.await_closed();

    let (answered, request) = waiting.remove(0);
    drop(request);
    assert_eq!(next_errno(&answered), EIO);
    let _admitted = ask();
    assert_eq!(next_request().descriptors.len(), 8);
}

#[test]
fn no_descriptor_of_a_faulty_client_stays_in_the_service() {
    let served = Served::qpzero(&["sim", "demo"]);
    let (devices, counts_two, unfinished) = ([2, 0, 0, 0, 0, 0], [2, 0, 0, 0, 2, 0], [99, 0, 0, 0, 8]);
    // A request that takes none, one that counts none, one that counts more, and more than any frame may have.
    for (bytes, count, errno) in [(counts_two, 2, 0), (devices, 3, 0), (counts_two, 1, EPROTO), (devices, 100, EPROTO)]
    {
        let (socket, (witness, descriptors)) = (greeted(&served.socket()), Witness::of_many(count));
        send_raw(&socket, &bytes, descriptors);
        assert_eq!(next_errno(&socket), errno, "{bytes:?} with {count}");
        witness.await_closed();
    }

    let (dying, (witness, descriptors)) = (greeted(&served.socket()), Witness::of_many(8));
    send_raw(&dying, &unfinished, descriptors);
    drop(dying);
    witness.await_closed();

    let (dripping, (witness, mut descriptors)) = (greeted(&served.socket()), Witness::of_many(17));
    send_raw(&dripping, &unfinished, descriptors.split_off(9));
    send_raw(&dripping, &[0], descriptors.split_off(1));
    send_raw(&dripping, &[0], descriptors);
    assert_eq!(next_errno(&dripping), EPROTO);
    witness.await_closed();
    assert_serves(&served);
}

#[test]
fn clients_that_stall_hold_64_descriptors_at_most() {
    let served = Served::qpzero(&["sim", "demo"]);
    let stall = || {
        let (socket, (witness, descriptors)) = (greeted(&served.socket()), Witness::of_many(8));
        send_raw(&socket, &[99, 0, 0, 0, 8], descriptors);
        // By the time that this is served, the service has read the above.
        assert_serves(&served);
        (socket, witness)
    };
    let (stalled, (one_more, witness)) = (Vec::from_iter((0..8).map(|_| stall())), stall());
    assert_eq!(next_errno(&one_more), EMFILE);
    witness.await_closed();
    for (socket, witness) in stalled {
        socket.set_nonblocking(true).unwrap();
        assert!((&socket).read(&mut [0]).is_err(), "a client within the limit was disconnected");
        drop(socket);
        witness.await_closed();
    }
}
