//! Reading firmware versions, sensors, fans and cables. Every request is a Get, and what a device does not offer is
//! left out.

mod asker;
mod cables;
mod devices;
mod module;

use std::time::Duration;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::{MadPort, Patience, PortError};
use serde::Serialize;

use self::asker::Asker;
pub use self::devices::{Device, Fan, Sensor};
pub use self::module::{Alarm, Medium, Module, Quantity, dbm};
use crate::doctor::NamedPort;

/// Time enough for some 100,000 modules that each take 5 ms to answer.
pub const LONGEST_READING: Duration = Duration::from_secs(300);

/// One end of a cable. The field names are the JSON keys.
#[derive(Serialize)]
pub struct Cable {
    #[serde(skip)]
    pub port: PortId,
    #[serde(flatten)]
    pub place: NamedPort,
    #[serde(flatten)]
    pub module: Module,
}

#[derive(Default, Serialize)]
pub struct Hardware {
    pub devices: Vec<Device>,
    /// In the order of their ports.
    pub cables: Vec<Cable>,
    /// The time ran out before all were asked.
    pub cut_short: bool,
}

impl Hardware {
    /// Devices, and then cables.
    pub const STEPS: usize = 2;

    /// Returns within `allowed`, with what it has by then. `progress` is told how many steps are done.
    pub fn read(
        port: &mut dyn MadPort,
        fabric: &Discovered,
        (patience, allowed): (Patience, Duration),
        progress: &dyn Fn(usize),
    ) -> Result<Self, PortError> {
        let mut asker = Asker::new(port, fabric, patience, allowed)?;
        let devices = devices::read(&mut asker)?;
        progress(1);
        let cables = cables::read(&mut asker, &devices)?;
        Ok(Self { devices, cables, cut_short: asker.is_late() })
    }

    pub fn cable(&self, port: PortId) -> Option<&Module> {
        let index = self.cables.binary_search_by_key(&port, |cable| cable.port).ok()?;
        Some(&self.cables[index].module)
    }
}

/// A name in a field that is filled up with spaces or NULs, safe to print.
fn padded_name(field: &[u8]) -> String {
    fabric::text::cleaned(field.split(|&byte| byte == 0).next().unwrap_or_default()).trim().into()
}
