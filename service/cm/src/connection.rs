//! One connection, or one lookup of a datagram service: its states, its messages and their retries (Linux core/cm.c).

use std::time::Duration;

use control::{Access, AhAttr, QpAttr, QpAttrMask as M, QpState};
use libc::{EINVAL, ETIMEDOUT};
use mad::{Attribute, Packet, Time};

use crate::route::{ACK_DELAY, ack_timeout};
use crate::wire::{Drep, Dreq, Mra, Rej, Rep, Req, Rtu, SidrRep, SidrReq, about, packet, padded, reason, sidr};
use crate::{ConnParam, Event, EventKind, Output, Param, Service, UdParam};

// Linux's `CMA_CM_RESPONSE_TIMEOUT`, `CMA_MAX_CM_RETRIES` and `CMA_CM_MRA_SETTING`.
const RESPONSE_TIMEOUT: u8 = 20;
const MAX_RETRIES: u8 = 15;
const SERVICE_TIMEOUT: u8 = 24;
/// No code of a peer's makes us wait longer for one answer.
const LONGEST_WAIT: Duration = Duration::from_secs(140);

/// 4.096 µs times two to this power.
fn time_of(code: u8) -> Duration {
    Duration::from_nanos(4096 << code.min(31)).clamp(Duration::from_millis(1), LONGEST_WAIT)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    ReqSent,
    ReqReceived,
    RepSent,
    RepReceived,
    Established,
    DreqSent,
    DreqReceived,
    SidrSent,
    SidrReceived,
    /// It has answered for good, and repeats that if the peer asks again.
    Answered,
    Timewait,
    Over,
}

/// The other end, as it tells its connections apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peer {
    pub id: u32,
    /// For a datagram service, its LID.
    pub guid: u64,
    pub qpn: u32,
}

/// What both ends know before the first message.
pub(crate) struct Ends {
    pub id: u32,
    pub service: Service,
    pub port: u64,
    pub node_guid: u64,
    pub to: mad::Address,
    pub address: AhAttr,
    pub psn: u32,
}

pub(crate) struct Connection {
    pub ends: Ends,
    pub state: State,
    pub peer: Peer,
    pub deadline: Time,
    tid: u64,
    /// The last message that the peer may fail to get.
    last: Packet,
    retries_left: u8,
    max_retries: u8,
    patience: Duration,
    /// What an MRA has asked for instead, for the last message.
    extended_patience: Option<Duration>,
    qpn: u32,
    service_id: u64,
    /// The queue pair's attributes, as far as they are settled.
    attr: QpAttr,
}

/// Messages to send, and events for the id.
pub(crate) struct Effects<'a> {
    pub now: Time,
    pub out: &'a mut Vec<Output>,
    pub events: Vec<Event>,
}

fn conn_event(id: u32, kind: EventKind, status: i32, param: ConnParam) -> Event {
    Event { param: Param::Conn(param), ..Event::new(id, kind, status) }
}

impl Connection {
    fn new(ends: Ends, state: State, tid: u64) -> Self {
        let attr = QpAttr {
            address: ends.address,
            port: ends.address.path.port,
            pkey_index: ends.to.pkey_index,
            rq_psn: ends.psn,
            ..QpAttr::default()
        };
        let (peer, last, patience) = (Peer::default(), Packet::default(), time_of(RESPONSE_TIMEOUT));
        Self {
            ends,
            state,
            peer,
            deadline: Time::NEVER,
            tid,
            last,
            retries_left: 0,
            max_retries: MAX_RETRIES,
            patience,
            extended_patience: None,
            qpn: 0,
            service_id: 0,
            attr,
        }
    }

    fn send(&self, effects: &mut Effects, packet: Packet) {
        effects.out.push(Output::Send { port: self.ends.port, to: self.ends.to, packet: Box::new(packet) });
    }

    fn answer(&mut self, effects: &mut Effects, message: &impl Attribute) {
        self.last = packet(message, self.tid);
        self.send(effects, self.last);
    }

    /// Sends a message until the state changes.
    fn ask(&mut self, effects: &mut Effects, message: &impl Attribute, state: State) {
        self.answer(effects, message);
        self.extended_patience = None;
        (self.state, self.retries_left, self.deadline) = (state, self.max_retries, effects.now + self.patience);
    }

    fn enter(&mut self, state: State, now: Time) {
        self.state = state;
        self.deadline = match state {
            State::Timewait => now + time_of(self.attr.timeout),
            State::Answered => now + 4 * time_of(RESPONSE_TIMEOUT),
            _ => Time::NEVER,
        };
    }

    fn report(&self, effects: &mut Effects, kind: EventKind, status: i32) {
        effects.events.push(Event::new(self.ends.id, kind, status));
    }

    /// `request` has its service id, path and private data.
    pub fn connect(ends: Ends, effects: &mut Effects, request: Req, packet_life: u8, param: &ConnParam) -> Self {
        let tid = ends.id.into();
        let mut this = Self::new(ends, State::ReqSent, tid);
        let is_xrc = this.ends.service == Service::XrcInitiator;
        let request = request
            .with_local_id(this.ends.id)
            .with_ca_guid(this.ends.node_guid)
            .with_qpn(param.qpn)
            .with_psn(this.ends.psn)
            .with_transport(if is_xrc { 3 } else { (this.ends.service == Service::Uc).into() })
            .with_extended_transport(is_xrc.into())
            .with_initiator_depth(param.initiator_depth)
            .with_flow_control(param.flow_control)
            .with_remote_response_timeout(RESPONSE_TIMEOUT)
            .with_local_response_timeout(RESPONSE_TIMEOUT)
            .with_max_retries(MAX_RETRIES);
        let receiving = request
            .with_responder_resources(param.responder_resources)
            .with_retry_count(param.retry_count.min(7))
            .with_rnr_retry_count(param.rnr_retry_count.min(7))
            .with_has_srq(param.has_srq);
        (this.qpn, this.attr.retry_count) = (param.qpn, param.retry_count.min(7));
        // A round trip. The reply adds the delay of the peer's card (`cm_init_av_by_path`, `ib_send_cm_req`).
        (this.attr.path_mtu, this.attr.timeout) = (request.mtu(), (packet_life + 1).min(31));
        this.patience += time_of(this.attr.timeout);
        this.attr.max_dest_rd_atomic = param.responder_resources;
        this.ask(effects, if is_xrc { &request } else { &receiving }, State::ReqSent);
        this
    }

    /// Also returns what the program is told, without the private data.
    pub fn requested(ends: Ends, request: &Req, tid: u64) -> (Self, ConnParam) {
        let mut this = Self::new(ends, State::ReqReceived, tid);
        this.peer = Peer { id: request.local_id(), guid: request.ca_guid(), qpn: request.qpn() };
        (this.max_retries, this.patience) = (request.max_retries(), time_of(request.local_response_timeout()));
        this.attr = QpAttr {
            path_mtu: request.mtu(),
            dest_qp: request.qpn(),
            sq_psn: request.psn(),
            max_rd_atomic: request.responder_resources(),
            max_dest_rd_atomic: request.initiator_depth(),
            retry_count: request.retry_count(),
            rnr_retry: request.rnr_retry_count(),
            timeout: request.ack_timeout(),
            ..this.attr
        };
        let param = ConnParam {
            retry_count: request.retry_count(),
            has_srq: request.has_srq(),
            flow_control: request.flow_control(),
            ..this.offer()
        };
        (this, param)
    }

    /// What the peer has offered, as seen from our end.
    fn offer(&self) -> ConnParam {
        let QpAttr { max_rd_atomic, max_dest_rd_atomic, rnr_retry, .. } = self.attr;
        ConnParam {
            qpn: self.peer.qpn,
            responder_resources: max_dest_rd_atomic,
            initiator_depth: max_rd_atomic,
            rnr_retry_count: rnr_retry,
            ..ConnParam::default()
        }
    }

    /// `request` has its service id, P_Key and private data.
    pub fn look_up(ends: Ends, effects: &mut Effects, request: SidrReq) -> Self {
        let (id, tid) = (ends.id, ends.id.into());
        let mut this = Self::new(ends, State::SidrSent, tid);
        this.ask(effects, &request.with_request_id(id), State::SidrSent);
        this
    }

    pub fn looked_up(ends: Ends, request: &SidrReq, tid: u64) -> Self {
        let peer = Peer { id: request.request_id(), guid: ends.to.lid.into(), qpn: 0 };
        Self { peer, service_id: request.service_id(), ..Self::new(ends, State::SidrReceived, tid) }
    }

    fn answer_lookup(&mut self, effects: &mut Effects, reply: SidrRep, private_data: &[u8]) -> Result<(), i32> {
        let reply = reply.with_request_id(self.peer.id).with_service_id(self.service_id);
        self.answer(effects, &reply.with_private_data(padded(private_data).ok_or(EINVAL)?));
        self.enter(State::Answered, effects.now);
        Ok(())
    }

    pub fn accept(&mut self, effects: &mut Effects, param: Option<&ConnParam>) -> Result<(), i32> {
        match (self.state, param) {
            (State::SidrReceived, Some(param)) => {
                self.answer_lookup(
                    effects,
                    SidrRep::default().with_qpn(param.qpn).with_q_key(param.q_key),
                    &param.private_data,
                )?;
            }
            (State::ReqReceived, Some(param)) => {
                let reply = Rep::default()
                    .with_local_id(self.ends.id)
                    .with_remote_id(self.peer.id)
                    .with_psn(self.ends.psn)
                    .with_responder_resources(param.responder_resources)
                    .with_ack_delay(ACK_DELAY)
                    .with_rnr_retry_count(param.rnr_retry_count.min(7))
                    .with_ca_guid(self.ends.node_guid)
                    .with_private_data(padded(&param.private_data).ok_or(EINVAL)?);
                let sending = reply.with_initiator_depth(param.initiator_depth).with_flow_control(param.flow_control);
                let reply = match self.ends.service {
                    Service::XrcTarget => reply.with_has_srq(true).with_eecn(param.qpn),
                    _ => sending.with_has_srq(param.has_srq).with_qpn(param.qpn),
                };
                (self.qpn, self.attr.max_rd_atomic, self.attr.max_dest_rd_atomic) =
                    (param.qpn, param.initiator_depth, param.responder_resources);
                self.ask(effects, &reply, State::RepSent);
            }
            (State::RepReceived, None) => {
                self.answer(effects, &Rtu::default().with_local_id(self.ends.id).with_remote_id(self.peer.id));
                self.enter(State::Established, effects.now);
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }

    pub fn reject(&mut self, effects: &mut Effects, why: u16, private_data: &[u8]) -> Result<(), i32> {
        let (message, state) = match self.state {
            State::SidrReceived => {
                return self.answer_lookup(effects, SidrRep::default().with_status(sidr::REJECT), private_data);
            }
            State::ReqReceived => (about::REQ, State::Answered),
            State::RepReceived => (about::REP, State::Answered),
            State::ReqSent => (about::OTHER, State::Answered),
            State::RepSent => (about::OTHER, State::Timewait),
            _ => return Err(EINVAL),
        };
        let reject = Rej::default()
            .with_local_id(self.ends.id)
            .with_remote_id(self.peer.id)
            .with_message(message)
            .with_reason(why);
        let reject =
            if why == reason::TIMEOUT { reject.with_info_length(8).with_info(self.ends.node_guid) } else { reject };
        self.answer(effects, &reject.with_private_data(padded(private_data).ok_or(EINVAL)?));
        self.enter(state, effects.now);
        Ok(())
    }

    fn drep(&self) -> Drep {
        Drep::default().with_local_id(self.ends.id).with_remote_id(self.peer.id)
    }

    pub fn disconnect(&mut self, effects: &mut Effects) {
        if self.state == State::Established {
            (self.tid, self.patience) =
                (1 << 32 | u64::from(self.ends.id), self.patience.min(time_of(RESPONSE_TIMEOUT)));
            let request =
                Dreq::default().with_local_id(self.ends.id).with_remote_id(self.peer.id).with_remote_qpn(self.peer.qpn);
            self.ask(effects, &request, State::DreqSent);
        } else if self.state == State::DreqReceived {
            self.answer(effects, &self.drep());
            self.enter(State::Timewait, effects.now);
        }
    }

    /// Its program has gone (`cm_destroy_id`). Unlike Linux, it goes on asking to disconnect until the peer answers.
    pub fn abandon(&mut self, effects: &mut Effects) {
        match self.state {
            State::SidrSent => self.enter(State::Over, effects.now),
            // The target outlasts the program that accepted it.
            State::Established if self.ends.service == Service::XrcTarget => self.enter(State::Over, effects.now),
            State::ReqSent => _ = self.reject(effects, reason::TIMEOUT, &[]),
            _ => {
                let _ = self.reject(effects, reason::CONSUMER, &[]);
                self.disconnect(effects);
            }
        }
    }

    /// The reply is known to have arrived.
    pub fn establish(&mut self, effects: &mut Effects) -> bool {
        let was_waiting = self.state == State::RepSent;
        if was_waiting {
            self.enter(State::Established, effects.now);
            self.report(effects, EventKind::Established, 0);
        }
        was_waiting
    }

    pub fn expire(&mut self, effects: &mut Effects) {
        let (kind, next) = match self.state {
            State::ReqSent | State::RepSent | State::SidrSent | State::DreqSent if self.retries_left > 0 => {
                self.retries_left -= 1;
                self.deadline = effects.now + self.extended_patience.unwrap_or(self.patience);
                return self.send(effects, self.last);
            }
            State::ReqSent | State::RepSent | State::SidrSent => (EventKind::Unreachable, State::Over),
            State::DreqSent => (EventKind::Disconnected, State::Timewait),
            State::Timewait if self.last.attribute() != Rej::ID => (EventKind::TimewaitExit, State::Over),
            _ => return self.enter(State::Over, effects.now),
        };
        self.report(effects, kind, if kind == EventKind::TimewaitExit { 0 } else { -ETIMEDOUT });
        self.enter(next, effects.now);
    }

    /// The peer has sent its request or its reply again. If the program is slow, an MRA asks for more time.
    pub fn repeat(&mut self, effects: &mut Effects) {
        let wait = Mra::default()
            .with_local_id(self.ends.id)
            .with_remote_id(self.peer.id)
            .with_service_timeout(SERVICE_TIMEOUT);
        match self.state {
            State::ReqReceived => self.send(effects, packet(&wait.with_message(about::REQ), self.tid)),
            State::RepReceived => self.send(effects, packet(&wait.with_message(about::REP), self.tid)),
            State::RepSent | State::Established | State::Answered => self.send(effects, self.last),
            State::Timewait if self.last.attribute() == Rej::ID => self.send(effects, self.last),
            _ => {}
        }
    }

    /// Takes any message but a request. It names our id, and comes from the peer's port.
    pub fn receive(&mut self, effects: &mut Effects, message: &Packet) {
        let (id, is_peers) = (self.ends.id, message.payload::<Rtu>().local_id() == self.peer.id);
        match (message.attribute(), self.state) {
            (Rep::ID, State::ReqSent) => self.take_reply(effects, &message.payload()),
            (Rep::ID, _) if is_peers => self.repeat(effects),
            (Rtu::ID, _) if is_peers => _ = self.establish(effects),
            // Only the first counts, or a peer that never answers could keep us waiting (`cm_mra_handler`).
            (Mra::ID, State::ReqSent | State::RepSent) if self.extended_patience.is_none() => {
                let wait: Mra = message.payload();
                if wait.message() == u8::from(self.state == State::RepSent) {
                    let patience = time_of(wait.service_timeout()) + time_of(self.attr.timeout);
                    (self.extended_patience, self.deadline) = (Some(patience), effects.now + patience);
                }
            }
            (
                Rej::ID,
                State::ReqSent
                | State::ReqReceived
                | State::RepSent
                | State::RepReceived
                | State::Established
                | State::DreqSent,
            ) if is_peers || self.state == State::ReqSent => {
                let reject: Rej = message.payload();
                let param = ConnParam { private_data: reject.private_data().into(), ..ConnParam::default() };
                effects.events.push(conn_event(id, EventKind::Rejected, reject.reason().into(), param));
                self.enter(State::Over, effects.now);
            }
            (Dreq::ID, _) if is_peers && message.payload::<Dreq>().remote_qpn() == self.qpn => {
                self.take_disconnect(effects, message.tid())
            }
            (Drep::ID, State::DreqSent) if is_peers => {
                self.report(effects, EventKind::Disconnected, 0);
                self.enter(State::Timewait, effects.now);
            }
            (SidrRep::ID, State::SidrSent) => {
                let reply: SidrRep = message.payload();
                let kind =
                    if reply.status() == sidr::SUCCESS { EventKind::Established } else { EventKind::Unreachable };
                let param = UdParam {
                    qpn: reply.qpn(),
                    q_key: reply.q_key(),
                    address: self.ends.address,
                    private_data: reply.private_data().into(),
                };
                effects.events.push(Event { param: Param::Ud(param), ..Event::new(id, kind, reply.status().into()) });
                self.enter(State::Over, effects.now);
            }
            _ => {}
        }
    }

    /// The peer's queue pair (`cm_rep_get_qpn`).
    pub fn qpn_in(&self, reply: &Rep) -> u32 {
        if self.ends.service == Service::XrcInitiator { reply.eecn() } else { reply.qpn() }
    }

    fn take_reply(&mut self, effects: &mut Effects, reply: &Rep) {
        let qpn = self.qpn_in(reply);
        self.peer = Peer { id: reply.local_id(), guid: reply.ca_guid(), qpn };
        self.attr = QpAttr {
            dest_qp: qpn,
            sq_psn: reply.psn(),
            max_rd_atomic: reply.responder_resources(),
            max_dest_rd_atomic: reply.initiator_depth(),
            rnr_retry: reply.rnr_retry_count(),
            timeout: ack_timeout(reply.ack_delay(), self.attr.timeout.saturating_sub(1)),
            ..self.attr
        };
        self.enter(State::RepReceived, effects.now);
        let param = ConnParam {
            private_data: reply.private_data().into(),
            has_srq: reply.has_srq(),
            flow_control: reply.flow_control(),
            ..self.offer()
        };
        effects.events.push(conn_event(self.ends.id, EventKind::ConnectResponse, 0, param));
    }

    fn take_disconnect(&mut self, effects: &mut Effects, tid: u64) {
        match self.state {
            State::RepSent | State::Established | State::DreqSent => {
                let has_crossed = self.state == State::DreqSent;
                self.tid = tid;
                self.enter(State::DreqReceived, effects.now);
                self.report(effects, EventKind::Disconnected, 0);
                // Our program has asked already, and will not ask again.
                if has_crossed {
                    self.disconnect(effects);
                }
            }
            State::Timewait | State::Over => self.send(effects, packet(&self.drep(), tid)),
            _ => {}
        }
    }

    /// What takes the queue pair to a state (`cm_init_qp_init_attr` and its two siblings).
    pub fn qp_attr(&self, state: QpState) -> Result<(QpAttr, M), i32> {
        let is_settled =
            matches!(self.state, State::ReqReceived | State::RepSent | State::RepReceived | State::Established);
        let served = if self.attr.max_dest_rd_atomic == 0 {
            Access::empty()
        } else {
            Access::REMOTE_READ | Access::REMOTE_ATOMIC
        };
        let (responder, requester) =
            (M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER, M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC);
        let mask = match (state, self.ends.service) {
            (QpState::Init, _) if is_settled || self.state == State::ReqSent => {
                M::ACCESS_FLAGS | M::PKEY_INDEX | M::PORT
            }
            _ if !is_settled => return Err(EINVAL),
            (QpState::Rtr, Service::Rc | Service::XrcTarget) => {
                M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN | responder
            }
            (QpState::Rtr, _) => M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN,
            (QpState::Rts, Service::Rc | Service::XrcInitiator) => M::SQ_PSN | M::TIMEOUT | requester,
            (QpState::Rts, Service::XrcTarget) => M::SQ_PSN | M::TIMEOUT,
            (QpState::Rts, _) => M::SQ_PSN,
            _ => return Err(EINVAL),
        };
        Ok((QpAttr { state, access: Access::REMOTE_WRITE | served, ..self.attr }, mask | M::STATE))
    }
}
