//! The devices and cables that the doctor has read, as text.

use std::fmt;

use health::hardware::{Cable, Device, Hardware, dbm};

pub struct Inventory<'a>(pub &'a Hardware);

fn weakest(f: &mut fmt::Formatter<'_>, way: &str, lanes: &[f64]) -> fmt::Result {
    lanes.iter().copied().reduce(f64::min).map_or(Ok(()), |least| write!(f, ", {way} {:.1} dBm", dbm(least)))
}

impl fmt::Display for Inventory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Hardware { devices, cables, .. } = self.0;
        writeln!(f, "Devices:{}", if devices.is_empty() { " none has told its firmware" } else { "" })?;
        for Device { place, device_id, psid, firmware, sensors, fans, .. } in devices {
            write!(
                f,
                "  \"{}\" ({}): device {device_id}, PSID {psid}, firmware {firmware}",
                place.node, place.node_guid
            )?;
            sensors.iter().try_for_each(|sensor| write!(f, ", {:.0} °C", sensor.celsius))?;
            if !fans.is_empty() {
                write!(f, ", fans at {} rpm", Vec::from_iter(fans.iter().map(|fan| fan.rpm.to_string())).join(" "))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "\nCables:{}", if cables.is_empty() { " none could be read" } else { "" })?;
        for Cable { place, module, .. } in cables {
            write!(f, "  {place}: {module}")?;
            module.celsius.iter().try_for_each(|celsius| write!(f, ", {celsius:.0} °C"))?;
            weakest(f, "receives", &module.receive_milliwatts)?;
            weakest(f, "sends", &module.transmit_milliwatts)?;
            writeln!(f)?;
        }
        writeln!(f)
    }
}
