//! Stock `osmtest` judges our SA, and stock `saquery` compares its answers with OpenSM's.

use crate::harness::{guid, tenants};
use crate::served::{Manager, Subnet};

fn osmtest(flows: &[&[&str]]) {
    if !support::have(&["osmtest"]) {
        return;
    }
    let subnet = Subnet::start(Manager::Ours, &[], &[]);
    for flow in flows {
        let ran = subnet.stock(&[&["osmtest", "-l", "osmtest.log", "-f"], *flow].concat());
        let log = std::fs::read_to_string(subnet.served.folder().join("osmtest.log")).unwrap_or_default();
        assert!(ran.status == Some(0) && ran.stdout.contains("PASS"), "flow {flow:?}: {ran:?}\n{log}");
    }
}

#[test]
fn osmtest_creates_an_inventory_and_validates_it() {
    osmtest(&[&["c"], &["v"]]);
}

#[test]
fn osmtest_passes_all_its_validations() {
    osmtest(&[&["c"], &["a"]]);
}

#[test]
fn osmtest_passes_its_service_flow() {
    osmtest(&[&["s"]]);
}

#[test]
fn osmtest_passes_its_multicast_and_event_flows() {
    osmtest(&[&["m"], &["e"]]);
}

/// The records that stock `saquery` prints, sorted, without the lines that have one of `varying` in them.
fn records(subnet: &Subnet, query: &str, varying: &[&str]) -> Vec<String> {
    let mut records: Vec<String> = Vec::new();
    let text = subnet.saquery(true, query).ok();
    for line in text.lines().filter(|line| !varying.iter().any(|label| line.contains(label))) {
        match records.last_mut() {
            Some(record) if line.is_empty() || line.starts_with('\t') => *record += line,
            _ => records.push(line.to_owned()),
        }
    }
    records.sort();
    records
}

/// The same fabric twice with the same flags and files, under OpenSM and under us with OpenSM's LIDs.
fn both(flags: &[&str], files: &[(&str, &str)]) -> [Subnet; 2] {
    let theirs = Subnet::start(Manager::OpenSm, flags, files);
    let lids = || std::fs::read_to_string(theirs.served.folder().join("guid2lid")).unwrap_or_default();
    support::wait_until("OpenSM saves its LIDs", || lids().matches("0x").count() == 23 * 3);
    let ours = Subnet::start(Manager::Ours, flags, &[files, &[("guid2lid", &lids())]].concat());
    [theirs, ours]
}

/// Checks queries that are separated by semicolons.
#[track_caller]
fn assert_alike(subnets: &[Subnet; 2], queries: &str, varying: &[&str]) {
    let fault = |query: &str| {
        let [theirs, ours] = subnets.each_ref().map(|subnet| records(subnet, query, varying));
        let first = theirs.iter().zip(&ours).find(|(theirs, ours)| theirs != ours);
        let counts = format!("{} records from OpenSM, {} from us", theirs.len(), ours.len());
        (theirs.is_empty() || theirs != ours).then(|| format!("saquery {query}: {counts}; {first:#?}"))
    };
    let faults = Vec::from_iter(queries.split(';').filter_map(fault));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn answers_are_opensms() {
    if !support::have(&["opensm", "saquery"]) {
        return;
    }
    let subnets = both(&["-Q", "-F", "keyed.conf"], &[("keyed.conf", "sa_key 0x99\n")]);
    subnets.iter().for_each(Subnet::populate);
    let queries = "NR;LR;LR leaf-1/5;LR leaf-1 spine-1;GIR;-s;-g;-p;-p --dgid ff12::1;-p --slid 3 -M 0x44 -R 0x43;\
        --src-to-dst host-3:leaf-4;MCMR;--smkey 0x99 MCMR;--smkey 0x99 -m;SR;-K --smkey 0x99 SR;IIR;-K --smkey 0x99 IIR;\
        PIR host-3;PIR host-3/1/128;--smkey 0x99 PKTR host-3;--smkey 0x99 PKTR leaf-1/2;SL2VL host-3;SL2VL leaf-1/2/5;\
        VLAR host-3/1/1;VLAR leaf-1/5/3";
    assert_alike(&subnets, queries, &[]);
    assert_alike(&subnets, "SMIR", &["ActCount"]);
    assert_alike(&subnets, "PIR leaf-2/5", &["LocalPort"]);
    // These two are the managers' own choices.
    assert_alike(&subnets, "SWIR", &["LifeTimeValue", "MulticastFDBTop"]);
}

#[test]
fn with_partitions_lmc_and_a_qos_policy_answers_are_opensms() {
    if !support::have(&["opensm", "saquery"]) {
        return;
    }
    let partitions = format!(
        "{}\nWide=0x1200, ipoib, mtu=5, rate=7 :\n mgid=ff12:601b::16\n mgid=ff12::7,sl=2,Q_Key=9\n {:#x}=full;\nWide=0x1200, indx0 : {:#x};\n",
        tenants(),
        guid("host-2"),
        guid("host-9"),
    );
    let policy = "port-groups\nport-group\nname: Far\nport-name: host-9/P1\nend-port-group\nend-port-groups\n\
        qos-levels\nqos-level\nname: Slow\nsl: 2\nmtu-limit: 3\nrate-limit: 6\npacket-life: 9\nend-qos-level\n\
        qos-level\nname: DEFAULT\nsl: 1\nend-qos-level\nend-qos-levels\n\
        qos-match-rules\nqos-match-rule\ndestination: Far\nqos-level-name: Slow\nend-qos-match-rule\nend-qos-match-rules\n\
        qos-ulps\nrds: 4\nipoib, pkey 1: 5\nend-qos-ulps\n";
    let files = [("partitions.conf", &*partitions), ("policy.conf", policy)];
    let subnets = both(&["-Q", "-l", "1", "-P", "partitions.conf", "-Y", "policy.conf"], &files);
    // Not all links: OpenSM hides those of limited members even from the full members of their partition.
    let queries = "NR;LR host-2;GIR;MCMR;-p;-p -n 1;-p --pkey 0x8001;-p --pkey 0x1200;-p --service_id 0x10648ca;\
        --smkey 1 PKTR host-2;--smkey 1 PKTR host-4;--smkey 1 PKTR host-9";
    assert_alike(&subnets, queries, &[]);
}
