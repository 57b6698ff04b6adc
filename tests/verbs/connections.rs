//! Connecting by IP address. That needs the service or the kernel, so this program is run again where there is one.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use qpzero::verbs::*;
use support::{Run, Served};

use crate::rig::*;

const PATIENCE: Duration = Duration::from_secs(120);

#[test]
#[ignore = "other tests run it, with QPZERO_ADDRESS"]
fn a_listener_accepts_rejects_and_notices_a_peer_that_leaves() {
    on_each_link(|port, _| {
        assert!(
            devices(None)
                .unwrap()
                .iter()
                .any(|found| (&*found.name, found.provider) == (port.device.name(), port.device.provider()))
        );
        let mut listener =
            port.device.listen(SocketAddr::new(std::env::var("QPZERO_ADDRESS").unwrap().parse().unwrap(), 0)).unwrap();
        let address = listener.address();
        let connect = |greeting: &[u8]| {
            let (route, mut end) =
                (port.device.resolve(address, PATIENCE).unwrap(), End::new(port, Transport::Reliable, |_| {}));
            route.connect(&mut end.pair, greeting, PATIENCE).map(|connection| (end, connection))
        };
        assert!(listener.accept(Duration::ZERO).unwrap().is_none());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(connect(b"no").err().unwrap().to_string().contains("has rejected us"));
                let (mut end, mut connection) = connect(b"yes").unwrap();
                assert!(connection.private_data().starts_with(b"welcome\0") && connection.is_open());
                end.post(Work::send(Data::inline(b"hello")));
                end.done();
            });
            assert!(listener.accept(PATIENCE).unwrap().unwrap().private_data().starts_with(b"no\0"));
            let (request, mut end) =
                (listener.accept(PATIENCE).unwrap().unwrap(), End::new(port, Transport::Reliable, |_| {}));
            assert_eq!((request.port(), request.peer().unwrap().ip()), (port.number, address.ip()));
            let buffer = end.holding(&[0; 5]);
            end.pair.receives().post(buffer, 0).unwrap();
            let mut connection = request.accept(&mut end.pair, b"welcome").unwrap();
            assert_eq!(&end.done().buffers[0][..], b"hello");
            while connection.is_open() {
                assert!(is_readable_within(&connection, PATIENCE));
            }
        });
        drop(listener);
        assert!(connect(b"").err().unwrap().to_string().contains("nothing listens there"));
    });
}

#[test]
fn the_suite_passes_through_the_service() {
    for family in ["mlx4", "mlx5"] {
        let served = Served::qpzero(&["sim", "--card", family, "demo"]);
        let mut manager = served.ours(&["sm", "-f", "stderr"]).start();
        manager.wait_for("SUBNET UP");
        let mut suite = served.stock(&[
            std::env::current_exe().unwrap().to_str().unwrap(),
            "--include-ignored",
            "services::",
            "a_listener_accepts",
        ]);
        let ran = suite
            .env("SIM_HOST", "host-2")
            .env("QPZERO_TEST_LINKS", format!("{family}_0@1>{family}_0@1"))
            .run()
            .exits(0);
        assert!(ran.stdout.contains(" 7 passed"), "{ran:?}");
    }
}

/// `cargo test` builds the examples unless it is told which test to run.
#[test]
fn the_examples_run_with_one_command() {
    let built = support::qpzero_path().with_file_name("");
    if !support::have(&["rping"]) || !built.join("examples/key_value").exists() {
        return support::skip("the examples have not been built; cargo test does that");
    }
    for (name, expected) in [
        ("ping_pong", "1000 round trips"),
        ("key_value", "qp1: general services\nqp9: not found\n"),
        ("rping_client", "3 pings came back"),
    ] {
        let ran = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/run"))
            .arg(name)
            .env("QPZERO_BUILT", &built)
            .run();
        assert!(ran.clone().exits(0).stdout.contains(expected), "{ran:?}");
    }
}
