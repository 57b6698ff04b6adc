//! `qpzero perf` on the model.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use support::{Run, qpzero};

#[test]
fn every_operation_moves_checked_data_and_says_that_it_is_the_model() {
    for (operation, size) in [("write", 70_000), ("read", 4097), ("send", 300), ("send", 0)] {
        let arguments = ["perf", operation, "--loopback", "--sim", "--check", "--json", "--iters", "100", "--size"];
        let report: Value = serde_json::from_str(&qpzero(&arguments).arg(size.to_string()).run().ok()).unwrap();
        assert_eq!((&report["provider"], &report["modelled"]), (&"mlx4".into(), &true.into()));
        assert_eq!((&report["bytes"], &report["mismatches"]), (&(100 * size).into(), &0.into()));
        assert!(report["round_trip_us"]["median"].as_f64().unwrap() > 0.0);
    }
    let text = qpzero(&["perf", "send", "--loopback", "--sim", "-s", "1K", "-n", "300"]).run().ok();
    assert!(
        text.contains("307200 bytes") && text.contains("from the adapter model") && !text.contains("mismatches"),
        "{text}"
    );
}

#[test]
fn what_cannot_run_exits_2() {
    for (arguments, words) in
        [(&["--size", "2G"][..], "1024M"), (&["-P", "3"], "ports 1 to 2"), (&["--iters", "0"], "--iters")]
    {
        let ran = qpzero(&["perf", "write", "--loopback", "--sim"]).args(arguments).run().exits(2);
        assert!(ran.stderr.contains(words), "{}", ran.stderr);
    }
}

/// Only an orderly exit gives a card back.
#[test]
fn a_signal_ends_a_wait_in_order() {
    let mut listener = qpzero(&["perf", "send", "--sim", "--listen", "127.0.0.1:0"]).start();
    listener.wait_for("waiting");
    assert!(listener.stop().exits(2).stderr.contains("stopped by a signal"));
}

#[test]
fn a_listener_outlasts_strays_and_both_ends_refuse_separate_fabrics() {
    for (operation, place) in [("write", "host-1"), ("send", "host-9")] {
        let mut listener = qpzero(&["perf", operation, "--sim", "--listen", "127.0.0.1:0"]).start();
        listener.wait_until("it names its address", |it| it.output().contains("` on ") && it.output().ends_with('\n'));
        let address = listener.output().split_whitespace().last().unwrap().to_owned();
        let call = || TcpStream::connect(&address).unwrap();
        drop(call());
        let _silent: Vec<_> = (0..100).map(|_| call()).collect();
        for words in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0x16; 5000]] {
            let mut stray = call();
            stray.write_all(words).unwrap();
            assert_eq!(stray.read(&mut [0]).unwrap_or(0), 0);
        }

        let connector = qpzero(&["perf", operation, "--sim", "--at", place, "--connect", &address]).run();
        for end in [connector.exits(2), listener.finish().exits(2)] {
            assert!(end.stdout.is_empty() && end.stderr.contains("share no fabric"), "{end:?}");
        }
    }
}
