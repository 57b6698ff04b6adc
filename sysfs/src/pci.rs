//! PCI addresses.

use std::fmt;
use std::str::FromStr;

/// Where a PCI function is. It prints as Linux does: `0000:0b:00.0`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("not a PCI address such as 0000:0b:00.0, 0b:00.0 or pci0:11:0:0")]
pub struct BadPciAddress;

impl FromStr for PciAddress {
    type Err = BadPciAddress;

    /// Takes lspci's hexadecimal form and pciconf's decimal one, each with or without the domain.
    fn from_str(text: &str) -> Result<Self, BadPciAddress> {
        parse(&text.trim().to_ascii_lowercase()).ok_or(BadPciAddress)
    }
}

fn parse(text: &str) -> Option<PciAddress> {
    let (parts, radix): (Vec<&str>, u32) = match text.strip_prefix("pci") {
        Some(selector) => (selector.trim_end_matches(':').split(':').collect(), 10),
        None => {
            let (slot, function) = text.split_once('.')?;
            (slot.split(':').chain([function]).collect(), 16)
        }
    };
    let number = |part: &&str| u32::from_str_radix(part, radix).ok().filter(|_| !part.starts_with('+'));
    let (domain, bus, device, function) = match parts.iter().map(number).collect::<Option<Vec<_>>>()?[..] {
        [domain, bus, device, function] => (domain, bus, device, function),
        [bus, device, function] => (0, bus, device, function),
        _ => return None,
    };
    let bus = bus.try_into().ok()?;
    (device < 32 && function < 8).then_some(PciAddress { domain, bus, device: device as u8, function: function as u8 })
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_address() {
        for text in ["0000:0b:00.0", "0B:00.0", "b:0.0", " 0:0b:00.0 ", "pci0:11:0:0", "pci0:11:0:0:", "pci11:0:0"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:0b:00.0", "{text}");
        }
        assert_eq!("10000:e1:1f.7".parse::<PciAddress>().unwrap().to_string(), "10000:e1:1f.7");
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "0b:00", "0b:20.0", "0b:00.8", "100:00.0", "0:0:0b:00.0", "0b:00.0.0", "+b:00.0", "pci0:b:0:0"]
        {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
