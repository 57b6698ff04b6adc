//! Stock programs under stock `ibsim-run`, on our simulator.

use std::process::Command;

use support::{Daemon, Run, TempDir, field, have, qpzero, tempdir, wait_until};

struct Fabric {
    simulator: Daemon,
    folder: TempDir,
}

impl Fabric {
    fn start(topology: &str) -> Option<Self> {
        if !have(&["ibsim-run", "opensm", "ibnetdiscover"]) {
            return None;
        }
        let folder = tempdir().unwrap();
        let mut simulator =
            within(&folder, qpzero(&["sim", topology])).env("QPZERO_SOCKET", folder.path().join("socket")).start();
        simulator.wait_for("sim>");
        Some(Self { simulator, folder })
    }

    fn stock(&self, line: &str) -> Command {
        let mut command = within(&self.folder, Command::new("ibsim-run"));
        command.args(line.split(' ')).env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.env_remove("SIM_HOST");
        command
    }

    fn console(&mut self, line: &str) -> String {
        let before = self.simulator.output().matches("# done").count();
        self.simulator.type_line(&format!("{line}\n# done"));
        self.simulator.wait_until("the command is done", |daemon| daemon.output().matches("# done").count() > before);
        self.simulator.output().split("# done").nth(before).unwrap().into()
    }

    /// The number of ports that are Active, and of those that are on their way.
    fn states(&mut self) -> (usize, usize) {
        let dump = self.console("Dump");
        let external = || dump.lines().filter(|line| !line.contains("Sma Port") && line.ends_with("/LinkUp"));
        (
            external().filter(|line| line.contains("Active/")).count(),
            external().filter(|line| !line.contains("Active/")).count(),
        )
    }
}

fn within(folder: &TempDir, mut command: Command) -> Command {
    command.current_dir(folder).env("IBSIM_SOCKNAME", folder.path().file_name().unwrap());
    command.env("OSM_CACHE_DIR", folder.path()).env("OSM_TMP_DIR", folder.path());
    command
}

#[test]
fn opensm_brings_the_fabric_up_and_follows_its_traps() {
    let Some(mut fabric) = Fabric::start("demo") else { return };
    // Without sweeps, only a trap can tell it of a change.
    let _opensm = fabric.stock("opensm -s 0 -f osm.log").start();
    wait_until("the fabric is up", || fabric.states() == (66, 0));
    fabric.console("Reboot \"leaf-4\"");
    wait_until("the fabric is up again", || fabric.states() == (66, 0));
    let from_afar = |line| fabric.stock(line).env("SIM_HOST", "host-9").run().ok();
    assert!(from_afar("sminfo").contains("SMINFO_MASTER"));
    assert!(from_afar("saquery NR 1").contains("host-1"));
    assert!(from_afar("perfquery -x 1 1").contains("PortXmitPkts"));
    assert!(from_afar("smpquery -c nodedesc 2 0,2").contains("host-2"), "a combined route");
}

#[test]
fn real_fabrics_come_up_with_their_rates_and_tables_outlive_the_manager() {
    for (file, ports, fdr10) in [("ufm-lab.topo", 32, 2), ("small-fdr10.topo", 384, 94)] {
        let Some(file) = field(&format!("fabrics/{file}")) else { return };
        let Some(mut fabric) = Fabric::start(file.to_str().unwrap()) else { return };
        fabric.stock("opensm -o -Q -f osm.log").run().ok();
        assert_eq!(fabric.states(), (ports, 0));
        assert_eq!(fabric.stock("ibnetdiscover").run().ok().matches("4xFDR10").count(), fdr10);
        assert!(
            fabric
                .stock("smpquery sl2vl -D 0 1")
                .run()
                .ok()
                .contains("| 0| 1| 2| 3| 4| 5| 6| 7| 0| 1| 2| 3| 4| 5| 6| 7|")
        );
        let log = std::fs::read_to_string(fabric.folder.path().join("osm.log")).unwrap();
        assert!(!log.contains("ERR "), "{log}");
    }
}

#[test]
fn more_than_ten_clients_attach_and_dead_ones_are_forgotten() {
    let Some(mut fabric) = Fabric::start("demo") else { return };
    fabric.stock("opensm -o -f osm.log").run().ok();
    let serve =
        |host| fabric.stock("ibping -S").env("SIM_HOST", format!("host-{host}")).env("SIM_SET_ISSM", "1").start();
    let servers: Vec<_> = (1..=14).map(serve).collect();
    wait_until("all are attached", || fabric.console("Attached").matches("Client ").count() == 14);
    wait_until("one answers", || {
        fabric.stock("ibping -c 1 1").env("SIM_HOST", "host-16").run().stdout.contains("Pong")
    });
    drop(servers);
    wait_until("all are gone", || !fabric.console("Attached").contains("Client "));
}

#[test]
fn a_request_without_an_answer_times_out() {
    let Some(mut fabric) = Fabric::start("demo") else { return };
    fabric.console("Silent \"leaf-1\"");
    assert!(fabric.stock("smpquery -D nodeinfo 0,1").run().exits(255).stdout.contains("failed"));
    assert!(fabric.stock("smpquery -D nodedesc 0,1,2").run().ok().contains("host-2"));
}
