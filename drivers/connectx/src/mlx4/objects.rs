//! A program's objects on the card.

mod queue_pair;
mod work;

use super::firmware::Command;
use super::hca::{Hca, Numbered, Translated};
use super::layouts::{DatagramSegment, MemoryRegion, QpTransition};
use super::queues::{self, CompletionQueue};
use super::{Mlx4, ethernet, qp_context};
use crate::Result;
use crate::common::verbs::{NewPair, Objects, Registration};
use crate::dma::Buffer;
use ::verbs::provider::{Connection, Handle, Route, Shape};
use ::verbs::{Access, Transport};

#[derive(Default)]
pub struct Held {
    /// Takes the object from the card.
    undo: Option<Command>,
    number: Option<(Numbered, u32)>,
    memory: Option<Translated>,
    record: Option<Buffer>,
}

impl Held {
    fn number(&mut self, hca: &mut Hca, kind: Numbered) -> Result<u32> {
        Ok(self.number.insert((kind, hca.reserve(kind, 1)?)).1)
    }

    fn memory(&mut self, memory: Translated) -> &Translated {
        self.memory.insert(memory)
    }

    fn record(&mut self, hca: &mut Hca) -> Result<Buffer> {
        Ok(self.record.insert(hca.firmware.doorbell_record()?).clone())
    }
}

impl Mlx4 {
    fn steer(&mut self, port: u8) -> Result<()> {
        let qps: Vec<_> =
            self.receivers.iter().filter(|receiver| receiver.0 == port).map(|receiver| receiver.1).collect();
        ethernet::steer_all(&mut self.hca, port, &qps)
    }
}

impl Objects for Mlx4 {
    type Held = Held;
    type Pair = QpTransition;
    type Work = work::Sends;

    fn has_atomics(&self) -> bool {
        self.hca.capabilities.atomics()
    }

    fn release(&mut self, held: Held) -> Result<()> {
        let hca = &mut self.hca;
        if let Some(undo) = held.undo {
            hca.firmware.run(undo).map_err(|error| hca.firmware.fail(error.to_string()))?;
        }
        held.number.into_iter().for_each(|(kind, number)| hca.release_number(kind, number));
        held.memory.iter().for_each(|memory| hca.release(memory));
        held.record.into_iter().for_each(|record| hca.firmware.release_record(record));
        Ok(())
    }

    fn create_domain(&mut self, held: &mut Held) -> Result<u32> {
        held.number(&mut self.hca, Numbered::Domain)
    }

    fn log_max_completions(&self) -> u8 {
        self.hca.capabilities.log_max_cqes()
    }

    fn create_completions(&mut self, held: &mut Held, entries: u32) -> Result<CompletionQueue> {
        let hca = &mut self.hca;
        let (number, record) = (held.number(hca, Numbered::Cq)?, held.record(hca)?);
        let memory = held.memory(hca.queue_memory(entries as usize * queues::stride(hca.capabilities.large_cqes()))?);
        let (queue, undo) = CompletionQueue::enable(hca, number, entries, memory, record)?;
        held.undo = Some(undo);
        Ok(queue)
    }

    /// Linux mlx4/mr.c `mlx4_mr_enable`.
    fn register(&mut self, held: &mut Held, registration: Registration) -> Result<u32> {
        let Registration { pages, page_size, length, domain, remote, tag } = registration;
        let translated = held.memory(self.hca.translate(pages, page_size)?);
        let region = MemoryRegion::default()
            .with_protection_domain(domain)
            .with_remote_read(remote.contains(Access::READ))
            .with_remote_write(remote.contains(Access::WRITE))
            .with_atomic(remote.contains(Access::ATOMIC))
            .with_start(translated.memory.address())
            .with_length(length as u64)
            .with_mtt_offset(translated.offset)
            .with_log_page_size(page_size.ilog2());
        let index = held.number(&mut self.hca, Numbered::Region)?;
        let (key, undo) = self.hca.enable_region(index, tag, region)?;
        held.undo = Some(undo);
        Ok(key)
    }

    /// Linux hw/mlx4/ah.c `create_ib_ah`.
    fn address_handle(&self, domain: u32, route: &Route) -> Handle {
        let vector = DatagramSegment::default().with_port(route.port).with_protection_domain(domain);
        Box::new(vector.with_lid(route.to.lid).with_service_level(route.sl))
    }

    fn create_pair(&mut self, held: &mut Held, domain: u32, shape: &Shape, cqs: [u32; 2]) -> Result<NewPair<Self>> {
        let new = queue_pair::create(&mut self.hca, held, domain, shape, cqs)?;
        if shape.transport == Transport::RawEthernet {
            self.receivers.push((shape.port, new.number));
            self.steer(shape.port).inspect_err(|_| _ = self.receivers.pop())?;
        }
        Ok(new)
    }

    fn connect(&mut self, pair: &QpTransition, connection: &Connection) -> Result<()> {
        queue_pair::connect(&mut self.hca, pair, connection)
    }

    fn stop_steering(&mut self, pair: &QpTransition) -> Result<()> {
        let Some(index) = self.receivers.iter().position(|receiver| receiver.1 == pair.number()) else { return Ok(()) };
        let (port, _) = self.receivers.remove(index);
        self.steer(port)
    }

    fn stop(&mut self, pair: &QpTransition) -> Result<()> {
        self.hca.firmware.run(qp_context::reset(pair.number())).map(drop)
    }
}
