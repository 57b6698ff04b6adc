//! Naming a card.

use std::fmt;
use std::str::FromStr;

use sysfs::{Card, PciAddress};

use super::error::printable;

/// Which card an entry or a command means.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum CardMatch {
    /// `*`, which leaves virtual functions out.
    #[default]
    Any,
    Address(PciAddress),
    Guid(u64),
    /// The kernel's name, such as `mlx4_0`, or FreeBSD's `mlx4_core0`. In lower case.
    Name(String),
}

impl CardMatch {
    pub fn matches(&self, card: &Card) -> bool {
        match self {
            Self::Any => !card.is_virtual(),
            Self::Address(address) => card.address == *address,
            Self::Guid(guid) => card.guid == Some(*guid),
            Self::Name(name) => card.name.iter().chain(&card.unit).any(|known| known.eq_ignore_ascii_case(name)),
        }
    }

    /// Says that no card matches, and which there are.
    pub fn not_among(&self, cards: &[Card]) -> String {
        let present: Vec<String> = cards.iter().map(Card::to_string).collect();
        match present[..] {
            [] => format!("no card matches {self}; this host has no ConnectX card"),
            _ => format!("no card matches {self}; this host has {}", present.join(", ")),
        }
    }
}

impl FromStr for CardMatch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_ascii_lowercase();
        let is_name = word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if word == "*" {
            Ok(Self::Any)
        } else if let Ok(address) = word.parse() {
            Ok(Self::Address(address))
        } else if let Some(guid) = guid(&word) {
            Ok(Self::Guid(guid))
        } else if is_name {
            Ok(Self::Name(word))
        } else if let Ok(address) = format!("{word}.0").parse::<PciAddress>() {
            Err(format!("\"{word}\" lacks the PCI function; did you mean \"{address}\"?"))
        } else {
            Err(format!(
                "\"{}\" names no card; use a PCI address (0000:0b:00.0), a node GUID (0x0002c90300a1b2c0), \
                 a name (mlx4_0) or \"*\"",
                printable(text)
            ))
        }
    }
}

/// A GUID as ibstat (`0x0002c903...`), sysfs (`0002:c903:...`) or lspci (`00-02-c9-...`) prints it.
fn guid(word: &str) -> Option<u64> {
    let digits = match word.strip_prefix("0x") {
        Some(digits) => digits.to_owned(),
        None => Some(word.replace([':', '-'], "")).filter(|digits| digits.len() == 16)?,
    };
    u64::from_str_radix(&digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

impl fmt::Display for CardMatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Address(address) => address.fmt(f),
            Self::Guid(guid) => write!(f, "{guid:#018x}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}
