//! Where packets come from and go to.

use sim::Header;

use super::Hca;
use super::qp::Qp;
use crate::bytes::{be16, be32};
use crate::headers;

/// A copy of a port's LID and LMC, which every packet needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lids {
    pub base: u16,
    pub lmc: u8,
}

impl Lids {
    pub fn path_bits(self, lid: u16) -> u8 {
        (lid & ((1 << self.lmc) - 1)) as u8
    }

    /// Software gives only the path bits of a source LID.
    pub fn with_path_bits(self, bits: u16) -> u16 {
        self.base | u16::from(self.path_bits(bits))
    }

    pub fn contains(self, lid: u16) -> bool {
        self.with_path_bits(lid) == lid
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GlobalRoute<'a> {
    /// The low 28 bits of the GRH's first word.
    pub class_and_flow: u32,
    pub hop_limit: u8,
    pub source_index: u8,
    pub destination: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct AddressVector<'a> {
    pub service_level: u8,
    pub dlid: u16,
    pub path_bits: u8,
    pub global: Option<GlobalRoute<'a>>,
}

impl<'a> AddressVector<'a> {
    /// Reads what `mlx4_qp_path`, `mlx4_av` and mlx5's `ads` have in common, which is all but the service level.
    pub fn from_path(path: &'a [u8], service_level: u8) -> Self {
        let global = (path[5] & 0x80 != 0).then(|| GlobalRoute {
            class_and_flow: be32(path, 12),
            hop_limit: path[11],
            source_index: path[9] & 0x7f,
            destination: &path[16..32],
        });
        Self { service_level, dlid: be16(path, 6), path_bits: path[5] & 0x7f, global }
    }

    /// The LRH, the GRH and the P_Key of a packet that `qp` sends here.
    pub fn header<H: Hca>(&self, hca: &mut H, qp: &Qp<H::Pages>, payload_len: usize) -> Header {
        let slid = hca.lids(qp.port).with_path_bits(self.path_bits.into());
        let board = hca.board();
        let grh = self.global.map(|route| {
            let source = board.gid(qp.port, route.source_index);
            headers::global_route(route.class_and_flow, route.hop_limit, source, route.destination, payload_len)
        });
        let pkey = board.card.pkey(qp.port, qp.pkey_index);
        Header { sl: self.service_level, dlid: self.dlid, slid, pkey, grh, ..Header::default() }
    }
}
