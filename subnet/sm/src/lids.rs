//! Giving out LIDs so that no port loses the one it holds.

use std::collections::BTreeMap;

/// The highest unicast LID.
pub(crate) const TOP: u16 = 0xbfff;

/// The first and last LID of every port ever seen, by port GUID: the contents of `guid2lid`.
pub(crate) type Guid2Lid = BTreeMap<u64, (u16, u16)>;

/// A port that needs LIDs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub guid: u64,
    /// The port gets 2^`lmc` LIDs, from a multiple of that number.
    pub lmc: u8,
    /// The base LID that the port holds, or 0.
    pub held: u16,
    /// Whether traffic may be using that LID now.
    pub live: bool,
}

impl Claim {
    fn range(&self, base: u16) -> Option<std::ops::Range<usize>> {
        let (base, count) = (usize::from(base), 1 << self.lmc);
        let fits = base != 0 && base % count == 0 && base + count - 1 <= usize::from(TOP);
        fits.then_some(base..base + count)
    }
}

struct Allocation<'a> {
    claims: &'a [Claim],
    top: usize,
    taken: Vec<bool>,
    bases: Vec<Option<u16>>,
}

impl Allocation<'_> {
    /// Gives each port that still has no LID the one that `choose` names, if that is free.
    fn grant(&mut self, mut choose: impl FnMut(&Claim, &[bool]) -> Option<u16>) {
        for (claim, base) in self.claims.iter().zip(&mut self.bases) {
            if base.is_none()
                && let Some(chosen) = choose(claim, &self.taken)
                && let Some(range) = claim.range(chosen)
                && range.end - 1 <= self.top
                && !self.taken[range.clone()].contains(&true)
            {
                self.taken[range].fill(true);
                *base = Some(chosen);
            }
        }
    }

    /// Gives out the lowest ranges that are free and not `reserved`.
    fn fill(&mut self, reserved: impl Fn(usize) -> bool) {
        let top = self.top;
        // One cursor for each size of range, so that the search is linear overall.
        let mut cursors = [0; 8];
        self.grant(|claim, taken| {
            let (count, base) = (1 << claim.lmc, &mut cursors[usize::from(claim.lmc)]);
            loop {
                *base += count;
                if *base + count - 1 > top {
                    return None;
                }
                if (*base..*base + count).all(|lid| !taken[lid] && !reserved(lid)) {
                    return Some(*base as u16);
                }
            }
        });
    }
}

/// Chooses a base LID up to `top` for each claim, `None` where the LIDs ran out, and records the
/// choices in `guid2lid`.
///
/// A LID in use stays where it is, unless `honor_guid2lid`. An idle port keeps its LID unless that
/// is remembered for another. The LIDs of absent ports are given away last of all.
pub(crate) fn assign(claims: &[Claim], guid2lid: &mut Guid2Lid, top: u16, honor_guid2lid: bool) -> Vec<Option<u16>> {
    let mut owners = vec![None; usize::from(TOP) + 1];
    for (&guid, &(first, last)) in guid2lid.iter() {
        owners[usize::from(first)..=usize::from(last)].fill(Some(guid));
    }
    let remembered = |claim: &Claim| guid2lid.get(&claim.guid).map(|&(first, _)| first);
    let mut allocation = Allocation {
        claims,
        top: usize::from(top.min(TOP)),
        taken: vec![false; owners.len()],
        bases: vec![None; claims.len()],
    };
    if honor_guid2lid {
        allocation.grant(|claim, _| remembered(claim));
    }
    allocation.grant(|claim, _| remembered(claim).filter(|&lid| claim.live && lid == claim.held));
    allocation.grant(|claim, _| claim.live.then_some(claim.held));
    allocation.grant(|claim, _| {
        let mut owners = owners[claim.range(claim.held)?].iter().flatten();
        owners.all(|&owner| owner == claim.guid).then_some(claim.held)
    });
    allocation.grant(|claim, _| remembered(claim));
    allocation.fill(|lid| owners[lid].is_some());
    allocation.fill(|_| false);

    let Allocation { taken, bases, .. } = allocation;
    guid2lid.retain(|_, (first, last)| !taken[(*first).into()..=(*last).into()].contains(&true));
    for (claim, base) in claims.iter().zip(&bases) {
        if let Some(base) = *base {
            guid2lid.insert(claim.guid, (base, base + ((1 << claim.lmc) - 1)));
        }
    }
    bases
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn claim(guid: u64, held: u16, live: bool) -> Claim {
        Claim { guid, lmc: 0, held, live }
    }

    #[test]
    fn a_live_lid_beats_guid2lid_unless_told_otherwise() {
        let claims = [claim(1, 0, false), claim(2, 5, true)];
        let guid2lid = Guid2Lid::from([(1, (5, 5)), (2, (9, 9))]);
        assert_eq!(assign(&claims, &mut guid2lid.clone(), TOP, false), [Some(1), Some(5)]);
        assert_eq!(assign(&claims, &mut guid2lid.clone(), TOP, true), [Some(5), Some(9)]);
    }

    #[test]
    fn a_newcomer_takes_an_absent_ports_lid_only_when_no_other_is_left() {
        let mut guid2lid = Guid2Lid::from([(1, (1, 1))]);
        assert_eq!(assign(&[claim(2, 1, false)], &mut guid2lid, 2, false), [Some(2)]);
        let claims = [claim(2, 2, true), claim(3, 0, false), claim(4, 0, false)];
        assert_eq!(assign(&claims, &mut guid2lid, 2, false), [Some(2), Some(1), None]);
        assert_eq!(guid2lid, Guid2Lid::from([(2, (2, 2)), (3, (1, 1))]));
    }

    #[test]
    fn the_whole_lid_space_can_be_given_out() {
        let claims: Vec<_> = (0..=u64::from(TOP)).map(|guid| claim(guid, 0, false)).collect();
        let bases = assign(&claims, &mut Guid2Lid::new(), u16::MAX, false);
        assert_eq!(bases[bases.len() - 2..], [Some(TOP), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn ranges_are_aligned_disjoint_and_stable(
            ports in prop::collection::vec((0..4u8, 0..64u16, any::<bool>()), 1..40),
        ) {
            let claims = (1..).zip(ports).map(|(guid, (lmc, held, live))| Claim { guid, lmc, held, live });
            let mut claims: Vec<_> = claims.collect();
            let mut guid2lid = Guid2Lid::new();
            let bases = assign(&claims, &mut guid2lid, TOP, false);
            let mut used = std::collections::HashSet::new();
            for (claim, base) in claims.iter().zip(&bases) {
                prop_assert!(claim.range(base.unwrap()).unwrap().all(|lid| used.insert(lid)));
            }
            claims.iter_mut().for_each(|claim| claim.held = 0);
            prop_assert_eq!(assign(&claims, &mut guid2lid, TOP, false), bases);
        }
    }
}
