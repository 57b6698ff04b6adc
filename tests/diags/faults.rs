//! Sick fabrics and untidy files, where we say more than stock does.

use crate::lab::{Lab, NAME_MAP, Simulator, undated};

#[test]
fn a_partial_scan_prints_what_stock_prints_but_exits_1() {
    let Some(mut lab) = Lab::managed(Simulator::Ours, "") else { return };
    lab.console("Silent \"spine1\"\nSilent \"twin1\"");
    for tool in ["ibnetdiscover", "ibhosts", "iblinkinfo", "dump_fts -n"] {
        let line = format!("{tool} -t 300");
        let mut ours = support::Run::start(&mut lab.command(false, &line));
        let (stock, ours) = (lab.stock(&line).ok(), ours.finish().exits(1));
        assert_eq!(undated(&ours.stdout), undated(&stock), "{tool}");
        assert!(ours.stderr.contains("\"leaf two\" (0x0002c90000002000) port 2 "), "{}", ours.stderr);
    }
    assert_eq!(lab.json("ibnetdiscover -t 200", 1)["warnings"].as_array().unwrap().len(), 4);
    assert_eq!(lab.ours("smpdump -t 50 -D 0,1,5 0x11").exits(255).stdout, "");
}

#[test]
fn a_node_that_keeps_its_counters_to_itself_is_asked_once() {
    let Some(mut lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    lab.ours("ibnetdiscover --cache fabric").ok();
    lab.console("Silent \"spine1\"");
    let line = "ibqueryerrors --load-cache fabric --skip-sl --switch -t 500";
    let ours = lab.ours(&format!("{line} -e")).exits(1);
    assert_eq!(ours.stdout, lab.stock(line).stdout);
    let to_spine = lab.expand("to LID {spine1}: no answer");
    assert_eq!(ours.stderr.matches(&to_spine).count(), 1, "{}", ours.stderr);
}

/// The lines on standard error that are not our own, without their process ids.
fn stock_lines(tool: &str, stderr: &str) -> Vec<String> {
    let lines = stderr.lines().filter(|line| !line.is_empty() && !line.starts_with(&format!("{tool}: ")));
    lines
        .map(|line| {
            line.strip_prefix("ibwarn: [").and_then(|rest| rest.split_once(']')).map_or(line, |rest| rest.1).into()
        })
        .collect()
}

#[test]
fn failures_have_stocks_lines_on_standard_error() {
    let Some(mut lab) = Lab::managed(Simulator::Ours, "") else { return };
    lab.degrade_leaf1(&[(6, "1xSDR")]);
    lab.ours("ibnetdiscover --cache fabric").ok();
    lab.console("Silent \"twin1\"\nError \"slow\" 100 0x12\nError \"gateway\" 100 0x1d\nError \"spine1\" 100 0x19");
    for line in [
        "ibqueryerrors -t 100 --data",
        "ibqueryerrors -t 100 --load-cache fabric --skip-sl -k -K --counters",
        "iblinkinfo -t 100",
        "iblinkinfo -t 100 -D {leaf2.path}",
        "iblinkinfo -t 100 -G {leaf2.guid}",
        "dump_fts -t 100",
        "ibroute -t 100 -n {spine1}",
        "smpquery -t 100 pi {twin1}",
        "smpquery -t 100 -D ni {twin1.path}",
        "perfquery -t 100 {slow} 1",
        "ibportstate -D {leaf1.path} 6",
        "saquery PKTR",
    ] {
        let tool = line.split(' ').next().unwrap();
        // On a loaded machine a short timeout can also catch a query that has an answer.
        let run = || [lab.stock(line), lab.ours(line)].map(|ran| stock_lines(tool, &ran.stderr));
        let agree = |[stock, ours]: &[Vec<String>; 2]| stock == ours && !stock.is_empty();
        let [stock, ours] = std::iter::repeat_with(run).take(3).find(agree).unwrap_or_else(run);
        assert!(!stock.is_empty(), "{line}");
        assert_eq!(ours, stock, "{line}");
    }
}

#[test]
fn every_settings_file_is_read_and_a_p_key_can_be_chosen() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    lab.write("first", "CA=mlx9_9\n");
    lab.write("second", "timeout=300\n");
    lab.same("smpquery -z first -z second ni 1");
    // Only the first entry of the table holds a key.
    lab.ours("perfquery -Y 0 {slow} 1").ok();
    lab.ours("perfquery -t 50 --pkey-idx 1 {slow} 1").exits(255);
}

#[test]
fn ibqueryerrors_without_a_subnet_manager_says_so() {
    let Some(mut lab) = Lab::cold(Simulator::Ours) else { return };
    assert!(lab.ours("ibqueryerrors").exits(1).stderr.contains("no subnet manager"));
    lab.manage("-o");
    lab.console(r#"PerformanceSet "leaf1"[2] PortCounters.SymbolErrorCounter=3"#);
    let ours = lab.ours("ibqueryerrors").exits(1);
    assert!(ours.stdout.contains("port 2: [SymbolErrorCounter == 3]") && ours.stderr.contains("--skip-sl"));
}

#[test]
fn a_duplicate_guid_is_named() {
    let Some(mut lab) = Lab::cold(Simulator::Ours) else { return };
    lab.console(r#"Guid "twin2" "twin1""#);
    assert!(lab.ours("ibnetdiscover").exits(1).stderr.contains("duplicate GUID 0x0002c9000000d00"));
}

#[test]
fn protected_ports_need_their_key() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    lab.ours("ibportstate {leaf2} 0 mkey 0x77 mkeyprot 2").ok();
    lab.same(
        "smpquery -t 100 ni {leaf2}\nsmpquery -y 0x77 -K pi {leaf2}\nibnetdiscover -y 0x77\nibroute -y 119 {leaf2}",
    );
    let mut asked = support::Run::start(&mut lab.command(false, "smpquery -y ask nd {leaf2}"));
    asked.type_line("0x77");
    assert!(asked.finish().ok().contains("leaf two"));
}

#[test]
fn descriptions_stay_text() {
    let Some(mut lab) = Lab::cold(Simulator::Ours) else { return };
    lab.console("Describe \"leaf1\" \"caf\u{e9} \x1b[2J\x07 100%s\"");
    lab.same("ibnetdiscover\niblinkinfo -l\nsmpquery -D nd 0,1\nibswitches");
    assert!(!lab.ours("smpdump -s -D 0,1 16").ok().contains('\x1b'));
    assert_eq!(lab.json("smpquery -D nd 0,1", 0)["description"], "caf\u{e9} \x1b[2J\x07 100%s");
}

#[test]
fn xdr_is_not_shown_as_a_slower_speed() {
    let served = support::Served::qpzero(&["sim", "torus:2x2,rate=4xXDR"]);
    let run = |tool| support::Run::run(&mut served.ours(&[tool])).ok();
    assert!(run("ibnetdiscover").lines().filter(|line| line.starts_with('[')).all(|line| line.ends_with("4xXDR")));
    assert!(run("iblinkinfo").contains("212.5 Gbps") && !run("iblinkinfo").contains("Could be"));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    let files = [
        (NAME_MAP.into(), "ibnetdiscover -l --node-name-map file", "mapped host"),
        (lab.expand("{head} {slow}\n"), "ibtracert --ports-file file", "1 lid/guid pairs"),
        ("PortRcvErrors = 12 \n".into(), "ibqueryerrors --skip-sl --threshold-file file", "[PortRcvErrors = 12]"),
        ("CA=mlx9_9\n".into(), "smpquery -z file ni 1", "Failed to open 'mlx9_9' port"),
        (lab.ours("ibnetdiscover").ok(), "ibnodes file", "\"twin HCA-2\"\n"),
    ];
    for (content, line, expected) in files {
        let marked = format!("\u{feff}{}", content.replace('\n', "\r\n"));
        for bytes in [marked.clone().into_bytes(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            lab.write("file", bytes);
            assert!(lab.ours(line).stdout.contains(expected), "{line}");
        }
    }
    lab.write("file", "0x1 \"one\"\nleaf \"two\"\n");
    assert!(lab.ours("smpquery --node-name-map file nd {leaf1}").exits(0).stderr.contains("file:2: \"leaf\""));
}

#[test]
fn a_damaged_cache_causes_no_panic() {
    let Some(lab) = Lab::cold(Simulator::Ours) else { return };
    lab.ours("ibnetdiscover --cache whole").ok();
    let whole = std::fs::read(lab.served.folder().join("whole")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let mut damaged = whole.clone();
        (0..4).for_each(|_| damaged[random.usize(8..whole.len())] = random.u8(..));
        lab.write("damaged", damaged);
        let ran = lab.ours("ibnetdiscover -g --load-cache damaged --cache again");
        assert!(matches!(ran.status, Some(0 | 255)), "{}", ran.stderr);
    }
}
