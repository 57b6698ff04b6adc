//! `--node-name-map`, and reading a topology under those names.

use std::path::{Path, PathBuf};

use fabric::Loaded;
use fabric::names::NodeNames;

#[derive(clap::Args, Clone)]
pub struct NameArgs {
    /// Lines of `GUID "name"` that replace node descriptions [default: /etc/rdma/ib-node-name-map]
    #[arg(long, value_name = "FILE", display_order = 85)]
    node_name_map: Option<PathBuf>,
}

impl NameArgs {
    /// A fault in the host's own map, which the user has not asked for, is only a warning.
    pub fn load(&self) -> anyhow::Result<NodeNames> {
        match NodeNames::load(self.node_name_map.as_deref(), |warning| tracing::warn!("{warning}")) {
            Err(error) if self.node_name_map.is_none() => {
                tracing::warn!("{error}; the node-name map is not used");
                Ok(NodeNames::default())
            }
            loaded => Ok(loaded?),
        }
    }
}

/// Loads a topology, shows its reader's warnings, and gives its nodes these names.
pub fn load_topology(source: &Path, names: &NodeNames) -> anyhow::Result<Loaded> {
    let mut loaded = fabric::load(source)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    names.rename(&mut loaded.topology);
    Ok(loaded)
}
