//! Where a server's ports come from.

use std::time::Duration;

use hw::config::ConfigSpace;
use mad::{DeviceStatus, PortError, Wire};
use protocol::{ServedCard, VerbsDevice};

/// Tells a backend's ports apart. The value is the backend's to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortKey(pub u64);

/// Cards, or a simulator. `host` is the client's `SIM_HOST`, or empty.
pub trait Backend {
    fn devices(&mut self, host: &str) -> Result<Vec<DeviceStatus>, PortError>;

    /// The key of a port that `devices` listed.
    fn key(&mut self, host: &str, device: &str, port: u8) -> Result<PortKey, PortError>;

    /// Called for a port's first user; the wire is dropped after its last. Not called for an
    /// [attached](super::Server::attach) port.
    fn open(&mut self, key: PortKey) -> Result<Box<dyn Wire>, PortError>;

    /// How long to go on polling after the last MAD before sleeping.
    fn spin(&self) -> Duration {
        Duration::ZERO
    }

    /// Makes sure that the next MAD wakes the server, through its [`ServerHandle`](super::ServerHandle) or a [watched](super::Server::watch)
    /// descriptor. Where it cannot, it returns how long the server may sleep. The ports are polled once more after it.
    fn before_sleep(&mut self, _idle: Duration) -> Duration {
        Duration::MAX
    }

    fn cards(&mut self) -> Vec<ServedCard> {
        Vec::new()
    }

    fn verbs_devices(&mut self, _host: &str) -> Result<Vec<VerbsDevice>, PortError> {
        Ok(Vec::new())
    }

    /// The way to a device that `verbs_devices` listed.
    #[cfg(target_os = "linux")]
    fn verbs_card(&mut self, _host: &str, _device: &str) -> Result<crate::contexts::CardSource, PortError> {
        Err(PortError::Refused("this service has no verbs".into()))
    }

    /// The IP network of a simulated host.
    fn simulated_host(&mut self, _host: &str) -> Result<Option<crate::network::SimulatedHost>, PortError> {
        Ok(None)
    }

    /// Whether its cards are models in this process, which any client may use.
    fn is_modelled(&self) -> bool {
        false
    }

    /// Who may use verbs on a real card, besides root and our own user.
    fn verbs_group(&self) -> Option<nix::unistd::Gid> {
        None
    }

    /// The configuration space of a modelled card whose flash clients may reach.
    fn model(&mut self) -> Option<&mut dyn ConfigSpace> {
        None
    }

    /// Whether clients should also look for cards through libibumad.
    fn leaves_cards_to_the_kernel(&self) -> bool {
        false
    }

    /// Whether its owner handles [`Deferred::Reload`](protocol::Deferred::Reload).
    fn has_config(&self) -> bool {
        false
    }
}
