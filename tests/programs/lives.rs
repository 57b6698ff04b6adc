//! Programs that are killed or stopped, cards that fail, and a service that dies.

use nix::sys::signal::Signal;
use support::{Daemon, Run, Served, VerbsCases, wait_until};

use crate::{Cluster, FAMILIES};

/// Its threads, descriptors and pages of doorbells.
fn holdings(service: &Daemon) -> [usize; 3] {
    let count = |folder| std::fs::read_dir(format!("/proc/{}/{folder}", service.pid())).unwrap().count();
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", service.pid())).unwrap();
    [count("task"), count("fd"), maps.matches("doorbells").count()]
}

#[test]
fn killed_programs_harm_no_other_and_leave_nothing() {
    let Some(cases) = VerbsCases::build() else { return };
    for cluster in FAMILIES.map(Cluster::new) {
        let idle = holdings(&cluster.served.daemon);
        let mut bystander = cluster.case(&cases, &["streaming"]).start();
        bystander.wait_for("written");
        let before = holdings(&cluster.served.daemon);
        cluster.case(&cases, &["kills", "100"]).run().ok();
        wait_until("the service holds what it held", || holdings(&cluster.served.daemon) == before);
        bystander.stop().ok();
        wait_until("the cards are unloaded", || holdings(&cluster.served.daemon) <= idle);
        cluster.end();
    }
}

fn until_fatal(served: &Served, cases: &VerbsCases, family: &str) -> Daemon {
    let device = format!("{family}_0");
    let mut program = served.stock(&[&cases.path(), &device, &device, "until_fatal"]).start();
    program.wait_for("running");
    program
}

#[test]
fn programs_get_errors_when_the_card_fails_and_when_the_service_dies() {
    let Some(cases) = VerbsCases::build() else { return };
    for family in FAMILIES {
        let mut served = Served::qpzero(&["up", "--sim", "demo", "--card", family, "--console"]);
        served.daemon.wait_for("SUBNET UP");
        let [mut running, mut stopped] = [(); 2].map(|()| until_fatal(&served, &cases, family));
        stopped.signal(Signal::SIGSTOP);
        served.daemon.type_line("FailCard");
        running.wait_for("survived");
        served.daemon.wait_until("the subnet is up again", |daemon| daemon.output().matches("SUBNET UP").count() > 1);
        stopped.signal(Signal::SIGCONT);
        stopped.wait_for("survived");

        let mut later = until_fatal(&served, &cases, family);
        served.daemon.signal(Signal::SIGKILL);
        later.wait_for("survived");
        [running, stopped, later].iter_mut().for_each(|program| _ = program.stop().ok());
    }
}
