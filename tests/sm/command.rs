//! `qpzero sm` as a process.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Instant;

use fabric::discovery::{Discovered, Options, discover};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{Run, Served, wait_until};

use crate::harness::SMALL;

/// `qpzero sm` with a configuration and a log in the scratch folder.
pub fn sm(served: &Served, flags: &[&str]) -> Command {
    let config = served.folder().join("opensm.conf");
    if !config.exists() {
        fs::write(config, "partition_config_file (null)\nqos_policy_file (null)\n").unwrap();
    }
    let mut command = served.ours(&["sm", "-F", "opensm.conf", "-f", "sm.log"]);
    command.args(flags);
    command
}

pub fn look(served: &Served) -> Discovered {
    let selector = client::Selector { socket: Some(served.socket()), ..client::Selector::default() };
    discover(&mut *client::open(&selector).unwrap(), &Options::default(), drop).unwrap()
}

pub fn lids(served: &Served) -> BTreeMap<u64, u16> {
    let topology = look(served).topology;
    let ports = topology.end_ports().map(|port| (topology[port].guid, topology[port].lid));
    ports.filter(|&(_, lid)| lid != 0).collect()
}

pub fn read(served: &Served, name: &str) -> String {
    fs::read_to_string(served.folder().join(name)).unwrap_or_default()
}

pub fn write(served: &Served, name: &str, text: &str) {
    fs::write(served.folder().join(name), text).unwrap();
}

pub fn console(served: &mut Served, line: &str) {
    let mark = format!("# done at {}", served.daemon.output().len());
    served.daemon.type_line(&format!("{line}\n{mark}"));
    served.daemon.wait_for(&mark);
}

#[test]
fn once_reports_and_leaves_opensms_files() {
    let served = Served::qpzero(&["sim", SMALL]);
    assert_eq!(sm(&served, &["-o"]).run().ok(), "SUBNET UP: 6 switches, 16 of 16 links Active\n");
    assert_eq!(read(&served, "guid2lid").lines().filter(|line| !line.is_empty()).count(), 14);
    assert_eq!(read(&served, "opensm-subnet.lst").lines().count(), 32);
    assert_eq!(read(&served, "opensm-lfts.dump"), "");
    sm(&served, &["-o", "-Q", "-D", "0x43", "--dump_files_dir", "dumps"]).run().ok();
    assert_eq!(read(&served, "dumps/opensm-lfts.dump").matches("Unicast lids").count(), 6);
    assert!(read(&served, "dumps/opensm-sl2vl.dump").contains("\n4   1   : 0  1  2  3  4  5  6  7  0  1 "));
    if support::have(&["ibdmchk"]) {
        let mut check = Command::new("ibdmchk");
        check.args(["-a", "-s", "opensm-subnet.lst", "-f", "opensm.fdbs", "-m", "opensm.mcfdbs"]);
        let verdict = check.current_dir(served.folder().join("dumps")).run().stdout;
        assert!(verdict.contains("no credit loops found") && !verdict.contains("-E-"), "{verdict}");
    }
}

#[test]
fn once_exits_1_and_names_what_is_not_active() {
    let mut served = Served::qpzero(&["sim", SMALL]);
    console(&mut served, r#"Guid "host-8" "host-3""#);
    let ran = sm(&served, &["-o"]).run().exits(1);
    assert!(ran.stdout.contains("duplicate GUID") && ran.stdout.contains("not Active: \"leaf-"), "{ran:?}");
}

#[test]
fn flags_overrule_the_file_and_create_config_shows_it() {
    let served = Served::qpzero(&["sim", SMALL]);
    write(&served, "opensm.conf", "lmc 1\nsm_priority 2\nsubnet_timeout 9\nperfmgr TRUE\n");
    ["r", "p", "y"].iter().for_each(|name| write(&served, name, "# none yet\n"));
    let flags = "-c out.conf -p 1 -p 7 -g 2c9 -e -R updn,minhop -a r -z -P p -Q -Y y -r -l 3 -s 4 -n 5 -D 0x47 -B -A";
    let ran = sm(&served, &flags.split(' ').collect::<Vec<_>>()).run().exits(0);
    assert!(
        ran.stderr.contains("opensm.conf:4: perfmgr TRUE has no effect") && ran.stderr.contains("use_ucast_cache"),
        "{ran:?}"
    );
    let written = read(&served, "out.conf");
    let expected = "sm_priority 7|guid 0x00000000000002c9|accum_log_file FALSE|routing_engine updn,minhop|\
                    root_guid_file r|connect_roots TRUE|partition_config_file p|qos TRUE|qos_policy_file y|\
                    reassign_lids TRUE|lmc 3|sweep_interval 4|max_wire_smps 5|log_flags 71|daemon TRUE|\
                    subnet_timeout 9|log_file sm.log";
    expected.split('|').for_each(|line| assert!(written.lines().any(|l| l == line), "{line}"));
}

#[test]
fn bad_input_stops_the_start_before_anything_changes() {
    let served = Served::qpzero(&["sim", SMALL]);
    write(&served, "bad.conf", "lmc 0\nm_key_per_port TRUE\n");
    write(&served, "bad-partitions", "Default=0x7fff : ALL ;\nx=banana : ALL ;\n");
    for (flags, message) in [
        (&["-F", "bad.conf"][..], "bad.conf:2: m_key_per_port asks for"),
        (&["-F", "missing.conf"], "cannot read missing.conf"),
        (&["-P", "missing"], "cannot read missing"),
        (&["-P", "bad-partitions"], "bad-partitions:2"),
        (&["-R", "updn", "-a", "missing"], "cannot read missing"),
        (&["-l", "9"], "--lmc: lmc is \"9\", but must be a number from 0 to 7"),
        (&["-g", "0x99"], "no local port has the GUID 0x0000000000000099; choose from 0x"),
        (&["-f", "missing/log"], "cannot open the log"),
        (&["-B", "-g", "0x99"], "no local port has the GUID"),
    ] {
        let ran = sm(&served, flags).arg("-o").run().exits(2);
        assert!(ran.stderr.contains(message), "{ran:?}");
    }
    assert!(lids(&served).is_empty());
}

#[test]
fn sites_files_work_or_say_why_not() {
    let Some(vendor) = support::field("opensm/fasrc-mlnx.conf") else { return };
    let served = Served::qpzero(&["sim", SMALL]);
    let ran = sm(&served, &["-o", "-F", vendor.to_str().unwrap()]).run().exits(2);
    let text = fs::read_to_string(&vendor).unwrap();
    let line = text.lines().position(|line| line.contains("<%=")).unwrap() + 1;
    assert!(ran.stderr.contains(&format!("conf:{line}: sm_priority is \"<%= @sm_priority %>\", a template")));

    write(&served, "filled.conf", &text.replace("<%= @sm_priority %>", "5"));
    let ran = sm(&served, &["-o", "-F", "filled.conf", "--dump_files_dir", "."]).run().exits(0);
    assert_eq!(ran.stderr.matches(" sharp_enabled ").count(), 1, "{ran:?}");

    let homelab = vendor.with_file_name("homelab-qos.conf");
    sm(&served, &["-o", "-Q", "-F", homelab.to_str().unwrap()]).run().ok();
    let found = look(&served);
    assert_eq!(found.port(found.origin).unwrap().info.vl_high_limit(), 255);
}

#[test]
fn log_keys_shape_the_log() {
    let served = Served::qpzero(&["sim", SMALL]);
    let log = |flags: &[&str]| {
        sm(&served, flags).arg("-o").run().ok();
        read(&served, "sm.log")
    };
    assert!(log(&["--log_prefix", "rack7"]).lines().all(|line| line.starts_with("rack7: ")));
    assert_eq!(log(&[]).matches("SUBNET UP").count(), 2);
    assert!(!log(&["-e"]).contains("sweep begins"));
    assert!(log(&["-e", "-v"]).contains("sweep begins"));
    assert_eq!(log(&["-e", "-D", "1"]), "");
}

#[test]
fn sighup_reloads_and_a_bad_file_changes_nothing() {
    let served = Served::qpzero(&["sim", SMALL]);
    let mut manager = sm(&served, &[]).start();
    manager.wait_for("SUBNET UP");
    let timeout = || look(&served).nodes[0].port(1).unwrap().info.subnet_timeout();
    write(&served, "opensm.conf", "subnet_timeout 5\nlmc banana\n");
    manager.signal(Signal::SIGHUP);
    manager.wait_for("the configuration stays as it was: opensm.conf:2");
    assert_eq!(timeout(), 18);
    write(&served, "opensm.conf", "subnet_timeout 5\npartition_config_file (null)\n");
    fs::remove_file(served.folder().join("sm.log")).unwrap();
    manager.signal(Signal::SIGUSR1);
    manager.wait_until("the log is opened again", |_| served.folder().join("sm.log").exists());
    manager.signal(Signal::SIGHUP);
    manager.wait_until("the new timeout arrives", |_| timeout() == 5);

    write(&served, "pid", "12345\n");
    let second = sm(&served, &["-o", "-J", "pid"]).run().exits(2);
    assert_eq!(read(&served, "pid"), "12345\n", "as if the first were OpenSM, which takes no lock");
    assert!(second.stderr.contains("is another subnet manager running"), "{second:?}");
    manager.stop().exits(0);
}

#[test]
fn called_as_opensm_it_goes_to_the_background() {
    let served = Served::qpzero(&["sim", SMALL]);
    let link = served.folder().join("opensm");
    std::os::unix::fs::symlink(support::qpzero_path(), &link).unwrap();
    let model = sm(&served, &["-B", "-J", "pid"]);
    let mut command = Command::new(link);
    command.args(model.get_args().skip(1)).current_dir(served.folder());
    command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?)))).run().exits(0);
    let pid = Pid::from_raw(read(&served, "pid").trim().parse().unwrap());
    wait_until("the subnet is up", || read(&served, "sm.log").contains("SUBNET UP"));
    kill(pid, Signal::SIGTERM).unwrap();
    wait_until("the pid file goes", || !served.folder().join("pid").exists());
}

#[test]
fn a_pid_file_is_settled_before_the_fabric_is_touched() {
    let served = Served::qpzero(&["sim", "demo"]);
    assert!(sm(&served, &["-J", "no/pid"]).run().exits(2).stderr.contains("cannot write no/pid"));
    assert_eq!(lids(&served), BTreeMap::new());
    let mut first = sm(&served, &["-J", "pid"]).start();
    first.wait_until("it has started", |_| !read(&served, "pid").is_empty());
    let pid = read(&served, "pid");
    assert!(sm(&served, &["-J", "pid"]).run().exits(2).stderr.contains("another subnet manager holds pid"));
    assert_eq!(read(&served, "pid"), pid);
    first.stop().exits(0);
}

#[test]
fn checking_a_configuration_names_its_slips_and_adds_to_a_log() {
    let served = Served::qpzero(&["sim", SMALL]);
    let check = |text: &str| {
        write(&served, "opensm.conf", text);
        sm(&served, &["-c", "/dev/null"]).run().exits(0).stderr
    };
    assert!(check("lmc 1\nsm_priorty 14").contains("opensm.conf:2: sm_priorty is no key that has an effect; did you"));
    assert!(!check("am_key 1\nvs_key 0\nuse_ucast_cache TRUE\nmax_wire_smps2 4").contains("did you mean"));
    assert!(check("routing_engine ftre").contains("unknown routing engine \"ftre\""));

    write(&served, "log", "earlier\n");
    let log = fs::File::options().append(true).open(served.folder().join("log")).unwrap();
    assert!(sm(&served, &["-c", "/dev/stdout"]).stdout(log).output().unwrap().status.success());
    assert!(read(&served, "log").starts_with("earlier\n# GUID"));
}

#[test]
fn kill_9_at_100_points_of_a_bring_up_loses_no_lid() {
    let start = || {
        let mut served = Served::qpzero(&["sim", SMALL]);
        // The delay stretches the bring-up, so that most kills fall among its SMPs.
        console(&mut served, "Delay 0.2");
        served
    };
    let (served, began) = (start(), Instant::now());
    sm(&served, &["-o"]).run().ok();
    let whole = began.elapsed().min(std::time::Duration::from_millis(300));
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..25 {
                    let mut served = start();
                    let mut manager = sm(&served, &[]).start();
                    std::thread::sleep(whole.mul_f64(random.f64()));
                    manager.signal(Signal::SIGKILL);
                    manager.finish();
                    console(&mut served, "Delay 0");
                    let held = lids(&served);
                    let ran = sm(&served, &["-o"]).run().exits(0);
                    assert!(!ran.stderr.contains("damaged"), "{ran:?}");
                    let now = lids(&served);
                    assert!(held.iter().all(|(guid, lid)| now[guid] == *lid), "{held:?} became {now:?}");
                }
            });
        }
    });
}
