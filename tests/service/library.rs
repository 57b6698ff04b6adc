use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use qpzero::{Address, Class, ErrorKind, Event, Mad, Port, Selector};
use support::{Run, Served, qpzero_path, skip};

use crate::routed_fabric;

fn example(served: &Served, name: &str, host: &str) -> Option<Command> {
    let path: PathBuf = qpzero_path().with_file_name("examples").join(name);
    if !path.exists() {
        skip("the examples are not built; run `cargo build --examples`");
        return None;
    }
    let mut command = Command::new(path);
    command.env("QPZERO_SOCKET", served.socket()).env("SIM_HOST", host);
    Some(command)
}

#[test]
fn the_examples_run() {
    let served = routed_fabric();
    let Some(mut neighbours) = example(&served, "neighbours", "host-2") else { return };
    assert!(neighbours.run().ok().contains(": \"host-2\"\n"));

    let mut server = example(&served, "echo", "host-2").unwrap().start();
    server.wait_for("\n");
    let lid = server.output().split_whitespace().last().unwrap().to_owned();
    assert_eq!(example(&served, "echo", "host-9").unwrap().arg(lid).run().ok(), "20000 bytes came back\n");
}

#[test]
fn requests_end_in_a_response_or_a_timeout_and_mistakes_are_refused() {
    let served = routed_fabric();
    let mut port = Port::open(&Selector::new().socket(served.socket())).unwrap();
    let status = port.status().unwrap();
    port.set_timeout(Duration::from_millis(50), 20);
    let node_info = Mad::new(Class::new(0x01, 1), 0x01, 0x11, 0);
    let answered = port.request(&Address::from_lid(status.lid), &node_info).unwrap();
    let lost = port.request(&Address::from_lid(0x4000), &node_info).unwrap();
    let mut next = || port.receive(Duration::from_secs(60)).unwrap().unwrap();
    let guid = status.guid.to_be_bytes();
    assert!(matches!(next(), Event::Response { id, mad, .. } if id == answered && mad.data()[20..28] == guid));
    assert!(matches!(next(), Event::TimedOut { id, .. } if id == lost));

    assert_eq!(node_info.with_data(&[0; 65]).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(Mad::directed(&[1; 64], 1, 0x11, 0).unwrap_err().kind(), ErrorKind::Refused);
    let absent = Port::open(&Selector::new().socket(served.socket()).device("mlx9_9")).unwrap_err();
    assert!(absent.to_string().contains("another device was asked for"), "{absent}");
}
