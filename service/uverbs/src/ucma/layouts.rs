//! Between the kernel's structures and the connection manager's types.

use std::net::{SocketAddr, SocketAddrV6};

use cm::{Address, ConnParam, Event, Param};
use control::{AhAttr, QpAttr, QpAttrMask};
use nix::errno::Errno;
use nix::libc::{AF_IB, AF_INET, AF_INET6};
use zerocopy::{FromZeros, IntoBytes};

use crate::abi::*;
use crate::command::copy_prefix;
use crate::error::{Result, refuse};

/// A `sockaddr_storage`.
pub type Storage = [u8; 128];

fn at<const N: usize>(bytes: &Storage, start: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[start + index])
}

/// A `sockaddr_in`, a `sockaddr_in6`, or a `sockaddr_ib` (Linux include/rdma/ib.h).
pub fn address_in(bytes: &Storage, size: u16) -> Result<Address> {
    let port = u16::from_be_bytes(at(bytes, 2));
    Ok(match (u16::from_ne_bytes(at(bytes, 0)).into(), size) {
        (AF_INET, 16) => Address::Ip((at::<4>(bytes, 4), port).into()),
        (AF_INET6, 28) => {
            Address::Ip(SocketAddrV6::new(at::<16>(bytes, 8).into(), port, 0, u32::from_ne_bytes(at(bytes, 24))).into())
        }
        (AF_IB, 48) => {
            let service_id = u64::from_be_bytes(at(bytes, 24)) & u64::from_be_bytes(at(bytes, 32));
            Address::Ib { gid: u128::from_be_bytes(at(bytes, 8)), p_key: port, service_id }
        }
        _ => return refuse(Errno::EINVAL, "that is no address of IPv4, IPv6 or InfiniBand"),
    })
}

/// With its size.
pub fn address_out(address: Option<Address>) -> (Storage, u16) {
    let start = |family: i32, port: u16| [(family as u16).to_ne_bytes(), port.to_be_bytes()].concat();
    let bytes = match address {
        Some(Address::Ip(SocketAddr::V4(ip))) => [&start(AF_INET, ip.port())[..], &ip.ip().octets(), &[0; 8]].concat(),
        Some(Address::Ip(SocketAddr::V6(ip))) => {
            [&start(AF_INET6, ip.port())[..], &[0; 4], &ip.ip().octets(), &ip.scope_id().to_ne_bytes()].concat()
        }
        Some(Address::Ib { gid, p_key, service_id }) => {
            [&start(AF_IB, p_key)[..], &[0; 4], &gid.to_be_bytes(), &service_id.to_be_bytes(), &[0xff; 8], &[0; 8]]
                .concat()
        }
        None => Vec::new(),
    };
    let mut storage = [0; 128];
    copy_prefix(&mut storage, &bytes);
    (storage, bytes.len() as u16)
}

pub fn param_in(param: &rdma_ucm_conn_param) -> Option<ConnParam> {
    (param.valid != 0).then(|| ConnParam {
        qpn: param.qp_num & 0xff_ffff,
        q_key: param.qkey,
        private_data: param.private_data[..param.private_data_len.into()].into(),
        has_srq: param.srq != 0,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: param.flow_control != 0,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
    })
}

fn ah_out(&AhAttr { path, static_rate }: &AhAttr) -> ib_uverbs_ah_attr {
    let mad::GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label } = path.global.unwrap_or_default();
    let dgid = gid.to_be_bytes();
    ib_uverbs_ah_attr {
        grh: ib_uverbs_global_route { dgid, flow_label, sgid_index: gid_index, hop_limit, traffic_class, reserved: 0 },
        dlid: path.dlid,
        sl: path.sl,
        src_path_bits: path.path_bits,
        static_rate,
        is_global: path.global.is_some().into(),
        port_num: path.port,
        reserved: 0,
    }
}

pub fn qp_attr_out(attr: &QpAttr, mask: QpAttrMask) -> ib_uverbs_qp_attr {
    ib_uverbs_qp_attr {
        qp_attr_mask: mask.bits(),
        qp_state: attr.state as u32,
        path_mtu: attr.path_mtu.into(),
        qkey: attr.qkey,
        rq_psn: attr.rq_psn,
        sq_psn: attr.sq_psn,
        dest_qp_num: attr.dest_qp,
        qp_access_flags: attr.access.bits(),
        ah_attr: ah_out(&attr.address),
        pkey_index: attr.pkey_index,
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port,
        timeout: attr.timeout,
        retry_cnt: attr.retry_count,
        rnr_retry: attr.rnr_retry,
        ..Default::default()
    }
}

/// `uid` is the program's name for the event's subject, and `id` is ours.
pub fn event_out(event: &Event, uid: u64, id: u32) -> rdma_ucm_event_resp {
    let (kind, status) = (event.kind as u32, event.status.cast_unsigned());
    let mut out = rdma_ucm_event_resp { uid, id, event: kind, status, ..FromZeros::new_zeroed() };
    match &event.param {
        Param::None => {}
        Param::Conn(param) => {
            let mut conn = rdma_ucm_conn_param {
                qp_num: param.qpn,
                private_data_len: param.private_data.len() as u8,
                srq: param.has_srq.into(),
                responder_resources: param.responder_resources,
                initiator_depth: param.initiator_depth,
                flow_control: param.flow_control.into(),
                retry_count: param.retry_count,
                rnr_retry_count: param.rnr_retry_count,
                ..FromZeros::new_zeroed()
            };
            copy_prefix(&mut conn.private_data, &param.private_data);
            copy_prefix(out.param.as_mut_bytes(), conn.as_bytes());
        }
        Param::Ud(param) => {
            (out.param.qp_num, out.param.qkey, out.param.ah_attr) = (param.qpn, param.q_key, ah_out(&param.address));
            out.param.private_data_len = param.private_data.len() as u8;
            copy_prefix(&mut out.param.private_data, &param.private_data);
        }
    }
    out
}
