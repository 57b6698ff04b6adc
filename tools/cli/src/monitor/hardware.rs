//! The metrics of cables, sensors and firmware.

use std::fmt;

use daemon::http::label_value;
use health::doctor::{NamedPort, Severity};
use health::hardware::{Cable, Device, Module};
use health::monitor::Inventory;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::gauge::ConstGauge;

use super::metrics::{Labels, family, single};

fn of_node(place: &NamedPort, more: &[(&'static str, &str)]) -> Labels {
    let own = [("node_guid", place.node_guid.as_str()), ("node", &place.node)];
    own.iter().chain(more).map(|(name, value)| (*name, label_value(value))).collect()
}

fn of_port(place: &NamedPort, more: &[(&'static str, &str)]) -> Labels {
    of_node(place, &[&[("port", place.port.to_string().as_str())], more].concat())
}

fn gauges(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl Iterator<Item = (Labels, f64)>,
) -> fmt::Result {
    family(encoder, (name, help), samples.map(|(labels, value)| (labels, ConstGauge::new(value))))
}

pub fn encode(encoder: &mut DescriptorEncoder, inventory: &Inventory) -> fmt::Result {
    let age = ConstGauge::new(inventory.taken.elapsed().as_secs_f64());
    single(encoder, "hardware_age_seconds", "Time since cables, sensors and firmware were last read.", age)?;
    encode_devices(encoder, &inventory.hardware.devices)?;
    encode_cables(encoder, &inventory.hardware.cables)
}

fn encode_devices(encoder: &mut DescriptorEncoder, devices: &[Device]) -> fmt::Result {
    let versions = devices.iter().map(|Device { place, device_id, psid, firmware, .. }| {
        (of_node(place, &[("device_id", device_id), ("psid", psid), ("version", firmware)]), ConstGauge::new(1i64))
    });
    family(encoder, ("node_firmware_info", "The node's board and firmware."), versions)?;
    let sensors = devices.iter().flat_map(|Device { place, sensors, .. }| {
        sensors.iter().map(|sensor| (of_node(place, &[("sensor", &sensor.sensor.to_string())]), sensor))
    });
    let now = sensors.clone().map(|(labels, sensor)| (labels, sensor.celsius));
    gauges(encoder, "node_temperature_celsius", "Sensor 0 is the chip's own.", now)?;
    let limits = sensors.map(|(labels, sensor)| (labels, sensor.limit_celsius));
    gauges(encoder, "node_temperature_limit_celsius", "From here on the device is too hot.", limits)?;
    let fans = devices.iter().flat_map(|Device { place, fans, .. }| {
        fans.iter().map(|fan| (of_node(place, &[("fan", &fan.fan.to_string())]), fan))
    });
    let speeds = fans.clone().map(|(labels, fan)| (labels, ConstGauge::new(i64::from(fan.rpm))));
    family(encoder, ("node_fan_rpm", "Revolutions per minute."), speeds)?;
    let slow = fans.map(|(labels, fan)| (labels, ConstGauge::new(i64::from(fan.too_slow))));
    family(encoder, ("node_fan_too_slow", "Whether the fan is below its switch's limit."), slow)
}

fn encode_cables(encoder: &mut DescriptorEncoder, cables: &[Cable]) -> fmt::Result {
    let described = cables.iter().map(|Cable { place, module, .. }| {
        let Module { vendor, part, serial, medium, .. } = module;
        let labels =
            of_port(place, &[("vendor", vendor), ("part", part), ("serial", serial), ("medium", medium.name())]);
        (labels, ConstGauge::new(1i64))
    });
    family(encoder, ("cable_info", "The module in the port."), described)?;
    let mut measured = |name, help, value: fn(&Module) -> Option<f64>| {
        let samples =
            cables.iter().filter_map(|cable| value(&cable.module).map(|value| (of_port(&cable.place, &[]), value)));
        gauges(encoder, name, help, samples)
    };
    fn weakest(milliwatts: &[f64]) -> Option<f64> {
        // A module counts in tenths of a microwatt.
        milliwatts.iter().copied().reduce(f64::min).map(|least| (least * 1e4).round() / 1e7)
    }
    measured("cable_length_meters", "The cable's length.", |module| module.length_meters)?;
    measured("cable_temperature_celsius", "The module's temperature.", |module| module.celsius)?;
    measured("cable_receive_power_watts", "Light received on the weakest lane.", |module| {
        weakest(&module.receive_milliwatts)
    })?;
    measured("cable_transmit_power_watts", "Light sent on the weakest lane.", |module| {
        weakest(&module.transmit_milliwatts)
    })?;
    let alarms = cables.iter().flat_map(|Cable { place, module, .. }| {
        module.alarms.iter().map(|alarm| {
            let level = ConstGauge::new(1 + i64::from(alarm.severity == Severity::Error));
            (of_port(place, &[("quantity", alarm.quantity.name())]), level)
        })
    });
    family(encoder, ("cable_alarm", "1 beyond the module's warning threshold, 2 beyond its alarm threshold."), alarms)
}
