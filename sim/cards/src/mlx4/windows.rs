//! Binding memory windows, and invalidating keys (rdma-core's providers/mlx4/qp.c, `set_bind_seg` and
//! `set_local_inv_seg`).

use super::Device;
use super::mpt::{BOUND_QP, Binding, FLAGS, FREE, HARDWARE_OWNS, INDEX, LENGTH, PD_FLAGS, START, index_of, right};
use crate::bytes::{KnownBits, be32, be64, only_known_bits, put32, put64};
use crate::hca::keys::{Access, Accessor};
use crate::hca::wqe::CONTROL;
use crate::record::{Rule, Verdict, refusal, require};

pub(super) const BIND_WINDOW: u8 = 0x18;
pub(super) const LOCAL_INVALIDATE: u8 = 0x1b;
/// The size of the segment that each of the two has.
const SEGMENT: usize = 32;

// In `mlx4_wqe_bind_seg`, whose three rights lie this far above those of an MPT.
const BIND_BITS: &KnownBits = &[(0, 1, 7 << 29), (4, 1, TYPE_2 | ZERO_BASED), (8, 6, !0)];
const RIGHTS_SHIFT: u32 = 17;
const TYPE_2: u32 = 1 << 31;
const ZERO_BASED: u32 = 1 << 30;

// In an MPT.
const BIND_ENABLED: u32 = 1 << 15;
const INVALIDATION_ENABLED: u32 = 3 << 24;

impl Device {
    pub(super) fn bind_or_invalidate(&mut self, accessor: Accessor, opcode: u8, wqe: &[u8]) -> Verdict {
        let segment = &wqe[CONTROL..];
        require!(segment.len() == SEGMENT, Rule::BadDescriptor, "{} bytes for opcode {opcode:#x}", wqe.len());
        if opcode == BIND_WINDOW {
            only_known_bits(segment, BIND_BITS)?;
            self.bind(accessor, segment)
        } else {
            only_known_bits(segment, &[(8, 1, !0)])?;
            self.invalidate(accessor, be32(segment, 8))
        }
    }

    /// A type 1 window can be bound anew at any time, and a length of zero unbinds it. A type 2 window has to be
    /// invalidated first, and then serves only the QP that bound it.
    fn bind(&mut self, accessor: Accessor, segment: &[u8]) -> Verdict {
        let (rights, flags, key) = (be32(segment, 0) >> RIGHTS_SHIFT, be32(segment, 4), be32(segment, 8));
        let (address, len, number) = (be64(segment, 16), be64(segment, 24), self.mpt_number(index_of(key)));
        let window = self.hca.mpts.get(&number).filter(|mpt| !mpt.is_region() && mpt.pd() == accessor.pd);
        let window = window.ok_or_else(|| refusal!(Rule::Protection, "no window of this domain has key {key:#x}"))?;
        let type_2 = window.is_type_2();
        require!(type_2 == (flags & TYPE_2 != 0), Rule::Protection, "window {key:#x} is of the other type");
        let allowed = if type_2 { window.is_free() && len > 0 } else { flags & ZERO_BASED == 0 };
        require!(allowed, Rule::Protection, "window {key:#x} cannot be bound so");
        let binding = (len > 0).then(|| self.binding(accessor, be32(segment, 12), address, len, rights)).transpose()?;

        self.unbind(number);
        if let Some(region) = binding.and_then(|binding| self.hca.mpts.get_mut(&binding.region)) {
            region.windows += 1;
        }
        self.hca.mpts.entry(number).and_modify(|window| {
            put32(&mut window.entry, FLAGS, rights);
            put32(&mut window.entry, INDEX, index_of(key));
            put64(&mut window.entry, START, if flags & ZERO_BASED == 0 { address } else { 0 });
            put64(&mut window.entry, LENGTH, len);
            if type_2 {
                window.entry[BOUND_QP..BOUND_QP + 3].copy_from_slice(&accessor.qpn.to_be_bytes()[1..]);
            }
            window.set_status(HARDWARE_OWNS);
            window.binding = binding;
        });
        Ok(())
    }

    /// The part of a region that a window with these rights may show.
    fn binding(&self, accessor: Accessor, lkey: u32, address: u64, len: u64, rights: u32) -> Verdict<Binding> {
        let region = self.valid_mpt(accessor, lkey)?;
        let writes = rights & (right(Access::RemoteWrite) | right(Access::Atomic)) != 0;
        let needed = BIND_ENABLED | if writes { right(Access::LocalWrite) } else { 0 };
        require!(region.is_region() && region.has(needed), Rule::Protection, "key {lkey:#x} allows no such window");
        let offset = region.offset_of(address, len);
        let offset = offset.ok_or_else(|| refusal!(Rule::Protection, "{address:#x}+{len} is outside key {lkey:#x}"))?;
        Ok(Binding { region: self.mpt_number(index_of(lkey)), offset })
    }

    /// Does nothing unless the MPT is a bound window.
    pub(super) fn unbind(&mut self, number: u32) {
        if let Some(binding) = self.hca.mpts.get_mut(&number).and_then(|window| window.binding.take()) {
            self.hca.mpts.entry(binding.region).and_modify(|region| region.windows -= 1);
        }
    }

    /// Linux enables this for regions and for type 2 windows (mlx4/mr.c, `mlx4_mr_enable` and `mlx4_mw_enable`).
    pub(super) fn invalidate(&mut self, accessor: Accessor, key: u32) -> Verdict {
        let (mpt, number) = (self.valid_mpt(accessor, key)?, self.mpt_number(index_of(key)));
        let enabled = be32(&mpt.entry, PD_FLAGS) & INVALIDATION_ENABLED == INVALIDATION_ENABLED;
        require!(enabled && mpt.windows == 0, Rule::Protection, "key {key:#x} cannot be invalidated");
        self.unbind(number);
        self.hca.mpts.entry(number).and_modify(|mpt| mpt.set_status(FREE));
        Ok(())
    }
}
