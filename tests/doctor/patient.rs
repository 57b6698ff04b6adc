//! A simulated fabric to plant faults in.

use std::process::Command;

use mad::{Address, Attribute, DirectedPath, Packet, Pipeline, method};
use serde_json::Value;
use support::{Daemon, Run, Served, wait_until};

pub struct Patient {
    pub served: Served,
    commands: usize,
}

/// What the doctor found.
pub struct Verdict {
    pub json: Value,
    pub status: Option<i32>,
}

impl Patient {
    pub fn cold(topology: &str) -> Self {
        Self { served: Served::qpzero(&["sim", topology]), commands: 0 }
    }

    /// Brought up by a manager that has since left, and so cures nothing.
    pub fn up(topology: &str) -> Self {
        let patient = Self::cold(topology);
        patient.ours("sm -o -f sm.log").run().ok();
        patient
    }

    pub fn ours(&self, line: &str) -> Command {
        self.served.ours(&line.split(' ').collect::<Vec<_>>())
    }

    pub fn stock(&self, line: &str) -> Command {
        self.served.stock(&line.split(' ').collect::<Vec<_>>())
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.served.folder().join(name), text).unwrap();
    }

    pub fn console(&mut self, line: &str) {
        self.commands += 1;
        let mark = format!("# done {}.", self.commands);
        self.served.daemon.type_line(&format!("{line}\n{mark}"));
        self.served.daemon.wait_for(&mark);
        let output = self.served.daemon.output().replace("# Net status", "");
        assert_eq!(output.matches("> # ").count(), self.commands, "a command failed:\n{output}");
    }

    /// Starts a manager, and waits until it is master of a fabric whose ports are all Active.
    pub fn manage(&self, mut manager: Command) -> Daemon {
        let daemon = manager.start();
        wait_until("the fabric is up", || self.doctor("").of("no-sm").is_empty());
        daemon
    }

    /// Changes an attribute that no stock tool can write.
    pub fn rewrite<A: Attribute>(&self, path: &[u8], modifier: u32, change: impl FnOnce(&mut A)) {
        let mut port =
            client::open(&client::Selector { socket: Some(self.served.socket()), ..Default::default() }).unwrap();
        let mut pipeline = Pipeline::new(&mut *port);
        pipeline.patience.retries = 100;
        let request = |method| Packet::directed(method, A::ID, modifier, &DirectedPath::from_ports(path).unwrap());
        let mut value: A = pipeline.ask(Address::DIRECTED, request(method::GET)).unwrap().unwrap().packet().payload();
        change(&mut value);
        let answer = pipeline.ask(Address::DIRECTED, request(method::SET).with_payload(&value)).unwrap();
        assert_eq!(answer.unwrap().packet().status(), 0);
    }

    pub fn doctor(&self, flags: &str) -> Verdict {
        self.ours("doctor --json").args(flags.split_whitespace()).args(["--interval", "0.05"]).verdict()
    }
}

pub trait Examine {
    /// Runs `doctor --json`.
    fn verdict(&mut self) -> Verdict;
}

impl Examine for Command {
    fn verdict(&mut self) -> Verdict {
        let ran = self.run();
        Verdict { json: serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}")), status: ran.status }
    }
}

impl Verdict {
    /// The findings of one check.
    pub fn of(&self, check: &str) -> Vec<&Value> {
        self.json["findings"].as_array().unwrap().iter().filter(|finding| finding["check"] == check).collect()
    }

    /// Asserts that a finding has this check and severity, these words, and exactly these ports, given as `leaf-1:3`.
    #[track_caller]
    pub fn names(&self, (check, severity): (&str, &str), words: &str, ports: &[&str]) {
        let is_it = |finding: &&Value| {
            let places = finding["ports"].as_array().unwrap().iter();
            let places: Vec<_> =
                places.map(|place| format!("{}:{}", place["node"].as_str().unwrap(), place["port"])).collect();
            let has_ports = ports.is_empty()
                || (places.len() == ports.len() && ports.iter().all(|port| places.iter().any(|place| place == port)));
            finding["severity"] == severity
                && has_ports
                && finding.to_string().contains(words)
                && finding["remedy"] != ""
        };
        assert!(
            self.of(check).iter().any(is_it),
            "no {severity} of {check} with {words:?} at {ports:?} in {:#}",
            self.json
        );
        assert!(severity == "info" || self.status == Some(1));
    }

    #[track_caller]
    pub fn is_sound(&self) {
        assert_eq!(self.status, Some(0), "{:#}", self.json);
    }
}
