//! Files that are damaged, saved oddly or kept elsewhere, under `qpzero sm` and `qpzero up` as processes.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use nix::sys::signal::Signal;
use support::{Daemon, Run, Served};

use crate::command::{read, sm, write};
use crate::harness::SMALL;

const CONFIG: &str = "# keys\nm_key 0x5ec2e7\nm_key_protection_level 1\npartition_config_file partitions\nqos TRUE\n\
                      qos_policy_file qos\nrouting_engine updn,file\nroot_guid_file roots\nlfts_file tables\n";
const TENANTS: &str = "# tenants\nDefault=0x7fff, ipoib: ALL=full;\nred=0x11:\n ALL_CAS=full,\n SELF;\n";
const RED: &str = "0x0011";

/// Each file, whole and as a writer that stops half way may leave it.
const FILES: [(&str, &str, &[&str]); 5] = [
    ("opensm.conf", CONFIG, &["# ke", "# keys\nm_key 0x5ec"]),
    ("partitions", TENANTS, &["Default=0x7fff, ipoib: ALL", "Default=0x7fff, ipoib: ALL=full;\nred=0x11:\n"]),
    ("qos", "qos-ulps\ndefault : 3\nend-qos-ulps\n", &["qos-ulps\ndefault : 3\n"]),
    ("roots", "0x0200000000200004\n", &["0x02000000"]),
    (
        "tables",
        "Unicast lids [0x0-0x2] of switch Lid 2 guid 0x0200000000200000 (s):\n0x0001 012\n",
        &["Unicast lids [0x0-0x2] of switch Lid 2 guid 0x0200000000200000 (s):\n0x0001 01"],
    ),
];

/// Sends SIGHUP, and returns what is logged up to and with `end`.
fn reload(daemon: &mut Daemon, end: &str) -> String {
    let before = daemon.output().matches(end).count();
    daemon.signal(Signal::SIGHUP);
    daemon.wait_until(end, |daemon| daemon.output().matches(end).count() > before);
    daemon.output().lines().rfind(|line| line.contains(end)).unwrap().into()
}

/// Empties, cuts and deletes a file in every way, and puts it back. Each reload must be refused with its name.
fn damage(served: &Served, daemon: &mut Daemon, refusal: &str, (name, whole, cuts): (&str, &str, &[&str])) {
    let emptied = ["", " \n\n", "\u{feff}", "# only\r\n# comments\r\n"];
    let zeroed = format!("{whole}# and then\0\0\0\0");
    for text in emptied.iter().chain(cuts).chain((name != "tables").then_some(&&*zeroed)) {
        write(served, name, text);
        let said = reload(daemon, refusal);
        assert!(said.contains(name), "{name} as {text:?}: {said}");
        assert!(!emptied.contains(text) || name == "tables" || said.contains("a restart applies it"), "{said}");
    }
    fs::remove_file(served.folder().join(name)).unwrap();
    assert!(reload(daemon, refusal).contains("cannot read"));
    write(served, name, whole);
}

/// The M_Key and the P_Keys of the local port.
fn keys(served: &Served, socket: &str) -> String {
    let query =
        |what| served.ours(&["smpquery", "-y", "0x5ec2e7", "-K", "-D", what, "0"]).env("QPZERO_SOCKET", socket).run();
    query("portinfo").ok().lines().nth(1).unwrap().to_owned() + &query("pkeys").ok()
}

#[test]
fn sm_refuses_a_reload_of_damaged_files_and_takes_an_edit() {
    let served = Served::qpzero(&["sim", SMALL]);
    FILES.iter().for_each(|(name, text, _)| write(&served, name, text));
    let mut manager = sm(&served, &[]).start();
    manager.wait_for("SUBNET UP");
    let before = keys(&served, "socket");
    assert!(before.contains("5ec2e7") && before.contains(RED), "{before}");
    FILES.into_iter().for_each(|file| damage(&served, &mut manager, "the configuration stays as it was", file));
    assert_eq!(keys(&served, "socket"), before);

    write(&served, "partitions", "Default=0x7fff, ipoib: ALL=full;");
    manager.signal(Signal::SIGHUP);
    manager.wait_until("the partition goes", |_| !keys(&served, "socket").contains(RED));
}

fn up(served: &Served) -> Command {
    served.ours(&["up", "--sim", SMALL, "--config", "qpzero.toml", "--socket", "up"])
}

#[test]
fn up_refuses_a_reload_of_damaged_files() {
    let served = Served::qpzero(&["sim", SMALL]);
    let own = ("qpzero.toml", "[sm]\nconfig = \"opensm.conf\"\n", &["[sm]\n", "[sm]\nconfig = \"open"][..]);
    let files = FILES.into_iter().chain([own]);
    files.clone().for_each(|(name, text, _)| write(&served, name, text));
    let mut service = up(&served).start();
    service.wait_for("SUBNET UP");
    let before = keys(&served, "up");
    assert!(before.contains("5ec2e7") && before.contains(RED), "{before}");
    files.for_each(|file| damage(&served, &mut service, "the config is not reloaded", file));

    write(&served, "opensm.conf", "");
    let refusal = client::Client::connect(&served.folder().join("up"), "").unwrap().reload().unwrap_err();
    assert!(refusal.to_string().contains("opensm.conf gave settings and now gives none"), "{refusal}");
    assert_eq!(keys(&served, "up"), before);
}

#[test]
fn an_emptied_config_starts_no_manager() {
    let served = Served::qpzero(&["sim", SMALL]);
    let file = ("qpzero.toml", "[sm]\nenabled = false\n", &["[sm]\n"][..]);
    write(&served, file.0, file.1);
    let mut service = up(&served).start();
    service.wait_until("it serves", |_| served.folder().join("up").exists());
    damage(&served, &mut service, "the config is not reloaded", file);
    assert!(!service.stop().exits(0).stderr.contains("SUBNET UP"));
}

#[test]
fn a_setting_without_effect_is_named_once() {
    let served = Served::qpzero(&["sim", SMALL]);
    let card = "[[card]]\nmatch = \"*\"\nports = [\"ib\", \"ib\"]\ntap = true\n";
    write(&served, "qpzero.toml", &format!("{card}[sm]\nconfig = \"opensm.conf\"\n"));
    for (mut command, socket) in [(sm(&served, &[]), "socket"), (up(&served), "up")] {
        write(&served, "opensm.conf", "perfmgr TRUE\n");
        let mut daemon = command.start();
        daemon.wait_for("SUBNET UP");
        for timeout in [5, 6] {
            write(
                &served,
                "opensm.conf",
                &format!("perfmgr TRUE\nscatter_ports 8\nguid 0x7\nsubnet_timeout {timeout}\n"),
            );
            daemon.signal(Signal::SIGHUP);
            let port = || served.ours(&["smpquery", "-D", "portinfo", "0"]).env("QPZERO_SOCKET", socket).run().ok();
            daemon.wait_until("the timeout arrives", |_| {
                port().lines().any(|line| line.starts_with("SubnetTimeout") && line.ends_with(&format!(".{timeout}")))
            });
        }
        let log = daemon.stop().stderr;
        let times = |word| log.lines().filter(|line| line.contains(word) && line.contains("no effect")).count();
        assert_eq!(
            ["perfmgr", "scatter_ports", "guid", "tap"].map(times),
            [1, 1, 1, usize::from(socket == "up")],
            "{log}"
        );
    }
}

#[test]
fn line_ends_may_be_mixed() {
    let served = Served::qpzero(&["sim", SMALL]);
    let mixed = |text: &str| text.replace('\n', "\r") + "\n# added later\n";
    FILES.iter().for_each(|(name, text, _)| write(&served, name, &mixed(text)));
    sm(&served, &["-o"]).run().ok();
    let keys = keys(&served, "socket");
    assert!(keys.contains("5ec2e7") && keys.contains(RED), "{keys}");
}

#[test]
fn a_byte_that_is_not_utf_8_is_named_unless_it_is_in_a_comment() {
    let served = Served::qpzero(&["sim", SMALL]);
    let level = "qos-levels\nqos-level\nuse: \0\nname: default\nend-qos-level\nqos-level\nname: \0\n";
    for (command, text, line, status) in [
        ("sm -c /dev/null -F", "log_prefix \0\n", 2, 2),
        ("sm -c /dev/null -P", "\0=0x11: ALL;\n", 2, 2),
        ("sm -c /dev/null -Q -Y", &format!("{level}end-qos-level\nend-qos-levels\n"), 8, 2),
        ("up --sim --once --socket up --config", "[service]\nsocket_group = \"\0\"\n", 3, 2),
        ("route", "Switch 8 \"\0\"\n", 2, 0),
        ("route", "Switch 8 \"s\" # \"\0\"\n", 2, 0),
        ("ibnetdiscover --node-name-map", "0x0200000000200000 \"\0\"\n", 2, 0),
    ] {
        let run = |name: &[u8]| {
            let text: Vec<_> = text.split('\0').map(str::as_bytes).collect();
            fs::write(served.folder().join("sample"), [b"# caf\xe9\n", &text.join(name)[..]].concat()).unwrap();
            served.ours(&command.split(' ').collect::<Vec<_>>()).arg("sample").run()
        };
        let said = run(b"caf\xe9").exits(status).stderr;
        assert!(said.contains(&format!("sample:{line}: this line has a byte that is not UTF-8")), "{command}: {said}");
        assert!(!run("café".as_bytes()).stderr.contains("UTF-8"), "{command}");
    }
}

#[test]
fn whatever_holds_a_key_is_for_its_owner_alone() {
    let served = Served::qpzero(&["sim", SMALL]);
    write(&served, "opensm.conf", "m_key 0x5ec2e7\n");
    sm(&served, &["-o"]).run().ok();
    let path = |name| served.folder().join(name);
    for (command, name) in [
        ("sm -o -F opensm.conf -f stderr", "guid2mkey"),
        ("sm -F opensm.conf -c written", "written"),
        ("sm -F opensm.conf -c /dev/stdout", "output"),
        ("ibnetdiscover -y 0x5ec2e7 --cache written", "written"),
        ("ibnetdiscover --cache written", "written"),
        ("capture -d 0 written", "written"),
        ("capture -d 0", "output"),
    ] {
        let file = fs::File::options().create(true).append(true).open(path(name)).unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o644)).unwrap();
        let mut run = served.ours(&command.split(' ').collect::<Vec<_>>());
        if name == "output" {
            run.stdout(file);
        }
        assert!(run.output().unwrap().status.success(), "{command}");
        assert_eq!(path(name).metadata().unwrap().mode() & 0o777, 0o600, "{command}");
    }
    sm(&served, &["-o", "-V"]).run().ok();
    for name in ["sm.log", "guid2lid", "opensm-subnet.lst", "opensm-lfts.dump"] {
        assert!(!read(&served, name).contains("5ec2e7"), "{name}");
    }
}

/// `command` in a mount namespace of its own, where the scratch folder's `etc` stands for `/etc`. It sees no
/// card of this machine.
fn with_own_etc(served: &Served, command: &Command) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["-rm", "sh", "-c", "mount --bind etc /etc && mount -t tmpfs none /sys && exec \"$@\"", "sh"]);
    unshare.arg(command.get_program()).args(command.get_args()).current_dir(served.folder());
    unshare.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    unshare
}

/// A simulator, if this user may have a mount namespace.
fn with_etc_folders() -> Option<Served> {
    if !Command::new("unshare").args(["-rm", "true"]).output().is_ok_and(|ran| ran.status.success()) {
        // Past the harness's capture. `tests/run` cannot install this, so it is no `support::skip`.
        let _ = writeln!(std::io::stderr(), "SKIPPED: this user may not have a mount namespace");
        return None;
    }
    let served = Served::qpzero(&["sim", SMALL]);
    ["etc/rdma", "etc/opensm"].iter().for_each(|name| fs::create_dir_all(served.folder().join(name)).unwrap());
    Some(served)
}

#[test]
fn red_hats_files_are_found() {
    let Some(served) = with_etc_folders() else { return };
    let manager = |flags: &[&str]| with_own_etc(&served, served.ours(&["sm", "-f", "stderr"]).args(flags));
    let written = || manager(&["-c", "/dev/stdout"]).run().ok();
    let config = "m_key 0x5ec2e7\nqos TRUE\npartition_config_file /etc/rdma/partitions.conf\n\
                  qos_policy_file /etc/rdma/qos-policy.conf\n";
    write(&served, "etc/rdma/opensm.conf", config);
    manager(&["-o"]).run().ok();
    assert!(keys(&served, "socket").contains("5ec2e7"));

    write(&served, "etc/rdma/opensm.conf", "partition_config_file (null)\n");
    assert!(written().contains("\npartition_config_file /etc/rdma/partitions.conf\n"));

    fs::remove_file(served.folder().join("etc/rdma/opensm.conf")).unwrap();
    write(&served, "etc/rdma/partitions.conf", TENANTS);
    let mut running = manager(&[]).start();
    running.wait_for("SUBNET UP");
    assert!(keys(&served, "socket").contains(RED));

    fs::remove_file(served.folder().join("etc/rdma/partitions.conf")).unwrap();
    assert!(reload(&mut running, "stays as it was").contains("/etc/rdma/partitions.conf gave settings"));
    write(&served, "etc/opensm/partitions.conf", "Default=0x7fff: ALL=full;\n");
    assert!(reload(&mut running, "stays as it was").contains("/etc/rdma/partitions.conf gave settings"));
    assert!(keys(&served, "socket").contains(RED));

    std::os::unix::fs::symlink("unmounted", served.folder().join("etc/rdma/opensm.conf")).unwrap();
    assert!(manager(&["-c", "/dev/null"]).run().exits(2).stderr.contains("cannot read /etc/rdma/opensm.conf"));
}

#[test]
fn any_distributions_file_makes_ups_manager_a_configured_one() {
    let Some(served) = with_etc_folders() else { return };
    let is_unconfigured = || {
        let mut up = with_own_etc(&served, served.ours(&["up", "--once"]).env("QPZERO_LOG", "debug"));
        let said = up.run().exits(2).stderr;
        assert!(said.contains("no InfiniBand card"), "{said}");
        said.contains("the manager is unconfigured")
    };
    assert!(is_unconfigured());
    for (name, text) in [
        ("etc/qpzero.toml", "[sm]\n"),
        ("etc/opensm/opensm.conf", "lmc 0\n"),
        ("etc/rdma/opensm.conf", "lmc 0\n"),
        ("etc/rdma/partitions.conf", TENANTS),
        ("etc/opensm/qos-policy.conf", FILES[2].1),
    ] {
        write(&served, name, text);
        assert!(!is_unconfigured(), "{name}");
        write(&served, name, "# nothing\n");
        assert!(is_unconfigured(), "{name}");
    }
}

#[test]
fn without_an_sm_table_up_yields_to_a_manager_that_it_outranks() {
    for (table, yields) in [("", true), ("[sm]\n", false)] {
        let served = Served::qpzero(&["sim", SMALL]);
        write(&served, "qpzero.toml", &format!("[[card]]\nmatch = \"*\"\nports = [\"ib\", \"ib\"]\n{table}"));
        let mut service = served.ours(&["up", "--sim", "demo", "--config", "qpzero.toml", "--socket", "up"]).start();
        service.wait_for("SUBNET UP");
        // Of two equal priorities, that of the first port wins by its lower GUID.
        let mut other = sm(&served, &["--socket", "up", "-g", "0x0200000000100002"]).start();
        other.wait_until("it has its role", |other| {
            other.output().contains(if yields { "SUBNET UP" } else { "standing by" })
        });
        assert_eq!(other.stop().stderr.contains("SUBNET UP"), yields);
    }
}
