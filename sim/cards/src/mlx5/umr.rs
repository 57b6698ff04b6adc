//! UMR, the work request that changes a memory key. Linux fills in and re-registers regions with it (mlx5_ib's umr.c),
//! and rdma-core binds and invalidates windows (providers/mlx5/qp.c `set_bind_wr`).

use super::Device;
use super::mkeys::*;
use super::objects::Kind;
use super::page_list::PageList;
use crate::bytes::{be16, be32, be64};
use crate::field::Field;
use crate::hca::keys::{Accessor, Keys};
use crate::hca::qp::{Qp, Service};
use crate::hca::wqe::CONTROL;
use crate::record::{Rule, Verdict, refusal, require};

pub(super) const UMR: u8 = 0x25;

// The flags of `mlx5_wqe_umr_ctrl_seg`.
const ONLY_IF_BOUND_HERE: u8 = 1 << 3;
const AT_OFFSET: u8 = 1 << 4;
const ONLY_IF_FREE: u8 = 1 << 5;
const UNLESS_FREE: u8 = 1 << 6;
const INLINE: u8 = 1 << 7;

const NEW_CONTEXT: usize = CONTROL + 48;
const NEW_TRANSLATIONS: usize = NEW_CONTEXT + 64;

const CHANGES_PD: u32 = 7;
/// The field behind each bit of the mask (`MLX5_MKEY_MASK_*`).
const CHANGES: [(u32, Field); 16] = [
    (0, Field(8 * LENGTH, 32)),
    (0, Field(8 * LENGTH + 32, 32)),
    (0, WHOLE_SPACE),
    (1, LOG_PAGE),
    (6, Field(8 * START, 32)),
    (6, Field(8 * START + 32, 32)),
    (CHANGES_PD, PD),
    (8, REMOTE_INVALIDATE),
    (13, VARIANT),
    (14, BOUND_QP),
    (17, LOCAL_READ),
    (18, LOCAL_WRITE),
    (19, REMOTE_READ),
    (20, REMOTE_WRITE),
    (21, ATOMIC),
    (29, FREE),
];

impl Device {
    pub(super) fn run_umr(&mut self, qp: &Qp<PageList>, wqe: &[u8]) -> Verdict {
        require!(wqe.len() >= NEW_TRANSLATIONS, Rule::BadDescriptor, "{} bytes cannot change a key", wqe.len());
        let (number, control, context) = (be32(wqe, 12) >> 8, &wqe[CONTROL..], &wqe[NEW_CONTEXT..]);
        let (flags, mask, mut list) = (control[0], be64(control, 8), wqe[NEW_TRANSLATIONS..].to_vec());
        if flags & INLINE == 0 {
            self.gather(qp.accessor(), wqe, NEW_TRANSLATIONS, 16 * MOST_OCTWORDS, &mut list)?;
        }
        list.truncate(16 * usize::from(be16(control, 4)));

        let key = self.hca.mkeys.get_mut(&number).filter(|key| UMR_ENABLED.is_set(&key.context));
        let key = key.ok_or_else(|| refusal!(Rule::Protection, "there is no key {number:#x} that may be changed"))?;
        // Only the driver's own QP reaches across protection domains.
        let stays_in_pd = PD.of(&key.context) == qp.accessor().pd && mask >> CHANGES_PD & 1 == 0;
        require!(stays_in_pd || qp.service == Service::Umr, Rule::Protection, "key {number:#x} is of another domain");
        let forbidding = if FREE.is_set(&key.context) { UNLESS_FREE } else { ONLY_IF_FREE }
            | if BOUND_QP.of(&key.context) == qp.number { 0 } else { ONLY_IF_BOUND_HERE };
        require!(flags & forbidding == 0, Rule::Protection, "key {number:#x} fails the check of flags {flags:#x}");

        let offset = (be32(control, 16) as usize) << 16 | usize::from(be16(control, 6));
        key.store(if flags & AT_OFFSET == 0 { 0 } else { offset }, &list)?;
        for (_, field) in CHANGES.into_iter().filter(|(bit, _)| mask >> bit & 1 == 1) {
            field.put(&mut key.context, field.of(context));
        }
        let needs = [(Kind::Pd, PD.of(&key.context))];
        let verdict = key.settle().and_then(|()| self.hca.objects.set_needs((Kind::Mkey, number), &needs));
        verdict.inspect_err(|_| FREE.put(&mut key.context, true))
    }

    /// Linux allows this for type 2 windows (mlx5_ib's mr.c `mlx5_ib_alloc_mw`).
    pub(super) fn invalidate_remotely(&mut self, accessor: Accessor, key: u32) -> Verdict {
        let allowed = REMOTE_INVALIDATE.is_set(&self.valid_mkey(accessor, key)?.context);
        require!(allowed, Rule::Protection, "key {key:#x} cannot be invalidated by the peer");
        self.hca.mkeys.entry(key >> 8).and_modify(|mkey| FREE.put(&mut mkey.context, true));
        Ok(())
    }
}
