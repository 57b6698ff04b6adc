//! The managers of a host: which ports they run on, and the control socket.

mod control;
mod failover;
mod operating;
mod ports;

use std::collections::BTreeMap;
use std::process::Command;

use fabric::discovery::{Discovered, Options, discover};
use mad::attr::capability;
use serde_json::Value;
use support::{Daemon, Ran, Run, Served};

/// A host with a cable to each of two switches, and a host on each of those.
const TWINS: &str = "\
Hca 2 \"both\"\n[1] \"left\"[1]\n[2] \"right\"[1]\n
Switch 4 \"left\"\n[1] \"both\"[1]\n[2] \"a\"[1]\n[3] \"right\"[3]\n
Switch 4 \"right\"\n[1] \"both\"[2]\n[2] \"b\"[1]\n[3] \"left\"[3]\n
Hca 1 \"a\"\n[1] \"left\"[2]\n
Hca 1 \"b\"\n[1] \"right\"[2]\n";

/// `qpzero sim` or `qpzero up --sim` on [`TWINS`].
fn twins(command: &[&str]) -> Served {
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("twins.topo");
    std::fs::write(&file, TWINS).unwrap();
    Served::qpzero(&[command, &[file.to_str().unwrap()]].concat())
}

/// `qpzero sm`, without this machine's files.
fn sm(served: &Served, flags: &[&str]) -> Command {
    let config = "partition_config_file (null)\nqos_policy_file (null)\n";
    if !served.folder().join("opensm.conf").exists() {
        std::fs::write(served.folder().join("opensm.conf"), config).unwrap();
    }
    served.ours(&[&["sm", "-F", "opensm.conf", "-f", "stderr"], flags].concat())
}

fn reroute(served: &Served) -> Ran {
    served.ours(&["ctl", "reroute", "--json"]).run()
}

/// Each running manager's port and role, once none is being started.
fn roles(served: &Served) -> Vec<(u64, String)> {
    let reply: Value = serde_json::from_str(&reroute(served).stdout).unwrap_or_default();
    let role = |subnet: &Value| {
        let guid = u64::from_str_radix(&subnet["port_guid"].as_str().unwrap()[2..], 16).unwrap();
        (guid, subnet["role"].as_str().unwrap().into())
    };
    reply["subnets"].as_array().into_iter().flatten().map(role).collect()
}

fn masters(guids: &[u64]) -> Vec<(u64, String)> {
    guids.iter().map(|guid| (*guid, "master".into())).collect()
}

fn selector(served: &Served, port: Option<u8>) -> client::Selector {
    client::Selector { socket: Some(served.socket()), device: None, port }
}

/// The GUIDs of the first host's two ports.
fn guids(served: &Served) -> [u64; 2] {
    let device = client::devices(&selector(served, None)).unwrap().remove(0);
    [0, 1].map(|index| device.ports[index].guid)
}

fn look(served: &Served, port: u8) -> Discovered {
    discover(&mut *client::open(&selector(served, Some(port))).unwrap(), &Options::default(), drop).unwrap()
}

fn lids(found: &Discovered) -> BTreeMap<u64, u16> {
    found.topology.end_ports().map(|port| (found.topology[port].guid, found.topology[port].lid)).collect()
}

/// The ports that have IsSM.
fn claimed(found: &Discovered) -> Vec<u64> {
    let ports = found.topology.end_ports().filter_map(|port| found.port(port));
    ports.filter(|port| port.info.capability_mask() & capability::IS_SM != 0).map(|port| port.guid).collect()
}

fn count(daemon: &Daemon, text: &str) -> usize {
    daemon.output().matches(text).count()
}
