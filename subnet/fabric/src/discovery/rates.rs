//! The rate that a link could run at.

use mad::attr::{capability, capability2};
use mad::{Rate, Speed, SpeedCode, Width};

use super::{Discovered, FDR10};
use crate::PortId;

/// The value of LinkSpeedExtEnabled that turns them all off (rdma-core libibmad/dump.c `mad_dump_linkspeedexten`).
const EXTENDED_SPEEDS_OFF: u8 = 30;

/// Which of a port's masks of widths and speeds count.
#[derive(Clone, Copy)]
pub enum Ability {
    Supported,
    Enabled,
}

impl Ability {
    fn of(self, supported: u8, enabled: u8) -> u8 {
        match self {
            Self::Supported => supported,
            Self::Enabled => supported & enabled,
        }
    }

    fn has_speed(self, fabric: &Discovered, port: PortId, speed: Speed) -> Option<bool> {
        let (data, end) = (fabric.port(port)?, &fabric.node(port.node).end_port(port.number)?.info);
        let info = &data.info;
        let extended = if info.speed_ext_enabled() == EXTENDED_SPEEDS_OFF { 0 } else { u8::MAX };
        let has_mask2 = end.capability_mask() & capability::CAPABILITY_MASK_2 != 0;
        let mask = match speed.code() {
            SpeedCode::Basic(bit) => bit & self.of(info.speed_supported(), info.speed_enabled()),
            SpeedCode::Mellanox(_) => {
                data.mellanox.as_ref().map(|info| FDR10 & self.of(info.speed_supported(), info.speed_enabled()))?
            }
            SpeedCode::Extended(bit) if end.capability_mask() & capability::EXTENDED_SPEEDS != 0 => {
                bit & self.of(info.speed_ext_supported(), info.speed_ext_enabled() & extended)
            }
            SpeedCode::Extended2(bit) if has_mask2 && end.capability_mask2() & capability2::EXTENDED_SPEEDS_2 != 0 => {
                bit & self.of(info.speed_ext2_supported(), info.speed_ext2_enabled() & extended)
            }
            _ => 0,
        };
        Some(mask != 0)
    }

    /// The best width and speed that both ends have.
    pub fn best(self, fabric: &Discovered, ends: [PortId; 2]) -> Option<Rate> {
        let widths =
            |port| fabric.port(port).map_or(0, |data| self.of(data.info.width_supported(), data.info.width_enabled()));
        let width = Width::ALL.into_iter().rfind(|width| ends.iter().all(|&end| widths(end) & width.code() != 0))?;
        let speed = Speed::ALL
            .into_iter()
            .rfind(|&speed| ends.iter().all(|&end| self.has_speed(fabric, end, speed) == Some(true)))?;
        Some(Rate::new(width, speed))
    }
}

/// Whether `rate` is narrower or slower than `of`, and does not make up for it with the other.
pub fn falls_short(rate: Rate, of: Rate) -> bool {
    (rate.width < of.width || rate.speed < of.speed) && rate.mbps() <= of.mbps()
}
