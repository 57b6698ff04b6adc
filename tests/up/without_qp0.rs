//! Functions that may not use QP0.

use cards::{Model, Profile, Setup};
use mad::attr::ClassPortInfo;
use mad::{Address, Attribute, MadPort, Packet, Pipeline, class, method};
use support::{Run, Served, qpzero};

use crate::{json, once, ports, subnets};

pub const PROFILES: [&str; 3] = ["connectx6-no-smi", "connectx6-vf", "connectx7-multiplane"];

#[test]
fn it_says_so_and_gets_no_manager() {
    for profile in PROFILES {
        let ran = once(&["--profile", profile]).exits(1);
        let report = json(&ran.stdout);
        let reason = report["cards"][0]["ports"][0]["without_qp0"].as_str().unwrap();
        assert!(reason.contains("QP0") && ran.stderr.contains(reason), "{}", ran.stderr);
        assert_eq!((ports(&report), subnets(&report).len()), (vec!["ib Initializing".into()], 0));
        assert!(report["problems"][0].as_str().unwrap().contains("run one on another port"), "{report}");
        assert!(qpzero(&["selftest", "--sim", "--profile", profile]).run().ok().contains(reason));
        let perf = qpzero(&["perf", "send", "--loopback", "--sim", "--profile", profile]).run();
        assert!(perf.exits(2).stderr.contains(reason));
    }
}

#[test]
fn tools_that_need_smps_get_the_reason() {
    let served = Served::qpzero(&["up", "--sim", "--profile", "connectx6-vf"]);
    assert!(served.ours(&["ibstat"]).run().ok().contains("Initializing"));
    for tool in
        [&["sm", "--once", "-f", "stderr"][..], &["ibnetdiscover"], &["smpquery", "-D", "nodeinfo", "0"], &["doctor"]]
    {
        let ran = served.ours(tool).run();
        assert!(ran.status != Some(0) && ran.stderr.contains("QP0"), "{tool:?}: {ran:?}");
    }
}

#[test]
fn under_another_host_s_manager_it_serves_qp1_both_ways() {
    for name in PROFILES {
        let options = sim::Options { clock: sim::Clock::Real, ..Default::default() };
        let simulator = sim::Simulator::new(&fabric::generate("demo").unwrap(), options);
        let setup = Setup { profile: Profile::named(name).unwrap(), ..Setup::default() };
        let model = Model::new(&simulator, simulator.find("host-9").unwrap(), setup).unwrap();
        let opened =
            daemon::verbs::own(model.open(), &connectx::Options { name: name.into(), ..Default::default() }, ())
                .unwrap();
        let mut other = simulator.open(simulator.find("host-1").unwrap(), 1).unwrap();
        sm::run(&mut other, &sm::Setup { once: true, ..Default::default() }, &sm::Control::default()).unwrap();

        let mut client = opened.owner.as_ref().unwrap().poller.connect().unwrap().open(None, None).unwrap();
        let (ours, theirs) = (client.status().unwrap().lid, other.status().unwrap().lid);
        let query = Packet::request(class::PERFORMANCE, method::GET, ClassPortInfo::ID, 0);
        assert!(Pipeline::new(&mut client).ask(Address::qp1(theirs), query).unwrap().is_some(), "{name}");
        assert!(Pipeline::new(&mut other).ask(Address::qp1(ours), query).unwrap().is_some(), "{name}");
        assert!(model.refusals().is_empty(), "{:?}", model.refusals());
    }
}
