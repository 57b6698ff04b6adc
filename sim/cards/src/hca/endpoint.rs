//! A QP's queues and keys, as its connection uses them.

use mad::Time;
use sim::{Extended, Header};

use super::address::AddressVector;
use super::keys::{Access, Accessor, Segment};
use super::qp::{Qp, QpState, Service};
use super::receive::{self, Arrival};
use super::{AsyncEvent, Event, Hca, qpc, send, srq, wqe};
use crate::record::Verdict;
use crate::transport::{Endpoint, Operation, Received, RetryPolicy, Transport, WcStatus, WorkRequest};

pub(super) struct QpEndpoint<'a, H: Hca> {
    pub hca: &'a mut H,
    pub qp: &'a mut Qp<H::Pages>,
    /// The packet that is being handled, if any.
    pub header: Header,
}

fn remote_access(operation: Operation) -> Access {
    match operation {
        Operation::Read => Access::RemoteRead,
        Operation::CompareSwap | Operation::FetchAdd => Access::Atomic,
        _ => Access::RemoteWrite,
    }
}

impl<H: Hca> QpEndpoint<'_, H> {
    fn status_of<T>(&mut self, verdict: Verdict<T>) -> Result<T, WcStatus> {
        verdict.map_err(|refusal| self.qp.blame(&mut self.hca.board().record, refusal))
    }

    fn outgoing_header(&mut self, opcode: u8, psn: u32, extended: Extended, payload_len: usize) -> Header {
        let qp = &*self.qp;
        let transport = if let Service::Connected(transport) = qp.service { transport } else { Transport::Rc };
        let path = AddressVector::from_path(&qp.context[qpc::PRIMARY_PATH..], qp.get(H::LAYOUT.service_level) as u8);
        let (opcode, dest_qp) = (transport as u8 | opcode, qp.get(qpc::REMOTE_QPN));
        Header { opcode, dest_qp, psn, extended, ..path.header(self.hca, qp, payload_len) }
    }

    /// The PD of the SRQ that an XRC packet names, if that SRQ is in the QP's XRC domain.
    fn xrc_pd(&self) -> Option<u32> {
        let srq = srq::find(self.hca, self.header.extended.xrc_srq).ok()?;
        (srq.xrcd == Some(self.qp.get(qpc::XRCD))).then_some(srq.pd)
    }

    /// On whose behalf the peer reaches memory. An XRC QP serves many processes, each with an SRQ of its own.
    fn peer_accessor(&self) -> Accessor {
        let own = self.qp.accessor();
        let xrc_pd = if self.qp.service == Service::XRC { self.xrc_pd() } else { None };
        Accessor { pd: xrc_pd.unwrap_or(own.pd), ..own }
    }
}

impl<H: Hca> Endpoint for QpEndpoint<'_, H> {
    fn now(&mut self) -> Time {
        self.hca.board().card.simulator().now()
    }

    fn retry_policy(&self) -> RetryPolicy {
        let [timeout, retries, rnr_retries] =
            [qpc::ACK_TIMEOUT, qpc::RETRY_COUNT, qpc::RNR_RETRY].map(|field| self.qp.get(field) as u8);
        RetryPolicy { timeout, retries, rnr_retries }
    }

    fn min_rnr_timer(&self) -> u8 {
        self.qp.get(qpc::MIN_RNR_TIMER) as u8
    }

    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]) {
        let header = self.outgoing_header(opcode, psn, extended, payload.len());
        self.hca.bus().flush();
        self.hca.board().card.send(self.qp.port, &header, payload);
    }

    fn transmit_run(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8], size: usize) {
        let header = self.outgoing_header(opcode, psn, extended, size);
        self.hca.bus().flush();
        self.hca.board().card.send_run(self.qp.port, &header, payload, size);
    }

    fn next_request(&mut self) -> Option<WorkRequest> {
        if self.qp.state != QpState::Rts {
            return None;
        }
        let mut request = WorkRequest { index: self.qp.sq.next, ..WorkRequest::default() };
        let verdict = self.hca.take_wqe(self.qp).transpose()?.and_then(|wqe| {
            H::check_control_segment(self.qp, &wqe, request.index)?;
            wqe::decode(self.hca, self.qp, &wqe, &mut request)
        });
        request.error = self.status_of(verdict).err();
        Some(request)
    }

    // A card keeps no copy of a WQE. Reading it anew catches a driver that reuses the slot too soon.
    fn gather(&mut self, request: &WorkRequest, offset: usize, data: &mut [u8]) -> Result<(), WcStatus> {
        let verdict = wqe::fetch(self.hca, self.qp, request.index).and_then(|wqe| {
            self.hca.read_pieces(self.qp.accessor(), H::pieces(&wqe, request.data_start), offset, data)
        });
        self.status_of(verdict)
    }

    fn scatter_response(&mut self, request: &WorkRequest, offset: usize, data: &[u8]) -> Result<(), WcStatus> {
        let atomic = data.try_into().ok().filter(|_| request.operation != Operation::Read);
        let result = atomic.map(|word| self.hca.atomic_result(u64::from_ne_bytes(word)));
        let data = result.as_ref().map_or(data, |word| word);
        let verdict = wqe::fetch(self.hca, self.qp, request.index).and_then(|wqe| {
            self.hca.write_pieces(self.qp.accessor(), H::pieces(&wqe, request.data_start), offset, data)
        });
        self.status_of(verdict)
    }

    fn execute_local(&mut self, request: &WorkRequest) -> Result<(), WcStatus> {
        let wqe = self.status_of(wqe::fetch(self.hca, self.qp, request.index))?;
        send::execute_local(self.hca, self.qp, &wqe)
    }

    fn complete_request(&mut self, request: &WorkRequest, outcome: Result<(), WcStatus>) {
        send::complete(self.hca, self.qp, request.index, outcome.map(|()| request.headers.length));
    }

    fn claim_receive(&mut self) -> bool {
        let verdict = receive::claim(self.hca, self.qp, self.header.extended.xrc_srq);
        self.status_of(verdict) == Ok(true)
    }

    fn scatter(&mut self, offset: usize, data: &[u8]) -> Result<(), WcStatus> {
        self.status_of(receive::scatter(self.hca, self.qp, offset, data))
    }

    fn complete_receive(&mut self, outcome: Result<Received, WcStatus>) {
        let arrival = outcome.map(|Received { operation, len }| Arrival {
            len,
            is_write: operation == Operation::Write,
            pkey_index: self.qp.pkey_index,
            header: Header { grh: None, src_qp: self.qp.get(qpc::REMOTE_QPN), ..self.header },
            ethernet: None,
        });
        receive::complete(self.hca, self.qp, arrival.as_ref().map_err(|status| *status));
    }

    fn accepts(&self, operation: Operation) -> bool {
        let enabled = match operation {
            Operation::Send | Operation::Local => true,
            Operation::Write => qpc::REMOTE_WRITE.is_set(&self.qp.context),
            Operation::Read => qpc::REMOTE_READ.is_set(&self.qp.context),
            Operation::CompareSwap | Operation::FetchAdd => H::allows_atomics(self.qp),
        };
        enabled && (self.qp.service != Service::XRC || self.xrc_pd().is_some())
    }

    fn key_allows(&self, operation: Operation, key: u32, address: u64, len: usize) -> bool {
        self.hca.check_segment(self.peer_accessor(), Segment { len, key, address }, remote_access(operation)).is_ok()
    }

    fn read_for_peer(&mut self, operation: Operation, key: u32, address: u64, data: &mut [u8]) -> Result<(), WcStatus> {
        let segment = Segment { len: data.len(), key, address };
        self.status_of(self.hca.read_segment(self.peer_accessor(), segment, remote_access(operation), data))
    }

    fn write_for_peer(&mut self, operation: Operation, key: u32, address: u64, data: &[u8]) -> Result<(), WcStatus> {
        let segment = Segment { len: data.len(), key, address };
        self.status_of(self.hca.write_segment(self.peer_accessor(), segment, remote_access(operation), data))
    }

    fn invalidate_for_peer(&mut self, key: u32) -> bool {
        let accessor = self.peer_accessor();
        self.hca.invalidate_for_peer(accessor, key).is_ok()
    }

    fn fail_requester(&mut self) {
        self.qp.fail_send_queue();
    }

    fn fail_responder(&mut self, unreported: Option<WcStatus>) {
        self.qp.fail();
        if let Some(status) = unreported {
            let event =
                if status == WcStatus::RemoteAccess { AsyncEvent::AccessError } else { AsyncEvent::InvalidRequest };
            self.hca.report(Event::Async(event, self.qp.number));
        }
    }
}
