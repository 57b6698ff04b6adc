//! `qpzero top`, and traffic on the map.

use serde_json::Value;
use support::Run;

use crate::patient::Patient;

fn loaded(topology: &str) -> Patient {
    let mut patient = Patient::up(topology);
    patient.console("Traffic \"leaf-1\"[5] 45 2000\nTraffic \"host-9\"[1] 12 50000000");
    patient
}

fn senders(list: &Value) -> Vec<String> {
    let name = |link: &Value| format!("{}:{}", link["from"]["node"].as_str().unwrap(), link["from"]["port"]);
    list.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn the_busiest_and_the_most_blocked_come_first_with_either_width_of_counters() {
    for (topology, data_gbps) in [("demo", 54.545), ("demo,rate=4xHDR", 200.0)] {
        let frame: Value = serde_json::from_str(&loaded(topology).ours("top --json -n 2 -i 0.5").run().ok()).unwrap();
        assert_eq!(senders(&frame["busiest"]), ["leaf-1:5", "host-9:1"]);
        assert_eq!(senders(&frame["most_blocked"]), ["host-9:1", "leaf-1:5"]);
        let figure = |list: &str, key: &str| frame[list][0][key].as_f64().unwrap();
        // A busy machine delays an answer, and with it the time that is noted for it.
        let is_near = |ratio: f64| (0.5..2.0).contains(&ratio);
        let bytes = figure("busiest", "bytes_per_second");
        assert!(is_near(bytes * 8.0 / 45e9) && is_near(figure("most_blocked", "waits_per_second") / 5e7), "{frame:#}");
        assert!((figure("busiest", "utilization") - (bytes * 8e-9 / data_gbps).min(1.0)).abs() < 1e-4, "{frame:#}");
    }
}

#[test]
fn what_cannot_be_measured_is_said() {
    let mut patient = loaded("demo");
    patient.console("PerformanceSet \"host-9\"[1] PortCounters.PortXmitWait=0xffffffff\nError \"host-3\" 100 0x01");
    let text = patient.ours("top --count 2 -i 0.05 -t 100").run().exits(1).stdout;
    assert_eq!(text.matches("66 ports, 1 not answering (see qpzero doctor), 1 with a saturated").count(), 2, "{text}");
    assert!(!text.contains('\x1b') && !text.split("Most blocked").last().unwrap().contains("host-9"), "{text}");
    assert!(Patient::cold("demo").ours("top").run().exits(2).stderr.contains("start a subnet manager"));
}

#[test]
fn the_map_colours_links_by_their_traffic() {
    let patient = loaded("demo");
    let svg = patient.ours("map --format svg --colour wait --interval 0.3").run().ok();
    assert!(svg.contains(">from 10M: 1 link<") && svg.contains(">below 1k waits/s: 3"), "{svg}");
    let host = svg.lines().find(|line| line.contains("<title>host-9 ")).unwrap();
    assert!(host.contains("fill=\"#d012c4\""), "{host}");
    assert!(patient.ours("map demo --colour load").run().exits(2).stderr.contains("a file holds no traffic"));
}
