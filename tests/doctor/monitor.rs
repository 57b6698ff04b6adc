//! The metrics, over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use support::{Daemon, Run, wait_until};

use crate::patient::Patient;

struct Monitor {
    daemon: Daemon,
    address: String,
}

impl Monitor {
    fn start(patient: &Patient, flags: &[&str]) -> Self {
        let mut daemon = patient.ours("monitor --listen 127.0.0.1:0").args(flags).start();
        daemon.wait_for("/metrics");
        let address = daemon.output().split("http://").nth(1).unwrap().split('/').next().unwrap().into();
        Self { daemon, address }
    }

    fn request(&self, head: &str) -> String {
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn scrape(&self) -> String {
        self.request("GET /metrics HTTP/1.1")
    }
}

/// The value of the sample of this metric whose line has these labels.
fn sample(metrics: &str, name: &str, labels: &str) -> Option<u64> {
    let mut lines = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(&format!("qpzero_{name}")));
    lines.find(|line| line.contains(labels))?.rsplit(' ').next()?.parse().ok()
}

const PORT: &str = r#"node="leaf-2",port="3""#;

#[test]
fn every_port_is_reported_from_one_discovery() {
    let patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &[]);
    let [first, second] = [monitor.scrape(), monitor.scrape()];
    assert!(second.starts_with("HTTP/1.1 200") && second.ends_with("# EOF\n"));
    assert_eq!(second.matches("\nqpzero_port_symbol_errors_total{").count(), 6 * 12 + 17);
    assert_eq!(["scrape_complete", "topology_discoveries_total"].map(|name| sample(&second, name, "")), [Some(1); 2]);
    assert_eq!(sample(&second, "port_rate_bytes_per_second", PORT), Some(7_000_000_000));
    assert!(sample(&second, "port_transmit_bytes_total", PORT) > sample(&first, "port_transmit_bytes_total", PORT));
    assert!(monitor.request("GET / HTTP/1.1").starts_with("HTTP/1.1 404"));
    assert!(monitor.request("\u{0}é").starts_with("HTTP/1.1 405"));
    let (mut endless, mut refusal) = (TcpStream::connect(&monitor.address).unwrap(), String::new());
    endless.write_all(&[b'a'; 8192]).and_then(|()| endless.read_to_string(&mut refusal)).unwrap();
    assert!(refusal.starts_with("HTTP/1.1 431"), "{refusal}");
}

#[test]
fn a_scraper_gets_the_format_that_it_asks_for() {
    let patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &["--no-hardware"]);
    let (classic, open) =
        (monitor.scrape(), monitor.request("GET /metrics HTTP/1.1\r\nAccept: application/openmetrics-text"));
    assert!(
        classic.contains("text/plain; version=0.0.4")
            && classic.contains("# TYPE qpzero_port_link_flaps_total counter")
    );
    assert!(open.contains("openmetrics-text; version=1.0.0") && open.contains("# TYPE qpzero_port_link_flaps counter"));

    let (mut stream, mut response) = (TcpStream::connect(&monitor.address).unwrap(), Vec::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nAccept-Encoding: gzip\r\n\r\n").unwrap();
    stream.read_to_end(&mut response).unwrap();
    let (head, body) = response.split_at(response.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    assert!(String::from_utf8_lossy(head).contains("Content-Encoding: gzip\r\n") && body.len() < classic.len() / 8);
    std::fs::write(patient.served.folder().join("metrics.gz"), body).unwrap();
    let unpacked = Command::new("gzip").args(["-dc", "metrics.gz"]).current_dir(patient.served.folder()).run().ok();
    assert!(unpacked.ends_with("# EOF\n") && sample(&unpacked, "port_state", PORT) == Some(4));
}

#[test]
fn hardware_is_read_at_its_own_pace_and_after_sighup_under_new_names() {
    let mut patient = Patient::up("demo");
    patient.write("names", "");
    let monitor = Monitor::start(&patient, &["--node-name-map", "names"]);
    let rpm = |node: &str| sample(&monitor.scrape(), "node_fan_rpm", &format!("node=\"{node}\",fan=\"2\""));
    wait_until("the fans are read", || rpm("leaf-1") == Some(6200));
    patient.console("Fan \"leaf-1\" 2 100");
    assert_eq!([rpm("leaf-1"), rpm("leaf-1")], [Some(6200); 2]);
    patient.write("names", "0x0200000000200000 \"rack-7\"\n");
    monitor.daemon.signal(nix::sys::signal::SIGHUP);
    wait_until("they are read again", || rpm("rack-7") == Some(100));
}

#[test]
fn a_client_that_never_finishes_its_request_is_let_go() {
    let patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &[]);
    let mut slow = TcpStream::connect(&monitor.address).unwrap();
    slow.write_all(b"GET /metrics").and_then(|()| slow.set_read_timeout(Some(Duration::from_secs(120)))).unwrap();
    assert!(monitor.scrape().starts_with("HTTP/1.1 200"));
    assert_eq!(slow.read(&mut [0]).unwrap(), 0);
}

#[test]
fn totals_survive_a_reset_and_nothing_is_reset() {
    let mut patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &[]);
    for (counter, total) in [(100, 100), (130, 130), (5, 135), (65_535, 65_665)] {
        patient.console(&format!("PerformanceSet \"leaf-2\"[3] PortCounters.SymbolErrorCounter={counter}"));
        assert_eq!(sample(&monitor.scrape(), "port_symbol_errors_total", PORT), Some(total));
    }
    let fresh = patient.ours("monitor --once").run().ok();
    assert_eq!(sample(&fresh, "port_symbol_errors_total", PORT), Some(65_535));
    assert_eq!(sample(&fresh, "port_counter_saturated", &format!("{PORT},counter=\"symbol_errors\"")), Some(1));
}

#[test]
fn flaps_are_counted_and_a_new_cable_is_found() {
    let mut patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &[]);
    assert_eq!(sample(&monitor.scrape(), "port_link_flaps_total", PORT), Some(0));
    patient.console(&"Unlink \"leaf-2\"[3]\nReLink \"leaf-2\"[3]\n".repeat(3));
    assert_eq!(sample(&monitor.scrape(), "port_link_flaps_total", PORT), Some(3));
    patient.console("Link \"leaf-1\"[12] \"leaf-4\"[12]");
    wait_until("the cable shows", || monitor.scrape().contains(r#"peer="leaf-4",peer_port="12""#));
}

#[test]
fn a_scrape_returns_what_it_has_at_its_deadline() {
    let mut patient = Patient::up("demo");
    // These tries would take four minutes without the deadline.
    let monitor = Monitor::start(&patient, &["-t", "60000", "--deadline", "4"]);
    patient.console("Silent \"leaf-3\"");
    let metrics = monitor.scrape();
    assert_eq!(sample(&metrics, "scrape_complete", ""), Some(0));
    assert_eq!([r#""leaf-3",port="1""#, PORT].map(|port| sample(&metrics, "port_answered", port)), [Some(0), Some(1)]);
    assert_eq!(sample(&metrics, "port_receive_errors_total", r#"node="leaf-3""#), None);
}

#[test]
fn a_description_stays_one_label() {
    let mut odd = Patient::cold("demo");
    odd.console("Describe \"host-2\" \"a\\\"");
    let metrics = odd.ours("monitor --once").run().exits(1).stdout;
    assert_eq!(sample(&metrics, "port_state", r#"node="a\\",port="1""#), Some(2), "{metrics}");
}

/// Scrapes until a discovery that began after the call is in use.
fn after_a_discovery(monitor: &Monitor) -> String {
    let count = || sample(&monitor.scrape(), "topology_discoveries_total", "").unwrap();
    let before = count();
    wait_until("the fabric is discovered again", || count() > before + 1);
    monitor.scrape()
}

#[test]
fn a_dead_link_keeps_its_labels_and_a_lost_host_shows_as_not_answering() {
    let mut patient = Patient::up("demo");
    let monitor = Monitor::start(&patient, &["-t", "50", "--refresh", "0"]);
    let links =
        |metrics: &str| Vec::from_iter(metrics.lines().filter(|line| line.contains("link_info{")).map(String::from));
    let answered = |metrics: &str, host| sample(metrics, "port_answered", &format!("node=\"host-{host}\""));
    let before = links(&monitor.scrape());
    patient.console("Unlink \"host-7\"\nSilent \"host-9\"");
    let metrics = after_a_discovery(&monitor);
    assert_eq!(links(&metrics), before);
    assert_eq!([7, 9, 8].map(|host| answered(&metrics, host)), [Some(0), Some(0), Some(1)]);
    assert_eq!([sample(&metrics, "port_state", PORT), sample(&metrics, "scrape_complete", "")], [Some(1), Some(0)]);

    // Another host in its place is no loss.
    patient.console("Unlink \"host-8\"\nLink \"host-8\"[1] \"leaf-2\"[3]");
    let metrics = after_a_discovery(&monitor);
    assert_eq!((answered(&metrics, 7), metrics.matches("peer=\"host-8\"").count()), (None, 1));
    let pid = nix::unistd::Pid::from_raw(monitor.daemon.pid() as i32);
    nix::sys::signal::kill(pid, nix::sys::signal::SIGHUP).unwrap();
    wait_until("SIGHUP has forgotten it", || !monitor.scrape().contains("host-9"));
}

#[test]
fn a_host_that_hung_is_found_again() {
    let mut patient = Patient::up("demo");
    patient.console("Silent \"host-9\"");
    let monitor = Monitor::start(&patient, &["-t", "50"]);
    patient.console("Silent \"host-9\" off");
    wait_until("it answers", || sample(&monitor.scrape(), "port_answered", "node=\"host-9\"") == Some(1));
}

#[test]
fn long_error_counters_go_on_where_the_short_ones_stop() {
    let mut patient = Patient::up("fat-tree:4,2,rate=4xHDR");
    let monitor = Monitor::start(&patient, &[]);
    let set = |patient: &mut Patient, assignment| {
        patient.console(&format!("PerformanceSet \"leaf-2\"[3] PortCountersExtended.{assignment}"))
    };
    set(&mut patient, "LinkDownedCounter=300");
    monitor.scrape();
    for assignment in ["SymbolErrorCounter=70000", "PortXmitWait=5000000000", "LinkDownedCounter=302"] {
        set(&mut patient, assignment);
    }
    let metrics = monitor.scrape();
    let names = ["symbol_errors_total", "transmit_wait_total", "link_flaps_total", "answered", "counter_saturated"];
    let values = names.map(|name| sample(&metrics, &format!("port_{name}"), PORT));
    assert_eq!(values, [Some(70_000), Some(5_000_000_000), Some(2), Some(1), None]);

    if support::have(&["perfquery"]) {
        let lid = metrics.split(&format!("{PORT},kind=\"switch\",lid=\"")).nth(1).unwrap().split('"').next().unwrap();
        let stock = |flags| patient.stock(&format!("perfquery {flags}{lid} 3")).run().ok().replace('.', "");
        assert!(stock("").contains("SymbolErrorCounter:65535\n"));
        let long = stock("-x -r ");
        assert!(long.contains("SymbolErrorCounter:70000\n") && long.contains("PortXmitWait:5000000000\n"), "{long}");
        assert!(stock("-x ").contains("SymbolErrorCounter:0\n"));
    }
}
