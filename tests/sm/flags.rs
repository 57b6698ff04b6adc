//! The command line of `qpzero sm`, and what `-c` checks and writes.

use std::fs;
use std::process::Command;

use support::{Ran, Run, TempDir, qpzero};

struct Folder(TempDir);

impl Folder {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = support::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    fn run(&self, mut command: Command, flags: &str) -> Ran {
        command.args(flags.split_whitespace()).current_dir(self.0.path()).run()
    }

    fn sm(&self, flags: &str) -> Ran {
        self.run(qpzero(&["sm"]), flags)
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.path().join(name)).ok()
    }

    /// The settings that a command writes with `-c`, if it takes the flags.
    fn written(&self, command: Command, flags: &str) -> Option<sm::Config> {
        let _ = fs::remove_file(self.0.path().join("out"));
        self.run(command, &format!("-F base -c out {flags}"));
        Some(sm::Config::parse("out", &self.read("out")?).unwrap().0)
    }
}

fn opensm() -> Command {
    let mut command = Command::new("opensm");
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command
}

#[test]
fn flags_mean_what_they_mean_to_stock_opensm() {
    if !support::have(&["opensm"]) {
        return;
    }
    // The first two differ by default.
    let base = "max_wire_smps 4\ndump_files_dir /tmp\npartition_config_file none\nqos_policy_file none\n";
    let folder = Folder::new(&[("base", base), ("none", "#\n"), ("os", "#\n"), ("-x", "#\n")]);
    let taken = "-qos|-daemon|-inactive|-reassign_lids|-once|-priority 3|-maxsmps 8|-smkey 5|-console off|-qos -daemon|\
                 -priority=3|--priority=3|--pri 3|-pri 3|-p3|-p 3 -p 4|-rea|-er|-eQ|-oBI|-Qp7|-rl2|-l 2|-lm 2|-ke|-k 1f|\
                 -D 0x43|-D0x43|-D=0x43|-v|-vv|-verb|-v -D 1|-D 1 -v|-V -D 3|-V|--V|-Pconfig os|-Pos|-P -x|-Yos|-qoff|\
                 -qos_p os|-f -|-f=x|-log_file=a=b|-d0|-d 3|-d0 -d3|-debug 2|-g 2c9|-guid 0x2c9|-subnet_prefix fe81|\
                 -sw 5|-s5|-t 9|-ret 1|-honor|-x|-no_part|-Z in|-allow|-sm_sl 2|-Rupdn|-conn|-A|-L 7|-log_p a|\
                 -consoli|-sadb x|-O x|-dimn x|--cc_key 0|-qos --";
    let refused = "-re|-ve|-p=3|--q|--qo|-con off|-qos=1|--once=1|-priority|-banana|--banana|-Qb|-ro x";
    let is_refused = |flags| refused.split('|').any(|refused| refused == flags);
    for flags in taken.split('|').chain(refused.split('|')) {
        let [stock, ours] = [opensm(), qpzero(&["sm"])].map(|command| folder.written(command, flags));
        assert_eq!([stock.is_none(), ours.is_none()], [is_refused(flags); 2], "{flags}");
        if let Some((stock, ours)) = stock.zip(ours) {
            assert_eq!(ours.differences(&stock), [], "{flags}");
        }
    }
}

#[test]
fn our_own_flags_are_read_beside_opensms() {
    let folder = Folder::new(&[]);
    folder.sm("-F /dev/null -keep-qos --keep --sock nowhere -J pid -c /dev/null").exits(0);
    assert!(folder.sm("-re").exits(2).stderr.contains("ambiguous; it could be --reassign_lids, --retries"));
    assert!(["-?", "-h", "-help"].iter().all(|flag| folder.sm(flag).ok().contains("--create-config")));
}

#[test]
fn create_config_fails_and_writes_nothing_when_a_start_would_fail() {
    let broken = "Default=0x7fff : ALL=full\nred=0xzz : ALL;\n";
    let folder = Folder::new(&[("broken", broken), ("out", "earlier")]);
    for (flags, cause) in [
        ("-P broken", "broken:2"),
        ("-P gone", "cannot read gone"),
        ("-Q -Y broken", "broken:1"),
        ("-R updn -a broken", "broken:1"),
        ("-R file -U broken", "no tables found"),
        ("-f gone/log", "cannot write gone/log"),
        ("-J .", "it is a folder"),
    ] {
        let said = folder.sm(&format!("-F /dev/null -c out {flags}")).exits(2).stderr;
        assert!(said.contains("would not start") && said.contains(cause), "{said}");
        assert_eq!(folder.read("out").unwrap(), "earlier");
    }
}

#[test]
fn create_config_onto_the_file_that_it_read_keeps_all_that_the_flags_leave() {
    let text = "# ours\r\nsm_priority 1\r\n  SM_PRIORITY 2 # rack 7\r\nar_mode 3\r\n\r\nrouting_engine ar_updn\r\n";
    let folder = Folder::new(&[("a.conf", text)]);
    std::os::unix::fs::symlink("a.conf", folder.0.path().join("link")).unwrap();
    folder.sm("-F a.conf -c a.conf").exits(0);
    assert_eq!(folder.read("a.conf").unwrap(), text);
    folder.sm("-F a.conf -c link -p 9 -l 1 -perfmgr").exits(0);
    let expected = text.replace("SM_PRIORITY 2", "sm_priority 9") + "lmc 1\r\nperfmgr TRUE\r\n";
    assert_eq!(folder.read("a.conf").unwrap(), expected);

    let latin_1 = b"# caf\xe9\nlmc 1\n";
    fs::write(folder.0.path().join("a.conf"), latin_1).unwrap();
    assert!(folder.sm("-F a.conf -c a.conf -l 2").exits(2).stderr.contains("write to another file"));
    assert_eq!(fs::read(folder.0.path().join("a.conf")).unwrap(), latin_1);
}

#[test]
fn create_config_shows_what_would_run_and_first_what_the_site_chose() {
    let config = "force_link_speed_ext2 7\nar_mode 3\nperfmgr FALSE\nscatter_ports 8\nvs_key 0x5ec2e7\n\
                  routing_engine ar_updn,ftre,minhop\noffsweep_balancing_window 60\n";
    let ran = Folder::new(&[("a", config)]).sm("-F a -c /dev/stdout").exits(0);
    assert!(ran.stdout.contains("\nrouting_engine auto,minhop\n"), "{ran:?}");
    let expected = [
        "WARN routing engine ar_updn is not built in; auto takes its place",
        "WARN unknown routing engine \"ftre\" would be skipped",
        "WARN a:4: scatter_ports 8 has no effect; OpenSM's default is 0",
        "WARN a:7: offsweep_balancing_window 60 has no effect; NVIDIA's default is 180",
        "WARN no effect: ar_mode 3, vs_key",
        "INFO no effect, but off or as by default: force_link_speed_ext2, perfmgr",
    ];
    assert_eq!(ran.stderr.lines().map(str::trim).collect::<Vec<_>>(), expected);
}

#[test]
fn stock_opensms_defaults_get_no_warning() {
    if support::have(&["opensm"]) {
        let folder = Folder::new(&[]);
        folder.run(opensm(), "-F /dev/null -c stock");
        let said = folder.sm("-F stock -c /dev/null").exits(0).stderr;
        assert!(said.contains("perfmgr_redir") && !said.contains("WARN"), "{said}");
    }
}

#[test]
fn a_site_on_nvidias_manager_gets_a_report_that_can_be_read() {
    let Some(file) = support::field("opensm/fasrc-mlnx.conf") else { return };
    let config = fs::read_to_string(file).unwrap().replace("<%= @sm_priority %>", "5");
    let ran = Folder::new(&[("a", &config)]).sm("-F a -c /dev/stdout").exits(0);
    assert!(ran.stdout.contains("\nrouting_engine auto\n") && !ran.stderr.contains("did you mean"), "{ran:?}");
    assert!(ran.stderr.lines().all(|line| line.len() < 160), "{ran:?}");
    let place = |key| ran.stderr.find(key).unwrap();
    assert!(["ar_updn", "scatter_ports", "sharp_enabled", "force_link_speed_ext2"].map(place).is_sorted());
}

#[test]
fn a_policy_full_of_doubts_does_not_flood_the_log() {
    let folder = Folder::new(&[("p", &"red=0x11, banana: ALL;\n".repeat(500))]);
    let said = folder.sm("-F /dev/null -P p -c /dev/null").exits(0).stderr;
    assert!(said.lines().count() == 101 && said.ends_with("p:101: further warnings are not shown\n"), "{said}");
}

#[test]
fn create_config_refuses_a_value_that_would_not_read_back() {
    let folder = Folder::new(&[("out", "lmc 1\n")]);
    for read in ["/dev/null", "out"] {
        let said = folder.sm(&format!("-F {read} -f log#1 -c out")).exits(2).stderr;
        assert!(said.contains("log_file has a # or a line break"), "{said}");
    }
    assert!(folder.sm("-F out -c /dev/stdout").ok().contains("\nlmc 1\n"));
}
