//! What to read of a module's memory, and what that says.

use std::fmt;

use mad::mellanox::MOST_MODULE_BYTES;
use mad::module::{
    CmisIdentity, CmisPower, CmisPowerThresholds, CmisSerial, CmisTemperature, CmisTemperatureThresholds, Header,
    Section, SffIdentity, SffMonitors, SffPowerThresholds, SffSerial, SffTemperatureThresholds, Standard, Thresholds,
    technology,
};
use serde::Serialize;

use super::padded_name;
use crate::doctor::Severity;

/// In tenths of a microwatt: -30 dBm. A module also shows the lanes that a running link does not use, and these are
/// dark. A link that has lost a lane is narrower, which another check finds.
const DARK: u16 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Medium {
    Copper,
    ActiveCopper,
    Optical,
}

impl Medium {
    pub fn name(self) -> &'static str {
        ["copper", "active-copper", "optical"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    Temperature,
    ReceivePower,
    TransmitPower,
}

impl Quantity {
    pub fn name(self) -> &'static str {
        ["temperature", "receive_power", "transmit_power"][self as usize]
    }
}

/// A measurement beyond one of the module's own thresholds, in degrees Celsius or milliwatts.
#[derive(Debug, PartialEq, Serialize)]
pub struct Alarm {
    pub quantity: Quantity,
    /// An error beyond the alarm threshold, and a warning beyond the other.
    pub severity: Severity,
    pub value: f64,
    pub threshold: f64,
}

/// The field names are the JSON keys.
#[derive(Debug, Serialize)]
pub struct Module {
    pub vendor: String,
    pub part: String,
    pub serial: String,
    pub medium: Medium,
    /// `None` for a transceiver, whose fibre is a part of its own.
    pub length_meters: Option<f64>,
    pub celsius: Option<f64>,
    /// For each lane that has light.
    pub receive_milliwatts: Vec<f64>,
    pub transmit_milliwatts: Vec<f64>,
    pub alarms: Vec<Alarm>,
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, serial {}, {}", self.vendor, self.part, self.serial, self.medium.name())?;
        self.length_meters.map_or(Ok(()), |meters| write!(f, ", {meters} m"))
    }
}

pub fn dbm(milliwatts: f64) -> f64 {
    10.0 * milliwatts.log10()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub page: u8,
    pub offset: u8,
    pub size: u8,
}

fn span<S: Section>() -> Span {
    Span { page: S::PAGE, offset: S::OFFSET, size: S::SIZE as u8 }
}

/// The sections that have been read.
#[derive(Default)]
pub struct Memory(pub Vec<(Span, [u8; MOST_MODULE_BYTES])>);

fn celsius(raw: u16) -> f64 {
    f64::from(raw as i16) / 256.0
}

fn milliwatts(raw: u16) -> f64 {
    f64::from(raw) / 1e4
}

fn lit_lanes(bytes: &[u8]) -> Vec<f64> {
    let lanes = bytes.as_chunks().0.iter().map(|lane| u16::from_be_bytes(*lane));
    lanes.filter(|&power| power > DARK).map(milliwatts).collect()
}

/// The worst of the values, if it is beyond a threshold. Thresholds that are out of order were never filled in.
fn alarm(quantity: Quantity, values: &[f64], thresholds: Option<Thresholds>, unit: fn(u16) -> f64) -> Option<Alarm> {
    let raw = thresholds?;
    let (least, most) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
    let bands = [
        (Severity::Error, raw.low_alarm(), raw.high_alarm()),
        (Severity::Warning, raw.low_warning(), raw.high_warning()),
    ];
    bands.into_iter().find_map(|(severity, low, high)| {
        let (value, threshold) = match (unit(low), unit(high)) {
            (low, high) if low >= high => return None,
            (low, _) if least < low => (least, low),
            (_, high) if most > high => (most, high),
            _ => return None,
        };
        Some(Alarm { quantity, severity, value, threshold })
    })
}

impl Memory {
    /// What to read next. Each round depends on what those before it have brought.
    pub const ROUNDS: [fn(&Self) -> Vec<Span>; 3] = [|_| vec![span::<Header>()], Self::names, Self::measurements];

    fn get<S: Section>(&self) -> Option<S> {
        self.0.iter().find(|(held, _)| *held == span::<S>()).map(|(_, bytes)| S::from_bytes(bytes))
    }

    fn standard(&self) -> Option<Standard> {
        self.get::<Header>()?.standard()
    }

    fn medium(&self) -> Option<Medium> {
        let code = match self.standard()? {
            Standard::Sff8636 => self.get::<SffIdentity>()?.technology(),
            Standard::Cmis => self.get::<CmisSerial>()?.technology(),
        };
        Some(match code {
            _ if technology::PASSIVE_COPPER.contains(&code) => Medium::Copper,
            _ if technology::ACTIVE_COPPER.contains(&code) => Medium::ActiveCopper,
            _ => Medium::Optical,
        })
    }

    fn names(&self) -> Vec<Span> {
        match self.standard() {
            Some(Standard::Sff8636) => vec![span::<SffIdentity>(), span::<SffSerial>()],
            Some(Standard::Cmis) => vec![span::<CmisIdentity>(), span::<CmisSerial>()],
            None => Vec::new(),
        }
    }

    fn measurements(&self) -> Vec<Span> {
        let active = self.medium().filter(|medium| *medium != Medium::Copper);
        let Some((medium, header)) = active.zip(self.get::<Header>()) else { return Vec::new() };
        let (is_flat, thermal, optical) = if header.standard() == Some(Standard::Cmis) {
            let optical = vec![span::<CmisPower>(), span::<CmisPowerThresholds>()];
            (header.cmis_flat(), [span::<CmisTemperature>(), span::<CmisTemperatureThresholds>()], optical)
        } else {
            let optical = vec![span::<SffPowerThresholds>()];
            (header.sff_flat(), [span::<SffMonitors>(), span::<SffTemperatureThresholds>()], optical)
        };
        let spans = thermal.into_iter().chain(optical.into_iter().filter(|_| medium == Medium::Optical));
        spans.filter(|span| span.page == 0 || !is_flat).collect()
    }

    /// `None` if its names could not be read.
    pub fn module(&self) -> Option<Module> {
        let medium = self.medium()?;
        let named = |names: [[u8; 16]; 3], decimeters: u32| {
            let [vendor, part, serial] = names.map(|name| padded_name(&name));
            let length_meters = (decimeters != 0).then(|| f64::from(decimeters) / 10.0);
            let (celsius, receive_milliwatts, transmit_milliwatts, alarms) = Default::default();
            Module {
                vendor,
                part,
                serial,
                medium,
                length_meters,
                celsius,
                receive_milliwatts,
                transmit_milliwatts,
                alarms,
            }
        };
        let (mut module, temperature, power, thresholds);
        if self.standard()? == Standard::Cmis {
            let (names, rest) = (self.get::<CmisIdentity>()?, self.get::<CmisSerial>()?);
            let decimeters = u32::from(rest.length()) * 10u32.pow(rest.length_exponent().into());
            module = named([names.vendor(), names.part(), rest.serial()], decimeters);
            temperature = self.get::<CmisTemperature>().map(|read| read.temperature());
            power = self
                .get::<CmisPower>()
                .map(|read| [lit_lanes(&read.receive_power()), lit_lanes(&read.transmit_power())]);
            thresholds = (
                self.get::<CmisTemperatureThresholds>().map(|read| read.temperature()),
                self.get::<CmisPowerThresholds>().map(|read| (read.receive(), read.transmit())).unzip(),
            );
        } else {
            let (names, monitors) = (self.get::<SffIdentity>()?, self.get::<SffMonitors>());
            let serial = self.get::<SffSerial>()?.serial();
            module = named([names.vendor(), names.part(), serial], u32::from(names.length()) * 10);
            temperature = monitors.map(|read| read.temperature());
            power = monitors.map(|read| [lit_lanes(&read.receive_power()), lit_lanes(&read.transmit_power())]);
            thresholds = (
                self.get::<SffTemperatureThresholds>().map(|read| read.temperature()),
                self.get::<SffPowerThresholds>().map(|read| (read.receive(), read.transmit())).unzip(),
            );
        }
        // A module without a sensor has zero there.
        module.celsius = temperature.filter(|&raw| raw != 0).map(celsius);
        [module.receive_milliwatts, module.transmit_milliwatts] =
            power.filter(|_| medium == Medium::Optical).unwrap_or_default();
        let (thermal, (receive, transmit)) = thresholds;
        let alarms = [
            alarm(Quantity::Temperature, module.celsius.as_slice(), thermal, celsius),
            alarm(Quantity::ReceivePower, &module.receive_milliwatts, receive, milliwatts),
            alarm(Quantity::TransmitPower, &module.transmit_milliwatts, transmit, milliwatts),
        ];
        module.alarms = alarms.into_iter().flatten().collect();
        Some(module)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a module that has these bytes on every page, and zeros elsewhere. Also gives what was asked for.
    fn read(bytes: &[(usize, &[u8])]) -> (Option<Module>, Vec<Span>) {
        let (mut page, mut memory) = ([0; 256 + MOST_MODULE_BYTES], Memory::default());
        bytes.iter().for_each(|(at, run)| page[*at..][..run.len()].copy_from_slice(run));
        for round in Memory::ROUNDS {
            let spans = round(&memory).into_iter();
            memory.0.extend(spans.map(|span| (span, *page[span.offset.into()..].first_chunk().unwrap())));
        }
        (memory.module(), memory.0.into_iter().map(|(span, _)| span).collect())
    }

    #[test]
    fn a_flat_module_is_asked_for_no_other_page_and_a_name_stays_text() {
        let (module, spans) =
            read(&[(0, &[0x0d, 0, 4]), (22, &[0xfb, 0x80]), (34, &[0x27, 0x10, 0, 1]), (148, b"A\x1b[2J  ")]);
        let module = module.unwrap();
        assert!(spans.iter().all(|span| span.page == 0) && module.alarms.is_empty());
        assert_eq!((&*module.vendor, module.celsius, module.length_meters), ("A [2J", Some(-4.5), None));
        assert_eq!(module.receive_milliwatts, [1.0]);
    }

    #[test]
    fn thresholds_that_are_all_zero_raise_no_alarm() {
        let (module, spans) = read(&[(0, &[0x11]), (22, &[40, 0]), (34, &[0x27, 0x10])]);
        assert!(spans.iter().any(|span| span.page == 3) && module.unwrap().alarms.is_empty());
    }

    #[test]
    fn half_a_meter_of_copper_has_nothing_to_measure_and_an_sfp_is_left_alone() {
        let (module, spans) = read(&[(0, &[0x19, 0, 0x80]), (202, &[5]), (212, &[0x0a])]);
        assert_eq!((module.unwrap().length_meters, spans.len()), (Some(0.5), 3));
        assert!(matches!(read(&[(0, &[3])]), (None, spans) if spans.len() == 1));
    }
}
