//! Finding a fabric by directed routes, with many SMPs in flight.
//!
//! [`Discovery`] is the state machine; [`discover`] runs it over a port.

mod assemble;
mod found;
mod queue;
mod rates;
mod walk;

use std::time::Duration;

pub use found::{Discovered, Duplicate, FDR10, NodeData, PortData, Unanswered};
use mad::{Address, AgentId, DirectedPath, MadPort, Message, PortError, Registration, class};
pub use queue::{Experience, Failure, Finished, Pace, Queue};
pub use rates::{Ability, falls_short};
pub use walk::{Discovery, Earlier};

/// Where to start, how far to go and what to ask.
#[derive(Clone, Debug)]
pub struct Options {
    /// The path to the first node.
    pub start: DirectedPath,
    /// Leaves out nodes more than this many links from the first.
    pub max_hops: Option<u8>,
    pub pace: Pace,
    /// Asks Mellanox devices whether links that look like QDR are FDR10.
    pub fdr10: bool,
    /// Follows Active links first and leaves out ports whose GUID is taken, so that a newcomer
    /// never displaces a port at work. A subnet manager wants this.
    pub keep_incumbents: bool,
    /// Clears each switch's PortStateChange before reading its ports. Only a master may.
    pub acknowledge_changes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start: DirectedPath::LOCAL,
            max_hops: None,
            pace: Pace::default(),
            fdr10: true,
            keep_incumbents: false,
            acknowledge_changes: false,
        }
    }
}

/// Why nothing was discovered.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node at path {path} cannot be read: {failure}; check the path and the M_Key")]
    Start { path: DirectedPath, failure: Failure },
    #[error(transparent)]
    Port(#[from] PortError),
}

/// Discovers the fabric behind `port`. `progress` is told the number of nodes whenever it grows.
pub fn discover(port: &mut dyn MadPort, options: &Options, progress: impl FnMut(usize)) -> Result<Discovered, Error> {
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED))?;
    let mut discovery = Discovery::new(options.clone(), None, 0);
    let driven = drive(port, agent, &mut discovery, progress);
    let unregistered = port.unregister(agent);
    driven.and(unregistered)?;
    discovery.finish()
}

fn drive(
    port: &mut dyn MadPort,
    agent: AgentId,
    discovery: &mut Discovery,
    mut progress: impl FnMut(usize),
) -> Result<(), PortError> {
    let mut message = Message::default();
    let mut unsent = None;
    let mut longest_wait = Duration::ZERO;
    let mut nodes = 0;
    let mut now = port.now();
    while !discovery.is_done() {
        while let Some((packet, patience)) = unsent.take().or_else(|| discovery.poll(now)) {
            longest_wait = longest_wait.max(patience.timeout.saturating_mul(patience.retries.saturating_add(1)));
            match port.send(agent, &Address::DIRECTED, &packet.0, patience) {
                Err(PortError::Busy) => {
                    unsent = Some((packet, patience));
                    break;
                }
                sent => sent?,
            }
        }
        // The port ends every request by itself; the deadline guards against one that does not.
        if !port.receive(&mut message, now + longest_wait + Duration::from_secs(60))? {
            return Err(PortError::Failed("the port gave neither an answer nor a timeout".into()));
        }
        now = port.now();
        if message.agent == agent {
            discovery.receive(now, &message.packet(), message.timed_out);
        }
        if discovery.node_count() > nodes {
            nodes = discovery.node_count();
            progress(nodes);
        }
    }
    Ok(())
}
