//! A server for programs under stock `ibsim-run`.
//!
//! The protocol is that of ibsim's include/ibsim.h and umad2sim/sim_client.c: datagram sockets in Linux's abstract
//! namespace, one for control messages and one for each client's MADs.

mod client;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fabric::{NodeId, text};
use mad::attr::PKeyTable;
use mad::layout::copy_prefix;
use mad::{Layout, Time};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use self::client::Client;
use crate::Simulator;

const CONTROL_SIZE: usize = 80;
const MAGIC: u32 = 0xdead_beef;
/// Clients send at most this much of `SIM_HOST`.
const NAME_LIMIT: usize = 31;
/// Datagram sockets do not report that a client has died, so each is probed this often.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

mod operation {
    pub const REFUSED: u32 = 0;
    pub const CONNECT: u32 = 1;
    pub const DISCONNECT: u32 = 2;
    pub const PORT: u32 = 3;
    pub const VENDOR: u32 = 4;
    pub const GID: u32 = 5;
    pub const GUID: u32 = 6;
    pub const NODE_INFO: u32 = 7;
    pub const PORT_INFO: u32 = 8;
    pub const SET_IS_SM: u32 = 9;
    pub const PKEYS: u32 = 10;
}

/// Serves on its own thread until the process ends. Clones reach the same server.
#[derive(Clone)]
pub struct IbsimServer(Arc<Mutex<Clients>>);

struct Clients {
    simulator: Simulator,
    name: String,
    by_slot: BTreeMap<u32, Client>,
}

/// The final NUL counts in the address.
fn address(name: &str, suffix: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{name}:{suffix}\0"))
}

fn bind(name: &str, suffix: &str) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&address(name, suffix)?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

impl IbsimServer {
    /// `name` is the clients' `IBSIM_SOCKNAME`. The simulator must run on the real clock.
    pub fn start(simulator: &Simulator, name: &str) -> io::Result<Self> {
        let control = bind(name, "ctl")?;
        let input = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let signal = input.clone();
        // A write fails only while earlier ones are unread.
        simulator.set_waker(move || _ = signal.write(1));
        let clients = Clients { simulator: simulator.clone(), name: name.into(), by_slot: BTreeMap::new() };
        let server = Self(Arc::new(Mutex::new(clients)));
        let serving = server.clone();
        std::thread::Builder::new().name("ibsim".into()).spawn(move || serving.serve(&control, &input))?;
        Ok(server)
    }

    fn clients(&self) -> MutexGuard<'_, Clients> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A line for each client, as ibsim's console prints it.
    pub fn list(&self) -> Vec<String> {
        let clients = self.clients();
        let network = clients.simulator.lock();
        let line = |(slot, client): (&u32, &Client)| {
            let (port, role) = (client.port, if client.is_sm() { "SM" } else { "" });
            let (id, guid) = (text::quotable(&network.topology[port.node].id), network.topology[port].guid);
            let lid = network[port].info.lid();
            format!("Client {slot}: pid {} connected at \"{id}\" port {guid:#x}, lid {lid}, qp 0 {role}", client.id)
        };
        clients.by_slot.iter().map(line).collect()
    }

    /// Returns whether there was such a client.
    pub fn disconnect(&self, slot: u32) -> bool {
        self.clients().by_slot.remove(&slot).is_some()
    }

    fn serve(&self, control: &UnixDatagram, input: &EventFd) {
        let mut next_probe = Time::ZERO;
        loop {
            let _ = input.read();
            let mut clients = self.clients();
            if Time::now() >= next_probe {
                clients.forget_the_dead();
                next_probe = Time::now() + PROBE_INTERVAL;
            }
            // A client's last MADs come before its goodbye.
            clients.by_slot.retain(|_, client| client.work().is_ok());
            let mut message = [0; CONTROL_SIZE + 1];
            if let Ok((CONTROL_SIZE, sender)) = control.recv_from(&mut message)
                && word(&message, 0) == MAGIC
            {
                clients.answer(&mut message[..CONTROL_SIZE]);
                // A client that is gone needs no answer.
                let _ = control.send_to_addr(&message[..CONTROL_SIZE], &sender);
            }
            let watched: Vec<_> =
                clients.by_slot.values().map(|client| (client.socket.clone(), client.interest())).collect();
            let deadline = clients.by_slot.values().map(|client| client.deadline().min(next_probe)).min();
            drop(clients);
            let mut descriptors =
                vec![PollFd::new(control.as_fd(), PollFlags::POLLIN), PollFd::new(input.as_fd(), PollFlags::POLLIN)];
            descriptors.extend(watched.iter().map(|(socket, interest)| PollFd::new(socket.as_fd(), *interest)));
            let milliseconds = deadline.map(|deadline| (deadline - Time::now()).as_micros().div_ceil(1000) as u16);
            // An interrupted wait only makes the loop go round.
            let _ = poll(&mut descriptors, milliseconds);
        }
    }
}

impl Clients {
    fn forget_the_dead(&mut self) {
        self.by_slot.retain(|_, client| client.is_alive());
    }

    /// Turns a control request into its reply.
    fn answer(&mut self, message: &mut [u8]) {
        let (slot, operation) = (word(message, 4), word(message, 8));
        let payload = &mut message[16..];
        let outcome = match operation {
            operation::CONNECT => self.connect(payload),
            operation::DISCONNECT => {
                self.by_slot.remove(&slot);
                Ok(())
            }
            _ => self.operate(slot, operation, payload),
        };
        if let Err(reason) = outcome {
            tracing::warn!("refused an ibsim client: {}", text::printable(&reason));
            message[8..12].copy_from_slice(&operation::REFUSED.to_ne_bytes());
        }
    }

    fn connect(&mut self, payload: &mut [u8]) -> Result<(), String> {
        self.forget_the_dead();
        let (id, as_sm) = (word(payload, 0), word(payload, 8) != 0);
        let host = text::from_field(&payload[12..44]).into_owned();
        let node = self.find(&host).ok_or_else(|| format!("SIM_HOST names no node: \"{host}\""))?;
        // A program that calls `exec` connects again under the same id.
        self.by_slot.retain(|_, client| client.id != id);
        let slot = (0..).find(|slot| !self.by_slot.contains_key(slot)).unwrap_or_default();
        let port = node.port(u8::from(!self.simulator.lock().is_switch(node)));
        let socket = bind(&self.name, &format!("out{slot}")).map_err(|error| error.to_string())?;
        let peer = address(&self.name, &format!("in{id}")).map_err(|error| error.to_string())?;
        socket.connect_addr(&peer).map_err(|error| format!("its data socket does not answer: {error}"))?;
        let wire = self.simulator.attach_wire(port, false).map_err(|error| error.to_string())?;
        let mut client = Client::new(id, port, wire, socket, peer);
        if as_sm {
            client.serve_from_the_start().map_err(|error| error.to_string())?;
        }
        self.by_slot.insert(slot, client);
        payload[..4].copy_from_slice(&slot.to_ne_bytes());
        payload[12..44].fill(0);
        copy_prefix(&mut payload[12..12 + NAME_LIMIT], self.simulator.lock().topology[node].id.as_bytes());
        Ok(())
    }

    fn find(&self, host: &str) -> Option<NodeId> {
        let network = self.simulator.lock();
        let was_cut_to_this = |name: &str| host.len() == NAME_LIMIT && name.starts_with(host);
        let mut nodes = network.topology.nodes();
        let first =
            nodes.find(|(_, node)| host.is_empty() || was_cut_to_this(&node.id) || was_cut_to_this(&node.description));
        network.topology.find(host).filter(|_| !host.is_empty()).or(first.map(|(id, _)| id))
    }

    fn operate(&mut self, slot: u32, operation: u32, payload: &mut [u8]) -> Result<(), String> {
        let client = self.by_slot.get_mut(&slot).ok_or_else(|| format!("client {slot} is not connected"))?;
        if operation == operation::SET_IS_SM {
            return client.set_is_sm(word(payload, 0) != 0).map_err(|error| error.to_string());
        }
        let (network, port) = (self.simulator.lock(), client.port);
        let (info, node) = (network[port].info, network.node_info(port));
        let reply = match operation {
            operation::PORT => [&info.lid().to_ne_bytes()[..], &[info.port_state()]].concat(),
            operation::VENDOR => {
                let words = [node.vendor_id(), node.device_id().into(), node.revision(), 0].map(u32::to_ne_bytes);
                [words.as_flattened(), &1u64.to_ne_bytes()].concat()
            }
            operation::GID => [info.gid_prefix().to_be_bytes(), node.node_guid().to_ne_bytes()].concat(),
            operation::GUID => node.node_guid().to_ne_bytes().into(),
            // The client takes the node's GUID plus the port's number for the port's GUID, and a subnet manager that
            // does not find that GUID on its port gives up. So the node's GUID is made to fit.
            operation::NODE_INFO => {
                node.with_node_guid(node.port_guid().wrapping_sub(port.number.into())).as_bytes().into()
            }
            operation::PORT_INFO => {
                let is_other = payload[0] != 0 && network[port.node].has_port(payload[0]);
                let asked = if is_other { port.node.port(payload[0]) } else { port };
                network[asked].info.with_local_port(port.number).as_bytes().into()
            }
            operation::PKEYS => network[port].pkeys().iter().copied().collect::<PKeyTable>().as_bytes().into(),
            _ => return Err(format!("there is no control operation {operation}")),
        };
        copy_prefix(payload, &reply);
        Ok(())
    }
}
