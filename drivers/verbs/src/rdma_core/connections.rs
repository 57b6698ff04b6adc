//! The connection manager's ids, over librdmacm.

use std::io;

use control::{AhAttr, QpAttr, QpAttrMask, QpState};
use mad::GlobalRoute;
use rdma_core_sys::rdma_cma::{Event, Id, rdma_conn_param};

use crate::provider::{CmCall, CmEvent, CmId, Offer, Path, Place};

fn param_of(offer: &Offer) -> rdma_conn_param {
    let &Offer { qpn, responder_resources, initiator_depth, retry_count, rnr_retry_count, has_srq, .. } = offer;
    let (qp_num, srq, flow_control) = (qpn, has_srq.into(), 1);
    rdma_conn_param {
        responder_resources,
        initiator_depth,
        retry_count,
        rnr_retry_count,
        qp_num,
        srq,
        flow_control,
        ..Default::default()
    }
}

impl CmId for Id {
    fn call(&mut self, call: CmCall) -> io::Result<()> {
        match call {
            CmCall::Listen(address) => self.listen(address),
            CmCall::ResolveAddress(address, timeout) => self.resolve_address(address, timeout),
            CmCall::ResolveRoute(timeout) => self.resolve_route(timeout),
            CmCall::Connect(offer) => self.offer(false, param_of(&offer), &offer.private_data),
            CmCall::Accept(offer) => self.offer(true, param_of(&offer), &offer.private_data),
            CmCall::Establish => self.establish(),
            CmCall::Disconnect => self.disconnect(),
        }
    }

    fn next_event(&mut self) -> io::Result<Option<CmEvent>> {
        Ok(self.next_event()?.map(|Event { kind, status, param, private_data, request }| {
            let rdma_conn_param { responder_resources, initiator_depth, .. } = param;
            let offer = Offer { private_data, responder_resources, initiator_depth, ..Offer::default() };
            CmEvent { kind, status, offer, request: request.map(|id| Box::new(id) as _) }
        }))
    }

    fn place(&self) -> io::Result<Place> {
        self.place().map(|(device, port, addresses)| Place { device, port, addresses })
    }

    fn qp_attr(&mut self, state: QpState) -> io::Result<(QpAttr, QpAttrMask)> {
        let (attr, mask) = self.qp_attr(state as _)?;
        let (address, grh) = (attr.ah_attr, attr.ah_attr.grh);
        let global = (address.is_global != 0).then(|| GlobalRoute {
            gid: rdma_core_sys::verbs::number_of(grh.dgid),
            gid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            flow_label: grh.flow_label,
        });
        let path = Path {
            port: address.port_num,
            dlid: address.dlid,
            sl: address.sl,
            path_bits: address.src_path_bits,
            global,
        };
        let attr = QpAttr {
            state,
            address: AhAttr { path, static_rate: address.static_rate },
            path_mtu: attr.path_mtu as u8,
            dest_qp: attr.dest_qp_num,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            pkey_index: attr.pkey_index,
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            timeout: attr.timeout,
            retry_count: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            ..QpAttr::default()
        };
        // We never move to an alternate path.
        Ok((attr, QpAttrMask::from_bits_truncate(mask as _) - QpAttrMask::ALT_PATH - QpAttrMask::PATH_MIG_STATE))
    }
}
