//! What a client's attributes must keep to, before any of them reaches firmware.

use std::fmt::Display;
use std::ops::RangeInclusive;

use control::{Access, AhAttr, CqRing, ErrorKind, MrInit, QpAttr, QpAttrMask, QpInit, QpType, Result, SrqInit};
use hw::{MAX_DMA_SIZE, PAGE_SIZE};
use queues::mlx5::BASIC_BLOCK;
use queues::{Family, QpBuffer, WqSize};

use crate::common::control_path::{Limits, PortLimits};

const LARGEST_24_BITS: u32 = 0xff_ffff;
/// `IB_RATE_800_GBPS`. There is no rate 1.
const HIGHEST_RATE: u8 = 23;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(ErrorKind::Invalid.because(problem())) }
}

fn within<T: PartialOrd + Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    require(range.contains(&value), || format!("{name} is {} to {}, not {value}", range.start(), range.end()))
}

fn power_of_two(name: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    within(name, value, range)?;
    require(value.is_power_of_two(), || format!("{name} is a power of two, not {value}"))
}

fn covers(pages: &[u64], bytes: u64, page_size: usize) -> Result<()> {
    let needed = bytes.div_ceil(page_size as u64);
    require(pages.len() as u64 == needed, || format!("that takes {needed} pages, not {}", pages.len()))
}

impl Limits {
    pub fn port(&self, number: u8) -> Result<&PortLimits> {
        within("the port", usize::from(number), 1..=self.ports.len()).map(|()| &self.ports[usize::from(number) - 1])
    }

    /// The rule on access is that of Linux's `ib_check_mr_access`.
    pub fn check_mr(&self, init: &MrInit) -> Result<()> {
        power_of_two("the page size", init.page_size, PAGE_SIZE..=MAX_DMA_SIZE)?;
        within("a region's length", init.length, 1..=u64::MAX - init.iova)?;
        require(Access::all().contains(init.access), || format!("there is no access {:#x}", init.access))?;
        let is_written = init.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        require(!is_written || init.access.contains(Access::LOCAL_WRITE), || "remote writes need local ones".into())?;
        covers(&init.pages, init.iova % init.page_size as u64 + init.length, init.page_size)
    }

    pub fn check_cq(&self, ring: &CqRing) -> Result<()> {
        power_of_two("a completion queue's size", ring.entries as usize, 2..=self.device.max_cq_entries as usize)?;
        let usual = self.device.cqe_format.size();
        let largest = if self.device.family == Family::Mlx5 { 2 * usual } else { usual };
        power_of_two("a completion's size", ring.entry_size, usual..=largest)?;
        covers(&ring.pages, u64::from(ring.entries) * ring.entry_size as u64, PAGE_SIZE)
    }

    pub fn check_srq(&self, init: &SrqInit) -> Result<()> {
        let size = init.size;
        power_of_two("a shared receive queue's size", size.entries as usize, 1..=self.device.max_srq_entries as usize)?;
        power_of_two("a shared receive queue's stride", size.stride, 32..=self.device.max_receive_wqe)?;
        within("the user index", init.xrc.map_or(0, |xrc| xrc.user_index), 0..=LARGEST_24_BITS)?;
        covers(&init.pages, size.bytes() as u64, PAGE_SIZE)
    }

    /// Whether any port can have this type of queue pair.
    pub fn check_type(&self, qp_type: QpType) -> Result<()> {
        if matches!(qp_type, QpType::XrcInitiator | QpType::XrcTarget) && !self.device.has_xrc {
            return Err(ErrorKind::Unsupported.because("this card has no XRC"));
        }
        let ports = (1..=self.device.ports).map(|port| self.check_port(qp_type, port));
        ports.reduce(Result::or).transpose().map(drop)
    }

    pub fn check_qp(&self, init: &QpInit) -> Result<()> {
        let (device, is_raw) = (&self.device, init.qp_type == QpType::RawPacket);
        let (is_mlx4, most) = (device.family == Family::Mlx4, device.max_wq_entries as usize);
        require(!matches!(init.qp_type, QpType::Smi | QpType::Gsi), || "QP0 and QP1 are the card's owner's".into())?;
        require(init.qp_type != QpType::XrcTarget, || "the target of XRC has no rings".into())?;
        self.check_type(init.qp_type)?;
        let widest_send = if is_mlx4 { device.max_send_wqe.next_power_of_two() } else { BASIC_BLOCK };
        power_of_two("a send queue's stride", init.send.stride, BASIC_BLOCK..=widest_send)?;
        if init.send.entries > 0 || is_raw || is_mlx4 {
            power_of_two("a send queue's size", init.send.entries as usize, 1..=most)?;
        }
        let may_share = matches!(init.qp_type, QpType::Rc | QpType::Uc | QpType::Ud);
        require(may_share || init.srq.is_none(), || "this type of queue pair takes no shared receive queue".into())?;
        power_of_two("a receive queue's stride", init.receive.stride, 16..=device.max_receive_wqe)?;
        if init.srq.is_some() || init.qp_type == QpType::XrcInitiator {
            require(init.receive == WqSize::NONE, || "this queue pair cannot have a receive queue of its own".into())?;
        } else if init.receive.entries > 0 || is_raw || is_mlx4 {
            power_of_two("a receive queue's size", init.receive.entries as usize, 1..=most)?;
        }
        // The send queue follows it, and starts a basic block (rdma-core providers/mlx5/verbs.c `mlx5_calc_rq_size`).
        let ends_a_block = is_mlx4 || init.receive.bytes().is_multiple_of(BASIC_BLOCK);
        require(ends_a_block, || format!("a receive queue has at least {BASIC_BLOCK} bytes"))?;
        within("the user index", init.user_index, 0..=LARGEST_24_BITS)?;
        let (offset, step) =
            (usize::from(init.page_offset), if is_mlx4 || is_raw { PAGE_SIZE } else { PAGE_SIZE / 64 });
        require(offset < PAGE_SIZE && offset.is_multiple_of(step), || {
            format!("the rings start at a multiple of {step}")
        })?;
        covers(
            &init.pages,
            (offset + QpBuffer::new(device.family, is_raw, init.send, init.receive).size) as u64,
            PAGE_SIZE,
        )
    }

    fn check_port(&self, qp_type: QpType, number: u8) -> Result<&PortLimits> {
        let port = self.port(number)?;
        let problem = match (port.is_ethernet, qp_type == QpType::RawPacket) {
            (true, false) => {
                "an Ethernet port, on which our driver has only raw queue pairs; make it ib, or use the kernel's driver"
            }
            (false, true) => "an InfiniBand port, which has no raw Ethernet; `qpzero port set` changes its type",
            _ => return Ok(port),
        };
        Err(ErrorKind::Unsupported.because(format!("port {number} is {problem}")))
    }

    fn check_pkey(&self, number: u8, index: u16) -> Result<()> {
        require(usize::from(index) < self.port(number)?.pkeys, || format!("port {number} has no P_Key {index}"))
    }

    fn check_address(&self, qp_type: QpType, number: u8, AhAttr { path, static_rate }: &AhAttr) -> Result<()> {
        let port = self.check_port(qp_type, number)?;
        within("a service level", path.sl, 0..=15)?;
        within("the path bits", path.path_bits, 0..=0x7f)?;
        require(matches!(*static_rate, 0 | 2..=HIGHEST_RATE), || format!("there is no rate {static_rate}"))?;
        let Some(global) = path.global else {
            return require(!port.is_grh_required, || format!("port {number} is reached only with a GRH"));
        };
        within("a flow label", global.flow_label, 0..=0xf_ffff)?;
        require(usize::from(global.gid_index) < port.gids, || format!("port {number} has no GID {}", global.gid_index))
    }

    /// `attr` has the queue pair's port and P_Key index, whether or not they change.
    pub fn check_attr(&self, qp_type: QpType, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        use QpAttrMask as M;
        let fields = [
            (M::PATH_MTU, "path_mtu", attr.path_mtu.into(), 1..=5),
            (M::DEST_QPN, "dest_qp", attr.dest_qp, 0..=LARGEST_24_BITS),
            (M::TIMEOUT, "timeout", attr.timeout.into(), 0..=31),
            (M::ALT_PATH, "alt_timeout", attr.alt_timeout.into(), 0..=31),
            (M::MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer.into(), 0..=31),
            (M::RETRY_CNT, "retry_count", attr.retry_count.into(), 0..=7),
            (M::RNR_RETRY, "rnr_retry", attr.rnr_retry.into(), 0..=7),
            (M::MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic.into(), 0..=self.device.max_rd_atomic.into()),
            (
                M::MAX_DEST_RD_ATOMIC,
                "max_dest_rd_atomic",
                attr.max_dest_rd_atomic.into(),
                0..=self.device.max_dest_rd_atomic.into(),
            ),
        ];
        let mut given = fields.into_iter().filter(|field| mask.contains(field.0));
        given.try_for_each(|(_, name, value, range)| within(name, value, range))?;
        require(Access::all().contains(attr.access), || format!("there is no access {:#x}", attr.access))?;
        if mask.contains(M::PORT) {
            self.check_port(qp_type, attr.port)?;
        }
        if mask.intersects(M::PKEY_INDEX | M::PORT) && qp_type != QpType::RawPacket {
            self.check_pkey(attr.port, attr.pkey_index)?;
        }
        if mask.contains(M::AV) {
            self.check_address(qp_type, attr.port, &attr.address)?;
        }
        if mask.contains(M::ALT_PATH) {
            self.check_address(qp_type, attr.alt_address.path.port, &attr.alt_address)?;
            self.check_pkey(attr.alt_address.path.port, attr.alt_pkey_index)?;
        }
        Ok(())
    }
}
