//! Cards and port types as the operating system shows them: Linux's sysfs and FreeBSD's sysctl.
//!
//! Both are trees of short texts, behind [`Attributes`]. Everything above that trait is compiled
//! and tested on every system. No attribute is trusted to exist, to be readable or to parse.

mod attributes;
mod card;
mod change;
mod device;
mod freebsd;
mod linux;
mod pci;
mod port_type;

use std::path::{Path, PathBuf};

pub use attributes::{Attributes, Files};
pub use card::{Card, Family, is_virtual};
pub use change::{ChangeError, Step, plan};
pub use device::{Device, DevicePort};
pub use pci::{BadPciAddress, PciAddress};
pub use port_type::{PortMode, PortType, UnknownPortType, describe};

/// The operating systems whose trees we know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Os {
    Linux,
    FreeBsd,
}

/// A host's view of its cards.
pub struct System {
    os: Os,
    root: PathBuf,
    attributes: Box<dyn Attributes>,
}

impl System {
    /// The running system.
    #[cfg(not(target_os = "freebsd"))]
    pub fn host() -> Self {
        Self::linux_at("/")
    }

    /// The running system.
    #[cfg(target_os = "freebsd")]
    pub fn host() -> Self {
        Self::new(Os::FreeBsd, "/", attributes::Sysctl)
    }

    /// A Linux system whose `sys` and `etc` are in `root`.
    pub fn linux_at(root: impl AsRef<Path>) -> Self {
        Self::new(Os::Linux, &root, Files::new(&root))
    }

    /// A system with any source of attributes. Its ordinary files are in `root`.
    pub fn new(os: Os, root: impl AsRef<Path>, attributes: impl Attributes + 'static) -> Self {
        Self { os, root: root.as_ref().into(), attributes: Box::new(attributes) }
    }

    pub fn os(&self) -> Os {
        self.os
    }

    /// Where this system keeps the file with the absolute name `path`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// The ConnectX cards, in order of PCI address, whichever driver has them, if any.
    pub fn cards(&self) -> Vec<Card> {
        let mut cards = match self.os {
            Os::Linux => linux::cards(self),
            Os::FreeBsd => freebsd::cards(self),
        };
        cards.sort_by_key(|card| card.address);
        let slot = |card: &Card| PciAddress { function: 0, ..card.address };
        let slots: Vec<_> = cards.iter().filter(|card| !card.is_virtual()).map(slot).collect();
        for card in &mut cards {
            card.is_alone = slots.iter().filter(|other| **other == slot(card)).count() == 1;
        }
        cards
    }

    /// The name of an attribute: a path on Linux, the same with dots on FreeBSD.
    fn name(&self, parts: &[&str]) -> String {
        parts.join(if self.os == Os::Linux { "/" } else { "." })
    }

    /// An attribute's text, if it has any.
    fn text(&self, parts: &[&str]) -> Option<String> {
        let text = self.attributes.read(&self.name(parts)).ok()?;
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// The children of a node, shorter names first so that `mlx5_10` follows `mlx5_9`.
    fn children(&self, parts: &[&str]) -> Vec<String> {
        let mut names = self.attributes.list(&self.name(parts));
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names.dedup();
        names
    }
}
