//! A program's attachment to a port of any node.
//!
//! The node itself answers what is meant for its agents, as a host's kernel does whatever its programs are busy with.

use fabric::{NodeId, PortId};
use mad::attr::capability;
use mad::{Address, DeviceStatus, LinkLayer, Mux, Packet, PortError, PortStatus, Time, Wire, class};

use crate::frame::{DATAGRAM, Grh};
use crate::listeners::{Listener, SLOT_SHIFT, WireId};
use crate::network::Network;
use crate::{Error, Header, MadSource, Simulator};

/// The special queue pairs of a simulated port.
pub struct SimWire {
    simulator: Simulator,
    id: WireId,
}

impl Simulator {
    /// Attaches to port 0 of a switch, or to a port of another node. A port takes any number of wires.
    pub fn wire(&self, node: NodeId, port: u8) -> Result<SimWire, Error> {
        self.attach_wire(node.port(port), true)
    }

    /// A [`wire`](Self::wire) with the MAD layer on top.
    pub fn open(&self, node: NodeId, port: u8) -> Result<Mux<SimWire>, Error> {
        self.wire(node, port).map(Mux::new)
    }

    /// With `serves` false, the wire gets requests only while it is a subnet manager's.
    pub(crate) fn attach_wire(&self, port: PortId, serves: bool) -> Result<SimWire, Error> {
        let mut network = self.lock();
        let name = network.topology.node_name(port.node);
        if !network[port.node].has_port(port.number) || network.end_port(port) != port {
            return Err(Error::NoEndPort { node: name, port: port.number });
        }
        if network.is_replaced(port.node) {
            return Err(Error::Occupied(name));
        }
        let slot = (0..=u16::MAX).find(|&slot| network.listeners.slot((port, slot)).is_none());
        let id = (port, slot.ok_or(Error::Occupied(name))?);
        *network.listeners.slot(id) = Some(Listener { serves, ..Listener::default() });
        Ok(SimWire { simulator: self.clone(), id })
    }

    /// A node as its own programs see it.
    pub fn device(&self, node: NodeId) -> DeviceStatus {
        let network = self.lock();
        let identity = &network.topology[node];
        let end_ports = network.ports_of(node).filter(|&port| network.end_port(port) == port);
        DeviceStatus {
            name: "ibsim0".into(),
            kind: identity.kind,
            model: "simulator".into(),
            firmware_version: "1".into(),
            hardware_version: format!("{:x}", network[node].revision),
            node_guid: identity.guid,
            system_guid: identity.system_guid,
            ports: end_ports.map(|port| network.port_status(port)).collect(),
        }
    }
}

impl Network {
    fn port_status(&self, id: PortId) -> PortStatus {
        let (port, info) = (&self[id], &self[id].info);
        let mut rate = info.rate(info);
        if let Some(rate) = rate.as_mut().filter(|_| port.fdr10_active) {
            rate.speed = mad::Speed::Fdr10;
        }
        PortStatus {
            number: id.number,
            link_layer: LinkLayer::InfiniBand,
            state: info.state(),
            physical_state: info.physical_state(),
            rate,
            lid: info.lid(),
            lmc: info.lmc(),
            sm_lid: info.sm_lid(),
            sm_sl: info.sm_sl(),
            capability_mask: info.capability_mask(),
            gid_prefix: info.gid_prefix(),
            guid: self.topology[id].guid,
            pkeys: (0..self[id.node].pkey_capacity).map(|index| port.pkey(index)).collect(),
        }
    }

    fn header_for(&self, from: PortId, to: &Address, packet: &Packet) -> Header {
        let info = &self[from].info;
        let slid = info.lid() | u16::from(to.path_bits) & path_mask(info.lmc());
        if class::is_subnet_management(packet.class()) {
            return Header { sl: to.sl, dest_qp: to.qp, ..Header::subnet_management(slid, to.lid) };
        }
        Header {
            sl: to.sl,
            dlid: to.lid,
            slid,
            opcode: DATAGRAM,
            pkey: self[from].pkey(to.pkey_index),
            dest_qp: to.qp,
            // A key with its top bit set stands for the queue pair's own (Linux ib4/qp.c `build_mlx_header`).
            qkey: if to.qkey >> 31 != 0 { mad::QP1_QKEY } else { to.qkey },
            src_qp: 1,
            grh: to.global.map(|route| Grh::of_mad(self.gid(from, route.gid_index), &route).0),
            ..Header::default()
        }
    }

    fn claim_is_sm(&mut self, id: WireId, is_sm: bool) -> Result<(), PortError> {
        let held = self.listeners.slot(id).as_ref().is_some_and(|listener| listener.is_sm);
        let mask = self[id.0].info.capability_mask();
        if held == is_sm {
            return Ok(());
        }
        if is_sm && mask & capability::IS_SM != 0 {
            return Err(PortError::Refused("another subnet manager is running on this port".into()));
        }
        if let Some(listener) = self.listeners.slot(id) {
            listener.is_sm = is_sm;
        }
        self.set_capability_mask(id.0, mask ^ capability::IS_SM);
        Ok(())
    }
}

fn path_mask(lmc: u8) -> u16 {
    (1 << lmc) - 1
}

impl SimWire {
    /// The bits that mark this wire's transactions.
    fn mark(&self) -> u64 {
        u64::from(self.id.1) << SLOT_SHIFT
    }
}

impl Wire for SimWire {
    fn port_number(&self) -> u8 {
        self.id.0.number
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        let mut network = self.simulator.lock_if_alive()?;
        let packet = if packet.is_response() { *packet } else { packet.with_tid(packet.tid() ^ self.mark()) };
        let header = network.header_for(self.id.0, to, &packet);
        let frame = network.frame(header, &packet.0);
        network.transmit(self.id.0, frame);
        Ok(true)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        Ok(())
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        let mut network = self.simulator.lock_if_alive()?;
        let listener = network.listeners.slot(self.id).as_mut();
        let Some(frame) = listener.and_then(|listener| listener.frames.pop_front()) else {
            return Ok(None);
        };
        packet.0.copy_from_slice(&frame.payload);
        if packet.is_response() {
            packet.set_tid(packet.tid() ^ self.mark());
        }
        let header = frame.header;
        let port = &network[self.id.0];
        let from = Address {
            lid: header.slid,
            qp: header.src_qp,
            qkey: header.qkey,
            sl: header.sl,
            path_bits: if port.owns(header.dlid) { (header.dlid & path_mask(port.info.lmc())) as u8 } else { 0 },
            pkey_index: frame.pkey_index,
            global: header.grh.map(|grh| Grh(grh).reverse()),
        };
        network.recycle(frame);
        Ok(Some(from))
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        let source = MadSource { check_m_key: true, source_lid: Some(from.lid) };
        Ok(self.simulator.lock_if_alive()?.ask_agent(self.id.0, packet, source))
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.simulator.lock_if_alive()?.claim_is_sm(self.id, is_sm)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        Ok(self.simulator.lock_if_alive()?.port_status(self.id.0))
    }

    fn now(&self) -> Time {
        self.simulator.now()
    }

    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        self.simulator.wait(Some(self.id), deadline)
    }
}

impl Drop for SimWire {
    fn drop(&mut self) {
        let mut network = self.simulator.lock();
        // Giving IsSM up is never refused.
        let _ = network.claim_is_sm(self.id, false);
        *network.listeners.slot(self.id) = None;
    }
}
