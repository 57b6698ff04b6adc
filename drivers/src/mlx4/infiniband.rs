//! A port of type `ib`: opening it, and moving MADs through its two special queue pairs.

use mad::attr::{GuidInfo, NodeDescription, PortInfo, capability};
use mad::{Address, Attribute, COMMON_HEADER_SIZE, Layout, MAD_SIZE, Packet, PortStatus, class, lid, method};

use super::agent;
use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{Completion, InfinibandPort, PortCapabilities};
use super::opcodes::{CLOSE_PORT, INIT_PORT, SET_PORT, STATUS_BAD_SIZE, STATUS_EXCEEDS_LIMIT};
use super::qp_context::MTU_4096;
use super::queues::{CompletionQueue, OPCODE_ERROR};
use super::special_qp::{MANAGEMENT_LANE, Placement, RECEIVE_ENTRIES, SEND_ENTRIES, SpecialQp, qkey_of};
use crate::headers::{GlobalHeader, Headers, LocalRoute, Transport};
use crate::port_tables::{Agent, PortTables};
use crate::{Error, Result};

const SYNDROME_FLUSHED: u8 = 0x05;
/// A Q_Key with this bit stands for the sending queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

pub struct Port {
    pub number: u8,
    pub tables: PortTables,
    guid: u64,
    /// QP0 and QP1.
    qps: [SpecialQp; 2],
    sends: CompletionQueue,
    receives: CompletionQueue,
}

/// Gives the port the largest MTU, and as many lanes as the card has buffers for (Linux mlx4/port.c `mlx4_SET_PORT`).
fn configure(firmware: &mut Firmware, port: u8) -> Result<()> {
    let mask = firmware.get::<PortInfo>(port, port.into())?.capability_mask() & !capability::IS_SM;
    let settings = InfinibandPort::default()
        .with_change_mtu(true)
        .with_mtu(MTU_4096)
        .with_change_lanes(true)
        .with_capability_mask(mask);
    let mut lanes = 8;
    loop {
        match firmware.send(Command::new(SET_PORT).on(port), &settings.with_lanes(lanes)) {
            Err(Error::Command { status: STATUS_EXCEEDS_LIMIT | STATUS_BAD_SIZE, .. }) if lanes > 1 => lanes /= 2,
            result => return result,
        }
    }
}

impl Port {
    /// The link comes up last, when both queue pairs can take what arrives.
    pub fn open(hca: &mut Hca, port: u8, limits: &PortCapabilities, first_special_qp: u32, key: u32) -> Result<Self> {
        configure(&mut hca.firmware, port)?;
        let guid = hca.firmware.get::<GuidInfo>(port, 0)?.get(0);
        let sends = CompletionQueue::create(hca, 2 * SEND_ENTRIES)?;
        // Twice what can be outstanding, so that the card never finds the ring full.
        let receives = CompletionQueue::create(hca, 4 * RECEIVE_ENTRIES)?;
        let placement = Placement { first_special_qp, port, key, send_cq: sends.number, receive_cq: receives.number };
        let qps = [SpecialQp::create(hca, 0, &placement)?, SpecialQp::create(hca, 1, &placement)?];
        hca.firmware.run(Command::new(INIT_PORT).on(port))?;
        hca.firmware.on_unload(Command::new(CLOSE_PORT).on(port));
        Ok(Self { number: port, tables: PortTables::new(port, 1 << limits.log_pkeys()), guid, qps, sends, receives })
    }

    pub fn status(&mut self, firmware: &mut Firmware) -> Result<PortStatus> {
        self.tables.status(firmware, self.guid)
    }

    /// The whole mask is written each time (Linux hw/mlx4/main.c `mlx4_ib_modify_port`).
    pub fn set_is_sm(&mut self, firmware: &mut Firmware, is_sm: bool) -> Result<()> {
        let others = firmware.get::<PortInfo>(self.number, self.number.into())?.capability_mask() & !capability::IS_SM;
        let mask = if is_sm { others | capability::IS_SM } else { others };
        firmware.send(Command::new(SET_PORT).on(self.number), &InfinibandPort::default().with_capability_mask(mask))
    }

    /// Queues a MAD, or returns `false` if there is no room. One that cannot be addressed is dropped.
    pub fn send(&mut self, firmware: &mut Firmware, to: &Address, packet: &Packet) -> Result<bool> {
        let role = usize::from(!class::is_subnet_management(packet.class()));
        if !self.qps[role].can_send() {
            self.qps[role].announce();
            self.reap_sends(firmware)?;
            if !self.qps[role].can_send() {
                return Ok(false);
            }
        }
        match self.headers(firmware, role, to)? {
            Some(headers) => self.qps[role].post(&headers, packet),
            None => tracing::debug!("port {}: no lane, P_Key or GID fits {to:?}", self.number),
        }
        Ok(true)
    }

    /// Linux hw/mlx4/qp.c `build_mlx_header`.
    fn headers(&mut self, firmware: &mut Firmware, role: usize, to: &Address) -> Result<Option<Headers>> {
        let (lane, pkey_index) = match role {
            0 => (MANAGEMENT_LANE, 0),
            _ => match self.tables.lane(firmware, to.sl & 0xf)? {
                MANAGEMENT_LANE => return Ok(None),
                lane => (lane, usize::from(to.pkey_index)),
            },
        };
        let Some(&pkey) = self.tables.pkeys(firmware)?.get(pkey_index) else { return Ok(None) };
        let mut global = None;
        if let Some(route) = to.global.filter(|_| role == 1) {
            let Some(&own) = self.tables.gids(firmware)?.get(usize::from(route.gid_index)) else {
                return Ok(None);
            };
            global = Some(GlobalHeader::new(&route, own, route.gid));
        }
        // The card adds the port's LID to the path bits.
        let source = if to.lid == lid::PERMISSIVE { lid::PERMISSIVE } else { u16::from(to.path_bits & 0x7f) };
        let local = LocalRoute::default()
            .with_lane(lane)
            .with_service_level(to.sl)
            .with_destination(to.lid)
            .with_source(source);
        let transport = Transport::default()
            .with_pkey(pkey)
            .with_destination_qp(to.qp)
            .with_sequence_number(self.qps[role].sequence_number())
            .with_qkey(if to.qkey & OWN_QKEY == 0 { to.qkey } else { qkey_of(role as u32) })
            .with_source_qp(role as u32);
        Ok(Some(Headers::new(local, global, transport)))
    }

    pub fn has_qp(&self, number: u32) -> bool {
        self.qps.iter().any(|qp| qp.number == number)
    }

    pub fn flush(&mut self) {
        self.qps.iter_mut().for_each(SpecialQp::announce);
    }

    fn role_of(&self, firmware: &mut Firmware, completion: &Completion) -> Result<usize> {
        let role = self.qps.iter().position(|qp| qp.number == completion.qp());
        role.ok_or_else(|| {
            firmware.fail(format!("the card completed work of an unknown queue pair, {:#x}", completion.qp()))
        })
    }

    fn warn_of(&self, what: &str, role: usize, completion: &Completion) {
        let (syndrome, vendor) = (completion.syndrome(), completion.vendor_syndrome());
        tracing::warn!("port {}: a {what} on QP{role} failed with syndrome {syndrome:#04x}/{vendor:#04x}", self.number);
    }

    /// Frees the entries of finished sends. A MAD whose send failed is lost, as it might be on the wire.
    pub fn reap_sends(&mut self, firmware: &mut Firmware) -> Result<()> {
        while let Some(completion) = self.sends.pop() {
            let role = self.role_of(firmware, &completion)?;
            let failed = completion.opcode() == OPCODE_ERROR;
            if failed && completion.syndrome() != SYNDROME_FLUSHED {
                self.warn_of("send", role, &completion);
            }
            if !self.qps[role].complete_send(completion.wqe_index(), failed) {
                return Err(firmware.fail(format!("the card completed a send on QP{role} that was not the next")));
            }
            self.qps[role].resume_if_flushed(firmware)?;
        }
        Ok(())
    }

    pub fn receive(&mut self, firmware: &mut Firmware, packet: &mut Packet) -> Result<Option<Address>> {
        for _ in 0..self.receives.capacity() {
            let Some(completion) = self.receives.pop() else { break };
            let role = self.role_of(firmware, &completion)?;
            let mut global = completion.has_global_header().then(GlobalHeader::default);
            self.qps[role].take_received(global.as_mut(), packet);
            if completion.opcode() == OPCODE_ERROR {
                if completion.syndrome() == SYNDROME_FLUSHED {
                    return Err(firmware.fail(format!("QP{role} of port {} has stopped on an error", self.number)));
                }
                self.warn_of("receive", role, &completion);
                continue;
            }
            // The rest of a short packet's buffer holds an earlier MAD.
            let length = (completion.length() as usize).saturating_sub(GlobalHeader::SIZE);
            packet.0.get_mut(length..).unwrap_or_default().fill(0);
            if (COMMON_HEADER_SIZE..=MAD_SIZE).contains(&length) {
                return self.sender(firmware, role, &completion, global).map(Some);
            }
        }
        Ok(None)
    }

    fn sender(
        &mut self,
        firmware: &mut Firmware,
        role: usize,
        completion: &Completion,
        global: Option<GlobalHeader>,
    ) -> Result<Address> {
        let mut address = Address {
            lid: completion.source_lid(),
            qp: completion.source_qp(),
            qkey: qkey_of(role as u32),
            sl: completion.service_level(),
            path_bits: completion.path_bits(),
            pkey_index: completion.pkey_index(),
            global: None,
        };
        if let Some(header) = global {
            // A packet to a GID that is not in the table, such as the SA's well-known one, is answered from the first.
            let index = self.tables.gids(firmware)?.iter().position(|&gid| gid == header.destination());
            address.global = Some(header.reply_route(index.unwrap_or(0) as u8));
        }
        Ok(address)
    }

    /// Firmware's answer to a request, and whether the request changed the port (Linux hw/mlx4/mad.c
    /// `ib_process_mad`, `smp_snoop` and `node_desc_override`).
    pub fn ask_firmware(
        &mut self,
        firmware: &mut Firmware,
        from: &Address,
        request: &Packet,
        description: Option<&NodeDescription>,
    ) -> Result<Option<(Packet, bool)>> {
        let mut global = None;
        if let Some(route) = &from.global {
            let own = self.tables.gids(firmware)?.get(usize::from(route.gid_index)).copied();
            global = Some(GlobalHeader::new(route, route.gid, own.unwrap_or_default()));
        }
        let Some(mut response) = agent::relay(firmware, self.number, from, global, request)? else {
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
    pub fn arm(&mut self, firmware: &mut Firmware) -> Result<bool> {
        self.reap_sends(firmware)?;
        if self.qps.iter().any(|qp| qp.sends_in_flight() > 0) {
            self.sends.arm();
        }
        self.receives.arm();
        Ok(self.receives.is_empty())
    }

    pub fn completion_event(&mut self, cq: u32) {
        self.sends.event_arrived(cq);
        self.receives.event_arrived(cq);
    }
}
