//! Flags and console commands.

use std::fs;

use support::{Run, Served, qpzero, tempdir};

const TWO_HOSTS: &str = "Switch 4 \"switch\"\n[1] \"one\"[1]\n[2] \"two\"[1]\n\nHca 1 \"one\"\n[1] \"switch\"[1]\n\nHca 1 \"two\"\n[1] \"switch\"[2]\n";

#[test]
fn ibsims_flags_and_scripts_work() {
    let folder = tempdir().unwrap();
    let (topology, script) = (folder.path().join("net"), folder.path().join("script"));
    fs::write(&topology, format!("{TWO_HOSTS}\ndo Unlink \"two\"\n")).unwrap();
    fs::write(&script, "\u{feff}baselid \"one\"[1] 7\r\nUnlink \"three\"\r\n# done\r\n").unwrap();
    let flags = "sim -s -N 16384 -S 2048 -P 131072 -L 0x1000 -M 64 -I -v";
    let mut served =
        Served::qpzero(&[&flags.split(' ').collect::<Vec<_>>()[..], &[topology.to_str().unwrap()]].concat());
    served.daemon.type_line(&format!("!{}", script.display()));
    served.daemon.wait_for("# done");
    assert!(served.daemon.output().contains("script:2: nodeid \"three\" not found"));
    let found = served.ours(&["ibnetdiscover"]).run().ok();
    assert!(found.contains("\"one\" lid 7") && !found.contains("\"two\""), "{found}");
    let switch = served.ours(&["smpquery", "-D", "switchinfo", "0,1"]).env("SIM_HOST", "one").run().ok();
    assert!(switch.contains("....4096\n") && switch.contains("....64\n"), "{switch}");
    served.daemon.type_line("q");
    served.daemon.finish().exits(0);
    assert!(!served.socket().exists());
}

#[test]
fn a_script_that_runs_itself_is_stopped() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    fs::write(served.folder().join("again"), "!again\n!again\n").unwrap();
    served.daemon.type_line("!again");
    served.daemon.type_line("# done");
    served.daemon.wait_for("# done");
    assert!(served.daemon.output().contains("does again run itself?"));
}

#[test]
fn what_cannot_be_served_is_refused_before_the_socket_appears() {
    let folder = tempdir().unwrap();
    let (topology, socket) = (folder.path().join("net"), folder.path().join("socket"));
    fs::write(&topology, format!("{TWO_HOSTS}\ndo Unlink \"three\"\n")).unwrap();
    for (arguments, cause) in [
        (&[topology.to_str().unwrap()][..], "do Unlink \"three\": nodeid \"three\" not found"),
        (&["-r", "demo"], "does not listen on UDP"),
        (&["-L", "50000", "demo"], "from 1 to 49152"),
    ] {
        let ran = qpzero(&["sim"]).args(arguments).env("QPZERO_SOCKET", &socket).run().exits(2);
        assert!(ran.stderr.contains(cause) && !socket.exists(), "{ran:?}");
    }
}

#[test]
fn an_unknown_host_is_named() {
    let served = Served::qpzero(&["sim", "demo"]);
    let ran = served.ours(&["doctor"]).env("SIM_HOST", "nobody").run().exits(2);
    assert!(ran.stderr.contains("SIM_HOST \"nobody\""), "{ran:?}");
}
