//! The node-name map: what a site calls its nodes, in place of their descriptions.
//!
//! The file's format: rdma-core util/node_name_map.c.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use mad::number::stock;

use crate::{Topology, text};

/// FreeBSD's tools share OpenSM's map (its config.h for OpenSM, `HAVE_DEFAULT_NODENAME_MAP`).
const FREEBSD_MAP: &str = "opensm/ib-node-name-map";

/// A stock tool's file under /etc, or under /usr/local/etc, where rdma-core built from source has it.
pub fn default_file(name: &str) -> Option<PathBuf> {
    ["/etc", "/usr/local/etc"].into_iter().map(|folder| Path::new(folder).join(name)).find(|path| path.exists())
}

/// Why a node-name map cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}:{cause}", path.display())]
pub struct NamesError {
    path: PathBuf,
    cause: String,
}

/// Names by node GUID. They are safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeNames(HashMap<u64, String>);

impl NodeNames {
    /// Reads this file, else the host's own map, if it has one. `warn` is told of names that are not UTF-8.
    pub fn load(path: Option<&Path>, mut warn: impl FnMut(String)) -> Result<Self, NamesError> {
        let default = || {
            default_file("rdma/ib-node-name-map")
                .or_else(|| default_file(FREEBSD_MAP).filter(|_| cfg!(target_os = "freebsd")))
        };
        let Some(path) = path.map(Path::to_owned).or_else(default) else { return Ok(Self::default()) };
        let content = text::read(&path, text::LIST).map_err(|error| format!(" {error}"));
        for (number, line) in content.iter().flat_map(|content| text::statements(content)) {
            // What follows the closing quote is a comment too.
            if let Err(cause) = line.split('"').take(2).try_for_each(text::check_decoded) {
                warn(format!("{}:{number}: {cause}", path.display()));
            }
        }
        content.and_then(|content| Self::parse(&content)).map_err(|cause| NamesError { path, cause })
    }

    /// An error begins with the number of its line.
    pub fn parse(content: &str) -> Result<Self, String> {
        let mut names = HashMap::new();
        for (line_number, line) in text::lines(content) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let end = line.find(|c: char| c.is_whitespace() || c == '#').unwrap_or(line.len());
            let guid = stock::whole(&line[..end])
                .map_err(|cause| format!("{line_number}: {cause}; a line is like 0x0002c903007b78b0 \"leaf-1\""))?;
            let name = line[end..].trim_start().trim_start_matches('"');
            if let Some(name) = name.split(['"', '#']).next().filter(|name| !name.is_empty()) {
                names.entry(guid).or_insert_with(|| text::printable(name).into_owned());
            }
        }
        Ok(Self(names))
    }

    pub fn get(&self, node_guid: u64) -> Option<&str> {
        self.0.get(&node_guid).map(String::as_str)
    }

    /// The one node that has this name.
    pub fn guid_of(&self, name: &str) -> Option<u64> {
        let mut guids = self.0.iter().filter(|(_, known)| *known == name).map(|(guid, _)| *guid);
        guids.next().filter(|_| guids.next().is_none())
    }

    /// A message with these names wherever it has a [`Topology::node_name`].
    pub fn rename_in(&self, message: &str) -> String {
        const BETWEEN: &str = "\" (0x";
        let mut parts: Vec<String> = message.split(BETWEEN).map(String::from).collect();
        for index in 1..parts.len() {
            let name = parts[index].split_once(')').and_then(|(guid, _)| self.get(u64::from_str_radix(guid, 16).ok()?));
            if let Some((name, quote)) = name.zip(parts[index - 1].rfind('"')) {
                parts[index - 1].replace_range(quote + 1.., name);
            }
        }
        parts.join(BETWEEN)
    }

    /// Makes its name the description of each node that has one.
    pub fn rename(&self, topology: &mut Topology) {
        let named: Vec<_> = topology.nodes().filter_map(|(id, node)| Some((id, self.get(node.guid)?))).collect();
        named.into_iter().for_each(|(id, name)| topology[id].description = name.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_of_a_guid_counts() {
        let map = "# map\r\n 0x10\t\"leaf 1\" # rack 4\r\n16 \"again\"\r\n0x11 bare\r\n0x12 # none";
        let names = NodeNames::parse(map).unwrap();
        assert_eq!([0x10, 0x11, 0x12].map(|guid| names.get(guid)), [Some("leaf 1"), Some("bare"), None]);
    }

    #[test]
    fn a_faulty_line_is_named() {
        assert!(NodeNames::parse("0x10 \"a\"\n0002c903 \"b\"").unwrap_err().starts_with("2: "));
    }
}
