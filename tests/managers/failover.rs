//! A host with two cables keeps one manager on each subnet that it reaches.

use std::fs;

use mad::PortState;
use support::{Daemon, Run, Served, wait_until};

use crate::{claimed, count, guids, lids, look, masters, roles, selector, sm, twins};

/// `sm` on the simulator, or `up` with its own.
struct Site {
    served: Served,
    separate: Option<Daemon>,
}

impl Site {
    fn each(test: impl Fn(Self) + Sync) {
        std::thread::scope(|scope| {
            scope.spawn(|| test(Self { served: twins(&["up", "--console", "--sim"]), separate: None }.ready()));
            let served = twins(&["sim"]);
            // The LIDs are given afresh only at the start.
            test(Self { separate: Some(sm(&served, &["-r"]).start()), served }.ready());
        });
    }

    fn ready(mut self) -> Self {
        self.manager().wait_for("SUBNET UP");
        self
    }

    fn manager(&mut self) -> &mut Daemon {
        self.separate.as_mut().unwrap_or(&mut self.served.daemon)
    }

    fn command(&mut self, line: &str) {
        self.served.daemon.type_line(line);
    }

    #[track_caller]
    fn await_masters(&self, guids: &[u64]) {
        let log = self.separate.as_ref().unwrap_or(&self.served.daemon);
        wait_until(&format!("{guids:x?} are the masters\n{}", log.output()), || roles(&self.served) == masters(guids));
    }

    fn await_state(&self, port: u8, state: PortState) {
        let status = || client::devices(&selector(&self.served, None)).unwrap()[0].ports[usize::from(port) - 1].state;
        wait_until(&format!("port {port} is {state:?}"), || status() == state);
    }

    fn stored_lids(&self, subfolder: &str) -> String {
        fs::read_to_string(self.served.folder().join(subfolder).join("guid2lid")).unwrap()
    }
}

#[test]
fn the_manager_moves_to_the_other_port_and_stays_when_the_first_returns() {
    Site::each(|mut site| {
        let [first, second] = guids(&site.served);
        let (before, stored) = (lids(&look(&site.served, 1)), site.stored_lids(""));
        site.command("Unlink \"a\"\nUnlink \"both\"[1]");
        site.await_masters(&[second]);

        site.command("ReLink \"both\"[1]\nReLink \"a\"");
        site.await_state(1, PortState::Active);
        // The ports are looked at every second.
        std::thread::sleep(2 * sm::supervisor::RESCAN);
        let found = look(&site.served, 1);
        assert_eq!((claimed(&found), lids(&found), site.stored_lids("")), (vec![second], before, stored));
        assert!(!site.served.folder().join(format!("{second:#018x}")).exists());
        let log = site.manager();
        let counts = ["Entering MASTER", "Entering STANDBY", "port 1 has lost its link"].map(|text| count(log, text));
        assert_eq!(counts, [2, 0, 1], "{}", log.output());

        site.command("Unlink \"both\"[2]");
        site.await_masters(&[first]);
    });
}

#[test]
fn a_split_subnet_gets_a_second_manager_until_it_is_whole_again() {
    Site::each(|mut site| {
        let [first, second] = guids(&site.served);
        let before = lids(&look(&site.served, 1));
        site.command("Unlink \"left\"[3]");
        site.await_masters(&[first, second]);
        assert_eq!(site.stored_lids(&format!("{second:#018x}")), site.stored_lids(""));

        site.command("ReLink \"left\"[3]");
        wait_until("one master is left", || matches!(&roles(&site.served)[..], [(_, role)] if role == "master"));
        let found = look(&site.served, 1);
        assert_eq!((claimed(&found).len(), lids(&found)), (1, before));
    });
}

#[test]
fn a_cable_that_moves_to_the_other_port_takes_the_files_along() {
    let mut served = twins(&["sim"]);
    served.daemon.type_line("Unlink \"both\"[2]\n# done");
    served.daemon.wait_for("# done");
    let mut site = Site { separate: Some(sm(&served, &[]).start()), served }.ready();
    let ([_, second], stored) = (guids(&site.served), site.stored_lids(""));
    site.command("Unlink \"both\"[1]\nReLink \"both\"[2]");
    site.await_masters(&[second]);
    // A master shows its role before it has assigned LIDs.
    wait_until("the new port's LID is stored", || site.stored_lids("").contains(&format!("{second:#018x}")));
    let now = site.stored_lids("");
    assert!(stored.lines().all(|line| now.contains(line)), "{now}");
}

/// No trap tells a standby that its host's other port has been cut off from the master.
#[test]
fn a_standby_notices_a_split_too() {
    let mut served = twins(&["sim"]);
    let mut master = sm(&served, &["-p", "9"]).env("SIM_HOST", "a").env("OSM_CACHE_DIR", "a").start();
    master.wait_for("SUBNET UP");
    let mut standby = sm(&served, &[]).start();
    standby.wait_for("standing by");
    let [first, second] = guids(&served);
    assert_eq!(roles(&served), [(first, "standby".into())]);
    served.daemon.type_line("Unlink \"left\"[3]");
    wait_until("port 2 has a master", || roles(&served) == [(first, "standby".into()), (second, "master".into())]);
    crate::reroute(&served).exits(1);

    served.daemon.type_line("ReLink \"left\"[3]");
    wait_until("one standby is left", || roles(&served) == [(first, "standby".into())]);
}

#[test]
fn sm_waits_while_its_port_is_ethernet_and_ends_with_its_service() {
    let folder = support::tempdir().unwrap();
    let config = folder.path().join("qpzero.toml");
    fs::write(&config, "[[card]]\nmatch = \"*\"\nports = [\"ib\", \"ib\"]\n").unwrap();
    let config = config.to_str().unwrap();
    let mut served = Served::qpzero(&["up", "--sim", "--no-sm", "--config", config]);
    let [first, _] = guids(&served);
    let mut manager = sm(&served, &["-g", &format!("{first:#x}")]).start();
    manager.wait_for("SUBNET UP");
    let set = |types| served.ours(&["port", "set", types, "--save", "--config", config]).run().ok();
    set("eth/ib");
    manager.wait_for("port 1 has gone");
    set("ib/eth");
    manager.wait_until("it resumes", |manager| count(manager, "Entering MASTER") == 2);
    assert_eq!(roles(&served), masters(&[first]));
    served.daemon.stop().ok();
    assert!(manager.finish().exits(2).stderr.contains("does not answer"));
}
