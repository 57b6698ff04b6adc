//! Every speed and memory figure, beside the stock peer in the same run: `cargo bench --bench figures [-- PART...]`.
//!
//! It prints the table of docs/figures.md, which also gives the methods. `--small` tries it out on small fabrics,
//! and `--ours` leaves the slow peers out.

mod bring_up;
mod driver;
mod healing;
mod instructions;
mod judge;
mod paths;
mod routing_step;
mod scans;
mod stage;
mod table;

use std::process::ExitCode;

use stage::Scale;

type Part = (&'static str, fn(&Scale));

const PARTS: [Part; 12] = [
    ("driver", driver::compare),
    ("bring-up", bring_up::compare),
    ("healing", healing::compare),
    ("paths", paths::compare),
    ("scans", scans::compare),
    ("loading", bring_up::loading),
    ("qos", bring_up::with_qos),
    ("routing", routing_step::compare),
    ("field", bring_up::field),
    ("idle", bring_up::idle),
    ("growth", bring_up::growth),
    ("instructions", instructions::count),
];

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        // What has to run under ibsim's library, in the guest or under valgrind is this program, started again.
        [stage::ROLE, "judge", routes] => judge::role(routes),
        [stage::ROLE, "paths", by, count] => paths::role(by, count.parse().unwrap()),
        [stage::ROLE, "smps", path] => driver::role(path),
        [stage::ROLE, "instructions", profile] => instructions::role(profile),
        ref words => return run(words),
    }
    ExitCode::SUCCESS
}

fn run(words: &[&str]) -> ExitCode {
    let scale = if words.contains(&"--small") { stage::SMALL } else { stage::FULL };
    let scale = Scale { has_peers: !words.contains(&"--ours"), ..scale };
    let named: Vec<_> = words.iter().filter(|word| !["--small", "--ours"].contains(word)).collect();
    if let Some(word) = named.iter().find(|word| PARTS.iter().all(|(name, _)| name != **word)) {
        eprintln!("there is no part {word:?}; choose among {}", PARTS.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    }
    if !support::have(&["time", "ibsim", "ibsim-run", "opensm", "ibnetdiscover", "ibqueryerrors"]) {
        eprintln!("tests/run installs the stock tools");
        return ExitCode::from(2);
    }
    table::print_heading();
    for (_, part) in PARTS.iter().filter(|(name, _)| named.is_empty() || named.contains(&name)) {
        part(&scale);
    }
    ExitCode::SUCCESS
}
