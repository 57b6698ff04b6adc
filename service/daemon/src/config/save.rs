//! Saving port types to a file, leaving the rest of it as it is.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fabric::store;
use sysfs::{Card, PortType};
use toml_edit::{Document, Item, TableLike};

use super::toml::line_of;
use super::{CardConfig, CardMatch, Config, ConfigError, Driver, decode, is_mlx4_conf, read_or_empty, without_comment};

/// Changes to a configuration file, which stays untouched until [`Edit::save`].
pub struct Edit {
    path: PathBuf,
    existed: bool,
    original: Vec<u8>,
    text: String,
    config: Config,
}

impl Edit {
    /// Starts from a file that is valid or absent.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let original = read_or_empty(path)?;
        Ok(Self {
            path: path.into(),
            existed: path.exists(),
            text: decode(&original),
            config: Config::parse(path, &original)?,
            original,
        })
    }

    /// The file as it would be saved.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Sets the types in the entry that names `card`. Without one, it adds one that keeps what `*` said.
    pub fn set_ports(&mut self, card: &Card, ports: &[PortType]) -> Result<(), ConfigError> {
        let entry = self.config.card(card).cloned().unwrap_or_default();
        if entry.types_for(card) == ports {
            return Ok(());
        }
        // A file of comments alone could be either kind; rdma-core ships its own that way.
        let comments_only = self.text.lines().all(|line| without_comment(line).trim().is_empty());
        let plain = is_mlx4_conf(&self.text) || (comments_only && self.path.ends_with("mlx4.conf"));
        let mut text = self.text.clone();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        match (entry.matches == CardMatch::Any, plain) {
            (true, true) => text += &format!("{} {}\n", card.address, words(ports)),
            (true, false) => append_table(&mut text, card, &entry, ports),
            (false, true) => text = replace_line(&text, entry.line, ports),
            (false, false) => replace_list(&mut text, entry.line, ports),
        }
        let config = Config::parse(&self.path, text.as_bytes()).ok();
        self.config =
            config.filter(|config| config.card(card).is_some_and(|entry| entry.ports == ports)).ok_or_else(|| {
                let cause = "its cards are not written as [[card]] tables; edit it by hand";
                ConfigError::io(&self.path, "change", &io::Error::other(cause))
            })?;
        self.text = text;
        Ok(())
    }

    pub fn is_changed(&self) -> bool {
        self.text != decode(&self.original)
    }

    /// Replaces the file in one step, with the line ends that it had, in UTF-8.
    pub fn save(&self) -> Result<(), ConfigError> {
        if !self.is_changed() {
            return Ok(());
        }
        let had_crlf = fabric::text::decode(&self.original).contains("\r\n");
        let text = if had_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() };
        store::save(&self.path, text.as_bytes()).map_err(|error| ConfigError::io(&self.path, "write", &error))
    }

    /// Puts back what the file held when it was opened.
    pub fn undo(&self) -> Result<(), ConfigError> {
        if !self.is_changed() {
            return Ok(());
        }
        let undone = if self.existed { store::save(&self.path, &self.original) } else { fs::remove_file(&self.path) };
        undone.map_err(|error| ConfigError::io(&self.path, "restore", &error))
    }
}

fn words(ports: &[PortType]) -> String {
    ports.iter().map(|port| port.as_str()).collect::<Vec<_>>().join(" ")
}

fn list(ports: &[PortType]) -> String {
    format!("[\"{}\"]", words(ports).replace(' ', "\", \""))
}

fn append_table(text: &mut String, card: &Card, inherited: &CardConfig, ports: &[PortType]) {
    if !text.is_empty() {
        text.push('\n');
    }
    *text += &format!("[[card]]\nmatch = \"{}\"\n", card.address);
    if inherited.driver == Driver::Vfio {
        *text += "driver = \"vfio\"\n";
    }
    if inherited.tap {
        *text += "tap = true\n";
    }
    if inherited.ipoib {
        *text += "ipoib = true\n";
    }
    if inherited.ipoib && !inherited.ipoib_pkeys.is_empty() {
        let keys: Vec<_> = inherited.ipoib_pkeys.iter().map(|key| format!("{key:#x}")).collect();
        *text += &format!("ipoib_pkeys = [{}]\n", keys.join(", "));
    }
    if inherited.unsafe_no_iommu {
        *text += "unsafe_no_iommu = true\n";
    }
    *text += &format!("ports = {}\n", list(ports));
}

fn replace_line(text: &str, line: usize, ports: &[PortType]) -> String {
    let replace = |(number, content): (usize, &str)| {
        let entry = without_comment(content).trim_end();
        match entry.split_whitespace().next().filter(|_| number == line) {
            Some(card) => format!("{card} {}{}\n", words(ports), &content[entry.len()..]),
            None => format!("{content}\n"),
        }
    };
    (1..).zip(text.lines()).map(replace).collect()
}

/// Sets `ports` in the table whose `match` is on `line`.
fn replace_list(text: &mut String, line: usize, ports: &[PortType]) {
    let Ok(document) = Document::parse(text.clone()) else { return };
    let span = |table: &dyn TableLike, key: &str| {
        table.iter().find(|(written, _)| written.eq_ignore_ascii_case(key)).and_then(|(_, item)| item.span())
    };
    let cards = document.iter().filter(|(key, _)| key.eq_ignore_ascii_case("card")).flat_map(|(_, item)| match item {
        Item::ArrayOfTables(tables) => tables.iter().collect(),
        other => Vec::from_iter(other.as_table()),
    });
    for table in cards {
        let Some(named) = span(table, "match").filter(|span| line_of(text, Some(span.clone())) == line) else {
            continue;
        };
        match span(table, "ports") {
            Some(old) => replace_values(text, old, table, ports),
            None => {
                let next_line = text[named.end..].find('\n').map_or(text.len(), |end| named.end + end + 1);
                text.insert_str(next_line, &format!("ports = {}\n", list(ports)));
            }
        }
        return;
    }
}

/// Changes the words inside the list, since comments may stand between them.
fn replace_values(text: &mut String, old: std::ops::Range<usize>, table: &dyn TableLike, ports: &[PortType]) {
    let values = table.iter().filter_map(|(_, item)| item.as_array()).flatten();
    let spans: Vec<_> = values.filter_map(|value| value.span()).collect();
    if spans.len() > ports.len() {
        return text.replace_range(old, &list(ports));
    }
    for (index, span) in spans.iter().enumerate().rev() {
        let end = if index + 1 == spans.len() { ports.len() } else { index + 1 };
        text.replace_range(span.clone(), list(&ports[index..end]).trim_matches(['[', ']']));
    }
}
