//! Whole commands, on a fabric whose nodes lie or with files of any content.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::input::Input;
use crate::lab::{self, SERVED};
use crate::liar::Lies;

/// Runs a command on the served fabric, with `FILE` standing for a file of this content.
fn run(line: &str, content: &[u8]) -> bool {
    let word = |word: &str| if word == "FILE" { lab::file("input", content).into() } else { OsString::from(word) };
    let mut arguments: Vec<_> = ["qpzero"].into_iter().chain(line.split(' ')).map(word).collect();
    // A lie can send a query astray, and its timeout passes on the real clock.
    let timeout = if cfg!(fuzzing) { "3" } else { "30000" };
    arguments.splice(2..2, ["--socket".into(), SERVED.socket.clone().into(), "-t".into(), timeout.into()]);
    cli::run(arguments) == ExitCode::SUCCESS
}

const ASKING: [&str; 23] = [
    "ibnetdiscover -g",
    "ibnetdiscover --json -p",
    "iblinkinfo",
    "ibqueryerrors --data --details",
    "ibroute -M 2",
    "dump_fts",
    "ibtracert 1 6",
    "ibaddr -l 1",
    "sminfo",
    "smpquery pi 2 1",
    "smpquery sl2vl 2 1",
    "smpquery vlarb 1",
    "smpquery pkeys 1",
    "perfquery -x -a 2",
    "ibportstate 2 1 query",
    "saquery",
    "saquery PIR 1",
    "saquery -p",
    "doctor --interval 0 --inventory",
    "map --interval 0 --format svg",
    "monitor --once",
    "top --interval 0",
    "map --format slurm",
];

pub fn answers_seeds() -> Vec<Vec<u8>> {
    (0..ASKING.len() as u8).map(|command| [vec![command], Lies::harmless()].concat()).collect()
}

pub fn answers(input: &[u8]) -> bool {
    let mut input = Input(input);
    let line = ASKING[usize::from(input.byte()) % ASKING.len()];
    *SERVED.lies.0.lock().unwrap() = input.0.into();
    run(line, &[])
}

/// Each command with a sample of its file.
const READING: [(&str, &str); 5] = [
    ("smpquery --node-name-map FILE nd 1", "# names\n0x0200000000100000 \"first\" # rack 1\n16 bare\n"),
    ("smpquery -z FILE ni 1", "# defaults\nport=1\ntimeout=100\nMLX_EPI=true\nm_key=0x0\nsa_key=1\n"),
    ("ibqueryerrors -D 0 --threshold-file FILE", "# limits\nSymbolErrorCounter=10\nPortXmitWait = 0x100\n"),
    ("ibtracert --ports-file FILE", "# pairs\n1 6\n6 1\n"),
    (
        "ibnodes FILE",
        "Switch\t4 \"S-0200000000200000\"\t\t# \"leaf\" base port 0\nCa 1 \"H-0200000000100000\" # \"h\"\n",
    ),
];

pub fn files_seeds() -> Vec<Vec<u8>> {
    (0..).zip(READING).map(|(command, (_, sample))| [&[command], sample.as_bytes()].concat()).collect()
}

pub fn files(input: &[u8]) -> bool {
    let mut input = Input(input);
    run(READING[usize::from(input.byte()) % READING.len()].0, input.0)
}

const CACHED: [&str; 4] = [
    "ibnetdiscover -g --load-cache FILE",
    "ibnetdiscover -p --load-cache FILE",
    "iblinkinfo --load-cache FILE",
    "ibnetdiscover --diff FILE",
];

pub fn cache_seeds() -> Vec<Vec<u8>> {
    assert!(run("ibnetdiscover --cache FILE", &[]));
    let cache = std::fs::read(lab::path("input")).unwrap();
    (0..CACHED.len() as u8).map(|command| [&[command], &cache[..]].concat()).collect()
}

/// The binary file of `ibnetdiscover --cache`.
pub fn cache(input: &[u8]) -> bool {
    let mut input = Input(input);
    run(CACHED[usize::from(input.byte()) % CACHED.len()], input.0)
}
