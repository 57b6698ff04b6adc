//! What the firmware's agent knows about a port, with copies of the tables that packet headers are built from.

use control::LinkAttr;
use mad::attr::{GuidInfo, MellanoxPortInfo, PKeyTable, PortInfo, SlToVlTable, mtu_bytes};
use mad::{Attribute, LinkLayer, Packet, PortState, PortStatus, Rate, Speed, class, method};

use crate::error::unless_refused;
use crate::{Error, Result};

/// The host's way of reading its own port's attributes, without keys.
pub trait Agent {
    /// The response to an SMP.
    fn ask(&mut self, port: u8, request: &Packet) -> Result<Packet>;

    fn get<A: Attribute>(&mut self, port: u8, modifier: u32) -> Result<A> {
        let response = self.ask(port, &Packet::request(class::SUBNET_LID, method::GET, A::ID, modifier))?;
        match response.status_word() {
            0 => Ok(A::from_bytes(&response.0[class::data_offset(class::SUBNET_LID)..])),
            status => Err(Error::Command {
                command: "MAD_IFC",
                status: status as u8,
                syndrome: None,
                meaning: "the port's agent does not give this attribute",
                remedy: "send the report of `qpzero selftest` to the project",
            }),
        }
    }

    fn pkeys(&mut self, port: u8, count: usize) -> Result<Vec<u16>> {
        let mut pkeys = Vec::new();
        for block in 0..count.div_ceil(PKeyTable::ENTRIES) {
            pkeys.extend(self.get::<PKeyTable>(port, block as u32)?.iter());
        }
        pkeys.truncate(count);
        Ok(pkeys)
    }

    fn gids(&mut self, port: u8) -> Result<Vec<u128>> {
        let info: PortInfo = self.get(port, port.into())?;
        let count = usize::from(info.guid_cap()).max(1);
        let mut gids = Vec::new();
        for block in 0..count.div_ceil(GuidInfo::ENTRIES) {
            let guids: GuidInfo = self.get(port, block as u32)?;
            gids.extend(guids.iter().map(|guid| u128::from(info.gid_prefix()) << 64 | u128::from(guid)));
        }
        gids.truncate(count);
        Ok(gids)
    }

    fn link_attr(&mut self, port: u8) -> Result<LinkAttr> {
        let info: PortInfo = self.get(port, port.into())?;
        Ok(LinkAttr {
            mtu: mtu_bytes(info.neighbor_mtu()),
            max_mtu: mtu_bytes(info.mtu_cap()),
            vl_cap: info.vl_cap(),
            subnet_timeout: info.subnet_timeout(),
            init_type_reply: info.init_type_reply(),
            pkey_violations: info.p_key_violations(),
            qkey_violations: info.q_key_violations(),
        })
    }

    /// The status without GUID and P_Keys, as Linux's hw/mlx4/main.c `ib_link_query_port` reads it.
    fn link(&mut self, port: u8) -> Result<PortStatus> {
        let info: PortInfo = self.get(port, port.into())?;
        let mut rate = info.rate(&info);
        if let Some(Rate { speed, .. }) = &mut rate {
            if info.state() == PortState::Down {
                *speed = Speed::Sdr;
            } else if *speed == Speed::Qdr {
                let extended = unless_refused(self.get::<MellanoxPortInfo>(port, port.into()))?;
                if extended.is_some_and(|extended| extended.speed_active() & 1 != 0) {
                    *speed = Speed::Fdr10;
                }
            }
        }
        Ok(PortStatus {
            number: port,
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
            ..PortStatus::default()
        })
    }
}

/// Each table is read when it is first needed after a change, so sending needs no command in between.
pub struct PortTables {
    port: u8,
    pkey_count: usize,
    pkeys: Option<Vec<u16>>,
    sl_to_vl: Option<SlToVlTable>,
    gids: Option<Vec<u128>>,
}

impl PortTables {
    pub fn new(port: u8, pkey_count: usize) -> Self {
        Self { port, pkey_count, pkeys: None, sl_to_vl: None, gids: None }
    }

    pub fn port(&self) -> u8 {
        self.port
    }

    /// Forgets what a Set of `attribute` may have changed, and says whether it was one that matters to the host.
    pub fn attribute_changed(&mut self, attribute: u16) -> bool {
        match attribute {
            PKeyTable::ID => self.pkeys = None,
            SlToVlTable::ID => self.sl_to_vl = None,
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
            self.pkeys = Some(agent.pkeys(self.port, self.pkey_count)?);
        }
        Ok(self.pkeys.as_deref().unwrap_or_default())
    }

    /// Where a packet's P_Key is in the table, as a full member if it is both (Linux core/cache.c
    /// `ib_find_cached_pkey`).
    pub fn pkey_index(&mut self, agent: &mut impl Agent, pkey: u16) -> Result<u16> {
        const FULL_MEMBER: u16 = 0x8000;
        let pkeys = self.pkeys(agent)?;
        let position = |wanted| pkeys.iter().position(|&entry| entry == wanted);
        Ok(position(pkey | FULL_MEMBER).or_else(|| position(pkey & !FULL_MEMBER)).unwrap_or(0) as u16)
    }

    /// The virtual lane of a service level. A port without the table has only VL0 (Linux hw/mlx4/main.c
    /// `mlx4_init_sl2vl_tbl`).
    pub fn vl(&mut self, agent: &mut impl Agent, service_level: u8) -> Result<u8> {
        let sl_to_vl = match self.sl_to_vl {
            Some(sl_to_vl) => sl_to_vl,
            None => *self.sl_to_vl.insert(unless_refused(agent.get(self.port, 0))?.unwrap_or_default()),
        };
        Ok(sl_to_vl.get(service_level.into()))
    }

    pub fn gids(&mut self, agent: &mut impl Agent) -> Result<&[u128]> {
        if self.gids.is_none() {
            self.gids = Some(agent.gids(self.port)?);
        }
        Ok(self.gids.as_deref().unwrap_or_default())
    }

    pub fn status(&mut self, agent: &mut impl Agent, guid: u64) -> Result<PortStatus> {
        Ok(PortStatus { guid, pkeys: self.pkeys(agent)?.to_vec(), ..agent.link(self.port)? })
    }
}
