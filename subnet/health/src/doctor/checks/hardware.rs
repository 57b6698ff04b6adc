//! `cable`, `temperature`, `fan` and `firmware`.

use std::collections::BTreeMap;

use fabric::Topology;

use crate::doctor::finding::{Check, Finding, Findings, Severity, count};
use crate::hardware::{Alarm, Cable, Device, Hardware, Quantity, dbm};

const AIR: &str = "Check the fans, the airflow and the temperature of the room.";

pub fn check(topology: &Topology, hardware: &Hardware, findings: &mut Findings) {
    for cable in &hardware.cables {
        cable.module.alarms.iter().for_each(|alarm| findings.add(of_alarm(topology, cable, alarm)));
    }
    for Device { port, sensors, fans, .. } in &hardware.devices {
        let name = || topology.node_name(port.node);
        for sensor in sensors.iter().filter(|sensor| sensor.celsius >= sensor.limit_celsius) {
            let (index, is, limit) = (sensor.sensor, sensor.celsius, sensor.limit_celsius);
            let evidence = format!("{}: sensor {index} is at {is:.0} °C; its limit is {limit:.0} °C", name());
            let finding = Finding::new(Check::Temperature, Severity::Error, "devices are too hot", AIR);
            findings.add(finding.at(topology, [*port]).because([evidence]));
        }
        for fan in fans.iter().filter(|fan| fan.too_slow) {
            let finding =
                Finding::new(Check::Fan, Severity::Warning, "fans are too slow", "Reseat or replace the fan unit.");
            let evidence = format!("{}: fan {} turns at {} rpm", name(), fan.fan, fan.rpm);
            findings.add(finding.at(topology, [*port]).because([evidence]));
        }
    }
    check_firmware(topology, &hardware.devices, findings);
    if hardware.cut_short {
        let summary = "the time for reading cables and sensors ran out, so some are unchecked";
        findings.add(Finding::new(Check::Cable, Severity::Info, summary, "Look for nodes that answer slowly."));
    }
}

fn of_alarm(topology: &Topology, cable: &Cable, &Alarm { quantity, severity, value, threshold }: &Alarm) -> Finding {
    let (summary, remedy) = match (quantity, value > threshold) {
        (Quantity::Temperature, true) => ("modules are too hot", AIR),
        (Quantity::Temperature, false) => ("modules are too cold", AIR),
        (Quantity::ReceivePower, true) => ("modules receive too much light", "Check that both ends are of one kind."),
        (Quantity::ReceivePower, false) => (
            "modules receive too little light",
            "Clean the connectors and look for a bent fibre. If that does not help, replace the cable.",
        ),
        (Quantity::TransmitPower, true) => ("modules send too much light", "Replace the module."),
        (Quantity::TransmitPower, false) => ("modules send too little light", "Replace the module."),
    };
    let [is, limit] = [value, threshold].map(|figure| match quantity {
        Quantity::Temperature => format!("{figure:.1} °C"),
        _ => format!("{:.1} dBm", dbm(figure)),
    });
    let level = if severity == Severity::Error { "alarm" } else { "warning" };
    let evidence = format!("{}: {is}, beyond its {level} threshold of {limit}; {}", cable.place, cable.module);
    Finding::new(Check::Cable, severity, summary, remedy).at(topology, [cable.port]).because([evidence])
}

/// Boards with different PSIDs get different images, often of different versions, so only like boards are compared.
fn check_firmware(topology: &Topology, devices: &[Device], findings: &mut Findings) {
    let mut boards: BTreeMap<_, BTreeMap<&str, Vec<&Device>>> = BTreeMap::new();
    for device in devices {
        boards.entry((&device.device_id, &device.psid)).or_default().entry(&device.firmware).or_default().push(device);
    }
    for ((device_id, psid), versions) in boards.into_iter().filter(|(_, versions)| versions.len() > 1) {
        let mut versions: Vec<_> = versions.into_iter().rev().collect();
        versions.sort_by_key(|(_, devices)| std::cmp::Reverse(devices.len()));
        let tally = versions.iter().map(|(version, devices)| format!("{version} on {}", count(devices.len(), "node")));
        let summary =
            format!("device {device_id} with PSID {psid} has mixed firmware: {}", Vec::from_iter(tally).join(", "));
        let odd = || versions[1..].iter().flat_map(|(_, devices)| devices);
        let evidence = odd().map(|device| format!("{} runs {}", topology.node_name(device.port.node), device.firmware));
        let finding = Finding::new(Check::Firmware, Severity::Info, summary, "Bring like devices to one version.");
        findings.add(finding.at(topology, odd().map(|device| device.port)).because(evidence));
    }
}
