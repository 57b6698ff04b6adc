//! What to call a node: its entry in the node-name map, else its description.
//!
//! The file's format: rdma-core util/node_name_map.c.

use std::collections::HashMap;
use std::path::PathBuf;

use fabric::text::{self, cleaned};
use mad::attr::NodeDescription;
use mad::number::stock;

use super::options::default_file;
use super::output::Output;

/// FreeBSD's tools share OpenSM's map (its config.h for OpenSM, `HAVE_DEFAULT_NODENAME_MAP`).
const FREEBSD_MAP: &str = "opensm/ib-node-name-map";

#[derive(clap::Args, Default)]
pub struct NameMap {
    /// Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]
    #[arg(long, value_name = "FILE", display_order = 85)]
    node_name_map: Option<PathBuf>,
}

impl NameMap {
    /// As in stock, a faulty map gets a warning and none of it is used.
    pub fn load(&self, out: &mut Output) -> Names {
        let default = || {
            default_file("rdma/ib-node-name-map")
                .or_else(|| default_file(FREEBSD_MAP).filter(|_| cfg!(target_os = "freebsd")))
        };
        let Some(path) = &self.node_name_map.clone().or_else(default) else {
            return Names::default();
        };
        let content = text::read(path, text::LIST).map_err(|error| format!(" {error}"));
        for (number, line) in content.iter().flat_map(|content| text::statements(content)) {
            // What follows the closing quote is a comment too.
            if let Err(cause) = line.split('"').take(2).try_for_each(text::check_decoded) {
                out.warn(format_args!("{}:{number}: {cause}", path.display()));
            }
        }
        content.and_then(|content| Names::parse(&content)).unwrap_or_else(|cause| {
            out.warn(format_args!("{}:{cause}; the node-name map is not used", path.display()));
            Names::default()
        })
    }
}

#[derive(Default)]
pub struct Names(HashMap<u64, String>);

impl Names {
    fn parse(content: &str) -> Result<Self, String> {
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

    /// The name of the node with this node GUID, safe to print.
    pub fn of(&self, guid: u64, description: &NodeDescription) -> String {
        self.0.get(&guid).cloned().unwrap_or_else(|| cleaned(description.bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_of_a_guid_replaces_its_description() {
        let names = Names::parse("# map\r\n 0x10\t\"leaf 1\" # rack 4\r\n16 \"again\"\r\n0x11 bare\r\n0x12 # none");
        let name = |guid| names.as_ref().unwrap().of(guid, &NodeDescription::new("é\x1b[2J"));
        assert_eq!([0x10, 0x11, 0x12].map(name), ["leaf 1", "bare", "   [2J"]);
    }

    #[test]
    fn a_faulty_line_is_named() {
        assert!(Names::parse("0x10 \"a\"\n0002c903 \"b\"").err().unwrap().starts_with("2: "));
    }
}
