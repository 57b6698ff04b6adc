//! Cables, sensors and firmware. The demo's switches offer registers, and its hosts only the SMP for cables.

use mad::mellanox::{CableInfo, MODULE_ADDRESS};
use mad::{Address, Attribute, DirectedPath, Packet, Pipeline, method};
use serde_json::{Value, json};
use support::{Run, have};

use crate::patient::{Patient, Verdict};

fn entry<'a>(verdict: &'a Verdict, list: &str, node: &str, port: u8) -> &'a Value {
    let all = verdict.json["hardware"][list].as_array().unwrap();
    all.iter().find(|entry| entry["node"] == node && entry["port"] == port).unwrap_or(&Value::Null)
}

#[test]
fn both_ends_of_a_cable_name_it_in_either_standard() {
    for topology in ["demo", "demo,rate=4xNDR"] {
        let mut patient = Patient::up(topology);
        patient.console(r#"Cable "leaf-1"[3] vendor "Acme" part "X-9" serial "A1" length 30 temperature 55.5 rx -3"#);
        let verdict = patient.doctor("");
        assert_eq!(verdict.json["hardware"]["cables"].as_array().unwrap().len(), 66);
        let [near, far] = [("leaf-1", 3), ("host-3", 1)].map(|(node, port)| entry(&verdict, "cables", node, port));
        for end in [near, far] {
            let named = json!([end["vendor"], end["part"], end["serial"], end["medium"], end["length_meters"]]);
            assert_eq!(named, json!(["Acme", "X-9", "A1", "optical", 30.0]), "{topology}");
        }
        assert_eq!([&near["celsius"], &far["celsius"]], [55.5, 41.0]);
        assert_eq!(near["receive_milliwatts"], json!([0.5012, 0.7943, 0.7943, 0.7943]));
        assert_eq!(entry(&verdict, "cables", "host-2", 1)["celsius"], Value::Null);
        assert!(verdict.of("cable").is_empty());

        patient.console("Cable \"leaf-1\"[5] rx -11\nCable \"host-4\"[1] tx -12\nCable \"leaf-2\"[6] temperature 85");
        let verdict = patient.doctor("");
        verdict.names(("cable", "warning"), "-11.0 dBm, beyond its warning threshold of -10.0 dBm", &["leaf-1:5"]);
        verdict.names(("cable", "error"), "send too little light", &["host-4:1"]);
        verdict.names(("cable", "error"), "85.0 °C, beyond its alarm threshold of 80.0 °C", &["leaf-2:6"]);
    }
}

#[test]
fn a_hot_switch_a_slow_fan_and_mixed_firmware_are_named() {
    let mut patient = Patient::up("demo");
    patient.console("Temperature \"spine-1\" 110\nFan \"leaf-2\" 3 900\nFirmware \"host-5\" 2.40.7000");
    let verdict = patient.doctor("");
    verdict.names(("temperature", "error"), "is at 110 °C; its limit is 105 °C", &["spine-1:0"]);
    verdict.names(("fan", "warning"), "fan 3 turns at 900 rpm", &["leaf-2:0"]);
    verdict.names(("firmware", "info"), "2.42.5000 on 15 nodes, 2.40.7000 on 1 node", &["host-5:1"]);
    let listed = patient.ours("doctor --interval 0 --inventory").run().exits(1).stdout;
    assert!(listed.contains("48 °C, fans at 6200 6200 900 6200 rpm") && listed.contains("copper, 2 m"), "{listed}");
    let unread = patient.doctor("--no-hardware");
    assert!(unread.of("fan").is_empty() && unread.json["hardware"]["cables"] == json!([]));

    if have(&["vendstat"]) {
        let device = entry(&verdict, "devices", "host-5", 1);
        let stock = patient.stock(&format!("vendstat -N {}", device["lid"])).run().ok();
        let psid = format!("fw_psid:     '{}'\n", device["psid"].as_str().unwrap());
        for line in ["hw_dev_id:   0x1003\n", "fw_version:  02.40.7000\n", &psid] {
            assert!(stock.contains(line), "{stock}");
        }
    }
}

#[test]
fn a_device_that_offers_nothing_or_stays_silent_is_no_fault() {
    let mut patient = Patient::cold("demo");
    let _manager = patient.manage(patient.ours("sm -s 0 -f sm.log"));
    patient.console("Firmware \"leaf-1\" none\nCable \"leaf-2\"[1] none\nError \"host-9\" 100 0xff60");
    patient.console("Error \"leaf-4\" 100 0x51");
    let verdict = patient.doctor("-t 100");
    verdict.is_sound();
    let has_cable = |(node, port)| !entry(&verdict, "cables", node, port).is_null();
    assert_eq!([("leaf-1", 2), ("leaf-2", 1), ("host-9", 1)].map(has_cable), [false; 3]);
    // The SMP stands in for registers that do not answer.
    assert!(has_cable(("leaf-4", 1)) && entry(&verdict, "devices", "leaf-4", 0)["sensors"] == json!([]));
}

/// The bytes of `struct mlx4_cable_info`, as Linux sends them to its own adapter.
#[test]
fn the_simulator_answers_linuxs_request_for_a_module() {
    let patient = Patient::cold("demo");
    let mut port =
        client::open(&client::Selector { socket: Some(patient.served.socket()), ..Default::default() }).unwrap();
    let mut ask = |offset: u8, size: u8| {
        let mut request = Packet::directed(method::GET, CableInfo::ID, 0, &DirectedPath::default());
        request.data_mut()[..8].copy_from_slice(&[MODULE_ADDRESS, 0, 0, offset, 0, 0, 0, size]);
        Pipeline::new(&mut *port).ask(Address::DIRECTED, request).unwrap().unwrap().packet()
    };
    assert_eq!(&ask(148, 16).data()[16..32], b"Simulated       ");
    assert_eq!([ask(250, 7).status(), ask(0, 0).status(), ask(0, 49).status()], [0x600; 3]);
}
