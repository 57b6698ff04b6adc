//! P_Keys: where they go in a port's table, and which tables let two ports talk.

/// The membership bit of a P_Key.
pub const FULL: u16 = 0x8000;
/// The partition that every port is in.
pub const DEFAULT_PARTITION: u16 = 0x7fff;

/// A P_Key without its membership bit. Zero marks an unused entry.
pub fn base(p_key: u16) -> u16 {
    p_key & !FULL
}

/// The P_Keys that one end port must hold, the one for index 0 first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PortKeys(Vec<u16>);

impl PortKeys {
    pub(super) fn new(keys: Vec<u16>) -> Self {
        Self(keys)
    }

    /// The keys in a port's table.
    pub(crate) fn held_in(table: &[u16]) -> Self {
        Self(table.iter().copied().filter(|&key| base(key) != 0).collect())
    }

    pub fn as_slice(&self) -> &[u16] {
        &self.0
    }

    /// The table for a port that now holds `current` and has room for `capacity` entries, without
    /// trailing zeros. Keys that do not fit are left out, the default partition's last of all.
    ///
    /// Queue pairs name their P_Key by index, so a key stays where it is, and a new key takes the
    /// place of a withdrawn one only when no other place is left.
    pub fn table(&self, current: &[u16], capacity: usize) -> Vec<u16> {
        let Some((&first, others)) = self.0[..self.0.len().min(capacity)].split_first() else {
            return Vec::new();
        };
        let current = &current[..current.len().min(capacity)];
        let used = current.iter().rposition(|&key| base(key) != 0).map_or(1, |last| last + 1);
        let mut table = vec![0; used];
        table[0] = first;

        let mut homeless = others.to_vec();
        // A key whose membership changed stays too, unless its twin holds the place.
        for significant in [u16::MAX, !FULL] {
            homeless.retain(|&key| {
                let stays = |&index: &usize| table[index] == 0 && (current[index] ^ key) & significant == 0;
                (1..used).find(stays).map(|index| table[index] = key).is_none()
            });
        }
        for key in homeless {
            if table.len() < capacity {
                table.push(key);
            } else if let Some(free) = table.iter_mut().find(|entry| **entry == 0) {
                *free = key;
            }
        }
        while table.last() == Some(&0) {
            table.pop();
        }
        table
    }
}

/// Whether a table has the partition of `p_key`, in either membership.
pub fn holds(table: &[u16], p_key: u16) -> bool {
    base(p_key) != 0 && table.iter().any(|&key| base(key) == base(p_key))
}

/// Whether a table is anything but that of a full member of the default partition alone.
pub fn is_partitioned(table: &[u16]) -> bool {
    let is_only_limited = table.contains(&DEFAULT_PARTITION) && !table.contains(&(DEFAULT_PARTITION | FULL));
    is_only_limited || table.iter().any(|&key| ![0, DEFAULT_PARTITION].contains(&base(key)))
}

fn accepts(table: &[u16], sent: u16) -> bool {
    base(sent) != 0 && table.iter().any(|&key| base(key) == base(sent) && (key | sent) & FULL != 0)
}

/// Whether two ports are in the partition of `p_key`, at least one as a full member.
pub fn may_talk_on(source: &[u16], destination: &[u16], p_key: u16) -> bool {
    source.iter().any(|&key| base(key) == base(p_key) && accepts(destination, key))
}

/// The key of `source` with which it reaches `destination` when the requester names none.
///
/// OpenSM takes the first in the order of the keys' wire bytes read as a little-endian number
/// (`osm_physp_find_common_pkey` walks a map keyed so), and hosts that relied on it keep their key.
pub fn common_key(source: &[u16], destination: &[u16]) -> Option<u16> {
    let usable = source.iter().copied().filter(|&key| accepts(destination, key));
    usable.min_by_key(|&key| (base(key).swap_bytes(), key & FULL == 0))
}

/// Whether each of two ports may know of the other. A port without a table, such as a switch port
/// that enforces nothing, is hidden from nobody (OpenSM, `osm_physp_share_pkey`).
pub fn share_a_key(one: &[u16], other: &[u16]) -> bool {
    let bare = |table: &[u16]| table.iter().all(|&key| base(key) == 0);
    one.iter().any(|&key| accepts(other, key)) || bare(one) || bare(other)
}
