//! Sending Mellanox's requests in rounds. Firmware answers many of them over a slow I2C bus, so few are outstanding.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use fabric::discovery::Discovered;
use fabric::{NodeId, PortId};
use mad::mellanox::{AccessRegister, VENDOR_ID};
use mad::{Attribute, MadPort, Message, Packet, Patience, Pipeline, PortError, PortState, Time, class};

use crate::query::{self, PortQuery, has_performance_agent};

const WINDOW: usize = 32;

pub struct Asker<'a> {
    pub fabric: &'a Discovered,
    pipeline: Pipeline<'a>,
    pkey_index: u16,
    /// Whether our own port can send more than SMPs.
    is_active: bool,
    /// Nothing new is sent after this.
    deadline: Time,
    /// The nodes that have let a request of a class time out, and get no more of it.
    silent: HashSet<(NodeId, u8)>,
}

impl<'a> Asker<'a> {
    pub fn new(
        port: &'a mut dyn MadPort,
        fabric: &'a Discovered,
        patience: Patience,
        allowed: Duration,
    ) -> Result<Self, PortError> {
        let (status, now) = (port.status()?, port.now());
        let (patience, sending) = query::fit(patience, allowed);
        let mut pipeline = Pipeline::new(port);
        (pipeline.patience, pipeline.window) = (patience, WINDOW);
        let (pkey_index, is_active) = (query::default_partition(&status), status.state == PortState::Active);
        Ok(Self { fabric, pipeline, pkey_index, is_active, deadline: now + sending, silent: HashSet::new() })
    }

    pub fn is_late(&mut self) -> bool {
        self.pipeline.port().now() >= self.deadline
    }

    /// Another vendor may mean something else by these attributes. An aggregation node is a part of its switch.
    pub fn is_mellanox(&self, node: NodeId) -> bool {
        let info = &self.fabric.node(node).info;
        let is_theirs = info.vendor_id() == VENDOR_ID || (info.vendor_id() != 0 && info.has_mellanox_port_info());
        is_theirs && !self.fabric.topology[node].is_aggregation_node()
    }

    /// Whether a MAD that is routed by LID can reach this port.
    pub fn is_routed(&self, port: PortId) -> bool {
        self.is_active && has_performance_agent(self.fabric, port)
    }

    /// Sends each task's request to its port, and returns the answers that have no error, in the order of the tasks.
    pub fn ask<T, A>(
        &mut self,
        tasks: impl IntoIterator<Item = (PortId, T)>,
        request: impl Fn(PortId, &T) -> Packet,
        read: impl Fn(&Packet) -> A,
    ) -> Result<Vec<(PortId, T, A)>, PortError> {
        let Self { fabric, pipeline, pkey_index, deadline, silent, .. } = self;
        let is_heard = |(port, task): &(PortId, T)| !silent.contains(&(port.node, request(*port, task).class()));
        let tasks = tasks.into_iter().filter(is_heard).enumerate();
        let tasks: Vec<_> = tasks.map(|(order, (port, task))| (port.node.index(), (order, port, task))).collect();
        let addressed = |(_, port, task): &(usize, PortId, T)| {
            let sent = request(*port, task);
            let query =
                PortQuery { port: *port, class: sent.class(), attribute: sent.attribute(), modifier: sent.modifier() };
            let (to, mut packet) = query.request(fabric, *pkey_index);
            packet.data_mut().copy_from_slice(sent.data());
            (to, packet)
        };
        let mut answers = Vec::new();
        pipeline.ask_nodes(tasks, *deadline, addressed, |(order, port, task), response| {
            let Some(packet) = response.map(Message::packet) else {
                silent.insert((port.node, request(port, &task).class()));
                return ControlFlow::Break(());
            };
            answers.extend((packet.status() == 0).then(|| (order, (port, task, read(&packet)))));
            ControlFlow::Continue(())
        })?;
        answers.sort_by_key(|(order, _)| *order);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Reads registers. Each comes with a tag, and with its index fields set.
    pub fn registers<T, R: Attribute>(
        &mut self,
        tasks: impl IntoIterator<Item = (PortId, T, R)>,
    ) -> Result<Vec<(T, R)>, PortError> {
        let tasks = tasks.into_iter().map(|(port, tag, register)| (port, (tag, register)));
        let held = |answer: &Packet| answer.payload::<AccessRegister>().held();
        let answers = self.ask(tasks, |_, (_, register)| AccessRegister::get(register), held)?;
        Ok(answers.into_iter().map(|(_, (tag, _), register)| (tag, register)).collect())
    }
}

/// A Get of an attribute of Mellanox's class.
pub fn vendor_get<A: Attribute>() -> Packet {
    Packet::request(class::MELLANOX_2, mad::method::GET, A::ID, 0)
}
