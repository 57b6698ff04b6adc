//! A program's objects on the card.

use super::Mlx5;
use super::command::Command;
use super::ethernet::RawPair;
use super::firmware::{Firmware, Held};
use super::layouts::{AddressVector, NewKey, QpContext};
use super::opcodes::{ALLOC_PD, CREATE_MKEY, DEALLOC_PD, DESTROY_MKEY};
use super::queue_pair::{self, Created, DATAGRAM, HOP_LIMIT, Plan, RELIABLE};
use super::queues::CompletionQueue;
use super::send_queue::SendQueue;
use crate::common::segments::{RECEIVE_STRIDE, Receives};
use crate::common::verbs::{NewPair, Objects, Registration};
use crate::{Error, Result};
use ::verbs::provider::{Connection, Handle, Route, Shape};
use ::verbs::{Access, Transport};

/// A key that is bound to no queue pair.
const ANY_QP: u32 = 0xff_ffff;
/// A context has four bits for the logarithm.
const LOG_LONGEST_RING: u8 = 15;

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "each is boxed with its queue pair")]
pub enum Pair {
    Infiniband(QpContext),
    Ethernet(RawPair),
}

/// A key for local reads and writes, and whatever else `context` allows (hw/mlx5/mr.c `reg_create`).
pub fn create_key(firmware: &mut Firmware, context: NewKey, pages: &[u64]) -> Result<u32> {
    let pairs = pages.len().div_ceil(2);
    let context = context
        .with_local_read(true)
        .with_local_write(true)
        .with_qp(ANY_QP)
        .with_room_for_translations(pairs as u32)
        .with_translations(pairs as u32);
    let translations = pages.iter().chain(&[0]).take(2 * pairs).flat_map(|page| page.to_be_bytes());
    let index = firmware.create(&Command::with(CREATE_MKEY, &context).followed_by(translations), DESTROY_MKEY)?;
    Ok(index << 8 | u32::from(context.tag()))
}

impl Mlx5 {
    /// Rings with room for the longest request at every place.
    fn plan(&self, domain: u32, shape: &Shape, cqs: [u32; 2]) -> Result<Plan> {
        // A datagram's address takes 48 bytes of each request.
        let (service_type, blocks) = if shape.transport == Transport::Datagram { (DATAGRAM, 3) } else { (RELIABLE, 2) };
        let capabilities = &self.setup.capabilities;
        let log_most =
            if self.ethernet.is_some() { capabilities.log_max_wq_sz() } else { capabilities.log_max_qp_sz() };
        let most = 1 << log_most.min(LOG_LONGEST_RING);
        if shape.receive_depth.max(shape.send_depth * blocks) > most {
            let sends = most / blocks;
            return Err(Error::Unsupported(format!(
                "the card's queues hold at most {sends} sends and {most} receives"
            )));
        }
        Ok(Plan {
            service_type,
            domain,
            port: shape.port,
            pkey_index: shape.pkey_index,
            qkey: shape.qkey,
            speaks_for_qp1: false,
            send_blocks: (shape.send_depth * blocks).next_power_of_two(),
            receive_entries: shape.receive_depth.next_power_of_two(),
            receive_stride: RECEIVE_STRIDE,
            cqs,
        })
    }
}

impl Objects for Mlx5 {
    type Held = Held;
    type Pair = Pair;
    type Work = SendQueue;

    fn has_atomics(&self) -> bool {
        self.setup.has_atomics
    }

    fn release(&mut self, held: Held) -> Result<()> {
        self.firmware.give_back(held)
    }

    fn create_domain(&mut self, held: &mut Held) -> Result<u32> {
        self.firmware.holding(held, |firmware| firmware.create(&Command::new(ALLOC_PD), DEALLOC_PD))
    }

    fn log_max_completions(&self) -> u8 {
        self.setup.capabilities.log_max_cq_sz()
    }

    fn create_completions(&mut self, held: &mut Held, entries: u32) -> Result<CompletionQueue> {
        self.firmware.holding(held, |firmware| CompletionQueue::create(firmware, &self.setup, &self.events, entries))
    }

    fn register(&mut self, held: &mut Held, registration: Registration) -> Result<u32> {
        let Registration { pages, page_size, length, domain, remote, tag } = registration;
        let context = NewKey::default()
            .with_domain(domain)
            .with_tag(tag)
            .with_remote_read(remote.contains(Access::READ))
            .with_remote_write(remote.contains(Access::WRITE))
            .with_atomic(remote.contains(Access::ATOMIC))
            .with_is_translated(true)
            .with_start(pages.address())
            .with_length(length as u64)
            .with_log_page_size(page_size.ilog2() as u8);
        let addresses: Vec<_> = (0..length).step_by(page_size).map(|offset| pages.address_of(offset)).collect();
        self.firmware.holding(held, |firmware| {
            firmware.hold(pages);
            create_key(firmware, context, &addresses)
        })
    }

    /// hw/mlx5/ah.c `create_ib_ah`.
    fn address_handle(&self, _domain: u32, route: &Route) -> Handle {
        let vector = AddressVector::default().with_lid(route.to.lid).with_service_level(route.sl);
        let global = vector.with_has_global_header(true).with_gid(route.to.gid).with_hop_limit(HOP_LIMIT);
        Box::new(if self.needs_global_header { global } else { vector })
    }

    fn create_pair(&mut self, held: &mut Held, domain: u32, shape: &Shape, cqs: [u32; 2]) -> Result<NewPair<Self>> {
        let plan = self.plan(domain, shape, cqs)?;
        self.firmware.holding(held, |firmware| {
            let (pair, number, completion_key, sends, receives) = match &mut self.ethernet {
                Some(ethernet) => {
                    let (pair, sends, receives) = ethernet.create_pair(firmware, &self.setup, &plan)?;
                    (Pair::Ethernet(pair), pair.receive_queue, pair.user_index, sends, receives)
                }
                None => {
                    let Created { context, sends, receive_ring, record } =
                        queue_pair::create(firmware, &self.setup, &plan)?;
                    let number = context.number();
                    (Pair::Infiniband(context), number, number, sends, Receives::new(receive_ring, record))
                }
            };
            Ok(NewPair { pair, number, completion_key, sends, receives })
        })
    }

    fn connect(&mut self, pair: &Pair, connection: &Connection) -> Result<()> {
        let Pair::Infiniband(context) = pair else {
            return Err(Error::Unsupported("a raw Ethernet queue pair has no peer to connect to".into()));
        };
        queue_pair::connect(&mut self.firmware, &self.setup, context, connection, self.needs_global_header)
    }

    fn stop_steering(&mut self, pair: &Pair) -> Result<()> {
        match (&mut self.ethernet, pair) {
            (Some(ethernet), Pair::Ethernet(pair)) => ethernet.remove(&mut self.firmware, pair),
            _ => Ok(()),
        }
    }

    fn stop(&mut self, pair: &Pair) -> Result<()> {
        match pair {
            Pair::Infiniband(context) => self.firmware.run(&queue_pair::reset(context.number())),
            Pair::Ethernet(pair) => pair.stop(&mut self.firmware),
        }
    }
}
