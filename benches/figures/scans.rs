//! The fabric-wide diagnostics beside the stock programs, on stock ibsim.

use crate::judge::assert_sound;
use crate::stage::{Fabric, OURS, Scale, cost};
use crate::table::{self, Samples};

/// Stock keeps two SMPs in flight unless it is told otherwise, and these are tried for its fastest.
const WINDOWS: [&str; 2] = ["16", "64"];

pub fn compare(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.large);
    let served = fabric.on_ibsim();
    cost(&OURS.command(&served, &["--once"]));
    assert_sound(&served, OURS, fabric.topology.links().count());

    // ibsim has no RMPP, so the administrator's table of service levels cannot reach either tool.
    for line in [&["ibnetdiscover"][..], &["ibqueryerrors", "--skip-sl"]] {
        let mut lengths = Vec::new();
        let mut seconds = |command| {
            let runs = scale.repeat(|| cost(&command));
            lengths.extend(runs.iter().map(|run| run.stdout.lines().count()));
            Samples::new("s", runs.iter().map(|run| run.seconds))
        };
        let ours = seconds(served.ours(line));
        let usual = scale.of_peer(|| seconds(served.stock(line)));
        let tuned =
            WINDOWS.map(|window| (window, scale.of_peer(|| seconds(served.stock(&[line, &["-o", window]].concat())))));
        assert!(lengths.iter().all(|length| *length == lengths[0]), "{line:?} printed {lengths:?} lines");

        let (window, fastest) = tuned.iter().min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap();
        let work = format!("`{}`, {}, on stock ibsim, against its defaults", line[0], fabric.size());
        table::compare(&work, &usual, &ours, Some(2.5));
        table::compare(&format!("… against `-o {window}`"), fastest, &ours, Some(2.5));
    }
}
