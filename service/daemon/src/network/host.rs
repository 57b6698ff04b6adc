//! The thread of one host.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use client::Client;
use cm::{Call, Notice, Output};
use mad::{LinkLayer, PortState, Time};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use protocol::Scratch;
use verbs::{Device, Event};

use super::addresses::Addresses;
use super::clients::CmClient;
use super::link::{IpLink, PortTap};
use super::port::{Asker, Port, Ports};
use super::{Networks, Order, SimulatedHost};

/// How often the ports are looked at. Only a card with interfaces tells us of a change at once.
const PORT_INTERVAL: Duration = Duration::from_secs(1);
/// The most MADs that are taken from a port in one turn.
const MADS: usize = 256;
/// Longer than a peer repeats its requests, which is 103 s with the usual packet lifetime.
const LINGER: Duration = Duration::from_secs(120);

struct Host<'a> {
    networks: &'a Networks,
    simulated: Option<SimulatedHost>,
    /// What the server knows it by.
    name: String,
    server: Client,
    ports: Ports,
    ports_due: Time,
    cm: cm::Host,
    clients: BTreeMap<u64, CmClient>,
    devices: HashMap<String, Device>,
    links: Vec<IpLink>,
    last_number: u64,
}

macro_rules! addresses {
    ($host:ident) => {
        &mut Addresses {
            networks: $host.networks,
            simulated: $host.simulated.as_ref(),
            ports: &$host.ports,
            links: &mut $host.links,
        }
    };
}

/// Returns once it has long been idle, or fails once the server has gone.
pub(super) fn run(
    networks: &Networks,
    simulated: Option<SimulatedHost>,
    inbox: &mpsc::Receiver<Order>,
    bell: &UnixDatagram,
) -> anyhow::Result<()> {
    let key = simulated.as_ref().map(|host| host.address);
    let name = key.map(|address| address.to_string()).unwrap_or_default();
    let (server, cm) = (networks.server.connect(&name)?, cm::Host::new(RandomState::new().hash_one(key)));
    let (ports, clients, devices, links, last_number) = Default::default();
    let mut host = Host {
        networks,
        simulated,
        name,
        server,
        ports,
        ports_due: Time::ZERO,
        cm,
        clients,
        devices,
        links,
        last_number,
    };
    let (mut scratch, mut buffers, mut last_needed) = (Scratch::default(), Default::default(), Time::now());
    let (mut due, mut orders) = (Time::ZERO, Vec::new());
    loop {
        let (ready, now) = (host.wait(bell, due)?, Time::now());
        if ready[0] {
            while bell.recv(&mut [0]).is_ok() {}
            orders.extend(inbox.try_iter());
        }
        due = host.turn(now, &ready[1..], &mut scratch, &mut buffers)?;
        if !(orders.is_empty() && host.clients.is_empty() && host.links.is_empty() && host.cm.is_idle()) {
            last_needed = now;
        }
        for order in orders.drain(..) {
            host.carry_out(now, order)?;
            due = now;
        }
        if now - last_needed > LINGER {
            // Orders are sent under this lock, so none can be left behind.
            let mut threads = networks.threads();
            orders.extend(inbox.try_iter());
            if orders.is_empty() {
                threads.remove(&key);
                return Ok(());
            }
            due = now;
        }
    }
}

impl Host<'_> {
    /// Returns which are ready: the bell, each client, each port and each device.
    fn wait(&self, bell: &UnixDatagram, due: Time) -> Result<Vec<bool>, Errno> {
        let readable = |descriptor| PollFd::new(descriptor, PollFlags::POLLIN);
        let mut all = vec![readable(bell.as_fd())];
        all.extend(self.clients.values().map(CmClient::interest));
        all.extend(self.ports.iter().map(AsFd::as_fd).chain(self.devices.values().map(AsFd::as_fd)).map(readable));
        all.extend(self.links.iter().flat_map(IpLink::descriptors).map(readable));
        match poll(&mut all, (due.min(self.ports_due) - Time::now()).as_micros().div_ceil(1000) as u16) {
            Ok(_) | Err(Errno::EINTR) => Ok(all.iter().map(|descriptor| descriptor.any().unwrap_or(true)).collect()),
            Err(error) => Err(error),
        }
    }

    /// Returns when the next is due.
    fn turn(
        &mut self,
        now: Time,
        ready: &[bool],
        scratch: &mut Scratch,
        buffers: &mut [Vec<u8>; 2],
    ) -> anyhow::Result<Time> {
        let (clients, rest) = ready.split_at(self.clients.len());
        let (ports, devices) = rest.split_at(self.ports.len());
        let mut due = Time::NEVER;
        for (port, _) in self.ports.iter_mut().zip(ports).filter(|(port, is_ready)| **is_ready || port.has_more) {
            port.has_more = true;
            for _ in 0..MADS {
                let Some(message) = port.receive()? else { break };
                self.cm.receive(now, port.guid(), &message.peer, &message.packet());
            }
            due = if port.has_more { now } else { due };
        }
        if devices[..self.devices.len()].contains(&true) {
            self.take_events()?;
        }
        if now >= self.ports_due {
            self.look_at_ports()?;
        }
        let asking = self.clients.keys().zip(clients).filter(|(_, is_ready)| **is_ready).map(|(number, _)| *number);
        for number in asking.collect::<Vec<_>>() {
            self.serve(now, number, scratch)?;
        }
        self.pass_on(now);
        for link in &mut self.links {
            due = due.min(link.carry(now, self.devices.get(&link.card), buffers));
        }
        due = due.min(self.cm.advance(now, addresses!(self)));
        if self.pass_on(now) {
            due = now;
        }
        self.links.iter_mut().for_each(|link| link.flush(now));
        self.ports.iter_mut().try_for_each(Port::flush)?;
        self.clients.values_mut().for_each(CmClient::write);
        for (number, _) in self.clients.extract_if(.., |_, client| client.is_gone) {
            self.cm.forget(now, number);
            due = now;
        }
        Ok(due)
    }

    fn serve(&mut self, now: Time, number: u64, scratch: &mut Scratch) -> anyhow::Result<()> {
        for (id, call) in self.clients.get_mut(&number).map(|client| client.calls(scratch)).unwrap_or_default() {
            // The subnet may have come up a moment ago.
            let is_down = |port: &Port| port.shown.status.state != PortState::Active;
            if matches!(call, Call::Bind(..) | Call::ResolveAddr { .. }) && self.ports.iter().all(is_down) {
                self.look_at_ports()?;
            }
            let answer = self.cm.call(now, addresses!(self), number, id, call);
            self.pass_on(now);
            self.clients.entry(number).and_modify(|client| client.tell(Notice::Answer(answer)));
        }
        Ok(())
    }

    /// Takes the SA's answers to who asked, and what each protocol wants to its port or client. Returns whether there
    /// were answers.
    fn pass_on(&mut self, now: Time) -> bool {
        let mut has_answered = false;
        loop {
            self.cm.take_output().into_iter().for_each(|output| self.put_out(output));
            for link in &mut self.links {
                link.ask(self.ports.iter_mut().find(|port| link.is_on(port)));
            }
            match self.ports.iter_mut().find_map(|port| port.sa.next_answer()) {
                Some((Asker::Cm(user), answer)) => self.cm.take_answer(user, answer),
                Some((Asker::Ipoib(number, user), answer)) => {
                    let link = self.links.iter_mut().find(|link| link.number == number);
                    link.into_iter().for_each(|link| link.take_answer(now, user, answer));
                }
                None => return has_answered,
            }
            has_answered = true;
        }
    }

    fn put_out(&mut self, output: Output) {
        let guid = match output {
            Output::Event { client, event } => {
                self.clients.entry(client).and_modify(|client| client.tell(Notice::Event(event)));
                return;
            }
            Output::Send { port, .. }
            | Output::QueryPath { port, .. }
            | Output::Join { port, .. }
            | Output::Leave { port, .. } => port,
        };
        let Some(port) = self.ports.iter_mut().find(|port| port.guid() == guid) else { return };
        match output {
            Output::Send { to, packet, .. } => port.send(&to, &packet),
            Output::QueryPath { user, record, mask, patience, .. } => {
                port.sa.query_path(Asker::Cm(user), record, mask, patience)
            }
            Output::Join { user, join, .. } => port.sa.join(Asker::Cm(user), join),
            Output::Leave { user, .. } => port.sa.leave(|asker| *asker == Asker::Cm(user)),
            Output::Event { .. } => {}
        }
    }

    /// A manager that asks its clients to register again changes nothing that we could see in the port.
    fn take_events(&mut self) -> anyhow::Result<()> {
        let mut changed = Vec::new();
        for (name, device) in &self.devices {
            while let Some(event) = device.next_event()? {
                if let Event::PortActive(port) | Event::PortChanged(port) = event {
                    changed.push((name.clone(), port));
                }
            }
        }
        self.look_at_ports()?;
        for port in &mut self.ports {
            if changed.contains(&(port.shown.device.clone(), port.shown.status.number)) {
                register_again(port, &mut self.links);
            }
        }
        Ok(())
    }

    fn look_at_ports(&mut self) -> anyhow::Result<()> {
        self.ports_due = Time::now() + PORT_INTERVAL;
        let mut former = std::mem::take(&mut self.ports);
        for device in self.server.devices()?.0 {
            for status in device.ports.into_iter().filter(|port| port.link_layer == LinkLayer::InfiniBand) {
                let shown = cm::Port { device: device.name.clone(), node_guid: device.node_guid, status };
                let Some(mut port) = former.extract_if(.., |port| port.guid() == shown.status.guid).next() else {
                    let opened = Port::open(&self.networks.server, &self.name, shown);
                    self.ports.extend(opened.inspect_err(|error| tracing::debug!("{}: {error}", device.name)));
                    continue;
                };
                let standing = |port: &cm::Port| (port.status.state, port.status.lid, port.status.sm_lid, port.gid());
                let has_changed = standing(&std::mem::replace(&mut port.shown, shown)) != standing(&port.shown);
                if has_changed {
                    register_again(&mut port, &mut self.links);
                }
                self.ports.push(port);
            }
        }
        self.cm.set_ports(self.ports.iter().map(|port| port.shown.clone()));
        for link in &mut self.links {
            let port = self.ports.iter().find(|port| link.is_on(port) && self.devices.contains_key(&link.card));
            link.set_port(port.map(|port| &port.shown));
        }
        Ok(())
    }

    fn carry_out(&mut self, now: Time, order: Order) -> anyhow::Result<()> {
        match order {
            Order::Serve(socket, counted) => {
                self.last_number += 1;
                self.clients.insert(self.last_number, CmClient::new(socket, counted));
            }
            Order::SetInterfaces { card, device, taps } => {
                self.devices.remove(&card);
                self.devices.extend(device.map(|device| (card.clone(), device)));
                self.set_interfaces(&card, taps);
                self.look_at_ports()?;
                self.pass_on(now);
            }
            Order::Report(done) => _ = done.send(()),
        }
        Ok(())
    }

    fn set_interfaces(&mut self, card: &str, mut taps: Vec<Arc<PortTap>>) {
        let mut is_leaving = |link: &mut IpLink| {
            link.card == card && taps.extract_if(.., |tap| Arc::ptr_eq(tap, link.tap())).next().is_none()
        };
        for mut link in self.links.extract_if(.., &mut is_leaving) {
            link.set_port(None);
            link.ask(self.ports.iter_mut().find(|port| link.is_on(port)));
        }
        for tap in taps {
            self.last_number += 1;
            self.links.push(IpLink::new(self.last_number, card, tap));
        }
    }
}

fn register_again(port: &mut Port, links: &mut [IpLink]) {
    if port.shown.status.state == PortState::Active {
        port.sa.rejoin(port.shown.gid());
        links.iter_mut().filter(|link| link.is_on(port)).for_each(IpLink::doubt);
    }
}
