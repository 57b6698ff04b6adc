//! The tools that scan the fabric: ibnetdiscover, the node lists and iblinkinfo.

use std::collections::BTreeSet;
use std::fmt::Write;

use fabric::Topology;
use support::{Run, Served};

use crate::lab::{Lab, NAME_MAP, Simulator, combinations, on_both_simulators, undated};

on_both_simulators!(every_report, caches_and_differences, chassis_of_each_vendor, irregular_fabrics);

fn every_report(simulator: Simulator) {
    let Some(mut lab) = Lab::cold(simulator) else { return };
    lab.same("ibnetdiscover\niblinkinfo\nibnodes");
    lab.manage("-l 1");
    lab.write("names", NAME_MAP);
    lab.write("settings", "MLX_EPI=false\n");
    let reports =
        ["", "-f", "-g", "-p", "-l", "-H", "-S", "-R", "-m", "-s", "-H -S", "-S -l", "-gfm -o 1", "-z settings -m"];
    lab.same(&combinations(&[&["ibnetdiscover"], &reports, &["", "--node-name-map names"]]));
    let reports = ["", "-l", "-d", "-p", "-dl", "--switches-only", "-n 1", "-n 2"];
    lab.same(&combinations(&[&["iblinkinfo --node-name-map names"], &reports, &["", "-D 0,1", "-a -D 0,1,7"]]));
    lab.same("iblinkinfo --cas-only -l\niblinkinfo --switches-only --cas-only -a -D 0,1");
    lab.same(
        "ibhosts
        ibswitches
        ibnodes -t 2000 -y 5 -P 1
        ibhosts nosuch
        ibnetdiscover -C nosuch
        ibnetdiscover nosuch/file
        ibnetdiscover --diffcheck nonsense
        iblinkinfo -C nosuch
        iblinkinfo -D 0
        iblinkinfo -t 100 -D 0,1,4",
    );

    lab.stock("ibnetdiscover theirs.topo").ok();
    assert_eq!(lab.ours("ibnetdiscover mine.topo").ok(), "");
    let read = |name: &str| undated(&std::fs::read_to_string(lab.served.folder().join(name)).unwrap());
    assert_eq!(read("mine.topo"), read("theirs.topo"));
    lab.same("ibhosts theirs.topo\nibswitches theirs.topo\nibnodes theirs.topo");

    let json = lab.json("ibnetdiscover -S", 0);
    let leaf = json["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "leaf one").unwrap();
    assert_eq!(leaf["ports"][2]["rate"], "4xFDR10");
    assert_eq!(leaf["ports"][2]["peer"]["guid"], "0x0002c9000000b000");
    assert_eq!(lab.json("ibhosts", 0)["nodes"].as_array().unwrap().len(), 5);
}

#[test]
fn scans_around_a_port_guid() {
    let Some(mut lab) = Lab::managed(Simulator::Ours, "") else { return };
    lab.degrade_leaf1(&[(7, "1xQDR"), (2, "4xQDR")]);
    assert!(lab.ours("iblinkinfo").ok().contains("Could be"));
    lab.same(&combinations(&[
        &["iblinkinfo"],
        &["-G {leaf1.guid}", "-S {spine2.guid}", "--switch {dual.guid}"],
        &["", "-a", "-l -a -n 2"],
    ]));
    lab.same("iblinkinfo\niblinkinfo -a -G 0x1234");
    assert!(lab.ours("iblinkinfo -G 0x1234").exits(1).stderr.contains("0x0000000000001234"));
    // Stock names the port by which its own query entered the switch.
    assert_eq!(lab.json("iblinkinfo -D 0,1,3", 0)["nodes"][0]["ports"][0]["peer"]["number"], 3);
}

fn caches_and_differences(simulator: Simulator) {
    let Some(mut lab) = Lab::managed(simulator, "-o") else { return };
    lab.stock("ibnetdiscover --cache theirs").ok();
    lab.ours("ibnetdiscover --cache mine").ok();
    let readers = ["ibnetdiscover -g", "ibnetdiscover -p", "iblinkinfo", "iblinkinfo -G {leaf2.guid}"];
    lab.same(&combinations(&[&readers, &["--load-cache theirs", "--load-cache mine"]]));
    assert_eq!(lab.stock("iblinkinfo --load-cache mine").ok(), lab.stock("iblinkinfo --load-cache theirs").ok());

    lab.console(
        r#"Unlink "slow"
        Unlink "leaf1"[6]
        Link "leaf1"[4] "leaf2"[5]
        Unlink "twin2"
        Link "twin2"[1] "leaf1"[8]
        Guid "gateway" 0x2c9000000f000
        Baselid "twin1"[1] 77"#,
    );
    support::wait_until("the new links are up", || lab.stock("ibnetdiscover -p").stdout.matches(" ( '").count() == 24);
    lab.same(&combinations(&[
        &["ibnetdiscover --diff mine"],
        &[
            "",
            "-f",
            "--diffcheck sw",
            "--diffcheck ca,port",
            "--diffcheck SW,ca,router,port,lid,nodedesc",
            "--diffcheck ca,lid",
        ],
    ]));
    lab.same(&combinations(&[
        &["iblinkinfo --diff mine"],
        &[
            "",
            "-l",
            "-d",
            "--cas-only",
            "--diffcheck state",
            "--diffcheck port,lid",
            "--load-cache theirs -G {leaf1.guid}",
        ],
    ]));
    lab.write("short", &std::fs::read(lab.served.folder().join("mine")).unwrap()[..1000]);
    lab.same(
        "iblinkinfo --filterdownports mine -d
        iblinkinfo --filterdownports nosuch
        iblinkinfo --diff short
        iblinkinfo --load-cache short
        iblinkinfo --load-cache mine -D 0,1
        ibnetdiscover --load-cache short
        ibnetdiscover --load-cache opensm.log
        ibnetdiscover --diff nosuch
        ibnetdiscover -l --cache nosuch/file
        ibqueryerrors --load-cache short",
    );
    let differences = &lab.json("ibnetdiscover --diff mine --diffcheck router", 0)["differences"];
    assert_eq!([&differences[0]["side"], &differences[1]["guid"]], ["old", "0x0002c9000000f000"]);
}

/// A node as vendor, device, GUID, system GUID and number of ports; fewer than three ports make an adapter.
type Chip = (u32, u16, u64, u64, u8);

fn topology_text(chips: &[Chip], cables: &[(usize, u8, usize, u8)]) -> String {
    let mut text = String::new();
    for (index, (vendor, device, guid, system, ports)) in chips.iter().enumerate() {
        let (kind, key) = if *ports < 3 { ("Ca", "caguid") } else { ("Switch", "switchguid") };
        writeln!(text, "\nvendid={vendor:#x}\ndevid={device:#x}\nsysimgguid={system:#x}\n{key}={guid:#x}").unwrap();
        writeln!(text, "{kind}\t{ports} \"n{index}\"").unwrap();
        let ends = cables.iter().flat_map(|&(a, p, b, q)| [(a, p, b, q), (b, q, a, p)]);
        ends.filter(|end| end.0 == index).for_each(|(_, p, b, q)| writeln!(text, "[{p}]\t\"n{b}\"[{q}]").unwrap());
    }
    text
}

fn chassis_of_each_vendor(simulator: Simulator) {
    let mut chips = vec![(0x2c9, 0x1003, 0x100, 0x100, 1), (0x2c9, 0xc738, 0x200, 0x200, 36)];
    let mut cables = vec![(0, 1, 1, 1)];
    // Voltaire's spine and line boards, with the port of a line board that faces out.
    let directors = [
        (0x5a0b, 0x5a09, 13),
        (0x5a08, 0x5a0d, 17),
        (0x5a37, 0x5a38, 24),
        (0x5a40, 0x5a34, 22),
        (0x5a5c, 0x5a5b, 19),
        (0x5a5d, 0x5a5b, 30),
        (0x5a60, 0x5a5b, 36),
    ];
    for (number, (spine, line, front)) in (0..).zip(directors) {
        let (first, guid) = (chips.len(), 0x8f1_0400_0000 + 0x1000 * u64::from(number));
        chips.extend((0..).zip([spine, spine, line, line]).map(|(n, device)| (0x8f1, device, guid + 0x100 * n, 0, 36)));
        cables.extend([
            (first, 2, first + 2, 1),
            (first, 17, first + 3, 1),
            (first + 1, 2, first + 2, 12),
            (first + 1, 17, first + 3, 12),
        ]);
        cables.extend([(first + 2, front, 1, 2 + 2 * number), (first + 3, front, 1, 3 + 2 * number)]);
    }
    let first = chips.len();
    chips.extend([
        (0x5ad, 1, 0x5ad_0000_0100, 0x0005_ad03_0100_0001, 8),
        (0x5ad, 1, 0x5ad_0000_0200, 0x0005_ad03_0200_0001, 8),
        (0x1397, 1, 0x0013_9701_0200_0100, 0x0013_9701_0200_0005, 8),
        (0x1397, 1, 0x0013_9702_0000_0200, 0x0013_9702_0000_0200, 1),
        (0x1397, 1, 0x0013_9703_0000_0300, 0x0013_9703_0000_0300, 1),
    ]);
    cables.extend([
        (1, 20, first, 1),
        (first, 2, first + 1, 1),
        (1, 21, first + 2, 1),
        (first + 2, 2, first + 3, 1),
        (first + 2, 3, first + 4, 1),
    ]);

    let folder = support::tempdir().unwrap();
    let file = folder.path().join("chassis.topo");
    std::fs::write(&file, topology_text(&chips, &cables)).unwrap();
    let Some(lab) = Lab::serve(simulator, &file) else { return };
    lab.same("ibnetdiscover -g\nibnetdiscover\niblinkinfo");
    assert_eq!(lab.ours("ibnetdiscover -g").ok().matches("\nChassis ").count(), 9);
}

fn irregular_fabrics(simulator: Simulator) {
    for shape in ["random:20,4,seed=7", "torus:4x3", "fat-tree:4,3,cut=10%,seed=2"] {
        let folder = support::tempdir().unwrap();
        let file = folder.path().join("generated.topo");
        std::fs::write(&file, fabric::write(&fabric::generate(shape).unwrap())).unwrap();
        let Some(lab) = Lab::serve(simulator, &file) else { return };
        lab.same("ibnetdiscover -s -m\ndump_fts -n\niblinkinfo -a -n 2 -D 0,1");
    }
}

const FIELD_FABRICS: [&str; 6] =
    ["ufm-lab.topo", "small-fdr10.topo", "plafrim.ports", "topograph.topo", "selene-storage.topo", "ufm-director.topo"];

/// Each cable as the node GUID, number and port GUID of both ends, and its rate.
fn cables(topology: &Topology) -> BTreeSet<String> {
    let end =
        |port: fabric::PortId| format!("{:x}[{}]({:x})", topology[port.node].guid, port.number, topology[port].guid);
    let cable = |(a, b)| format!("{:?} {}", BTreeSet::from([end(a), end(b)]), topology[a].rate);
    topology.links().map(cable).collect()
}

#[test]
fn field_fabrics_come_back_with_the_same_links_rates_and_guids() {
    for name in FIELD_FABRICS {
        let Some(file) = support::field(&format!("fabrics/{name}")) else { return };
        let served = Served::qpzero(&["sim", file.to_str().unwrap()]);
        let found = served.ours(&["ibnetdiscover", "-t", "10000"]).run().ok();
        let (before, after) = (fabric::load(&file).unwrap(), fabric::parse(name, &found).unwrap());
        assert!(after.warnings.is_empty(), "{name}: {:?}", after.warnings);
        let [before, after] = [&before.topology, &after.topology].map(cables);
        assert!(!before.is_empty());
        assert_eq!(before.symmetric_difference(&after).take(6).collect::<Vec<_>>(), Vec::<&String>::new(), "{name}");
    }
}

#[test]
fn field_fabrics_print_as_stock_prints_them() {
    for name in &FIELD_FABRICS[..4] {
        let Some(file) = support::field(&format!("fabrics/{name}")) else { return };
        let Some(lab) = Lab::serve(Simulator::Ours, &file) else { return };
        lab.same("ibnetdiscover -l\nibnetdiscover -f -g -m\niblinkinfo -l");
    }
}
