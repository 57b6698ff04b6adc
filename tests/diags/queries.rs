//! The tools that ask one port: ibstat, ibstatus, smpquery, smpdump, sminfo, ibaddr and ibping.

use serde_json::json;
use support::Run;

use crate::lab::{Lab, NAME_MAP, Simulator, combinations, on_both_simulators};

on_both_simulators!(before_any_subnet_manager, under_a_subnet_manager, from_a_switch, through_a_link);

const OPERATIONS: &[&str] = &["ni", "nd", "pi", "pie", "si", "pkeys", "sl2vl", "vlarb", "gi", "mepi"];

fn local_device(lab: &Lab) -> String {
    lab.stock("ibstat -l").ok().trim().into()
}

fn before_any_subnet_manager(simulator: Simulator) {
    let Some(lab) = Lab::cold(simulator) else { return };
    let device = local_device(&lab);
    lab.same(&combinations(&[&["ibstat"], &["", "-l", "-s", "-p"], &["", &device, &format!("{device} 1"), "nosuch"]]));
    lab.same(&combinations(&[&["smpquery -D"], OPERATIONS, &["0", "0,1 1"]]));
    lab.same(&format!(
        "ibstat {device} 9
        ibstat --list
        ibstat --nonsense
        smpquery
        smpquery ni
        smpquery nonsense 1
        smpquery -C {device} -P 1 -D ni 0,1
        smpquery -C nosuch -D ni 0
        smpquery -P 9 -D ni 0
        smpquery -t 0 -D ni 0
        smpquery -t soon -D ni 0
        smpquery -s 0 -D ni 0
        smpquery -t 100 ni 7
        smpquery -G ni 0x2c90000001000
        ibaddr
        ibaddr -D 0,1
        sminfo -t 100
        perfquery -t 100"
    ));
}

fn under_a_subnet_manager(simulator: Simulator) {
    let Some(lab) = Lab::managed(simulator, "-l 1 -Q") else { return };
    lab.write("names", NAME_MAP);
    lab.write("settings", "# Defaults\ntimeout=2000\nCA=nosuch\n");
    let places = ["{leaf1}", "{leaf2} 0", "{leaf2} 17", "{dual2} 2", "-G {gateway.guid} 1", "-D {slow.path}"];
    lab.same(&combinations(&[&["smpquery"], OPERATIONS, &places]));
    lab.same(&combinations(&[&["ibaddr"], &["", "-g", "-l", "-L", "-g -L"], &["", "-G {dual2.guid}", "-D 0,1 0"]]));
    lab.same(
        "ibstat
        smpquery NodeInfo {dual}
        smpquery PORTINFO {leaf1} 0x2 -x -K
        smpquery -DxK pi 0,1, 07
        smpquery -G -D ni 3,1
        smpquery -D -L -t 2000 -t 3000 ni {dual}
        smpquery --Dir --time=2000 ni 0,1
        smpquery -s {head} -G ni {twin1.guid}
        smpquery -y 0x1234 -e -v ni {twin1}
        smpquery --node-name-map names nd {leaf1}
        smpquery --node-name-map names nd {dual2}
        smpquery --node-name-map nosuch nd {dual}
        smpquery -z settings ni {dual}
        smpquery -z nosuch ni {dual}
        smpquery pi {leaf1} 9
        smpquery pkeys {leaf1} 9
        smpquery sl2vl {leaf1} 9
        smpquery ni 0
        smpquery ni 0xc000
        smpquery ni leaf
        smpquery -G ni 0x1234
        smpquery -G ni 0
        smpquery -t 100 ni 999
        smpquery -t 100 -D ni 0,1,4
        smpdump {leaf1} 0x15 2
        smpdump -D 0,1,2 17
        smpdump -s -D 0,1 0x10
        smpdump --string {slow} 16
        smpdump -D 0,1 0x15 9
        smpdump {leaf1}
        ibaddr {dual2} 2
        ibaddr 0
        ibaddr -t 100 999",
    );
    let without_activity = |text: &str| {
        let parts = text.split_once("count ").zip(text.split_once(" priority"));
        parts.map_or(text.into(), |((before, _), (_, after))| format!("{before}{after}"))
    };
    let sminfo = "sminfo\nsminfo {head}\nsminfo -D 0\nsminfo -G {head.guid}\nsminfo -t 100 {leaf1}\nsminfo 0";
    lab.same_after(sminfo, without_activity);

    let node = lab.json("smpquery ni {leaf2}", 0);
    assert_eq!(node["node_info"]["node_guid"], "0x0002c90000002000");
    assert_eq!((&node["node_info"]["node_type"], &node["node_info"]["port_count"]), (&json!("Switch"), &json!(20)));
    assert_eq!(lab.json("smpquery pi {leaf1} 3", 0)["port_info"]["width_active"], "1X");
    assert_eq!(lab.json("smpquery pi {dual}", 0)["port_info"]["m_key"], json!(null));
    assert_eq!(lab.json("smpquery pkeys {dual}", 0)["p_keys"][0], 0xffff);
    assert_eq!(lab.json("sminfo", 0)["state"], "SMINFO_MASTER");
    assert!(lab.json("smpquery si {dual}", 255)["error"].as_str().unwrap().contains("switch info query failed"));
}

fn from_a_switch(simulator: Simulator) {
    let Some(mut lab) = Lab::managed(simulator, "-o") else { return };
    lab.host = Some("leaf2");
    lab.same("ibstat\nibstat -p\nibaddr\nsmpquery -D ni 0\nsmpquery -D pi 0,4\nibtracert {leaf2} {slow}\nibnetdiscover -s -m");
    lab.host = Some("dual");
    lab.same("ibaddr\nibnetdiscover -s -m\niblinkinfo");
    if simulator == Simulator::Ours {
        // Stock learns of FDR10 from sysfs alone, which ibsim does not show.
        let stock = lab.stock("ibstat").ok();
        assert!(stock.contains("Rate: 40 (FDR10)\n"), "{stock}");
        assert_eq!(lab.ours("ibstat").ok(), stock);
    }
}

fn through_a_link(simulator: Simulator) {
    let Some(lab) = Lab::cold(simulator) else { return };
    for (tool, arguments) in [("smpquery", "-D ni 0,1"), ("smpquery", "ni 0"), ("ibstat", ""), ("dump_fts", "-n")] {
        let link = lab.served.folder().join(tool);
        let _ = std::os::unix::fs::symlink(support::qpzero_path(), &link);
        // The simulator's wrapper runs it, whichever that is.
        let (linked, stock) = (lab.stock(&format!("./{tool} {arguments}")), lab.stock(&format!("{tool} {arguments}")));
        assert_eq!(linked.status, stock.status, "{tool}: {}", linked.stderr);
        assert_eq!(linked.stdout, stock.stdout.replace("smpquery: iberror", "./smpquery: iberror"));
    }
}

#[test]
fn combined_routes() {
    let Some(lab) = Lab::managed(Simulator::Ours, "") else { return };
    lab.same(&combinations(&[&["smpquery -c"], OPERATIONS, &["{spine2} 0,2,2 1", "{leaf1} 0,5"]]));
    lab.same("smpquery -c ni {leaf1} 0\nsmpquery -c ni 0 0,1\nsmpquery -t 100 -c ni {leaf1} 0,4");
    assert_eq!(lab.json("smpquery -c nd {spine2} 0,2,2", 0)["name"], "twin HCA-1");
}

#[test]
fn a_socket_is_named_by_flag() {
    let Some(lab) = Lab::cold(Simulator::Ours) else { return };
    let run = |socket: &str| support::qpzero(&["smpquery", "-D", "nd", "0,1", "--socket", socket]).run();
    assert!(run(lab.served.socket().to_str().unwrap()).ok().ends_with(".leaf one\n"));
    let missing = lab.served.folder().join("missing");
    assert!(run(missing.to_str().unwrap()).exits(255).stderr.contains("missing"));
}

/// The stock script reads sysfs, so it gets a copy of what Linux would show there.
#[test]
fn ibstatus_lays_ports_out_as_the_stock_script_does() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    let device = local_device(&lab);
    let lid = format!("{:#x}", lab.expand("{head}").parse::<u16>().unwrap());
    let port = lab.served.folder().join(format!("sys/{device}/ports/1"));
    std::fs::create_dir_all(port.join("gids")).unwrap();
    for (file, content) in [
        ("gids/0", "fe80:0000:0000:0000:0002:c900:0000:a001"),
        ("lid", &lid),
        ("sm_lid", &lid),
        ("state", "4: ACTIVE"),
        ("phys_state", "5: LinkUp"),
        ("rate", "56 Gb/sec (4X FDR)"),
        ("link_layer", "InfiniBand"),
    ] {
        std::fs::write(port.join(file), format!("{content}\n")).unwrap();
    }
    let script = std::fs::read_to_string(lab.stock("which ibstatus").ok().trim()).unwrap();
    lab.write("ibstatus.sh", script.replace("/sys/class/infiniband", "sys"));
    for ports in [format!("{device}:1"), format!("{device}:7 {device}:1"), "nosuch".into()] {
        let (stock, ours) = (lab.stock(&format!("sh ibstatus.sh {ports}")), lab.ours(&format!("ibstatus {ports}")));
        assert_eq!(
            (ours.status, ours.stdout),
            (stock.status, stock.stdout.replace("(sys/", "(/sys/class/infiniband/"))
        );
    }
    assert!(lab.ours("ibstatus").ok().starts_with(&lab.ours(&format!("ibstatus {device}:1")).ok()));
}

#[test]
fn either_ibping_answers_the_other() {
    let Some(lab) = Lab::managed(Simulator::Ours, "") else { return };
    let without_times = |text: &str| {
        let line = |line: &str| line.split("time ").next().unwrap().split("max = ").next().unwrap().to_owned();
        text.split('\n').map(line).collect::<Vec<_>>().join("\n")
    };
    lab.same_after("ibping -t 50 -f -c 2 {twin1}\nibping\nibping 0", without_times);
    let pongs = [(true, "twin1"), (false, "slow")].map(|(stock, node)| {
        let _server = lab.command(stock, "ibping -S").env("SIM_HOST", node).start();
        let answered = || lab.json(&format!("ibping -t 100 -f -c 1 {{{node}}}"), 0)["received"] == 1;
        support::wait_until("the server answers", answered);
        lab.same_after(&format!("ibping -f -c 20 -G {{{node}.guid}}\nibping -c 1 {{{node}}}"), without_times);
        lab.stock(&format!("ibping -f -c 1 {{{node}}}")).ok().split(" (Lid").next().unwrap().to_owned()
    });
    assert_eq!(pongs[0], pongs[1]);

    let _server = lab.command(false, "ibping -S").env("SIM_HOST", "slow").start();
    let mut client = lab.command(false, "ibping {slow}").start();
    client.wait_for("Pong from");
    assert!(client.stop().ok().contains("ibping statistics"));
}
