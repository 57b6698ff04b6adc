//! What the firmware's agent knows about a port, with copies of the tables that packet headers are built from.

use mad::attr::{GuidInfo, MellanoxPortInfo, PKeyTable, PortInfo, SlToVlTable};
use mad::{Attribute, LinkLayer, PortState, PortStatus, Rate, Speed};

use crate::error::optional;
use crate::{Error, Result};

/// The host's way of reading its own port's attributes, without keys.
pub trait Agent {
    /// The data of a successful SubnGet.
    fn query(&mut self, port: u8, attribute: u16, modifier: u32) -> Result<[u8; 64]>;

    fn get<A: Attribute>(&mut self, port: u8, modifier: u32) -> Result<A> {
        Ok(A::from_bytes(&self.query(port, A::ID, modifier)?))
    }
}

/// Each table is read when it is first needed after a change, so sending needs no command in between.
pub struct PortTables {
    port: u8,
    pkey_count: usize,
    pkeys: Option<Vec<u16>>,
    lanes: Option<SlToVlTable>,
    gids: Option<Vec<u128>>,
}

impl PortTables {
    pub fn new(port: u8, pkey_count: usize) -> Self {
        Self { port, pkey_count, pkeys: None, lanes: None, gids: None }
    }

    /// Forgets what a Set of `attribute` may have changed, and says whether it was one that matters to the host.
    pub fn attribute_changed(&mut self, attribute: u16) -> bool {
        match attribute {
            PKeyTable::ID => self.pkeys = None,
            SlToVlTable::ID => self.lanes = None,
            PortInfo::ID | GuidInfo::ID => self.gids = None,
            _ => return false,
        }
        true
    }

    pub fn forget_all(&mut self) {
        *self = Self::new(self.port, self.pkey_count);
    }

    pub fn pkeys(&mut self, agent: &mut impl Agent) -> Result<&[u16]> {
        if self.pkeys.is_none() {
            let mut pkeys = Vec::new();
            for block in 0..self.pkey_count.div_ceil(PKeyTable::ENTRIES) {
                pkeys.extend(agent.get::<PKeyTable>(self.port, block as u32)?.iter());
            }
            pkeys.truncate(self.pkey_count);
            self.pkeys = Some(pkeys);
        }
        Ok(self.pkeys.as_deref().unwrap_or_default())
    }

    /// The virtual lane of a service level. A port without the table has only lane 0 (Linux hw/mlx4/main.c
    /// `mlx4_init_sl2vl_tbl`).
    pub fn lane(&mut self, agent: &mut impl Agent, service_level: u8) -> Result<u8> {
        let lanes = match self.lanes {
            Some(lanes) => lanes,
            None => *self.lanes.insert(optional(agent.get(self.port, 0))?.unwrap_or_default()),
        };
        Ok(lanes.get(service_level.into()))
    }

    pub fn gids(&mut self, agent: &mut impl Agent) -> Result<&[u128]> {
        if self.gids.is_none() {
            let info: PortInfo = agent.get(self.port, self.port.into())?;
            let count = usize::from(info.guid_cap()).max(1);
            let mut gids = Vec::new();
            for block in 0..count.div_ceil(GuidInfo::ENTRIES) {
                let guids: GuidInfo = agent.get(self.port, block as u32)?;
                gids.extend(guids.iter().map(|guid| u128::from(info.gid_prefix()) << 64 | u128::from(guid)));
            }
            gids.truncate(count);
            self.gids = Some(gids);
        }
        Ok(self.gids.as_deref().unwrap_or_default())
    }

    /// As Linux's hw/mlx4/main.c `ib_link_query_port` reads it.
    pub fn status(&mut self, agent: &mut impl Agent, guid: u64) -> Result<PortStatus> {
        let info: PortInfo = agent.get(self.port, self.port.into())?;
        let mut rate = info.rate(&info);
        if let Some(Rate { speed, .. }) = &mut rate {
            if info.state() == PortState::Down {
                *speed = Speed::Sdr;
            } else if *speed == Speed::Qdr {
                let extended = optional(agent.get::<MellanoxPortInfo>(self.port, self.port.into()))?;
                if extended.is_some_and(|extended| extended.speed_active() & 1 != 0) {
                    *speed = Speed::Fdr10;
                }
            }
        }
        Ok(PortStatus {
            number: self.port,
            link_layer: LinkLayer::InfiniBand,
            state: info.state(),
            physical_state: info.physical_state(),
            rate,
            lid: info.lid(),
            lmc: info.lmc(),
            sm_lid: info.sm_lid(),
            sm_sl: info.sm_sl(),
            capability_mask: info.capability_mask(),
            gid_prefix: info.gid_prefix(),
            guid,
            pkeys: self.pkeys(agent)?.to_vec(),
        })
    }
}

/// The error for a SubnGet that the agent answered with a MAD status.
pub fn refused_query(command: &'static str, mad_status: u16) -> Error {
    Error::Command {
        command,
        status: mad_status as u8,
        meaning: "the port's agent does not give this attribute",
        remedy: "send the report of `qpzero selftest` to the project",
    }
}
