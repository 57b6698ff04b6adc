//! Reading and writing port types in flash, on a card whose configuration space lies.

use std::io;

use cards::{Family, Model, Profile, Setup};
use connectx::flash::FirmwareError;
use fabric::NodeId;
use hw::config::ConfigSpace;
use sim::Clock;
use sysfs::{Card, PortMode, PortType};

use crate::input::Input;
use crate::lab;

/// A lie can make the card seem busy for ever, and the deadline is on the real clock.
const MOST_READS: u16 = 4000;

struct Lying {
    model: Model,
    /// Which read to spoil, and the bits to flip in it.
    lies: Vec<(u16, u32)>,
    reads: u16,
}

impl ConfigSpace for Lying {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        self.reads = self.reads.saturating_add(1);
        if cfg!(fuzzing) && self.reads > MOST_READS {
            return Err(hw::Error::system("read on", io::ErrorKind::TimedOut));
        }
        let lies = self.lies.iter().filter(|(read, _)| *read == self.reads);
        let word = lies.fold(self.model.read_config(offset), |word, (_, bits)| word ^ bits);
        data.copy_from_slice(&word.to_le_bytes());
        Ok(())
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let value = u32::from_le_bytes(data.try_into().unwrap());
        self.model.write_config(offset, value);
        Ok(())
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let harmless = || (0..8u16).flat_map(|lie| [&(lie * 40).to_le_bytes()[..], &[0; 4]].concat());
    (0..Family::ALL.len() as u8).map(|family| [family].into_iter().chain(harmless()).collect()).collect()
}

pub fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let family = Family::ALL[usize::from(input.byte()) % Family::ALL.len()];
    let profile = Profile::default_of(family);
    let model = Model::new(&lab::simulator(Clock::Real), NodeId(0), Setup { profile, ..Setup::default() }).unwrap();
    let mut lies = Vec::new();
    while !input.0.is_empty() {
        lies.push((u16::from_le_bytes(input.array()) % MOST_READS, u32::from_le_bytes(input.array())));
    }
    let card = Card {
        family: if family == Family::Mlx4 { sysfs::Family::Mlx4 } else { sysfs::Family::Mlx5 },
        device_id: profile.device_id,
        ports: vec![PortMode::fixed(PortType::Ib); profile.ports().into()],
        ..Card::default()
    };
    make_ethernet(Lying { model, lies, reads: 0 }, &card).is_ok_and(|stored| stored == Some(PortType::Eth))
}

fn make_ethernet(space: Lying, card: &Card) -> Result<Option<PortType>, FirmwareError> {
    let mut firmware = connectx::flash::through(Box::new(space), card)?;
    firmware.abilities()?;
    firmware.running_type()?;
    let differences = firmware.differences(&vec![PortType::Eth; card.ports.len()])?;
    firmware.write(&differences)?;
    firmware.link_type(1)
}
