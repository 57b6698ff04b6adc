//! Running a discovery over a port.

use mad::{Address, MadPort, Message, Packet, Patience, Pipeline, Requester, Time};

use super::{Discovered, Discovery, Error, Options};

/// Discovers the fabric behind `port`. `progress` is told the number of nodes whenever it grows.
pub fn discover(port: &mut dyn MadPort, options: &Options, progress: impl FnMut(usize)) -> Result<Discovered, Error> {
    let mut running = Running { discovery: Discovery::new(options.clone(), None, 0), progress };
    Pipeline::new(port).run(&mut running)?;
    running.discovery.finish()
}

struct Running<P> {
    discovery: Discovery,
    progress: P,
}

impl<P: FnMut(usize)> Requester for Running<P> {
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)> {
        let (packet, patience) = self.discovery.poll(now)?;
        Some((Address::DIRECTED, packet, patience))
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
