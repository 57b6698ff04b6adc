use support::{Run, field, qpzero};

use crate::without_qp0::PROFILES;
use crate::{CARDS, Files, json, once, ports, subnets};

#[test]
fn the_built_in_fabric_comes_up_with_one_manager_for_both_ports() {
    let demo = fabric::generate("demo").unwrap();
    let (switches, links) = (demo.switches().count() as u64, demo.links().count() as u64);
    for (card, port_count) in CARDS {
        let report = json(&once(&["--card", card]).ok());
        assert_eq!(report["cards"][0]["driver"], card);
        assert_eq!(ports(&report), vec!["ib Active"; port_count]);
        assert_eq!(subnets(&report), [[switches, links, links]]);
    }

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
        for (card, _) in CARDS {
            let report = json(&once(&[file.to_str().unwrap(), "--card", card]).ok());
            assert_eq!(subnets(&report), [[switches, links, links]], "{name} on {card}");
        }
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
fn a_type_in_flash_is_compared_with_the_config_and_left_as_it_is() {
    let files = Files::new();
    for types in [r#"["ib"]"#, r#"["auto"]"#, r#"["ib", "eth"]"#] {
        assert_eq!(ports(&json(&once(&["--card", "mlx5", "--config", &files.ports(types)]).ok())), ["ib Active"]);
    }
    for (profile, cure) in
        [("connectx4", "eth --persist`, then reboot"), ("connectx4-ib", "only that protocol: ask for ib")]
    {
        let report = json(&once(&["--profile", profile, "--config", &files.ports(r#"["eth"]"#)]).exits(1).stdout);
        let problem = report["problems"][0].as_str().unwrap();
        assert!(problem.contains("(mlx5_0) is ib, not eth") && problem.ends_with(cure), "{problem}");
        assert_eq!(ports(&report), ["ib Active"]);
    }
}

#[test]
fn every_profile_with_qp0_brings_the_fabric_up() {
    for profile in cards::Profile::ALL.into_iter().filter(|profile| !PROFILES.contains(&profile.name)) {
        let report = json(&once(&["--profile", profile.name]).ok());
        assert_eq!(ports(&report), vec!["ib Active"; profile.ports().into()], "{}", profile.name);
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
    for (card, _) in CARDS {
        assert_eq!(subnets(&json(&once(&[&topology, "--at", "a", "--card", card]).ok())), [[1, 2, 2]]);
    }
}

#[test]
fn selftest_and_perf_take_either_card() {
    for (card, _) in CARDS {
        let report = qpzero(&["selftest", "--sim", "--card", card]).run().ok();
        for check in ["port 1 agent", "port 1 neighbour", "port 1 interrupt", "unload", "model"] {
            assert!(report.contains(&format!("ok      {check}")), "{card}: {check}");
        }
        let perf = ["perf", "write", "--loopback", "--sim", "--check", "--json", "--iters", "50", "--card", card];
        let report = json(&qpzero(&perf).run().ok());
        assert_eq!((&report["provider"], &report["mismatches"]), (&card.into(), &0.into()));
    }
}

#[test]
fn without_a_manager_the_ports_wait_in_init() {
    for (card, port_count) in CARDS {
        let report = json(&once(&["--no-sm", "--card", card]).ok());
        assert_eq!((ports(&report), subnets(&report).len()), (vec!["ib Initializing".to_owned(); port_count], 0));
    }
}

#[test]
fn a_fabric_that_does_not_come_wholly_up_exits_1_and_names_the_ports() {
    let files = Files::new();
    let silent = files.write("silent.topo", &format!("{TWO_SUBNETS}\ndo Silent \"a\"\n"));
    for (card, _) in CARDS {
        let text = qpzero(&["up", "--once", "--card", card, "--sim", &silent]).run().exits(1).stdout;
        assert!(
            text.lines()
                .any(|line| line.contains("not Active") && line.contains("\"left\"") && line.contains("port 2")),
            "{text}"
        );

        let uncabled = files.write("alone.topo", "Hca 2 \"alone\"\n");
        let text = qpzero(&["up", "--once", "--card", card, "--sim", &uncabled, "--config", &files.ports(r#"["ib"]"#)])
            .run()
            .exits(1)
            .stdout;
        assert!(text.contains(&format!("{card}_0 port 1 has no link")), "{text}");
    }
}
