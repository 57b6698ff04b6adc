use support::{Run, field, qpzero};

use crate::{Files, json, once, ports, subnets};

#[test]
fn the_built_in_fabric_comes_up_with_one_manager_for_both_ports() {
    let demo = fabric::generate("demo").unwrap();
    let (switches, links) = (demo.switches().count() as u64, demo.links().count() as u64);
    let report = json(&once(&[]).ok());
    assert_eq!(report["cards"][0]["driver"], "mlx4");
    assert_eq!(ports(&report), ["ib Active", "ib Active"]);
    assert_eq!(subnets(&report), [[switches, links, links]]);

    let text = qpzero(&["up", "--sim", "--once"]).run().ok();
    assert!(text.contains("modelled MT4099") && text.contains(&format!("{links} of {links} links Active")), "{text}");
}

/// The counts are those that the files' source list gives.
#[test]
fn every_field_fabric_comes_up_through_the_driver() {
    let fabrics = [
        ("ufm-lab.topo", 2, 16),
        ("small-fdr10.topo", 8, 192),
        ("plafrim.ports", 9, 201),
        ("topograph.topo", 40, 1114),
        ("selene-storage.topo", 160, 3286),
        ("ufm-director.topo", 400, 8723),
    ];
    for (name, switches, links) in fabrics {
        let Some(file) = field(&format!("fabrics/{name}")) else { return };
        let report = json(&once(&[file.to_str().unwrap()]).ok());
        assert_eq!(subnets(&report), [[switches, links, links]], "{name}");
    }
}

#[test]
fn ports_get_their_configured_types() {
    let files = Files::new();
    let cases = [
        (r#"["ib", "eth"]"#, ["ib Active", "eth Down"], 1),
        (r#"["eth", "ib"]"#, ["eth Down", "ib Active"], 1),
        (r#"["eth", "eth"]"#, ["eth Down", "eth Down"], 0),
        (r#"["auto", "ib"]"#, ["ib Active", "ib Active"], 1),
    ];
    for (types, expected, subnet_count) in cases {
        let report = json(&once(&["--config", &files.ports(types)]).ok());
        assert_eq!(
            (ports(&report), subnets(&report).len()),
            (expected.map(String::from).into(), subnet_count),
            "{types}"
        );
    }
}

#[test]
fn every_profile_brings_the_fabric_up() {
    for profile in sim::model::Profile::of(sim::model::Family::Mlx4) {
        assert_eq!(
            ports(&json(&once(&["--profile", profile.name]).ok())),
            ["ib Active", "ib Active"],
            "{}",
            profile.name
        );
    }
}

const TWO_SUBNETS: &str = "\
Hca 2 \"both\"\n[1] \"left\"[1]\n[2] \"right\"[1]\n
Switch 4 \"left\"\n[1] \"both\"[1]\n[2] \"a\"[1]\n
Switch 4 \"right\"\n[1] \"both\"[2]\n
Hca 1 \"a\"\n[1] \"left\"[2]\n";

#[test]
fn ports_on_two_subnets_get_a_manager_each_and_at_moves_the_card() {
    let files = Files::new();
    let topology = files.write("two.topo", TWO_SUBNETS);
    assert_eq!(subnets(&json(&once(&[&topology]).ok())), [[1, 2, 2], [1, 1, 1]]);
    assert_eq!(subnets(&json(&once(&[&topology, "--at", "a"]).ok())), [[1, 2, 2]]);
}

#[test]
fn without_a_manager_the_ports_wait_in_init() {
    let report = json(&once(&["--no-sm"]).ok());
    assert_eq!((ports(&report), subnets(&report).len()), (vec!["ib Initializing".to_owned(); 2], 0));
}

#[test]
fn a_fabric_that_does_not_come_wholly_up_exits_1_and_names_the_ports() {
    let files = Files::new();
    let silent = files.write("silent.topo", &format!("{TWO_SUBNETS}\ndo Silent \"a\"\n"));
    let text = qpzero(&["up", "--once", "--sim", &silent]).run().exits(1).stdout;
    assert!(
        text.lines().any(|line| line.contains("not Active") && line.contains("\"left\"") && line.contains("port 2")),
        "{text}"
    );

    let uncabled = files.write("alone.topo", "Hca 2 \"alone\"\n");
    let text =
        qpzero(&["up", "--once", "--sim", &uncabled, "--config", &files.ports(r#"["ib"]"#)]).run().exits(1).stdout;
    assert!(text.contains("mlx4_0 port 1 has no link"), "{text}");
}
