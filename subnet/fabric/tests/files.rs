//! Topology files in each dialect, as saved by people, and with faults.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qpzero_fabric::{Loaded, Topology, generate, load, parse, text, write};

const CAPTURE: &str = r#"#
# Initiated from node 0002c90300000010 port 0002c90300000012

vendid=0x2c9
devid=0xc738
sysimgguid=0x99
switchguid=0x20(21)
Switch	36 "S-0000000000000020"		# "top w=1 lid 9" enhanced port 0 lid 7 lmc 0
[3]	"H-0002c90300000010"[2](2c90300000012) 		# "a "b" s=1 lid 5 1xSDR" lid 4 4xFDR10

caguid=0x2c90300000010
Ca	2 "H-0002c90300000010"		# "a "b" s=1 lid 5 1xSDR"
[2](2c90300000012) 	"S-0000000000000020"[3]		# lid 4 lmc 2 "top w=1 lid 9" lid 7 4xFDR10
"#;

fn topology(content: &str) -> Topology {
    parse("f", content).unwrap().topology
}

fn pair(near: &str, far: &str) -> Loaded {
    parse("f", &format!("Switch 8 \"s\"\n[1] \"h\"[1] {near}\n\nHca 1 \"h\"\n[1] \"s\"[1] {far}\n")).unwrap()
}

fn rate(loaded: &Loaded) -> String {
    loaded.topology[loaded.topology.links().next().unwrap().0].rate.to_string()
}

#[test]
fn a_capture_keeps_its_identities_and_names_are_only_names() {
    let fabric = topology(CAPTURE);
    let (uplink, host) = fabric.links().next().unwrap();
    let switch = &fabric[uplink.node];
    assert_eq!((switch.guid, switch.system_guid, switch.vendor_id, switch.device_id), (0x20, 0x99, 0x2c9, 0xc738));
    assert_eq!((switch.ports()[0].guid, switch.ports()[0].lid, switch.enhanced_port0), (0x21, 7, true));
    assert_eq!(fabric[host.node].description, r#"a "b" s=1 lid 5 1xSDR"#);
    assert_eq!((fabric[host].guid, fabric[host].lids()), (0x2c90300000012, 4..=7));
    assert_eq!(fabric[host].rate.to_string(), "4xFDR10");
    assert_eq!(fabric.origin, Some(host));
}

#[test]
fn files_as_people_save_them_load_the_same() {
    let logged = format!(
        "=~=~= PuTTY log =~=~=\nDo not log in\nCapacity: 3 \"big\" disks\nswitch01 [master] # cli\n\
         [root@h ~]# ibnetdiscover\nibwarn: [12] mad_rpc: \"x\" failed\n{CAPTURE}[1]+  Done\n\x1b[1m[root@h ~]#\x1b[0m "
    );
    let grouped = CAPTURE
        .replace("vendid", "Chassis 1 (guid 0x99)\n\n# Spine Nodes\nvendid")
        .replace("=0x99", "=0x99\t\t# Chassis 1")
        .replace("[3]", "[3][ext 12]")
        .replace("caguid", "Non-Chassis Nodes\n\ncaguid");
    let saved = [
        logged,
        grouped,
        CAPTURE.replace('\n', "\r\n"),
        CAPTURE.replace('\n', "\r"),
        CAPTURE.replace('\n', "\n\n    "),
        CAPTURE.replace('\n', "\n--More--\r        \r\x1b[K"),
        CAPTURE.replace('\t', ""),
        CAPTURE.replace('\t', "\u{a0} "),
        CAPTURE.replace("\n\n", "\n"),
        CAPTURE.replace("Switch", "SWITCH").replace("Ca\t", "CA\t").replace("FDR", "fdr"),
        CAPTURE.replace("FDR10\n", "FDR10 s=4 w=2 v=4\n"),
    ];
    for content in saved {
        assert_eq!(topology(&content), topology(CAPTURE), "{content}");
    }
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(CAPTURE.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    assert_eq!(topology(&text::decode(&utf16)), topology(CAPTURE));
}

#[test]
fn every_width_and_speed_is_kept() {
    for width in ["1x", "2x", "4x", "8x", "12x"] {
        for speed in ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"] {
            let comment = format!("# \"x\" lid 1 {width}{speed}");
            assert_eq!(rate(&pair(&comment, &comment)), [width, speed].concat());
        }
    }
}

#[test]
fn explicit_options_win_over_the_comment() {
    for (stated, expected) in [
        ("", "4xSDR"),
        ("w=1 s=2 # \"x\" lid 1 4xQDR", "1xDDR"),
        ("# \"x\" lid 1 4xQDR s=1 w=8", "12xSDR"),
        ("s=2 # \"x\" lid 1 4xEDR", "4xDDR"),
        ("w=19 e=6", "4xHDR"),
        ("# \"x\" lid 1 2xNDR s=1 w=16 v=4", "2xNDR"),
        ("# \"x\" lid 1 4x???", "4xSDR"),
    ] {
        assert_eq!(rate(&pair(stated, stated)), expected, "{stated}");
    }
}

#[test]
fn ends_that_disagree_get_the_lower_rate_and_a_warning() {
    let loaded = pair("# \"h\" lid 1 4xEDR", "# \"s\" lid 2 4xQDR");
    assert_eq!(loaded.warnings, [r#"f:2: "s"[1] is 4xEDR, but its other end at f:5 is 4xQDR; using 4xQDR"#]);
    assert_eq!(rate(&loaded), "4xQDR");
    let one_sided = pair("w=8", "");
    assert_eq!((rate(&one_sided).as_str(), one_sided.warnings.len()), ("12xSDR", 0));
}

#[test]
fn ibsims_includes_modules_aliases_and_commands_work() {
    let folder = support::tempdir().unwrap();
    std::fs::write(folder.path().join("rack"), "Switch 4 \"sw\"\n@[2] \"out\"\n").unwrap();
    let main = "speed=4\nmodule=\"r1\"\ninclude \"rack\"\nmodule=\"\"\nHca 2 \"h\"\n[1] \"r1@out\"\ndo Dump \"h\"\n";
    std::fs::write(folder.path().join("main"), main).unwrap();
    let loaded = load(folder.path().join("main")).unwrap();
    let fabric = &loaded.topology;
    let (switch, host) = (fabric.find("r1#sw").unwrap(), fabric.find("h").unwrap());
    assert_eq!(fabric.peer(host.port(1)), Some(switch.port(2)));
    assert_eq!((fabric[switch].guid, fabric[host.port(1)].guid), (0x20_0000, 0x10_0001));
    assert_eq!((rate(&loaded), &loaded.commands[..]), ("4xQDR".into(), &["Dump \"h\"".to_owned()][..]));

    std::fs::write(folder.path().join("rack"), "include \"rack\"\n").unwrap();
    assert!(load(folder.path().join("main")).unwrap_err().to_string().contains("include itself"));
}

#[test]
fn a_port_list_joins_the_ports_of_one_adapter() {
    let fabric = topology(
        "SW 1 3 0x0000000000000020 4x ???   'it' - 's'\n\
         SW 1 2 0x0000000000000020 4x FDR - CA 3 2 0x0000000000000012 ( 'it' - 's' - 'h' )\n\
         SW 1 1 0x0000000000000020 1x DDR - CA 2 1 0x0000000000000011 ( 'it' - 's' - 'h' )\n\
         CA 3 2 0x0000000000000012 4x FDR - SW 1 2 0x0000000000000020 ( 'h' - 'it' - 's' )\n\
         CA 2 1 0x0000000000000011 1x DDR - SW 1 1 0x0000000000000020 ( 'h' - 'it' - 's' )\n",
    );
    let nodes: Vec<_> = fabric.nodes().map(|(_, node)| (node.description.as_str(), node.port_count())).collect();
    assert_eq!(nodes, [("it' - 's", 3), ("h", 2)]);
    let ports: Vec<_> = fabric.end_ports().map(|port| (fabric[port].guid, fabric[port].lid)).collect();
    assert_eq!(ports, [(0x20, 1), (0x11, 2), (0x12, 3)]);
}

#[test]
fn faults_are_reported_with_file_line_and_cause() {
    let host = "\nHca 1 \"h\"\n[1] \"s\"[1]";
    for (content, expected) in [
        ("hello".to_owned(), "f:1: no nodes found"),
        ("Switch 0 \"s\"".into(), "f:1: bad number of ports"),
        ("Switch 300 \"s\"".into(), "f:1: bad number of ports"),
        ("Switch 8 \"s".into(), "f:1: expected the node's name"),
        ("Switch eight \"s\"".into(), "f:1: bad number of ports"),
        ("Swich 8 \"s\"".into(), "f:1: unknown node type \"Swich\""),
        ("[1] \"s\"[1]".into(), "f:1: this port line follows no"),
        ("caguid=0xzz".into(), "f:1: bad caguid"),
        ("Switch 8 \"s\"\nSwitch 8 \"s\"".into(), "f:2: node \"s\" is already defined at f:1"),
        ("caguid=5\nCa 1 \"a\"\ncaguid=5\nCa 1 \"b\"".into(), "f:4: GUID 0x0000000000000005 already belongs"),
        ("Ca 1 \"a\"\n[1](7) \"b\"[1]\nCa 1 \"b\"\n[1](7) \"a\"[1]".into(), "f:4: port GUID"),
        ("Switch 8 \"s\"\n[9] \"h\"[1]".into(), "f:2: \"s\" has no port 9"),
        ("Switch 8 \"s\"\n[x] \"h\"[1]".into(), "f:2: bad port number"),
        ("Switch 8 \"s\"\n[1] \"h\"[1]".into(), "f:2: no node \"h\""),
        ("Switch 8 \"s\"\n[1] \"s\"[1]".into(), "f:2: cannot cable \"s\"[1]: a port cannot be cabled to itself"),
        ("Switch 8 \"s\"\n[1".into(), "f:2: the port number lacks"),
        (format!("Switch 8 \"s\"\n[1] \"h\"[2]{host}"), "f:2: \"h\" has no port 2"),
        (format!("Switch 8 \"s\"\n[2] \"h\"[1]{host}"), "f:2: \"s\"[2] is cabled to \"h\"[1], but f:4 cables"),
        (format!("Switch 8 \"s\"{host}"), "f:3: \"h\"[1] is cabled to \"s\"[1], but the record at f:1"),
        (format!("Switch 8 \"s\"\n[1] \"h\"\n[1] \"h\"{host}"), "f:3: \"s\"[1] is already listed at f:2"),
        (format!("Switch 8 \"s\"\n[1] \"h\"[1] w=99{host}"), "f:2: bad width"),
        (format!("Switch 8 \"s\"\n[1] \"h\"[1] # \"h\" lid 1 3xQDR{host}"), "f:2: unknown width"),
        (format!("Switch 8 \"s\"\n[1] \"h\"[1] # \"h\" lid 1 4xQD{host}"), "f:2: unknown speed"),
        ("SW 1 1 0x20 4x QDR - CA 2 1 0x11 ( 's' - 'h' )".into(), "f:1: port 0x0000000000000011 has no line"),
    ] {
        let error = parse("f", &content).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{content}\n{error}");
    }
}

#[test]
fn field_fabrics_load_whole_and_survive_being_written() {
    for (name, nodes, switches, rates) in [
        ("selene-storage.topo", 1407, 160, &[("4xHDR", 2966), ("4xEDR", 320)][..]),
        ("ufm-director.topo", 2728, 400, &[("4xHDR", 8719), ("4xEDR", 4)]),
        ("ufm-lab.topo", 15, 2, &[("4xFDR", 12), ("4xEDR", 2), ("4xHDR", 1), ("4xFDR10", 1)]),
        ("topograph.topo", 622, 40, &[("4xNDR", 1114)]),
        ("small-fdr10.topo", 152, 8, &[("4xQDR", 145), ("4xFDR10", 47)]),
        ("plafrim.ports", 134, 9, &[("4xQDR", 163), ("4xDDR", 32), ("4xSDR", 6)]),
    ] {
        let Some(path) = support::field(&format!("fabrics/{name}")) else { return };
        let Loaded { topology: fabric, warnings, .. } = load(path).unwrap();
        assert_eq!((fabric.len(), fabric.switches().count(), warnings), (nodes, switches, vec![]), "{name}");
        for (rate, count) in rates {
            assert_eq!(fabric.links().filter(|&(a, _)| fabric[a].rate.to_string() == *rate).count(), *count, "{name}");
        }
        assert!(fabric.origin.is_some(), "{name}");
        assert_eq!(write(&topology(&write(&fabric))), write(&fabric), "{name}");
    }
}

#[test]
fn generated_fabrics_have_the_sizes_their_shapes_imply() {
    for (spec, hosts, switches, trunks) in [
        ("demo", 16, 6, 17),
        ("fat-tree:8,1", 8, 1, 0),
        ("fat-tree:36,2", 648, 54, 648),
        ("fat-tree:8,3", 128, 80, 256),
        ("fat-tree:4,4", 32, 56, 96),
        ("fat-tree:8,3,cut=25%", 128, 80, 192),
        ("fat-tree:8,2,hosts=1,upper-hosts=3,parallel=2,loopbacks=1", 11, 12, 65),
        ("directors:8,4,2", 32, 26, 72),
        ("torus:4x3x2", 48, 24, 60),
        ("dragonfly:4,2", 72, 36, 90),
    ] {
        let fabric = generate(spec).unwrap();
        let sizes = (fabric.len() - switches, fabric.switches().count(), fabric.links().count() - hosts);
        assert_eq!(sizes, (hosts, switches, trunks), "{spec}");
        assert_eq!(topology(&write(&fabric)), fabric, "{spec}");
    }
    for spec in ["fat-tree", "fat-tree:7,2", "fat-tree:64,9", "torus:999x999", "torus:3,cut=2", "demo,size=1"] {
        assert!(load(spec).unwrap_err().to_string().starts_with("cannot generate"), "{spec}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn a_damaged_file_loads_or_names_a_line(at in 0..CAPTURE.len(), cut in 0..20_usize, junk in "[\\[\\]\"()#=@x0-9 \né\x1b]{0,4}") {
        let damaged = [&CAPTURE[..at], &junk, &CAPTURE[(at + cut).min(CAPTURE.len())..]].concat();
        if let Err(error) = parse("f", &damaged) {
            let message = error.to_string();
            prop_assert!(message.starts_with("f:") && !message.contains('\x1b'), "{message}");
        }
    }
}
