//! The wire of a served port. It can fail and be replaced while the port's agents stay, and its MADs can be captured.

use std::time::SystemTime;

use mad::{Address, Packet, PortError, PortStatus, Wire};

pub(super) struct CapturedMad {
    pub time: SystemTime,
    pub outbound: bool,
    pub peer: Address,
    pub packet: Packet,
}

pub(super) struct DetachableWire {
    /// Without one the port is like one with no cable: what is sent is lost.
    wire: Option<Box<dyn Wire>>,
    /// Why the wire was dropped, until the service reports it.
    pub failure: Option<PortError>,
    /// What passed since the service last looked, while anybody captures.
    pub captured: Option<Vec<CapturedMad>>,
    number: u8,
    is_sm: bool,
}

impl DetachableWire {
    pub fn new(wire: Box<dyn Wire>) -> Self {
        Self { number: wire.port_number(), wire: Some(wire), failure: None, captured: None, is_sm: false }
    }

    pub fn replace(&mut self, wire: Option<Box<dyn Wire>>) {
        (self.wire, self.failure) = (wire, None);
        if self.is_sm {
            self.attempt((), |wire| wire.set_is_sm(true));
        }
    }

    fn attempt<T>(&mut self, otherwise: T, action: impl FnOnce(&mut dyn Wire) -> Result<T, PortError>) -> T {
        match self.wire.as_mut().map(|wire| action(wire.as_mut())) {
            Some(Ok(result)) => return result,
            Some(Err(error @ PortError::Failed(_))) => (self.wire, self.failure) = (None, Some(error)),
            // One bad MAD must not end the port for everyone.
            Some(Err(error)) => tracing::debug!("port {}: {error}", self.number),
            None => {}
        }
        otherwise
    }

    fn record(&mut self, outbound: bool, peer: &Address, packet: &Packet) {
        if let Some(captured) = &mut self.captured {
            captured.push(CapturedMad { time: SystemTime::now(), outbound, peer: *peer, packet: *packet });
        }
    }
}

impl Wire for DetachableWire {
    fn port_number(&self) -> u8 {
        self.number
    }

    fn without_qp0(&self) -> Option<&'static str> {
        self.wire.as_ref()?.without_qp0()
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        let queued = self.attempt(true, |wire| wire.send(to, packet));
        if queued {
            self.record(true, to, packet);
        }
        Ok(queued)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.attempt((), |wire| wire.flush());
        Ok(())
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        Ok(self.attempt(None, |wire| wire.receive(packet)).inspect(|from| self.record(false, from, packet)))
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        Ok(self.attempt(false, |wire| wire.ask_firmware(from, packet)))
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.is_sm = is_sm;
        self.attempt((), |wire| wire.set_is_sm(is_sm));
        Ok(())
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        Ok(self.attempt(PortStatus { number: self.number, ..PortStatus::default() }, |wire| wire.status()))
    }
}
