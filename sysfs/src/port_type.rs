//! What a port is asked to be, and what it is.

use std::fmt;
use std::str::FromStr;

/// The protocol of a port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PortType {
    Ib,
    Eth,
    /// Whichever the card senses on the cable.
    #[default]
    Auto,
}

#[derive(Debug, thiserror::Error)]
#[error("a port type is ib, eth or auto")]
pub struct UnknownPortType;

impl PortType {
    /// Every accepted spelling. `vpi` is the firmware tools' word for sensing.
    pub const SPELLINGS: [(&str, Self); 6] = [
        ("ib", Self::Ib),
        ("eth", Self::Eth),
        ("auto", Self::Auto),
        ("infiniband", Self::Ib),
        ("ethernet", Self::Eth),
        ("vpi", Self::Auto),
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ib => "ib",
            Self::Eth => "eth",
            Self::Auto => "auto",
        }
    }
}

impl FromStr for PortType {
    type Err = UnknownPortType;

    fn from_str(text: &str) -> Result<Self, UnknownPortType> {
        let found = Self::SPELLINGS.iter().find(|(spelling, _)| spelling.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, port_type)| port_type).ok_or(UnknownPortType)
    }
}

impl fmt::Display for PortType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A port's state. It prints as the driver shows it: `ib`, `eth`, `auto (ib)` or `auto (eth)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortMode {
    /// What the driver was told.
    pub chosen: PortType,
    /// What the port is now; never `Auto`.
    pub current: PortType,
}

impl PortMode {
    /// A port that is not sensing.
    pub fn fixed(current: PortType) -> Self {
        Self { chosen: current, current }
    }

    /// Reads what `show_port_type` of mlx4/main.c prints.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let sensed = text.strip_prefix("auto (").and_then(|rest| rest.strip_suffix(')'));
        let current = sensed.unwrap_or(text).parse().ok().filter(|&current| current != PortType::Auto)?;
        Some(Self { chosen: if sensed.is_some() { PortType::Auto } else { current }, current })
    }
}

impl fmt::Display for PortMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.chosen {
            PortType::Auto => f.pad(&format!("auto ({})", self.current)),
            _ => self.current.fmt(f),
        }
    }
}

/// A card's ports in one word, such as `ib/eth`.
pub fn describe<T: fmt::Display>(ports: &[T]) -> String {
    ports.iter().map(T::to_string).collect::<Vec<_>>().join("/")
}
