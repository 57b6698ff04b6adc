//! The half of a running card that moves MADs and hands out events.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use control::{Event, PortEvent};
use mad::attr::NodeDescription;
use mad::{Address, Packet, PortStatus};

use super::driver::{AsyncEvent, Channel, MadDriver, QueueId};
use super::port::Port;
use super::subscribers::Subscribers;
use super::{EVENT_ENTRIES, lock};
use crate::{Error, Result};

pub struct MadPath<D: MadDriver> {
    pub driver: D,
    subscribers: Arc<Subscribers>,
    /// The InfiniBand ports.
    ports: Vec<Port<D>>,
    port_count: u8,
    description: Option<NodeDescription>,
    /// For the card's owner. A port has at most one of each kind here, which bounds the queue.
    port_events: VecDeque<PortEvent>,
}

/// The card and its wires reach the path through one lock. A client takes it only to empty the event queue, and never
/// over a command. Unloading empties it, so no wire keeps memory or the device alive.
pub struct MadLock<D: MadDriver>(Mutex<Option<MadPath<D>>>);

impl<D: MadDriver> MadLock<D> {
    /// `ports` are the InfiniBand ones.
    pub fn new(
        driver: D,
        subscribers: Arc<Subscribers>,
        ports: Vec<Port<D>>,
        port_count: u8,
        description: Option<NodeDescription>,
    ) -> Self {
        let port_events = VecDeque::with_capacity(3 * usize::from(port_count));
        Self(Mutex::new(Some(MadPath { driver, subscribers, ports, port_count, description, port_events })))
    }

    /// Tells every context if the card has failed.
    #[inline]
    pub fn with<T>(&self, act: impl FnOnce(&mut MadPath<D>) -> Result<T>) -> Result<T> {
        let mut guard = lock(&self.0);
        let Some(path) = guard.as_mut() else { return Err(Error::Unloaded) };
        let result = path.driver.channel().function().check_not_failed().and_then(|()| act(path));
        if result.is_err() && path.driver.channel().function().has_failed() {
            path.subscribers.card_failed();
        }
        result
    }

    pub fn close(&self) -> Result<()> {
        lock(&self.0).take().map_or(Ok(()), |mut path| path.driver.close())
    }
}

impl<D: MadDriver> MadPath<D> {
    /// An InfiniBand port, and the driver that its calls need.
    #[inline]
    pub fn port(&mut self, number: u8) -> Result<(&mut Port<D>, &mut D)> {
        match self.ports.iter_mut().find(|port| port.number == number) {
            Some(port) => Ok((port, &mut self.driver)),
            None => Err(Error::Unsupported(format!("port {number} is not an InfiniBand port"))),
        }
    }

    pub fn port_status(&mut self, number: u8) -> Result<PortStatus> {
        self.catch_up()?;
        match self.port(number) {
            Ok((port, driver)) => port.tables.status(driver.channel(), port.guid),
            Err(_) => Ok(self.driver.channel().ethernet_link(number)?.status(number)),
        }
    }

    /// Also does the port's housekeeping, whenever nothing has arrived.
    #[inline]
    pub fn receive(&mut self, number: u8, from: &mut Address, packet: &mut Packet) -> Result<bool> {
        // A change of P_Keys or of the SL-to-VL table must be seen before the MAD that follows it is answered.
        self.drain_events()?;
        let (port, driver) = self.port(number)?;
        let has_arrived = port.receive(driver, from, packet)?;
        if !has_arrived {
            port.reap_sends(driver)?;
            driver.serve_firmware()?;
        }
        Ok(has_arrived)
    }

    pub fn ask_firmware(&mut self, number: u8, from: &Address, packet: &mut Packet) -> Result<bool> {
        let description = self.description;
        let (port, driver) = self.port(number)?;
        let Some((response, changes)) = port.ask_firmware(driver, from, packet, description.as_ref())? else {
            return Ok(false);
        };
        *packet = response;
        if let Some((changes, unreported)) = changes.zip(self.driver.unreported_changes()) {
            self.report(PortEvent::Changed(number, changes & unreported));
        }
        Ok(true)
    }

    pub fn next_event(&mut self) -> Result<Option<PortEvent>> {
        self.catch_up()?;
        Ok(self.port_events.pop_front())
    }

    pub fn arm(&mut self) -> Result<bool> {
        self.catch_up()?;
        let mut idle = true;
        for port in &mut self.ports {
            idle &= port.arm(&mut self.driver)?;
        }
        Ok(self.driver.arm_events() && idle)
    }

    fn report(&mut self, event: PortEvent) {
        let mut merged = event;
        self.port_events.retain(|earlier| match (&mut merged, *earlier) {
            (PortEvent::Changed(port, changes), PortEvent::Changed(other, more)) if *port == other => {
                *changes |= more;
                false
            }
            _ => *earlier != event,
        });
        self.port_events.push_back(merged);
        self.subscribers.tell_all(Event::Port(event));
    }

    fn catch_up(&mut self) -> Result<()> {
        self.drain_events()?;
        self.driver.serve_firmware()
    }

    /// It runs no command.
    #[inline(always)]
    pub fn drain_events(&mut self) -> Result<()> {
        self.driver.next_event().map_or(Ok(()), |first| self.drain_from(first))
    }

    #[cold]
    fn drain_from(&mut self, first: AsyncEvent) -> Result<()> {
        self.handle(first)?;
        for _ in 1..EVENT_ENTRIES {
            let Some(event) = self.driver.next_event() else { break };
            self.handle(event)?;
        }
        Ok(())
    }

    /// The error of a client's queue goes to that client alone, as in Linux's hw/mlx5/cq.c `mlx5_ib_cq_event`.
    fn handle(&mut self, event: AsyncEvent) -> Result<()> {
        match event {
            AsyncEvent::Completion(cq) => {
                if !self.ports.iter_mut().any(|port| port.qps.count_event(cq)) {
                    self.subscribers.tell_owners(QueueId::Cq(cq), Event::Completion);
                }
            }
            AsyncEvent::Qp(QueueId::Qp(qp), event)
                if event.is_failure() && self.ports.iter().any(|port| port.qps.has_qp(qp)) =>
            {
                let cause = format!("the card reports the error {event:?} of special queue pair {qp:#x}");
                return Err(self.driver.channel().function().fail(cause));
            }
            AsyncEvent::Qp(queue, event) => self.subscribers.tell_owners(queue, |qp| Event::Qp(qp, event)),
            AsyncEvent::CqError(cq) if self.ports.iter().any(|port| port.qps.has_cq(cq)) => {
                let cause = format!("the card reports an error of completion queue {cq:#x}, which carries MADs");
                return Err(self.driver.channel().function().fail(cause));
            }
            AsyncEvent::CqError(cq) => self.subscribers.tell_owners(QueueId::Cq(cq), Event::CqError),
            AsyncEvent::SrqLimitReached(srq) => self.subscribers.tell_owners(QueueId::Srq(srq), Event::SrqLimitReached),
            AsyncEvent::SrqError(srq) => self.subscribers.tell_owners(QueueId::Srq(srq), Event::SrqError),
            AsyncEvent::Port(event) => {
                // Firmware may have taken a Set without us, so any event of a port makes its tables stale.
                if let Ok((port, _)) = self.port(event.port()) {
                    port.tables.forget_all();
                }
                if (1..=self.port_count).contains(&event.port()) {
                    self.report(event);
                }
            }
            AsyncEvent::Handled => {}
        }
        Ok(())
    }
}
