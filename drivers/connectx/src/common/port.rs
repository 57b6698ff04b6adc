//! A port of type `ib`: moving MADs through its special queue pairs.

use mad::attr::NodeDescription;
use mad::{Address, Attribute, COMMON_HEADER_SIZE, Layout, MAD_SIZE, Packet, class, method};

use super::special_qp::{RECEIVE_ENTRIES, SEND_ENTRIES, SpecialQp, qkey_of};
use super::{Completed, Completions, Driver, Partition, Syndrome};
use crate::Result;
use crate::error::optional;
use crate::headers::GlobalHeader;
use crate::port_tables::PortTables;

/// Twice what can be outstanding, so that the card never finds the ring full.
pub const RECEIVE_COMPLETIONS: u32 = 4 * RECEIVE_ENTRIES;

pub struct Port<D: Driver> {
    pub number: u8,
    pub tables: PortTables,
    pub guid: u64,
    /// QP0 if there is one, QP1, and any that send for QP1 on other partitions.
    pub qps: Vec<SpecialQp<D::Sends>>,
    pub sends: D::Completions,
    pub receives: D::Completions,
    /// How many events each of the two has had.
    events: [u32; 2],
}

impl<D: Driver> Port<D> {
    /// `sends` has room for twice the [`SEND_ENTRIES`]. The queue pairs are added afterwards.
    pub fn new(number: u8, guid: u64, pkeys: usize, sends: D::Completions, receives: D::Completions) -> Self {
        Self { number, tables: PortTables::new(number, pkeys), guid, qps: Vec::new(), sends, receives, events: [0; 2] }
    }

    /// Queues a MAD, or returns `false` if there is no room. One that cannot be addressed is dropped.
    pub fn send(&mut self, driver: &mut D, to: &Address, packet: &Packet) -> Result<bool> {
        let is_smp = class::is_subnet_management(packet.class());
        let qp = if is_smp { 0 } else { driver.general_qp(self, to.pkey_index)? };
        if !self.has_room(qp) {
            self.flush();
            self.reap_sends(driver)?;
            if !self.has_room(qp) {
                return Ok(false);
            }
        }
        if !driver.post(self, qp, to, packet)? {
            tracing::debug!("port {}: no lane, P_Key or GID fits {to:?}", self.number);
        }
        Ok(true)
    }

    /// All that send for QP1 share its half of the completion queue.
    fn has_room(&self, qp: usize) -> bool {
        let alike = self.qps.iter().filter(|other| other.role == self.qps[qp].role);
        self.qps[qp].outgoing.has_room() && alike.map(|qp| qp.outgoing.in_flight()).sum::<u32>() < SEND_ENTRIES - 1
    }

    pub fn position(&self, number: u32) -> Option<usize> {
        self.qps.iter().position(|qp| qp.number == number)
    }

    pub fn flush(&mut self) {
        self.qps.iter_mut().for_each(|qp| D::announce(&mut qp.sends));
    }

    fn warn_of(&self, what: &str, role: u32, Syndrome { code, vendor }: Syndrome) {
        tracing::warn!("port {}: a {what} on QP{role} failed with syndrome {code:#04x}/{vendor:#04x}", self.number);
    }

    /// Frees the entries of finished sends. A MAD whose send failed is lost, as it might be on the wire.
    pub fn reap_sends(&mut self, driver: &mut D) -> Result<()> {
        while let Some(Completed { qp: number, index, error, .. }) = self.sends.pop() {
            let mut qp = self.qps.iter_mut().find(|qp| qp.number == number);
            let Some(qp) = qp.take_if(|qp| qp.outgoing.complete(index / D::INDEXES_PER_MAD, error.is_some())) else {
                let cause = format!("the card completed a send that was not the next, of queue pair {number:#x}");
                return Err(driver.function().fail(cause));
            };
            // Linux core/mad.c `ib_mad_send_error`.
            if qp.outgoing.is_halted && qp.outgoing.in_flight() == 0 {
                let resumed = driver.resume(&qp.sends);
                resumed.map_err(|error| driver.function().fail(format!("a send queue does not restart: {error}")))?;
                qp.outgoing.is_halted = false;
            }
            let role = qp.role;
            if let Some(syndrome) = error.filter(|syndrome| syndrome.code != Syndrome::FLUSHED) {
                self.warn_of("send", role, syndrome);
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, driver: &mut D, packet: &mut Packet) -> Result<Option<Address>> {
        for _ in 0..RECEIVE_COMPLETIONS {
            let Some(completion) = self.receives.pop() else { break };
            let qp = self.qps.iter_mut().find(|qp| qp.number == completion.qp);
            let Some(&mut SpecialQp { role, incoming: Some(ref mut incoming), .. }) = qp else {
                let cause = format!("the card completed a receive of an unknown queue pair, {:#x}", completion.qp);
                return Err(driver.function().fail(cause));
            };
            let mut global = completion.has_global_header.then(GlobalHeader::default);
            incoming.take(global.as_mut(), packet);
            if let Some(syndrome) = completion.error {
                if syndrome.code == Syndrome::FLUSHED {
                    let cause = format!("QP{role} of port {} has stopped on an error", self.number);
                    return Err(driver.function().fail(cause));
                }
                self.warn_of("receive", role, syndrome);
                continue;
            }
            // The rest of a short packet's buffer holds an earlier MAD.
            let length = (completion.length as usize).saturating_sub(GlobalHeader::SIZE);
            packet.0.get_mut(length..).unwrap_or_default().fill(0);
            // Linux core/mad.c `validate_mad`. What the packet says of its source is the sender's choice.
            let fits_its_queue_pair = class::is_subnet_management(packet.class()) == (role == 0);
            if fits_its_queue_pair && (COMMON_HEADER_SIZE..=MAD_SIZE).contains(&length) {
                let from = self.sender(driver, role, &completion, global)?;
                if !D::is_echo(&from, packet) {
                    return Ok(Some(from));
                }
            }
        }
        Ok(None)
    }

    fn sender(&mut self, driver: &mut D, role: u32, from: &Completed, global: Option<GlobalHeader>) -> Result<Address> {
        let pkey_index = match from.partition {
            Partition::Index(index) => index,
            Partition::Key(_) if role == 0 => 0,
            Partition::Key(key) => self.tables.pkey_index(driver.agent(), key)?,
        };
        let mut address = Address {
            lid: from.source_lid,
            qp: if role == 0 { 0 } else { from.source_qp },
            qkey: qkey_of(role),
            sl: from.service_level,
            path_bits: from.path_bits,
            pkey_index,
            global: None,
        };
        if let Some(header) = global {
            // A packet to a GID that is not in the table, such as the SA's well-known one, is answered from the first.
            let index = self.tables.gids(driver.agent())?.iter().position(|&gid| gid == header.destination());
            address.global = Some(header.reply_route(index.unwrap_or(0) as u8));
        }
        Ok(address)
    }

    /// Firmware's answer to a request, and whether the request changed the port (Linux hw/mlx4/mad.c
    /// `ib_process_mad`, `smp_snoop` and `node_desc_override`).
    pub fn ask_firmware(
        &mut self,
        driver: &mut D,
        from: &Address,
        request: &Packet,
        description: Option<&NodeDescription>,
    ) -> Result<Option<(Packet, bool)>> {
        let mut global = None;
        if let Some(route) = &from.global {
            let own = self.tables.gids(driver.agent())?.get(usize::from(route.gid_index)).copied();
            global = Some(GlobalHeader::new(route, route.gid, own.unwrap_or_default()));
        }
        let response = optional(driver.relay(self.number, from, global, request))?;
        let Some(mut response) = response.filter(|_| request.method() != method::TRAP_REPRESS) else {
            return Ok(None);
        };
        let is_smp = class::is_subnet_management(request.class());
        let changed = is_smp && request.method() == method::SET && self.tables.attribute_changed(request.attribute());
        if let Some(description) = description
            && is_smp
            && request.attribute() == NodeDescription::ID
            && response.status() == 0
        {
            response = response.with_payload(description);
        }
        Ok(Some((response, changed)))
    }

    /// Asks for events, and says whether nothing has arrived. Sends matter only while some are in flight.
    pub fn arm(&mut self, driver: &mut D) -> Result<bool> {
        self.reap_sends(driver)?;
        if self.qps.iter().any(|qp| qp.outgoing.in_flight() > 0) {
            self.sends.arm(self.events[0]);
        }
        self.receives.arm(self.events[1]);
        Ok(self.receives.is_empty())
    }

    pub fn has_completion_queue(&self, cq: u32) -> bool {
        [&self.sends, &self.receives].iter().any(|queue| queue.number() == cq)
    }

    pub fn completion_event(&mut self, cq: u32) {
        for (queue, events) in [&self.sends, &self.receives].into_iter().zip(&mut self.events) {
            *events = events.wrapping_add((queue.number() == cq).into());
        }
    }
}
