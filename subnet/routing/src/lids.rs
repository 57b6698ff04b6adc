//! LIDs for a fabric that is routed offline.

use fabric::{LAST_UNICAST_LID, PortId, Topology};

/// The fabric has more ports than a subnet has LIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the fabric needs more than the {LAST_UNICAST_LID} LIDs of a subnet; try a smaller LMC")]
pub struct OutOfLids;

/// Gives a LID to each end port that has none, or one that is taken or misaligned. With `lmc`,
/// hosts get that LMC; without, ports keep theirs. On failure nothing changes.
pub fn assign_lids(topology: &mut Topology, lmc: Option<u8>) -> Result<(), OutOfLids> {
    let mut taken = vec![false; usize::from(LAST_UNICAST_LID) + 1];
    let mut claim = |lid: usize, lmc: u8| {
        let range = taken.get_mut(lid..lid + (1 << lmc)).filter(|range| !range.contains(&true));
        lid != 0 && lid.is_multiple_of(1 << lmc) && range.map(|range| range.fill(true)).is_some()
    };
    let lmc_of = |port: PortId| lmc.filter(|_| port.number != 0).unwrap_or(topology[port].lmc).min(7);
    let mut addresses: Vec<_> = topology.end_ports().map(|port| (port, topology[port].lid, lmc_of(port))).collect();
    let homeless: Vec<_> = addresses.iter_mut().filter(|(_, lid, lmc)| !claim((*lid).into(), *lmc)).collect();
    let mut untried = [1; 8];
    for (_, lid, lmc) in homeless {
        let first = &mut untried[usize::from(*lmc)];
        *lid = (*first..=LAST_UNICAST_LID).find(|&lid| claim(lid.into(), *lmc)).ok_or(OutOfLids)?;
        *first = *lid;
    }
    for (port, lid, lmc) in addresses {
        (topology[port].lid, topology[port].lmc) = (lid, lmc);
    }
    Ok(())
}
