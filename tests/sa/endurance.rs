//! The manager goes on, in bounded memory, while one host floods it.

use std::collections::BTreeSet;
use std::time::Duration;

use mad::sa::{self, *};
use mad::{Packet, method};
use peak_alloc::PeakAlloc;

use crate::flooder::Flooder;
use crate::harness::{Site, group};
use crate::registrations::subscription;

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;

/// RMPP's types of packet.
const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;

#[test]
fn sweeps_joins_and_queries_go_on_during_a_flood() {
    let fabric = Site::default().start();
    let (mut greedy, mut other) = (Flooder::new(&fabric.sim, "host-2"), fabric.host("host-3"));
    let links = other.all::<LinkRecord>().len();
    fabric.sim.command("Unlink \"leaf-3\"[5]").unwrap();
    for round in 0..40 {
        greedy.send_mixture(500);
        other.path("host-9", PathRecord::default(), 0).unwrap();
        other.join(group(1_000_000 + round)).unwrap();
        fabric.sim.run_for(Duration::from_millis(50));
    }
    greedy.send_mixture(500);
    assert_eq!(other.all::<LinkRecord>().len(), links - 2, "the cut is known within two seconds");
}

#[test]
fn unfinished_transfers_meet_their_limits_and_end() {
    let fabric = Site::default().start();
    let (mut greedy, mut other) = (Flooder::new(&fabric.sim, "host-2"), fabric.host("host-3"));
    for _ in 0..2 {
        for _ in 0..1000 {
            greedy.send(Flooder::unfinished_transfer());
            greedy.send(sa::request(method::GET_TABLE, &SwitchInfoRecord::default(), 0));
        }
        fabric.sim.run_for(Duration::from_millis(500));
        let received: Vec<_> = greedy.received().collect();
        let count = |kind| received.iter().filter(|packet| packet.rmpp_type() == kind).count();
        assert_eq!([ACK, STOP, DATA].map(count), [8, 0, 256]);
        assert_eq!(other.all::<SwitchInfoRecord>().len(), 6);
        fabric.settle();
        greedy.received().for_each(drop);
    }
}

#[test]
fn a_request_longer_than_64_kib_is_stopped() {
    let fabric = Site::default().start();
    let mut greedy = Flooder::new(&fabric.sim, "host-2");
    let stopped_at = (1..400).find(|&number| {
        greedy.send_as(1, Flooder::unfinished_transfer().with_rmpp_first(number == 1).with_rmpp_segment(number));
        fabric.sim.run_for(Duration::from_millis(1));
        greedy.received().any(|packet| packet.rmpp_type() == STOP)
    });
    assert_eq!(stopped_at, Some((65_536 - 56u32).div_ceil(200)));
}

#[test]
fn a_subscriber_that_never_answers_delays_no_other() {
    let fabric = Site::default().start();
    let (mut silent, mut other) = (Flooder::new(&fabric.sim, "host-2"), fabric.host("host-3"));
    silent.send(sa::request(method::SET, &subscription(0xffff), 0));
    other.one(method::SET, subscription(66), 0).unwrap();
    for number in 0..2100 {
        silent.send(silent.membership(method::SET, number));
        silent.send(silent.membership(method::DELETE, number));
    }
    assert_eq!(other.reports().len(), 2100);
    fabric.assert_logged("4096 reports wait for port");
    let is_report = |packet: &Packet| packet.method() == method::REPORT;
    let reports: BTreeSet<_> = silent.received().filter(is_report).map(|report| report.tid()).collect();
    assert!((8..=80).contains(&reports.len()), "{} in 15 s, at four for each 0.8 s", reports.len());
}

#[test]
fn a_million_requests_leave_memory_flat() {
    // The allocator counts for the whole process, so the test runs itself again, alone.
    const ALONE: &str = "QPZERO_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--nocapture", "a_million_requests_leave_memory_flat"]).env(ALONE, "1");
        let ran = again.output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        eprintln!("{said}");
        return assert!(ran.status.success() && said.contains("peak bytes"));
    }
    let fabric = Site::default().start();
    let (mut greedy, mut other) = (Flooder::new(&fabric.sim, "host-2"), fabric.host("host-3"));
    let mut granted = 0;
    let peaks = [(); 4].map(|()| {
        MEMORY.reset_peak_usage();
        for _ in 0..1000 {
            greedy.send_mixture(250);
            other.path("host-9", PathRecord::default(), 0).unwrap();
            fabric.sim.run_for(Duration::from_millis(10));
            granted += greedy.received().filter(|packet| packet.is_response() && packet.status() == 0).count();
        }
        MEMORY.peak_usage()
    });
    eprintln!("peak bytes in each quarter of a million requests: {peaks:?}; {granted} were granted");
    assert!(granted > 300_000);
    // The first quarter fills the queues. Then less than one byte may stay for every five requests.
    assert!(peaks[3] < peaks[1] + 100_000 && peaks[3] < 4 << 20);
}
