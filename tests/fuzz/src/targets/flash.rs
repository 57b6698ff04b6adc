//! Reading and writing port types in flash, on a card whose configuration space lies.

use std::io;

use fabric::NodeId;
use port::firmware::{ConfigSpace, FirmwareError};
use sim::Clock;
use sim::model::{Family, Model, Profile, Setup};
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
    fn read(&mut self, offset: u16) -> io::Result<u32> {
        self.reads = self.reads.saturating_add(1);
        if cfg!(fuzzing) && self.reads > MOST_READS {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let lies = self.lies.iter().filter(|(read, _)| *read == self.reads);
        Ok(lies.fold(self.model.read_config(offset), |word, (_, bits)| word ^ bits))
    }

    fn write(&mut self, offset: u16, value: u32) -> io::Result<()> {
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
    let mut firmware = port::firmware::through(Box::new(space), card)?;
    firmware.abilities()?;
    firmware.running_type()?;
    let differences = firmware.differences(&vec![PortType::Eth; card.ports.len()])?;
    firmware.write(&differences)?;
    firmware.link_type(1)
}
