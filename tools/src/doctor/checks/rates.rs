//! `link-degraded`.

use std::collections::BTreeMap;

use fabric::PortId;
use fabric::discovery::{Discovered, FDR10};
use mad::attr::{capability, capability2};
use mad::{Rate, Speed, SpeedCode, Width};

use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

/// The value of LinkSpeedExtEnabled that turns them all off (rdma-core libibmad/dump.c `mad_dump_linkspeedexten`).
const EXTENDED_SPEEDS_OFF: u8 = 30;

#[derive(Clone, Copy)]
enum Ability {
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
    fn best(self, fabric: &Discovered, ends: [PortId; 2]) -> Option<Rate> {
        let widths =
            |port| fabric.port(port).map_or(0, |data| self.of(data.info.width_supported(), data.info.width_enabled()));
        let width = Width::ALL.into_iter().rfind(|width| ends.iter().all(|&end| widths(end) & width.code() != 0))?;
        let speed = Speed::ALL
            .into_iter()
            .rfind(|&speed| ends.iter().all(|&end| self.has_speed(fabric, end, speed) == Some(true)))?;
        Some(Rate::new(width, speed))
    }
}

pub fn falls_short(rate: Rate, of: Rate) -> bool {
    (rate.width < of.width || rate.speed < of.speed) && rate.mbps() <= of.mbps()
}

pub fn check(survey: &Survey, findings: &mut Findings) {
    let (fabric, topology) = (&survey.fabric, &survey.fabric.topology);
    // Links are alike if they join the same two models.
    let mut groups: BTreeMap<_, Vec<([PortId; 2], Rate)>> = BTreeMap::new();
    for [(a, _), (b, _)] in survey.links() {
        let mut models = [a, b].map(|end| (topology[end.node].kind, topology[end.node].device_id));
        models.sort_unstable();
        groups.entry(models).or_default().push(([a, b], topology[a].rate));
    }
    for links in groups.values() {
        let mut tally: BTreeMap<Rate, usize> = BTreeMap::new();
        links.iter().for_each(|(_, rate)| *tally.entry(*rate).or_default() += 1);
        let Some((&usual, &usual_count)) = tally.iter().max_by_key(|(_, count)| **count) else {
            continue;
        };
        for &(ends, rate) in links {
            let better = |ability: Ability| ability.best(fabric, ends).filter(|&best| falls_short(rate, best));
            // Many links at a lower rate are a design, not a fault.
            let is_odd = usual_count >= 2 && (tally[&rate] == 1 || 4 * tally[&rate] <= links.len());
            let (severity, summary, remedy) = if let Some(enabled) = better(Ability::Enabled) {
                let remedy =
                    "Reseat or replace the cable, then retrain the link with `qpzero ibportstate LID PORT reset`.";
                (Severity::Warning, format!("links run at {rate}, though both ends have {enabled} enabled"), remedy)
            } else if let Some(supported) = better(Ability::Supported) {
                let remedy = "If that is not meant, enable the rest with `qpzero ibportstate` and reset the link.";
                (
                    Severity::Info,
                    format!("links run at {rate}; both ends support {supported}, but it is not enabled"),
                    remedy,
                )
            } else if is_odd && falls_short(rate, usual) {
                let remedy =
                    "Compare the cable, the port's firmware settings and any splitting with those of the other links.";
                (
                    Severity::Warning,
                    format!("links run at {rate}, while {usual_count} like links run at {usual}"),
                    remedy,
                )
            } else {
                continue;
            };
            findings.add(
                Finding::new(Check::LinkDegraded, severity, summary, remedy)
                    .at(topology, ends)
                    .because([fabric.link_name(ends[0])]),
            );
        }
    }
}
