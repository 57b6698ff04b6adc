//! The kinds of value that `opensm.conf` holds.

use std::fmt::Write;
use std::path::PathBuf;

/// How OpenSM writes a key that has no value.
pub(super) const UNSET: &str = "(null)";

/// A value with a spelling in `opensm.conf`. The error of `parse` says what was expected.
pub(super) trait Value: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
}

/// Reads a number as `strtoull` with base 0 does: hexadecimal after `0x`, octal after `0`.
pub fn number(text: &str) -> Option<u64> {
    mad::number::stock::whole(text).ok()
}

fn number_up_to(text: &str, max: u64) -> Result<u64, String> {
    number(text).filter(|&n| n <= max).ok_or_else(|| format!("a number from 0 to {max}"))
}

macro_rules! decimal {
    ($($int:ty),*) => {$(
        impl Value for $int {
            fn parse(text: &str) -> Result<Self, String> {
                number_up_to(text, Self::MAX.into()).map(|n| n as Self)
            }
            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
decimal!(u8, u16, u32);

impl Value for u64 {
    fn parse(text: &str) -> Result<Self, String> {
        number(text).ok_or_else(|| "a 64-bit number, such as 0x0002c90300001234".into())
    }
    fn show(&self) -> String {
        format!("{self:#018x}")
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_uppercase().as_str() {
            "TRUE" => Ok(true),
            "FALSE" => Ok(false),
            _ => Err("TRUE or FALSE".into()),
        }
    }
    fn show(&self) -> String {
        if *self { "TRUE" } else { "FALSE" }.into()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case(UNSET) { Ok(None) } else { T::parse(text).map(Some) }
    }
    fn show(&self) -> String {
        self.as_ref().map_or_else(|| UNSET.into(), T::show)
    }
}

/// `qos_*high_limit`: a limit, or -1 for none of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HighLimit(pub Option<u8>);

impl Value for HighLimit {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "-1" {
            return Ok(Self(None));
        }
        u8::parse(text).map(|limit| Self(Some(limit))).map_err(|expected| expected + ", or -1")
    }
    fn show(&self) -> String {
        self.0.map_or_else(|| "-1".into(), |limit| limit.to_string())
    }
}

/// `part_enforce`: the directions in which switches filter packets by partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enforcement {
    pub inbound: bool,
    pub outbound: bool,
}

impl Value for Enforcement {
    fn parse(text: &str) -> Result<Self, String> {
        let (inbound, outbound) = match text.to_ascii_lowercase().as_str() {
            "both" => (true, true),
            "in" => (true, false),
            "out" => (false, true),
            "off" => (false, false),
            _ => return Err("both, in, out or off".into()),
        };
        Ok(Self { inbound, outbound })
    }
    fn show(&self) -> String {
        match (self.inbound, self.outbound) {
            (true, true) => "both",
            (true, false) => "in",
            (false, true) => "out",
            (false, false) => "off",
        }
        .into()
    }
}

/// The items of a list, if it has any.
fn items(text: &str) -> Option<impl Iterator<Item = &str>> {
    let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty()).peekable();
    items.peek().is_some().then_some(items)
}

/// `qos_*sl2vl`: the virtual lane of each service level. Lane 15 drops the level's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlToVl(pub [u8; 16]);

impl Value for SlToVl {
    /// Levels left out go to lane 0, as in OpenSM (osm_qos.c, `qos_build_config`).
    fn parse(text: &str) -> Result<Self, String> {
        let expected = || "up to 16 lanes from 0 to 15, with commas between".to_string();
        let mut lanes = [0; 16];
        for (level, item) in items(text).ok_or_else(expected)?.enumerate() {
            let lane = number_up_to(item, 15).map_err(|_| expected())?;
            *lanes.get_mut(level).ok_or_else(expected)? = lane as u8;
        }
        Ok(Self(lanes))
    }
    fn show(&self) -> String {
        self.0.map(|lane| lane.to_string()).join(",")
    }
}

/// `qos_*vlarb_high` and `qos_*vlarb_low`: pairs of lane and weight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VlArbitration(pub Vec<(u8, u8)>);

impl Value for VlArbitration {
    fn parse(text: &str) -> Result<Self, String> {
        let pair = |item: &str| {
            let (lane, weight) = item.split_once(':')?;
            Some((number_up_to(lane.trim(), 14).ok()? as u8, u8::parse(weight.trim()).ok()?))
        };
        let pairs: Option<Vec<_>> = items(text).and_then(|items| items.map(pair).collect());
        pairs
            .filter(|pairs| pairs.len() <= 64)
            .map(Self)
            .ok_or_else(|| "up to 64 pairs LANE:WEIGHT (lane 0 to 14, weight 0 to 255), with commas between".into())
    }
    fn show(&self) -> String {
        let mut text = String::new();
        for (lane, weight) in &self.0 {
            let comma = if text.is_empty() { "" } else { "," };
            let _ = write!(text, "{comma}{lane}:{weight}");
        }
        text
    }
}
