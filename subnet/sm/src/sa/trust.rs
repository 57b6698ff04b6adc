//! How far a request is believed: what its SA_Key proves, and whether its source GID is its sender's.

use fabric::PortId;
use mad::sa::Gid;
use mad::{Address, NodeKind};

use super::aliases::Aliases;
use super::view::View;

/// OpenSM's default key. Up to 3.2.1 it was in host order, which old files keep (opensm.8, `--smkey`).
const DEFAULT_KEYS: [u64; 2] = [1, 1u64.swap_bytes()];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Anonymous,
    /// Every host knows this key. It opens the queries that stock tools expect, but no secret and no other partition.
    Default,
    /// A key that the site has chosen.
    Site,
}

impl Trust {
    /// `None` if the key is wrong.
    pub fn of(offered: u64, configured: u64) -> Option<Self> {
        match offered {
            0 => Some(Self::Anonymous),
            _ if offered != configured => None,
            _ if DEFAULT_KEYS.contains(&offered) => Some(Self::Default),
            _ => Some(Self::Site),
        }
    }
}

/// The source GID of a request's GRH, if it is not one of the sender's.
///
/// Linux sends a GRH only from ports that require one, such as virtual functions, with its first GID as the source and
/// the SA's well-known GUID as the destination (core/sa_query.c `update_sm_ah`). On a ConnectX-3 that source is an
/// alias of the physical port (hw/mlx4/mad.c `fill_in_real_sgid_index`).
pub fn spoofed_gid(view: &View, aliases: &Aliases, sender: PortId, from: &Address) -> Option<Gid> {
    let gid = Gid(from.global.filter(|_| view.policy.settings.sa_check_sgid_spoofing)?.gid);
    // A router puts its own LID on the packets of other subnets.
    let is_routed = view.topology()[sender.node].kind == NodeKind::Router && !view.is_local(gid);
    (!is_routed && aliases.port_of_gid(view, gid) != Some(sender)).then_some(gid)
}
