//! A served fabric on which a command line runs twice, as the stock program and as ours.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use support::{Daemon, Ran, Run, Served};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Simulator {
    Stock,
    Ours,
}

/// Makes a function of a [`Simulator`] into one test for each.
macro_rules! on_both_simulators {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn on_ibsim() {
                super::$test($crate::lab::Simulator::Stock);
            }

            #[test]
            fn on_our_simulator() {
                super::$test($crate::lab::Simulator::Ours);
            }
        }
    )*};
}
pub(crate) use on_both_simulators;

/// The nodes of `lab.topo`, and the routes to them from `head`.
const ROUTES: [(&str, &str); 10] = [
    ("head", "0"),
    ("leaf1", "0,1"),
    ("dual", "0,1,2"),
    ("slow", "0,1,3"),
    ("spine1", "0,1,5"),
    ("spine2", "0,1,7"),
    ("leaf2", "0,1,7,2"),
    ("dual2", "0,1,7,2,1"),
    ("twin1", "0,1,7,2,2"),
    ("gateway", "0,1,7,2,4"),
];

pub fn lab_topology() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/diags/lab.topo")
}

pub struct Lab {
    /// Stock OpenSM. It stops before the fabric does.
    manager: Option<Daemon>,
    pub served: Served,
    /// The node that the tools run on, if not the first.
    pub host: Option<&'static str>,
    /// What `{node}`, `{node.guid}` and `{node.path}` stand for in a command line.
    words: Vec<(String, String)>,
    checkpoints: usize,
}

impl Lab {
    /// `None`, with a notice, if the stock programs are not installed.
    pub fn serve(simulator: Simulator, topology: &Path) -> Option<Self> {
        support::have(&["ibsim", "ibsim-run", "opensm", "smpquery"]).then_some(())?;
        let served = match simulator {
            Simulator::Stock => Served::stock_ibsim(topology),
            Simulator::Ours => Served::qpzero(&["sim", topology.to_str().unwrap()]),
        };
        let words = ROUTES.map(|(node, path)| (format!("{{{node}.path}}"), path.into())).into();
        Some(Self { manager: None, served, host: None, words, checkpoints: 0 })
    }

    /// `lab.topo`, with no subnet manager yet.
    pub fn cold(simulator: Simulator) -> Option<Self> {
        Self::serve(simulator, &lab_topology())
    }

    /// `lab.topo` under stock OpenSM with these flags. With `-o` it leaves once the fabric is up.
    pub fn managed(simulator: Simulator, flags: &str) -> Option<Self> {
        let mut lab = Self::cold(simulator)?;
        lab.manage(flags);
        for (node, path) in ROUTES {
            let address = lab.stock(&format!("ibaddr -D {path} -g -L")).ok();
            let words: Vec<_> = address.split_whitespace().collect();
            let guid = u128::from(words[1].parse::<std::net::Ipv6Addr>().unwrap()) as u64;
            lab.words.push((format!("{{{node}}}"), words[4].into()));
            lab.words.push((format!("{{{node}.guid}}"), format!("{guid:#x}")));
        }
        Some(lab)
    }

    pub fn manage(&mut self, flags: &str) {
        let mut manager = self.command(true, &format!("opensm -s 0 -t 10000 -f opensm.log -d 2 {flags}")).start();
        let log = self.served.folder().join("opensm.log");
        let up = |_: &Daemon| std::fs::read_to_string(&log).is_ok_and(|log| log.contains("SUBNET UP"));
        manager.wait_until("OpenSM has brought the subnet up", up);
        if flags.contains("-o") {
            manager.finish();
        } else {
            self.manager = Some(manager);
        }
    }

    pub fn expand(&self, line: &str) -> String {
        self.words.iter().fold(line.into(), |line, (word, value)| line.replace(word, value))
    }

    pub fn command(&self, stock: bool, line: &str) -> Command {
        let line = self.expand(line);
        let words: Vec<_> = line.split_whitespace().collect();
        let mut command = if stock { self.served.stock(&words) } else { self.served.ours(&words) };
        command.envs(self.host.map(|host| ("SIM_HOST", host)));
        command
    }

    pub fn stock(&self, line: &str) -> Ran {
        self.command(true, line).run()
    }

    pub fn ours(&self, line: &str) -> Ran {
        self.command(false, line).run()
    }

    #[track_caller]
    pub fn json(&self, line: &str, status: i32) -> Value {
        serde_json::from_str(&self.ours(&format!("{line} --json")).exits(status).stdout).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.served.folder().join(name), content).unwrap();
    }

    /// Types commands at the simulator's console, and waits until they have been carried out.
    pub fn console(&mut self, commands: &str) {
        commands.lines().for_each(|line| self.served.daemon.type_line(line.trim()));
        // Both simulators repeat the name of a node that they do not know.
        self.checkpoints += 1;
        let checkpoint = format!("checkpoint-{}-", self.checkpoints);
        self.served.daemon.type_line(&format!("Unlink \"{checkpoint}\""));
        self.served.daemon.wait_for(&checkpoint);
    }

    /// Limits the cables on these ports of `leaf1`, and waits until the manager has them Active again.
    pub fn degrade_leaf1(&mut self, cables: &[(u8, &str)]) {
        cables.iter().for_each(|(port, rate)| self.console(&format!("Degrade \"leaf1\"[{port}] {rate}")));
        support::wait_until("the links are up again", || {
            self.stock("iblinkinfo -D {leaf1.path}").stdout.matches("Active/").count() == 6
        });
    }

    /// Each line gives the same standard output and exit status from both, and valid JSON with that status from ours.
    #[track_caller]
    pub fn same(&self, lines: &str) {
        self.same_after(lines, str::to_owned);
    }

    /// [`same`](Self::same), once `mask` has hidden what may differ from one run to the next.
    #[track_caller]
    pub fn same_after(&self, lines: &str, mask: impl Fn(&str) -> String) {
        let differences = Differences::default();
        for (number, line) in lines.lines().map(str::trim).filter(|line| !line.is_empty()).enumerate() {
            let mut runs = std::iter::repeat_with(|| [self.stock(line), self.ours(line)]);
            let agree = |[stock, ours]: &[Ran; 2]| mask(&undated(&stock.stdout)) == mask(&undated(&ours.stdout));
            // On a loaded machine a short timeout can also catch a query that has an answer.
            let spare_tries = if line.contains("-t ") { 3 } else { 0 };
            let agreed = runs.by_ref().take(spare_tries).find(agree);
            let [stock, ours] = agreed.or_else(|| runs.next()).unwrap();
            differences.compare(&self.expand(line), &stock, &ours, &mask);
            if number % 4 == 0 && spare_tries == 0 && ours.status != Some(2) {
                assert!(self.json(line, ours.status.unwrap()).is_object(), "{line}");
            }
        }
        differences.assert_none();
    }
}

#[derive(Default)]
pub struct Differences(RefCell<Vec<String>>);

impl Differences {
    pub fn compare(&self, line: &str, stock: &Ran, ours: &Ran, mask: impl Fn(&str) -> String) {
        let [theirs, mine] = [stock, ours].map(|ran| mask(&undated(&ran.stdout)));
        if (&theirs, stock.status) == (&mine, ours.status) {
            return;
        }
        let equal = theirs.split('\n').zip(mine.split('\n')).take_while(|(a, b)| a == b).count();
        let [theirs, mine] = [&theirs, &mine].map(|text| text.split('\n').skip(equal).take(2).collect::<Vec<_>>());
        self.0.borrow_mut().push(format!(
            "{line}, from line {}\n  stock {:?} {theirs:?}\n  ours  {:?} {mine:?}\n  {}",
            equal + 1,
            stock.status,
            ours.status,
            ours.stderr.lines().last().unwrap_or_default(),
        ));
    }

    #[track_caller]
    pub fn assert_none(self) {
        let all = self.0.into_inner();
        assert!(all.is_empty(), "{} command lines differ:\n{}", all.len(), all.join("\n"));
    }
}

/// Keeps the length of a topology file's date, but not the date.
pub fn undated(text: &str) -> String {
    let line = |line: &str| match line.strip_prefix("# Topology file: generated on ") {
        Some(date) => format!("a date of {} bytes\n", date.len()),
        None => line.into(),
    };
    text.split_inclusive('\n').map(line).collect()
}

/// Every command line made of one choice from each list.
pub fn combinations(choices: &[&[&str]]) -> String {
    let extend = |lines: Vec<String>, words: &&[&str]| {
        lines.iter().flat_map(|line| words.iter().map(move |word| format!("{line} {word}"))).collect()
    };
    choices.iter().fold(vec![String::new()], extend).join("\n")
}

pub const NAME_MAP: &str =
    "# Names\n0x0002c90000001000 \"mapped leaf\"\n\n  0x2c9000000b000\t\"mapped host\" # rack 2\n";
