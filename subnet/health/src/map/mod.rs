//! A fabric's shape, for pictures and for schedulers.

mod expected;
pub mod slurm;
mod tiers;

use fabric::Node;

pub use expected::Missing;
pub use tiers::{home, natural_key, tiers};

/// A node's description without what all managed Mellanox switches say, as in `MF0;leaf-1:MQM8700/U1`. Safe to print.
pub fn short_name(node: &Node) -> String {
    let description = fabric::text::printable(&node.description);
    match description.strip_prefix("MF0;").and_then(|rest| rest.split_once(':')) {
        Some((name, model)) if model.matches('/').count() > 1 => {
            format!("{name}{}", &model[model.find('/').unwrap_or(0)..])
        }
        Some((name, _)) => name.into(),
        None if description.trim().is_empty() => format!("{:#x}", node.guid),
        None => description.into(),
    }
}

/// Whether a node is neither a switch nor a part of one.
pub fn is_host(node: &Node) -> bool {
    !node.is_switch() && !node.is_aggregation_node()
}
