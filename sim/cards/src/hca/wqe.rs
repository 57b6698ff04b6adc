//! Send WQEs. The families lay most segments out alike: compare rdma-core's `mlx4_post_send` and `_mlx5_post_send`.

use std::ops::Deref;

use super::Hca;
use super::keys::{Access, Piece};
use super::qp::{Qp, Service};
use super::qpc;
use crate::bytes::{be32, be64};
use crate::record::{Rule, Verdict, refusal, require};
use crate::transport::{Operation, WorkRequest};

// Linux's `MLX4_OPCODE_*` and `MLX5_OPCODE_*`.
pub(crate) const NOP: u8 = 0x00;
const SEND_INVALIDATE: u8 = 0x01;
const RDMA_WRITE: u8 = 0x08;
const RDMA_WRITE_IMMEDIATE: u8 = 0x09;
pub(crate) const SEND: u8 = 0x0a;
pub(crate) const SEND_IMMEDIATE: u8 = 0x0b;
pub(crate) const LSO: u8 = 0x0e;
const RDMA_READ: u8 = 0x10;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;

/// The size of the control segment.
pub(crate) const CONTROL: usize = 16;
/// In the control segment's third word.
pub(crate) const SOLICITED: u32 = 1 << 1;
/// Send queues are made of blocks of this size.
pub(crate) const BLOCK: usize = 64;
const MAX_SIZE: usize = 1024;

/// A copy of a send WQE, as long as it says it is.
pub(crate) struct Wqe([u8; MAX_SIZE]);

impl Deref for Wqe {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[..CONTROL.max(declared_size(&self.0))]
    }
}

pub(crate) fn declared_size(wqe: &[u8]) -> usize {
    16 * usize::from(wqe[7] & 0x3f)
}

pub(crate) fn opcode<H: Hca>(wqe: &[u8]) -> u8 {
    H::LAYOUT.opcode.of(wqe) as u8
}

/// Reads the WQE in a slot. It may run on into further slots, and round the end of the queue.
pub(crate) fn fetch<H: Hca>(hca: &H, qp: &Qp<H::Pages>, index: u32) -> Verdict<Wqe> {
    let (mut wqe, mut done, stride) = (Wqe([0; _]), 0, qp.sq.stride);
    while done < wqe.len() {
        let end = wqe.len().max(BLOCK).min((done / stride + 1) * stride);
        let at = qp.sq.slot(index.wrapping_add((done / stride) as u32)) + (done % stride) as u64;
        hca.read_pages(&qp.pages, at, &mut wqe.0[done..end])?;
        done = end;
    }
    Ok(wqe)
}

/// Fills in `request` from a WQE of a connected QP.
pub(super) fn decode<H: Hca>(hca: &H, qp: &Qp<H::Pages>, wqe: &[u8], request: &mut WorkRequest) -> Verdict {
    let (opcode, size) = (opcode::<H>(wqe), wqe.len());
    request.fenced = H::LAYOUT.fence.is_set(wqe);
    if opcode == NOP || H::LAYOUT.key_opcodes.contains(&opcode) {
        request.operation = Operation::Local;
        return Ok(());
    }
    // Between the control segment and the data lie a remote address and the operands of an atomic.
    let (operation, between) = match opcode {
        SEND | SEND_IMMEDIATE | SEND_INVALIDATE => (Operation::Send, 0),
        RDMA_WRITE | RDMA_WRITE_IMMEDIATE => (Operation::Write, 16),
        RDMA_READ => (Operation::Read, 16),
        COMPARE_SWAP => (Operation::CompareSwap, 32),
        FETCH_ADD => (Operation::FetchAdd, 32),
        _ => return Err(refusal!(Rule::Unmodelled, "opcode {opcode:#x}")),
    };
    require!(!hca.is_ethernet(qp.port), Rule::Unmodelled, "RoCE");
    let needs_reliability = operation.fetches() || opcode == SEND_INVALIDATE;
    require!(qp.service != Service::UC || !needs_reliability, Rule::BadDescriptor, "opcode {opcode:#x} on a UC QP");
    let (xrc_srq, at) = if qp.service == Service::XRC { H::xrc_target(wqe)? } else { (0, CONTROL) };
    require!(size >= at + between, Rule::BadDescriptor, "{size} bytes are too few for opcode {opcode:#x}");
    (request.operation, request.data_start) = (operation, at + between);

    let headers = &mut request.headers;
    (headers.xrc_srq, headers.solicited) = (xrc_srq, be32(wqe, 8) & SOLICITED != 0);
    headers.immediate = matches!(opcode, RDMA_WRITE_IMMEDIATE | SEND_IMMEDIATE).then(|| be32(wqe, 12));
    headers.invalidate = (opcode == SEND_INVALIDATE).then(|| be32(wqe, 12));
    if between > 0 {
        (headers.address, headers.key) = (be64(wqe, at), be32(wqe, at + 8));
    }
    let (mut len, access) = (0, if operation.fetches() { Access::LocalWrite } else { Access::LocalRead });
    for piece in H::pieces(wqe, at + between) {
        let piece = piece?;
        len += piece.len();
        if let Piece::Pointer(segment) = piece {
            hca.check_segment(qp.accessor(), segment, access)?;
        }
    }
    require!(len <= 1 << qp.get(qpc::LOG_MAX_MESSAGE), Rule::TooShort, "a message of {len} bytes");
    if between > 16 {
        require!(len == 8, Rule::TooShort, "{len} bytes for the result of an atomic");
        (headers.operand, headers.compare) = (be64(wqe, at + 16), be64(wqe, at + 24));
    }
    headers.length = len as u32;
    Ok(())
}
