//! Changing and reading the attributes of a queue pair (Linux core/uverbs_cmd.c `modify_qp`, `ib_uverbs_query_qp`).

use control::{Access, AhAttr, MigrationState, QpAttr, QpAttrMask as M, QpState, QpType};
use mad::GlobalRoute;
use queues::Path;

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, require, supported};
use crate::file::File;
use crate::qp::Qp;

/// `IB_QP_ATTR_STANDARD_BITS`.
const STANDARD_ATTRIBUTES: u32 = (1 << 21) - 1;
const PSN_MASK: u32 = 0xff_ffff;

fn address_of(dest: &ib_uverbs_qp_dest) -> AhAttr {
    let global = (dest.is_global != 0).then(|| GlobalRoute {
        gid: u128::from_be_bytes(dest.dgid),
        gid_index: dest.sgid_index,
        hop_limit: dest.hop_limit,
        traffic_class: dest.traffic_class,
        flow_label: dest.flow_label & 0xf_ffff,
    });
    let path =
        Path { port: dest.port_num, dlid: dest.dlid, sl: dest.sl & 0xf, path_bits: dest.src_path_bits & 0x7f, global };
    AhAttr { path, static_rate: dest.static_rate }
}

fn dest_of(&AhAttr { path, static_rate }: &AhAttr) -> ib_uverbs_qp_dest {
    let GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label } = path.global.unwrap_or_default();
    ib_uverbs_qp_dest {
        dgid: gid.to_be_bytes(),
        flow_label,
        dlid: path.dlid,
        reserved: 0,
        sgid_index: gid_index,
        hop_limit,
        traffic_class,
        sl: path.sl,
        src_path_bits: path.path_bits,
        static_rate,
        is_global: path.global.is_some().into(),
        port_num: path.port,
    }
}

/// The value that a code stands for, if the mask has its attribute.
fn decode<T: Copy + Default>(is_given: bool, code: u8, values: &[T]) -> Result<T> {
    let value = if is_given { values.get(usize::from(code)).copied() } else { Some(T::default()) };
    require(value.is_some(), "there is no such state").map(|()| value.unwrap_or_default())
}

/// Linux cuts a number to the width of its field, and programs rely on that.
fn attr_of(request: &ib_uverbs_modify_qp, mask: M) -> Result<QpAttr> {
    use {MigrationState::*, QpState::*};
    let state = |attribute, code| decode(mask.contains(attribute), code, &[Reset, Init, Rtr, Rts, Sqd, Sqe, Error]);
    Ok(QpAttr {
        state: state(M::STATE, request.qp_state)?,
        current_state: state(M::CUR_STATE, request.cur_qp_state)?,
        path_mtu: request.path_mtu,
        migration_state: decode(mask.contains(M::PATH_MIG_STATE), request.path_mig_state, &[Migrated, Rearm, Armed])?,
        qkey: request.qkey,
        rq_psn: request.rq_psn & PSN_MASK,
        sq_psn: request.sq_psn & PSN_MASK,
        dest_qp: request.dest_qp_num & PSN_MASK,
        access: Access::from_bits_truncate(request.qp_access_flags),
        address: address_of(&request.dest),
        alt_address: address_of(&request.alt_dest),
        pkey_index: request.pkey_index,
        alt_pkey_index: request.alt_pkey_index,
        notify_when_drained: request.en_sqd_async_notify != 0,
        is_draining: false,
        max_rd_atomic: request.max_rd_atomic,
        max_dest_rd_atomic: request.max_dest_rd_atomic,
        min_rnr_timer: request.min_rnr_timer & 31,
        port: request.port_num,
        timeout: request.timeout & 31,
        alt_timeout: request.alt_timeout & 31,
        retry_count: request.retry_cnt & 7,
        rnr_retry: request.rnr_retry & 7,
    })
}

impl File {
    pub(crate) fn modify_qp(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_modify_qp = command.request();
        supported(request.attr_mask & !STANDARD_ATTRIBUTES == 0, "our driver has no such attribute")?;
        let qp = self.objects.get::<Qp>(request.qp_handle)?;
        // Each end of XRC ignores what concerns the other (`modify_qp_mask`).
        let mask = M::from_bits_retain(request.attr_mask)
            - match qp.qp_type {
                QpType::XrcInitiator => M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
                QpType::XrcTarget => M::MAX_QP_RD_ATOMIC | M::RETRY_CNT | M::RNR_RETRY,
                _ => M::empty(),
            };
        let attr = attr_of(&request, mask)?;
        let port = if mask.contains(M::PORT) { attr.port } else { qp.port };
        // Another process may have given a target its port.
        require(
            !mask.contains(M::AV) || port == 0 || attr.address.path.port == port,
            "the address is of another port",
        )?;
        require(
            !mask.contains(M::ALT_PATH) || request.alt_port_num == request.alt_dest.port_num,
            "the alternate address is of another port",
        )?;
        self.card.control().modify_qp(qp.number, &attr, mask)?;
        qp.port = port;
        Ok(())
    }

    pub(crate) fn modify_qp_ex(&mut self, command: &mut Command) -> Result<()> {
        command.extensible_request::<ib_uverbs_ex_modify_qp>()?;
        self.modify_qp(command)?;
        command.respond(ib_uverbs_ex_modify_qp_resp {
            comp_mask: 0,
            response_length: command.response_length::<ib_uverbs_ex_modify_qp_resp>(),
        });
        Ok(())
    }

    pub(crate) fn query_qp(&mut self, command: &mut Command) -> Result<()> {
        let &mut Qp { number, capacity, signals_all, .. } =
            self.objects.get(command.request::<ib_uverbs_query_qp>().qp_handle)?;
        let attr = self.control().query_qp(number)?;
        command.respond(ib_uverbs_query_qp_resp {
            dest: dest_of(&attr.address),
            alt_dest: dest_of(&attr.alt_address),
            max_send_wr: capacity.max_send_wr,
            max_recv_wr: capacity.max_recv_wr,
            max_send_sge: capacity.max_send_sge,
            max_recv_sge: capacity.max_recv_sge,
            max_inline_data: capacity.max_inline_data,
            qkey: attr.qkey,
            rq_psn: attr.rq_psn,
            sq_psn: attr.sq_psn,
            dest_qp_num: attr.dest_qp,
            qp_access_flags: attr.access.bits(),
            pkey_index: attr.pkey_index,
            alt_pkey_index: attr.alt_pkey_index,
            qp_state: attr.state as u8,
            cur_qp_state: attr.state as u8,
            path_mtu: attr.path_mtu,
            path_mig_state: attr.migration_state as u8,
            sq_draining: attr.is_draining.into(),
            max_rd_atomic: attr.max_rd_atomic,
            max_dest_rd_atomic: attr.max_dest_rd_atomic,
            min_rnr_timer: attr.min_rnr_timer,
            port_num: attr.port,
            timeout: attr.timeout,
            retry_cnt: attr.retry_count,
            rnr_retry: attr.rnr_retry,
            alt_port_num: attr.alt_address.path.port,
            alt_timeout: attr.alt_timeout,
            sq_sig_all: signals_all.into(),
            reserved: [0; 5],
        });
        Ok(())
    }
}
