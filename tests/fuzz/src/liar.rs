//! A wire on a fabric whose nodes lie, and whose hosts send what they like.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use mad::{Address, Packet, PortError, PortStatus, Time, Wire, class};
use sim::SimWire;

/// The low bytes of the attribute ids that the manager and the tools read, in any class.
const ATTRIBUTES: [u8; 16] =
    [0x11, 0x12, 0x15, 0x15, 0x10, 0x14, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0x20, 0x01, 0x35, 0x90];
const LIE_SIZE: usize = 4;

/// Four bytes each: an attribute and how to change it, which answers, an offset and a value.
#[derive(Clone, Default)]
pub struct Lies(pub Arc<Mutex<Vec<u8>>>);

impl Lies {
    /// Lies that change nothing, for a seed.
    pub fn harmless() -> Vec<u8> {
        (0..ATTRIBUTES.len() as u8).step_by(2).flat_map(|attribute| [0x10 | attribute, 0, 0, 0]).collect()
    }

    fn tell(&self, from: &Address, packet: &mut Packet) {
        let place = packet.path().ports().iter().fold(from.lid as u8, |sum, port| sum.wrapping_mul(3) ^ port);
        let subject = (place ^ packet.modifier() as u8) % 15 + 1;
        for [how, whose, offset, value] in self.0.lock().unwrap().as_chunks_mut::<LIE_SIZE>().0 {
            let is_meant = ATTRIBUTES[usize::from(*how & 15)] == packet.attribute() as u8;
            if !is_meant || ![0, subject].contains(&(*whose & 15)) {
                continue;
            }
            let data = packet.data_mut();
            let byte = &mut data[usize::from(*offset) % data.len()];
            match *how >> 4 & 3 {
                0 => *byte = *value,
                1 => *byte ^= *value,
                2 => *byte = byte.wrapping_add(*value),
                _ => packet.set_status_word(packet.status_word() | u16::from(*value)),
            }
            // A lie that is told only once, or one that keeps changing.
            match *whose >> 6 {
                2 => (*how, *value) = (0x10, 0),
                3 => *value = value.wrapping_add(1),
                _ => {}
            }
        }
    }
}

pub struct Liar {
    wire: SimWire,
    lies: Lies,
    /// MADs that arrive, and when.
    pub arrivals: VecDeque<(Time, u16, Packet)>,
    /// When the port fails.
    pub end: Time,
}

impl Liar {
    pub fn new(wire: SimWire, lies: Lies) -> Self {
        Self { wire, lies, arrivals: VecDeque::new(), end: Time::NEVER }
    }
}

impl Wire for Liar {
    fn port_number(&self) -> u8 {
        self.wire.port_number()
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        self.wire.send(to, packet)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.wire.flush()
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        let now = self.now();
        if now >= self.end {
            return Err(PortError::Failed("the time is up".into()));
        }
        if let Some((_, lid, arrived)) = self.arrivals.pop_front_if(|(due, ..)| *due <= now) {
            *packet = arrived;
            return Ok(Some(sender(lid, packet)));
        }
        Ok(self.wire.receive(packet)?.inspect(|from| self.lies.tell(from, packet)))
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        let answered = self.wire.ask_firmware(from, packet)?;
        self.lies.tell(from, packet);
        Ok(answered)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.wire.set_is_sm(is_sm)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.wire.status()
    }

    fn now(&self) -> Time {
        self.wire.now()
    }

    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        self.wire.wait(deadline.min(self.arrivals.front().map_or(self.end, |(due, ..)| *due)))
    }
}

/// The queue pair of `lid` that handles this MAD's class.
pub fn sender(lid: u16, packet: &Packet) -> Address {
    if class::is_subnet_management(packet.class()) { Address::qp0(lid) } else { Address::qp1(lid) }
}
