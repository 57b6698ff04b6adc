//! A link's rate and state in the words of `ibnetdiscover`, `iblinkinfo` and `ibqueryerrors`.

use fabric::discovery::FDR10;
use mad::attr::{PortInfo, capability};
use mad::{PortState, Show, Speed, SpeedCode, Width};
use serde_json::{Value, json};

use super::PortRef;
use crate::dump::{self, words};
use crate::names::Names;

impl PortRef<'_> {
    /// The PortInfo that holds this port's capability masks.
    fn capabilities(self) -> PortInfo {
        let owner = if self.node.is_switch() { self.node.port(0) } else { Some(self) };
        owner.map(|port| port.info).unwrap_or_default()
    }

    fn has_extended_speeds(self) -> bool {
        self.capabilities().capability_mask() & capability::EXTENDED_SPEEDS != 0
    }

    pub fn is_down(self) -> bool {
        self.info.port_state() == PortState::Down as u8
    }

    fn speed_code(self) -> SpeedCode {
        let rate = self.info.rate(&self.capabilities());
        match self.info.speed_ext_active() {
            _ if rate.is_some_and(|rate| rate.speed == Speed::Xdr) => Speed::Xdr.code(),
            code @ 1.. if self.has_extended_speeds() => SpeedCode::Extended(code),
            _ if self.mellanox.speed_active() & FDR10 != 0 => Speed::Fdr10.code(),
            _ => SpeedCode::Basic(self.info.speed_active()),
        }
    }

    /// The width and the speed, such as `4x` and `QDR`.
    pub fn short_rate(self) -> (String, &'static str) {
        let width = Width::from_code(self.info.width_active());
        (
            width.map_or("??".into(), |width| format!("{}x", width.lanes())),
            Speed::from_code(self.speed_code()).map_or("???", Speed::name),
        )
    }

    /// Such as `( 4X 10.0 Gbps Active/ LinkUp)`. The rate of a port that is down means nothing.
    pub fn condition(self) -> String {
        let state = words(Show::PortState, self.info.port_state());
        let physical = words(Show::PhysicalState, self.info.physical_state());
        if self.is_down() {
            return format!("({:14}{state:>6}/{physical:>8})", "");
        }
        let speed = match self.speed_code() {
            SpeedCode::Basic(code) => words(Show::Speed, code),
            SpeedCode::Mellanox(_) => "10.0 Gbps (FDR10)".into(),
            SpeedCode::Extended(code) => words(Show::ExtendedSpeed, code),
            SpeedCode::Extended2(_) => "212.5 Gbps".into(),
        };
        let width = words(Show::Width, self.info.width_active());
        format!("({width:>3} {speed:>18} {state:>6}/{physical:>8})")
    }

    /// The port's number, and in brackets the one on its chassis.
    pub fn numbers(self) -> String {
        let external = if self.external == 0 { String::new() } else { self.external.to_string() };
        format!("{:4}[{external:>2}]", self.number)
    }

    /// The other end of a line of `iblinkinfo`, if there is one.
    pub fn far_end(self, with_guid: bool, names: &Names) -> Option<String> {
        let peer = self.peer()?;
        let guid = if with_guid { format!("{:#018x} ", peer.guid) } else { String::new() };
        let could_be = |what: Option<String>| what.map_or_else(String::new, |what| format!("Could be {what}"));
        Some(format!(
            "{guid}{:6} {} \"{}\" ({} {})",
            peer.shown_lid(),
            peer.numbers(),
            peer.node.name(names),
            could_be(self.better_width(peer)),
            could_be(self.better_speed(peer)),
        ))
    }

    /// The LID of the port or of its switch.
    pub fn shown_lid(self) -> u16 {
        if self.node.is_switch() { self.node.switch_lid().0 } else { self.lid }
    }

    /// The best that both ends support, unless the link has it (infiniband-diags/ibdiag_common.c `get_max_msg`).
    fn better_width(self, peer: Self) -> Option<String> {
        let common = self.info.width_supported() & peer.info.width_supported();
        let best = Width::ALL.into_iter().rfind(|width| common & width.code() != 0);
        let best = best.unwrap_or(Width::X1).code();
        (best & self.info.width_active() == 0).then(|| words(Show::Width, best))
    }

    fn better_speed(self, peer: Self) -> Option<String> {
        let (ours, theirs) = (&self.info, &peer.info);
        let unless_active = |common: u8, active: u8, show| {
            let best = 1 << common.max(1).ilog2();
            (best & active == 0).then(|| words(show, best))
        };
        let extended = |port: Self| port.has_extended_speeds() && port.info.speed_ext_supported() != 0;
        if self.speed_code() == Speed::Xdr.code() {
            None
        } else if extended(self) && extended(peer) {
            let common = ours.speed_ext_supported() & theirs.speed_ext_supported();
            unless_active(common, ours.speed_ext_active(), Show::ExtendedSpeed)
        } else if self.mellanox.speed_supported() & peer.mellanox.speed_supported() & FDR10 == 0 {
            unless_active(ours.speed_supported() & theirs.speed_supported(), ours.speed_active(), Show::Speed)
        } else if self.mellanox.speed_active() & FDR10 != 0 {
            None
        } else if SpeedCode::Basic(ours.speed_active()) == Speed::Qdr.code() {
            Some("FDR10 (Found link at QDR but expected speed is FDR10)".into())
        } else {
            Some("FDR10".into())
        }
    }

    pub fn json(self, names: &Names) -> Value {
        let (width, speed) = self.short_rate();
        let peer = self.peer().map(|peer| {
            json!({
                "guid": dump::guid(peer.node.guid()),
                "name": peer.node.name(names),
                "number": peer.number,
                "port_guid": dump::guid(peer.guid),
                "lid": peer.shown_lid(),
            })
        });
        json!({
            "number": self.number,
            "port_guid": dump::guid(self.guid),
            "lid": self.shown_lid(),
            "lmc": self.lmc,
            "state": words(Show::PortState, self.info.port_state()),
            "physical_state": words(Show::PhysicalState, self.info.physical_state()),
            "rate": (!self.is_down()).then(|| width + speed),
            "better_width": self.peer().and_then(|peer| self.better_width(peer)),
            "better_speed": self.peer().and_then(|peer| self.better_speed(peer)),
            "peer": peer,
        })
    }
}

/// The other end of a line of `iblinkinfo` when there is no cable.
pub const NO_FAR_END: &str = "           [  ] \"\" ( )";
