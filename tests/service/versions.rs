//! A program and a service of different versions. The bytes of version 1 are those of release 0.1.0.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use protocol::{Hello, ToFrame};
use support::{Run, Served, qpzero, tempdir};

#[test]
fn a_program_of_another_version_is_told_to_restart_the_service() {
    let served = Served::qpzero(&["sim", "demo"]);
    let version_1 = vec![9, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2];
    let mut later = Vec::new();
    Hello { host: "" }.write(&mut later);
    later[11] += 1;
    for hello in [version_1, later] {
        let (mut socket, mut said) = (UnixStream::connect(served.socket()).unwrap(), Vec::new());
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.write_all(&hello).and_then(|()| socket.read_to_end(&mut said)).unwrap();
        // Version 1 reads this as a refusal, and prints its text.
        let (head, text) = said.split_at(9);
        let length = text.len() as u32;
        assert_eq!(head, [&(length + 5).to_le_bytes()[..], &[129], &length.to_le_bytes()].concat());
        assert!(String::from_utf8_lossy(text).contains("restart the service"));
    }
}

#[test]
fn a_service_of_version_1_refuses_our_hello_and_we_say_to_restart_it() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let service = std::thread::spawn(move || {
        let (mut socket, mut start) = (listener.accept().unwrap().0, [0; 5]);
        socket.read_exact(&mut start).unwrap();
        assert_ne!(start[4], 1, "version 1 takes this for a hello, and would misread what follows");
        let text = b"expected a hello of protocol version 1 or later";
        socket.write_all(&[&[52, 0, 0, 0, 129, 47, 0, 0, 0][..], text].concat()).unwrap();
    });
    let said = qpzero(&["exec", "--", "true"]).env("QPZERO_SOCKET", &path).run().exits(2).stderr;
    assert!(said.contains("restart the service"), "{said}");
    service.join().unwrap();
}
