//! A port of type `ib`: moving MADs through its special queue pairs.

use control::{PortChanges, QpAttr, QpAttrMask, QpState};
use mad::attr::{GuidInfo, NodeDescription, PKeyTable, PortInfo};
use mad::{Address, Attribute, COMMON_HEADER_SIZE, Layout, MAD_SIZE, Packet, class, method};
use queues::{Partition, Syndrome, WorkCompletion};

use super::driver::{Channel, MadDriver};
use super::headers::GlobalHeader;
use super::port_tables::{Agent, PortTables};
use super::qp::Transition;
use super::special_qp::{RECEIVE_COMPLETIONS, SpecialQp, SpecialQps, qkey_of};
use crate::Result;
use crate::error::unless_refused;

pub struct Port<D: MadDriver> {
    pub number: u8,
    pub tables: PortTables,
    pub guid: u64,
    pub qps: SpecialQps<D::Sends>,
}

impl<D: MadDriver> Port<D> {
    pub fn new(guid: u64, pkeys: usize, qps: SpecialQps<D::Sends>) -> Self {
        Self { number: qps.port, tables: PortTables::new(qps.port, pkeys), guid, qps }
    }

    /// Queues a MAD, or returns `false` if there is no room. One that cannot be addressed is dropped.
    #[inline]
    pub fn send(&mut self, driver: &mut D, to: &Address, packet: &Packet) -> Result<bool> {
        let is_smp = class::is_subnet_management(packet.class());
        let qp = if is_smp { Some(0) } else { driver.gsi_sender(&mut self.qps, &mut self.tables, to.pkey_index)? };
        let Some(qp) = qp else { return Ok(true) };
        if !self.qps.has_room(qp) {
            self.flush();
            self.reap_sends(driver)?;
            if !self.qps.has_room(qp) {
                return Ok(false);
            }
        }
        if !driver.post(&mut self.qps.all[qp], &mut self.tables, to, packet)? {
            tracing::debug!("port {}: no VL, P_Key or GID fits {to:?}", self.number);
        }
        Ok(true)
    }

    pub fn flush(&mut self) {
        self.qps.all.iter_mut().for_each(|qp| D::ring_doorbell(&mut qp.sends, &self.qps.management.doorbells));
    }

    fn warn_of(&self, what: &str, role: u32, Syndrome { code, vendor }: Syndrome) {
        tracing::warn!("port {}: a {what} on QP{role} failed with syndrome {code:#04x}/{vendor:#04x}", self.number);
    }

    /// Frees the entries of finished sends. A MAD whose send failed is lost, as it might be on the wire.
    pub fn reap_sends(&mut self, driver: &mut D) -> Result<()> {
        while let Some(WorkCompletion { qp: number, wqe_index: index, error, .. }) = self.qps.send_cq.poll() {
            let mut qp = self.qps.all.iter_mut().find(|qp| qp.number == number);
            let Some(qp) = qp.take_if(|qp| qp.outgoing.complete(index / D::INDEXES_PER_MAD, error.is_some())) else {
                let cause = format!("the card completed a send that was not the next, of queue pair {number:#x}");
                return Err(driver.channel().function().fail(cause));
            };
            // Linux core/mad.c `ib_mad_send_error`.
            if qp.outgoing.is_halted && qp.outgoing.in_flight() == 0 {
                let attr =
                    QpAttr { state: QpState::Rts, port: self.number, pkey_index: qp.pkey_index, ..QpAttr::default() };
                let resumed =
                    driver.modify_qp(&qp.sends, &Transition { from: QpState::Sqe, attr, mask: QpAttrMask::empty() });
                resumed.map_err(|error| {
                    driver.channel().function().fail(format!("a send queue does not restart: {error}"))
                })?;
                qp.outgoing.is_halted = false;
            }
            let role = qp.role;
            if let Some(syndrome) = error.filter(|syndrome| syndrome.code != Syndrome::FLUSHED) {
                self.warn_of("send", role, syndrome);
            }
        }
        Ok(())
    }

    /// Returns whether a MAD had arrived.
    #[inline]
    pub fn receive(&mut self, driver: &mut D, from: &mut Address, packet: &mut Packet) -> Result<bool> {
        for _ in 0..RECEIVE_COMPLETIONS {
            let Some(completion) = self.qps.receive_cq.poll() else { break };
            let qp = self.qps.all.iter_mut().find(|qp| qp.number == completion.qp);
            let Some(&mut SpecialQp { role, incoming: Some(ref mut incoming), .. }) = qp else {
                let cause = format!("the card completed a receive of an unknown queue pair, {:#x}", completion.qp);
                return Err(driver.channel().function().fail(cause));
            };
            let mut global = completion.has_grh.then(GlobalHeader::default);
            incoming.take(global.as_mut(), packet);
            if let Some(syndrome) = completion.error {
                if syndrome.code == Syndrome::FLUSHED {
                    let cause = format!("QP{role} of port {} has stopped on an error", self.number);
                    return Err(driver.channel().function().fail(cause));
                }
                self.warn_of("receive", role, syndrome);
                continue;
            }
            // The rest of a short packet's buffer holds an earlier MAD.
            let length = (completion.length as usize).saturating_sub(GlobalHeader::SIZE);
            if length < MAD_SIZE {
                packet.0[length..].fill(0);
            }
            // Linux core/mad.c `validate_mad`. What the packet says of its source is the sender's choice.
            let fits_its_queue_pair = class::is_subnet_management(packet.class()) == (role == 0);
            if fits_its_queue_pair && (COMMON_HEADER_SIZE..=MAD_SIZE).contains(&length) {
                self.find_sender(driver, role, &completion, global.as_ref(), from)?;
                if !D::is_echo(from, packet) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    #[inline]
    fn find_sender(
        &mut self,
        driver: &mut D,
        role: u32,
        from: &WorkCompletion,
        global: Option<&GlobalHeader>,
        address: &mut Address,
    ) -> Result<()> {
        let pkey_index = match from.partition {
            Partition::Index(index) => index,
            Partition::Key(_) if role == 0 => 0,
            Partition::Key(key) => self.tables.pkey_index(driver.channel(), key)?,
        };
        *address = Address {
            lid: from.source_lid,
            qp: if role == 0 { 0 } else { from.source_qp },
            qkey: qkey_of(role),
            sl: from.sl,
            path_bits: from.path_bits,
            pkey_index,
            global: None,
        };
        if let Some(header) = global {
            // A packet to a GID that is not in the table, such as the SA's well-known one, is answered from the first.
            let index = self.tables.gids(driver.channel())?.iter().position(|&gid| gid == header.destination());
            address.global = Some(header.reply_route(index.unwrap_or(0) as u8));
        }
        Ok(())
    }

    /// Firmware's answer to a request, and what the request changed of the port, if anything (Linux hw/mlx4/mad.c
    /// `ib_process_mad`, `smp_snoop` and `node_desc_override`).
    pub fn ask_firmware(
        &mut self,
        driver: &mut D,
        from: &Address,
        request: &Packet,
        description: Option<&NodeDescription>,
    ) -> Result<Option<(Packet, Option<PortChanges>)>> {
        let mut global = None;
        if let Some(route) = &from.global {
            let own = self.tables.gids(driver.channel())?.get(usize::from(route.gid_index)).copied();
            global = Some(GlobalHeader::new(route, route.gid, own.unwrap_or_default()));
        }
        let is_smp = class::is_subnet_management(request.class());
        let sets = |attribute| is_smp && request.method() == method::SET && request.attribute() == attribute;
        let is_snooped = sets(PortInfo::ID) && driver.unreported_changes().is_some();
        let before =
            is_snooped.then(|| unless_refused(driver.channel().get::<PortInfo>(self.number, self.number.into())));
        let before = before.transpose()?.flatten();
        let response = unless_refused(driver.relay(self.number, from, global, request))?;
        let Some(mut response) = response.filter(|_| request.method() != method::TRAP_REPRESS) else {
            return Ok(None);
        };
        let has_changed = sets(request.attribute()) && self.tables.attribute_changed(request.attribute());
        let changes = has_changed.then(|| match request.attribute() {
            PKeyTable::ID => PortChanges::PKEYS,
            GuidInfo::ID => PortChanges::GIDS,
            _ => before.map_or(PortChanges::empty(), |before| changes_of(&before, request, &response)),
        });
        if let Some(description) = description
            && is_smp
            && request.attribute() == NodeDescription::ID
            && response.status() == 0
        {
            response = response.with_payload(description);
        }
        Ok(Some((response, changes)))
    }

    /// Asks for events, and says whether nothing has arrived.
    pub fn arm(&mut self, driver: &mut D) -> Result<bool> {
        self.reap_sends(driver).map(|()| self.qps.arm())
    }
}

/// What a Set of PortInfo has done.
fn changes_of(before: &PortInfo, request: &Packet, response: &Packet) -> PortChanges {
    let (asked, after) = (request.payload::<PortInfo>(), response.payload::<PortInfo>());
    let changes = [
        (PortChanges::LID, (before.lid(), before.lmc()) != (after.lid(), after.lmc())),
        (PortChanges::SM, (before.sm_lid(), before.sm_sl()) != (after.sm_lid(), after.sm_sl())),
        (PortChanges::GIDS, before.gid_prefix() != after.gid_prefix()),
        (PortChanges::REREGISTER, asked.client_reregister()),
    ];
    changes.into_iter().filter(|(_, is_so)| *is_so && response.status() == 0).map(|(change, _)| change).collect()
}
