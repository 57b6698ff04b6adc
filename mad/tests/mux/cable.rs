use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use qpzero_mad::*;

/// One end's view: port 1 with LID 1 or 2.
#[derive(Default)]
pub struct End {
    pub arriving: VecDeque<(Address, Packet)>,
    pub sent: Vec<(Address, Packet)>,
    pub doorbells: usize,
    pub asked_firmware: Vec<Packet>,
    pub firmware_is_silent: bool,
    pub qp1_is_full: bool,
}

pub struct Cable {
    pub ends: [End; 2],
    pub now: Time,
    /// The chance of each of loss, repetition and overtaking.
    pub faults: f64,
    pub is_cut: bool,
    random: fastrand::Rng,
}

pub struct Plug(Arc<Mutex<Cable>>, usize);

impl Wire for Plug {
    fn port_number(&self) -> u8 {
        1
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        let cable = &mut *self.0.lock().unwrap();
        if cable.ends[self.1].qp1_is_full && to.qp == 1 {
            return Ok(false);
        }
        cable.ends[self.1].sent.push((*to, *packet));
        let mut happens = || cable.random.f64() < cable.faults;
        let copies = if cable.is_cut || happens() { 0 } else { 1 + usize::from(happens()) };
        let from = Address { lid: if to.lid == lid::PERMISSIVE { to.lid } else { self.1 as u16 + 1 }, ..*to };
        let queue = &mut cable.ends[1 - self.1].arriving;
        for _ in 0..copies {
            queue.insert(queue.len().saturating_sub(happens().into()), (from, *packet));
        }
        Ok(true)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.0.lock().unwrap().ends[self.1].doorbells += 1;
        Ok(())
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        Ok(self.0.lock().unwrap().ends[self.1].arriving.pop_front().map(|(from, arrived)| {
            *packet = arrived;
            from
        }))
    }

    /// Answers with the end's LID in the first byte, and wipes the route, as firmware may.
    fn ask_firmware(&mut self, _: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        let end = &mut self.0.lock().unwrap().ends[self.1];
        end.asked_firmware.push(*packet);
        *packet = packet.with_method(method::GET_RESPONSE).with_return_path([0; 64]);
        packet.data_mut()[0] = self.1 as u8 + 1;
        Ok(!end.firmware_is_silent)
    }

    fn set_is_sm(&mut self, _: bool) -> Result<(), PortError> {
        Ok(())
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        Ok(PortStatus { number: 1, lid: self.1 as u16 + 1, sm_lid: 2, sm_sl: 5, ..PortStatus::default() })
    }

    fn now(&self) -> Time {
        self.0.lock().unwrap().now
    }
}

pub struct Pair {
    pub muxes: [Mux<Plug>; 2],
    cable: Arc<Mutex<Cable>>,
}

impl Pair {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let cable = Arc::new(Mutex::new(Cable {
            ends: Default::default(),
            now: Time::ZERO,
            faults: 0.0,
            is_cut: false,
            random,
        }));
        Self { muxes: [0, 1].map(|end| Mux::new(Plug(cable.clone(), end))), cable }
    }

    pub fn cable(&self) -> MutexGuard<'_, Cable> {
        self.cable.lock().unwrap()
    }

    /// Polls both ends until nothing moves, with the clock standing still.
    pub fn settle(&mut self) {
        let now = self.cable().now;
        for _ in 0..100_000 {
            if !(self.muxes[0].poll(now).unwrap() | self.muxes[1].poll(now).unwrap()) {
                return;
            }
        }
        panic!("the two ends never fall silent");
    }

    /// Runs until an end has a message, which it returns with that end, or until no timer is left.
    pub fn next(&mut self) -> Option<(usize, Message)> {
        let mut message = Message::default();
        for _ in 0..100_000 {
            self.settle();
            if let Some(end) = (0..2).find(|&end| self.muxes[end].take(&mut message)) {
                return Some((end, message));
            }
            let deadline = self.muxes[0].deadline().min(self.muxes[1].deadline());
            if deadline == Time::NEVER {
                return None;
            }
            let mut cable = self.cable();
            cable.now = cable.now.max(deadline);
        }
        panic!("the timers never end");
    }
}
