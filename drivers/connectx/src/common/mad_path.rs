//! A running card: its ports and events.

use std::collections::VecDeque;
use std::sync::Arc;

use mad::attr::NodeDescription;
use mad::{Address, Packet, PortStatus};

use super::{Driver, EVENT_ENTRIES, News, Port};
use crate::notify::Listeners;
use crate::{Error, Event, Result};

pub struct Adapter<D: Driver> {
    pub driver: D,
    /// Once the card's verbs are in use.
    pub listeners: Option<Arc<Listeners>>,
    /// How many of their objects the card holds.
    pub objects: usize,
    /// The InfiniBand ports.
    ports: Vec<Port<D>>,
    port_count: u8,
    description: Option<NodeDescription>,
    /// Each event is here at most once, which bounds the queue.
    events: VecDeque<Event>,
}

impl<D: Driver> Adapter<D> {
    pub fn new(driver: D, ports: Vec<Port<D>>, port_count: u8, description: Option<NodeDescription>) -> Self {
        let events = VecDeque::with_capacity(3 * usize::from(port_count));
        Self { driver, listeners: None, objects: 0, ports, port_count, description, events }
    }

    /// Tells the users of the verbs if the card has failed.
    pub fn spread_failure(&mut self) {
        if let (Some(listeners), Err(_)) = (&self.listeners, self.driver.function().check_not_failed()) {
            listeners.card_failed();
        }
    }

    /// Firmware that still holds a program's queues or keys cannot be taken down in order, so it is reset.
    pub fn shut_down(mut self) -> Result<()> {
        if self.objects > 0 {
            self.driver.function().fail("the card was unloaded while its verbs were in use".into());
        }
        self.listeners.iter().for_each(|listeners| listeners.card_failed());
        self.driver.shut_down()
    }

    /// An InfiniBand port, and the driver that its calls need.
    pub fn port(&mut self, number: u8) -> Option<(&mut Port<D>, &mut D)> {
        Some((self.ports.iter_mut().find(|port| port.number == number)?, &mut self.driver))
    }

    pub fn port_status(&mut self, number: u8) -> Result<PortStatus> {
        self.drain_events()?;
        match self.port(number) {
            Some((port, driver)) => port.tables.status(driver.agent(), port.guid),
            None => Ok(self.driver.ethernet_link(number)?.status(number)),
        }
    }

    /// Also does the port's housekeeping, whenever nothing has arrived.
    pub fn receive(&mut self, number: u8, packet: &mut Packet) -> Result<Option<Address>> {
        // A change of P_Keys or lanes must be seen before the MAD that follows it is answered.
        self.drain_events()?;
        let (port, driver) = self.port(number).ok_or(Error::Unloaded)?;
        let from = port.receive(driver, packet)?;
        if from.is_none() {
            port.reap_sends(driver)?;
        }
        Ok(from)
    }

    pub fn ask_firmware(&mut self, number: u8, from: &Address, packet: &mut Packet) -> Result<bool> {
        let description = self.description;
        let (port, driver) = self.port(number).ok_or(Error::Unloaded)?;
        let Some((response, changed)) = port.ask_firmware(driver, from, packet, description.as_ref())? else {
            return Ok(false);
        };
        *packet = response;
        if changed && !self.driver.reports_every_change() {
            self.report(Event::PortChanged(number));
        }
        Ok(true)
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        self.drain_events()?;
        Ok(self.events.pop_front())
    }

    pub fn arm(&mut self) -> Result<bool> {
        self.drain_events()?;
        let mut idle = true;
        for port in &mut self.ports {
            idle &= port.arm(&mut self.driver)?;
        }
        Ok(self.driver.arm_events() && idle)
    }

    fn report(&mut self, event: Event) {
        self.events.retain(|earlier| *earlier != event);
        self.events.push_back(event);
        if let Some(listeners) = &self.listeners {
            listeners.report(match event {
                Event::PortUp(port) => verbs::Event::PortActive(port),
                Event::PortDown(port) => verbs::Event::PortDown(port),
                Event::PortChanged(port) => verbs::Event::PortChanged(port),
            });
        }
    }

    pub fn drain_events(&mut self) -> Result<()> {
        for _ in 0..EVENT_ENTRIES {
            let Some(news) = self.driver.next_news()? else { break };
            self.handle(news)?;
        }
        Ok(())
    }

    fn handle(&mut self, news: News) -> Result<()> {
        match news {
            News::Completion(cq) => {
                self.ports.iter_mut().for_each(|port| port.completion_event(cq));
                self.listeners.iter().for_each(|listeners| listeners.completion_event(cq));
            }
            News::QpError { qp, kind } if self.ports.iter().any(|port| port.position(qp).is_some()) => {
                let cause = format!("the card reports error event {kind:#04x} on special queue pair {qp:#x}");
                return Err(self.driver.function().fail(cause));
            }
            News::QpError { qp, .. } => {
                self.listeners.iter().for_each(|listeners| listeners.report(verbs::Event::QueuePairFailed(qp)));
            }
            News::CqError(cq) if self.ports.iter().any(|port| port.has_completion_queue(cq)) => {
                let cause = format!("the card reports an error of completion queue {cq:#x}, which carries MADs");
                return Err(self.driver.function().fail(cause));
            }
            // Only its owner hears of it, as in Linux's hw/mlx5/cq.c `mlx5_ib_cq_event`. The card fails its queue pairs.
            News::CqError(cq) => self.listeners.iter().for_each(|listeners| listeners.completion_queue_failed(cq)),
            News::Port(event @ (Event::PortUp(number) | Event::PortDown(number) | Event::PortChanged(number))) => {
                // Firmware may have taken a Set without us, so any news of a port makes its tables stale.
                if let Some((port, _)) = self.port(number) {
                    port.tables.forget_all();
                }
                if (1..=self.port_count).contains(&number) {
                    self.report(event);
                }
            }
            News::Nothing => {}
        }
        Ok(())
    }
}
