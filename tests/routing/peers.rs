//! Stock ibdmchk judges our tables and our verifier; stock OpenSM sets the bar for link load.

use std::path::Path;
use std::process::Command;

use routing::{MulticastTree, Options, VlUsage, dump};
use support::{Run, have, qpzero};

use crate::opensm;

/// What ibdmchk says of the dumps in a folder.
#[derive(Debug, PartialEq)]
struct Judgement {
    complete: bool,
    /// It looks for loops only in complete tables.
    loop_free: Option<bool>,
}

const SOUND: Judgement = Judgement { complete: true, loop_free: Some(true) };

fn ibdmchk(folder: &Path, flags: &[&str]) -> Judgement {
    let mut command = Command::new("ibdmchk");
    command.args(["-s", dump::SUBNET_LIST, "-f", dump::FDBS, "-m", dump::MULTICAST]).args(flags);
    // It crashes after its verdict, so only its text counts.
    let said = command.current_dir(folder).run().stdout;
    let (clean, looping) = (said.contains("-I- no credit loops found"), said.contains("-E- credit loops in routing"));
    let complete = !said.contains("missing paths");
    assert!(clean || looping || !complete, "ibdmchk gave no verdict:\n{said}");
    Judgement { complete, loop_free: complete.then_some(clean) }
}

fn judge_our_dumps(arguments: &[&str]) {
    let folder = support::tempdir().unwrap();
    qpzero(&["route"]).args(arguments).arg("--dump").arg(folder.path()).run().ok();
    assert_eq!(ibdmchk(folder.path(), &["-a"]), SOUND, "{arguments:?}");
}

#[test]
fn ibdmchk_finds_our_tables_complete_and_loop_free() {
    if !have(&["ibdmchk"]) {
        return;
    }
    for arguments in [
        &["demo"][..],
        &["fat-tree:8,3,cut=5%"],
        &["fat-tree:6,3,upper-hosts=5,parallel=2,loopbacks=2"],
        &["fat-tree:6,3", "--without", "spine-1", "--without", "leaf-1[4]"],
        &["fat-tree:6,3", "--engine", "updn"],
        &["fat-tree:6,3", "--engine", "ftree"],
        &["torus:5x4", "--engine", "dnup"],
        &["directors:12,6,2"],
        &["torus:5x5"],
        &["dragonfly:4,2"],
        &["random:24,4"],
    ] {
        judge_our_dumps(arguments);
    }
}

#[test]
fn ibdmchk_accepts_our_tables_for_field_fabrics() {
    for name in ["ufm-lab.topo", "small-fdr10.topo", "plafrim.ports", "topograph.topo"] {
        let Some(path) = support::field(&format!("fabrics/{name}")).filter(|_| have(&["ibdmchk"])) else {
            return;
        };
        judge_our_dumps(&[path.to_str().unwrap()]);
    }
}

#[test]
fn our_verifier_agrees_with_ibdmchk_on_opensms_tables_and_auto_matches_their_best_load() {
    if !have(&opensm::PROGRAMS) || !have(&["ibdmchk"]) {
        return;
    }
    let mut verdicts = Vec::new();
    for spec in ["fat-tree:6,3", "fat-tree:8,3,cut=3%", "torus:5x4", "directors:12,6,2"] {
        let mut topology = fabric::generate(spec).unwrap();
        let mut peaks = Vec::new();
        for engine in opensm::ENGINES {
            let stock = opensm::route(&topology, engine);
            let report = routing::verify(&stock.topology, &stock.tables);
            let judgement = |missing: u64, looping: bool| Judgement {
                complete: missing == 0,
                loop_free: (missing == 0).then_some(!looping),
            };
            let all = judgement(report.missing_routes, !report.credit_loops.is_empty());
            let hosts =
                judgement(report.missing_host_routes, report.credit_loops.iter().any(|found| found.among_hosts));
            assert_eq!(ibdmchk(stock.served.folder(), &["-a"]), all, "{spec} {engine}");
            assert_eq!(ibdmchk(stock.served.folder(), &[]), hosts, "{spec} {engine}, hosts only");
            verdicts.push(all.loop_free);
            peaks.extend(opensm::usable_peak(&report));
        }
        routing::assign_lids(&mut topology, None).unwrap();
        let tables = routing::route(&topology, &Options::default(), None).unwrap().tables;
        let ours = opensm::usable_peak(&routing::verify(&topology, &tables)).unwrap();
        assert!(ours as f64 <= 1.05 * *peaks.iter().min().unwrap() as f64, "{spec}: {ours} against {peaks:?}");
    }
    assert!([None, Some(false), Some(true)].iter().all(|kind| verdicts.contains(kind)), "{verdicts:?}");
}

#[test]
fn ibdmchk_and_our_verifier_agree_on_multicast_trees() {
    if !have(&["ibdmchk"]) {
        return;
    }
    let mut topology = fabric::generate("torus:6").unwrap();
    routing::assign_lids(&mut topology, None).unwrap();
    let routes = routing::route(&topology, &Options::default(), None).unwrap();
    let hosts = || topology.end_ports().filter(|port| port.number != 0);
    let ours = routes.multicast_tree(&topology, hosts());
    // The ring without another link is a spanning tree too, but it turns where unicast must not.
    let root = topology.switches().map(|(id, _)| id).find(|&id| routes.tree_parent(id).is_none()).unwrap();
    let mut foreign: MulticastTree = topology.switches().map(|(id, _)| (id, (1..=4).collect())).collect();
    for end in [root.port(3), topology.peer(root.port(3)).unwrap()] {
        foreign.get_mut(&end.node).unwrap().remove(&end.number);
    }
    for (tree, loop_free) in [(&ours, true), (&foreign, false)] {
        let folder = support::tempdir().unwrap();
        let file = |name: &str| std::fs::File::create(folder.path().join(name)).unwrap();
        dump::subnet_list(&topology, &mut file(dump::SUBNET_LIST)).unwrap();
        dump::fdbs(&topology, &routes.tables, &mut file(dump::FDBS)).unwrap();
        dump::multicast(&topology, &[(0xc000, tree)], &mut file(dump::MULTICAST)).unwrap();
        assert_eq!(ibdmchk(folder.path(), &["-a", "-M"]).loop_free, Some(loop_free));
        let lanes = VlUsage { unicast: &[0], multicast: &[(0, tree)] };
        assert_eq!(routing::verify_lanes(&topology, &routes.tables, lanes).is_sound(), loop_free);
    }
}
