//! Creating and destroying queue pairs, and their multicast groups.

use std::sync::Arc;

use control::{QpInit, QpType};
use nix::errno::Errno;
use queues::mlx5::BASIC_BLOCK;
use queues::{QpBuffer, WqSize};

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, refuse, require, supported};
use crate::events::Queue;
use crate::file::File;
use crate::memory::Pinned;
use crate::srq::Srq;

// `ib_uverbs_qp_type`.
const RC: u8 = 2;
const UC: u8 = 3;
const UD: u8 = 4;
const RAW_PACKET: u8 = 8;
const XRC_INITIATOR: u8 = 9;
pub(crate) const XRC_TARGET: u8 = 10;
const VENDORS: u8 = 0xff;

/// `IB_UVERBS_QP_CREATE_BLOCK_MULTICAST_LOOPBACK`.
const BLOCK_MULTICAST_LOOPBACK: u32 = 1 << 1;

/// They allow the card to put data into a completion, which it need not do.
const MLX5_HINTS: u32 = MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE;

pub(crate) struct Qp {
    pub number: u32,
    pub qp_type: QpType,
    pub user_handle: u64,
    pub xrcd_handle: Option<u32>,
    /// What the program was told. The handle and the number are not filled in.
    pub capacity: ib_uverbs_create_qp_resp,
    pub signals_all: bool,
    pub port: u8,
    /// Each with the LID that it was attached with.
    pub groups: Vec<(u128, u16)>,
    pub _memory: Option<(Pinned, Option<Arc<Pinned>>)>,
}

impl Qp {
    pub fn new(qp_type: QpType, number: u32, user_handle: u64) -> Self {
        let (xrcd_handle, capacity, signals_all, port, groups, _memory) = Default::default();
        Self { number, qp_type, user_handle, xrcd_handle, capacity, signals_all, port, groups, _memory }
    }
}

/// What the provider says of its rings.
struct Rings {
    buffer: u64,
    record: Option<u64>,
    send: WqSize,
    receive: WqSize,
    user_index: u32,
    has_own_doorbells: bool,
}

impl File {
    /// Linux's hw/mlx4/qp.c `set_rq_size` and `set_user_sq_size`.
    fn mlx4_rings(
        &self,
        own: mlx4_ib_create_qp,
        request: &ib_uverbs_ex_create_qp,
        has_receives: bool,
    ) -> Result<Rings> {
        let (depth, sges) = (request.max_recv_wr, request.max_recv_sge);
        let fits = depth <= self.max_qp_wr()
            && sges <= self.max_receive_sge()
            && own.log_sq_bb_count < 24
            && own.log_sq_stride < 16;
        require(fits && (!has_receives || depth > 0 && sges > 0), "the card has no queues of that size")?;
        require(
            own.inl_recv_sz == 0 && own.sq_no_prefetch == 0,
            "our driver has no inline receives, and always prefetches",
        )?;
        Ok(Rings {
            buffer: own.buf_addr,
            record: has_receives.then_some(own.db_addr),
            send: WqSize { entries: 1 << own.log_sq_bb_count, stride: 1 << own.log_sq_stride },
            receive: if has_receives { WqSize::for_receives(depth, sges as usize) } else { WqSize::NONE },
            user_index: QpInit::NO_USER_INDEX,
            has_own_doorbells: false,
        })
    }

    /// Linux's hw/mlx5/qp.c `set_rq_size` and `set_user_buf_size`.
    fn mlx5_rings(&self, own: mlx5_ib_create_qp, has_receives: bool) -> Result<Rings> {
        require(
            own.flags & !(MLX5_HINTS | MLX5_QP_FLAG_BFREG_INDEX) == 0,
            "our driver has no such kind of queue pair",
        )?;
        let most = self.device.max_wq_entries;
        require(
            own.sq_wqe_count <= most && own.rq_wqe_count <= most && own.rq_wqe_shift < 16,
            "the card has no queues of that size",
        )?;
        let receive = WqSize { entries: own.rq_wqe_count, stride: 1 << own.rq_wqe_shift };
        Ok(Rings {
            buffer: own.buf_addr,
            record: Some(own.db_addr),
            send: WqSize { entries: own.sq_wqe_count, stride: BASIC_BLOCK },
            receive: if has_receives && receive.entries > 0 { receive } else { WqSize::NONE },
            user_index: if self.uses_user_index { own.uidx } else { QpInit::NO_USER_INDEX },
            has_own_doorbells: own.flags & MLX5_QP_FLAG_BFREG_INDEX != 0,
        })
    }

    /// The provider's part of the response stays zero, which on mlx5 names the first doorbell register.
    fn make_qp(&mut self, command: &Command, request: &ib_uverbs_ex_create_qp) -> Result<ib_uverbs_create_qp_resp> {
        let qp_type = match request.qp_type {
            RC => QpType::Rc,
            UC => QpType::Uc,
            UD => QpType::Ud,
            XRC_INITIATOR => QpType::XrcInitiator,
            XRC_TARGET => return self.create_xrc_target(request.pd_handle, request.user_handle),
            RAW_PACKET | VENDORS => {
                return refuse(Errno::EOPNOTSUPP, "our driver has no such queue pairs for stock programs");
            }
            _ => return refuse(Errno::EINVAL, "there is no such type of queue pair"),
        };
        let receives = qp_type != QpType::XrcInitiator;
        let srq = (receives && request.is_srq != 0)
            .then(|| self.objects.get::<Srq>(request.srq_handle).map(|srq| srq.number))
            .transpose()?;
        let receive_cq = self.cq(if receives { request.recv_cq_handle } else { request.send_cq_handle })?;
        let (send_cq, pd) = (self.cq(request.send_cq_handle)?, self.pd(request.pd_handle)?);
        let Rings { buffer, record, send, receive, user_index, has_own_doorbells } = match self.is_mlx5() {
            true => self.mlx5_rings(command.providers(), receives && srq.is_none()),
            false => self.mlx4_rings(command.providers(), request, receives && srq.is_none()),
        }?;
        let size = QpBuffer::new(self.device.family, false, send, receive).size;
        // The provider lets a program's own allocator align a small ring less (`mlx5_set_custom_qp_alignment`).
        let page_offset = buffer % hw::PAGE_SIZE as u64;
        let ring = self.pin_ring(buffer - page_offset, page_offset as usize + size)?;
        let (record_page, record) = record.map(|record| self.pin_record(record)).transpose()?.unzip();
        let (pages, record, uar) = (ring.pages(), record.unwrap_or(0), self.doorbells(has_own_doorbells)?);
        let init = QpInit {
            qp_type,
            pd,
            send_cq,
            receive_cq,
            send,
            receive,
            srq,
            pages,
            page_offset: page_offset as u16,
            record,
            uar,
            user_index,
            blocks_loopback: request.create_flags != 0,
        };
        let number = self.control().create_qp(&init)?.number;
        let capacity = ib_uverbs_create_qp_resp {
            max_send_wr: request.max_send_wr,
            max_send_sge: request.max_send_sge,
            max_inline_data: request.max_inline_data,
            max_recv_wr: receive.entries,
            max_recv_sge: if receive.entries == 0 { 0 } else { receive.stride as u32 / 16 },
            ..Default::default()
        };
        let (signals_all, _memory) = (request.sq_sig_all != 0, Some((ring, record_page)));
        Ok(self.add_qp(Qp { capacity, signals_all, _memory, ..Qp::new(qp_type, number, request.user_handle) }))
    }

    pub(crate) fn add_qp(&mut self, qp: Qp) -> ib_uverbs_create_qp_resp {
        self.events.subscribe(Queue::Qp(qp.number), qp.user_handle);
        let (qpn, capacity) = (qp.number, qp.capacity);
        ib_uverbs_create_qp_resp { qp_handle: self.objects.add(qp), qpn, ..capacity }
    }

    /// After the address of its response, the plain request is the start of the extended one.
    pub(crate) fn create_qp(&mut self, command: &mut Command) -> Result<()> {
        command.skip_response_address();
        self.make_qp(command, &command.request()).map(|response| command.respond(response))
    }

    pub(crate) fn create_qp_ex(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_ex_create_qp = command.extensible_request()?;
        require(request.comp_mask == 0 && request.reserved == 0, "a queue pair has unknown attributes")?;
        supported(request.create_flags & !BLOCK_MULTICAST_LOOPBACK == 0, "our driver has no such kind of queue pair")?;
        let (base, response_length) =
            (self.make_qp(command, &request)?, command.response_length::<ib_uverbs_ex_create_qp_resp>());
        command.respond(ib_uverbs_ex_create_qp_resp { base, comp_mask: 0, response_length });
        Ok(())
    }

    pub(crate) fn destroy_qp(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_destroy_qp>().qp_handle;
        let &mut Qp { number, user_handle, .. } = self.objects.get(handle)?;
        self.control().destroy_qp(number)?;
        command.respond(ib_uverbs_destroy_qp_resp {
            events_reported: self.events.unsubscribe(Queue::Qp(number), user_handle),
        });
        self.objects.remove(handle);
        Ok(())
    }

    /// Linux's `ib_uverbs_attach_mcast` and `ib_attach_mcast`. The card knows a group by its GID alone.
    pub(crate) fn attach_mcast(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_attach_mcast = command.request();
        let (qp, gid) = (self.objects.get::<Qp>(request.qp_handle)?, u128::from_be_bytes(request.gid));
        let is_group =
            request.gid[0] == 0xff && (mad::lid::FIRST_MULTICAST..mad::lid::PERMISSIVE).contains(&request.mlid);
        require(is_group && qp.qp_type == QpType::Ud, "only a datagram queue pair joins, and only a multicast group")?;
        if qp.groups.iter().all(|(known, _)| *known != gid) {
            self.card.control().attach_mcast(qp.number, gid)?;
        }
        if !qp.groups.contains(&(gid, request.mlid)) {
            qp.groups.push((gid, request.mlid));
        }
        Ok(())
    }

    pub(crate) fn detach_mcast(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_attach_mcast = command.request();
        let (qp, gid) = (self.objects.get::<Qp>(request.qp_handle)?, u128::from_be_bytes(request.gid));
        require(qp.groups.contains(&(gid, request.mlid)), "the queue pair is not in that group")?;
        if qp.groups.iter().filter(|(known, _)| *known == gid).count() == 1 {
            self.card.control().detach_mcast(qp.number, gid)?;
        }
        qp.groups.retain(|group| *group != (gid, request.mlid));
        Ok(())
    }
}
