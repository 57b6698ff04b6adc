//! The configuration file: our TOML, or rdma-core's mlx4.conf as it is.

mod error;
mod matching;
mod mlx4_conf;
mod save;
#[cfg(test)]
mod tests;
mod toml;

use std::io;
use std::path::{Path, PathBuf};

use fabric::text;
use sysfs::{Card, PortType};

pub use error::ConfigError;
pub use matching::CardMatch;
pub use save::Edit;

/// The file that is read when none is named.
pub const DEFAULT_PATH: &str =
    if cfg!(target_os = "freebsd") { "/usr/local/etc/qpzero.toml" } else { "/etc/qpzero.toml" };

/// No ConnectX function has more.
const MOST_PORTS: usize = 2;

/// A whole file. The default is that of an empty one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Config {
    /// Where it was read from.
    pub path: PathBuf,
    pub cards: Vec<CardConfig>,
    pub sm: SmConfig,
    /// The group that may use the service's socket, besides its owner.
    pub socket_group: Option<String>,
    /// Who may use verbs on a real card, besides root and the service's user.
    pub verbs_group: Option<String>,
}

/// One `[[card]]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CardConfig {
    /// The line of its `match`.
    pub line: usize,
    pub matches: CardMatch,
    pub driver: Driver,
    /// From port 1 on. A port that is not listed stays as it is, except that our mlx4 driver senses it.
    pub ports: Vec<PortType>,
    /// Consent to DMA that no IOMMU confines, which our driver needs on FreeBSD.
    pub unsafe_no_iommu: bool,
    /// Whether each Ethernet port under our driver gets a network interface.
    pub tap: bool,
    /// Whether each InfiniBand port under our driver gets one.
    pub ipoib: bool,
    /// The partitions in which those ports get a further one. Each has the bit of full membership.
    pub ipoib_pkeys: Vec<u16>,
}

impl CardConfig {
    /// The types that this entry asks of a card.
    ///
    /// An entry for `*` is cut to the card's number of ports. Where each port is a PCI function of its own, the second
    /// function gets the second type.
    pub fn types_for(&self, card: &Card) -> &[PortType] {
        if self.matches != CardMatch::Any {
            return &self.ports;
        }
        let first = if card.is_one_port_function() { card.address.function.into() } else { 0 };
        let types = self.ports.get(first..).unwrap_or_default();
        &types[..types.len().min(port_count(card).unwrap_or(types.len()))]
    }
}

/// `None` if only a driver could tell, and none has the card.
pub(crate) fn port_count(card: &Card) -> Option<usize> {
    if card.is_one_port_function() { Some(1) } else { Some(card.ports.len()).filter(|ports| *ports > 0) }
}

/// Who drives a card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Driver {
    #[default]
    Kernel,
    /// Ours: through VFIO on Linux, through /dev/pci on FreeBSD.
    Vfio,
}

/// The `[sm]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SmConfig {
    /// Whether the file has the table at all.
    pub is_present: bool,
    pub enabled: bool,
    /// An opensm.conf. A relative name has been resolved against the file's folder.
    pub config: Option<PathBuf>,
    /// Where to serve the managers' Prometheus metrics.
    pub metrics: Option<std::net::SocketAddr>,
}

impl Default for SmConfig {
    fn default() -> Self {
        Self { is_present: false, enabled: true, config: None, metrics: None }
    }
}

impl Config {
    /// Reads the named file, which must exist, or else [`DEFAULT_PATH`], which need not.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        Ok(Self::load_with_text(path)?.0)
    }

    /// As [`Config::load`], with the text that was read.
    pub fn load_with_text(path: Option<&Path>) -> Result<(Self, String), ConfigError> {
        let bytes = match path {
            Some(path) => text::read_bytes(path, text::SETTINGS).map_err(|error| ConfigError::io(path, "read", &error)),
            None => read_or_empty(Path::new(DEFAULT_PATH)),
        }?;
        Ok((Self::parse(path.unwrap_or(Path::new(DEFAULT_PATH)), &bytes)?, decode(&bytes)))
    }

    /// Reads a file that counts as empty if it does not exist.
    pub fn load_or_default(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(path, &read_or_empty(path)?)
    }

    /// Reads a file's bytes, in UTF-8 or UTF-16.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let text = decode(bytes);
        let parsed = if is_mlx4_conf(&text) { mlx4_conf::parse(&text) } else { toml::parse(&text) };
        let mut config = parsed.and_then(Self::checked).map_err(|fault| fault.in_file(path, &text))?;
        config.sm.config = config.sm.config.map(|file| path.parent().unwrap_or(Path::new("")).join(file));
        config.path = path.into();
        Ok(config)
    }

    /// The entry for a card: the first that names it, or else the one for `*`.
    pub fn card(&self, card: &Card) -> Option<&CardConfig> {
        self.cards
            .iter()
            .filter(|entry| entry.matches.matches(card))
            .min_by_key(|entry| entry.matches == CardMatch::Any)
    }

    /// The entries that name a card which is not among `cards`.
    pub fn unmatched(&self, cards: &[Card]) -> Vec<ConfigError> {
        let absent = |entry: &&CardConfig| {
            entry.matches != CardMatch::Any && !cards.iter().any(|card| entry.matches.matches(card))
        };
        self.cards.iter().filter(absent).map(|entry| self.error(entry, entry.matches.not_among(cards))).collect()
    }

    /// The entries whose `tap` or `ipoib` gives no interface. `is_ours` says whether our driver has an entry's cards.
    pub fn idle_interfaces(&self, cards: &[Card], is_ours: impl Fn(&CardConfig) -> bool) -> Vec<ConfigError> {
        let idle = |(entry, key, kind): (&CardConfig, &str, PortType)| {
            let mut ports = cards.iter().filter(|card| self.card(card) == Some(entry)).flat_map(|card| &card.ports);
            let cause = match is_ours(entry) {
                false => "it is for driver = \"vfio\"; the kernel makes its own interfaces".into(),
                true if ports.any(|port| port.current == kind) => return None,
                true => format!("only an {kind} port gets an interface, and this card has none"),
            };
            Some(self.error(entry, format!("{key} = true has no effect on {}: {cause}", entry.matches)))
        };
        let taps = self.cards.iter().filter(|entry| entry.tap).map(|entry| (entry, "tap", PortType::Eth));
        let ipoibs = self.cards.iter().filter(|entry| entry.ipoib).map(|entry| (entry, "ipoib", PortType::Ib));
        taps.chain(ipoibs).filter_map(idle).collect()
    }

    /// An error that points at an entry.
    pub fn error(&self, entry: &CardConfig, cause: impl Into<String>) -> ConfigError {
        error::LineError::new(entry.line, cause).in_file(&self.path, "")
    }

    fn checked(self) -> Result<Self, error::LineError> {
        for (index, entry) in self.cards.iter().enumerate() {
            if let Some(first) = self.cards[..index].iter().find(|earlier| earlier.matches == entry.matches) {
                let cause = format!("{} already has an entry, on line {}; keep one", entry.matches, first.line);
                return Err(error::LineError::new(entry.line, cause));
            }
        }
        Ok(self)
    }
}

fn read_or_empty(path: &Path) -> Result<Vec<u8>, ConfigError> {
    match text::read_bytes(path, text::SETTINGS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        result => result.map_err(|error| ConfigError::io(path, "read", &error)),
    }
}

/// The text, with plain line ends and spaces whatever the editor used.
fn decode(bytes: &[u8]) -> String {
    text::raw_lines(&text::decode(bytes)).collect::<Vec<_>>().join("\n").replace('\u{a0}', " ")
}

/// TOML starts with a table or an assignment, and mlx4.conf has neither.
fn is_mlx4_conf(text: &str) -> bool {
    let mut lines = text.lines().map(without_comment).filter(|line| !line.trim().is_empty());
    lines.next().is_some_and(|line| line.contains(':') && !line.contains(['[', '=']) && !line.contains(": "))
}

fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or("")
}

fn port_type(word: &str, line: usize) -> Result<PortType, error::LineError> {
    word.parse().map_err(|_| {
        let guess = error::closest(word, PortType::SPELLINGS.map(|(spelling, _)| spelling));
        error::LineError::unknown(line, "port type", word, guess, "ib, eth or auto")
    })
}

/// Reads the port types of an entry or of the command line.
pub fn parse_port_type(word: &str) -> Result<PortType, String> {
    port_type(word, 0).map_err(error::LineError::into_cause)
}

fn check_port_count(ports: &[PortType], line: usize) -> Result<(), error::LineError> {
    if (1..=MOST_PORTS).contains(&ports.len()) {
        return Ok(());
    }
    Err(error::LineError::new(
        line,
        format!("{} port types; give one for each port, at most {MOST_PORTS}", ports.len()),
    ))
}
