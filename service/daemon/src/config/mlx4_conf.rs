//! rdma-core's /etc/rdma/mlx4.conf: on each line a PCI address and a type for each port (redhat/rdma.mlx4.conf).

use super::error::LineError;
use super::{CardConfig, Config, check_port_count, port_type, without_comment};

pub(super) fn parse(text: &str) -> Result<Config, LineError> {
    let mut cards = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        let mut words = without_comment(content).split_whitespace();
        let Some(card) = words.next() else { continue };
        let matches = card.parse().map_err(|cause: String| LineError::new(line, cause))?;
        let ports = words.map(|word| port_type(word, line)).collect::<Result<Vec<_>, _>>()?;
        check_port_count(&ports, line)?;
        cards.push(CardConfig { line, matches, ports, ..CardConfig::default() });
    }
    Ok(Config { cards, ..Config::default() })
}
