//! The data crosses the simulated fabric, and meets what happens there.

use support::{Daemon, Run, VerbsCases, have};

use crate::{Cluster, FAMILIES, HOSTS};

/// The leaf of the first host, and its ports towards the spines.
const LEAF: &str = "leaf-1";

fn rounds(program: &Daemon) -> usize {
    program.output().matches("written").count()
}

fn await_progress(program: &mut Daemon) {
    let before = rounds(program);
    program.wait_until("more is written", |program| rounds(program) > before + 1);
}

/// The leaf's ports, each with its peer's name and the words that it has sent.
fn sent_by_leaf(cluster: &Cluster) -> Vec<(String, String, u64)> {
    let links = cluster.served.ours(&["ibnetdiscover", "-p"]).run().ok();
    let of_leaf = links.lines().filter(|line| line.contains(&format!("( '{LEAF}' - ")));
    let counted = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let counters = cluster.served.ours(&["perfquery", "-x", words[1], words[2]]).run().ok();
        let sent = counters.lines().find_map(|line| line.strip_prefix("PortXmitData:")).unwrap();
        (words[2].into(), line.rsplit('\'').nth(1).unwrap().into(), sent.trim_matches('.').parse().unwrap())
    };
    of_leaf.map(counted).collect()
}

#[test]
fn a_transfer_shows_in_the_counters_survives_a_reroute_and_fails_without_a_cable() {
    let Some(cases) = VerbsCases::build().filter(|_| have(&["ibv_asyncwatch"])) else { return };
    for mut cluster in FAMILIES.map(Cluster::new) {
        let before = cluster.served.ours(&["ibstat"]).env("SIM_HOST", HOSTS[0]).run().ok();
        let mut watcher = cluster.on(HOSTS[0], &["ibv_asyncwatch"]).start();
        watcher.wait_for("async event FD");
        assert_eq!(
            cluster.served.ours(&["ibstat"]).env("SIM_HOST", HOSTS[0]).run().ok(),
            before,
            "the port keeps its state"
        );

        let mut program = cluster.case(&cases, &["streaming", "17"]).start();
        await_progress(&mut program);
        let (port, peer, words) = sent_by_leaf(&cluster).into_iter().max_by_key(|(.., words)| *words).unwrap();
        assert!(peer.starts_with("spine") && 4 * words > 32 << 16, "{words} words to {peer}");
        cluster.command(&format!("Unlink \"{LEAF}\"[{port}]"));
        await_progress(&mut program);

        cluster.command(&format!("Unlink \"{}\"", HOSTS[0]));
        let output = program.finish().exits(3).stdout;
        assert!(
            output.contains("event: port error") && output.ends_with("write: transport retry counter exceeded\n"),
            "{output}"
        );
        cluster.command(&format!("ReLink \"{}\"", HOSTS[0]));
        watcher.wait_for("IBV_EVENT_PORT_ERR (10), port 1");
        watcher.wait_for("IBV_EVENT_PORT_ACTIVE (9), port 1");
        cluster.case(&cases, &["every_byte"]).run().ok();
        cluster.end();
    }
}

#[test]
fn two_limited_members_cannot_talk() {
    let Some(cases) = VerbsCases::build() else { return };
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("partitions.conf");
    std::fs::write(&file, "Default=0x7fff : ALL=limited, SELF=full;\n").unwrap();
    let cluster = Cluster::of("mlx4", "demo", &["-P", file.to_str().unwrap()]);
    assert_eq!(
        cluster.case(&cases, &["streaming", "8"]).run().exits(3).stdout,
        "write: transport retry counter exceeded\n"
    );
    cluster.end();
}
