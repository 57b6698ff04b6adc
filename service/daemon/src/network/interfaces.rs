//! One card's IPoIB interfaces, as its owner sees them.

use std::sync::Arc;

use hw::tap::Tap;
use verbs::Device;

use super::link::PortTap;
use super::{Networks, Order};
use crate::tap::Error;

/// They outlast a reload of the card, and so do their addresses.
pub struct IpInterfaces {
    networks: Networks,
    card: String,
    /// Those of each port. `None` is the port's first P_Key.
    p_keys: Vec<Option<u16>>,
    taps: Vec<Arc<PortTap>>,
}

impl IpInterfaces {
    pub fn new(networks: Networks, card: &str) -> Self {
        Self { networks, card: card.into(), p_keys: Vec::new(), taps: Vec::new() }
    }

    /// With `further`, each InfiniBand port has an interface, and one more for each of those P_Keys.
    pub fn want(&mut self, further: Option<&[u16]>, device: Option<&Device>) -> Result<(), Error> {
        let wanted = further.iter().flat_map(|keys| [None].into_iter().chain(keys.iter().copied().map(Some))).collect();
        let former = std::mem::replace(&mut self.p_keys, wanted);
        if former == self.p_keys { Ok(()) } else { self.attach(device).inspect_err(|_| self.p_keys = former) }
    }

    /// Gives a loaded card's ports their interfaces, and removes the others. If that fails, nothing has changed.
    pub fn attach(&mut self, device: Option<&Device>) -> Result<(), Error> {
        let Some(device) = device else { return Ok(()) };
        let mut taps = Vec::new();
        for (number, &p_key) in
            (1..=device.port_count()).flat_map(|port| self.p_keys.iter().map(move |key| (port, key)))
        {
            let port = device.port(number)?;
            match self.taps.iter().find(|tap| (tap.port, tap.p_key) == (number, p_key)) {
                _ if port.is_ethernet => {}
                Some(known) => taps.push(known.clone()),
                None => taps.push(self.create(number, port.address.gid as u64, p_key)?.into()),
            }
        }
        Ok(self.hand_over(Some(device.clone()), taps)?)
    }

    /// The names are as Linux's for a child interface, such as `mlx4_0p1.8001`.
    fn create(&self, port: u8, guid: u64, p_key: Option<u16>) -> Result<PortTap, Error> {
        let name = format!("{}p{port}{}", self.card, p_key.map(|key| format!(".{key:04x}")).unwrap_or_default());
        let mac = ipoib::mac_of(guid, p_key.unwrap_or(0));
        let create = || {
            let tap = Tap::create_with_offloads(&name, mac)?;
            tap.set_carrier(false).and(tap.set_mtu(PortTap::FIRST_MTU))?;
            Ok(PortTap { tap, mac, port, p_key })
        };
        create().map_err(|cause| Error::Create { name, cause })
    }

    fn hand_over(&mut self, device: Option<Device>, taps: Vec<Arc<PortTap>>) -> std::io::Result<()> {
        if std::mem::replace(&mut self.taps, taps).is_empty() && self.taps.is_empty() {
            return Ok(());
        }
        self.networks.carry_out(Order::SetInterfaces { card: self.card.clone(), device, taps: self.taps.clone() })
    }

    /// Lets go of the card, as must be done before it is unloaded. The interfaces stay, without carrier.
    pub fn detach(&mut self) {
        self.hand_over(None, self.taps.clone()).unwrap_or_else(|error| tracing::error!("{}: {error}", self.card));
    }
}

impl Drop for IpInterfaces {
    fn drop(&mut self) {
        let _ = self.hand_over(None, Vec::new());
    }
}
