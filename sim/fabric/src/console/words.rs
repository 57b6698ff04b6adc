//! The arguments of a console command.

use mad::number;
use std::time::Duration;

use fabric::{NodeId, PortId};

use super::CommandError;
use crate::network::Network;

/// A node, or one of its ports: `"name"` or `"name"[3]`.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub node: NodeId,
    pub port: Option<PortId>,
}

impl Target {
    /// The port, or all the node's.
    pub fn ports(self, network: &Network) -> Vec<PortId> {
        self.port.map_or_else(|| network.ports_of(self.node).collect(), |port| vec![port])
    }
}

/// What is left of a line.
pub(super) struct Words<'a> {
    rest: &'a str,
    usage: String,
}

impl<'a> Words<'a> {
    pub fn new(rest: &'a str, usage: String) -> Self {
        Self { rest: rest.trim(), usage }
    }

    /// An error that shows how the command is written.
    pub fn mistake(&self, cause: impl std::fmt::Display) -> CommandError {
        CommandError(format!("{cause}; usage: {}", self.usage))
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with('#')
    }

    /// Fails if anything but a comment is left. Commands call it before they change anything.
    pub fn finish(&self) -> Result<(), CommandError> {
        if self.is_done() { Ok(()) } else { Err(self.mistake(format!("unexpected '{}'", self.rest))) }
    }

    pub fn has_name(&self) -> bool {
        self.rest.starts_with('"')
    }

    pub fn quoted(&mut self) -> Result<&'a str, CommandError> {
        let parts = self.rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (inside, rest) = parts.ok_or_else(|| self.mistake("a name in double quotes is missing"))?;
        self.rest = rest.trim_start();
        Ok(inside)
    }

    pub fn target(&mut self, network: &Network) -> Result<Target, CommandError> {
        let name = self.quoted()?;
        let node = match network.topology.matching(name)[..] {
            [node] => node,
            [] => return Err(CommandError(format!("nodeid \"{name}\" not found"))),
            [first, ..] => {
                let id = &network.topology[first].id;
                return Err(CommandError(format!("\"{name}\" names several nodes; use an id, such as \"{id}\"")));
            }
        };
        let Some(rest) = self.rest.strip_prefix('[') else {
            return Ok(Target { node, port: None });
        };
        let (number, rest) = rest.split_once(']').ok_or_else(|| self.mistake("']' is missing"))?;
        self.rest = rest.trim_start();
        match number::decimal(number.trim()).filter(|&number| network[node].has_port(number)) {
            Some(number) => Ok(Target { node, port: Some(node.port(number)) }),
            None => Err(CommandError(format!(
                "bad port {number} at nodeid \"{name}\", whose last port is {}",
                network[node].port_count()
            ))),
        }
    }

    pub fn node(&mut self, network: &Network) -> Result<NodeId, CommandError> {
        let target = self.target(network)?;
        if target.port.is_some() { Err(self.mistake("this applies to a whole node")) } else { Ok(target.node) }
    }

    pub fn port(&mut self, network: &Network) -> Result<PortId, CommandError> {
        self.target(network)?.port.ok_or_else(|| self.mistake("the port is missing"))
    }

    /// A port that can take a cable.
    pub fn external_port(&mut self, network: &Network) -> Result<PortId, CommandError> {
        let port = self.port(network)?;
        if port.number == 0 { Err(self.mistake("port 0 takes no cable")) } else { Ok(port) }
    }

    /// Takes the next word if it is this one, in any case.
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let (word, rest) = self.split();
        let found = word.eq_ignore_ascii_case(keyword);
        if found {
            self.rest = rest;
        }
        found
    }

    /// The next word, as `parse` reads it. `what` names it in errors.
    pub fn value<T>(&mut self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, CommandError> {
        if self.is_done() {
            return Err(self.mistake(format!("{what} is missing")));
        }
        let (word, rest) = self.split();
        self.rest = rest;
        parse(word).ok_or_else(|| self.mistake(format!("'{word}' is not {what}")))
    }

    pub fn optional<T>(
        &mut self,
        what: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, CommandError> {
        if self.is_done() { Ok(None) } else { self.value(what, parse).map(Some) }
    }

    /// All that is left before a comment.
    pub fn remainder(&mut self) -> &'a str {
        std::mem::take(&mut self.rest).split('#').next().unwrap_or_default().trim()
    }

    fn split(&self) -> (&'a str, &'a str) {
        let (word, rest) = self.rest.split_once(char::is_whitespace).unwrap_or((self.rest, ""));
        (word, rest.trim_start())
    }
}

pub(super) fn percentage(word: &str) -> Option<f64> {
    word.trim_end_matches('%').parse().ok().filter(|value| (0.0..=100.0).contains(value))
}

/// Up to an hour.
pub(super) fn milliseconds(word: &str) -> Option<Duration> {
    let value: f64 = word.trim_end_matches("ms").parse().ok()?;
    (0.0..=3.6e6).contains(&value).then(|| Duration::from_secs_f64(value / 1000.0))
}
