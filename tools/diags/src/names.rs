//! What to call a node: its entry in the node-name map, else its description.

use std::path::PathBuf;

use fabric::names::NodeNames;
use fabric::text::cleaned;
use mad::attr::NodeDescription;

use super::output::Output;

#[derive(clap::Args, Default)]
pub struct NameMap {
    /// Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]
    #[arg(long, value_name = "FILE", display_order = 85)]
    node_name_map: Option<PathBuf>,
}

impl NameMap {
    /// As in stock, a faulty map gets a warning and none of it is used.
    pub fn load(&self, out: &mut Output) -> Names {
        let loaded = NodeNames::load(self.node_name_map.as_deref(), |warning| out.warn(format_args!("{warning}")));
        Names(loaded.unwrap_or_else(|error| {
            out.warn(format_args!("{error}; the node-name map is not used"));
            NodeNames::default()
        }))
    }
}

#[derive(Default)]
pub struct Names(NodeNames);

impl Names {
    /// The name of the node with this node GUID, safe to print.
    pub fn of(&self, guid: u64, description: &NodeDescription) -> String {
        self.0.get(guid).map_or_else(|| cleaned(description.bytes()), String::from)
    }
}
