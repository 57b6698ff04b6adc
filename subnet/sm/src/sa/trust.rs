//! What a request's SA_Key proves.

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
