//! Faults that the judge must see, and faults that storms have found.

use std::time::Duration;

use mad::attr::{LinearForwardingTable, SlToVlTable};
use mad::{Address, Attribute, Packet, Pipeline, class, method};

use crate::judge::{self, Record};
use crate::site::{Design, Site};

fn settled(hosts: &[&str]) -> (Site, Record) {
    let mut site = Site::new(Design::plain(hosts), 0, true);
    let before = site.settle(None).unwrap();
    (site, before)
}

/// Writes to a node behind the manager's back.
fn overwrite<A: Attribute>(site: &Site, node: &str, modifier: u32, value: A) {
    let lid = site.simulator.port_info(site.simulator.find(node).unwrap(), 0).lid();
    let request = Packet::request(class::SUBNET_LID, method::SET, A::ID, modifier).with_payload(&value);
    let mut port = site.simulator.open(site.witness, 1).unwrap();
    Pipeline::new(&mut port).ask(Address::qp0(lid), request).unwrap();
}

#[test]
fn the_judge_sees_planted_faults() {
    let complaint = |plant: fn(&Site), expected: &str| {
        let (mut site, before) = settled(&["host-1"]);
        site.hosts[0].lose_manager();
        site.pass(Duration::from_secs(1));
        plant(&site);
        site.pass(Duration::from_secs(1));
        let complaint = judge::examine(&site, Some(&before), true).unwrap_err();
        assert!(complaint.contains(expected), "{complaint}");
    };
    complaint(|site| site.command("Unlink \"host-3\""), "has no link");
    complaint(|site| site.command("Reboot \"spine-1\""), "is not Active");
    complaint(|site| site.command("Baselid \"host-3\"[1] 60"), "and are (60, 0)");
    complaint(|site| overwrite(site, "spine-1", 0, LinearForwardingTable([1; 64])), "the tables are not sound");
    complaint(|_| (), "no manager runs");

    let (site, before) = settled(&["host-1"]);
    overwrite(&site, "leaf-2", 1, SlToVlTable::default());
    assert!(judge::examine(&site, Some(&before), true).unwrap_err().contains("the SL-to-VL table of"));
}
