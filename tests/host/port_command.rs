//! `qpzero port` on a folder shaped like a Linux host. The real driver judges it in tests/guest_host.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use support::{Ran, Run, TempDir, qpzero};

const CARD: &str = "sys/bus/pci/devices/0000:0b:00.0";
const CONFIG: &str = "etc/qpzero.toml";

struct Host(TempDir);

impl Host {
    /// A ConnectX-3 that came up as Ethernet.
    fn new() -> Self {
        let host = Self(support::tempdir().unwrap());
        host.add_card(CARD, "0x1003", "mlx4_core", "mlx4_0");
        host.write(&format!("{CARD}/mlx4_port1"), "eth\n");
        host.write(&format!("{CARD}/mlx4_port2"), "auto (eth)\n");
        host.write("sys/class/infiniband/mlx4_0/node_guid", "0002:c903:00a1:b2c0\n");
        host.write(CONFIG, "");
        host
    }

    fn add_card(&self, folder: &str, device: &str, driver: &str, name: &str) {
        self.write(&format!("{folder}/vendor"), "0x15b3\n");
        self.write(&format!("{folder}/device"), device);
        self.write(&format!("{folder}/infiniband/{name}/uevent"), "");
        std::os::unix::fs::symlink(format!("../drivers/{driver}"), self.path(folder).join("driver")).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn configure(&self, card: &str, ports: &str) {
        self.write(CONFIG, &format!("[[card]]\nmatch = \"{card}\" # ours\nports = {ports}\n"));
    }

    fn types(&self) -> String {
        [1, 2].map(|port| self.read(&format!("{CARD}/mlx4_port{port}")).trim().to_owned()).join("/")
    }

    fn port(&self, arguments: &[&str]) -> Ran {
        qpzero(&["port", "--root", "."]).args(arguments).current_dir(self.0.path()).run()
    }
}

#[test]
fn apply_makes_the_change_once_and_is_then_silent() {
    for name in ["*", "0B:00.0", "0x0002c90300a1b2c0", "mlx4_0"] {
        let host = Host::new();
        host.configure(name, r#"["InfiniBand", "ib"]"#);
        assert_eq!(host.port(&["apply"]).ok(), "0000:0b:00.0 (mlx4_0): eth/auto (eth) -> ib/ib\n");
        assert_eq!(host.types(), "ib/ib");

        // Any write would add the newline.
        host.write(&format!("{CARD}/mlx4_port1"), "ib");
        let again = host.port(&["apply"]).exits(0);
        assert_eq!(again.stdout + &again.stderr + &host.read(&format!("{CARD}/mlx4_port1")), "ib");
    }
}

#[test]
fn a_dry_run_shows_the_writes_and_makes_none() {
    let host = Host::new();
    host.write("mlx4.conf", "\u{feff}# rdma-core\r\n0b:00.0 IB Ethernet\r\n");
    let plan = host.port(&["apply", "--config", "mlx4.conf", "--dry-run"]).ok();
    let line = |to, port| format!("0000:0b:00.0 (mlx4_0): would write {to} to /{CARD}/mlx4_port{port}\n");
    assert_eq!(plan, line("ib", 1) + &line("eth", 2));
    assert!(host.port(&["set", "ib", "ib", "--save", "--dry-run"]).ok().contains("would save"));
    assert_eq!((host.types().as_str(), host.read(CONFIG).as_str()), ("eth/auto (eth)", ""));
}

#[test]
fn a_typo_anywhere_changes_nothing() {
    let host = Host::new();
    host.write("mlx4.conf", "0b:00.0 ib ib\n0c:00.0 ib eht\n");
    let message = host.port(&["apply", "--config", "mlx4.conf"]).exits(2).stderr;
    assert!(message.contains("mlx4.conf:2: unknown port type \"eht\"; did you mean \"eth\"?"), "{message}");
    for (arguments, hint) in [
        (&["set", "infinband", "ib"][..], "did you mean \"infiniband\"?"),
        (&["set", "mlx4_1", "ib"], "this host has 0000:0b:00.0 (mlx4_0)"),
        (&["set", "mlx4_0"], "one type for each port"),
        (&["apply", "--config", "absent"], "absent: cannot read it"),
        (&["set", "ib", "ib", "--save", "--config", "absent/file"], "cannot write it"),
        (&["set", "ib", "ib", "--persist", "--yes"], "nothing was changed"),
    ] {
        let message = host.port(arguments).exits(2).stderr;
        assert!(message.contains(hint), "{message}");
    }
    assert_eq!(host.types(), "eth/auto (eth)");
}

#[test]
fn an_absent_card_is_reported_and_spares_the_others() {
    let host = Host::new();
    host.write("mlx4.conf", "0c:00.0 eth eth\n0b:00.0 ib eth\n");
    let ran = host.port(&["apply", "--config", "mlx4.conf"]).exits(1);
    assert!(ran.stderr.contains("mlx4.conf:1: no card matches 0000:0c:00.0"), "{}", ran.stderr);
    assert_eq!(host.types(), "ib/eth");
}

#[test]
fn a_single_port_card_fits_the_wildcard_but_not_two_types_of_its_own() {
    let host = Host::new();
    fs::remove_file(host.path(&format!("{CARD}/mlx4_port2"))).unwrap();
    host.configure("mlx4_0", r#"["ib", "ib"]"#);
    assert!(host.port(&["apply"]).exits(2).stderr.contains("qpzero.toml:2: 0000:0b:00.0 (mlx4_0) has 1 port"));
    host.configure("*", r#"["ib", "ib"]"#);
    assert!(host.port(&["apply"]).ok().ends_with("eth -> ib\n"));
}

#[test]
fn set_saves_on_request_and_else_says_that_the_config_will_win() {
    let host = Host::new();
    host.configure("mlx4_0", r#"["eth", "eth"] # why"#);
    assert!(host.port(&["set", "ib/eth"]).exits(0).stderr.contains("qpzero.toml:2: says eth/eth"));
    host.port(&["set", "0b:00.0", "ib", "--save"]).ok();
    assert_eq!(host.read(CONFIG), "[[card]]\nmatch = \"mlx4_0\" # ours\nports = [\"ib\", \"eth\"] # why\n");
    assert_eq!(host.types(), "ib/eth");
}

#[test]
fn set_spares_the_other_port_while_it_is_in_use_and_apply_does_not_ask() {
    let with_interface = |attribute: &str, value| {
        let host = Host::new();
        host.write(&format!("{CARD}/net/eth1/flags"), "0x1003\n");
        host.write(&format!("{CARD}/net/eth1/{attribute}"), value);
        host
    };
    for host in [with_interface("dev_port", "1\n"), with_interface("dev_id", "0x1\n"), with_interface("mtu", "")] {
        for arguments in [&["ib"][..], &["ib", "eth", "--save"], &["ib", "auto", "--dry-run"]] {
            let refusal = host.port(&[&["set"], arguments].concat()).exits(2).stderr;
            assert!(refusal.contains("port 2, which is in use: the interface eth1 is up"), "{refusal}");
        }
        assert_eq!((host.types().as_str(), host.read(CONFIG).as_str()), ("eth/auto (eth)", ""));
        host.port(&["set", "ib", "--force"]).ok();
        assert_eq!(host.types(), "ib/auto (eth)");
    }

    // Its own port changes, or no port closes.
    for types in ["eth/ib", "ib/ib", "eth/eth"] {
        let host = with_interface("dev_port", "1\n");
        host.port(&["set", types]).ok();
        assert_eq!(host.types(), types);
    }
    let host = with_interface("dev_port", "1\n");
    host.configure("*", r#"["ib", "eth"]"#);
    host.port(&["apply"]).ok();
    assert_eq!(host.types(), "ib/eth");
}

#[test]
fn set_spares_a_verbs_program_and_does_not_wait_for_a_subnet_manager() {
    for (class, node, status) in [("infiniband_verbs", "uverbs0", 2), ("infiniband_mad", "issm1", 0)] {
        let host = Host::new();
        host.write(&format!("{CARD}/{class}/{node}/dev"), "");
        host.write("proc/70/comm", "program\n");
        fs::create_dir(host.path("proc/70/fd")).unwrap();
        std::os::unix::fs::symlink(format!("/dev/infiniband/{node}"), host.path("proc/70/fd/3")).unwrap();
        let said = host.port(&["set", "ib"]).exits(status).stderr;
        assert_eq!(said.contains("program (process 70)"), status == 2, "{said}");
    }
}

/// Adds a dual-port ConnectX-5 that came up as Ethernet, and a virtual function of it.
fn add_mlx5(host: &Host) {
    for (function, device) in ["0x1017", "0x1017", "0x1018"].into_iter().enumerate() {
        let name = format!("mlx5_{function}");
        host.add_card(&format!("sys/bus/pci/devices/0000:5e:00.{function}"), device, "mlx5_core", &name);
        host.write(&format!("sys/class/infiniband/{name}/ports/1/link_layer"), "Ethernet\n");
    }
}

#[test]
fn an_mlx5_function_is_told_what_changes_its_type() {
    let host = Host::new();
    add_mlx5(&host);
    for (arguments, words) in [
        (&["set", "ib"][..], "name one card"),
        (&["set", "mlx5_1", "ib", "--save"], "run `qpzero port set 0000:5e:00.1 ib --persist`, then reboot"),
        (&["set", "mlx5_0", "ib", "ib", "--persist"], "each port of this card is a PCI function of its own"),
        (&["set", "mlx5_0", "auto", "--save"], "choose ib or eth"),
        (&["set", "mlx5_2", "ib", "--persist"], "the type of its physical function"),
    ] {
        let complaint = host.port(arguments).exits(2).stderr;
        assert!(complaint.contains(words), "{complaint}");
    }
    assert_eq!(host.port(&["set", "mlx5_0", "eth"]).ok() + &host.read(CONFIG), "");
}

#[test]
fn a_star_gives_its_second_type_to_a_second_function_and_none_to_a_virtual_one() {
    let host = Host::new();
    add_mlx5(&host);
    host.configure("*", r#"["eth", "ib"]"#);
    let complaints = host.port(&["apply"]).exits(1).stderr;
    assert_eq!(complaints.lines().count(), 1, "{complaints}");
    assert!(complaints.contains("qpzero.toml:2: 0000:5e:00.1 (mlx5_1) is eth, not ib"), "{complaints}");
    assert_eq!(host.types(), "eth/ib");
    assert!(!host.port(&["show"]).ok().contains("mlx5_2"));
}

#[test]
fn the_second_function_of_a_bond_has_the_type_of_its_interface() {
    let host = Host::new();
    add_mlx5(&host);
    fs::remove_dir_all(host.path("sys/bus/pci/devices/0000:5e:00.1/infiniband")).unwrap();
    host.write("sys/bus/pci/devices/0000:5e:00.1/net/eth1/type", "1\n");
    host.configure("5e:00.1", r#"["eth"]"#);
    assert_eq!(host.port(&["apply"]).exits(0).stderr, "");
}

#[test]
fn show_points_out_competing_settings() {
    let host = Host::new();
    host.configure("*", r#"["ib"]"#);
    host.write(
        "etc/modprobe.d/mlx4.conf",
        "#options mlx4_core port_type_array=1\noptions mlx4-core \\\n port_type_array=2,2\n",
    );
    host.write("usr/lib/modprobe.d/mlx4.conf", "options mlx4_core port_type_array=1,1\n");
    host.write("etc/modprobe.d/mlx4.conf.old", "options mlx4_core port_type_array=1,1\n");
    host.write("proc/cmdline", "ro mlx4_core.port_type_array=1,2 quiet\n");
    host.write("etc/rdma/mlx4.conf", "0000:0c:00.0 ib ib\n0000:0b:00.0 eth eth\n");
    let report: Value = serde_json::from_str(&host.port(&["show", "--json"]).ok()).unwrap();
    let competing = [
        "./etc/modprobe.d/mlx4.conf:3: port_type_array=2,2",
        "./proc/cmdline:1: mlx4_core.port_type_array=1,2",
        "./etc/rdma/mlx4.conf:2: eth/eth",
    ];
    assert_eq!(report["cards"][0]["competing"], json!(competing));
    let port = |number, sensing, configured: Option<&str>| json!({"number": number, "type": "eth", "sensing": sensing, "configured": configured, "supported": null, "flash": null});
    assert_eq!(report["cards"][0]["ports"], json!([port(1, false, Some("ib")), port(2, true, None)]));

    let text = host.port(&["show", "--config", "etc/rdma/mlx4.conf"]).ok();
    assert!(text.starts_with("0000:0b:00.0  mlx4_0  0x0002c90300a1b2c0  driver mlx4_core\n"), "{text}");
    assert!(
        text.contains("  2     auto (eth)  eth ") && text.contains(competing[0]) && !text.contains("rdma"),
        "{text}"
    );
}
