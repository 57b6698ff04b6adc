//! The seam below [`Mux`](crate::Mux): single MADs on one port's QP0 and QP1.

use std::time::Duration;

use crate::{Address, Packet, PortError, PortStatus, Time};

/// One port's special queue pairs and the agent in its firmware.
///
/// A wire does what a card does and no more. Hop pointers, transactions and the relaying of requests to firmware are
/// the [`Mux`](crate::Mux)'s. No method blocks, except `wait`, and the firmware calls up to their deadline.
pub trait Wire: Send {
    /// The port's number: from 1 on an adapter or router, and 0 on a switch.
    ///
    /// A switch's wire does the part of directed routing that needs a physical port. It sends a directed SMP out of
    /// the port that the hop pointer selects, records the entry port in the return path, and hands up only the SMPs
    /// whose directed part ends here, with the hop pointer as it arrived.
    fn port_number(&self) -> u8;

    /// Why the port has no QP0, if it has none. It then carries no SMPs and cannot be a subnet manager's.
    fn without_qp0(&self) -> Option<&'static str> {
        None
    }

    /// Queues a MAD: on QP0 if its class is subnet management, else on QP1. Returns `false` if the queue is full.
    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError>;

    /// Starts everything queued since the last call, with one doorbell for each queue that has any.
    fn flush(&mut self) -> Result<(), PortError>;

    /// Takes the next MAD that arrived on either queue pair. Firmware's traps arrive from LID 0.
    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError>;

    /// Gives a request to the port's firmware, with its keys checked. Returns `true` if `packet` is now the
    /// response, and `false` if there is none.
    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError>;

    /// Sets or clears IsSM in the port's capability mask.
    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError>;

    /// The port as it is now. This may ask firmware.
    fn status(&mut self) -> Result<PortStatus, PortError>;

    /// The clock that this wire's packets travel by.
    fn now(&self) -> Time {
        Time::now()
    }

    /// Passes time until a MAD may have arrived, or until `deadline`. It may return early.
    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        std::thread::sleep((deadline - self.now()).min(Duration::from_micros(50)));
        Ok(())
    }
}

impl<W: Wire + ?Sized> Wire for Box<W> {
    fn port_number(&self) -> u8 {
        (**self).port_number()
    }
    fn without_qp0(&self) -> Option<&'static str> {
        (**self).without_qp0()
    }
    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        (**self).send(to, packet)
    }
    fn flush(&mut self) -> Result<(), PortError> {
        (**self).flush()
    }
    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        (**self).receive(packet)
    }
    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        (**self).ask_firmware(from, packet)
    }
    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        (**self).set_is_sm(is_sm)
    }
    fn status(&mut self) -> Result<PortStatus, PortError> {
        (**self).status()
    }
    fn now(&self) -> Time {
        (**self).now()
    }
    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        (**self).wait(deadline)
    }
}
