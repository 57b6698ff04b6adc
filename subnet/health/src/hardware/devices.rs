//! Each node's firmware, sensors and fans.

use std::collections::HashSet;

use fabric::PortId;
use mad::mellanox::{Fore, GeneralInfo, Mfcr, Mfsm, Mtcap, Mtmp};
use mad::{Packet, PortError};
use serde::Serialize;

use super::asker::{Asker, vendor_get};
use super::padded_name;
use crate::doctor::NamedPort;

/// A switch may count its modules among its sensors. Its own come first.
const MOST_SENSORS: u8 = 16;
/// For a sensor that names no limit (Linux mlxsw/reg.h `MLXSW_REG_MTMP_THRESH_HI`).
const USUAL_LIMIT: f64 = 105.0;

/// The field names are the JSON keys.
#[derive(Serialize)]
pub struct Device {
    /// The port that it was asked through.
    #[serde(skip)]
    pub port: PortId,
    #[serde(skip)]
    pub(super) has_registers: bool,
    #[serde(flatten)]
    pub place: NamedPort,
    pub device_id: String,
    pub psid: String,
    pub firmware: String,
    pub sensors: Vec<Sensor>,
    pub fans: Vec<Fan>,
}

#[derive(Serialize)]
pub struct Sensor {
    /// 0 is the chip's own.
    pub sensor: u16,
    pub celsius: f64,
    pub limit_celsius: f64,
}

#[derive(Serialize)]
pub struct Fan {
    /// From 1, as Linux counts them.
    pub fan: u8,
    pub rpm: u16,
    pub too_slow: bool,
}

pub fn read(asker: &mut Asker) -> Result<Vec<Device>, PortError> {
    let (topology, mut asked) = (&asker.fabric.topology, HashSet::new());
    let is_first_way_in =
        |port: &PortId| asker.is_mellanox(port.node) && asker.is_routed(*port) && asked.insert(port.node);
    let ports: Vec<_> = topology.end_ports().filter(is_first_way_in).map(|port| (port, ())).collect();
    let answers = asker.ask(ports, |_, ()| vendor_get::<GeneralInfo>(), Packet::payload::<GeneralInfo>)?;
    let device = |(port, (), info): (PortId, (), GeneralInfo)| {
        let [major, minor, sub_minor] = Some(info.firmware()).filter(|version| *version != [0; 3])?;
        Some(Device {
            port,
            has_registers: info.has_register_access(),
            place: NamedPort::new(topology, port),
            device_id: format!("{:#06x}", topology[port.node].device_id),
            psid: padded_name(&info.psid()),
            firmware: format!("{major}.{minor}.{sub_minor:04}"),
            sensors: Vec::new(),
            fans: Vec::new(),
        })
    };
    let mut devices: Vec<_> = answers.into_iter().filter_map(device).collect();
    read_sensors(asker, &mut devices)?;
    read_fans(asker, &mut devices)?;
    Ok(devices)
}

/// The same register of each device that passes the test, tagged with the device's index.
fn each<R: Default>(devices: &[Device], test: impl Fn(&Device) -> bool) -> Vec<(PortId, usize, R)> {
    let chosen = devices.iter().enumerate().filter(|(_, device)| device.has_registers && test(device));
    chosen.map(|(index, device)| (device.port, index, R::default())).collect()
}

fn read_sensors(asker: &mut Asker, devices: &mut [Device]) -> Result<(), PortError> {
    let counts = asker.registers(each::<Mtcap>(devices, |_| true))?;
    let sensors = counts.into_iter().flat_map(|(index, count)| {
        let (port, sensors) = (devices[index].port, 0..u16::from(count.sensor_count().min(MOST_SENSORS)));
        sensors.map(move |sensor| (port, (index, sensor), Mtmp::default().with_sensor_index(sensor)))
    });
    let celsius = |eighths: u16| (eighths != 0).then(|| f64::from(eighths as i16) / 8.0);
    for ((index, sensor), read) in asker.registers(sensors)? {
        let limit_celsius = celsius(read.threshold_high()).filter(|limit| *limit > 0.0).unwrap_or(USUAL_LIMIT);
        devices[index].sensors.extend(celsius(read.temperature()).map(|celsius| Sensor {
            sensor,
            celsius,
            limit_celsius,
        }));
    }
    Ok(())
}

fn read_fans(asker: &mut Asker, devices: &mut [Device]) -> Result<(), PortError> {
    let present = asker.registers(each::<Mfcr>(devices, |device| device.port.number == 0))?;
    let fans = present.into_iter().flat_map(|(index, present)| {
        let (port, tachos) =
            (devices[index].port, (0..16).filter(move |tacho| present.tacho_active() >> tacho & 1 != 0));
        tachos.map(move |tacho| (port, (index, tacho), Mfsm::default().with_tacho(tacho)))
    });
    for ((index, tacho), read) in asker.registers(fans)? {
        devices[index].fans.push(Fan { fan: tacho + 1, rpm: read.rpm(), too_slow: false });
    }
    for (index, slow) in asker.registers(each::<Fore>(devices, |device| !device.fans.is_empty()))? {
        devices[index].fans.iter_mut().for_each(|fan| fan.too_slow = slow.fan_under_limit() >> (fan.fan - 1) & 1 != 0);
    }
    for Device { fans, .. } in devices {
        // Where the chip is not wired to the fans, all read as still and none as too slow.
        if fans.iter().all(|fan| fan.rpm == 0 && !fan.too_slow) {
            fans.clear();
        }
        fans.iter_mut().for_each(|fan| fan.too_slow |= fan.rpm == 0);
    }
    Ok(())
}
