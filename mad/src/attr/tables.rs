//! Attributes that are blocks of a table. An index past the block reads as zero and is not written.
//!
//! Layouts and modifiers: OpenSM include/iba/ib_types.h (`ib_guid_info_t`, `ib_pkey_table_t`, `ib_slvl_table_t`,
//! `ib_vl_arb_table_t`), opensm/osm_qos.c and opensm/osm_mcast_mgr.c.

use crate::layout::{read_bits, write_bits};

macro_rules! tables {
    ($($(#[$meta:meta])* $name:ident = $id:literal, [$entry:ty; $entries:literal] of $bits:literal bits;)*) => {$(
        crate::layout! {
            $(#[$meta])*
            pub struct $name[$entries * $bits / 8] = $id {}
        }

        impl $name {
            pub const ENTRIES: usize = $entries;

            #[inline]
            pub fn get(&self, index: usize) -> $entry {
                read_bits(&self.0, index * $bits, $bits) as $entry
            }

            #[inline]
            pub fn set(&mut self, index: usize, entry: $entry) {
                write_bits(&mut self.0, index * $bits, $bits, entry.into());
            }

            pub fn iter(&self) -> impl Iterator<Item = $entry> {
                (0..$entries).map(|index| self.get(index))
            }
        }

        impl FromIterator<$entry> for $name {
            fn from_iter<I: IntoIterator<Item = $entry>>(entries: I) -> Self {
                let mut table = Self::default();
                entries.into_iter().take($entries).enumerate().for_each(|(index, entry)| table.set(index, entry));
                table
            }
        }
    )*};
}

tables! {
    /// The modifier is the block.
    GuidInfo = 0x14, [u64; 8] of 64 bits;
    /// The modifier is the block, with a switch's port in the high 16 bits.
    PKeyTable = 0x16, [u16; 32] of 16 bits;
    /// On a switch the modifier is `input << 8 | output`, or has the bits of optimized programming.
    SlToVlTable = 0x17, [u8; 16] of 4 bits;
    /// Entries are `vl << 8 | weight`. The modifier is `block << 16 | port`: blocks 1 and 2 low priority, 3 and 4 high.
    VlArbitrationTable = 0x18, [u16; 32] of 16 bits;
    /// The exit ports of 64 LIDs. The modifier is the block.
    LinearForwardingTable = 0x19, [u8; 64] of 8 bits;
    /// Masks of 16 ports for 32 multicast LIDs. The modifier is `(first port / 16) << 28 | block`.
    MulticastForwardingTable = 0x1b, [u16; 32] of 16 bits;
}

impl SlToVlTable {
    pub const ALL_OUTPUT_PORTS: u32 = 1 << 16;
    pub const ALL_INPUT_PORTS: u32 = 1 << 17;
}

impl LinearForwardingTable {
    /// The entry of a LID without a route.
    pub const NO_PORT: u8 = 0xff;
}
