//! Running a discovery over a port.

use mad::{Address, MadPort, Message, Packet, Patience, Pipeline, Requester, Time};

use super::{Discovered, Discovery, Error, Options};
use crate::PortId;

/// Discovers the fabric behind `port`. `progress` is told the number of nodes whenever it grows.
pub fn discover(port: &mut dyn MadPort, options: &Options, progress: impl FnMut(usize)) -> Result<Discovered, Error> {
    let mut running = Running { discovery: Discovery::new(options.clone(), None, 0), progress };
    Pipeline::new(port).run(&mut running)?;
    running.discovery.finish()
}

/// Discovers a part of the fabric, which `choose` picks as it goes.
///
/// At first only the start is read. `choose` is shown all that is known, and names the ports whose neighbours are to
/// be read next. The discovery ends when it names none, or only ports that it has named before.
pub fn discover_guided(
    port: &mut dyn MadPort,
    options: &Options,
    progress: impl FnMut(usize),
    mut choose: impl FnMut(&Discovered) -> Vec<PortId>,
) -> Result<Discovered, Error> {
    let mut running = Running { discovery: Discovery::guided(options.clone()), progress };
    let mut pipeline = Pipeline::new(port);
    loop {
        pipeline.run(&mut running)?;
        let found = running.discovery.snapshot()?;
        let mut goes_on = false;
        for port in choose(&found) {
            goes_on |= running.discovery.follow(found.topology[port.node].guid, port.number);
        }
        if !goes_on {
            return Ok(found);
        }
    }
}

struct Running<P> {
    discovery: Discovery,
    progress: P,
}

impl<P: FnMut(usize)> Requester for Running<P> {
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)> {
        let (packet, patience) = self.discovery.poll(now)?;
        Some((self.discovery.destination(), packet, patience))
    }

    fn take(&mut self, now: Time, message: &Message) {
        let before = self.discovery.node_count();
        self.discovery.receive(now, &message.packet(), message.timed_out);
        if self.discovery.node_count() > before {
            (self.progress)(self.discovery.node_count());
        }
    }

    fn is_done(&self) -> bool {
        self.discovery.is_done()
    }
}
