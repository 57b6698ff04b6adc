//! The host's InfiniBand ports, and what has become of each.

use std::fmt;
use std::time::Duration;

use mad::{MadPort, PortError, PortState, PortStatus, Time};

/// An InfiniBand port of this host.
#[derive(Clone, Debug, Default)]
pub struct LocalPort {
    pub device: String,
    pub status: PortStatus,
    /// When our driver loaded the card, if it runs in this process. The driver then logs the port's link changes.
    pub loaded_at: Option<Time>,
    /// Why it can have no manager.
    pub objection: Option<String>,
}

impl LocalPort {
    pub fn guid(&self) -> u64 {
        self.status.guid
    }

    pub fn has_link(&self) -> bool {
        self.status.state != PortState::Down
    }

    /// A device may come back under another name, and the halves of a multi-plane port share a GUID.
    pub(super) fn is(&self, other: &Self) -> bool {
        let identity = |port: &Self| (port.guid(), port.status.number, port.objection.is_some());
        identity(self) == identity(other)
    }
}

impl fmt::Display for LocalPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device.escape_debug(), self.status.number)
    }
}

/// Opens a port.
pub type Open<'a> = &'a dyn Fn(&LocalPort) -> Result<Box<dyn MadPort>, PortError>;

struct Entry {
    port: LocalPort,
    /// Why it has no manager, as it was logged, and when to try again.
    failure: Option<(String, Time)>,
}

#[derive(Default)]
pub(super) struct Ports(Vec<Entry>);

impl Ports {
    /// Takes a fresh list, and logs each change once.
    pub fn update(&mut self, ports: &[LocalPort]) {
        let mut before = std::mem::take(&mut self.0);
        for port in ports {
            let earlier = before.iter().position(|entry| entry.port.is(port)).map(|index| before.remove(index));
            let changed = earlier.as_ref().is_some_and(|earlier| earlier.port.has_link() != port.has_link());
            match port.has_link() {
                _ if !changed || port.loaded_at.is_some() => {}
                true => tracing::info!("{port} has link"),
                false => tracing::warn!("{port} has lost its link"),
            }
            self.0.push(Entry { port: port.clone(), failure: earlier.filter(|_| !changed).and_then(|it| it.failure) });
        }
        for Entry { port, .. } in before.iter().filter(|entry| entry.port.loaded_at.is_none()) {
            tracing::warn!("{port} has gone, or is no longer InfiniBand");
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &LocalPort> {
        self.0.iter().map(|entry| &entry.port)
    }

    pub fn find(&self, port: &LocalPort) -> Option<&LocalPort> {
        self.all().find(|known| known.is(port))
    }

    /// Those that may be given a manager now.
    pub fn candidates(&self) -> impl Iterator<Item = &LocalPort> {
        let is_due = |entry: &&Entry| entry.failure.as_ref().is_none_or(|(_, retry)| *retry <= Time::now());
        self.0.iter().filter(is_due).map(|entry| &entry.port)
    }

    /// Leaves a port alone for a while, or for good.
    pub fn pass_over(&mut self, port: &LocalPort, cause: String, pause: Option<Duration>) {
        let Some(entry) = self.0.iter_mut().find(|entry| entry.port.is(port)) else { return };
        // Our driver has said why when it loaded the card.
        let is_known = port.loaded_at.is_some() && port.objection.is_some();
        if !is_known && entry.failure.as_ref().is_none_or(|(logged, _)| *logged != cause) {
            tracing::warn!("{port} runs no subnet manager: {cause}");
        }
        entry.failure = Some((cause, pause.map_or(Time::NEVER, |pause| Time::now() + pause)));
    }

    pub fn forget_failure(&mut self, port: &LocalPort) {
        self.0.iter_mut().filter(|entry| entry.port.is(port)).for_each(|entry| entry.failure = None);
    }

    pub fn failures(&self) -> impl Iterator<Item = (&LocalPort, &str)> {
        self.0.iter().filter_map(|entry| Some((&entry.port, entry.failure.as_ref()?.0.as_str())))
    }
}
